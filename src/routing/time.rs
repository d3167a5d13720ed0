//! Time as a number, so that it fits in an atomic.

use std::time::{Duration, Instant};

/// A span in microseconds, or a moment as the microseconds since the [`Epoch`].
pub(super) type Micros = u64;

/// The moment at which the learner was made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Epoch(pub Instant);

impl Epoch {
    pub fn micros(self, at: Instant) -> Micros {
        micros(at.saturating_duration_since(self.0))
    }

    pub fn instant(self, at: Micros) -> Instant {
        self.0 + Duration::from_micros(at)
    }
}

pub(super) const fn micros(span: Duration) -> Micros {
    span.as_secs() * 1_000_000 + span.subsec_micros() as u64
}

pub(super) fn seconds(span: Micros) -> f32 {
    span as f32 / 1e6
}
