//! Finds the engines that serve several models under one `max_concurrent`.

use std::collections::HashMap;
use std::sync::Arc;

use super::handle::RouteHandle;
use crate::engine::Engine;
use crate::routing::RouteId;

#[derive(PartialEq)]
pub struct SharedEngine {
    pub routes: Vec<RouteId>,
    /// The lowest that any of the routes has.
    pub max_concurrent: u32,
}

/// The shared engine of each route that has one. A hosted provider limits each model by itself.
pub fn shared_engines<'a>(
    routes: impl Iterator<Item = &'a Arc<RouteHandle>>,
) -> HashMap<RouteId, Arc<SharedEngine>> {
    let mut by_url: HashMap<_, Vec<&RouteHandle>> = HashMap::new();
    for route in routes {
        by_url.entry(&route.config.url).or_default().push(route);
    }
    let mut engines = HashMap::new();
    for routes in by_url.into_values() {
        let limits = routes.iter().filter_map(|it| it.config.max_concurrent);
        if routes.iter().any(|it| it.model.id != routes[0].model.id)
            && let Some(max_concurrent) = limits.min()
            && !routes.iter().any(|it| is_hosted(it))
        {
            let mut routes = Vec::from_iter(routes.iter().map(|it| it.id()));
            routes.sort();
            let engine = Arc::new(SharedEngine {
                routes,
                max_concurrent,
            });
            engines.extend(engine.routes.iter().map(|&id| (id, engine.clone())));
        }
    }
    engines
}

fn is_hosted(route: &RouteHandle) -> bool {
    route
        .config
        .presumed_engine()
        .is_some_and(Engine::is_hosted)
}
