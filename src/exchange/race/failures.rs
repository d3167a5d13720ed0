//! What a race's failed attempts say about where and when to try again.

use std::time::{Duration, Instant};

use crate::canonical::Fault;
use crate::routing::RouteId;

/// How many attempts may fail in a row without adding to the reply.
const FAILURES_IN_A_ROW_MAX: usize = 16;
/// How many failures in a row may come from routes that had already failed.
const REPEATS_MAX: u32 = 3;
/// How many attempts may find their pooled connection closed without the route being blamed.
const STALE_CONNECTIONS_MAX: u32 = 3;
const BACK_OFF_FIRST: Duration = Duration::from_millis(50);
const BACK_OFF_MAX: Duration = Duration::from_secs(30);

/// What a route has shown this request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RouteMark {
    /// It has failed since the reply last grew.
    Failed,
    /// It had no room, which is no failure.
    Full,
    /// It cannot take this request at all.
    Barred,
    /// It refused to go on from the output so far, and may still start over.
    RefusesResume,
}

#[derive(Default)]
pub(super) struct Failures {
    marks: Vec<(RouteId, RouteMark)>,
    repeats: u32,
    failed_at: Option<Instant>,
    /// The fault that the client is told of if the race is given up.
    pub last_fault: Option<Fault>,
    stale_connections: u32,
    /// By how much an engine's overflow error showed the prompt to exceed our own figure.
    pub unseen_tokens: u32,
    /// An engine found no room for the cap beside the prompt, so no more attempts are told the cap.
    pub cap_refused: bool,
}

impl Failures {
    pub fn add(&mut self, now: Instant, route: RouteId) {
        self.repeats += u32::from(self.marks.contains(&(route, RouteMark::Failed)));
        self.marks.push((route, RouteMark::Failed));
        self.failed_at = Some(now);
    }

    pub fn mark(&mut self, route: RouteId, mark: RouteMark) {
        self.marks.push((route, mark));
    }

    pub fn routes(&self, mark: RouteMark) -> impl Iterator<Item = RouteId> {
        let marked = self.marks.iter().filter(move |&&(_, it)| it == mark);
        marked.map(|&(route, _)| route)
    }

    /// Forgets the failures in a row. What is known of the request itself stays.
    pub fn start_over(&mut self) {
        self.marks.retain(|&(_, mark)| mark != RouteMark::Failed);
        (self.repeats, self.failed_at, self.last_fault) = (0, None, None);
    }

    /// Counts a pooled connection that was found closed. False if there have been too many.
    pub fn excuse_stale_connection(&mut self) -> bool {
        self.stale_connections += 1;
        self.stale_connections <= STALE_CONNECTIONS_MAX
    }

    pub fn are_too_many(&self) -> bool {
        self.routes(RouteMark::Failed).count() >= FAILURES_IN_A_ROW_MAX
    }

    pub fn are_too_many_repeats(&self) -> bool {
        self.repeats >= REPEATS_MAX
    }

    /// When a route that has failed may be tried again.
    pub fn back_off_ends_at(&self) -> Option<Instant> {
        let back_off = BACK_OFF_FIRST.saturating_mul(4u32.saturating_pow(self.repeats));
        self.failed_at.map(|at| at + back_off.min(BACK_OFF_MAX))
    }
}
