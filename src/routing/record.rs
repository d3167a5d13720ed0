//! All that the learner knows of one route.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::Cache;
use super::health::{Health, Workspaces};
use super::predictor::Predictor;
use super::recent::{Pace, Recent};
use super::report::Observation;
use super::route::{Epoch, Pressure, Route, RouteSpec, SampleState, Snapshot, Tag, seconds};
use super::status::{Load, RouteState, RouteStatus};

const LOAD_AGE_MAX: Duration = Duration::from_secs(3);
/// A new or recovered route is given traffic until it has had this many attempts.
const SAMPLES_MIN: u32 = 3;
const SAMPLE_AGE_MAX: Duration = Duration::from_secs(10);

pub(super) struct Record {
    pub model: Arc<str>,
    pub route: Arc<Route>,
    pub spec: RouteSpec,
    pub health: Health,
    /// With the reason.
    pub excluded: Option<String>,
    pub drained: bool,
    pub invalid_outputs_taken: u64,
    predictor: Predictor,
    cache: Cache,
    samples: u32,
    last_sample: Instant,
    poll: Option<Poll>,
    /// The most requests that the engine has run at once, if it has ever queued one.
    slots: Option<u32>,
    pace: Pace,
    prediction_error: Recent,
    reports_cached_tokens: Option<bool>,
}

#[derive(Clone, Copy)]
struct Poll {
    at: Instant,
    load: Load,
    foreign: u32,
}

impl Record {
    pub fn new(now: Instant, epoch: Epoch, tag: Tag, model: Arc<str>, spec: RouteSpec) -> Self {
        let predictor = Predictor::new(now);
        let snapshot = Snapshot {
            spec: spec.clone(),
            closed: false,
            shunned_by: Workspaces::NONE,
            error_rate: 0.0,
            errors_of: Workspaces::NONE,
            acquaintance: SampleState::New,
            pressure: Pressure::default(),
            forecast: predictor.forecast,
            cache: Cache::new(),
        };
        Self {
            model,
            route: Arc::new(Route::new(epoch.micros(now), tag, snapshot)),
            spec,
            health: Health::new(now),
            excluded: None,
            drained: false,
            invalid_outputs_taken: 0,
            predictor,
            cache: Cache::new(),
            samples: 0,
            last_sample: now,
            poll: None,
            slots: None,
            pace: Pace::new(now),
            prediction_error: Recent::new(now),
            reports_cached_tokens: None,
        }
    }

