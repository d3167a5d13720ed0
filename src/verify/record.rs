//! A route's standing over the rounds. No single round takes a route out, or brings it back.

use serde::{Deserialize, Serialize};

use super::{Finding, Outcome};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    #[default]
    Unverified,
    Passed,
    /// It has failed one round, and still serves.
    Suspected,
    Excluded,
    /// It has had one clean round, and is still excluded.
    Recovering,
}

impl Standing {
    pub fn is_excluded(self) -> bool {
        matches!(self, Self::Excluded | Self::Recovering)
    }

    pub fn awaits_confirmation(self) -> bool {
        matches!(self, Self::Suspected | Self::Recovering)
    }

    fn after(self, outcome: Outcome) -> Self {
        match (self, outcome) {
            (Self::Excluded, Outcome::Clean) => Self::Recovering,
            (_, Outcome::Clean) => Self::Passed,
            (Self::Unverified | Self::Passed, Outcome::Failed) => Self::Suspected,
            (_, Outcome::Failed) => Self::Excluded,
            (Self::Unverified | Self::Passed | Self::Suspected, Outcome::Undecided) => {
                Self::Unverified
            }
            (Self::Excluded | Self::Recovering, Outcome::Undecided) => Self::Excluded,
        }
    }
}

/// What the database keeps of a route.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Record {
    pub standing: Standing,
    /// The latest.
    pub finding: Finding,
    /// What that round cost on this route.
    pub tokens: u32,
    /// Unix milliseconds. Of two records of a route, the later one holds.
    pub at: i64,
}

impl Record {
    pub fn after(former: Option<&Self>, finding: Finding, tokens: u32, unix_millis: i64) -> Self {
        let standing = former.map(|it| it.standing).unwrap_or_default();
        Self {
            standing: standing.after(finding.outcome),
            finding,
            tokens,
            // The former may come from a machine whose clock is ahead.
            at: former.map_or(unix_millis, |it| unix_millis.max(it.at + 1)),
        }
    }
}
