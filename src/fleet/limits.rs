//! Offers each route's `max_concurrent` to be divided among the gateways of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::registry::Fleet;
use crate::billing::{LimitId, LimitSource, LimitUsage, Share, SharedLimit};
use crate::catalog::{Route, RouteSet};
use crate::routing::Routable;

/// The routes that count toward one `max_concurrent`, each with its model's routes.
#[derive(Default)]
struct EngineSlots {
    routes: Vec<(RouteSet, Arc<Route>)>,
    unmet: u32,
}

/// This reads only the catalog, so that the ledger thread never waits for the registry.
impl LimitSource for Fleet {
    fn for_each_limit(&self, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit)) {
        let mut engines: BTreeMap<_, EngineSlots> = BTreeMap::new();
        for model in self.catalog.load().models() {
            for (route, unmet) in model.routes.unmet_demand() {
                let id = LimitId::named(&route.core().engine_name());
                let engine = engines.entry(id).or_default();
                engine.routes.push((model.routes.clone(), route));
                engine.unmet += unmet;
            }
        }
        engines.iter().for_each(|(&id, engine)| visit(id, engine));
    }

    fn count_gateways(&self, all: u32, serving: u32) {
        self.gateways.set(all, serving);
    }
}

impl SharedLimit for EngineSlots {
    fn limit(&self) -> u32 {
        let limits = self.routes.iter().map(|(_, it)| it.core().max_concurrent());
        limits.flatten().min().unwrap_or(0)
    }

    fn take_usage(&self, _now: u64) -> LimitUsage {
        let used = self.routes.iter().map(|(_, it)| it.core().in_flight());
        LimitUsage {
            used: used.sum(),
            unmet: self.unmet,
        }
    }

    fn set_share(&self, _now: u64, share: Option<Share>) {
        for (set, route) in &self.routes {
            set.set_share(route, share.map(|it| it.ceiling));
        }
    }
}
