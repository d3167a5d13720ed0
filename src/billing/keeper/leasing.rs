//! Sizes this node's leases, and serves the requests that wait on them.
//!
//! The database never shows less than the node can spend: a lease is lowered in memory before the
//! commit, and raised after it. So a commit whose fate is unknown does no harm.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use crate::billing::purse::{LeasedFunds, Reservation, Stall};
use crate::billing::rationing::{Answer, Claim, FundsAllocator, Shortage, Supply};
use crate::canonical::Money;
use crate::store::{Availability, FundsOwner, Lease, LeaseTransaction, StoreError};

/// Beyond what its requests ask for, a node leases one part in this many of what is left.
const PORTIONS: i64 = 4;
/// A lease that pays for nothing in this time is given back.
const IDLE_MAX: Duration = Duration::from_secs(300);

pub struct Waiter {
    pub claim: Claim,
    pub _stalls: Vec<Stall>,
    pub reply: oneshot::Sender<Result<Reservation, Shortage>>,
}

pub type CheckReply = oneshot::Sender<Result<(), Shortage>>;

#[derive(Default)]
pub struct Leases {
    tenancies: HashMap<FundsOwner, LeaseState>,
    /// The budgets to negotiate in the next round.
    due: BTreeSet<FundsOwner>,
}

struct LeaseState {
    purse: Arc<LeasedFunds>,
    leased: Money,
    queue: Vec<Waiter>,
    /// The requests that ask only whether any money is left.
    checks: Vec<CheckReply>,
    rationing: FundsAllocator,
    last_used: Instant,
}

/// What to do once the new lease is committed.
pub struct LeaseUpdate {
    budget: FundsOwner,
    lease: Lease,
    /// One for each waiter.
    answers: Vec<Answer>,
    is_spent: bool,
    newly_free: Money,
    low_water: Option<Money>,
}

impl Leases {
    pub fn is_empty(&self) -> bool {
        self.tenancies.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn enqueue(&mut self, purse: &Arc<LeasedFunds>, waiter: Waiter) {
        purse.set_rationed(true);
        self.due.insert(purse.budget);
        let tenancy = self.tenancy(purse);
        tenancy.last_used = waiter.claim.since;
        tenancy.queue.push(waiter);
    }

    pub fn refill(&mut self, purse: &Arc<LeasedFunds>) {
        self.tenancy(purse).last_used = Instant::now();
        self.due.insert(purse.budget);
    }

    /// The update that answers the check also leases the money that the request will ask for next.
    pub fn check(&mut self, purse: &Arc<LeasedFunds>, reply: CheckReply) {
        self.refill(purse);
        self.tenancy(purse).checks.push(reply);
    }

    pub fn review(&mut self, budget: FundsOwner) {
        if self.tenancies.contains_key(&budget) {
            self.due.insert(budget);
        }
    }

    pub fn review_idle(&mut self, now: Instant) {
        let idle = self.tenancies.iter().filter(|(_, it)| it.is_idle(now));
        self.due.extend(idle.map(|(budget, _)| budget));
    }

    /// Follows the database, where all have expired. Only those in use are taken anew: queries for
    /// thousands of others could outlast the new term, and so again and again.
    pub fn lapse(&mut self) {
        self.tenancies.retain(|_, tenancy| !tenancy.vacate());
        self.due = self.tenancies.keys().copied().collect();
    }

    pub fn learn(&mut self, budget: FundsOwner, growth: Money) {
        if self.due.contains(&budget)
            && let Some(tenancy) = self.tenancies.get_mut(&budget)
        {
            tenancy.rationing.learn(growth);
        }
    }

    /// Follows the database, where written charges have come off the lease.
    pub fn spend(&mut self, now: Instant, purse: &Arc<LeasedFunds>, amount: Money) {
        let tenancy = self.tenancy(purse);
        tenancy.leased -= amount;
        tenancy.last_used = now;
    }

    pub fn turn_away_newcomers(&mut self) {
        for tenancy in self.tenancies.values_mut() {
            tenancy.queue.retain(|waiter| waiter.claim.running);
            tenancy.checks.clear();
        }
    }

    pub fn negotiate(
        &mut self,
        now: Instant,
        trading: &mut LeaseTransaction,
    ) -> Result<Vec<LeaseUpdate>, StoreError> {
        let mut deals = Vec::new();
        for &budget in &self.due {
            if let Some(tenancy) = self.tenancies.get_mut(&budget) {
                let deal = tenancy.negotiate(now, trading.market(budget)?);
                trading.set_lease(budget, deal.lease)?;
                deals.push(deal);
            }
        }
        Ok(deals)
    }

    pub fn conclude(&mut self, now: Instant, deals: Vec<LeaseUpdate>) {
        self.due.clear();
        for deal in deals {
            let (budget, lease) = (deal.budget, deal.lease);
            if let Some(tenancy) = self.tenancies.get_mut(&budget) {
                tenancy.conclude(now, deal);
            }
            if lease.short {
                self.due.insert(budget);
            } else if lease == Lease::default() {
                self.tenancies.remove(&budget);
            }
        }
    }

    fn tenancy(&mut self, purse: &Arc<LeasedFunds>) -> &mut LeaseState {
        let vacant = || LeaseState {
            purse: purse.clone(),
            leased: Money::ZERO,
            queue: Vec::new(),
            checks: Vec::new(),
            rationing: FundsAllocator::default(),
            last_used: Instant::now(),
        };
        self.tenancies.entry(purse.budget).or_insert_with(vacant)
    }
}

impl LeaseState {
    fn is_idle(&self, now: Instant) -> bool {
        now >= self.last_used + IDLE_MAX
    }

