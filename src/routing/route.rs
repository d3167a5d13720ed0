//! What all shards share of one route: atomics that they write, and the learner's snapshot.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::cache::Cache;
use super::health::{Strikes, Workspaces};
use super::predictor::Forecast;
use super::status::Totals;
use crate::canonical::{Capability, Prices};

/// A route's position in its model's list.
pub type RouteId = usize;

/// Names a route across models and reloads. Never 0.
pub(super) type Tag = u16;

#[derive(Clone, Debug, PartialEq)]
pub struct RouteSpec {
    pub name: Arc<str>,
    pub capability: Capability,
    pub max_concurrent: Option<u32>,
    /// Serves only when the other routes are full or failing.
    pub overflow: bool,
    /// What the operator pays; `None` counts as free.
    pub cost: Option<Prices>,
    /// The engine keeps each workspace's prefix cache apart.
    pub salted: bool,
    /// Whether it may be sent trial requests. If not, a client's request is its trial.
    pub trials: bool,
}

impl RouteSpec {
    pub fn new(name: impl Into<Arc<str>>, capability: Capability) -> Self {
        Self {
            name: name.into(),
            capability,
            max_concurrent: None,
            overflow: false,
            cost: None,
            salted: false,
            trials: true,
        }
    }
}

/// What the learner last published.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Snapshot {
    pub spec: RouteSpec,
    /// Excluded or drained: it gets nothing, whatever the state of the others.
    pub closed: bool,
    pub shunned_by: Workspaces,
    pub error_rate: f32,
    /// Those whose errors make up `error_rate`.
    pub errors_of: Workspaces,
    pub acquaintance: SampleState,
    pub pressure: Pressure,
    pub forecast: Forecast,
    pub cache: Cache,
}

/// How well a route's speed is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SampleState {
    New,
    Stale,
    Current,
}

/// What the engine's metrics add to our own counts; all zero without fresh ones.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pressure {
    /// Requests there that are not ours.
    pub foreign: u32,
    pub waiting: u32,
    /// How many requests it runs before it queues them, once that has been seen.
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

/// Microseconds since the learner was made: an `Instant` that fits an atomic.
pub(super) type Micros = u64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Epoch(pub Instant);

impl Epoch {
    pub fn micros(self, at: Instant) -> Micros {
        micros(at.saturating_duration_since(self.0))
    }

    pub fn instant(self, at: Micros) -> Instant {
        self.0 + Duration::from_micros(at)
    }
}

pub(super) const fn micros(span: Duration) -> Micros {
    span.as_secs() * 1_000_000 + span.subsec_micros() as u64
}

pub(super) fn seconds(span: Micros) -> f32 {
    span as f32 / 1e6
}

pub(super) struct Route {
    pub tag: Tag,
    pub snapshot: ArcSwap<Snapshot>,
    pub strikes: Strikes,
    pub backlog: Backlog,
    pub totals: Totals<AtomicU64>,
    in_flight: AtomicU32,
    /// The prompt tokens that it has been sent, wrapping.
    tokens_sent: AtomicU32,
    cooling_until: AtomicU64,
    doubted_until: AtomicU64,
    last_token: AtomicU64,
    last_health_answer: AtomicU64,
}

impl Route {
    const COOLING_DEFAULT: Duration = Duration::from_millis(500);
    const COOLING_MIN: Duration = Duration::from_millis(50);
    const COOLING_MAX: Duration = Duration::from_secs(600);
    /// A silence is held against a route for this many times its length.
    const DOUBT_FACTOR: u64 = 10;
    const DOUBT_MAX: Micros = 30_000_000;
    /// Tokens are noted no more often, so that shards rarely write to the same cache line.
    const TOKEN_RESOLUTION: Micros = 10_000;

    pub fn new(now: Micros, tag: Tag, snapshot: Snapshot) -> Self {
        Self {
            tag,
            snapshot: ArcSwap::from_pointee(snapshot),
            strikes: Strikes::default(),
            backlog: Backlog::default(),
            totals: Totals::default(),
            in_flight: AtomicU32::new(0),
            tokens_sent: AtomicU32::new(0),
            cooling_until: AtomicU64::new(0),
            doubted_until: AtomicU64::new(0),
            last_token: AtomicU64::new(0),
            last_health_answer: AtomicU64::new(now),
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(SeqCst)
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

    pub fn cool(&self, now: Micros, retry_after: Option<Duration>) {
        let pause = retry_after.unwrap_or(Self::COOLING_DEFAULT);
        let pause = pause.clamp(Self::COOLING_MIN, Self::COOLING_MAX);
        self.cooling_until.fetch_max(now + micros(pause), Relaxed);
    }

    pub fn cooling_until(&self, now: Micros) -> Option<Micros> {
        Some(self.cooling_until.load(Relaxed)).filter(|&until| until > now)
    }

    /// Notes a lost race. If nobody had a token meanwhile, the whole route may be hanging.
    pub fn note_silence(&self, now: Micros, since: Micros) {
        if self.last_token.load(Relaxed) <= since {
            let doubt = now.saturating_sub(since) * Self::DOUBT_FACTOR;
            let until = now + doubt.min(Self::DOUBT_MAX);
            self.doubted_until.fetch_max(until, Relaxed);
        }
    }

    /// The seconds that an unexplained silence adds to a prediction. They fade.
    pub fn doubt(&self, now: Micros) -> f32 {
        seconds(self.doubted_until.load(Relaxed).saturating_sub(now) / Self::DOUBT_FACTOR)
    }

    pub fn note_token(&self, now: Micros) {
        if now >= self.last_token.load(Relaxed) + Self::TOKEN_RESOLUTION {
            self.last_token.store(now, Relaxed);
            self.doubted_until.store(0, Relaxed);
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
pub(super) struct Backlog {
    /// Their predicted prefill times, summed.
    work: AtomicU64,
    /// When the engine can have begun on the oldest.
    since: AtomicU64,
}

impl Backlog {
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

    /// The seconds of work left, negative once it is overdue; `None` if there is none.
    pub fn left(&self, now: Micros) -> Option<f32> {
        let work = self.work.load(Relaxed);
        let elapsed = now.saturating_sub(self.since.load(Relaxed));
        (work > 0).then(|| seconds(work) - seconds(elapsed))
    }
}
