//! What a request needs of a route, and what a route can do.

use super::fields::FieldNames;

bitflags::bitflags! {
    /// Things that only some routes can do. The gateway itself enforces `max_tokens`, `stop` and
    /// `parallel_tool_calls`, so every route has those.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Abilities: u64 {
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
        /// The route continues a half-written answer instead of starting over.
        const CONTINUATION = 1 << 19;
        /// The route continues a half-written trace.
        const TRACE_CONTINUATION = 1 << 20;
        const IGNORE_EOS = 1 << 21;
        const MIN_TOKENS = 1 << 22;
        const STOP_TOKEN_IDS = 1 << 23;
        /// The route can leave special tokens in the text.
        const SPECIAL_TOKENS = 1 << 24;
        /// The route gives a client's variables to its chat template.
        const TEMPLATE_VARIABLES = 1 << 25;
        const REGEX = 1 << 26;
        const GRAMMAR = 1 << 27;
        /// The temperature, `top_p` and the penalties apply even while the model thinks.
        const SAMPLING_WHILE_THINKING = 1 << 31;
        /// The route shows the model the trace of a half-written answer.
        const CONTINUATION_AFTER_TRACE = 1 << 28;
        /// More tools than [`Self::FEW_TOOLS_MAX`].
        const MANY_TOOLS = 1 << 29;
        /// A `top_k` above [`Self::SMALL_TOP_K_MAX`].
        const LARGE_TOP_K = 1 << 30;
    }
}

impl Abilities {
    /// These are the limits of the providers that have any.
    pub const FEW_TOOLS_MAX: usize = 128;
    pub const SMALL_TOP_K_MAX: u32 = 100;

    /// The one table of names. Configuration, probes, model listings and errors all read it.
    /// Zero retention is not in it, because a route's `retains_data` decides that.
    pub const NAMED: [(&str, Self); 27] = [
        ("temperature", Self::TEMPERATURE),
        ("top_p", Self::TOP_P),
        ("top_k", Self::TOP_K),
        ("min_p", Self::MIN_P),
        ("repetition_penalty", Self::REPETITION_PENALTY),
        ("frequency_penalty", Self::FREQUENCY_PENALTY),
        ("presence_penalty", Self::PRESENCE_PENALTY),
        ("seed", Self::SEED),
        ("logit_bias", Self::LOGIT_BIAS),
        ("n", Self::CHOICES),
        ("logprobs", Self::LOGPROBS),
        ("top_logprobs", Self::TOP_LOGPROBS),
        ("tools", Self::TOOLS),
        ("tool_choice", Self::FORCED_TOOL),
        ("logprobs_with_tools", Self::LOGPROBS_WITH_TOOLS),
        ("json_object", Self::JSON_OBJECT),
        ("json_schema", Self::JSON_SCHEMA),
        ("images", Self::IMAGES),
        ("ignore_eos", Self::IGNORE_EOS),
        ("min_tokens", Self::MIN_TOKENS),
        ("stop_token_ids", Self::STOP_TOKEN_IDS),
        ("skip_special_tokens", Self::SPECIAL_TOKENS),
        ("chat_template_kwargs", Self::TEMPLATE_VARIABLES),
        ("regex", Self::REGEX),
        ("grammar", Self::GRAMMAR),
        ("continuation", Self::CONTINUATION),
        ("trace_continuation", Self::TRACE_CONTINUATION),
    ];

    /// These have no names. Each stands for one of the fields that a model's routes pass through.
    pub fn of_passed_fields() -> impl Iterator<Item = Self> {
        const FIRST_BIT: u32 = 40;
        (FIRST_BIT..u64::BITS).map(|bit| Self::from_bits_retain(1 << bit))
    }

    /// The names of these abilities, in the order of the table.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let present = (Self::NAMED.into_iter()).filter(move |&(_, one)| self.contains(one));
        present.map(|(name, _)| name)
    }

    /// The request parameter to name when the first of these abilities is missing.
    pub fn parameter(self, names: &FieldNames) -> &'static str {
        match self.iter().next().unwrap_or_default() {
            Self::LOGPROBS_WITH_TOOLS => Self::LOGPROBS.parameter(names),
            Self::LARGE_TOP_K => Self::TOP_K.parameter(names),
            Self::TOOLS | Self::MANY_TOOLS => names.tools,
            Self::JSON_OBJECT | Self::JSON_SCHEMA => names.format,
            Self::SAMPLING_WHILE_THINKING => Self::TEMPERATURE.parameter(names),
            Self::IMAGES => names.image,
            Self::ZERO_RETENTION => names.zero_retention,
            Self::CONTINUATION | Self::TRACE_CONTINUATION => names.messages,
            first => first.names().next().unwrap_or(names.messages),
        }
    }
}

/// What one request needs of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    pub abilities: Abilities,
    pub choices: u32,
    pub top_logprobs: u32,
    /// The prompt's length, counted or estimated.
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
    /// The route cuts what does not fit its context, and says nothing.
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
