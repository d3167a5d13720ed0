//! The models that are served and their routes, as shards read them.

mod model;
mod route;
mod snapshot;

pub use model::ServedModel;
pub use route::{Dispatch, Pick, Placement, Route, RouteSet};
pub use snapshot::{Catalog, SearchService};
