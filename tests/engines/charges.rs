//! A reply that keln cuts short is charged by the engine's own counts, with no `tokenizer` set.
//!
//! The relay reads each stream to its end, so the true prompt and cached counts are those of the
//! engine's final usage, which keln never saw. The model's vocabulary gives the true output.

use std::fs;
use std::sync::LazyLock;

use tokenizers::{EncodeOptions, Tokenizer};

use crate::parsers::{with_reasoning, with_weather_tool};
use crate::server::CONTEXT_TOKENS;
use crate::session::*;
use crate::support::*;

run_on! {
    cut_by_stop: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
    cut_by_stop_after_a_tool_turn: vllm sglang llamacpp ollama;
    cut_by_stop_after_a_trace: vllm vllm_interval_4 sglang sglang_interval_4;
    cut_by_the_cap: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
    cut_by_the_client: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
    cut_by_a_failover: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
}

const CAP: u64 = 32;

fn cut_by_stop(session: &Session) {
    let stop = json!(["q1", "q2", "q3", "q4", " lived"]);
    let request = with(cacheable_story(CAP), json!({"stop": stop}));
    let (stream, charge) = send_again(session, &request, None, Events::finish);
    assert_eq!(stream.finish_reason(), "stop");
    assert_charged(session, &charge, count(&(stream.content() + " lived")));
}

/// Some engines take calls in another form where they count than where they generate.
fn cut_by_stop_after_a_tool_turn(session: &Session) {
    let function = json!({"name": "get_weather", "arguments": r#"{"city": "Oslo"}"#});
    let messages = json!([
        cacheable_story(CAP)["messages"][0],
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain."},
        {"role": "assistant", "content": "It rains."},
        {"role": "user", "content": STORY},
    ]);
    let members = json!({"messages": messages, "stop": ["q1", "q2", "q3", "q4", " "]});
    let request = with_weather_tool(with(greedy(STORY, CAP), members));
    let (stream, charge) = send_again(session, &request, None, Events::finish);
    assert_eq!(stream.finish_reason(), "stop");
    assert_eq!(
        Tokens::of(&charge).prompt,
        Tokens::of(session.relay.next_stream().usage()).prompt
    );
}

fn cut_by_stop_after_a_trace(session: &Session) {
    let (trace, answer) = ("It should end with the sea.", "A keeper lived by the sea");
    let mut request = with_reasoning(with(cacheable_story(CAP), json!({"stop": [" sea"]})));
    let reply = format!("{trace}</think>{answer} and kept the light burning all night.");
    request["messages"][1]["content"] = format!("{STORY}{}", say(&reply)).into();
    let (stream, charge) = send_again(session, &request, None, Events::finish);
    assert_eq!(stream.reasoning(), trace);
    assert_eq!(stream.complete_content() + " sea", answer);
    let closing_tag = 1;
    assert_charged(session, &charge, count(trace) + closing_tag + count(answer));
}

/// At three bytes a token this prompt would fill the context, though it takes under half.
fn cut_by_the_cap(session: &Session) {
    let sentence = "International organizations recommend comprehensive environmental education. ";
    let mut request = cacheable_story(8);
    let repeats = 3 * CONTEXT_TOKENS as usize / sentence.len() + 1;
    request["messages"][0]["content"] = sentence.repeat(repeats).into();
    let (stream, charge) = send_again(session, &request, None, Events::finish);
    assert_eq!(stream.finish_reason(), "length");
    assert_eq!(count(&stream.content()), 8);
    assert_charged(session, &charge, 8);
}

fn cut_by_the_client(session: &Session) {
    let chunks = (20 / session.tokens_per_chunk) as usize;
    let hang = Some(Interruption::Hang(chunks));
    let leave = |mut events: Events| events.take_content(chunks);
    let (text, charge) = send_again(session, &cacheable_story(CAP), hang, leave);
    assert_charged(session, &charge, count(&text));
    assert_eq!(charge["outcome"], "client_left");
}

fn cut_by_a_failover(session: &Session) {
    let close = Some(Interruption::Close(4));
    let (stream, charge) = send_again(session, &cacheable_story(CAP), close, Events::finish);
    let delivered = count(&stream.complete_content());
    assert!(delivered <= CAP, "{delivered} tokens passed the cap");
    assert_charged(session, &charge, delivered);
}

/// Streams the request on a route that has its prompt cached, and gives its charge too.
fn send_again<T>(
    session: &Session,
    request: &Value,
    interruption: Option<Interruption>,
    read: impl Fn(Events) -> T,
) -> (T, Value) {
    session.on_warm_route(request, || {
        session.relay.watch(STORY, interruption);
        read(session.keln.stream(request))
    })
}

#[track_caller]
fn assert_charged(session: &Session, charge: &Value, output: u64) {
    let own = Tokens {
        output,
        ..Tokens::of(session.relay.next_stream().usage())
    };
    let charged = Tokens::of(charge);
    let is_right = if session.engine.has_running_usage {
        assert!(own.cached > 0, "the engine cached nothing");
        (charged.prompt, charged.cached) == (own.prompt, own.cached)
            && charged.output.abs_diff(own.output) <= session.tokens_per_chunk
    } else {
        let [charged, own] = [charged, own].map(|tokens| tokens.prompt + tokens.output);
        charged.abs_diff(own) * 100 <= own * 5
    };
    assert!(is_right, "charged {charged:?} for {own:?}");
}

fn count(text: &str) -> u64 {
    static VOCABULARY: LazyLock<Tokenizer> = LazyLock::new(|| {
        let file = tools::tokenizer().join("tokenizer.json");
        tokenizers::from_str(&fs::read_to_string(file).unwrap()).unwrap()
    });
    let encoded = VOCABULARY.encode(text, &EncodeOptions::no_specials());
    encoded.wait().unwrap()[0].ids().len() as u64
}
