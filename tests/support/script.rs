//! What the fake engine does with one request, step by step. Chunks have vLLM's shape.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::Recorded;

/// The prompt's size in the usage of `answer`, `telling` and `end`.
pub const PROMPT_TOKENS: usize = 10;

/// The reply's head is sent with its first bytes, and its body is ended after the last step.
#[derive(Clone)]
pub struct Script {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) steps: Vec<Step>,
    /// For each token so far, the index of the step after it.
    token_ends: Vec<usize>,
    choice: u32,
    /// The final usage, which the running usage leads up to.
    usage: Option<Value>,
}

#[derive(Clone)]
pub(super) enum Step {
    Body(Vec<u8>),
    /// An event of one choice, with the tokens that it adds.
    Chunk {
        event: Vec<u8>,
        choice: u32,
        tokens: usize,
    },
    Wire(Vec<u8>),
    Sleep(Duration),
    Wait(Gate),
    Reset,
    Close,
}

/// Whole replies.
impl Script {
    /// Says `text`, one word to a token.
    pub fn answer(text: &str) -> Self {
        Self::stream().role().words(text).end("stop")
    }

    /// Says `text` as a real engine would: from where the request's prefill ends, and up to its cap.
    pub fn telling(request: &Recorded, text: &str) -> Self {
        let prefill = request.prefill();
        let rest = text
            .strip_prefix(prefill)
            .expect("the prefill begins the text");
        let cap = request.max_tokens().unwrap_or(usize::MAX);
        let told = words(rest)
            .take(cap)
            .fold(Self::stream().role(), Self::content);
        let tokens = told.token_ends.len();
        told.finish(if tokens < words(rest).count() {
            "length"
        } else {
            "stop"
        })
        .usage(PROMPT_TOKENS + words(prefill).count(), tokens)
        .done()
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::status(status)
            .header("content-type", "application/json")
            .bytes(body.to_string())
    }

    pub fn error(status: u16, message: &str) -> Self {
        let error = json!({"message": message, "type": "Error", "param": null, "code": status});
        Self::json(status, json!({"error": error}))
    }

    pub fn text(body: &str) -> Self {
        Self::status(200)
            .header("content-type", "text/plain")
            .bytes(body)
    }
}

/// Heads.
impl Script {
    pub fn stream() -> Self {
        Self::status(200).header("content-type", "text/event-stream; charset=utf-8")
    }

    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            steps: Vec::new(),
            token_ends: Vec::new(),
            choice: 0,
            usage: None,
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

/// Events.
impl Script {
    /// The chunks that follow belong to this choice.
    pub fn choice(self, choice: u32) -> Self {
        Self { choice, ..self }
    }

    pub fn role(self) -> Self {
        self.chunk(json!({"role": "assistant", "content": ""}), None, 0)
    }

    pub fn content(self, token: &str) -> Self {
        self.delta(json!({"content": token}))
    }

    pub fn words(self, text: &str) -> Self {
        words(text).fold(self, Self::content)
    }

    pub fn reasoning(self, token: &str) -> Self {
        self.delta(json!({"reasoning": token}))
    }

    /// The first fragment of a tool call.
    pub fn call(self, index: u32, name: &str, arguments: &str) -> Self {
        let id = format!("chatcmpl-tool-{index}");
        let function = json!({"name": name, "arguments": arguments});
        let call = json!({"id": id, "type": "function", "index": index, "function": function});
        self.delta(json!({"tool_calls": [call]}))
    }

    /// A later fragment of a tool call.
    pub fn arguments(self, index: u32, fragment: &str) -> Self {
        self.delta(json!({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}))
    }

    /// One token of any shape.
    pub fn delta(self, delta: Value) -> Self {
        let mut script = self.chunk(delta, None, 1);
        script.token_ends.push(script.steps.len());
        script
    }

    /// The finish reason, usage that counts the tokens so far, and `[DONE]`.
    pub fn end(self, reason: &str) -> Self {
        let tokens = self.token_ends.len();
        self.finish(reason).usage(PROMPT_TOKENS, tokens).done()
    }

    pub fn finish(self, reason: &str) -> Self {
        self.chunk(json!({"content": ""}), Some(reason), 0)
    }

    pub fn usage(self, prompt: usize, completion: usize) -> Self {
        let total = prompt + completion;
        self.usage_as(
            json!({"prompt_tokens": prompt, "total_tokens": total, "completion_tokens": completion}),
        )
    }

    /// A script with such usage also gives running usage to a request that asks for it.
    pub fn usage_as(mut self, usage: Value) -> Self {
        self.usage = Some(usage.clone());
        let mut chunk = envelope(json!([]));
        chunk["usage"] = usage;
        self.event(chunk)
    }

    /// Gives only the final usage, as an engine does that has no running usage.
    pub fn without_running_usage(self) -> Self {
        Self {
            usage: None,
            ..self
        }
    }

    pub fn done(self) -> Self {
        self.bytes("data: [DONE]\n\n")
    }

