//! Where requests wait when every route is full. Workspaces take turns.
//!
//! A freed slot passes straight to a waiter, so a newcomer can never take it first.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use super::capacity::Asker;
use super::counters::RouteCounters;
use super::id::RouteId;
use super::time::Micros;

pub(super) const QUEUE_REQUESTS_MAX: usize = 1024;

pub(super) type WaiterId = u64;

/// Why a waiter is no longer in the queue.
pub(super) enum WaitEnd {
    /// It now holds a slot on this route.
    Slot(Arc<RouteCounters>),
    /// It made room for a workspace with fewer waiting.
    Displaced,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    New,
    /// It has had its turn before, so it goes to the head of its workspace's lane.
    Again,
    /// It continues a reply that has begun, so it goes before all workspaces' turns.
    Resume,
}

#[derive(Default)]
pub(super) struct WaitQueue {
    /// The length is kept outside the lock, so that no lock is taken while nobody waits.
    len: AtomicUsize,
    lanes: Mutex<Lanes>,
}

#[derive(Default)]
struct Lanes {
    /// One lane for each workspace that has waiters. The first lane has the next turn.
    turns: VecDeque<Lane>,
    /// The waits that have ended, until their requests ask.
    ended: HashMap<WaiterId, WaitEnd>,
    len: usize,
    last_id: WaiterId,
}

struct Lane {
    workspace: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    id: WaiterId,
    urgency: Urgency,
    wanted: Vec<RouteId>,
    waker: Waker,
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Joins the workspace's lane. `None` if there is no room.
    pub fn join(&self, workspace: u64, urgency: Urgency, waker: &Waker) -> Option<WaiterId> {
        let (id, displaced) = self.locked(|lanes| {
            let displaced = match lanes.len {
                ..QUEUE_REQUESTS_MAX => None,
                _ => Some(lanes.displace_for(workspace, urgency)?),
            };
            Some((lanes.push(workspace, urgency, waker.clone()), displaced))
        })?;
        if let Some(waker) = displaced {
            waker.wake();
        }
        Some(id)
    }

    /// Says which routes' slots the waiter can use.
    pub fn set_wanted(&self, workspace: u64, id: WaiterId, wanted: Vec<RouteId>, waker: &Waker) {
        self.locked(|lanes| {
            if let Some((lane, place)) = lanes.find(workspace, id) {
                let waiter = &mut lanes.turns[lane].waiters[place];
                waiter.wanted = wanted;
                waiter.waker.clone_from(waker);
            }
        });
    }

    /// `None` while the request is still waiting.
    pub fn take_end(&self, id: WaiterId) -> Option<WaitEnd> {
        self.locked(|lanes| lanes.ended.remove(&id))
    }

    /// Leaves the queue. If the wait had already ended, it says how.
    pub fn leave(&self, workspace: u64, id: WaiterId) -> Option<WaitEnd> {
        self.locked(|lanes| {
            if let Some((lane, place)) = lanes.find(workspace, id) {
                lanes.remove(lane, place);
            }
            lanes.ended.remove(&id)
        })
    }

    /// Hands a slot to the next waiter that can use it, or else frees it.
    pub fn release(&self, now: Micros, route: &Arc<RouteCounters>, elsewhere: u32) {
        if self.len() == 0 || !self.grant(now, route, elsewhere) {
            route.free_slot();
        }
    }

    /// Returns whether a waiter has taken over the slot. The route's engine runs `elsewhere`
    /// attempts for other routes.
    pub fn grant(&self, now: Micros, route: &Arc<RouteCounters>, elsewhere: u32) -> bool {
        let waker = self.locked(|lanes| lanes.grant_slot(now, route, elsewhere));
        waker.map(Waker::wake).is_some()
    }

    /// Has every waiter pick again. Each keeps its place.
    pub fn wake_all(&self) {
        let wakers: Vec<_> = self.locked(|lanes| {
            let waiters = lanes.turns.iter().flat_map(|lane| &lane.waiters);
            waiters.map(|waiter| waiter.waker.clone()).collect()
        });
        wakers.into_iter().for_each(Waker::wake);
    }

