//! Stores records, deletes old ones, and counts what requests cost that were not charged.

use std::mem::{replace, take};
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crossbeam::channel::{self, Receiver, Sender};
use prometheus::IntCounter;

use super::rate::RecordRate;
use super::record::RequestRecord;
use super::shown;
use crate::canonical::RequestId;
use crate::store::{RecordKind, Store, StoreError, StoredRecord, UnchargedAttempts};

/// So many records wait while the database fails, beside two batches that are on their way.
const WAITING_MAX: usize = 4000;
/// The database keeps so many records of each kind.
const ROWS_MAX: u32 = 250_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// The pause between two deletions, in which charges have the database to themselves.
const PRUNE_PAUSE: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Unwritten {
    records: Vec<StoredRecord>,
    uncharged: UnchargedAttempts,
}

/// The telemetry thread's side, which never waits for the database.
pub(super) struct Keeper {
    /// It is absent if no record is to be stored.
    rate: Option<RecordRate>,
    waiting: Unwritten,
    batches: Sender<Unwritten>,
    /// What was still waiting at the end goes this way, which always has room for it.
    last_batch: Sender<Unwritten>,
    unkept: IntCounter,
}

pub(super) struct RecordWriter {
    store: Store,
    batches: Receiver<Unwritten>,
    last_batch: Receiver<Unwritten>,
    age_max: Duration,
    /// The kinds that have records to delete, each with the newest of those.
    expired: Vec<(RecordKind, RequestId)>,
    next_prune: Instant,
}

impl Keeper {
    pub fn new(
        mut store: Store,
        age_max: Duration,
        unkept: IntCounter,
    ) -> Result<(Self, RecordWriter), StoreError> {
        store.skip_syncs()?;
        let (now, batches, last_batch) = (Instant::now(), channel::bounded(1), channel::bounded(1));
        let keeper = Self {
            rate: (!age_max.is_zero()).then(|| RecordRate::new(now)),
            waiting: Unwritten::default(),
            batches: batches.0,
            last_batch: last_batch.0,
            unkept,
        };
        let writer = RecordWriter {
            store,
            batches: batches.1,
            last_batch: last_batch.1,
            age_max,
            expired: Vec::new(),
            next_prune: now,
        };
        Ok((keeper, writer))
    }

    pub fn add(&mut self, now: Instant, record: &RequestRecord) {
        if let (None, Some(model)) = (&record.usage, &record.model) {
            for attempt in &record.attempts {
                self.waiting
                    .uncharged
                    .add(record.id, model, &attempt.entry());
            }
        }
        let Some(rate) = &mut self.rate else {
            return;
        };
        let kind = record.kind();
        match self.waiting.records.len() < WAITING_MAX && rate.admit(now, record.workspace, kind) {
            true => self.waiting.records.push(StoredRecord {
                kind,
                request: record.id,
                json: shown::json(record),
            }),
            false => self.unkept.inc(),
        }
    }

    /// Hands over what is waiting, unless the writer is behind.
    pub fn flush(&mut self) {
        if !(self.waiting.records.is_empty() && self.waiting.uncharged.is_empty())
            && let Err(refused) = self.batches.try_send(take(&mut self.waiting))
        {
            self.waiting = refused.into_inner();
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.last_batch.try_send(take(&mut self.waiting));
    }
}

impl RecordWriter {
    pub fn run(mut self) {
        loop {
            match self.batches.recv_deadline(self.next_prune) {
                Ok(batch) => self.write_patiently(&batch),
                Err(error) if error.is_disconnected() => break,
                Err(_) => {}
            }
            if Instant::now() >= self.next_prune {
                let has_more = self.prune().unwrap_or_else(|error| {
                    tracing::warn!(%error, "old records could not be deleted");
                    false
                });
                self.next_prune = Instant::now()
                    + if has_more {
                        PRUNE_PAUSE
                    } else {
                        PRUNE_INTERVAL
                    };
            }
        }
        if let Ok(batch) = self.last_batch.recv() {
            self.write_patiently(&batch);
        }
    }

    /// Tries until the batch is written. A process that stops does not wait long for this.
    fn write_patiently(&mut self, batch: &Unwritten) {
        let mut has_failed = false;
        while let Err(error) = self.write(batch) {
            if !replace(&mut has_failed, true) {
                tracing::warn!(%error, "records could not be stored, and are tried again");
            }
            sleep(RETRY_INTERVAL);
        }
    }

    /// The costs come last, since only the records can be written twice without harm.
    fn write(&mut self, batch: &Unwritten) -> Result<(), StoreError> {
        self.store.write_records(&batch.records)?;
        match batch.uncharged.is_empty() {
            true => Ok(()),
            false => self.store.write_uncharged(&batch.uncharged),
        }
    }

    /// Deletes a few records that are too old or too many. True if more are left.
    fn prune(&mut self) -> Result<bool, StoreError> {
        if self.expired.is_empty() {
            let oldest = UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .saturating_sub(self.age_max);
            let too_old = RequestId::new(oldest.as_millis() as u64, 0);
            for kind in RecordKind::ALL {
                let too_many = self.store.record_behind(kind, ROWS_MAX)?;
                self.expired
                    .push((kind, too_many.map_or(too_old, |it| it.max(too_old))));
            }
        }
        if let Some(&(kind, last)) = self.expired.last()
            && !self.store.delete_records(kind, last)?
        {
            self.expired.pop();
        }
        Ok(!self.expired.is_empty())
    }
}
