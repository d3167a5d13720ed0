//! Any body, through every decoder and on to an engine's request and the client's reply.

#[path = "retrieval.rs"]
mod retrieval;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use keln::api::{self, Api, Encoder};
use keln::canonical::{Error, Event, FinishReason, Request, RequestId, Usage};
use keln::engine::{Engine, Target, UpstreamRequest, write_request};
use keln::json::Text;
use serde_json::Value;
use serde_json::value::RawValue;

const BODY_KEYS: &str = "model messages stream stream_options max_tokens max_completion_tokens \
    temperature top_p top_k min_p repetition_penalty repeat_penalty frequency_penalty \
    presence_penalty seed random_seed logit_bias n logprobs top_logprobs stop tools tool_choice \
    parallel_tool_calls response_format reasoning reasoning_effort thinking chat_template_kwargs \
    continue_final_message add_generation_prompt timings_per_token ignore_eos min_tokens \
    stop_token_ids skip_special_tokens structured_outputs regex grammar ebnf provider \
    context_length_exceeded_behavior";
const MESSAGE_KEYS: &str =
    "role content name reasoning reasoning_content tool_calls tool_call_id prefix partial";
const INERT_HEADER_BYTES_MAX: usize = 1100;

pub fn check(data: &[u8]) {
    for api in [Api::Chat, Api::Responses, Api::Messages, Api::MessagesCount] {
        match api::decode(api, Bytes::copy_from_slice(data)) {
            Ok((request, encoder)) => {
                let json = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
                serde_json::from_slice::<&RawValue>(json).expect("only JSON is accepted");
                check_inert_header(&request);
                let messages = check_upstream_body(&request, data.len());
                if let Ok(body) = serde_json::from_slice(json) {
                    check_text_is_preserved(api, &body, &messages);
                }
                check_reply(api, &request, encoder);
            }
            Err(error) => check_refusal(api, &error),
        }
    }
    for api in [Api::Embeddings, Api::Rerank] {
        if let Err(error) = retrieval::check_request(api, data) {
            check_refusal(api, &error);
        }
    }
    retrieval::check_engines_reply(data);
}

fn check_refusal(api: Api, error: &Error) {
    assert!(matches!(api::status(error.code).as_u16(), 400 | 413));
    assert!(error.message.len() < 400, "an error quotes no input");
    let body: Value = serde_json::from_slice(&api.error_body(RequestId(1), error, None)).unwrap();
    assert_eq!(body["error"]["code"], error.code.as_str());
}

fn check_inert_header(request: &Request) {
    let header = api::inert_header(&request.inert).unwrap_or("_".into());
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    assert!(header.len() <= INERT_HEADER_BYTES_MAX);
    assert!((header.split(',')).all(|name| !name.is_empty() && name.bytes().all(is_safe)));
}

/// Returns the messages that the engine is sent.
fn check_upstream_body(request: &Request, seed: usize) -> Vec<Value> {
    let engine = Engine::ALL[seed % Engine::ALL.len()];
    let model = ["plain", "Qwen3-32B"][seed / Engine::ALL.len() % 2];
    let target = Target::new(model, engine.dialect());
    let written = write_request(&target, &UpstreamRequest::new(request)).to_vec();

    let is_listed = |list: &str, key: &str| list.split(' ').any(|listed| listed == key);
    let body: HashMap<String, &RawValue> = serde_json::from_slice(&written).expect("valid JSON");
    assert!(body.keys().all(|key| is_listed(BODY_KEYS, key)));
    assert_eq!(body["model"].get(), format!("\"{model}\""));
    assert_eq!(body["stream"].get(), "true");

    let messages: Vec<Value> = serde_json::from_str(body["messages"].get()).expect("whole text");
    let mut has_called = false;
    for message in &messages {
        assert!(
            message
                .as_object()
                .unwrap()
                .keys()
                .all(|key| is_listed(MESSAGE_KEYS, key))
        );
        assert!(message["role"] != "tool" || has_called && message["tool_call_id"].is_string());
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let arguments = call["function"]["arguments"].as_str().unwrap();
            let arguments: &RawValue = serde_json::from_str(arguments).expect("JSON arguments");
            assert!(arguments.get().starts_with('{'));
            has_called = true;
        }
    }
    messages
}

/// What the user wrote, as another parser reads it, reaches the engine in the same order.
fn check_text_is_preserved(api: Api, body: &Value, messages: &[Value]) {
    let input = &body[if api == Api::Responses {
        "input"
    } else {
        "messages"
    }];
    let is_users = |item: &&Value| {
        item["role"] == "user" && (item["type"].is_null() || item["type"] == "message")
    };
    let items = input.as_array().into_iter().flatten().filter(is_users);
    let written = items
        .flat_map(|item| texts(&item["content"]))
        .chain(input.as_str());

    let sent = messages.iter().filter(|message| message["role"] == "user");
    let sent: String = sent
        .flat_map(|message| texts(&message["content"]))
        .collect();
    let mut rest = sent.as_str();
    for text in written {
        rest = rest.split_once(text).expect("the user's text is sent").1;
    }
}

fn texts(content: &Value) -> impl Iterator<Item = &str> {
    let parts = content.as_array().into_iter().flatten();
    let parts = parts.filter(|part| part["type"] == "text" || part["type"] == "input_text");
    parts
        .filter_map(|part| part["text"].as_str())
        .chain(content.as_str())
}

/// Nothing that a reply echoes can break its JSON or its event framing.
fn check_reply(api: Api, request: &Request, mut encoder: Box<dyn Encoder>) {
    let (answer, choice) = (Text::encode("an \"answer\"\n"), 0);
    let mut out = Vec::new();
    encoder.prepare(request, 1);
    for event in [
        Event::Admitted {
            id: RequestId(1),
            model: &request.model,
        },
        Event::Content {
            choice,
            text: answer.escaped(),
            logprobs: b"",
        },
        Event::Finish {
            choice,
            reason: FinishReason::Stop,
            stop: None,
        },
        Event::Done {
            usage: &Usage::default(),
            duration: Duration::ZERO,
        },
    ] {
        encoder.encode(event, &mut out);
    }
    let reply = String::from_utf8(out).unwrap();
    if !request.stream {
        serde_json::from_str::<&RawValue>(&reply).expect("a JSON reply");
        return;
    }
    let ending = match api {
        Api::Messages | Api::MessagesCount => "data: {\"type\":\"message_stop\"}\n\n",
        _ => "data: [DONE]\n\n",
    };
    let lines = reply.strip_suffix(ending).unwrap().split(['\r', '\n']);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with("event: ")) {
        let data = line.strip_prefix("data: ").expect("one line of data");
        serde_json::from_str::<&RawValue>(data).expect("a JSON event");
    }
}
