//! The owner of a valid key, and the admission of its requests.

use std::sync::Arc;
use std::time::Instant;

use super::directory::KeyPermissions;
use super::ledger::{Shared, unavailable};
use super::{Allowance, Hold};
use crate::canonical::Error;

/// Good for one request: a key is checked anew for each.
#[derive(Clone)]
pub struct Caller {
    pub(super) shared: Arc<Shared>,
    pub(super) grant: Arc<KeyPermissions>,
}

impl Caller {
    pub fn workspace(&self) -> u64 {
        self.grant.account.workspace
    }

    /// Whether another workspace may have used the routes, through this gateway or any other.
    pub fn has_neighbours(&self) -> bool {
        self.shared.has_several_workspaces()
    }

    /// Checks all that needs no request body. The hold is empty until its first [`Hold::cover`].
    pub fn admit(&self, now: Instant) -> Result<Hold, Error> {
        if !self.shared.is_available(now) {
            return Err(unavailable());
        }
        self.grant.account.limiter.enter(self.shared.nanos(now))?;
        Ok(Hold::new(self.clone()))
    }

    /// What is left of each limit that the workspace has.
    pub fn allowances(&self, now: Instant) -> impl Iterator<Item = Allowance> + use<> {
        self.grant
            .account
            .limiter
            .allowances(self.shared.nanos(now))
    }
}
