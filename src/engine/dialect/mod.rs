//! Everything that differs between upstreams, as data.

mod extra_body;
mod history;
mod overrides;
mod table;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::signatures::CallSignatures;
use crate::canonical::{Abilities, Capability, Effort, Request, TurnRules};

pub use extra_body::{ExtraBody, check_field_name};
pub use history::{CallIdForm, PrefillTrace};
pub use overrides::Overrides;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum Engine {
    Vllm,
    Sglang,
    LlamaCpp,
    Ollama,
    /// Hugging Face's Text Embeddings Inference, which has no chat.
    Tei,
    Generic,
    DeepSeek,
    Together,
    Fireworks,
    Groq,
    DeepInfra,
    Mistral,
    OpenRouter,
    OpenAi,
    Azure,
    Gemini,
}

impl Engine {
    pub const ALL: [Self; 16] = [
        Self::Vllm,
        Self::Sglang,
        Self::LlamaCpp,
        Self::Ollama,
        Self::Tei,
        Self::Generic,
        Self::DeepSeek,
        Self::Together,
        Self::Fireworks,
        Self::Groq,
        Self::DeepInfra,
        Self::Mistral,
        Self::OpenRouter,
        Self::OpenAi,
        Self::Azure,
        Self::Gemini,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::LlamaCpp => "llamacpp",
            Self::Ollama => "ollama",
            Self::Tei => "tei",
            Self::Generic => "generic",
            Self::DeepSeek => "deepseek",
            Self::Together => "together",
            Self::Fireworks => "fireworks",
            Self::Groq => "groq",
            Self::DeepInfra => "deepinfra",
            Self::Mistral => "mistral",
            Self::OpenRouter => "openrouter",
            Self::OpenAi => "openai",
            Self::Azure => "azure",
            Self::Gemini => "gemini",
        }
    }

    /// Whether it is a provider's service, which the operator cannot run.
    pub fn is_hosted(self) -> bool {
        use Engine::{Generic, LlamaCpp, Ollama, Sglang, Tei, Vllm};
        !matches!(self, Vllm | Sglang | LlamaCpp | Ollama | Tei | Generic)
    }

    pub fn dialect(self) -> Dialect {
        table::row(self)
    }
}

/// Ignores case and punctuation, so `llama.cpp` and `vLLM` are understood.
impl FromStr for Engine {
    type Err = UnknownEngine;

    fn from_str(name: &str) -> Result<Self, UnknownEngine> {
        let letters: String = name.chars().filter(|c| c.is_alphanumeric()).collect();
        Self::ALL
            .into_iter()
            .find(|engine| engine.as_str().eq_ignore_ascii_case(&letters))
            .ok_or_else(|| UnknownEngine(name.to_owned()))
    }
}

impl TryFrom<String> for Engine {
    type Error = UnknownEngine;

