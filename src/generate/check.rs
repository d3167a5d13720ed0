//! The check of a round: is its output valid, and how many tokens did it use?

use std::sync::Arc;

use super::choice::ChoiceOutput;
use super::transcript::Transcript;
use crate::admission::PromptSize;
use crate::canonical::{Request, Tokens};
use crate::catalog::ServedModel;
use crate::engine::ReportedUsage;
use crate::exchange::{RoundResult, Validity};
use crate::json::Escaped;
use crate::repair;
use crate::routing::AttemptEnd;
use crate::tokens::{self, estimate_prompt};

/// More output than this is not tokenized on a shard.
const QUICK_OUTPUT_BYTES_MAX: usize = 8 * 1024;

/// It owns all that it reads, so that a large one can run on another thread.
pub struct RoundCheck {
    pub(super) model: Arc<ServedModel>,
    pub(super) request: Arc<Request>,
    pub(super) prompt: PromptSize,
    pub(super) transcript: Transcript,
    /// The last attempt's figures, less any tokens that its host injected.
    pub(super) reported: ReportedUsage,
    pub(super) validates: bool,
}

impl RoundCheck {
    pub fn run(&mut self) -> RoundResult {
        let is_valid = |choice: &mut ChoiceOutput| {
            let mut ending = choice.ending.take();
            let checked = ending.as_mut();
            let checked = checked.map(|end| repair::validate(&self.request, choice.answer(), end));
            choice.ending = ending;
            checked.is_none_or(|checked| checked.is_ok())
        };
        let valid = !self.validates || self.transcript.choices.iter_mut().all(is_valid);

        let prompt = self.prompt_tokens();
        let completion = self.completion_tokens();
        let reasoning = self.reasoning_tokens(completion.tokens);
        let tokens = Tokens {
            prompt: prompt.tokens,
            cached: self.reported.cached.unwrap_or(0).min(prompt.tokens),
            completion: completion.tokens,
            reasoning: reasoning.tokens,
        };
        RoundResult {
            validity: if valid {
                Validity::Valid
            } else {
                Validity::Invalid
            },
            tokens,
            estimated: prompt.ours || completion.ours || reasoning.ours,
            // The router learns of the last attempt alone, so it gets that engine's own figures.
            attempt_end: AttemptEnd::Finished {
                tokens: Tokens {
                    prompt: self.reported.prompt.unwrap_or(tokens.prompt),
                    completion: self.reported.completion.unwrap_or(tokens.completion),
                    ..tokens
                },
                cached_reported: self.reported.cached.is_some(),
            },
        }
    }

    /// Whether [`Self::run`] would hold up a shard.
    pub(super) fn is_slow(&self) -> bool {
        let output_bytes = self.transcript.text_bytes();
        if self.validates && repair::validation_is_slow(&self.request, output_bytes) {
            return true;
        }
        let inherits = self.transcript.inherited().tokens > 0;
        let counts_prompt = (inherits || self.reported_prompt().is_none())
            && !matches!(self.prompt, PromptSize::Counted(_));
        let counts_output =
            inherits || self.reported_completion().is_none() || self.reported_reasoning().is_none();
        self.model.tokenizer.is_some()
            && ((counts_prompt && tokens::counting_is_slow(&self.request))
                || (counts_output && output_bytes > QUICK_OUTPUT_BYTES_MAX))
    }

    fn prompt_tokens(&self) -> Figure {
        let (reported, inherited) = (self.reported_prompt(), self.transcript.inherited());
        let own_count = || match self.prompt {
            PromptSize::Counted(tokens) => tokens,
            _ => PromptSize::count(&self.model, &self.request)
                .unwrap_or_else(|| estimate_prompt(&self.request)),
        };
        match reported {
            None => Figure::ours(own_count()),
            Some(reported) if !inherited.resent => Figure::reported(reported),
            Some(reported) => {
                // Some templates drop the trace from a turn that is continued. Of the two
                // possible prompts, the one nearer to our own count is taken.
                let (trace, content) = self.resent_tokens();
                let own_count = own_count();
                let possible =
                    [content + trace, content].map(|resent| reported.checked_sub(resent));
                let possible = possible.into_iter().flatten().filter(|&tokens| tokens > 0);
                let nearest = match inherited.content_bytes {
                    0 => possible.min(),
                    _ => possible.min_by_key(|tokens| tokens.abs_diff(own_count)),
                };
                Figure::ours(nearest.unwrap_or(own_count))
            }
        }
    }

