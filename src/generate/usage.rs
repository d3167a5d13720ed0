//! The tokens that a round is charged for. Each figure comes from the first of these that has it:
//!
//! 1. the engine's final usage;
//! 2. its running usage at the last chunk accepted;
//! 3. an exact count, by the model's tokenizer or by the route's engine;
//! 4. the decoded size, at the route's rate. Only such a figure is an estimate.

use std::borrow::Cow;
use std::sync::Arc;

use super::choice::ChoiceOutput;
use super::prompt;
use super::tally::Tally;
use super::transcript::Transcript;
use crate::admission::PromptSize;
use crate::canonical::{FinishReason, Request, Tokens, ToolCall};
use crate::catalog::{Route, ServedModel};
use crate::engine::{CountMoment, PromptUsage, RemoteTokenizer, ReportedUsage};
use crate::exchange::{RoundResult, Validity};
use crate::json::Escaped;
use crate::routing::{AttemptEnd, Routable, RouteId, TokenRates};
use crate::tokens;

/// More text than this is not measured on a shard.
const QUICK_MEASURED_BYTES_MAX: usize = 64 * 1024;
/// Tags and the wrapping of a call are tokens that bring no bytes.
const UNSEEN_TOKENS_PER_CHOICE_MAX: usize = 256;
const UNSEEN_TOKENS_PER_CALL_MAX: usize = 32;

/// All that is known of a round that has ended.
pub struct RoundUsage {
    pub model: Arc<ServedModel>,
    pub request: Arc<Request>,
    pub prompt: PromptSize,
    pub transcript: Transcript,
    /// The last route that worked on the request.
    pub route: Option<Arc<Route>>,
    pub running_prompt: Option<RunningPrompt>,
    /// The last attempt's figures if it finished, less any tokens that its host injected.
    pub reported: ReportedUsage,
}

/// The prompt as it was counted, while output flowed, by an engine that was sent nothing else.
#[derive(Clone, Copy)]
pub struct RunningPrompt {
    pub usage: PromptUsage,
    pub source: CacheSource,
}

/// The route that a cached count tells of.
#[derive(Clone, Copy)]
pub struct CacheSource {
    route: RouteId,
    reports_cached_last: bool,
}

/// Each count is present only if it was needed and could be had.
#[derive(Clone, Copy, Default)]
pub struct ExactCounts {
    /// This leaves out images.
    prompt: Option<u32>,
    /// Of the output that the last attempt's final figure does not cover.
    output: Option<u32>,
    traces: Option<u32>,
}

#[derive(Clone, Copy)]
struct Figure {
    tokens: u32,
    is_estimated: bool,
}

impl RoundUsage {
    pub fn result(&self, validity: Validity, counts: ExactCounts) -> RoundResult {
        let completion = self.completion_tokens(counts);
        let prompt = self.prompt_tokens(counts, completion.tokens);
        let reasoning = self.reasoning_tokens(counts, completion.tokens);
        let (cached, source) = self.cached_tokens();
        let tokens = Tokens {
            prompt: prompt.tokens,
            cached: cached.unwrap_or(0).min(prompt.tokens),
            completion: completion.tokens,
            reasoning: reasoning.tokens,
        };
        let was_cut = self.reported.prompt.is_none() || self.inherits();
        RoundResult {
            validity,
            tokens,
            cache_route: source.map(|source| source.route),
            lacks_cached: was_cut
                && cached.is_none()
                && source.is_some_and(|it| it.reports_cached_last),
            estimated: prompt.is_estimated || completion.is_estimated || reasoning.is_estimated,
            // The router learns of the last attempt alone, so it gets that engine's own figures.
            attempt_end: AttemptEnd::Finished {
                tokens: Tokens {
                    prompt: self.final_prompt().unwrap_or(tokens.prompt),
                    completion: self.final_completion().unwrap_or(tokens.completion),
                    cached: self.reported.cached.unwrap_or(tokens.cached),
                    ..tokens
                },
                cached_reported: self.reported.cached.is_some()
                    || cached.is_some() && !self.inherits(),
            },
        }
    }

    /// What to charge if the round's check cannot be run.
    pub fn unchecked_result(&self) -> RoundResult {
        let prompt = self.engines_prompt().unwrap_or(self.prompt.tokens());
        RoundResult {
            validity: Validity::Unchecked,
            tokens: Tokens {
                prompt: prompt.min(self.model.context_length),
                completion: self.transcript.estimate().min(self.output_tokens_max()),
                ..Tokens::default()
            },
            cache_route: None,
            lacks_cached: false,
            estimated: true,
            attempt_end: AttemptEnd::Abandoned,
        }
    }

