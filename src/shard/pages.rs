//! Hands the dashboard's and the admin listener's requests to blocking code.

use std::io;

use bytes::Bytes;

use super::connection::{Connection, Sequel, Unread};
use super::reply::Reply;
use crate::net::RequestHead;

/// Small, since these bodies are read before anyone has looked at a key.
const PAGE_BODY_BYTES_MAX: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Public,
    Admin,
}

/// Answers everything on the admin listener, and `/dashboard` on the public one. It may block.
pub trait Pages: Send + Sync {
    fn answer(&self, listener: Listener, request: http::Request<Bytes>)
    -> http::Response<PageBody>;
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
    mut reply: Reply<'_>,
) -> Sequel {
    let body = match connection
        .read_body(&head, PAGE_BODY_BYTES_MAX, |_| true)
        .await
    {
        Ok(body) => body,
        Err(Unread::Gone) => return Sequel::Close,
        Err(Unread::Refused(error)) => return connection.refuse(reply, &error).await,
    };
    let shared = connection.seat.local.shared.clone();
    let workers = match listener {
        Listener::Public => &shared.public_pages,
        Listener::Admin => &shared.admin_pages,
    };
    let (pages, request) = (
        shared.pages.clone(),
        http::Request::from_parts(head.parts, body),
    );
    let (parts, body) = match workers.run(move || pages.answer(listener, request)).await {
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
                    Ok((Some(Err(_)), _)) | Err(_) => return Sequel::Close,
                }
                if !connection.send(std::mem::take(&mut out)).await {
                    return Sequel::Close;
                }
            }
            reply.manner.write_end(&mut out);
        }
    }
    connection.answer(out, reply.manner).await
}
