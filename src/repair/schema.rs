//! Compiles clients' JSON Schemas, within bounds and without following a reference outside them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use jsonschema::{PatternOptions, Validator};
use memchr::memmem;
use serde_json::Value;

use crate::json::RawJson;

const SCHEMA_BYTES_MAX: usize = 1 << 20;
/// All of a request's schemas together, if they are to be compiled on a shard.
const QUICK_BYTES_MAX: usize = 2 << 10;
const PATTERN_BACKTRACKS_MAX: usize = 100_000;
/// Compiled size, shared among all of a schema's patterns.
const PATTERNS_BYTES_MAX: usize = 16 << 20;
const CACHE_ENTRIES_MAX: usize = 64;
/// Larger schemas are compiled each time, as are those with patterns, which may compile large.
const CACHED_BYTES_MAX: usize = 32 << 10;

thread_local! {
    /// An agent sends the same schemas on every turn.
    static CACHE: RefCell<HashMap<Box<[u8]>, Rc<Validator>>> = RefCell::default();
}

/// Ends the sentence "The schema ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("is larger than 1 MiB")]
    TooLarge,
    #[error(
        "is not valid; check its keywords, the size of its patterns, and that each $ref points inside it"
    )]
    Malformed,
}

/// Whether `text` satisfies the schema; `None` if it is not JSON.
pub(super) fn accepts(schema: &RawJson, text: &str) -> Option<bool> {
    let instance: Value = serde_json::from_str(text).ok()?;
    Some(compiled(schema).is_ok_and(|validator| validator.is_valid(&instance)))
}

/// References and patterns can make a short schema costly.
pub(super) fn are_slow<'a>(mut schemas: impl Iterator<Item = &'a RawJson>) -> bool {
    const COSTLY: [&[u8]; 5] = [b"$ref", b"Ref", b"pattern", b"unevaluated", br"\u00"];
    let mut bytes = 0;
    schemas.any(|schema| {
        let json = schema.as_bytes();
        bytes += json.len();
        bytes > QUICK_BYTES_MAX || COSTLY.iter().any(|word| memmem::find(json, word).is_some())
    })
}

pub(super) fn compiled(schema: &RawJson) -> Result<Rc<Validator>, Problem> {
    let json = schema.as_bytes();
    if let Some(validator) = CACHE.with_borrow(|cache| cache.get(json).cloned()) {
        return Ok(validator);
    }
    if json.len() > SCHEMA_BYTES_MAX {
        return Err(Problem::TooLarge);
    }
    let schema: Value = serde_json::from_slice(json).map_err(|_| Problem::Malformed)?;
    let patterns = count_patterns(&schema);
    let validator = Rc::new(compile(&schema, patterns)?);
    if json.len() <= CACHED_BYTES_MAX && patterns == 0 {
        CACHE.with_borrow_mut(|cache| {
            if cache.len() == CACHE_ENTRIES_MAX {
                cache.clear();
            }
            cache.insert(json.into(), validator.clone());
        });
    }
    Ok(validator)
}

fn compile(schema: &Value, patterns: usize) -> Result<Validator, Problem> {
    // Look-ahead is common in generated schemas, so backtracking is bounded rather than refused.
    let options = PatternOptions::fancy_regex()
        .backtrack_limit(PATTERN_BACKTRACKS_MAX)
        .size_limit(PATTERNS_BYTES_MAX / patterns.max(1));
    jsonschema::options()
        .offline()
        .should_validate_formats(false)
        .with_pattern_options(options)
        .build(schema)
        .map_err(|_| Problem::Malformed)
}

fn count_patterns(value: &Value) -> usize {
    let own = |name: &str, member: &Value| match (name, member) {
        ("pattern", Value::String(_)) => 1,
        ("patternProperties", Value::Object(patterns)) => patterns.len(),
        _ => 0,
    };
    match value {
        Value::Array(items) => items.iter().map(count_patterns).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(name, it)| own(name, it) + count_patterns(it))
            .sum(),
        _ => 0,
    }
}
