//! The fields that go to an engine as they are, if a route takes them.

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Abilities, Extensions, PassedField, Request};
use crate::json::{Object, RawJson, Value};

/// Any more fields of one object are left unread, and so are named as inert.
const FIELDS_MAX: usize = 64;
/// What one field takes in a list while that grows, with its name and its share of the rest.
const FIELD_BYTES: usize =
    4 * size_of::<PassedField>() + PassedField::NAME_BYTES_MAX + size_of::<Extensions>();

/// An engine would take these for arguments of its renderer. The first would run a client's code.
const RENDERER_ARGUMENTS: [&str; 15] = [
    "chat_template",
    "add_generation_prompt",
    "continue_final_message",
    "conversation",
    "max_length",
    "messages",
    "padding",
    "return_assistant_tokens_mask",
    "return_dict",
    "return_tensors",
    "self",
    "tokenize",
    "tokenizer_kwargs",
    "tools",
    "truncation",
];

/// Reads the controls that several engines have in common, and the variables for a chat template.
/// Call it once the request has its cap and its thinking.
pub fn read_known(body: Object, request: &mut Request) -> Result<(), DecodeError> {
    let cap = request.max_tokens.map_or(i32::MAX.into(), i64::from);
    let mut keep = |name: &str, needs, value| {
        let field = passed(body, name, value, needs)?;
        request
            .extensions
            .get_or_insert_default()
            .fields
            .push(field);
        Ok::<_, DecodeError>(())
    };
    for (name, ability, neutral) in [
        ("ignore_eos", Abilities::IGNORE_EOS, false),
        ("skip_special_tokens", Abilities::SPECIAL_TOKENS, true),
    ] {
        if let Some(field) = body.get(name)
            && field.boolean()? != neutral
        {
            keep(name, ability, field.raw())?;
        }
    }
    if let Some(count @ 1..) = body.optional("min_tokens", |field| field.integer(0..=cap))? {
        let digits = RawJson(count.to_string().into());
        keep("min_tokens", Abilities::MIN_TOKENS, digits)?;
    }
    if let Some(ids) = body.optional("stop_token_ids", token_ids)?.flatten() {
        keep("stop_token_ids", Abilities::STOP_TOKEN_IDS, ids)?;
    }
    if let Some(variables) = body.optional("chat_template_kwargs", Value::object)? {
        let unread = unread(variables).filter(|(name, _)| !RENDERER_ARGUMENTS.contains(name));
        for (name, value) in unread.take(FIELDS_MAX) {
            // Reading it by name also finds a variable that is given twice.
            variables.get(name);
            let variable = passed(body, name, value.raw(), Abilities::TEMPLATE_VARIABLES)?;
            let extensions = request.extensions.get_or_insert_default();
            extensions.template_variables.push(variable);
        }
    }
    Ok(())
}

/// Keeps the fields that no decoder has read, since a route's `pass_through` may list them.
pub fn keep_unknown(body: Object, request: &mut Request) -> Result<(), DecodeError> {
    for (name, value) in unread(body).take(FIELDS_MAX) {
        let field = passed(body, name, value.raw(), Abilities::empty())?;
        let fields = &mut request.extensions.get_or_insert_default().fields;
        if fields.iter().all(|earlier| earlier.name != field.name) {
            fields.push(field);
        }
    }
    Ok(())
}

fn unread<'a>(object: Object<'a>) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    let named = |(key, value)| Some((str::from_utf8(key).ok()?, value));
    let fields = object.unread().filter_map(named);
    fields.filter(|(name, _)| PassedField::is_plain_name(name))
}

fn passed(
    body: Object,
    name: &str,
    value: RawJson,
    needs: Abilities,
) -> Result<PassedField, DecodeError> {
    body.budget().keep(FIELD_BYTES)?;
    let name = name.into();
    Ok(PassedField { name, value, needs })
}

/// `None` for an empty list.
fn token_ids(field: Value) -> Result<Option<RawJson>, DecodeError> {
    let mut ids = None;
    for id in field.array()? {
        if id.integer(0..=i32::MAX.into()).is_err() {
            return Err(field.invalid("must be a list of token ids"));
        }
        ids.get_or_insert_with(|| field.raw());
    }
    Ok(ids)
}