    fn locked<T>(&self, change: impl FnOnce(&mut Lanes) -> T) -> T {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut lanes);
        self.len.store(lanes.len, SeqCst);
        result
    }
}

impl Lanes {
    fn push(&mut self, workspace: u64, urgency: Urgency, waker: Waker) -> WaiterId {
        let lane = self.lane(workspace).unwrap_or_else(|| {
            let waiters = VecDeque::new();
            self.turns.push_back(Lane { workspace, waiters });
            self.turns.len() - 1
        });
        self.last_id += 1;
        self.len += 1;
        let waiter = Waiter {
            id: self.last_id,
            urgency,
            wanted: Vec::new(),
            waker,
        };
        let waiters = &mut self.turns[lane].waiters;
        let place = match urgency {
            Urgency::New => waiters.len(),
            // Those that came back earlier stay ahead.
            _ => waiters.partition_point(|it| it.urgency != Urgency::New),
        };
        waiters.insert(place, waiter);
        self.last_id
    }

    fn grant_slot(
        &mut self,
        now: Micros,
        route: &Arc<RouteCounters>,
        elsewhere: u32,
    ) -> Option<Waker> {
        // A reload or a refusal may have lowered the limit.
        let configured = route.snapshot.load().max_concurrent;
        let configured = configured.map(|max| route.room(max, elsewhere));
        let admits = |lane: &Lane| {
            let allowance = route.allowance(now, Asker::Workspace(lane.workspace), configured);
            allowance.paused_until.is_none()
                && allowance.limit.is_none_or(|max| route.in_flight() <= max)
        };
        let next = |only_resumes: bool| {
            let wants = |waiter: &Waiter| {
                waiter.wanted.contains(&route.id)
                    && (!only_resumes || waiter.urgency == Urgency::Resume)
            };
            let mut lanes = self.turns.iter().enumerate().filter(|(_, it)| admits(it));
            lanes.find_map(|(at, lane)| Some((at, lane.waiters.iter().position(wants)?)))
        };
        let (lane, place) = next(true).or_else(|| next(false))?;
        let served = self.turns.remove(lane)?;
        self.turns.push_back(served);
        self.end_wait(self.turns.len() - 1, place, WaitEnd::Slot(route.clone()))
    }

    /// Removes the last waiter of the longest lane, unless that lane is about as short as the
    /// newcomer's. A resume always gets a place.
    fn displace_for(&mut self, workspace: u64, urgency: Urgency) -> Option<Waker> {
        let len = |lane: usize| self.turns[lane].waiters.len();
        let longest = (0..self.turns.len()).max_by_key(|&lane| len(lane))?;
        let last = len(longest) - 1;
        if urgency != Urgency::Resume && last <= self.lane(workspace).map_or(0, len) {
            return None;
        }
        self.end_wait(longest, last, WaitEnd::Displaced)
    }

    fn end_wait(&mut self, lane: usize, place: usize, end: WaitEnd) -> Option<Waker> {
        let waiter = self.remove(lane, place)?;
        self.ended.insert(waiter.id, end);
        Some(waiter.waker)
    }

    fn remove(&mut self, lane: usize, place: usize) -> Option<Waiter> {
        let waiter = self.turns[lane].waiters.remove(place)?;
        self.len -= 1;
        if self.turns[lane].waiters.is_empty() {
            self.turns.remove(lane);
        }
        Some(waiter)
    }

    fn find(&self, workspace: u64, id: WaiterId) -> Option<(usize, usize)> {
        let lane = self.lane(workspace)?;
        let mut waiters = self.turns[lane].waiters.iter();
        Some((lane, waiters.position(|waiter| waiter.id == id)?))
    }

    fn lane(&self, workspace: u64) -> Option<usize> {
        self.turns.iter().position(|it| it.workspace == workspace)
    }
}
