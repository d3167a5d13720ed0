//! The part of a hold that draws on one balance, spend cap or budget.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use futures_channel::oneshot;

use crate::billing::allocation::{FundsRequest, Shortage};
use crate::billing::funds::{LeasedFunds, Reservation, StallGuard};
use crate::billing::writer::{FundsWaiter, WriterHandle, WriterMessage, unavailable};
use crate::canonical::{Error, ErrorCode, Money};
use crate::store::{FundsOwner, Payer};

/// The least that a request can go on with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub amount: Money,
    /// How much more its prompt may turn out to cost. A request starts without this margin only
    /// when no more money can come.
    pub margin: Money,
}

impl Need {
    fn with_margin(self) -> Money {
        self.amount + self.margin
    }
}

impl From<Money> for Need {
    fn from(amount: Money) -> Self {
        let margin = Money::ZERO;
        Self { amount, margin }
    }
}

pub struct HoldPart {
    funds: Arc<LeasedFunds>,
    reservation: Option<Reservation>,
    /// The need and margin that the reservation was made for.
    sized_for: Money,
    reply: Option<oneshot::Receiver<Result<Reservation, Shortage>>>,
    check: FundsCheck,
    /// The last round of sharing that this part has answered, or that came before its money did.
    sharing_round: u32,
}

/// How far the check for spent funds has come.
enum FundsCheck {
    NotAsked,
    Asked(oneshot::Receiver<Result<(), Shortage>>),
    Passed,
}

/// The totals that a request is to hold.
#[derive(Clone, Copy)]
pub struct PartTarget {
    pub need: Need,
    pub want: Money,
    pub running: bool,
}

impl HoldPart {
    pub fn new(funds: Arc<LeasedFunds>) -> Self {
        Self {
            funds,
            reservation: None,
            sized_for: Money::ZERO,
            reply: None,
            check: FundsCheck::NotAsked,
            sharing_round: 0,
        }
    }

    /// Fails if the funds are spent.
    pub fn check(&mut self, writer: &WriterHandle, waker: &Waker) -> Poll<Result<(), Error>> {
        if writer.is_down() {
            return Poll::Ready(self.funds.has_money().then_some(()).ok_or_else(unavailable));
        }
        if matches!(self.check, FundsCheck::NotAsked) && !self.funds.has_money() {
            let (reply, receiver) = oneshot::channel();
            writer.send(WriterMessage::Check(self.funds.clone(), reply));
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

    /// Takes in the ledger thread's answer to [`Self::enqueue`], if one is awaited.
    pub fn poll_reply(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        if let Some(receiver) = &mut self.reply {
            let reply = ready!(Pin::new(receiver).poll(&mut Context::from_waker(waker)));
            self.reply = None;
            let decided = reply.map_err(|oneshot::Canceled| unavailable())?;
            self.add(decided.map_err(|shortage| self.refusal(shortage))?);
        }
        Poll::Ready(Ok(()))
    }

    /// Returns the total held, if this process has enough in memory to meet the target.
    pub fn try_reserve(&mut self, writer: &WriterHandle, target: PartTarget) -> Option<Money> {
        let PartTarget {
            need,
            want,
            running,
        } = target;
        if running {
            self.share(need);
        }
        let held = self.held();
        // A newcomer starts with less than it wants only if that was decided for a need this large.
        let is_approved = !running && held >= need.amount && need.with_margin() <= self.sized_for;
        if held >= want || is_approved {
            return Some(held);
        }
        let Some(more) = self.funds.take_in_turn(want - held) else {
            return (running && held >= need.amount).then_some(held);
        };
        self.add(more);
        self.sized_for = need.with_margin();
        if self.funds.ran_low() {
            writer.send(WriterMessage::RanLow(self.funds.clone()));
        }
        Some(want)
    }

    /// Like [`Self::try_reserve`], for when the database is down and so no queue moves. A newcomer
    /// gets all that it wants or nothing, and a running stream makes do with what is free.
    pub fn try_reserve_from_lease(&mut self, target: PartTarget) -> Option<Money> {
        self.reply = None;
        let missing = target.want - self.held();
        let (amount, enough) = match target.running {
            true => (missing.min(self.funds.free()), target.need.amount),
            false => (missing, target.want),
        };
        if amount > Money::ZERO
            && let Some(more) = self.funds.take(amount)
        {
            self.add(more);
        }
        Some(self.held()).filter(|&held| held >= enough)
    }

    /// Gives back half of what is held beyond the need, once each time that this is asked for.
    fn share(&mut self, need: Need) {
        let round = self.funds.sharing_round();
        if std::mem::replace(&mut self.sharing_round, round) != round
            && let Some(reservation) = &mut self.reservation
        {
            let unused = (reservation.amount() - need.with_margin()).max(Money::ZERO);
            reservation.give_back(Money(unused.0 / 2));
        }
    }

    /// Asks the ledger thread for what is missing of the target.
    pub fn enqueue(
        &mut self,
        writer: &WriterHandle,
        now: Instant,
        target: PartTarget,
        stalls: Vec<StallGuard>,
    ) {
        let (reply, receiver) = oneshot::channel();
        self.reply = Some(receiver);
        self.sized_for = target.need.with_margin();
        let missing = |total: Money| (total - self.held()).max(Money::ZERO);
        let waiter = FundsWaiter {
            request: FundsRequest {
                need: missing(target.need.amount),
                margin: target.need.margin,
                want: missing(target.want),
                running: target.running,
                since: now,
            },
            _stalls: stalls,
            reply,
        };
        writer.send(WriterMessage::Wait(self.funds.clone(), waiter));
    }

    pub fn stall(&self) -> Option<StallGuard> {
        self.reservation.as_ref().map(Reservation::stall)
    }

    pub fn release(&mut self) {
        self.reservation = None;
    }

    /// Returns the funds that have paid.
    pub fn pay(self, cost: Money) -> Arc<LeasedFunds> {
        let reservation = self
            .reservation
            .unwrap_or_else(|| self.funds.reserve_new(Money::ZERO));
        reservation.pay(cost);
        self.funds
    }

    fn held(&self) -> Money {
        self.reservation
            .as_ref()
            .map_or(Money::ZERO, Reservation::amount)
    }

    fn add(&mut self, more: Reservation) {
        self.sharing_round = self.funds.sharing_round();
        match &mut self.reservation {
            Some(reservation) => reservation.absorb(more),
            None => self.reservation = Some(more),
        }
    }

    pub fn refusal(&self, shortage: Shortage) -> Error {
        let (funds, remedy) = match self.funds.owner {
            FundsOwner::Workspace(_) => ("balance".into(), "Add credit".into()),
            FundsOwner::Key(_) => ("spend cap".into(), "Use another key".into()),
            FundsOwner::Budget(_, period, first) => (
                format!("budget for the {}", period.as_str()),
                format!("Wait until it resets at {}", period.reset_after(first)),
            ),
        };
        let (opening, whose) = match self.funds.owner.payer() {
            Payer::Workspace(_) => ("The workspace's", "the workspace's"),
            Payer::Key(_) => ("This key's", "this key's"),
        };
        let message = match shortage {
            Shortage::Spent => format!("{opening} {funds} does not cover this request. {remedy}."),
            Shortage::TiedUp => format!(
                "Running requests hold the rest of {whose} {funds}. \
                 {remedy}, or try again when they end."
            ),
        };
        Error::new(ErrorCode::InsufficientQuota, message)
    }
}
