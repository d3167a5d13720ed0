//! Runs an exchange beside its client's connection, until the reply has been sent or given up.
//!
//! One task polls everything, in this order, each time it wakes:
//!
//! 1. the read that notices the client leaving;
//! 2. the [`Driver`], which reads attempts and so fills the outbox;
//! 3. the delivery, which empties the outbox.
//!
//! Nothing else fills the outbox, so the delivery needs no waker to hear of it. An attempt that
//! waits for the client is freed only by step 3, so the driver is polled again after that.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Instant;

use super::cell::ExchangeCell;
use super::connection::CLIENT_WAIT_MAX;
use super::driver::Driver;
use super::handle::ConnectionHandle;
use super::response::ResponseHeaders;
use crate::exchange::Work;
use crate::memory::prefetch;
use crate::net::ClientWriter;

/// The client's end of a request.
pub struct ClientSide<'a, 'b, F> {
    pub handle: &'a ConnectionHandle,
    pub writer: &'a mut ClientWriter,
    pub response: &'a mut ResponseHeaders<'b>,
    /// Polls the connection's next read. True if the client has closed it.
    pub has_left: F,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Running,
    Complete,
    ClientGone,
}

/// True if the client was sent all of the reply.
pub async fn drive_exchange<W: Work>(
    cell: &ExchangeCell<W>,
    mut client: ClientSide<'_, '_, impl FnMut(&mut Context<'_>) -> bool>,
) -> bool {
    let (handle, shard) = (client.handle, &client.handle.shard);
    let mut driver = Some(Driver::new(cell, shard));
    let write_due = Cell::new(None);
    let mut delivering = pin!(deliver(cell, client.writer, client.response, &write_due));
    let mut delivery = Delivery::Running;

    poll_fn(|cx| {
        if let Some(driver) = &driver {
            prefetch(cell);
            driver.prefetch();
        }
        loop {
            let now = Instant::now();
            cell.now.set(now);
            let write_deadline = || write_due.get().map(|due| handle.within_drain(due));
            // After a panic the client counts as gone, so that it is still charged.
            if delivery == Delivery::Running
                && (shard.catch_panic(|| (client.has_left)(cx)).unwrap_or(true)
                    || write_deadline().is_some_and(|due| due <= now))
            {
                delivery = Delivery::ClientGone;
            }
            let gone = delivery == Delivery::ClientGone;
            if driver.take_if(|it| it.poll(cx, gone).is_ready()).is_some() {
                // A request that was not charged gives its money back before the client hears.
                cell.hold.take();
            }
            if delivery == Delivery::Running {
                delivery = match shard.catch_panic(|| delivering.as_mut().poll(cx)) {
                    Some(Poll::Pending) => Delivery::Running,
                    Some(Poll::Ready(true)) => Delivery::Complete,
                    Some(Poll::Ready(false)) | None => Delivery::ClientGone,
                };
                if delivery != Delivery::Running {
                    continue;
                }
            }

            let due = match &driver {
                Some(driver) if driver.note_delivery() => continue,
                Some(driver) => driver.wake_at(),
                None if delivery == Delivery::Running => None,
                None => return Poll::Ready(delivery == Delivery::Complete),
            };
            let write = write_deadline().filter(|_| delivery == Delivery::Running);
            match due.into_iter().chain(write).min() {
                Some(due) if handle.alarm.poll(now, due, cx).is_ready() => {}
                _ => return Poll::Pending,
            }
        }
    })
    .await
}

/// Everything that one read produced leaves in one write. False if the client has gone.
async fn deliver<W>(
    cell: &ExchangeCell<W>,
    writer: &mut ClientWriter,
    response: &mut ResponseHeaders<'_>,
    write_due: &Cell<Option<Instant>>,
) -> bool {
    let progressed = || write_due.set(Some(cell.now.get() + CLIENT_WAIT_MAX));
    loop {
        write_due.set(None);
        poll_fn(|_| match cell.outbox.borrow().is_ready() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        let (wire, is_last) = cell.outbox.borrow_mut().take(response);
        progressed();
        let (sent, wire) = writer.send(wire, progressed).await;
        cell.outbox.borrow_mut().note_sent(wire);
        if is_last || sent.is_err() {
            return sent.is_ok();
        }
    }
}