    fn try_from(name: String) -> Result<Self, UnknownEngine> {
        name.parse()
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown engine {:?}; use one of {}", .0, Engine::ALL.map(Engine::as_str).join(", "))]
pub struct UnknownEngine(String);

/// How one route is spoken to. It starts as its engine's row of the table; what the server says
/// of itself, then probes, then the operator's [`Overrides`] each correct it.
#[derive(Clone, Debug, PartialEq)]
pub struct Dialect {
    pub engine: Engine,

    pub abilities: Abilities,
    pub choices_max: u32,
    pub top_logprobs_max: u32,
    pub retains_data: bool,
    /// The engine drops old messages from an oversized prompt instead of refusing it.
    pub truncates_silently: bool,
    /// The engine has not yet said how long its context is, so it may be shorter than it is taken to be.
    pub context_is_assumed: bool,
    /// The size of the text that the engine says it adds to every prompt.
    pub added_prompt_bytes: u32,
    /// The engine loads a model for the request that asks for it, and stops if that request hangs up.
    pub loads_on_demand: bool,
    /// The header that takes the API key, if that is not a bearer token.
    pub key_header: Option<&'static str>,

    /// This and `metrics_path` start at the server's root.
    pub health_path: Option<&'static str>,
    pub metrics_path: Option<&'static str>,
    pub gauges: Option<Gauges>,

    /// The field that keeps one workspace's prefix cache from another's.
    pub cache_salt: Option<&'static str>,
    pub cap_field: CapField,
    /// The engine takes a cap that does not fit beside the prompt.
    pub clamps_cap: bool,
    /// Given no cap, the engine stops far short of its context.
    pub needs_cap: bool,
    pub output_tokens_max: Option<u32>,
    pub seed_field: &'static str,
    /// The engine takes only 32-bit seeds, and reads -1 as "random".
    pub short_seeds: bool,
    pub repetition_field: &'static str,
    /// At a temperature of 0, the engine still takes `n`, and `top_p`.
    pub greedy_choices: bool,
    pub greedy_top_p: bool,
    /// `logprobs` is the number of alternatives rather than a switch.
    pub logprobs_is_count: bool,
    pub stream_options: bool,
    /// The route is known never to reason, so `stop` cannot fire inside a trace.
    pub send_stop: bool,
    /// The engine obeys a `tool_choice` that names a tool.
    pub named_tool_choice: bool,
    /// The engine has no tool parser and refuses `auto`, but shows the model its tools under `none`.
    pub calls_as_text: bool,
    /// The engine is told of `parallel_tool_calls`, which the gateway enforces either way.
    pub send_parallel_tool_calls: bool,
    pub constraint_form: ConstraintForm,
    pub extra_body: ExtraBody,
    /// It is set if the engine refuses a replayed call that lacks its signature.
    pub signatures: Option<CallSignatures>,
    /// The engine enforces only schemas, so `json_object` is sent as the schema of any object.
    pub json_object_as_schema: bool,
    /// What turns a schema into a grammar, where that is known.
    pub grammar: Option<GrammarEngine>,
    /// The grammar covers tools that are neither strict nor forced too.
    pub enforces_every_tool: bool,
    pub call_ids: CallIdForm,
    /// The engine refuses a replayed call that has no result.
    pub calls_need_results: bool,
    /// The template takes a system message after the conversation has begun.
    pub late_system: bool,
    /// The user's and the assistant's turns must alternate.
    pub alternating_roles: bool,
    /// A message other than a result may have a `name`.
    pub participant_names: bool,

    pub reasoning_field: ReasoningField,
    /// The engine refuses a replayed turn with no trace, once tools are in use.
    pub calls_need_reasoning: bool,
    /// The engine refuses a forced tool while thinking.
    pub forcing_needs_thinking_off: bool,
    pub thinking_switch: ThinkingSwitch,
    /// The provider may not think by default where the model does, so the switch is always sent.
    pub has_own_defaults: bool,
    /// The highest effort that the provider has a name for.
    pub effort_max: Effort,
    /// A continued trace comes in a reasoning field, rather than as content up to a closing tag.
    pub splits_trace: bool,
    /// This replaces what the model's family says.
    pub pre_opened: Option<bool>,

    pub continuation: Continuation,
    pub prefill_trace: PrefillTrace,
    /// Trailing whitespace may not survive in a prefill.
    pub trims_prefill: bool,
    pub echoes_prefill: bool,

    pub running_usage: Option<RunningUsage>,
    /// It takes `stream_interval`, the number of tokens to send in each chunk after the first.
    pub joins_tokens: bool,
    pub tokenize: Option<TokenizeApi>,
    /// With `n > 1`, usage covers a single choice.
    pub usage_covers_one_choice: bool,
    /// A clean end of the body is a finished answer, even with no finish reason and no `[DONE]`.
    pub eof_finishes: bool,
}

impl Dialect {
    /// The engine refuses several greedy choices, so they are sampled from the likeliest token alone.
    pub(super) fn needs_top_k_for_greedy(&self, request: &Request) -> bool {
        request.choices > 1 && request.sampling.temperature == Some(0.0) && !self.greedy_choices
    }

    /// For an engine that refuses any `chat_template_kwargs`, whether ours or a client's.
    pub fn omit_template_variables(&mut self) {
        self.thinking_switch = ThinkingSwitch::Effort;
        self.abilities -= Abilities::TEMPLATE_VARIABLES;
    }

    pub fn turn_rules(&self) -> TurnRules {
        TurnRules {
            late_system: self.late_system,
            alternating_roles: self.alternating_roles,
        }
    }

    pub fn capability(&self, context_length: u32) -> Capability {
        let mut abilities = self.abilities;
        abilities.set(Abilities::ZERO_RETENTION, !self.retains_data);
        let continues = abilities.contains(Abilities::CONTINUATION);
        let keeps_trace = match self.prefill_trace {
            PrefillTrace::Field => self.reasoning_field != ReasoningField::Omitted,
            PrefillTrace::Tagged => true,
            PrefillTrace::Dropped => false,
        };
        abilities.set(
            Abilities::CONTINUATION_AFTER_TRACE,
            continues && keeps_trace,
        );
        let limit = |ability, max| u32::from(abilities.contains(ability)) * max;
        Capability {
            abilities,
            choices_max: limit(Abilities::CHOICES, self.choices_max).max(1),
            top_logprobs_max: limit(Abilities::TOP_LOGPROBS, self.top_logprobs_max),
            context_length,
            truncates: self.truncates_silently,
        }
    }
}

/// The names of an engine's Prometheus gauges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauges {
    pub waiting: &'static str,
    pub running: &'static str,
    /// The current name, then former ones.
    pub kv_usage: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// What an engine enforces schemas with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrammarEngine {
    XGrammar,
    /// llguidance takes over a schema that xgrammar cannot enforce.
    XGrammarOrGuidance,
    LlamaCpp,
}

/// Where a request has a regular expression or a grammar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConstraintForm {
    /// `regex` or `grammar`.
    Grammar,
    /// `regex` or `ebnf`.
    Ebnf,
    /// `regex` or `grammar`, inside `structured_outputs`.
    StructuredOutputs,
}

