//! What new text costs other requests once caches are crowded.
//!
//! It pushes out prompts that the engine must then read again. That hurts most on the fastest
//! routes, since they hold the longest prompts, so short ones should make way there.

use super::prefill::PrefillSpeed;

/// Times the prefill and the route's own crowding.
const OWN_FACTOR: f32 = 10.0;
/// Times the prefill, the route's [`CacheSpace::worth`], and the crowding of all routes by their worth.
const FAST_ROUTE_FACTOR: f32 = 50.0;
/// Neither allowance exceeds the fastest route's time for a prompt of this size, so that long prompts
/// still get fast routes. A bound in seconds would suit fleets of one speed only.
const LONG_PROMPT_TOKENS: u32 = 45_000;

/// One route's cache, and how fast it can be filled again.
#[derive(Clone, Copy, Debug)]
pub(super) struct CacheSpace {
    pub crowding: f32,
    pub speed: PrefillSpeed,
}

impl CacheSpace {
    /// 1 on the fastest route, and soon little on slower ones.
    fn worth(self, fastest: PrefillSpeed) -> f32 {
        (fastest.slowness / self.speed.slowness).powi(3)
    }
}

pub(super) struct EvictionCost {
    fastest: PrefillSpeed,
    fast_crowding: f32,
    seconds_max: f32,
}

impl EvictionCost {
    /// `None` while no cache is crowded.
    pub fn among(routes: impl Iterator<Item = CacheSpace> + Clone) -> Option<Self> {
        routes.clone().find(|it| it.crowding > 0.0)?;
        let fastest = routes
            .clone()
            .map(|it| it.speed)
            .reduce(PrefillSpeed::faster)?;
        let worth: f32 = routes.clone().map(|it| it.worth(fastest)).sum();
        let crowded: f32 = routes.map(|it| it.worth(fastest) * it.crowding).sum();
        Some(Self {
            fastest,
            fast_crowding: crowded / worth,
            seconds_max: fastest.seconds(LONG_PROMPT_TOKENS),
        })
    }

    /// The allowance for so many seconds of prefill on a route.
    pub fn seconds(&self, route: CacheSpace, prefill: f32) -> f32 {
        let own = OWN_FACTOR * route.crowding;
        let fast = FAST_ROUTE_FACTOR * self.fast_crowding * route.worth(self.fastest);
        (own * prefill).min(self.seconds_max) + (fast * prefill).min(self.seconds_max)
    }
}
