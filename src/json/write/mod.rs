//! The one writer. It builds no tree, and sonic-rs writes every string, and every number but
//! an embedding's.
//!
//! [`put!`] appends pieces whose order is fixed. [`ObjectWriter`] adds the commas between members
//! that may be absent, and points to long texts instead of copying them.

mod fractions;
mod object;
mod pieces;

pub use fractions::{FRACTION_BYTES_MAX, fractions};
pub use object::{ArrayWriter, ObjectWriter};
pub(crate) use pieces::put;
pub use pieces::{List, OneLine, Put, Quoted, Raw, append_entries, serialize};
