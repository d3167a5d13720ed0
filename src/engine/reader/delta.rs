//! What a reader gives its caller.

use super::usage::{PromptUsage, ReportedUsage};
use crate::canonical::{Ending, Fault};
use crate::json::Escaped;
use crate::repair::CallAssembler;

/// What a reply has brought so far. The text given up to any point ends on a chunk boundary,
/// so it is a valid place to resume from.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta<'a> {
    /// The engine's count of the prompt. It comes only just before output.
    Prompt(PromptUsage),
    Reasoning {
        choice: u32,
        text: Escaped<'a>,
        tokens: ChunkTokens,
    },
    Content {
        choice: u32,
        text: Escaped<'a>,
        /// Logprob entries as `logprobs.rs` writes them, comma-separated with no brackets.
        logprobs: &'a [u8],
        tokens: ChunkTokens,
    },
    /// Output that gives no text yet. Text that only repeats the prefill counts as no token.
    Held {
        choice: u32,
        output: HeldOutput,
        tokens: ChunkTokens,
    },
    /// A choice's calls so far, after a chunk that added to them. It comes only if they may be shown.
    Calls {
        choice: u32,
        calls: &'a CallAssembler,
    },
    /// Every choice has finished. The caller waits briefly, then calls [`Reader::end`].
    AwaitingUsage,
    Finished(Completion),
    Failed(Fault),
}

/// The tokens of an upstream chunk. Of the chunk's deltas, only the first has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkTokens {
    /// The engine's running count grew by this much.
    Counted(u32),
    /// The engine gave no count, so all that is known is that a chunk has a token or more.
    AtLeast(u32),
}

impl ChunkTokens {
    pub fn get(self) -> u32 {
        let (Self::Counted(tokens) | Self::AtLeast(tokens)) = self;
        tokens
    }

    /// What the later deltas of the same chunk have.
    pub fn spent(self) -> Self {
        match self {
            Self::Counted(_) => Self::Counted(0),
            Self::AtLeast(_) => Self::AtLeast(0),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeldOutput {
    /// It may be markup. If it is not, a later delta gives it. The size is the memory that it takes.
    Text { bytes: usize },
    /// A fragment of a tool call, with its decoded size.
    Call { bytes: usize },
    /// The content that follows came as a trace. It is the answer only if it passes validation.
    UncheckedAnswer,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    /// There is one for each requested choice.
    pub choices: Vec<Ending>,
    /// The engine named no finish reason for some choice, so the end of its stream stood in for one.
    pub lacks_reason: bool,
    pub usage: ReportedUsage,
}
