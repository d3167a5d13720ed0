//! Plain replies: their text, their usage, the cache and the context.

use crate::server::CONTEXT_TOKENS;
use crate::session::*;
use crate::support::*;

run_on! {
    the_engine_is_detected: vllm sglang llamacpp ollama;
    greedy_text_and_usage_are_the_engines_own: vllm sglang llamacpp ollama;
    a_stream_has_the_engines_text_and_usage: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
    a_request_can_have_its_tokens_joined: vllm;
    responses_have_the_same_text: vllm sglang llamacpp ollama;
    a_repeated_prompt_is_charged_as_the_engine_cached_it: vllm sglang llamacpp ollama;
    workspaces_share_no_cache: vllm sglang;
    an_oversized_prompt_is_refused: vllm sglang llamacpp ollama;
    a_cap_that_leaves_the_prompt_no_room_is_served: vllm sglang llamacpp ollama;
}

/// The model ends its answer to this by itself.
const RECITAL: &str = "Repeat exactly: one two three four five six";

fn the_engine_is_detected(session: &Session) {
    assert_eq!(session.gateway.route("a")["engine"], session.engine.name);
}

fn greedy_text_and_usage_are_the_engines_own(session: &Session) {
    let request = greedy(STORY, STORY_TOKENS);
    let (own, reply) = (session.ask_engine(&request), session.keln.chat(&request));
    let reply = reply.ok();
    assert_eq!(content(&reply), content(&own));
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
    for figure in ["prompt_tokens", "completion_tokens", "total_tokens"] {
        assert_eq!(reply["usage"][figure], own["usage"][figure], "{figure}");
    }
    let charge = session.charge(1);
    assert_eq!(Tokens::of(&charge), Tokens::of(&reply["usage"]));
    assert_eq!(charge["estimated"], false);
}

fn a_stream_has_the_engines_text_and_usage(session: &Session) {
    // The closing quote tells this prompt from a probe's, which begins with the same words.
    session.relay.watch(&format!("{RECITAL}\""), None);
    let stream = session.keln.stream(&greedy(RECITAL, 64)).finish();
    let own = session.relay.next_stream();
    assert!(own.content().ends_with("six"), "{own:?}");
    assert_eq!(stream.complete_content(), own.content());
    assert_eq!(stream.finish_reason(), "stop");
    assert_eq!(Tokens::of(stream.usage()), Tokens::uncached(own.usage()));
    assert_eq!(Tokens::of(&session.charge(1)), Tokens::of(stream.usage()));
}

/// keln asks for this only once it knows the route's speed, which a test cannot set.
fn a_request_can_have_its_tokens_joined(session: &Session) {
    let request = greedy(STORY, STORY_TOKENS);
    let joined = with(session.for_engine(&request), json!({"stream_interval": 8}));
    let stream = session.direct.stream(&joined).finish();
    assert_eq!(stream.content(), content(&session.ask_engine(&request)));
    let texts = stream.deltas("content").filter(|it| *it != "");
    assert!(texts.count() <= 1 + STORY_TOKENS as usize / 8, "{stream:?}");
}

fn responses_have_the_same_text(session: &Session) {
    let own = session.ask_engine(&greedy(STORY, 16));
    let request =
        json!({"model": MODEL, "input": STORY, "temperature": 0, "max_output_tokens": 16});
    let reply = session.keln.post("/v1/responses", &request).ok();
    assert_eq!(reply["output"][0]["content"][0]["text"], content(&own));
    assert_eq!(reply["status"], "incomplete");
    assert_eq!(
        reply["usage"]["input_tokens"],
        own["usage"]["prompt_tokens"]
    );
}

fn a_repeated_prompt_is_charged_as_the_engine_cached_it(session: &Session) {
    let request = cacheable_story(1);
    let (reply, charge) = session.on_warm_route(&request, || {
        session.relay.watch(STORY, None);
        session.keln.chat(&request).ok()
    });
    let own = Tokens::of(session.relay.next_stream().usage());
    assert_eq!(own.cached >= 64, session.engine.reports_cached_tokens);
    assert_eq!(Tokens::of(&reply["usage"]), own);

    assert_eq!(Tokens::of(&charge), own);
    // The prices are 1, 0.1 and 2 USD for a million tokens.
    let tenths = 10 * (own.prompt - own.cached) + own.cached + 20 * own.output;
    let cost: f64 = charge["cost"].as_str().unwrap().parse().unwrap();
    assert_eq!((cost * 1e7).round() as u64, tenths);
}

fn workspaces_share_no_cache(session: &Session) {
    let (_, other) = new_workspace(&session.gateway);
    let cached = [&session.keln, &other, &other]
        .map(|client| Tokens::of(&client.chat(&cacheable_story(1)).ok()["usage"]).cached);
    assert_eq!(cached.map(|tokens| tokens > 0), [false, false, true]);
}

fn an_oversized_prompt_is_refused(session: &Session) {
    let request = greedy(&"otter river ".repeat(CONTEXT_TOKENS as usize), 4);
    for reply in [
        session.keln.chat(&request),
        session.keln.stream(&request).reply(),
    ] {
        reply.assert_error(400, "context_length_exceeded");
    }
    // The only charge is for the request that follows.
    session.keln.chat(&greedy(STORY, 1)).ok();
    session.charge(1);
}

fn a_cap_that_leaves_the_prompt_no_room_is_served(session: &Session) {
    let request = greedy(RECITAL, CONTEXT_TOKENS - 2);
    assert!(session.keln.chat(&request).content().ends_with("six"));
}
