//! Learns how long a route's prefix cache lasts, from the cached tokens that it reports.

use std::cmp::Ordering;
use std::time::Duration;

use super::index::PrefixMatch;

/// A prefix's wear is the number of tokens that have competed with it for the cache since it was
/// last used. Wear is sorted into classes from this many tokens up, three classes to a doubling.
const WEAR_TOKENS_MIN: f32 = 8192.0;
const WEAR_CLASSES_PER_DOUBLING: f32 = 3.0;
const WEAR_CLASSES: usize = 40;
/// Time adds wear, to allow for other clients' traffic and for caches that expire by the clock.
const WEAR_TOKENS_PER_SECOND: f32 = 200.0;
const HIT_RATE_WEIGHT: f32 = 0.1;
/// A route that has seen a prefix keeps a slight edge, so that a cache that starts to work is
/// noticed.
const HIT_RATE_MIN: f32 = 0.05;
const CROWDING_WEIGHT: f32 = 0.03;
const CROWDING_HALF_LIFE: Duration = Duration::from_secs(600);

/// What a route may have cached of one prompt.
#[derive(Clone, Copy, Debug)]
pub(super) struct CacheEstimate {
    /// The tokens that are cached if it is a hit.
    pub tokens: f32,
    pub hit_rate: f32,
    /// The same tokens as a share of the prompt.
    share: f32,
    evidence: Evidence,
}

#[derive(Clone, Copy, Debug)]
enum Evidence {
    /// The route has seen a prefix of the prompt, which now has this class of wear.
    Prefix { wear: usize },
    /// The route has served the request's cache key.
    Key,
    /// The route is the conversation's home, and another gateway served the previous turn.
    Home,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CacheModel {
    /// The share of returning prompts that the cache has lately lost.
    pub crowding: f32,
    hit_rates: [f32; WEAR_CLASSES],
    key_hit_rate: f32,
    home_hit_rate: f32,
    /// An engine with no cache at all is not crowded.
    has_hit: bool,
}

impl CacheModel {
    pub fn new() -> Self {
        Self {
            crowding: 0.0,
            hit_rates: [1.0; WEAR_CLASSES],
            key_hit_rate: 0.5,
            home_hit_rate: 0.8,
            has_hit: false,
        }
    }

    pub fn estimate(
        &self,
        matched: &PrefixMatch,
        presumed_tokens: u32,
        tokens_sent: u32,
        prompt_tokens: u32,
    ) -> CacheEstimate {
        let (known, prompt) = (matched.tokens as f32, prompt_tokens.max(1) as f32);
        let since = tokens_sent.wrapping_sub(matched.tokens_sent) as f32;
        let wear = known + since + matched.age_seconds as f32 * WEAR_TOKENS_PER_SECOND;
        let wear = (wear / WEAR_TOKENS_MIN).log2() * WEAR_CLASSES_PER_DOUBLING;
        let wear = (wear as usize).min(WEAR_CLASSES - 1);
        let (tokens, hit_rate, evidence) = match matched.keyed && known < prompt / 2.0 {
            _ if presumed_tokens > matched.tokens => {
                (presumed_tokens as f32, self.home_hit_rate, Evidence::Home)
            }
            true => (prompt, self.key_hit_rate, Evidence::Key),
            false => (known, self.hit_rates[wear], Evidence::Prefix { wear }),
        };
        CacheEstimate {
            tokens,
            hit_rate,
            share: tokens / prompt,
            evidence,
        }
    }

    pub fn learn(&mut self, cache_estimate: &CacheEstimate, cached_share: f32) {
        if !cache_estimate.is_large() {
            return;
        }
        let hit = (cached_share / cache_estimate.share).min(1.0);
        let learned = |rate: f32| rate + (hit.max(HIT_RATE_MIN) - rate) * HIT_RATE_WEIGHT;
        let wear = match cache_estimate.evidence {
            Evidence::Prefix { wear } => wear,
            Evidence::Key => return self.key_hit_rate = learned(self.key_hit_rate),
            Evidence::Home => return self.home_hit_rate = learned(self.home_hit_rate),
        };
        let learned = learned(self.hit_rates[wear]);
        // More wear never makes a hit more likely.
        for (class, rate) in self.hit_rates.iter_mut().enumerate() {
            *rate = match class.cmp(&wear) {
                Ordering::Less => rate.max(learned),
                Ordering::Equal => learned,
                Ordering::Greater => rate.min(learned),
            };
        }
        self.has_hit |= hit > 0.5;
        if self.has_hit {
            self.crowding += (1.0 - hit - self.crowding) * CROWDING_WEIGHT;
        }
    }

    /// Crowding fades with time, because a crowded route gets too few prompts to show that it is
    /// over.
    pub fn age(&mut self, elapsed: Duration) {
        self.crowding *= 0.5f32.powf(elapsed.div_duration_f32(CROWDING_HALF_LIFE));
    }
}

impl CacheEstimate {
    /// Engines cache whole blocks, so a short prefix can miss on any of them.
    const TOKENS_MIN: f32 = 256.0;

    /// Whether a hit or a miss makes much of a difference.
    pub fn is_large(&self) -> bool {
        self.share > 0.25 && self.tokens >= Self::TOKENS_MIN
    }

    /// The cached tokens to count on, if a hit must be at least this likely.
    pub fn tokens_at(&self, likelihood: f32) -> f32 {
        if self.hit_rate >= likelihood {
            self.tokens
        } else {
            0.0
        }
    }
}
