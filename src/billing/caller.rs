//! The owner of a valid key, and the admission of its requests.

use std::sync::Arc;
use std::time::Instant;

use super::accounts::KeyPermissions;
use super::writer::{WriterHandle, unavailable};
use super::{Allowance, Hold, ModelAccess};
use crate::canonical::{Error, RequestId};

/// A key that was found valid. It serves one request, since a key is checked again for each.
#[derive(Clone)]
pub struct Caller {
    pub(super) writer: Arc<WriterHandle>,
    pub(super) permissions: Arc<KeyPermissions>,
}

impl Caller {
    pub fn workspace(&self) -> u64 {
        self.permissions.account.workspace
    }

    pub fn workspace_name(&self) -> &Arc<str> {
        &self.permissions.workspace_name
    }

    pub fn access(&self) -> &ModelAccess {
        &self.permissions.access
    }

    pub fn key(&self) -> u64 {
        self.permissions.key
    }

    /// Whether another workspace may have used the routes, through this gateway or any other.
    pub fn has_neighbours(&self) -> bool {
        self.writer.has_several_workspaces()
    }

    /// Counts a request against the request and concurrency limits. The hold starts empty.
    pub fn admit(&self, now: Instant, request: RequestId) -> Result<Hold, Error> {
        if self.permissions.is_suspended {
            return Err(Error::suspended());
        }
        if !self.writer.is_available(now) {
            return Err(unavailable());
        }
        self.permissions
            .account
            .limiter
            .enter(self.writer.nanos(now))?;
        Ok(Hold::new(
            self.writer.clone(),
            self.permissions.clone(),
            request,
        ))
    }

    /// What is left of each limit that the workspace has.
    pub fn allowances(&self, now: Instant) -> impl Iterator<Item = Allowance> + use<> {
        let limiter = &self.permissions.account.limiter;
        limiter.allowances(self.writer.nanos(now))
    }
}
