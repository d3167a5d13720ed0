//! What a request used.

use std::ops::AddAssign;

use super::Money;

/// More characters than a token of ordinary text averages, in any common vocabulary.
pub const TOKEN_CHARS_MAX: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub tokens: Tokens,
    /// The searches that succeeded; `None` if search was not offered.
    pub searches: Option<u32>,
    pub cost: Money,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub prompt: u32,
    /// Part of `prompt`.
    pub cached: u32,
    pub completion: u32,
    /// Part of `completion`.
    pub reasoning: u32,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        u64::from(self.prompt) + u64::from(self.completion)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.prompt = self.prompt.saturating_add(more.prompt);
        self.cached = self.cached.saturating_add(more.cached);
        self.completion = self.completion.saturating_add(more.completion);
        self.reasoning = self.reasoning.saturating_add(more.reasoning);
    }
}
