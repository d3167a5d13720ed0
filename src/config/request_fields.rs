//! A route's `pass_through`: the clients' fields that it is given beside those that keln knows.

use serde::Deserialize;

use crate::canonical::Abilities;
use crate::engine::check_field_name;

/// The gateway takes these from a request for its own use.
const READ_FIELDS: [&str; 4] = [
    "plugins",
    "prompt_cache_key",
    "provider",
    "web_search_options",
];

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub enum PassedName {
    /// Listing a parameter that keln knows says that the route supports it.
    Known(Abilities),
    Other(String),
}

impl TryFrom<String> for PassedName {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let name = typed.trim();
        if let Some((_, ability)) = Abilities::NAMED.into_iter().find(|&(it, _)| it == name) {
            return Ok(Self::Known(ability));
        }
        if READ_FIELDS.contains(&name) || name.starts_with("guided_") {
            return Err(format!("keln reads `{name}` itself; remove it"));
        }
        check_field_name(name).map(|()| Self::Other(name.into()))
    }
}

/// The abilities and the other fields that a list names.
pub fn split(names: Vec<PassedName>) -> (Abilities, Vec<String>) {
    let (mut abilities, mut others) = (Abilities::empty(), Vec::new());
    for name in names {
        match name {
            PassedName::Known(ability) => abilities |= ability,
            PassedName::Other(name) => others.push(name),
        }
    }
    (abilities, others)
}
