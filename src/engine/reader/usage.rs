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

pub(super) struct UsageReader {
    latest: ReportedUsage,
    prompt_surplus: u32,
    misses_choices: bool,
}

impl UsageReader {
    pub fn new(target: &Target, request: &Request) -> Self {
        Self {
            latest: ReportedUsage::default(),
            prompt_surplus: target.prompt_surplus,
            misses_choices: target.dialect.usage_covers_one_choice && request.choices > 1,
        }
    }

    /// Figures are running totals, so each replaces the last.
    pub fn read(&mut self, usage: LenientValue<'_>, timings: LenientValue<'_>) {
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
        let cached = cached.or_else(|| timings.get("cache_n").count());
        self.latest = ReportedUsage {
            prompt: prompt.or(self.latest.prompt),
            cached: cached.or(self.latest.cached),
            completion: completion.or(self.latest.completion),
            reasoning: reasoning.or(self.latest.reasoning),
        };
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
