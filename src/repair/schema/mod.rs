//! Checks JSON against a client's JSON Schema, within bounds on work, depth and memory.
//!
//! A short schema can demand any amount of all three, and the `jsonschema` crate has no way to stop.
//! So every loop here spends from one [`WorkBudget`], and that crate is the reference in tests.

mod compiled;
mod compiler;
mod equality;
mod evaluator;
mod keywords;
mod limits;
mod pattern;
mod references;

use memchr::memmem;
use serde_json::Value;

use crate::json::RawJson;
pub(super) use limits::WorkBudget;
use limits::{LimitReached, SCHEMA_BYTES_MAX, SchemaError, VALUE_BYTES_MAX, VALUES_MAX};

/// The stack that the deepest evaluation fits in. Unoptimized frames are several times larger.
const STACK_BYTES: usize = if cfg!(debug_assertions) {
    8 << 20
} else {
    3 << 19
};
const PARSE_STEPS_PER_BYTE: usize = 2;
/// The size of all of a request's schemas together, if they are to be compiled on a shard.
const QUICK_SCHEMA_BYTES_MAX: usize = 2 << 10;
/// The size of the output that a shard checks against a schema.
const QUICK_OUTPUT_BYTES_MAX: usize = 4 << 10;
/// The size of the schemas times that of the output, if a value can meet many subschemas.
const QUICK_PRODUCT_MAX: usize = 64 << 10;

/// Why a text does not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mismatch {
    NotJson,
    OffSchema,
    LimitReached,
}

impl From<LimitReached> for Mismatch {
    fn from(_: LimitReached) -> Self {
        Self::LimitReached
    }
}

/// Whether the schema compiles.
pub(super) fn check(schema: &RawJson, budget: &mut WorkBudget) -> Result<(), SchemaError> {
    with_enough_stack(|| compiler::compile(&parse(schema, budget)?, budget).map(drop))
}

/// Checks the output of one choice. Compiling has its own budget, the same as in [`check`],
/// so that a schema which was admitted always compiles again.
pub(super) struct SchemaValidator {
    compiling: WorkBudget,
    pub evaluating: WorkBudget,
}

impl SchemaValidator {
    pub fn for_one_of(choices: u32) -> Self {
        Self {
            compiling: WorkBudget::for_one_of(choices),
            evaluating: WorkBudget::for_one_of(choices),
        }
    }

    /// Whether every text satisfies the schema. It is compiled once, and only if the first is JSON.
    pub fn validate<'t>(
        &mut self,
        schema: &RawJson,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> Result<(), Mismatch> {
        with_enough_stack(|| {
            let read = |text| limits::parse(text)?.ok_or(Mismatch::NotJson);
            let mut values = texts.into_iter().map(read);
            let Some(first) = values.next().transpose()? else {
                return Ok(());
            };
            let source = parse(schema, &mut self.compiling).map_err(|_| LimitReached)?;
            let schema =
                compiler::compile(&source, &mut self.compiling).map_err(|_| LimitReached)?;
            for value in [Ok(first)].into_iter().chain(values) {
                if !evaluator::matches(&schema, &value?, &mut self.evaluating)? {
                    return Err(Mismatch::OffSchema);
                }
            }
            Ok(())
        })
    }
}

/// Whether compiling these schemas for each choice, and checking the output, could take long.
pub(super) fn are_slow<'a>(
    schemas: impl Iterator<Item = &'a RawJson>,
    choices: u32,
    output_bytes: usize,
) -> bool {
    /// With these, the work has no relation to the size. An escape could spell any keyword.
    const UNBOUNDED: [&str; 6] = ["$ref", "Ref\"", "pattern", "$id", "draft-04", r"\u00"];
    /// Without these, each value meets one subschema at most.
    const BRANCHING: [&str; 9] = [
        "Of\"",
        "\"not\"",
        "\"if\"",
        "contains",
        "depend",
        "unique",
        "unevaluated",
        "Names\"",
        "contentMedia",
    ];
    let mut bytes = 0;
    let mut branches = false;
    for schema in schemas {
        let json = schema.as_bytes();
        let has = |word: &&str| memmem::find(json, word.as_bytes()).is_some();
        bytes += json.len();
        if bytes * choices as usize > QUICK_SCHEMA_BYTES_MAX
            || output_bytes > QUICK_OUTPUT_BYTES_MAX
            || UNBOUNDED.iter().any(has)
        {
            return true;
        }
        branches |= output_bytes > 0 && BRANCHING.iter().any(has);
    }
    branches && bytes.saturating_mul(output_bytes) > QUICK_PRODUCT_MAX
}

/// The most memory that compiling the largest of these schemas takes. They are compiled in turn.
pub(super) fn compiling_bytes<'a>(schemas: impl Iterator<Item = &'a RawJson>) -> usize {
    let bytes = |schema: &RawJson| {
        let may_have_patterns =
            ["pattern", r"\u00"].map(|it| memmem::find(schema.as_bytes(), it.as_bytes()).is_some());
        // A repetition is built beside the instructions that it ends up in.
        let patterns =
            usize::from(may_have_patterns.contains(&true)) * 2 * pattern::PATTERNS_BYTES_MAX;
        2 * tree_bytes(schema.as_bytes().len()) + patterns
    };
    schemas.map(bytes).max().unwrap_or(0)
}

/// The most memory that a JSON text of this size takes once it is parsed.
fn tree_bytes(text_bytes: usize) -> usize {
    text_bytes + (text_bytes / 2).min(VALUES_MAX) * VALUE_BYTES_MAX
}

fn parse(schema: &RawJson, budget: &mut WorkBudget) -> Result<Value, SchemaError> {
    let json = schema.as_bytes();
    if json.len() > SCHEMA_BYTES_MAX {
        return Err(SchemaError::TooLarge);
    }
    budget.spend(json.len() * PARSE_STEPS_PER_BYTE)?;
    let text = str::from_utf8(json).map_err(|_| SchemaError::NotASchema)?;
    let value = limits::parse(text).map_err(|_| SchemaError::TooLarge)?;
    value.ok_or(SchemaError::NotASchema)
}

/// Moves to a new stack only if the caller's has too little left.
fn with_enough_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES, STACK_BYTES, work)
}
