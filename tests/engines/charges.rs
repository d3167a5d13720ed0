//! A reply that keln cuts short is charged by the engine's own counts, with no `tokenizer` set.
//!
//! The relay reads each stream to its end, so the true prompt and cached counts are those of the
//! engine's final usage, which keln never saw. The model's vocabulary gives the true output.

use std::fs;
use std::sync::LazyLock;

use tokenizers::{EncodeOptions, Tokenizer};

use crate::parsers::with_reasoning;
use crate::server::CONTEXT_TOKENS;
use crate::session::*;
use crate::support::*;

run_on! {
    cut_by_stop: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp;
    cut_by_stop_after_a_trace: vllm vllm_interval_4 sglang sglang_interval_4;
    cut_by_the_cap: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp;
    cut_by_the_client: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp;
    cut_by_a_failover: vllm vllm_interval_4 sglang sglang_interval_4 llamacpp ollama;
}

const CAP: u64 = 32;

fn cut_by_stop(session: &Session) {
    let stop = json!(["q1", "q2", "q3", "q4", " lived"]);
    let request = with(cacheable_story(CAP), json!({"stop": stop}));
    let stream = send_again(session, &request, None).finish();
    assert_eq!(stream.finish_reason(), "stop");
    assert_charged(session, count(&(stream.content() + " lived")));
}

fn cut_by_stop_after_a_trace(session: &Session) {
    let (trace, answer) = ("It should end with the sea.", "A keeper lived by the sea");
    let mut request = with_reasoning(with(cacheable_story(CAP), json!({"stop": [" sea"]})));
    let reply = format!("{trace}</think>{answer} and kept the light burning all night.");
    request["messages"][1]["content"] = format!("{STORY}{}", say(&reply)).into();
    let stream = send_again(session, &request, None).finish();
    assert_eq!(stream.reasoning(), trace);
    assert_eq!(stream.complete_content() + " sea", answer);
    let closing_tag = 1;
    assert_charged(session, count(trace) + closing_tag + count(answer));
}

/// At three bytes a token this prompt would fill the context, though it takes under half.
fn cut_by_the_cap(session: &Session) {
    let sentence = "International organizations recommend comprehensive environmental education. ";
    let mut request = cacheable_story(8);
    let repeats = 3 * CONTEXT_TOKENS as usize / sentence.len() + 1;
    request["messages"][0]["content"] = sentence.repeat(repeats).into();
    let stream = send_again(session, &request, None).finish();
    assert_eq!(stream.finish_reason(), "length");
    assert_eq!(count(&stream.content()), 8);
    assert_charged(session, 8);
}

fn cut_by_the_client(session: &Session) {
    let chunks = (20 / session.tokens_per_chunk) as usize;
    let hang = Some(Interruption::Hang(chunks));
    let text = send_again(session, &cacheable_story(CAP), hang).take_content(chunks);
    assert_charged(session, count(&text));
    assert_eq!(session.charge(2)["outcome"], "client_left");
}

fn cut_by_a_failover(session: &Session) {
    let close = Some(Interruption::Close(4));
    let stream = send_again(session, &cacheable_story(CAP), close).finish();
    let delivered = count(&stream.complete_content());
    assert!(delivered <= CAP, "{delivered} tokens passed the cap");
    assert_charged(session, delivered);
}

/// Sends the prompt once to fill the engine's cache, and then streams the request.
fn send_again(session: &Session, request: &Value, interruption: Option<Interruption>) -> Events {
    let first = with(request.clone(), json!({"max_tokens": 1}));
    session.keln.chat(&first).ok();
    session.relay.watch(STORY, interruption);
    session.keln.stream(request)
}

#[track_caller]
fn assert_charged(session: &Session, output: u64) {
    let own = Tokens {
        output,
        ..Tokens::of(session.relay.next_stream().usage())
    };
    let charged = Tokens::of(&session.charge(2));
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
