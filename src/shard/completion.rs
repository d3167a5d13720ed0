//! A completion's way in: its key, its body, and everything that can refuse it before dispatch.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Instant;

use bytes::Bytes;
use futures_lite::FutureExt;

use super::connection::{AfterRequest, CLIENT_WAIT_MAX, Connection, ReadFailure};
use super::flight::{self, Ticket};
use super::local::Local;
use super::outbox::Outbox;
use super::quota::Share;
use super::reply::ResponseHeaders;
use crate::api::{self, Api};
use crate::billing::Caller;
use crate::canonical::{Error, Image, Money};
use crate::exchange::{self, Admission, Exchange, PromptSize};
use crate::net::RequestHead;
use crate::tokens;

/// A larger body is parsed, measured and rewritten off the shard.
const INLINE_BODY_BYTES_MAX: usize = 512 * 1024;
/// Bodies up to this size are bounded by the number of connections alone.
const UNMETERED_BODY_BYTES_MAX: usize = 8 * 1024;
/// A body is held once as it came, and up to once more as it goes upstream.
const COPIES_OF_BODY: usize = 2;

pub async fn serve(
    connection: &mut Connection,
    (api, caller): (Api, Caller),
    head: Box<RequestHead>,
    reply: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    let local = connection.seat.local.clone();
    let mut memory = local.shared.body_memory.share(caller.workspace());
    let bytes_max = local.shared.limits.body_bytes_max;
    let admit_bytes = |len| make_room(&mut memory, len);
    let body = match connection.read_body(&head, bytes_max, admit_bytes).await {
        Ok(body) => body,
        Err(ReadFailure::Gone) => return AfterRequest::Close,
        Err(ReadFailure::Refused(error)) => return connection.refuse(reply, &error).await,
    };
    drop(head);

    let admitted = {
        let admitting = pin!(admit(&local, (api, &caller), body, &mut memory, reply));
        AssertUnwindSafe(admitting)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                local.note_panic();
                Err(Error::internal())
            })
    };
    reply.add_limits(caller.allowances(Instant::now()));
    let ticket = match admitted {
        Ok(ticket) => ticket,
        Err(error) => {
            let bytes = reply.error(&error, None);
            return connection.answer(bytes, reply.manner).await;
        }
    };

    // The read that notices the client leaving is also the read of its next request.
    let Connection {
        seat,
        inbound,
        outlet,
    } = connection;
    let mut next_request = pin!(inbound.next_request());
    let heard = Cell::new(None);
    let has_left = |cx: &mut std::task::Context<'_>| {
        if heard.get().is_none()
            && let Poll::Ready(arrived) = next_request.as_mut().poll(cx)
        {
            heard.set(Some(arrived));
        }
        matches!(heard.get(), Some(Err(_)))
    };
    local.tally.in_flight.fetch_add(1, Relaxed);
    let delivered = flight::fly(seat, outlet, reply, ticket, has_left).await;
    local.tally.in_flight.fetch_sub(1, Relaxed);
    drop((memory, caller));

    if !delivered || !reply.manner.keep_alive {
        return AfterRequest::Close;
    }
    let arrived = match heard.get() {
        None => seat.idle(CLIENT_WAIT_MAX, next_request).await,
        heard => heard,
    };
    match arrived {
        Some(Ok(())) => AfterRequest::NextRequest,
        _ => AfterRequest::Close,
    }
}

async fn admit(
    local: &Local,
    (api, caller): (Api, &Caller),
    body: Bytes,
    memory: &mut Share<'_>,
    reply: &mut ResponseHeaders<'_>,
) -> Result<Box<Ticket>, Error> {
    let (shared, arrived, body_bytes) = (&local.shared, Instant::now(), body.len());
    let is_large = body_bytes > INLINE_BODY_BYTES_MAX;
    let (mut request, encoder) = match is_large {
        false => api::decode(api, body)?,
        true => {
            shared
                .computing
                .run(move || api::decode(api, body))
                .await??
        }
    };
    let (offering, search) = {
        let catalog = shared.catalog.load();
        let search = request.search.as_ref().and_then(|_| catalog.search.clone());
        (catalog.find(&request.model)?.clone(), search)
    };
    let screened = exchange::screen(&offering, &mut request, search.is_some());
    if let Some(inert) = request.inert.header_value() {
        reply.add_header("x-keln-inert-params", inert.as_bytes());
    }
    screened?;
    let mut hold = caller.admit(arrived)?;
    hold.admit_prompt(arrived, &offering.id, tokens::estimate_prompt(&request))?;

    let prompt;
    if is_large || PromptSize::is_slow_to_measure(&offering, &request) {
        let offering = offering.clone();
        let measure = move || Ok((PromptSize::measure(&offering, &request)?, request));
        (prompt, request) = shared.computing.run(measure).await??;
    } else {
        prompt = PromptSize::measure(&offering, &request)?;
    }
    if request
        .images()
        .any(|image| matches!(image, Image::Remote { .. }))
    {
        let inline = move || crate::admission::images::inline_all(&mut request).map(|()| request);
        request = Box::pin(local.fetch(caller.workspace(), inline)).await??;
        let urls = request
            .images()
            .map(|(Image::Inline { url, .. } | Image::Remote { url, .. })| url.len());
        if !make_room(memory, body_bytes + urls.sum::<usize>()) {
            return Err(Error::overloaded());
        }
    }

    let outbox = Outbox::new(encoder, request.stream, local.spares.clone());
    let admission = Admission {
        id: reply.id,
        workspace: caller.workspace(),
        has_neighbours: caller.has_neighbours(),
        offering,
        request,
        prompt,
        search_price: search.as_ref().map_or(Money::ZERO, |search| search.price),
    };
    Ok(Box::new(Ticket {
        exchange: Exchange::new(arrived, admission),
        outbox,
        hold,
        search: search.map(|search| search.backend),
        workspace: caller.workspace(),
        is_large,
    }))
}

fn make_room(memory: &mut Share<'_>, body_bytes: usize) -> bool {
    body_bytes <= UNMETERED_BODY_BYTES_MAX || memory.grow_to(COPIES_OF_BODY * body_bytes)
}
