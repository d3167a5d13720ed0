//! What a route's record means under today's config, and how it is shown.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::VerdictOverride;
use crate::fleet::profile::Profile;
use crate::verify::{Comparison, Standing, VerificationRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Reference,
    Pass,
    Fail,
    Unverified,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Unverified => "unverified",
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Verification {
    pub verdict: Verdict,
    pub reason: String,
    /// The verdict is the config's.
    pub overridden: bool,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    pub prompt_surplus: u32,
    pub explicit_system: bool,
    /// What the latest round cost on this route.
    pub tokens: Option<u32>,
    pub checked_at: Option<Timestamp>,
    pub obstacle: Option<String>,
    /// Since the process began.
    pub rounds_total: u64,
    pub tokens_total: u64,
}

impl Profile<'_> {
    /// `None` also where the config would let no round correct it.
    pub fn record(&self) -> Option<&VerificationRecord> {
        let record = self.knowledge.dossier.record.as_ref();
        record.filter(|_| self.route.probe && self.model.is_verifiable())
    }

    /// Why the route gets no traffic.
    pub fn exclusion(&self) -> Option<String> {
        let (verdict, reason) = self.verdict();
        (verdict == Verdict::Fail).then_some(reason)
    }

    pub fn verification(&self) -> Verification {
        let (dossier, record) = (&self.knowledge.dossier, self.record());
        let (verdict, reason) = self.verdict();
        let remedy = record.map(|record| &record.finding.remedy);
        Verification {
            verdict,
            reason,
            overridden: self.route.verdict.is_some(),
            comparison: record.and_then(|record| record.finding.comparison),
            prompt_surplus: remedy.map_or(0, |remedy| remedy.surplus),
            explicit_system: remedy.is_some_and(|remedy| remedy.system.is_some()),
            tokens: record.map(|record| record.tokens),
            checked_at: record.and_then(|record| Timestamp::from_millisecond(record.at).ok()),
            obstacle: dossier.obstacle.clone(),
            rounds_total: dossier.rounds,
            tokens_total: dossier.tokens,
        }
    }

    /// Whether the verdict follows from rounds, and not from the config alone.
    pub(super) fn is_on_trial(&self) -> bool {
        let route = self.route;
        route.verdict.is_none()
            && route.probe
            && !route.reference
            && self.model.reference().is_some()
    }

    fn verdict(&self) -> (Verdict, String) {
        let found = self.record().map_or("", |record| &record.finding.reason);
        let (verdict, words) = match self.route.verdict {
            Some(VerdictOverride::Pass) => {
                (Verdict::Pass, "its `verdict` in the config is \"pass\"")
            }
            Some(VerdictOverride::Fail) => {
                (Verdict::Fail, "its `verdict` in the config is \"fail\"")
            }
            None if self.route.reference => (Verdict::Reference, ""),
            None if self.is_on_trial() => match self.record().map(|record| record.standing) {
                None => (Verdict::Unverified, "no round has been finished"),
                Some(Standing::Unverified) => (Verdict::Unverified, ""),
                Some(Standing::Passed) => (Verdict::Pass, ""),
                Some(Standing::Suspected) => (Verdict::Unverified, "a second round will decide"),
                Some(Standing::Excluded) => (Verdict::Fail, "out until two rounds are clean"),
                Some(Standing::Recovering) => (Verdict::Fail, "out until another round is clean"),
            },
            None if !self.model.routes.iter().any(|route| route.reference) => {
                (Verdict::Unverified, "the model has no `reference` route")
            }
            None if self.route.probe => (Verdict::Unverified, "the reference has `probe = false`"),
            None => (Verdict::Unverified, "it has `probe = false`"),
        };
        let parts = [found, words].into_iter().filter(|part| !part.is_empty());
        (verdict, Vec::from_iter(parts).join("; "))
    }
}
