//! Accepts connections until the shard is drained.

use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_channel::mpsc::UnboundedReceiver;
use futures_lite::{FutureExt, StreamExt};
use monoio::io::{CancelHandle, Canceller};
use monoio::net::{TcpListener, TcpStream};
use monoio::time::{sleep, timeout};

use super::connection::{self, AcceptDecision};
use super::local::{DRAIN_GRACE, Local};
use super::{Listener, Shared};
use crate::memory::prefetch;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(20);

/// Starts to accept. The future ends when the shard has been drained.
pub fn start(
    sockets: Vec<(Listener, std::net::TcpListener)>,
    shared: Arc<Shared>,
    mut deadlines: UnboundedReceiver<Instant>,
) -> io::Result<impl Future<Output = ()>> {
    let local = Local::new(shared)?;
    let canceller = Canceller::new();
    let mut acceptors = Vec::new();
    for (listener, socket) in sockets {
        socket.set_nonblocking(true)?;
        let socket = TcpListener::from_std(socket)?;
        acceptors.push(monoio::spawn(accept(
            local.clone(),
            listener,
            socket,
            canceller.handle(),
        )));
    }
    Ok(async move {
        let deadline = loop {
            match timeout(SWEEP_INTERVAL, deadlines.next()).await {
                Ok(deadline) => break deadline.unwrap_or_else(Instant::now),
                Err(_) => local.pool.sweep(Instant::now()),
            }
        };
        local.drain(deadline);
        canceller.cancel();
        for acceptor in acceptors {
            acceptor.await;
        }
        loop {
            sleep(DRAIN_POLL_INTERVAL).await;
            if let Ok(deadline) = deadlines.try_recv() {
                local.drain(deadline);
            }
            let late = |deadline| deadline + 2 * DRAIN_GRACE < Instant::now();
            if local.is_empty() || local.drain_deadline().is_some_and(late) {
                break;
            }
        }
    })
}

/// An accept is cancelled and awaited, never dropped: that could lose a connection.
async fn accept(local: Rc<Local>, listener: Listener, socket: TcpListener, cancel: CancelHandle) {
    let mut failing = false;
    while local.drain_deadline().is_none() {
        match socket.cancelable_accept(cancel.clone()).await {
            Ok((stream, _)) => {
                failing = false;
                admit(&local, listener, stream);
            }
            Err(_) if local.drain_deadline().is_some() => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "could not accept a connection");
                }
                local.shed(Instant::now());
                sleep(ACCEPT_ERROR_PAUSE).await;
            }
        }
    }
}

fn admit(local: &Rc<Local>, listener: Listener, stream: TcpStream) {
    let counted = usize::from(listener == Listener::Public);
    let limit = local.shared.limits.connections_max;
    let open = local.shared.connections.load(Relaxed);
    let welcome = if counted == 0 || open < limit || local.shed(Instant::now()) {
        AcceptDecision::Served(listener)
    } else if open < limit + (limit / 4).max(64) {
        AcceptDecision::Refused
    } else {
        // Even a refusal takes a descriptor.
        return;
    };
    local.shared.connections.fetch_add(counted, Relaxed);
    let local = local.clone();
    // All of this task is fetched each time it wakes, so what it seldom needs is boxed.
    monoio::spawn(async move {
        let mut serving = pin!(connection::serve(local.clone(), welcome, stream));
        let served = AssertUnwindSafe(poll_fn(|cx| {
            prefetch(&*serving);
            serving.as_mut().poll(cx)
        }));
        if served.catch_unwind().await.is_err() {
            local.note_panic();
        }
        local.shared.connections.fetch_sub(counted, Relaxed);
    });
}