    pub fn event(self, data: Value) -> Self {
        self.bytes(format!("data: {data}\n\n"))
    }

    fn chunk(self, delta: Value, reason: Option<&str>, tokens: usize) -> Self {
        let choice = json!({
            "index": self.choice, "delta": delta, "logprobs": null, "finish_reason": reason, "token_ids": null,
        });
        let event = format!("data: {}\n\n", envelope(json!([choice]))).into_bytes();
        let choice = self.choice;
        self.step(Step::Chunk {
            event,
            choice,
            tokens,
        })
    }

    /// Adds running usage to each chunk, as vLLM does, if the request asks for it. The final count
    /// of output is spread evenly over the chunks. Only a choice's first chunk has the cached count.
    pub(super) fn answering(mut self, request: &Recorded) -> Self {
        let is_asked = request.json["stream_options"]["continuous_usage_stats"] == true;
        let last = self.usage.take().filter(|_| is_asked).unwrap_or_default();
        let figures = ["prompt_tokens", "completion_tokens"].map(|name| last[name].as_u64());
        let [Some(prompt), Some(completion)] = figures else {
            return self;
        };
        let (all_chunks, mut chunks) = (self.token_ends.len().max(1) as u64, HashMap::new());
        for step in &mut self.steps {
            let Step::Chunk {
                event,
                choice,
                tokens,
            } = step
            else {
                continue;
            };
            let details = match last.get("prompt_tokens_details") {
                Some(details) if !chunks.contains_key(choice) => {
                    format!(r#","prompt_tokens_details":{details}"#)
                }
                _ => String::new(),
            };
            let so_far = chunks.entry(*choice).or_insert(0);
            *so_far += *tokens as u64;
            let output = *so_far * completion / all_chunks;
            let total = prompt + output;
            event.truncate(event.len() - "}\n\n".len());
            let counts = format!(
                r#""prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{output}"#
            );
            event.extend(format!(",\"usage\":{{{counts}{details}}}}}\n\n").bytes());
        }
        self
    }
}

/// Bytes, delays and faults.
impl Script {
    /// Part of the body, sent as one HTTP chunk.
    pub fn bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.step(Step::Body(bytes.into()))
    }

    /// Bytes sent as they are. A script of these alone gets no head and no framing.
    pub fn wire(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.step(Step::Wire(bytes.into()))
    }

    pub fn sleep(self, duration: Duration) -> Self {
        self.step(Step::Sleep(duration))
    }

    /// Stays silent until the test opens `gate` or the gateway hangs up.
    pub fn wait(self, gate: &Gate) -> Self {
        self.step(Step::Wait(gate.clone()))
    }

    pub fn hang(self) -> Self {
        self.wait(&Gate::default())
    }

    /// A TCP reset. It may overtake bytes that the gateway has not read yet.
    pub fn reset(self) -> Self {
        self.step(Step::Reset)
    }

    /// Closes the connection without ending the body.
    pub fn close(self) -> Self {
        self.step(Step::Close)
    }

    /// Inserts steps after the first `tokens` tokens: `.after(3, Script::close)`.
    pub fn after(mut self, tokens: usize, steps: impl FnOnce(Self) -> Self) -> Self {
        let at = tokens
            .checked_sub(1)
            .map_or(0, |last| self.token_ends[last]);
        let steps = steps(Self::stream()).steps;
        for end in &mut self.token_ends[tokens..] {
            *end += steps.len();
        }
        self.steps.splice(at..at, steps);
        self
    }

    /// Everything so far, this many times over.
    pub fn repeated(self, times: usize) -> Self {
        let starts = (0..times).map(|round| round * self.steps.len());
        let token_ends = starts
            .flat_map(|start| self.token_ends.iter().map(move |end| start + end))
            .collect();
        Self {
            steps: vec![self.steps; times].concat(),
            token_ends,
            ..self
        }
    }

    /// The body's text, for a test that frames it itself.
    pub fn body(&self) -> String {
        let pieces = self.steps.iter().filter_map(|step| match step {
            Step::Body(bytes) | Step::Chunk { event: bytes, .. } => {
                Some(String::from_utf8_lossy(bytes))
            }
            _ => None,
        });
        pieces.collect()
    }

    /// Sleeps after every token.
    pub fn paced(self, gap: Duration) -> Self {
        (1..=self.token_ends.len())
            .rev()
            .fold(self, |script, tokens| {
                script.after(tokens, |pause| pause.sleep(gap))
            })
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

/// Holds scripts back until the test opens it, once and for good.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

fn envelope(choices: Value) -> Value {
    json!({
        "id": "chatcmpl-upstream", "object": "chat.completion.chunk", "created": 1_700_000_000,
        "model": "upstream-model", "choices": choices,
    })
}

/// Cuts before each space, as tokenizers do.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = text
        .match_indices(' ')
        .map(|(at, _)| at)
        .chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end)..end])
        .filter(|word| !word.is_empty())
}
