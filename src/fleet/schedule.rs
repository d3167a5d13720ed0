//! When each of the checks on a route is next due.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const PROBE_BACK_OFF_MIN: Duration = Duration::from_secs(1);
const PROBE_BACK_OFF_MAX: Duration = Duration::from_secs(300);
/// Probes that showed nothing are first repeated after this long.
const INCONCLUSIVE_PAUSE_MIN: Duration = Duration::from_secs(3600);
/// Even conclusive probes are repeated this often, since a host may change without a restart.
const PROBE_INTERVAL_MAX: Duration = Duration::from_secs(24 * 3600);
/// Each repeat costs tokens, so the pause grows quickly.
const REPEAT_FACTOR: u32 = 4;

pub struct PollSchedule {
    pub poll_at: Instant,
    pub resolve_at: Instant,
    pub health_at: Instant,
    pub metrics_at: Instant,
    pub listing_at: Instant,
    pub probing: Probing,
}

impl PollSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            poll_at: now,
            resolve_at: now,
            health_at: now,
            metrics_at: now,
            listing_at: now,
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
        run: JoinHandle<ProbeRun>,
        back_off: Duration,
    },
    Done,
}

/// How a run of the probes ended.
pub enum ProbeRun {
    Failed,
    /// The route had a bad moment during some probe.
    Disturbed,
    Inconclusive,
    Conclusive,
    /// The route has been detected, and may not be probed.
    Forbidden,
}

impl Probing {
    pub fn due(at: Instant) -> Self {
        let back_off = PROBE_BACK_OFF_MIN;
        Self::Due { at, back_off }
    }

    pub fn after(run: ProbeRun, now: Instant, back_off: Duration) -> Self {
        let (pause, factor) = match run {
            ProbeRun::Failed => (back_off.min(PROBE_BACK_OFF_MAX), 2),
            ProbeRun::Disturbed => (back_off, REPEAT_FACTOR),
            ProbeRun::Inconclusive => (back_off.max(INCONCLUSIVE_PAUSE_MIN), REPEAT_FACTOR),
            ProbeRun::Conclusive => return Self::due(now + PROBE_INTERVAL_MAX),
            ProbeRun::Forbidden => return Self::Done,
        };
        Self::Due {
            at: now + pause,
            back_off: PROBE_INTERVAL_MAX.min(pause * factor),
        }
    }
}
