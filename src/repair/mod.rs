//! Makes model output what a client was promised, whichever engine wrote it.

mod arguments;
mod calls;
mod cap;
mod filter;
mod held;
mod json_prefix;
mod markers;
mod markup;
mod names;
mod position;
mod rules;
mod schema;
mod seam;
mod stop;
mod text;
mod think;
mod trace_evidence;
mod validate;

pub(crate) use calls::{CallAssembler, CallFragment};
pub use cap::{Cap, TextCounter};
pub use json_prefix::{JsonPrefix, OUTLINED_BYTES_MAX};
pub use markers::{CallMarkup, END_MARKERS, Markers, THINK_MARKERS};
pub(crate) use rules::RepairRules;
pub(crate) use seam::EchoFilter;
pub use stop::Stop;
pub(crate) use text::TextRepair;
pub(crate) use think::{Piece, PromptEnd, ThinkTags};
pub use trace_evidence::{TraceEvidence, TracePlace};
pub use validate::{
    Invalid, check_schemas, enforced_schemas, schema_memory_bytes, validate, validation_is_slow,
};
