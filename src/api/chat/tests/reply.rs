//! How events are written as chat replies.

use serde_json::{Value, json};

use crate::api::testing::{
    DONE, USAGE, call, citation, content, escaped, finish, merged, reasoning, reply,
};
use crate::api::{Api, error_body};
use crate::canonical::{Error, ErrorCode, Event, FinishReason};

fn body(more: Value) -> Value {
    merged(json!({"model": "m", "messages": [{"role": "user"}]}), more)
}

fn collected(more: Value, events: &[Event]) -> Value {
    serde_json::from_str(&reply(Api::Chat, &body(more), events)).unwrap()
}

/// The chunks before `[DONE]`.
fn streamed(more: Value, events: &[Event]) -> Vec<Value> {
    let stream = reply(
        Api::Chat,
        &merged(body(more), json!({"stream": true})),
        events,
    );
    let chunks = stream.strip_suffix("data: [DONE]\n\n").unwrap();
    let chunks = chunks.split_terminator("\n\n");
    let parse = |chunk: &str| serde_json::from_str(chunk.strip_prefix("data: ").unwrap()).unwrap();
    chunks.map(parse).collect()
}

fn usage() -> Value {
    json!({
        "prompt_tokens": 10, "completion_tokens": 6, "total_tokens": 16, "cost": 0.000_000_12,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    })
}

fn envelope(object: &str, more: Value) -> Value {
    let id = "chatcmpl-018bcfe5687b00000000000000000007";
    let fields = json!({"id": id, "object": object, "created": 1_700_000_000, "model": "acme/m"});
    merged(fields, more)
}

