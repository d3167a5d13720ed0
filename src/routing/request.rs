//! What routing knows of a request, and what the caller asks of one pick.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::counters::RouteCounters;
use super::id::RouteId;
use super::prefix::Prefix;
use super::report::{AttemptReport, Observation};
use super::shared::ModelShared;
use super::time::Epoch;
use crate::canonical::{Abilities, Capability, Demand, Fault, Purpose};

/// A request, as its placement and dispatches share it. It counts as active until it drops.
pub(super) struct RoutedRequest {
    pub model: Arc<ModelShared>,
    pub workspace: u64,
    pub demand: Demand,
    pub prefix: Prefix,
}

impl RoutedRequest {
    pub fn begin(
        now: Instant,
        model: Arc<ModelShared>,
        workspace: u64,
        demand: Demand,
        prefix: Prefix,
    ) -> Self {
        let now = model.router.epoch.micros(now);
        model.hedge_budget.begin_request(now);
        Self {
            model,
            workspace,
            demand,
            prefix,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.model.router.epoch
    }

    pub fn report(&self, route: RouteId, observation: Observation) {
        _ = (self.model.router.reports).push(AttemptReport { route, observation });
    }

    /// Counts an error of a route's.
    pub fn blame(&self, route: &RouteCounters, fault: Fault) {
        route.totals.errors.fetch_add(1, Relaxed);
        self.strike(route, fault);
    }

    /// Holds a fault against a route's health.
    pub fn strike(&self, route: &RouteCounters, fault: Fault) {
        let workspace = self.workspace;
        route.strikes.add(workspace, fault);
        self.report(route.id, Observation::Failed { workspace, fault });
    }
}

impl Drop for RoutedRequest {
    fn drop(&mut self) {
        self.model.hedge_budget.end_request();
    }
}

/// What an attempt is for, and where it should not go.
#[derive(Clone, Copy, Debug)]
pub struct PickOptions<'a> {
    pub purpose: Purpose,
    /// Another attempt is live, so this one spends the hedge budget and never queues.
    pub racing: bool,
    pub reach: Reach,
    /// The abilities that this attempt needs beyond the request's own demand.
    pub needs: Abilities,
    /// The size of the transcript that is sent again.
    pub extra_tokens: u32,
    /// The route that wrote the transcript had room for it, whatever our estimate says.
    pub writer: Option<Capability>,
    /// These routes are used only when no other has room.
    pub failed: &'a [RouteId],
    /// These routes are never used.
    pub barred: &'a [RouteId],
}

/// How far a pick goes to find a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only to a route in good standing that has room now. The request does not join the queue.
    Free,
    /// Also to a route in good standing that has to be waited for.
    Trusted,
    /// Also to a route that is failing or unchecked, if there is no other.
    Any,
}

impl PickOptions<'_> {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            racing: false,
            reach: Reach::Any,
            needs: Abilities::empty(),
            extra_tokens: 0,
            writer: None,
            failed: &[],
            barred: &[],
        }
    }
}
