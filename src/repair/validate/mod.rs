//! Checks a finished turn against what the client asked for.

#[cfg(test)]
mod tests;

use serde::de::IgnoredAny;

use super::schema;
use crate::canonical::{
    Ending, Error, FinishReason, OutputFormat, Request, Role, ToolCall, ToolChoice,
};
use crate::json::{Escaped, RawJson, Text};

/// Output above this is parsed off the shard.
const QUICK_OUTPUT_BYTES_MAX: usize = 16 << 10;

/// Why output must be redone. It quotes none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the model called a tool that it was not offered")]
    UnknownTool,
    #[error("the model did not make the call that tool_choice requires")]
    MissingCall,
    #[error("the arguments of a tool call are not a JSON object")]
    MalformedArguments,
    #[error("the arguments of a tool call do not match the tool's schema")]
    ArgumentsOffSchema,
    #[error("the output is not the JSON that response_format asks for")]
    MalformedJson,
    #[error("the output does not match the schema in response_format")]
    OutputOffSchema,
}

/// Refuses, before any work is done, a schema that output could not be checked against.
pub fn check_schemas(request: &Request) -> Result<(), Error> {
    for (tool, json) in schemas(request) {
        schema::compiled(json).map_err(|problem| {
            let param = match tool {
                Some(position) => format!("tools[{position}].function.parameters"),
                None => request.names.format.to_owned(),
            };
            let message = format!("The JSON Schema in `{param}` {problem}.");
            Error::invalid(param, message)
        })?;
    }
    Ok(())
}

/// Whether [`check_schemas`] and [`validate`] could hold up a shard.
pub fn validation_is_slow(request: &Request, output_bytes: usize) -> bool {
    let is_parsed = request.offers_tools() || request.format != OutputFormat::Text;
    (is_parsed && output_bytes > QUICK_OUTPUT_BYTES_MAX)
        || schema::are_slow(schemas(request).map(|(_, json)| json))
}

/// Checks one choice, and drops the calls that `parallel_tool_calls: false` forbids.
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
    if !ending.calls.is_empty() {
        return ending
            .calls
            .iter()
            .try_for_each(|call| check_call(request, call));
    }
    if request.must_call() {
        return Err(Invalid::MissingCall);
    }
    if request.format == OutputFormat::Text {
        return Ok(());
    }
    let content = content.decode();
    // The output either goes on from the client's prefill, or ignores it.
    check_format(&request.format, &content).or_else(|invalid| {
        let last = request
            .messages
            .last()
            .filter(|it| it.role == Role::Assistant);
        let prefill = last.ok_or(invalid)?.texts().map(Text::decode);
        check_format(
            &request.format,
            &(prefill.collect::<Vec<_>>().join("\n") + &content),
        )
    })
}

pub(super) fn is_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn check_call(request: &Request, call: &ToolCall) -> Result<(), Invalid> {
    let name = call.name.decode();
    let is_allowed = match &request.tool_choice {
        ToolChoice::None => false,
        ToolChoice::Named(named) => named.decode() == name,
        ToolChoice::Auto | ToolChoice::Required => true,
    };
    let tool = request.tools.iter().find(|tool| tool.name.decode() == name);
    let tool = tool.filter(|_| is_allowed).ok_or(Invalid::UnknownTool)?;
    let arguments = call.arguments.decode();
    if !is_json_object(&arguments) {
        return Err(Invalid::MalformedArguments);
    }
    match &tool.parameters {
        Some(json) if tool.strict && schema::accepts(json, &arguments) != Some(true) => {
            Err(Invalid::ArgumentsOffSchema)
        }
        _ => Ok(()),
    }
}

fn check_format(format: &OutputFormat, text: &str) -> Result<(), Invalid> {
    match format {
        OutputFormat::JsonObject if !is_json_object(text) => Err(Invalid::MalformedJson),
        OutputFormat::JsonSchema { schema, .. } => match schema::accepts(schema, text) {
            Some(true) => Ok(()),
            Some(false) => Err(Invalid::OutputOffSchema),
            None => Err(Invalid::MalformedJson),
        },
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
