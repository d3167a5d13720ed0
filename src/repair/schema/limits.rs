//! The bounds on compiling a schema and on checking a value against it.

use serde_json::Value;

use crate::json::JsonSize;

pub const SCHEMA_BYTES_MAX: usize = 1 << 20;
/// What a key or a value can take once it is parsed.
pub const VALUE_BYTES_MAX: usize = 300;
/// A model spends at least a token on each key and value, so real output has fewer.
pub const VALUES_MAX: usize = 250_000;
/// How many subschemas may apply to one value, each inside or referred to by the one before.
pub const CHAIN_LENGTH_MAX: usize = 128;
/// How many subschemas may be open at once, over all levels of the value.
pub const DEPTH_MAX: usize = 1024;
/// A step is about 10 ns of work.
const STEPS_MAX: usize = 50_000_000;
/// Choices share the steps, but each gets enough for a large schema.
const SHARES_MAX: u32 = 16;
/// Text is hashed, compared or copied at about this many bytes a step.
const TEXT_BYTES_PER_STEP: usize = 8;
/// Hashing even a short key takes this many steps.
const LOOKUP_STEPS: usize = 3;

/// Why a schema is refused. It ends the sentence "The schema ...", and quotes no part of the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("is larger than 1 MiB, or has more than 250,000 keys and values")]
    TooLarge,
    #[error("is not valid: it and each of its subschemas must be an object or a boolean")]
    NotASchema,
    #[error("is not valid: check the value of each `{0}`")]
    BadKeyword(&'static str),
    #[error("has a reference that does not point to a place inside it")]
    BadReference,
    #[error("has references that form a loop without entering a property or an item")]
    ReferenceLoop,
    #[error(
        "applies a chain of more than {CHAIN_LENGTH_MAX} subschemas and references to one value"
    )]
    ChainTooLong,
    #[error("has a pattern that is not a supported ECMAScript regular expression")]
    BadPattern,
    #[error("has patterns that are too large; shorten them, or lower their repeat counts")]
    PatternsTooLarge,
    #[error("takes too much work to compile; send fewer or smaller schemas, or lower `n`")]
    TooMuchWork,
}

/// The work was stopped at one of the bounds, so it has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitReached;

impl From<LimitReached> for SchemaError {
    fn from(_: LimitReached) -> Self {
        Self::TooMuchWork
    }
}

/// The steps that are left. Every loop over a schema, a value or a text spends from it.
pub struct WorkBudget(usize);

impl WorkBudget {
    /// The share of one choice, since each choice compiles and checks for itself.
    pub fn for_one_of(choices: u32) -> Self {
        Self(STEPS_MAX / choices.clamp(1, SHARES_MAX) as usize)
    }

    pub fn left(&self) -> usize {
        self.0
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), LimitReached> {
        self.0 = self.0.checked_sub(steps).ok_or(LimitReached)?;
        Ok(())
    }

    /// Pays for one pass over a text, or for looking it up in a table.
    pub fn spend_on_text(&mut self, bytes: usize) -> Result<(), LimitReached> {
        self.spend(LOOKUP_STEPS + bytes / TEXT_BYTES_PER_STEP)
    }
}

/// Parses `text` unless its tree would be too large. `None` means that it is not JSON.
pub fn parse(text: &str) -> Result<Option<Value>, LimitReached> {
    if text.len() > VALUES_MAX && JsonSize::of(text).values > VALUES_MAX {
        return Err(LimitReached);
    }
    Ok(serde_json::from_str(text).ok())
}
