//! How fast a route reads a prompt when nothing is in its way.
//!
//! A prediction follows the load of the moment. This is a property of the hardware, so it holds
//! still, and the gateways of a cluster find about the same figure.

use super::predictor::{Forecast, Workload};

/// A shorter prefill says more about the engine's fixed delays than about its speed.
const SAMPLE_TOKENS_MIN: f32 = 2000.0;
/// Waiting only ever makes a sample slower, so the speed is this quantile of the times.
const QUANTILE: f32 = 0.25;
/// In natural logarithms. The first samples take longer steps.
const STEP_MIN: f32 = 0.04;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PrefillSpeed {
    /// The route's prefill times over those of a mid-sized GPU.
    pub slowness: f32,
    samples: u32,
}

impl PrefillSpeed {
    pub const PRIOR: Self = Self {
        slowness: 1.0,
        samples: 0,
    };

    /// For a prompt of which nothing is cached.
    pub fn seconds(self, prompt_tokens: u32) -> f32 {
        let workload = Workload::new(prompt_tokens, 0.0, 0, &Default::default());
        self.slowness * Forecast::PRIOR.predict(&workload).prefill
    }

    pub fn faster(self, other: Self) -> Self {
        std::cmp::min_by(self, other, |a, b| a.slowness.total_cmp(&b.slowness))
    }

    pub fn learn(&mut self, workload: &Workload, first_token: f32) {
        if workload.prompt_tokens - workload.cached_tokens < SAMPLE_TOKENS_MIN || first_token <= 0.0
        {
            return;
        }
        let sample = first_token / Forecast::PRIOR.predict(workload).prefill;
        let known = if self.samples == 0 {
            sample
        } else {
            self.slowness
        };
        self.samples = self.samples.saturating_add(1);
        // These steps balance where the quantile's share of the samples lies below.
        let step = STEP_MIN.max(2.0 / self.samples as f32);
        let [down, up] = [QUANTILE - 1.0, QUANTILE].map(|share| known * (share * step).exp());
        self.slowness = sample.max(down).min(up);
    }
}
