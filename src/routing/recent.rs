//! Quantiles of the last five to ten minutes.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::status::Quantiles;

const PERIOD: Duration = Duration::from_secs(300);
const SIGNIFICANT_DIGITS: u8 = 2;
/// Values are kept in thousandths, up to a bound that keeps a histogram within 16 KiB.
const SCALE: f64 = 1000.0;
const SCALED_MAX: u64 = u32::MAX as u64;

pub(super) struct RecentSamples {
    /// The samples of this period and of the one before.
    both: Histogram<u32>,
    latest: Histogram<u32>,
    period_start: Instant,
    /// These two cover all periods.
    count: u64,
    sum: f64,
}

impl RecentSamples {
    pub fn new(now: Instant) -> Self {
        let empty = || Histogram::new(SIGNIFICANT_DIGITS).expect("at most 5 digits");
        Self {
            both: empty(),
            latest: empty(),
            period_start: now,
            count: 0,
            sum: 0.0,
        }
    }

    pub fn record(&mut self, value: f32) {
        let scaled = ((f64::from(value) * SCALE).round() as u64).min(SCALED_MAX);
        self.count += 1;
        self.sum += scaled as f64 / SCALE;
        for histogram in [&mut self.both, &mut self.latest] {
            histogram.record(scaled).expect("it resizes to fit");
        }
    }

    pub fn age(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.period_start);
        if elapsed >= 2 * PERIOD {
            *self = Self {
                count: self.count,
                sum: self.sum,
                ..Self::new(now)
            };
        } else if elapsed >= PERIOD {
            std::mem::swap(&mut self.both, &mut self.latest);
            self.latest.reset();
            self.period_start = now;
        }
    }

    pub fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }

    pub fn quantiles(&self) -> Option<Quantiles> {
        Some(Quantiles {
            p50: self.median()?,
            p90: self.quantile(0.9)?,
            p99: self.quantile(0.99)?,
            count: self.count,
            sum: self.sum,
        })
    }

    fn quantile(&self, quantile: f64) -> Option<f64> {
        (!self.both.is_empty()).then(|| self.both.value_at_quantile(quantile) as f64 / SCALE)
    }
}

/// How soon and how fast a route, or a whole model, has been answering.
pub(super) struct RecentSpeed {
    pub ttft_ms: RecentSamples,
    pub tokens_per_second: RecentSamples,
}

impl RecentSpeed {
    pub fn new(now: Instant) -> Self {
        Self {
            ttft_ms: RecentSamples::new(now),
            tokens_per_second: RecentSamples::new(now),
        }
    }

    pub fn age(&mut self, now: Instant) {
        self.ttft_ms.age(now);
        self.tokens_per_second.age(now);
    }
}
