//! Reads token counts, wherever an engine puts them.

use crate::canonical::Request;
use crate::engine::Target;
use crate::json::LenientValue;

/// The engine's own figures. One that is missing or known to be wrong is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReportedUsage {
    pub prompt: Option<u32>,
    pub cached: Option<u32>,
    /// This includes reasoning.
    pub completion: Option<u32>,
    pub reasoning: Option<u32>,
}

/// The engine's count of a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PromptUsage {
    pub tokens: u32,
    pub cached: Option<u32>,
}

/// Where a chunk has its figures.
#[derive(Clone, Copy)]
pub(super) struct ChunkFigures<'a> {
    pub usage: LenientValue<'a>,
    pub timings: LenientValue<'a>,
}

impl<'a> ChunkFigures<'a> {
    pub fn output_count(self) -> LenientValue<'a> {
        (self.usage.get("completion_tokens")).or(self.timings.get("predicted_n"))
    }

    /// The numbers that grow with the output.
    pub fn changing(self) -> impl Iterator<Item = LenientValue<'a>> {
        let details = self.usage.get("completion_tokens_details");
        let members = [self.usage, details, self.timings].into_iter();
        let members = members.flat_map(LenientValue::entries);
        let changes = |name: &str| !name.starts_with("prompt") && !name.starts_with("cache");
        members
            .filter(move |(name, value)| value.is_number() && changes(name))
            .map(|(_, value)| value)
    }
}

pub(super) struct UsageReader {
    latest: ReportedUsage,
    /// The prompt's figures as the caller was last given them.
    announced: Option<PromptUsage>,
    prompt_surplus: u32,
    misses_choices: bool,
}

impl UsageReader {
    pub fn new(target: &Target, request: &Request) -> Self {
        Self {
            latest: ReportedUsage::default(),
            announced: None,
            prompt_surplus: target.prompt_surplus,
            misses_choices: target.dialect.usage_covers_one_choice && request.choices > 1,
        }
    }

    /// Figures are running totals, so each replaces the last.
    pub fn read(&mut self, ChunkFigures { usage, timings }: ChunkFigures<'_>) {
        if usage.or(timings).is_blank() {
            return;
        }
        let [
            prompt,
            completion,
            total,
            input,
            output,
            hits,
            cached,
            reasoning,
        ] = usage.pick([
            "prompt_tokens",
            "completion_tokens",
            "total_tokens",
            "prompt_tokens_details",
            "completion_tokens_details",
            "prompt_cache_hit_tokens",
            "cached_tokens",
            "reasoning_tokens",
        ]);
        let prompt = prompt.count().filter(|&count| count > 0);
        let mut completion = completion.count();
        let mut reasoning = output.get("reasoning_tokens").or(reasoning).count();
        // Some hosts count thinking in the total alone.
        if let (Some(prompt), Some(visible), Some(total)) = (prompt, completion, total.count())
            && total.saturating_sub(prompt) > visible
        {
            completion = Some(total - prompt);
            reasoning = reasoning.max(Some(total - prompt - visible));
        }
        let cached = input.get("cached_tokens").or(hits).or(cached).count();
        let [reused, computed] = timings.pick(["cache_n", "prompt_n"]);
        let cached = cached.or(reused.count());
        let prompt = prompt.or_else(|| reused.count()?.checked_add(computed.count()?));
        self.latest = ReportedUsage {
            prompt: prompt.or(self.latest.prompt),
            cached: cached.or(self.latest.cached),
            completion: completion.or(self.latest.completion),
            reasoning: reasoning.or(self.latest.reasoning),
        };
    }

    /// Forgets the output's figures, which were one choice's running count and not a final one.
    pub fn forget_output(&mut self) {
        (self.latest.completion, self.latest.reasoning) = (None, None);
    }

    /// The prompt's figures, if they have changed since the last call.
    pub fn take_prompt_news(&mut self) -> Option<PromptUsage> {
        let ReportedUsage { prompt, cached, .. } = self.reported();
        let news = prompt.map(|tokens| PromptUsage { tokens, cached });
        news.filter(|_| std::mem::replace(&mut self.announced, news) != news)
    }

    pub fn reported(&self) -> ReportedUsage {
        // An injected prompt comes first, so it is also the first thing to be cached.
        let own = |count: Option<u32>| Some(count?.saturating_sub(self.prompt_surplus));
        ReportedUsage {
            prompt: own(self.latest.prompt).filter(|&count| count > 0),
            cached: own(self.latest.cached),
            completion: self.latest.completion.filter(|_| !self.misses_choices),
            reasoning: self.latest.reasoning.filter(|_| !self.misses_choices),
        }
    }
}
