//! The one internal form that every client API decodes into and every engine is written from.

mod ability;
mod attempt;
mod error;
mod event;
mod id;
mod money;
mod request;
mod splice;
pub mod tape;
#[cfg(test)]
pub mod testing;
mod text;
mod usage;

pub use ability::{Abilities, Capability, Demand};
pub use attempt::{Fault, Purpose};
pub use error::{Error, ErrorCode};
pub use event::{Citation, Event, FinishReason, SearchOutcome, Source};
pub use id::RequestId;
pub use money::{Money, ParseMoneyError, Prices};
pub use request::{
    Effort, FieldNames, Image, InertFields, Message, OutputFormat, Part, Request, Role, Sampling,
    SearchOptions, Thinking, Tool, ToolCall, ToolChoice,
};
pub use splice::Splice;
pub use text::{Escaped, RawJson, Text, mend_escapes};
pub use usage::{Tokens, Usage};