    /// Whether a figure is missing that only the route's engine can count.
    pub fn needs_route_count(&self) -> bool {
        let Some(api) = (self.route.as_ref()).and_then(|it| it.target.dialect.tokenize) else {
            return false;
        };
        let lacks_prompt = self.needs_prompt_count() && !self.model.counts_prompts();
        let lacks_output = (self.needs_output_count() || self.needs_trace_count())
            && self.model.tokenizer.is_none();
        lacks_prompt || lacks_output && api.counts_text()
    }

    /// Asks the route that has already been sent this text. It blocks.
    pub fn count_by_route(&self) -> Option<ExactCounts> {
        let route = self.route.as_ref()?;
        let remote =
            RemoteTokenizer::new(&route.target, &route.endpoint, CountMoment::AfterSending)?;
        // Engines differ in whether they count images here.
        let has_images = self.request.images().next().is_some();
        let prompt = || (!has_images).then(|| remote.count_prompt(&self.request).ok())?;
        let prompt =
            || prompt().filter(|&it| prompt::could_have(&self.model, &self.request, 0, it));
        Some(self.count(prompt, |text| match &self.model.tokenizer {
            Some(tokenizer) => Some(tokenizer.count_text(text)),
            None => remote.count_text(text),
        }))
    }

    pub fn count_by_tokenizer(&self) -> ExactCounts {
        let Some(tokenizer) = &self.model.tokenizer else {
            return ExactCounts::default();
        };
        let prompt = || PromptSize::count(&self.model, &self.request);
        self.count(prompt, |text| Some(tokenizer.count_text(text)))
    }

    /// Whether counting or measuring the text would hold up a shard.
    pub fn is_slow(&self) -> bool {
        let output_bytes = self.transcript.text_bytes();
        let (prompt, output) = (
            self.needs_prompt_count(),
            self.needs_output_count() || self.needs_trace_count(),
        );
        let tokenizes = prompt
            && self.model.counts_prompts()
            && tokens::counting_is_slow(&self.request)
            || output && self.model.tokenizer.is_some() && output_bytes > tokens::QUICK_BYTES_MAX;
        let measures = prompt || output || self.has_lesson();
        tokenizes
            || measures && self.request.prompt_bytes() + output_bytes > QUICK_MEASURED_BYTES_MAX
    }

    /// Teaches the route's rates, if its engine gave final figures and no running ones.
    pub fn teach_route(&self) {
        let Some(route) = self.route.as_ref().filter(|_| !self.inherits()) else {
            return;
        };
        let (rates, tally) = (route.token_rates(), self.transcript.leader_tally());
        let early_cached = self.running_prompt.and_then(|it| it.usage.cached);
        if self.reported.cached.is_some() && (early_cached.is_none() || !tally.is_exact()) {
            rates.note_cached_last();
        }
        if !self.has_lesson() {
            return;
        }
        if let Some(tokens) = self
            .final_prompt()
            .filter(|_| tokens::estimate_images(&self.request) == 0)
        {
            rates.learn_prompt(prompt::decoded_bytes(&self.request), tokens);
        }
        if let Some(tokens) = self.final_completion().filter(|_| !self.may_hide_output()) {
            rates.learn_output(
                tally.bytes,
                tally.chunks,
                tokens.saturating_sub(tally.counted),
            );
        }
    }

    fn has_lesson(&self) -> bool {
        self.reported.prompt.is_some() && !self.transcript.leader_tally().is_exact()
    }

    fn prompt_tokens(&self, counts: ExactCounts, completion: u32) -> Figure {
        if let Some(tokens) = self.engines_prompt() {
            return Figure::exact(tokens);
        }
        let images = tokens::estimate_images(&self.request);
        let counted = match self.prompt {
            PromptSize::Counted(tokens) => Some(tokens),
            _ => counts.prompt,
        };
        if let Some(tokens) = counted.filter(|_| images == 0) {
            return Figure::exact(tokens);
        }
        let by_size = || {
            let bytes = prompt::decoded_bytes(&self.request);
            match &self.route {
                Some(route) => route.token_rates().prompt_tokens(bytes),
                None => TokenRates::default().prompt_tokens(bytes),
            }
        };
        let guess = counted.unwrap_or_else(by_size).saturating_add(images);
        let room = (self.model.context_length).saturating_sub(completion / self.request.choices);
        Figure::estimated(
            self.prompt_less_resent(guess)
                .unwrap_or(guess.min(room).max(1)),
        )
    }

