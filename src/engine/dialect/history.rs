//! The forms in which a route takes the earlier parts of a conversation.

use serde::{Deserialize, Serialize};

/// What the ids of replayed calls must look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallIdForm {
    Any,
    /// Nine letters or digits.
    Short,
    /// `functions.NAME:INDEX`, where the index counts the calls of the whole conversation.
    Indexed,
}

/// How the trace of a half-written answer reaches the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PrefillTrace {
    /// In the route's reasoning field.
    Field,
    /// At the start of the content, between the family's think markers.
    Tagged,
    /// It does not, so the route is not given such an answer to finish.
    Dropped,
}
