//! A chat reply as server-sent events.

use smallvec::SmallVec;

use super::wire::{self, ChatAnnotation, ChatCall, ChoiceLogprobs, CustomTools};
use crate::api::Encoder;
use crate::api::error::ErrorObject;
use crate::api::usage::ChatUsage;
use crate::canonical::{Citation, Error, Event, FinishReason, ToolCall, Usage};
use crate::json::{List, Quoted, Raw, Text, put};

const UNFINISHED: &str = "},\"finish_reason\":null}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";
/// Enough for a model id of 60 bytes.
const PREFIX_BYTES: usize = 192;

pub struct StreamEncoder {
    /// What every chunk starts with. It is inline, which saves each token a cache miss.
    prefix: SmallVec<[u8; PREFIX_BYTES]>,
    choices: u32,
    /// A bit for each choice that has been given its role. SDKs would join a repeated one.
    has_role: u128,
    /// These are sent as one list with the finish, since SDKs cannot join two lists. A request
    /// that searches has only one choice.
    citations: Vec<Citation>,
    /// How many calls each choice has started. It is empty until one has.
    calls: Vec<usize>,
    custom_tools: CustomTools,
    /// Otherwise the usage is in the last finish chunk, since most client code reads `choices[0]`.
    has_usage_chunk: bool,
    /// The last choice's finish reason, while it waits for the usage.
    last_finish: Option<FinishReason>,
}

impl Encoder for StreamEncoder {
    fn output_copies(&self) -> usize {
        0
    }

    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                let mut prefix = Vec::with_capacity(PREFIX_BYTES);
                put!(&mut prefix, "data: ");
                wire::open(&mut prefix, "chat.completion.chunk", id, model);
                self.prefix = SmallVec::from_slice(&prefix);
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
                    put!(out, r#"},"logprobs":"#, ChoiceLogprobs(logprobs));
                    put!(out, ",\"finish_reason\":null}]}\n\n");
                }
            }
            Event::Citations { citations, .. } => self.citations.extend_from_slice(citations),
            Event::CallStarted {
                choice, id, name, ..
            } => {
                let call = ToolCall {
                    id: id.clone(),
                    name: name.clone(),
                    arguments: Text::default(),
                };
                self.start_call(choice, &call, out);
            }
            Event::CallArguments {
                choice,
                index,
                text,
            } => {
                self.open_delta(choice, "null", out);
                put!(out, r#""tool_calls":[{"index":"#, index);
                put!(out, r#","function":{"arguments":"#, text, "}}]", UNFINISHED);
            }
            Event::Calls { choice, calls } => {
                calls
                    .iter()
                    .for_each(|call| self.start_call(choice, call, out));
            }
            Event::Finish { choice, reason, .. } => {
                if !self.citations.is_empty() {
                    self.open_delta(choice, r#""""#, out);
                    let annotations = List(self.citations.iter().map(ChatAnnotation));
                    put!(out, r#""annotations":"#, annotations, UNFINISHED);
                }
                if choice + 1 == self.choices && !self.has_usage_chunk {
                    return self.last_finish = Some(reason);
                }
                self.open_finish(choice, Some(reason), out);
                put!(out, "]}\n\n");
            }
            Event::Results(_) => {}
            Event::KeepAlive => put!(out, ": keep-alive\n\n"),
            Event::Done { usage, .. } => {
                if self.has_usage_chunk {
                    put!(out, Raw(&self.prefix));
                } else {
                    self.open_finish(self.choices - 1, self.last_finish, out);
                }
                put!(out, r#"],"usage":"#, ChatUsage(usage), "}\n\n", DONE);
            }
            Event::Failed { error, usage } => self.fail(error, usage, out),
            Event::SearchStarted { .. } | Event::SearchEnded(_) => {}
        }
    }
}

impl StreamEncoder {
    pub fn new(choices: u32, has_usage_chunk: bool, custom_tools: CustomTools) -> Self {
        Self {
            prefix: SmallVec::new(),
            choices,
            has_role: 0,
            citations: Vec::new(),
            calls: Vec::new(),
            custom_tools,
            has_usage_chunk,
            last_finish: None,
        }
    }

    fn start_call(&mut self, choice: u32, call: &ToolCall, out: &mut Vec<u8>) {
        self.calls.resize(self.choices as usize, 0);
        self.open_delta(choice, "null", out);
        let started = &mut self.calls[choice as usize];
        let call = ChatCall {
            index: Some(*started),
            call,
            custom_tools: &self.custom_tools,
        };
        *started += 1;
        put!(out, r#""tool_calls":["#, call, "]", UNFINISHED);
    }

    /// Writes a finish chunk, up to the end of its choice.
    fn open_finish(&mut self, choice: u32, reason: Option<FinishReason>, out: &mut Vec<u8>) {
        self.open_delta(choice, r#""""#, out);
        let reason = reason.map(|reason| Quoted(reason.as_str()));
        put!(out, r#"},"finish_reason":"#, reason, "}");
    }

    /// Opens a chunk's `delta`. A choice's first chunk holds only its role and `first_content`:
    /// the `openai` accumulator would count the logprobs of that chunk twice.
    fn open_delta(&mut self, choice: u32, first_content: &str, out: &mut Vec<u8>) {
        let bit = 1 << (choice % u128::BITS);
        if self.has_role & bit == 0 {
            self.has_role |= bit;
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
            Raw(&self.prefix),
            r#"{"index":"#,
            choice,
            r#","delta":{"#
        );
    }

    fn fail(&self, error: &Error, usage: Option<&Usage>, out: &mut Vec<u8>) {
        put!(out, Raw(&self.prefix));
        for choice in 0..self.choices {
            put!(out, if choice == 0 { "" } else { "," });
            put!(out, r#"{"index":"#, choice);
            put!(out, r#","delta":{},"finish_reason":"error"}"#);
        }
        put!(out, r#"],"error":"#, ErrorObject(error));
        if let Some(usage) = usage {
            put!(out, r#","usage":"#, ChatUsage(usage));
        }
        put!(out, "}\n\n", DONE);
    }
}
