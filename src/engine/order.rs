//! What one attempt asks of one route, and what the writer and the reader both derive from it.

use super::reasoning::Setting;
use super::{Dialect, Reasoning};
use crate::canonical::{Abilities, Effort, Message, Request, Role, Thinking};
use crate::json::{Escaped, Text};

/// A model on a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The upstream's name for the model.
    pub model: String,
    pub dialect: Dialect,
    pub reasoning: Option<Reasoning>,
    /// Sent when a request has no system message, so that the host adds none of its own.
    pub explicit_system: Option<Text>,
    /// Tokens that the host injects. The reader takes them off the reported prompt.
    pub prompt_surplus: u32,
}

impl Target {
    /// A target whose reasoning is inferred from the model's name.
    pub fn new(model: impl Into<String>, dialect: Dialect) -> Self {
        let model = model.into();
        Self {
            reasoning: Reasoning::infer(&model),
            model,
            dialect,
            explicit_system: None,
            prompt_surplus: 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UpstreamRequest<'a> {
    pub request: &'a Request,
    /// Replaces the request's own cap.
    pub max_tokens: Option<u32>,
    pub resume: Option<Resume<'a>>,
    pub cache_salt: Option<&'a str>,
}

impl<'a> UpstreamRequest<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            max_tokens: request.max_tokens,
            resume: None,
            cache_salt: None,
        }
    }
}

/// What earlier attempts wrote. With no content, the trace is continued.
#[derive(Clone, Copy, Debug)]
pub struct Resume<'a> {
    pub reasoning: Escaped<'a>,
    pub content: Escaped<'a>,
}

/// How the reply to an order begins.
pub(super) struct PrefillPlan<'a> {
    /// The messages before the prefill.
    pub history: &'a [Message],
    pub prefill: Option<Prefill>,
    /// Whitespace that was trimmed from the prefill, which the model will write again.
    pub trimmed: String,
    pub thinking: Thinking,
    /// The generation prompt ends inside a think block.
    pub pre_opened: bool,
}

/// The half-written assistant message: the client's own, then the resumed text.
pub(super) struct Prefill {
    pub reasoning: String,
    pub content: String,
}

impl<'a> PrefillPlan<'a> {
    pub fn new(target: &Target, order: &UpstreamRequest<'a>) -> Self {
        let (request, dialect) = (order.request, &target.dialect);
        let continues =
            order.resume.is_some() || dialect.abilities.contains(Abilities::CONTINUATION);
        let is_prefill = |message: &&Message| {
            continues && message.role == Role::Assistant && message.calls.is_empty()
        };
        let own_count = request.messages.iter().rev().take_while(is_prefill).count();
        let (history, own) = request
            .messages
            .split_at(request.messages.len() - own_count);

        let mut prefill = Prefill::join(own, order.resume);
        let resumes_trace = order.resume.is_some_and(|it| !it.reasoning.is_empty());
        if prefill.is_in_trace() && !resumes_trace {
            prefill.reasoning.clear();
        }
        let trimmed = if dialect.trims_prefill {
            prefill.trim()
        } else {
            String::new()
        };

        let may_reason = target.reasoning.is_some() || !prefill.reasoning.is_empty();
        let past_trace = may_reason && !prefill.is_in_trace();
        let thinking = if past_trace || (request.must_call() && dialect.forcing_needs_thinking_off)
        {
            Thinking::Effort(Effort::None)
        } else {
            request.thinking
        };
        let reasoning = target.reasoning.as_ref();
        let opens = dialect.pre_opened.or(reasoning.map(|it| it.pre_opened));
        Self {
            history,
            prefill: (!prefill.is_empty()).then_some(prefill),
            trimmed,
            thinking,
            pre_opened: opens == Some(true) && Setting::new(reasoning, thinking).on != Some(false),
        }
    }

    pub fn continues_answer(&self) -> bool {
        self.prefill.as_ref().is_some_and(|it| !it.is_in_trace())
    }
}

impl Prefill {
    /// Engines refuse two assistant messages at the end, so a run of them becomes one.
    fn join(own: &[Message], resume: Option<Resume<'_>>) -> Self {
        let traces = own.iter().filter_map(|message| message.reasoning.as_ref());
        let texts = own.iter().flat_map(Message::texts);
        let mut prefill = Self {
            reasoning: traces.map(Text::decode).collect::<Vec<_>>().join("\n"),
            content: texts.map(Text::decode).collect::<Vec<_>>().join("\n"),
        };
        if let Some(resume) = resume {
            prefill.reasoning += &resume.reasoning.decode();
            prefill.content += &resume.content.decode();
        }
        prefill
    }

    pub fn is_in_trace(&self) -> bool {
        self.content.is_empty()
    }

    /// The text that the model goes on from.
    pub fn tail(&self) -> &str {
        if self.is_in_trace() {
            &self.reasoning
        } else {
            &self.content
        }
    }

    fn is_empty(&self) -> bool {
        self.tail().is_empty()
    }

    fn trim(&mut self) -> String {
        let kept = self.tail().trim_end().len();
        if self.is_in_trace() {
            self.reasoning.split_off(kept)
        } else if kept == 0 && !self.reasoning.is_empty() {
            // Emptying the answer would reopen a trace that has ended.
            String::new()
        } else {
            self.content.split_off(kept)
        }
    }
}
