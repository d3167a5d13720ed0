//! Reads `instructions` and `input` into messages.

use super::declared_tools::DeclaredTools;
use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::custom_tool;
use crate::api::shared::history::{self, History};
use crate::api::shared::{content, options, thinking};
use crate::canonical::{ErrorCode, Message, Request, Role, ToolCall};
use crate::json::{Object, Text, Value};

/// Items that only the service which made them could read or act on.
const OPAQUE_ITEMS: [&str; 14] = [
    "code_interpreter_call",
    "compaction",
    "compaction_summary",
    "compaction_trigger",
    "context_compaction",
    "current_time_reminder",
    "file_search_call",
    "image_generation_call",
    "mcp_approval_request",
    "mcp_approval_response",
    "mcp_call",
    "mcp_list_tools",
    "other",
    "reasoning_deadline",
];

/// Gives the request its messages. An item may also change the options that were read before.
pub fn read(
    body: Object,
    declared: &DeclaredTools,
    request: &mut Request,
) -> Result<(), DecodeError> {
    let mut history = History::new(body.budget());
    let instructions = body.optional("instructions", Value::text)?;
    if let Some(instructions) = instructions.filter(|text| !text.is_empty()) {
        history.push(Message::text(Role::System, instructions))?;
    }
    let input = body.required("input")?;
    if input.is_string() {
        history.push(content::message(Role::User, Some(input))?)?;
    } else if input.is_array() {
        for element in input.array()? {
            if let Some(message) = item(element.object()?, declared, request)? {
                history.push(message)?;
            }
        }
    } else {
        return Err(input.invalid("must be a string or an array of items"));
    }
    request.messages = history.finish(input)?;
    Ok(())
}

fn item(
    item: Object,
    declared: &DeclaredTools,
    request: &mut Request,
) -> Result<Option<Message>, DecodeError> {
    item.skip(&["id", "status", "phase"]);
    let is_bare_id = item.peek("role").is_none() && item.peek("id").is_some();
    let implied = if is_bare_id {
        "item_reference"
    } else {
        "message"
    };
    let kind = item.optional("type", Value::string)?;
    Ok(Some(match kind.as_deref().unwrap_or(implied) {
        "message" => content::message(content::role(item.required("role")?)?, item.get("content"))?,
        "reasoning" => Message {
            reasoning: trace(item)?,
            ..Message::new(Role::Assistant, Vec::new())
        },
        "agent_message" => agent_message(item)?,
        "function_call" => {
            let arguments = history::arguments(item.get("arguments"))?;
            call(item, declared.engine_name(item)?, arguments)?
        }
        "custom_tool_call" => {
            let arguments = custom_tool::arguments(item)?;
            call(item, declared.engine_name(item)?, arguments)?
        }
        "local_shell_call" => built_in_call(item, "local_shell", "action")?,
        "shell_call" => built_in_call(item, "shell", "action")?,
        "apply_patch_call" => built_in_call(item, "apply_patch", "operation")?,
        "function_call_output"
        | "custom_tool_call_output"
        | "local_shell_call_output"
        | "shell_call_output"
        | "apply_patch_call_output" => Message {
            call_id: item.optional("call_id", Value::text)?,
            ..content::message(Role::Tool, item.get("output"))?
        },
        // A replayed search has no results to show, and the tools in the others are already read.
        "web_search_call" | "tool_search_call" | "tool_search_output" | "additional_tools" => {
            item.close();
            return Ok(None);
        }
        "configuration_update" => return update_options(item, request).map(|()| None),
        kind if OPAQUE_ITEMS.contains(&kind) => {
            item.close();
            request.inert.add(kind);
            return Ok(None);
        }
        "item_reference" => {
            let advice = "is an `item_reference`, but no item is kept; send the item itself (with \
                the Vercel AI SDK, set the provider option `store: false`)";
            return Err(item
                .value()
                .refuse(ErrorCode::ItemReferenceNotSupported, advice));
        }
        _ => {
            let problem = "must be a message, reasoning, a tool call, or its output";
            return Err(item.value().unsupported(problem));
        }
    }))
}

/// The whole trace if it was replayed, or else its summary.
fn trace(item: Object) -> Result<Option<Text>, DecodeError> {
    let text_of = |name| -> Result<_, DecodeError> {
        let mut texts = Vec::new();
        for part in item.elements(name)? {
            let part = part.object()?;
            part.skip(&["type"]);
            item.budget().make_room(&mut texts, 1)?;
            texts.extend(part.optional("text", Value::text)?);
        }
        Ok(content::joined(texts.iter(), r"\n\n", item.budget())?)
    };
    let summary = text_of("summary")?;
    Ok(text_of("content")?.or(summary))
}

/// What another agent wrote. Only OpenAI encrypts its parts, so here they are plain text.
fn agent_message(item: Object) -> Result<Message, DecodeError> {
    item.skip(&["author", "recipient"]);
    let mut message = Message::new(Role::User, []);
    for part in item.elements("content")? {
        let part = part.object()?;
        part.skip(&["type"]);
        let text = part.get("encrypted_content");
        let text = text.map_or_else(|| part.required("text"), Ok)?;
        content::add_text(&mut message, text.text()?, item.budget())?;
    }
    Ok(message)
}

fn update_options(item: Object, request: &mut Request) -> Result<(), DecodeError> {
    if item.peek("reasoning").is_some() {
        request.thinking = thinking::read(item)?;
    }
    read_format(item, request)
}

/// Reads `text.format`, from the body or from an item.
pub fn read_format(fields: Object, request: &mut Request) -> Result<(), DecodeError> {
    if let Some(text) = fields.optional("text", Value::object)?
        && let Some(format) = text.optional("format", options::output_format)?
    {
        request.format = format;
    }
    Ok(())
}

/// A call to one of OpenAI's own tools is shown as a call to a function of that name.
fn built_in_call(item: Object, name: &'static str, field: &str) -> Result<Message, DecodeError> {
    call(
        item,
        Text::from_static(name),
        history::arguments(item.get(field))?,
    )
}

fn call(item: Object, name: Text, arguments: Text) -> Result<Message, DecodeError> {
    item.budget().keep(size_of::<ToolCall>())?;
    let call = ToolCall {
        id: item.optional("call_id", Value::text)?.unwrap_or_default(),
        name,
        arguments,
    };
    Ok(Message {
        calls: vec![call],
        ..Message::new(Role::Assistant, Vec::new())
    })
}
