//! Reads a chat request.

use std::collections::HashSet;

use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::history::{self, History};
use crate::api::shared::{constraint, content, custom_tool, options, passed_fields, search, tools};
use crate::canonical::{
    Conventions, FieldNames, InertFields, Message, OutputFormat, Request, Role, SearchOptions,
    ToolCall,
};
use crate::json::{Object, Text, Value};

const CHOICES_MAX: i64 = 128;

const FIELD_NAMES: FieldNames = FieldNames {
    messages: "messages",
    cap: "max_tokens",
    effort: "reasoning_effort",
    format: "response_format",
    image: "image_url",
    tools: "tools",
    tool_parameters: "function.parameters",
    zero_retention: "provider.zdr",
};

const UNSUPPORTED: &[(&str, &str)] = &[
    ("functions", "send them as `tools`"),
    ("audio", "replies are text only"),
];

pub fn read(body: Object) -> Result<Request, DecodeError> {
    let mut request = options::request(body)?;
    request.names = &FIELD_NAMES;
    options::refuse(body, UNSUPPORTED)?;
    check_modalities(body)?;
    request.messages = messages(body.required("messages")?)?;

    let old_cap = body.optional("max_tokens", Value::limit)?;
    request.max_tokens = (body.optional("max_completion_tokens", Value::limit)?).or(old_cap);
    let choices = body.optional("n", |field| field.integer(1..=CHOICES_MAX))?;
    request.choices = choices.unwrap_or(1) as u32;
    request.logprobs = logprobs(body)?;
    let format = body.optional("response_format", options::output_format)?;
    request.format = format.unwrap_or(OutputFormat::Text);

    constraint::read(body, &mut request)?;
    passed_fields::read_known(body, &mut request)?;
    read_tools(body, &mut request)?;
    // OpenAI's SDKs parse a strict tool's arguments as soon as the next call begins.
    let has_strict_tool = request.tools.iter().any(|tool| tool.strict);
    (request.conventions).set(Conventions::ONE_OPEN_CALL, has_strict_tool);
    request.search = search(body, &mut request.inert)?;
    if let Some(choice) = body.get("tool_choice") {
        tools::choose(&mut request, choice, |reference| {
            tools::name(tools::function_fields(reference)?.required("name")?).map(Some)
        })?;
    }
    if request.search.is_some() && request.choices > 1 {
        return Err(DecodeError::invalid("n", "`n` must be 1 with web search."));
    }
    Ok(request)
}

/// Whether a stream's usage comes in a chunk of its own, which has no choices.
pub fn wants_usage_chunk(body: Object) -> Result<bool, DecodeError> {
    let Some(options) = body.optional("stream_options", Value::object)? else {
        return Ok(false);
    };
    Ok(options.optional("include_usage", Value::boolean)? == Some(true))
}

fn check_modalities(body: Object) -> Result<(), DecodeError> {
    for modality in body.elements("modalities")? {
        if modality.string()? != "text" {
            let field = body.required("modalities")?;
            return Err(field.unsupported("can only be `text`"));
        }
    }
    Ok(())
}

fn logprobs(body: Object) -> Result<Option<u32>, DecodeError> {
    let is_wanted = body.optional("logprobs", Value::boolean)? == Some(true);
    match options::top_logprobs(body)? {
        1.. if !is_wanted => Err(body
            .required("top_logprobs")?
            .invalid("needs `logprobs: true`")),
        alternatives => Ok(is_wanted.then_some(alternatives)),
    }
}

fn messages(field: Value) -> Result<Vec<Message>, DecodeError> {
    let mut history = History::new(field.budget());
    for element in field.array()? {
        history.push(message(element.object()?)?)?;
    }
    history.finish(field)
}

fn message(fields: Object) -> Result<Message, DecodeError> {
    let role = content::role(fields.required("role")?)?;
    let mut message = content::message(role, fields.get("content"))?;
    message.name = non_empty(fields, "name")?;
    match role {
        Role::Assistant => add_assistant_fields(&mut message, fields)?,
        Role::Tool => message.call_id = non_empty(fields, "tool_call_id")?,
        Role::System | Role::User => {}
    }
    Ok(message)
}

fn add_assistant_fields(message: &mut Message, fields: Object) -> Result<(), DecodeError> {
    fields.skip(&["annotations"]);
    let mirror = non_empty(fields, "reasoning")?;
    let trace = non_empty(fields, "reasoning_content")?.or(mirror);
    message.reasoning = trace.or(message.reasoning.take());
    if let Some(refusal) = non_empty(fields, "refusal")? {
        content::add_text(message, refusal, fields.budget())?;
    }
    for call in fields
        .elements("tool_calls")?
        .chain(fields.get("function_call"))
    {
        let call = call.object()?;
        call.skip(&["type", "index"]);
        let function = tools::function_fields(call)?;
        fields.budget().make_room(&mut message.calls, 1)?;
        message.calls.push(ToolCall {
            id: non_empty(call, "id")?.unwrap_or_default(),
            name: function.required("name")?.text()?,
            arguments: match function.peek("input") {
                Some(_) => custom_tool::arguments(function)?,
                None => history::arguments(function.get("arguments"))?,
            },
        });
    }
    Ok(())
}

/// A string that is neither absent nor empty.
fn non_empty(fields: Object, name: &str) -> Result<Option<Text>, DecodeError> {
    let text = fields.optional(name, Value::text)?;
    Ok(text.filter(|text| !text.is_empty()))
}

/// A custom tool is held, since its input is taken out of arguments that have to be whole for that.
fn read_tools(body: Object, request: &mut Request) -> Result<(), DecodeError> {
    let mut names = HashSet::new();
    for element in body.elements("tools")? {
        let fields = element.object()?;
        let tool = match fields.optional("type", Value::string)?.as_deref() {
            None | Some("function") => tools::function(fields)?,
            Some("custom") => {
                let tool = custom_tool::function(fields)?;
                body.budget().make_room(&mut request.held_tools, 1)?;
                request.held_tools.push(tool.name.clone());
                tool
            }
            Some(_) => {
                let problem = "must be `function` or `custom` in chat";
                return Err(fields.required("type")?.unsupported(problem));
            }
        };
        body.budget().keep(tools::SET_ENTRY_BYTES)?;
        body.budget().make_room(&mut request.tools, 1)?;
        if !names.insert(tool.name.clone()) {
            return Err(tools::repeated_name(element));
        }
        if names.len() > tools::TOOLS_MAX {
            return Err(tools::too_many());
        }
        request.tools.push(tool);
    }
    Ok(())
}

/// OpenAI's `web_search_options`, or OpenRouter's `web` plugin.
fn search(body: Object, inert: &mut InertFields) -> Result<Option<SearchOptions>, DecodeError> {
    let mut search = body.optional("web_search_options", |field| {
        search::options(field.object()?, "web_search_options")
    })?;
    for plugin in body.elements("plugins")? {
        let plugin = plugin.object()?;
        let is_web = plugin.optional("id", Value::string)?.as_deref() == Some("web");
        if !is_web || plugin.optional("enabled", Value::boolean)? == Some(false) {
            plugin.close();
            inert.add("plugins");
            continue;
        }
        let search = search.get_or_insert_with(|| SearchOptions {
            field: "plugins",
            ..SearchOptions::default()
        });
        search.results_max = (plugin.optional("max_results", Value::limit)?).or(search.results_max);
        if let Some(domains) = plugin.optional("include_domains", search::domains)? {
            search.allowed_domains = domains;
        }
    }
    Ok(search)
}
