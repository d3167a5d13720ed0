//! Reads a Responses request.

use super::declared_tools::{ClientTools, DeclaredTools};
use super::{echo, input};
use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::{constraint, options, passed_fields, tools};
use crate::canonical::{ErrorCode, FieldNames, Request};
use crate::json::{Object, Value};

const FIELD_NAMES: FieldNames = FieldNames {
    messages: "input",
    cap: "max_output_tokens",
    effort: "reasoning.effort",
    format: "text.format",
    image: "image_url",
    tools: "tools",
    tool_parameters: "parameters",
    zero_retention: "provider.zdr",
};

const UNSUPPORTED: &[(&str, &str)] = &[
    ("conversation", "send the whole conversation in `input`"),
    ("prompt", "send the text as `instructions` and `input`"),
    ("background", "use `stream: true` for a long response"),
    ("messages", "send them as `input`"),
    ("max_tokens", "use `max_output_tokens`"),
    ("max_completion_tokens", "use `max_output_tokens`"),
    ("response_format", "use `text.format`"),
];

/// What the reply needs to know of the request.
pub struct ReplySettings {
    pub stream: bool,
    /// The response object's fields that repeat the request, rendered.
    pub echo: Vec<u8>,
    pub client_tools: ClientTools,
    pub includes_sources: bool,
}

impl ReplySettings {
    /// The most that one write repeats of the request. A stream starts with two response objects.
    pub fn repeated_bytes(&self) -> usize {
        const OWN_FIELDS_BYTES: usize = 512;
        (self.echo.len() + OWN_FIELDS_BYTES) * if self.stream { 2 } else { 1 }
    }
}

pub fn read(body: Object) -> Result<(Request, ReplySettings), DecodeError> {
    let mut request = options::request(body)?;
    request.names = &FIELD_NAMES;
    check_stateless(body)?;
    options::refuse(body, UNSUPPORTED)?;
    if let Some(choices) = body.get("n")
        && choices.limit()? > 1
    {
        return Err(choices.unsupported("must be 1 here; chat completions can give several"));
    }

    let mut declared = DeclaredTools::read(body, &mut request)?;
    input::read_format(body, &mut request)?;
    input::read(body, &declared, &mut request)?;
    if let Some(choice) = body.get("tool_choice") {
        declared.check_choice(choice, &request)?;
        tools::choose(&mut request, choice, |tool| declared.referred_to(tool))?;
    }
    if let Some(search) = &mut request.search {
        search.searches_max = body.optional("max_tool_calls", Value::limit)?;
    }

    request.max_tokens = body.optional("max_output_tokens", Value::limit)?;
    constraint::read(body, &mut request)?;
    passed_fields::read_known(body, &mut request)?;
    if body
        .peek("truncation")
        .is_some_and(|mode| mode.bytes() == br#""disabled""#)
    {
        body.skip(&["truncation"]);
    }
    let alternatives = options::top_logprobs(body)?;
    request.logprobs = (alternatives > 0).then_some(alternatives);
    let mut includes_sources = false;
    for extra in body.elements("include")? {
        match &*extra.string()? {
            "web_search_call.action.sources" => includes_sources = true,
            "message.output_text.logprobs" => request.logprobs = Some(alternatives),
            _ => request.inert.add("include"),
        }
    }

    let settings = ReplySettings {
        stream: request.stream,
        echo: echo::render(body, &request, &declared.echo)?,
        client_tools: std::mem::take(&mut declared.client_tools),
        includes_sources,
    };
    body.budget().keep(settings.repeated_bytes())?;
    Ok((request, settings))
}

fn check_stateless(body: Object) -> Result<(), DecodeError> {
    if let Some(store) = body.get("store")
        && store.boolean()?
    {
        let advice = "cannot be true, since no response is kept; send `store: false` or leave it \
            out, with the whole conversation in `input`";
        return Err(store.refuse(ErrorCode::StoreNotSupported, advice));
    }
    if let Some(previous) = body.get("previous_response_id")
        && !previous.escaped()?.is_empty()
    {
        let advice = "is not supported, since no response is kept; send the earlier input and \
            output items in `input`";
        return Err(previous.refuse(ErrorCode::PreviousResponseIdNotSupported, advice));
    }
    Ok(())
}
