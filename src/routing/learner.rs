//! The control thread's side of routing: it takes reports and polls, and publishes snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::queue::ArrayQueue;
use ring::hmac;
use twox_hash::XxHash3_64;

use super::index::Index;
use super::pool::{Model, Performance, RouteSet, RouterShared};
use super::recent::Pace;
use super::record::Record;
use super::report::{Observation, REPORTS_MAX, Report};
use super::route::{Epoch, RouteSpec, Tag};
use super::status::{Load, RouteStatus};
use crate::canonical::{Capability, Fault};

/// How often [`Learner::tick`] should be called.
pub const TICK: Duration = Duration::from_millis(100);

/// Routes are named by their model's id and their own name. An unknown one is ignored, since a
/// poll or a trial may outlive a reload.
pub struct Learner {
    commons: Arc<RouterShared>,
    models: BTreeMap<Arc<str>, ModelRecord>,
    routes: BTreeMap<Tag, Record>,
    last_tag: Tag,
    last_tick: Instant,
}

struct ModelRecord {
    shared: Arc<Model>,
    routes: Vec<(Arc<str>, Tag)>,
    pace: Pace,
    has_news: bool,
}

/// A route that should be sent a small request of our own, to see whether it works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub model: Arc<str>,
    pub route: Arc<str>,
}

impl Learner {
    /// `secret` keys the prefix hashes and the engines' cache salts.
    pub fn new(now: Instant, secret: [u8; 32]) -> Self {
        Self {
            commons: Arc::new(RouterShared {
                epoch: Epoch(now),
                secret: hmac::Key::new(hmac::HMAC_SHA256, &secret),
                index: Index::new(),
                reports: ArrayQueue::new(REPORTS_MAX),
            }),
            models: BTreeMap::new(),
            routes: BTreeMap::new(),
            last_tag: 0,
            last_tick: now,
        }
    }

    /// Sets a model's routes. One that keeps its name keeps all that is known of it.
    pub fn pool(&mut self, now: Instant, model: &str, specs: Vec<RouteSpec>) -> RouteSet {
        let known = self.models.remove_entry(model);
        let (id, mut record) =
            known.unwrap_or_else(|| (model.into(), ModelRecord::new(now, model, &self.commons)));
        let mut former: BTreeMap<_, _> = record.routes.drain(..).collect();
        let mut routes = Vec::new();
        for spec in specs {
            let tag = former.remove(&spec.name);
            let tag = tag.unwrap_or_else(|| self.unused_tag());
            let new = || Record::new(now, self.commons.epoch, tag, id.clone(), spec.clone());
            let route = self.routes.entry(tag).or_insert_with(new);
            record.routes.push((spec.name.clone(), tag));
            route.spec = spec;
            route.publish(now);
            routes.push(route.route.clone());
        }
        for tag in former.values() {
            self.routes.remove(tag);
        }
        let (routes, model) = (routes.into(), record.shared.clone());
        self.models.insert(id, record);
        RouteSet { routes, model }
    }

    /// Forgets the models that a reload has removed.
    pub fn retain_models(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.models.retain(|id, _| keep(id));
        let models = &self.models;
        self.routes.retain(|_, it| models.contains_key(&it.model));
    }

