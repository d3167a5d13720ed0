//! A chat reply as one JSON object.

use super::wire::{self, ChatAnnotation, ChatCall, ChoiceLogprobs, CustomTools};
use crate::api::Encoder;
use crate::api::usage::ChatUsage;
use crate::canonical::{Citation, Event, FinishReason, Request, ToolCall};
use crate::json::{Escaped, List, MemoryBudget, OverBudget, Quoted, Raw, append_entries, put};

pub struct CollectingEncoder {
    prefix: Vec<u8>,
    choices: Vec<CollectedChoice>,
    wants_logprobs: bool,
    custom_tools: CustomTools,
}

#[derive(Clone, Default)]
struct CollectedChoice {
    reasoning: Vec<u8>,
    content: Vec<u8>,
    logprobs: Vec<u8>,
    citations: Vec<Citation>,
    calls: Vec<ToolCall>,
    reason: Option<FinishReason>,
}

impl CollectingEncoder {
    pub fn new(request: &Request, budget: &MemoryBudget) -> Result<Self, OverBudget> {
        budget.keep(request.choices as usize * size_of::<CollectedChoice>())?;
        Ok(Self {
            prefix: Vec::new(),
            choices: vec![CollectedChoice::default(); request.choices as usize],
            wants_logprobs: request.logprobs.is_some(),
            custom_tools: CustomTools::of(request, budget)?,
        })
    }

    fn update(&mut self, choice: u32, change: impl FnOnce(&mut CollectedChoice)) {
        if let Some(choice) = self.choices.get_mut(choice as usize) {
            change(choice);
        }
    }
}

impl Encoder for CollectingEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                self.prefix.reserve(160 + model.len());
                wire::open(&mut self.prefix, "chat.completion", id, model);
            }
            Event::Reasoning { choice, text } => self.update(choice, |choice| {
                choice.reasoning.extend_from_slice(text.as_bytes());
            }),
            Event::Content {
                choice,
                text,
                logprobs,
            } => self.update(choice, |choice| {
                choice.content.reserve(text.len().max(128));
                choice.content.extend_from_slice(text.as_bytes());
                append_entries(&mut choice.logprobs, logprobs);
            }),
            Event::Citations { choice, citations } => self.update(choice, |choice| {
                choice.citations.extend_from_slice(citations);
            }),
            Event::Calls { choice, calls } => {
                self.update(choice, |choice| choice.calls = calls.to_vec());
            }
            Event::Finish { choice, reason, .. } => {
                self.update(choice, |choice| choice.reason = Some(reason));
            }
            Event::Done { usage, .. } => {
                let text = self.choices.iter().map(|choice| choice.content.len());
                out.reserve(512 + text.sum::<usize>());
                put!(out, Raw(&self.prefix));
                for (index, choice) in self.choices.iter().enumerate() {
                    put!(out, if index == 0 { "" } else { "," });
                    choice.write(index, self.wants_logprobs, &self.custom_tools, out);
                }
                put!(out, r#"],"usage":"#, ChatUsage(usage), "}");
            }
            Event::SearchStarted { .. }
            | Event::SearchEnded(_)
            | Event::CallStarted { .. }
            | Event::CallArguments { .. }
            | Event::Results(_)
            | Event::KeepAlive
            | Event::Failed { .. } => {}
        }
    }
}

impl CollectedChoice {
    fn write(
        &self,
        index: usize,
        wants_logprobs: bool,
        custom_tools: &CustomTools,
        out: &mut Vec<u8>,
    ) {
        let has_content = !self.content.is_empty() || self.calls.is_empty();
        let content = has_content.then_some(Escaped::trusted(&self.content));
        put!(
            out,
            r#"{"index":"#,
            index,
            r#","message":{"role":"assistant""#
        );
        put!(out, r#","content":"#, content, r#","refusal":null"#);
        if !self.reasoning.is_empty() {
            let trace = Escaped::trusted(&self.reasoning);
            put!(
                out,
                r#","reasoning_content":"#,
                trace,
                r#","reasoning":"#,
                trace
            );
        }
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|call| ChatCall {
                index: None,
                call,
                custom_tools,
            });
            put!(out, r#","tool_calls":"#, List(calls));
        }
        if !self.citations.is_empty() {
            let annotations = self.citations.iter().map(ChatAnnotation);
            put!(out, r#","annotations":"#, List(annotations));
        }
        let logprobs = wants_logprobs.then_some(ChoiceLogprobs(&self.logprobs));
        let reason = self.reason.map(|reason| Quoted(reason.as_str()));
        put!(
            out,
            r#"},"logprobs":"#,
            logprobs,
            r#","finish_reason":"#,
            reason,
            "}"
        );
    }
}
