//! How much output a hold has to cover, on a route that may put several tokens in a chunk.

use crate::canonical::TOKEN_CHARS_MAX;
use crate::json::Escaped;

/// Only the size of a tool call is known, and its characters may be escaped in six bytes each.
const CALL_TOKEN_BYTES_MAX: usize = 3 * TOKEN_CHARS_MAX;

#[derive(Default)]
pub struct OutputEstimate {
    /// Counting characters takes time, so bytes are counted instead for as long as even that larger
    /// figure stays below what the number of chunks accounts for.
    characters: usize,
}

impl OutputEstimate {
    /// `chunks` is the number of chunks so far, including this one.
    pub fn add(&mut self, text: Escaped<'_>, chunks: u32) {
        let chunks_suffice = self.characters + text.len() <= chunks as usize * TOKEN_CHARS_MAX;
        self.characters += match chunks_suffice {
            true => text.len(),
            false => text.char_count(),
        };
    }

    /// The fewest tokens that the output is likely to have.
    pub fn tokens(&self, chunks: u32, call_bytes: usize) -> u32 {
        let by_size = self.characters / TOKEN_CHARS_MAX + call_bytes / CALL_TOKEN_BYTES_MAX;
        chunks.max(by_size as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_one_token_unless_the_text_is_too_long_for_that() {
        for (texts, tokens) in [
            (&[" a", " possible", " way"][..], 300),
            (&[" слово"], 100),
            (&[r" \u0441\u043b\u043e\u0432\u043e"], 100),
            (&[r"\n\t\t\t\t"], 100),
            (&[" these are several tokens more"], 500),
            (&[" слово слово"], 200),
        ] {
            let (mut estimate, count) = (OutputEstimate::default(), 100 * texts.len() as u32);
            for (chunks, text) in (1..=count).zip(texts.iter().cycle()) {
                estimate.add(Escaped::trusted(text.as_bytes()), chunks);
            }
            assert_eq!(estimate.tokens(count, 0), tokens, "{texts:?}");
        }
    }
}
