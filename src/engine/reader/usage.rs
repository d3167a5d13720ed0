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

pub(super) const FIGURES: usize = 8;

/// Where a chunk has its figures, in the order in which [`UsageReader::read`] names them.
#[derive(Clone, Copy, Default)]
pub(super) struct FigureValues<'a>(pub [LenientValue<'a>; FIGURES]);

impl<'a> FigureValues<'a> {
    pub fn find(usage: LenientValue<'a>, timings: LenientValue<'a>) -> Self {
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
        let cached = input.get("cached_tokens").or(hits).or(cached);
        let reasoning = output.get("reasoning_tokens").or(reasoning);
        let [reused, computed, predicted] = timings.pick(["cache_n", "prompt_n", "predicted_n"]);
        Self([
            prompt, completion, total, cached, reasoning, reused, computed, predicted,
        ])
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

    /// Figures are running totals, so each replaces the last. Returns the chunk's count of output.
    #[inline]
    pub fn read(&mut self, figures: [Option<u32>; FIGURES]) -> Option<u32> {
        let [
            prompt,
            mut completion,
            total,
            cached,
            mut reasoning,
            reused,
            computed,
            predicted,
        ] = figures;
        let (prompt, count) = (prompt.filter(|&count| count > 0), completion.or(predicted));
        // Some hosts count thinking in the total alone.
        if let (Some(prompt), Some(visible), Some(total)) = (prompt, completion, total)
            && total.saturating_sub(prompt) > visible
        {
            completion = Some(total - prompt);
            reasoning = reasoning.max(Some(total - prompt - visible));
        }
        let prompt = prompt.or_else(|| reused?.checked_add(computed?));
        self.latest = ReportedUsage {
            prompt: prompt.or(self.latest.prompt),
            cached: cached.or(reused).or(self.latest.cached),
            completion: completion.or(self.latest.completion),
            reasoning: reasoning.or(self.latest.reasoning),
        };
        count
    }

    /// Forgets the output's figures, which were one choice's running count and not a final one.
    pub fn forget_output(&mut self) {
        (self.latest.completion, self.latest.reasoning) = (None, None);
    }

    /// The prompt's figures, if they have changed since the last call.
    #[inline]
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
