//! The shards' side of the ledger thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use crossbeam::channel::Sender;

use super::message::{ChargePayment, SettledCharge, WriterMessage};
use super::published::{PublishedState, nanos_between};
use crate::canonical::{Error, ErrorCode};
use crate::store::ChargeEntry;

/// No request is admitted while the database lacks this many charges. That bounds the backlog, which
/// never refuses a charge.
const CHARGES_PENDING_MAX: u64 = 1_000_000;

pub struct WriterHandle {
    pub started: Instant,
    pub published: Arc<PublishedState>,
    pub(super) inbox: Sender<WriterMessage>,
    pub(super) charges: Sender<SettledCharge>,
}

impl WriterHandle {
    pub fn nanos(&self, now: Instant) -> u64 {
        nanos_between(self.started, now)
    }

    pub fn has_several_workspaces(&self) -> bool {
        self.published.has_several_workspaces.load(Relaxed)
    }

    /// Whether leased money may be spent, which it may not once a renewal is overdue.
    pub fn may_spend(&self, now: Instant) -> bool {
        self.nanos(now) < self.published.spend_until.load(SeqCst)
    }

    pub fn is_down(&self) -> bool {
        self.published.is_down.load(Relaxed)
    }

    pub fn is_available(&self, now: Instant) -> bool {
        self.may_spend(now)
            && (!self.is_down() || self.published.can_journal.load(Relaxed))
            && self.published.pending.load(Relaxed) < CHARGES_PENDING_MAX
    }

    pub fn submit(&self, entry: ChargeEntry, payment: ChargePayment) {
        self.published.pending.fetch_add(1, Relaxed);
        // After shutdown the charge is dropped, which fails its receipt.
        let _ = self.charges.send((entry, payment));
    }

    pub fn send(&self, message: WriterMessage) {
        // After shutdown the message is dropped, which fails whoever waits for its answer.
        let _ = self.inbox.send(message);
    }
}

pub fn unavailable() -> Error {
    let message = "The gateway cannot reach its ledger at the moment. Try again shortly.";
    Error::new(ErrorCode::LedgerUnavailable, message)
}
