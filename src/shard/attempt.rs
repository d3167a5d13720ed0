//! One attempt's I/O: sends the request, and feeds the reply to the exchange.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::take;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use super::cell::ExchangeCell;
use super::loading;
use super::local::ShardState;
use crate::canonical::Fault;
use crate::catalog::Route;
use crate::exchange::{AttemptId, AttemptProgress, Delta, ReaderOf, ReplyReader, Work};
use crate::json::Splice;
use crate::net::{UpstreamBody, UpstreamError};
use crate::routing::Routable;

/// How long to wait for the usage after the output. Some upstreams never send it, and never close.
const USAGE_WAIT_MAX: Duration = Duration::from_secs(5);
/// The wait is shorter if running figures can stand in for the final ones.
const FINAL_USAGE_WAIT_MAX: Duration = Duration::from_secs(1);
/// This much is read whether or not the client keeps up, or a slow client would lose its usage.
const USAGE_BYTES_MAX: usize = 64 * 1024;
/// A reply that is read in batches is read at least this often, which is well within any stall.
pub const BATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct AttemptIo<'a, W: Work> {
    pub cell: &'a ExchangeCell<W>,
    pub shard: &'a Rc<ShardState>,
    pub id: AttemptId,
    pub route: Arc<Route>,
    pub reader: ReaderOf<W>,
    /// The engine has been asked to close the connection, and batches have not begun.
    pub wants_batches: bool,
}

/// Why reading stopped.
enum StopReason {
    ReaderIsOver,
    AwaitingUsage,
    BodyEnded { clean: bool },
}

