//! Function tools, and the choice among them.

use std::collections::HashSet;

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Request, Tool, ToolChoice};
use crate::json::{Object, Text, Value};

pub const TOOLS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 256;
/// What one name takes in a hash set, while the set grows.
pub const SET_ENTRY_BYTES: usize = 4 * size_of::<Text>();

/// Chat nests a tool's fields under `function` or `custom`, and Responses puts them beside `type`.
pub fn function_fields(tool: Object) -> Result<Object, DecodeError> {
    let nested = tool.get("function").or_else(|| tool.get("custom"));
    Ok(nested.map(Value::object).transpose()?.unwrap_or(tool))
}

pub fn function(tool: Object) -> Result<Tool, DecodeError> {
    let fields = function_fields(tool)?;
    Ok(Tool {
        name: name(fields.required("name")?)?,
        description: fields.optional("description", Value::text)?,
        parameters: fields.optional("parameters", Value::raw_object)?,
        strict: fields.optional("strict", Value::boolean)? == Some(true),
    })
}

/// A tool's name. It is escaped in one way only, so that equal names have equal bytes.
pub fn name(field: Value) -> Result<Text, DecodeError> {
    let name = field.text()?;
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(field.invalid(&format!("must have 1 to {NAME_BYTES_MAX} bytes")));
    }
    Ok(if name.escaped().has_escapes() {
        field.budget().before_rewriting(name.len())?;
        Text::encode(&name.decode())
    } else {
        name
    })
}

pub fn too_many() -> DecodeError {
    let message = format!("`tools` can hold at most {TOOLS_MAX} tools.");
    DecodeError::invalid("tools", message)
}

pub fn repeated_name(tool: Value) -> DecodeError {
    tool.invalid("has the name of an earlier tool; give each its own")
}

/// Applies `tool_choice` to a request that has its tools and search options.
///
/// `name_of` gives the engine's name for the tool that an object refers to, or `None` for search.
pub fn choose(
    request: &mut Request,
    field: Value,
    name_of: impl Fn(Object) -> Result<Option<Text>, DecodeError>,
) -> Result<(), DecodeError> {
    if !field.is_object() {
        return set_mode(request, field);
    }
    let choice = field.object()?;
    if choice.optional("type", Value::string)?.as_deref() == Some("allowed_tools") {
        let nested = choice.optional("allowed_tools", Value::object)?;
        let allowance = nested.unwrap_or(choice);
        let references = allowance.required("tools")?.array()?;
        let allowed = references.map(|tool| {
            field.budget().keep(SET_ENTRY_BYTES)?;
            name_of(tool.object()?)
        });
        let allowed = allowed.collect::<Result<HashSet<_>, _>>()?;
        (request.tools).retain(|tool| allowed.contains(&Some(tool.name.clone())));
        request.search.take_if(|_| !allowed.contains(&None));
        allowance.optional("mode", |mode| set_mode(request, mode))?;
        return Ok(());
    }
    match (name_of(choice)?, &mut request.search) {
        (Some(name), _) if request.tools.iter().any(|tool| tool.name == name) => {
            request.tool_choice = ToolChoice::Named(name);
            request.search = None;
        }
        (None, Some(search)) => search.forced = true,
        _ => return Err(field.invalid("names a tool that is not in `tools`")),
    }
    Ok(())
}

fn set_mode(request: &mut Request, field: Value) -> Result<(), DecodeError> {
    let mode = field.keyword(&[
        ("auto", &ToolChoice::Auto),
        ("none", &ToolChoice::None),
        ("required", &ToolChoice::Required),
        ("any", &ToolChoice::Required),
    ])?;
    match (mode, &mut request.search) {
        (ToolChoice::None, _) => (request.tool_choice, request.search) = (ToolChoice::None, None),
        _ if !request.tools.is_empty() => request.tool_choice = mode.clone(),
        (ToolChoice::Required, Some(search)) => search.forced = true,
        (ToolChoice::Required, None) => return Err(field.invalid("needs a tool in `tools`")),
        _ => {}
    }
    Ok(())
}
