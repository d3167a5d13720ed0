//! Finds where a JSON string ends, and checks it in the same pass.

use multiversion::multiversion;
use wide::u8x16;

use super::escape::short_escape;

/// Past this length, reading whole blocks is worth a call.
const SHORT_STRING_BYTES_MAX: usize = 128;
const BLOCK_BYTES: usize = 128;

#[derive(Debug, PartialEq)]
pub(super) struct FoundString {
    /// It includes the quotes.
    pub len: usize,
    pub has_unicode_escape: bool,
}

/// The length, with its quotes, of a short string that has no escapes.
#[inline(always)]
pub(super) fn short_string(json: &[u8]) -> Option<usize> {
    let inside = json.get(1..json.len().min(1 + SHORT_STRING_BYTES_MAX))?;
    let end = first_special(inside)?;
    (inside[end] == b'"').then_some(end + 2)
}

/// The string that `json` begins with, if it is valid. The digits of `\u` escapes are not checked.
pub(super) fn any_string(json: &[u8]) -> Option<FoundString> {
    json.starts_with(b"\"").then_some(())?;
    let (mut at, mut has_unicode_escape) = (1, false);
    loop {
        let (usual_end, saw_unicode_escape) = end_of_usual_blocks(json, at);
        has_unicode_escape |= saw_unicode_escape;
        // The blocks may have ended in the middle of an escape.
        at = usual_end - usize::from(json[usual_end - 1] == b'\\');
        // They must not begin after `\\`, or they would take its second half for an escape.
        while at < usual_end + BLOCK_BYTES || json[at - 1] == b'\\' {
            at += first_special(&json[at..])?;
            match json[at..] {
                [b'"', ..] => {
                    return Some(FoundString {
                        len: at + 1,
                        has_unicode_escape,
                    });
                }
                [b'\\', b'u', ..] => has_unicode_escape = true,
                [b'\\', letter, ..] if short_escape(letter).is_some() => {}
                _ => return None,
            }
            at += 2;
        }
    }
}

/// Where the first quote, backslash or control character is.
#[inline(always)]
fn first_special(bytes: &[u8]) -> Option<usize> {
    let (blocks, tail) = bytes.as_chunks::<16>();
    for (index, &block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(block);
        let is = |byte| block.simd_eq(u8x16::splat(byte));
        let special = (is(b'"') | is(b'\\') | block.simd_lt(u8x16::splat(b' '))).to_bitmask();
        if special != 0 {
            return Some(16 * index + special.trailing_zeros() as usize);
        }
    }
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
    Some(16 * blocks.len() + tail.iter().position(is_special)?)
}

/// How far from `at` whole blocks have no closing quote, no control character and only the most
/// common escapes, and whether `\u` was among those.
#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn end_of_usual_blocks(json: &[u8], mut at: usize) -> (usize, bool) {
    let mut has_unicode_escape = false;
    while let Some(block) = json[at - 1..].first_chunk::<{ BLOCK_BYTES + 1 }>() {
        // With no branch in it, this becomes vector code.
        let (mut is_usual, mut has_letter_u) = (true, false);
        for (&before, &byte) in block.iter().zip(&block[1..]) {
            let is_escaped = before == b'\\';
            let is_usual_escape =
                (byte == b'n') | (byte == b'"') | (byte == b't') | (byte == b'u') | (byte == b'r');
            let is_text = (byte >= b' ') & (byte != b'"');
            is_usual &= (is_escaped & is_usual_escape) | (!is_escaped & is_text);
            has_letter_u |= is_escaped & (byte == b'u');
        }
        if !is_usual {
            break;
        }
        has_unicode_escape |= has_letter_u;
        at += BLOCK_BYTES;
    }
    (at, has_unicode_escape)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::Deserializer;

    use super::*;
    use crate::testing::seeded;

    const ESCAPES: &[&str] = &[r"\n", r#"\""#, r"\\", r"\\\\", r"\/", r"\u00e9"];
    const FLAWS: &[&str] = &["\"", r"\x", "\n", r#"\\""#];

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn agrees_with_another_parser_wherever_the_blocks_end(
            pieces in vec(
                (
                    prop_oneof![0..3usize, 120..132usize, 250..260usize],
                    prop_oneof![9 => prop::sample::select(ESCAPES), 1 => prop::sample::select(FLAWS)],
                ),
                0..6,
            ),
            ending in prop::sample::select(&["", "\"", "\\"][..]),
            rest in prop_oneof![Just(0), Just(200usize)],
        ) {
            let inside = String::from_iter(pieces.iter().map(|(len, it)| "a".repeat(*len) + it));
            let json = format!("\"{inside}{ending}{}", " ".repeat(rest));
            let mut parser = Deserializer::from_str(&json).into_iter::<String>();
            let expected = parser.next().and_then(Result::ok).map(|text| FoundString {
                len: parser.byte_offset(),
                has_unicode_escape: text.contains('é'),
            });
            prop_assert_eq!(any_string(json.as_bytes()), expected);
        }
    }
}
