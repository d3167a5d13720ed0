//! What routing knows of a request, and what the caller asks of one pick.

use std::sync::Arc;
use std::time::Instant;

use super::id::RouteId;
use super::prefix::Prefix;
use super::shared::ModelShared;
use super::time::Epoch;
use crate::canonical::{Abilities, Capability, Demand, Purpose};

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
    /// The abilities that this attempt needs beyond the request's own demand.
    pub needs: Abilities,
    /// The size of the transcript that is sent again.
    pub extra_tokens: u32,
    /// The route that wrote the transcript had room for it, whatever our estimate says.
    pub writer: Option<Capability>,
    /// These routes are used only when there is no other.
    pub failed: &'a [RouteId],
    /// These routes are never used.
    pub barred: &'a [RouteId],
}

impl PickOptions<'_> {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            racing: false,
            needs: Abilities::empty(),
            extra_tokens: 0,
            writer: None,
            failed: &[],
            barred: &[],
        }
    }
}
