//! What all shards share of one route: atomics that they write, and the learner's snapshot.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

use arc_swap::ArcSwap;

use super::cache::CacheModel;
use super::capacity::{Asker, LearnedCapacity, RouteAllowance};
use super::ending::FinishReasons;
use super::health::{Strikes, Workspaces};
use super::id::RouteId;
use super::pace::Pace;
use super::predictor::Forecast;
use super::prefill::PrefillSpeed;
use super::pressure::Pressure;
use super::rates::TokenRates;
use super::status::Totals;
use super::time::{Micros, seconds};
use super::trial::TrialRequests;

/// What the learner last published.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Snapshot {
    /// The newest limit, which may be lower than the one under which a slot was taken.
    pub max_concurrent: Option<u32>,
    pub avoided_by: Workspaces,
    /// The engine says that it wants no new requests.
    pub is_draining: bool,
    pub error_rate: f32,
    /// The workspaces whose errors make up `error_rate`.
    pub errors_of: Workspaces,
    pub sample_state: SampleState,
    pub pressure: Pressure,
    pub forecast: Forecast,
    pub prefill_speed: PrefillSpeed,
    pub pace: Pace,
    pub cache: CacheModel,
}

/// How well a route's speed is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SampleState {
    New,
    Stale,
    Current,
}

pub(super) struct RouteCounters {
    pub id: RouteId,
    pub snapshot: ArcSwap<Snapshot>,
    pub strikes: Strikes,
    pub backlog: PrefillQueue,
    pub totals: Totals<AtomicU64>,
    pub rates: TokenRates,
    pub capacity: LearnedCapacity,
    pub trials: TrialRequests,
    pub finish_reasons: FinishReasons,
    /// The engine has no trace of attempts that have been silent since before this time.
    pub forgotten_before: AtomicU64,
    /// When the engine's metrics last accounted for all of our attempts.
    pub listed_at: AtomicU64,
    /// An attempt that may be loading the engine's model awaits its answer.
    pub has_loader: AtomicBool,
    /// The status that the engine gave the latest failed attempt, or 0 if it gave none.
    pub error_status: AtomicU16,
    in_flight: AtomicU32,
    /// The part of `max_concurrent` that other gateways leave to this one.
    share: AtomicU32,
    /// The prompt tokens that the route has been sent. The count wraps around.
    tokens_sent: AtomicU32,
    penalized_until: AtomicU64,
    last_token: AtomicU64,
    last_health_answer: AtomicU64,
}

impl RouteCounters {
    /// A silence counts against a route for this many times its length.
    const SILENCE_PENALTY_FACTOR: u64 = 10;
    const SILENCE_PENALTY_MAX: Micros = 30_000_000;
    /// A token's time is stored at most this often, so that shards rarely write to the same cache
    /// line.
    const TOKEN_RESOLUTION: Micros = 10_000;

