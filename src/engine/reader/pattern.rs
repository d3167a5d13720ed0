//! Recognizes a chunk that differs from an earlier one only in its text and its running figures.

use smallvec::SmallVec;

use super::choice::TextField;
use crate::json::{Escaped, LenientValue};
use crate::memory::prefetch;

const PATTERN_BYTES_MAX: usize = 2048;
/// llama.cpp has the most figures that change: four, and two more with a draft model.
const FIGURES_MAX: usize = 6;

/// The text of a chunk that has no other output.
pub(super) struct OnlyText<'a> {
    pub choice: u32,
    pub field: TextField,
    pub text: &'a str,
}

/// The last plain chunk, with its text and its changing figures cut out. A chunk with the same
/// bytes around the inside of a valid string and around numbers has the same structure, so it needs
/// no parsing.
#[derive(Default)]
pub(super) struct ChunkPattern {
    around: Vec<u8>,
    /// Where the text goes in `around`. It is 0 until a pattern has been learned.
    text_at: u16,
    /// Where each figure goes in `around`, in order. All come after the text.
    figures_at: SmallVec<[u16; FIGURES_MAX]>,
    /// Where the running count of output goes, or 0.
    count_at: u16,
    pub choice: u32,
    pub field: TextField,
}

impl ChunkPattern {
    /// `figures` are the numbers that change from chunk to chunk, and `count` is one of them.
    pub fn learn<'a>(
        &mut self,
        chunk: LenientValue<'a>,
        found: OnlyText<'a>,
        figures: impl Iterator<Item = LenientValue<'a>>,
        count: LenientValue<'a>,
    ) -> Option<()> {
        let bytes = chunk.raw().as_bytes();
        let text_start = chunk.offset_of(found.text)?;
        let mut spans = SmallVec::<[(usize, usize); FIGURES_MAX]>::new();
        for figure in figures {
            let start = chunk.offset_of(figure.raw())?;
            if start < text_start || spans.len() == FIGURES_MAX {
                return None;
            }
            spans.push((start, figure.raw().len()));
        }
        let size = bytes.len() - found.text.len();
        if size > PATTERN_BYTES_MAX || memchr::memchr(b'\n', bytes).is_some() {
            return None;
        }
        spans.sort_unstable();

        self.around.clear();
        self.around.reserve_exact(size);
        self.around.extend_from_slice(&bytes[..text_start]);
        self.figures_at.clear();
        (self.text_at, self.count_at) = (text_start as u16, 0);
        (self.choice, self.field) = (found.choice, found.field);
        let mut from = text_start + found.text.len();
        for (start, len) in spans {
            self.around.extend_from_slice(&bytes[from..start]);
            self.figures_at.push(self.around.len() as u16);
            if chunk.offset_of(count.raw()) == Some(start) {
                self.count_at = self.around.len() as u16;
            }
            from = start + len;
        }
        self.around.extend_from_slice(&bytes[from..]);
        Some(())
    }

    /// The text and the running count of a chunk that matches.
    #[inline]
    pub fn read<'a>(&self, chunk: &'a [u8]) -> Option<(Escaped<'a>, Option<u32>)> {
        let text_at = usize::from(self.text_at);
        let mut rest = chunk.strip_prefix(&self.around[..text_at])?;
        // The text's length is not known, so what follows it is matched from the end.
        let (mut end, mut count) = (self.around.len(), None);
        for &at in self.figures_at.iter().rev() {
            rest = rest.strip_suffix(&self.around[usize::from(at)..end])?;
            let is_in_number = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.');
            let start = rest.iter().rposition(|byte| !is_in_number(byte))? + 1;
            let number;
            (rest, number) = rest.split_at(start);
            number.first().filter(|first| first.is_ascii_digit())?;
            if at == self.count_at {
                count = Some(whole_number(number)?);
            }
            end = usize::from(at);
        }
        let text = rest.strip_suffix(&self.around[text_at..end])?;
        if text_at == 0 || text.is_empty() {
            return None;
        }
        Some((Escaped::check(text)?, count))
    }

    pub fn prefetch(&self) {
        prefetch(&self.around[..]);
    }
}

fn whole_number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0u32, |number, &digit| {
        number
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?)
    })
}
