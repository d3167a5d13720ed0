//! Reads `system` and `messages`. Nothing is moved, so that each turn's prompt extends the last.

use super::blocks::SNIPPET_PREFIX;
use super::content::{ContentReader, IfUnreadable, InputBlock, blocks};
use super::tool_set::ToolSet;
use crate::api::refusal::DecodeError;
use crate::api::shared::content::{add_text, joined};
use crate::api::shared::history::{self, History};
use crate::api::shared::{thinking, tools};
use crate::canonical::{Message, Request, Role, ToolCall};
use crate::json::{Object, Text, Value};

/// Claude Code begins its system prompt with such a line, which differs between conversations.
const ATTRIBUTION: &[u8] = b"x-anthropic-billing-header:";

/// Gives the request its messages, and tells `tools` which of them the conversation has loaded.
pub fn read(body: Object, tools: &mut ToolSet, request: &mut Request) -> Result<(), DecodeError> {
    let field = body.required("messages")?;
    let mut last_user = 0;
    for (position, element) in field.array()?.enumerate() {
        if role(element.object()?)? == Role::User {
            last_user = position;
        }
    }
    let mut reader = ConversationReader {
        history: History::new(body.budget()),
        tools,
        request,
    };
    reader.add_system(body, "system", true)?;
    for (position, element) in field.array()?.enumerate() {
        let (fields, is_latest) = (element.object()?, position >= last_user);
        match role(fields)? {
            Role::Assistant => reader.add_assistant(fields)?,
            Role::System => reader.add_later_system(fields, is_latest)?,
            Role::User | Role::Tool => reader.add_user(fields, is_latest)?,
        }
    }
    request.messages = reader.history.finish(field)?;
    Ok(())
}

fn role(message: Object) -> Result<Role, DecodeError> {
    let roles = [Role::User, Role::Assistant, Role::System].map(|role| (role.as_str(), role));
    Ok(message.required("role")?.keyword(&roles)?)
}

struct ConversationReader<'a, 'b> {
    history: History<'a>,
    tools: &'b mut ToolSet,
    request: &'b mut Request,
}

impl ConversationReader<'_, '_> {
    fn add_later_system(&mut self, fields: Object, is_latest: bool) -> Result<(), DecodeError> {
        if let Some(config) = fields.optional("output_config", Value::object)? {
            thinking::apply_effort(&mut self.request.thinking, config)?;
        }
        let expires = fields.optional("clear_at", |field| {
            field.keyword(&[("never", false), ("next_user_message", true)])
        })?;
        self.add_system(fields, "content", is_latest || expires != Some(true))
    }

    fn add_system(
        &mut self,
        parent: Object,
        name: &str,
        is_shown: bool,
    ) -> Result<(), DecodeError> {
        let mut message = Message::new(Role::System, []);
        for block in blocks(parent.get(name))? {
            match block? {
                InputBlock::Text(text) => {
                    add_text(&mut message, without_attribution(text), parent.budget())?;
                }
                InputBlock::Other(kind, fields) => match &*kind {
                    "tool_addition" => self.tools.add(fields, self.request)?,
                    "tool_removal" => self.tools.remove(fields)?,
                    _ => self.ignore(&kind, fields),
                },
            }
        }
        if is_shown && !message.content.is_empty() {
            self.history.push(message)?;
        }
        Ok(())
    }

    /// Templates want a call's result right after the call, so the user's own words come last.
    fn add_user(&mut self, fields: Object, is_latest: bool) -> Result<(), DecodeError> {
        let mut message = Message::new(Role::User, []);
        let mut has_results = false;
        let mut own = ContentReader {
            message: &mut message,
            if_unreadable: match is_latest {
                true => IfUnreadable::Refuse,
                false => IfUnreadable::LeaveNote,
            },
        };
        for block in blocks(fields.get("content"))? {
            match block? {
                InputBlock::Other(kind, result) if kind == "tool_result" => {
                    self.add_tool_result(result)?;
                    // Claude Code puts a PDF that a tool has read after the tool's result.
                    (has_results, own.if_unreadable) = (true, IfUnreadable::LeaveNote);
                }
                block => own.add(block, fields)?,
            }
        }
        if !has_results || !message.content.is_empty() {
            self.history.push(message)?;
        }
        Ok(())
    }

