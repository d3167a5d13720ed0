//! Keeps in the database what a route's probes found, and its answers to synthetic prompts.
//!
//! Both are about an engine, so they are stored under the model's id and the route's upstream.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::stored::fingerprint;
use crate::engine::Engine;
use crate::engine::probe::Findings;
use crate::fleet::handle::{ModelHandle, RouteHandle};
use crate::fleet::presence;
use crate::store::{RouteEvidence, Store, StoreError};
use crate::verify::PastAnswers;

#[derive(Deserialize, Serialize)]
struct StoredProbes {
    findings: Findings,
    engine: Option<Engine>,
    listed: Option<String>,
}

/// Gives the routes that are new to this process what their probes found before. One that is
/// unknown, or lists another model, is held back if the model has a known route.
pub fn restore_probes(store: &mut Store, model: &ModelHandle) -> Result<(), StoreError> {
    let probed = model.routes.iter().filter(|it| it.config.probe);
    let mut unknown = Vec::new();
    for route in probed.clone() {
        let is_known = route.remote.discovered().findings.is_some();
        if !is_known && !restore(store, route)? {
            unknown.push(route);
        }
    }
    if unknown.len() < probed.count() {
        for route in unknown {
            route.verification_state().held_since = Some(Instant::now());
        }
    }
    Ok(())
}

/// Returns whether the engine is the one that was probed.
fn restore(store: &mut Store, route: &RouteHandle) -> Result<bool, StoreError> {
    let row = store.evidence(&key(route), RouteEvidence::Probes)?;
    let Some(stored) = row.and_then(|it| serde_json::from_str::<StoredProbes>(&it).ok()) else {
        return Ok(false);
    };
    let profile = route.profile();
    if profile.engine().is_some() && profile.engine() != stored.engine {
        return Ok(false);
    }
    route.remote.discovered().findings = Some(stored.findings);
    let mut state = route.verification_state();
    (state.probes.listed, state.probes.is_outdated) = (stored.listed, true);
    drop(state);
    let server = profile.discovered.server;
    Ok(!server.is_some_and(|it| presence::note_listing(route, &it)))
}

pub fn save_probes(store: &mut Store, route: &RouteHandle) -> Result<(), StoreError> {
    let profile = route.profile();
    let engine = profile.engine();
    let Some(findings) = profile.discovered.findings else {
        return Ok(());
    };
    let listed = profile.verification_state.probes.listed;
    let row = json!(StoredProbes {
        findings,
        engine,
        listed
    });
    store.set_evidence(&key(route), RouteEvidence::Probes, &row.to_string())
}

pub fn past_answers(store: &mut Store, route: &RouteHandle) -> Result<PastAnswers, StoreError> {
    let row = store.evidence(&key(route), RouteEvidence::Answers)?;
    Ok(row
        .and_then(|it| serde_json::from_str(&it).ok())
        .unwrap_or_default())
}

pub fn save_past_answers(
    store: &mut Store,
    route: &RouteHandle,
    past: &PastAnswers,
) -> Result<(), StoreError> {
    store.set_evidence(
        &key(route),
        RouteEvidence::Answers,
        &json!(past).to_string(),
    )
}

fn key(route: &RouteHandle) -> String {
    json!([&route.model.id, &fingerprint(&route.config)]).to_string()
}
