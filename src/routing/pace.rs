//! How a route's streams flow: the time that a token takes, and the gaps between tokens.

use std::time::{Duration, Instant};

use super::health::Workspaces;

const STALL_WINDOW_MIN: f32 = 2.0;
const STALL_GAPS: f32 = 3.0;
const GAP_PRIOR: f32 = 0.3;
/// The length of answer that is assumed until one has been seen.
pub(super) const TYPICAL_COMPLETION_TOKENS: u32 = 256;
const SAMPLE_WEIGHT: f32 = 0.2;
/// After this long without a sample, the next one replaces what was known of the speed.
const SPEED_MEMORY: Duration = Duration::from_secs(15);
/// Hardware and batch sizes make honest routes differ up to this much. Within that the first token
/// decides, since a slower route with a warm cache spares the whole fleet work.
const SLOWNESS_TOLERATED: f32 = 3.5;
/// Beyond that, this share of the time lost counts, so that only a warm cache outweighs it.
const LOST_TIME_SHARE: f32 = 0.1;
/// Beyond this slowness, all of the time lost counts as well.
const SLOWNESS_SEVERE: f32 = 8.0;

/// All times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pace {
    pub token_seconds: Option<f32>,
    reply_tokens: f32,
    /// A high estimate of a stream's longest gap.
    gap: f32,
    /// The same for the workspace with the longest gaps. These may be due to its own requests, so
    /// they count for the others only as far as a second workspace has them too.
    outlier: (Workspaces, f32),
}

impl Pace {
    pub const PRIOR: Self = Self {
        token_seconds: None,
        reply_tokens: TYPICAL_COMPLETION_TOKENS as f32,
        gap: GAP_PRIOR,
        outlier: (Workspaces::NONE, 0.0),
    };

    pub fn stall_window(&self, workspace: u64) -> f32 {
        STALL_WINDOW_MIN + STALL_GAPS * self.gap_of(workspace)
    }

    /// How long a typical answer takes to write, if that is known.
    pub fn reply_seconds(&self, tokens_max: u32) -> Option<f32> {
        Some(self.token_seconds? * self.reply_tokens.min(tokens_max as f32))
    }

    /// What counts of the time that a typical answer loses here against the fastest route.
    pub fn seconds_lost(&self, fastest_token_seconds: f32) -> f32 {
        let own = self.token_seconds.unwrap_or(0.0);
        let beyond = |slowness: f32| (own - slowness * fastest_token_seconds).max(0.0);
        self.reply_tokens * (LOST_TIME_SHARE * beyond(SLOWNESS_TOLERATED) + beyond(SLOWNESS_SEVERE))
    }

    fn gap_of(&self, workspace: u64) -> f32 {
        match self.outlier {
            (outlier, gap) if outlier.contains(workspace) => gap.max(self.gap),
            _ => self.gap,
        }
    }
}

pub(super) struct PaceLearner {
    pub pace: Pace,
    last_speed_sample: Instant,
    streams: u32,
}

impl PaceLearner {
    pub fn new(now: Instant) -> Self {
        Self {
            pace: Pace::PRIOR,
            last_speed_sample: now,
            streams: 0,
        }
    }

    pub fn learn_speed(&mut self, now: Instant, token_seconds: f32) {
        let idle = now.saturating_duration_since(self.last_speed_sample);
        self.last_speed_sample = now;
        let weight = idle
            .div_duration_f32(SPEED_MEMORY)
            .clamp(SAMPLE_WEIGHT, 1.0);
        let known = self.pace.token_seconds.unwrap_or(token_seconds);
        self.pace.token_seconds = Some(known * (token_seconds / known).powf(weight));
    }

    pub fn learn_length(&mut self, tokens: f32) {
        self.pace.reply_tokens += (tokens - self.pace.reply_tokens) * SAMPLE_WEIGHT;
    }

    /// Follows a stream's longest gap: quickly at first, then more readily up than down.
    pub fn learn_gap(&mut self, workspace: u64, longest: f32) {
        self.streams = self.streams.saturating_add(1);
        let weight_min = (self.streams as f32).recip();
        let follow = |gap: f32, sample: f32| {
            let weight: f32 = if sample > gap { 0.1 } else { 0.02 };
            gap + (sample - gap) * weight.max(weight_min)
        };
        let pace = &mut self.pace;
        let longest = longest.min(pace.stall_window(workspace));
        let own = follow(pace.gap_of(workspace), longest);
        let (outlier, outlier_gap) = pace.outlier;
        let is_outlier = outlier.contains(workspace);
        let witnessed = match is_outlier {
            true => pace.gap,
            false => pace.gap.max(outlier_gap),
        };
        pace.gap = follow(pace.gap, longest.min(witnessed));
        if is_outlier || own > outlier_gap {
            pace.outlier = (Workspaces::only(workspace), own);
        }
    }
}
