//! Decides which of a request's extensions go to a route, and which are inert on this model.

use crate::canonical::{Abilities, Extensions, InertFields, PassedField};
use crate::catalog::ServedModel;

/// These limit what the model may write, so a request is refused unless a route is given them.
const CONSTRAINING_FIELDS: [&str; 4] = [
    "allowed_token_ids",
    "bad_words",
    "stop_regex",
    "structural_tag",
];

/// Fails with the name of a field that can be neither honoured nor ignored.
pub fn screen(
    model: &ServedModel,
    extensions: &mut Extensions,
    inert: &mut InertFields,
) -> Result<(), &'static str> {
    let abilities = model.routes.abilities();
    let is_taken = |field: &PassedField| abilities.intersects(field.needs);
    for field in extensions
        .fields
        .iter_mut()
        .filter(|it| it.needs.is_empty())
    {
        let mut listed = model.passed_fields.iter();
        if let Some(&(_, ability)) = listed.find(|(name, _)| **name == *field.name) {
            field.needs = ability;
            inert.remove(&field.name);
        } else if let Some(name) = CONSTRAINING_FIELDS
            .into_iter()
            .find(|&it| it == &*field.name)
            && !matches!(field.value.as_bytes(), b"[]" | br#""""#)
        {
            inert.remove(name);
            return Err(name);
        }
    }
    for field in extensions.fields.extract_if(.., |it| !is_taken(it)) {
        inert.add(&*field.name);
    }
    if !abilities.contains(Abilities::TEMPLATE_VARIABLES) {
        for variable in extensions.template_variables.drain(..) {
            inert.add(format!("chat_template_kwargs.{}", variable.name));
        }
    }
    Ok(())
}
