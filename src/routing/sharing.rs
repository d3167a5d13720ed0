//! Routes of several models on one engine, whose attempts count toward one `max_concurrent`.

use std::sync::Arc;

use super::counters::RouteCounters;
use super::shared::ModelShared;
use super::time::Micros;

/// The other routes on a route's engine, in the order of their turns after it. Most routes have none.
#[derive(Clone, Default)]
pub(super) struct Neighbours(pub Option<Arc<[Neighbour]>>);

#[derive(Clone)]
pub(super) struct Neighbour {
    pub counters: Arc<RouteCounters>,
    pub model: Arc<ModelShared>,
}

impl Neighbours {
    pub fn in_flight(&self) -> u32 {
        self.iter().map(|it| it.counters.in_flight()).sum()
    }

    /// Gives up a slot on a route of `model`. That model's own waiters come last, so models take turns.
    pub fn release_slot(&self, now: Micros, route: &Arc<RouteCounters>, model: &ModelShared) {
        if !self.pass_slot(now, route) {
            model.queue.release(now, route, self.in_flight());
        }
    }

    /// Returns whether a neighbour's waiter has taken the slot.
    fn pass_slot(&self, now: Micros, route: &RouteCounters) -> bool {
        let mut waiting = self.iter().filter(|it| it.model.queue.len() > 0);
        let is_passed = waiting.any(|Neighbour { counters, model }| {
            let engine_in_flight = self.in_flight() + route.in_flight();
            // The slot counts twice for a moment, so that no newcomer sees it free.
            let elsewhere = engine_in_flight.saturating_sub(counters.in_flight() + 1);
            counters.take_slot(None);
            let is_granted = model.queue.grant(now, counters, elsewhere);
            if !is_granted {
                counters.free_slot();
            }
            is_granted
        });
        if is_passed {
            route.free_slot();
        }
        is_passed
    }

    fn iter(&self) -> impl Iterator<Item = &Neighbour> {
        self.0.as_deref().unwrap_or_default().iter()
    }
}
