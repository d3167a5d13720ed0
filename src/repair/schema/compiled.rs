//! A compiled schema: a flat list of subschemas that refer to one another by position.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use jsonschema_value::types::JsonTypeSet;
use serde_json::Number;

use super::equality::EqualityKey;
use super::pattern::Pattern;
use super::references::ResourceId;

/// A position in [`Schema::subschemas`].
pub type SubschemaId = usize;
/// A position in [`Schema::patterns`].
pub type PatternId = usize;

pub const ROOT: SubschemaId = 0;

#[derive(Default)]
pub struct Schema<'a> {
    pub subschemas: Vec<Subschema<'a>>,
    pub patterns: Vec<Pattern>,
    /// This is empty unless the schema has a dynamic reference.
    pub dynamic_anchors: HashMap<(ResourceId, &'a str), SubschemaId>,
}

/// A value matches if it passes all three kinds of keyword, which are tried in this order.
pub struct Subschema<'a> {
    pub resource: ResourceId,
    pub assertions: Vec<Assertion<'a>>,
    pub combinators: Vec<Combinator<'a>>,
    pub child_rules: Vec<ChildRule<'a>>,
}

/// A keyword that tests the value and has no subschema.
pub enum Assertion<'a> {
    Type(JsonTypeSet),
    /// Draft 4 does not count `1.0` as an integer.
    WrittenAsInteger,
    OneOfValues(HashSet<EqualityKey>),
    /// A number must lie on `side` of the limit.
    Bound {
        limit: &'a Number,
        side: Ordering,
        inclusive: bool,
    },
    MultipleOf(&'a Number),
    Length(RangeInclusive<usize>),
    Pattern(PatternId),
    /// Only draft 7 checks what a string holds.
    Content {
        base64: bool,
        json: bool,
    },
    ItemCount(RangeInclusive<usize>),
    UniqueItems,
    PropertyCount(RangeInclusive<usize>),
    Required {
        if_present: Option<&'a str>,
        names: Vec<&'a str>,
    },
}

/// A keyword that applies subschemas to the same value.
pub enum Combinator<'a> {
    Reference(SubschemaId),
    DynamicReference {
        anchor: &'a str,
        fallback: SubschemaId,
    },
    AllOf(Vec<SubschemaId>),
    AnyOf(Vec<SubschemaId>),
    OneOf(Vec<SubschemaId>),
    Not(SubschemaId),
    If {
        condition: SubschemaId,
        then: Option<SubschemaId>,
        otherwise: Option<SubschemaId>,
    },
    IfPresent(&'a str, SubschemaId),
}

/// A keyword that applies subschemas to the items, properties or property names of the value.
pub enum ChildRule<'a> {
    Items {
        prefix: Vec<SubschemaId>,
        rest: Option<SubschemaId>,
    },
    Contains(SubschemaId, RangeInclusive<usize>),
    Properties {
        named: HashMap<&'a str, SubschemaId>,
        patterned: Vec<(PatternId, SubschemaId)>,
        rest: Option<SubschemaId>,
    },
    PropertyNames(SubschemaId),
    /// This comes last, since it depends on what all other keywords have evaluated.
    Unevaluated {
        items: Option<SubschemaId>,
        properties: Option<SubschemaId>,
    },
}

impl Combinator<'_> {
    /// The subschemas that this is known to apply before any value is seen.
    pub fn targets(&self) -> Vec<SubschemaId> {
        match self {
            Self::Reference(id) | Self::Not(id) | Self::IfPresent(_, id) => vec![*id],
            Self::DynamicReference { .. } => Vec::new(),
            Self::AllOf(ids) | Self::AnyOf(ids) | Self::OneOf(ids) => ids.clone(),
            Self::If {
                condition,
                then,
                otherwise,
            } => [*condition]
                .into_iter()
                .chain(*then)
                .chain(*otherwise)
                .collect(),
        }
    }
}
