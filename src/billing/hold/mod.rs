//! The money that one request has set aside, from its admission to its charge.

mod part;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use smallvec::SmallVec;

use super::Allowance;
use super::accounts::{FundsSource, KeyPermissions};
use super::allocation::Shortage;
use super::writer::{ChargePayment, WriterHandle, unavailable};
use crate::canonical::{Error, Money, RequestId};
use crate::store::{Charge, ChargeEntry, ChargeOutcome};
pub use part::Need;
use part::{HoldPart, PartTarget};

/// How long a running stream waits for a ledger that is down.
const OUTAGE_WAIT_MAX: Duration = Duration::from_secs(30);
/// The longest wait for money, even in a queue that moves.
const QUEUE_WAIT_MAX: Duration = Duration::from_secs(120);

/// Dropping a hold gives back all its money, and its place in the limits.
pub struct Hold {
    writer: Arc<WriterHandle>,
    permissions: Arc<KeyPermissions>,
    /// There is one for each of the key's sources of funds, in their order.
    parts: SmallVec<[HoldPart; 2]>,
    /// What the request needed to start. Until it has started, this is `None` and it is a newcomer.
    first_need: Option<Money>,
    waiting_since: Option<Instant>,
    counted: CountedInLimits,
}

/// What the workspace's limits have counted of a request.
#[derive(Clone, Copy)]
enum CountedInLimits {
    Request,
    Prompt {
        tokens: u32,
    },
    /// The request has left the limits.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldStatus {
    /// The total now held: at least the need, and [`Money::MAX`] where nothing limits spending.
    Held(Money),
    /// A lease is on its way, or the money is only tied up in other holds. The waker will fire,
    /// unless the database is down: ask again every second too.
    Pending,
    Refused(Error),
}

/// A future that is ready when the charge is synced, in the database or the journal. The charge is
/// written even if this is dropped.
pub struct Receipt(oneshot::Receiver<()>);

impl Hold {
    pub(super) fn new(
        writer: Arc<WriterHandle>,
        permissions: Arc<KeyPermissions>,
        request: RequestId,
    ) -> Self {
        writer.published.open_holds.fetch_add(1, Relaxed);
        let parts = permissions.sources.iter().map(|source| match source {
            FundsSource::Lasting(funds) => HoldPart::new(funds.clone()),
            FundsSource::Budget(budget) => HoldPart::new(budget.on(request.into())),
        });
        Self {
            parts: parts.collect(),
            writer,
            permissions,
            first_need: None,
            waiting_since: None,
            counted: CountedInLimits::Request,
        }
    }

    pub fn workspace(&self) -> u64 {
        self.permissions.account.workspace
    }

    /// Whether another workspace may have used the routes, through this gateway or any other.
    pub fn has_neighbours(&self) -> bool {
        self.writer.has_several_workspaces()
    }

    /// What is left of each limit that the workspace has.
    pub fn allowances(&self, now: Instant) -> impl Iterator<Item = Allowance> + use<> {
        self.permissions
            .account
            .limiter
            .allowances(self.writer.nanos(now))
    }

