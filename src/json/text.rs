//! Text that stays JSON-escaped from the socket it came in on to the socket it leaves by.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use super::escape::{self, Escape, mend_escapes};

/// The inside of a JSON string: valid UTF-8 with valid escapes and no lone surrogate.
///
/// Usually a span of the client's body. `Debug` shows only the length, so that no log or panic
/// can quote a prompt.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Text(Bytes);

impl Text {
    /// What a text that owns its bytes may allocate beside them, to be shared.
    pub const OVERHEAD_BYTES: usize = 64;

    /// Escapes plain text.
    pub fn encode(plain: &str) -> Self {
        let mut escaped = Vec::new();
        escape::write(&mut escaped, plain);
        Self(escaped.into_boxed_slice().into())
    }

    /// Wraps a constant that is already escaped.
    pub const fn from_static(escaped: &'static str) -> Self {
        Self(Bytes::from_static(escaped.as_bytes()))
    }

    /// Adopts the inside of a string that has been scanned.
    ///
    /// The scan checks everything but `\u` escapes. A lone surrogate becomes U+FFFD, since
    /// some engines refuse one; a malformed escape gives `None`.
    pub fn from_parsed(span: Bytes) -> Option<Self> {
        mend_escapes(span).map(Self)
    }

    /// Adopts the inside of a string from JSON that has passed [`mend_escapes`] and the scan.
    pub const fn trusted(span: Bytes) -> Self {
        Self(span)
    }

    pub fn escaped(&self) -> Escaped<'_> {
        Escaped(&self.0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn span(&self) -> &Bytes {
        &self.0
    }

    /// The escaped length, which is never below the plain length.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn decode(&self) -> Cow<'_, str> {
        self.escaped().decode()
    }
}

impl From<&str> for Text {
    fn from(plain: &str) -> Self {
        Self::encode(plain)
    }
}

impl From<Escaped<'_>> for Text {
    fn from(text: Escaped<'_>) -> Self {
        Self(Bytes::copy_from_slice(text.0))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.escaped().fmt(f)
    }
}

/// A borrowed [`Text`], usually a span of an upstream read buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Escaped<'a>(&'a [u8]);

impl<'a> Escaped<'a> {
    /// U+FFFD, which stands in for a character that cannot be read.
    pub const REPLACEMENT: Self = Self(escape::REPLACEMENT);

    /// Accepts bytes that may stand between two quotes as they are.
    pub fn check(bytes: &'a [u8]) -> Option<Self> {
        Self::before_quote(bytes).filter(|text| text.len() == bytes.len())
    }

    /// Accepts what comes before the first quote that is not escaped, or all if there is none.
    #[inline]
    pub(super) fn before_quote(bytes: &'a [u8]) -> Option<Self> {
        let (mut rest, mut is_ascii) = (bytes, true);
        while let Some((&byte, tail)) = rest.split_first() {
            is_ascii &= byte.is_ascii();
            rest = match byte {
                b'"' => break,
                ..0x20 => return None,
                b'\\' => match escape::read(rest)? {
                    Escape::Char(_, width) => &rest[width..],
                    Escape::LoneSurrogate => return None,
                },
                _ => tail,
            };
        }
        let text = &bytes[..bytes.len() - rest.len()];
        (is_ascii || str::from_utf8(text).is_ok()).then_some(Self(text))
    }

