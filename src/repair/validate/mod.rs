//! Checks a finished turn against what the client asked for.

#[cfg(test)]
mod limit_tests;
#[cfg(test)]
mod tests;

use super::arguments;
use super::schema::{self, Mismatch, SchemaValidator, WorkBudget};
use crate::canonical::{
    Ending, Error, FinishReason, Message, OutputFormat, Request, Role, Tool, ToolCall,
};
use crate::json::{self, Escaped, RawJson, Text};

/// Output above this is parsed off the shard.
const QUICK_OUTPUT_BYTES_MAX: usize = 16 << 10;
const QUICK_PARAMETER_BYTES_MAX: usize = 16 << 10;
const QUICK_TOOLS_TIMES_BYTES_MAX: usize = 256 << 10;

/// Why output must be redone. No message quotes the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the model called a tool that it was not offered")]
    UnknownTool,
    #[error("the model did not make the call that tool_choice requires")]
    MissingCall,
    #[error("the engine lost or refused what the model wrote")]
    LostOutput,
    #[error("the arguments of a tool call are not a JSON object")]
    MalformedArguments,
    #[error("the arguments of a tool call do not match the tool's schema")]
    ArgumentsOffSchema,
    #[error("the output is not the JSON that response_format asks for")]
    MalformedJson,
    #[error("the output does not match the schema in response_format")]
    OutputOffSchema,
    /// The output may or may not match, so it does not pass.
    #[error("the output is too large, or takes too much work, to check against its schema")]
    TooCostlyToCheck,
}

/// Refuses, before any work is done, a schema that output could not be checked against.
pub fn check_schemas(request: &Request) -> Result<(), Error> {
    let mut budget = WorkBudget::for_one_of(request.choices);
    for (tool, json) in schemas(request) {
        schema::check(json, &mut budget).map_err(|problem| {
            let param = match tool {
                Some(position) => request.names.tool_schema(position),
                None => request.names.format.to_owned(),
            };
            let message = format!("The JSON Schema in `{param}` {problem}.");
            Error::invalid(param, message)
        })?;
    }
    Ok(())
}

/// Whether [`check_schemas`] and [`validate`] could hold up a shard. Only the schemas of the tools
/// that `is_called` are compiled.
pub fn validation_is_slow(
    request: &Request,
    output_bytes: usize,
    is_called: impl Fn(&Tool) -> bool,
) -> bool {
    if request.tools.is_empty() && request.format == OutputFormat::Text {
        return false;
    }
    let is_parsed = request.offers_tools() || request.format != OutputFormat::Text;
    let prefill_bytes = prefill(request).map_or(0, text_bytes);
    let bytes = output_bytes + prefill_bytes * request.choices as usize;
    let schemas =
        schemas(request).filter(|(tool, _)| tool.is_none_or(|at| is_called(&request.tools[at])));
    let schemas = schemas.map(|(_, json)| json);
    // Each call is looked up among the tools.
    let lookups = request.tools.len().saturating_mul(output_bytes);
    // The schema of a called tool is read for its types, even if it is not strict.
    let mut parameters = request.tools.iter().flat_map(|tool| &tool.parameters);
    (is_parsed && bytes > QUICK_OUTPUT_BYTES_MAX)
        || (output_bytes > 0 && parameters.any(|it| it.0.len() > QUICK_PARAMETER_BYTES_MAX))
        || lookups > QUICK_TOOLS_TIMES_BYTES_MAX
        || schema::are_slow(schemas, request.choices, bytes)
}

/// The most memory that [`check_schemas`] takes.
pub fn schema_memory_bytes(request: &Request) -> usize {
    schema::compiling_bytes(enforced_schemas(request))
}

pub fn enforced_schemas(request: &Request) -> impl Iterator<Item = &RawJson> {
    schemas(request).map(|(_, json)| json)
}

