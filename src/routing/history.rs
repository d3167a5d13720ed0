//! All that the learner knows of one route.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::CacheModel;
use super::counters::{RouteCounters, SampleState, Snapshot};
use super::health::{RouteHealth, Workspaces};
use super::id::RouteId;
use super::predictor::Predictor;
use super::pressure::Pressure;
use super::recent::{RecentSamples, RecentSpeed};
use super::report::Observation;
use super::route::{RouteCore, RouteSpec};
use super::shared::ModelNumber;
use super::status::{Load, RouteState, RouteStatus};
use super::time::{Epoch, seconds};
use crate::canonical::Fault;

const LOAD_AGE_MAX: Duration = Duration::from_secs(3);
/// A new or recovered route is given traffic until it has had this many attempts.
const SAMPLES_MIN: u32 = 3;
const SAMPLE_AGE_MAX: Duration = Duration::from_secs(10);

pub(super) struct RouteHistory {
    pub model: ModelNumber,
    /// The route's newest version.
    pub core: RouteCore,
    pub health: RouteHealth,
    /// Why the last health check failed, if it did.
    pub health_check_error: Option<String>,
    epoch: Epoch,
    invalid_outputs_taken: u64,
    predictor: Predictor,
    cache: CacheModel,
    samples: u32,
    last_sample: Instant,
    reading: Option<LoadReading>,
    /// The most requests that the engine has run at once, if it has ever queued one.
    slots: Option<u32>,
    speed: RecentSpeed,
    prediction_error: RecentSamples,
    reports_cached_tokens: Option<bool>,
}

#[derive(Clone, Copy)]
struct LoadReading {
    at: Instant,
    load: Load,
    foreign: u32,
}

impl RouteHistory {
    pub fn new(
        now: Instant,
        epoch: Epoch,
        id: RouteId,
        model: ModelNumber,
        spec: RouteSpec,
    ) -> Self {
        let predictor = Predictor::new(now);
        let snapshot = Snapshot {
            max_concurrent: spec.max_concurrent,
            avoided_by: Workspaces::NONE,
            error_rate: 0.0,
            errors_of: Workspaces::NONE,
            sample_state: SampleState::New,
            pressure: Pressure::default(),
            forecast: predictor.forecast,
            cache: CacheModel::new(),
        };
        Self {
            model,
            core: RouteCore {
                spec: Arc::new(spec),
                counters: Arc::new(RouteCounters::new(epoch.micros(now), id, snapshot)),
            },
            health: RouteHealth::new(now),
            health_check_error: None,
            epoch,
            invalid_outputs_taken: 0,
            predictor,
            cache: CacheModel::new(),
            samples: 0,
            last_sample: now,
            reading: None,
            slots: None,
            speed: RecentSpeed::new(now),
            prediction_error: RecentSamples::new(now),
            reports_cached_tokens: None,
        }
    }

    pub fn set_spec(&mut self, now: Instant, spec: RouteSpec) {
        self.core.spec = Arc::new(spec);
        self.publish(now);
    }

    pub fn learn(&mut self, now: Instant, observation: Observation, model_speed: &mut RecentSpeed) {
        match observation {
            Observation::FirstToken {
                workload,
                predicted,
                took,
            } => {
                self.predictor.learn(now, &workload, took);
                self.note_sample(now);
                let error = (predicted - took).abs() / took.max(seconds(1));
                self.prediction_error.record(error);
                self.speed.ttft_ms.record(took * 1e3);
                model_speed.ttft_ms.record(took * 1e3);
            }
            Observation::Lost { workload, waited } => {
                self.predictor.learn_at_least(now, &workload, waited);
                self.note_sample(now);
            }
            Observation::Finished(finish) => {
                let strikes = &self.core.counters.strikes;
                self.health.note_success(now, finish.started, strikes);
                if let Some(share) = finish.cached_share {
                    self.cache.learn(&finish.cache_estimate, share);
                }
                // Some engines leave the figure out when it is 0.
                let reported = Some(finish.cached_share.is_some());
                self.reports_cached_tokens = self.reports_cached_tokens.max(reported);
                if let Some(gap) = finish.longest_gap {
                    self.predictor.learn_gap(gap);
                }
                if let Some(rate) = finish.tokens_per_second {
                    self.speed.tokens_per_second.record(rate);
                    model_speed.tokens_per_second.record(rate);
                }
            }
            Observation::Failed { workspace, fault } => {
                self.health.note_error(workspace, fault);
                self.note_sample(now);
            }
        }
    }

