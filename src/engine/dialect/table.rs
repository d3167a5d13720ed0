//! The dialect of each engine and hosted provider. `docs/engines.md` says how each was learned.

use serde_json::json;

use super::{
    CallIdForm, CapField, ConstraintForm, Continuation, Dialect, Engine, ExtraBody, Gauges,
    GrammarEngine, PrefillTrace, ReasoningField, RunningUsage, ThinkingSwitch, TokenizeApi,
};
use crate::canonical::{Abilities as A, Effort};
use crate::engine::signatures::CallSignatures;

/// A route is taken to have no limit unless it is known to.
const NO_LIMITS: A = A::MANY_TOOLS.union(A::LARGE_TOP_K);
const BASICS: A = NO_LIMITS
    .union(A::TEMPERATURE)
    .union(A::TOP_P)
    .union(A::SAMPLING_WHILE_THINKING)
    .union(A::TOOLS);
const PENALTIES: A = A::FREQUENCY_PENALTY.union(A::PRESENCE_PENALTY);
const OPEN_SAMPLERS: A = A::TOP_K.union(A::MIN_P).union(A::REPETITION_PENALTY);
const LOGPROBS: A = A::LOGPROBS
    .union(A::TOP_LOGPROBS)
    .union(A::LOGPROBS_WITH_TOOLS);
const JSON: A = A::JSON_OBJECT.union(A::JSON_SCHEMA);
/// What nearly every server honours, or the gateway can check in the output.
const COMMON: A = BASICS
    .union(PENALTIES)
    .union(JSON)
    .union(A::SEED)
    .union(A::FORCED_TOOL);
const EVERY_PARAMETER: A = COMMON
    .union(OPEN_SAMPLERS)
    .union(LOGPROBS)
    .union(A::LOGIT_BIAS)
    .union(A::CHOICES)
    .union(A::IMAGES);
/// What vLLM, SGLang and llama.cpp all take beyond OpenAI's API.
const COMMON_EXTENSIONS: A = A::IGNORE_EOS.union(A::TEMPLATE_VARIABLES).union(A::GRAMMAR);
const EVERY_EXTENSION: A = COMMON_EXTENSIONS
    .union(A::MIN_TOKENS)
    .union(A::STOP_TOKEN_IDS)
    .union(A::SPECIAL_TOKENS)
    .union(A::REGEX);

