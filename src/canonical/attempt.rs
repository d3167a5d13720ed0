//! Why an attempt on a route was made, and how one can fail.

use std::time::Duration;

use super::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    First,
    /// Follows an attempt that failed before its first token.
    Retry,
    /// Races an attempt that is late with its first token.
    Hedge,
    /// Takes over from an attempt that failed or stalled after its first token.
    Resume,
    /// Replaces output that failed validation.
    Redo,
}

impl Purpose {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Retry => "retry",
            Self::Hedge => "hedge",
            Self::Resume => "resume",
            Self::Redo => "redo",
        }
    }
}

/// Why an attempt failed. It carries no upstream text, since that may quote the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("could not connect")]
    Unreachable,
    /// A reset, an early end, a 5xx, an error event or bytes that make no sense.
    #[error("the reply broke off or reported an error")]
    Broken,
    #[error("the route is at capacity")]
    Busy { retry_after: Option<Duration> },
    /// A 401, 402, 403, 404 or redirect: the operator's problem, never the client's.
    #[error("HTTP {status}: check the route's URL, model name and API key")]
    Misconfigured { status: u16 },
    /// The engine blames the request.
    #[error("the engine refused the request")]
    Rejected(Refusal),
    #[error("the prompt exceeds the route's context length")]
    ContextOverflow {
        prompt_tokens: Option<u32>,
        context_length: Option<u32>,
    },
    /// The attempt is overdue, and its route shows no sign of life.
    #[error("no sign of life")]
    Silent,
    #[error("the reply had no answer")]
    Empty,
    /// The engine named a cap or a filter that nothing explains.
    #[error("the reply was cut short for no good reason")]
    CutShort,
    /// The route usually names a finish reason, so the reply was cut.
    #[error("the reply ended with no finish reason")]
    Unfinished,
    #[error("it keeps losing races")]
    Outrun,
}

impl Fault {
    /// Whether the engine blames the request, with no figures that would show it to be right.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::Rejected(_)
                | Self::ContextOverflow {
                    prompt_tokens: None,
                    context_length: None
                }
        )
    }

    /// Its name in a request's record.
    pub fn class(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Broken => "broken",
            Self::Busy { .. } => "busy",
            Self::Misconfigured { .. } => "misconfigured",
            Self::Rejected(_) => "rejected",
            Self::ContextOverflow { .. } => "context_length",
            Self::Silent => "silent",
            Self::Empty => "empty",
            Self::CutShort => "cut_short",
            Self::Unfinished => "unfinished",
            Self::Outrun => "outrun",
        }
    }
}

/// What the log may say of an error that an engine reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorReport {
    /// The reply's status, or the one that an error event names.
    pub status: u16,
    pub class: &'static str,
}
