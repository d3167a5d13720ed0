//! The control thread's side of routing: it takes reports and polls, and publishes snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::queue::ArrayQueue;
use ring::hmac;
use twox_hash::XxHash3_64;

use super::gateways::GatewayCount;
use super::history::RouteHistory;
use super::id::RouteId;
use super::index::PrefixIndex;
use super::inheritance::WarmPrefixes;
use super::oddity::Oddity;
use super::recent::RecentSpeed;
use super::report::{AttemptReport, Observation, REPORTS_MAX};
use super::route::{RouteCore, RouteSpec};
use super::route_set::RouteSet;
use super::shared::{ModelNumber, ModelPerformance, ModelShared, QUEUE_WAIT_DEFAULT, RouterShared};
use super::sharing::{Neighbour, Neighbours};
use super::status::{Load, RouteStatus};
use super::time::{Epoch, micros};
use super::trial::TrialResult;
use crate::canonical::Fault;

/// How often [`Learner::tick`] should be called.
pub const TICK: Duration = Duration::from_millis(100);

/// Every method ignores an unknown route, since a poll or a trial may outlive its route.
pub struct Learner {
    shared: Arc<RouterShared>,
    /// The models that have routes.
    models: BTreeMap<ModelNumber, ModelHistory>,
    routes: BTreeMap<RouteId, RouteHistory>,
    last_model: ModelNumber,
    last_route: RouteId,
    last_tick: Instant,
}

struct ModelHistory {
    shared: Arc<ModelShared>,
    route_count: usize,
    speed: RecentSpeed,
    has_new_samples: bool,
}

impl Learner {
    /// `secret` keys the prefix hashes and the engines' cache salts.
    pub fn new(now: Instant, secret: [u8; 32]) -> Self {
        Self {
            shared: Arc::new(RouterShared {
                epoch: Epoch(now),
                secret: hmac::Key::new(hmac::HMAC_SHA256, &secret),
                gateways: Arc::default(),
                index: PrefixIndex::new(),
                reports: ArrayQueue::new(REPORTS_MAX),
            }),
            models: BTreeMap::new(),
            routes: BTreeMap::new(),
            last_model: 0,
            last_route: RouteId::default(),
            last_tick: now,
        }
    }

    pub fn gateways(&self) -> Arc<GatewayCount> {
        self.shared.gateways.clone()
    }

    pub fn warm_prefixes(&self, now: Instant) -> WarmPrefixes {
        let routes = self.routes.values().map(|history| &history.core);
        WarmPrefixes::collect(self.shared.epoch.micros(now), &self.shared.index, routes)
    }

    /// Takes over what a learner with the same secret knew of the routes that this one has now.
    pub fn inherit(&self, now: Instant, prefixes: &WarmPrefixes) {
        for history in self.routes.values() {
            prefixes.restore(
                self.shared.epoch.micros(now),
                &self.shared.index,
                &history.core,
            );
        }
    }

    /// Makes the empty route set of a new model.
    pub fn route_set<R>(&mut self, model: &str) -> RouteSet<R> {
        let purpose = format!("prefixes of {model}");
        let salt = hmac::sign(&self.shared.secret, purpose.as_bytes());
        self.last_model += 1;
        RouteSet {
            routes: Arc::default(),
            model: Arc::new(ModelShared {
                number: self.last_model,
                router: self.shared.clone(),
                prefix_salt: XxHash3_64::oneshot(salt.as_ref()),
                queue: Default::default(),
                queue_wait: micros(QUEUE_WAIT_DEFAULT).into(),
                is_closed: Default::default(),
                hedge_budget: Default::default(),
                passed_over: Default::default(),
                performance: Default::default(),
            }),
        }
    }

