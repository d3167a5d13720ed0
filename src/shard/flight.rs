//! Drives one exchange: carries out its actions, and writes its reply.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use smallvec::SmallVec;

use super::attempt;
use super::connection::CLIENT_WAIT_MAX;
use super::local::{ConnectionHandle, Local};
use super::outbox::Outbox;
use super::reply::ResponseHeaders;
use crate::billing::Hold;
use crate::canonical::{Error, ErrorCode, SearchOptions, SearchResult};
use crate::engine;
use crate::exchange::{Action, AttemptId, Client, Exchange, Start};
use crate::memory::prefetch;
use crate::net::ClientWriter;
use crate::routing::Routable;
use crate::search::Backend;
use crate::store::Charge;

type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// An admitted request.
pub struct Ticket {
    pub exchange: Exchange,
    pub outbox: Outbox,
    pub hold: Hold,
    pub search: Option<Arc<Backend>>,
    pub workspace: u64,
    /// Writing it for an engine would hold up the shard.
    pub is_large: bool,
}

/// What the driver shares with the futures that it polls.
pub struct Flight {
    exchange: RefCell<Exchange>,
    outbox: RefCell<Outbox>,
    /// Read once each time the task wakes.
    now: Cell<Instant>,
    /// An attempt has bytes to give, and waits for the exchange to want them.
    starved: Cell<bool>,
}

impl Flight {
    /// Brings the exchange news.
    pub fn tell<T>(&self, news: impl FnOnce(&mut Exchange, Instant, &mut Client) -> T) -> T {
        let mut outbox = self.outbox.borrow_mut();
        let client = &mut |event: crate::canonical::Event<'_>| outbox.push(event);
        news(&mut self.exchange.borrow_mut(), self.now.get(), client)
    }

    /// How many bytes an attempt may give now. It needs no waker: the driver polls it again.
    pub fn read_allowance(&self) -> impl Future<Output = usize> {
        poll_fn(|_| {
            let bytes = self.exchange.borrow().read_allowance();
            // On epoll a ready socket never makes its reader wait, so the exchange, which is
            // told between polls, may not have heard of a backlog yet.
            if bytes == 0 || self.outbox.borrow().is_backlogged() {
                self.starved.set(true);
                return Poll::Pending;
            }
            Poll::Ready(bytes)
        })
    }
}

/// Runs a request to its end. True if the client was sent all of the reply.
pub async fn fly(
    seat: &ConnectionHandle,
    outlet: &mut ClientWriter,
    reply: &mut ResponseHeaders<'_>,
    ticket: Box<Ticket>,
    mut has_left: impl FnMut(&mut Context<'_>) -> bool,
) -> bool {
    let flight = Flight {
        exchange: RefCell::new(ticket.exchange),
        outbox: RefCell::new(ticket.outbox),
        now: Cell::new(Instant::now()),
        starved: Cell::new(false),
    };
    let mut driver = Some(Driver {
        flight: &flight,
        local: &seat.local,
        hold: Some(ticket.hold),
        search: ticket.search,
        workspace: ticket.workspace,
        is_large: ticket.is_large,
        attempts: SmallVec::new(),
        chore: None,
    });
    let write_due = Cell::new(None);
    let mut delivery = pin!(deliver(&flight, outlet, reply, &write_due));
    let mut delivered = None;

    poll_fn(|cx| {
        if let Some(driver) = &driver {
            driver.prefetch();
        }
        loop {
            let now = Instant::now();
            flight.now.set(now);
            let write_due_now = || write_due.get().map(|due| seat.within_drain(due));
            // monoio-rustls panics in a read or a write if a damaged record arrives while it writes.
            // The client then counts as gone, so that it is still charged.
            if delivered.is_none()
                && (guarded(&seat.local, || has_left(cx)).unwrap_or(true)
                    || write_due_now().is_some_and(|due| due <= now))
            {
                delivered = Some(false);
            }
            if let Some(running) = &mut driver {
                let gone = delivered == Some(false);
                if running.advance_or_recover(cx, gone).is_ready() {
                    driver = None;
                }
            }
            if delivered.is_none()
                && let Poll::Ready(whole) = guarded(&seat.local, || delivery.as_mut().poll(cx))
                    .unwrap_or(Poll::Ready(false))
            {
                delivered = Some(whole);
                continue;
            }

            let due = match (&driver, delivered) {
                (None, Some(whole)) => return Poll::Ready(whole),
                (Some(driver), _) if driver.can_read_again() => continue,
                (driver, _) => driver.as_ref().and_then(Driver::wake_at),
            };
            let due = [due, write_due_now().filter(|_| delivered.is_none())];
            match due.into_iter().flatten().min() {
                Some(due) if seat.alarm.poll(now, due, cx).is_ready() => {}
                _ => return Poll::Pending,
            }
        }
    })
    .await
}

/// `None` if the step panicked.
fn guarded<T>(local: &Local, step: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(step));
    outcome.inspect_err(|_| local.note_panic()).ok()
}

