//! Sizes this node's leases, and serves the requests that wait on them.
//!
//! The database never shows less than the node can spend: a lease is lowered in memory before the
//! commit, and raised after it. So a commit whose fate is unknown does no harm.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::{CheckReply, FundsWaiter};
use crate::billing::allocation::{
    FundsAllocator, FundsDecision, FundsRequest, FundsSupply, SharingSchedule, Shortage,
};
use crate::billing::funds::LeasedFunds;
use crate::canonical::Money;
use crate::store::{Availability, FundsOwner, Lease, LeaseTransaction, Payer, StoreError};

/// Beyond what its requests ask for, a node leases one part in this many of what is left.
const SPARE_DIVISOR: i64 = 4;
/// A lease that pays for nothing in this time is given back.
const IDLE_MAX: Duration = Duration::from_secs(300);
/// A lease in use is resized this often, so that it grows with a credit before an outage needs it.
const RESIZE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Leases {
    states: HashMap<FundsOwner, LeaseState>,
    /// The leases to resize in the next update.
    due: BTreeSet<FundsOwner>,
}

struct LeaseState {
    funds: Arc<LeasedFunds>,
    leased: Money,
    queue: Vec<FundsWaiter>,
    /// The requests that ask only whether any money is left.
    checks: Vec<CheckReply>,
    allocator: FundsAllocator,
    sharing: SharingSchedule,
    last_used: Instant,
    last_sized: Instant,
}

/// What to do once the new lease is committed.
pub struct LeaseUpdate {
    owner: FundsOwner,
    lease: Lease,
    /// There is one decision for each waiter, in the order of the queue.
    decisions: Vec<FundsDecision>,
    is_spent: bool,
    newly_free: Money,
    low_water: Option<Money>,
}

impl Leases {
    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn enqueue(&mut self, funds: &Arc<LeasedFunds>, waiter: FundsWaiter) {
        funds.set_has_queue(true);
        self.due.insert(funds.owner);
        let state = self.state_of(funds);
        state.last_used = waiter.request.since;
        state.queue.push(waiter);
    }

    pub fn refill(&mut self, funds: &Arc<LeasedFunds>) {
        self.state_of(funds).last_used = Instant::now();
        self.due.insert(funds.owner);
    }

    /// The update that answers the check also leases the money that the request will ask for next.
    pub fn check(&mut self, funds: &Arc<LeasedFunds>, reply: CheckReply) {
        self.refill(funds);
        self.state_of(funds).checks.push(reply);
    }

    /// Has a lease resized in the next update, if this node has it.
    pub fn mark_due(&mut self, owner: FundsOwner) {
        if self.states.contains_key(&owner) {
            self.due.insert(owner);
        }
    }

    pub fn mark_due_for(&mut self, payers: &HashSet<Payer>) {
        let owners = self.states.keys();
        self.due
            .extend(owners.filter(|it| payers.contains(&it.payer())));
    }

    pub fn mark_outdated_due(&mut self, now: Instant) {
        let outdated = self.states.iter().filter(|(_, it)| it.is_outdated(now));
        self.due.extend(outdated.map(|(owner, _)| owner));
    }

    /// Records that all leases have expired. Only those in use are taken again: the queries for
    /// thousands of idle ones could outlast the new term, and so make them expire once more.
    pub fn expire_all(&mut self) {
        self.states.retain(|_, state| !state.release());
        self.due = self.states.keys().copied().collect();
    }

    pub fn record_completion(&mut self, owner: FundsOwner, growth: Money) {
        if self.due.contains(&owner)
            && let Some(state) = self.states.get_mut(&owner)
        {
            state.allocator.record_completion(growth);
        }
    }

    /// Records that a written batch has lowered the lease in the database.
    pub fn record_spending(&mut self, now: Instant, funds: &Arc<LeasedFunds>, amount: Money) {
        let state = self.state_of(funds);
        state.leased -= amount;
        state.last_used = now;
    }

    /// Sizes and writes each lease that is due. [`Self::apply`] follows once that is committed.
    pub fn plan(
        &mut self,
        now: Instant,
        transaction: &mut LeaseTransaction,
    ) -> Result<Vec<LeaseUpdate>, StoreError> {
        let mut updates = Vec::new();
        for &owner in &self.due {
            if let Some(state) = self.states.get_mut(&owner) {
                let update = state.plan(now, transaction.availability(owner)?);
                transaction.set_lease(owner, update.lease)?;
                updates.push(update);
            }
        }
        Ok(updates)
    }

    pub fn apply(&mut self, now: Instant, updates: Vec<LeaseUpdate>) {
        self.due.clear();
        for update in updates {
            let (owner, lease) = (update.owner, update.lease);
            if let Some(state) = self.states.get_mut(&owner) {
                state.apply(now, update);
            }
            if lease.short {
                self.due.insert(owner);
            } else if lease == Lease::default() {
                self.states.remove(&owner);
            }
        }
    }