    pub fn tick(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.last_tick);
        self.last_tick = now;
        for model in self.models.values_mut() {
            model.pace.age(now);
        }
        let reports = std::iter::from_fn(|| self.commons.reports.pop());
        for Report { route, news } in reports.take(REPORTS_MAX) {
            if let Some(route) = self.routes.get_mut(&route)
                && let Some(model) = self.models.get_mut(&route.model)
            {
                model.has_news |= matches!(news, Observation::Finished(_));
                route.learn(now, news, &mut model.pace);
            }
        }
        for route in self.routes.values_mut() {
            route.tick(now, elapsed);
        }
        for model in self.models.values_mut() {
            model.publish(now);
        }
    }

    /// Takes an engine's metrics. Call it as soon as they arrive: they are set against our counts.
    pub fn observe_load(&mut self, now: Instant, model: &str, route: &str, load: Load) {
        self.change(model, route, |record| record.observe_load(now, load));
    }

    /// Notes an answer to a health check.
    pub fn observe_alive(&mut self, now: Instant, model: &str, route: &str) {
        let at = self.commons.epoch.micros(now);
        if let Some(record) = self.record(model, route) {
            record.route.note_health_answer(at);
            record.health.note_health_answer(now);
        }
    }

    /// Notes a health check that was refused or failed. A trial request then decides.
    pub fn observe_unreachable(&mut self, model: &str, route: &str) {
        if let Some(record) = self.record(model, route) {
            record.health.note_missed_health_check();
        }
    }

    pub fn set_capability(&mut self, model: &str, route: &str, capability: Capability) {
        self.change(model, route, |record| record.spec.capability = capability);
    }

    pub fn set_salted(&mut self, model: &str, route: &str, salted: bool) {
        self.change(model, route, |record| record.spec.salted = salted);
    }

    /// An excluded route gets nothing, even when no other is healthy.
    pub fn set_excluded(&mut self, model: &str, route: &str, reason: Option<String>) {
        self.change(model, route, |record| record.excluded = reason);
    }

    /// A drained route finishes what it has and gets nothing new.
    pub fn set_drained(&mut self, model: &str, route: &str, drained: bool) {
        self.change(model, route, |record| record.drained = drained);
    }

    /// How many of the route's replies have failed validation since this was last asked.
    pub fn take_invalid_outputs(&mut self, model: &str, route: &str) -> u64 {
        self.record(model, route).map_or(0, |record| {
            let total = record.route.totals.invalid_outputs.load(Relaxed);
            total - std::mem::replace(&mut record.invalid_outputs_taken, total)
        })
    }

    pub fn in_flight(&mut self, model: &str, route: &str) -> u32 {
        let record = self.record(model, route);
        record.map_or(0, |record| record.route.in_flight())
    }

    /// Whether a request of the gateway's own would delay a client's.
    pub fn is_busy(&mut self, now: Instant, model: &str, route: &str) -> bool {
        let epoch = self.commons.epoch;
        let record = self.record(model, route);
        record.is_some_and(|record| record.is_busy(now, epoch))
    }

    /// Each trial is given once; answer it with [`Self::trial_ended`].
    pub fn trials_due(&mut self, now: Instant) -> Vec<Trial> {
        let at = self.commons.epoch.micros(now);
        let due = self.routes.values_mut().filter_map(|record| {
            let allowed = record.spec.trials && !record.drained;
            let ready = allowed && record.route.cooling_until(at).is_none();
            (ready && record.health.take_trial(now)).then(|| Trial {
                model: record.model.clone(),
                route: record.spec.name.clone(),
            })
        });
        due.collect()
    }

    pub fn trial_ended(&mut self, now: Instant, trial: &Trial, result: Result<(), Fault>) {
        let at = self.commons.epoch.micros(now);
        self.change(&trial.model, &trial.route, |record| {
            match result {
                Ok(()) => record.route.note_token(at),
                Err(Fault::Busy { retry_after }) => record.route.cool(at, retry_after),
                Err(_) => {}
            }
            record.health.end_trial(now, result, &record.route.strikes);
        });
    }

    /// Every route, by model id and then in the order configured.
    pub fn status(&self, now: Instant) -> Vec<RouteStatus> {
        let routes = self.models.values().flat_map(|model| &model.routes);
        let records = routes.filter_map(|(_, tag)| self.routes.get(tag));
        let epoch = self.commons.epoch;
        records.map(|record| record.status(now, epoch)).collect()
    }

    fn change(&mut self, model: &str, route: &str, change: impl FnOnce(&mut Record)) {
        let now = self.last_tick;
        if let Some(record) = self.record(model, route) {
            change(record);
            record.publish(now);
        }
    }

    fn record(&mut self, model: &str, route: &str) -> Option<&mut Record> {
        let mut routes = self.models.get(model)?.routes.iter();
        let (_, tag) = routes.find(|(name, _)| **name == *route)?;
        self.routes.get_mut(tag)
    }

    /// Tags are reused as late as possible, since the index may still name a former route.
    fn unused_tag(&mut self) -> Tag {
        let mut tags = (self.last_tag..=Tag::MAX).skip(1).chain(1..=self.last_tag);
        let unused = tags.find(|tag| !self.routes.contains_key(tag));
        self.last_tag = unused.expect("fewer than 65,536 routes");
        self.last_tag
    }
}

impl ModelRecord {
    fn new(now: Instant, id: &str, commons: &Arc<RouterShared>) -> Self {
        let salt = hmac::sign(&commons.secret, format!("prefixes of {id}").as_bytes());
        Self {
            shared: Arc::new(Model {
                commons: commons.clone(),
                prefix_salt: XxHash3_64::oneshot(salt.as_ref()),
                queue: Default::default(),
                budget: Default::default(),
                passed_over: Default::default(),
                performance: Default::default(),
            }),
            routes: Vec::new(),
            pace: Pace::new(now),
            has_news: false,
        }
    }

    fn publish(&mut self, now: Instant) {
        if std::mem::take(&mut self.has_news)
            && let Some(tps_p50) = self.pace.tokens_per_second.median()
            && let Some(ttft_p50_ms) = self.pace.ttft_ms.median()
        {
            let performance = Performance {
                tps_p50,
                ttft_p50_ms,
                age: Duration::ZERO,
            };
            let published = &self.shared.performance;
            published.store(Some(Arc::new((performance, now))));
        }
    }
}
