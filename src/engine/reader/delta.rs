//! What a reader gives its caller.

use super::usage::ReportedUsage;
use crate::canonical::{Ending, Fault};
use crate::json::Escaped;

/// What a reply has brought so far. The text given up to any point ends on a chunk boundary,
/// so it is a valid place to resume from.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta<'a> {
    Reasoning {
        choice: u32,
        text: Escaped<'a>,
        /// The upstream chunks that this stands for; 0 if an earlier delta counted them.
        tokens: u32,
    },
    Content {
        choice: u32,
        text: Escaped<'a>,
        /// Logprob entries as `logprobs.rs` writes them, comma-separated with no brackets.
        logprobs: &'a [u8],
        tokens: u32,
    },
    /// Output that gives no text yet: a call fragment or a possible tag. Text that only repeats
    /// the prefill counts as no token.
    Held {
        tokens: u32,
        bytes: usize,
    },
    /// Every choice has finished. The caller waits briefly, then calls [`Reader::end`].
    AwaitingUsage,
    Finished(Completion),
    Failed(Fault),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    /// There is one for each requested choice.
    pub choices: Vec<Ending>,
    pub usage: ReportedUsage,
}
