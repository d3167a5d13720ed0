//! Bounds a model's racing attempts, over all shards, so that they cannot deepen an overload.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::time::Micros;

/// One in this many active requests may be racing at once.
const RACING_SHARE: u32 = 5;
const RACING_FLOOR: u32 = 3;
/// A hedge that loses its race was wasted. One second, or 20 requests, pay for one such hedge.
const WASTE_COST: Micros = 1_000_000;
const REQUEST_CREDIT: Micros = WASTE_COST / 20;
const WASTE_BURST: Micros = 10 * WASTE_COST;

#[derive(Default)]
pub(super) struct HedgeBudget {
    active: AtomicU32,
    racing: AtomicU32,
    /// When the waste so far will have been paid for.
    in_debt_until: AtomicU64,
}

impl HedgeBudget {
    pub fn begin_request(&self, now: Micros) {
        self.active.fetch_add(1, Relaxed);
        let repaid = |until: Micros| (until > now).then(|| until.saturating_sub(REQUEST_CREDIT));
        _ = self.in_debt_until.try_update(Relaxed, Relaxed, repaid);
    }

    pub fn end_request(&self) {
        self.active.fetch_sub(1, Relaxed);
    }

    pub fn begin_race(&self, now: Micros) -> bool {
        let limit = (self.active.load(Relaxed) / RACING_SHARE).max(RACING_FLOOR);
        let one_more = |racing| (racing < limit).then_some(racing + 1);
        self.in_debt_until.load(Relaxed) < now + WASTE_BURST
            && self.racing.try_update(Relaxed, Relaxed, one_more).is_ok()
    }

    pub fn end_race(&self) {
        self.racing.fetch_sub(1, Relaxed);
    }

    pub fn note_waste(&self, now: Micros) {
        let deeper = |until: Micros| Some((until.max(now) + WASTE_COST).min(now + 2 * WASTE_BURST));
        _ = self.in_debt_until.try_update(Relaxed, Relaxed, deeper);
    }
}
