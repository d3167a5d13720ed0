//! The output of a rival that has yet to show that it gets further than the stalled leader.

use crate::engine::{ChunkTokens, Delta, HeldOutput, PromptUsage};
use crate::exchange::AttemptId;
use crate::json::Text;

/// A rival with more output than this takes over, since it would have to be thrown away otherwise.
const SET_ASIDE_BYTES_MAX: usize = 1 << 20;

pub struct SetAside {
    pub attempt: AttemptId,
    deltas: Vec<OwnedDelta>,
    pub bytes: usize,
}

enum OwnedDelta {
    Prompt(PromptUsage),
    Reasoning(u32, Text, ChunkTokens),
    Content(u32, Text, Vec<u8>, ChunkTokens),
    Held(u32, HeldOutput, ChunkTokens),
}

impl SetAside {
    pub fn new(attempt: AttemptId) -> Self {
        Self {
            attempt,
            deltas: Vec::new(),
            bytes: 0,
        }
    }

    /// False if there is no room for more.
    pub fn push(&mut self, delta: Delta<'_>) -> bool {
        let (owned, bytes) = match delta {
            Delta::Prompt(usage) => (OwnedDelta::Prompt(usage), 0),
            Delta::Reasoning {
                choice,
                text,
                tokens,
            } => (
                OwnedDelta::Reasoning(choice, text.into(), tokens),
                text.len(),
            ),
            Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            } => (
                OwnedDelta::Content(choice, text.into(), logprobs.to_vec(), tokens),
                text.len() + logprobs.len(),
            ),
            Delta::Held {
                choice,
                output,
                tokens,
            } => {
                // The attempt's reader keeps the output itself.
                let bytes = match output {
                    HeldOutput::Text { bytes } | HeldOutput::Call { bytes } => bytes,
                    HeldOutput::UncheckedAnswer => 0,
                };
                (OwnedDelta::Held(choice, output, tokens), bytes)
            }
            // Each of these has all the calls so far, so the next one will do.
            Delta::Calls { .. } => return true,
            Delta::AwaitingUsage | Delta::Finished(_) | Delta::Failed(_) => return true,
        };
        self.deltas.push(owned);
        self.bytes += size_of::<OwnedDelta>() + bytes;
        self.bytes < SET_ASIDE_BYTES_MAX
    }

    pub fn deltas(&self) -> impl Iterator<Item = Delta<'_>> {
        self.deltas.iter().map(|owned| match *owned {
            OwnedDelta::Prompt(usage) => Delta::Prompt(usage),
            OwnedDelta::Reasoning(choice, ref text, tokens) => Delta::Reasoning {
                choice,
                text: text.escaped(),
                tokens,
            },
            OwnedDelta::Content(choice, ref text, ref logprobs, tokens) => Delta::Content {
                choice,
                text: text.escaped(),
                logprobs,
                tokens,
            },
            OwnedDelta::Held(choice, output, tokens) => Delta::Held {
                choice,
                output,
                tokens,
            },
        })
    }
}
