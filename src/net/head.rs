//! Finding and parsing message heads, and deciding how their bodies are framed.

use bytes::BytesMut;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, StatusCode, Version};
use monoio_codec::{Decoded, Decoder};
use monoio_http::h1::codec::decoder::{RequestHeadDecoder, ResponseHeadDecoder};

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
        let parts = decode(RequestHeadDecoder, head)?;
        let is_http_1_1 = parts.version == Version::HTTP_11;
        Ok(Self {
            framing: declared_framing(&parts.headers, is_http_1_1)?
                .unwrap_or(BodyFraming::Length(0)),
            keep_alive: is_http_1_1 && !has_token(&parts.headers, CONNECTION, "close"),
            expects_continue: is_http_1_1 && has_token(&parts.headers, EXPECT, "100-continue"),
            parts,
        })
    }
}

pub struct ResponseHead {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub framing: BodyFraming,
    pub keep_alive: bool,
}

impl ResponseHead {
    pub fn parse(head: &[u8]) -> Result<Self, Malformed> {
        let parts = decode(ResponseHeadDecoder, head)?;
        let is_http_1_1 = parts.version == Version::HTTP_11;
        let framing = match parts.status.as_u16() {
            100..200 | 204 | 304 => BodyFraming::Length(0),
            _ => declared_framing(&parts.headers, is_http_1_1)?.unwrap_or(BodyFraming::UntilClose),
        };
        let closes =
            framing == BodyFraming::UntilClose || has_token(&parts.headers, CONNECTION, "close");
        Ok(Self {
            status: parts.status,
            headers: parts.headers,
            framing,
            keep_alive: is_http_1_1 && !closes,
        })
    }
}

fn decode<D: Decoder>(mut decoder: D, head: &[u8]) -> Result<D::Item, Malformed> {
    match decoder.decode(&mut BytesMut::from(head)) {
        Ok(Decoded::Some(parts)) => Ok(parts),
        _ => Err(Malformed::Head),
    }
}

/// Refuses anything that two parsers could read differently.
fn declared_framing(
    headers: &HeaderMap,
    is_http_1_1: bool,
) -> Result<Option<BodyFraming>, Malformed> {
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter();
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    let declared = [
        lengths.next(),
        lengths.next(),
        codings.next(),
        codings.next(),
    ];
    match declared.map(|value| value.map(|value| value.as_bytes().trim_ascii())) {
        [None, _, None, _] => Ok(None),
        [Some(digits), None, None, _] if digits.iter().all(u8::is_ascii_digit) => {
            let length = str::from_utf8(digits).ok().and_then(|n| n.parse().ok());
            length
                .map(|n| Some(BodyFraming::Length(n)))
                .ok_or(Malformed::Framing)
        }
        [None, _, Some(coding), None] if is_http_1_1 && coding.eq_ignore_ascii_case(b"chunked") => {
            Ok(Some(BodyFraming::Chunked))
        }
        _ => Err(Malformed::Framing),
    }
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let values = headers.get_all(name).iter();
    values
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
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
