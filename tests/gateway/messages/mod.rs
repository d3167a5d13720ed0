//! Anthropic's Messages API.

mod claude_code;
mod counting;
mod faults;
mod replies;
mod sdks;
mod search;

use crate::support::*;

pub const MESSAGES: &str = "/v1/messages";

/// A request to the default model, with the fields of `more` added or replaced.
pub fn request(more: Value) -> Value {
    let mut request = ask("Hi");
    request["max_tokens"] = 100.into();
    let fields = request.as_object_mut().unwrap();
    fields.extend(more.as_object().unwrap().clone());
    request
}

/// The reply to a request, which must be the same whether or not it is streamed.
#[track_caller]
fn message(gateway: &Gateway, more: Value) -> Value {
    let request = request(more);
    let collected = gateway.post(MESSAGES, &request).ok();
    let streamed = accumulate(&gateway.stream_from(MESSAGES, &request).reply());
    assert_eq!(without_ids(&collected), without_ids(&streamed));
    collected
}

fn without_ids(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_ids).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !name.ends_with("id"));
            kept.map(|(name, it)| (name.clone(), without_ids(it)))
                .collect()
        }
        other => other.clone(),
    }
}

/// Builds the message from a stream, and checks that its events come in the one valid order.
#[track_caller]
pub fn accumulate(reply: &Reply) -> Value {
    let (text, events) = (reply.text(), reply.streamed().chunks);
    let names: Vec<_> = text
        .lines()
        .filter_map(|it| it.strip_prefix("event: "))
        .collect();
    assert!(events.iter().map(|it| &it["type"]).eq(&names), "{text}");
    let events: Vec<_> = events.iter().filter(|it| it["type"] != "ping").collect();
    let [start, blocks @ .., delta, stop] = &events[..] else {
        panic!("too few events: {text}");
    };
    let kinds = [start, delta, stop].map(|it| &it["type"]);
    assert_eq!(
        kinds,
        ["message_start", "message_delta", "message_stop"],
        "{text}"
    );

    let mut message = start["message"].clone();
    let blocks = blocks.split_inclusive(|it| it["type"] == "content_block_stop");
    message["content"] = (0..)
        .zip(blocks)
        .map(|(index, it)| block(index, it))
        .collect();
    for field in ["stop_reason", "stop_sequence"] {
        message[field] = delta["delta"][field].clone();
    }
    message["usage"] = delta["usage"].clone();
    message
}

fn block(index: u32, events: &[&Value]) -> Value {
    assert!(events.iter().all(|it| it["index"] == index), "{events:?}");
    let [start, deltas @ .., stop] = events else {
        panic!("half a block: {events:?}");
    };
    assert_eq!(
        [&start["type"], &stop["type"]],
        ["content_block_start", "content_block_stop"]
    );
    let (mut block, mut input) = (start["content_block"].clone(), String::new());
    for event in deltas {
        let delta = &event["delta"];
        match delta["type"].as_str().unwrap().trim_end_matches("_delta") {
            "input_json" => input += delta["partial_json"].as_str().unwrap(),
            "citations" => {
                let earlier = block["citations"].as_array().into_iter().flatten();
                block["citations"] = earlier.chain([&delta["citation"]]).cloned().collect();
            }
            field => {
                let so_far = block[field].as_str().expect("a delta of its block's kind");
                block[field] = (so_far.to_owned() + delta[field].as_str().unwrap()).into();
            }
        }
    }
    if !input.is_empty() {
        assert_eq!(block["input"], json!({}));
        block["input"] = serde_json::from_str(&input).expect("whole input");
    }
    block
}

/// One line for each block: its type, and its text or name.
pub fn outline(message: &Value) -> Vec<String> {
    let line = |block: &Value| {
        let detail = ["text", "thinking", "name"]
            .iter()
            .find_map(|it| block[it].as_str());
        let line = [block["type"].as_str(), detail].into_iter().flatten();
        line.collect::<Vec<_>>().join(" ")
    };
    message["content"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

/// Checks that this is an error in Anthropic's envelope, and returns its message.
#[track_caller]
fn error_message(reply: &Reply, status: u16, kind: &str) -> String {
    let body = reply.json();
    assert_eq!(reply.status, status, "{reply:?}");
    assert_eq!([&body["type"], &body["error"]["type"]], ["error", kind]);
    assert_eq!(body["request_id"], reply.header("request-id").unwrap());
    body["error"]["message"].as_str().unwrap().to_owned()
}

/// What the engine was last sent.
fn last_sent(engine: &Engine) -> Value {
    engine.requests().pop().unwrap().json
}

/// Whether a template would render the later request as the earlier one and more.
fn extends(later: &Value, earlier: &Value) -> bool {
    let messages = |sent: &Value| sent["messages"].as_array().unwrap().clone();
    let is_same = |field: &&str| later[field] == earlier[field];
    ["tools", "chat_template_kwargs", "cache_salt"]
        .iter()
        .all(is_same)
        && messages(later).starts_with(&messages(earlier))
}

pub fn with_search(config: Config, engine: &Engine) -> Config {
    let results = json!([
        {"url": "https://a.example/", "title": "A", "content": "Notes are good."},
        {"url": "https://b.example/", "title": "B", "content": "Notes are bad."},
    ]);
    engine.set_page("/search", Script::json(200, json!({"results": results})));
    let address = engine.address();
    config.with(&format!(
        "search = {{ backend = 'searxng', url = 'http://{address}' }}"
    ))
}
