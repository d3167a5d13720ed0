//! What all shards have in common.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, ArcSwapOption};
use rustix::process::{Resource, getrlimit};

use super::Pages;
use super::quota::Quota;
use super::workers::Workers;
use crate::billing::Ledger;
use crate::catalog::Catalog;

/// Searches and image downloads in progress, each of which has a thread.
const FETCHES_MAX: usize = 512;
const PAGE_THREADS: usize = 4;

pub struct Shared {
    /// For the public listener.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    pub(super) catalog: Arc<ArcSwap<Catalog>>,
    pub(super) ledger: Ledger,
    pub(super) pages: Arc<dyn Pages>,
    pub(super) limits: ServerLimits,
    pub(super) connections: AtomicUsize,
    pub(super) body_memory: Quota,
    pub(super) fetches: Quota,
    /// For parsing, counting and validating large input.
    pub(super) computing: Workers,
    /// For large requests to engines. A wait behind a long count would be blamed on the route.
    pub(super) writing: Workers,
    /// Apart, so that no workspace's dashboard can hold up a health check.
    pub(super) public_pages: Workers,
    pub(super) admin_pages: Workers,
    tallies: Mutex<Vec<Arc<Tally>>>,
}

impl Shared {
    pub fn new(
        catalog: Arc<ArcSwap<Catalog>>,
        ledger: Ledger,
        pages: Arc<dyn Pages>,
        limits: ServerLimits,
    ) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            tls: ArcSwapOption::empty(),
            catalog,
            ledger,
            pages,
            limits,
            connections: AtomicUsize::new(0),
            body_memory: Quota::new(limits.body_memory_bytes_max),
            fetches: Quota::new(FETCHES_MAX),
            computing: Workers::start("compute", cores.max(2)),
            writing: Workers::start("write", cores),
            public_pages: Workers::start("dashboard", PAGE_THREADS),
            admin_pages: Workers::start("admin", PAGE_THREADS),
            tallies: Mutex::default(),
        })
    }

    pub fn counters(&self) -> Counters {
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let mut counters = Counters {
            connections: self.connections.load(Ordering::Relaxed) as u64,
            ..Counters::default()
        };
        for tally in self
            .tallies
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
        {
            counters.in_flight += read(&tally.in_flight);
            counters.panics += read(&tally.panics);
            let replies = (0..).zip(tally.replies.iter().map(read));
            for (status, count) in replies.filter(|&(_, count)| count > 0) {
                *counters.replies.entry(status).or_default() += count;
            }
        }
        counters
    }

    pub(super) fn new_tally(&self) -> Arc<Tally> {
        let tally = Arc::new(Tally {
            in_flight: AtomicU64::new(0),
            panics: AtomicU64::new(0),
            replies: [const { AtomicU64::new(0) }; _],
        });
        let mut tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        tallies.push(tally.clone());
        tally
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerLimits {
    /// On the public listener.
    pub connections_max: usize,
    pub body_bytes_max: usize,
    /// For all request bodies together.
    pub body_memory_bytes_max: usize,
}

impl Default for ServerLimits {
    fn default() -> Self {
        // A stream takes two descriptors; the rest are for hedges, idle pools and refusals.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            connections_max: (descriptors / 5 * 2).min(100_000) as usize,
            body_bytes_max: 32 * 1024 * 1024,
            body_memory_bytes_max: 1024 * 1024 * 1024,
        }
    }
}

/// Sums over all shards.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub connections: u64,
    pub in_flight: u64,
    pub panics: u64,
    /// On the public listener, by status.
    pub replies: BTreeMap<u16, u64>,
}

/// One shard's counts, which only that shard writes.
pub(super) struct Tally {
    pub in_flight: AtomicU64,
    pub panics: AtomicU64,
    pub replies: [AtomicU64; 600],
}
