//! Lets a request ask for a trial of a route, and learn how it went.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::time::Micros;

/// Whether a route has served a plain request of our own since some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialResult {
    Pending,
    Passed,
    Failed,
    /// The route takes no trials.
    Unavailable,
}

/// Each time is stored plus one, so that zero means never.
#[derive(Default)]
pub(super) struct TrialRequests {
    asked: AtomicU64,
    /// When the last trial that passed began.
    passed: AtomicU64,
    failed: AtomicU64,
}

impl TrialRequests {
    pub fn ask(&self, now: Micros) {
        self.asked.fetch_max(now + 1, Relaxed);
    }

    /// The result of a trial since then. One is asked for if there has been none.
    pub fn require_since(&self, since: Micros) -> TrialResult {
        self.ask(since);
        self.result_since(since)
    }

    pub fn is_wanted(&self) -> bool {
        let asked = self.asked.load(Relaxed);
        asked > 0 && self.result_since(asked - 1) == TrialResult::Pending
    }

    pub fn note_result(&self, began: Micros, has_passed: bool) {
        let result = match has_passed {
            true => &self.passed,
            false => &self.failed,
        };
        result.fetch_max(began + 1, Relaxed);
    }

    pub fn result_since(&self, since: Micros) -> TrialResult {
        match (self.passed.load(Relaxed), self.failed.load(Relaxed)) {
            (passed, failed) if passed.max(failed) <= since => TrialResult::Pending,
            (passed, failed) if passed > failed => TrialResult::Passed,
            _ => TrialResult::Failed,
        }
    }
}