    fn add_tool_result(&mut self, result: Object) -> Result<(), DecodeError> {
        let mut message = answer_to(result)?;
        if result.optional("is_error", Value::boolean)? == Some(true) {
            add_text(&mut message, Text::from_static("Error:"), result.budget())?;
        }
        let mut reader = ContentReader {
            message: &mut message,
            if_unreadable: IfUnreadable::LeaveNote,
        };
        for block in blocks(result.get("content"))? {
            let block = match block? {
                InputBlock::Other(kind, reference) if kind == "tool_reference" => {
                    let name = tools::name(reference.required("tool_name")?)?;
                    self.tools.load(&name);
                    let pieces = [Text::from_static("You can now call the tool"), name];
                    let note = joined(pieces.iter(), " ", result.budget())?;
                    InputBlock::Text(note.unwrap_or_default())
                }
                block => block,
            };
            reader.add(block, result)?;
        }
        Ok(self.history.push(message)?)
    }

    /// Each block is a piece of its own, and the history joins those of one turn.
    fn add_assistant(&mut self, fields: Object) -> Result<(), DecodeError> {
        for block in blocks(fields.get("content"))? {
            let mut piece = Message::new(Role::Assistant, []);
            match block? {
                InputBlock::Text(text) => add_text(&mut piece, text, fields.budget())?,
                InputBlock::Other(kind, block) => match &*kind {
                    "thinking" => {
                        block.skip(&["signature"]);
                        piece.reasoning = block.optional("thinking", Value::text)?;
                    }
                    "tool_use" => piece.calls = vec![self.call(block)?],
                    "server_tool_use" if is_search(block) => piece.calls = vec![self.call(block)?],
                    "web_search_tool_result" => piece = search_result(block)?,
                    _ => {
                        self.ignore(&kind, block);
                        continue;
                    }
                },
            }
            self.history.push(piece)?;
        }
        Ok(())
    }

    fn call(&mut self, block: Object) -> Result<ToolCall, DecodeError> {
        block.skip(&["caller"]);
        block.budget().keep(size_of::<ToolCall>())?;
        let name = tools::name(block.required("name")?)?;
        self.tools.load(&name);
        Ok(ToolCall {
            id: block.optional("id", Value::text)?.unwrap_or_default(),
            name,
            arguments: history::arguments(block.get("input"))?,
        })
    }

    fn ignore(&mut self, kind: &str, block: Object) {
        block.close();
        self.request.inert.add(kind);
    }
}

fn without_attribution(text: Text) -> Text {
    if !text.as_bytes().starts_with(ATTRIBUTION) {
        return text;
    }
    let mut line_bytes = 0;
    for (character, width) in text.escaped().chars() {
        line_bytes += width;
        if character == '\n' {
            break;
        }
    }
    Text::trusted(text.span().slice(line_bytes..))
}

fn is_search(call: Object) -> bool {
    (call.peek("name")).is_some_and(|name| name.bytes() == br#""web_search""#)
}

/// An empty result of the call that `block` answers.
fn answer_to(block: Object) -> Result<Message, DecodeError> {
    Ok(Message {
        call_id: block.optional("tool_use_id", Value::text)?,
        ..Message::new(Role::Tool, [])
    })
}

/// The results of an earlier search, in the form in which the model first read them.
fn search_result(block: Object) -> Result<Message, DecodeError> {
    block.close();
    let (mut message, budget) = (answer_to(block)?, block.budget());
    if !block.get("content").is_some_and(Value::is_array) {
        add_text(
            &mut message,
            Text::from_static("The search failed."),
            budget,
        )?;
        return Ok(message);
    }
    for hit in block.elements("content")? {
        let hit = hit.object()?;
        let text = |name| {
            hit.optional(name, Value::text)
                .map(Option::unwrap_or_default)
        };
        // Another server's content is really encrypted.
        let content = text("encrypted_content")?;
        let snippet = match content.as_bytes().starts_with(SNIPPET_PREFIX.as_bytes()) {
            true => Text::trusted(content.span().slice(SNIPPET_PREFIX.len()..)),
            false => Text::default(),
        };
        let pieces = [
            Text::from_static(if message.content.is_empty() {
                ""
            } else {
                r"\n"
            }),
            Text::from_static("Title: "),
            text("title")?,
            Text::from_static(r"\nURL: "),
            text("url")?,
            Text::from_static(r"\n"),
            snippet,
        ];
        let entry = joined(pieces.iter(), "", budget)?;
        add_text(&mut message, entry.unwrap_or_default(), budget)?;
    }
    Ok(message)
}
