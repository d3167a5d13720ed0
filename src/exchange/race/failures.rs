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

#[derive(Default)]
pub(super) struct Failures {
    /// The routes that have failed since the reply last grew, once for each failure.
    pub recent: Vec<RouteId>,
    repeats: u32,
    last: Option<(Instant, Fault)>,
    stale_connections: u32,
    /// The routes that cannot take this request at all.
    pub barred: Vec<RouteId>,
    /// By how much an engine's overflow error showed the prompt to exceed our own figure.
    pub unseen_tokens: u32,
    /// An engine found no room for the cap beside the prompt, so no more attempts are told the cap.
    pub cap_refused: bool,
}

impl Failures {
    pub fn add(&mut self, now: Instant, route: RouteId, fault: Fault) {
        self.repeats += u32::from(self.recent.contains(&route));
        self.recent.push(route);
        self.last = Some((now, fault));
    }

    /// Forgets the failures in a row. What is known of the request itself stays.
    pub fn start_over(&mut self) {
        self.recent.clear();
        (self.repeats, self.last) = (0, None);
    }

    /// Counts a pooled connection that was found closed. False if there have been too many.
    pub fn excuse_stale_connection(&mut self) -> bool {
        self.stale_connections += 1;
        self.stale_connections <= STALE_CONNECTIONS_MAX
    }

    pub fn last_fault(&self) -> Option<Fault> {
        self.last.map(|(_, fault)| fault)
    }

    pub fn are_too_many(&self) -> bool {
        self.recent.len() >= FAILURES_IN_A_ROW_MAX
    }

    pub fn are_too_many_repeats(&self) -> bool {
        self.repeats >= REPEATS_MAX
    }

    /// When a route that has failed may be tried again.
    pub fn back_off_ends_at(&self) -> Option<Instant> {
        let back_off = BACK_OFF_FIRST.saturating_mul(4u32.saturating_pow(self.repeats));
        self.last.map(|(at, _)| at + back_off.min(BACK_OFF_MAX))
    }
}
