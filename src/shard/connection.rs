//! A client's connection: one request after another, each sent to its handler.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, CONTENT_ENCODING};
use http::{Method, StatusCode};
use monoio::net::TcpStream;

use super::local::{ConnectionHandle, Local};
use super::reply::ResponseHeaders;
use super::{Listener, completion, pages};
use crate::api::{self, Resource};
use crate::canonical::{Error, ErrorCode};
use crate::net::{
    self, ClientWriter, Framing, Inbound, Malformed, ReadError, RequestHead, ResponseMode,
};

/// For a TLS handshake, and for a head from its first byte on.
const HEAD_WAIT_MAX: Duration = Duration::from_secs(10);
/// For a client that neither sends nor reads.
pub const CLIENT_WAIT_MAX: Duration = Duration::from_secs(60);
/// For a whole body, however steadily it trickles.
const BODY_WAIT_MAX: Duration = Duration::from_secs(600);
/// For a refused client to notice, and for one that is over the limit to send its head.
const LINGER_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum AcceptDecision {
    Served(Listener),
    /// There are too many connections.
    Refused,
}

pub struct Connection {
    pub seat: ConnectionHandle,
    pub inbound: Inbound,
    pub outlet: ClientWriter,
}

/// What becomes of a connection after a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterRequest {
    NextRequest,
    /// The client may still be sending.
    Linger,
    Close,
}

