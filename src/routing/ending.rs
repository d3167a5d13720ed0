//! How replies end, and whether a route usually says so.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

const SCORE_MAX: i32 = 32;
/// Some hosts name a reason only for a cap or a call, so only a natural ending weighs much.
const NATURAL_WEIGHT: i32 = 8;

/// What a reply that its engine ended shows at a glance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTraits {
    pub ending: ReplyEnding,
    /// The text ends in a short run that repeats.
    pub repeats: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyEnding {
    Natural,
    Capped,
    /// A call, or a filter.
    Other,
    /// The engine named no finish reason.
    Unstated,
}

/// The score is positive while a route usually names its finish reasons.
#[derive(Default)]
pub struct FinishReasons(AtomicI32);

impl FinishReasons {
    pub fn are_usual(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    pub fn note(&self, ending: ReplyEnding) {
        let change = match ending {
            ReplyEnding::Natural => NATURAL_WEIGHT,
            ReplyEnding::Capped => 1,
            ReplyEnding::Other => 0,
            ReplyEnding::Unstated => -1,
        };
        // A steady route's score rests at a bound, where it is only read.
        let moved = |score: i32| {
            Some((score + change).clamp(-SCORE_MAX, SCORE_MAX)).filter(|&moved| moved != score)
        };
        _ = self.0.try_update(Relaxed, Relaxed, moved);
    }
}
