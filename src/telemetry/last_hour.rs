//! Each model's requests, errors and first-token times over the last hour, in this process.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hdrhistogram::Histogram;
use jiff::Timestamp;
use serde::Serialize;

use super::record::RequestRecord;

const STEP_SECONDS: i64 = 300;
const STEPS: i64 = 12;
const SIGNIFICANT_DIGITS: u8 = 2;

#[derive(Clone, Default)]
pub struct LastHour(Arc<Mutex<StepsByModel>>);

/// Each model's steps that had requests, oldest first, with their numbers in Unix time.
#[derive(Default)]
pub(super) struct StepsByModel(BTreeMap<Arc<str>, VecDeque<(i64, Counts)>>);

struct Counts {
    requests: u64,
    errors: u64,
    first_token_ms: Histogram<u64>,
}

#[derive(Serialize)]
pub struct ModelHour {
    model: String,
    #[serde(flatten)]
    figures: HourFigures,
    steps: Vec<HourStep>,
}

#[derive(Serialize)]
struct HourStep {
    time: Option<Timestamp>,
    #[serde(flatten)]
    figures: HourFigures,
}

#[derive(Serialize)]
struct HourFigures {
    requests: u64,
    errors: u64,
    first_token_ms: Option<Percentiles>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p95: u64,
}

impl LastHour {
    /// The models that had requests, in the order of their ids.
    pub fn models(&self, now: Timestamp) -> Vec<ModelHour> {
        let mut models = self.lock();
        models.forget_old_steps(now);
        let summary = |(model, steps): (&Arc<str>, &VecDeque<(i64, Counts)>)| ModelHour {
            model: model.to_string(),
            figures: HourFigures::of(steps.iter()),
            steps: Vec::from_iter((first_step(now)..=step_of(now)).map(|number| HourStep {
                time: Timestamp::from_second(number * STEP_SECONDS).ok(),
                figures: HourFigures::of(steps.iter().filter(|step| step.0 == number)),
            })),
        };
        models.0.iter().map(summary).collect()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, StepsByModel> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StepsByModel {
    pub fn count(&mut self, now: Timestamp, record: &RequestRecord) {
        if let Some(model) = &record.model {
            let first_token = record.time_to_first_token();
            self.add(now, model, record.outcome.is_failure(), first_token);
        }
    }

    pub fn forget_old_steps(&mut self, now: Timestamp) {
        self.0.retain(|_, steps| {
            steps.retain(|step| (first_step(now)..=step_of(now)).contains(&step.0));
            !steps.is_empty()
        });
    }

    fn add(
        &mut self,
        now: Timestamp,
        model: &Arc<str>,
        is_error: bool,
        first_token: Option<Duration>,
    ) {
        let steps = self.0.entry(model.clone()).or_default();
        if steps.back().is_none_or(|step| step.0 != step_of(now)) {
            steps.push_back((step_of(now), Counts::new()));
        }
        if let Some((_, counts)) = steps.back_mut() {
            counts.requests += 1;
            counts.errors += u64::from(is_error);
            if let Some(time) = first_token {
                // It resizes to fit.
                _ = counts.first_token_ms.record(time.as_millis() as u64);
            }
        }
    }
}

impl Counts {
    fn new() -> Self {
        Self {
            requests: 0,
            errors: 0,
            first_token_ms: Histogram::new(SIGNIFICANT_DIGITS).expect("at most 5 digits"),
        }
    }
}

impl HourFigures {
    fn of<'a>(steps: impl Iterator<Item = &'a (i64, Counts)>) -> Self {
        let mut sum = Counts::new();
        for (_, counts) in steps {
            sum.requests += counts.requests;
            sum.errors += counts.errors;
            sum.first_token_ms += &counts.first_token_ms;
        }
        let times = &sum.first_token_ms;
        Self {
            requests: sum.requests,
            errors: sum.errors,
            first_token_ms: (!times.is_empty()).then(|| Percentiles {
                p50: times.value_at_quantile(0.5),
                p95: times.value_at_quantile(0.95),
            }),
        }
    }
}

fn step_of(time: Timestamp) -> i64 {
    time.as_second() / STEP_SECONDS
}

fn first_step(now: Timestamp) -> i64 {
    step_of(now) + 1 - STEPS
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_counts_in_its_step_until_that_is_an_hour_old() {
        let (hour, model) = (LastHour::default(), Arc::from("m"));
        let at = |time: &str| format!("2027-01-01T{time}Z").parse().unwrap();
        for millis in 1..=100 {
            let first_token = Some(Duration::from_millis(millis));
            hour.lock().add(at("10:04"), &model, false, first_token);
        }
        hour.lock().add(at("10:30"), &model, true, None);

        let shown = json!(hour.models(at("10:59")))[0].take();
        assert_eq!(
            (&shown["requests"], &shown["errors"]),
            (&json!(101), &json!(1))
        );
        assert_eq!(shown["first_token_ms"], json!({"p50": 50, "p95": 95}));
        assert_eq!(shown["steps"][0]["requests"], 100);
        let failed =
            json!({"time": at("10:30"), "requests": 1, "errors": 1, "first_token_ms": null});
        assert_eq!(shown["steps"][6], failed);
        assert_eq!(json!(hour.models(at("11:00")))[0]["requests"], 1);
        assert!(hour.models(at("11:30")).is_empty());
    }
}
