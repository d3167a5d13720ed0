//! The one reader and the one writer of the escapes in a JSON string.

use bytes::Bytes;
use sonic_rs::format::{CompactFormatter, Formatter};

/// The width of one `\u` escape. A surrogate pair is two of them.
pub const UNICODE_ESCAPE_BYTES: usize = br"\u0000".len();
/// U+FFFD, which stands in for a character that cannot be read.
pub(super) const REPLACEMENT: &[u8; UNICODE_ESCAPE_BYTES] = br"\ufffd";

#[derive(Clone, Copy)]
pub(super) enum Escape {
    /// The character, and how many bytes spell it.
    Char(char, usize),
    LoneSurrogate,
}

/// sonic-rs reserves six times the size of what it escapes, so a long text goes to it in blocks.
const ESCAPE_BLOCK_BYTES: usize = 1024;

/// Appends plain text as the inside of a string.
pub(super) fn write(out: &mut Vec<u8>, mut plain: &str) {
    while !plain.is_empty() {
        let (block, rest) = plain.split_at(plain.floor_char_boundary(ESCAPE_BLOCK_BYTES));
        (CompactFormatter.write_string_fast(out, block, false))
            .expect("writing to a vector cannot fail");
        plain = rest;
    }
}

/// Reads the escape with which `bytes` begin; `None` if it is malformed.
#[inline]
pub(super) fn read(bytes: &[u8]) -> Option<Escape> {
    match *bytes.get(1)? {
        b'u' => read_unicode(bytes),
        letter => Some(Escape::Char(short_escape(letter)?, 2)),
    }
}

/// What a backslash and this one letter stand for.
#[inline]
pub(super) fn short_escape(letter: u8) -> Option<char> {
    Some(match letter {
        b'"' | b'\\' | b'/' => char::from(letter),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return None,
    })
}

/// Whether the byte after these ones is the second byte of an escape.
fn ends_in_open_escape(before: &[u8]) -> bool {
    let backslashes = before.iter().rev().take_while(|&&byte| byte == b'\\');
    backslashes.count() % 2 == 1
}

/// The first character of escaped text, and its width. A broken one reads as U+FFFD.
#[inline]
pub(super) fn first_char(bytes: &[u8]) -> Option<(char, usize)> {
    let read = match *bytes.first()? {
        b'\\' => match read(bytes) {
            Some(Escape::Char(character, width)) => Some((character, width)),
            Some(Escape::LoneSurrogate) => {
                Some((char::REPLACEMENT_CHARACTER, UNICODE_ESCAPE_BYTES))
            }
            None => None,
        },
        ascii @ ..0x80 => Some((char::from(ascii), 1)),
        lead => {
            let width = lead.leading_ones() as usize;
            let plain = bytes.get(..width).and_then(|it| str::from_utf8(it).ok());
            plain.and_then(|it| Some((it.chars().next()?, width)))
        }
    };
    Some(read.unwrap_or((char::REPLACEMENT_CHARACTER, 1)))
}

/// Replaces every lone surrogate in some JSON with U+FFFD; `None` if a `\u` escape is malformed.
pub fn mend_escapes(json: Bytes) -> Option<Bytes> {
    Some(match has_lone_surrogate(&json)? {
        true => mended_copy(&json),
        false => json,
    })
}

/// `None` if a `\u` escape is malformed.
pub(super) fn has_lone_surrogate(json: &[u8]) -> Option<bool> {
    let mut found = false;
    for_each_lone_surrogate(json, |_| found = true)?;
    Some(found)
}

pub(super) fn mended_copy(json: &[u8]) -> Bytes {
    let mut mended = json.to_vec();
    for_each_lone_surrogate(json, |at| {
        mended[at..at + UNICODE_ESCAPE_BYTES].copy_from_slice(REPLACEMENT);
    });
    mended.into()
}

/// The first half of a surrogate pair, if escaped text ends with one.
pub fn trailing_high_surrogate(escaped: &[u8]) -> Option<[u8; UNICODE_ESCAPE_BYTES]> {
    let (before, last) = escaped.split_last_chunk()?;
    let is_high = matches!(code_unit(last)?, 0xD800..0xDC00);
    (is_high && !ends_in_open_escape(before)).then_some(*last)
}

/// Gives the offset of each; `None` if a `\u` escape is malformed.
fn for_each_lone_surrogate(json: &[u8], mut visit: impl FnMut(usize)) -> Option<()> {
    let mut unread = 0;
    for at in memchr::memmem::find_iter(json, br"\u") {
        if at < unread || ends_in_open_escape(&json[unread..at]) {
            continue;
        }
        unread = match read_unicode(&json[at..])? {
            Escape::Char(_, width) => at + width,
            Escape::LoneSurrogate => {
                visit(at);
                at + UNICODE_ESCAPE_BYTES
            }
        };
    }
    Some(())
}

#[inline]
fn read_unicode(bytes: &[u8]) -> Option<Escape> {
    let first = code_unit(bytes)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some(Escape::Char(character, UNICODE_ESCAPE_BYTES));
    }
    let second = code_unit(&bytes[UNICODE_ESCAPE_BYTES..]);
    let pair = second.and_then(|second| char::decode_utf16([first, second]).next()?.ok());
    Some(pair.map_or(Escape::LoneSurrogate, |character| {
        Escape::Char(character, 2 * UNICODE_ESCAPE_BYTES)
    }))
}

#[inline]
fn code_unit(bytes: &[u8]) -> Option<u16> {
    let mut unit = [0; 2];
    hex::decode_to_slice(bytes.strip_prefix(br"\u")?.get(..4)?, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}
