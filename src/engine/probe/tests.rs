//! Probes against imagined engines that honour, ignore or refuse what they are asked.

use super::*;
use crate::canonical::{Ending, FinishReason, OutputFormat, Refusal, Role, ToolCall, ToolChoice};
use crate::engine::{TokenLogprobs, write_request};

/// Says the same whatever is asked.
fn deaf(_: &Target, upstream: &UpstreamRequest<'_>) -> Result<Answer, Fault> {
    if upstream.request.choices > 1 {
        return Err(Fault::Broken);
    }
    let mut answer = Answer::default();
    answer.content = match upstream.request.sampling.seed {
        Some(_) => fastrand::u64(..).to_string(),
        None => "Hello there".into(),
    };
    answer.tokens = vec!["Hello".into(), " there".into()];
    answer.completion.usage.prompt = Some(10);
    answer.completion.choices.push(Ending {
        reason: FinishReason::Stop,
        calls: Vec::new(),
    });
    Ok(answer)
}

fn obedient(target: &Target, upstream: &UpstreamRequest<'_>) -> Result<Answer, Fault> {
    let request = upstream.request;
    let mut one_choice = request.clone();
    (one_choice.choices, one_choice.sampling.seed) = (1, None);
    let mut answer = deaf(target, &UpstreamRequest::new(&one_choice))?;
    answer.completion.usage.prompt =
        Some((request.prompt_bytes() + request.images().count()) as u32);
    answer.completion.usage.cached = Some(0);
    let body = write_request(target, upstream).to_vec();
    let mentions = |text| String::from_utf8_lossy(&body).contains(text);
    if request.images().count() > 0 {
        // These letters of an image's URL encode a red palette.
        answer.content = if mentions("BMVEX/AA") {
            "Red."
        } else {
            "Blue."
        }
        .into();
    }
    if request.must_call() || (request.offers_tools() && mentions("weather in Paris")) {
        answer.completion.choices[0].calls.push(ToolCall {
            id: "a".into(),
            name: request.tools[0].name.clone(),
            arguments: "{}".into(),
        });
    }
    if request.format != OutputFormat::Text {
        answer.content = "{\n \"city\": \"Ro".into();
    }
    if request.sampling.logit_bias.is_some() {
        answer.tokens = vec!["()".into(); 4];
    }
    if let Some(count) = request.logprobs {
        let token = |top_logprobs| TokenLogprobs {
            token: "a".into(),
            logprob: -1.0,
            bytes: vec![b'a'],
            top_logprobs,
        };
        answer
            .logprobs
            .push(token(vec![token(Vec::new()); count as usize]));
    }
    if upstream.resume.is_some() {
        (answer.reasoning, answer.content) = (" six".into(), " six seven".into());
    }
    Ok(answer)
}

fn probed(
    engine: Engine,
    model: &str,
    complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>,
) -> (Findings, Target) {
    let mut target = Target::new(model, engine.dialect());
    let findings = run(&target, complete).unwrap();
    findings.apply(&mut target);
    (findings, target)
}

fn probed_abilities() -> Abilities {
    Probe::ALL.into_iter().map(Probe::abilities).collect()
}

#[test]
fn a_generic_route_earns_what_it_shows() {
    let (findings, target) = probed(Engine::Generic, "qwen3", obedient);
    assert_eq!(
        findings.outcomes,
        Probe::ALL.map(|probe| (probe, Outcome::Yes))
    );
    assert!(target.dialect.abilities.contains(probed_abilities()));
}

#[test]
fn a_route_loses_what_it_ignores_at_200() {
    let (findings, target) = probed(Engine::LlamaCpp, "qwen3", deaf);
    assert_eq!(
        findings.outcomes,
        Probe::ALL.map(|probe| (probe, Outcome::No))
    );
    assert!(!target.dialect.abilities.intersects(probed_abilities()));
    assert!(!target.dialect.late_system);
}

#[test]
fn a_refusal_is_a_no_and_names_the_missing_flag() {
    let (findings, _) = probed(Engine::Vllm, "m", |target, upstream| {
        let late_system = upstream.request.messages.last().unwrap().role == Role::System;
        if upstream.request.offers_tools() || late_system {
            return Err(Fault::Rejected(Refusal::Unknown));
        }
        obedient(target, upstream)
    });
    assert_eq!(
        [Probe::Tools, Probe::LateSystem].map(|it| findings.outcome(it)),
        [Outcome::No; 2]
    );
    assert!(
        Probe::Tools
            .advice(Engine::Vllm)
            .unwrap()
            .contains("--enable-auto-tool-choice")
    );
}

#[test]
fn vllm_with_no_tool_parser_keeps_its_tools_if_the_model_sees_them() {
    let probed_with = |model: fn(&Target, &UpstreamRequest<'_>) -> _| {
        let (_, target) = probed(Engine::Vllm, "m", |target, upstream| {
            let request = upstream.request;
            if request.must_call() || (request.offers_tools() && !target.dialect.calls_as_text) {
                return Err(Fault::Rejected(crate::canonical::Refusal::Unknown));
            }
            model(target, upstream)
        });
        let abilities = target.dialect.abilities & (Abilities::TOOLS | Abilities::FORCED_TOOL);
        (target.dialect.calls_as_text, abilities)
    };
    assert_eq!(probed_with(obedient), (true, Abilities::TOOLS));
    assert_eq!(probed_with(deaf), (false, Abilities::empty()));
}

