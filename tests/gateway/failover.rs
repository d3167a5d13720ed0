//! Hedging and mid-stream failover over real sockets.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const TEXT: &str = "One two three four five six.";

fn disturbed_once(disturb: impl Fn(Script) -> Script + Send + Sync + 'static) -> Engine {
    Engine::new(move |request| match request.number {
        0 => disturb(Script::telling(request, TEXT)),
        _ => Script::telling(request, TEXT),
    })
}

/// Two routes to one engine whose first reply is disturbed, whichever route is picked.
fn disturbed(disturb: impl Fn(Script) -> Script + Send + Sync + 'static) -> (Engine, Gateway) {
    let engine = disturbed_once(disturb);
    let gateway = Gateway::before([&engine, &engine]);
    (engine, gateway)
}

fn assert_one_stream(streamed: &Streamed) {
    let id = &streamed.chunks[0]["id"];
    assert!(streamed.chunks.iter().all(|chunk| &chunk["id"] == id));
    assert_eq!(streamed.deltas("role").count(), 1);
}

#[test]
fn a_hung_route_is_raced_and_cancelled() {
    let (engine, gateway) = disturbed(|_| Script::stream().role().bytes(": hello\n\n").hang());
    assert_eq!(
        gateway.stream(&ask("Count")).finish().complete_content(),
        TEXT
    );
    eventually("the loser to be cancelled", || engine.request(0).hung_up());
    assert_eq!(gateway.charges().len(), 1);
}

#[test]
fn a_stream_survives_each_way_in_which_a_route_can_fail() {
    let error = |script: Script| script.event(json!({"error": {"code": 502}})).done();
    let abort = |script: Script| script.finish("abort").done();
    let half_a_chunk = |script: Script| script.bytes("data: {\"choices\":[{\"del").close();
    for failure in [Script::close, Script::hang, error, abort, half_a_chunk] {
        let (engine, gateway) = disturbed(move |script| script.after(2, failure));
        let mut request = ask("Count");
        request["max_tokens"] = 20.into();
        let streamed = gateway.stream(&request).finish();
        assert_eq!(streamed.complete_content(), TEXT);
        assert_one_stream(&streamed);

        let resume = engine.request(1);
        assert_eq!(
            (resume.prefill(), resume.max_tokens()),
            ("One two", Some(18))
        );
        assert_eq!(resume.json["messages"].as_array().unwrap().len(), 2);
        let charges = gateway.charges();
        assert_eq!(
            (charges.len(), &charges[0]["completion_tokens"]),
            (1, &6.into())
        );
    }
}

#[test]
fn a_request_too_large_to_write_on_the_shard_is_resumed() {
    let engine = disturbed_once(|script| script.after(2, Script::close));
    let routes = ["a", "b"].map(|name| Route::new(name, engine.url()));
    let model = Model::new(MODEL, routes).with("context_length = 1_000_000");
    let gateway = Gateway::start(Config::new([model]));
    let prompt = "Count ".repeat(100_000);
    let streamed = gateway.stream(&ask(&prompt)).finish();
    assert_eq!(streamed.complete_content(), TEXT);
    let resume = engine.request(1);
    assert!(resume.json["messages"][0]["content"] == prompt);
    assert_eq!(resume.prefill(), "One two");
}

#[test]
fn a_cap_that_the_engine_finds_no_room_for_is_left_out() {
    let overflow = "This model's maximum context length is 8192 tokens. However, you requested \
                    8210 tokens (30 in the messages, 8180 in the completion).";
    let mut request = ask("Count");
    request["max_tokens"] = 8180.into();

    let engine = Engine::playing([Script::error(400, overflow), Script::answer(TEXT)]);
    assert_eq!(Gateway::before([&engine]).chat(&request).content(), TEXT);
    assert_eq!(
        [0, 1].map(|n| engine.request(n).max_tokens()),
        [Some(8180), None]
    );

    let engine = Engine::playing([Script::error(400, overflow)]);
    let refused = Gateway::before([&engine]).chat(&request);
    refused.assert_error(400, "context_length_exceeded");
    assert_eq!(engine.requests().len(), 2);
}

#[test]
fn a_reply_that_is_not_streamed_starts_over() {
    let (engine, gateway) = disturbed(|script| script.after(2, Script::close));
    assert_eq!(gateway.chat(&ask("Count")).content(), TEXT);
    assert_eq!(engine.request(1).prefill(), "");
}

#[test]
fn a_resume_follows_the_clients_own_prefill() {
    let (engine, gateway) = disturbed(|script| script.after(2, Script::close));
    let mut request = ask("Count");
    let messages = request["messages"].as_array_mut().unwrap();
    messages.push(json!({"role": "assistant", "content": "One"}));
    assert_eq!(
        gateway.stream(&request).finish().complete_content(),
        TEXT["One".len()..]
    );
    assert_eq!(engine.request(1).prefill(), "One two three");
}

