//! What is remembered of an attempt once it is over.

use std::sync::Arc;
use std::time::Instant;

use super::attempt::{AttemptId, AttemptNotes};
use crate::canonical::{Money, Purpose};
use crate::catalog::Route;
use crate::routing::{AttemptEnd, PickAccount, Routable};
use crate::store::{AttemptOutcome, AttemptRecord};

#[derive(Debug)]
pub struct EndedAttempt {
    pub(super) id: AttemptId,
    pub route: Arc<Route>,
    pub purpose: Purpose,
    pub pick: PickAccount,
    pub notes: AttemptNotes,
    pub was_sent: bool,
    pub end: AttemptEnd,
    pub ended_at: Instant,
    pub tokens_received: u32,
    /// What it cost the operator. It is zero until its round has been counted.
    pub cost: Money,
}

impl EndedAttempt {
    pub fn outcome(&self) -> AttemptOutcome {
        match self.end {
            AttemptEnd::Finished { .. } => AttemptOutcome::Finished,
            AttemptEnd::Lost | AttemptEnd::Outrun | AttemptEnd::Abandoned => {
                AttemptOutcome::Cancelled
            }
            AttemptEnd::Failed(_) | AttemptEnd::InvalidOutput => AttemptOutcome::Failed,
        }
    }

    /// Why it did not finish.
    pub fn cause(&self) -> Option<&'static str> {
        Some(match self.end {
            AttemptEnd::Finished { .. } => return None,
            AttemptEnd::Lost => "lost_race",
            AttemptEnd::Outrun => "outrun",
            AttemptEnd::Abandoned => "abandoned",
            AttemptEnd::InvalidOutput => "invalid_output",
            AttemptEnd::Failed(fault) => fault.class(),
        })
    }

    /// What the ledger keeps of it.
    pub fn entry(&self) -> AttemptRecord {
        AttemptRecord {
            route: self.route.name().clone(),
            purpose: self.purpose,
            outcome: self.outcome(),
            cost: self.cost,
        }
    }
}
