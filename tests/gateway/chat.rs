//! The plain contract of a chat completion.

use crate::support::*;

const ANSWER: &str = "Grüße, \"world\"\n\\ 世界 🦀";

#[test]
fn a_stream_has_our_id_one_role_and_a_finish_with_usage() {
    let engine = Engine::telling(ANSWER);
    let gateway = Gateway::before([&engine]);

    let reply = gateway.chat(&ask_streamed("Hi"));

    assert!(
        reply
            .header("content-type")
            .unwrap()
            .starts_with("text/event-stream")
    );
    let stream = reply.streamed();
    assert_eq!(stream.complete_content(), ANSWER);
    assert_eq!(stream.deltas("role").collect::<Vec<_>>(), ["assistant"]);
    assert_eq!(stream.chunks[0]["choices"][0]["delta"]["role"], "assistant");
    let usage = stream.chunks.last().unwrap();
    assert_eq!(usage["choices"][0]["finish_reason"], "stop");
    assert_usage(&usage["usage"]);

    let id = usage["id"].as_str().unwrap();
    assert!(
        id.starts_with("chatcmpl-") && id != "chatcmpl-upstream",
        "{id}"
    );
    for chunk in &stream.chunks {
        assert_eq!(chunk["object"], "chat.completion.chunk");
        assert_eq!(
            (&chunk["id"], &chunk["model"]),
            (&usage["id"], &json!(MODEL))
        );
        assert_eq!(chunk["created"].as_u64(), usage["created"].as_u64());
    }
}

#[test]
fn a_whole_reply_is_collected_from_an_upstream_stream() {
    let engine = Engine::telling(ANSWER);
    let gateway = Gateway::before([&engine]);

    let reply = gateway.chat(&ask("Hi"));

    assert_eq!(reply.header("content-type"), Some("application/json"));
    assert_eq!(reply.content(), ANSWER);
    let completion = reply.ok();
    assert_eq!(
        (&completion["object"], &completion["model"]),
        (&json!("chat.completion"), &json!(MODEL))
    );
    assert_eq!(completion["choices"][0]["finish_reason"], "stop");
    assert_usage(&completion["usage"]);
    let asked = engine.request(0).json;
    assert_eq!(
        (&asked["stream"], &asked["stream_options"]["include_usage"]),
        (&json!(true), &json!(true))
    );
    let charges = gateway.charges();
    assert_eq!(charges.len(), 1);
    assert_eq!(
        charges[0]["request_id"].as_str(),
        reply.header("x-request-id")
    );
}

/// Ten tokens in at 1 USD a million, and four out at 2.
#[track_caller]
fn assert_usage(usage: &Value) {
    let counts = ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| &usage[name]);
    assert_eq!(counts, [10, 4, 14]);
    assert_eq!(usage["cost"], 0.000018);
}

#[test]
fn each_token_is_passed_on_before_the_next_exists() {
    let gates = [Gate::default(), Gate::default()];
    let script = Script::stream()
        .role()
        .content("a")
        .wait(&gates[0])
        .content("b")
        .wait(&gates[1]);
    let engine = Engine::playing([script.end("stop")]);
    let gateway = Gateway::before([&engine]);

    let mut events = gateway.stream(&ask("Hi"));

    for (gate, token) in gates.iter().zip(["a", "b"]) {
        assert_eq!(events.take_content(1), token);
        gate.open();
    }
    assert_eq!(events.finish().complete_content(), "ab");
}

#[test]
fn a_long_wait_for_the_first_token_is_covered_with_comments() {
    let gate = Gate::default();
    let engine = Engine::playing([Script::stream().wait(&gate).words("At last").end("stop")]);
    let gateway = Gateway::before([&engine]);

    let mut events = gateway.stream(&ask("Hi"));

    assert_eq!(events.head().status, 200);
    assert!(events.next_event().unwrap().starts_with(':'));
    gate.open();
    assert_eq!(events.finish().complete_content(), "At last");
}

