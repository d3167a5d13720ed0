//! What verification knows of a route, what that means under today's config, and how it is shown.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::canonical::ModelKind;
use crate::config::{ModelConfig, RouteConfig, VerdictOverride};
use crate::verify::{
    BackOff, Basis, Comparison, ProbeBudget, ProbeWait, VerdictState, VerificationRecord,
    VerifySettings,
};

/// A route serves unchecked after this long, so that a round that cannot run costs no capacity.
const HOLD_MAX: Duration = Duration::from_secs(120);
/// These bound the pause before repeating an interrupted round, or one that live traffic asked for.
const PAUSE_MIN: Duration = Duration::from_secs(2);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// After this long with no oddity, the pause between extra rounds is the shortest again.
const ODDITY_MEMORY: Duration = Duration::from_secs(300);
/// An excluded route gets its next round after this pause, which then doubles up to the interval.
const READMISSION_PAUSE_MIN: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct VerificationState {
    pub record: Option<VerificationRecord>,
    /// Why the latest round gave no verdict, or why the next cannot begin.
    pub obstacle: Option<String>,
    pub due_at: Option<Instant>,
    /// Live traffic has asked for an extra round.
    pub saw_oddity: bool,
    extra_round_allowed_at: Option<Instant>,
    extra_round_pause: BackOff,
    retry_pause: BackOff,
    readmission_pause: BackOff,
    /// When the route last gave cause to be checked before it serves.
    pub held_since: Option<Instant>,
    /// The route has failed, and no other route of its model can serve.
    pub is_last: bool,
    /// The config allows no rounds.
    pub is_off: bool,
    pub probes: ProbeState,
    pub budget: ProbeBudget,
    pub probe_wait: ProbeWait,
    /// The rounds that this process has finished.
    pub rounds: u64,
    /// The tokens that this process's rounds have cost.
    pub tokens: u64,
}

/// Whether what the probes found is still about the engine behind the route.
#[derive(Clone, Default)]
pub struct ProbeState {
    /// The one model that the engine lists.
    pub listed: Option<String>,
    /// The route has failed a health check or a trial, and has not come back.
    pub is_away: bool,
    /// The findings are from before the engine, or this process, was started.
    pub is_outdated: bool,
    pub is_requested: bool,
    pub is_running: bool,
    pub is_unsaved: bool,
}

impl ProbeState {
    pub fn is_current(&self) -> bool {
        !self.is_away && !self.is_outdated
    }
}

impl VerificationState {
    /// Makes a round due at this time, unless one is due sooner.
    pub fn request_round(&mut self, at: Instant) {
        self.due_at = Some(self.due_at.map_or(at, |due| due.min(at)));
    }

    pub fn retry_round(&mut self, now: Instant, settings: &VerifySettings) {
        let pause = self
            .retry_pause
            .take(PAUSE_MIN, PAUSE_MAX.min(settings.interval));
        self.request_round(now + pause);
    }

    pub fn adopt(&mut self, record: VerificationRecord) {
        if record.standing.awaits_confirmation() {
            self.request_round(Instant::now());
        }
        if record.standing == VerdictState::Suspected {
            self.held_since = Some(Instant::now());
        }
        (self.record, self.obstacle) = (Some(record), None);
    }

    /// Returns whether a round begins now. The reference's budget must allow it too.
    pub fn begin_round(&mut self, now: Instant, reference: ProbeBudget) -> bool {
        let budgets = [self.budget, reference];
        let is_extra = self.saw_oddity
            && self.extra_round_allowed_at.is_none_or(|at| at <= now)
            && budgets.iter().all(|it| it.allows_an_extra_round(now));
        if !is_extra && self.due_at.is_none_or(|at| now < at) {
            return false;
        }
        if !budgets.iter().all(|it| it.allows_a_round(now)) {
            self.obstacle = Some("`tokens_per_hour` is spent".into());
            return false;
        }
        if std::mem::take(&mut self.saw_oddity) {
            if self
                .extra_round_allowed_at
                .is_some_and(|at| at + ODDITY_MEMORY < now)
            {
                self.extra_round_pause = BackOff::default();
            }
            self.extra_round_allowed_at =
                Some(now + self.extra_round_pause.take(PAUSE_MIN, PAUSE_MAX));
        }
        self.due_at = None;
        true
    }

