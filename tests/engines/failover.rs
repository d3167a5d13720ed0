//! A stream that breaks is finished by another route, on the same engine or on another.

use crate::parsers::{call_text, with_reasoning, with_weather_tool};
use crate::server::{self, probed_gateway};
use crate::session::*;
use crate::support::*;

run_on! {
    a_broken_stream_gives_the_undisturbed_text: vllm sglang llamacpp ollama;
    a_stalled_stream_gives_the_undisturbed_text: vllm sglang llamacpp ollama;
    an_answer_that_breaks_after_a_trace_repeats_nothing: vllm sglang;
    a_call_after_a_break_arrives_once: vllm sglang;
}

fn a_broken_stream_gives_the_undisturbed_text(session: &Session) {
    let request = greedy(STORY, STORY_TOKENS);
    let own = session.ask_engine(&request);
    session.relay.watch(STORY, Some(Interruption::Close(7)));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.complete_content(), content(&own));
    assert_resumed(session);
}

fn a_stalled_stream_gives_the_undisturbed_text(session: &Session) {
    let request = greedy(STORY, STORY_TOKENS);
    let own = session.ask_engine(&request);
    session.relay.watch(STORY, Some(Interruption::Hang(7)));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.complete_content(), content(&own));
    assert_resumed(session);
}

fn an_answer_that_breaks_after_a_trace_repeats_nothing(session: &Session) {
    let prompt = say("Let me see.</think>The sky is blue by day.");
    session.relay.watch("SAY", Some(Interruption::Close(3)));
    let request = with_reasoning(greedy(&prompt, 32));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.reasoning(), "Let me see.");
    assert_eq!(stream.complete_content(), "The sky is blue by day.");
    assert_resumed(session);
}

fn a_call_after_a_break_arrives_once(session: &Session) {
    let prompt = say(&format!("I will look it up.{}", call_text("Oslo")));
    session.relay.watch("SAY", Some(Interruption::Close(3)));
    let request = with_weather_tool(greedy(&prompt, 64));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.complete_content(), "I will look it up.");
    assert_eq!(stream.calls().len(), 1, "{stream:?}");
    assert_resumed(session);
}

/// The engine's second prompt held what the first attempt wrote, and there is one charge.
#[track_caller]
fn assert_resumed(session: &Session) {
    let [first, second] = [(); 2].map(|()| Tokens::of(session.relay.next_stream().usage()));
    assert!(second.prompt > first.prompt, "{first:?} {second:?}");
    assert_eq!(session.charge(1)["outcome"], "completed");
}

#[test]
fn one_stream_passes_through_every_engine() {
    // Any test that takes several servers must take them in this order.
    let servers = [
        server::vllm,
        server::sglang,
        server::llamacpp,
        server::ollama,
    ];
    let sessions = servers.map(|server| Session::on(server()));
    let relays = Relay::group(sessions.each_ref().map(|session| session.direct.clone()));
    let gateway = probed_gateway(&relays);
    let request = greedy(STORY, STORY_TOKENS);
    let own = sessions[0].ask_engine(&request);

    // A route that only broke its stream might be picked again before a slower one.
    for relay in &relays {
        relay.watch(STORY, Some(Interruption::Die(4)));
    }
    let stream = gateway.stream(&request).finish();

    assert_eq!(stream.complete_content(), content(&own));
    for relay in &relays {
        assert_ne!(relay.next_stream().content(), "");
    }
    assert_eq!(gateway.charges().len(), 1);
}
