//! The models and routes that are served now, published to the shards as snapshots.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use arc_swap::ArcSwap;

use super::handle::{ModelHandle, RouteHandle};
use super::lock;
use super::sharing::{SharedEngine, shared_engines};
use crate::api::models::VectorShape;
use crate::canonical::{Capability, ModelKind};
use crate::catalog::{Catalog, Route, RouteSet, SearchService, ServedModel};
use crate::config::ModelConfig;
use crate::engine::{Engine, Reasoning};
use crate::routing::{GatewayCount, Learner, Routable, RouteId, WarmPrefixes};

/// Shards read only `catalog` and the route sets in it, so no shard takes the registry's lock.
pub struct Fleet {
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub(super) gateways: Arc<GatewayCount>,
    registry: Mutex<Registry>,
}

impl Fleet {
    /// Makes a fleet with no models. `secret` keys the prefix hashes and the cache salts.
    pub fn new(secret: [u8; 32]) -> Arc<Self> {
        let learner = Learner::new(Instant::now(), secret);
        Arc::new(Self {
            gateways: learner.gateways(),
            catalog: Arc::new(ArcSwap::from_pointee(Catalog::new(Vec::new(), None))),
            registry: Mutex::new(Registry {
                learner,
                search: None,
                models: HashMap::new(),
                routes: HashMap::new(),
                engines: HashMap::new(),
            }),
        })
    }

    pub fn warm_prefixes(&self) -> WarmPrefixes {
        self.registry().learner.warm_prefixes(Instant::now())
    }

    pub fn inherit(&self, prefixes: &WarmPrefixes) {
        self.registry().learner.inherit(Instant::now(), prefixes);
    }

    /// Changes to models or to search go through [`Self::update`], so that they are published.
    pub(super) fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    /// Changes the registry, and then publishes one new catalog.
    pub(super) fn update(&self, change: impl FnOnce(&mut Registry)) {
        let mut registry = self.registry();
        change(&mut registry);
        self.catalog.store(Arc::new(registry.catalog()));
    }

    /// Puts into effect what has just been found out about a route.
    pub(super) fn refresh(&self, route: RouteId) {
        self.update(|registry| registry.refresh(route));
    }

    /// The current version of a route, or `None` if it has been removed.
    pub(super) fn route(&self, id: RouteId) -> Option<Arc<RouteHandle>> {
        Some(self.registry().routes.get(&id)?.handle.clone())
    }

    pub(super) fn models(&self) -> Vec<Arc<ModelHandle>> {
        self.registry().models().cloned().collect()
    }
}

pub struct Registry {
    pub learner: Learner,
    pub search: Option<SearchService>,
    models: HashMap<String, ModelEntry>,
    routes: HashMap<RouteId, RouteEntry>,
    engines: HashMap<RouteId, Arc<SharedEngine>>,
}

struct ModelEntry {
    handle: Arc<ModelHandle>,
    served: Arc<ServedModel>,
}

struct RouteEntry {
    handle: Arc<RouteHandle>,
    served: Arc<Route>,
    /// Its model no longer has the route, but some attempt on it is still running.
    is_leaving: bool,
}

impl Registry {
    /// Adds models or replaces their former versions, and retires the routes that they no longer have.
    ///
    /// A model's routes change in one step. Otherwise a waiting request could find one route
    /// already drained, and its replacement not yet there.
    pub fn upsert(&mut self, models: Vec<ModelHandle>) {
        let staged = Vec::from_iter(models.into_iter().map(|model| self.stage(model)));
        // A new route must count its neighbours' attempts before any request can pick it.
        let changed = self.share_engines();
        for (model, set, former) in staged {
            for route in model.routes.iter().filter(|it| changed.contains(&it.id())) {
                self.upsert_route(&set, route.clone(), false);
            }
            self.publish_routes(&set, &model.routes);
            let entry = ModelEntry {
                served: served_model(&model, set, former.as_ref()),
                handle: Arc::new(model),
            };
            self.models.insert(entry.handle.config.id.clone(), entry);
        }
        changed.into_iter().for_each(|route| self.refresh(route));
    }

