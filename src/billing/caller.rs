//! The owner of a valid key, and the admission of its requests.

use std::sync::Arc;
use std::time::Instant;

use super::Hold;
use super::directory::Grant;
use super::ledger::{Shared, unavailable};
use crate::canonical::{Error, ErrorCode};

/// Good for one request: a key is checked anew for each.
#[derive(Clone)]
pub struct Caller {
    pub(super) shared: Arc<Shared>,
    pub(super) grant: Arc<Grant>,
}

impl Caller {
    pub fn workspace(&self) -> u64 {
        self.grant.account.workspace
    }

    /// Whether another workspace may have used the routes, through this gateway or any other.
    pub fn has_neighbours(&self) -> bool {
        self.shared.has_several_workspaces()
    }

    /// Checks all but money: the hold is empty until its first [`Hold::cover`].
    pub fn admit(&self, now: Instant, model: &str, prompt_tokens: u32) -> Result<Hold, Error> {
        let models = self.grant.models.as_ref();
        if models.is_some_and(|models| !models.iter().any(|allowed| allowed == model)) {
            let message = format!("This key may not use {model}. Choose another model or key.");
            return Err(Error::new(ErrorCode::ModelNotFound, message).with_param("model"));
        }
        if !self.shared.is_available(now) {
            return Err(unavailable());
        }
        let limiter = &self.grant.account.limiter;
        limiter.enter(self.shared.nanos(now), prompt_tokens)?;
        Ok(Hold::new(self.clone(), prompt_tokens))
    }

    /// Appends an `x-ratelimit-*` line for each figure of each limit that the workspace has.
    pub fn write_limit_headers(&self, now: Instant, out: &mut Vec<u8>) {
        let limiter = &self.grant.account.limiter;
        limiter.write_headers(self.shared.nanos(now), out);
    }
}
