//! What routing needs of a route.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::counters::RouteCounters;
use super::health::Workspaces;
use super::id::RouteId;
use super::rates::TokenRates;
use crate::canonical::{Capability, Prices};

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

    /// Whether the route takes requests from everyone, and no other has to be full first.
    fn is_in_rotation(&self) -> bool {
        let RouteCore { spec, counters } = self.core();
        let is_healthy = counters.snapshot.load().avoided_by == Workspaces::NONE;
        is_healthy && !spec.is_closed() && !spec.overflow && !spec.unchecked
    }
}

/// One version of a route's settings, and the live counters that all its versions share.
#[derive(Clone)]
pub struct RouteCore {
    pub(super) spec: Arc<RouteSpec>,
    pub(super) counters: Arc<RouteCounters>,
}

impl RouteCore {
    pub(super) fn take_slot(&self) -> bool {
        self.counters.take_slot(self.spec.max_concurrent)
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
    pub max_concurrent: Option<u32>,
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
            max_concurrent: None,
            overflow: false,
            cost: None,
            salted: false,
            trials: true,
            drained: false,
            excluded: None,
            unchecked: false,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.drained || self.excluded.is_some()
    }
}
