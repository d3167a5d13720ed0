//! A chat reply as server-sent events.

use smallvec::SmallVec;

use super::wire::{self, Annotation, Call, ChatUsage, Logprobs};
use crate::api::Encoder;
use crate::api::json::{List, Raw, put};
use crate::canonical::{Citation, Error, Event, Usage};

const UNFINISHED: &str = "},\"finish_reason\":null}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";
/// Enough for a model id of 60 bytes.
const OPENING_BYTES: usize = 192;

pub struct Stream {
    /// What every chunk starts with. Inline, so that a token has one cache miss less.
    opening: SmallVec<[u8; OPENING_BYTES]>,
    choices: u32,
    /// A bit for each choice that has been given its role. SDKs would join a repeated one.
    introduced: u128,
    /// Sent as one list with the finish, since SDKs cannot join two. Search has one choice.
    citations: Vec<Citation>,
}

impl Encoder for Stream {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                let mut opening = Vec::with_capacity(OPENING_BYTES);
                put!(&mut opening, "data: ");
                wire::open(&mut opening, "chat.completion.chunk", id, model);
                self.opening = SmallVec::from_slice(&opening);
            }
            Event::Reasoning { choice, text } => {
                self.open_delta(choice, "null", out);
                put!(out, r#""reasoning_content":"#, text);
                put!(out, r#","reasoning":"#, text, UNFINISHED);
            }
            Event::Content {
                choice,
                text,
                logprobs,
            } => {
                self.open_delta(choice, r#""""#, out);
                put!(out, r#""content":"#, text);
                if logprobs.is_empty() {
                    put!(out, UNFINISHED);
                } else {
                    put!(out, r#"},"logprobs":"#, Logprobs(logprobs));
                    put!(out, ",\"finish_reason\":null}]}\n\n");
                }
            }
            Event::Citations { citations, .. } => self.citations.extend_from_slice(citations),
            Event::Calls { choice, calls } => {
                for (index, call) in calls.iter().enumerate() {
                    let index = Some(index);
                    self.open_delta(choice, "null", out);
                    put!(
                        out,
                        r#""tool_calls":["#,
                        Call { index, call },
                        "]",
                        UNFINISHED
                    );
                }
            }
            Event::Finish { choice, reason } => {
                if !self.citations.is_empty() {
                    self.open_delta(choice, r#""""#, out);
                    let annotations = List(self.citations.iter().map(Annotation));
                    put!(out, r#""annotations":"#, annotations, UNFINISHED);
                }
                self.open_delta(choice, r#""""#, out);
                put!(out, r#"},"finish_reason":""#, reason.as_str(), "\"}]}\n\n");
            }
            Event::KeepAlive => put!(out, ": keep-alive\n\n"),
            Event::Done { usage, .. } => {
                put!(out, Raw(&self.opening), r#"],"usage":"#, ChatUsage(usage));
                put!(out, "}\n\n", DONE);
            }
            Event::Failed { error, usage } => self.fail(error, usage, out),
            Event::SearchStarted { .. } | Event::SearchEnded(_) => {}
        }
    }
}

impl Stream {
    pub fn new(choices: u32) -> Self {
        Self {
            opening: SmallVec::new(),
            choices,
            introduced: 0,
            citations: Vec::new(),
        }
    }

    /// Opens a chunk's `delta`. A choice's first chunk holds only its role and `first_content`:
    /// the `openai` accumulator would count the logprobs of that chunk twice.
    fn open_delta(&mut self, choice: u32, first_content: &str, out: &mut Vec<u8>) {
        let bit = 1 << (choice % u128::BITS);
        if self.introduced & bit == 0 {
            self.introduced |= bit;
            self.open_delta(choice, first_content, out);
            put!(
                out,
                r#""role":"assistant","content":"#,
                first_content,
                UNFINISHED
            );
        }
        put!(
            out,
            Raw(&self.opening),
            r#"{"index":"#,
            choice,
            r#","delta":{"#
        );
    }

    fn fail(&self, error: &Error, usage: Option<&Usage>, out: &mut Vec<u8>) {
        put!(out, Raw(&self.opening));
        for choice in 0..self.choices {
            put!(out, if choice == 0 { "" } else { "," });
            put!(out, r#"{"index":"#, choice);
            put!(out, r#","delta":{},"finish_reason":"error"}"#);
        }
        put!(out, r#"],"error":"#, error);
        if let Some(usage) = usage {
            put!(out, r#","usage":"#, ChatUsage(usage));
        }
        put!(out, "}\n\n", DONE);
    }
}
