//! Hands the dashboard's and the admin listener's requests to blocking code.

use http::HeaderValue;
use http::header::AUTHORIZATION;
use twox_hash::XxHash3_64;

use super::connection::{AfterRequest, Connection, ReadFailure};
use super::pages::{Listener, PageBody};
use super::response::ResponseHeaders;
use crate::net::RequestHead;

/// This is small, since these bodies are read before anyone has looked at a key.
const PAGE_BODY_BYTES_MAX: usize = 16 * 1024;

pub async fn serve(
    connection: &mut Connection,
    listener: Listener,
    head: RequestHead,
    response: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    if listener == Listener::Admin {
        connection.handle.begin_use();
    }
    let body = match connection
        .read_body(&head, PAGE_BODY_BYTES_MAX, |_| Ok(()))
        .await
    {
        Ok(body) => body,
        Err(ReadFailure::Gone) => return AfterRequest::Close,
        Err(ReadFailure::Refused(error)) => return connection.refuse(response, &error).await,
    };
    let shared = connection.handle.shard.shared.clone();
    let path = head.parts.uri.path();
    let is_instant = shared.pages.is_instant(listener, path);
    let workers = match listener {
        _ if !shared.pages.needs_database(listener, path) => &shared.computing,
        Listener::Public => &shared.public_pages,
        Listener::Admin => &shared.admin_pages,
    };
    // No key has been checked yet, so each key takes its own turns, and apart from any workspace's.
    let key = head.parts.headers.get(AUTHORIZATION);
    let owner = XxHash3_64::oneshot(key.map_or(&[], HeaderValue::as_bytes));
    let (pages, request) = (
        shared.pages.clone(),
        http::Request::from_parts(head.parts, body),
    );
    let answer = move || pages.answer(listener, request);
    let answered = match is_instant {
        true => Ok(answer()),
        false => workers.run(owner, answer).await,
    };
    let (parts, body) = match answered {
        Ok(response) => response.into_parts(),
        Err(error) => return connection.refuse(response, &error).await,
    };

    for (name, value) in &parts.headers {
        response.add(name.as_str(), value.as_bytes());
    }
    let mut out = Vec::new();
    match body {
        PageBody::Whole(body) => response.head(parts.status, &mut out).whole(&body),
        PageBody::Pieces(mut pieces) => {
            response.head(parts.status, &mut out).in_pieces();
            loop {
                // After a failure the body is left unended, so that it cannot pass as whole.
                match workers.run(owner, move || (pieces.next(), pieces)).await {
                    Ok((Some(Ok(piece)), rest)) => {
                        response.mode.write_piece(&piece, &mut out);
                        pieces = rest;
                    }
                    Ok((None, _)) => break,
                    Ok((Some(Err(_)), _)) | Err(_) => return AfterRequest::Close,
                }
                if !connection.send(std::mem::take(&mut out)).await {
                    return AfterRequest::Close;
                }
            }
            response.mode.write_end(&mut out);
        }
    }
    connection.answer(out, response.mode).await
}
