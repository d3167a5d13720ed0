//! Runs one verification round on a model's routes, one probe at a time.

use std::time::Duration;

use serde_json::Value;

use crate::canonical::Abilities;
use crate::engine::Engine;
use crate::engine::detect::Path;
use crate::fleet::handle::{ModelHandle, RouteHandle};
use crate::tokens;
use crate::verify::{Finding, Interruption, ProbedRoute, VerificationRound};

const TEMPLATE_WAIT_MAX: Duration = Duration::from_secs(10);

/// What a serving gateway and `keln verify` each do in their own way during a round.
pub trait RoundHooks {
    fn before_probe(&self, route: &RouteHandle);
    fn conclude(&self, route: &RouteHandle, result: Result<Finding, Interruption>, tokens: u32);
}

/// The reference takes part whether or not it is due.
pub fn run(model: &ModelHandle, is_due: impl Fn(&RouteHandle) -> bool, hooks: &impl RoundHooks) {
    let (tokenizer, reference) = (model.tokenizer.as_deref(), model.reference());
    let default_system = match tokenizer {
        Some(tokenizer) => tokenizer.default_system(),
        None => reference.and_then(|route| served_default_system(route)),
    };
    let default_system = default_system.unwrap_or_default();
    let mut round = VerificationRound::new(fastrand::u64(..), tokenizer, default_system);
    let trusted = reference.map(|route| (route, round.trust(subject(route, hooks))));
    let others = model.routes.iter().filter(|it| !it.config.reference);
    for route in others.filter(|route| is_due(route)) {
        let mut subject = subject(route, hooks);
        let finding = round.examine(&mut subject);
        hooks.conclude(route, finding, subject.tokens());
    }
    if let Some((route, finding)) = trusted {
        hooks.conclude(route, finding, round.reference_tokens());
    }
}

fn subject<'a>(route: &'a RouteHandle, hooks: &'a impl RoundHooks) -> ProbedRoute<'a> {
    let profile = route.profile();
    let target = profile.target();
    let logprobs = Abilities::LOGPROBS | Abilities::TOP_LOGPROBS;
    let is_untried =
        profile.discovered.findings.is_none() && !route.config.unsupported.intersects(logprobs);
    let tries_logprobs = is_untried || target.dialect.abilities.contains(logprobs);
    ProbedRoute::new(target, tries_logprobs, move |target, request| {
        hooks.before_probe(route);
        route.remote.upstream.complete(target, request)
    })
}

/// llama.cpp shows its chat template, which can stand in for a tokenizer's.
fn served_default_system(reference: &RouteHandle) -> Option<String> {
    let engine = reference.profile().engine();
    engine.filter(|&engine| engine == Engine::LlamaCpp)?;
    let upstream = &reference.remote.upstream;
    let page = upstream.get(Path::Root("/props"), TEMPLATE_WAIT_MAX).ok()?;
    tokens::default_system_in(&serde_json::from_slice::<Value>(&page).ok()?)
}
