//! Why a client's JSON could not be read. No message quotes a value.

use crate::json::budget::OverBudget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JsonError {
    /// The body is not JSON. The text says why, and follows the words "The request body".
    Malformed(String),
    TooManyValues {
        values_max: usize,
    },
    NotAnObject,
    /// The text of `problem` follows the field's path.
    Field {
        path: String,
        problem: String,
    },
    OverBudget,
}

impl From<OverBudget> for JsonError {
    fn from(_: OverBudget) -> Self {
        Self::OverBudget
    }
}
