//! The money that one request has set aside, from its admission to its charge.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::keeper::{Message, Settlement, Waiter};
use super::ledger::{Shared, unavailable};
use super::purse::{LeasedFunds, Reservation};
use super::rationing::{Claim, Shortage};
use super::{Allowance, Caller};
use crate::canonical::{Error, ErrorCode, Money};
use crate::store::{Charge, ChargeEntry, ChargeOutcome, FundsOwner};

/// How long a running stream waits for a ledger that is down.
const OUTAGE_WAIT_MAX: Duration = Duration::from_secs(30);
/// The longest wait for money, even in a queue that moves.
const QUEUE_WAIT_MAX: Duration = Duration::from_secs(120);

/// Dropping it gives back everything.
pub struct Hold {
    caller: Caller,
    /// In the key's spend cap and in the workspace's balance. Always drawn on in this order, so
    /// that two newcomers never wait for each other.
    shares: [Option<Share>; 2],
    /// What the request needed to start, once it has.
    first_need: Option<Money>,
    waiting_since: Option<Instant>,
    counted: Counted,
}

/// What the workspace's limits have counted of a request.
#[derive(Clone, Copy)]
enum Counted {
    Request,
    Prompt {
        tokens: u32,
    },
    /// The request has left the limits.
    Nothing,
}

/// The least that a request can go on with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub amount: Money,
    /// How much more its prompt may turn out to cost. Only the last of the money starts a request
    /// without this.
    pub margin: Money,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldStatus {
    /// The total now held: at least the need, and [`Money::MAX`] where nothing limits spending.
    Held(Money),
    /// A lease is on its way, or the money is only tied up in other holds. The waker will fire,
    /// unless the database hangs: ask again every second too.
    Pending,
    Refused(Error),
}

/// Ready when the charge is synced. The charge is written even if this is dropped.
pub struct Receipt(oneshot::Receiver<()>);

struct Share {
    purse: Arc<LeasedFunds>,
    stake: Option<Reservation>,
    /// The need and margin that the reservation was made for.
    sized_for: Money,
    reply: Option<oneshot::Receiver<Result<Reservation, Shortage>>>,
    check: FundsCheck,
}

/// How far [`Hold::check_funds`] has come with a balance or a spend cap.
enum FundsCheck {
    NotAsked,
    Asked(oneshot::Receiver<Result<(), Shortage>>),
    Passed,
}

impl From<Money> for Need {
    fn from(amount: Money) -> Self {
        let margin = Money::ZERO;
        Self { amount, margin }
    }
}

impl Hold {
    pub(super) fn new(caller: Caller) -> Self {
        caller.shared.status.open_holds.fetch_add(1, Relaxed);
        let account = &caller.grant.account;
        let balance = account.metered.load(Relaxed).then_some(&account.balance);
        let share = |purse: &Arc<LeasedFunds>| Share {
            purse: purse.clone(),
            stake: None,
            sized_for: Money::ZERO,
            reply: None,
            check: FundsCheck::NotAsked,
        };
        Self {
            shares: [caller.grant.cap.as_ref().map(share), balance.map(share)],
            caller,
            first_need: None,
            waiting_since: None,
            counted: Counted::Request,
        }
    }

    pub fn workspace(&self) -> u64 {
        self.caller.workspace()
    }

    /// Whether another workspace may have used the routes, through this gateway or any other.
    pub fn has_neighbours(&self) -> bool {
        self.caller.has_neighbours()
    }

    /// What is left of each limit that the workspace has.
    pub fn allowances(&self, now: Instant) -> impl Iterator<Item = Allowance> + use<> {
        self.caller.allowances(now)
    }

