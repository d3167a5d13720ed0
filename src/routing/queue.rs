//! Where requests wait when every route is full. Workspaces take turns.
//!
//! A freed slot passes straight to a waiter, so a newcomer can never take it first.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};
use std::task::Waker;

use super::route::{Route, Tag};

pub(super) const QUEUE_REQUESTS_MAX: usize = 1024;

pub(super) type Ticket = u64;

/// Why a waiter is no longer in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    /// It now holds a slot on this route.
    Slot(Tag),
    /// It made room for a workspace with fewer waiting.
    Displaced,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Readable without the lock, which is not taken while nobody waits.
    len: AtomicUsize,
    lanes: Mutex<Lanes>,
}

#[derive(Default)]
struct Lanes {
    /// None is empty, and the first has the next turn.
    turns: VecDeque<Lane>,
    calls: HashMap<Ticket, Call>,
    len: usize,
    last_ticket: Ticket,
}

struct Lane {
    workspace: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    ticket: Ticket,
    wanted: Vec<Tag>,
    waker: Waker,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    /// Joins the workspace's lane, at its head if `urgent`. `None` if there is no room.
    pub fn join(&self, workspace: u64, urgent: bool, waker: &Waker) -> Option<Ticket> {
        let (ticket, displaced) = self.locked(|lanes| {
            let displaced = match lanes.len {
                ..QUEUE_REQUESTS_MAX => None,
                _ => Some(lanes.displace_for(workspace)?),
            };
            Some((lanes.push(workspace, urgent, waker.clone()), displaced))
        })?;
        if let Some(waker) = displaced {
            waker.wake();
        }
        Some(ticket)
    }

    /// Says which routes' slots the waiter can use.
    pub fn want(&self, workspace: u64, ticket: Ticket, wanted: Vec<Tag>, waker: &Waker) {
        self.locked(|lanes| {
            if let Some((lane, place)) = lanes.find(workspace, ticket) {
                let waiter = &mut lanes.turns[lane].waiters[place];
                waiter.wanted = wanted;
                waiter.waker.clone_from(waker);
            }
        });
    }

    /// `None` while the ticket is still waiting.
    pub fn take_call(&self, ticket: Ticket) -> Option<Call> {
        self.locked(|lanes| lanes.calls.remove(&ticket))
    }

    /// Gives up the ticket, and returns a call that came too late.
    pub fn leave(&self, workspace: u64, ticket: Ticket) -> Option<Call> {
        self.locked(|lanes| {
            if let Some((lane, place)) = lanes.find(workspace, ticket) {
                lanes.remove(lane, place);
            }
            lanes.calls.remove(&ticket)
        })
    }

    /// Hands a slot to the next waiter that can use it, or else frees it.
    pub fn release(&self, route: &Route) {
        // A reload may have lowered the limit.
        let within_limit = || {
            let limit = route.snapshot.load().spec.max_concurrent;
            limit.is_none_or(|limit| route.in_flight() <= limit)
        };
        if self.len() > 0
            && within_limit()
            && let Some(waker) = self.locked(|lanes| lanes.call_next(route.tag))
        {
            waker.wake();
        } else {
            route.free_slot();
        }
    }

    fn locked<T>(&self, change: impl FnOnce(&mut Lanes) -> T) -> T {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut lanes);
        self.len.store(lanes.len, SeqCst);
        result
    }
}

impl Lanes {
    fn push(&mut self, workspace: u64, urgent: bool, waker: Waker) -> Ticket {
        let lane = self.lane(workspace).unwrap_or_else(|| {
            let waiters = VecDeque::new();
            self.turns.push_back(Lane { workspace, waiters });
            self.turns.len() - 1
        });
        self.last_ticket += 1;
        self.len += 1;
        let waiter = Waiter {
            ticket: self.last_ticket,
            wanted: Vec::new(),
            waker,
        };
        match urgent {
            true => self.turns[lane].waiters.push_front(waiter),
            false => self.turns[lane].waiters.push_back(waiter),
        }
        self.last_ticket
    }

    fn call_next(&mut self, route: Tag) -> Option<Waker> {
        let wants = |waiter: &Waiter| waiter.wanted.contains(&route);
        let mut lanes = self.turns.iter().enumerate();
        let (lane, place) =
            lanes.find_map(|(at, lane)| Some((at, lane.waiters.iter().position(wants)?)))?;
        let served = self.turns.remove(lane)?;
        self.turns.push_back(served);
        self.call(self.turns.len() - 1, place, Call::Slot(route))
    }

    /// Turns out the last of the longest lane, unless that is about as short as the newcomer's.
    fn displace_for(&mut self, workspace: u64) -> Option<Waker> {
        let len = |lane: usize| self.turns[lane].waiters.len();
        let longest = (0..self.turns.len()).max_by_key(|&lane| len(lane))?;
        let last = len(longest) - 1;
        if last <= self.lane(workspace).map_or(0, len) {
            return None;
        }
        self.call(longest, last, Call::Displaced)
    }

    fn call(&mut self, lane: usize, place: usize, call: Call) -> Option<Waker> {
        let waiter = self.remove(lane, place)?;
        self.calls.insert(waiter.ticket, call);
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

    fn find(&self, workspace: u64, ticket: Ticket) -> Option<(usize, usize)> {
        let lane = self.lane(workspace)?;
        let mut waiters = self.turns[lane].waiters.iter();
        Some((lane, waiters.position(|waiter| waiter.ticket == ticket)?))
    }

    fn lane(&self, workspace: u64) -> Option<usize> {
        self.turns.iter().position(|it| it.workspace == workspace)
    }
}
