//! Splices the upstream request body. Only what is written here can reach an engine.

mod call_ids;
mod extensions;
#[cfg(test)]
mod family_tests;
mod messages;
mod schema;
#[cfg(test)]
mod tests;

use super::prefill::PrefillPlan;
use super::reasoning::ThinkingSetting;
use super::{
    CapField, Continuation, Dialect, RunningUsage, Target, ThinkingSwitch, UpstreamRequest,
    joining, template_switches,
};
use crate::canonical::{
    Abilities, Conventions, Effort, Message, OutputFormat, Request, Thinking, Tool, ToolChoice,
};
use crate::json::{ObjectWriter, RawJson, Splice, Text};

pub(super) use schema::ADAPTED_BYTES_MAX;

/// The fewest stop strings that any engine takes. The gateway matches all of them itself.
const STOPS_MAX: usize = 4;
/// Room for what stands around the texts, in most requests.
const ENVELOPE_BYTES: usize = 384;
const MESSAGE_BYTES: usize = 48;

/// The JSON body of a streamed chat request.
pub fn write_request(target: &Target, upstream: &UpstreamRequest<'_>) -> Splice {
    let (request, dialect) = (upstream.request, &target.dialect);
    let plan = PrefillPlan::new(target, upstream);
    let texts = request.messages.iter().flat_map(Message::texts);
    let copied: usize = texts.map(|text| Splice::copied(text.len())).sum();
    let mut out = Splice::default();
    out.tail()
        .reserve(copied + request.messages.len() * MESSAGE_BYTES + ENVELOPE_BYTES);
    ObjectWriter::write(&mut out, |body| {
        body.value("model", &target.model);
        messages::write(body, target, upstream, &plan);
        body.raw("stream", b"true");
        write_usage_options(body, dialect);
        body.optional(joining::FIELD, upstream.tokens_per_chunk);
        let cap_field = match dialect.cap_field {
            CapField::MaxTokens => "max_tokens",
            CapField::MaxCompletionTokens => "max_completion_tokens",
        };
        body.optional(cap_field, upstream.max_tokens);
        write_sampling(body, target, request);
        write_stop(body, target, request);
        if request.offers_tools() {
            write_tools(body, dialect, upstream);
        }
        // After a prefill a grammar would start again from `{`, so there the output is only checked.
        if !request.must_call() && !plan.continues_answer() {
            write_format(body, dialect, upstream);
        }
        write_thinking(body, target, plan.thinking);
        write_template_variables(body, target, request, plan.thinking);
        write_continuation(body, dialect, &plan);
        extensions::write_fields(body, dialect, upstream);
        if let Some(field) = dialect.cache_salt {
            body.optional(field, upstream.cache_salt);
        }
    });
    out
}

/// The JSON body that asks an engine to render or count a prompt. It has all that a template reads.
pub(super) fn write_prompt(target: &Target, request: &Request) -> Splice {
    let upstream = &UpstreamRequest::new(request);
    let plan = PrefillPlan::new(target, upstream);
    let mut out = Splice::default();
    ObjectWriter::write(&mut out, |body| {
        body.value("model", &target.model);
        messages::write(body, target, upstream, &plan);
        if request.offers_tools() {
            write_tools(body, &target.dialect, upstream);
        }
        write_thinking(body, target, plan.thinking);
        write_template_variables(body, target, request, plan.thinking);
        write_continuation(body, &target.dialect, &plan);
    });
    out
}

fn write_usage_options(body: &mut ObjectWriter<'_>, dialect: &Dialect) {
    let options: &[u8] = match dialect.running_usage {
        Some(RunningUsage::StreamOption) => {
            br#"{"include_usage":true,"continuous_usage_stats":true}"#
        }
        Some(RunningUsage::Timings) | None => br#"{"include_usage":true}"#,
    };
    if dialect.stream_options {
        body.raw("stream_options", options);
    }
    if dialect.running_usage == Some(RunningUsage::Timings) {
        body.raw("timings_per_token", b"true");
    }
}

