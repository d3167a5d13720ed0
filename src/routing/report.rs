//! What attempts tell the learner.

use std::time::Instant;

use super::cache::CacheEstimate;
use super::ending::ReplyTraits;
use super::id::RouteId;
use super::predictor::Workload;
use crate::canonical::Fault;

/// Reports past this many between two ticks are dropped, which only thins the sample.
pub(super) const REPORTS_MAX: usize = 16 * 1024;

pub(super) struct AttemptReport {
    pub route: RouteId,
    pub observation: Observation,
}

/// Times are in seconds.
pub(super) enum Observation {
    FirstToken {
        workload: Workload,
        predicted: f32,
        took: f32,
    },
    /// The attempt lost a race before its first token.
    Lost {
        workload: Workload,
        waited: f32,
        /// The route gave nobody a token meanwhile.
        was_silent: bool,
    },
    /// What a token has taken so far in a stream that is still running.
    Flowing {
        token_seconds: f32,
    },
    /// The attempt failed in a way that may be the request's doing.
    Doubted,
    Finished(FinishedAttempt),
    Failed {
        workspace: u64,
        fault: Fault,
    },
}

pub(super) struct FinishedAttempt {
    pub workspace: u64,
    pub started: Instant,
    pub cache_estimate: CacheEstimate,
    pub cached_share: Option<f32>,
    pub longest_gap: Option<f32>,
    pub tokens_per_second: Option<f32>,
    /// What a token took, apart from the longest gap.
    pub token_seconds: Option<f32>,
    /// The length of one choice, unless the attempt wrote only the rest of a reply.
    pub reply_tokens: Option<f32>,
    pub traits: Option<ReplyTraits>,
}
