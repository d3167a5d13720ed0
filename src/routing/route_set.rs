//! One model's routes, as the shards see them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ring::hmac;
use twox_hash::XxHash3_64;

use super::placement::Placement;
use super::prefix::Prefix;
use super::request::RoutedRequest;
use super::route::{CurrentRoutes, Routable};
use super::shared::{ModelPerformance, ModelShared};
use super::time::micros;
use crate::canonical::{Abilities, Capability, Demand, Request};

const PERFORMANCE_AGE_MAX: Duration = Duration::from_secs(300);

/// A model's routes as they are now. Clones share them, and reading takes no lock.
pub struct RouteSet<R> {
    pub(super) routes: Arc<CurrentRoutes<R>>,
    pub(super) model: Arc<ModelShared>,
}

impl<R> Clone for RouteSet<R> {
    fn clone(&self) -> Self {
        Self {
            routes: self.routes.clone(),
            model: self.model.clone(),
        }
    }
}

/// Why no route could serve a request, even if all were healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmet {
    /// What the closest route lacks.
    Abilities(Abilities),
    /// The longest context among the routes that have the abilities.
    Context { context_length: u32 },
}

impl<R: Routable> RouteSet<R> {
    /// Every later pick uses these routes, and waiting requests look again at once. An attempt
    /// that is running keeps the route that it has.
    pub fn replace(&self, routes: Vec<Arc<R>>) {
        self.routes.store(Arc::new(routes));
        self.model.queue.wake_all();
    }

    /// Says how long requests may wait for a route. One that is already waiting keeps its deadline.
    pub fn set_queue_wait(&self, wait: Duration) {
        self.model.queue_wait.store(micros(wait), Relaxed);
    }

    /// Says that no route will be added again, so that requests do not wait for one.
    pub fn close(&self) {
        self.model.is_closed.store(true, Relaxed);
    }

    pub fn current(&self) -> Arc<Vec<Arc<R>>> {
        self.routes.load_full()
    }

    /// What at least one route can do. Until some route has joined nothing is ruled out, so that
    /// a request that waits for the first keeps its parameters.
    pub fn abilities(&self) -> Abilities {
        let routes = self.routes.load();
        let abilities = capabilities(&routes).map(|it| it.abilities);
        abilities
            .reduce(Abilities::union)
            .unwrap_or(Abilities::from_bits_retain(u64::MAX))
    }

    pub fn context_length_min(&self) -> u32 {
        let routes = self.routes.load();
        let lengths = capabilities(&routes).map(|it| it.context_length);
        lengths.min().unwrap_or(0)
    }

    /// The longest context among the routes that have the demanded abilities.
    pub fn longest_context(&self, demand: &Demand) -> Option<u32> {
        longest_context(&self.routes.load(), demand)
    }

    /// `None` when there is no fresh figure.
    pub fn performance(&self, now: Instant) -> Option<ModelPerformance> {
        let (performance, sampled) = **self.model.performance.load().as_ref()?;
        let age = now.saturating_duration_since(sampled);
        (age <= PERFORMANCE_AGE_MAX).then_some(ModelPerformance { age, ..performance })
    }

    /// How many requests are waiting for a route.
    pub fn queued(&self) -> usize {
        self.model.queue.len()
    }

    /// Each route, with how many more slots this gateway could use on it. A full route counts one
    /// even with nobody waiting, since its requests may be going to a worse route.
    pub fn unmet_demand(&self) -> Vec<(Arc<R>, u32)> {
        let routes = self.routes.load();
        let is_full = |route: &R| {
            let core = route.core();
            !core.spec.is_closed() && core.room().is_some_and(|room| core.in_flight() >= room)
        };
        let full = routes.iter().filter(|it| is_full(it)).count();
        let is_active = routes.iter().any(|it| it.core().in_flight() > 0);
        let each = self.queued().div_ceil(full.max(1)).max(is_active.into()) as u32;
        let with_unmet = |route: &Arc<R>| (route.clone(), each * u32::from(is_full(route)));
        routes.iter().map(with_unmet).collect()
    }

    /// Holds a route to a part of its `max_concurrent`. `None` is all of it.
    pub fn set_share(&self, route: &R, share: Option<u32>) {
        if route.core().counters.set_share(share) && self.queued() > 0 {
            self.model.queue.wake_all();
        }
    }

    /// A set in which no route has joined passes, since a lack of routes is not the request's fault.
    pub fn check(&self, demand: &Demand) -> Result<(), Unmet> {
        let routes = self.routes.load();
        if capabilities(&routes).any(|it| it.meets(demand))
            || capabilities(&routes).next().is_none()
        {
            return Ok(());
        }
        if let Some(context_length) = longest_context(&routes, demand) {
            return Err(Unmet::Context { context_length });
        }
        let lacks = || capabilities(&routes).map(|it| it.lacks(demand));
        let all_lack = lacks().reduce(Abilities::intersection);
        let fewest = || lacks().min_by_key(|lacking| lacking.bits().count_ones());
        let lacking = all_lack.filter(|it| !it.is_empty()).or_else(fewest);
        Err(Unmet::Abilities(lacking.unwrap_or(demand.abilities)))
    }

    /// Hashes a chat prompt for [`Self::place`]. Each workspace gets its own hashes.
    pub fn prefix(&self, workspace: u64, request: &Request) -> Prefix {
        let salt = XxHash3_64::oneshot_with_seed(self.model.prefix_salt, &workspace.to_le_bytes());
        Prefix::new(salt, request)
    }

    /// Starts routing a request. Work that no prefix cache helps passes [`Prefix::NONE`].
    pub fn place(
        &self,
        now: Instant,
        workspace: u64,
        demand: Demand,
        prefix: Prefix,
    ) -> Placement<R> {
        let request = RoutedRequest::begin(now, self.model.clone(), workspace, demand, prefix);
        Placement::new(self.routes.clone(), request)
    }

    /// Hex digits that keep this workspace's entries in an engine's prefix cache apart.
    pub fn cache_salt(&self, workspace: u64) -> [u8; 32] {
        let mut message = *b"cache salt \0\0\0\0\0\0\0\0";
        message[11..].copy_from_slice(&workspace.to_le_bytes());
        let signature = hmac::sign(&self.model.router.secret, &message);
        let mut salt = [0; 32];
        hex::encode_to_slice(&signature.as_ref()[..16], &mut salt).expect("two digits a byte");
        salt
    }
}

fn capabilities<R: Routable>(routes: &[Arc<R>]) -> impl Iterator<Item = Capability> {
    let joined = routes.iter().filter(|route| !route.is_joining());
    joined.map(|route| Capability {
        abilities: route.capability().abilities | route.core().spec.possible_abilities,
        ..route.capability()
    })
}

fn longest_context<R: Routable>(routes: &[Arc<R>], demand: &Demand) -> Option<u32> {
    let able = capabilities(routes).filter(|it| it.lacks(demand).is_empty());
    able.map(|it| it.context_length).max()
}