fn write_sampling(body: &mut ObjectWriter<'_>, target: &Target, request: &Request) {
    let (sampling, dialect) = (&request.sampling, &target.dialect);
    let is_adjustable = dialect
        .abilities
        .contains(Abilities::SAMPLING_WHILE_THINKING)
        || !target.thinks(request);
    let is_greedy = sampling.temperature == Some(0.0);
    let (temperature, top_k) = match dialect.needs_top_k_for_greedy(request) {
        true => (Some(1.0), Some(1)),
        false => (sampling.temperature, sampling.top_k),
    };
    // These two can reach a route that lacks them: a value of 1 needs no ability, and probes
    // always set the temperature.
    if is_adjustable && dialect.abilities.contains(Abilities::TEMPERATURE) {
        body.optional("temperature", temperature);
    }
    if is_adjustable
        && dialect.abilities.contains(Abilities::TOP_P)
        && (dialect.greedy_top_p || !is_greedy)
    {
        body.optional("top_p", sampling.top_p);
    }
    body.optional("top_k", top_k);
    body.optional("min_p", sampling.min_p);
    body.optional(dialect.repetition_field, sampling.repetition_penalty);
    body.optional("frequency_penalty", sampling.frequency_penalty);
    body.optional("presence_penalty", sampling.presence_penalty);
    let fit = |seed: i64| {
        if dialect.short_seeds {
            seed.rem_euclid(u32::MAX.into())
        } else {
            seed
        }
    };
    body.optional(dialect.seed_field, sampling.seed.map(fit));
    if let Some(bias) = &sampling.logit_bias {
        body.json("logit_bias", bias);
    }
    if request.choices > 1 {
        body.value("n", request.choices);
    }
    // Some engines give no logprobs for a count of 0, so the reader drops the extra one.
    match request.logprobs.map(|count| count.max(1)) {
        Some(count) if dialect.logprobs_is_count => body.value("logprobs", count),
        Some(count) => {
            body.raw("logprobs", b"true");
            body.value("top_logprobs", count);
        }
        None => {}
    }
}

/// Engines match stop strings inside the trace too, which would leave no answer.
fn write_stop(body: &mut ObjectWriter<'_>, target: &Target, request: &Request) {
    let may_reason =
        target.reasoning.is_some() || ThinkingSetting::new(None, request.thinking).on == Some(true);
    let is_left_to_us = may_reason || request.conventions.contains(Conventions::NAMES_STOP);
    if target.dialect.send_stop && !is_left_to_us && (1..=STOPS_MAX).contains(&request.stop.len()) {
        body.array("stop", |stops| {
            for stop in &request.stop {
                stop.escaped().write_quoted(stops.item().tail());
            }
        });
    }
}

fn write_tools(body: &mut ObjectWriter<'_>, dialect: &Dialect, upstream: &UpstreamRequest<'_>) {
    let (request, by_name) = (upstream.request, dialect.named_tool_choice);
    let is_offered = |tool: &&Tool| match &request.tool_choice {
        ToolChoice::Named(name) if !by_name => tool.name.decode() == name.decode(),
        _ => true,
    };
    body.array("tools", |tools| {
        for tool in request.tools.iter().filter(is_offered) {
            let is_enforced = dialect.enforces_every_tool || tool.strict || request.must_call();
            let grammar = dialect.grammar.filter(|_| is_enforced);
            let schema = tool.parameters.as_ref();
            let schema = schema.map(|it| schema::adapted(it, grammar, upstream.memo));
            ObjectWriter::write(tools.item(), |it| write_tool(it, tool, schema.as_deref()));
        }
    });
    match &request.tool_choice {
        ToolChoice::Named(name) if by_name => body.object("tool_choice", |choice| {
            choice.value("type", "function");
            choice.object("function", |function| function.text("name", name));
        }),
        ToolChoice::Named(_) | ToolChoice::Required => {
            body.value("tool_choice", "required");
        }
        ToolChoice::Auto if dialect.calls_as_text => {
            body.value("tool_choice", "none");
            // Most families' call markup is made of special tokens.
            body.value("skip_special_tokens", false);
            body.value("spaces_between_special_tokens", false);
        }
        ToolChoice::Auto | ToolChoice::None => {}
    }
    if !request.parallel_tool_calls && dialect.send_parallel_tool_calls {
        body.value("parallel_tool_calls", false);
    }
}

fn write_tool(entry: &mut ObjectWriter<'_>, tool: &Tool, schema: Option<&RawJson>) {
    const NO_PARAMETERS: &[u8] = br#"{"type":"object","properties":{}}"#;
    entry.value("type", "function");
    entry.object("function", |function| {
        function.text("name", &tool.name);
        // Some templates fail on a tool that lacks either field.
        function.text(
            "description",
            tool.description.as_ref().unwrap_or(&Text::default()),
        );
        match schema {
            Some(schema) => function.json("parameters", schema),
            None => function.raw("parameters", NO_PARAMETERS),
        }
        if tool.strict {
            function.value("strict", true);
        }
    });
}

