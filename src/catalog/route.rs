//! A route as a request sees it.

use std::fmt;
use std::sync::Arc;

use crate::engine::Target;
use crate::engine::retrieval::RetrievalTarget;
use crate::net::Endpoint;
use crate::routing::{self, Routable, RouteCore};

pub type RouteSet = routing::RouteSet<Route>;
pub type Placement = routing::Placement<Route>;
pub type Pick = routing::Pick<Route>;
pub type Dispatch = routing::Dispatch<Route>;

/// One version of a route. A reload or a probe makes a new version, with the same id and counters,
/// so nothing changes under an attempt. [`Routable`] gives the id, name, cost and capability.
pub struct Route {
    pub core: RouteCore,
    /// How requests are written for the route's engine, and how its replies are read.
    pub target: Target,
    /// The same for embeddings or scores.
    pub retrieval: Arc<RetrievalTarget>,
    pub endpoint: Arc<Endpoint>,
}

impl Routable for Route {
    fn core(&self) -> &RouteCore {
        &self.core
    }
}

/// The endpoint is left out, since it holds the API key.
impl fmt::Debug for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut route = formatter.debug_tuple("Route");
        route.field(&self.id()).field(self.name()).finish()
    }
}
