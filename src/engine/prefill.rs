//! The half-written message that an attempt continues, which the writer and the reader both need.

use super::reasoning::ThinkingSetting;
use super::upstream::{Resume, Target, UpstreamRequest};
use crate::canonical::{Abilities, Effort, Message, Role, Thinking};
use crate::json::{Escaped, Text};

/// Where the prompt ends and the reply begins.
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
    pub fn new(target: &Target, upstream: &UpstreamRequest<'a>) -> Self {
        let (request, dialect) = (upstream.request, &target.dialect);
        let continues =
            upstream.resume.is_some() || dialect.abilities.contains(Abilities::CONTINUATION);
        let is_prefill = |message: &&Message| {
            continues && message.role == Role::Assistant && message.calls.is_empty()
        };
        let own_count = request.messages.iter().rev().take_while(is_prefill).count();
        let (history, own) = request
            .messages
            .split_at(request.messages.len() - own_count);

        let mut prefill = Prefill::join(own, upstream.resume);
        let resumes_trace = upstream.resume.is_some_and(|it| !it.reasoning.is_empty());
        if prefill.is_in_trace() && !resumes_trace {
            prefill.reasoning.clear();
        }
        // The engine may join a run of whitespace into other tokens than the model wrote.
        let mut last_two = prefill.tail().chars().rev().take(2);
        let resumes_in_run = upstream.resume.is_some() && last_two.all(char::is_whitespace);
        let trimmed = if dialect.trims_prefill || resumes_in_run {
            prefill.trim()
        } else {
            String::new()
        };

        // After a trace the switch stays on, since many templates write it into the prompt.
        let skips_trace =
            target.reasoning.is_some() && prefill.reasoning.is_empty() && !prefill.is_in_trace();
        let thinking = if skips_trace || (request.must_call() && dialect.forcing_needs_thinking_off)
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
            pre_opened: opens == Some(true)
                && ThinkingSetting::new(reasoning, thinking).on != Some(false),
        }
    }

    pub fn continues_answer(&self) -> bool {
        self.prefill.as_ref().is_some_and(|it| !it.is_in_trace())
    }
}

impl UpstreamRequest<'_> {
    /// The model writes trimmed whitespace again, which must not use up the client's cap.
    #[must_use]
    pub fn with_room_for_trimmed(mut self, target: &Target) -> Self {
        if let (Some(cap), Some(_)) = (self.max_tokens, self.resume) {
            let trimmed = PrefillPlan::new(target, &self).trimmed.len();
            self.max_tokens = Some(cap.saturating_add(trimmed as u32));
        }
        self
    }
}

impl Prefill {
    /// Engines refuse two assistant messages at the end, so a run of them becomes one.
    fn join(own: &[Message], resume: Option<Resume<'_>>) -> Self {
        let traces = own.iter().filter_map(|message| message.reasoning.as_ref());
        let texts = own.iter().flat_map(Message::texts);
        Self {
            reasoning: join_lines(traces, resume.map(|it| it.reasoning)),
            content: join_lines(texts, resume.map(|it| it.content)),
        }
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

/// The client's texts with line breaks between them, and then the resumed text.
fn join_lines<'a>(texts: impl Iterator<Item = &'a Text>, resumed: Option<Escaped<'_>>) -> String {
    let mut plain = String::new();
    for (position, text) in texts.enumerate() {
        plain += if position == 0 { "" } else { "\n" };
        plain += &text.decode();
    }
    plain + &resumed.unwrap_or_default().decode()
}
