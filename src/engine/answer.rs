//! Collects a whole reply, for the gateway's own requests.

use serde::Deserialize;

use super::{Completion, Delta};
use crate::canonical::{Ending, Fault};

/// This bounds text and logprobs together. Our own requests ask for a few tokens.
const ANSWER_BYTES_MAX: usize = 8 << 20;

/// The text of the first choice, and the endings of all.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub reasoning: String,
    pub content: String,
    /// The text of each delta, trace and answer alike.
    pub tokens: Vec<String>,
    pub logprobs: Vec<TokenLogprobs>,
    pub completion: Completion,
    bytes: usize,
    fault: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TokenLogprobs {
    pub token: String,
    pub logprob: f64,
    pub bytes: Vec<u8>,
    /// Most likely first. An alternative has none of its own.
    #[serde(default)]
    pub top_logprobs: Vec<TokenLogprobs>,
}

impl Answer {
    /// The sink to give a [`super::Reader`].
    pub fn take(&mut self, delta: Delta<'_>) {
        let (whole, text, logprobs) = match delta {
            Delta::Reasoning {
                choice: 0, text, ..
            } => (&mut self.reasoning, text, &[][..]),
            Delta::Content {
                choice: 0,
                text,
                logprobs,
                ..
            } => (&mut self.content, text, logprobs),
            Delta::Finished(completion) => return self.completion = completion,
            Delta::Failed(fault) => return self.fault = Some(fault),
            _ => return,
        };
        self.bytes += text.len() + logprobs.len();
        if self.bytes > ANSWER_BYTES_MAX {
            return self.fault = Some(Fault::Broken);
        }
        let text = text.decode();
        whole.push_str(&text);
        if !text.is_empty() {
            self.tokens.push(text.into_owned());
        }
        let entries = sonic_rs::from_slice::<Vec<_>>(&[b"[", logprobs, b"]"].concat());
        self.logprobs.extend(entries.unwrap_or_default());
    }

    /// The answer, if the reader finished it.
    pub fn finish(self) -> Result<Self, Fault> {
        match self.fault {
            Some(fault) => Err(fault),
            None if self.completion.choices.is_empty() => Err(Fault::Broken),
            None => Ok(self),
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.completion.choices.first()
    }
}
