//! Finding and parsing message heads, and deciding how their bodies are framed.

use std::mem::MaybeUninit;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use monoio_codec::{Decoded, Decoder};
use monoio_http::h1::codec::decoder::RequestHeadDecoder;

use super::{BodyFraming, Malformed};

/// This bound also keeps out the 64 KiB header name on which monoio-http panics.
pub const HEAD_BYTES_MAX: usize = 32 * 1024;
/// The size of monoio-http's header array.
const HEADERS_MAX: usize = 96;

/// Finds the end of a head in a growing buffer, looking at each byte once.
#[derive(Default)]
pub struct HeadScanner {
    /// Where the head begins, after any blank lines.
    start: usize,
    line_start: usize,
    scanned: usize,
    lines: usize,
}

impl HeadScanner {
    /// The head, and the number of bytes to take off the buffer, once all of it is there.
    pub fn scan<'a>(&mut self, buffer: &'a [u8]) -> Result<Option<(&'a [u8], usize)>, Malformed> {
        let window = &buffer[..buffer.len().min(HEAD_BYTES_MAX)];
        let from = std::mem::replace(&mut self.scanned, window.len());
        for line_feed in memchr::memchr_iter(b'\n', &window[from..]) {
            let end = from + line_feed + 1;
            let line = &window[std::mem::replace(&mut self.line_start, end)..end];
            match line {
                b"\r\n" | b"\n" if self.lines == 0 => self.start = end,
                b"\r\n" => return Ok(Some((&window[self.start..end], end))),
                [.., b'\r', b'\n'] if self.lines <= HEADERS_MAX => self.lines += 1,
                [.., b'\r', b'\n'] => return Err(Malformed::HeadTooLarge),
                _ => return Err(Malformed::Head),
            }
        }
        match window.len() {
            HEAD_BYTES_MAX => Err(Malformed::HeadTooLarge),
            _ => Ok(None),
        }
    }
}

pub struct RequestHead {
    pub parts: http::request::Parts,
    pub framing: BodyFraming,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

impl RequestHead {
    pub fn parse(head: &[u8]) -> Result<Self, Malformed> {
        let Ok(Decoded::Some(parts)) = RequestHeadDecoder.decode(&mut BytesMut::from(head)) else {
            return Err(Malformed::Head);
        };
        let is_http_1_1 = parts.version == Version::HTTP_11;
        let headers = parts.headers.iter();
        let declared = Declared::by(headers.map(|(name, value)| (name.as_str(), value.as_bytes())));
        Ok(Self {
            framing: declared
                .framing(is_http_1_1)?
                .unwrap_or(BodyFraming::Length(0)),
            keep_alive: is_http_1_1 && !declared.closes,
            expects_continue: is_http_1_1 && declared.expects_continue,
            parts,
        })
    }
}

/// One engine reports its usage here, and not in the body.
pub const TOKEN_COUNT_HEADER: &str = "x-compute-tokens";

pub struct ResponseHead {
    pub status: StatusCode,
    /// Of a success, only [`TOKEN_COUNT_HEADER`] is kept, since nothing reads the others.
    pub headers: HeaderMap,
    pub framing: BodyFraming,
    pub keep_alive: bool,
}

impl ResponseHead {
    pub fn parse(head: &[u8]) -> Result<Self, Malformed> {
        let mut room = [const { MaybeUninit::uninit() }; HEADERS_MAX];
        let mut response = httparse::Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        let parsed = parser.parse_response_with_uninit_headers(&mut response, head, &mut room);
        let code = response
            .code
            .filter(|_| parsed.is_ok_and(|it| it.is_complete()));
        let status = code.and_then(|code| StatusCode::from_u16(code).ok());
        let (status, is_http_1_1) = (status.ok_or(Malformed::Head)?, response.version == Some(1));

        let headers = response.headers.iter().map(|it| (it.name, it.value));
        let declared = Declared::by(headers.clone());
        let framing = match status.as_u16() {
            100..200 | 204 | 304 => BodyFraming::Length(0),
            _ => declared
                .framing(is_http_1_1)?
                .unwrap_or(BodyFraming::UntilClose),
        };
        let is_kept = |(name, _): &(&str, &[u8])| {
            !status.is_success() || name.eq_ignore_ascii_case(TOKEN_COUNT_HEADER)
        };
        let owned = |(name, value): (&str, &[u8])| {
            Some((
                HeaderName::try_from(name).ok()?,
                HeaderValue::from_bytes(value).ok()?,
            ))
        };
        Ok(Self {
            status,
            headers: headers.filter(is_kept).filter_map(owned).collect(),
            framing,
            keep_alive: is_http_1_1 && framing != BodyFraming::UntilClose && !declared.closes,
        })
    }
}

/// What a head's headers say of its body and its connection.
#[derive(Default)]
struct Declared<'a> {
    length: Option<&'a [u8]>,
    coding: Option<&'a [u8]>,
    /// How many headers give a length or a coding.
    framing_headers: usize,
    closes: bool,
    expects_continue: bool,
}