/// How a request asks for token counts in every chunk. Each choice has its own count of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunningUsage {
    /// `stream_options.continuous_usage_stats`.
    StreamOption,
    /// `timings_per_token`.
    Timings,
}

/// How an engine is asked to count tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenizeApi {
    /// `/tokenize` takes `messages` or a `prompt`.
    Messages,
    /// `/apply-template` renders the messages, and `/tokenize` takes the result as `content`.
    Content,
    /// There is no such endpoint, but `/api/chat` gives the prompt's size with a reply of one token.
    OneTokenReply,
}

/// Where the trace of an earlier turn goes. Some servers refuse a message with both names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningField {
    ReasoningContent,
    Reasoning,
    /// A leading `thinking` part of `content`.
    ThinkingPart,
    Omitted,
}

/// How a request sets the amount of reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThinkingSwitch {
    /// `chat_template_kwargs`.
    Template,
    /// `reasoning_effort`, with `none` for off.
    Effort,
    /// As `Effort`, but a model with one level is switched on by `default`.
    EffortOrDefault,
    /// `thinking: {type}` beside `reasoning_effort`.
    ThinkingType,
    /// `reasoning: {enabled}` beside `reasoning_effort`.
    ReasoningEnabled,
    /// `reasoning: {effort}`.
    ReasoningEffort,
    Omitted,
}

/// How a request asks that its final assistant message be continued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Continuation {
    /// The final assistant message is enough.
    Automatic,
    /// `continue_final_message: true` and `add_generation_prompt: false`.
    Flags,
    /// As `Flags`, but the first flag can name the trace as the field to continue.
    FieldFlags,
    /// As `Flags`, but the text is appended to the ordinary generation prompt.
    Appended,
    /// `prefix: true` on the message.
    Prefix,
    /// `partial: true` on the message.
    Partial,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engine_names_are_read_as_people_type_them() {
        for engine in Engine::ALL {
            assert_eq!(engine.as_str().to_uppercase().parse(), Ok(engine));
            assert_eq!(serde_json::to_value(engine).unwrap(), engine.as_str());
            assert_eq!(engine.dialect().engine, engine);
        }
        assert_eq!(" llama.cpp".parse(), Ok(Engine::LlamaCpp));
        let error = "tgi".parse::<Engine>().unwrap_err().to_string();
        assert!(error.contains("\"tgi\"") && error.contains("generic"));
    }

    #[test]
    fn only_hosted_presets_retain_data() {
        let (own, hosted) = Engine::ALL.split_at(6);
        let private = |engine: &Engine| {
            let abilities = engine.dialect().capability(1).abilities;
            abilities.contains(Abilities::ZERO_RETENTION)
        };
        assert!(own.iter().all(private) && !hosted.iter().any(private));
    }

    #[test]
    fn overrides_replace_only_what_they_name() {
        let text = "cap_field = 'max_completion_tokens'\ncontinuation = 'partial'";
        let dialect = Engine::Generic
            .dialect()
            .with(&toml::from_str(text).unwrap());
        let expected = Dialect {
            cap_field: CapField::MaxCompletionTokens,
            continuation: Continuation::Partial,
            abilities: Engine::Generic.dialect().abilities | Abilities::CONTINUATION,
            ..Engine::Generic.dialect()
        };
        assert_eq!(dialect, expected);
        assert!(toml::from_str::<Overrides>("cap_feild = 'max_tokens'").is_err());
    }
}