pub async fn serve(local: Rc<Local>, welcome: AcceptDecision, stream: TcpStream) {
    let (listener, first_wait_max) = match welcome {
        AcceptDecision::Served(listener) => (listener, CLIENT_WAIT_MAX),
        AcceptDecision::Refused => (Listener::Public, LINGER_MAX),
    };
    let tls = local
        .shared
        .tls
        .load_full()
        .filter(|_| listener == Listener::Public);
    let seat = ConnectionHandle::take(local.clone()).await;
    let Some(Ok((inbound, outlet))) = seat
        .idle(HEAD_WAIT_MAX, pin!(net::accept(stream, tls)))
        .await
    else {
        return;
    };
    let mut connection = Connection {
        seat,
        inbound,
        outlet,
    };
    let mut sequel = AfterRequest::NextRequest;
    while sequel == AfterRequest::NextRequest {
        sequel = match connection.read_head(first_wait_max).await {
            Ok(head) => {
                let mut reply = ResponseHeaders::new(&local, listener, ResponseMode::of(&head));
                connection.handle(welcome, head, &mut reply).await
            }
            Err(ReadFailure::Gone) => return,
            Err(ReadFailure::Refused(error)) => {
                let mut reply = ResponseHeaders::new(&local, listener, ResponseMode::CLOSING);
                connection.refuse(&mut reply, &error).await
            }
        };
    }
    if sequel == AfterRequest::Linger {
        Box::pin(connection.linger()).await;
    }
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
    /// `admit` is told the body's size as it grows, and may find no room for it.
    pub async fn read_body(
        &mut self,
        head: &RequestHead,
        bytes_max: usize,
        mut admit: impl FnMut(usize) -> bool,
    ) -> Result<Bytes, ReadFailure> {
        let too_large = || {
            let message = format!("The request body is larger than {bytes_max} bytes. Send less.");
            ReadFailure::Refused(Error::new(ErrorCode::RequestTooLarge, message))
        };
        if matches!(head.framing, Framing::Length(len) if len > bytes_max as u64) {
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

        let began = Instant::now();
        let heard_at = Cell::new(began);
        let body = pin!(self.inbound.body(head.framing, |len| {
            heard_at.set(Instant::now());
            match len {
                _ if len > bytes_max => Err(too_large()),
                _ if !admit(len) => Err(ReadFailure::Refused(Error::overloaded())),
                _ => Ok(()),
            }
        }));
        let deadline = || (heard_at.get() + CLIENT_WAIT_MAX).min(began + BODY_WAIT_MAX);
        let body = self.seat.before(deadline, body).await;
        Ok(body.ok_or_else(timed_out)??.into())
    }

    /// False if the client has gone or does not read.
    pub async fn send(&mut self, bytes: Vec<u8>) -> bool {
        let progressed_at = Cell::new(Instant::now());
        let sent = pin!(
            self.outlet
                .send(bytes, || progressed_at.set(Instant::now()))
        );
        let sent = self
            .seat
            .before(|| progressed_at.get() + CLIENT_WAIT_MAX, sent)
            .await;
        matches!(sent, Some((Ok(()), _)))
    }

    /// Sends a whole reply to a request whose body has been read.
    pub async fn answer(&mut self, bytes: Vec<u8>, manner: ResponseMode) -> AfterRequest {
        match self.send(bytes).await {
            true if manner.keep_alive => AfterRequest::NextRequest,
            true => AfterRequest::Linger,
            false => AfterRequest::Close,
        }
    }

    /// Refuses a request part of which may be unread, and so ends the connection.
    pub async fn refuse(&mut self, reply: &mut ResponseHeaders<'_>, error: &Error) -> AfterRequest {
        reply.manner.keep_alive = false;
        let bytes = reply.error(error, None);
        self.answer(bytes, reply.manner).await
    }

    /// Boxed, or each future that it is passed through would keep room for it while a reply streams.
    async fn read_head(&mut self, wait_max: Duration) -> Result<Box<RequestHead>, ReadFailure> {
        let arrived = self
            .seat
            .idle(wait_max, pin!(self.inbound.next_request()))
            .await;
        arrived.ok_or(ReadFailure::Gone)??;
        let head = pin!(self.inbound.head());
        let head = self.seat.idle(HEAD_WAIT_MAX.min(wait_max), head).await;
        Ok(Box::new(head.ok_or_else(timed_out)??))
    }

    async fn handle(
        &mut self,
        welcome: AcceptDecision,
        head: Box<RequestHead>,
        reply: &mut ResponseHeaders<'_>,
    ) -> AfterRequest {
        let listener = match welcome {
            AcceptDecision::Served(listener) => listener,
            AcceptDecision::Refused => return self.refuse(reply, &Error::overloaded()).await,
        };
        let resource = Resource::at(head.parts.uri.path());
        if listener == Listener::Admin || resource == Resource::Dashboard {
            return Box::pin(pages::serve(self, listener, *head, reply)).await;
        }
        reply.allow_any_origin();
        let refusal = match (&resource, &head.parts.method) {
            (&Resource::Completions(api), &Method::POST) => {
                let ledger = &self.seat.local.shared.ledger;
                match api
                    .key(&head.parts.headers)
                    .and_then(|key| ledger.authenticate(key))
                {
                    Ok(caller) => return completion::serve(self, (api, caller), head, reply).await,
                    Err(error) => Some(error),
                }
            }
            _ => None,
        };

        reply.manner.keep_alive &= self.inbound.skip_body(head.framing);
        let bytes = match refusal {
            Some(error) => reply.error(&error, None),
            None => self.describe(resource, &head, reply),
        };
        self.answer(bytes, reply.manner).await
    }

    /// The replies that need no key and no body.
    fn describe(
        &self,
        resource: Resource,
        head: &RequestHead,
        reply: &mut ResponseHeaders<'_>,
    ) -> Vec<u8> {
        let catalog = self.seat.local.shared.catalog.load();
        let method = &head.parts.method;
        let found = match resource {
            Resource::Unknown | Resource::Dashboard => Err(Resource::not_found()),
            _ if method == Method::OPTIONS => return preflight(head, reply),
            Resource::Completions(_) => Err(wrong_method(reply, "POST")),
            _ if method != Method::GET && method != Method::HEAD => Err(wrong_method(reply, "GET")),
            Resource::Models => Ok(api::models::list(&catalog.listings(Instant::now()))),
            Resource::Model(name) => catalog
                .find(&name)
                .map(|model| api::models::one(&model.listing(Instant::now()))),
        };
        match found {
            Ok(body) => reply.json(StatusCode::OK, &body),
            Err(error) => reply.error(&error, None),
        }
    }

    async fn linger(&mut self) {
        let deadline = Instant::now() + LINGER_MAX;
        let closed = pin!(async {
            if self.outlet.shutdown().await.is_ok() {
                self.inbound.linger().await;
            }
        });
        self.seat.before(|| deadline, closed).await;
    }
}

fn preflight(head: &RequestHead, reply: &mut ResponseHeaders<'_>) -> Vec<u8> {
    let asked = head.parts.headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
    let headers = asked.map_or(&b"authorization, content-type"[..], |asked| {
        asked.as_bytes()
    });
    let mut out = Vec::new();
    reply
        .head(StatusCode::NO_CONTENT, &mut out)
        .header("access-control-allow-methods", "GET, POST, OPTIONS")
        .header("access-control-allow-headers", headers)
        .header("access-control-max-age", "86400")
        .whole(b"");
    out
}

fn wrong_method(reply: &mut ResponseHeaders<'_>, method: &str) -> Error {
    reply.add_header("allow", method.as_bytes());
    Error::new(
        ErrorCode::MethodNotAllowed,
        format!("Use {method} on this path."),
    )
}

fn timed_out() -> ReadFailure {
    let message = "The request arrived too slowly. Send it again.";
    ReadFailure::Refused(Error::new(ErrorCode::RequestTimeout, message))
}
