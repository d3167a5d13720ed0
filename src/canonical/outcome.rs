//! How a request ended, as its client saw it.

use super::error::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    Completed,
    ClientLeft,
    /// The request itself was wrong.
    Rejected,
    RateLimited,
    /// It was refused for lack of money, or its answer was cut for that.
    OutOfFunds,
    NoCapacity,
    Overloaded,
    Interrupted,
    InvalidOutput,
    /// The gateway or its ledger failed.
    Failed,
}

impl RequestOutcome {
    /// They are in the order of their discriminants.
    pub const ALL: [Self; 10] = [
        Self::Completed,
        Self::ClientLeft,
        Self::Rejected,
        Self::RateLimited,
        Self::OutOfFunds,
        Self::NoCapacity,
        Self::Overloaded,
        Self::Interrupted,
        Self::InvalidOutput,
        Self::Failed,
    ];

    pub fn of(error: ErrorCode) -> Self {
        match error {
            ErrorCode::RateLimitExceeded => Self::RateLimited,
            ErrorCode::InsufficientQuota => Self::OutOfFunds,
            ErrorCode::NoCapacity => Self::NoCapacity,
            ErrorCode::Overloaded => Self::Overloaded,
            ErrorCode::StreamInterrupted => Self::Interrupted,
            ErrorCode::InvalidModelOutput => Self::InvalidOutput,
            ErrorCode::Internal | ErrorCode::LedgerUnavailable => Self::Failed,
            _ => Self::Rejected,
        }
    }

    /// Whether the service let its client down.
    pub fn is_failure(self) -> bool {
        use RequestOutcome::{ClientLeft, Completed, OutOfFunds, RateLimited, Rejected};
        !matches!(
            self,
            Completed | ClientLeft | Rejected | RateLimited | OutOfFunds
        )
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::ClientLeft => "client_left",
            Self::Rejected => "rejected",
            Self::RateLimited => "rate_limited",
            Self::OutOfFunds => "out_of_funds",
            Self::NoCapacity => "no_capacity",
            Self::Overloaded => "overloaded",
            Self::Interrupted => "interrupted",
            Self::InvalidOutput => "invalid_output",
            Self::Failed => "failed",
        }
    }
}
