//! Web search: the function that the model calls, the back ends that answer, and citations.

mod backend;
mod citations;
mod tool;

pub use backend::{Backend, SearchError};
pub use citations::citations;
pub use tool::{NO_MORE, query, render, tool};
