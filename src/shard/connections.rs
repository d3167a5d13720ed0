//! A shard's open connections, and which of them to close when there are too many.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// When connections run short, every one that has been out of use for this long is closed.
const SHED_AFTER: Duration = Duration::from_secs(2);
/// If there is no such connection, the oldest of the unused are closed: this many, or an eighth.
const SHED_BATCH_MIN: usize = 32;
/// A new connection is given this long to send its request before it can be closed.
const NEW_GRACE: Duration = Duration::from_millis(250);
/// Looking for connections to close takes a pass over all, so it is done no more often than this.
const SHED_INTERVAL_MIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Connections {
    open: RefCell<BTreeMap<u64, Rc<ConnectionEntry>>>,
    next_key: Cell<u64>,
    shed_at: Cell<Option<Instant>>,
}

pub struct ConnectionEntry {
    key: u64,
    waker: Waker,
    pub activity: Cell<Activity>,
}

/// A request that is refused, or needs no key, does not put its connection in use. Otherwise such
/// requests could keep every connection without counting against any workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It was opened then, and has not been answered yet.
    New(Instant),
    InUse,
    /// It has been answered, and was last in use or opened then.
    Idle(Instant),
    /// It is to be closed as soon as it waits for its client.
    Shed,
}

impl Connections {
    pub fn add(&self, now: Instant, waker: Waker) -> Rc<ConnectionEntry> {
        let key = self.next_key.replace(self.next_key.get() + 1);
        let activity = Cell::new(Activity::New(now));
        let entry = Rc::new(ConnectionEntry {
            key,
            waker,
            activity,
        });
        self.open.borrow_mut().insert(key, entry.clone());
        entry
    }

    pub fn remove(&self, entry: &ConnectionEntry) {
        self.open.borrow_mut().remove(&entry.key);
    }

    pub fn is_empty(&self) -> bool {
        self.open.borrow().is_empty()
    }

    pub fn wake_all(&self) {
        for entry in self.open.borrow().values() {
            entry.waker.wake_by_ref();
        }
    }

    /// Makes room by closing connections that are not in use. True if there were any.
    pub fn shed(&self, now: Instant) -> bool {
        if (self.shed_at.get()).is_some_and(|last| now < last + SHED_INTERVAL_MIN) {
            return false;
        }
        self.shed_at.set(Some(now));
        let (open, is_old) = (self.open.borrow(), |since| since + SHED_AFTER < now);
        let unused = open
            .values()
            .filter_map(|entry| match entry.activity.get() {
                Activity::New(since) if since + NEW_GRACE < now => Some((since, entry)),
                Activity::Idle(since) => Some((since, entry)),
                Activity::New(_) | Activity::InUse | Activity::Shed => None,
            });
        let mut unused: Vec<_> = unused.collect();
        unused.sort_unstable_by_key(|&(since, _)| since);
        unused.truncate(match unused.partition_point(|&(since, _)| is_old(since)) {
            0 => SHED_BATCH_MIN.max(unused.len() / 8),
            old => old,
        });
        for (_, entry) in &unused {
            entry.activity.set(Activity::Shed);
            entry.waker.wake_by_ref();
        }
        !unused.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which connections are closed at second 10, given when each was opened or last in use.
    fn shed(activities: &[fn(Instant) -> Activity], seconds: &[u64]) -> Vec<bool> {
        let (connections, start) = (Connections::default(), Instant::now());
        let entries = activities.iter().zip(seconds).map(|(activity, &at)| {
            let entry = connections.add(start, Waker::noop().clone());
            entry
                .activity
                .set(activity(start + Duration::from_secs(at)));
            entry
        });
        let entries: Vec<_> = entries.collect();
        connections.shed(start + Duration::from_secs(10));
        let is_shed = |entry: &Rc<ConnectionEntry>| entry.activity.get() == Activity::Shed;
        entries.iter().map(is_shed).collect()
    }

    #[test]
    fn connections_that_have_long_been_unused_go_first() {
        let activities = [Activity::New, Activity::Idle, Activity::Idle, |_| {
            Activity::InUse
        }];
        assert_eq!(shed(&activities, &[1, 1, 9, 1]), [true, true, false, false]);
    }

    #[test]
    fn silent_connections_give_way_however_young_they_all_are() {
        assert_eq!(shed(&[Activity::New], &[9]), [true]);
    }

    #[test]
    fn a_new_connection_gets_time_for_its_request_and_an_answered_one_does_not() {
        assert_eq!(
            shed(&[Activity::New, Activity::Idle], &[10, 10]),
            [false, true]
        );
    }
}
