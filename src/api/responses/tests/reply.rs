//! How events are written as responses.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::api::Api;
use crate::api::testing::{
    DONE, USAGE, call, citation, content, escaped, finish, merged, reasoning, reply, seeded,
};
use crate::canonical::{Error, ErrorCode, Event, FinishReason, SearchOutcome, SearchResult};

fn body(more: Value) -> Value {
    merged(json!({"model": "m", "input": "hi"}), more)
}

fn collected(more: Value, events: &[Event]) -> Value {
    serde_json::from_str(&reply(Api::Responses, &body(more), events)).unwrap()
}

/// Checks the framing and numbering of every event.
fn streamed(more: Value, events: &[Event]) -> Vec<Value> {
    let stream = reply(
        Api::Responses,
        &merged(body(more), json!({"stream": true})),
        events,
    );
    let frames = stream.strip_suffix("data: [DONE]\n\n").unwrap();
    let parse = |(number, frame): (usize, &str)| {
        let (name, data) = frame.split_once("\ndata: ").unwrap();
        assert!(!data.contains('\n'));
        let event: Value = serde_json::from_str(data).unwrap();
        assert_eq!(event["type"], name.strip_prefix("event: ").unwrap());
        assert_eq!(event["sequence_number"], number);
        event
    };
    frames
        .split_terminator("\n\n")
        .enumerate()
        .map(parse)
        .collect()
}

fn names(events: &[Value]) -> String {
    let names = events.iter().map(|event| event["type"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ").replace("response.", "")
}

fn searching() -> Event<'static> {
    Event::SearchStarted {
        query: escaped("q"),
    }
}

#[test]
fn every_item_is_added_filled_and_done_in_turn() {
    let calls = &[call("c", "f", "{}")];
    let events = [
        Event::KeepAlive,
        reasoning("hm"),
        searching(),
        Event::SearchEnded(SearchOutcome::Found(&[])),
        content("ok"),
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
        DONE,
    ];
    let expected = "created in_progress in_progress \
        output_item.added reasoning_summary_part.added reasoning_summary_text.delta \
        reasoning_summary_text.done reasoning_summary_part.done output_item.done \
        output_item.added web_search_call.in_progress web_search_call.searching \
        web_search_call.completed output_item.done \
        output_item.added content_part.added output_text.delta output_text.done \
        content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done \
        output_item.done completed";
    assert_eq!(names(&streamed(json!({}), &events)), expected);

    let trace = &collected(json!({}), &events)["output"][0];
    assert_eq!(
        trace["summary"],
        json!([{"type": "summary_text", "text": "hm"}])
    );
    assert_eq!(
        trace["content"],
        json!([{"type": "reasoning_text", "text": "hm"}])
    );
}

#[test]
fn the_response_object_has_every_required_key() {
    const NOT_NULL: &str = "id object created_at status model output tools tool_choice truncation \
        parallel_tool_calls text top_p presence_penalty frequency_penalty top_logprobs temperature \
        store background service_tier metadata";
    const NULLABLE: &str = "completed_at incomplete_details previous_response_id instructions \
        error reasoning usage max_output_tokens max_tool_calls safety_identifier prompt_cache_key";
    let more = json!({"tools": [{"type": "function", "name": "f"}], "metadata": {"a": "b"}});
    let events = streamed(more, &[content("a"), finish(FinishReason::Stop), DONE]);
    let last = &events.last().unwrap()["response"];
    for response in [&events[0]["response"], last] {
        assert!(NOT_NULL.split(' ').all(|key| !response[key].is_null()));
        assert!(NULLABLE.split(' ').all(|key| response.get(key).is_some()));
    }
    let tool = json!({
        "type": "function", "name": "f", "description": null, "parameters": null, "strict": false,
    });
    let usage = json!({
        "input_tokens": 10, "output_tokens": 6, "total_tokens": 16, "cost": 0.000_000_12,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 2},
    });
    assert_eq!(last["tools"], json!([tool]));
    assert_eq!(last["metadata"], json!({"a": "b"}));
    assert_eq!(last["usage"], usage);
    assert_eq!(
        [&last["created_at"], &last["completed_at"]],
        [1_700_000_000, 1_700_000_002]
    );
}

