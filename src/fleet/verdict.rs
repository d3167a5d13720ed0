//! What verification knows of a route, what that means under today's config, and how it is shown.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{ModelConfig, RouteConfig, VerdictOverride};
use crate::verify::{Comparison, ProbeBudget, VerdictState, VerificationRecord, VerifySettings};

#[derive(Clone, Default)]
pub struct VerificationState {
    pub record: Option<VerificationRecord>,
    /// Why the latest round gave no verdict, or why the next cannot begin.
    pub obstacle: Option<String>,
    pub due_at: Option<Instant>,
    /// A client's reply has failed validation since the last round, which asks for an extra round.
    pub saw_invalid_output: bool,
    last_extra_round: Option<Instant>,
    pub budget: ProbeBudget,
    /// The rounds that this process has finished.
    pub rounds: u64,
    /// The tokens that this process's rounds have cost.
    pub tokens: u64,
}

impl VerificationState {
    /// Makes a round due at this time, unless one is due sooner.
    pub fn request_round(&mut self, at: Instant) {
        self.due_at = Some(self.due_at.map_or(at, |due| due.min(at)));
    }

    pub fn adopt(&mut self, record: VerificationRecord) {
        if record.standing.awaits_confirmation() {
            self.request_round(Instant::now());
        }
        (self.record, self.obstacle) = (Some(record), None);
    }

    /// Returns whether a round begins now. The reference's budget must allow it too.
    pub fn begin_round(
        &mut self,
        now: Instant,
        reference: ProbeBudget,
        settings: &VerifySettings,
    ) -> bool {
        let budgets = [self.budget, reference];
        let is_long_ago = |at| now >= at + settings.short_pause();
        let is_extra = self.saw_invalid_output
            && self.last_extra_round.is_none_or(is_long_ago)
            && budgets.iter().all(|it| it.allows_an_extra_round(now));
        if !is_extra && self.due_at.is_none_or(|at| now < at) {
            return false;
        }
        if !budgets.iter().all(|it| it.allows_a_round(now)) {
            self.obstacle = Some("`tokens_per_hour` is spent".into());
            return false;
        }
        if std::mem::take(&mut self.saw_invalid_output) {
            self.last_extra_round = Some(now);
        }
        self.due_at = None;
        true
    }
}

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
pub struct VerificationReport {
    pub verdict: Verdict,
    pub reason: String,
    /// The verdict comes from the config.
    pub overridden: bool,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    pub prompt_surplus: u32,
    pub explicit_system: bool,
    /// What the latest round cost on this route.
    pub tokens: Option<u32>,
    pub checked_at: Option<Timestamp>,
    pub obstacle: Option<String>,
    /// The two totals count from the start of the process.
    pub rounds_total: u64,
    pub tokens_total: u64,
}

/// A route's verification state, read under the route's current settings.
pub struct RouteVerification<'a> {
    pub model: &'a ModelConfig,
    pub route: &'a RouteConfig,
    pub state: &'a VerificationState,
}

impl<'a> RouteVerification<'a> {
    /// A record is ignored where the config allows no further round, since nothing could correct
    /// it.
    pub fn record(&self) -> Option<&'a VerificationRecord> {
        let record = self.state.record.as_ref();
        record.filter(|_| self.route.probe && self.model.is_verifiable())
    }

    /// Why the route gets no traffic.
    pub fn exclusion(&self) -> Option<String> {
        let (verdict, reason) = self.verdict();
        (verdict == Verdict::Fail).then_some(reason)
    }

    pub fn report(&self) -> VerificationReport {
        let (state, record) = (self.state, self.record());
        let (verdict, reason) = self.verdict();
        let remedy = record.map(|record| &record.finding.remedy);
        VerificationReport {
            verdict,
            reason,
            overridden: self.route.verdict.is_some(),
            comparison: record.and_then(|record| record.finding.comparison),
            prompt_surplus: remedy.map_or(0, |remedy| remedy.surplus),
            explicit_system: remedy.is_some_and(|remedy| remedy.system.is_some()),
            tokens: record.map(|record| record.tokens),
            checked_at: record.and_then(|record| Timestamp::from_millisecond(record.at).ok()),
            obstacle: state.obstacle.clone(),
            rounds_total: state.rounds,
            tokens_total: state.tokens,
        }
    }

    /// Whether the verdict follows from rounds, and not from the config alone.
    pub fn depends_on_rounds(&self) -> bool {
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
            None if self.depends_on_rounds() => match self.record().map(|record| record.standing) {
                None => (Verdict::Unverified, "no round has been finished"),
                Some(VerdictState::Unverified) => (Verdict::Unverified, ""),
                Some(VerdictState::Passed) => (Verdict::Pass, ""),
                Some(VerdictState::Suspected) => {
                    (Verdict::Unverified, "a second round will decide")
                }
                Some(VerdictState::Excluded) => (Verdict::Fail, "out until two rounds are clean"),
                Some(VerdictState::Recovering) => {
                    (Verdict::Fail, "out until another round is clean")
                }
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
