//! The models that are served and their routes, as shards read them.

mod model;
mod models;

pub use model::{Route, ServedModel};
pub use models::{Catalog, Model, Search};
