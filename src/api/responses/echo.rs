//! The fields in which a response object repeats its request.

use crate::api::refusal::DecodeError;
use crate::canonical::{OutputFormat, Request, Thinking, ToolChoice};
use crate::json::{Object, OneLine, Quoted, Raw, Text, Value, put};

/// Room for the keys and numbers.
const FIXED_BYTES_MAX: usize = 1000;

/// Each field is preceded by a comma. `tools` holds the rendered elements of that array.
pub fn render(body: Object, request: &Request, tools: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let string = |name| body.peek(name).and_then(|field| field.escaped().ok());
    let sampling = &request.sampling;
    let searches_max = request
        .search
        .as_ref()
        .and_then(|search| search.searches_max);
    let capacity = FIXED_BYTES_MAX + tools.len() + copied_bytes(body, request);
    body.budget().keep(capacity)?;
    let mut echo = Vec::with_capacity(capacity);
    let out = &mut echo;
    put!(out, r#","instructions":"#, string("instructions"));
    put!(out, r#","tools":["#, Raw(tools), r#"],"tool_choice":"#);
    tool_choice(body, request, out);
    put!(
        out,
        r#","parallel_tool_calls":"#,
        request.parallel_tool_calls
    );
    put!(out, r#","text":{"format":"#);
    format(&request.format, out);
    put!(out, r#"},"reasoning":"#);
    reasoning(body, request.thinking, out)?;
    put!(
        out,
        r#","temperature":"#,
        sampling.temperature.unwrap_or(1.0)
    );
    put!(out, r#","top_p":"#, sampling.top_p.unwrap_or(1.0));
    put!(
        out,
        r#","presence_penalty":"#,
        sampling.presence_penalty.unwrap_or(0.0)
    );
    put!(
        out,
        r#","frequency_penalty":"#,
        sampling.frequency_penalty.unwrap_or(0.0)
    );
    put!(out, r#","top_logprobs":"#, request.logprobs.unwrap_or(0));
    put!(out, r#","max_output_tokens":"#, request.max_tokens);
    put!(out, r#","max_tool_calls":"#, searches_max);
    put!(out, r#","prompt_cache_key":"#, request.cache_key);
    put!(out, r#","safety_identifier":"#, string("safety_identifier"));
    put!(out, r#","user":"#, string("user"));
    let metadata = body.peek("metadata").filter(|field| field.is_object());
    put!(
        out,
        r#","metadata":"#,
        OneLine(metadata.map_or(b"{}", Value::bytes))
    );
    put!(
        out,
        r#","previous_response_id":null,"store":false,"background":false"#
    );
    put!(out, r#","truncation":"disabled","service_tier":"default""#);
    Ok(echo)
}

/// The size of the client's own texts that [`render`] copies, apart from the tools.
fn copied_bytes(body: Object, request: &Request) -> usize {
    let as_written = [
        "instructions",
        "tool_choice",
        "safety_identifier",
        "user",
        "metadata",
    ];
    let as_written = as_written.into_iter().filter_map(|name| body.peek(name));
    as_written.map(|field| field.bytes().len()).sum::<usize>()
        + request.format.bytes()
        + request.cache_key.as_ref().map_or(0, Text::len)
}

fn tool_choice(body: Object, request: &Request, out: &mut Vec<u8>) {
    let must_search = request.search.as_ref().is_some_and(|search| search.forced);
    match (body.peek("tool_choice"), &request.tool_choice) {
        _ if must_search => put!(out, Quoted("required")),
        (Some(choice), _) if choice.is_object() => put!(out, OneLine(choice.bytes())),
        (_, ToolChoice::Required) => put!(out, Quoted("required")),
        (_, ToolChoice::None) => put!(out, Quoted("none")),
        _ => put!(out, Quoted("auto")),
    }
}

fn format(format: &OutputFormat, out: &mut Vec<u8>) {
    match format {
        OutputFormat::Text => put!(out, r#"{"type":"text"}"#),
        OutputFormat::JsonObject => put!(out, r#"{"type":"json_object"}"#),
        OutputFormat::JsonSchema {
            name,
            description,
            schema,
            strict,
        } => {
            put!(out, r#"{"type":"json_schema","name":"#, *name);
            put!(out, r#","description":"#, *description);
            put!(out, r#","schema":"#, OneLine(schema.as_bytes()));
            put!(out, r#","strict":"#, *strict, "}");
        }
    }
}

/// The whole trace is returned whichever `summary` is asked for.
fn reasoning(body: Object, thinking: Thinking, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    const SUMMARIES: [(&str, Option<&str>); 4] = [
        ("auto", Some("auto")),
        ("concise", Some("concise")),
        ("detailed", Some("detailed")),
        ("none", None),
    ];
    let summary = match body.optional("reasoning", Value::object)? {
        Some(reasoning) => reasoning.optional("summary", |field| field.keyword(&SUMMARIES))?,
        None => None,
    };
    let effort = match thinking {
        Thinking::Effort(effort) => Some(Quoted(effort.as_str())),
        Thinking::ModelDefault | Thinking::On => None,
    };
    put!(out, r#"{"effort":"#, effort);
    put!(out, r#","summary":"#, summary.flatten().map(Quoted), "}");
    Ok(())
}
