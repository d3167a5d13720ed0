//! Compiles clients' JSON Schemas, within bounds and without following a reference outside them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use jsonschema::{PatternOptions, Validator};
use memchr::memmem;
use serde_json::Value;

use crate::canonical::RawJson;

const SCHEMA_BYTES_MAX: usize = 1 << 20;
/// All of a request's schemas together, if they are to be compiled on a shard.
const QUICK_BYTES_MAX: usize = 2 << 10;
const PATTERN_BACKTRACKS_MAX: usize = 100_000;
const PATTERN_BYTES_MAX: usize = 2 << 20;
const CACHE_ENTRIES_MAX: usize = 64;
/// Larger schemas are compiled each time.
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
    #[error("is not valid; check its keywords and patterns, and that each $ref points inside it")]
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
    let validator = Rc::new(compile(json)?);
    if json.len() <= CACHED_BYTES_MAX {
        CACHE.with_borrow_mut(|cache| {
            if cache.len() == CACHE_ENTRIES_MAX {
                cache.clear();
            }
            cache.insert(json.into(), validator.clone());
        });
    }
    Ok(validator)
}

fn compile(json: &[u8]) -> Result<Validator, Problem> {
    if json.len() > SCHEMA_BYTES_MAX {
        return Err(Problem::TooLarge);
    }
    let schema: Value = serde_json::from_slice(json).map_err(|_| Problem::Malformed)?;
    // Look-ahead is common in generated schemas, so backtracking is bounded rather than refused.
    let patterns = PatternOptions::fancy_regex()
        .backtrack_limit(PATTERN_BACKTRACKS_MAX)
        .size_limit(PATTERN_BYTES_MAX);
    jsonschema::options()
        .offline()
        .should_validate_formats(false)
        .with_pattern_options(patterns)
        .build(&schema)
        .map_err(|_| Problem::Malformed)
}
