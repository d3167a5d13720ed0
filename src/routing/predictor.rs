//! Predicts a route's first-token time, and learns it from its traffic.
//!
//! The time is a sum of terms, each a measure of the workload times a rate. A Kalman filter tracks
//! the rates' logarithms, so they stay positive and an error counts by its ratio.

use std::array;
use std::time::{Duration, Instant};

use super::pressure::Pressure;

const TERMS: usize = 8;
const FIXED: usize = 0;
const PROMPT: usize = 1;
const UNCACHED: usize = 2;
const ATTENTION: usize = 3;
const BACKLOG: usize = 4;
const QUEUED: usize = 5;
const RUNNING: usize = 6;
const KV: usize = 7;

/// The seconds that one unit of each term takes on a mid-sized GPU.
const PRIOR_RATES: Terms = [0.05, 1e-6, 1e-4, 1e-9, 1.0, 0.25, 1e-3, 0.05];
/// How far, in natural logarithms, a rate may move from its prior.
const RATE_RANGE: f32 = 8.0;
const OWN_VARIANCE: f32 = 0.7;
/// The terms share this variance, since a route that is slow in one respect is likely slow in the
/// others.
const COMMON_VARIANCE: f32 = 0.7;
const DRIFT_PER_SAMPLE: f32 = 5e-4;
const NOISE_PRIOR: f32 = 0.1;
const NOISE_MIN: f32 = 0.01;
const NOISE_WEIGHT: f32 = 0.03;
/// A sample counts as at most this many standard deviations off.
const SURPRISE_DEVIATIONS: f32 = 2.0;
/// So many surprises in a row, all to one side, mean that the route has changed.
const SURPRISES_MAX: i32 = 3;
/// After this long without a sample, the next one is believed as a new route's would be.
const MEMORY: Duration = Duration::from_secs(60);
const SECONDS_MIN: f32 = 1e-3;
const SECONDS_MAX: f32 = 3600.0;

const WINDOW_MIN: f32 = 0.25;
const WINDOW_DEVIATIONS: f32 = 2.5;
const WINDOW_RATIO_MIN: f32 = 1.5;
const WINDOW_RATIO_MAX: f32 = 4.0;

type Terms = [f32; TERMS];

/// One attempt's work, and what stands before it on a route.
#[derive(Clone, Copy, Debug)]
pub(super) struct Workload {
    pub prompt_tokens: f32,
    pub cached_tokens: f32,
    backlog_seconds: f32,
    queued: f32,
    running: f32,
    kv_pressure: f32,
}

impl Workload {
    const KV_RELAXED: f32 = 0.8;

    pub fn new(prompt_tokens: u32, backlog: f32, in_flight: u32, pressure: &Pressure) -> Self {
        let kv_usage = pressure.kv_usage;
        Self {
            prompt_tokens: prompt_tokens as f32,
            cached_tokens: 0.0,
            backlog_seconds: backlog,
            queued: pressure.queued(in_flight) as f32,
            running: in_flight as f32 + pressure.foreign as f32,
            kv_pressure: (kv_usage - Self::KV_RELAXED).max(0.0) / (1.01 - kv_usage),
        }
    }

    pub fn with_cached(self, cached_tokens: f32) -> Self {
        Self {
            cached_tokens,
            ..self
        }
    }

    pub fn has_no_queue(&self) -> bool {
        self.queued == 0.0
    }

    fn measures(&self) -> Terms {
        let uncached = (self.prompt_tokens - self.cached_tokens).max(0.0);
        let mut measures = [0.0; TERMS];
        measures[FIXED] = 1.0;
        measures[PROMPT] = self.prompt_tokens;
        measures[UNCACHED] = uncached;
        measures[ATTENTION] = uncached * (self.prompt_tokens - uncached / 2.0);
        measures[BACKLOG] = self.backlog_seconds;
        measures[QUEUED] = self.queued;
        measures[RUNNING] = self.running;
        measures[KV] = self.kv_pressure;
        measures
    }
}

/// What shards need to predict. All times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Forecast {
    rates: Terms,
    window_ratio: f32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Prediction {
    pub first_token: f32,
    /// The part of `first_token` that delays later attempts too.
    pub prefill: f32,
}

impl Forecast {
    pub const PRIOR: Self = Self {
        rates: PRIOR_RATES,
        window_ratio: WINDOW_RATIO_MAX,
    };

    pub fn predict(&self, workload: &Workload) -> Prediction {
        let terms = self.terms(workload);
        Prediction {
            first_token: terms.iter().sum::<f32>().min(SECONDS_MAX),
            prefill: (terms[UNCACHED] + terms[ATTENTION]).min(SECONDS_MAX),
        }
    }

