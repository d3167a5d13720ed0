//! One model's routes, as the shards see them.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use crossbeam::queue::ArrayQueue;
use ring::hmac;
use twox_hash::XxHash3_64;

use super::budget::Budget;
use super::index::Index;
use super::placement::Placement;
use super::prefix::Prefix;
use super::queue::Queue;
use super::report::Report;
use super::route::{Epoch, Route, RouteId};
use crate::canonical::{Abilities, Capability, Demand, Request};

const PERFORMANCE_AGE_MAX: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct RouteSet {
    pub(super) routes: Arc<[Arc<Route>]>,
    pub(super) model: Arc<Model>,
}

/// What a model's pools share across reloads.
pub(super) struct Model {
    pub commons: Arc<RouterShared>,
    pub prefix_salt: u64,
    pub queue: Queue,
    pub budget: Budget,
    /// Picks in a row that passed over a route in need of measuring.
    pub passed_over: AtomicU32,
    /// With the time of its newest sample.
    pub performance: ArcSwapOption<(Performance, Instant)>,
}

/// What all models share.
pub(super) struct RouterShared {
    pub epoch: Epoch,
    pub secret: hmac::Key,
    pub index: Index,
    pub reports: ArrayQueue<Report>,
}

/// Why no route could serve a request, even if all were healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmet {
    /// What the closest route lacks.
    Abilities(Abilities),
    /// The longest context among the routes that have the abilities.
    Context { context_length: u32 },
}

/// A model's recent medians over all its routes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Performance {
    pub tps_p50: f64,
    pub ttft_p50_ms: f64,
    /// Of the newest sample.
    pub age: Duration,
}

impl RouteSet {
    /// What at least one route can do.
    pub fn abilities(&self) -> Abilities {
        self.capabilities().map(|it| it.abilities).collect()
    }

    pub fn capability(&self, route: RouteId) -> Capability {
        self.routes[route].snapshot.load().spec.capability
    }

    pub fn context_length_min(&self) -> u32 {
        let lengths = self.capabilities().map(|it| it.context_length);
        lengths.min().unwrap_or(0)
    }

    /// Among the routes that have the demanded abilities.
    pub fn longest_context(&self, demand: &Demand) -> Option<u32> {
        let able = self.capabilities().filter(|it| it.lacks(demand).is_empty());
        able.map(|it| it.context_length).max()
    }

    /// `None` when there is no fresh figure.
    pub fn performance(&self, now: Instant) -> Option<Performance> {
        let (performance, sampled) = **self.model.performance.load().as_ref()?;
        let age = now.saturating_duration_since(sampled);
        (age <= PERFORMANCE_AGE_MAX).then_some(Performance { age, ..performance })
    }

    /// How many requests are waiting for a route.
    pub fn queued(&self) -> usize {
        self.model.queue.len()
    }

    pub fn check(&self, demand: &Demand) -> Result<(), Unmet> {
        if self.capabilities().any(|it| it.meets(demand)) {
            return Ok(());
        }
        if let Some(context_length) = self.longest_context(demand) {
            return Err(Unmet::Context { context_length });
        }
        let lacks = || self.capabilities().map(|it| it.lacks(demand));
        let all_lack = lacks().reduce(Abilities::intersection);
        let fewest = || lacks().min_by_key(|lacking| lacking.bits().count_ones());
        let lacking = all_lack.filter(|it| !it.is_empty()).or_else(fewest);
        Err(Unmet::Abilities(lacking.unwrap_or(demand.abilities)))
    }

    /// Starts routing a request. It counts as active until the placement and its dispatches drop.
    pub fn place(
        &self,
        now: Instant,
        workspace: u64,
        demand: Demand,
        request: &Request,
    ) -> Placement {
        let salt = XxHash3_64::oneshot_with_seed(self.model.prefix_salt, &workspace.to_le_bytes());
        let prefix = Prefix::new(salt, request);
        Placement::new(now, self.clone(), workspace, demand, prefix)
    }

    /// Hex digits that keep this workspace's entries in an engine's prefix cache apart.
    pub fn cache_salt(&self, workspace: u64) -> [u8; 32] {
        let mut message = *b"cache salt \0\0\0\0\0\0\0\0";
        message[11..].copy_from_slice(&workspace.to_le_bytes());
        let signature = hmac::sign(&self.model.commons.secret, &message);
        let mut salt = [0; 32];
        hex::encode_to_slice(&signature.as_ref()[..16], &mut salt).expect("two digits a byte");
        salt
    }

    fn capabilities(&self) -> impl Iterator<Item = Capability> {
        let routes = self.routes.iter();
        routes.map(|route| route.snapshot.load().spec.capability)
    }
}
