//! The charges that the database does not have yet, which the ledger and journal threads share.
//!
//! Neither thread holds the lock while it waits for the database or the disk. Shards never take it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crossbeam::channel::Receiver;

use super::message::{ChargePayment, SettledCharge};
use super::published::PublishedState;
use crate::store::{ChargeEntry, journal};

const BATCH_CHARGES_MAX: usize = 4_096;

pub struct SharedBacklog(Mutex<Backlog>);

pub struct Backlog {
    incoming: Receiver<SettledCharge>,
    published: Arc<PublishedState>,
    /// The oldest charges. They may or may not be written, so they are sent again as they are.
    batch: Arc<Vec<ChargeEntry>>,
    later: VecDeque<ChargeEntry>,
    /// There is one for each charge of `batch`, and then of `later`.
    payments: VecDeque<ChargePayment>,
    /// Charges are numbered from zero. Those below this number are in the database.
    written_until: u64,
    /// Those below this number are in the database or the journal.
    journaled_until: u64,
}

impl SharedBacklog {
    pub fn new(incoming: Receiver<SettledCharge>, published: Arc<PublishedState>) -> Self {
        Self(Mutex::new(Backlog {
            incoming,
            published,
            batch: Arc::default(),
            later: VecDeque::new(),
            payments: VecDeque::new(),
            written_until: 0,
            journaled_until: 0,
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.payments.is_empty() && self.incoming.is_empty()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.payments.front().map(|payment| payment.at)
    }

    pub fn push(&mut self, (entry, payment): SettledCharge) {
        self.later.push_back(entry);
        self.payments.push_back(payment);
    }

    /// Returns the charges to write next, and their payments.
    pub fn next_batch(&mut self) -> (Arc<Vec<ChargeEntry>>, impl Iterator<Item = &ChargePayment>) {
        self.receive();
        if self.batch.is_empty() && !self.later.is_empty() {
            let size = self.later.len().min(BATCH_CHARGES_MAX);
            self.batch = Arc::new(self.later.drain(..size).collect());
        }
        (self.batch.clone(), self.payments.range(..self.batch.len()))
    }

    pub fn record_batch_written(&mut self) {
        let size = std::mem::take(&mut self.batch).len();
        self.written_until += size as u64;
        self.published.written.fetch_add(size as u64, Relaxed);
        self.published.pending.fetch_sub(size as u64, Relaxed);
        self.publish_journaled();
        self.payments.drain(..size).for_each(|mut it| it.confirm());
        if self.payments.is_empty() {
            // This gives back the memory that an outage took.
            self.later.shrink_to(BATCH_CHARGES_MAX);
            self.payments.shrink_to(BATCH_CHARGES_MAX);
        }
    }

    /// How many charges are only in the journal.
    pub fn journaled(&self) -> usize {
        self.journaled_until.saturating_sub(self.written_until) as usize
    }

    /// Returns the lines to add to the journal next, and the number that follows their charges.
    pub fn next_journal_lines(&mut self) -> (String, u64) {
        self.receive();
        let (mut lines, start) = (String::new(), self.journaled());
        let end = self.payments.len().min(start + BATCH_CHARGES_MAX);
        let entries = self.batch.iter().chain(&self.later);
        for entry in entries.skip(start).take(end - start) {
            journal::encode(entry, &mut lines);
        }
        (lines, self.written_until + end as u64)
    }

    pub fn record_journaled(&mut self, until: u64) {
        let start = self.journaled();
        self.journaled_until = until;
        self.publish_journaled();
        let payments = self.payments.range_mut(start..self.journaled());
        payments.for_each(ChargePayment::confirm);
    }

    fn receive(&mut self) {
        for _ in 0..self.incoming.len() {
            if let Ok(charge) = self.incoming.try_recv() {
                self.push(charge);
            }
        }
    }

    fn publish_journaled(&self) {
        let count = self.journaled() as u64;
        self.published.journaled.store(count, Relaxed);
    }
}
