//! Makes model output what a client was promised, whichever engine wrote it.

mod calls;
mod cap;
mod schema;
mod seam;
mod stop;
mod think;
mod validate;

pub(crate) use calls::{Calls, Fragment};
pub use cap::Cap;
pub(crate) use seam::Seam;
pub use stop::Stop;
pub(crate) use think::{Piece, Start, ThinkTags};
pub use validate::{Invalid, check_schemas, validate, validation_is_slow};
