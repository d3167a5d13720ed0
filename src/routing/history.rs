//! All that the learner knows of one route.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::CacheModel;
use super::capacity::{Asker, RouteAllowance};
use super::counters::{RouteCounters, SampleState, Snapshot};
use super::health::{RouteHealth, STRIKES_MAX, TRIAL_WAIT_MAX, Workspaces};
use super::id::RouteId;
use super::idleness::Idleness;
use super::oddity::OddityDetector;
use super::pace::{Pace, PaceLearner};
use super::predictor::Predictor;
use super::prefill::PrefillSpeed;
use super::pressure::Pressure;
use super::recent::{RecentSamples, RecentSpeed};
use super::report::{FinishedAttempt, Observation};
use super::route::{RouteCore, RouteSpec};
use super::shared::ModelNumber;
use super::status::{Load, RouteState, RouteStatus};
use super::time::{Epoch, seconds};
use crate::canonical::Fault;

const LOAD_AGE_MAX: Duration = Duration::from_secs(3);
/// A new or recovered route is given traffic until it has had this many attempts.
const SAMPLES_MIN: u32 = 3;
const SAMPLE_AGE_MAX: Duration = Duration::from_secs(10);
/// A route counts as in use for this long after an attempt.
const USE_MEMORY: Duration = Duration::from_secs(3);
/// The trials that requests ask for are at least this far apart.
const TRIAL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct RouteHistory {
    pub model: ModelNumber,
    /// The route's newest version.
    pub core: RouteCore,
    pub health: RouteHealth,
    /// Why the last health check failed, if it did.
    pub health_check_error: Option<String>,
    /// The engine has answered a health check at some time.
    pub has_answered: bool,
    pub is_draining: bool,
    pub oddities: OddityDetector,
    epoch: Epoch,
    invalid_outputs_taken: u64,
    predictor: Predictor,
    prefill_speed: PrefillSpeed,
    /// The races that the route has lost in silence since its last first token.
    silent_losses: u32,
    pace: PaceLearner,
    last_trial: Option<Trial>,
    idleness: Idleness,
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
struct Trial {
    began: Instant,
    is_running: bool,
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
            is_draining: false,
            error_rate: 0.0,
            errors_of: Workspaces::NONE,
            sample_state: SampleState::New,
            pressure: Pressure::default(),
            forecast: predictor.forecast,
            prefill_speed: PrefillSpeed::PRIOR,
            pace: Pace::PRIOR,
            cache: CacheModel::new(),
        };
        Self {
            model,
            core: RouteCore {
                spec: Arc::new(spec),
                counters: Arc::new(RouteCounters::new(epoch.micros(now), id, snapshot)),
                neighbours: Default::default(),
            },
            health: RouteHealth::new(now),
            health_check_error: None,
            has_answered: false,
            is_draining: false,
            oddities: OddityDetector::default(),
            epoch,
            invalid_outputs_taken: 0,
            predictor,
            prefill_speed: PrefillSpeed::PRIOR,
            silent_losses: 0,
            pace: PaceLearner::new(now),
            last_trial: None,
            idleness: Idleness::default(),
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
                self.prefill_speed.learn(&workload, took);
                self.silent_losses = 0;
                self.note_sample(now);
                let error = (predicted - took).abs() / took.max(seconds(1));
                self.prediction_error.record(error);
                self.speed.ttft_ms.record(took * 1e3);
                model_speed.ttft_ms.record(took * 1e3);
            }
            Observation::Lost {
                workload,
                waited,
                was_silent,
            } => {
                self.silent_losses = self.silent_losses.saturating_add(was_silent.into());
                // Each loss to a hang lasts a little longer than the window, and would widen it.
                if !was_silent || self.silent_losses <= STRIKES_MAX {
                    self.predictor.learn_at_least(now, &workload, waited);
                }
                self.note_sample(now);
            }
            Observation::Flowing { token_seconds } => self.learn_speed(now, token_seconds),
            Observation::Doubted => self.note_sample(now),
            Observation::Finished(finish) => self.learn_from_reply(now, &finish, model_speed),
            Observation::Failed { workspace, fault } => {
                self.health.note_error(workspace, fault);
                self.note_sample(now);
            }
        }
    }

    fn learn_from_reply(
        &mut self,
        now: Instant,
        finish: &FinishedAttempt,
        model_speed: &mut RecentSpeed,
    ) {
        let strikes = &self.core.counters.strikes;
        self.health.note_success(now, finish.started, strikes);
        if let Some(share) = finish.cached_share {
            self.cache.learn(&finish.cache_estimate, share);
        }
        // Some engines leave the figure out when it is 0.
        let reported = Some(finish.cached_share.is_some());
        self.reports_cached_tokens = self.reports_cached_tokens.max(reported);
        if let Some(gap) = finish.longest_gap {
            self.pace.learn_gap(finish.workspace, gap);
        }
        if let Some(tokens) = finish.reply_tokens {
            self.pace.learn_length(tokens);
            self.oddities.observe_reply(now, tokens, finish.traits);
        }
        if let Some(token_seconds) = finish.token_seconds {
            self.learn_speed(now, token_seconds);
        }
        if let Some(rate) = finish.tokens_per_second {
            self.speed.tokens_per_second.record(rate);
            model_speed.tokens_per_second.record(rate);
        }
    }

    fn learn_speed(&mut self, now: Instant, token_seconds: f32) {
        self.pace.learn_speed(now, token_seconds);
        self.oddities.observe_speed(now, token_seconds);
    }

    pub fn observe_load(&mut self, now: Instant, mut load: Load) {
        let kv_usage = load.kv_usage.filter(|usage| usage.is_finite());
        load.kv_usage = kv_usage.map(|usage| usage.clamp(0.0, 1.0));
        let (waiting, running) = (load.waiting.unwrap_or(0), load.running.unwrap_or(0));
        if running > 0 && (waiting > 0 || self.slots.is_some()) {
            self.slots = self.slots.max(Some(running));
        }
        let present = waiting.saturating_add(running);
        let in_flight = self.core.counters.in_flight();
        if present >= in_flight.max(1) {
            (self.core.counters.listed_at).store(self.epoch.micros(now), Relaxed);
        }
        if let Some(idle_since) = self.idleness.observe(now, load) {
            let forgotten_before = &self.core.counters.forgotten_before;
            forgotten_before.store(self.epoch.micros(idle_since), Relaxed);
        }
        self.reading = Some(LoadReading {
            at: now,
            load,
            foreign: present.saturating_sub(in_flight),
        });
    }

    pub fn observe_alive(&mut self, now: Instant) {
        self.core
            .counters
            .note_health_answer(self.epoch.micros(now));
        self.health.note_health_answer(now);
        self.health_check_error = None;
        (self.has_answered, self.is_draining) = (true, false);
    }

    pub fn take_invalid_outputs(&mut self) -> u64 {
        let total = self.core.counters.totals.invalid_outputs.load(Relaxed);
        total - std::mem::replace(&mut self.invalid_outputs_taken, total)
    }

    /// Whether a trial request should start now.
    pub fn take_trial(&mut self, now: Instant) -> bool {
        let capacity = &self.core.counters.capacity;
        if !self.core.spec.takes_trials() || capacity.pauses_trials(self.epoch.micros(now)) {
            return false;
        }
        let is_spaced = self.last_trial.is_none_or(|trial| match trial.is_running {
            true => now >= trial.began + TRIAL_WAIT_MAX,
            false => now >= trial.began + TRIAL_INTERVAL,
        });
        let is_wanted = is_spaced && self.core.counters.trials.is_wanted();
        let is_due = self.health.take_trial(now) || is_wanted;
        if is_due {
            let (began, is_running) = (now, true);
            self.last_trial = Some(Trial { began, is_running });
        }
        is_due
    }

    pub fn end_trial(&mut self, now: Instant, result: Result<(), Fault>) {
        let (counters, at) = (&self.core.counters, self.epoch.micros(now));
        let began = self.last_trial.as_mut().map_or(at, |trial| {
            trial.is_running = false;
            self.epoch.micros(trial.began)
        });
        match result {
            Ok(()) => {
                counters.note_token(at);
                counters.capacity.lift_pause(at);
                counters.trials.note_result(began, true);
            }
            Err(Fault::Busy { retry_after }) => {
                let pause = retry_after.or(Some(TRIAL_INTERVAL));
                (counters.capacity).note_refusal(at, None, counters.in_flight(), pause);
            }
            Err(_) => counters.trials.note_result(began, false),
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
            is_draining: self.is_draining,
            error_rate: self.health.error_rate,
            errors_of: self.health.errors_of,
            sample_state: match self.samples {
                ..SAMPLES_MIN => SampleState::New,
                _ if now > self.last_sample + SAMPLE_AGE_MAX => SampleState::Stale,
                _ => SampleState::Current,
            },
            pressure: pressure.unwrap_or_default(),
            forecast: self.predictor.forecast,
            prefill_speed: self.prefill_speed,
            pace: self.pace.pace,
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
        let allowance = self.allowance(now, Asker::Anyone);
        let is_full = |max| self.core.counters.in_flight() >= max;
        waiting > Some(0)
            || allowance.limit.is_some_and(is_full)
            || allowance.paused_until.is_some()
    }

    pub fn is_in_use(&self, now: Instant) -> bool {
        self.core.counters.in_flight() > 0
            || self.samples > 0 && now < self.last_sample + USE_MEMORY
    }

    fn allowance(&self, now: Instant, asker: Asker) -> RouteAllowance {
        let (at, configured) = (self.epoch.micros(now), self.core.room());
        self.core.counters.allowance(at, asker, configured)
    }

    fn state(&self, now: Instant) -> (RouteState, String) {
        let (at, in_flight) = (self.epoch.micros(now), self.core.counters.in_flight());
        let allowance = self.allowance(now, Asker::Anyone);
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
        } else if self.core.spec.joining && !self.is_draining {
            let reason = failed_check.unwrap_or_else(|| "serves once it has been probed".into());
            (RouteState::Joining, reason)
        } else if self.is_draining {
            let reason = format!("the engine says that it is not ready; {in_flight} in flight");
            (RouteState::Drained, reason)
        } else if self.health.avoided_by() != Workspaces::NONE {
            let reason = format!("for one workspace: {}", self.last_fault());
            (RouteState::Suspected, failed_check.unwrap_or(reason))
        } else if self.health.awaits_trial() {
            let reason = failed_check.unwrap_or_else(|| "missed a health check".into());
            (RouteState::Suspected, reason)
        } else if self.health.is_unproven() {
            let reason = format!("has served nothing since it failed: {}", self.last_fault());
            (RouteState::Suspected, failed_check.unwrap_or(reason))
        } else if self.core.spec.unchecked && failed_check.is_none() {
            let reason = "serves only if no other route can, until it has been verified";
            (RouteState::Checking, reason.into())
        } else if let Some(until) = allowance.paused_until {
            let reason = format!("at capacity; left alone for {:.1} s", seconds(until - at));
            (RouteState::Cooling, reason)
        } else if let Some(limit) = allowance.limit.filter(|&limit| in_flight >= limit) {
            let reason = match Some(limit) == self.core.room() {
                true => "at max_concurrent".into(),
                false => format!("the engine takes no more than {limit} at once"),
            };
            (RouteState::Full, reason)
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
        match (
            self.health.last_fault,
            self.core.counters.error_status.load(Relaxed),
        ) {
            (Some(Fault::Broken), status @ 400..) => format!("the engine answered HTTP {status}"),
            (Some(fault), _) => fault.to_string(),
            (None, _) => "requests failed".into(),
        }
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
