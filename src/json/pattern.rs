//! Recognizes JSON that differs from an earlier document only in its strings and numbers.

use super::lenient::{LenientDocument, LenientValue};
use super::string_end::short_string;
use super::tape::unsigned_number;
use super::text::Escaped;

const DOCUMENT_BYTES_MAX: usize = 4096;
const GAPS_MAX: usize = 32;

/// A document on one line, with values cut out. Bytes that are the same around valid strings and
/// numbers have the same structure, so they need no parsing.
#[derive(Clone, PartialEq)]
pub struct JsonPattern {
    fixed: Vec<u8>,
    /// Each comes after this many more bytes of `fixed`.
    gaps: Vec<(u16, Gap)>,
}

/// What a pattern takes in place of a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Gap {
    /// A string that is not empty.
    String,
    /// The same, and it is given to the caller.
    Text,
    /// A number with no sign and no exponent.
    Number,
    /// A whole number, which goes to this place in the caller's list.
    Count(u8),
}

impl JsonPattern {
    /// `gap` is asked about each number, and each string that is not empty.
    pub fn of(
        document: &LenientDocument<'_>,
        gap: impl Fn(LenientValue<'_>) -> Option<Gap>,
    ) -> Option<Self> {
        let root = document.root();
        let bytes = root.raw().as_bytes();
        if bytes.len() > DOCUMENT_BYTES_MAX || memchr::memchr2(b'\n', b'\r', bytes).is_some() {
            return None;
        }
        let (mut fixed, mut gaps, mut from) = (Vec::new(), Vec::new(), 0);
        for value in document.values() {
            let has_content = value.is_number() || !value.inside().is_empty();
            if let Some(gap) = has_content.then(|| gap(value)).flatten() {
                let start = root.offset_of(value.raw())?;
                fixed.extend_from_slice(&bytes[from..start]);
                gaps.push(((start - from) as u16, gap));
                from = start + value.raw().len();
            }
        }
        fixed.extend_from_slice(&bytes[from..]);
        (gaps.len() <= GAPS_MAX).then_some(Self { fixed, gaps })
    }

    /// The text of bytes that match, which is empty if the pattern has none. `counts` is filled in
    /// as far as they match.
    #[inline]
    pub fn read<'a>(&self, mut rest: &'a [u8], counts: &mut [Option<u32>]) -> Option<Escaped<'a>> {
        let (mut fixed, mut text) = (&self.fixed[..], Escaped::default());
        for &(len, gap) in &self.gaps {
            let before;
            (before, fixed) = fixed.split_at(len.into());
            rest = rest.strip_prefix(before)?;
            let len = match gap {
                Gap::String => plain_string(rest).or_else(|| Some(string(rest)?.len() + 2))?,
                Gap::Text => {
                    text = string(rest)?;
                    text.len() + 2
                }
                Gap::Number => unsigned_number(rest)?,
                Gap::Count(place) => {
                    let (count, len) = count(rest)?;
                    counts[usize::from(place)] = Some(count);
                    len
                }
            };
            rest = &rest[len..];
        }
        (rest == fixed).then_some(text)
    }
}

#[inline]
fn plain_string(json: &[u8]) -> Option<usize> {
    short_string(json).filter(|&len| len > 2 && json[0] == b'"')
}

#[inline]
fn string(json: &[u8]) -> Option<Escaped<'_>> {
    let inside = json.strip_prefix(b"\"")?;
    Escaped::before_quote(inside).filter(|it| (1..inside.len()).contains(&it.len()))
}

/// The number and its length.
#[inline]
fn count(json: &[u8]) -> Option<(u32, usize)> {
    let digit = |at: usize| char::from(*json.get(at)?).to_digit(10);
    let (mut count, mut len) = (digit(0)?, 1);
    while let Some(digit) = digit(len).filter(|_| count > 0) {
        (count, len) = (count.checked_mul(10)?.checked_add(digit)?, len + 1);
    }
    Some((count, len))
}
