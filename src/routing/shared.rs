//! The state that the shards and the learner share, for each model and for all models.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use crossbeam::queue::ArrayQueue;
use ring::hmac;

use super::gateways::GatewayCount;
use super::hedge_budget::HedgeBudget;
use super::index::PrefixIndex;
use super::queue::WaitQueue;
use super::report::AttemptReport;
use super::time::Epoch;

/// How long a request waits for a route, unless its model says otherwise.
pub const QUEUE_WAIT_DEFAULT: Duration = Duration::from_secs(30);

pub(super) struct RouterShared {
    pub epoch: Epoch,
    pub secret: hmac::Key,
    pub gateways: Arc<GatewayCount>,
    pub index: PrefixIndex,
    pub reports: ArrayQueue<AttemptReport>,
}

/// The learner numbers the models, since a model's id can change.
pub(super) type ModelNumber = u64;

pub(super) struct ModelShared {
    pub number: ModelNumber,
    pub router: Arc<RouterShared>,
    pub prefix_salt: u64,
    pub queue: WaitQueue,
    /// How long a request may wait in the queue, in microseconds.
    pub queue_wait: AtomicU64,
    /// The model has been removed, so no route will come.
    pub is_closed: AtomicBool,
    pub hedge_budget: HedgeBudget,
    /// How many picks in a row have passed over a route that needs measuring.
    pub passed_over: AtomicU32,
    /// The model's medians, and the time of their newest sample.
    pub performance: ArcSwapOption<(ModelPerformance, Instant)>,
}

/// A model's recent medians over all its routes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelPerformance {
    pub tps_p50: f64,
    pub ttft_p50_ms: f64,
    /// The age of the newest sample.
    pub age: Duration,
}
