//! Runs one verification round on a model's routes. Each route gets one probe at a time.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::evidence;
use crate::canonical::{Abilities, Fault, Refusal};
use crate::engine::detect::Path;
use crate::engine::{Answer, Engine, Target, UpstreamRequest, ollama_chat};
use crate::fleet::handle::{ModelHandle, RouteHandle, outwait_busy};
use crate::fleet::lock;
use crate::fleet::upstream::{PollError, Upstream};
use crate::store::Store;
use crate::tokens;
use crate::verify::{
    Authority, Participant, PastAnswers, ProbedRoute, Question, RoundSetup, RouteResult,
    RouteTraits, ollama, run_round,
};

const TEMPLATE_WAIT_MAX: Duration = Duration::from_secs(10);
/// A route that says it is full delays the others' probes this long at most, for each question.
const BUSY_WAIT_MAX: Duration = Duration::from_secs(3);
const PROBES_AT_ONCE_MAX: usize = 16;

/// What a serving gateway and `keln verify` each do in their own way during a round.
pub trait RoundHooks: Sync {
    fn store(&self) -> &Mutex<Store>;
    fn before_probe(&self, route: &RouteHandle);
    fn conclude(&self, route: &RouteHandle, result: RouteResult);
}

/// A route that takes part in a round.
pub struct Entrant {
    pub route: Arc<RouteHandle>,
    /// The round is run for this route.
    pub is_due: bool,
}

pub fn run(model: &ModelHandle, entrants: &[Entrant], hooks: &impl RoundHooks) {
    let (tokenizer, has_reference) = (model.tokenizer.as_deref(), model.reference().is_some());
    let default_system = match (tokenizer, model.reference()) {
        (Some(tokenizer), _) => tokenizer.default_system(),
        (None, Some(reference)) => served_default_system(reference),
        (None, None) => entrants
            .iter()
            .find_map(|it| served_default_system(&it.route)),
    };
    let is_absent_voter = |route: &Arc<RouteHandle>| {
        route.config.probe
            && !route.config.drain
            && authority(route) == Authority::Voter
            && !entrants.iter().any(|it| Arc::ptr_eq(&it.route, route))
    };
    let setup = RoundSetup {
        seed: fastrand::u64(..),
        tokenizer,
        default_system: &default_system.unwrap_or_default(),
        lacks_a_voter: model.routes.iter().any(is_absent_voter),
        ask_all,
    };
    // A past that could not be read is not overwritten either.
    let pasts = Vec::from_iter(entrants.iter().map(|it| {
        let read = || evidence::past_answers(&mut lock(hooks.store()), &it.route).ok();
        (!has_reference).then(read).flatten()
    }));
    let participants = (entrants.iter().zip(&pasts))
        .map(|(it, past)| participant(it, past.clone().unwrap_or_default(), hooks));
    let results = run_round(&setup, participants.collect());
    for ((Entrant { route, .. }, past), result) in entrants.iter().zip(pasts).zip(results) {
        let Some(result) = result else { continue };
        if past.is_some() && result.finding.is_ok() {
            // If this fails, the next round compares with the answers that were stored before.
            evidence::save_past_answers(&mut lock(hooks.store()), route, &result.past).ok();
        }
        hooks.conclude(route, result);
    }
}

fn authority(route: &RouteHandle) -> Authority {
    match route.verification(|it| it.has_failed()) {
        _ if route.config.reference => Authority::Reference,
        true => Authority::Excluded,
        false => Authority::Voter,
    }
}

fn ask_all(routes: &mut [&mut ProbedRoute<'_>], question: &Question) {
    for batch in routes.chunks_mut(PROBES_AT_ONCE_MAX) {
        thread::scope(|scope| {
            for route in batch {
                // A route whose thread cannot start is compared on the other questions.
                let named = thread::Builder::new().name("keln-round".into());
                named.spawn_scoped(scope, || route.ask(question)).ok();
            }
        });
    }
}

fn participant<'a>(
    entrant: &'a Entrant,
    past: PastAnswers,
    hooks: &'a impl RoundHooks,
) -> Participant<'a> {
    let route = &*entrant.route;
    let (profile, upstream) = (route.profile(), &route.remote.upstream);
    let target = profile.target();
    let logprobs = Abilities::LOGPROBS | Abilities::TOP_LOGPROBS;
    let is_untried =
        profile.discovered.findings.is_none() && !route.config.unsupported.intersects(logprobs);
    let (engine, abilities) = (target.dialect.engine, target.dialect.abilities);
    // A proxy may let only Ollama's OpenAI API through.
    let has_own_api = engine == Engine::Ollama
        && upstream
            .get(Path::Root("/api/version"), TEMPLATE_WAIT_MAX)
            .is_ok();
    let traits = RouteTraits {
        context_length: profile.context_length(),
        tries_logprobs: is_untried || abilities.contains(logprobs),
        may_penalize: matches!(engine, Engine::Ollama | Engine::Generic)
            && !has_own_api
            && !abilities.contains(Abilities::REPETITION_PENALTY),
    };
    let complete = move |target: &Target, request: &UpstreamRequest<'_>| {
        hooks.before_probe(route);
        let mut wait_left = BUSY_WAIT_MAX;
        outwait_busy(&mut wait_left, || {
            within_limit(route, |wait| match has_own_api {
                true => complete_on_ollama(upstream, target, request, wait),
                false => upstream.complete_within(target, request, wait),
            })
        })
    };
    Participant {
        name: route.config.name.clone(),
        route: ProbedRoute::new(target, traits, complete),
        authority: authority(route),
        is_due: entrant.is_due,
        past,
    }
}

fn within_limit(
    route: &RouteHandle,
    probe: impl FnOnce(Duration) -> Result<Answer, Fault>,
) -> Result<Answer, Fault> {
    let (began, limit) = (
        Instant::now(),
        route.verification_state().probe_wait.limit(),
    );
    let answer = probe(limit);
    let is_late = (route.verification_state().probe_wait).note_probe(began, Instant::now());
    answer.map_err(|fault| if is_late { Fault::Silent } else { fault })
}

fn complete_on_ollama(
    upstream: &Upstream,
    target: &Target,
    request: &UpstreamRequest<'_>,
    wait: Duration,
) -> Result<Answer, Fault> {
    let body = ollama::write_probe(target, request)?.to_vec();
    match upstream.post(Path::Root(ollama_chat::PATH), &body, wait) {
        Ok(reply) => ollama::read_reply(target, request, &reply),
        Err(PollError::Status(400)) => Err(Fault::Rejected(Refusal::Unknown)),
        Err(error) => Err(Fault::from(&error)),
    }
}

/// llama.cpp shows its chat template, which can stand in for a tokenizer's.
fn served_default_system(route: &RouteHandle) -> Option<String> {
    let engine = route.profile().engine();
    engine.filter(|&engine| engine == Engine::LlamaCpp)?;
    let upstream = &route.remote.upstream;
    let page = upstream.get(Path::Root("/props"), TEMPLATE_WAIT_MAX).ok()?;
    tokens::default_system_in(&serde_json::from_slice::<Value>(&page).ok()?)
}