#[test]
fn only_our_own_headers_cross_the_gateway_in_either_direction() {
    let script = Script::answer("Hello")
        .header("server", "uvicorn")
        .header("x-node", "gpu-7");
    let engine = Engine::playing([script]);
    let route =
        Route::new("a", engine.url()).with("api_key_env = 'ENGINE_KEY'\nmodel = 'Its/Name'");
    let gateway = Home::new(Config::routes([route]))
        .with_env("ENGINE_KEY", "engine-key")
        .start();

    let reply = gateway
        .with_header("cookie", "mine")
        .with_header("x-request-id", "mine")
        .chat(&ask("Hi"));

    assert_eq!(reply.content(), "Hello");
    let seen = format!("{reply:?}");
    assert!(
        ["uvicorn", "gpu-7", "upstream"]
            .iter()
            .all(|trace| !seen.contains(trace)),
        "{seen}"
    );
    let asked = engine.request(0);
    assert_eq!(asked.headers["authorization"], "Bearer engine-key");
    assert_eq!(asked.json["model"], "Its/Name");
    assert!(
        !format!("{:?}", asked.headers).contains("mine"),
        "{:?}",
        asked.headers
    );
}

#[test]
fn a_route_that_refuses_our_credentials_is_not_the_clients_problem() {
    let good = Engine::telling("Hello");
    for status in [401, 402, 404] {
        let bad = Engine::playing([Script::error(status, "ask the operator")]);
        let alone = Gateway::before([&bad]).chat(&ask("Hi"));
        alone.assert_error(503, "no_capacity");
        assert!(!alone.text().contains("ask the operator"));

        let gateway = Gateway::before([&bad, &good]);
        for _ in 0..4 {
            assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
        }
    }
}

#[test]
fn every_refusal_is_an_error_object_with_a_request_id() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);

    for (reply, status, code) in [
        (
            gateway.without_key().chat(&ask("Hi")),
            401,
            "invalid_api_key",
        ),
        (
            gateway.client.with_key("sk-keln-wrong").chat(&ask("Hi")),
            401,
            "invalid_api_key",
        ),
        (
            gateway.send("POST", "/v1/chat/completions", "{"),
            400,
            "invalid_json",
        ),
        (
            gateway.send("POST", "/v1/chat/completions", ""),
            400,
            "invalid_json",
        ),
        (
            gateway.post("/v1/completions", &json!({"prompt": "Hi"})),
            404,
            "not_found",
        ),
        (gateway.get("/metrics"), 404, "not_found"),
        (
            gateway.get("/v1/chat/completions"),
            405,
            "method_not_allowed",
        ),
    ] {
        let error = reply.assert_error(status, code);
        assert!(
            error["message"].is_string() && error["type"].is_string(),
            "{error}"
        );
        assert!(error.get("param").is_some(), "{error}");
        assert!(reply.header("x-request-id").is_some(), "{reply:?}");
    }
    assert!(engine.requests().is_empty());
}

#[test]
fn clients_on_several_shards_each_get_their_own_answer() {
    let engine = Engine::new(|request| {
        Script::answer(request.json["messages"][0]["content"].as_str().unwrap())
    });
    let gateway =
        Gateway::start(Config::routes([Route::new("a", engine.url())]).with("shards = 2"));

    std::thread::scope(|scope| {
        for client in 0..16 {
            let gateway = &gateway.client;
            scope.spawn(move || {
                let mut connection = gateway.connect();
                for turn in 0..10 {
                    let prompt = format!("client {client} turn {turn}");
                    let reply = connection
                        .send(gateway.encode_chat(&ask_streamed(&prompt)))
                        .reply();
                    assert_eq!(reply.streamed().complete_content(), prompt);
                }
            });
        }
    });

    assert_eq!(gateway.charges().len(), 160);
}