    /// Wraps bytes that are whole escaped texts joined, or one cut between two characters.
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Each character, with the number of bytes that spell it here.
    #[inline]
    pub fn chars(self) -> impl Iterator<Item = (char, usize)> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (character, width) = escape::first_char(rest)?;
            rest = &rest[width..];
            Some((character, width))
        })
    }

    /// The number of characters. It stops only at escapes, so it is faster than [`Self::chars`].
    pub fn char_count(self) -> usize {
        let is_first_byte = |byte: &&u8| !matches!(byte, 0x80..0xC0);
        let mut count = self.0.iter().filter(is_first_byte).count();
        let mut rest = self.0;
        while let Some(at) = memchr::memchr(b'\\', rest) {
            let width = escape::first_char(&rest[at..]).map_or(1, |(_, width)| width);
            count -= width - 1;
            rest = &rest[at + width..];
        }
        count
    }

    /// The size of the plain text, which is the same however the text was escaped.
    pub fn decoded_len(self) -> usize {
        let (mut len, mut rest) = (self.0.len(), self.0);
        while let Some(at) = memchr::memchr(b'\\', rest) {
            let (character, width) = escape::first_char(&rest[at..]).unwrap_or(('\\', 1));
            len -= width.saturating_sub(character.len_utf8());
            rest = &rest[at + width..];
        }
        len
    }

    pub fn has_escapes(self) -> bool {
        memchr::memchr(b'\\', self.0).is_some()
    }

    /// The plain text; borrowed when there is nothing to unescape.
    pub fn decode(self) -> Cow<'a, str> {
        if !self.has_escapes() {
            return simdutf8::basic::from_utf8(self.0)
                .unwrap_or_default()
                .into();
        }
        let quoted = [b"\"", self.0, b"\""].concat();
        sonic_rs::from_slice::<String>(&quoted)
            .unwrap_or_default()
            .into()
    }

    /// Appends the text as a JSON string, with its quotes.
    pub fn write_quoted(self, out: &mut Vec<u8>) {
        out.reserve(self.0.len() + 2);
        out.push(b'"');
        out.extend_from_slice(self.0);
        out.push(b'"');
    }
}

impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes of text>", self.0.len())
    }
}

/// One whole, valid JSON value, kept byte for byte as it was written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RawJson(pub Bytes);

impl RawJson {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes of JSON>", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn characters_are_those_that_another_parser_reads(
            inside in r#"([a-zé中🦀]|\\["\\/bfnrt]|\\u00[0-9a-fA-F]{2}|\\ud83e\\udd80){0,12}"#,
        ) {
            let plain: String = serde_json::from_str(&format!("\"{inside}\"")).unwrap();
            let text = Escaped::check(inside.as_bytes()).unwrap();
            let (read, widths): (String, Vec<usize>) = text.chars().unzip();
            prop_assert_eq!((&read, widths.iter().sum()), (&plain, inside.len()));
            prop_assert_eq!(text.char_count(), plain.chars().count());
            prop_assert_eq!(text.decoded_len(), plain.len());
            prop_assert_eq!(text.decode(), plain);
        }

        #[test]
        fn broken_text_is_walked_to_its_end(
            bytes in prop::collection::vec(prop::sample::select(&b"\\\\ud8c0\xf0\x9f\xff"[..]), 0..16),
        ) {
            let text = Escaped::trusted(&bytes);
            prop_assert_eq!(text.chars().map(|(_, width)| width).sum::<usize>(), bytes.len());
            prop_assert!(text.char_count() <= bytes.len());
        }
    }

    fn parsed(inside: &'static str) -> Option<String> {
        Text::from_parsed(inside.into()).map(|text| text.decode().into_owned())
    }

    #[test]
    fn plain_text_survives_a_round_trip() {
        let long = "é\"🦀\n".repeat(1000);
        for plain in ["", "plain", &long, "a \"quote\"\n\tand \\u0041 é 🦀 \u{1}"] {
            let text = Text::encode(plain);
            assert_eq!(text.decode(), plain);
            assert_eq!(Escaped::check(text.as_bytes()), Some(text.escaped()));
        }
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        assert_eq!(parsed(r"cut \ud83e").unwrap(), "cut \u{fffd}");
        assert_eq!(parsed(r"\udd80\ud83e\udd80").unwrap(), "\u{fffd}🦀");
        assert_eq!(parsed(r"\ud83e\ud83e\udd80").unwrap(), "\u{fffd}🦀");
        assert_eq!(parsed(r"\\ud83e").unwrap(), r"\ud83e");
        assert_eq!(parsed(r"\\\ud83e").unwrap(), "\\\u{fffd}");
        assert_eq!(parsed(r"\uZZZZ"), None);
    }

    #[test]
    fn check_refuses_what_would_break_a_string() {
        let bad: [&[u8]; 7] = [
            b"a\"b", b"a\n", b"a\\", br"\q", br"\u12", br"\ud83e", b"\xc3",
        ];
        for bytes in bad {
            assert_eq!(Escaped::check(bytes), None, "{bytes:?}");
        }
    }

    #[test]
    fn debug_quotes_nothing() {
        assert!(!format!("{:?}", Text::encode("secret")).contains("secret"));
    }
}
