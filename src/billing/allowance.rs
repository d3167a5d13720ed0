//! What a client is told of a limit.

use std::time::Duration;

use crate::canonical::{Error, ErrorCode};

/// What is left of one of a workspace's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// `requests`, `tokens` or `concurrency`.
    pub unit: &'static str,
    pub limit: u32,
    pub remaining: u32,
    /// How long until all of it is available again, if time restores it.
    pub full_in: Option<Duration>,
}

pub fn refusal(message: String) -> Error {
    Error::new(ErrorCode::RateLimitExceeded, message)
}
