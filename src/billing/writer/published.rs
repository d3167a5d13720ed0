//! What the ledger and journal threads publish for shards to read without a lock.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam::utils::CachePadded;

use crate::billing::accounts::ActiveKeys;

/// Times are nanoseconds since the ledger started.
#[derive(Default)]
pub struct PublishedState {
    pub keys: ArcSwap<ActiveKeys>,
    /// Leased money may be spent until then.
    pub spend_until: AtomicU64,
    pub has_several_workspaces: AtomicBool,
    /// The database has not answered for some seconds.
    pub is_down: AtomicBool,
    pub can_journal: AtomicBool,
    /// Every request writes this and `pending`. The padding keeps those writes off the cache line
    /// that every token reads.
    pub open_holds: CachePadded<AtomicU32>,
    pub pending: CachePadded<AtomicU64>,
    pub written: AtomicU64,
    /// How many of the pending charges are in the journal.
    pub journaled: AtomicU64,
    /// How often the ledger thread has done all its work without a failure.
    pub rounds: AtomicU64,
    /// When the oldest charge that is being written was settled; zero if there is none.
    pub writing_since: AtomicU64,
    pub failures: AtomicU64,
}

pub fn nanos_between(start: Instant, end: Instant) -> u64 {
    end.saturating_duration_since(start).as_nanos() as u64
}
