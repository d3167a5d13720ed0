//! Carries the claims on limits through the database, with each renewal of the leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::published::nanos_between;
use crate::billing::cluster::{Claimant, Claims, LimitSource};
use crate::store::{LeaseTransaction, NodeId, SILENCE_MAX, StoreError};

/// A longer gap between this node's exchanges means that the database may have been away for all.
const GAP_MAX: Duration = Duration::from_secs(5);
/// A gateway that stops accepting keeps its shares this long, for requests that are on their way.
const LAST_REQUESTS_WAIT: Duration = Duration::from_secs(1);

pub struct Shares {
    pub claimant: Claimant,
    node: NodeId,
    started: Instant,
    routes: Option<Arc<dyn LimitSource>>,
    last_exchange: Instant,
    /// Until then, a silent node may only be slower to find the database again.
    patient_until: Instant,
    serves_until: Option<Instant>,
}

impl Shares {
    pub fn new(node: NodeId, started: Instant, routes: Option<Arc<dyn LimitSource>>) -> Self {
        Self {
            claimant: Claimant::new(node),
            node,
            started,
            routes,
            last_exchange: started,
            patient_until: started,
            serves_until: None,
        }
    }

    pub fn stop_serving(&mut self) {
        (self.serves_until).get_or_insert(Instant::now() + LAST_REQUESTS_WAIT);
    }

    /// Writes this node's claims. [`Self::apply`] follows once they are committed.
    pub fn plan(
        &mut self,
        accounts: &dyn LimitSource,
        transaction: &mut LeaseTransaction,
    ) -> Result<(), StoreError> {
        let now = Instant::now();
        if now > self.last_exchange + GAP_MAX {
            self.patient_until = now + SILENCE_MAX;
        }
        if self.serves_until.is_some_and(|until| now >= until) {
            self.claimant.stop_serving();
        }
        let mut rows = BTreeMap::from_iter(transaction.claims(now >= self.patient_until)?);
        let written = rows.remove(&self.node);
        let read = |(node, json): (NodeId, String)| {
            Some((node, serde_json::from_str::<Claims>(&json).ok()?))
        };
        let others = rows.into_iter().filter_map(read).collect();
        let sources = Vec::from_iter(self.routes.as_deref().into_iter().chain([accounts]));
        let now = nanos_between(self.started, now);
        let claims = (self.claimant).plan(now, transaction.clock(), others, &sources);
        let json = serde_json::to_string(claims).expect("numbers serialize");
        if written.as_ref() != Some(&json) {
            transaction.set_claims(&json)?;
        }
        Ok(())
    }

    pub fn apply(&mut self, accounts: &dyn LimitSource) {
        self.last_exchange = Instant::now();
        let sources = Vec::from_iter(self.routes.as_deref().into_iter().chain([accounts]));
        let now = nanos_between(self.started, self.last_exchange);
        self.claimant.apply(now, &sources);
    }
}
