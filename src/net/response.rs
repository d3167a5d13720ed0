//! Writes a response's head and frames its body.

use http::{Method, StatusCode, Version};

use super::RequestHead;

/// What a request decides about the form of its response.
#[derive(Clone, Copy)]
pub struct ResponseMode {
    pub keep_alive: bool,
    understands_chunks: bool,
    wants_body: bool,
}

impl ResponseMode {
    /// The mode for answering a request that could not be read.
    pub const CLOSING: Self = Self {
        keep_alive: false,
        understands_chunks: false,
        wants_body: true,
    };

    pub fn of(head: &RequestHead) -> Self {
        Self {
            keep_alive: head.keep_alive,
            understands_chunks: head.parts.version == Version::HTTP_11,
            wants_body: head.parts.method != Method::HEAD,
        }
    }

    /// Frames a piece of a body whose length was not declared.
    pub fn write_piece(self, piece: &[u8], out: &mut Vec<u8>) {
        if piece.is_empty() || !self.wants_body {
            return;
        }
        if !self.understands_chunks {
            return out.extend_from_slice(piece);
        }
        out.reserve(piece.len() + 32);
        for place in (0..=piece.len().ilog2() / 4).rev() {
            out.push(b"0123456789abcdef"[(piece.len() >> (4 * place)) & 0xf]);
        }
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(piece);
        out.extend_from_slice(b"\r\n");
    }

    pub fn write_end(self, out: &mut Vec<u8>) {
        if self.understands_chunks && self.wants_body {
            out.extend_from_slice(b"0\r\n\r\n");
        }
    }
}

/// A head that is being written.
pub struct ResponseWriter<'a> {
    out: &'a mut Vec<u8>,
    status: StatusCode,
    mode: ResponseMode,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(status: StatusCode, mode: ResponseMode, out: &'a mut Vec<u8>) -> Self {
        let reason = status.canonical_reason().unwrap_or_default();
        for part in ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        if !mode.keep_alive {
            out.extend_from_slice(b"connection: close\r\n");
        }
        Self { out, status, mode }
    }

    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        for part in [name.as_bytes(), b": ", value.as_ref(), b"\r\n"] {
            self.out.extend_from_slice(part);
        }
        self
    }

    /// Adds header lines that already end in CRLF.
    pub fn lines(self, lines: &[u8]) -> Self {
        self.out.extend_from_slice(lines);
        self
    }

    pub fn whole(self, body: &[u8]) {
        if matches!(self.status.as_u16(), 204 | 304) {
            return self.out.extend_from_slice(b"\r\n");
        }
        let head = self.with_length(body.len());
        if head.mode.wants_body {
            head.out.extend_from_slice(body);
        }
    }

    /// Ends the head; the caller sends a body of this length after it.
    pub fn before_body(self, len: usize) {
        self.with_length(len);
    }

    fn with_length(self, len: usize) -> Self {
        let head = self.header("content-length", itoa::Buffer::new().format(len));
        head.out.extend_from_slice(b"\r\n");
        head
    }

    /// Ends the head; the body follows through [`ResponseMode::write_piece`].
    pub fn in_pieces(self) {
        if self.mode.understands_chunks {
            self.out
                .extend_from_slice(b"transfer-encoding: chunked\r\n");
        }
        self.out.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respond(request_line: &str, pieces: &[&str]) -> String {
        let head = RequestHead::parse(format!("{request_line}\r\n\r\n").as_bytes()).unwrap();
        let (mode, mut out) = (ResponseMode::of(&head), Vec::new());
        ResponseWriter::new(StatusCode::OK, mode, &mut out).in_pieces();
        for piece in pieces {
            mode.write_piece(piece.as_bytes(), &mut out);
        }
        mode.write_end(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn pieces_are_framed_as_the_client_understands() {
        let pieces = ["a", "", "0123456789abcdef"];
        let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
        assert_eq!(
            respond("GET / HTTP/1.1", &pieces),
            format!("{chunked}1\r\na\r\n10\r\n0123456789abcdef\r\n0\r\n\r\n")
        );
        assert_eq!(respond("HEAD / HTTP/1.1", &pieces), chunked);
        assert_eq!(
            respond("GET / HTTP/1.0", &pieces),
            "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\na0123456789abcdef"
        );
    }
}
