//! JSON that is read and written in place: the tape, escaped text and splices.

mod splice;
pub mod tape;
mod text;

pub use splice::Splice;
pub use text::{Escaped, RawJson, Text, mend_escapes};