pub(super) fn row(engine: Engine) -> Dialect {
    let generic = generic(engine);
    let hosted = Dialect {
        retains_data: true,
        calls_need_results: true,
        has_own_defaults: true,
        named_tool_choice: true,
        ..generic.clone()
    };
    match engine {
        Engine::Generic => generic,
        Engine::Tei => Dialect {
            health_path: Some("/health"),
            ..generic
        },
        Engine::Vllm => Dialect {
            abilities: EVERY_PARAMETER | A::CONTINUATION | EVERY_EXTENSION,
            health_path: Some("/health"),
            metrics_path: Some("/metrics"),
            gauges: Some(Gauges {
                waiting: "vllm:num_requests_waiting",
                running: "vllm:num_requests_running",
                kv_usage: &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
            }),
            cache_salt: Some("cache_salt"),
            named_tool_choice: true,
            reasoning_field: ReasoningField::Reasoning,
            thinking_switch: ThinkingSwitch::Template,
            continuation: Continuation::Flags,
            greedy_choices: false,
            grammar: Some(GrammarEngine::XGrammarOrGuidance),
            clamps_cap: true,
            running_usage: Some(RunningUsage::StreamOption),
            joins_tokens: true,
            tokenize: Some(TokenizeApi::Messages),
            constraint_form: ConstraintForm::StructuredOutputs,
            ..generic
        },
        Engine::Sglang => Dialect {
            abilities: EVERY_PARAMETER | A::CONTINUATION | EVERY_EXTENSION,
            // Its `/health` generates a token.
            health_path: Some("/ready"),
            metrics_path: Some("/metrics"),
            gauges: Some(Gauges {
                waiting: "sglang:num_queue_reqs",
                running: "sglang:num_running_reqs",
                kv_usage: &["sglang:token_usage"],
            }),
            cache_salt: Some("cache_salt"),
            named_tool_choice: true,
            thinking_switch: ThinkingSwitch::Template,
            continuation: Continuation::Appended,
            prefill_trace: PrefillTrace::Tagged,
            grammar: Some(GrammarEngine::XGrammar),
            running_usage: Some(RunningUsage::StreamOption),
            tokenize: Some(TokenizeApi::Messages),
            trims_prefill: false,
            constraint_form: ConstraintForm::Ebnf,
            ..generic
        },
        Engine::LlamaCpp => Dialect {
            abilities: (EVERY_PARAMETER - A::LOGPROBS_WITH_TOOLS)
                | A::CONTINUATION
                | COMMON_EXTENSIONS,
            // Its default number of slots.
            choices_max: 4,
            health_path: Some("/health"),
            metrics_path: Some("/metrics"),
            gauges: Some(Gauges {
                waiting: "llamacpp:requests_deferred",
                running: "llamacpp:requests_processing",
                kv_usage: &["llamacpp:kv_cache_usage_ratio"],
            }),
            short_seeds: true,
            repetition_field: "repeat_penalty",
            json_object_as_schema: true,
            grammar: Some(GrammarEngine::LlamaCpp),
            enforces_every_tool: true,
            thinking_switch: ThinkingSwitch::Template,
            continuation: Continuation::FieldFlags,
            trims_prefill: false,
            clamps_cap: true,
            running_usage: Some(RunningUsage::Timings),
            tokenize: Some(TokenizeApi::Content),
            usage_covers_one_choice: true,
            ..generic
        },
        Engine::Ollama => Dialect {
            // The model's template decides whether an answer is continued, so a probe must show it.
            abilities: (COMMON - A::FORCED_TOOL) | LOGPROBS | A::IMAGES,
            truncates_silently: true,
            loads_on_demand: true,
            tokenize: Some(TokenizeApi::OneTokenReply),
            clamps_cap: true,
            health_path: Some("/"),
            // Most of its templates show only the first system message, or put all at the top.
            late_system: false,
            grammar: Some(GrammarEngine::LlamaCpp),
            reasoning_field: ReasoningField::Reasoning,
            ..generic
        },
        Engine::DeepSeek => Dialect {
            abilities: (BASICS | PENALTIES | LOGPROBS | A::FORCED_TOOL | A::JSON_OBJECT)
                - A::SAMPLING_WHILE_THINKING,
            calls_need_reasoning: true,
            forcing_needs_thinking_off: true,
            thinking_switch: ThinkingSwitch::ThinkingType,
            continuation: Continuation::Prefix,
            ..hosted
        },
        Engine::Together => Dialect {
            abilities: EVERY_PARAMETER,
            logprobs_is_count: true,
            stream_options: false,
            reasoning_field: ReasoningField::Reasoning,
            thinking_switch: ThinkingSwitch::ReasoningEnabled,
            effort_max: Effort::High,
            needs_cap: true,
            // The added field has it lower a cap that does not fit.
            clamps_cap: true,
            extra_body: ExtraBody::of("context_length_exceeded_behavior", json!("truncate")),
            ..hosted
        },
        Engine::Fireworks => Dialect {
            abilities: EVERY_PARAMETER - A::LARGE_TOP_K,
            effort_max: Effort::High,
            top_logprobs_max: 5,
            cache_salt: Some("prompt_cache_isolation_key"),
            ..hosted
        },
        Engine::Groq => Dialect {
            abilities: (COMMON - PENALTIES - A::MANY_TOOLS) | A::IMAGES,
            cap_field: CapField::MaxCompletionTokens,
            reasoning_field: ReasoningField::Reasoning,
            thinking_switch: ThinkingSwitch::EffortOrDefault,
            ..hosted
        },
        Engine::DeepInfra => Dialect {
            abilities: (COMMON - A::FORCED_TOOL) | OPEN_SAMPLERS | A::IMAGES,
            choices_max: 4,
            ..hosted
        },
        Engine::Mistral => Dialect {
            abilities: COMMON | A::CHOICES | A::IMAGES | A::CONTINUATION,
            seed_field: "random_seed",
            short_seeds: true,
            stream_options: false,
            greedy_top_p: false,
            call_ids: CallIdForm::Short,
            alternating_roles: true,
            participant_names: false,
            late_system: false,
            reasoning_field: ReasoningField::ThinkingPart,
            continuation: Continuation::Prefix,
            echoes_prefill: true,
            ..hosted
        },
        Engine::OpenRouter => Dialect {
            abilities: COMMON | A::IMAGES,
            reasoning_field: ReasoningField::Reasoning,
            thinking_switch: ThinkingSwitch::ReasoningEffort,
            // Without this a provider ignores the parameters that it lacks.
            extra_body: ExtraBody::of("provider", json!({"require_parameters": true})),
            // Few providers list it, so requiring it would leave none.
            send_parallel_tool_calls: false,
            ..hosted
        },
        Engine::OpenAi | Engine::Azure => Dialect {
            abilities: EVERY_PARAMETER - OPEN_SAMPLERS - A::SAMPLING_WHILE_THINKING - A::MANY_TOOLS,
            key_header: (engine == Engine::Azure).then_some("api-key"),
            cap_field: CapField::MaxCompletionTokens,
            // Some of its reasoning models refuse the field.
            send_parallel_tool_calls: false,
            reasoning_field: ReasoningField::Omitted,
            ..hosted
        },
        Engine::Gemini => Dialect {
            abilities: (COMMON - PENALTIES - A::SEED) | A::IMAGES,
            send_parallel_tool_calls: false,
            signatures: Some(CallSignatures::default()),
            reasoning_field: ReasoningField::Omitted,
            ..hosted
        },
    }
}

