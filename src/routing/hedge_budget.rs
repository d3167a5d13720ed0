//! Bounds a model's racing attempts, over all shards, so that they cannot deepen an overload.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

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
    common: Spending,
    /// This is open to the others while one workspace takes over three quarters of the common pool.
    reserve: Spending,
    /// What each workspace has out of the common pool. Only races take this lock.
    shares: Mutex<HashMap<u64, Spending>>,
}

/// The part of the budget that a race is charged to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HedgePool {
    Common,
    Reserve,
}

#[derive(Default)]
struct Spending {
    racing: AtomicU32,
    /// When the waste so far will have been paid for.
    in_debt_until: AtomicU64,
}

impl HedgeBudget {
    pub fn begin_request(&self, now: Micros) {
        self.active.fetch_add(1, Relaxed);
        let repaid = |until: Micros| (until > now).then(|| until.saturating_sub(REQUEST_CREDIT));
        _ = (self.common.in_debt_until).try_update(Relaxed, Relaxed, repaid);
    }

    pub fn end_request(&self) {
        self.active.fetch_sub(1, Relaxed);
    }

    pub fn begin_race(&self, now: Micros, workspace: u64) -> Option<HedgePool> {
        let limit = (self.active.load(Relaxed) / RACING_SHARE).max(RACING_FLOOR);
        let mut shares = self.shares();
        shares.retain(|_, share| share.racing.load(Relaxed) > 0 || share.debt(now) > 0);
        if self.common.begin_race(now, limit) {
            let share = shares.entry(workspace).or_default();
            *share.racing.get_mut() += 1;
            return Some(HedgePool::Common);
        }
        let takes_most = |share: &Spending| {
            4 * share.racing.load(Relaxed) > 3 * limit || 4 * share.debt(now) > 3 * WASTE_BURST
        };
        let is_crowded_out =
            shares.values().any(takes_most) && !shares.get(&workspace).is_some_and(takes_most);
        (is_crowded_out && self.reserve.begin_race(now, limit)).then_some(HedgePool::Reserve)
    }

    pub fn end_race(&self, pool: HedgePool, workspace: u64) {
        self.charge(pool, workspace, |it| _ = it.racing.fetch_sub(1, Relaxed));
    }

    /// Call it before the race is ended.
    pub fn note_waste(&self, now: Micros, pool: HedgePool, workspace: u64) {
        let deeper = |until: Micros| Some((until.max(now) + WASTE_COST).min(now + 2 * WASTE_BURST));
        self.charge(pool, workspace, |it| {
            _ = it.in_debt_until.try_update(Relaxed, Relaxed, deeper);
        });
    }

    fn charge(&self, pool: HedgePool, workspace: u64, change: impl Fn(&Spending)) {
        match pool {
            HedgePool::Reserve => change(&self.reserve),
            HedgePool::Common => {
                change(&self.common);
                self.shares().get(&workspace).into_iter().for_each(change);
            }
        }
    }

    fn shares(&self) -> MutexGuard<'_, HashMap<u64, Spending>> {
        self.shares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Spending {
    fn debt(&self, now: Micros) -> Micros {
        self.in_debt_until.load(Relaxed).saturating_sub(now)
    }

    fn begin_race(&self, now: Micros, limit: u32) -> bool {
        let one_more = |racing| (racing < limit).then_some(racing + 1);
        self.debt(now) < WASTE_BURST && self.racing.try_update(Relaxed, Relaxed, one_more).is_ok()
    }
}