    /// Refuses a request whose balance or spend cap is spent. It needs no body and holds no money.
    ///
    /// The answer is immediate while this gateway has some of the money in memory. Otherwise the
    /// ledger thread looks in the database, once for all who ask, so a new credit always counts.
    pub fn check_funds(&mut self, now: Instant, waker: &Waker) -> HoldStatus {
        let mut pending = None;
        for (index, share) in self.shares.iter_mut().enumerate() {
            let Some(share) = share else { continue };
            match share.check(&self.caller.shared, waker) {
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

    /// Checks that the key may use the model, and counts the prompt against the token limit.
    pub fn admit_prompt(&mut self, now: Instant, model: &str, tokens: u32) -> Result<(), Error> {
        let Caller { shared, grant } = &self.caller;
        let models = grant.models.as_ref();
        if models.is_some_and(|models| !models.iter().any(|allowed| allowed == model)) {
            let message = format!("This key may not use {model}. Choose another model or key.");
            return Err(Error::new(ErrorCode::ModelNotFound, message).with_param("model"));
        }
        grant
            .account
            .limiter
            .take_tokens(shared.nanos(now), tokens)?;
        self.counted = Counted::Prompt { tokens };
        Ok(())
    }

    /// Holds `want` if it can and at least `need`, both totals for the request. It is cheap when
    /// that is held already. Once it has succeeded, the request counts as running.
    pub fn cover(
        &mut self,
        now: Instant,
        need: impl Into<Need>,
        want: Money,
        waker: &Waker,
    ) -> HoldStatus {
        let need = need.into();
        let status = self.reserve(now, need, want, waker);
        if let HoldStatus::Held(_) = status {
            self.first_need.get_or_insert(need.amount.max(Money(1)));
        }
        status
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
        for index in 0..self.shares.len() {
            match self.cover_share(index, now, need, want.min(held).max(need.amount), waker) {
                HoldStatus::Held(amount) => held = held.min(amount),
                HoldStatus::Pending => return self.keep_waiting(index, now),
                refused @ HoldStatus::Refused(_) => return refused,
            }
        }
        self.waiting_since = None;
        HoldStatus::Held(held)
    }

    pub fn settle(mut self, now: Instant, charge: Charge) -> Receipt {
        let cost = charge.usage.cost;
        self.leave_limits(now, charge.usage.tokens.total());
        let first_need = self.first_need;
        let first_need = first_need.filter(|_| charge.outcome == ChargeOutcome::Completed);
        let (written, receipt) = oneshot::channel();
        let settlement = Settlement {
            purses: std::mem::take(&mut self.shares).map(|share| Some(share?.pay(cost))),
            growth: first_need.map(|need| cost - need),
            at: now,
            written,
        };
        let entry = ChargeEntry {
            workspace: self.caller.workspace(),
            key: self.caller.grant.key,
            charge,
        };
        self.caller.shared.submit(entry, settlement);
        Receipt(receipt)
    }

    fn cover_share(
        &mut self,
        index: usize,
        now: Instant,
        need: Need,
        want: Money,
        waker: &Waker,
    ) -> HoldStatus {
        let (shared, running) = (&self.caller.shared, self.first_need.is_some());
        let Some(share) = &mut self.shares[index] else {
            return HoldStatus::Held(Money::MAX);
        };
        if let Some(unanswered) = share.collect_reply(waker) {
            return unanswered;
        }
        // Once the lease has lapsed, other nodes may have the money that this hold counts on.
        let mut held = share.held();
        let size = need.amount + need.margin;
        if shared.leases_hold(now) {
            if held >= want || (!running && held >= need.amount && size <= share.sized_for) {
                return HoldStatus::Held(held);
            }
            if let Some(more) = share.purse.take(want - held) {
                share.add(more);
                share.sized_for = size;
                if share.purse.ran_low() {
                    shared.send(Message::RanLow(share.purse.clone()));
                }
                return HoldStatus::Held(want);
            }
            if running && held >= need.amount {
                return HoldStatus::Held(held);
            }
        }
        let (reply, receiver) = oneshot::channel();
        share.reply = Some(receiver);
        share.sized_for = size;
        let purse = share.purse.clone();
        if !running {
            // A newcomer that queued with money in hand would wait for that money to come back.
            for share in self.shares[index..].iter_mut().flatten() {
                share.stake = None;
            }
            held = Money::ZERO;
        }
        // A newcomer has spent none of its stake, so others do well to wait for it.
        let stakes = self.shares.iter().flatten().filter(|_| running);
        let stalls = stakes.filter_map(|share| share.stake.as_ref().map(Reservation::stall));
        let waiter = Waiter {
            claim: Claim {
                need: (need.amount - held).max(Money::ZERO),
                margin: need.margin,
                want: (want - held).max(Money::ZERO),
                running,
                since: now,
            },
            _stalls: stalls.collect(),
            reply,
        };
        shared.send(Message::Wait(purse, waiter));
        self.cover_share(index, now, need, want, waker)
    }

    fn keep_waiting(&mut self, index: usize, now: Instant) -> HoldStatus {
        let waited = now.saturating_duration_since(*self.waiting_since.get_or_insert(now));
        let is_out_of_time = self.first_need.is_none() || waited >= OUTAGE_WAIT_MAX;
        let refusal = match &self.shares[index] {
            _ if is_out_of_time && !self.caller.shared.is_available(now) => unavailable(),
            Some(share) if waited >= QUEUE_WAIT_MAX => share.refusal(Shortage::TiedUp),
            _ => return HoldStatus::Pending,
        };
        HoldStatus::Refused(refusal)
    }

    fn leave_limits(&mut self, now: Instant, used_tokens: u64) {
        let (limiter, now) = (
            &self.caller.grant.account.limiter,
            self.caller.shared.nanos(now),
        );
        match std::mem::replace(&mut self.counted, Counted::Nothing) {
            Counted::Request => limiter.withdraw(now),
            Counted::Prompt { tokens } => {
                limiter.leave(now, used_tokens as i64 - i64::from(tokens))
            }
            Counted::Nothing => {}
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.caller.shared.status.open_holds.fetch_sub(1, Relaxed);
        // Giving tokens back does not depend on the time.
        self.leave_limits(self.caller.shared.started, 0);
    }
}

impl Share {
    fn held(&self) -> Money {
        self.stake.as_ref().map_or(Money::ZERO, Reservation::amount)
    }

    fn add(&mut self, more: Reservation) {
        match &mut self.stake {
            Some(stake) => stake.absorb(more),
            None => self.stake = Some(more),
        }
    }

    fn check(&mut self, shared: &Shared, waker: &Waker) -> Poll<Result<(), Error>> {
        if matches!(self.check, FundsCheck::NotAsked) && !self.purse.has_money() {
            let (reply, receiver) = oneshot::channel();
            shared.send(Message::Check(self.purse.clone(), reply));
            self.check = FundsCheck::Asked(receiver);
        }
        if let FundsCheck::Asked(receiver) = &mut self.check {
            let reply = ready!(Pin::new(receiver).poll(&mut Context::from_waker(waker)));
            self.check = FundsCheck::NotAsked;
            let checked = reply.map_err(|oneshot::Canceled| unavailable())?;
            checked.map_err(|shortage| self.refusal(shortage))?;
        }
        self.check = FundsCheck::Passed;
        Poll::Ready(Ok(()))
    }

    /// Takes in what the ledger thread has granted. Anything else is returned.
    fn collect_reply(&mut self, waker: &Waker) -> Option<HoldStatus> {
        let reply = Pin::new(self.reply.as_mut()?).poll(&mut Context::from_waker(waker));
        let Poll::Ready(reply) = reply else {
            return Some(HoldStatus::Pending);
        };
        self.reply = None;
        let refusal = match reply {
            Ok(Ok(stake)) => {
                self.add(stake);
                return None;
            }
            Ok(Err(shortage)) => self.refusal(shortage),
            Err(oneshot::Canceled) => unavailable(),
        };
        Some(HoldStatus::Refused(refusal))
    }

    fn pay(self, cost: Money) -> Arc<LeasedFunds> {
        let stake = self.stake.unwrap_or_else(|| self.purse.stake(Money::ZERO));
        stake.pay(cost);
        self.purse
    }

    fn refusal(&self, shortage: Shortage) -> Error {
        let message = match (self.purse.budget, shortage) {
            (FundsOwner::Workspace(_), Shortage::Spent) => {
                "The workspace's balance does not cover this request. Add credit."
            }
            (FundsOwner::Workspace(_), Shortage::TiedUp) => {
                "Running requests hold the rest of the workspace's balance. \
                 Add credit, or try again when they end."
            }
            (FundsOwner::Key(_), Shortage::Spent) => {
                "This key's spend cap does not cover this request. Use another key."
            }
            (FundsOwner::Key(_), Shortage::TiedUp) => {
                "Running requests hold the rest of this key's spend cap. \
                 Use another key, or try again when they end."
            }
        };
        Error::new(ErrorCode::InsufficientQuota, message)
    }
}

impl Future for Receipt {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let written = Pin::new(&mut self.0).poll(context);
        written.map_err(|_| unavailable())
    }
}