    /// Empties the purse, unless a request holds, owes or waits for any of its money.
    fn vacate(&self) -> bool {
        self.queue.is_empty()
            && self.checks.is_empty()
            && self.purse.lower(self.leased, Money::ZERO)
    }

    fn negotiate(&mut self, now: Instant, market: Availability) -> LeaseUpdate {
        self.queue.retain(|waiter| !waiter.reply.is_canceled());
        self.queue.sort_by_key(|waiter| !waiter.claim.running);
        let claims: Vec<_> = self.queue.iter().map(|waiter| waiter.claim).collect();
        loop {
            // Read in this order, a request that ends meanwhile is counted twice, never missed.
            let (stakes, stalled) = self.purse.stakes();
            let free = self.purse.free();
            let in_use = self.leased - free;
            let supply = Supply {
                available: market.room - in_use,
                stakes,
                may_grow: stakes > stalled || market.may_grow,
            };
            let answers = self.rationing.answer(now, &claims, supply);
            let granted = answers.iter().map(|answer| answer.granted()).sum();
            let short = answers.contains(&Answer::Wait);
            let left = supply.available - granted;
            let keeps_spare = !(short || market.contested || self.is_idle(now));
            let spare = match keeps_spare {
                true => Money(left.0 / PORTIONS).max(free).min(left),
                false => left.min(Money::ZERO),
            };
            // A debt beyond what is in use stays with the balance: no lease is below zero.
            let spare = spare.max(Money::ZERO - in_use);
            if spare < free {
                if !self.purse.lower(free, spare) {
                    continue;
                }
                self.leased -= free - spare;
            }
            let ends_a_stall = |(claim, answer): (&Claim, &Answer)| {
                claim.running && *answer != Answer::Wait || answer.granted() > Money::ZERO
            };
            let all_stalled = stalled > 0 && stalled >= stakes;
            return LeaseUpdate {
                budget: self.purse.budget,
                lease: Lease {
                    amount: in_use + granted + spare,
                    short,
                    stalled: all_stalled && !claims.iter().zip(&answers).any(ends_a_stall),
                },
                answers,
                is_spent: supply.available <= Money::ZERO && !supply.may_grow,
                newly_free: (spare - free).max(Money::ZERO),
                low_water: (keeps_spare && spare > Money::ZERO).then_some(Money(spare.0 / 2)),
            };
        }
    }

    fn conclude(&mut self, now: Instant, deal: LeaseUpdate) {
        self.leased = deal.lease.amount;
        self.purse.add(deal.newly_free);
        self.purse.set_low_water(deal.low_water);
        self.purse.set_rationed(deal.lease.short);
        for check in self.checks.drain(..) {
            let _ = check.send(match deal.is_spent {
                true => Err(Shortage::Spent),
                false => Ok(()),
            });
        }
        for (waiter, answer) in std::mem::take(&mut self.queue)
            .into_iter()
            .zip(deal.answers)
        {
            let reply = match answer {
                Answer::Wait => {
                    self.queue.push(waiter);
                    continue;
                }
                Answer::KeyPermissions(amount) => {
                    self.rationing.granted(now);
                    Ok(self.purse.stake(amount))
                }
                Answer::Refuse(shortage) => Err(shortage),
            };
            // If the request has gone, the stake comes back here and is dropped into the purse.
            let _ = waiter.reply.send(reply);
        }
        if self.queue.is_empty() {
            self.rationing = FundsAllocator::default();
        }
    }
}
