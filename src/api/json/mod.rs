//! Reading a client's JSON in place, and writing ours from pieces.

mod document;
mod unread;
mod value;
mod write;

pub use document::Document;
pub use unread::name_unread;
pub use value::{Object, Value};
pub(super) use write::put;
pub use write::{List, OneLine, Put, Quoted, Raw, append_entries};
