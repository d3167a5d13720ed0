//! Reads scripted replies. Every one is read whole, byte by byte and event by event, with the same
//! result.

mod calls;
mod endings;
mod framing;
mod markup;
mod patterns;
mod reasoning;
mod running;
mod seam;

use serde_json::{Value, json};

use super::*;
use crate::canonical::{FinishReason, Message, Request, Role};
use crate::engine::{Engine, Resume};
use crate::json::Text;

const DONE: &str = "data: [DONE]\n\n";

#[derive(Clone)]
struct Case {
    target: Target,
    request: Request,
    /// The trace and the answer so far.
    resume: Option<[Text; 2]>,
    status: u16,
    headers: HeaderMap,
}

/// What a reader gave. Text is the first choice's.
#[derive(Debug, Default, PartialEq)]
struct Read {
    reasoning: String,
    content: String,
    logprobs: Vec<Value>,
    tokens: u32,
    awaited_usage: bool,
    prompt: Option<PromptUsage>,
    end: Option<Result<Completion, Fault>>,
}

impl Case {
    fn on(engine: Engine, model: &str) -> Self {
        Self {
            target: Target::new(model, engine.dialect()),
            request: Request::new(model, vec![Message::text(Role::User, "Hi")]),
            resume: None,
            status: 200,
            headers: HeaderMap::new(),
        }
    }

    fn plain() -> Self {
        Self::on(Engine::Vllm, "plain")
    }

    fn reader(&self) -> Reader {
        let mut upstream = UpstreamRequest::new(&self.request);
        upstream.resume = self.resume.as_ref().map(|[reasoning, content]| Resume {
            reasoning: reasoning.escaped(),
            content: content.escaped(),
        });
        let mut reader = Reader::new(&self.target, &upstream, 7);
        reader.head(self.status, &self.headers);
        reader
    }

    fn read_pieces<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Read {
        let (mut reader, mut read) = (self.reader(), Read::default());
        for piece in pieces {
            reader.feed(piece, &mut |delta| read.take(delta));
        }
        reader.end(true, &mut |delta| read.take(delta));
        assert!(reader.is_over() && read.end.is_some());
        read
    }

    fn read(&self, body: impl AsRef<[u8]>) -> Read {
        let whole = self.read_pieces([body.as_ref()]);
        assert_eq!(self.read_pieces(body.as_ref().chunks(1)), whole);
        assert_eq!(self.read_pieces(by_event(body.as_ref())), whole);
        whole
    }

    /// Reads these chunks, then a finish reason of `stop` and `[DONE]`.
    fn answer(&self, chunks: impl IntoIterator<Item = String>) -> Read {
        self.read(String::from_iter(chunks) + &finish("stop") + DONE)
    }
}

fn by_event(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memmem::find_iter(body, b"\n\n").map(|at| at + 2);
    let mut start = 0;
    let ends = ends.chain([body.len()]);
    ends.map(move |end| &body[std::mem::replace(&mut start, end)..end])
}

impl Read {
    fn take(&mut self, delta: Delta<'_>) {
        assert_eq!(self.end, None, "a delta came after the end");
        match delta {
            Delta::Reasoning { text, tokens, .. } => {
                self.reasoning += &text.decode();
                self.tokens += tokens.get();
            }
            Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            } => {
                if choice == 0 {
                    self.content += &text.decode();
                }
                self.tokens += tokens.get();
                let entries = [b"[", logprobs, b"]"].concat();
                self.logprobs
                    .extend(serde_json::from_slice::<Vec<Value>>(&entries).unwrap());
            }
            Delta::Held { tokens, .. } => self.tokens += tokens.get(),
            Delta::Prompt(prompt) => self.prompt = Some(prompt),
            Delta::Calls { .. } => {}
            Delta::AwaitingUsage => self.awaited_usage = true,
            Delta::Finished(completion) => self.end = Some(Ok(completion)),
            Delta::Failed(fault) => self.end = Some(Err(fault)),
        }
    }

    fn texts(&self) -> [&str; 2] {
        [&self.reasoning, &self.content]
    }

    #[track_caller]
    fn completion(&self) -> &Completion {
        self.end.as_ref().unwrap().as_ref().unwrap()
    }

    fn reason(&self) -> Result<FinishReason, Fault> {
        self.end.clone().unwrap().map(|it| it.choices[0].reason)
    }
}

fn read(chunks: &[&str]) -> Read {
    Case::plain().read(chunks.concat())
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

fn delta(delta: Value) -> String {
    event(json!({"id": "x", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

fn content(text: &str) -> String {
    delta(json!({"content": text}))
}

fn trace(text: &str) -> String {
    delta(json!({"reasoning_content": text}))
}

fn finish(reason: &str) -> String {
    event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

/// Cuts text at random characters.
fn split<'a>(rng: &mut fastrand::Rng, mut text: &'a str) -> Vec<&'a str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.ceil_char_boundary(rng.usize(1..8)));
        pieces.push(piece);
        text = rest;
    }
    pieces
}
