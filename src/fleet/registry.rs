//! The plan in effect and what is learned of its routes, published to the shards as snapshots.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use arc_swap::ArcSwap;

use super::link::Link;
use super::plan::{Member, Plan};
use super::{lock, watch};
use crate::canonical::{Fault, Message, Request, Role};
use crate::catalog::{Catalog, Route, RouteSet, ServedModel};
use crate::engine::UpstreamRequest;
use crate::routing::{Learner, Routable, RouteId};

/// Shards read only `catalog` and the pools in it; no shard takes a lock of ours.
pub struct Fleet {
    pub catalog: Arc<ArcSwap<Catalog>>,
    state: Mutex<State>,
}

pub struct State {
    pub learner: Learner,
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub models: Vec<Arc<ServedModel>>,
}

impl Fleet {
    /// `added` has, for each model, the time at which it first joined.
    pub fn new(plan: Plan, added: &[u64], secret: [u8; 32]) -> Arc<Self> {
        let mut learner = Learner::new(Instant::now(), secret);
        let models = enrol(&mut learner, &[], &plan, added);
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
        let state = &mut *self.state();
        state.models = enrol(&mut state.learner, &state.models, &plan, added);
        self.catalog.store(catalog(&plan, &state.models).into());
        state.plan = Arc::new(plan);
    }

    /// Puts into effect what has just been found out about a route.
    pub fn refresh(&self, link: &Arc<Link>) {
        let state = &mut *self.state();
        let plan = &state.plan;
        if plan.member(link).is_some() {
            let added: Vec<_> = state.models.iter().map(|model| model.added).collect();
            state.models = enrol(&mut state.learner, &state.models, plan, &added);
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
            named.spawn(move || fleet.run_trial(trial)).ok();
        }
    }

    fn run_trial(&self, trial: RouteId) {
        let plan = self.plan();
        let is_due = |it: &Member| it.link.id() == trial;
        let Some(member) = plan.members().find(is_due) else {
            return;
        };
        let mut request = Request::new(&*member.link.model, vec![Message::text(Role::User, "Hi")]);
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
fn enrol(
    learner: &mut Learner,
    former: &[Arc<ServedModel>],
    plan: &Plan,
    added: &[u64],
) -> Vec<Arc<ServedModel>> {
    let mut former: HashMap<_, _> = former.iter().map(|it| (&*it.id, &it.routes)).collect();
    let models = plan.config.models.iter().enumerate().map(|(index, model)| {
        let known = former.remove(&*model.id).cloned();
        let routes = known.unwrap_or_else(|| learner.route_set(&model.id));
        set_routes(learner, &routes, plan.members_of(index));
        let reasoning = |route: &Arc<Route>| route.target.reasoning.clone();
        Arc::new(ServedModel {
            id: model.id.as_str().into(),
            aliases: model.aliases.clone(),
            added: added[index],
            context_length: model.context_length,
            prices: model.prices,
            reasoning: routes.current().iter().find_map(reasoning),
            tokenizer: plan.tokenizer(model),
            routes,
        })
    });
    let models = models.collect();
    for removed in former.into_values() {
        set_routes(learner, removed, std::iter::empty());
    }
    models
}

fn set_routes<'a>(
    learner: &mut Learner,
    set: &RouteSet,
    members: impl Iterator<Item = Member<'a>>,
) {
    let current = set.current();
    let mut former: HashMap<_, _> = current.iter().map(|it| (it.name(), it.id())).collect();
    let routes = members.map(|member| {
        let (known, profile) = (former.remove(&member.link.route), member.profile());
        let core = learner.upsert(Instant::now(), set, known, profile.spec());
        member.link.id.get_or_init(|| core.id());
        Arc::new(Route {
            core,
            target: profile.target(),
            endpoint: member.link.upstream.endpoint.clone(),
        })
    });
    set.replace(routes.collect());
    former.into_values().for_each(|id| learner.remove(id));
}

fn catalog(plan: &Plan, models: &[Arc<ServedModel>]) -> Catalog {
    Catalog::new(models.to_vec(), plan.search())
}
