//! Passes the prefix index to the successor in an upgrade, so that conversations keep their routes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::index::{PrefixIndex, SeenPrefix};
use super::route::RouteCore;
use super::time::Micros;

/// The prefixes that each route has seen. Two processes give a route different ids, so it goes by name.
#[derive(Serialize, Deserialize)]
pub struct WarmPrefixes(BTreeMap<String, Vec<WarmPrefix>>);

/// The hash, its age in seconds, the engine's count of its tokens, and the tokens sent since.
#[derive(Serialize, Deserialize)]
struct WarmPrefix(u64, u32, u32, u32);

impl WarmPrefixes {
    pub(super) fn collect<'a>(
        now: Micros,
        index: &PrefixIndex,
        routes: impl Iterator<Item = &'a RouteCore>,
    ) -> Self {
        let mut routes = BTreeMap::from_iter(routes.map(|it| (it.counters.id, (it, Vec::new()))));
        for (route, seen) in index.entries(now) {
            if let Some((route, prefixes)) = routes.get_mut(&route) {
                let since = route.counters.tokens_sent().wrapping_sub(seen.tokens_sent);
                prefixes.push(WarmPrefix(seen.hash, seen.age_seconds, seen.tokens, since));
            }
        }
        let named = routes
            .into_values()
            .map(|(it, seen)| (it.full_name(), seen));
        Self(named.collect())
    }

    pub(super) fn restore(&self, now: Micros, index: &PrefixIndex, route: &RouteCore) {
        let prefixes = self.0.get(&route.full_name()).into_iter().flatten();
        for &WarmPrefix(hash, age_seconds, tokens, since) in prefixes {
            let seen = SeenPrefix {
                hash,
                age_seconds,
                tokens,
                tokens_sent: route.counters.tokens_sent().wrapping_sub(since),
            };
            index.restore(now, route.counters.id, seen);
        }
    }
}