fn write_format(body: &mut ObjectWriter<'_>, dialect: &Dialect, upstream: &UpstreamRequest<'_>) {
    const ANY_OBJECT: &[u8] =
        br#"{"type":"json_schema","json_schema":{"name":"object","schema":{"type":"object"}}}"#;
    match &upstream.request.format {
        OutputFormat::Text => {}
        OutputFormat::JsonObject if dialect.json_object_as_schema => {
            body.raw("response_format", ANY_OBJECT);
        }
        OutputFormat::JsonObject => body.raw("response_format", br#"{"type":"json_object"}"#),
        OutputFormat::JsonSchema {
            name,
            description,
            schema,
            strict,
        } => body.object("response_format", |format| {
            format.value("type", "json_schema");
            format.object("json_schema", |wrapper| {
                wrapper.text("name", name);
                if let Some(description) = description {
                    wrapper.text("description", description);
                }
                let schema = schema::adapted(schema, dialect.grammar, upstream.memo);
                wrapper.json("schema", &schema);
                wrapper.value("strict", strict);
            });
        }),
    }
}

fn write_thinking(body: &mut ObjectWriter<'_>, target: &Target, thinking: Thinking) {
    let (switch, reasoning) = (target.dialect.thinking_switch, target.reasoning.as_ref());
    let ThinkingSetting { on, level } = ThinkingSetting::new(reasoning, thinking);
    // Template variables are harmless, but the other forms are refused where they do not apply.
    let is_safe = switch == ThinkingSwitch::Template || reasoning.is_some();
    // An answer would be read as a trace if the model were wrongly taken to be thinking.
    let is_pre_opened = reasoning.is_some_and(|it| it.pre_opened);
    let is_implied = switch != ThinkingSwitch::Template
        && thinking == Thinking::ModelDefault
        && on != Some(false)
        && !(target.dialect.has_own_defaults && on.is_some() && is_pre_opened);
    if !is_safe || is_implied || (on, level) == (None, None) {
        return;
    }
    let effort = reasoning.map_or(Effort::None, |reasoning| reasoning.effort(thinking));
    let effort_max = target.dialect.effort_max;
    // A provider has no name for a higher level, but it may be what the model does unasked.
    if effort > effort_max && reasoning.is_some_and(|it| it.default == effort) {
        return;
    }
    let (effort, level) = (effort.min(effort_max), level.map(|it| it.min(effort_max)));
    match (switch, on) {
        (ThinkingSwitch::Omitted, _) => {}
        (ThinkingSwitch::EffortOrDefault, Some(true)) if level.is_none() => {
            body.value("reasoning_effort", "default");
        }
        (ThinkingSwitch::Effort | ThinkingSwitch::EffortOrDefault, _) => {
            body.value("reasoning_effort", effort);
        }
        (ThinkingSwitch::ReasoningEffort, _) => {
            body.object("reasoning", |object| object.value("effort", effort));
        }
        (ThinkingSwitch::Template, _) => body.optional("reasoning_effort", level),
        (ThinkingSwitch::ThinkingType, Some(on)) => {
            let kind = if on { "enabled" } else { "disabled" };
            body.object("thinking", |object| object.value("type", kind));
            body.optional("reasoning_effort", level);
        }
        (ThinkingSwitch::ReasoningEnabled, Some(on)) => {
            body.object("reasoning", |object| object.value("enabled", on));
            body.optional("reasoning_effort", level);
        }
        (ThinkingSwitch::ThinkingType | ThinkingSwitch::ReasoningEnabled, None) => {
            body.optional("reasoning_effort", level);
        }
    }
}

fn write_template_variables(
    body: &mut ObjectWriter<'_>,
    target: &Target,
    request: &Request,
    thinking: Thinking,
) {
    let own = match target.dialect.thinking_switch {
        ThinkingSwitch::Template => template_switches(target.reasoning.as_ref(), thinking),
        _ => Vec::new(),
    };
    extensions::write_template_variables(body, &target.dialect, request, &own);
}

fn write_continuation(body: &mut ObjectWriter<'_>, dialect: &Dialect, plan: &PrefillPlan<'_>) {
    let Some(prefill) = &plan.prefill else {
        return;
    };
    match dialect.continuation {
        Continuation::FieldFlags if prefill.is_in_trace() => {
            body.value("continue_final_message", "reasoning_content");
        }
        Continuation::Flags | Continuation::FieldFlags | Continuation::Appended => {
            body.value("continue_final_message", true);
        }
        Continuation::Automatic | Continuation::Prefix | Continuation::Partial => return,
    }
    body.value("add_generation_prompt", false);
}