#[test]
fn a_stream_has_one_role_dense_calls_and_usage_last() {
    let calls = &[call("a", "f", r#"{"k":1}"#), call("b", "g", "{}")];
    let events = [
        reasoning("hm"),
        content(r"a\nb"),
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
        DONE,
    ];
    let chunk = |delta: Value, reason: Option<&str>| {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": reason}]);
        envelope("chat.completion.chunk", json!({"choices": choices}))
    };
    let call = |index: u32, id: &str, name: &str, arguments: &str| {
        let function = json!({"name": name, "arguments": arguments});
        json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
    };
    let expected = [
        chunk(json!({"role": "assistant", "content": null}), None),
        chunk(json!({"reasoning_content": "hm", "reasoning": "hm"}), None),
        chunk(json!({"content": "a\nb"}), None),
        chunk(call(0, "a", "f", r#"{"k":1}"#), None),
        chunk(call(1, "b", "g", "{}"), None),
        chunk(json!({}), Some("tool_calls")),
        envelope(
            "chat.completion.chunk",
            json!({"choices": [], "usage": usage()}),
        ),
    ];
    let asked = json!({"stream_options": {"include_usage": true}});
    assert_eq!(streamed(asked, &events), expected);
}

#[test]
fn usage_that_was_not_asked_for_is_in_the_last_finish_chunk() {
    let reason = FinishReason::Stop;
    let [first, second] = [0, 1].map(|choice| Event::Finish {
        choice,
        reason,
        stop: None,
    });
    for options in [json!(null), json!({}), json!({"include_usage": false})] {
        let more = json!({"n": 2, "stream_options": options});
        let chunks = streamed(more, &[content("a"), first, second, DONE]);
        let (last, others) = chunks.split_last().unwrap();
        let choices = json!([{"index": 1, "delta": {}, "finish_reason": "stop"}]);
        assert_eq!((&last["choices"], &last["usage"]), (&choices, &usage()));
        assert_eq!(others[2]["choices"][0]["finish_reason"], "stop");
        for chunk in others {
            assert!(chunk["choices"][0].is_object() && chunk["usage"].is_null());
        }
    }
}

#[test]
fn a_collected_reply_is_the_same_events_joined() {
    let calls = &[call("a", "f", "{}")];
    let events = [
        reasoning("h"),
        reasoning("m"),
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
        DONE,
    ];
    let message = json!({
        "role": "assistant", "content": null, "refusal": null,
        "reasoning_content": "hm", "reasoning": "hm",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    });
    let choice =
        json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "tool_calls"});
    let expected = envelope(
        "chat.completion",
        json!({"choices": [choice], "usage": usage()}),
    );
    assert_eq!(collected(json!({}), &events), expected);
    assert_eq!(reply(Api::Chat, &body(json!({})), &events[..4]), "");
}

#[test]
fn each_choice_keeps_its_own_role_text_and_logprobs() {
    let token = |choice, text| Event::Content {
        choice,
        text: escaped(text),
        logprobs: br#"{"logprob":-1}"#,
    };
    let events = [token(1, "b"), token(0, "a"), token(1, "c"), DONE];
    let more = json!({"n": 2, "logprobs": true});

    let choices = &collected(more.clone(), &events)["choices"];
    assert_eq!(choices[0]["message"]["content"], "a");
    assert_eq!(choices[1]["message"]["content"], "bc");
    assert_eq!(
        choices[1]["logprobs"]["content"],
        json!([{"logprob": -1}, {"logprob": -1}])
    );

    let chunks = streamed(more, &events);
    let choices = chunks.iter().map(|chunk| &chunk["choices"][0]);
    let introduced = choices.filter(|choice| choice["delta"]["role"] == "assistant");
    assert_eq!(
        introduced
            .map(|choice| &choice["index"])
            .collect::<Vec<_>>(),
        [1, 0]
    );
    assert_eq!(
        chunks[1]["choices"][0]["logprobs"]["content"],
        json!([{"logprob": -1}])
    );
}

#[test]
fn citations_of_every_round_arrive_as_one_list() {
    let (first, second) = ([citation(0, 1)], [citation(1, 2)]);
    let cite = |citations| Event::Citations {
        choice: 0,
        citations,
    };
    let stop = finish(FinishReason::Stop);
    let events = [content("ab"), cite(&first), cite(&second), stop, DONE];
    let expected = json!(
        [0, 1].map(|start| json!({"type": "url_citation", "url_citation": {
            "start_index": start, "end_index": start + 1,
            "url": "https://a.example/", "title": "A \"title\"",
        }}))
    );
    assert_eq!(
        streamed(json!({}), &events)[2]["choices"][0]["delta"]["annotations"],
        expected
    );
    assert_eq!(
        collected(json!({}), &events)["choices"][0]["message"]["annotations"],
        expected
    );
}

#[test]
fn a_failure_has_one_shape() {
    let error = &Error::new(ErrorCode::StreamInterrupted, "It \"broke\".");
    let written = json!({
        "message": "It \"broke\".", "type": "server_error", "code": "stream_interrupted",
        "param": null,
    });
    let usage = Some(&USAGE);
    let chunks = streamed(json!({}), &[content("a"), Event::Failed { error, usage }]);
    let choices = json!([{"index": 0, "delta": {}, "finish_reason": "error"}]);
    let fields = json!({"choices": choices, "error": written, "usage": self::usage()});
    assert_eq!(chunks[2..], [envelope("chat.completion.chunk", fields)]);

    let body: Value = serde_json::from_slice(&error_body(error, None)).unwrap();
    assert_eq!(body, json!({"error": written}));
}

#[test]
fn a_stream_is_silent_until_it_has_something_to_say() {
    let body = body(json!({"stream": true}));
    assert_eq!(reply(Api::Chat, &body, &[]), "");
    assert_eq!(
        reply(Api::Chat, &body, &[Event::KeepAlive]),
        ": keep-alive\n\n"
    );
}

#[test]
fn a_call_of_a_custom_tool_has_its_input_as_text() {
    let tools = json!({"tools": [
        {"type": "custom", "custom": {"name": "patch"}},
        {"type": "function", "function": {"name": "f"}},
    ]});
    let arguments = r#"{"input":"x\ny"}"#;
    let calls = &[call("a", "patch", arguments), call("b", "f", arguments)];
    let events = [
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
        DONE,
    ];
    let expected = [
        json!({"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x\ny"}}),
        json!({"id": "b", "type": "function", "function": {"name": "f", "arguments": arguments}}),
    ];

    let message = &collected(tools.clone(), &events)["choices"][0]["message"];
    assert_eq!(message["tool_calls"], json!(expected));
    let chunks = streamed(tools, &events);
    for (index, call) in expected.into_iter().enumerate() {
        let sent = &chunks[index + 1]["choices"][0]["delta"]["tool_calls"][0];
        assert_eq!(*sent, merged(call, json!({"index": index})));
    }
}
