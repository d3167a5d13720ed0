use serde_json::{Value, json};

use super::body;
use crate::api::Api;
use crate::api::testing::{DONE, call, content, finish, reasoning, reply};
use crate::canonical::{Error, Event, FinishReason};

fn collected(events: &[Event]) -> Value {
    serde_json::from_str(&reply(Api::Messages, &body(json!({})), events)).unwrap()
}

fn event_names(events: &[Event]) -> Vec<String> {
    let stream = reply(Api::Messages, &body(json!({"stream": true})), events);
    let names = stream.lines().filter_map(|it| it.strip_prefix("event: "));
    names.map(str::to_owned).collect()
}

#[test]
fn a_message_has_anthropics_shape() {
    let calls = &[call("call_1", "f", "{\n\"a\": \"é\"}")];
    let (calls, ending) = (
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
    );
    let expected = json!({
        "id": "msg_018bcfe5687b00000000000000000007", "type": "message", "role": "assistant",
        "model": "acme/m",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "a2Vsbg=="},
            {"type": "text", "text": "\nA \"b\""},
            {"type": "tool_use", "id": "call_1", "name": "f", "input": {"a": "é"}},
        ],
        "stop_reason": "tool_use", "stop_sequence": null,
        "usage": {
            "input_tokens": 6, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 4,
            "output_tokens": 6, "output_tokens_details": {"thinking_tokens": 2}, "cost": 0.000_000_12,
        },
    });
    let text = [content(r"\n"), content("A"), content(r#" \"b\""#)];
    let events = [&[reasoning("Hm.")][..], &text, &[calls, ending, DONE]].concat();
    assert_eq!(collected(&events), expected);
}

#[test]
fn a_call_that_the_cap_has_cut_is_left_out() {
    let calls = &[call("1", "f", "{}"), call("2", "f", r#"{"a":"#)];
    let message = collected(&[
        Event::Calls { choice: 0, calls },
        finish(FinishReason::Length),
        DONE,
    ]);
    assert_eq!(message["content"].as_array().unwrap().len(), 1);
    assert_eq!(message["stop_reason"], "max_tokens");
}

#[test]
fn an_answer_of_white_space_is_kept() {
    let message = collected(&[content(" "), finish(FinishReason::Stop), DONE]);
    assert_eq!(message["content"], json!([{"type": "text", "text": " "}]));
}

#[test]
fn a_stream_starts_with_its_first_other_event_and_a_failure_closes_no_block() {
    assert!(event_names(&[]).is_empty());
    let (error, usage) = (&Error::interrupted(), None);
    let events = [
        Event::KeepAlive,
        content("A"),
        Event::Failed { error, usage },
    ];
    let expected = [
        "message_start",
        "ping",
        "content_block_start",
        "content_block_delta",
        "error",
    ];
    assert_eq!(event_names(&events), expected);
}
