//! When errors take a route out of rotation, and what brings it back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use crate::canonical::Fault;

pub(super) const STRIKES_MAX: u32 = 3;
/// So many errors with nothing served between them flag a route that is still in rotation.
const ERRORS_FLAGGED: u32 = 2;
const ERROR_RATE_MAX: f32 = 0.5;
/// The weight of one attempt in the error rate. From a rate of 0, it takes 11 errors to pass the
/// limit.
const ERROR_RATE_WEIGHT: f32 = 1.0 / 16.0;
const ERROR_RATE_FORGOTTEN: f32 = 0.01;
const ERROR_RATE_HALF_LIFE: Duration = Duration::from_secs(30);
const BACK_OFF_MIN: Duration = Duration::from_secs(1);
const BACK_OFF_MAX: Duration = Duration::from_secs(30);
/// A route that has stayed in this long starts again from the shortest back-off.
const BACK_OFF_MEMORY: Duration = Duration::from_secs(60);
/// A trial whose result never came is asked for again.
pub(super) const TRIAL_WAIT_MAX: Duration = Duration::from_secs(120);

/// A set that holds no workspace, exactly one, or all. A second workspace makes it all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Workspaces(pub u64);

impl Workspaces {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub fn only(workspace: u64) -> Self {
        Self(workspace.saturating_add(1))
    }

    pub fn contains(self, workspace: u64) -> bool {
        self == Self::ALL || self == Self::only(workspace)
    }

    pub fn add_to(shared: &AtomicU64, more: Self) {
        let grown = |known| Some(Self(known).and(more).0).filter(|&grown| grown != known);
        _ = shared.try_update(Relaxed, Relaxed, grown);
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NONE, either) | (either, Self::NONE) => either,
            _ if self == other => self,
            _ => Self::ALL,
        }
    }
}

/// Errors since a route's last first token. Shards count them, so they take effect at once.
#[derive(Default)]
pub(super) struct Strikes {
    count: AtomicU32,
    of: AtomicU64,
}

impl Strikes {
    pub fn add(&self, workspace: u64, fault: Fault) {
        // These faults will meet the next request too. The others can be bad luck.
        let weight = match fault {
            Fault::Unreachable | Fault::Misconfigured { .. } | Fault::Silent => STRIKES_MAX,
            _ => 1,
        };
        Workspaces::add_to(&self.of, Workspaces::only(workspace));
        let more = |count| (count < STRIKES_MAX).then_some(count + weight);
        _ = self.count.try_update(Relaxed, Relaxed, more);
    }

    pub fn clear(&self) {
        if self.count.load(Relaxed) > 0 {
            self.set(0, Workspaces::NONE);
        }
    }

    pub fn avoided_by(&self) -> Workspaces {
        match self.count.load(Relaxed) {
            ..STRIKES_MAX => Workspaces::NONE,
            _ => Workspaces(self.of.load(Relaxed)),
        }
    }

    fn set(&self, count: u32, of: Workspaces) {
        self.count.store(count, Relaxed);
        self.of.store(of.0, Relaxed);
    }
}

/// The learner's judgement of one route.
#[derive(Debug)]
pub(super) struct RouteHealth {
    pub error_rate: f32,
    pub errors_of: Workspaces,
    pub last_fault: Option<Fault>,
    /// The errors since the route last served a reply or a trial. An outage counts as enough.
    errors_in_a_row: u32,
    outage: Option<Outage>,
    back_off: Duration,
    readmitted: Instant,
    missed_health_check: bool,
    wants_trial: bool,
}

/// The route is ejected if all workspaces avoid it, and otherwise only suspected.
#[derive(Clone, Copy, Debug)]
struct Outage {
    avoided_by: Workspaces,
    since: Instant,
    next_trial: Instant,
}

impl RouteHealth {
    pub fn new(now: Instant) -> Self {
        Self {
            error_rate: 0.0,
            errors_of: Workspaces::NONE,
            last_fault: None,
            errors_in_a_row: 0,
            outage: None,
            back_off: Duration::ZERO,
            readmitted: now,
            missed_health_check: false,
            wants_trial: false,
        }
    }

    pub fn awaits_trial(&self) -> bool {
        self.outage.is_some()
    }

    /// Whether the route has failed, and served nothing since.
    pub fn is_unproven(&self) -> bool {
        self.errors_in_a_row >= ERRORS_FLAGGED
    }

    pub fn is_ejected(&self) -> bool {
        self.avoided_by() == Workspaces::ALL
    }

