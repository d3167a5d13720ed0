//! The metrics that follow from records. Only the telemetry thread writes them.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts,
    Registry, Result,
};

use super::record::RequestRecord;
use crate::api::Api;
use crate::canonical::{RequestOutcome, Usage};

/// The workspaces that come after so many share one label.
const WORKSPACE_LABELS_MAX: usize = 1000;
const OTHER_WORKSPACES: &str = "(other)";
const TOKEN_TYPES: [&str; 4] = ["prompt", "cached", "completion", "reasoning"];
const SECONDS_BUCKETS: [f64; 18] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0,
    300.0, 600.0,
];

pub(super) struct RequestMetrics {
    pub lost: IntCounter,
    pub unkept: IntCounter,
    pub dropped_spans: IntCounter,
    requests: IntCounterVec,
    /// The wait, the time to the first token, and the whole time.
    times: [HistogramVec; 3],
    tokens: IntCounterVec,
    spend: CounterVec,
    /// Finding a series by its labels would cost more than all the counting.
    models: HashMap<(Option<Arc<str>>, Api), ModelSeries>,
    /// `None` stands for the workspaces that share a label.
    workspaces: HashMap<Option<Arc<str>>, WorkspaceSeries>,
}

struct ModelSeries {
    by_outcome: [IntCounter; RequestOutcome::ALL.len()],
    times: Option<[Histogram; 3]>,
}

struct WorkspaceSeries {
    tokens: [IntCounter; TOKEN_TYPES.len()],
    spend: Counter,
}

impl RequestMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("keln");
        let counter = |name, help| register(registry, IntCounter::with_opts(options(name, help)));
        let histogram = |name, help| {
            let options = HistogramOpts::from(options(name, help)).buckets(SECONDS_BUCKETS.into());
            register(registry, HistogramVec::new(options, &["model"]))
        };
        let requests = options(
            "requests_total",
            "Requests with a valid key, by how they ended.",
        );
        let tokens = options("tokens_total", "Tokens that were charged for.");
        let spend = options("spend_usd_total", "What workspaces were charged.");
        Ok(Self {
            lost: counter(
                "records_lost_total",
                "Requests missing from metrics, records and spans.",
            )?,
            unkept: counter(
                "records_unkept_total",
                "Records that were counted and not stored.",
            )?,
            dropped_spans: counter(
                "spans_dropped_total",
                "Spans that the collector did not take.",
            )?,
            requests: register(
                registry,
                IntCounterVec::new(requests, &["model", "api", "outcome"]),
            )?,
            times: [
                histogram("wait_seconds", "From arrival to the first attempt.")?,
                histogram("first_token_seconds", "From arrival to the first token.")?,
                histogram("request_seconds", "From arrival to the end of the reply.")?,
            ],
            tokens: register(registry, IntCounterVec::new(tokens, &["workspace", "type"]))?,
            spend: register(registry, CounterVec::new(spend, &["workspace"]))?,
            models: HashMap::new(),
            workspaces: HashMap::new(),
        })
    }

    pub fn count(&mut self, record: &RequestRecord) {
        let (model, api) = (record.model.as_deref().unwrap_or_default(), record.api);
        // Every outcome starts at zero, or `rate` would miss a model's first failure.
        let new_series = || ModelSeries {
            by_outcome: RequestOutcome::ALL.map(|it| {
                self.requests
                    .with_label_values(&[model, api.name(), it.as_str()])
            }),
            times: None,
        };
        let series = self
            .models
            .entry((record.model.clone(), api))
            .or_insert_with(new_series);
        series.by_outcome[record.outcome as usize].inc();
        if record.is_admitted {
            let find = || {
                self.times
                    .each_ref()
                    .map(|it| it.with_label_values(&[model]))
            };
            let times = [
                record.wait(),
                record.time_to_first_token(),
                Some(record.duration()),
            ];
            for (histogram, time) in series.times.get_or_insert_with(find).iter().zip(times) {
                if let Some(time) = time {
                    histogram.observe(time.as_secs_f64());
                }
            }
        }
        if let Some(usage) = &record.usage {
            self.count_usage(&record.workspace_name, usage);
        }
    }

    fn count_usage(&mut self, name: &Arc<str>, usage: &Usage) {
        let own = Some(name.clone());
        let has_label =
            self.workspaces.len() < WORKSPACE_LABELS_MAX || self.workspaces.contains_key(&own);
        let label = if has_label { name } else { OTHER_WORKSPACES };
        let entry = self.workspaces.entry(own.filter(|_| has_label));
        let series = entry.or_insert_with(|| WorkspaceSeries {
            tokens: TOKEN_TYPES.map(|kind| self.tokens.with_label_values(&[label, kind])),
            spend: self.spend.with_label_values(&[label]),
        });
        let used = usage.tokens;
        let counts = [used.prompt, used.cached, used.completion, used.reasoning];
        for (counter, count) in series.tokens.iter().zip(counts) {
            counter.inc_by(count.into());
        }
        series.spend.inc_by(usage.cost.approximate_usd());
    }
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: Result<T>) -> Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::Money;

    #[test]
    fn workspaces_past_the_bound_share_a_label_and_lose_no_spend() {
        let mut metrics = RequestMetrics::new(&Registry::new()).unwrap();
        let usage = Usage {
            cost: Money(1_000_000_000),
            ..Usage::default()
        };
        for workspace in (0..WORKSPACE_LABELS_MAX as u64 + 5).chain([0]) {
            metrics.count_usage(&workspace.to_string().into(), &usage);
        }
        assert_eq!(
            metrics.spend.collect()[0].get_metric().len(),
            WORKSPACE_LABELS_MAX + 1
        );
        let spend = ["0", OTHER_WORKSPACES].map(|it| metrics.spend.with_label_values(&[it]).get());
        assert_eq!(spend, [2.0, 5.0]);
    }
}
