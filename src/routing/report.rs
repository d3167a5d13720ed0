//! What attempts tell the learner.

use std::time::Instant;

use super::cache::CacheEstimate;
use super::predictor::Job;
use super::route::Tag;
use crate::canonical::Fault;

/// Reports past this many between two ticks are dropped, which only thins the sample.
pub(super) const REPORTS_MAX: usize = 16 * 1024;

pub(super) struct Report {
    pub route: Tag,
    pub news: Observation,
}

/// Times are in seconds.
pub(super) enum Observation {
    FirstToken {
        job: Job,
        predicted: f32,
        took: f32,
    },
    /// It lost a race with no token.
    Outrun {
        job: Job,
        waited: f32,
    },
    Finished(Finish),
    Failed {
        workspace: u64,
        fault: Fault,
    },
}

pub(super) struct Finish {
    pub started: Instant,
    pub prospect: CacheEstimate,
    pub cached_share: Option<f32>,
    pub longest_gap: Option<f32>,
    pub tokens_per_second: Option<f32>,
}
