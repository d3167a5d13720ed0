//! Why a request could not be decoded, as its client is told.

use crate::canonical::{Error, ErrorCode};
use crate::json::{JsonError, OverBudget, Value};

/// The error of every decoder. The errors of `json` convert to it.
pub struct DecodeError(pub Error);

impl DecodeError {
    pub fn invalid(param: &'static str, message: impl Into<String>) -> Self {
        Self(Error::invalid(param, message.into()))
    }

    fn about_field(code: ErrorCode, path: String, problem: &str) -> Self {
        Self(Error::new(code, format!("`{path}` {problem}.")).with_param(path))
    }

    fn about_body(code: ErrorCode, problem: &str) -> Self {
        Self(Error::new(code, format!("The request body {problem}.")))
    }
}

impl From<JsonError> for DecodeError {
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::Malformed(problem) => Self::about_body(ErrorCode::InvalidJson, &problem),
            JsonError::TooManyValues { values_max } => {
                let problem =
                    format!("has more than {values_max} keys and values, or 4 GiB. Send less");
                Self::about_body(ErrorCode::RequestTooLarge, &problem)
            }
            JsonError::NotAnObject => {
                Self::about_body(ErrorCode::InvalidRequest, "must be a JSON object")
            }
            JsonError::Field { path, problem } => {
                Self::about_field(ErrorCode::InvalidRequest, path, &problem)
            }
            JsonError::OverBudget => OverBudget.into(),
        }
    }
}

impl From<OverBudget> for DecodeError {
    fn from(_: OverBudget) -> Self {
        Self(Error::overloaded())
    }
}

/// Each message is the field's path, followed by `problem`.
pub trait Refuse: Sized {
    fn refuse(self, code: ErrorCode, problem: &str) -> DecodeError;

    fn invalid(self, problem: &str) -> DecodeError {
        self.refuse(ErrorCode::InvalidRequest, problem)
    }

    fn unsupported(self, problem: &str) -> DecodeError {
        self.refuse(ErrorCode::UnsupportedParameter, problem)
    }
}

impl Refuse for Value<'_> {
    fn refuse(self, code: ErrorCode, problem: &str) -> DecodeError {
        DecodeError::about_field(code, self.path(), problem)
    }
}
