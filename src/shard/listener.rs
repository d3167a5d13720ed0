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

use super::dispatch::{self, AcceptDecision};
use super::handle::DRAIN_GRACE;
use super::local::ShardState;
use super::pages::Listener;
use super::shared::Shared;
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
    let shard = ShardState::new(shared)?;
    let canceller = Canceller::new();
    let mut acceptors = Vec::new();
    for (listener, socket) in sockets {
        socket.set_nonblocking(true)?;
        let accepting = TcpListener::from_std(socket.try_clone()?)?;
        let (shard, cancel) = (shard.clone(), canceller.handle());
        acceptors.push(monoio::spawn(async move {
            accept(&shard, listener, accepting, cancel).await;
            accept_last(&shard, listener, &socket);
        }));
    }
    Ok(async move {
        let deadline = loop {
            match timeout(SWEEP_INTERVAL, deadlines.next()).await {
                Ok(deadline) => break deadline.unwrap_or_else(Instant::now),
                Err(_) => shard.pool.sweep(Instant::now()),
            }
        };
        shard.drain(deadline);
        canceller.cancel();
        for acceptor in acceptors {
            acceptor.await;
        }
        loop {
            sleep(DRAIN_POLL_INTERVAL).await;
            if let Ok(deadline) = deadlines.try_recv() {
                shard.drain(deadline);
            }
            let late = |deadline| deadline + 2 * DRAIN_GRACE < Instant::now();
            if shard.connections.is_empty() || shard.drain_deadline().is_some_and(late) {
                break;
            }
        }
    })
}

/// An accept is cancelled and awaited, never dropped: that could lose a connection.
async fn accept(
    shard: &Rc<ShardState>,
    listener: Listener,
    socket: TcpListener,
    cancel: CancelHandle,
) {
    let mut failing = false;
    while shard.drain_deadline().is_none() {
        match socket.cancelable_accept(cancel.clone()).await {
            Ok((stream, _)) => {
                failing = false;
                spawn_connection(shard, listener, stream);
            }
            Err(_) if shard.drain_deadline().is_some() => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "could not accept a connection");
                }
                shard.connections.shed(Instant::now());
                sleep(ACCEPT_ERROR_PAUSE).await;
            }
        }
    }
}

/// io_uring wakes only one of the processes that wait on a socket. If a connection woke this one
/// just as its accept was cancelled, a successor would not see it until the next one came.
fn accept_last(shard: &Rc<ShardState>, listener: Listener, socket: &std::net::TcpListener) {
    if !monoio::utils::is_legacy()
        && let Ok(stream) = socket.accept().and_then(|(it, _)| TcpStream::from_std(it))
    {
        spawn_connection(shard, listener, stream);
    }
}

fn spawn_connection(shard: &Rc<ShardState>, listener: Listener, stream: TcpStream) {
    let counted = usize::from(listener == Listener::Public);
    let limit = shard.shared.limits.connections_max;
    let open = shard.shared.connections.load(Relaxed);
    let decision = if counted == 0 || open < limit || shard.connections.shed(Instant::now()) {
        AcceptDecision::Serve(listener)
    } else if open < limit + (limit / 4).max(64) {
        AcceptDecision::Refuse
    } else {
        // Even a refusal takes a descriptor.
        return;
    };
    shard.shared.connections.fetch_add(counted, Relaxed);
    let shard = shard.clone();
    // All of this task is fetched each time it wakes, so what it seldom needs is boxed.
    monoio::spawn(async move {
        let mut serving = pin!(dispatch::serve(shard.clone(), decision, stream));
        let served = AssertUnwindSafe(poll_fn(|cx| {
            prefetch(&*serving);
            serving.as_mut().poll(cx)
        }));
        if served.catch_unwind().await.is_err() {
            shard.note_panic();
        }
        shard.shared.connections.fetch_sub(counted, Relaxed);
    });
}
