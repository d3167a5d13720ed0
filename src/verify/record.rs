//! A route's verdict over the rounds. No single round takes a route out, or brings it back.

use serde::{Deserialize, Serialize};

use super::{Finding, RoundOutcome};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum VerdictState {
    #[default]
    Unverified,
    Passed,
    /// It has failed one round, and still serves.
    Suspected,
    Excluded,
    /// It has had one clean round, and is still excluded.
    Recovering,
}

impl VerdictState {
    pub fn is_excluded(self) -> bool {
        matches!(self, Self::Excluded | Self::Recovering)
    }

    pub fn awaits_confirmation(self) -> bool {
        matches!(self, Self::Suspected | Self::Recovering)
    }

    fn after(self, outcome: RoundOutcome) -> Self {
        match (self, outcome) {
            (Self::Excluded, RoundOutcome::Clean) => Self::Recovering,
            (_, RoundOutcome::Clean) => Self::Passed,
            (Self::Unverified | Self::Passed, RoundOutcome::Failed) => Self::Suspected,
            (_, RoundOutcome::Failed) => Self::Excluded,
            (Self::Unverified | Self::Passed | Self::Suspected, RoundOutcome::Undecided) => {
                Self::Unverified
            }
            (Self::Excluded | Self::Recovering, RoundOutcome::Undecided) => Self::Excluded,
        }
    }
}

/// What the database keeps of a route.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct VerificationRecord {
    pub standing: VerdictState,
    /// The finding of the latest round.
    pub finding: Finding,
    /// What that round cost on this route.
    pub tokens: u32,
    /// Unix milliseconds. Of two records of a route, the later one holds.
    pub at: i64,
}

impl VerificationRecord {
    pub fn after(former: Option<&Self>, finding: Finding, tokens: u32, unix_millis: i64) -> Self {
        let alike = former.filter(|it| it.finding.basis == finding.basis);
        let standing = alike.map(|it| it.standing).unwrap_or_default();
        Self {
            standing: standing.after(finding.outcome),
            finding,
            tokens,
            // The former record may come from a machine whose clock is ahead.
            at: former.map_or(unix_millis, |it| unix_millis.max(it.at + 1)),
        }
    }
}
