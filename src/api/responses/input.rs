//! Reads `instructions` and `input` into messages.

use super::declared_tools::{CUSTOM_ARGUMENT, DeclaredTools};
use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::content;
use crate::api::shared::history::{self, History};
use crate::canonical::{ErrorCode, Message, Role, ToolCall};
use crate::json::{Object, Text, Value};

pub fn read(body: Object, declared: &DeclaredTools) -> Result<Vec<Message>, DecodeError> {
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
            if let Some(message) = item(element.object()?, declared)? {
                history.push(message)?;
            }
        }
    } else {
        return Err(input.invalid("must be a string or an array of items"));
    }
    history.finish(input)
}

fn item(item: Object, declared: &DeclaredTools) -> Result<Option<Message>, DecodeError> {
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
        "function_call" => call(item, declared, history::arguments(item.get("arguments"))?)?,
        "custom_tool_call" => {
            let input = item.optional("input", Value::escaped)?.unwrap_or_default();
            item.budget().before_rewriting(input.len())?;
            let arguments = history::one_argument(CUSTOM_ARGUMENT, &input.decode());
            call(item, declared, arguments)?
        }
        "function_call_output" | "custom_tool_call_output" => Message {
            call_id: item.optional("call_id", Value::text)?,
            ..content::message(Role::Tool, item.get("output"))?
        },
        // A replayed search has no results to show, and the tools in the others are already read.
        "web_search_call" | "tool_search_call" | "tool_search_output" | "additional_tools" => {
            item.close();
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
            let problem = "must be a message, reasoning, a function or custom call, or its output";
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

fn call(item: Object, declared: &DeclaredTools, arguments: Text) -> Result<Message, DecodeError> {
    item.budget().keep(size_of::<ToolCall>())?;
    let call = ToolCall {
        id: item.optional("call_id", Value::text)?.unwrap_or_default(),
        name: declared.engine_name(item)?,
        arguments,
    };
    Ok(Message {
        calls: vec![call],
        ..Message::new(Role::Assistant, Vec::new())
    })
}