    pub fn observe_load(&mut self, now: Instant, mut load: Load) {
        let kv_usage = load.kv_usage.filter(|usage| usage.is_finite());
        load.kv_usage = kv_usage.map(|usage| usage.clamp(0.0, 1.0));
        let (waiting, running) = (load.waiting.unwrap_or(0), load.running.unwrap_or(0));
        if running > 0 && (waiting > 0 || self.slots.is_some()) {
            self.slots = self.slots.max(Some(running));
        }
        let present = waiting.saturating_add(running);
        self.reading = Some(LoadReading {
            at: now,
            load,
            foreign: present.saturating_sub(self.core.counters.in_flight()),
        });
    }

    pub fn observe_alive(&mut self, now: Instant) {
        self.core
            .counters
            .note_health_answer(self.epoch.micros(now));
        self.health.note_health_answer(now);
        self.health_check_error = None;
    }

    pub fn take_invalid_outputs(&mut self) -> u64 {
        let total = self.core.counters.totals.invalid_outputs.load(Relaxed);
        total - std::mem::replace(&mut self.invalid_outputs_taken, total)
    }

    /// Whether a trial request should start now.
    pub fn take_trial(&mut self, now: Instant) -> bool {
        let is_allowed = self.core.spec.trials && !self.core.spec.drained;
        is_allowed && !self.is_cooling(now) && self.health.take_trial(now)
    }

    pub fn end_trial(&mut self, now: Instant, result: Result<(), Fault>) {
        let (counters, at) = (&self.core.counters, self.epoch.micros(now));
        match result {
            Ok(()) => counters.note_token(at),
            Err(Fault::Busy { retry_after }) => counters.cool(at, retry_after),
            Err(_) => {}
        }
        self.health.end_trial(now, result, &counters.strikes);
    }

    pub fn tick(&mut self, now: Instant, elapsed: Duration) {
        let (strikes, trials) = (&self.core.counters.strikes, self.core.spec.trials);
        self.cache.age(elapsed);
        self.health.review(now, elapsed, strikes, trials);
        self.speed.age(now);
        self.prediction_error.age(now);
        self.publish(now);
    }

    pub fn publish(&mut self, now: Instant) {
        let was_ejected = self.core.counters.snapshot.load().avoided_by == Workspaces::ALL;
        let (model, route) = (&*self.core.spec.model, &*self.core.spec.name);
        if self.health.is_ejected() && !was_ejected {
            self.core.counters.totals.ejections.fetch_add(1, Relaxed);
            tracing::warn!(model, route, reason = self.last_fault(), "route ejected");
        } else if was_ejected && !self.health.is_ejected() {
            self.samples = 0;
            tracing::info!(model, route, "route readmitted");
        }
        let pressure = self.fresh_reading(now).map(|reading| Pressure {
            foreign: reading.foreign,
            waiting: reading.load.waiting.unwrap_or(0),
            slots: self.slots,
            kv_usage: reading.load.kv_usage.unwrap_or(0.0),
        });
        let snapshot = Snapshot {
            max_concurrent: self.core.spec.max_concurrent,
            avoided_by: self.health.avoided_by(),
            error_rate: self.health.error_rate,
            errors_of: self.health.errors_of,
            sample_state: match self.samples {
                ..SAMPLES_MIN => SampleState::New,
                _ if now > self.last_sample + SAMPLE_AGE_MAX => SampleState::Stale,
                _ => SampleState::Current,
            },
            pressure: pressure.unwrap_or_default(),
            forecast: self.predictor.forecast,
            cache: self.cache,
        };
        // Storing a snapshot touches every thread, so an unchanged one is not stored.
        if **self.core.counters.snapshot.load() != snapshot {
            self.core.counters.snapshot.store(Arc::new(snapshot));
        }
    }