#[test]
fn json_is_continued_without_its_grammar() {
    let object = r#"{"a": 1, "b": 2}"#;
    let engine = Engine::new(move |request| match request.number {
        0 => Script::answer(object).after(2, Script::close),
        _ => Script::telling(request, object),
    });
    let gateway = Gateway::before([&engine, &engine]);
    let mut request = ask("JSON, please");
    request["response_format"] = json!({"type": "json_object"});
    assert_eq!(gateway.stream(&request).finish().complete_content(), object);
    assert!(engine.request(0).json["response_format"].is_object());
    assert!(engine.request(1).json["response_format"].is_null());
}

#[test]
fn with_nowhere_to_go_a_stream_ends_in_the_one_failure_shape() {
    let engine = Engine::playing([
        Script::answer(TEXT).after(2, Script::close),
        Script::error(500, "down"),
    ]);
    let gateway = Gateway::before([&engine]);
    let streamed = gateway.stream(&ask("Count")).finish();
    assert_eq!(
        (&streamed.content()[..], streamed.finish_reason()),
        ("One two", "error")
    );
    assert!(streamed.done && streamed.error()["code"] == "stream_interrupted");
    assert_eq!(streamed.usage()["completion_tokens"], 2);
    assert_eq!(gateway.charges().len(), 1);
}

#[test]
fn a_real_replica_that_is_killed_or_frozen_changes_no_character() {
    const PROMPTS: [&str; 6] = [
        "Write a story about a lighthouse.",
        "Explain how rain forms.",
        "Describe a busy market.",
        "List ways to save energy at home.",
        "Tell me about the history of paper.",
        "Why do cats purr?",
    ];
    let mut replicas = [Llama::start("F16", &[]), Llama::start("F16", &[])];
    let mut prompts = PROMPTS.into_iter();
    for signal in [Signal::KILL, Signal::STOP] {
        // A prompt is passed over if its answer is complete before the signal can be sent.
        let (gateway, streamed, undisturbed) = prompts
            .find_map(|prompt| interrupt(&mut replicas, prompt, signal))
            .expect("a replica to be caught in mid-answer");
        assert_eq!(
            streamed.complete_content(),
            undisturbed["choices"][0]["message"]["content"]
        );
        assert_one_stream(&streamed);

        let charges = gateway.charges();
        assert_eq!(charges.len(), 1);
        for figure in ["prompt_tokens", "completion_tokens"] {
            assert_eq!(charges[0][figure], undisturbed["usage"][figure]);
        }
    }
}

fn interrupt(
    replicas: &mut [Llama; 2],
    prompt: &str,
    signal: Signal,
) -> Option<(Gateway, Streamed, Value)> {
    let mut request = ask(prompt);
    (request["temperature"], request["max_tokens"]) = (0.into(), 24.into());
    let undisturbed = replicas[0].client.chat(&request).ok();
    let gateway = Gateway::start(Config::routes([
        replicas[0].route("0"),
        replicas[1].route("1"),
    ]));

    let mut events = gateway.stream(&request);
    events.take_content(3);
    // Both are frozen, so that the answer cannot end while we find out which one is writing it.
    replicas
        .iter()
        .for_each(|replica| replica.process.signal(Signal::STOP));
    let routes = || {
        gateway
            .admin
            .get("/routes")
            .ok()
            .as_array()
            .unwrap()
            .clone()
    };
    let victim = routes().iter().position(|route| route["in_flight"] == 1);
    for (index, replica) in replicas.iter().enumerate() {
        replica.process.signal(if Some(index) == victim {
            signal
        } else {
            Signal::CONT
        });
    }
    let (victim, streamed) = (victim?, events.finish());
    let failed_over = routes()[1 - victim]["totals"]["failovers"] != 0;
    replicas[victim].restart();
    failed_over.then_some((gateway, streamed, undisturbed))
}

/// Only a debug build can be told to panic.
#[cfg(debug_assertions)]
#[test]
fn a_panic_costs_one_request_and_never_passes_as_complete() {
    let engine = Engine::new(|request| match request.number {
        0 | 1 => Script::telling(request, "One two boom four."),
        _ => Script::telling(request, TEXT),
    });
    let home = Home::new(Config::routes([Route::new("only", engine.url())]));
    let gateway = home.with_env("KELN_PANIC_CUE", "boom").start();

    let streamed = gateway.stream(&ask("Count")).finish();
    let last = streamed.chunks.last().unwrap();
    assert_eq!(last["error"]["code"], "stream_interrupted");
    assert_eq!(streamed.content(), "One two");
    assert_eq!(gateway.charges()[0]["outcome"], "interrupted");

    assert_eq!(gateway.chat(&ask("Count")).status, 500);
    let next = gateway.stream(&ask("Count")).finish();
    assert_eq!(next.complete_content(), TEXT);
}
