//! A client's connection: reading requests and writing replies, with a bound on every wait.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;

use super::handle::ConnectionHandle;
use super::response::ResponseHeaders;
use crate::canonical::{Error, ErrorCode};
use crate::net::{
    BodyFraming, ClientReader, ClientWriter, Malformed, ReadError, RequestHead, ResponseMode,
};

/// How long a TLS handshake may take, and a head from its first byte on.
pub const HEAD_WAIT_MAX: Duration = Duration::from_secs(10);
/// How long a client may neither send nor read.
pub const CLIENT_WAIT_MAX: Duration = Duration::from_secs(60);
/// How long a whole body may take, however steadily it trickles.
const BODY_WAIT_MAX: Duration = Duration::from_secs(600);
/// How long a refused client gets to notice, and one that is over the limit to send its head.
pub const LINGER_MAX: Duration = Duration::from_secs(2);

pub struct Connection {
    pub handle: ConnectionHandle,
    pub reader: ClientReader,
    pub writer: ClientWriter,
}

/// What becomes of a connection after a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterRequest {
    NextRequest,
    /// The client may still be sending.
    Linger,
    Close,
}

/// Why a head or a body was not read.
pub enum ReadFailure {
    Gone,
    Refused(Error),
}

impl From<ReadError> for ReadFailure {
    fn from(error: ReadError) -> Self {
        let (code, malformed) = match error {
            ReadError::Closed => return Self::Gone,
            ReadError::Malformed(it @ Malformed::HeadTooLarge) => (ErrorCode::HeadersTooLarge, it),
            ReadError::Malformed(it) => (ErrorCode::InvalidRequest, it),
        };
        Self::Refused(Error::new(code, malformed.to_string()))
    }
}

impl Connection {
    /// `reserve` is told the memory that the body is about to take, and its refusal ends the reading.
    pub async fn read_body(
        &mut self,
        head: &RequestHead,
        bytes_max: usize,
        mut reserve: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<Bytes, ReadFailure> {
        let too_large = || {
            let message = format!("The request body is larger than {bytes_max} bytes. Send less.");
            ReadFailure::Refused(Error::new(ErrorCode::RequestTooLarge, message))
        };
        if matches!(head.framing, BodyFraming::Length(len) if len > bytes_max as u64) {
            return Err(too_large());
        }
        let coding = head.parts.headers.get(CONTENT_ENCODING);
        if coding.is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            let message = "Send the request body uncompressed, with no Content-Encoding.";
            return Err(ReadFailure::Refused(Error::new(
                ErrorCode::InvalidRequest,
                message,
            )));
        }
        if head.expects_continue && !self.send(b"HTTP/1.1 100 Continue\r\n\r\n".into()).await {
            return Err(ReadFailure::Gone);
        }

        let (mut began, silence) = (None, Silence::default());
        let body = pin!(self.reader.body(head.framing, |len| {
            silence.end();
            if len > bytes_max {
                return Err(too_large());
            }
            // A declared length is allocated at once. Otherwise the buffer doubles as it fills.
            let room = match head.framing {
                BodyFraming::Length(declared) => declared as usize,
                _ => 2 * len,
            };
            reserve(room).map_err(ReadFailure::Refused)
        }));
        let deadline = |now| {
            silence
                .deadline(now)
                .min(*began.get_or_insert(now) + BODY_WAIT_MAX)
        };
        let body = self.handle.wait_until(deadline, body).await;
        Ok(body.ok_or_else(timed_out)??.into())
    }

    /// False if the client has gone or does not read.
    pub async fn send(&mut self, bytes: Vec<u8>) -> bool {
        let silence = Silence::default();
        let sent = pin!(self.writer.send(bytes, || silence.end()));
        let sent = self
            .handle
            .wait_until(|now| silence.deadline(now), sent)
            .await;
        matches!(sent, Some((Ok(()), _)))
    }

    /// Sends a whole reply to a request whose body has been read.
    pub async fn answer(&mut self, bytes: Vec<u8>, mode: ResponseMode) -> AfterRequest {
        match self.send(bytes).await {
            true if mode.keep_alive => AfterRequest::NextRequest,
            true => AfterRequest::Linger,
            false => AfterRequest::Close,
        }
    }

    /// Refuses a request part of which may be unread, and so ends the connection.
    pub async fn refuse(
        &mut self,
        response: &mut ResponseHeaders<'_>,
        error: &Error,
    ) -> AfterRequest {
        response.mode.keep_alive = false;
        let bytes = response.error(error, None);
        self.answer(bytes, response.mode).await
    }

    /// The head is boxed, or each future that it passes through would keep room for it while a
    /// reply streams.
    pub async fn read_head(&mut self, wait_max: Duration) -> Result<Box<RequestHead>, ReadFailure> {
        let arrived = self
            .handle
            .wait_idle(wait_max, pin!(self.reader.next_request()))
            .await;
        arrived.ok_or(ReadFailure::Gone)??;
        let head = pin!(self.reader.head());
        let head = self
            .handle
            .wait_idle(HEAD_WAIT_MAX.min(wait_max), head)
            .await;
        Ok(Box::new(head.ok_or_else(timed_out)??))
    }

    /// Lets the client read its reply before the connection closes.
    pub async fn linger(&mut self) {
        let deadline = Instant::now() + LINGER_MAX;
        let closed = pin!(async {
            if self.writer.shutdown().await.is_ok() {
                self.reader.linger().await;
            }
        });
        self.handle.wait_until(|_| deadline, closed).await;
    }
}

/// Since when a client has neither sent nor read.
#[derive(Default)]
struct Silence(Cell<Option<Instant>>);

impl Silence {
    fn end(&self) {
        self.0.set(None);
    }

    /// A silence begins when the client is first waited for.
    fn deadline(&self, now: Instant) -> Instant {
        self.0.update(|since| since.or(Some(now)));
        self.0.get().unwrap_or(now) + CLIENT_WAIT_MAX
    }
}

fn timed_out() -> ReadFailure {
    let message = "The request arrived too slowly. Send it again.";
    ReadFailure::Refused(Error::new(ErrorCode::RequestTimeout, message))
}
