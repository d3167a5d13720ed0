//! The money that this process has leased, which shards spend without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use crate::canonical::Money;
use crate::store::FundsOwner;

/// This process's lease of one balance, spend cap or budget. The lease always equals the free money, plus
/// all reservations, plus the charges that are not yet written.
pub struct LeasedFunds {
    pub owner: FundsOwner,
    /// This is negative after a request has cost more than was there.
    free: AtomicI64,
    reservations: AtomicU32,
    /// How many reservations belong to streams that wait for more money, and so will give none back.
    stalled: AtomicU32,
    /// Requests are queued, so only the ledger thread hands out money.
    has_queue: AtomicBool,
    /// The lease is topped up when the free money falls below this.
    low_water: AtomicI64,
    /// How often running streams have been asked to give back a part of their reservations.
    sharing_round: AtomicU32,
}

/// Money that one request has set aside. Dropping it makes the money free again.
pub struct Reservation {
    funds: Arc<LeasedFunds>,
    amount: Money,
}

/// Counts a reservation as stalled until it is dropped.
pub struct StallGuard(Arc<LeasedFunds>);

impl LeasedFunds {
    pub fn new(owner: FundsOwner) -> Arc<Self> {
        Arc::new(Self {
            owner,
            free: AtomicI64::new(0),
            reservations: AtomicU32::new(0),
            stalled: AtomicU32::new(0),
            has_queue: AtomicBool::new(false),
            low_water: AtomicI64::new(i64::MIN),
            sharing_round: AtomicU32::new(0),
        })
    }

    /// Reserves all of `amount` from the free money, or nothing. Queued requests come first.
    pub fn take_in_turn(self: &Arc<Self>, amount: Money) -> Option<Reservation> {
        if self.has_queue.load(SeqCst) {
            return None;
        }
        self.take(amount)
    }

    /// Reserves all of `amount` from the free money, or nothing.
    pub fn take(self: &Arc<Self>, amount: Money) -> Option<Reservation> {
        let enough = |free: i64| (free >= amount.0).then(|| free - amount.0);
        if self.free() < amount {
            return None;
        }
        // The reservation is counted first, so the ledger thread never sees money gone that no
        // request holds.
        let mut reservation = self.reserve_new(Money::ZERO);
        self.free.fetch_update(SeqCst, SeqCst, enough).ok()?;
        reservation.amount = amount;
        Some(reservation)
    }

    /// Reserves money that is leased but was never added to the free money.
    pub fn reserve_new(self: &Arc<Self>, amount: Money) -> Reservation {
        self.reservations.fetch_add(1, SeqCst);
        Reservation {
            funds: self.clone(),
            amount,
        }
    }

    /// Whether any money is free, or is held by a request that may give it back.
    pub fn has_money(&self) -> bool {
        self.free() > Money::ZERO || self.reservations.load(SeqCst) > 0
    }

    /// Returns true once for each fall below the low-water mark.
    pub fn ran_low(&self) -> bool {
        let mark = self.low_water.load(SeqCst);
        self.free().0 < mark && self.low_water.swap(i64::MIN, SeqCst) != i64::MIN
    }

    pub fn free(&self) -> Money {
        Money(self.free.load(SeqCst))
    }

    /// Lowers the free money, unless a shard has changed it since it was `seen`.
    pub fn lower(&self, seen: Money, to: Money) -> bool {
        let swapped = self.free.compare_exchange(seen.0, to.0, SeqCst, SeqCst);
        swapped.is_ok()
    }

    pub fn add(&self, amount: Money) {
        self.free.fetch_add(amount.0, SeqCst);
    }

    /// How many reservations there are, and how many of those are stalled.
    pub fn reservation_counts(&self) -> (u32, u32) {
        (self.reservations.load(SeqCst), self.stalled.load(SeqCst))
    }

    pub fn ask_to_share(&self) {
        self.sharing_round.fetch_add(1, SeqCst);
    }

    pub fn sharing_round(&self) -> u32 {
        self.sharing_round.load(SeqCst)
    }

    pub fn set_has_queue(&self, has_queue: bool) {
        self.has_queue.store(has_queue, SeqCst);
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

    pub fn give_back(&mut self, amount: Money) {
        self.amount -= amount;
        self.funds.add(amount);
    }

    /// Frees what is left after `cost`. A cost above the reservation comes out of the free money.
    pub fn pay(mut self, cost: Money) {
        self.amount -= cost;
    }

    pub fn stall(&self) -> StallGuard {
        self.funds.stalled.fetch_add(1, SeqCst);
        StallGuard(self.funds.clone())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.funds.add(self.amount);
        self.funds.reservations.fetch_sub(1, SeqCst);
    }
}

impl Drop for StallGuard {
    fn drop(&mut self) {
        self.0.stalled.fetch_sub(1, SeqCst);
    }
}
