//! Enforces `max_tokens` for one choice, on a route that ignores it.
//!
//! The engine's running count, or else the number of chunks, never cuts a route that obeys. Where
//! uncounted chunks hold several tokens, a [`TextCounter`] counts too. It can differ from the engine,
//! so text past the cap is only set aside, and is dropped once the route has clearly ignored the cap.

use super::Piece;
use crate::canonical::TOKEN_CHARS_MAX;
use crate::json::{Escaped, Text};

const COUNTED_AT_ONCE_BYTES_MAX: usize = 8 * 1024;
/// A difference in counting may explain this much excess, however short the output.
const DOUBT_BYTES: usize = 64;

/// Counts output that its engine has not counted.
pub trait TextCounter {
    fn count(&self, text: &str) -> u32;
    /// How much more than `bytes` the engine might fit into the tokens that they were counted as.
    fn doubt_bytes(&self, bytes: usize) -> usize;
}

pub struct Cap {
    /// `None` if there is no cap.
    tokens_left: Option<u32>,
    /// How many tokens of the cap the text that has been counted leaves.
    room: u32,
    /// How much of the trace and of the content has been counted.
    counted_bytes: [usize; 2],
    chunks: usize,
    excess: Vec<Excess>,
    excess_bytes: usize,
    doubt_bytes: usize,
}

/// A piece that lies past the cap.
pub enum Excess {
    Trace(Text),
    Answer(Text, Vec<u8>),
}

impl Excess {
    pub fn piece(&self) -> Piece<'_> {
        match self {
            Self::Trace(text) => Piece::Trace(text.escaped()),
            Self::Answer(text, logprobs) => Piece::Answer(text.escaped(), logprobs),
        }
    }
}

impl Cap {
    pub fn new(max_tokens: Option<u32>) -> Self {
        Self {
            tokens_left: max_tokens,
            room: max_tokens.unwrap_or(u32::MAX),
            counted_bytes: [0; 2],
            chunks: 0,
            excess: Vec::new(),
            excess_bytes: 0,
            doubt_bytes: 0,
        }
    }

    pub fn has_room(&self, tokens: u32) -> bool {
        self.tokens_left.is_none_or(|left| tokens <= left)
    }

    pub fn spend(&mut self, tokens: u32) {
        self.tokens_left = self.tokens_left.map(|left| left.saturating_sub(tokens));
    }

    /// How much another attempt may write.
    pub fn left(&self) -> Option<u32> {
        self.tokens_left
            .map(|left| if self.has_excess() { 0 } else { left })
    }

    /// Makes way for another attempt, which may write `left` tokens.
    pub fn hand_over(&mut self, left: Option<u32>) {
        self.tokens_left = left;
    }

    /// `None` if the piece fits after the trace and content that are `written`. Otherwise the text
    /// that does fit; the rest is set aside, with all of the piece's logprobs.
    pub fn trim(
        &mut self,
        counter: &dyn TextCounter,
        written: [&[u8]; 2],
        piece: Piece<'_>,
        chunks: u32,
    ) -> Option<Text> {
        self.tokens_left?;
        let (Piece::Trace(text) | Piece::Answer(text, _)) = piece;
        self.chunks += chunks as usize;
        let (fitting, rest) = match self.has_excess() {
            true => (Text::default(), text.into()),
            false => self.split(counter, written, text)?,
        };
        self.doubt_bytes =
            counter.doubt_bytes(self.counted_bytes.iter().sum::<usize>() + fitting.len());
        self.excess_bytes += rest.len().max(1);
        self.excess.push(match piece {
            Piece::Trace(_) => Excess::Trace(rest),
            Piece::Answer(_, logprobs) => Excess::Answer(rest, logprobs.to_vec()),
        });
        Some(fitting)
    }

    pub fn has_excess(&self) -> bool {
        !self.excess.is_empty()
    }

    /// Whether the excess is more than a difference in counting explains.
    pub fn is_far_exceeded(&self) -> bool {
        self.excess_bytes > DOUBT_BYTES + self.doubt_bytes
    }

    pub fn take_excess(&mut self) -> Vec<Excess> {
        self.excess_bytes = 0;
        std::mem::take(&mut self.excess)
    }

    fn split(
        &mut self,
        counter: &dyn TextCounter,
        written: [&[u8]; 2],
        text: Escaped<'_>,
    ) -> Option<(Text, Text)> {
        let bytes = written[0].len() + written[1].len() + text.len();
        let uncounted = bytes - self.counted_bytes.iter().sum::<usize>();
        // A token has at least one byte.
        let surely_fits = uncounted <= COUNTED_AT_ONCE_BYTES_MAX.min(self.room as usize);
        // Chunks that are this short on average are taken for single tokens.
        if surely_fits || bytes <= self.chunks * TOKEN_CHARS_MAX {
            return None;
        }
        for (written, counted) in written.into_iter().zip(&mut self.counted_bytes) {
            if written.len() > *counted {
                let new = Escaped::trusted(&written[*counted..]).decode();
                self.room = self.room.saturating_sub(counter.count(&new));
                *counted = written.len();
            }
        }
        if text.len() <= self.room as usize {
            return None;
        }
        let plain = text.decode();
        let (fitting, rest) = plain.split_at(fitting_bytes(counter, &plain, self.room));
        (!rest.is_empty()).then(|| (fitting.into(), rest.into()))
    }
}

/// The length of the longest beginning that has at most `room` tokens and splits no word.
fn fitting_bytes(counter: &dyn TextCounter, text: &str, mut room: u32) -> usize {
    let mut start = 0;
    while start < text.len() {
        let part = &text[start..text.floor_char_boundary(start + COUNTED_AT_ONCE_BYTES_MAX)];
        let Some(left) = room.checked_sub(counter.count(part)) else {
            let ends: Vec<_> = (1..part.len()).filter(|&at| ends_word(part, at)).collect();
            let fitting = ends.partition_point(|&end| counter.count(&part[..end]) <= room);
            return start + ends[..fitting].last().unwrap_or(&0);
        };
        (start, room) = (start + part.len(), left);
    }
    start
}

/// Half a word can have more tokens than all of it, and a space belongs to the word after it.
fn ends_word(text: &str, at: usize) -> bool {
    let (before, after) = (text.as_bytes()[at - 1], text.as_bytes()[at]);
    let in_word = before == b' ' || (before.is_ascii_alphabetic() && after.is_ascii_alphabetic());
    text.is_char_boundary(at) && !in_word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_token_past_the_cap_is_refused() {
        let mut cap = Cap::new(Some(2));
        let admit = |tokens| {
            let has_room = cap.has_room(tokens);
            cap.spend(tokens);
            has_room
        };
        assert_eq!([1, 1, 0, 1].map(admit), [true, true, true, false]);
        assert!(Cap::new(None).has_room(u32::MAX));
    }
}
