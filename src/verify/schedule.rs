//! How often rounds are run, and how many tokens they may cost.

use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

/// The config's `[verify]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifySettings {
    pub interval: Duration,
    /// Each route has this budget. With 0, there are no rounds.
    pub tokens_per_hour: u32,
}

impl Default for VerifySettings {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(900),
            tokens_per_hour: 50_000,
        }
    }
}

impl VerifySettings {
    pub fn allows_rounds(&self) -> bool {
        self.tokens_per_hour > 0
    }

    /// From a half to one and a half intervals, for a `chance` from 0 to 1.
    pub fn pause(&self, chance: f64) -> Duration {
        self.interval.mul_f64(0.5 + chance)
    }
}

/// A pause that doubles each time that it is taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct BackOff(Duration);

impl BackOff {
    pub fn take(&mut self, first: Duration, longest: Duration) -> Duration {
        self.0 = (self.0 * 2).max(first).min(longest);
        self.0
    }
}

/// How long a route's probes are waited for. The routes of a round are asked together, so one that
/// hangs must not hold up the verdict on another.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeWait {
    /// `None` until the route has finished a round.
    usual: Option<Duration>,
    slowest_of_round: Duration,
    /// When a probe of the latest round was not answered in time.
    pub timed_out_at: Option<Instant>,
}

impl ProbeWait {
    const MIN: Duration = Duration::from_secs(5);
    const MAX: Duration = Duration::from_secs(90);
    const FACTOR: u32 = 4;

    pub fn limit(&self) -> Duration {
        let scaled =
            |usual| (Self::FACTOR * self.slowest_of_round.max(usual)).clamp(Self::MIN, Self::MAX);
        self.usual.map_or(Self::MAX, scaled)
    }

    /// Notes a probe that has ended, answered or not. True if it has used up its limit.
    pub fn note_probe(&mut self, began: Instant, now: Instant) -> bool {
        let is_late = now >= began + self.limit();
        self.slowest_of_round = self.slowest_of_round.max(now - began);
        self.timed_out_at = is_late.then_some(now);
        is_late
    }

    pub fn end_round(&mut self) {
        self.usual = Some(std::mem::take(&mut self.slowest_of_round));
    }
}

/// A route's allowance. It holds an hour's tokens and refills steadily.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeBudget {
    full_at: Option<Instant>,
}

impl ProbeBudget {
    /// A round that has begun is finished, and what it overdraws delays the next.
    pub fn allows_a_round(&self, now: Instant) -> bool {
        self.debt(now) < HOUR
    }

    /// Rounds that live traffic asks for leave half of the budget to the scheduled ones.
    pub fn allows_an_extra_round(&self, now: Instant) -> bool {
        self.debt(now) < HOUR / 2
    }

    /// The route reports `tokens` itself, so the debt is capped: a false count delays the next
    /// round by an hour at most.
    pub fn spend(&mut self, now: Instant, tokens: u32, settings: &VerifySettings) {
        let hours = f64::from(tokens) / f64::from(settings.tokens_per_hour.max(1));
        let debt = self.debt(now) + HOUR.mul_f64(hours);
        self.full_at = Some(now + debt.min(2 * HOUR));
    }

    fn debt(&self, now: Instant) -> Duration {
        let full_at = self.full_at.unwrap_or(now);
        full_at.saturating_duration_since(now)
    }
}
