//! Text that stays JSON-escaped from the socket it came in on to the socket it leaves by.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

/// The inside of a JSON string: valid UTF-8 with valid escapes and no lone surrogate.
///
/// Usually a span of the client's body. `Debug` shows only the length, so that no log or panic
/// can quote a prompt.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Text(Bytes);

impl Text {
    /// Escapes plain text.
    pub fn encode(plain: &str) -> Self {
        let quoted = Bytes::from(sonic_rs::to_vec(plain).expect("a string always serializes"));
        Self(quoted.slice(1..quoted.len() - 1))
    }

    /// Adopts the inside of a string that sonic-rs has skipped over.
    ///
    /// Its lazy parser checks everything but `\u` escapes. A lone surrogate becomes U+FFFD, since
    /// some engines refuse one; a malformed escape gives `None`.
    pub fn from_parsed(span: Bytes) -> Option<Self> {
        mend_escapes(span).map(Self)
    }

    /// Adopts the inside of a string from JSON that has passed [`mend_escapes`] and sonic-rs.
    pub fn trusted(span: Bytes) -> Self {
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
    /// Accepts bytes that may stand between two quotes as they are.
    pub fn check(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while let Some((&byte, tail)) = rest.split_first() {
            rest = match (byte, tail.first()) {
                (b'"' | ..0x20, _) => return None,
                (b'\\', Some(b'u')) => match unicode_escape(rest)? {
                    UnicodeEscape::Character { len } => &rest[len..],
                    UnicodeEscape::LoneSurrogate => return None,
                },
                (b'\\', Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't')) => &tail[1..],
                (b'\\', _) => return None,
                _ => tail,
            };
        }
        (bytes.is_ascii() || str::from_utf8(bytes).is_ok()).then_some(Self(bytes))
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

    /// The plain text; borrowed when there is nothing to unescape.
    pub fn decode(self) -> Cow<'a, str> {
        if memchr::memchr(b'\\', self.0).is_none() {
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

/// Replaces every lone surrogate in some JSON with U+FFFD; `None` if a `\u` escape is malformed.
pub fn mend_escapes(json: Bytes) -> Option<Bytes> {
    let lone = lone_surrogates(&json)?;
    if lone.is_empty() {
        return Some(json);
    }
    let mut mended = json.to_vec();
    for at in lone {
        mended[at..at + UNICODE_ESCAPE_LEN].copy_from_slice(br"\ufffd");
    }
    Some(mended.into())
}

const UNICODE_ESCAPE_LEN: usize = br"\u0000".len();

enum UnicodeEscape {
    Character { len: usize },
    LoneSurrogate,
}

/// The offsets of lone surrogates, or `None` if a `\u` escape is malformed.
fn lone_surrogates(span: &[u8]) -> Option<Vec<usize>> {
    let mut lone = Vec::new();
    let mut unread = 0;
    for at in memchr::memmem::find_iter(span, br"\u") {
        if at < unread {
            continue;
        }
        let backslashes_before = span[unread..at].iter().rev().take_while(|&&b| b == b'\\');
        if backslashes_before.count() % 2 == 1 {
            continue;
        }
        unread = match unicode_escape(&span[at..])? {
            UnicodeEscape::Character { len } => at + len,
            UnicodeEscape::LoneSurrogate => {
                lone.push(at);
                at + UNICODE_ESCAPE_LEN
            }
        };
    }
    Some(lone)
}

fn unicode_escape(bytes: &[u8]) -> Option<UnicodeEscape> {
    Some(match code_unit(bytes)? {
        0xD800..0xDC00 => match code_unit(&bytes[UNICODE_ESCAPE_LEN..]) {
            Some(0xDC00..0xE000) => UnicodeEscape::Character {
                len: 2 * UNICODE_ESCAPE_LEN,
            },
            _ => UnicodeEscape::LoneSurrogate,
        },
        0xDC00..0xE000 => UnicodeEscape::LoneSurrogate,
        _ => UnicodeEscape::Character {
            len: UNICODE_ESCAPE_LEN,
        },
    })
}

fn code_unit(bytes: &[u8]) -> Option<u16> {
    let mut unit = [0; 2];
    hex::decode_to_slice(bytes.strip_prefix(br"\u")?.get(..4)?, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(inside: &'static str) -> Option<String> {
        Text::from_parsed(inside.into()).map(|text| text.decode().into_owned())
    }

    #[test]
    fn plain_text_survives_a_round_trip() {
        for plain in ["", "plain", "a \"quote\"\n\tand \\u0041 é 🦀 \u{1}"] {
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
