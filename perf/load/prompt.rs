//! The requests that clients send.

use std::net::SocketAddr;

use memchr::memmem;
use serde_json::{Value, json};

use crate::support::MODEL;
use crate::vectors::Batch;

/// Replaced by a number in each request, so that no two share a prefix and no cache flatters anyone.
const SERIAL: &str = "################";

/// A turn's JSON around its text, and the half line by which the text overshoots.
const TURN_SLACK_BYTES: usize = 70;

/// The conversation before the question. Its sizes are approximate.
#[derive(Clone, Copy)]
pub struct Conversation {
    pub bytes: usize,
    pub turn_bytes: usize,
}

impl Conversation {
    pub const NONE: Self = Self::of(0);

    pub const fn of(bytes: usize) -> Self {
        Self {
            bytes,
            turn_bytes: 2500,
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
    wire: Vec<u8>,
    serial_at: usize,
}

impl Prompt {
    pub fn new(api: Api, history: Conversation, host: SocketAddr, key: &str) -> Self {
        let mut messages =
            vec![json!({"role": "system", "content": format!("Session {SERIAL}. Be brief.")})];
        messages.extend(turns(history));
        messages
            .push(json!({"role": "user", "content": "Which of the tests is failing, and why?"}));
        let usage = json!({"include_usage": true});
        let (path, body) = match api {
            Api::Chat => (
                "chat/completions",
                json!({"model": MODEL, "messages": messages, "stream": true, "stream_options": usage}),
            ),
            Api::ChatNotStreamed => (
                "chat/completions",
                json!({"model": MODEL, "messages": messages}),
            ),
            Api::Responses => (
                "responses",
                json!({"model": MODEL, "input": messages, "stream": true}),
            ),
            Api::Messages => (
                "messages",
                json!({
                    "model": MODEL, "system": messages[0]["content"], "messages": messages[1..],
                    "max_tokens": 4096, "stream": true,
                }),
            ),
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

/// Turns of prose and code, with the newlines and quotes that JSON must escape.
fn turns(Conversation { bytes, turn_bytes }: Conversation) -> impl Iterator<Item = Value> {
    let words: Vec<_> =
        "the test fails because a request value is not what this function returns when \
        its buffer holds more than one line so we read it again and check each error before writing"
            .split(' ')
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    (0..bytes / turn_bytes).map(move |turn| {
        let mut text = String::new();
        while text.len() < (turn_bytes - TURN_SLACK_BYTES) * 95 / 100 {
            let [a, b, c, d, e, f] = [(); 6].map(|()| words[random.usize(..words.len())]);
            text +=
                &format!("So {a} {b} {c} {d} {e} {f}:\n    let {c} = {e}_{a}(\"{f}\", {turn})?;\n");
        }
        json!({"role": if turn % 2 == 0 { "user" } else { "assistant" }, "content": text})
    })
}
