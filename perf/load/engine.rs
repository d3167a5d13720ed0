//! A fake engine that costs almost nothing, and can be stalled and killed.

use std::io::{self, Write};
use std::iter::repeat;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use memchr::memmem;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

pub use crate::answer::Answer;
use crate::answer::Output;
use crate::chunks::{Chunks, Dialect};
use crate::rig::CONTEXT_LENGTH;
use crate::support::MODEL;
use crate::vectors;
use crate::wire::Wire;

/// What an engine is, beside what it says.
#[derive(Clone, Copy)]
pub struct Setup {
    pub dialect: Dialect,
    pub is_secure: bool,
}

impl Setup {
    pub const PLAIN_VLLM: Self = Self {
        dialect: Dialect::Vllm,
        is_secure: false,
    };
}

pub struct Engine {
    pub address: SocketAddr,
    runtime: Handle,
    state: Arc<State>,
    server: JoinHandle<()>,
}

struct State {
    setup: Setup,
    answer: watch::Sender<Answer>,
    stalled: watch::Sender<bool>,
    requests: AtomicU64,
    running: AtomicU64,
    running_peak: AtomicU64,
}

impl Engine {
    pub fn start(runtime: &Handle, answer: Answer) -> io::Result<Self> {
        Self::start_at(runtime, answer, ([127, 0, 0, 1], 0).into())
    }

    pub fn start_at(runtime: &Handle, answer: Answer, address: SocketAddr) -> io::Result<Self> {
        Self::start_as(Setup::PLAIN_VLLM, runtime, answer, address)
    }

    pub fn start_as(
        setup: Setup,
        runtime: &Handle,
        answer: Answer,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let state = Arc::new(State {
            setup,
            answer: watch::Sender::new(answer),
            stalled: watch::Sender::new(false),
            requests: AtomicU64::new(0),
            running: AtomicU64::new(0),
            running_peak: AtomicU64::new(0),
        });
        let listener = listen(runtime, address)?;
        let address = listener.local_addr()?;
        let server = runtime.spawn(accept(listener, state.clone()));
        Ok(Self {
            address,
            runtime: runtime.clone(),
            state,
            server,
        })
    }

    pub fn start_many(runtime: &Handle, answer: Answer, count: usize) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Self::start(runtime, answer)).collect()
    }

    pub fn url(&self) -> String {
        let scheme = if self.state.setup.is_secure {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}/v1", self.address)
    }

    pub fn set_answer(&self, answer: Answer) {
        self.state.answer.send_replace(answer);
    }

    /// Chat requests received so far.
    pub fn requests(&self) -> u64 {
        self.state.requests.load(Ordering::Relaxed)
    }

    /// The most chat requests that it has run at once. It is true only if the engine was never killed.
    pub fn running_peak(&self) -> u64 {
        self.state.running_peak.load(Ordering::Relaxed)
    }

    /// As after `SIGSTOP`: connections stay open, and nothing is answered, not even a health check.
    pub fn stall(&self) {
        self.state.stalled.send_replace(true);
    }

    /// As after `SIGKILL`: the port and every connection close.
    pub fn kill(&self) {
        self.server.abort();
    }

    pub fn recover(&mut self) -> io::Result<()> {
        self.state.stalled.send_replace(false);
        if self.server.is_finished() {
            let listener = listen(&self.runtime, self.address)?;
            self.server = self.runtime.spawn(accept(listener, self.state.clone()));
        }
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.kill();
    }
}

fn listen(runtime: &Handle, address: SocketAddr) -> io::Result<TcpListener> {
    let _inside = runtime.enter();
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener
            .accept()
            .await
            .expect("descriptors for every connection");
        while connections.try_join_next().is_some() {}
        let state = state.clone();
        connections.spawn(async move {
            Connection {
                wire: match state.setup.is_secure {
                    true => Wire::accept_secure(socket).await?,
                    false => Wire::new(socket)?,
                },
                closes: false,
                state,
                out: Vec::new(),
            }
            .serve()
            .await
        });
    }
}