    /// Follows a round that began at `started`, once its record has been adopted.
    pub fn end_round(&mut self, started: Instant, now: Instant, settings: &VerifySettings) {
        self.held_since.take_if(|since| *since <= started);
        self.retry_pause = BackOff::default();
        self.probe_wait.end_round();
        if !self
            .record
            .as_ref()
            .is_some_and(|it| it.standing.is_excluded())
        {
            self.readmission_pause = BackOff::default();
        } else if self.due_at.is_none() {
            let pause = self
                .readmission_pause
                .take(READMISSION_PAUSE_MIN, settings.interval);
            self.due_at = (pause < settings.interval).then_some(now + pause);
        }
    }

    /// Returns whether a hold has just ended.
    pub fn expire_hold(&mut self, now: Instant) -> bool {
        self.held_since
            .take_if(|since| *since + HOLD_MAX <= now)
            .is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Reference,
    Pass,
    Disputed,
    Fail,
    Unverified,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Pass => "pass",
            Self::Disputed => "disputed",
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
        record.filter(|_| self.route.probe && !self.state.is_off)
    }

    /// Why the route gets no traffic.
    pub fn exclusion(&self) -> Option<String> {
        let (verdict, reason) = self.verdict();
        (verdict == Verdict::Fail && !self.is_spared()).then_some(reason)
    }

    pub fn has_failed(&self) -> bool {
        match self.route.verdict {
            Some(verdict) => verdict == VerdictOverride::Fail,
            None => self.standing().is_some_and(VerdictState::is_excluded),
        }
    }

    /// Whether the route serves only if no other can, until a round has checked it.
    pub fn is_held(&self) -> bool {
        self.state.held_since.is_some() && self.depends_on_rounds() && self.has_peers()
    }

    /// Whether a round could tell anything about the route.
    pub fn is_comparable(&self) -> bool {
        let has_reference = self.basis() == Basis::Reference && !self.route.reference;
        let has_standard = has_reference || self.has_peers() || self.model.tokenizer.is_some();
        has_standard || self.record().is_some()
    }

    fn has_peers(&self) -> bool {
        let mut routes = self.model.routes.iter();
        routes.any(|it| it.probe && !it.drain && it.name != self.route.name)
    }

    /// Only a reference or the operator can take out a model's last route.
    fn is_spared(&self) -> bool {
        self.state.is_last && self.route.verdict.is_none() && self.basis() == Basis::Peers
    }

    fn basis(&self) -> Basis {
        self.model
            .reference()
            .map_or(Basis::Peers, |_| Basis::Reference)
    }

    /// A standing counts only while the route is compared in the way that led to it.
    fn standing(&self) -> Option<VerdictState> {
        let record = self.record().filter(|it| it.finding.basis == self.basis());
        record
            .filter(|_| self.depends_on_rounds())
            .map(|it| it.standing)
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
        self.model.kind == ModelKind::Chat
            && route.verdict.is_none()
            && route.probe
            && !route.reference
            && !self.state.is_off
    }

    fn verdict(&self) -> (Verdict, String) {
        let found = self.record().map_or("", |record| &record.finding.reason);
        let is_disputed = self.record().is_some_and(|it| it.finding.is_disputed);
        let (verdict, words) = match self.route.verdict {
            Some(VerdictOverride::Pass) => {
                (Verdict::Pass, "its `verdict` in the config is \"pass\"")
            }
            Some(VerdictOverride::Fail) => {
                (Verdict::Fail, "its `verdict` in the config is \"fail\"")
            }
            None if self.route.reference => (Verdict::Reference, ""),
            None if self.depends_on_rounds() => match self.standing() {
                None => (Verdict::Unverified, "no round has been finished"),
                Some(VerdictState::Unverified) => (Verdict::Unverified, ""),
                Some(VerdictState::Passed) if is_disputed => (Verdict::Disputed, ""),
                Some(_) if self.has_failed() && self.is_spared() => {
                    (Verdict::Fail, "it serves, since no other route can")
                }
                Some(VerdictState::Passed) => (Verdict::Pass, ""),
                Some(VerdictState::Suspected) => {
                    (Verdict::Unverified, "a second round will decide")
                }
                Some(VerdictState::Excluded) => (Verdict::Fail, "out until two rounds are clean"),
                Some(VerdictState::Recovering) => {
                    (Verdict::Fail, "out until another round is clean")
                }
            },
            None if self.route.probe => (Verdict::Unverified, "`tokens_per_hour` is 0"),
            None => (Verdict::Unverified, "it has `probe = false`"),
        };
        let parts = [found, words].into_iter().filter(|part| !part.is_empty());
        (verdict, Vec::from_iter(parts).join("; "))
    }
}
