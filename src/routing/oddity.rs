//! Notices sudden changes in a route's replies. They are a reason to verify it, and no verdict.

use std::time::{Duration, Instant};

use super::ending::{ReplyEnding, ReplyTraits};

/// So many replies in a row must be odd in the same way.
const RUN_MIN: i32 = 4;
/// So many replies show what is usual.
const SAMPLES_MIN: u32 = 8;
const SAMPLES_MAX: u32 = 64;
const DEVIATIONS_MIN: f32 = 3.0;
/// A length or a speed has to double or halve, and a share to move by more than half.
const CHANGE_MIN: f32 = std::f32::consts::LN_2;
const RAISE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Oddity {
    #[error("its speed changed")]
    Speed,
    #[error("the length of its replies changed")]
    Length,
    #[error("its replies end differently")]
    Endings,
    #[error("its replies repeat themselves")]
    Repetition,
}

#[derive(Default)]
pub(super) struct OddityDetector {
    speed: Baseline,
    length: Baseline,
    capped: Baseline,
    repeating_run: i32,
    raised_at: Option<Instant>,
    pending: Option<Oddity>,
}

impl OddityDetector {
    pub fn observe_reply(&mut self, now: Instant, tokens: f32, traits: Option<ReplyTraits>) {
        if let Some(ReplyTraits { ending, repeats }) = traits {
            self.repeating_run = match repeats {
                true => RUN_MIN.min(self.repeating_run + 1),
                false => 0,
            };
            if self.repeating_run == RUN_MIN {
                self.raise(now, Oddity::Repetition);
            }
            if self
                .capped
                .departs(f32::from(ending == ReplyEnding::Capped))
            {
                self.raise(now, Oddity::Endings);
            }
        }
        if self.length.departs(tokens.ln_1p()) {
            self.raise(now, Oddity::Length);
        }
    }

    pub fn observe_speed(&mut self, now: Instant, token_seconds: f32) {
        if self.speed.departs(token_seconds.ln()) {
            self.raise(now, Oddity::Speed);
        }
    }

    pub fn take(&mut self) -> Option<Oddity> {
        self.pending.take()
    }

    fn raise(&mut self, now: Instant, oddity: Oddity) {
        if self.raised_at.is_none_or(|at| now >= at + RAISE_INTERVAL) {
            (self.raised_at, self.pending) = (Some(now), Some(oddity));
        }
    }
}

/// The usual value of one measure.
#[derive(Default)]
struct Baseline {
    mean: f32,
    variance: f32,
    samples: u32,
    /// The count is positive for a run of high values, and negative for low ones.
    run: i32,
}

impl Baseline {
    /// True if the value completes a run of odd ones. What is usual is then learned anew.
    fn departs(&mut self, value: f32) -> bool {
        let distance = value - self.mean;
        let usual_max = (DEVIATIONS_MIN * self.variance.sqrt()).max(CHANGE_MIN);
        let is_odd = self.samples >= SAMPLES_MIN && distance.abs() > usual_max;
        let former_run = self.run;
        self.run = match (is_odd, distance > 0.0) {
            (false, _) => 0,
            (true, true) => former_run.max(0) + 1,
            (true, false) => former_run.min(0) - 1,
        };
        if self.run.abs() >= RUN_MIN {
            *self = Self::default();
            return true;
        }
        // Lone odd values are part of what is usual, but a run must not hide itself.
        if self.run.abs() <= 1 {
            self.samples = SAMPLES_MAX.min(self.samples + 1);
            let weight = (self.samples as f32).recip();
            let distance = match is_odd {
                true => usual_max.copysign(distance),
                false => distance,
            };
            self.mean += weight * distance;
            self.variance = (1.0 - weight) * (self.variance + weight * distance * distance);
        }
        false
    }
}