impl<'a> Declared<'a> {
    fn by(headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut declared = Self::default();
        for (name, value) in headers {
            if name.eq_ignore_ascii_case("content-length") {
                declared.length = Some(value.trim_ascii());
                declared.framing_headers += 1;
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                declared.coding = Some(value.trim_ascii());
                declared.framing_headers += 1;
            } else if name.eq_ignore_ascii_case("connection") {
                declared.closes |= has_token(value, "close");
            } else if name.eq_ignore_ascii_case("expect") {
                declared.expects_continue |= has_token(value, "100-continue");
            }
        }
        declared
    }

    /// Refuses anything that two parsers could read differently.
    fn framing(&self, is_http_1_1: bool) -> Result<Option<BodyFraming>, Malformed> {
        match (self.framing_headers, self.length, self.coding) {
            (0, ..) => Ok(None),
            (1, Some(digits), _) if digits.iter().all(u8::is_ascii_digit) => {
                let length = str::from_utf8(digits).ok().and_then(|n| n.parse().ok());
                length
                    .map(|n| Some(BodyFraming::Length(n)))
                    .ok_or(Malformed::Framing)
            }
            (1, _, Some(coding)) if is_http_1_1 && coding.eq_ignore_ascii_case(b"chunked") => {
                Ok(Some(BodyFraming::Chunked))
            }
            _ => Err(Malformed::Framing),
        }
    }
}

fn has_token(list: &[u8], token: &str) -> bool {
    list.split(|&byte| byte == b',')
        .any(|listed| listed.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(headers: &str) -> Result<RequestHead, Malformed> {
        let bytes = format!("POST / HTTP/1.1\r\n{headers}\r\n");
        let (head, _) = HeadScanner::default().scan(bytes.as_bytes())?.unwrap();
        RequestHead::parse(head)
    }

    #[test]
    fn a_head_is_found_however_it_arrives() {
        let bytes = b"\r\n\nGET / HTTP/1.1\r\nhost: a\r\n\r\nrest";
        let mut scanner = HeadScanner::default();
        let found = (0..=bytes.len()).find_map(|n| scanner.scan(&bytes[..n]).unwrap());
        assert_eq!(found, Some((&bytes[3..30], 30)));
    }

    #[test]
    fn heads_are_bounded() {
        let filler = |bytes: usize| format!("x: {}\r\n", "y".repeat(bytes - 24));
        assert!(request(&filler(HEAD_BYTES_MAX)).is_ok());
        assert!(request(&"x: y\r\n".repeat(HEADERS_MAX)).is_ok());
        for headers in [
            filler(HEAD_BYTES_MAX + 1),
            "x: y\r\n".repeat(HEADERS_MAX + 1),
        ] {
            assert_eq!(request(&headers).err(), Some(Malformed::HeadTooLarge));
        }
    }

    #[test]
    fn a_bare_line_feed_is_refused_at_once() {
        let found = HeadScanner::default().scan(b"GET / HTTP/1.1\n");
        assert_eq!(found, Err(Malformed::Head));
    }

    #[test]
    fn ambiguous_framing_is_refused() {
        for headers in [
            "content-length: 1\r\ncontent-length: 1\r\n",
            "content-length: 1\r\ntransfer-encoding: chunked\r\n",
            "transfer-encoding: chunked\r\ntransfer-encoding: chunked\r\n",
            "transfer-encoding: gzip, chunked\r\n",
            "content-length: +1\r\n",
            "content-length:\r\n",
            "content-length: 99999999999999999999\r\n",
        ] {
            assert_eq!(
                request(headers).err(),
                Some(Malformed::Framing),
                "{headers}"
            );
        }
        let chunked = request("Transfer-Encoding: Chunked\r\nConnection: TE, Close\r\n").unwrap();
        assert_eq!(
            (chunked.framing, chunked.keep_alive),
            (BodyFraming::Chunked, false)
        );
    }

    #[test]
    fn a_response_without_a_length_runs_until_close() {
        let parse = |head: &str| ResponseHead::parse(head.as_bytes()).unwrap();
        let open = parse("HTTP/1.1 200 OK\r\n\r\n");
        assert_eq!(
            (open.framing, open.keep_alive),
            (BodyFraming::UntilClose, false)
        );
        let empty = parse("HTTP/1.1 204 No Content\r\ncontent-length: 5\r\n\r\n");
        assert_eq!(
            (empty.framing, empty.keep_alive),
            (BodyFraming::Length(0), true)
        );
    }
}
