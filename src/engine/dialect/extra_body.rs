//! Fields that a provider's preset or the operator adds to every request to a route.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::canonical::PassedField;

/// The gateway decides these, and relies on their values when it reads and charges a reply.
const OWN_FIELDS: [&str; 27] = [
    "add_generation_prompt",
    "cache_salt",
    "continue_final_message",
    "ebnf",
    "echo",
    "grammar",
    "logprobs",
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "model",
    "n",
    "parallel_tool_calls",
    "prompt_cache_isolation_key",
    "reasoning",
    "reasoning_effort",
    "regex",
    "response_format",
    "stop",
    "stream",
    "stream_options",
    "structured_outputs",
    "thinking",
    "timings_per_token",
    "tool_choice",
    "tools",
    "top_logprobs",
];
const TEMPLATE_VARIABLES: &str = "chat_template_kwargs";

/// Its names, and those of its template variables, need no escaping.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct ExtraBody {
    pub(in crate::engine) fields: Map<String, Value>,
    pub(in crate::engine) template_variables: Map<String, Value>,
}

impl TryFrom<Map<String, Value>> for ExtraBody {
    type Error = String;

    fn try_from(mut fields: Map<String, Value>) -> Result<Self, String> {
        let template_variables = match fields.shift_remove(TEMPLATE_VARIABLES) {
            Some(Value::Object(variables)) => variables,
            Some(_) => return Err(format!("`{TEMPLATE_VARIABLES}` must be a table")),
            None => Map::new(),
        };
        fields.keys().try_for_each(|name| check_field_name(name))?;
        (template_variables.keys()).try_for_each(|name| check_spelling(name))?;
        Ok(Self {
            fields,
            template_variables,
        })
    }
}

impl ExtraBody {
    pub(super) fn of(name: &str, value: Value) -> Self {
        Self {
            fields: Map::from_iter([(name.to_owned(), value)]),
            template_variables: Map::new(),
        }
    }

    /// Adds the other's fields, which win. A table that both have gets the members of both.
    pub fn extend(&mut self, other: &Self) {
        for (name, value) in other.fields.clone() {
            match (self.fields.entry(name).or_insert(Value::Null), value) {
                (Value::Object(own), Value::Object(members)) => own.extend(members),
                (own, value) => *own = value,
            }
        }
        (self.template_variables).extend(other.template_variables.clone());
    }
}

/// Says why the operator cannot add a field of this name to a request.
pub fn check_field_name(name: &str) -> Result<(), String> {
    if OWN_FIELDS.contains(&name) {
        return Err(format!("keln writes `{name}` itself; remove it"));
    }
    check_spelling(name)
}

fn check_spelling(name: &str) -> Result<(), String> {
    let advice = "a field's name has only letters, digits, `_` and `-`";
    (PassedField::is_plain_name(name).then_some(())).ok_or_else(|| advice.into())
}
