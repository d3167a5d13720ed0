//! Verifies the routes of embedding models and rerankers, and keeps each model's fingerprint in
//! the database, where restarts and other gateways find it.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tracing::{info, warn};

use super::handle::{ModelHandle, RouteHandle};
use super::load::LoadedConfig;
use super::registry::Fleet;
use super::retrieval::SampleError;
use crate::canonical::ModelKind;
use crate::config::{Config, ModelConfig};
use crate::routing::RouteId;
use crate::store::{Database, Store, StoreError};
use crate::verify::Fingerprint;

const TICK: Duration = Duration::from_millis(250);
/// Fingerprints are read this often, since other gateways and the operator change them too.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);
/// A start or a reload waits this long for samples, so that routes can serve from its first moment.
pub const FIRST_SAMPLE_WAIT_MAX: Duration = Duration::from_secs(5);
/// The routes that have answered set a first fingerprint, once the others have had this long.
const VOTE_WAIT_MAX: Duration = Duration::from_secs(30);

/// Samples the routes of a config that need it, all at once, and gives them their fingerprints.
/// With no limit on the `wait`, no later sample is expected.
pub fn check_new_routes(
    store: &mut Store,
    loaded: &LoadedConfig,
    wait: Duration,
) -> Result<(), StoreError> {
    let (done, all_done) = crossbeam::channel::bounded::<()>(0);
    let models = || loaded.models.iter().filter(|it| has_fingerprint(it));
    for route in models().flat_map(due_routes) {
        let (route, done) = (route.clone(), done.clone());
        thread::spawn(move || {
            route.sample().ok();
            drop(done);
        });
    }
    drop(done);
    all_done.recv_timeout(wait).ok();
    let vote_wait = match wait {
        Duration::MAX => Duration::ZERO,
        _ => VOTE_WAIT_MAX,
    };
    models().try_for_each(|model| reconcile(store, model, vote_wait))
}

/// Starts the thread that goes on verifying while the gateway serves.
pub fn start(fleet: &Arc<Fleet>, database: &Database) -> std::io::Result<()> {
    let mut checker = Checker {
        fleet: fleet.clone(),
        database: database.clone(),
        store: None,
        reconcile_at: Instant::now(),
        sampling: HashMap::new(),
    };
    let run = move || {
        loop {
            thread::sleep(TICK);
            checker.tick();
        }
    };
    let named = thread::Builder::new().name("keln-vectors".into());
    named.spawn(run).map(drop)
}

struct Checker {
    fleet: Arc<Fleet>,
    database: Database,
    /// It is opened once a model needs it.
    store: Option<Store>,
    reconcile_at: Instant,
    /// A route has a thread for its sample, so that one that hangs delays no other.
    sampling: HashMap<RouteId, JoinHandle<()>>,
}

impl Checker {
    fn tick(&mut self) {
        let mut models = self.fleet.models();
        models.retain(|model| has_fingerprint(model));
        self.sampling.retain(|_, thread| !thread.is_finished());
        for route in models.iter().flat_map(|model| due_routes(model)) {
            if self.sampling.contains_key(&route.id()) {
                continue;
            }
            let (fleet, handle) = (self.fleet.clone(), route.clone());
            let run = move || _ = verify_route(&fleet, &handle);
            let thread = thread::Builder::new().name("keln-sample".into()).spawn(run);
            self.sampling.extend(thread.map(|it| (route.id(), it)));
        }
        if !models.is_empty() && Instant::now() >= self.reconcile_at {
            // An error is ignored here, since the ledger reports a database that is down.
            self.reconcile(&models).ok();
            self.reconcile_at = Instant::now() + RECONCILE_INTERVAL;
        }
        for route in models.iter().flat_map(|model| &model.routes) {
            publish(&self.fleet, route);
        }
    }

    fn reconcile(&mut self, models: &[Arc<ModelHandle>]) -> Result<(), StoreError> {
        let store = self.store.take();
        let mut store = store.map_or_else(|| Store::open(&self.database), Ok)?;
        for model in models {
            reconcile(&mut store, model, VOTE_WAIT_MAX)?;
        }
        self.store = Some(store);
        Ok(())
    }
}

fn has_fingerprint(model: &ModelHandle) -> bool {
    model.config.kind != ModelKind::Chat
}

fn is_up(route: &RouteHandle) -> bool {
    !route.config.drain && !route.remote.is_down()
}

fn due_routes(model: &ModelHandle) -> impl Iterator<Item = &Arc<RouteHandle>> {
    let is_due = |route: &RouteHandle| {
        let profile = route.profile();
        // A model that nobody uses is not loaded for this. The canary guards its next batch.
        let interval = match profile.is_unloaded() {
            true => Duration::MAX,
            false => model.verify.interval,
        };
        let state = &profile.discovered.fingerprint;
        state.is_due(Instant::now(), &profile.retrieval_target(), interval)
    };
    (model.routes.iter()).filter(move |it| is_up(it) && !it.remote.needs_detection() && is_due(it))
}