#[test]
fn calls_come_back_in_the_shape_of_their_tool() {
    let members = json!([{"type": "function", "name": "get"}, {"type": "custom", "name": "patch"}]);
    let tools = json!([{"type": "namespace", "name": "ns", "tools": members}]);
    let calls = &[
        call("a", "ns__get", "{}"),
        call("b", "ns__patch", r#"{"input":"x\ny"}"#),
    ];
    let events = [
        Event::Calls { choice: 0, calls },
        finish(FinishReason::ToolCalls),
        DONE,
    ];
    let output = &collected(json!({"tools": tools}), &events)["output"];
    let expected = json!([
        {"id": output[0]["id"], "type": "function_call", "status": "completed", "call_id": "a",
            "namespace": "ns", "name": "get", "arguments": "{}"},
        {"id": output[1]["id"], "type": "custom_tool_call", "status": "completed", "call_id": "b",
            "namespace": "ns", "name": "patch", "input": "x\ny"},
    ]);
    assert_eq!(*output, expected);
}

#[test]
fn citations_count_characters_within_their_own_message() {
    let sources = &[SearchResult {
        url: "https://a.example/".to_owned(),
        title: String::new(),
        snippet: String::new(),
    }];
    let citations = &[citation(1, 3), citation(5, 8)];
    let events = [
        content(r"é\n\ud83e\udd80"),
        searching(),
        Event::SearchEnded(SearchOutcome::Found(sources)),
        searching(),
        Event::SearchEnded(SearchOutcome::Failed),
        content("a link"),
        Event::Citations {
            choice: 0,
            citations,
        },
        finish(FinishReason::Stop),
        DONE,
    ];
    let more = json!({"include": ["web_search_call.action.sources"]});
    let output = &collected(more, &events)["output"];
    let span = |note: &Value| json!([note["start_index"], note["end_index"]]);
    assert_eq!(
        span(&output[0]["content"][0]["annotations"][0]),
        json!([1, 3])
    );
    assert_eq!(
        span(&output[3]["content"][0]["annotations"][0]),
        json!([2, 5])
    );
    let listed = json!([{"type": "url", "url": "https://a.example/"}]);
    assert_eq!(output[1]["action"]["sources"], listed);
    assert_eq!(output[2]["status"], "failed");
    assert_eq!(
        collected(json!({}), &events)["output"][1]["action"].get("sources"),
        None
    );

    let stream = streamed(json!({}), &events);
    let added = stream
        .iter()
        .find(|event| event.get("annotation").is_some())
        .unwrap();
    assert_eq!(span(&added["annotation"]), json!([2, 5]));
    assert_eq!(added["item_id"], output[3]["id"]);
}

#[test]
fn a_cut_by_the_cap_is_incomplete() {
    let calls = &[call("a", "f", r#"{"k":"#)];
    for cut in [
        content("a"),
        reasoning("a"),
        Event::Calls { choice: 0, calls },
    ] {
        let events = streamed(json!({}), &[cut, finish(FinishReason::Length), DONE]);
        assert!(names(&events).ends_with("output_item.done incomplete"));
        let response = &events.last().unwrap()["response"];
        assert_eq!(
            response["incomplete_details"],
            json!({"reason": "max_output_tokens"})
        );
        assert_eq!(
            [&response["status"], &response["output"][0]["status"]],
            ["incomplete"; 2]
        );
    }
}

#[test]
fn a_failure_leaves_the_cut_item_undone() {
    let error = &Error::new(ErrorCode::StreamInterrupted, "It broke.");
    let usage = Some(&USAGE);
    let events = streamed(json!({}), &[content("a"), Event::Failed { error, usage }]);
    assert!(names(&events).ends_with("output_text.delta failed"));
    let response = &events.last().unwrap()["response"];
    assert_eq!(response["error"]["code"], "stream_interrupted");
    assert_eq!(response["output"][0]["status"], "incomplete");
    assert_eq!(response["usage"]["total_tokens"], 16);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn deltas_done_items_and_the_collected_reply_agree(
        steps in prop::collection::vec((0..4u8, r"([a-z é]|\\n){1,4}"), 0..10),
    ) {
        let mut events = Vec::new();
        for (kind, text) in &steps {
            match kind {
                0 => events.push(reasoning(text)),
                1 => events.extend([searching(), Event::SearchEnded(SearchOutcome::Failed)]),
                _ => events.push(content(text)),
            }
        }
        events.extend([finish(FinishReason::Stop), DONE]);
        let (stream, response) = (streamed(json!({}), &events), collected(json!({}), &events));
        prop_assert_eq!(&stream.last().unwrap()["response"], &response);

        let done = stream.iter().filter(|event| event["type"] == "response.output_item.done");
        let items: Vec<_> = done.map(|event| &event["item"]).collect();
        prop_assert_eq!(&json!(items), &response["output"]);
        prop_assert_eq!(&items.last().unwrap()["type"], "message");
        for item in items {
            let own = stream.iter().filter(|event| event["item_id"] == item["id"]);
            let deltas: String = own.filter_map(|event| event["delta"].as_str()).collect();
            prop_assert_eq!(deltas, item["content"][0]["text"].as_str().unwrap_or_default());
        }
    }
}
