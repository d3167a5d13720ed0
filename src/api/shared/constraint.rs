//! The fields with which vLLM, SGLang and llama.cpp constrain an answer, read into one form.

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Constraint, OutputFormat, Request};
use crate::json::{Object, RawJson, Text, Value, is_object};

#[derive(Clone, Copy)]
enum Kind {
    Schema,
    AnyObject,
    Choice,
    Regex,
    Grammar,
    Tags,
}

const FIELDS: [(&str, Kind); 8] = [
    ("guided_json", Kind::Schema),
    ("guided_choice", Kind::Choice),
    ("guided_regex", Kind::Regex),
    ("guided_grammar", Kind::Grammar),
    ("json_schema", Kind::Schema),
    ("regex", Kind::Regex),
    ("grammar", Kind::Grammar),
    ("ebnf", Kind::Grammar),
];
const NESTED_FIELDS: [(&str, Kind); 6] = [
    ("structured_outputs.json", Kind::Schema),
    ("structured_outputs.json_object", Kind::AnyObject),
    ("structured_outputs.choice", Kind::Choice),
    ("structured_outputs.regex", Kind::Regex),
    ("structured_outputs.grammar", Kind::Grammar),
    ("structured_outputs.structural_tag", Kind::Tags),
];

/// Call it once the request has its format.
pub fn read(body: Object, request: &mut Request) -> Result<(), DecodeError> {
    for (name, kind) in FIELDS {
        body.optional(name, |field| apply(field, name, kind, request))?;
    }
    if let Some(nested) = body.optional("structured_outputs", Value::object)? {
        for (path, kind) in NESTED_FIELDS {
            let name = path.trim_start_matches("structured_outputs.");
            nested.optional(name, |field| apply(field, path, kind, request))?;
        }
    }
    Ok(())
}

/// A turn that has to end in a call has no answer, so its constraint could not be honoured.
pub fn check_tool_choice(request: &Request) -> Result<(), DecodeError> {
    match request
        .extensions
        .as_ref()
        .and_then(|it| it.constraint_field)
    {
        Some(field) if request.must_call() => {
            let message = format!("`{field}` cannot be used with a forced tool; send only one.");
            Err(DecodeError::invalid(field, message))
        }
        _ => Ok(()),
    }
}

fn apply(
    field: Value,
    path: &'static str,
    kind: Kind,
    request: &mut Request,
) -> Result<(), DecodeError> {
    if matches!(field.bytes(), br#""""# | b"false") {
        return Ok(());
    }
    if request.format != OutputFormat::Text || request.constraint().is_some() {
        return Err(field.invalid("is a second constraint on the answer; send only one"));
    }
    let mut constraint = None;
    match kind {
        Kind::Schema => {
            request.format = OutputFormat::JsonSchema {
                name: Text::from_static("response"),
                description: None,
                schema: schema(field)?,
                strict: true,
            };
        }
        Kind::AnyObject => request.format = field.boolean().map(|_| OutputFormat::JsonObject)?,
        Kind::Choice => constraint = Some(Constraint::Grammar(choice_grammar(field)?)),
        Kind::Regex => constraint = Some(Constraint::Regex(field.text()?)),
        Kind::Grammar => constraint = Some(Constraint::Grammar(field.text()?)),
        Kind::Tags => return Err(field.unsupported("is not supported; use `tools` or a grammar")),
    }
    let extensions = request.extensions.get_or_insert_default();
    (extensions.constraint, extensions.constraint_field) = (constraint, Some(path));
    Ok(())
}

/// A schema may also be a string that holds one.
fn schema(field: Value) -> Result<RawJson, DecodeError> {
    if !field.is_string() {
        return Ok(field.raw_object()?);
    }
    field.budget().before_rewriting(field.bytes().len())?;
    let text = field.string()?;
    match is_object(&text) {
        true => Ok(RawJson(text.into_owned().into())),
        false => Err(field.invalid("must be a JSON Schema")),
    }
}

/// Every engine that enforces anything takes a grammar, and few take a list of choices.
fn choice_grammar(field: Value) -> Result<Text, DecodeError> {
    // Each choice is escaped for the grammar, and the grammar again for JSON.
    field.budget().before_rewriting(3 * field.bytes().len())?;
    let mut grammar = String::new();
    for choice in field.array()? {
        grammar += if grammar.is_empty() {
            "root ::= \""
        } else {
            " | \""
        };
        for character in choice.string()?.chars() {
            match character {
                '"' | '\\' => grammar.extend(['\\', character]),
                '\0'..' ' => grammar += &format!(r"\u{:04X}", u32::from(character)),
                _ => grammar.push(character),
            }
        }
        grammar.push('"');
    }
    if grammar.is_empty() {
        return Err(field.invalid("must hold at least one string"));
    }
    Ok(Text::encode(&grammar))
}
