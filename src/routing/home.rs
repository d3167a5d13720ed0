//! The route that every gateway of a cluster prefers for a conversation, with no word between them.
//!
//! This is weighted rendezvous hashing, so a route that joins or leaves moves few conversations but its own.

use twox_hash::XxHash3_64;

use super::id::RouteId;
use super::index::PrefixMatch;
use super::prefill::PrefillSpeed;
use super::prefix::Prefix;
use super::route::RouteCore;

/// Routes within this ratio of the fastest count as equal. Gateways measure speeds apart, and would
/// disagree on homes if small differences counted.
const SLOWNESS_TOLERATED: f32 = 1.5;
/// Each so many seconds that a route loses beyond that, in reading a conversation's opening, make it
/// e times less likely to be the home. So short conversations spread evenly, and long ones avoid slow routes.
const LOST_SECONDS_SCALE: f32 = 5.0;

#[derive(Clone, Copy)]
pub(super) struct Home {
    pub route: RouteId,
    /// The previous turn's tokens, if another gateway served it and so most likely sent it here.
    pub presumed_tokens: u32,
}

impl Home {
    /// A route with a cost is a home only if all are, since a hash is no reason to pay.
    pub fn among<'a>(
        routes: impl Iterator<Item = &'a RouteCore>,
        prefix: &Prefix,
        prompt_tokens: u32,
        matches: &[PrefixMatch],
    ) -> Option<Self> {
        let opening = prefix.opening?;
        let speed = |route: &RouteCore| route.counters.snapshot.load().prefill_speed;
        let routes = routes.filter(|it| !it.spec.overflow);
        let routes = Vec::from_iter(routes.map(|it| (it, speed(it))));
        let fastest = routes
            .iter()
            .map(|&(_, it)| it)
            .reduce(PrefillSpeed::faster)?;
        let tokens = prefix.tokens_within(opening.bytes, prompt_tokens);
        let tolerated = SLOWNESS_TOLERATED * fastest.seconds(tokens);
        let (home, _) = routes.into_iter().min_by_key(|(it, speed)| {
            let lost = (speed.seconds(tokens) - tolerated).max(0.0);
            let rank =
                draw(opening.hash, &it.spec.name) * f64::from(lost / LOST_SECONDS_SCALE).exp();
            // The bits of positive floats sort as the floats do.
            (it.spec.cost.is_some(), rank.to_bits())
        })?;
        let is_known = matches.iter().any(|it| it.bytes >= prefix.previous_bytes);
        Some(Self {
            route: home.counters.id,
            presumed_tokens: match is_known {
                true => 0,
                false => prefix.tokens_within(prefix.previous_bytes, prompt_tokens),
            },
        })
    }
}

/// An exponential variate. Where each is divided by a weight, the lowest is a route's in proportion
/// to its weight.
fn draw(opening: u64, route: &str) -> f64 {
    let hash = XxHash3_64::oneshot_with_seed(opening, route.as_bytes());
    (u64::MAX as f64 / hash as f64).ln()
}
