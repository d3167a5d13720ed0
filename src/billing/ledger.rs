//! A gateway's handle on the ledger. Nothing here takes a lock or runs a query for a request.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use crossbeam::channel::{self, Sender};
use crossbeam::utils::CachePadded;
use jiff::Timestamp;

use super::Caller;
use super::directory::Keyring;
use super::keeper::{LedgerWriter, Message, Settlement};
use crate::canonical::{Error, ErrorCode};
use crate::store::{ChargeEntry, Database, Store, StoreError, hash_key};

/// Admission stops here. That bounds the ledger thread's inbox, which never refuses a charge.
const CHARGES_PENDING_MAX: u64 = 100_000;
const SHUTDOWN_WAIT_MAX: Duration = Duration::from_secs(30);

/// The ledger thread ends with [`Self::shutdown`], or after the last handle and hold are gone.
#[derive(Clone)]
pub struct Ledger {
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LedgerStats {
    /// Charges settled and not yet synced.
    pub pending: u64,
    pub written: u64,
    /// How long the oldest charge that is being written has waited.
    pub lag: Duration,
    /// Rounds of work that the database refused.
    pub failures: u64,
}

pub(super) struct Shared {
    pub started: Instant,
    pub status: Arc<Status>,
    inbox: Sender<Message>,
}

/// What the ledger thread publishes. Times are nanoseconds since the ledger started.
#[derive(Default)]
pub(super) struct Status {
    pub keyring: ArcSwap<Keyring>,
    /// Leased money may be spent until then.
    pub spend_until: AtomicU64,
    pub has_several_workspaces: AtomicBool,
    pub is_down: AtomicBool,
    /// These two change with every request, so they keep away from what every token reads.
    pub open_holds: CachePadded<AtomicU32>,
    pub pending: CachePadded<AtomicU64>,
    pub written: AtomicU64,
    /// When the oldest charge that is being written was settled; zero if there is none.
    pub writing_since: AtomicU64,
    pub failures: AtomicU64,
}

impl Ledger {
    pub fn start(database: &Database) -> Result<Self, StoreError> {
        let (inbox, messages) = channel::unbounded();
        let shared = Shared {
            started: Instant::now(),
            status: Arc::default(),
            inbox,
        };
        let store = Store::open(database)?;
        let keeper = LedgerWriter::start(store, shared.started, shared.status.clone(), messages)?;
        let thread = std::thread::Builder::new().name("ledger".into());
        thread.spawn(move || {
            defer_to_running_threads();
            keeper.run();
        })?;
        Ok(Self {
            shared: Arc::new(shared),
        })
    }

    pub fn authenticate(&self, secret: &[u8]) -> Result<Caller, Error> {
        let keyring = self.shared.status.keyring.load();
        let message = match keyring.get(&hash_key(secret)) {
            None => "The API key is unknown or revoked. Send a workspace's key as a bearer token.",
            Some(grant) if grant.expires_at.is_some_and(|at| at <= Timestamp::now()) => {
                "The API key has expired. Ask for a new one."
            }
            Some(grant) => {
                return Ok(Caller {
                    shared: self.shared.clone(),
                    grant: grant.clone(),
                });
            }
        };
        Err(Error::new(ErrorCode::InvalidApiKey, message))
    }

    /// Whether new requests are admitted.
    pub fn is_available(&self) -> bool {
        self.shared.is_available(Instant::now())
    }

    pub fn stats(&self) -> LedgerStats {
        let status = &self.shared.status;
        let lag = match status.writing_since.load(Relaxed) {
            0 => 0,
            since => self.shared.nanos(Instant::now()).saturating_sub(since),
        };
        LedgerStats {
            pending: status.pending.load(Relaxed),
            written: status.written.load(Relaxed),
            lag: Duration::from_nanos(lag),
            failures: status.failures.load(Relaxed),
        }
    }

    /// Writes every charge settled so far and gives back the leases.
    pub fn shutdown(&self) -> Result<(), StoreError> {
        let (done, finished) = channel::bounded(0);
        self.shared.send(Message::Stop(done));
        // The thread answers by dropping the sender. What it achieved is in the count.
        let _ = finished.recv_timeout(SHUTDOWN_WAIT_MAX);
        match self.stats().pending {
            0 => Ok(()),
            lost => Err(StoreError::Database(format!(
                "the ledger is unavailable, and {lost} charges could not be written"
            ))),
        }
    }
}

impl Shared {
    pub fn nanos(&self, now: Instant) -> u64 {
        nanos_between(self.started, now)
    }

    pub fn has_several_workspaces(&self) -> bool {
        self.status.has_several_workspaces.load(Relaxed)
    }

    pub fn leases_hold(&self, now: Instant) -> bool {
        self.nanos(now) < self.status.spend_until.load(SeqCst)
    }

    pub fn is_available(&self, now: Instant) -> bool {
        self.leases_hold(now)
            && !self.status.is_down.load(Relaxed)
            && self.status.pending.load(Relaxed) < CHARGES_PENDING_MAX
    }

    pub fn submit(&self, entry: ChargeEntry, settlement: Settlement) {
        self.status.pending.fetch_add(1, Relaxed);
        self.send(Message::Settle(entry, settlement));
    }

    pub fn send(&self, message: Message) {
        // After shutdown the message is dropped, which fails whoever waits for its answer.
        let _ = self.inbox.send(message);
    }
}

/// Woken on a shard's core, this thread would take it over just before the shard sends the text
/// that came with the charge. A batch thread has the same share of time, but waits its turn.
#[allow(unsafe_code)]
fn defer_to_running_threads() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the call only reads `parameters`. A refusal costs only latency.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &parameters) };
}

pub(super) fn nanos_between(start: Instant, end: Instant) -> u64 {
    end.saturating_duration_since(start).as_nanos() as u64
}

pub(super) fn unavailable() -> Error {
    let message = "The gateway cannot record charges at the moment. Try again shortly.";
    Error::new(ErrorCode::LedgerUnavailable, message)
}
