//! Tool arguments that are streamed as the model writes them, on every API.

use std::collections::BTreeMap;

use crate::messages::{MESSAGES, accumulate, outline};
use crate::sdks::{FORECAST, forecaster, python, run};
use crate::support::*;

const RESPONSES: &str = "/v1/responses";
const PATHS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

/// A request that offers the tools `f` and `g`, with `more` added to it and `tool` to `f`.
fn request(path: &str, more: Value, tool: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let field = if path == MESSAGES {
        "input_schema"
    } else {
        "parameters"
    };
    let tools = [
        merged(json!({"name": "f", field: schema}), tool),
        json!({"name": "g"}),
    ];
    let base = match path {
        RESPONSES => json!({"model": MODEL, "input": "Hi"}),
        _ => merged(ask("Hi"), json!({"max_tokens": 100})),
    };
    merged(merged(base, json!({"tools": tools})), more)
}

fn live(path: &str) -> Value {
    request(path, json!({"tool_stream": true}), json!({}))
}

fn merged(mut base: Value, more: Value) -> Value {
    (base.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    base
}

/// The arguments of each call so far, in the order of the calls' indices.
fn arguments(events: &[Value]) -> Vec<String> {
    let mut calls = BTreeMap::<u64, String>::new();
    for event in events {
        let chat = &event["choices"][0]["delta"]["tool_calls"][0];
        let (index, piece) = match event["type"].as_str() {
            Some("response.function_call_arguments.delta") => {
                (&event["output_index"], &event["delta"])
            }
            Some(_) => (&event["index"], &event["delta"]["partial_json"]),
            None => (&chat["index"], &chat["function"]["arguments"]),
        };
        if let Some(piece) = piece.as_str() {
            *calls.entry(index.as_u64().unwrap()).or_default() += piece;
        }
    }
    calls.into_values().collect()
}

/// Checks that the stream ended in its API's failure, with no call that a client could run.
#[track_caller]
fn assert_interrupted(reply: &Reply, shown: &str) {
    let (events, text) = (reply.streamed().chunks, reply.text());
    assert_eq!(arguments(&events), [shown], "{text}");
    assert!(
        events
            .last()
            .unwrap()
            .to_string()
            .contains("stream_interrupted"),
        "{text}"
    );
    assert!(
        !text.contains("content_block_stop") && !text.contains(".done"),
        "{text}"
    );
}

#[test]
fn fragments_flow_at_once_and_only_the_closing_braces_wait() {
    let engine = Engine::telling("");
    let gateway = Gateway::before([&engine]);
    for path in PATHS {
        let gate = Gate::default();
        let script = Script::stream().call(4, "f", "").arguments(4, r#"{"a":"}"#);
        let script = script
            .arguments(4, r#"é"}"#)
            .reasoning("More.")
            .content("\n");
        let script = script
            .call(9, "g", r#"{"b":{}}"#)
            .wait(&gate)
            .end("tool_calls");
        engine.set_behaviour(move |_| script.clone());

        // A block of Messages cannot begin while another is open.
        let open = &[r#"{"a":"}é""#, r#"{"b":{}"#][..if path == MESSAGES { 1 } else { 2 }];
        let (mut stream, mut events) = (gateway.stream_from(path, &live(path)), Vec::new());
        while arguments(&events) != open {
            events.push(stream.next_chunk().expect("a fragment"));
        }
        gate.open();
        let reply = stream.reply();
        let ended = reply.streamed();
        assert_eq!(
            arguments(&ended.chunks),
            [r#"{"a":"}é"}"#, r#"{"b":{}}"#],
            "{path}"
        );
        match path {
            CHAT => {
                let mut started = ended.calls();
                started.retain(|call| call["id"].is_string());
                assert_eq!([&started[0]["index"], &started[1]["index"]], [0, 1]);
                assert_ne!(started[0]["id"], started[1]["id"]);
                assert_eq!(ended.finish_reason(), "tool_calls");
            }
            RESPONSES => {
                let output = &ended.chunks.last().unwrap()["response"]["output"];
                let items = output.as_array().unwrap();
                assert!(
                    items.iter().all(|item| item["status"] == "completed"),
                    "{output}"
                );
                assert_eq!(items[0]["arguments"], r#"{"a":"}é"}"#);
                assert_eq!(
                    reply
                        .text()
                        .matches("event: response.output_item.done")
                        .count(),
                    items.len()
                );
            }
            _ => assert_eq!(
                outline(&accumulate(&reply)),
                ["tool_use f", "tool_use g", "thinking More."]
            ),
        }
    }
}

#[test]
fn a_route_that_dies_inside_a_shown_call_ends_the_stream() {
    let engine = Engine::playing([Script::stream().call(0, "f", r#"{"n":1}"#).close()]);
    for path in PATHS {
        let gateway = Gateway::before([&engine]);
        assert_interrupted(&gateway.stream_from(path, &live(path)).reply(), r#"{"n":1"#);
        assert_eq!(gateway.charges().len(), 1);
    }
}

#[test]
fn a_shown_call_that_fails_its_check_is_never_completed() {
    let engine = Engine::telling("");
    let gateway = Gateway::before([&engine]);
    for path in PATHS {
        // The second could be mended, but the client has seen it as it is.
        for value in ["[]", r#""1""#] {
            let script = Script::stream().call(0, "f", &format!(r#"{{"n":{value}}}"#));
            engine.set_behaviour(move |_| script.clone().end("tool_calls"));
            let strict = request(path, json!({"tool_stream": true}), json!({"strict": true}));
            assert_interrupted(
                &gateway.stream_from(path, &strict).reply(),
                &format!(r#"{{"n":{value}"#),
            );
        }
    }
}

#[test]
fn a_turn_that_is_cut_completes_only_valid_calls() {
    let engine = Engine::telling("");
    let gateway = Gateway::before([&engine]);
    for (path, reason) in PATHS
        .into_iter()
        .zip(["length", "content_filter", "length"])
    {
        let reply_to = |first| {
            let script = Script::stream().call(0, "f", first);
            engine.set_behaviour(move |_| script.clone().end(reason));
            let strict = request(path, json!({"tool_stream": true}), json!({"strict": true}));
            gateway.stream_from(path, &strict).reply()
        };
        assert_interrupted(&reply_to(r#"{"n":[]}"#), r#"{"n":[]"#);
        for written in [r#"{"n":1}"#, r#"{"n":["#] {
            let reply = reply_to(written);
            assert_eq!(arguments(&reply.streamed().chunks), [written], "{path}");
            assert!(!reply.text().contains("stream_interrupted"), "{path}");
        }
    }
}

#[test]
fn a_request_a_tool_or_the_model_turns_it_on() {
    let call = Script::stream()
        .call(0, "f", r#"{"n":"#)
        .arguments(0, r#""1"}"#);
    let engine = Engine::playing([call.end("tool_calls")]);
    let gateway = Gateway::start(Config::new([
        Model::new(MODEL, [Route::new("a", engine.url())]),
        Model::new("live", [Route::new("b", engine.url())]).with("tool_stream = true"),
    ]));
    let eager = |is_on| json!({"eager_input_streaming": is_on});
    let other_is_eager = json!({"tools": [
        request(MESSAGES, json!({}), json!({}))["tools"][0], merged(json!({"name": "g"}), eager(true)),
    ]});
    for (path, more, tool, is_live) in [
        (CHAT, json!({}), json!({}), false),
        (CHAT, json!({"model": "live"}), json!({}), true),
        (
            CHAT,
            json!({"model": "live", "tool_stream": false}),
            json!({}),
            false,
        ),
        (RESPONSES, json!({"model": "live"}), json!({}), true),
        (MESSAGES, json!({}), json!({}), false),
        (MESSAGES, json!({}), eager(true), true),
        (MESSAGES, other_is_eager, json!({}), false),
        (MESSAGES, json!({"model": "live"}), eager(false), false),
    ] {
        let request = request(path, more, tool);
        let events = gateway.stream_from(path, &request).finish().chunks;
        // Only a held call can have its types mended.
        let expected = if is_live {
            r#"{"n":"1"}"#
        } else {
            r#"{"n":1}"#
        };
        assert_eq!(arguments(&events), [expected], "{request}");
    }
}

#[test]
fn a_call_that_the_gateway_has_to_change_or_answer_is_held() {
    let engine = Engine::new(|request| match request.json["tools"].to_string() {
        _ if request.contains("https://a.example/") => Script::answer("Found."),
        tools if tools.contains("web_search") => Script::stream()
            .call(0, "web_search", r#"{"query":"a"}"#)
            .end("tool_calls"),
        tools if tools.contains("patch") => Script::stream()
            .call(0, "patch", r#"{"input":"x"}"#)
            .end("tool_calls"),
        _ => Script::stream()
            .call(0, "functions.f", r#"{"n":1}"#)
            .end("tool_calls"),
    });
    let config = Config::routes([Route::new("a", engine.url())]);
    let gateway = Gateway::start(crate::messages::with_search(config, &engine));

    let misnamed = gateway.stream(&live(CHAT)).finish().calls();
    assert_eq!(
        misnamed[0]["function"],
        json!({"name": "f", "arguments": r#"{"n":1}"#})
    );

    let searched = gateway
        .stream(&merged(live(CHAT), json!({"web_search_options": {}})))
        .finish();
    assert_eq!(
        (searched.complete_content(), searched.calls()),
        ("Found.".into(), vec![])
    );

    let custom = merged(
        live(RESPONSES),
        json!({"tools": [{"type": "custom", "name": "patch"}]}),
    );
    let events = gateway.stream_from(RESPONSES, &custom).finish().chunks;
    assert_eq!(
        events.last().unwrap()["response"]["output"][0]["input"],
        "x"
    );
}

#[test]
fn the_sdks_put_live_calls_together() {
    tools::node_modules();
    let engine = Engine::new(forecaster);
    let model = Model::new(MODEL, [Route::new("a", engine.url())]);
    let gateway = Gateway::start(Config::new([model.with("tool_stream = true")]));
    assert_eq!(
        python(&gateway, "openai_chat.py", &["tool_loop", MODEL])["answer"],
        FORECAST
    );
    assert_eq!(
        run(&gateway, "node".into(), "ai_sdk.js", &[MODEL])[1]["answer"],
        FORECAST
    );

    let request =
        json!({"model": MODEL, "input": "Go.", "tools": [{"type": "function", "name": "weather"}]});
    let seen = python(&gateway, "openai_responses.py", &[&request.to_string()]);
    assert_eq!(seen[0]["last_event"], "response.completed");
}
