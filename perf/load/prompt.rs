//! The requests that clients send.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use serde_json::{Value, json};

use crate::answer::{CALLED_TOOL, Output};
use crate::support::MODEL;
use crate::vectors::Batch;

/// Replaced by a number in each request, so that no two are alike.
const SERIAL: &str = "################";

/// A turn's JSON around its text, and the half line by which the text overshoots.
const TURN_SLACK_BYTES: usize = 70;
/// What an agent's turn adds to its conversation.
const NEW_BYTES: usize = 1000;

/// The conversation before the question. Its sizes are approximate.
#[derive(Clone, Copy)]
pub struct Conversation {
    pub bytes: usize,
    pub turn_bytes: usize,
    /// Each takes about 600 bytes.
    pub tools: usize,
    /// Its turns are calls and their results, and only its end is new. Otherwise its first words
    /// are new, so that no cache flatters anyone.
    pub is_agents: bool,
    pub image_bytes: usize,
}

impl Conversation {
    pub const NONE: Self = Self::of(0);

    pub const fn of(bytes: usize) -> Self {
        Self {
            bytes,
            turn_bytes: 2500,
            tools: 0,
            is_agents: false,
            image_bytes: 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    ChatNotStreamed,
    Responses,
    Messages,
    Embeddings(Batch),
}

#[derive(Clone)]
pub struct Prompt {
    pub api: Api,
    pub output: Output,
    wire: Vec<u8>,
    serial_at: usize,
}

impl Prompt {
    pub fn new(api: Api, history: Conversation, host: SocketAddr, key: &str) -> Self {
        Self::asking_for(Output::Text, api, history, host, key)
    }

    pub fn asking_for(
        output: Output,
        api: Api,
        history: Conversation,
        host: SocketAddr,
        key: &str,
    ) -> Self {
        let (path, body) = match api {
            Api::Chat | Api::ChatNotStreamed => ("chat/completions", body(api, history, output)),
            Api::Responses => ("responses", body(api, history, output)),
            Api::Messages => ("messages", body(api, history, output)),
            Api::Embeddings(batch) => ("embeddings", batch.request(SERIAL)),
        };
        let body = body.to_string();
        let wire = format!(
            "POST /v1/{path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {key}\r\nAccept: application/json\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .into_bytes();
        let serial_at = memmem::find(&wire, SERIAL.as_bytes()).expect("every body holds it");
        Self {
            api,
            output,
            wire,
            serial_at,
        }
    }

    pub fn numbered(&mut self, serial: u64) -> &[u8] {
        let digits = format!("{serial:016x}");
        self.wire[self.serial_at..][..SERIAL.len()].copy_from_slice(digits.as_bytes());
        &self.wire
    }
}

fn body(api: Api, history: Conversation, output: Output) -> Value {
    let mut prose = Prose(fastrand::Rng::with_seed(1));
    let (system, question) = match history.is_agents {
        true => (
            "Be brief.".into(),
            format!("{SERIAL} {}", prose.of(NEW_BYTES)),
        ),
        false => (
            format!("Session {SERIAL}. Be brief."),
            "Which of the tests is failing, and why?".into(),
        ),
    };
    let mut messages = vec![json!({"role": "system", "content": system})];
    for turn in 0..history.bytes / history.turn_bytes {
        let text = prose.of((history.turn_bytes - TURN_SLACK_BYTES) * 95 / 100);
        if history.is_agents && turn > 0 {
            messages.extend(call_and_result(api, turn, text));
        } else {
            let role = if turn % 2 == 0 { "user" } else { "assistant" };
            messages.push(json!({"role": role, "content": text}));
        }
    }
    messages.push(json!({"role": "user", "content": with_image(question, history.image_bytes)}));

    let mut body = match api {
        Api::Chat => json!({
            "model": MODEL, "messages": messages,
            "stream": true, "stream_options": {"include_usage": true},
        }),
        Api::Responses => json!({"model": MODEL, "input": messages, "stream": true}),
        Api::Messages => json!({
            "model": MODEL, "system": system, "messages": messages[1..],
            "max_tokens": 4096, "stream": true,
        }),
        Api::ChatNotStreamed | Api::Embeddings(_) => json!({"model": MODEL, "messages": messages}),
    };
    if history.tools > 0 {
        let tool = |number| tool(api, number, output == Output::Call, &mut prose);
        body["tools"] = (0..history.tools).map(tool).collect();
    }
    match output {
        Output::Text | Output::Reasoned | Output::Call => {}
        Output::LiveCall => body["tool_stream"] = true.into(),
        Output::Logprobs => (body["logprobs"], body["top_logprobs"]) = (true.into(), 5.into()),
        Output::Json => {
            let format = json!({"name": "note", "strict": true, "schema": schema(0, &mut prose)});
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
        }
    }
    body
}

fn call_and_result(api: Api, turn: usize, result: String) -> [Value; 2] {
    let (id, name) = (format!("call_{turn:024}"), "tool_1");
    let input = json!({"text": format!("src/part_{turn}/mod.rs"), "limit": 200, "mode": "read"});
    let arguments = input.to_string();
    match api {
        Api::Responses => [
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
            json!({"type": "function_call_output", "call_id": id, "output": result}),
        ],
        Api::Messages => [
            json!({"role": "assistant", "content": [
                {"type": "tool_use", "id": id, "name": name, "input": input},
            ]}),
            json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id, "content": result},
            ]}),
        ],
        _ => [
            json!({"role": "assistant", "content": null, "tool_calls": [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}},
            ]}),
            json!({"role": "tool", "tool_call_id": id, "content": result}),
        ],
    }
}

fn with_image(text: String, bytes: usize) -> Value {
    if bytes == 0 {
        return text.into();
    }
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    png.resize_with(bytes, || random.u8(..));
    let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png));
    json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}])
}

fn tool(api: Api, number: usize, is_strict: bool, prose: &mut Prose) -> Value {
    let name = match number {
        0 => CALLED_TOOL.to_owned(),
        _ => format!("tool_{number}"),
    };
    let (description, schema) = (prose.of(120), schema(number, prose));
    let mut function = json!({"name": name, "description": description, "parameters": schema, "strict": is_strict});
    match api {
        Api::Responses => {
            function["type"] = "function".into();
            function
        }
        Api::Messages => json!({"name": name, "description": description, "input_schema": schema}),
        _ => json!({"type": "function", "function": function}),
    }
}

fn schema(number: usize, prose: &mut Prose) -> Value {
    json!({
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": prose.of(40)},
            "limit": {"type": "integer", "minimum": 1, "maximum": 1000 + number},
            "mode": {"type": "string", "enum": ["read", "append", "replace"]},
            "paths": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["text"],
        "additionalProperties": false,
    })
}

/// Prose and code, with the newlines and quotes that JSON must escape, and some text beyond ASCII.
struct Prose(fastrand::Rng);

impl Prose {
    fn of(&mut self, bytes: usize) -> String {
        let words: Vec<_> = "the test fails because a request value is not what this function \
            returns when its buffer holds more than one line so we read it again and check each \
            error before writing 404 2048 naïve"
            .split(' ')
            .collect();
        let mut text = String::new();
        while text.len() < bytes {
            let [a, b, c, d, e, f] = [(); 6].map(|()| words[self.0.usize(..words.len())]);
            let number = self.0.u8(..);
            text += &format!(
                "So {a} {b} {c} {d} {e} {f}:\n    let {c} = {e}_{a}(\"{f}\", {number})?;\n"
            );
        }
        text
    }
}
