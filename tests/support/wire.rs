//! Reads HTTP/1.1 messages, strictly and with none of keln's code, for the engine and the client.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use http::{HeaderMap, HeaderName};

/// A socket, with or without TLS.
pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Head {
    pub first_line: String,
    pub headers: HeaderMap,
}

pub fn read_head(source: &mut impl BufRead) -> io::Result<Head> {
    let first_line = read_line(source)?;
    let mut headers = HeaderMap::new();
    loop {
        let line = read_line(source)?;
        if line.is_empty() {
            return Ok(Head {
                first_line,
                headers,
            });
        }
        let (name, value) = line.split_once(':').expect("a header has a colon");
        headers.append(
            name.parse::<HeaderName>().unwrap(),
            value.trim().parse().unwrap(),
        );
    }
}

/// What is left of a message's body.
#[derive(Clone, Copy)]
pub enum Body {
    Sized(usize),
    Chunked,
    UntilClose,
}

impl Body {
    pub const NONE: Self = Self::Sized(0);

    pub fn declared_by(headers: &HeaderMap) -> Option<Self> {
        match (
            headers.get("content-length"),
            headers.contains_key("transfer-encoding"),
        ) {
            (Some(_), true) => panic!("a message is framed in two ways"),
            (Some(length), false) => Some(Self::Sized(length.to_str().unwrap().parse().unwrap())),
            (None, chunked) => chunked.then_some(Self::Chunked),
        }
    }

    /// Appends the next piece to `out`, or returns false at the end.
    pub fn read_piece(&mut self, source: &mut impl BufRead, out: &mut Vec<u8>) -> io::Result<bool> {
        let size = match *self {
            Self::UntilClose => return Ok(source.take(4096).read_to_end(out)? > 0),
            Self::Sized(size) => size,
            Self::Chunked => usize::from_str_radix(&read_line(source)?, 16).expect("a chunk size"),
        };
        let start = out.len();
        out.resize(start + size, 0);
        source.read_exact(&mut out[start..])?;
        let chunked = matches!(self, Self::Chunked);
        if chunked {
            assert_eq!(read_line(source)?, "", "a chunk is longer than it said");
        }
        if !chunked || size == 0 {
            *self = Self::NONE;
        }
        Ok(size > 0)
    }

    pub fn read_all(mut self, source: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        while self.read_piece(source, &mut body)? {}
        Ok(body)
    }
}

pub fn chunk(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

fn read_line(source: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    source.read_line(&mut line)?;
    Ok(line
        .strip_suffix("\r\n")
        .ok_or(ErrorKind::UnexpectedEof)?
        .to_owned())
}