    fn state_of(&mut self, funds: &Arc<LeasedFunds>) -> &mut LeaseState {
        let empty = || LeaseState {
            funds: funds.clone(),
            leased: Money::ZERO,
            queue: Vec::new(),
            checks: Vec::new(),
            allocator: FundsAllocator::default(),
            sharing: SharingSchedule::default(),
            last_used: Instant::now(),
            last_sized: Instant::now(),
        };
        self.states.entry(funds.owner).or_insert_with(empty)
    }
}

impl LeaseState {
    fn is_idle(&self, now: Instant) -> bool {
        now >= self.last_used + IDLE_MAX
    }

    fn is_outdated(&self, now: Instant) -> bool {
        let was_used = self.last_used > self.last_sized;
        self.is_idle(now) || (was_used && now >= self.last_sized + RESIZE_INTERVAL)
    }

    /// Gives up the lease, unless a request holds, owes or waits for any of its money.
    fn release(&self) -> bool {
        self.queue.is_empty()
            && self.checks.is_empty()
            && self.funds.lower(self.leased, Money::ZERO)
    }

    fn plan(&mut self, now: Instant, availability: Availability) -> LeaseUpdate {
        self.queue.retain(|waiter| !waiter.reply.is_canceled());
        self.queue.sort_by_key(|waiter| !waiter.request.running);
        let requests: Vec<_> = self.queue.iter().map(|waiter| waiter.request).collect();
        loop {
            // In this order of reading, a request that ends meanwhile may be counted twice, but is
            // never missed.
            let (reservations, stalled) = self.funds.reservation_counts();
            let free = self.funds.free();
            let in_use = self.leased - free;
            let supply = FundsSupply {
                available: availability.unleased - in_use,
                reservations,
                may_grow: reservations > stalled || availability.may_grow,
            };
            let decisions = self.allocator.decide(now, &requests, supply);
            let approved: Money = decisions.iter().map(|decision| decision.approved()).sum();
            let short = decisions.contains(&FundsDecision::Wait);
            let left = supply.available - approved;
            let keeps_spare = !(short || availability.contested || self.is_idle(now));
            let spare = match keeps_spare {
                true => Money(left.0 / SPARE_DIVISOR).max(free).min(left),
                false => left.min(Money::ZERO),
            };
            // No lease is below zero, so a debt beyond what is in use stays with the balance.
            let spare = spare.max(Money::ZERO - in_use);
            if spare < free {
                if !self.funds.lower(free, spare) {
                    continue;
                }
                self.leased -= free - spare;
            }
            let is_wanted = (short || availability.contested) && approved == Money::ZERO;
            if self
                .sharing
                .is_due(now, is_wanted && supply.is_for_few(&requests))
            {
                self.funds.ask_to_share();
            }
            let ends_a_stall = |(request, decision): (&FundsRequest, &FundsDecision)| {
                request.running && *decision != FundsDecision::Wait
                    || decision.approved() > Money::ZERO
            };
            let all_stalled = stalled > 0 && stalled >= reservations;
            return LeaseUpdate {
                owner: self.funds.owner,
                lease: Lease {
                    amount: in_use + approved + spare,
                    short,
                    stalled: all_stalled && !requests.iter().zip(&decisions).any(ends_a_stall),
                },
                decisions,
                is_spent: supply.available <= Money::ZERO && !supply.may_grow,
                newly_free: (spare - free).max(Money::ZERO),
                low_water: (keeps_spare && spare > Money::ZERO).then_some(Money(spare.0 / 2)),
            };
        }
    }

    fn apply(&mut self, now: Instant, update: LeaseUpdate) {
        self.leased = update.lease.amount;
        self.last_sized = now;
        self.funds.add(update.newly_free);
        self.funds.set_low_water(update.low_water);
        self.funds.set_has_queue(update.lease.short);
        for check in self.checks.drain(..) {
            let _ = check.send(match update.is_spent {
                true => Err(Shortage::Spent),
                false => Ok(()),
            });
        }
        for (waiter, decision) in std::mem::take(&mut self.queue)
            .into_iter()
            .zip(update.decisions)
        {
            let reply = match decision {
                FundsDecision::Wait => {
                    self.queue.push(waiter);
                    continue;
                }
                FundsDecision::Approve(amount) => {
                    self.allocator.record_approval(now);
                    Ok(self.funds.reserve_new(amount))
                }
                FundsDecision::Refuse(shortage) => Err(shortage),
            };
            // If the request has gone, its reservation is dropped here, which frees the money.
            let _ = waiter.reply.send(reply);
        }
        if self.queue.is_empty() {
            self.allocator = FundsAllocator::default();
        }
    }
}
