//! The size of output, as far as it is known while the output flows.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use crate::engine::ChunkTokens;
use crate::repair::TextCounter;
use crate::routing::OutputRate;
use crate::tokens::Tokenizer;

/// A tokenizer and an engine may differ by one byte in so many.
const TOKENIZER_DOUBT_SHARE: usize = 8;
/// Text may have this many times the bytes to a token that a route's rate says.
const RATE_DOUBT_FACTOR: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The tokens that an engine has counted.
    pub counted: u32,
    /// The chunks that no engine has counted, and their decoded size.
    pub chunks: u32,
    pub bytes: usize,
}

impl Tally {
    /// `bytes` is called only if the size is needed.
    #[inline]
    pub fn of(tokens: ChunkTokens, bytes: impl FnOnce() -> usize) -> Self {
        match tokens {
            ChunkTokens::Counted(counted) => Self {
                counted,
                ..Self::default()
            },
            ChunkTokens::AtLeast(chunks) => Self {
                counted: 0,
                chunks,
                bytes: bytes(),
            },
        }
    }

    pub fn is_exact(self) -> bool {
        self.chunks == 0
    }

    /// The fewest tokens that the output can have.
    pub fn least(self) -> u32 {
        self.counted.saturating_add(self.chunks)
    }

    #[inline]
    pub fn estimate(self, rate: OutputRate) -> u32 {
        match self.is_exact() {
            true => self.counted,
            false => (self.counted).saturating_add(rate.tokens(self.bytes, self.chunks)),
        }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            counted: self.counted.saturating_add(more.counted),
            chunks: self.chunks.saturating_add(more.chunks),
            bytes: self.bytes + more.bytes,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}

impl TextCounter for Tokenizer {
    fn count(&self, text: &str) -> u32 {
        self.count_text(text)
    }

    fn doubt_bytes(&self, bytes: usize) -> usize {
        bytes / TOKENIZER_DOUBT_SHARE
    }
}

impl TextCounter for OutputRate {
    fn count(&self, text: &str) -> u32 {
        self.tokens_by_size(text.len())
    }

    fn doubt_bytes(&self, bytes: usize) -> usize {
        bytes * (RATE_DOUBT_FACTOR - 1)
    }
}
