//! The money that this process has leased, which shards spend without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use crate::canonical::Money;
use crate::store::FundsOwner;

/// The lease is always what is free, plus all stakes, plus the charges not yet written.
pub struct LeasedFunds {
    pub budget: FundsOwner,
    /// Negative after a request has cost more than was there.
    free: AtomicI64,
    stakes: AtomicU32,
    /// Stakes whose streams wait for more money, and so will give none back.
    stalled: AtomicU32,
    /// Requests are queued, so only the ledger thread hands out money.
    rationed: AtomicBool,
    low_water: AtomicI64,
}

/// One request's money, which returns to its purse on drop.
pub struct Reservation {
    purse: Arc<LeasedFunds>,
    amount: Money,
}

/// Marks a stake as stalled until dropped.
pub struct Stall(Arc<LeasedFunds>);

impl LeasedFunds {
    pub fn new(budget: FundsOwner) -> Arc<Self> {
        Arc::new(Self {
            budget,
            free: AtomicI64::new(0),
            stakes: AtomicU32::new(0),
            stalled: AtomicU32::new(0),
            rationed: AtomicBool::new(false),
            low_water: AtomicI64::new(i64::MIN),
        })
    }

    /// All of `amount`, or nothing.
    pub fn take(self: &Arc<Self>, amount: Money) -> Option<Reservation> {
        let enough = |free: i64| (free >= amount.0).then(|| free - amount.0);
        if self.rationed.load(SeqCst) || self.free() < amount {
            return None;
        }
        // Counted first, so that the money is never seen to be gone with nobody holding it.
        let mut stake = self.stake(Money::ZERO);
        self.free.fetch_update(SeqCst, SeqCst, enough).ok()?;
        stake.amount = amount;
        Some(stake)
    }

    /// A stake of money that is leased but was never made free.
    pub fn stake(self: &Arc<Self>, amount: Money) -> Reservation {
        self.stakes.fetch_add(1, SeqCst);
        Reservation {
            purse: self.clone(),
            amount,
        }
    }

    /// Whether any money is free, or is held by a request that may give it back.
    pub fn has_money(&self) -> bool {
        self.free() > Money::ZERO || self.stakes.load(SeqCst) > 0
    }

    /// True once for each fall below the low-water mark.
    pub fn ran_low(&self) -> bool {
        let mark = self.low_water.load(SeqCst);
        self.free().0 < mark && self.low_water.swap(i64::MIN, SeqCst) != i64::MIN
    }

    pub fn free(&self) -> Money {
        Money(self.free.load(SeqCst))
    }

    /// Fails if shards have changed what is free since it was `seen`.
    pub fn lower(&self, seen: Money, to: Money) -> bool {
        let swapped = self.free.compare_exchange(seen.0, to.0, SeqCst, SeqCst);
        swapped.is_ok()
    }

    pub fn add(&self, amount: Money) {
        self.free.fetch_add(amount.0, SeqCst);
    }

    /// How many stakes there are, and how many of those are stalled.
    pub fn stakes(&self) -> (u32, u32) {
        (self.stakes.load(SeqCst), self.stalled.load(SeqCst))
    }

    pub fn set_rationed(&self, rationed: bool) {
        self.rationed.store(rationed, SeqCst);
    }

    pub fn set_low_water(&self, mark: Option<Money>) {
        self.low_water
            .store(mark.map_or(i64::MIN, |mark| mark.0), SeqCst);
    }
}

impl Reservation {
    pub fn amount(&self) -> Money {
        self.amount
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.amount += std::mem::take(&mut other.amount);
    }

    /// Gives back what is left. A cost above the stake comes out of the purse.
    pub fn pay(mut self, cost: Money) {
        self.amount -= cost;
    }

    pub fn stall(&self) -> Stall {
        self.purse.stalled.fetch_add(1, SeqCst);
        Stall(self.purse.clone())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.purse.add(self.amount);
        self.purse.stakes.fetch_sub(1, SeqCst);
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.stalled.fetch_sub(1, SeqCst);
    }
}
