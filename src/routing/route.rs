//! What routing needs of a route.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;

use super::capacity::Asker;
use super::counters::RouteCounters;
use super::ending::FinishReasons;
use super::health::Workspaces;
use super::id::RouteId;
use super::rates::TokenRates;
use super::sharing::Neighbours;
use super::time::Micros;
use crate::canonical::{Abilities, Capability, Prices};

/// A route type that a [`RouteSet`](super::RouteSet) can hold.
pub trait Routable {
    fn core(&self) -> &RouteCore;

    fn id(&self) -> RouteId {
        self.core().counters.id
    }

    fn name(&self) -> &Arc<str> {
        &self.core().spec.name
    }

    /// What the operator pays.
    fn cost(&self) -> Option<Prices> {
        self.core().spec.cost
    }

    fn capability(&self) -> Capability {
        self.core().spec.capability
    }

    fn token_rates(&self) -> &TokenRates {
        &self.core().counters.rates
    }

    fn finish_reasons(&self) -> &FinishReasons {
        &self.core().counters.finish_reasons
    }

    fn token_seconds(&self) -> Option<f32> {
        self.core().counters.snapshot.load().pace.token_seconds
    }

    /// How long a typical answer takes to write under this cap, if that is known.
    fn reply_seconds(&self, tokens_max: u32) -> Option<f32> {
        (self.core().counters.snapshot.load().pace).reply_seconds(tokens_max)
    }

    fn is_joining(&self) -> bool {
        self.core().spec.joining
    }

    /// Whether the route takes requests from everyone, and no other has to be full first.
    fn is_in_rotation(&self) -> bool {
        let RouteCore { spec, counters, .. } = self.core();
        let snapshot = counters.snapshot.load();
        let is_healthy = snapshot.avoided_by == Workspaces::NONE && !snapshot.is_draining;
        is_healthy && !spec.is_closed() && !spec.overflow && !spec.unchecked
    }
}

/// One version of a route's settings, and the live counters that all its versions share.
#[derive(Clone)]
pub struct RouteCore {
    pub(super) spec: Arc<RouteSpec>,
    pub(super) counters: Arc<RouteCounters>,
    pub(super) neighbours: Neighbours,
}

impl RouteCore {
    /// Makes the caller the one attempt that may outlive its race, unless there is one already.
    pub fn claim_loading(&self) -> Option<LoadingClaim> {
        let is_taken = self.counters.has_loader.swap(true, Relaxed);
        (!is_taken).then(|| LoadingClaim(self.counters.clone()))
    }

    /// An attempt has failed, and its engine may have named a status.
    pub fn note_error_status(&self, status: Option<u16>) {
        self.counters
            .error_status
            .store(status.unwrap_or(0), Relaxed);
    }

    pub fn max_concurrent(&self) -> Option<u32> {
        self.spec.max_concurrent
    }

    pub fn in_flight(&self) -> u32 {
        self.counters.in_flight()
    }

    /// Routes that count toward one `max_concurrent` have the same name here, on every gateway.
    pub fn engine_name(&self) -> String {
        (self.spec.shared_engine.as_deref()).map_or_else(|| self.full_name(), String::from)
    }

    pub(super) fn full_name(&self) -> String {
        format!("{} {}", self.spec.model, self.spec.name)
    }

    /// How many attempts this gateway may run on the route.
    pub(super) fn room(&self) -> Option<u32> {
        let max = self.spec.max_concurrent?;
        Some(self.counters.room(max, self.neighbours.in_flight()))
    }

    pub(super) fn is_trusted_by(&self, workspace: u64) -> bool {
        let snapshot = self.counters.snapshot.load();
        let is_out = self.counters.is_failing(&snapshot, workspace) || snapshot.is_draining;
        !is_out && !self.spec.unchecked
    }

    pub(super) fn take_slot(&self, now: Micros, workspace: u64) -> bool {
        let (counters, asker) = (&self.counters, Asker::Workspace(workspace));
        let allowance = counters.allowance(now, asker, self.room());
        let is_taken = counters.take_slot(allowance.limit);
        // Another shard may have taken the engine's last slot for a neighbour meanwhile.
        let is_shared = is_taken && self.neighbours.0.is_some();
        if is_shared && self.room().is_some_and(|room| counters.in_flight() > room) {
            counters.free_slot();
            return false;
        }
        is_taken
    }
}

/// The place of the attempt for which an engine may be loading its model. Dropping it frees it.
pub struct LoadingClaim(Arc<RouteCounters>);

impl Drop for LoadingClaim {
    fn drop(&mut self) {
        self.0.has_loader.store(false, Relaxed);
    }
}

impl Routable for RouteCore {
    fn core(&self) -> &RouteCore {
        self
    }
}

/// A model's current routes. The list is replaced whole, so no request sees half a reload.
pub(super) type CurrentRoutes<R> = ArcSwap<Vec<Arc<R>>>;

/// What routing is told about a route, as opposed to what it measures.
#[derive(Clone, Debug, PartialEq)]
pub struct RouteSpec {
    /// The id of the route's model, for logs and status pages.
    pub model: Arc<str>,
    pub name: Arc<str>,
    pub capability: Capability,
    /// What the route may yet turn out to do. A request that needs it is not refused as mistaken.
    pub possible_abilities: Abilities,
    pub max_concurrent: Option<u32>,
    /// The URL of an engine whose `max_concurrent` counts other models' routes too.
    pub shared_engine: Option<Arc<str>>,
    /// The route serves only when the others are full or failing.
    pub overflow: bool,
    /// What the operator pays. `None` counts as free.
    pub cost: Option<Prices>,
    /// The engine keeps each workspace's prefix cache apart.
    pub salted: bool,
    /// Whether the route may be sent trial requests. If not, a client's request is its trial.
    pub trials: bool,
    /// The route finishes what it has and gets nothing new.
    pub drained: bool,
    /// The route gets nothing yet, and what it can do is not known. It is waited for if no other is open.
    pub joining: bool,
    /// The reason why the route gets nothing, even when no other is healthy.
    pub excluded: Option<String>,
    /// The route awaits verification, and serves only if no other can.
    pub unchecked: bool,
}

impl RouteSpec {
    pub fn new(model: &str, name: &str, capability: Capability) -> Self {
        Self {
            model: model.into(),
            name: name.into(),
            capability,
            possible_abilities: Abilities::empty(),
            max_concurrent: None,
            shared_engine: None,
            overflow: false,
            cost: None,
            salted: false,
            trials: true,
            drained: false,
            joining: false,
            excluded: None,
            unchecked: false,
        }
    }

    pub(super) fn takes_trials(&self) -> bool {
        self.trials && !self.drained
    }

    pub(super) fn is_closed(&self) -> bool {
        self.drained || self.joining || self.excluded.is_some()
    }
}