struct Connection {
    wire: Wire,
    /// The request has asked for the connection to be closed after its reply.
    closes: bool,
    state: Arc<State>,
    out: Vec<u8>,
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        loop {
            let head = self.wire.read_head().await?;
            self.closes = head.closes;
            let (mut request, mut batch) = (Request::default(), Vec::new());
            let take = |piece: &[u8]| match head.subject == "/v1/embeddings" {
                true => batch.extend(piece),
                false => request.scan(piece),
            };
            self.wire.read_body(&head, take).await?;
            match head.subject.as_str() {
                // A plain proxy passes the other APIs' requests on as they are.
                "/v1/chat/completions" | "/v1/responses" | "/v1/messages" => {
                    let running = self.state.running.fetch_add(1, Ordering::Relaxed) + 1;
                    (self.state.running_peak).fetch_max(running, Ordering::Relaxed);
                    let answered = self.answer(&request).await;
                    self.state.running.fetch_sub(1, Ordering::Relaxed);
                    answered?
                }
                "/v1/embeddings" => self.put_whole("200 OK", &vectors::reply(&batch)),
                "/v1/models" => {
                    let model = json!({"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": CONTEXT_LENGTH});
                    self.put_whole(
                        "200 OK",
                        &json!({"object": "list", "data": [model]}).to_string(),
                    );
                }
                "/metrics" => self.put_whole("200 OK", "vllm:num_requests_waiting 0.0\n"),
                "/health" | "/v1/traces" => self.put_whole("200 OK", ""),
                _ => self.put_whole("404 Not Found", "{}"),
            }
            self.flush().await?;
            if head.closes {
                return Ok(());
            }
        }
    }

    async fn answer(&mut self, request: &Request) -> io::Result<()> {
        let id = self.state.requests.fetch_add(1, Ordering::Relaxed);
        let answer = *self.state.answer.borrow();
        let told = request.tokens_told().min(answer.tokens);
        let tokens = &answer.output.tokens()[told..answer.tokens];
        let dialect = self.state.setup.dialect;
        let mut chunks = Chunks::new(dialect, answer.output, id, request.bytes / 4);

        if !request.streams {
            let writing = answer.first_token + answer.gap * tokens.len().saturating_sub(1) as u32;
            if !writing.is_zero() {
                sleep(writing).await;
            }
            self.put_whole("200 OK", &chunks.whole(tokens));
            return Ok(());
        }

        self.put_head("200 OK", "text/event-stream; charset=utf-8");
        self.out.extend(b"transfer-encoding: chunked\r\n\r\n");
        self.put_event(chunks.opening(request.wants_running_usage));
        let trace = tokens.iter().filter(|_| answer.output == Output::Reasoned);
        let mut due = Instant::now();
        let (first, rest) = tokens.split_at(tokens.len().min(1));
        let interval = request.interval.filter(|_| dialect == Dialect::Vllm);
        let answer_pieces = first.chunks(1).chain(rest.chunks(interval.unwrap_or(1)));
        let trace_pieces = trace.map(|it| (true, std::slice::from_ref(it)));
        let pieces = trace_pieces.chain(repeat(false).zip(answer_pieces));
        for (position, (is_trace, piece)) in pieces.enumerate() {
            let pause = match position {
                0 => answer.first_token,
                _ => answer.gap * piece.len() as u32,
            };
            if !pause.is_zero() {
                self.flush().await?;
                // After a stall it carries on at its pace; it does not catch up in a burst.
                due = (due + pause).max(Instant::now());
                sleep_until(due).await;
            }
            self.put_event(match piece {
                [token] if is_trace => chunks.trace(token),
                [token] => chunks.token(token),
                _ => chunks.joined(piece),
            });
        }
        self.put_event(chunks.ending());
        self.put_event(chunks.usage());
        self.put_event("[DONE]");
        self.out.extend(b"0\r\n\r\n");
        Ok(())
    }

    fn put_head(&mut self, status: &str, content_type: &str) {
        let closing = if self.closes {
            "connection: close\r\n"
        } else {
            ""
        };
        let lines = ["HTTP/1.1 ", status, "\r\nserver: uvicorn\r\n", closing];
        for part in lines
            .into_iter()
            .chain(["content-type: ", content_type, "\r\n"])
        {
            self.out.extend(part.as_bytes());
        }
    }

    fn put_whole(&mut self, status: &str, body: &str) {
        self.put_head(status, "application/json");
        write!(self.out, "content-length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    /// One event is one HTTP chunk, as uvicorn sends it.
    fn put_event(&mut self, data: &str) {
        let size = "data: \n\n".len() + data.len();
        write!(self.out, "{size:x}\r\ndata: {data}\n\n\r\n").unwrap();
    }

    async fn flush(&mut self) -> io::Result<()> {
        if *self.state.stalled.borrow() {
            self.state
                .stalled
                .subscribe()
                .wait_for(|stalled| !stalled)
                .await
                .map_err(io::Error::other)?;
        }
        self.wire.write(&self.out).await?;
        self.out.clear();
        Ok(())
    }
}

/// What the engine needs of a request, found without parsing a large one.
#[derive(Default)]
struct Request {
    bytes: usize,
    streams: bool,
    wants_running_usage: bool,
    /// The tokens that it wants in each chunk after the first.
    interval: Option<usize>,
    /// The end of the body, which for a short prompt is all of it.
    tail: Vec<u8>,
}

impl Request {
    const TAIL_BYTES: usize = 4096;

    fn scan(&mut self, piece: &[u8]) {
        static STREAM: LazyLock<memmem::Finder> =
            LazyLock::new(|| memmem::Finder::new(r#""stream":"#));
        static RUNNING_USAGE: LazyLock<[memmem::Finder; 2]> = LazyLock::new(|| {
            [
                r#""continuous_usage_stats":true"#,
                r#""timings_per_token":true"#,
            ]
            .map(memmem::Finder::new)
        });
        static INTERVAL: LazyLock<memmem::Finder> =
            LazyLock::new(|| memmem::Finder::new(r#""stream_interval":"#));
        self.bytes += piece.len();
        self.tail
            .drain(..self.tail.len().saturating_sub(Self::TAIL_BYTES));
        self.tail.extend(piece);
        let value = STREAM
            .find(&self.tail)
            .map(|at| &self.tail[at + STREAM.needle().len()..]);
        self.streams |= value.is_some_and(|value| value.trim_ascii_start().starts_with(b"true"));
        self.wants_running_usage |=
            self.streams && RUNNING_USAGE.iter().any(|it| it.find(&self.tail).is_some());
        if let Some(at) = value.and_then(|value| INTERVAL.find(value)) {
            let number = &value.unwrap_or_default()[at + INTERVAL.needle().len()..];
            let digits = number.iter().take_while(|it| it.is_ascii_digit());
            self.interval = String::from_iter(digits.map(|&it| char::from(it)))
                .parse()
                .ok();
        }
    }

    /// How much of the answer another route has already given.
    fn tokens_told(&self) -> usize {
        if memmem::find(&self.tail, br#""continue_final_message":true"#).is_none() {
            return 0;
        }
        let body: Value = serde_json::from_slice(&self.tail).unwrap_or_default();
        let last = body["messages"]
            .as_array()
            .and_then(|messages| messages.last());
        last.and_then(|message| message["content"].as_str())
            .map_or(0, |told| told.split_whitespace().count())
    }
}