impl<W: Work> AttemptIo<'_, W> {
    /// Dropping the future closes the connection, which cancels the upstream's work.
    pub async fn run(&mut self, request: &mut Splice) {
        let pool = &self.shard.pool;
        let sent = || self.cell.exchange.borrow_mut().handle_sent(self.id);
        let (route, request) = (&self.route, take(request));
        let may_load = route.target.dialect.loads_on_demand;
        let response = match may_load.then(|| route.core().claim_loading()).flatten() {
            None => UpstreamBody::fetch(&route.endpoint, pool, request, sent).await,
            Some(claim) => {
                let (shard, route) = (self.shard.clone(), route.clone());
                Box::pin(loading::fetch(shard, route, claim, request, sent)).await
            }
        };
        let mut body = match response {
            Ok((head, body)) => {
                if let Some(notes) = self.cell.exchange.borrow_mut().notes_of(self.id) {
                    notes.status = Some(head.status.as_u16());
                }
                self.reader.head(head.status.as_u16(), &head.headers);
                body
            }
            Err(error) => return self.fail(&error),
        };

        let mut end = self.read(&mut body, 0).await;
        if let StopReason::AwaitingUsage = end {
            let wait = match self.reader.has_usage() {
                true => FINAL_USAGE_WAIT_MAX,
                false => USAGE_WAIT_MAX,
            };
            let rest = self.read(&mut body, USAGE_BYTES_MAX);
            let rest = Box::pin(monoio::time::timeout(wait, rest));
            end = rest.await.unwrap_or(StopReason::BodyEnded { clean: false });
        }
        if let StopReason::BodyEnded { clean } = end {
            self.relay(&Cell::new(0), |reader, sink| reader.end(clean, sink));
        }
        if let StopReason::ReaderIsOver | StopReason::BodyEnded { clean: true } = end
            && let Some(trailing) = body.release(pool)
        {
            let shard = self.shard.clone();
            monoio::spawn(async move { trailing.finish(&shard.pool).await });
        }
    }

    /// The first `granted` bytes are read without the exchange's allowance.
    async fn read(&mut self, body: &mut UpstreamBody, mut granted: usize) -> StopReason {
        let mut awaits_usage = false;
        loop {
            let allowed = match granted {
                0 => self.cell.read_allowance().await,
                bytes => bytes,
            };
            let (left, mut read) = (Cell::new(allowed), Ok(()));
            awaits_usage |=
                self.relay(&left, |reader, sink| read = feed(body, &left, reader, sink));
            let left = left.get();
            granted = granted.saturating_sub(allowed - left);
            let more = match read {
                _ if self.reader.is_over() => return StopReason::ReaderIsOver,
                Ok(()) if left == 0 && !awaits_usage => continue,
                Ok(()) if awaits_usage => return StopReason::AwaitingUsage,
                Ok(()) => {
                    if self.wants_batches {
                        self.try_batches(body);
                    }
                    let mut filling = pin!(body.fill());
                    let poll = |cx: &mut Context<'_>| {
                        self.reader.prefetch();
                        filling.as_mut().poll(cx)
                    };
                    poll_fn(poll).await
                }
                Err(error) => Err(error),
            };
            match more {
                Ok(true) => {}
                Ok(false) => return StopReason::BodyEnded { clean: true },
                Err(_) => return StopReason::BodyEnded { clean: false },
            }
        }
    }

    /// Begins to read in batches if the first token has come, and the engine will close at the end.
    fn try_batches(&mut self, body: &mut UpstreamBody) {
        let mut exchange = self.cell.exchange.borrow_mut();
        if body.closes_at_end() && exchange.allow_read_delay(self.id, BATCH_INTERVAL) {
            self.wants_batches = false;
            self.cell.reads_in_batches.set(true);
            body.read_in_batches();
        }
    }

    /// Gives the exchange what the reader makes of a step. True if only the usage is left.
    ///
    /// Output that uses up the hold leaves no bytes `left` to read.
    fn relay(
        &mut self,
        left: &Cell<usize>,
        step: impl FnOnce(&mut ReaderOf<W>, &mut &mut dyn FnMut(Delta<'_, W>)),
    ) -> bool {
        let (mut awaits_usage, mut failure) = (false, None);
        self.cell.with_exchange(|exchange, now, client| {
            let mut sink: &mut dyn FnMut(Delta<'_, W>) = &mut |delta| {
                let progress = ReaderOf::<W>::progress(&delta);
                let is_output = matches!(progress, AttemptProgress::Output { .. });
                match progress {
                    AttemptProgress::AwaitingUsage => awaits_usage = true,
                    AttemptProgress::Failed(fault) => failure = Some(fault),
                    AttemptProgress::PromptCounted
                    | AttemptProgress::Output { .. }
                    | AttemptProgress::Finished => {}
                }
                exchange.handle_delta(now, self.id, delta, client);
                if is_output && exchange.has_used_hold() {
                    left.set(0);
                }
            };
            step(&mut self.reader, &mut sink);
        });
        if let Some(fault) = failure {
            self.warn(&fault);
        }
        awaits_usage
    }

    fn fail(&self, error: &UpstreamError) {
        self.warn(error);
        self.cell.with_exchange(|it, now, client| match error {
            UpstreamError::ClosedWhileIdle => it.handle_stale_connection(now, self.id),
            UpstreamError::Connect(_) => it.handle_fault(now, self.id, Fault::Unreachable, client),
            _ => it.handle_fault(now, self.id, Fault::Broken, client),
        });
    }

    fn warn(&self, error: &dyn std::fmt::Display) {
        let (request_id, route) = (self.cell.exchange.borrow().id(), &**self.route.name());
        let report = self.reader.error_report();
        let (status, class) = report.map(|it| (it.status, it.class)).unzip();
        self.route.core.note_error_status(status);
        tracing::warn!(%request_id, route, status, class, %error, "an attempt failed");
    }
}

/// An attempt that is cancelled ends only by being dropped.
impl<W: Work> Drop for AttemptIo<'_, W> {
    fn drop(&mut self) {
        if let Ok(mut exchange) = self.cell.exchange.try_borrow_mut()
            && let Some(notes) = exchange.notes_of(self.id)
        {
            notes.repairs = self.reader.repairs();
            if let Some(report) = self.reader.error_report() {
                (notes.status, notes.engine_error) = (Some(report.status), Some(report.class));
            }
        }
    }
}

/// Feeds the reader what has arrived, while it takes more and there are bytes `left`.
fn feed<R: ReplyReader>(
    body: &mut UpstreamBody,
    left: &Cell<usize>,
    reader: &mut R,
    sink: &mut impl FnMut(R::Delta<'_>),
) -> Result<(), UpstreamError> {
    while left.get() > 0
        && !reader.is_over()
        && let Some(run) = body.buffered(left.get())?
    {
        left.set(left.get() - run.len());
        reader.feed(run, sink);
    }
    Ok(())
}