/// Checks one choice. It mends arguments, and drops the calls that `parallel_tool_calls: false` forbids.
/// Output that was cut short passes as it is.
pub fn validate(
    request: &Request,
    content: Escaped<'_>,
    ending: &mut Ending,
) -> Result<(), Invalid> {
    if !request.parallel_tool_calls {
        ending.calls.truncate(1);
    }
    if matches!(
        ending.reason,
        FinishReason::Length | FinishReason::ContentFilter
    ) {
        return Ok(());
    }
    let mut validator = SchemaValidator::for_one_of(request.choices);
    if !ending.calls.is_empty() {
        return check_calls(request, &mut ending.calls, &mut validator);
    }
    if ending.reason == FinishReason::ToolCalls {
        return Err(Invalid::LostOutput);
    }
    if request.must_call() {
        return Err(Invalid::MissingCall);
    }
    if request.format == OutputFormat::Text {
        return Ok(());
    }
    let content = content.decode();
    // The output either goes on from the client's prefill, or ignores it.
    check_format(&request.format, &content, &mut validator).or_else(|invalid| {
        let prefill = prefill(request).ok_or(invalid)?;
        let copying = validator.evaluating.spend_on_text(text_bytes(prefill));
        copying.map_err(|_| Invalid::TooCostlyToCheck)?;
        let texts: Vec<_> = prefill.texts().map(Text::decode).collect();
        check_format(
            &request.format,
            &(texts.join("\n") + &content),
            &mut validator,
        )
    })
}

/// The client's own start of the answer, if it is checked together with the output.
fn prefill(request: &Request) -> Option<&Message> {
    let last = request.messages.last()?;
    (last.role == Role::Assistant && request.format != OutputFormat::Text).then_some(last)
}

/// Each part counts the line break that joins it to the next.
fn text_bytes(message: &Message) -> usize {
    message.texts().map(|text| text.len() + 1).sum()
}

fn check_calls(
    request: &Request,
    calls: &mut [ToolCall],
    validator: &mut SchemaValidator,
) -> Result<(), Invalid> {
    // The calls of a strict tool are checked together, so that its schema is compiled once.
    let mut strict_calls = Vec::new();
    for call in calls {
        let position = called_tool(request, call).ok_or(Invalid::UnknownTool)?;
        let tool = &request.tools[position];
        let mended = arguments::mend(&call.arguments.decode(), tool.parameters.as_ref());
        if let Some(mended) = mended.map_err(|_| Invalid::MalformedArguments)? {
            call.arguments = Text::encode(&mended);
        }
        if let Some(schema) = tool.parameters.as_ref().filter(|_| tool.strict) {
            strict_calls.push((position, schema, call.arguments.decode()));
        }
    }
    strict_calls.sort_by_key(|&(position, ..)| position);
    for same_tool in strict_calls.chunk_by(|first, second| first.0 == second.0) {
        let arguments = same_tool.iter().map(|(.., arguments)| &**arguments);
        let checked = validator.validate(same_tool[0].1, arguments);
        checked.map_err(|mismatch| match mismatch {
            Mismatch::NotJson | Mismatch::OffSchema => Invalid::ArgumentsOffSchema,
            Mismatch::LimitReached => Invalid::TooCostlyToCheck,
        })?;
    }
    Ok(())
}

/// The position of the tool that `call` names, if `tool_choice` allows it.
fn called_tool(request: &Request, call: &ToolCall) -> Option<usize> {
    let name = call.name.decode();
    let position = request
        .tools
        .iter()
        .position(|tool| tool.name.decode() == name);
    position.filter(|_| request.allows_call_of(&call.name))
}

fn check_format(
    format: &OutputFormat,
    text: &str,
    validator: &mut SchemaValidator,
) -> Result<(), Invalid> {
    match format {
        OutputFormat::JsonObject if !json::is_object(text) => Err(Invalid::MalformedJson),
        OutputFormat::JsonSchema { schema, .. } => {
            validator
                .validate(schema, [text])
                .map_err(|mismatch| match mismatch {
                    Mismatch::NotJson => Invalid::MalformedJson,
                    Mismatch::OffSchema => Invalid::OutputOffSchema,
                    Mismatch::LimitReached => Invalid::TooCostlyToCheck,
                })
        }
        OutputFormat::JsonObject | OutputFormat::Text => Ok(()),
    }
}

/// The schemas that are enforced, each with its tool's position if it has one.
fn schemas(request: &Request) -> impl Iterator<Item = (Option<usize>, &RawJson)> {
    let strict = request
        .tools
        .iter()
        .enumerate()
        .filter(|(_, tool)| tool.strict);
    let tools = strict.filter_map(|(at, tool)| Some((Some(at), tool.parameters.as_ref()?)));
    let format = match &request.format {
        OutputFormat::JsonSchema { schema, .. } => Some((None, schema)),
        OutputFormat::Text | OutputFormat::JsonObject => None,
    };
    tools.chain(format)
}