    pub fn learn(&mut self, now: Instant, news: Observation, model_pace: &mut Pace) {
        match news {
            Observation::FirstToken {
                job,
                predicted,
                took,
            } => {
                self.predictor.learn(now, &job, took);
                self.note_sample(now);
                let error = (predicted - took).abs() / took.max(seconds(1));
                self.prediction_error.record(error);
                self.pace.ttft_ms.record(took * 1e3);
                model_pace.ttft_ms.record(took * 1e3);
            }
            Observation::Outrun { job, waited } => {
                self.predictor.learn_at_least(now, &job, waited);
                self.note_sample(now);
            }
            Observation::Finished(finish) => {
                let strikes = &self.route.strikes;
                self.health.note_success(now, finish.started, strikes);
                if let Some(share) = finish.cached_share {
                    self.cache.learn(&finish.prospect, share);
                }
                // Some engines leave the figure out when it is 0.
                let reported = Some(finish.cached_share.is_some());
                self.reports_cached_tokens = self.reports_cached_tokens.max(reported);
                if let Some(gap) = finish.longest_gap {
                    self.predictor.learn_gap(gap);
                }
                if let Some(speed) = finish.tokens_per_second {
                    self.pace.tokens_per_second.record(speed);
                    model_pace.tokens_per_second.record(speed);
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
        self.poll = Some(Poll {
            at: now,
            load,
            foreign: present.saturating_sub(self.route.in_flight()),
        });
    }

    pub fn tick(&mut self, now: Instant, elapsed: Duration) {
        let (strikes, trials) = (&self.route.strikes, self.spec.trials);
        self.cache.age(elapsed);
        self.health.review(now, elapsed, strikes, trials);
        self.pace.age(now);
        self.prediction_error.age(now);
        self.publish(now);
    }

    pub fn publish(&mut self, now: Instant) {
        let was_ejected = self.route.snapshot.load().shunned_by == Workspaces::ALL;
        let (model, route) = (&*self.model, &*self.spec.name);
        if self.health.is_ejected() && !was_ejected {
            self.route.totals.ejections.fetch_add(1, Relaxed);
            tracing::warn!(model, route, reason = self.last_fault(), "route ejected");
        } else if was_ejected && !self.health.is_ejected() {
            self.samples = 0;
            tracing::info!(model, route, "route readmitted");
        }
        let pressure = self.fresh_poll(now).map(|poll| Pressure {
            foreign: poll.foreign,
            waiting: poll.load.waiting.unwrap_or(0),
            slots: self.slots,
            kv_usage: poll.load.kv_usage.unwrap_or(0.0),
        });
        let snapshot = Snapshot {
            spec: self.spec.clone(),
            closed: self.drained || self.excluded.is_some(),
            shunned_by: self.health.shunned_by(),
            error_rate: self.health.error_rate,
            errors_of: self.health.errors_of,
            acquaintance: match self.samples {
                ..SAMPLES_MIN => SampleState::New,
                _ if now > self.last_sample + SAMPLE_AGE_MAX => SampleState::Stale,
                _ => SampleState::Current,
            },
            pressure: pressure.unwrap_or_default(),
            forecast: self.predictor.forecast,
            cache: self.cache,
        };
        // A store has to visit every thread, and an idle route has nothing new to say.
        if **self.route.snapshot.load() != snapshot {
            self.route.snapshot.store(Arc::new(snapshot));
        }
    }

    pub fn status(&self, now: Instant, epoch: Epoch) -> RouteStatus {
        let (state, reason) = self.state(now, epoch);
        RouteStatus {
            model: self.model.to_string(),
            route: self.spec.name.to_string(),
            state,
            reason,
            overflow: self.spec.overflow,
            in_flight: self.route.in_flight(),
            max_concurrent: self.spec.max_concurrent,
            load: self.fresh_poll(now).map(|poll| poll.load),
            error_rate: self.health.error_rate.into(),
            ttft_ms: self.pace.ttft_ms.quantiles(),
            tokens_per_second: self.pace.tokens_per_second.quantiles(),
            prediction_error: self.prediction_error.quantiles(),
            reports_cached_tokens: self.reports_cached_tokens,
            totals: self.route.totals.read(|total| total.load(Relaxed)),
        }
    }

    pub fn is_busy(&self, now: Instant, epoch: Epoch) -> bool {
        let waiting = self.fresh_poll(now).and_then(|poll| poll.load.waiting);
        let is_full = |max| self.route.in_flight() >= max;
        waiting > Some(0)
            || self.spec.max_concurrent.is_some_and(is_full)
            || self.route.cooling_until(epoch.micros(now)).is_some()
    }

    fn state(&self, now: Instant, epoch: Epoch) -> (RouteState, String) {
        let (at, in_flight) = (epoch.micros(now), self.route.in_flight());
        if let Some(reason) = &self.excluded {
            (RouteState::Excluded, reason.clone())
        } else if self.drained {
            let reason = format!("takes no new requests; {in_flight} in flight");
            (RouteState::Drained, reason)
        } else if self.health.is_ejected() {
            (RouteState::Ejected, self.last_fault())
        } else if self.health.shunned_by() != Workspaces::NONE {
            let reason = format!("for one workspace: {}", self.last_fault());
            (RouteState::Suspected, reason)
        } else if self.health.is_in_doubt() {
            (RouteState::Suspected, "missed a health check".into())
        } else if let Some(until) = self.route.cooling_until(at) {
            let reason = format!("at capacity; left alone for {:.1} s", seconds(until - at));
            (RouteState::Cooling, reason)
        } else if self.spec.max_concurrent.is_some_and(|max| in_flight >= max) {
            (RouteState::Full, "at max_concurrent".into())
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

    fn fresh_poll(&self, now: Instant) -> Option<Poll> {
        self.poll.filter(|poll| now <= poll.at + LOAD_AGE_MAX)
    }
}
