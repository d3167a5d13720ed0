//! Tells from an engine's metrics that it has been working on nothing.

use std::time::{Duration, Instant};

use super::status::Load;

/// Gauges may lag by a long step of the engine, so idleness has to last this long.
const IDLE_MIN: Duration = Duration::from_secs(30);
/// Gauges that have never shown a request may be switched off, and are believed only after this long.
const UNPROVEN_IDLE_MIN: Duration = Duration::from_secs(90);
/// Readings further apart than this say nothing of the time between them.
const READING_GAP_MAX: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Idleness {
    /// The first and the last of the readings in a row that showed no request.
    span: Option<(Instant, Instant)>,
    has_shown_work: bool,
}

impl Idleness {
    /// Gives a time since which the engine has been idle, if that is long enough to be sure.
    pub fn observe(&mut self, now: Instant, load: Load) -> Option<Instant> {
        self.has_shown_work |= load.running > Some(0);
        let is_idle = (load.running, load.waiting) == (Some(0), Some(0));
        let unbroken = self.span.filter(|&(_, last)| now <= last + READING_GAP_MAX);
        self.span = is_idle.then(|| (unbroken.map_or(now, |(first, _)| first), now));
        let idle_min = match self.has_shown_work {
            true => IDLE_MIN,
            false => UNPROVEN_IDLE_MIN,
        };
        let (first, _) = self.span?;
        (now >= first + idle_min).then(|| now - idle_min)
    }
}