    pub fn new(now: Micros, id: RouteId, snapshot: Snapshot) -> Self {
        Self {
            id,
            snapshot: ArcSwap::from_pointee(snapshot),
            strikes: Strikes::default(),
            backlog: PrefillQueue::default(),
            totals: Totals::default(),
            rates: TokenRates::default(),
            capacity: LearnedCapacity::default(),
            trials: TrialRequests::default(),
            finish_reasons: FinishReasons::default(),
            forgotten_before: AtomicU64::new(0),
            listed_at: AtomicU64::new(0),
            has_loader: AtomicBool::new(false),
            error_status: AtomicU16::new(0),
            in_flight: AtomicU32::new(0),
            share: AtomicU32::new(u32::MAX),
            tokens_sent: AtomicU32::new(0),
            penalized_until: AtomicU64::new(0),
            last_token: AtomicU64::new(0),
            last_health_answer: AtomicU64::new(now),
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(SeqCst)
    }

    /// `None` is the whole limit. Returns whether the share has grown.
    pub fn set_share(&self, share: Option<u32>) -> bool {
        let share = share.unwrap_or(u32::MAX);
        self.share.swap(share, Relaxed) < share
    }

    /// This gateway's share of `max_concurrent`, less what it runs on the engine for other routes.
    pub fn room(&self, max_concurrent: u32, elsewhere: u32) -> u32 {
        (max_concurrent.min(self.share.load(Relaxed))).saturating_sub(elsewhere)
    }

    pub fn take_slot(&self, limit: Option<u32>) -> bool {
        let one_more = |taken| (taken < limit.unwrap_or(u32::MAX)).then(|| taken + 1);
        self.in_flight.try_update(SeqCst, SeqCst, one_more).is_ok()
    }

    pub fn free_slot(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
    }

    pub fn tokens_sent(&self) -> u32 {
        self.tokens_sent.load(Relaxed)
    }

    pub fn note_prompt(&self, tokens: u32) {
        self.tokens_sent.fetch_add(tokens, Relaxed);
    }

    /// What the engine's refusals allow, with the limit held to the `configured` one.
    pub fn allowance(&self, now: Micros, asker: Asker, configured: Option<u32>) -> RouteAllowance {
        let learned = self.capacity.allowance(now, asker);
        let limit = learned.limit.into_iter().chain(configured).min();
        RouteAllowance { limit, ..learned }
    }

    /// Whether errors have taken the route out for this workspace.
    pub fn is_failing(&self, snapshot: &Snapshot, workspace: u64) -> bool {
        snapshot.avoided_by.contains(workspace) || self.strikes.avoided_by().contains(workspace)
    }

    /// Whether the route has given nobody a token since then.
    pub fn is_silent_since(&self, since: Micros) -> bool {
        self.last_token.load(Relaxed) <= since
    }

    /// Notes a lost race. If nobody had a token meanwhile, the whole route may be hanging.
    pub fn note_silence(&self, now: Micros, since: Micros) {
        if self.is_silent_since(since) {
            let penalty = now.saturating_sub(since) * Self::SILENCE_PENALTY_FACTOR;
            let until = now + penalty.min(Self::SILENCE_PENALTY_MAX);
            self.penalized_until.fetch_max(until, Relaxed);
        }
    }

    /// The seconds that an unexplained silence adds to a prediction. They fade with time.
    pub fn silence_penalty(&self, now: Micros) -> f32 {
        seconds(
            self.penalized_until.load(Relaxed).saturating_sub(now) / Self::SILENCE_PENALTY_FACTOR,
        )
    }

    pub fn note_token(&self, now: Micros) {
        if now >= self.last_token.load(Relaxed) + Self::TOKEN_RESOLUTION {
            self.last_token.store(now, Relaxed);
            self.penalized_until.store(0, Relaxed);
        }
    }

    pub fn note_health_answer(&self, now: Micros) {
        self.last_health_answer.fetch_max(now, Relaxed);
    }

    pub fn last_sign_of_life(&self) -> Micros {
        let answered = self.last_health_answer.load(Relaxed);
        answered.max(self.last_token.load(Relaxed))
    }
}

/// Our attempts on a route that still await their first token.
#[derive(Default)]
pub(super) struct PrefillQueue {
    /// The sum of their predicted prefill times.
    work: AtomicU64,
    /// The earliest time at which the engine can have begun the oldest of them.
    since: AtomicU64,
}

impl PrefillQueue {
    pub fn add(&self, now: Micros, work: Micros) {
        if self.work.fetch_add(work, Relaxed) == 0 {
            self.since.store(now, Relaxed);
        }
    }

    pub fn serve(&self, now: Micros, work: Micros) {
        self.since.store(now, Relaxed);
        self.work.fetch_sub(work, Relaxed);
    }

    /// Time that the engine may have spent on this attempt no longer counts toward the others.
    pub fn withdraw(&self, now: Micros, started: Micros, work: Micros) {
        let spent = |since: Micros| (started <= since).then(|| (since + work).min(now.max(since)));
        _ = self.since.try_update(Relaxed, Relaxed, spent);
        self.work.fetch_sub(work, Relaxed);
    }

    /// The seconds of work left, which are negative once it is overdue. `None` if there is no work.
    pub fn left(&self, now: Micros) -> Option<f32> {
        let work = self.work.load(Relaxed);
        let elapsed = now.saturating_sub(self.since.load(Relaxed));
        (work > 0).then(|| seconds(work) - seconds(elapsed))
    }
}
