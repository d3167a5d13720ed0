//! What a request needs of a route, and what a route can do.

use super::FieldNames;

bitflags::bitflags! {
    /// Things that only some routes can do. The gateway itself enforces `max_tokens`, `stop` and
    /// `parallel_tool_calls`, so every route has those.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Abilities: u32 {
        const TEMPERATURE = 1;
        const TOP_P = 1 << 1;
        const TOP_K = 1 << 2;
        const MIN_P = 1 << 3;
        const REPETITION_PENALTY = 1 << 4;
        const FREQUENCY_PENALTY = 1 << 5;
        const PRESENCE_PENALTY = 1 << 6;
        const SEED = 1 << 7;
        const LOGIT_BIAS = 1 << 8;
        const CHOICES = 1 << 9;
        const LOGPROBS = 1 << 10;
        const TOP_LOGPROBS = 1 << 11;
        const TOOLS = 1 << 12;
        /// `tool_choice` that is `required` or names a tool.
        const FORCED_TOOL = 1 << 13;
        const LOGPROBS_WITH_TOOLS = 1 << 14;
        const JSON_OBJECT = 1 << 15;
        const JSON_SCHEMA = 1 << 16;
        const IMAGES = 1 << 17;
        /// The route keeps no prompt.
        const ZERO_RETENTION = 1 << 18;
        /// Goes on with a half-written answer instead of starting over.
        const CONTINUATION = 1 << 19;
        /// Goes on with a half-written trace.
        const TRACE_CONTINUATION = 1 << 20;
    }
}

impl Abilities {
    /// The request parameter to name when the first of these abilities is missing.
    pub fn parameter(self, names: &FieldNames) -> &'static str {
        match self.iter().next().unwrap_or_default() {
            Self::TEMPERATURE => "temperature",
            Self::TOP_P => "top_p",
            Self::TOP_K => "top_k",
            Self::MIN_P => "min_p",
            Self::REPETITION_PENALTY => "repetition_penalty",
            Self::FREQUENCY_PENALTY => "frequency_penalty",
            Self::PRESENCE_PENALTY => "presence_penalty",
            Self::SEED => "seed",
            Self::LOGIT_BIAS => "logit_bias",
            Self::CHOICES => "n",
            Self::LOGPROBS | Self::LOGPROBS_WITH_TOOLS => "logprobs",
            Self::TOP_LOGPROBS => "top_logprobs",
            Self::TOOLS => "tools",
            Self::FORCED_TOOL => "tool_choice",
            Self::JSON_OBJECT | Self::JSON_SCHEMA => names.format,
            Self::IMAGES => "image_url",
            Self::ZERO_RETENTION => "provider.zdr",
            _ => names.messages,
        }
    }
}

/// What one request needs of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    pub abilities: Abilities,
    pub choices: u32,
    pub top_logprobs: u32,
    /// Counted, or estimated.
    pub prompt_tokens: u32,
    /// The prompt may be longer than `prompt_tokens`, so a route that truncates must not get it.
    pub may_overflow: bool,
}

/// What one route can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability {
    pub abilities: Abilities,
    pub choices_max: u32,
    pub top_logprobs_max: u32,
    pub context_length: u32,
    /// It cuts what does not fit its context, and says nothing.
    pub truncates: bool,
}

impl Capability {
    /// The demanded abilities that the route lacks, or has only within a lower limit.
    pub fn lacks(&self, demand: &Demand) -> Abilities {
        let mut lacking = demand.abilities - self.abilities;
        if demand.choices > self.choices_max.max(1) {
            lacking |= Abilities::CHOICES;
        }
        if demand.top_logprobs > self.top_logprobs_max {
            lacking |= Abilities::TOP_LOGPROBS;
        }
        lacking
    }

    /// Whether the route has every ability, and room for the prompt and one more token.
    pub fn meets(&self, demand: &Demand) -> bool {
        self.lacks(demand).is_empty()
            && demand.prompt_tokens < self.context_length
            && !(demand.may_overflow && self.truncates)
    }
}
