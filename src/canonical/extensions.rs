//! What a client asks of an engine beyond OpenAI's API.

use std::fmt;

use super::ability::Abilities;
use crate::json::{RawJson, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extensions {
    pub constraint: Option<Constraint>,
    /// The field that gave the constraint, or the request's format if it was not the usual one.
    pub constraint_field: Option<&'static str>,
    /// These go to the engine under their own names.
    pub fields: Vec<PassedField>,
    /// These go to the engine's chat template.
    pub template_variables: Vec<PassedField>,
}

/// A form that the answer must have. Only an engine can enforce it.
#[derive(Clone, Debug, PartialEq)]
pub enum Constraint {
    Regex(Text),
    Grammar(Text),
}

#[derive(Clone, PartialEq)]
pub struct PassedField {
    /// It needs no escaping.
    pub name: Box<str>,
    pub value: RawJson,
    /// What a route needs to be given it. It is empty for a field that no route is known to take.
    pub needs: Abilities,
}

impl Extensions {
    /// What a route must be able to do to honour all of them.
    pub fn needs(&self) -> Abilities {
        let constraint = self.constraint.iter().map(|constraint| match constraint {
            Constraint::Regex(_) => Abilities::REGEX,
            Constraint::Grammar(_) => Abilities::GRAMMAR,
        });
        self.passed().map(|it| it.needs).chain(constraint).collect()
    }

    /// The fields and the variables that a route is given.
    pub fn passed(&self) -> impl Iterator<Item = &PassedField> {
        let all = self.fields.iter().chain(&self.template_variables);
        all.filter(|field| !field.needs.is_empty())
    }
}

impl PassedField {
    pub const NAME_BYTES_MAX: usize = 64;

    /// Whether a field or a variable with this name can be passed on.
    pub fn is_plain_name(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        (1..=Self::NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_plain)
    }
}

/// The name is the client's text too.
impl fmt::Debug for PassedField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PassedField({:?})", self.needs)
    }
}
