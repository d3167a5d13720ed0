//! The plan in effect and what is learned of its routes, published to the shards as snapshots.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use arc_swap::ArcSwap;

use super::link::Link;
use super::plan::{Member, Plan};
use super::{lock, watch};
use crate::canonical::{Fault, Message, Request, Role};
use crate::catalog::{self, Catalog, ServedModel};
use crate::engine::UpstreamRequest;
use crate::routing::{Learner, RouteSet, Trial};
/// Shards read only `catalog` and the pools in it; no shard takes a lock of ours.
pub struct Fleet {
    pub catalog: Arc<ArcSwap<Catalog>>,
    state: Mutex<State>,
}

pub struct State {
    pub learner: Learner,
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub models: Vec<Arc<catalog::Model>>,
}

impl Fleet {
    /// `added` has, for each model, the time at which it first joined.
    pub fn new(plan: Plan, added: &[u64], secret: [u8; 32]) -> Arc<Self> {
        let mut learner = Learner::new(Instant::now(), secret);
        let models = enrol(&mut learner, &plan, added);
        Arc::new(Self {
            catalog: Arc::new(ArcSwap::from_pointee(catalog(&plan, &models))),
            state: Mutex::new(State {
                learner,
                plan: Arc::new(plan),
                models,
            }),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.state().plan.clone()
    }

    /// Requests in flight keep the catalog that they began with.
    pub fn replace(&self, plan: Plan, added: &[u64]) {
        let mut state = self.state();
        state.models = enrol(&mut state.learner, &plan, added);
        self.catalog.store(catalog(&plan, &state.models).into());
        state.plan = Arc::new(plan);
    }

    /// Puts into effect what has just been found out about a route.
    pub fn refresh(&self, link: &Arc<Link>) {
        let state = &mut *self.state();
        let plan = &state.plan;
        let place = (0..state.models.len()).find_map(|model| {
            let mut members = plan.members_of(model).enumerate();
            Some((model, members.find(|(_, it)| Arc::ptr_eq(it.link, link))?))
        });
        let Some((index, (route, member))) = place else {
            return;
        };
        let profile = member.profile();
        let (target, spec) = (profile.target(), profile.spec());
        let current = &state.models[index];
        let began_to_reason = target.reasoning.is_some() && current.offering.reasoning.is_none();
        current.offering.routes[route].target.store(target.into());
        let learner = &mut state.learner;
        learner.set_capability(&link.model, &link.route, spec.capability);
        learner.set_salted(&link.model, &link.route, spec.salted);
        learner.set_excluded(&link.model, &link.route, profile.exclusion());
        if began_to_reason {
            let pool = current.offering.pool.clone();
            state.models[index] = served(plan, index, pool, current.added);
            self.catalog.store(catalog(plan, &state.models).into());
        }
    }

    pub fn tick(self: &Arc<Self>, now: Instant) {
        watch::start_due_rounds(self, &self.plan(), now);
        let mut state = self.state();
        state.learner.tick(now);
        for trial in state.learner.trials_due(now) {
            let fleet = self.clone();
            // If no thread can be had, the learner asks for the trial again later.
            let named = thread::Builder::new().name("keln-trial".into());
            named.spawn(move || fleet.run_trial(&trial)).ok();
        }
    }

    fn run_trial(&self, trial: &Trial) {
        let plan = self.plan();
        let is_due = |it: &Member| it.link.model == trial.model && it.link.route == trial.route;
        let Some(member) = plan.members().find(is_due) else {
            return;
        };
        let mut request = Request::new(&*trial.model, vec![Message::text(Role::User, "Hi")]);
        request.max_tokens = Some(1);
        let (upstream, target) = (&member.link.upstream, member.profile().target());
        let result = match upstream.complete(&target, &UpstreamRequest::new(&request)) {
            // An engine that is merely full passes its health check. One that is loading does not.
            Err(Fault::Busy { .. }) if member.link.is_down() => Err(Fault::Broken),
            result => result.map(drop),
        };
        let learner = &mut self.state().learner;
        learner.trial_ended(Instant::now(), trial, result);
    }
}

/// Gives the learner the plan's routes. It keeps what it knows of those that it has already.
fn enrol(learner: &mut Learner, plan: &Plan, added: &[u64]) -> Vec<Arc<catalog::Model>> {
    let models = &plan.config.models;
    learner.retain_models(|id| models.iter().any(|model| model.id == id));
    let enrolled = models.iter().enumerate().map(|(index, model)| {
        let specs = plan.members_of(index).map(|it| it.profile().spec());
        let pool = learner.pool(Instant::now(), &model.id, specs.collect());
        for member in plan.members_of(index) {
            let route = member.route;
            learner.set_excluded(&model.id, &route.name, member.profile().exclusion());
            learner.set_drained(&model.id, &route.name, route.drain);
        }
        served(plan, index, pool, added[index])
    });
    enrolled.collect()
}

fn served(plan: &Plan, index: usize, pool: RouteSet, added: u64) -> Arc<catalog::Model> {
    let model = &plan.config.models[index];
    let routes = plan.members_of(index).map(|member| catalog::Route {
        name: member.link.route.clone(),
        cost: member.route.cost,
        target: ArcSwap::from_pointee(member.profile().target()),
    });
    let routes: Vec<_> = routes.collect();
    let reasoning = |route: &catalog::Route| route.target.load().reasoning.clone();
    let endpoints = plan.members_of(index).map(|it| &it.link.upstream.endpoint);
    Arc::new(catalog::Model {
        offering: Arc::new(ServedModel {
            id: model.id.as_str().into(),
            context_length: model.context_length,
            prices: model.prices,
            reasoning: routes.iter().find_map(reasoning),
            tokenizer: plan.tokenizer(model),
            pool,
            routes,
        }),
        endpoints: endpoints.cloned().collect(),
        aliases: model.aliases.clone(),
        added,
    })
}

fn catalog(plan: &Plan, models: &[Arc<catalog::Model>]) -> Catalog {
    Catalog::new(models.to_vec(), plan.search())
}
