//! JSON that is read and written in place.
//!
//! A text is scanned once into a tape. A client's body is then read through the strict view, and
//! an engine's reply through the lenient one. Strings stay escaped, as spans of their buffer.

mod budget;
mod escape;
mod lenient;
mod pattern;
mod size;
mod splice;
mod strict;
mod string_end;
mod tape;
mod text;
mod write;

pub use budget::{MemoryBudget, OverBudget};
pub use escape::{UNICODE_ESCAPE_BYTES, mend_escapes, trailing_high_surrogate};
pub use lenient::{LenientDocument, LenientValue, is_object, is_valid};
pub use pattern::{Gap, JsonPattern};
pub use size::JsonSize;
pub use splice::Splice;
pub use strict::{Document, JsonError, Object, Value, for_each_unread};
pub use text::{Escaped, RawJson, Text};
pub(crate) use write::put;
pub use write::{
    ArrayWriter, FRACTION_BYTES_MAX, List, ObjectWriter, OneLine, Put, Quoted, Raw, append_entries,
    fractions, serialize,
};
