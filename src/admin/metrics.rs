//! Prometheus metrics, gathered when they are asked for. `docs/monitoring.md` lists them.

use std::sync::Arc;

use prometheus::proto::{self, MetricFamily, MetricType};
use prometheus::{Registry, TextEncoder};

use crate::billing::LedgerStats;
use crate::catalog::ServedModel;
use crate::fleet::{RouteReport, TemplateReport, VerificationReport};
use crate::routing::{Quantiles, RouteStatus, Totals};
use crate::shard::Counters;

/// A metric's name after `keln_`, its help text, and how to read it.
type Metric<Of, Reading> = (&'static str, &'static str, fn(&Of) -> Reading);

/// These have a sample even for a model with no route, which is when an autoscaler needs them.
#[rustfmt::skip]
const MODEL_SUMS: [Metric<RouteStatus, u32>; 2] = [
    ("routes_up", "The model's routes that are in rotation.", |it| it.state.serves().into()),
    ("in_flight", "Attempts now running on the model's routes.", |it| it.in_flight),
];

#[rustfmt::skip]
const ROUTE_COUNTERS: [Metric<Totals, u64>; 14] = [
    ("attempts_total", "Attempts of every kind.", |it| it.attempts),
    ("retries_total", "Attempts after one that failed before any token.", |it| it.retries),
    ("hedges_total", "Attempts that raced a late one.", |it| it.hedges),
    ("failovers_total", "Attempts that took over a stream.", |it| it.failovers),
    ("redos_total", "Attempts that replaced invalid output.", |it| it.redos),
    ("finished_total", "Attempts that ran to their end.", |it| it.finished),
    ("races_lost_total", "Attempts cancelled for a faster one.", |it| it.lost),
    ("errors_total", "Attempts that failed.", |it| it.errors),
    ("busy_total", "Attempts refused for lack of capacity.", |it| it.busy),
    ("invalid_outputs_total", "Replies that failed validation.", |it| it.invalid_outputs),
    ("ejections_total", "Times that errors took the route out.", |it| it.ejections),
    ("prompt_tokens_total", "Prompt tokens of finished attempts.", |it| it.prompt_tokens),
    ("cached_tokens_total", "Prompt tokens read from a cache.", |it| it.cached_tokens),
    ("completion_tokens_total", "Output tokens of finished attempts.", |it| it.completion_tokens),
];

#[rustfmt::skip]
const ROUTE_GAUGES: [Metric<RouteStatus, Option<f64>>; 6] = [
    ("up", "1 while the route is in rotation.", |it| Some(it.state.serves().into())),
    ("in_flight", "Attempts now running.", |it| Some(it.in_flight.into())),
    ("error_ratio", "The share of recent attempts that failed.", |it| Some(it.error_rate)),
    ("engine_waiting", "Requests in the engine's queue.", |it| it.load?.waiting.map(f64::from)),
    ("engine_running", "Requests that the engine runs.", |it| it.load?.running.map(f64::from)),
    ("engine_kv_ratio", "The share of its KV cache in use.", |it| it.load?.kv_usage.map(f64::from)),
];

#[rustfmt::skip]
const ROUTE_SUMMARIES: [Metric<RouteStatus, Option<Quantiles>>; 3] = [
    ("first_token_seconds", "Recent times to first token.", |it| it.ttft_ms.map(in_seconds)),
    ("tokens_per_second", "Recent output speeds.", |it| it.tokens_per_second),
    ("prediction_error_ratio", "Recent errors in predicted time.", |it| it.prediction_error),
];

#[rustfmt::skip]
const VERIFICATION: [Metric<VerificationReport, Option<f64>>; 5] = [
    ("verify_rounds_total", "Finished rounds.", |it| Some(it.rounds_total as f64)),
    ("verify_tokens_total", "Tokens that probes cost.", |it| Some(it.tokens_total as f64)),
    ("verify_distance", "The distance from the reference.", |it| Some(it.comparison?.distance)),
    ("verify_limit", "The distance that is allowed.", |it| Some(it.comparison?.limit)),
    ("prompt_surplus_tokens", "Tokens that the host adds.", |it| Some(it.prompt_surplus.into())),
];

fn in_seconds(millis: Quantiles) -> Quantiles {
    let [p50, p90, p99, sum] = [millis.p50, millis.p90, millis.p99, millis.sum].map(|it| it / 1e3);
    Quantiles {
        p50,
        p90,
        p99,
        sum,
        ..millis
    }
}

pub struct Readings<'a> {
    pub counters: Counters,
    pub models: &'a [Arc<ServedModel>],
    pub routes: &'a [RouteReport],
    pub templates: &'a [TemplateReport],
    pub ledger: LedgerStats,
    pub dropped_log_lines: usize,
    pub is_last_reload_ok: bool,
}