    /// Takes out the model's former version, and gives each of its routes an id.
    fn stage(&mut self, mut model: ModelHandle) -> (ModelHandle, RouteSet, Option<ModelEntry>) {
        let id = model.config.id.clone();
        // The requests that the former version has admitted must not reach routes of another kind.
        if (self.models.get(&id)).is_some_and(|former| former.served.kind != model.config.kind) {
            self.remove(&id);
        }
        let former = self
            .models
            .remove(model.former_id.take().as_ref().unwrap_or(&id));
        let set = match &former {
            Some(former) => former.served.routes.clone(),
            None => self.learner.route_set(&id),
        };
        set.set_queue_wait(model.config.queue_wait);
        for route in &model.routes {
            self.upsert_route(&set, route.clone(), false);
        }
        (model, set, former)
    }

    /// Returns the routes whose neighbours or limit have changed, which then need new versions.
    fn share_engines(&mut self) -> HashSet<RouteId> {
        let engines = shared_engines(self.routes());
        let all = engines.keys().chain(self.engines.keys()).copied();
        let changed: HashSet<_> = all
            .filter(|it| engines.get(it) != self.engines.get(it))
            .collect();
        for route in &changed {
            match engines.get(route) {
                Some(engine) => self.learner.share_engine(&engine.routes),
                None => self.learner.share_engine(&[*route]),
            }
        }
        self.engines = engines;
        changed
    }

