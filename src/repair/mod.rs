//! Makes model output what a client was promised, whichever engine wrote it.

mod calls;
mod cap;
mod schema;
mod seam;
mod stop;
mod think;
mod validate;

pub(crate) use calls::{CallAssembler, CallFragment};
pub use cap::{Cap, TextCounter};
pub(crate) use seam::EchoFilter;
pub use stop::Stop;
pub(crate) use think::{Piece, PromptEnd, ThinkTags};
pub use validate::{Invalid, check_schemas, schema_memory_bytes, validate, validation_is_slow};
