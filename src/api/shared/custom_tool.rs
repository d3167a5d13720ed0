//! A custom tool takes plain text. Engines know it as a function with one string argument.

use bytes::Bytes;
use sonic_rs::JsonValueTrait;

use super::{content, history, tools};
use crate::api::refusal::DecodeError;
use crate::canonical::Tool;
use crate::json::{Object, RawJson, Text, Value};

const ARGUMENT: &str = "input";
const PARAMETERS: &[u8] = br#"{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as plain text."}},"required":["input"]}"#;

/// The function that stands for the tool.
pub fn function(tool: Object) -> Result<Tool, DecodeError> {
    let mut function = tools::function(tool)?;
    if let Some(grammar) = grammar(tools::function_fields(tool)?)? {
        let paragraphs = function.description.iter().chain([&grammar]);
        function.description = content::joined(paragraphs, r"\n\n", tool.budget())?;
    }
    function.parameters = Some(RawJson(Bytes::from_static(PARAMETERS)));
    Ok(function)
}

/// The function's arguments for a replayed call.
pub fn arguments(call: Object) -> Result<Text, DecodeError> {
    let input = call.optional("input", Value::escaped)?.unwrap_or_default();
    call.budget().before_rewriting(input.len())?;
    Ok(history::one_argument(ARGUMENT, &input.decode()))
}

/// The input in the arguments that a model wrote. Arguments that lack one are given whole.
pub fn input(arguments: &Text) -> Text {
    let json = arguments.decode();
    let input = sonic_rs::get(&*json, [ARGUMENT]).ok();
    let input = input.and_then(|it| it.as_str().map(Text::encode));
    input.unwrap_or_else(|| arguments.clone())
}

/// Engines cannot constrain one argument to a grammar, so the model is shown it instead.
fn grammar(custom: Object) -> Result<Option<Text>, DecodeError> {
    let Some(format) = custom.optional("format", Value::object)? else {
        return Ok(None);
    };
    format.skip(&["type"]);
    // Chat nests the grammar's fields, and Responses puts them beside `type`.
    let grammar = format.optional("grammar", Value::object)?.unwrap_or(format);
    let syntax = grammar
        .optional("syntax", Value::string)?
        .unwrap_or_default();
    grammar.optional("definition", |definition| {
        let definition = definition.string()?;
        custom
            .budget()
            .before_rewriting(format.value().bytes().len())?;
        let rule = format!("`{ARGUMENT}` must follow this {syntax} grammar:\n{definition}");
        Ok(Text::encode(&rule))
    })
}
