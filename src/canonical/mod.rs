//! The one internal form that every client API decodes into and every engine is written from.

mod ability;
mod attempt;
mod conventions;
mod discount;
mod error;
mod event;
mod extensions;
mod fields;
mod id;
mod money;
mod outcome;
mod prices;
mod refusal;
mod repairs;
mod request;
mod retrieval;
mod turn;
mod usage;
mod vector;

pub use ability::{Abilities, Capability, Demand};
pub use attempt::{ErrorReport, Fault, Purpose};
pub use conventions::Conventions;
pub use discount::Discount;
pub use error::{Error, ErrorCode, Overflow};
pub use event::{Citation, Ending, Event, FinishReason, SearchOutcome, SearchResult};
pub use extensions::{Constraint, Extensions, PassedField};
pub use fields::{FieldNames, InertFields};
pub use id::RequestId;
pub use money::{Money, ParseMoneyError};
pub use outcome::RequestOutcome;
pub use prices::Prices;
pub use refusal::Refusal;
pub use repairs::Repairs;
pub use request::{
    Effort, Image, Message, OutputFormat, Part, Request, Role, Sampling, SearchOptions, Thinking,
    Tool, ToolCall, ToolChoice,
};
pub use retrieval::{Batch, ModelKind, Operation, RetrievalRequest, RetrievalResults};
pub use turn::{Turn, TurnRules};
pub use usage::{TOKEN_CHARS_MAX, Tokens, Usage};
pub use vector::{Vector, VectorEncoding, VectorFlaw};
