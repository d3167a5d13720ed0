//! An exchange and its unsent reply, as the futures of one request share them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use super::outbox::Outbox;
use crate::billing::Hold;
use crate::canonical::Event;
use crate::exchange::{EventSink, Exchange, Work};
use crate::telemetry::TraceContext;

pub struct ExchangeCell<W> {
    pub exchange: RefCell<Exchange<W>>,
    pub outbox: RefCell<Outbox>,
    /// It is taken when the request is settled.
    pub hold: RefCell<Option<Hold>>,
    /// The clock is read once each time the task wakes.
    pub now: Cell<Instant>,
    /// An attempt is waiting for [`Self::read_allowance`].
    pub has_blocked_attempt: Cell<bool>,
    /// An attempt has read in batches, so its tokens may wait in the kernel and wake nobody.
    pub reads_in_batches: Cell<bool>,
    pub trace: Option<TraceContext>,
}

impl<W: Work> ExchangeCell<W> {
    pub fn new(
        exchange: Exchange<W>,
        outbox: Outbox,
        hold: Hold,
        now: Instant,
        trace: Option<TraceContext>,
    ) -> Self {
        Self {
            exchange: RefCell::new(exchange),
            outbox: RefCell::new(outbox),
            hold: RefCell::new(Some(hold)),
            now: Cell::new(now),
            has_blocked_attempt: Cell::new(false),
            reads_in_batches: Cell::new(false),
            trace,
        }
    }

    /// Lends the exchange, with the time and a client whose events go to the outbox.
    pub fn with_exchange<T>(
        &self,
        call: impl FnOnce(&mut Exchange<W>, Instant, &mut EventSink) -> T,
    ) -> T {
        let mut outbox = self.outbox.borrow_mut();
        let client = &mut |event: Event<'_>| outbox.push(event);
        call(&mut self.exchange.borrow_mut(), self.now.get(), client)
    }

    /// Tells the exchange how far the client is behind. Returns how many bytes may be read now.
    pub fn report_backlog(&self) -> usize {
        let backlog = self.outbox.borrow().backlog();
        self.with_exchange(|exchange, now, client| {
            exchange.handle_backlog(now, backlog, client);
            exchange.read_allowance()
        })
    }

    /// Waits until an attempt may read, and gives how many bytes. It registers no waker, since the
    /// driver polls a blocked attempt again as soon as the exchange allows more.
    pub fn read_allowance(&self) -> impl Future<Output = usize> {
        poll_fn(|_| match self.report_backlog() {
            0 => {
                self.has_blocked_attempt.set(true);
                Poll::Pending
            }
            bytes => Poll::Ready(bytes),
        })
    }
}