    /// How long a first token may take before a second route races.
    pub fn window(&self, predicted: f32) -> f32 {
        WINDOW_MIN + predicted * self.window_ratio
    }

    fn terms(&self, workload: &Workload) -> Terms {
        let mut terms = workload.measures();
        for (term, rate) in terms.iter_mut().zip(&self.rates) {
            *term *= rate;
        }
        terms
    }
}

#[derive(Debug)]
pub(super) struct Predictor {
    pub forecast: Forecast,
    covariance: [Terms; TERMS],
    /// The variance of the logarithm of true over predicted time.
    noise: f32,
    /// The count is positive for a run of slow surprises, negative for fast ones.
    surprises: i32,
    last_sample: Instant,
}

impl Predictor {
    pub fn new(now: Instant) -> Self {
        Self {
            forecast: Forecast::PRIOR,
            covariance: prior_covariance(),
            noise: NOISE_PRIOR,
            surprises: 0,
            last_sample: now,
        }
    }

    /// Learns from an attempt that was cancelled after `seconds` with no token.
    pub fn learn_at_least(&mut self, now: Instant, workload: &Workload, seconds: f32) {
        if seconds > self.forecast.predict(workload).first_token {
            self.learn(now, workload, seconds);
        }
    }

    pub fn learn(&mut self, now: Instant, workload: &Workload, seconds: f32) {
        let terms = self.forecast.terms(workload);
        let predicted: f32 = terms.iter().sum();
        let shares = terms.map(|term| term / predicted);
        let error = (seconds.clamp(SECONDS_MIN, SECONDS_MAX) / predicted).ln();

        let idle = now.saturating_duration_since(self.last_sample);
        self.last_sample = now;
        self.loosen(idle.div_duration_f32(MEMORY).powi(2).min(1.0));
        let (mut leverage, mut variance) = self.uncertainty(&shares);
        let error_max = SURPRISE_DEVIATIONS * variance.sqrt();
        let mut believed = error.clamp(-error_max, error_max);
        if self.has_changed(error, error_max) {
            self.loosen(1.0);
            (leverage, variance) = self.uncertainty(&shares);
            believed = error;
        } else {
            let unexplained = believed * believed * self.noise / variance;
            self.noise = (self.noise + (unexplained - self.noise) * NOISE_WEIGHT).max(NOISE_MIN);
        }

        for term in 0..TERMS {
            let gain = leverage[term] / variance;
            let (prior, range) = (PRIOR_RATES[term], RATE_RANGE.exp());
            let rate = &mut self.forecast.rates[term];
            *rate = (*rate * (gain * believed).exp()).clamp(prior / range, prior * range);
            for (cell, other) in self.covariance[term].iter_mut().zip(&leverage) {
                *cell -= gain * other;
            }
        }
        let ratio = (WINDOW_DEVIATIONS * self.noise.sqrt()).exp();
        self.forecast.window_ratio = ratio.clamp(WINDOW_RATIO_MIN, WINDOW_RATIO_MAX);
    }

    /// Each rate's covariance with the prediction, and the variance of a sample around it.
    fn uncertainty(&self, shares: &Terms) -> (Terms, f32) {
        let dot = |row: &Terms| row.iter().zip(shares).map(|(a, b)| a * b).sum::<f32>();
        let leverage = self.covariance.each_ref().map(dot);
        (leverage, dot(&leverage).max(0.0) + self.noise)
    }

    /// Moves the covariance back toward the prior's, by `share` and by one sample's drift.
    fn loosen(&mut self, share: f32) {
        let share = share.max(DRIFT_PER_SAMPLE);
        let prior = prior_covariance();
        let cells = self.covariance.as_flattened_mut().iter_mut();
        for (cell, prior) in cells.zip(prior.as_flattened()) {
            *cell += (prior - *cell) * share;
        }
    }

    fn has_changed(&mut self, error: f32, error_max: f32) -> bool {
        self.surprises = match error {
            _ if error > error_max => self.surprises.max(0) + 1,
            _ if error < -error_max => self.surprises.min(0) - 1,
            _ => 0,
        };
        self.surprises.abs() >= SURPRISES_MAX
    }
}

fn prior_covariance() -> [Terms; TERMS] {
    array::from_fn(|row| {
        array::from_fn(|column| match (row, column) {
            // The backlog is already in this route's seconds.
            (BACKLOG, BACKLOG) => OWN_VARIANCE,
            (BACKLOG, _) | (_, BACKLOG) => 0.0,
            _ if row == column => OWN_VARIANCE + COMMON_VARIANCE,
            _ => COMMON_VARIANCE,
        })
    })
}
