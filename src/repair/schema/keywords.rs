//! Reads the keywords of one subschema, as its draft defines them.

use std::ops::RangeInclusive;

use jsonschema_value::types::{JsonTypeSet, number_is_integer};
use referencing::Draft;
use serde_json::{Map, Value};

use super::limits::SchemaError;

pub struct Keywords<'a> {
    /// The members that are keywords in this draft. They are few, so a search beats a hash.
    known: Vec<(&'a str, &'a Value)>,
    pub draft: Draft,
}

impl<'a> Keywords<'a> {
    pub fn new(members: &'a Map<String, Value>, draft: Draft) -> Self {
        // The older drafts ignore whatever stands beside a `$ref`.
        let only_reference = draft < Draft::Draft201909 && members.contains_key("$ref");
        let applies = |name: &str| match only_reference {
            true => name == "$ref",
            false => draft.is_known_keyword(name),
        };
        let members = members.iter().map(|(name, value)| (name.as_str(), value));
        let known = members.filter(|(name, _)| applies(name)).collect();
        Self { known, draft }
    }

    pub fn get(&self, keyword: &str) -> Option<&'a Value> {
        let found = self.known.iter().find(|(name, _)| *name == keyword);
        found.map(|&(_, value)| value)
    }

    /// The keyword's value, if it is present. It is an error if `convert` refuses the value.
    pub fn read<T>(
        &self,
        keyword: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, SchemaError> {
        let read = |value| convert(value).ok_or(SchemaError::BadKeyword(keyword));
        self.get(keyword).map(read).transpose()
    }

    /// The members of a keyword whose value is an object.
    pub fn members(
        &self,
        keyword: &'static str,
    ) -> Result<impl Iterator<Item = (&'a str, &'a Value)> + use<'a>, SchemaError> {
        let members = self.read(keyword, Value::as_object)?.into_iter().flatten();
        Ok(members.map(|(name, value)| (name.as_str(), value)))
    }

    /// The counts that a pair such as `minItems` and `maxItems` allows, if either is present.
    pub fn range(
        &self,
        min: &'static str,
        max: &'static str,
    ) -> Result<Option<RangeInclusive<usize>>, SchemaError> {
        let (min, max) = (self.read(min, count)?, self.read(max, count)?);
        Ok(min
            .or(max)
            .map(|_| min.unwrap_or(0)..=max.unwrap_or(usize::MAX)))
    }
}

pub fn count(value: &Value) -> Option<usize> {
    let whole = value.as_number().filter(|it| number_is_integer(it))?;
    whole.as_f64().filter(|it| *it >= 0.0).map(|it| it as usize)
}

/// With repeats removed, a check of these names ends within the size of the object.
pub fn names(value: &Value) -> Option<Vec<&str>> {
    let names = value.as_array()?.iter().map(Value::as_str);
    let mut names = names.collect::<Option<Vec<_>>>()?;
    names.sort_unstable();
    names.dedup();
    Some(names)
}

pub fn non_empty_list(value: &Value) -> Option<&Vec<Value>> {
    value.as_array().filter(|list| !list.is_empty())
}

pub fn types(value: &Value) -> Option<JsonTypeSet> {
    let list = non_empty_list(value).map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().try_fold(JsonTypeSet::empty(), |types, name| {
        Some(types.insert(name.as_str()?.parse().ok()?))
    })
}
