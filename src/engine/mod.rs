//! What upstreams speak: dialects, the request writer and the reply reader.

mod answer;
pub mod detect;
mod dialect;
mod family;
mod footprint;
mod joining;
mod load;
mod ollama;
pub mod ollama_chat;
mod patterns;
mod prefill;
pub mod probe;
mod reader;
mod reasoning;
pub mod retrieval;
mod signatures;
mod tokenize;
mod upstream;
mod writer;

pub use answer::{Answer, TokenLogprobs};
pub use dialect::{
    CallIdForm, CapField, ConstraintForm, Continuation, Dialect, Engine, ExtraBody, Gauges,
    GrammarEngine, Overrides, PrefillTrace, ReasoningField, RunningUsage, ThinkingSwitch,
    TokenizeApi, UnknownEngine, check_field_name,
};
pub use family::{Family, ModelFamily, TemplateFamily};
pub use footprint::{body_bytes_max, resume_bytes_max};
pub use load::parse_load;
pub use ollama::{OllamaModel, is_same_model};
pub use reader::{ChunkTokens, Completion, Delta, HeldOutput, PromptUsage, Reader, ReportedUsage};
pub use reasoning::{Reasoning, template_switches};
pub use signatures::CallSignatures;
pub use tokenize::{CountError, CountMoment, RemoteTokenizer};
pub use upstream::{Resume, Target, UpstreamRequest};
pub use writer::write_request;

/// Where requests go, appended to a route's base URL.
pub const CHAT_PATH: &str = "/chat/completions";
