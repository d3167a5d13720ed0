//! The one record that a request leaves behind.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::canonical::{Money, Prices, Purpose, RequestId, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// The id also holds the time of the request.
    pub request_id: RequestId,
    pub model: Arc<str>,
    pub prices: Prices,
    /// The price of a thousand searches.
    pub search_price: Money,
    pub usage: Usage,
    /// A prompt or completion figure is our own count, not the engine's.
    pub estimated: bool,
    pub outcome: ChargeOutcome,
    pub first_token: Option<Duration>,
    pub duration: Duration,
    /// Only the operator may see these.
    pub attempts: Vec<AttemptRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChargeOutcome {
    Completed,
    /// The answer ended with `length` because the hold could not be extended.
    OutOfFunds,
    ClientLeft,
    Interrupted,
    InvalidOutput,
}

impl ChargeOutcome {
    pub const ALL: [Self; 5] = [
        Self::Completed,
        Self::OutOfFunds,
        Self::ClientLeft,
        Self::Interrupted,
        Self::InvalidOutput,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::OutOfFunds => "out_of_funds",
            Self::ClientLeft => "client_left",
            Self::Interrupted => "interrupted",
            Self::InvalidOutput => "invalid_output",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.as_str() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AttemptRecord {
    #[serde(serialize_with = "str::serialize")]
    pub route: Arc<str>,
    pub purpose: Purpose,
    pub outcome: AttemptOutcome,
    /// What the attempt cost the operator, at the route's `cost`.
    pub cost: Money,
}

impl AttemptRecord {
    /// The attempt that a request and its revenue count for: the last that finished, or the last.
    pub(super) fn position_of_server(attempts: &[Self]) -> Option<usize> {
        (0..attempts.len()).max_by_key(|&it| attempts[it].outcome == AttemptOutcome::Finished)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    Finished,
    /// The attempt lost a race, or was no longer needed.
    Cancelled,
    Failed,
}
