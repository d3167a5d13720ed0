//! A connection's place on its shard, through which all its waits for the client are bounded.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::connections::{Activity, ConnectionEntry};
use super::local::ShardState;
use crate::net::Alarm;

/// How long a connection between requests stays open in a drain. Closing it at once would race
/// with a request that is already on its way.
const DRAIN_IDLE_MAX: Duration = Duration::from_secs(1);
/// How long after the drain deadline a reply may take to be ended properly.
pub const DRAIN_GRACE: Duration = Duration::from_secs(2);

pub struct ConnectionHandle {
    pub shard: Rc<ShardState>,
    pub alarm: Alarm,
    entry: Rc<ConnectionEntry>,
}

impl ConnectionHandle {
    pub async fn register(shard: Rc<ShardState>) -> Self {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        Self {
            entry: shard.connections.add(Instant::now(), waker),
            alarm: Alarm::default(),
            shard,
        }
    }

    /// Until [`Self::end_request`], the connection is not closed to make room for another.
    pub fn begin_use(&self) {
        self.entry.activity.set(Activity::InUse);
    }

    pub fn end_request(&self) {
        self.entry.activity.set(match self.entry.activity.get() {
            Activity::InUse => Activity::Idle(Instant::now()),
            Activity::New(since) => Activity::Idle(since),
            unchanged => unchanged,
        });
    }

    /// Waits for the client. `None` if the time runs out, or the connection has to make room.
    ///
    /// `deadline` is told the time whenever the work has to wait, so work that is ready reads no clock.
    pub fn wait_until<F: Future>(
        &self,
        mut deadline: impl FnMut(Instant) -> Instant,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if self.entry.activity.get() == Activity::Shed => Poll::Ready(None),
            Poll::Pending => {
                let now = Instant::now();
                let deadline = self.within_drain(deadline(now));
                self.alarm.poll(now, deadline, cx).map(|()| None)
            }
        })
    }

    /// Waits for a request, or the rest of its head. A drain shortens this wait.
    pub fn wait_idle<F: Future>(
        &self,
        wait_max: Duration,
        work: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        let mut since = None;
        let deadline = move |now| {
            let since: Instant = *since.get_or_insert(now);
            match self.shard.drain_began() {
                Some(began) => since.max(began) + wait_max.min(DRAIN_IDLE_MAX),
                None => since + wait_max,
            }
        };
        self.wait_until(deadline, work)
    }

    pub fn within_drain(&self, deadline: Instant) -> Instant {
        let drained = self.shard.drain_deadline();
        drained.map_or(deadline, |drained| deadline.min(drained + DRAIN_GRACE))
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        self.shard.connections.remove(&self.entry);
    }
}
