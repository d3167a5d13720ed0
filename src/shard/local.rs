//! What one shard keeps for itself.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, UNIX_EPOCH};

use super::buffer_pool::BufferPool;
use super::connections::Connections;
use super::shared::{ShardCounters, Shared};
use crate::canonical::RequestId;
use crate::net::ConnectionPool;

pub struct ShardState {
    pub shared: Arc<Shared>,
    pub counters: Arc<ShardCounters>,
    pub pool: ConnectionPool,
    pub buffers: BufferPool,
    pub connections: Connections,
    drain: Cell<Option<Drain>>,
    random: RefCell<fastrand::Rng>,
}

#[derive(Clone, Copy)]
struct Drain {
    began: Instant,
    deadline: Instant,
}

impl ShardState {
    pub fn new(shared: Arc<Shared>) -> std::io::Result<Rc<Self>> {
        // The system gives the seed, so that gateways on one ledger never repeat each other's ids.
        let seed = ring::rand::generate(&ring::rand::SystemRandom::new())
            .map_err(|_| std::io::Error::other("the system gave no random bytes"))?;
        Ok(Rc::new(Self {
            counters: shared.add_shard(),
            shared,
            pool: ConnectionPool::default(),
            buffers: BufferPool::default(),
            connections: Connections::default(),
            drain: Cell::new(None),
            random: RefCell::new(fastrand::Rng::with_seed(u64::from_ne_bytes(seed.expose()))),
        }))
    }

    pub fn new_request_id(&self) -> RequestId {
        let unix_millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        RequestId::new(unix_millis, self.random.borrow_mut().u128(..))
    }

    /// `None` if the step panicked.
    pub fn catch_panic<T>(&self, step: impl FnOnce() -> T) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(step));
        outcome.inspect_err(|_| self.note_panic()).ok()
    }

    pub fn note_panic(&self) {
        self.counters.panics.fetch_add(1, Relaxed);
    }

    pub fn drain(&self, deadline: Instant) {
        let began = self.drain_began().unwrap_or_else(Instant::now);
        self.drain.set(Some(Drain { began, deadline }));
        self.connections.wake_all();
    }

    pub fn drain_began(&self) -> Option<Instant> {
        self.drain.get().map(|drain| drain.began)
    }

    pub fn drain_deadline(&self) -> Option<Instant> {
        self.drain.get().map(|drain| drain.deadline)
    }
}