    pub fn status(&self, now: Instant) -> RouteStatus {
        let (state, reason) = self.state(now);
        RouteStatus {
            model: self.core.spec.model.to_string(),
            route: self.core.spec.name.to_string(),
            state,
            reason,
            overflow: self.core.spec.overflow,
            in_flight: self.core.counters.in_flight(),
            max_concurrent: self.core.spec.max_concurrent,
            load: self.fresh_reading(now).map(|reading| reading.load),
            error_rate: self.health.error_rate.into(),
            ttft_ms: self.speed.ttft_ms.quantiles(),
            tokens_per_second: self.speed.tokens_per_second.quantiles(),
            prediction_error: self.prediction_error.quantiles(),
            reports_cached_tokens: self.reports_cached_tokens,
            totals: self.core.counters.totals.read(|total| total.load(Relaxed)),
        }
    }

    pub fn is_busy(&self, now: Instant) -> bool {
        let waiting = self
            .fresh_reading(now)
            .and_then(|reading| reading.load.waiting);
        let is_full = |max| self.core.counters.in_flight() >= max;
        waiting > Some(0)
            || self.core.spec.max_concurrent.is_some_and(is_full)
            || self.is_cooling(now)
    }

    fn is_cooling(&self, now: Instant) -> bool {
        self.core
            .counters
            .cooling_until(self.epoch.micros(now))
            .is_some()
    }

    fn state(&self, now: Instant) -> (RouteState, String) {
        let (at, in_flight) = (self.epoch.micros(now), self.core.counters.in_flight());
        let check_error = self.health_check_error.as_ref();
        let failed_check = check_error.map(|error| format!("health check: {error}"));
        if let Some(reason) = &self.core.spec.excluded {
            (RouteState::Excluded, reason.clone())
        } else if self.core.spec.drained {
            let reason = format!("takes no new requests; {in_flight} in flight");
            (RouteState::Drained, reason)
        } else if self.health.is_ejected() {
            let reason = failed_check.unwrap_or_else(|| self.last_fault());
            (RouteState::Ejected, reason)
        } else if self.health.avoided_by() != Workspaces::NONE {
            let reason = format!("for one workspace: {}", self.last_fault());
            (RouteState::Suspected, failed_check.unwrap_or(reason))
        } else if self.health.awaits_trial() {
            let reason = failed_check.unwrap_or_else(|| "missed a health check".into());
            (RouteState::Suspected, reason)
        } else if self.core.spec.unchecked && failed_check.is_none() {
            let reason = "serves only if no other route can, until it has been verified";
            (RouteState::Checking, reason.into())
        } else if let Some(until) = self.core.counters.cooling_until(at) {
            let reason = format!("at capacity; left alone for {:.1} s", seconds(until - at));
            (RouteState::Cooling, reason)
        } else if self
            .core
            .spec
            .max_concurrent
            .is_some_and(|max| in_flight >= max)
        {
            (RouteState::Full, "at max_concurrent".into())
        } else if let Some(reason) = failed_check {
            (RouteState::Suspected, reason)
        } else if self.samples < SAMPLES_MIN {
            let reason = format!("{} of {SAMPLES_MIN} requests measured", self.samples);
            (RouteState::Measuring, reason)
        } else {
            (RouteState::Healthy, String::new())
        }
    }

    fn last_fault(&self) -> String {
        let fault = self.health.last_fault;
        fault.map_or_else(|| "requests failed".into(), |fault| fault.to_string())
    }

    fn note_sample(&mut self, now: Instant) {
        self.samples = self.samples.saturating_add(1);
        self.last_sample = now;
    }

    fn fresh_reading(&self, now: Instant) -> Option<LoadReading> {
        self.reading
            .filter(|reading| now <= reading.at + LOAD_AGE_MAX)
    }
}
