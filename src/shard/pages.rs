//! Hands the dashboard's and the admin listener's requests to blocking code.

use std::io;

use bytes::Bytes;

use super::connection::{AfterRequest, Connection, ReadFailure};
use super::reply::ResponseHeaders;
use crate::net::RequestHead;

/// Small, since these bodies are read before anyone has looked at a key.
const PAGE_BODY_BYTES_MAX: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Public,
    Admin,
}

/// Answers everything on the admin listener, and `/dashboard` on the public one.
pub trait Pages: Send + Sync {
    /// It may block.
    fn answer(&self, listener: Listener, request: http::Request<Bytes>)
    -> http::Response<PageBody>;

    /// Whether the answer is so quick that a shard can make it itself.
    fn is_instant(&self, _listener: Listener, _path: &str) -> bool {
        false
    }

    /// The other pages do not queue behind these, which a database that hangs holds up.
    fn needs_database(&self, _listener: Listener, _path: &str) -> bool {
        true
    }
}

pub enum PageBody {
    Whole(Vec<u8>),
    /// Each piece is made when the last has been sent.
    Pieces(Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>),
}

pub(super) async fn serve(
    connection: &mut Connection,
    listener: Listener,
    head: RequestHead,
    reply: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    let body = match connection
        .read_body(&head, PAGE_BODY_BYTES_MAX, |_| true)
        .await
    {
        Ok(body) => body,
        Err(ReadFailure::Gone) => return AfterRequest::Close,
        Err(ReadFailure::Refused(error)) => return connection.refuse(reply, &error).await,
    };
    let shared = connection.seat.local.shared.clone();
    let path = head.parts.uri.path();
    let is_instant = shared.pages.is_instant(listener, path);
    let workers = match listener {
        _ if !shared.pages.needs_database(listener, path) => &shared.computing,
        Listener::Public => &shared.public_pages,
        Listener::Admin => &shared.admin_pages,
    };
    let (pages, request) = (
        shared.pages.clone(),
        http::Request::from_parts(head.parts, body),
    );
    let answer = move || pages.answer(listener, request);
    let answered = match is_instant {
        true => Ok(answer()),
        false => workers.run(answer).await,
    };
    let (parts, body) = match answered {
        Ok(response) => response.into_parts(),
        Err(error) => return connection.refuse(reply, &error).await,
    };

    for (name, value) in &parts.headers {
        reply.add_header(name.as_str(), value.as_bytes());
    }
    let mut out = Vec::new();
    match body {
        PageBody::Whole(body) => reply.head(parts.status, &mut out).whole(&body),
        PageBody::Pieces(mut pieces) => {
            reply.head(parts.status, &mut out).in_pieces();
            loop {
                // After a failure the body is left unended, so that it cannot pass as whole.
                match workers.run(move || (pieces.next(), pieces)).await {
                    Ok((Some(Ok(piece)), rest)) => {
                        reply.manner.write_piece(&piece, &mut out);
                        pieces = rest;
                    }
                    Ok((None, _)) => break,
                    Ok((Some(Err(_)), _)) | Err(_) => return AfterRequest::Close,
                }
                if !connection.send(std::mem::take(&mut out)).await {
                    return AfterRequest::Close;
                }
            }
            reply.manner.write_end(&mut out);
        }
    }
    connection.answer(out, reply.manner).await
}
