//! How loaded an engine is, by its own metrics.

/// What the engine's metrics add to our own counts. It is all zero when they are not fresh.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pressure {
    /// How many of the engine's requests are not ours.
    pub foreign: u32,
    pub waiting: u32,
    /// How many requests the engine runs before it queues them, once that has been seen.
    pub slots: Option<u32>,
    pub kv_usage: f32,
}

impl Pressure {
    const WAITING_SATURATED: u32 = 5;
    const KV_SATURATED: f32 = 0.95;

    /// The length of the engine's queue with one more request in it.
    pub fn queued(&self, in_flight: u32) -> u32 {
        let present = in_flight.saturating_add(self.foreign).saturating_add(1);
        let past_slots = self.slots.map_or(0, |slots| present.saturating_sub(slots));
        past_slots.max(self.waiting.min(self.foreign))
    }

    pub fn is_saturated(&self, in_flight: u32) -> bool {
        self.queued(in_flight) >= Self::WAITING_SATURATED || self.kv_usage >= Self::KV_SATURATED
    }
}