    /// The last attempt's prompt, less the output that it was sent to go on from.
    fn prompt_less_resent(&self, guess: u32) -> Option<u32> {
        let (reported, inherited) = (self.final_prompt()?, self.transcript.inherited());
        let (trace, content) = (
            inherited.resent_trace_tokens,
            inherited.resent_content_tokens,
        );
        // Some templates drop the trace from a turn that is continued, so two prompts are possible.
        let possible = [content + trace, content].map(|resent| reported.checked_sub(resent));
        let possible = possible.into_iter().flatten().filter(|&tokens| tokens > 0);
        match inherited.content_bytes {
            0 => possible.min(),
            _ => possible.min_by_key(|tokens| tokens.abs_diff(guess)),
        }
    }

    /// An engine's count of the prompt alone. After a failover it is the first engine's.
    fn engines_prompt(&self) -> Option<u32> {
        let running = self.running_prompt.map(|it| it.usage.tokens);
        match self.transcript.inherited() {
            inherited if inherited.resent => running,
            _ if self.inherits() => running.or(self.final_prompt()),
            _ => self.final_prompt().or(running),
        }
    }

    fn cached_tokens(&self) -> (Option<u32>, Option<CacheSource>) {
        match self.running_prompt {
            Some(first) if self.inherits() => (first.usage.cached, Some(first.source)),
            running => (
                (self.reported.cached).or(running.and_then(|it| it.usage.cached)),
                self.route.as_deref().map(CacheSource::of),
            ),
        }
    }

    fn completion_tokens(&self, counts: ExactCounts) -> Figure {
        let inherited = self.transcript.inherited();
        let kept = inherited.tokens - inherited.abandoned_tokens;
        let held = self.transcript.choices.iter().map(ChoiceOutput::held);
        let figure = match (self.final_completion(), counts.output) {
            (Some(last), Some(earlier)) => Figure::exact(last.saturating_add(earlier)),
            (Some(last), None) => Figure {
                tokens: last.saturating_add(kept),
                is_estimated: inherited.is_estimated,
            },
            (None, Some(tokens)) if self.calls().next().is_some() => Figure::exact(tokens),
            // Output that was still held back when it was cut off has no text to count.
            (None, Some(tokens)) => self.figure_of(held.sum(), tokens, false),
            (None, None) => self.figure_of(self.tally_through_stop(), kept, inherited.is_estimated),
        };
        let tokens = figure.tokens.min(self.output_tokens_max());
        Figure { tokens, ..figure }
    }

    fn figure_of(&self, tally: Tally, other_tokens: u32, is_other_estimated: bool) -> Figure {
        Figure {
            tokens: other_tokens.saturating_add(tally.estimate(self.transcript.rate())),
            is_estimated: is_other_estimated || !tally.is_exact(),
        }
    }

    /// The leader's output, without what an uncounted chunk had after a stop string.
    fn tally_through_stop(&self) -> Tally {
        let mut tally = self.transcript.leader_tally();
        if !tally.is_exact() && !self.request.stop.is_empty() {
            for choice in &self.transcript.choices {
                let kept = choice.content_through_stop(&self.request.stop).len();
                let past = Escaped::trusted(&choice.content)
                    .decoded_len()
                    .saturating_sub(kept);
                tally.bytes = tally.bytes.saturating_sub(past);
            }
        }
        tally
    }

    fn reasoning_tokens(&self, counts: ExactCounts, completion: u32) -> Figure {
        if let Some(tokens) = self.engines_reasoning().or(counts.traces) {
            return Figure::exact(tokens.min(completion));
        }
        let size = |text: &[u8]| Escaped::trusted(text).decoded_len() as u64;
        let choices = || self.transcript.choices.iter();
        let trace_bytes: u64 = choices().map(|it| size(it.current_trace())).sum();
        let others = choices().map(|it| size(&it.content) + it.held_calls.bytes as u64);
        let all_bytes = (trace_bytes + others.sum::<u64>()).max(1);
        Figure::estimated((u64::from(completion) * trace_bytes).div_ceil(all_bytes) as u32)
    }

    fn engines_reasoning(&self) -> Option<u32> {
        if !self.has_trace() {
            return Some(self.reported.reasoning.unwrap_or(0));
        }
        let whole = self.final_completion().filter(|_| !self.inherits());
        let reported = (self.reported.reasoning).filter(|&it| it > 0 && Some(it) <= whole);
        reported.or_else(|| self.transcript.counted_trace_tokens())
    }

    fn final_prompt(&self) -> Option<u32> {
        let inherited = self.transcript.inherited();
        let resent_bytes = inherited.trace_bytes + inherited.content_bytes;
        // The running count has been checked already, and the check walks the whole prompt.
        let running = self.running_prompt.map(|it| it.usage.tokens);
        let is_possible = |&it: &u32| {
            running == Some(it) || prompt::could_have(&self.model, &self.request, resent_bytes, it)
        };
        self.reported.prompt.filter(is_possible)
    }

