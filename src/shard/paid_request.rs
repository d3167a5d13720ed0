//! A request that is charged for: its admission, and then its exchange.

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::cell::ExchangeCell;
use super::connection::{AfterRequest, CLIENT_WAIT_MAX, Connection};
use super::host::AdmissionHost;
use super::outbox::Outbox;
use super::relay::{ClientSide, drive_exchange};
use super::response::ResponseHeaders;
use super::shared::Shared;
use crate::admission::{self, QuotaShare};
use crate::api::Api;
use crate::canonical::Error;
use crate::exchange::{Exchange, Work};
use crate::net::RequestHead;
use crate::telemetry::RequestRecord;

struct RunningRequest<W> {
    cell: ExchangeCell<W>,
    record: Box<RequestRecord>,
    /// The connection, as a part of its workspace's share of them.
    _connection: QuotaShare,
}

impl<W: Work> RunningRequest<W> {
    #[expect(
        clippy::boxed_local,
        reason = "moving it out of its box would copy all of it"
    )]
    fn end(mut self: Box<Self>, shared: &Shared) {
        self.record
            .note_exchange(self.cell.exchange.get_mut().take_summary());
        shared.records.submit(self.cell.now.get(), self.record);
    }
}

pub async fn serve<W: Work>(
    connection: &mut Connection,
    api: Api,
    head: Box<RequestHead>,
    response: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    let mut host = AdmissionHost::new(connection, response, api, head);
    // Admission is boxed, or an open stream would keep room for all of its steps.
    let request = match Box::pin(admit::<W>(&mut host, api)).await {
        Ok(request) => request,
        Err(error) => return Box::pin(host.refuse(error)).await,
    };

    // The read that notices the client leaving is also the read of its next request.
    let Connection {
        handle,
        reader,
        writer,
    } = connection;
    let mut next_request = pin!(reader.next_request());
    let heard = Cell::new(None);
    let has_left = |cx: &mut Context<'_>| {
        if heard.get().is_none()
            && let Poll::Ready(arrived) = next_request.as_mut().poll(cx)
        {
            heard.set(Some(arrived));
        }
        matches!(heard.get(), Some(Err(_)))
    };
    let client = ClientSide {
        handle,
        writer,
        response,
        has_left,
    };
    let in_flight = &handle.shard.counters.in_flight;
    in_flight.fetch_add(1, Relaxed);
    let delivered = drive_exchange(&request.cell, client).await;
    request.end(&handle.shard.shared);
    in_flight.fetch_sub(1, Relaxed);
    handle.end_request();

    if !delivered || !response.mode.keep_alive {
        return AfterRequest::Close;
    }
    let arrived = match heard.get() {
        None => handle.wait_idle(CLIENT_WAIT_MAX, next_request).await,
        heard => heard,
    };
    match arrived {
        Some(Ok(())) => AfterRequest::NextRequest,
        _ => AfterRequest::Close,
    }
}

async fn admit<W: Work>(
    host: &mut AdmissionHost<'_, '_>,
    api: Api,
) -> Result<Box<RunningRequest<W>>, Error> {
    let shard = host.response.shard;
    let quotas = shard.shared.quotas;
    let admission = host
        .run_for_caller(async |host, caller| {
            admission::admit::<W::Request>(host, quotas, caller, api).await
        })
        .await?;

    let (id, admitted) = (host.response.id, admission.admitted);
    let outbox = Outbox::new(admission.encoder, admitted.streams, shard.buffers.clone());
    let work = W::new(id, admitted.workspace, admission.request);
    let record = host.take_record();
    let (arrived, hold) = (admitted.arrived, admission.hold);
    Ok(Box::new(RunningRequest {
        cell: ExchangeCell::new(
            Exchange::new(id, admitted, work),
            outbox,
            hold,
            arrived,
            record.trace,
        ),
        record,
        _connection: admission.connection,
    }))
}
