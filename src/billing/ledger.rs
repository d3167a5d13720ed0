//! A gateway's handle on the ledger. Nothing here takes a lock or runs a query for a request.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::channel;
use jiff::Timestamp;

use super::writer::{LedgerWriter, WriterHandle, WriterMessage};
use super::{Caller, LimitSource};
use crate::canonical::{Error, ErrorCode};
use crate::store::{Database, Store, StoreError, hash_key};

const SHUTDOWN_WAIT_MAX: Duration = Duration::from_secs(30);

/// The ledger thread ends with [`Self::shutdown`], or after the last handle and hold are gone.
#[derive(Clone)]
pub struct Ledger {
    writer: Arc<WriterHandle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LedgerStats {
    /// The database has not answered for some seconds.
    pub is_down: bool,
    /// Charges that are settled and not yet in the database.
    pub pending: u64,
    /// How many of those are in the journal.
    pub journaled: u64,
    pub written: u64,
    /// How long the oldest charge that is being written has waited.
    pub lag: Duration,
    /// How many times the database has refused the ledger thread.
    pub failures: u64,
}

impl Ledger {
    /// Starts with no journal, so that every receipt waits for the database.
    pub fn start(database: &Database) -> Result<Self, StoreError> {
        Self::for_gateway(database, None, None)
    }

    /// Keeps a journal in the folder, and replays those that other processes have left there. The
    /// limits of `routes` are divided among the ledger's gateways, as the workspaces' are.
    pub fn for_gateway(
        database: &Database,
        journals: Option<&Path>,
        routes: Option<Arc<dyn LimitSource>>,
    ) -> Result<Self, StoreError> {
        let writer = Arc::new(LedgerWriter::spawn(
            Store::open(database)?,
            journals,
            routes,
        )?);
        Ok(Self { writer })
    }

    /// Leaves to other gateways all of each limit that the remaining requests do not need.
    pub fn stop_serving(&self) {
        self.writer.send(WriterMessage::StopServing);
    }

    pub fn authenticate(&self, secret: &[u8]) -> Result<Caller, Error> {
        let keys = self.writer.published.keys.load();
        let message = match keys.get(&hash_key(secret)) {
            None => "The API key is unknown or revoked. Send a workspace's key as a bearer token.",
            Some(permissions)
                if permissions
                    .expires_at
                    .is_some_and(|at| at <= Timestamp::now()) =>
            {
                "The API key has expired. Ask for a new one."
            }
            Some(permissions) => {
                return Ok(Caller {
                    writer: self.writer.clone(),
                    permissions: permissions.clone(),
                });
            }
        };
        Err(Error::new(ErrorCode::InvalidApiKey, message))
    }

    /// Whether new requests are admitted.
    pub fn is_available(&self) -> bool {
        self.writer.is_available(Instant::now())
    }

    pub fn stats(&self) -> LedgerStats {
        let published = &self.writer.published;
        let lag = match published.writing_since.load(Relaxed) {
            0 => 0,
            since => self.writer.nanos(Instant::now()).saturating_sub(since),
        };
        LedgerStats {
            is_down: self.writer.is_down(),
            journaled: published.journaled.load(Relaxed),
            pending: published.pending.load(Relaxed),
            written: published.written.load(Relaxed),
            lag: Duration::from_nanos(lag),
            failures: published.failures.load(Relaxed),
        }
    }

    /// Writes every charge settled so far and gives back the leases. If the database stays down,
    /// the journal leaves both to the next process.
    pub fn shutdown(&self) -> Result<(), StoreError> {
        let (done, finished) = channel::bounded(0);
        self.writer.send(WriterMessage::Stop(done));
        // The thread answers by dropping the sender. The pending count shows whether it wrote all.
        let _ = finished.recv_timeout(SHUTDOWN_WAIT_MAX);
        let LedgerStats {
            pending, journaled, ..
        } = self.stats();
        if journaled > 0 {
            tracing::warn!(
                charges = journaled,
                "charges stay in the journal until the next start"
            );
        }
        match pending.saturating_sub(journaled) {
            0 => Ok(()),
            lost => Err(StoreError::Database(format!(
                "the ledger is unavailable, and {lost} charges could not be written"
            ))),
        }
    }
}