    /// The last attempt's own figure, if it describes what was accepted and can be true.
    fn final_completion(&self) -> Option<u32> {
        let choices = &self.transcript.choices;
        let tokens = self.reported.completion?;
        if choices.iter().any(|choice| choice.is_cut) {
            return None;
        }
        let least = u32::from(self.transcript.leader_tally().least() > 0);
        let unseen = UNSEEN_TOKENS_PER_CHOICE_MAX * choices.len()
            + UNSEEN_TOKENS_PER_CALL_MAX * self.calls().count();
        let fits_bytes = tokens as usize <= self.transcript.text_bytes() + unseen;
        let is_possible = (least..=self.output_tokens_max()).contains(&tokens)
            && (fits_bytes || self.may_hide_output());
        is_possible.then_some(tokens)
    }

    /// Hosts may keep their reasoning to themselves, and engines may drop a call that the cap cut.
    fn may_hide_output(&self) -> bool {
        let reasons = self.model.reasoning.is_some() || self.reported.reasoning > Some(0);
        let mut endings = self.transcript.choices.iter().flat_map(|it| &it.ending);
        reasons && !self.has_trace()
            || self.request.offers_tools() && endings.any(|it| it.reason == FinishReason::Length)
    }

    fn output_tokens_max(&self) -> u32 {
        let cap = self.request.max_tokens.unwrap_or(u32::MAX);
        (cap.min(self.model.context_length)).saturating_mul(self.request.choices)
    }

    fn needs_prompt_count(&self) -> bool {
        self.engines_prompt().is_none() && !matches!(self.prompt, PromptSize::Counted(_))
    }

    fn needs_output_count(&self) -> bool {
        self.transcript.inherited().is_estimated
            || !self.transcript.leader_tally().is_exact() && self.final_completion().is_none()
    }

    fn needs_trace_count(&self) -> bool {
        self.engines_reasoning().is_none()
    }

    fn count(
        &self,
        count_prompt: impl FnOnce() -> Option<u32>,
        count_text: impl Fn(&str) -> Option<u32>,
    ) -> ExactCounts {
        let count_all = |texts: Vec<Cow<'_, str>>| {
            let mut texts = texts.iter().filter(|text| !text.is_empty());
            texts.try_fold(0u32, |sum, text| sum.checked_add(count_text(text)?))
        };
        let traces = || {
            self.transcript
                .choices
                .iter()
                .map(|it| plain(it.current_trace()))
                .collect()
        };
        ExactCounts {
            prompt: self.needs_prompt_count().then(count_prompt).flatten(),
            output: (self.needs_output_count().then(|| self.uncovered_output()))
                .and_then(count_all),
            traces: self.needs_trace_count().then(traces).and_then(count_all),
        }
    }

    /// The output that the last attempt's final figure does not cover.
    fn uncovered_output(&self) -> Vec<Cow<'_, str>> {
        let (choices, inherited) = (&self.transcript.choices, self.transcript.inherited());
        if self.final_completion().is_some() {
            let trace = plain(&choices[0].trace[choices[0].trace_start..inherited.trace_bytes]);
            return vec![trace, plain(&choices[0].content[..inherited.content_bytes])];
        }
        let stops = &self.request.stop;
        let texts = (choices.iter())
            .flat_map(|it| [plain(it.current_trace()), it.content_through_stop(stops)]);
        let calls = self
            .calls()
            .flat_map(|it| [it.name.decode(), it.arguments.decode()]);
        texts.chain(calls).collect()
    }

    fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        let endings = self.transcript.choices.iter().flat_map(|it| &it.ending);
        endings.flat_map(|ending| &ending.calls)
    }

    fn has_trace(&self) -> bool {
        self.transcript
            .choices
            .iter()
            .any(|it| !it.trace.is_empty())
    }

    fn inherits(&self) -> bool {
        self.transcript.inherited().tokens > 0
    }
}

impl CacheSource {
    pub fn of(route: &Route) -> Self {
        Self {
            route: route.id(),
            reports_cached_last: route.token_rates().reports_cached_last(),
        }
    }
}

impl Figure {
    fn exact(tokens: u32) -> Self {
        let is_estimated = false;
        Self {
            tokens,
            is_estimated,
        }
    }

    fn estimated(tokens: u32) -> Self {
        let is_estimated = true;
        Self {
            tokens,
            is_estimated,
        }
    }
}

fn plain(escaped: &[u8]) -> Cow<'_, str> {
    Escaped::trusted(escaped).decode()
}
