//! When each of the checks on a route is next due.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const PROBE_BACK_OFF_MIN: Duration = Duration::from_secs(1);
const PROBE_BACK_OFF_MAX: Duration = Duration::from_secs(300);

pub struct PollSchedule {
    pub poll_at: Instant,
    pub resolve_at: Instant,
    pub health_at: Instant,
    pub metrics_at: Instant,
    pub probing: Probing,
}

impl PollSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            poll_at: now,
            resolve_at: now,
            health_at: now,
            metrics_at: now,
            probing: Probing::due(now),
        }
    }
}

/// Detecting the engine and probing its abilities. This has its own thread, since polls must go on.
pub enum Probing {
    Due {
        at: Instant,
        /// The pause before the next try, should this one fail.
        back_off: Duration,
    },
    Running {
        succeeded: JoinHandle<bool>,
        back_off: Duration,
    },
    Done,
}

impl Probing {
    pub fn due(at: Instant) -> Self {
        let back_off = PROBE_BACK_OFF_MIN;
        Self::Due { at, back_off }
    }

    pub fn retry(now: Instant, back_off: Duration) -> Self {
        Self::Due {
            at: now + back_off,
            back_off: PROBE_BACK_OFF_MAX.min(back_off * 2),
        }
    }
}
