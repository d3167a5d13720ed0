//! Reads a Messages request.

use super::conversation;
use super::encoder::ReplyOptions;
use super::tool_set::ToolSet;
use crate::api::refusal::DecodeError;
use crate::api::shared::{options, thinking};
use crate::canonical::{Conventions, FieldNames, OutputFormat, Request};
use crate::json::{Object, Value};

pub const FIELD_NAMES: FieldNames = FieldNames {
    messages: "messages",
    cap: "max_tokens",
    effort: "output_config.effort",
    format: "output_config.format",
    image: "image",
    tools: "tools",
    tool_parameters: "input_schema",
    zero_retention: "provider.zdr",
};

const CONVENTIONS: Conventions = Conventions::NAMES_STOP
    .union(Conventions::NOTES_OLD_IMAGES)
    .union(Conventions::NOTES_MISSING_SEARCH)
    .union(Conventions::ONE_OPEN_CALL)
    .union(Conventions::IDLE_LIMIT);

const UNSUPPORTED: &[(&str, &str)] = &[
    ("mcp_servers", "send the servers' tools as `tools`"),
    ("container", "the gateway runs no code"),
];

pub fn read(body: Object) -> Result<(Request, ReplyOptions), DecodeError> {
    let mut request = options::request(body)?;
    (request.names, request.conventions) = (&FIELD_NAMES, CONVENTIONS);
    options::refuse(body, UNSUPPORTED)?;
    if let Some(stops) = body.optional("stop_sequences", options::stop)? {
        request.stop = stops;
    }
    let cap = body.optional("max_tokens", |field| field.integer(0..=i64::MAX))?;
    // Engines write at least one token.
    request.max_tokens = cap.map(|cap| u32::try_from(cap).unwrap_or(u32::MAX).max(1));

    // `output_format` is where the format stood while it was a beta.
    let mut format = body.optional("output_format", options::output_format)?;
    if let Some(config) = body.optional("output_config", Value::object)? {
        thinking::apply_effort(&mut request.thinking, config)?;
        format = (config.optional("format", options::output_format)?).or(format);
    }
    request.format = format.unwrap_or(OutputFormat::Text);

    let mut tools = ToolSet::read(body, &mut request)?;
    conversation::read(body, &mut tools, &mut request)?;
    tools.offer(body.get("tool_choice"), &mut request)?;

    let options = ReplyOptions {
        only_warms_cache: cap == Some(0),
        forces_search: request.search.as_ref().is_some_and(|it| it.forced),
    };
    Ok((request, options))
}
