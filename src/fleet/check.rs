//! What `keln check` finds: in the file alone, or by asking the routes too.

use std::thread;

use anyhow::Result;
use serde::Serialize;

use super::handle::RouteHandle;
use super::load::LoadedConfig;
use super::profile::Profile;
use super::retrieval::find_kind;
use crate::canonical::ModelKind;
use crate::config::{Config, ability_names};
use crate::engine::Engine;
use crate::engine::probe::Outcome;

const LISTED_MODELS_SHOWN_MAX: usize = 5;

#[derive(Serialize)]
pub struct RouteCheck {
    pub model: String,
    pub kind: ModelKind,
    pub route: String,
    pub url: String,
    /// `None` if it has yet to be detected.
    pub engine: Option<Engine>,
    pub context_length: u32,
    pub abilities: Vec<&'static str>,
    /// Each probe's name and outcome; empty if none was sent.
    pub probes: serde_json::Map<String, serde_json::Value>,
    /// Why the route cannot serve.
    pub problem: Option<String>,
    pub advice: Vec<String>,
}

/// Fails for whatever would stop a gateway from loading the config.
pub fn check(config: &Config, live: bool) -> Result<Vec<RouteCheck>> {
    let loaded = LoadedConfig::load(config, None)?;
    loaded.require_members()?;
    if !live {
        return Ok(loaded.routes().map(|it| describe(&it.profile())).collect());
    }
    thread::scope(|scope| {
        let start = |route| thread::Builder::new().spawn_scoped(scope, move || check_live(route));
        let routes = loaded.routes().map(|route| &**route);
        let running = routes.map(start).collect::<Result<Vec<_>, _>>()?;
        let joined = running.into_iter().map(|thread| thread.join());
        let checks = joined.collect::<Result<_, _>>();
        checks.map_err(|_| anyhow::anyhow!("a check panicked"))
    })
}

fn check_live(route: &RouteHandle) -> RouteCheck {
    let problem = contact(route).err().map(|error| error.to_string());
    let profile = route.profile();
    let mut advice = Vec::from_iter(model_advice(&profile));
    if problem.is_none() {
        advice.extend(context_advice(&profile));
        advice.extend(metrics_advice(route));
        advice.extend(probe_advice(&profile));
    } else {
        advice.extend(kind_advice(route, &profile));
    }
    RouteCheck {
        problem,
        advice,
        ..describe(&profile)
    }
}

fn contact(route: &RouteHandle) -> Result<()> {
    let RouteHandle { remote, config, .. } = route;
    if remote.resolve().is_err() {
        anyhow::bail!("cannot look up the host; check its spelling");
    }
    remote.detect(config)?;
    remote.check_health(&route.profile().target().dialect)?;
    match route.model.kind {
        ModelKind::Chat if config.probe => drop(route.probe()?),
        ModelKind::Chat => {}
        ModelKind::Embedding | ModelKind::Rerank => route.sample()?,
    }
    Ok(())
}

fn describe(profile: &Profile<'_>) -> RouteCheck {
    let findings = profile.discovered.findings.as_ref();
    let outcomes = findings.into_iter().flat_map(|it| &it.outcomes);
    let probes = outcomes.map(|(probe, outcome)| (probe.name().into(), serde_json::json!(outcome)));
    RouteCheck {
        model: profile.model.id.clone(),
        kind: profile.model.kind,
        route: profile.route.name.clone(),
        url: profile.route.url.to_string(),
        engine: profile.engine(),
        context_length: profile.context_length(),
        abilities: ability_names(profile.spec().capability.abilities),
        probes: probes.collect(),
        problem: None,
        advice: Vec::new(),
    }
}

fn model_advice(profile: &Profile<'_>) -> Option<String> {
    let listed = &profile.discovered.server.as_ref()?.models;
    let shown = listed.iter().take(LISTED_MODELS_SHOWN_MAX);
    let shown: Vec<_> = shown.map(|model| format!("{:?}", model.id)).collect();
    (!listed.is_empty() && profile.listing().is_none()).then(|| {
        let (wanted, shown) = (&profile.route.model, shown.join(", "));
        format!("the engine does not list {wanted:?}; set the route's `model` to one of {shown}")
    })
}

fn kind_advice(route: &RouteHandle, profile: &Profile<'_>) -> Option<String> {
    let server = profile.discovered.server.as_ref()?;
    let found = find_kind(&route.remote.upstream, server, &route.config.model).ok()?;
    let kind = found.as_str();
    (found != ModelKind::Chat && found != route.model.kind)
        .then(|| format!("the engine serves another kind of model; set `kind = \"{kind}\"`"))
}

fn context_advice(profile: &Profile<'_>) -> Option<String> {
    let (reported, promised) = (
        profile.listing()?.context_length?,
        profile.model.context_length,
    );
    (reported < profile.route.context_length.unwrap_or(promised)).then(|| {
        format!("the engine holds only {reported} tokens; raise that, or lower `context_length`")
    })
}

fn metrics_advice(route: &RouteHandle) -> Option<String> {
    let dialect = route.profile().target().dialect;
    let remedy = match dialect.engine {
        Engine::LlamaCpp => "start llama-server with --metrics",
        Engine::Sglang => "start SGLang with --enable-metrics",
        Engine::Vllm => "start vLLM without --disable-log-stats, and let /metrics through",
        _ => return None,
    };
    let is_missing = route.remote.read_load(&dialect) == Ok(None);
    is_missing.then(|| format!("no load figures: {remedy}"))
}

fn probe_advice(profile: &Profile<'_>) -> Vec<String> {
    let (Some(findings), Some(engine)) = (&profile.discovered.findings, profile.engine()) else {
        return Vec::new();
    };
    let settled = profile.route.supported | profile.route.unsupported;
    let failed = findings.outcomes.iter().filter(|(probe, outcome)| {
        *outcome == Outcome::No && !settled.intersects(probe.abilities())
    });
    let advised = failed.filter_map(|(probe, _)| Some((probe.name(), probe.advice(engine)?)));
    advised
        .map(|(name, remedy)| format!("no {name}: {remedy}"))
        .collect()
}