#[test]
fn a_route_that_falls_sick_keeps_its_table() {
    let mut answered = false;
    let (findings, target) = probed(Engine::Vllm, "m", |target, upstream| {
        if std::mem::replace(&mut answered, true) {
            Err(Fault::Broken)
        } else {
            deaf(target, upstream)
        }
    });
    assert!(
        findings
            .outcomes
            .iter()
            .all(|(_, outcome)| *outcome == Outcome::Inconclusive)
    );
    assert_eq!(target.dialect.abilities, Engine::Vllm.dialect().abilities);
    assert_eq!(
        run(&target, |_, _| Err(Fault::Unreachable)),
        Err(Fault::Unreachable)
    );
}

#[test]
fn a_model_that_sees_tools_and_does_not_call_proves_nothing() {
    let saying = |text: &'static str| {
        let (findings, _) = probed(Engine::Sglang, "m", |target, upstream| {
            let mut answer = obedient(target, upstream)?;
            answer.content = text.into();
            answer.completion.choices[0] = Ending {
                reason: FinishReason::Length,
                calls: Vec::new(),
            };
            Ok(answer)
        });
        findings.outcome(Probe::Tools)
    };
    assert_eq!(saying("Paris is"), Outcome::Inconclusive);
    assert_eq!(saying("<tool_call>{\"name\": \"get_weather\""), Outcome::No);
}

#[test]
fn a_trace_that_goes_on_as_content_is_read_up_to_its_tag_from_then_on() {
    assert!(
        probed(Engine::Vllm, "qwen3", obedient)
            .1
            .dialect
            .splits_trace
    );
    let (findings, target) = probed(Engine::Vllm, "qwen3", |target, upstream| {
        let mut answer = obedient(target, upstream)?;
        answer.reasoning.clear();
        Ok(answer)
    });
    assert_eq!(findings.outcome(Probe::TraceContinuation), Outcome::Yes);
    assert!(!target.dialect.splits_trace);
}

#[test]
fn stop_is_entrusted_only_to_a_route_that_shows_no_trace() {
    assert!(probed(Engine::Vllm, "m", deaf).1.dialect.send_stop);
    let (_, target) = probed(Engine::Vllm, "m", |target, upstream| {
        let mut answer = deaf(target, upstream)?;
        answer.reasoning = "Okay".into();
        Ok(answer)
    });
    assert!(!target.dialect.send_stop && target.reasoning.is_some());
}

#[test]
fn an_image_that_is_counted_and_not_seen_is_a_no() {
    let (findings, _) = probed(Engine::Ollama, "m", |target, upstream| {
        let mut answer = obedient(target, upstream)?;
        answer.content = "A person wearing a blue dress".into();
        Ok(answer)
    });
    assert_eq!(findings.outcome(Probe::Images), Outcome::No);
}

#[test]
fn an_eager_model_does_not_pass_for_an_enforced_call() {
    let calling_on = |word: &'static str| {
        let (findings, _) = probed(Engine::Ollama, "m", |target, upstream| {
            let mut request = upstream.request.clone();
            let calls = request.offers_tools()
                && request.messages[0]
                    .texts()
                    .any(|it| it.decode().contains(word));
            request.tool_choice = if calls {
                ToolChoice::Required
            } else {
                ToolChoice::Auto
            };
            obedient(target, &UpstreamRequest::new(&request))
        });
        findings.outcome(Probe::ForcedTool)
    };
    assert_eq!(calling_on("Paris"), Outcome::No);
    assert_eq!(calling_on(""), Outcome::Inconclusive);
}

#[test]
fn a_moment_of_refusals_or_empty_answers_takes_no_ability_away() {
    let (former, _) = probed(Engine::Generic, "qwen3", obedient);
    let mut empty = Answer::default();
    empty.completion.choices.push(Ending {
        reason: FinishReason::Stop,
        calls: Vec::new(),
    });
    for bad in [Ok(empty), Err(Fault::Rejected(Refusal::Unknown))] {
        let mut has_answered = false;
        let (mut findings, _) =
            probed(
                Engine::Generic,
                "qwen3",
                |target, upstream| match std::mem::replace(&mut has_answered, true) {
                    true => bad.clone(),
                    false => obedient(target, upstream),
                },
            );
        assert!(findings.is_disturbed && !findings.is_conclusive());
        findings.fill_in(&former);
        assert_eq!(findings.outcomes, former.outcomes);
    }
}

#[test]
fn a_cap_that_is_only_too_low_keeps_its_field() {
    let target = Target::new("m", Engine::Generic.dialect());
    let too_low = Fault::Rejected(Refusal::Cap);
    let findings = run(&target, |sent, upstream| {
        assert_eq!(sent.dialect.cap_field, target.dialect.cap_field);
        match upstream.max_tokens {
            Some(..16) => Err(too_low),
            _ => obedient(sent, upstream),
        }
    });
    assert_eq!(findings, Err(too_low));
}