    /// Gives a new spec to the `known` route of `set`, which keeps its slots and its history, or
    /// else adds a route. Requests see the result once it is passed to [`RouteSet::replace`].
    pub fn upsert<R>(
        &mut self,
        now: Instant,
        set: &RouteSet<R>,
        known: Option<RouteId>,
        spec: RouteSpec,
    ) -> RouteCore {
        if let Some(history) = known.and_then(|id| self.routes.get_mut(&id)) {
            history.set_spec(now, spec);
            return history.core.clone();
        }
        let (id, number) = (self.unused_id(), set.model.number);
        let model = self.models.entry(number).or_insert_with(|| ModelHistory {
            shared: set.model.clone(),
            route_count: 0,
            speed: RecentSpeed::new(now),
            has_new_samples: false,
        });
        model.route_count += 1;
        let share = (spec.max_concurrent).and_then(|max| self.shared.gateways.first_share(max));
        let history = RouteHistory::new(now, self.shared.epoch, id, number, spec);
        history.core.counters.set_share(share);
        self.routes.entry(id).or_insert(history).core.clone()
    }

    /// Has these routes count each other's attempts, in the versions that [`Self::upsert`] next gives.
    pub fn share_engine(&mut self, routes: &[RouteId]) {
        let neighbour = |id: &RouteId| {
            let history = self.routes.get(id)?;
            let model = self.models.get(&history.model)?.shared.clone();
            let counters = history.core.counters.clone();
            Some(Neighbour { counters, model })
        };
        let all = Vec::from_iter(routes.iter().filter_map(neighbour));
        for (place, own) in all.iter().enumerate() {
            let others = all[place + 1..].iter().chain(&all[..place]).cloned();
            if let Some(history) = self.routes.get_mut(&own.counters.id) {
                history.core.neighbours = Neighbours((all.len() > 1).then(|| others.collect()));
            }
        }
    }

    /// Forgets a route. The attempts that it is running are not affected.
    pub fn remove(&mut self, route: RouteId) {
        if let Some(history) = self.routes.remove(&route)
            && let Some(model) = self.models.get_mut(&history.model)
        {
            model.route_count -= 1;
            if model.route_count == 0 {
                self.models.remove(&history.model);
            }
        }
    }

