//! What requests send to the ledger thread.

use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::Sender;
use futures_channel::oneshot;

use crate::billing::allocation::{FundsRequest, Shortage};
use crate::billing::funds::{LeasedFunds, Reservation, StallGuard};
use crate::canonical::Money;
use crate::store::ChargeEntry;

pub enum WriterMessage {
    Settle(ChargeEntry, ChargePayment),
    Wait(Arc<LeasedFunds>, FundsWaiter),
    /// Asks whether the funds are spent.
    Check(Arc<LeasedFunds>, CheckReply),
    /// Asks for the lease to be topped up ahead of need.
    RanLow(Arc<LeasedFunds>),
    /// The sender is dropped when the thread has finished.
    Stop(Sender<()>),
}

/// What the ledger thread needs, beside the charge itself, to finish a request.
pub struct ChargePayment {
    /// The spend cap and the balance, where they have paid the charge.
    pub paid_by: [Option<Arc<LeasedFunds>>; 2],
    /// What a completed request cost beyond its first need.
    pub growth: Option<Money>,
    pub at: Instant,
    pub written: oneshot::Sender<()>,
}

/// A request that waits for money.
pub struct FundsWaiter {
    pub request: FundsRequest,
    /// These keep a running stream's reservations counted as stalled while it waits.
    pub _stalls: Vec<StallGuard>,
    pub reply: oneshot::Sender<Result<Reservation, Shortage>>,
}

pub type CheckReply = oneshot::Sender<Result<(), Shortage>>;
