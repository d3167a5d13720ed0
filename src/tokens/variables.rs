//! The `messages` and `tools` that a chat template is given, within a bound on their size.

use minijinja::value::Serde;
use minijinja::{Error, ErrorKind, Value};
use serde_json::Value as Json;

use crate::canonical::{Message, Role, Tool, ToolCall, Turn, TurnRules};
use crate::json::{JsonSize, Text};

/// A key or a value can take a hundred times the bytes of its JSON, so their number is bounded.
const VALUES_MAX: usize = 250_000;
/// A message, a call or a tool counts as this many values, apart from its JSON.
const VALUES_PER_ITEM: usize = 4;
/// Templates indent JSON, so a value counts once more for each of these levels around it.
const LEVELS_PER_VALUE: usize = 16;

/// How a template reads a message's text.
#[derive(Clone, Copy)]
pub enum ContentForm {
    String,
    Parts,
}

/// How a template reads a call's arguments. DeepSeek's take the string, and fail on an object.
#[derive(Clone, Copy)]
pub enum ArgumentForm {
    Object,
    String,
}

pub struct Variables {
    content: ContentForm,
    arguments: ArgumentForm,
    values_left: usize,
}

impl Variables {
    pub fn new(content: ContentForm, arguments: ArgumentForm) -> Self {
        Self {
            content,
            arguments,
            values_left: VALUES_MAX,
        }
    }

    pub fn messages(&mut self, history: &[Message], rules: TurnRules) -> Result<Value, Error> {
        self.spend(history.len() * VALUES_PER_ITEM)?;
        let (mut messages, mut previous) = (Vec::new(), Role::System);
        for turn in rules.turns(history) {
            if let Some(filler) = rules.filler(previous, turn.role) {
                messages.push(self.turn(Turn::of(&filler))?);
            }
            messages.push(self.turn(turn)?);
            previous = turn.role;
        }
        Ok(messages.into())
    }

    pub fn tools(&mut self, tools: &[Tool]) -> Result<Value, Error> {
        list(tools.iter().map(|tool| self.tool(tool)))
    }

    fn turn(&mut self, turn: Turn) -> Result<Value, Error> {
        let text = Value::from(turn.plain_text());
        let content = match self.content {
            ContentForm::String => text,
            ContentForm::Parts => {
                vec![Value::from_pairs([("type", "text".into()), ("text", text)])].into()
            }
        };
        let mut fields = vec![("role", turn.role.as_str().into()), ("content", content)];
        let message = &turn.messages[0];
        for (name, text) in [
            ("name", &message.name),
            ("tool_call_id", &message.call_id),
            ("reasoning_content", &message.reasoning),
            ("reasoning", &message.reasoning),
            ("thinking", &message.reasoning),
        ] {
            fields.extend(text.as_ref().map(|text| (name, string(text))));
        }
        if !message.calls.is_empty() {
            fields.push((
                "tool_calls",
                list(message.calls.iter().map(|it| self.call(it)))?,
            ));
        }
        Ok(Value::from_pairs(fields))
    }

    fn call(&mut self, call: &ToolCall) -> Result<Value, Error> {
        self.spend(VALUES_PER_ITEM)?;
        let text = call.arguments.decode();
        let parsed = match self.arguments {
            ArgumentForm::Object => self.parse(&text)?,
            ArgumentForm::String => None,
        };
        let arguments = parsed.unwrap_or_else(|| Value::from(&*text));
        let function = Value::from_pairs([("name", string(&call.name)), ("arguments", arguments)]);
        Ok(Value::from_pairs([
            ("type", "function".into()),
            ("function", function),
            ("id", string(&call.id)),
        ]))
    }

    fn tool(&mut self, tool: &Tool) -> Result<Value, Error> {
        self.spend(VALUES_PER_ITEM)?;
        let schema = tool.parameters.as_ref();
        let schema = schema.and_then(|json| str::from_utf8(json.as_bytes()).ok());
        let parameters = self.parse(schema.unwrap_or(r#"{"type":"object","properties":{}}"#))?;
        let function = Value::from_pairs([
            ("name", string(&tool.name)),
            (
                "description",
                tool.description.as_ref().map_or("".into(), string),
            ),
            ("parameters", parameters.into()),
        ]);
        Ok(Value::from_pairs([
            ("type", "function".into()),
            ("function", function),
        ]))
    }

    /// `None` means that the text is not JSON.
    fn parse(&mut self, text: &str) -> Result<Option<Value>, Error> {
        let JsonSize { values, levels } = JsonSize::of(text);
        self.spend(values.saturating_mul(1 + levels / LEVELS_PER_VALUE))?;
        let json = serde_json::from_str::<Json>(text).ok();
        Ok(json.map(|json| Serde(&json).into()))
    }

    fn spend(&mut self, values: usize) -> Result<(), Error> {
        let left = self.values_left.checked_sub(values);
        self.values_left = left.ok_or(ErrorKind::OutOfFuel)?;
        Ok(())
    }
}

fn string(text: &Text) -> Value {
    Value::from(&*text.decode())
}

fn list(items: impl Iterator<Item = Result<Value, Error>>) -> Result<Value, Error> {
    items.collect::<Result<Vec<_>, _>>().map(Value::from)
}