    pub fn tick(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.last_tick);
        self.last_tick = now;
        for model in self.models.values_mut() {
            model.speed.age(now);
        }
        let reports = std::iter::from_fn(|| self.shared.reports.pop());
        for AttemptReport { route, observation } in reports.take(REPORTS_MAX) {
            if let Some(route) = self.routes.get_mut(&route)
                && let Some(model) = self.models.get_mut(&route.model)
            {
                model.has_new_samples |= matches!(observation, Observation::Finished(_));
                route.learn(now, observation, &mut model.speed);
            }
        }
        for route in self.routes.values_mut() {
            route.tick(now, elapsed);
        }
        for model in self.models.values_mut() {
            model.publish(now);
        }
    }

    /// Takes an engine's metrics. Call it as soon as they arrive, since they are compared with our
    /// own count of the route's attempts.
    pub fn observe_load(&mut self, now: Instant, route: RouteId, load: Load) {
        if let Some(history) = self.routes.get_mut(&route) {
            history.observe_load(now, load);
            history.publish(self.last_tick);
        }
    }

    /// Notes an answer to a health check.
    pub fn observe_alive(&mut self, now: Instant, route: RouteId) {
        if let Some(history) = self.routes.get_mut(&route) {
            history.observe_alive(now);
        }
    }

    /// Notes a health check that timed out. This is only shown, since a busy engine may be slow.
    pub fn observe_slow(&mut self, route: RouteId, reason: String) {
        if let Some(history) = self.routes.get_mut(&route) {
            history.health_check_error = Some(reason);
        }
    }

    /// Notes a health check that was refused or failed. A trial request then decides.
    pub fn observe_unreachable(&mut self, route: RouteId, reason: String) {
        if let Some(history) = self.routes.get_mut(&route) {
            history.health_check_error = Some(reason);
            history.health.note_missed_health_check();
        }
    }

    /// Notes a health page that says that the engine is not ready. If the engine has answered before,
    /// it is draining or restarting, and gets nothing new even if it would still serve it.
    pub fn observe_not_ready(&mut self, route: RouteId, reason: String) {
        self.observe_unreachable(route, reason);
        if let Some(history) = self.routes.get_mut(&route) {
            history.is_draining = history.has_answered;
            history.publish(self.last_tick);
        }
    }

    /// A sudden change in the route's replies since the last call.
    pub fn take_oddity(&mut self, route: RouteId) -> Option<Oddity> {
        self.routes.get_mut(&route)?.oddities.take()
    }

    /// Whether the route has attempts now, or has had one in the last seconds.
    pub fn is_in_use(&self, now: Instant, route: RouteId) -> bool {
        let history = self.routes.get(&route);
        history.is_some_and(|history| history.is_in_use(now))
    }

    /// Whether a reply of this route's that names no finish reason has been cut.
    pub fn expects_finish_reasons(&self, route: RouteId) -> bool {
        let history = self.routes.get(&route);
        history.is_some_and(|history| history.core.counters.finish_reasons.are_usual())
    }

    /// How many of the route's replies have failed validation since the last call.
    pub fn take_invalid_outputs(&mut self, route: RouteId) -> u64 {
        let history = self.routes.get_mut(&route);
        history.map_or(0, RouteHistory::take_invalid_outputs)
    }

    pub fn is_ejected(&self, route: RouteId) -> bool {
        let history = self.routes.get(&route);
        history.is_some_and(|history| history.health.is_ejected())
    }

    pub fn in_flight(&self, route: RouteId) -> u32 {
        let history = self.routes.get(&route);
        history.map_or(0, |history| history.core.counters.in_flight())
    }

    /// Whether a request of the gateway's own would delay a client's.
    pub fn is_busy(&self, now: Instant, route: RouteId) -> bool {
        let history = self.routes.get(&route);
        history.is_some_and(|history| history.is_busy(now))
    }

    /// The routes that should be sent a small request of our own, to see whether they work. Each is
    /// named once, and its result goes to [`Self::trial_ended`].
    pub fn trials_due(&mut self, now: Instant) -> Vec<RouteId> {
        let routes = self.routes.iter_mut();
        let due = routes.filter_map(|(&id, history)| history.take_trial(now).then_some(id));
        due.collect()
    }

    /// Whether the route has served a trial since then. It is given one if it has had none.
    pub fn passes_trial_since(&self, since: Instant, route: RouteId) -> bool {
        let (since, history) = (self.shared.epoch.micros(since), self.routes.get(&route));
        history
            .is_some_and(|it| it.core.counters.trials.require_since(since) == TrialResult::Passed)
    }

    pub fn trial_ended(&mut self, now: Instant, route: RouteId, result: Result<(), Fault>) {
        if let Some(history) = self.routes.get_mut(&route) {
            history.end_trial(now, result);
            history.publish(self.last_tick);
        }
    }

    pub fn status(&self, now: Instant, route: RouteId) -> Option<RouteStatus> {
        Some(self.routes.get(&route)?.status(now))
    }

    /// An id is reused as late as possible, since the prefix index may still name a former route.
    fn unused_id(&mut self) -> RouteId {
        let RouteId(last) = self.last_route;
        let mut ids = (last..=u16::MAX).skip(1).chain(1..=last).map(RouteId);
        let unused = ids.find(|id| !self.routes.contains_key(id));
        self.last_route = unused.expect("fewer than 65,536 routes");
        self.last_route
    }
}

impl ModelHistory {
    fn publish(&mut self, now: Instant) {
        if std::mem::take(&mut self.has_new_samples)
            && let Some(tps_p50) = self.speed.tokens_per_second.median()
            && let Some(ttft_p50_ms) = self.speed.ttft_ms.median()
        {
            let performance = ModelPerformance {
                tps_p50,
                ttft_p50_ms,
                age: Duration::ZERO,
            };
            let published = &self.shared.performance;
            published.store(Some(Arc::new((performance, now))));
        }
    }
}
