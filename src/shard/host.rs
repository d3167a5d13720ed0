//! Gives admission its clock, its client's body and its threads.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures_lite::FutureExt;

use super::connection::{AfterRequest, Connection, ReadFailure};
use super::driver::HOLD_POLL_INTERVAL;
use super::response::ResponseHeaders;
use super::shared::Shared;
use crate::admission::Host;
use crate::api::{self, Api};
use crate::billing::{Caller, HoldStatus};
use crate::canonical::{Error, InertFields, Money, RequestId, RequestOutcome};
use crate::catalog::Catalog;
use crate::json::Text;
use crate::net::RequestHead;
use crate::telemetry::RequestRecord;

pub struct AdmissionHost<'a, 'b> {
    pub connection: &'a mut Connection,
    pub response: &'a mut ResponseHeaders<'b>,
    api: Api,
    body: BodyState,
    /// It is begun once the key has been found valid.
    record: Option<Box<RequestRecord>>,
}

enum BodyState {
    Unread(Box<RequestHead>),
    Read,
    /// It was refused halfway, so the rest of it may still be coming.
    Refused,
    ClientGone,
}

impl<'a, 'b> AdmissionHost<'a, 'b> {
    pub fn new(
        connection: &'a mut Connection,
        response: &'a mut ResponseHeaders<'b>,
        api: Api,
        head: Box<RequestHead>,
    ) -> Self {
        response.set_api(api);
        Self {
            connection,
            response,
            api,
            body: BodyState::Unread(head),
            record: None,
        }
    }

    /// Checks the key and runs the steps of admission. The reply then tells of the caller's limits.
    pub async fn run_for_caller<T>(
        &mut self,
        steps: impl AsyncFnOnce(&mut Self, &Caller) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let shard = self.response.shard;
        let BodyState::Unread(head) = &self.body else {
            unreachable!("admission begins before the body");
        };
        let key = api::api_key(&head.parts.headers)?;
        let caller = shard.shared.ledger.authenticate(key)?;
        let id = self.response.id;
        let trace = shard.shared.records.trace(id, &head.parts.headers);
        self.record = Some(RequestRecord::begin(
            self.now(),
            id,
            self.api,
            &caller,
            trace,
        ));
        let outcome = {
            let running = pin!(steps(self, &caller));
            let outcome = AssertUnwindSafe(running).catch_unwind().await;
            outcome.inspect_err(|_| shard.note_panic())
        };
        self.response.add_limits(caller.allowances(Instant::now()));
        outcome.map_err(|_| Error::internal())?
    }

    /// Gives the record of a request that has passed [`Self::run_for_caller`].
    pub fn take_record(&mut self) -> Box<RequestRecord> {
        self.record.take().expect("a valid key begins a record")
    }

    pub async fn refuse(self, error: Error) -> AfterRequest {
        let (connection, response) = (self.connection, self.response);
        if let Some(mut record) = self.record {
            match self.body {
                BodyState::ClientGone => record.outcome = RequestOutcome::ClientLeft,
                _ => record.note_refusal(error.code),
            }
            response.shard.shared.records.submit(Instant::now(), record);
        }
        connection.handle.end_request();
        response.mode.keep_alive &= match self.body {
            BodyState::Unread(head) => connection.reader.skip_body(head.framing),
            BodyState::Read => true,
            BodyState::Refused => false,
            BodyState::ClientGone => return AfterRequest::Close,
        };
        let bytes = response.error(&error, None);
        connection.answer(bytes, response.mode).await
    }

    fn shared(&self) -> &Shared {
        &self.connection.handle.shard.shared
    }
}

impl Host for AdmissionHost<'_, '_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn request_id(&self) -> RequestId {
        self.response.id
    }

    fn with_catalog<T>(&self, read: impl FnOnce(&Arc<Catalog>) -> T) -> T {
        read(&self.shared().catalog.load())
    }

    fn conversation(&self, api: Api) -> Option<Text> {
        match &self.body {
            BodyState::Unread(head) => api.conversation(&head.parts.headers),
            _ => None,
        }
    }

    async fn read_body(
        &mut self,
        reserve: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<Bytes, Error> {
        let BodyState::Unread(head) = std::mem::replace(&mut self.body, BodyState::Refused) else {
            unreachable!("a body is read once");
        };
        // From here on the connection counts against its workspace's share.
        self.connection.handle.begin_use();
        let bytes_max = self.shared().limits.body_bytes_max;
        match self.connection.read_body(&head, bytes_max, reserve).await {
            Ok(body) => {
                self.body = BodyState::Read;
                Ok(body)
            }
            Err(ReadFailure::Refused(error)) => Err(error),
            Err(ReadFailure::Gone) => {
                self.body = BodyState::ClientGone;
                Err(Error::interrupted())
            }
        }
    }

    async fn wait_for_money(
        &self,
        mut ask: impl FnMut(Instant, &Waker) -> HoldStatus,
    ) -> Result<Money, Error> {
        poll_fn(|cx| {
            loop {
                let now = Instant::now();
                match ask(now, cx.waker()) {
                    HoldStatus::Held(total) => return Poll::Ready(Ok(total)),
                    HoldStatus::Refused(error) => return Poll::Ready(Err(error)),
                    HoldStatus::Pending => {}
                }
                let handle = &self.connection.handle;
                if handle.shard.drain_deadline().is_some_and(|at| at <= now) {
                    return Poll::Ready(Err(Error::overloaded()));
                }
                std::task::ready!(handle.alarm.poll(now, now + HOLD_POLL_INTERVAL, cx));
            }
        })
        .await
    }

    async fn compute<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.shared().computing.run(workspace, work).await
    }

    async fn fetch<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.shared().fetchers.run(workspace, work).await
    }

    fn note_model(&mut self, id: &Arc<str>) {
        if let Some(record) = &mut self.record {
            record.model = Some(id.clone());
        }
    }

    fn note_inert(&mut self, fields: &InertFields) {
        if let Some(names) = api::inert_header(fields) {
            self.response.add("x-keln-inert-params", names.as_bytes());
        }
    }
}