    fn completion_tokens(&self) -> Figure {
        let inherited = self.transcript.inherited();
        match self.reported_completion() {
            Some(reported) if inherited.tokens == 0 => Figure::reported(reported),
            Some(reported) => {
                let choice = &self.transcript.choices[0];
                let earlier = [
                    &choice.trace[..inherited.trace_bytes],
                    &choice.content[..inherited.content_bytes],
                ];
                Figure::ours(reported + self.count(earlier).unwrap_or(inherited.tokens))
            }
            None => {
                let choices = self.transcript.choices.iter();
                let texts = choices.flat_map(|choice| [&choice.trace[..], &choice.content]);
                let endings = self.transcript.choices.iter().flat_map(|it| &it.ending);
                let calls = endings.flat_map(|ending| &ending.calls);
                let calls =
                    calls.flat_map(|call| [call.name.as_bytes(), call.arguments.as_bytes()]);
                // A call that was cut off is known only by its chunks.
                let counted = (self.count(texts).zip(self.count(calls)))
                    .map(|(text, calls)| text + calls.max(self.transcript.pending_tokens()));
                let tokens = counted.unwrap_or(self.transcript.tokens());
                // Counting the joined text anew must not bill more than was allowed.
                let cap = self.request.max_tokens.unwrap_or(u32::MAX);
                Figure::ours(tokens.min(cap.saturating_mul(self.request.choices)))
            }
        }
    }

    fn reasoning_tokens(&self, completion: u32) -> Figure {
        if let Some(reported) = self.reported_reasoning() {
            return Figure::reported(reported.min(completion));
        }
        let traces = || {
            self.transcript
                .choices
                .iter()
                .map(|choice| &choice.trace[..])
        };
        let by_share = || {
            let trace_bytes = traces().map(<[u8]>::len).sum::<usize>() as u64;
            let all_bytes = (self.transcript.text_bytes() as u64).max(1);
            (u64::from(completion) * trace_bytes).div_ceil(all_bytes) as u32
        };
        Figure::ours(
            self.count(traces())
                .unwrap_or_else(by_share)
                .min(completion),
        )
    }

    /// The tokens of the trace and of the content that the last attempt was sent.
    fn resent_tokens(&self) -> (u32, u32) {
        let (inherited, choice) = (self.transcript.inherited(), &self.transcript.choices[0]);
        let trace = &choice.trace[choice.trace_start..inherited.trace_bytes];
        let content = &choice.content[..inherited.content_bytes];
        let counted = self.count([trace]).zip(self.count([content]));
        counted.unwrap_or((
            inherited.resent_trace_tokens,
            inherited.resent_content_tokens,
        ))
    }

    fn reported_prompt(&self) -> Option<u32> {
        let possible = 1..=self.model.context_length;
        self.reported
            .prompt
            .filter(|tokens| possible.contains(tokens))
    }

    fn reported_completion(&self) -> Option<u32> {
        if self.transcript.choices.iter().any(|choice| choice.is_cut) {
            return None;
        }
        let wrote = self.transcript.tokens() > self.transcript.inherited().tokens;
        let most = self
            .model
            .context_length
            .saturating_mul(self.request.choices);
        let possible = u32::from(wrote)..=most;
        self.reported
            .completion
            .filter(|tokens| possible.contains(tokens))
    }

    fn reported_reasoning(&self) -> Option<u32> {
        if self
            .transcript
            .choices
            .iter()
            .all(|choice| choice.trace.is_empty())
        {
            return Some(self.reported.reasoning.unwrap_or(0));
        }
        let whole = self.transcript.inherited().tokens == 0;
        let possible = 1..=self.reported_completion().filter(|_| whole)?;
        self.reported
            .reasoning
            .filter(|tokens| possible.contains(tokens))
    }

    fn count<'a>(&self, texts: impl IntoIterator<Item = &'a [u8]>) -> Option<u32> {
        let tokenizer = self.model.tokenizer.as_ref()?;
        let texts = texts.into_iter().filter(|text| !text.is_empty());
        Some(
            texts
                .map(|text| tokenizer.count_text(&Escaped::trusted(text).decode()))
                .sum(),
        )
    }
}

struct Figure {
    tokens: u32,
    ours: bool,
}

impl Figure {
    fn reported(tokens: u32) -> Self {
        Self {
            tokens,
            ours: false,
        }
    }

    fn ours(tokens: u32) -> Self {
        Self { tokens, ours: true }
    }
}