    /// Refuses a request whose balance, spend cap or budget is spent. It needs no body and holds no money.
    ///
    /// The answer is immediate while this gateway has some of the money in memory. Otherwise the
    /// ledger thread looks in the database, once for all who ask, so a new credit always counts.
    pub fn check_funds(&mut self, now: Instant, waker: &Waker) -> HoldStatus {
        let mut pending = None;
        for (index, part) in self.parts.iter_mut().enumerate() {
            match part.check(&self.writer, waker) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(refusal)) => return HoldStatus::Refused(refusal),
                Poll::Pending => pending = Some(index),
            }
        }
        if let Some(index) = pending {
            return self.keep_waiting(index, now);
        }
        self.waiting_since = None;
        HoldStatus::Held(Money::ZERO)
    }

    /// Counts the prompt against the token limit.
    pub fn admit_prompt(&mut self, now: Instant, tokens: u32) -> Result<(), Error> {
        let limiter = &self.permissions.account.limiter;
        limiter.take_tokens(self.writer.nanos(now), tokens)?;
        self.counted = CountedInLimits::Prompt { tokens };
        Ok(())
    }

    /// Holds `want` if it can and at least `need`, both totals for the request. It is cheap when
    /// that is held already. Once it has succeeded, the request counts as running. A later call may
    /// leave less held than an earlier one, when other requests wait for the money.
    pub fn cover(
        &mut self,
        now: Instant,
        need: impl Into<Need>,
        want: Money,
        waker: &Waker,
    ) -> HoldStatus {
        let need = need.into();
        let reserved = self.reserve(now, need, want, waker);
        if let HoldStatus::Held(_) = reserved {
            self.first_need.get_or_insert(need.amount.max(Money(1)));
        }
        reserved
    }

    /// Holds money as [`Self::cover`] does, for a request that is not about to start yet.
    pub fn reserve(
        &mut self,
        now: Instant,
        need: impl Into<Need>,
        want: Money,
        waker: &Waker,
    ) -> HoldStatus {
        let mut need = need.into();
        // An empty balance buys nothing, even at a price of zero.
        need.amount = need.amount.max(Money(1));
        let mut held = Money::MAX;
        for index in 0..self.parts.len() {
            let target = PartTarget {
                need,
                want: want.min(held).max(need.amount),
                running: self.first_need.is_some(),
            };
            match self.reserve_part(index, now, target, waker) {
                Poll::Ready(Ok(amount)) => held = held.min(amount),
                Poll::Ready(Err(refusal)) => return HoldStatus::Refused(refusal),
                Poll::Pending => return self.keep_waiting(index, now),
            }
        }
        self.waiting_since = None;
        HoldStatus::Held(held)
    }

    /// Pays the charge out of the hold, frees the rest, and has the charge written.
    pub fn settle(mut self, now: Instant, charge: Charge) -> Receipt {
        let cost = charge.usage.cost;
        self.leave_limits(now, charge.usage.tokens.total());
        let first_need = self.first_need;
        let first_need = first_need.filter(|_| charge.outcome == ChargeOutcome::Completed);
        let (written, receipt) = oneshot::channel();
        let payment = ChargePayment {
            paid_by: self.parts.drain(..).map(|part| part.pay(cost)).collect(),
            growth: first_need.map(|need| cost - need),
            at: now,
            receipt: Some(written),
        };
        let entry = ChargeEntry {
            workspace: self.workspace(),
            key: self.permissions.key,
            charge,
        };
        self.writer.submit(entry, payment);
        Receipt(receipt)
    }

    fn reserve_part(
        &mut self,
        index: usize,
        now: Instant,
        target: PartTarget,
        waker: &Waker,
    ) -> Poll<Result<Money, Error>> {
        let (earlier, [part, later @ ..]) = self.parts.split_at_mut(index) else {
            return Poll::Ready(Ok(Money::MAX));
        };
        if self.writer.is_down() {
            let held = self
                .writer
                .may_spend(now)
                .then(|| part.try_reserve_from_lease(target));
            return held
                .flatten()
                .map_or(Poll::Pending, |held| Poll::Ready(Ok(held)));
        }
        loop {
            ready!(part.poll_reply(waker))?;
            // Once the lease has expired, other nodes may have the money that this hold counts on.
            if self.writer.may_spend(now)
                && let Some(held) = part.try_reserve(&self.writer, target)
            {
                return Poll::Ready(Ok(held));
            }
            let stalls = if target.running {
                // A stream that waits gives nothing back, so no other request should wait for it.
                let others = earlier.iter().chain(&*later);
                others.chain([&*part]).filter_map(HoldPart::stall).collect()
            } else {
                // A newcomer that queued with money in hand would wait for that money to come back.
                part.release();
                later.iter_mut().for_each(HoldPart::release);
                Vec::new()
            };
            part.enqueue(&self.writer, now, target, stalls);
        }
    }

    fn keep_waiting(&mut self, index: usize, now: Instant) -> HoldStatus {
        let waited = now.saturating_duration_since(*self.waiting_since.get_or_insert(now));
        let is_out_of_time = self.first_need.is_none() || waited >= OUTAGE_WAIT_MAX;
        let can_lease = !self.writer.is_down() && self.writer.is_available(now);
        let refusal = if is_out_of_time && !can_lease {
            unavailable()
        } else if waited >= QUEUE_WAIT_MAX {
            self.parts[index].refusal(Shortage::TiedUp)
        } else {
            return HoldStatus::Pending;
        };
        HoldStatus::Refused(refusal)
    }

    fn leave_limits(&mut self, now: Instant, used_tokens: u64) {
        let (limiter, now) = (&self.permissions.account.limiter, self.writer.nanos(now));
        match std::mem::replace(&mut self.counted, CountedInLimits::Nothing) {
            CountedInLimits::Request => limiter.withdraw(now),
            CountedInLimits::Prompt { tokens } => {
                limiter.leave(now, used_tokens as i64 - i64::from(tokens))
            }
            CountedInLimits::Nothing => {}
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.writer.published.open_holds.fetch_sub(1, Relaxed);
        // Giving tokens back does not depend on the time.
        self.leave_limits(self.writer.started, 0);
    }
}

impl Future for Receipt {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let written = Pin::new(&mut self.0).poll(context);
        written.map_err(|_| unavailable())
    }
}
