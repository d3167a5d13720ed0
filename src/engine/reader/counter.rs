//! Turns an engine's running count of one choice's output into the tokens of each chunk.

use super::delta::ChunkTokens;
use crate::engine::joining::ChunkSizes;

/// Tags and the wrapping of calls are tokens that bring no bytes.
const UNSEEN_TOKENS_MAX: usize = 256;
/// An engine may split one step's output into a few chunks, which then share a count.
const CHUNKS_AHEAD_MAX: u32 = 2;

#[derive(Clone, Default)]
pub(super) struct TokenCounter {
    /// The engine's last running count, if it could be true.
    running: Option<u32>,
    /// The last chunk with output had such a count.
    was_counted: bool,
    chunks: u32,
    bytes: usize,
    /// The tokens of the chunks so far.
    tokens: u32,
    first_chunk_tokens: u32,
    /// Those of `tokens` that only wrote again what was trimmed from the prefill.
    pub repeated: u32,
}

impl TokenCounter {
    /// The tokens of the next chunk, should it turn out to hold output.
    #[inline]
    pub fn measure(&mut self, running: Option<u32>, bytes: usize) -> ChunkTokens {
        self.bytes += bytes;
        let chunks = self.chunks.saturating_add(1);
        let is_possible = |&count: &u32| {
            count >= chunks.saturating_sub(CHUNKS_AHEAD_MAX).max(1)
                && count as usize <= self.bytes + UNSEEN_TOKENS_MAX
        };
        let count = running.filter(is_possible);
        if bytes == 0 && running.is_none() {
            return Self::without_count(self.was_counted);
        }
        let follows_count = std::mem::replace(&mut self.was_counted, count.is_some());
        self.running = count;
        match count {
            Some(count) => ChunkTokens::Counted(count.max(chunks).saturating_sub(self.tokens)),
            None => Self::without_count(follows_count && running.is_none()),
        }
    }

    /// Notes that the chunk held output.
    #[inline]
    pub fn add(&mut self, tokens: u32) {
        if self.chunks == 0 {
            self.first_chunk_tokens = tokens;
        }
        self.chunks = self.chunks.saturating_add(1);
        self.tokens = self.tokens.saturating_add(tokens);
    }

    pub fn sizes(&self) -> ChunkSizes {
        ChunkSizes {
            chunks: self.chunks,
            tokens: self.tokens,
            first_chunk_tokens: self.first_chunk_tokens,
        }
    }

    /// The fewest tokens that the output so far has.
    pub fn tokens(&self) -> u32 {
        self.tokens
    }

    /// The engine's count of all the output so far.
    pub fn running(&self) -> Option<u32> {
        self.running
    }

    /// llama.cpp gives its count only with the last chunk of a step.
    fn without_count(is_within_step: bool) -> ChunkTokens {
        match is_within_step {
            true => ChunkTokens::Counted(1),
            false => ChunkTokens::AtLeast(1),
        }
    }
}
