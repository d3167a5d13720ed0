//! What a request's record is told of a pick: why its route was chosen, and why its cache missed.

use std::time::{Duration, Instant};

use super::prefix::Prefix;

/// A cache that gave this share of what could be expected has hit, whatever the index says.
const HIT_SHARE: f32 = 0.9;
/// A cache that gave less than this share of what its route had seen has lost it.
const EVICTED_SHARE: f32 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct PickAccount {
    pub reason: PickReason,
    pub predicted_first_token: Duration,
    pub started: Instant,
    pub first_token: Option<Instant>,
    pub cache_miss: Option<CacheMiss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PickReason {
    /// No route with room was expected to be much faster.
    Fastest,
    /// The same, and the route has seen the start of the prompt or its cache key, or is its home.
    Affinity,
    /// The route's speed had to be learned.
    Measuring,
    Overflow,
    /// The route is failing or unchecked, and there was no other.
    LastResort,
}

impl PickReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fastest => "fastest",
            Self::Affinity => "affinity",
            Self::Measuring => "measuring",
            Self::Overflow => "overflow",
            Self::LastResort => "last_resort",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMiss {
    FirstTurn,
    /// The messages before this one, which counts from 0, are known to be as they were.
    PromptChanged {
        message: u32,
    },
    AnotherRoute,
    Evicted,
}

impl CacheMiss {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::FirstTurn => "first_turn",
            Self::PromptChanged { .. } => "prompt_changed",
            Self::AnotherRoute => "another_route",
            Self::Evicted => "evicted",
        }
    }

    pub fn changed_message(self) -> Option<u32> {
        match self {
            Self::PromptChanged { message } => Some(message),
            _ => None,
        }
    }
}

/// How many bytes of a prompt had been seen when a route was picked for it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SeenBytes {
    pub by_route: usize,
    pub by_any_route: usize,
}

impl SeenBytes {
    /// `cached_share` is the engine's own figure. `is_large` says that the route had seen enough of
    /// the prompt for its cache to show.
    pub fn miss(
        self,
        prefix: &Prefix,
        cached_share: Option<f32>,
        is_large: bool,
    ) -> Option<CacheMiss> {
        let expected = prefix.previous_turn_bytes().unwrap_or(prefix.bytes());
        let share = |bytes: usize| bytes as f32 / prefix.bytes().max(1) as f32;
        match cached_share {
            Some(cached) if is_large && cached < EVICTED_SHARE * share(self.by_route) => {
                Some(CacheMiss::Evicted)
            }
            Some(cached) if cached >= HIT_SHARE * share(expected) => None,
            _ if self.by_route >= expected => None,
            _ if self.by_any_route >= expected => Some(CacheMiss::AnotherRoute),
            _ if prefix.previous_turn_bytes().is_none() => Some(CacheMiss::FirstTurn),
            _ => Some(CacheMiss::PromptChanged {
                message: prefix.messages_within(self.by_any_route),
            }),
        }
    }
}