fn generic(engine: Engine) -> Dialect {
    Dialect {
        engine,
        abilities: COMMON,
        choices_max: 128,
        top_logprobs_max: 20,
        retains_data: false,
        truncates_silently: false,
        context_is_assumed: false,
        added_prompt_bytes: 0,
        loads_on_demand: false,
        key_header: None,
        health_path: None,
        metrics_path: None,
        gauges: None,
        cache_salt: None,
        cap_field: CapField::MaxTokens,
        clamps_cap: false,
        needs_cap: false,
        output_tokens_max: None,
        seed_field: "seed",
        short_seeds: false,
        repetition_field: "repetition_penalty",
        greedy_choices: true,
        greedy_top_p: true,
        logprobs_is_count: false,
        stream_options: true,
        send_stop: false,
        named_tool_choice: false,
        send_parallel_tool_calls: true,
        constraint_form: ConstraintForm::Grammar,
        extra_body: ExtraBody::default(),
        signatures: None,
        calls_as_text: false,
        json_object_as_schema: false,
        grammar: None,
        enforces_every_tool: false,
        call_ids: CallIdForm::Any,
        calls_need_results: false,
        late_system: true,
        alternating_roles: false,
        participant_names: true,
        reasoning_field: ReasoningField::ReasoningContent,
        calls_need_reasoning: false,
        forcing_needs_thinking_off: false,
        thinking_switch: ThinkingSwitch::Effort,
        has_own_defaults: false,
        effort_max: Effort::Max,
        splits_trace: true,
        pre_opened: None,
        continuation: Continuation::Automatic,
        prefill_trace: PrefillTrace::Field,
        trims_prefill: true,
        echoes_prefill: false,
        running_usage: None,
        joins_tokens: false,
        tokenize: None,
        usage_covers_one_choice: false,
        eof_finishes: false,
    }
}
