//! Runs one round on a model's routes, one probe at a time.

use std::time::Duration;

use serde_json::Value;

use crate::canonical::Abilities;
use crate::engine::Engine;
use crate::engine::detect::Path;
use crate::fleet::plan::{Member, Plan};
use crate::tokens;
use crate::verify::{Finding, Interruption, Round, Subject};

const TEMPLATE_WAIT_MAX: Duration = Duration::from_secs(10);

/// The process in which a round runs.
pub trait Host {
    fn before_probe(&self, member: Member<'_>);
    fn conclude(&self, member: Member<'_>, result: Result<Finding, Interruption>, tokens: u32);
}

pub fn reference(plan: &Plan, index: usize) -> Option<Member<'_>> {
    let name = &plan.config.models[index].reference()?.name;
    plan.members_of(index).find(|it| it.route.name == *name)
}

/// The reference takes part whether or not it is due.
pub fn run(plan: &Plan, index: usize, is_due: impl Fn(&Member) -> bool, host: &impl Host) {
    let tokenizer = plan.tokenizer(&plan.config.models[index]);
    let reference = reference(plan, index);
    let default_system = match &tokenizer {
        Some(tokenizer) => tokenizer.default_system(),
        None => reference.and_then(served_default_system),
    };
    let default_system = default_system.unwrap_or_default();
    let mut round = Round::new(fastrand::u64(..), tokenizer.as_deref(), default_system);
    let trusted = reference.map(|member| (member, round.trust(subject(member, host))));
    let others = plan.members_of(index).filter(is_due);
    for member in others.filter(|it| !it.route.reference) {
        let mut subject = subject(member, host);
        let finding = round.examine(&mut subject);
        host.conclude(member, finding, subject.tokens());
    }
    if let Some((member, finding)) = trusted {
        host.conclude(member, finding, round.reference_tokens());
    }
}

fn subject<'a>(member: Member<'a>, host: &'a impl Host) -> Subject<'a> {
    let profile = member.profile();
    let target = profile.target();
    let logprobs = Abilities::LOGPROBS | Abilities::TOP_LOGPROBS;
    let is_untried =
        profile.knowledge.findings.is_none() && !member.route.unsupported.intersects(logprobs);
    let tries_logprobs = is_untried || target.dialect.abilities.contains(logprobs);
    Subject::new(target, tries_logprobs, move |target, order| {
        host.before_probe(member);
        member.link.upstream.complete(target, order)
    })
}

/// llama.cpp shows its chat template, which can stand in for a tokenizer's.
fn served_default_system(reference: Member<'_>) -> Option<String> {
    let engine = reference.profile().engine();
    engine.filter(|&engine| engine == Engine::LlamaCpp)?;
    let upstream = &reference.link.upstream;
    let page = upstream.get(Path::Root("/props"), TEMPLATE_WAIT_MAX).ok()?;
    tokens::default_system_in(&serde_json::from_slice::<Value>(&page).ok()?)
}
