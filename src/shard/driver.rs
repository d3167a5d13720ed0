//! Carries out an exchange's actions. It is the same for every kind of work.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::attempt::{AttemptIo, BATCH_INTERVAL};
use super::cell::ExchangeCell;
use super::local::ShardState;
use crate::billing::{HoldStatus, HoldTarget};
use crate::canonical::{Error, ErrorCode};
use crate::catalog::Route;
use crate::exchange::{Action, AttemptId, AttemptSpec, Task, TaskCost, Work};
use crate::memory::prefetch;
use crate::store::Charge;
use crate::telemetry;

/// A ledger that has hung cannot wake us, so a hold that is pending is asked about this often.
pub const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(250);

type LocalFuture<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

pub struct Driver<'a, W> {
    cell: &'a ExchangeCell<W>,
    shard: &'a Rc<ShardState>,
    /// What the exchange has asked to be held, and has had no answer to.
    hold_target: Option<HoldTarget>,
    attempts: SmallVec<[(AttemptId, LocalFuture<'a>); 1]>,
    attempts_started: u32,
    /// The wait for a task of the work, or for the ledger.
    side_task: Option<LocalFuture<'a>>,
}

impl<'a, W: Work> Driver<'a, W> {
    pub fn new(cell: &'a ExchangeCell<W>, shard: &'a Rc<ShardState>) -> Self {
        Self {
            cell,
            shard,
            hold_target: None,
            attempts: SmallVec::new(),
            attempts_started: 0,
            side_task: None,
        }
    }

    /// Does all that can be done now, and is ready when the exchange is over.
    ///
    /// After a panic the exchange is asked to fail, which charges for what the client was sent.
    pub fn poll(&mut self, cx: &mut Context<'_>, client_gone: bool) -> Poll<()> {
        let (cell, shard) = (self.cell, self.shard);
        if let Some(poll) = shard.catch_panic(|| self.advance(cx, client_gone)) {
            return poll;
        }
        cell.outbox.borrow_mut().drop_half_event();
        let fail = || {
            self.attempts.clear();
            cell.with_exchange(|it, now, client| it.fail(now, Error::internal(), client));
            self.advance(cx, client_gone).is_pending() && self.side_task.is_some()
        };
        // A side task that has panicked panics again when it is polled.
        if catch_unwind(AssertUnwindSafe(fail)).unwrap_or(false) {
            return Poll::Pending;
        }
        cell.outbox.borrow_mut().abandon();
        Poll::Ready(())
    }

    /// Tells the exchange what the client has taken. True if it has to be polled again at once.
    pub fn note_delivery(&self) -> bool {
        let was_racing = self.cell.exchange.borrow().is_racing();
        let may_read = self.cell.report_backlog() > 0;
        (may_read && self.cell.has_blocked_attempt.get())
            || was_racing != self.cell.exchange.borrow().is_racing()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let now = self.cell.now.get();
        let drained = self.shard.drain_deadline().filter(|&at| now < at);
        let hold = self.hold_target.map(|_| now + HOLD_POLL_INTERVAL);
        let batch = (self.cell.reads_in_batches.get()).then(|| now + BATCH_INTERVAL);
        let due = [self.cell.exchange.borrow().wake_at(), hold, batch, drained];
        due.into_iter().flatten().min()
    }

    /// Starts to fetch what the next token will need into the processor's cache.
    pub fn prefetch(&self) {
        for (_, attempt) in &self.attempts {
            prefetch(&**attempt);
        }
        self.cell.exchange.borrow().prefetch();
        self.cell.outbox.borrow().prefetch();
    }

    fn advance(&mut self, cx: &mut Context<'_>, client_gone: bool) -> Poll<()> {
        let cell = self.cell;
        if client_gone {
            // Tokens that have arrived are charged, whether or not they had been read.
            if cell.reads_in_batches.get() {
                self.poll_attempts(cx);
            }
            cell.with_exchange(|exchange, now, _| exchange.handle_departure(now));
        } else if (self.shard.drain_deadline()).is_some_and(|at| at <= cell.now.get()) {
            cell.with_exchange(|exchange, now, client| exchange.fail(now, shutting_down(), client));
        }
        loop {
            cell.has_blocked_attempt.set(false);
            self.poll_attempts(cx);
            self.side_task
                .take_if(|task| task.as_mut().poll(cx).is_ready());
            self.poll_hold(cx);

            let mut has_new_future = false;
            while let Some(action) =
                cell.with_exchange(|it, now, client| it.poll_action(now, cx.waker(), client))
            {
                has_new_future |= self.carry_out(action, cx);
            }
            if cell.exchange.borrow().is_over() {
                return Poll::Ready(());
            }
            if !has_new_future {
                return Poll::Pending;
            }
        }
    }

    fn poll_attempts(&mut self, cx: &mut Context<'_>) {
        self.attempts
            .retain_mut(|(_, attempt)| attempt.as_mut().poll(cx).is_pending());
    }

    /// True if the action has left a future that has yet to be polled.
    fn carry_out(&mut self, action: Action<W>, cx: &Context<'_>) -> bool {
        match action {
            Action::Hold(target) => {
                self.hold_target = Some(target);
                self.poll_hold(cx);
                return false;
            }
            Action::Cancel(id) => {
                self.attempts.retain(|(live, _)| *live != id);
                return false;
            }
            Action::Run(task) if task.cost() == TaskCost::Trivial => {
                let output = self.shard.catch_panic(|| task.run());
                (self.cell).with_exchange(|it, _, client| it.handle_task(output, client));
                return false;
            }
            Action::Run(task) => self.run_elsewhere(task),
            Action::Start(id, route, request) => self.start(id, route, request),
            Action::Settle(charge) => self.settle(*charge),
        }
        true
    }

    fn poll_hold(&mut self, cx: &Context<'_>) {
        let Some(target) = self.hold_target else {
            return;
        };
        let mut hold = self.cell.hold.borrow_mut();
        let hold = hold.as_mut().expect("nothing is held after the charge");
        let held = match hold.cover(self.cell.now.get(), target.need, target.want, cx.waker()) {
            HoldStatus::Pending => return,
            HoldStatus::Held(total) => Ok(total),
            HoldStatus::Refused(error) => Err(error),
        };
        self.hold_target = None;
        (self.cell).with_exchange(|it, now, client| it.handle_hold(now, held, client));
    }

    fn run_elsewhere(&mut self, task: Box<W::Task>) {
        let (cell, shard) = (self.cell, self.shard);
        let workspace = cell.exchange.borrow().workspace();
        self.side_task = Some(Box::pin(async move {
            let output = match task.cost() {
                TaskCost::WaitsOnNetwork => {
                    let fetched = shard.shared.fetchers.run(workspace, || task.run());
                    fetched.await.ok()
                }
                TaskCost::Computes | TaskCost::Trivial => {
                    let computed = shard
                        .shared
                        .computing
                        .run_unrefused(workspace, || task.run());
                    computed.await.inspect_err(|_| shard.note_panic()).ok()
                }
            };
            cell.with_exchange(|exchange, _, client| exchange.handle_task(output, client));
        }));
    }

    fn start(&mut self, id: AttemptId, route: Arc<Route>, request: W::Attempt) {
        let (cell, shard) = (self.cell, self.shard);
        let path = request.path();
        let number = self.attempts_started;
        self.attempts_started += 1;
        if let Some(notes) = cell.exchange.borrow_mut().notes_of(id) {
            notes.number = number;
        }
        // Only a close can end a batch early, and only a near, plain connection is cheap to replace.
        let wants_batches = request.is_worth_batching() && route.endpoint.is_cheap_to_open();
        let run = move |(body, reader)| {
            let request_id = cell.exchange.borrow().id();
            let mut lines = telemetry::header_lines(&route, request_id, cell.trace, number);
            if wants_batches {
                lines.extend_from_slice(b"connection: close\r\n");
            }
            let mut post = path.post_with(&route.endpoint, &lines, body);
            let mut attempt = AttemptIo {
                cell,
                shard,
                id,
                route,
                reader,
                wants_batches,
            };
            async move { attempt.run(&mut post).await }
        };
        let running: LocalFuture<'a> = match request.is_large() {
            false => Box::pin(run(request.write())),
            true => Box::pin(async move {
                let workspace = cell.exchange.borrow().workspace();
                let written =
                    (shard.shared.writing).run_unrefused(workspace, move || request.write());
                // A panic in the writer becomes ours, as it would be for a small request.
                let written = written
                    .await
                    .unwrap_or_else(|it| resume_unwind(Box::new(it)));
                run(written).await
            }),
        };
        self.attempts.push((id, running));
    }

    fn settle(&mut self, charge: Charge) {
        tracing::debug!(
            request_id = %charge.request_id,
            model = &*charge.model,
            outcome = ?charge.outcome,
            attempts = charge.attempts.len(),
            cost = %charge.usage.cost,
            "charged"
        );
        let cell = self.cell;
        let hold = cell.hold.take().expect("an exchange settles once");
        let receipt = hold.settle(cell.now.get(), charge);
        self.hold_target = None;
        self.side_task = Some(Box::pin(async move {
            let written = receipt.await;
            cell.with_exchange(|exchange, _, client| exchange.handle_receipt(written, client));
        }));
    }
}

fn shutting_down() -> Error {
    Error::new(
        ErrorCode::Overloaded,
        "The gateway is shutting down. Send the request again.",
    )
}
