//! JSON that is read and written in place: the tape, escaped text and splices.

mod escape;
mod splice;
pub mod tape;
mod text;

pub use escape::{UNICODE_ESCAPE_BYTES, mend_escapes, trailing_high_surrogate};
pub use splice::Splice;
pub use text::{Escaped, RawJson, Text};