/// Everything that one read produced leaves in one write. False if the client has gone.
async fn deliver(
    flight: &Flight,
    outlet: &mut ClientWriter,
    reply: &mut ResponseHeaders<'_>,
    write_due: &Cell<Option<Instant>>,
) -> bool {
    let progressed = || write_due.set(Some(flight.now.get() + CLIENT_WAIT_MAX));
    loop {
        write_due.set(None);
        // No waker is needed: this is polled after everything that could bring news.
        poll_fn(|_| match flight.outbox.borrow().has_news() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        let (wire, last) = flight.outbox.borrow_mut().take(reply);
        progressed();
        let (sent, wire) = outlet.send(wire, progressed).await;
        reply.local.spares.put(wire);
        if last || sent.is_err() {
            return sent.is_ok();
        }
    }
}

struct Driver<'a> {
    flight: &'a Flight,
    local: &'a Rc<Local>,
    /// Until it is settled.
    hold: Option<Hold>,
    search: Option<Arc<Backend>>,
    workspace: u64,
    is_large: bool,
    attempts: SmallVec<[(AttemptId, Task<'a>); 1]>,
    /// A review, a search or the wait for the ledger.
    chore: Option<Task<'a>>,
}

impl<'a> Driver<'a> {
    fn prefetch(&self) {
        for (_, attempt) in &self.attempts {
            prefetch(&**attempt);
        }
        self.flight.exchange.borrow().prefetch();
        self.flight.outbox.borrow().prefetch();
    }

    /// After a panic the exchange is asked to fail, which charges for what the client was sent.
    fn advance_or_recover(&mut self, cx: &mut Context<'_>, client_gone: bool) -> Poll<()> {
        if let Some(poll) = guarded(self.local, || self.advance(cx, client_gone)) {
            return poll;
        }
        let flight = self.flight;
        flight.outbox.borrow_mut().drop_half_event();
        let fail = || {
            self.attempts.clear();
            flight.tell(|exchange, now, client| exchange.fail(now, Error::internal(), client));
            self.advance(cx, client_gone).is_pending() && self.chore.is_some()
        };
        // A chore that has panicked panics again when it is polled.
        if catch_unwind(AssertUnwindSafe(fail)).unwrap_or(false) {
            return Poll::Pending;
        }
        flight.outbox.borrow_mut().abandon();
        Poll::Ready(())
    }

    /// Does all that can be done now. Ready when the exchange is over.
    fn advance(&mut self, cx: &mut Context<'_>, client_gone: bool) -> Poll<()> {
        let flight = self.flight;
        if client_gone {
            flight.tell(|exchange, now, _| exchange.handle_departure(now));
        } else if self
            .drain_deadline()
            .is_some_and(|deadline| deadline <= flight.now.get())
        {
            flight.tell(|exchange, now, client| exchange.fail(now, shutting_down(), client));
        }
        loop {
            flight.starved.set(false);
            self.attempts
                .retain_mut(|(_, attempt)| attempt.as_mut().poll(cx).is_pending());
            self.chore
                .take_if(|chore| chore.as_mut().poll(cx).is_ready());
            self.cover(cx);

            let mut started = false;
            while let Some(action) =
                flight.tell(|it, now, client| it.poll_action(now, cx.waker(), client))
            {
                started |= !matches!(action, Action::Cancel(_));
                self.carry_out(action);
            }
            if flight.exchange.borrow().is_over() {
                return Poll::Ready(());
            }
            if !started {
                return Poll::Pending;
            }
        }
    }

    /// Passes on whether the client has caught up. True if that, or money, frees an attempt.
    fn can_read_again(&self) -> bool {
        let mut exchange = self.flight.exchange.borrow_mut();
        exchange.set_backlogged(
            self.flight.now.get(),
            self.flight.outbox.borrow().is_backlogged(),
        );
        self.flight.starved.get() && exchange.read_allowance() > 0
    }

    fn wake_at(&self) -> Option<Instant> {
        let drained = self
            .drain_deadline()
            .filter(|&deadline| self.flight.now.get() < deadline);
        let due = [self.flight.exchange.borrow().wake_at(), drained];
        due.into_iter().flatten().min()
    }

    fn drain_deadline(&self) -> Option<Instant> {
        self.local.drain_deadline()
    }

    fn cover(&mut self, cx: &Context<'_>) {
        self.flight.tell(|exchange, now, client| {
            if let (Some(hold), Some(claim)) = (&mut self.hold, exchange.claim()) {
                let cover = hold.cover(now, claim.need, claim.want, cx.waker());
                exchange.handle_cover(now, cover, client);
            }
        });
    }

    fn carry_out(&mut self, action: Action) {
        let (flight, local) = (self.flight, self.local);
        match action {
            Action::Start(start) => self.start(start),
            Action::Cancel(id) => self.attempts.retain(|(live, _)| *live != id),
            Action::Review(review) => {
                self.chore = Some(Box::pin(async move {
                    let findings = local.shared.computing.run_anyway(|| review.run()).await;
                    flight.tell(|it, now, client| it.handle_findings(now, findings, client));
                }));
            }
            Action::Search(query, options) => {
                let found = search(local, self.workspace, self.search.clone(), query, *options);
                self.chore = Some(Box::pin(async move {
                    let found = found.await;
                    flight.tell(|it, now, client| it.handle_search(now, found, client));
                }));
            }
            Action::Settle(charge) => self.settle(*charge),
        }
    }

    fn start(&mut self, start: Start) {
        let (flight, local, id) = (self.flight, self.local, start.attempt);
        let brief = flight.exchange.borrow().brief(&start);
        let route = start.route;
        let run = move |(body, reader)| async move {
            let request = route.endpoint.post(engine::CHAT_PATH, body);
            let mut attempt = attempt::Attempt {
                flight,
                local,
                id,
                route: route.name(),
                reader,
            };
            attempt.run(&route.endpoint, request).await
        };
        let running: Task<'a> = match self.is_large {
            false => Box::pin(run(brief.write())),
            true => Box::pin(async move {
                let written = local.shared.writing.run_anyway(move || brief.write());
                run(written.await).await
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
        let flight = self.flight;
        let hold = self.hold.take().expect("an exchange settles once");
        let receipt = hold.settle(flight.now.get(), charge);
        self.chore = Some(Box::pin(async move {
            let written = receipt.await;
            flight.tell(|exchange, _, client| exchange.handle_receipt(written, client));
        }));
    }
}

async fn search(
    local: &Local,
    workspace: u64,
    backend: Option<Arc<Backend>>,
    query: String,
    options: SearchOptions,
) -> Option<Vec<SearchResult>> {
    let backend = backend?;
    let found = local.fetch(workspace, move || backend.search(&query, &options));
    let found = found.await.ok()?;
    found
        .inspect_err(|error| tracing::warn!(%error, "a search failed"))
        .ok()
}

fn shutting_down() -> Error {
    Error::new(
        ErrorCode::Overloaded,
        "The gateway is shutting down. Send the request again.",
    )
}
