//! The shards' client, for callers that are plain threads.
//!
//! One thread does the I/O of all such requests at once, with one pool. It reads only when a caller
//! asks for more, and the caller does the parsing, so no response can hold up another.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::future::block_on;
use futures_lite::{FutureExt, StreamExt};
use monoio::time::{sleep, timeout_at};
use monoio::{LegacyDriver, RuntimeBuilder};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use super::{ConnectionPool, Endpoint, ResponseHead, UpstreamBody, UpstreamError};
use crate::json::Splice;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum BlockingError {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the response did not arrive in time")]
    TimedOut,
}

/// The end of a wait that several requests share.
#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait)
    }

    pub fn time_left(self) -> Option<Duration> {
        self.0.checked_duration_since(Instant::now())
    }
}

/// Takes one result to a waiting caller. The deadline drops it unused.
type ResultSender<T> = oneshot::Sender<Result<T, UpstreamError>>;
type PieceSender = ResultSender<Option<Vec<u8>>>;

/// A response's body. Dropping it pools the connection, or closes it if the body goes on.
pub struct BlockingBody {
    /// It holds one read at most, since the caller waits for each.
    reads: UnboundedSender<PieceSender>,
}

impl BlockingBody {
    /// Sends a request and waits for the final head. `wait` covers the whole body too.
    pub fn fetch(
        endpoint: &Arc<Endpoint>,
        request: Splice,
        wait: Duration,
    ) -> Result<(ResponseHead, Self), BlockingError> {
        let (head_sender, head) = oneshot::channel();
        let (reads, read_receiver) = unbounded();
        let job = FetchJob {
            endpoint: endpoint.clone(),
            request,
            deadline: Instant::now() + wait,
            head: head_sender,
            reads: read_receiver,
        };
        submit(job).map_err(UpstreamError::Connect)?;
        Ok((receive(head)?, Self { reads }))
    }

    /// Waits for more of the body. Gives `None` at the end of a whole one.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>, BlockingError> {
        let (sender, piece) = oneshot::channel();
        // If the job is over, this drops the sender, which `receive` notices.
        self.reads.unbounded_send(sender).ok();
        receive(piece)
    }
}

fn receive<T>(result: oneshot::Receiver<Result<T, UpstreamError>>) -> Result<T, BlockingError> {
    Ok(block_on(result).map_err(|_| BlockingError::TimedOut)??)
}

struct FetchJob {
    endpoint: Arc<Endpoint>,
    request: Splice,
    deadline: Instant,
    head: ResultSender<ResponseHead>,
    reads: UnboundedReceiver<PieceSender>,
}

impl FetchJob {
    async fn run(mut self, pool: Rc<ConnectionPool>) {
        let deadline = self.deadline.into();
        // An upstream that never accepts is unreachable, which is worse than slow.
        let connection = timeout_at(deadline, pool.connect(&self.endpoint)).await;
        let connection = match connection.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(connection) => connection,
            Err(error) => return drop(self.head.send(Err(UpstreamError::Connect(error)))),
        };
        let relay = async {
            let response = UpstreamBody::send(connection, &pool, self.request, || {}).await;
            let (head, mut body) = match response {
                Ok(response) => response,
                Err(error) => return drop(self.head.send(Err(error))),
            };
            self.head.send(Ok(head)).ok();
            while let Some(sender) = self.reads.next().await {
                let piece = next_piece(&mut body).await;
                let has_failed = piece.is_err();
                sender.send(piece).ok();
                if has_failed {
                    return;
                }
            }
            if let Some(unfinished) = body.release(&pool) {
                unfinished.finish(&pool).await;
            }
        };
        timeout_at(deadline, relay).await.ok();
    }
}

/// All the payload that the next read brings.
async fn next_piece(body: &mut UpstreamBody) -> Result<Option<Vec<u8>>, UpstreamError> {
    let mut piece = Vec::new();
    loop {
        while let Some(run) = body.buffered(usize::MAX)? {
            piece.extend_from_slice(run);
        }
        if !piece.is_empty() {
            return Ok(Some(piece));
        }
        if !body.fill().await? {
            return Ok(None);
        }
    }
}

