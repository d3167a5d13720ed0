//! What requests send to the ledger thread.

use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::Sender;
use futures_channel::oneshot;
use smallvec::SmallVec;

use crate::billing::allocation::{FundsRequest, Shortage};
use crate::billing::funds::{LeasedFunds, Reservation, StallGuard};
use crate::canonical::Money;
use crate::store::ChargeEntry;

/// Charges have a channel of their own, which the journal thread reads too.
pub type SettledCharge = (ChargeEntry, ChargePayment);

pub enum WriterMessage {
    Wait(Arc<LeasedFunds>, FundsWaiter),
    /// Asks whether the funds are spent.
    Check(Arc<LeasedFunds>, CheckReply),
    /// Asks for the lease to be topped up ahead of need.
    RanLow(Arc<LeasedFunds>),
    /// The gateway accepts no more requests.
    StopServing,
    /// The sender is dropped when the thread has finished.
    Stop(Sender<()>),
}

/// What the ledger thread needs, beside the charge itself, to finish a request.
pub struct ChargePayment {
    /// The funds that have paid the charge.
    pub paid_by: SmallVec<[Arc<LeasedFunds>; 2]>,
    /// What a completed request cost beyond its first need.
    pub growth: Option<Money>,
    pub at: Instant,
    /// This is taken when the charge is synced, in the database or the journal.
    pub receipt: Option<oneshot::Sender<()>>,
}

impl ChargePayment {
    pub fn confirm(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            // Nobody listens if the client has left.
            let _ = receipt.send(());
        }
    }
}

/// A request that waits for money.
pub struct FundsWaiter {
    pub request: FundsRequest,
    /// These keep a running stream's reservations counted as stalled while it waits.
    pub _stalls: Vec<StallGuard>,
    pub reply: oneshot::Sender<Result<Reservation, Shortage>>,
}

pub type CheckReply = oneshot::Sender<Result<(), Shortage>>;