/// Samples a route, and puts its verdict into effect.
pub(super) fn verify_route(fleet: &Fleet, route: &RouteHandle) -> Result<(), SampleError> {
    let outcome = route.sample();
    if route.remote.is_down() {
        // The engine that answered may not be the one that comes back.
        route.remote.discovered().fingerprint.note_absence();
    }
    publish(fleet, route);
    outcome
}

/// Shows requests what has changed about a route, if anything has.
pub(super) fn publish(fleet: &Fleet, handle: &RouteHandle) {
    let unpublished = (handle.remote.discovered().fingerprint).take_unpublished(&handle.config);
    let Some(former_exclusion) = unpublished else {
        return;
    };
    fleet.refresh(handle.id());
    let (model, route) = handle.names();
    match (former_exclusion, handle.profile().exclusion()) {
        (Some(_), None) => info!(model, route, "the route matches the fingerprint"),
        (former, Some(reason)) if former.as_ref() != Some(&reason) => {
            warn!(model, route, reason, "the route gets no requests");
        }
        _ => {}
    }
}

/// Gives a model's routes its stored fingerprint, or has them set one.
fn reconcile(
    store: &mut Store,
    model: &ModelHandle,
    vote_wait: Duration,
) -> Result<(), StoreError> {
    let id = &model.config.id;
    let mut stored = store.fingerprint(id)?;
    if stored.is_none() {
        // A model that was renamed keeps its fingerprint, if its former id is one of its aliases.
        let aliases = model.config.aliases.iter();
        let mut inherited = aliases.filter_map(|alias| store.fingerprint(alias).transpose());
        if let Some(first) = inherited
            .next()
            .transpose()?
            .or_else(|| elect(model, vote_wait))
        {
            // Another gateway may have been quicker, so what counts is read back.
            store.add_fingerprint(id, &first)?;
            stored = store.fingerprint(id)?;
            info!(model = id, "the model's fingerprint is set");
        }
    }
    let fingerprint = stored.and_then(|json| serde_json::from_str(&json).ok().map(Arc::new));
    for route in &model.routes {
        let state = &mut route.remote.discovered().fingerprint;
        state.set_fingerprint(fingerprint.clone());
    }
    Ok(())
}

/// The reference's answers, or with no reference those on which most routes agree, as JSON.
fn elect(model: &ModelHandle, wait: Duration) -> Option<String> {
    let has_reference = model.routes.iter().any(|route| route.config.reference);
    let voters = (model.routes.iter()).filter(|it| it.config.reference || !has_reference);
    let (mut samples, mut is_complete, mut is_overdue) = (Vec::new(), true, false);
    for route in voters.filter(|route| is_up(route)) {
        let state = &route.remote.discovered().fingerprint;
        // After a reset, only samples that were taken since then count.
        match state.tried_at().filter(|_| state.fingerprint().is_none()) {
            Some(at) => {
                samples.extend(state.sample().cloned());
                is_overdue |= at.elapsed() >= wait;
            }
            None => is_complete = false,
        }
    }
    let answers: Vec<_> = samples.iter().map(|sample| &sample.answers).collect();
    let elected = Fingerprint::most_agreed(&answers).filter(|_| is_complete || is_overdue)?;
    serde_json::to_string(elected).ok()
}

#[derive(Serialize)]
pub struct FingerprintSummary {
    pub model: String,
    pub kind: Option<ModelKind>,
    pub dimensions: Option<u32>,
    pub set_at: Timestamp,
}

pub fn list(store: &mut Store) -> Result<Vec<FingerprintSummary>> {
    let summaries = store
        .fingerprints()?
        .into_iter()
        .map(|(model, json, set_at)| {
            let fingerprint = serde_json::from_str::<Fingerprint>(&json).ok();
            FingerprintSummary {
                model,
                kind: fingerprint.as_ref().map(Fingerprint::kind),
                dimensions: fingerprint.as_ref().and_then(Fingerprint::dimensions),
                set_at,
            }
        });
    Ok(summaries.collect())
}

/// Forgets a model's fingerprint, under its id and its aliases, so that its routes set a new one.
pub fn reset(store: &mut Store, config: &Config, typed: &str) -> Result<()> {
    let name = typed.trim().to_lowercase();
    let names = |it: &ModelConfig| [it.aliases.clone(), vec![it.id.clone()]].concat();
    // The config does not have the models that `--upstream` found.
    let names = config
        .models
        .iter()
        .map(names)
        .find(|it| it.contains(&name));
    let removed = store.remove_fingerprints(&names.unwrap_or_else(|| vec![name.clone()]))?;
    ensure!(
        removed,
        "`{name}` has no fingerprint; `keln fingerprint list` shows the models that have one"
    );
    Ok(())
}
