//! Serves one connection: each request goes to the handler that the path table names.

use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use http::header::ACCESS_CONTROL_REQUEST_HEADERS;
use http::{Method, StatusCode};
use monoio::net::TcpStream;

use super::connection::{
    AfterRequest, CLIENT_WAIT_MAX, Connection, HEAD_WAIT_MAX, LINGER_MAX, ReadFailure,
};
use super::handle::ConnectionHandle;
use super::local::ShardState;
use super::pages::Listener;
use super::response::ResponseHeaders;
use super::{count_request, page_request, paid_request};
use crate::admission::{offered_listing, offered_listings};
use crate::api::{self, Api, Resource};
use crate::billing::{Caller, ModelAccess};
use crate::canonical::{Error, ErrorCode};
use crate::generate::Generate;
use crate::net::{self, RequestHead, ResponseMode};
use crate::retrieval::Retrieval;

#[derive(Clone, Copy)]
pub enum AcceptDecision {
    Serve(Listener),
    /// There are too many connections.
    Refuse,
}

pub async fn serve(shard: Rc<ShardState>, decision: AcceptDecision, stream: TcpStream) {
    let (listener, request_wait_max) = match decision {
        AcceptDecision::Serve(listener) => (listener, CLIENT_WAIT_MAX),
        AcceptDecision::Refuse => (Listener::Public, LINGER_MAX),
    };
    let tls = shard.shared.tls.load_full();
    let tls = tls.filter(|_| listener == Listener::Public);
    let handle = ConnectionHandle::register(shard.clone()).await;
    let Some(Ok((reader, writer))) = handle
        .wait_idle(HEAD_WAIT_MAX, pin!(net::accept(stream, tls)))
        .await
    else {
        return;
    };
    let mut connection = Connection {
        handle,
        reader,
        writer,
    };
    let mut next = AfterRequest::NextRequest;
    while next == AfterRequest::NextRequest {
        next = match connection.read_head(request_wait_max).await {
            Ok(head) => {
                let mut response = ResponseHeaders::new(&shard, listener, ResponseMode::of(&head));
                dispatch(&mut connection, decision, head, &mut response).await
            }
            Err(ReadFailure::Gone) => return,
            Err(ReadFailure::Refused(error)) => {
                let mut response = ResponseHeaders::new(&shard, listener, ResponseMode::CLOSING);
                connection.refuse(&mut response, &error).await
            }
        };
        connection.handle.end_request();
    }
    if next == AfterRequest::Linger {
        Box::pin(connection.linger()).await;
    }
}

async fn dispatch(
    connection: &mut Connection,
    decision: AcceptDecision,
    head: Box<RequestHead>,
    response: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    let AcceptDecision::Serve(listener) = decision else {
        return connection.refuse(response, &Error::overloaded()).await;
    };
    let resource = Resource::at(head.parts.uri.path());
    if listener == Listener::Admin || resource == Resource::Page {
        return Box::pin(page_request::serve(connection, listener, *head, response)).await;
    }
    response.allow_any_origin();
    match (&resource, &head.parts.method) {
        (&Resource::Completions(api), &Method::POST) => {
            return paid_request::serve::<Generate>(connection, api, head, response).await;
        }
        (&Resource::TokenCount(api), &Method::POST) => {
            return Box::pin(count_request::serve(connection, api, head, response)).await;
        }
        (&Resource::Retrieval(api), &Method::POST) => {
            let serving = paid_request::serve::<Retrieval>(connection, api, head, response);
            return Box::pin(serving).await;
        }
        _ => response.set_api(Api::of_client(&head.parts.headers)),
    }
    response.mode.keep_alive &= connection.reader.skip_body(head.framing);
    let bytes = describe(resource, &head, response);
    connection.answer(bytes, response.mode).await
}

/// Makes the replies that need no body. With a valid key, the models are those that it may use.
fn describe(resource: Resource, head: &RequestHead, response: &mut ResponseHeaders<'_>) -> Vec<u8> {
    let catalog = response.shard.shared.catalog.load();
    let key = api::api_key(&head.parts.headers);
    let caller = key.and_then(|key| response.shard.shared.ledger.authenticate(key));
    let everything = ModelAccess::default();
    let access = caller.as_ref().map_or(&everything, Caller::access);
    let (method, now) = (&head.parts.method, Instant::now());
    let found = match resource {
        Resource::Unknown | Resource::Page => Err(Resource::not_found()),
        _ if method == Method::OPTIONS => return preflight(head, response),
        Resource::Completions(_) | Resource::TokenCount(_) | Resource::Retrieval(_) => {
            Err(wrong_method(response, "POST"))
        }
        _ if method != Method::GET && method != Method::HEAD => Err(wrong_method(response, "GET")),
        Resource::Models => Ok(api::models::list(&offered_listings(&catalog, access, now))),
        Resource::Model(name) => catalog
            .find(&name)
            .and_then(|model| offered_listing(model, access, now))
            .map(|listing| api::models::one(&listing)),
    };
    match found {
        Ok(body) => response.json(StatusCode::OK, &body),
        Err(error) => response.error(&error, None),
    }
}

fn preflight(head: &RequestHead, response: &mut ResponseHeaders<'_>) -> Vec<u8> {
    let asked = head.parts.headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
    let headers = asked.map_or(&b"authorization, content-type"[..], |asked| {
        asked.as_bytes()
    });
    let mut out = Vec::new();
    response
        .head(StatusCode::NO_CONTENT, &mut out)
        .header("access-control-allow-methods", "GET, POST, OPTIONS")
        .header("access-control-allow-headers", headers)
        .header("access-control-max-age", "86400")
        .whole(b"");
    out
}

fn wrong_method(response: &mut ResponseHeaders<'_>, method: &str) -> Error {
    response.add("allow", method.as_bytes());
    Error::new(
        ErrorCode::MethodNotAllowed,
        format!("Use {method} on this path."),
    )
}
