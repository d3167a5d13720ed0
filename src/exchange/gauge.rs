//! How much output a hold has to cover, on a route that may put several tokens in a chunk.

use crate::json::Escaped;

/// More than ordinary text averages, so that a hold is not used up before its money is.
pub const TOKEN_CHARS_MAX: usize = 6;
/// Of a tool call only the size is known, and an escaped character takes six bytes.
const CALL_TOKEN_BYTES_MAX: usize = 3 * TOKEN_CHARS_MAX;

#[derive(Default)]
pub struct OutputEstimate {
    /// Bytes stand in for characters while the chunks explain even those.
    characters: usize,
}

impl OutputEstimate {
    /// `chunks` are all so far, with this one.
    pub fn add(&mut self, text: Escaped<'_>, chunks: u32) {
        let is_explained = self.characters + text.len() <= chunks as usize * TOKEN_CHARS_MAX;
        self.characters += match is_explained {
            true => text.len(),
            false => characters(text.as_bytes()),
        };
    }

    /// The fewest tokens that the output is likely to have.
    pub fn tokens(&self, chunks: u32, call_bytes: usize) -> u32 {
        let by_size = self.characters / TOKEN_CHARS_MAX + call_bytes / CALL_TOKEN_BYTES_MAX;
        chunks.max(by_size as u32)
    }
}

fn characters(escaped: &[u8]) -> usize {
    let (mut count, mut at) = (0, 0);
    while at < escaped.len() {
        at += match escaped[at..] {
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => escaped[at].leading_ones().max(1) as usize,
        };
        count += 1;
    }
    count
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
            let (mut gauge, count) = (OutputEstimate::default(), 100 * texts.len() as u32);
            for (chunks, text) in (1..=count).zip(texts.iter().cycle()) {
                gauge.add(Escaped::trusted(text.as_bytes()), chunks);
            }
            assert_eq!(gauge.tokens(count, 0), tokens, "{texts:?}");
        }
    }
}