    /// Removes a model and its routes. Their attempts finish, and its waiting requests are refused.
    pub fn remove(&mut self, model: &str) {
        if let Some(entry) = self.models.remove(model) {
            entry.served.routes.close();
            self.publish_routes(&entry.served.routes, &[]);
        }
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<ModelHandle>> {
        self.entries().map(|entry| &entry.handle)
    }

    /// The routes of all models, in no particular order. Those that are leaving are among them.
    pub fn routes(&self) -> impl Iterator<Item = &Arc<RouteHandle>> {
        self.routes.values().map(|entry| &entry.handle)
    }

    /// A model's routes, with those that are leaving.
    pub fn routes_of(&self, model: &str) -> Vec<Arc<RouteHandle>> {
        let routes = self.routes().filter(|route| route.model.id == model);
        routes.cloned().collect()
    }

    pub fn leaving_routes(&self) -> impl Iterator<Item = &Arc<RouteHandle>> {
        let leaving = self.routes.values().filter(|entry| entry.is_leaving);
        leaving.map(|entry| &entry.handle)
    }

    /// Forgets the leaving routes whose last attempt has ended, and any limit that they gave an engine.
    pub fn tidy(&mut self) {
        self.forget_idle_leavers();
        if self.engines.keys().any(|it| !self.routes.contains_key(it)) {
            self.upsert(Vec::new());
        }
    }

    fn forget_idle_leavers(&mut self) {
        let learner = &mut self.learner;
        self.routes.retain(|&id, entry| {
            let is_gone = entry.is_leaving && learner.in_flight(id) == 0;
            if is_gone {
                learner.remove(id);
            }
            !is_gone
        });
    }

    fn refresh(&mut self, route: RouteId) {
        let staying = self.routes.get(&route).filter(|entry| !entry.is_leaving);
        if let Some(route) = staying.map(|entry| entry.handle.clone())
            && let Some(entry) = self.models.get_mut(&route.model.id)
        {
            let (model, set) = (entry.handle.clone(), entry.served.routes.clone());
            self.upsert_route(&set, route, false);
            self.publish_routes(&set, &model.routes);
            // A probe may have shown that the model reasons.
            let entry = self.models.entry(model.config.id.clone());
            entry.and_modify(|entry| entry.served = served_model(&model, set, Some(entry)));
        }
    }

    fn upsert_route(&mut self, set: &RouteSet, handle: Arc<RouteHandle>, is_leaving: bool) {
        let (profile, known) = (handle.profile(), Some(handle.id()));
        let mut spec = profile.spec();
        if let Some(engine) = self.engines.get(&handle.id()) {
            spec.max_concurrent = Some(engine.max_concurrent);
            spec.shared_engine = Some(handle.config.url.url().as_str().into());
        }
        let served = Arc::new(Route {
            core: (self.learner).upsert(Instant::now(), set, known, spec),
            target: profile.target(),
            retrieval: Arc::new(profile.retrieval_target()),
            endpoint: handle.remote.upstream.endpoint.clone(),
        });
        handle.identity.id.store(served.id());
        self.routes.insert(
            served.id(),
            RouteEntry {
                handle,
                served,
                is_leaving,
            },
        );
    }

    /// Shows requests these routes, which have been upserted, and retires the set's other routes.
    fn publish_routes(&mut self, set: &RouteSet, routes: &[Arc<RouteHandle>]) {
        let former = set.current();
        let served = routes.iter().map(|it| self.routes[&it.id()].served.clone());
        set.replace(served.collect());
        let kept: HashSet<_> = routes.iter().map(|route| route.id()).collect();
        for removed in former.iter().filter(|route| !kept.contains(&route.id())) {
            let mut leaver = RouteHandle::clone(&self.routes[&removed.id()].handle);
            leaver.config.drain = true;
            self.upsert_route(set, Arc::new(leaver), true);
        }
        self.forget_idle_leavers();
    }

    fn catalog(&self) -> Catalog {
        let models = self.entries().map(|entry| entry.served.clone());
        Catalog::new(models.collect(), self.search.clone())
    }

    fn entries(&self) -> impl Iterator<Item = &ModelEntry> {
        let mut entries: Vec<_> = self.models.values().collect();
        entries.sort_by_key(|entry| entry.handle.position);
        entries.into_iter()
    }
}

fn served_model(
    model: &ModelHandle,
    routes: RouteSet,
    former: Option<&ModelEntry>,
) -> Arc<ServedModel> {
    let current = routes.current();
    let joined = || current.iter().filter(|it| !it.is_joining());
    let reasoning = match joined().next() {
        Some(_) => joined().find_map(|route| route.target.reasoning.clone()),
        None => presumed_reasoning(&model.config),
    };
    let capability = |route: &Arc<Route>| match model.config.kind {
        ModelKind::Chat => route.capability(),
        ModelKind::Embedding | ModelKind::Rerank => Capability {
            context_length: route.retrieval.context_length,
            ..route.capability()
        },
    };
    let capabilities: Vec<_> = joined().map(capability).collect();
    // An engine that refuses what is too long may hold more than it says. Others must be believed.
    let most = |it: &Capability| {
        if it.truncates {
            it.context_length
        } else {
            u32::MAX
        }
    };
    let longest = capabilities.iter().map(most).max().unwrap_or(u32::MAX);
    let dimensions = current.iter().find_map(|route| route.retrieval.dimensions);
    let tokenizer = |it: &Option<_>| it.as_ref().map(Arc::as_ptr);
    let counts_alike =
        former.filter(|it| tokenizer(&it.served.tokenizer) == tokenizer(&model.tokenizer));
    let memo = counts_alike.map_or_else(Arc::default, |it| it.served.memo.clone());
    // A model's vectors keep their length while it has no route to show it.
    let former = former.filter(|_| capabilities.is_empty());
    let dimensions = dimensions.or(former.and_then(|it| it.served.vectors.dimensions));
    let passed_fields = model.config.passed_fields();
    Arc::new(ServedModel {
        id: model.config.id.as_str().into(),
        aliases: model.config.aliases.clone(),
        kind: model.config.kind,
        vectors: VectorShape {
            dimensions,
            matryoshka: model.config.matryoshka,
        },
        added: model.added,
        context_length: model.config.context_length.min(longest),
        may_truncate: capabilities.iter().any(|it| it.truncates),
        prices: model.config.prices,
        reasoning,
        passed_fields: passed_fields.map(|(name, it)| (name.clone(), it)).collect(),
        tool_stream: model.config.tool_stream,
        tokenizer: model.tokenizer.clone(),
        memo,
        routes,
    })
}

/// How the model reasons by its config and its family, with no route to correct that.
fn presumed_reasoning(model: &ModelConfig) -> Option<Reasoning> {
    let mut target = model.family.target(&model.id, Engine::Generic.dialect());
    model.family.apply_declared(&mut target);
    model.reasoning.clone().or(target.reasoning)
}