/// The first job starts the thread. If that fails, the next job tries again.
fn submit(job: FetchJob) -> io::Result<()> {
    /// The queue holds one job at most for each thread that is waiting in `fetch`.
    static JOBS: Mutex<Option<UnboundedSender<FetchJob>>> = Mutex::new(None);
    let mut jobs = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
    let running = match jobs.take().filter(|sender| !sender.is_closed()) {
        Some(running) => running,
        None => start_thread()?,
    };
    let sent = jobs.insert(running).unbounded_send(job);
    sent.map_err(|error| io::Error::other(error.into_send_error()))
}

fn start_thread() -> io::Result<UnboundedSender<FetchJob>> {
    let (sender, jobs) = unbounded();
    let (report, started) = std::sync::mpsc::sync_channel(1);
    thread::Builder::new()
        .name("keln-client".into())
        .spawn(move || {
            // A thread inherits its parent's CPUs, and the parent may be pinned. The main thread never is.
            if let Ok(cpus) = sched_getaffinity(Some(rustix::process::getpid())) {
                sched_setaffinity(None, &cpus).ok();
            }
            // epoll works everywhere, and is fast enough for this little traffic.
            match RuntimeBuilder::<LegacyDriver>::new().enable_timer().build() {
                Err(error) => drop(report.send(Err(error))),
                Ok(mut runtime) => {
                    report.send(Ok(())).ok();
                    runtime.block_on(run_jobs(jobs));
                }
            }
        })?;
    started.recv().map_err(io::Error::other)??;
    Ok(sender)
}

async fn run_jobs(mut jobs: UnboundedReceiver<FetchJob>) {
    let pool = Rc::<ConnectionPool>::default();
    let swept = pool.clone();
    monoio::spawn(async move {
        loop {
            sleep(SWEEP_INTERVAL).await;
            swept.sweep(Instant::now());
        }
    });
    while let Some(job) = jobs.next().await {
        // A panic in one job must not end the others.
        monoio::spawn(AssertUnwindSafe(job.run(pool.clone())).catch_unwind());
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(90);

    /// An upstream that accepts one connection, and runs `serve` when a request begins on it.
    fn upstream(serve: impl FnOnce(TcpStream) + Send + 'static) -> Arc<Endpoint> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endpoint = Endpoint::new(&url.parse().unwrap(), None, None).unwrap();
        endpoint.resolve().unwrap();
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert_ne!(stream.read(&mut [0; 1024]).unwrap(), 0);
            serve(stream);
        });
        Arc::new(endpoint)
    }

    /// Sends these bytes, and then nothing until the client leaves.
    fn stalling(bytes: &'static str) -> Arc<Endpoint> {
        upstream(move |mut stream| {
            stream.write_all(bytes.as_bytes()).unwrap();
            stream.read_exact(&mut [0]).ok();
        })
    }

    fn get(endpoint: &Arc<Endpoint>, wait: Duration) -> Result<Vec<u8>, BlockingError> {
        let (_, mut body) = BlockingBody::fetch(endpoint, endpoint.get("/"), wait)?;
        let mut page = Vec::new();
        while let Some(piece) = body.next_piece()? {
            page.extend(piece);
        }
        Ok(page)
    }

    #[test]
    fn the_wait_covers_the_head_and_the_body() {
        for sent in ["", "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\na"] {
            let page = get(&stalling(sent), Duration::from_secs(1));
            assert!(matches!(page, Err(BlockingError::TimedOut)), "{page:?}");
        }
    }

    #[test]
    fn a_silent_upstream_and_an_endless_body_hold_up_no_other_request() {
        let (reached, wait_until_reached) = std::sync::mpsc::channel();
        let silent = upstream(move |stream| reached.send(stream).unwrap());
        let waiting = thread::spawn(move || get(&silent, PATIENCE));
        let held_open = wait_until_reached.recv().unwrap();
        let endless = upstream(|mut stream| {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            while stream.write_all(&[0; 4096]).is_ok() {}
        });
        let (_, mut unread) = BlockingBody::fetch(&endless, endless.get("/"), PATIENCE).unwrap();

        let prompt = stalling("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok");
        assert_eq!(get(&prompt, PATIENCE).unwrap(), b"ok");

        assert!(unread.next_piece().unwrap().is_some());
        drop(held_open);
        let closed = waiting.join().unwrap();
        assert!(matches!(
            closed,
            Err(BlockingError::Upstream(UpstreamError::Unanswered))
        ));
    }
}
