//! One shard's own state, and each connection's seat in it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::Shared;
use super::shared::Tally;
use super::spares::BufferPool;
use super::workers::on_own_thread;
use crate::canonical::{Error, RequestId};
use crate::net::{Alarm, ConnectionPool};

/// How long a connection between requests stays open in a drain. Closing it at once would race
/// with a request that is already on its way.
const DRAIN_IDLE_MAX: Duration = Duration::from_secs(1);
/// Past the drain deadline, for replies to be ended properly.
pub const DRAIN_GRACE: Duration = Duration::from_secs(2);
/// When connections run short, one that has waited this long without a whole request is closed.
const SHEDDABLE_AFTER: Duration = Duration::from_secs(2);
const SHED_INTERVAL_MIN: Duration = Duration::from_millis(100);

pub struct Local {
    pub shared: Arc<Shared>,
    pub tally: Arc<Tally>,
    pub pool: ConnectionPool,
    pub spares: BufferPool,
    drain: Cell<Option<Drain>>,
    seats: RefCell<BTreeMap<u64, Rc<ConnectionEntry>>>,
    next_seat: Cell<u64>,
    shed_at: Cell<Instant>,
    random: RefCell<fastrand::Rng>,
}

#[derive(Clone, Copy)]
struct Drain {
    began: Instant,
    deadline: Instant,
}

struct ConnectionEntry {
    waker: Waker,
    /// Since when it has been waiting for a request's head.
    idle_since: Cell<Option<Instant>>,
    shed: Cell<bool>,
}

impl Local {
    pub fn new(shared: Arc<Shared>) -> std::io::Result<Rc<Self>> {
        // Seeded by the system, so that gateways which share a ledger never repeat each other's ids.
        let seed = ring::rand::generate(&ring::rand::SystemRandom::new())
            .map_err(|_| std::io::Error::other("the system gave no random bytes"))?;
        Ok(Rc::new(Self {
            tally: shared.new_tally(),
            shared,
            pool: ConnectionPool::default(),
            spares: BufferPool::default(),
            drain: Cell::new(None),
            seats: RefCell::default(),
            next_seat: Cell::new(0),
            shed_at: Cell::new(Instant::now()),
            random: RefCell::new(fastrand::Rng::with_seed(u64::from_ne_bytes(seed.expose()))),
        }))
    }

    pub fn new_request_id(&self) -> RequestId {
        let unix_millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        RequestId::new(unix_millis, self.random.borrow_mut().u128(..))
    }

    /// Runs work that waits on the network. Its thread counts against the workspace until it
    /// ends, even if the client has left.
    pub async fn fetch<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.shared.clone();
        let detached = monoio::spawn(async move {
            let mut turn = shared.fetches.share(workspace);
            match turn.grow_to(1) {
                true => on_own_thread(work).await,
                false => Err(Error::overloaded()),
            }
        });
        detached.await
    }

    pub fn note_panic(&self) {
        self.tally.panics.fetch_add(1, Relaxed);
    }

    pub fn drain(&self, deadline: Instant) {
        let began = self
            .drain
            .get()
            .map_or_else(Instant::now, |drain| drain.began);
        self.drain.set(Some(Drain { began, deadline }));
        for occupant in self.seats.borrow().values() {
            occupant.waker.wake_by_ref();
        }
    }

    pub fn drain_deadline(&self) -> Option<Instant> {
        self.drain.get().map(|drain| drain.deadline)
    }

    pub fn is_empty(&self) -> bool {
        self.seats.borrow().is_empty()
    }

    /// Makes room by closing connections that are doing nothing. True if there were any.
    pub fn shed(&self, now: Instant) -> bool {
        if now < self.shed_at.get() + SHED_INTERVAL_MIN {
            return false;
        }
        self.shed_at.set(now);
        let mut found = false;
        for occupant in self.seats.borrow().values() {
            if occupant
                .idle_since
                .get()
                .is_some_and(|since| since + SHEDDABLE_AFTER < now)
            {
                occupant.shed.set(true);
                occupant.waker.wake_by_ref();
                found = true;
            }
        }
        found
    }
}

/// A connection's place on its shard, through which all its waits are bounded.
pub struct ConnectionHandle {
    pub local: Rc<Local>,
    pub alarm: Alarm,
    key: u64,
    occupant: Rc<ConnectionEntry>,
}

impl ConnectionHandle {
    pub async fn take(local: Rc<Local>) -> Self {
        let occupant = Rc::new(ConnectionEntry {
            waker: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
            idle_since: Cell::new(None),
            shed: Cell::new(false),
        });
        let key = local.next_seat.replace(local.next_seat.get() + 1);
        local.seats.borrow_mut().insert(key, occupant.clone());
        Self {
            local,
            alarm: Alarm::default(),
            key,
            occupant,
        }
    }

    /// Waits on the client in the middle of a request. `None` if the time runs out.
    pub fn before<F: Future>(
        &self,
        deadline: impl Fn() -> Instant,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self
                .alarm
                .poll(Instant::now(), self.within_drain(deadline()), cx)
                .map(|()| None),
        })
    }

    /// Waits for a request, or the rest of its head. `None` if the connection is to be closed.
    pub async fn idle<F: Future>(
        &self,
        wait_max: Duration,
        work: Pin<&mut F>,
    ) -> Option<F::Output> {
        let since = Instant::now();
        let deadline = || match self.local.drain.get() {
            _ if self.occupant.shed.get() => since,
            Some(drain) => since.max(drain.began) + wait_max.min(DRAIN_IDLE_MAX),
            None => since + wait_max,
        };
        self.occupant.idle_since.set(Some(since));
        let output = self.before(deadline, work).await;
        self.occupant.idle_since.set(None);
        self.occupant.shed.set(false);
        output
    }

    pub fn within_drain(&self, deadline: Instant) -> Instant {
        let drained = self.local.drain_deadline();
        drained.map_or(deadline, |drained| deadline.min(drained + DRAIN_GRACE))
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        self.local.seats.borrow_mut().remove(&self.key);
    }
}
