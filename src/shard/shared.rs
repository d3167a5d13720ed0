//! What all shards have in common.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, ArcSwapOption};
use rustix::process::{Resource, getrlimit};

use super::pages::Pages;
use super::workers::{Fetchers, Workers};
use crate::admission::{Quota, Quotas};
use crate::billing::Ledger;
use crate::catalog::Catalog;
use crate::telemetry::RecordQueue;

const PAGE_THREADS: usize = 4;
/// Memory is counted in steps of this size.
const MEMORY_STEP_BYTES: usize = 4096;

pub struct Shared {
    /// The public listener's TLS, if it has any.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    pub(super) catalog: Arc<ArcSwap<Catalog>>,
    pub(super) ledger: Ledger,
    pub(super) records: Arc<RecordQueue>,
    pub(super) pages: Arc<dyn Pages>,
    pub(super) limits: ServerLimits,
    pub(super) connections: AtomicUsize,
    pub(super) quotas: Quotas,
    pub(super) fetchers: Fetchers,
    /// These parse, count and validate large input.
    pub(super) computing: Workers,
    /// These write large requests to engines. A wait behind a long count would be blamed on the route.
    pub(super) writing: Workers,
    /// Each listener has its own threads, so that no workspace's dashboard can hold up the operator's.
    pub(super) public_pages: Workers,
    pub(super) admin_pages: Workers,
    shards: Mutex<Vec<Arc<ShardCounters>>>,
}

impl Shared {
    pub fn new(
        catalog: Arc<ArcSwap<Catalog>>,
        ledger: Ledger,
        records: Arc<RecordQueue>,
        pages: Arc<dyn Pages>,
        limits: ServerLimits,
    ) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            tls: ArcSwapOption::empty(),
            catalog,
            ledger,
            records,
            pages,
            limits,
            connections: AtomicUsize::new(0),
            quotas: Quotas {
                connections: Quota::new(limits.connections_max, 1),
                memory: Quota::new(limits.body_memory_bytes_max, MEMORY_STEP_BYTES),
            },
            fetchers: Fetchers::start(),
            computing: Workers::start("compute", cores.max(2)),
            writing: Workers::start("write", cores),
            public_pages: Workers::start("dashboard", PAGE_THREADS),
            admin_pages: Workers::start("admin", PAGE_THREADS),
            shards: Mutex::default(),
        })
    }

    pub fn counters(&self) -> Counters {
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let mut counters = Counters {
            connections: self.connections.load(Ordering::Relaxed) as u64,
            ..Counters::default()
        };
        let shards = self.shards.lock().unwrap_or_else(PoisonError::into_inner);
        for shard in shards.iter() {
            counters.in_flight += read(&shard.in_flight);
            counters.panics += read(&shard.panics);
            let replies = (0..).zip(shard.replies.iter().map(read));
            for (status, count) in replies.filter(|&(_, count)| count > 0) {
                *counters.replies.entry(status).or_default() += count;
            }
        }
        counters
    }

    pub(super) fn add_shard(&self) -> Arc<ShardCounters> {
        let counters = Arc::new(ShardCounters {
            in_flight: AtomicU64::new(0),
            panics: AtomicU64::new(0),
            replies: [const { AtomicU64::new(0) }; _],
        });
        let mut shards = self.shards.lock().unwrap_or_else(PoisonError::into_inner);
        shards.push(counters.clone());
        counters
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerLimits {
    /// The admin listener's connections do not count.
    pub connections_max: usize,
    pub body_bytes_max: usize,
    /// The memory that all requests in progress may hold together.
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

/// The sums of all shards' counts.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub connections: u64,
    pub in_flight: u64,
    pub panics: u64,
    /// The replies on the public listener, by status.
    pub replies: BTreeMap<u16, u64>,
}

/// One shard's counts, which only that shard writes.
pub struct ShardCounters {
    pub in_flight: AtomicU64,
    pub panics: AtomicU64,
    pub replies: [AtomicU64; 600],
}
