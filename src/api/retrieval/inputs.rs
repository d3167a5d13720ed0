//! What both APIs have: a list of inputs, and the usage that is charged for them.

use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::options;
use crate::canonical::{InertFields, Operation, RetrievalRequest, Usage};
use crate::json::{Object, Text, Value, put};

pub fn request(
    body: Object,
    operation: Operation,
    inputs: Vec<Text>,
) -> Result<RetrievalRequest, DecodeError> {
    body.skip(&["user"]);
    Ok(RetrievalRequest {
        model: options::model(body.required("model")?)?,
        operation,
        inputs,
        zero_retention: options::zero_retention(body)?,
        inert: InertFields::default(),
    })
}

/// Reads an array that is neither empty nor longer than a request may be.
pub fn list<'a, T>(
    field: Value<'a>,
    read: impl Fn(Value<'a>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    const MAX: usize = RetrievalRequest::INPUTS_MAX;
    let count = field.array()?.take(MAX + 1).count();
    if !(1..=MAX).contains(&count) {
        return Err(field.invalid(&format!("must have 1 to {MAX} items")));
    }
    let mut items = Vec::new();
    field.budget().make_room(&mut items, count)?;
    for element in field.array()? {
        items.push(read(element)?);
    }
    Ok(items)
}

pub fn text(field: Value) -> Result<Text, DecodeError> {
    let text = Some(field.text()?).filter(|text| !text.is_empty());
    text.ok_or_else(|| field.invalid("must not be empty"))
}

pub fn write_usage(usage: &Usage, out: &mut Vec<u8>) {
    let tokens = usage.tokens.prompt;
    put!(out, r#""usage":{"prompt_tokens":"#, tokens);
    put!(out, r#","total_tokens":"#, tokens);
    put!(out, r#","cost":"#, usage.cost, "}");
}