impl Readings<'_> {
    pub fn render(&self, request_metrics: &Registry) -> String {
        let mut page = MetricsPage(request_metrics.gather());
        self.write_process(&mut page);
        self.write_models(&mut page);
        self.write_routes(&mut page);
        self.write_verification(&mut page);
        page.0.retain(|family| !family.get_metric().is_empty());
        let text = TextEncoder::new().encode_to_string(&page.0);
        text.expect("every family has a name and a sample")
    }

    fn write_process(&self, page: &mut MetricsPage) {
        let (counters, ledger) = (&self.counters, &self.ledger);
        #[rustfmt::skip]
        let unlabelled = [
            ("connections", "Open client connections.", counters.connections as f64),
            ("requests_in_flight", "Requests being served.", counters.in_flight as f64),
            ("panics_total", "Requests lost to a bug.", counters.panics as f64),
            ("log_lines_dropped_total", "Lines lost to a slow log.", self.dropped_log_lines as f64),
            ("last_reload_successful", "0 while the last reload has failed.", self.is_last_reload_ok.into()),
            ("ledger_up", "1 while the database can be written.", (!ledger.is_down).into()),
            ("ledger_lag_seconds", "How long charges wait for the database.", ledger.lag.as_secs_f64()),
            ("ledger_pending_charges", "Charges not yet in the database.", ledger.pending as f64),
            ("ledger_journaled_charges", "Pending charges in the journal.", ledger.journaled as f64),
            ("ledger_charges_total", "Charges written.", ledger.written as f64),
            ("ledger_failures_total", "Writes that had to be retried.", ledger.failures as f64),
        ];
        for (name, help, value) in unlabelled {
            page.begin(name, help);
            page.sample(&[], value);
        }
        page.begin("build_info", "The running version.");
        page.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        page.begin("responses_total", "Replies on the public listener.");
        for (status, &count) in &counters.replies {
            page.sample(&[("status", &status.to_string())], count as f64);
        }
    }

    fn write_models(&self, page: &mut MetricsPage) {
        page.begin("requests_queued", "Requests waiting for room on a route.");
        for model in self.models {
            page.sample(&[("model", &model.id)], model.routes.queued() as f64);
        }
        for (name, help, read) in MODEL_SUMS {
            page.begin(&format!("model_{name}"), help);
            for model in self.models {
                let routes = self.routes.iter().map(|it| &it.status);
                let sum: u32 = routes.filter(|it| it.model == *model.id).map(read).sum();
                page.sample(&[("model", &model.id)], sum.into());
            }
        }
        page.begin(
            "discovery_up",
            "1 if the template's list of members could be read.",
        );
        for it in self.templates {
            page.sample(
                &[("model", &it.model), ("route", &it.route)],
                it.is_up.into(),
            );
        }
    }

    fn write_routes(&self, page: &mut MetricsPage) {
        let routes = self.routes.iter().map(|RouteReport { status, .. }| {
            let labels = [("model", &*status.model), ("route", &*status.route)];
            (labels, status)
        });
        for (name, help, read) in ROUTE_COUNTERS {
            page.begin(&format!("route_{name}"), help);
            for (labels, status) in routes.clone() {
                page.sample(&labels, read(&status.totals) as f64);
            }
        }
        for (name, help, read) in ROUTE_GAUGES {
            page.begin(&format!("route_{name}"), help);
            for (labels, status) in routes.clone() {
                if let Some(value) = read(status) {
                    page.sample(&labels, value);
                }
            }
        }
        for (name, help, read) in ROUTE_SUMMARIES {
            page.begin_as(MetricType::SUMMARY, &format!("route_{name}"), help);
            for (labels, status) in routes.clone() {
                if let Some(quantiles) = read(status) {
                    page.summary(&labels, quantiles);
                }
            }
        }
        page.begin("route_state", "1 for the state that the route is in.");
        for ([model, route], status) in routes {
            page.sample(&[model, route, ("state", status.state.as_str())], 1.0);
        }
    }

    fn write_verification(&self, page: &mut MetricsPage) {
        let routes = self.routes.iter().map(|it| {
            let labels = [("model", &*it.status.model), ("route", &*it.status.route)];
            (labels, &it.verification)
        });
        for (name, help, read) in VERIFICATION {
            page.begin(&format!("route_{name}"), help);
            for (labels, verification) in routes.clone() {
                if let Some(value) = read(verification) {
                    page.sample(&labels, value);
                }
            }
        }
        page.begin("route_verdict", "1 for the route's verdict.");
        for ([model, route], it) in routes {
            page.sample(&[model, route, ("verdict", it.verdict.as_str())], 1.0);
        }
    }
}

/// Samples go to the family that was begun last.
struct MetricsPage(Vec<MetricFamily>);

impl MetricsPage {
    fn begin(&mut self, name: &str, help: &str) {
        match name.ends_with("_total") {
            true => self.begin_as(MetricType::COUNTER, name, help),
            false => self.begin_as(MetricType::GAUGE, name, help),
        }
    }

    fn begin_as(&mut self, kind: MetricType, name: &str, help: &str) {
        let mut family = MetricFamily::default();
        family.set_name(format!("keln_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        self.0.push(family);
    }

    /// The family's type decides whether the counter or the gauge is written.
    fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        let mut metric = proto::Metric::from_gauge(gauge);
        metric.set_counter(counter);
        self.push(labels, metric);
    }

    fn summary(&mut self, labels: &[(&str, &str)], figures: Quantiles) {
        let points = [(0.5, figures.p50), (0.9, figures.p90), (0.99, figures.p99)];
        let quantiles = points.map(|(share, value)| {
            let mut quantile = proto::Quantile::default();
            quantile.set_quantile(share);
            quantile.set_value(value);
            quantile
        });
        let (mut summary, mut metric) = (proto::Summary::default(), proto::Metric::default());
        summary.set_quantile(quantiles.into());
        summary.set_sample_count(figures.count);
        summary.set_sample_sum(figures.sum);
        metric.set_summary(summary);
        self.push(labels, metric);
    }

    fn push(&mut self, labels: &[(&str, &str)], mut metric: proto::Metric) {
        let pairs = labels.iter().map(|&(name, value)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        metric.set_label(pairs.collect());
        let family = self.0.last_mut().expect("a family has been begun");
        family.mut_metric().push(metric);
    }
}