    pub fn avoided_by(&self) -> Workspaces {
        let avoided_by = self.outage.map(|outage| outage.avoided_by);
        avoided_by.unwrap_or_default()
    }

    pub fn note_error(&mut self, workspace: u64, fault: Fault) {
        self.error_rate += (1.0 - self.error_rate) * ERROR_RATE_WEIGHT;
        self.errors_of = self.errors_of.and(Workspaces::only(workspace));
        self.errors_in_a_row = self.errors_in_a_row.saturating_add(1);
        self.last_fault = Some(fault);
    }

    /// A reply that began during an ejection and finished is as good as a trial.
    pub fn note_success(&mut self, now: Instant, started: Instant, strikes: &Strikes) {
        self.error_rate *= 1.0 - ERROR_RATE_WEIGHT;
        if self.outage.is_none_or(|outage| started >= outage.since) {
            self.errors_in_a_row = 0;
        }
        if self.is_ejected() && self.outage.is_some_and(|outage| started >= outage.since) {
            self.readmit(now, strikes);
        }
    }

    /// Only the first miss asks for a trial: a route may serve well with a broken health check.
    pub fn note_missed_health_check(&mut self) {
        self.wants_trial |= !self.missed_health_check;
        self.missed_health_check = true;
    }

    /// An engine that answers again need not sit out its back-off.
    pub fn note_health_answer(&mut self, now: Instant) {
        if std::mem::take(&mut self.missed_health_check)
            && let Some(outage) = &mut self.outage
        {
            outage.next_trial = now;
        }
    }

    pub fn review(&mut self, now: Instant, elapsed: Duration, strikes: &Strikes, trials: bool) {
        self.fade_errors(elapsed);
        let mut avoided_by = self.avoided_by().and(strikes.avoided_by());
        if self.error_rate > ERROR_RATE_MAX {
            avoided_by = avoided_by.and(self.errors_of);
        }
        let unanswered = std::mem::take(&mut self.wants_trial) && trials;
        if avoided_by != self.avoided_by() || (unanswered && self.outage.is_none()) {
            self.take_out(now, avoided_by, trials);
        }
        if let Some(outage) = self.outage.filter(|it| !trials && now >= it.next_trial) {
            self.readmit(now, strikes);
            strikes.set(STRIKES_MAX - 1, outage.avoided_by);
        }
    }

    pub fn take_trial(&mut self, now: Instant) -> bool {
        let due = self.outage.as_mut().filter(|it| now >= it.next_trial);
        due.map(|it| it.next_trial = now + TRIAL_WAIT_MAX).is_some()
    }

    pub fn end_trial(&mut self, now: Instant, result: Result<(), Fault>, strikes: &Strikes) {
        match result {
            Ok(()) => {
                self.errors_in_a_row = 0;
                if self.outage.is_some() {
                    self.readmit(now, strikes);
                }
            }
            Err(Fault::Busy { .. }) => {
                if let Some(outage) = &mut self.outage {
                    outage.next_trial = now + BACK_OFF_MIN;
                }
            }
            Err(fault) => {
                self.last_fault = Some(fault);
                self.take_out(now, Workspaces::ALL, true);
            }
        }
    }

    fn take_out(&mut self, now: Instant, avoided_by: Workspaces, trials: bool) {
        if self.outage.is_none() && now >= self.readmitted + BACK_OFF_MEMORY {
            self.back_off = Duration::ZERO;
        }
        if avoided_by != Workspaces::NONE {
            self.errors_in_a_row = self.errors_in_a_row.max(ERRORS_FLAGGED);
        }
        let mut next_trial = now;
        if avoided_by == Workspaces::ALL || !trials {
            self.back_off = (self.back_off * 2).clamp(BACK_OFF_MIN, BACK_OFF_MAX);
            next_trial += self.back_off;
        }
        self.outage = Some(Outage {
            avoided_by,
            since: now,
            next_trial,
        });
    }

    fn readmit(&mut self, now: Instant, strikes: &Strikes) {
        // An ejected route starts clean, or it would get no traffic to prove itself with.
        self.error_rate = match self.is_ejected() {
            true => 0.0,
            false => self.error_rate.min(ERROR_RATE_MAX / 2.0),
        };
        self.outage = None;
        self.readmitted = now;
        strikes.clear();
    }

    fn fade_errors(&mut self, elapsed: Duration) {
        self.error_rate *= 0.5f32.powf(elapsed.div_duration_f32(ERROR_RATE_HALF_LIFE));
        if self.error_rate < ERROR_RATE_FORGOTTEN {
            (self.error_rate, self.errors_of) = (0.0, Workspaces::NONE);
        }
    }
}
