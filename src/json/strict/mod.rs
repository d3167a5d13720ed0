//! The strict view, for a client's body: a value of the wrong type is an error that names it.

mod document;
mod error;
mod unread;
mod value;

pub use document::Document;
pub use error::JsonError;
pub use unread::for_each_unread;
pub use value::{Object, Value};
