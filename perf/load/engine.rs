//! A fake vLLM that costs almost nothing, and can be stalled and killed.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use memchr::memmem;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::rig::CONTEXT_LENGTH;
use crate::support::MODEL;
use crate::vectors;
use crate::wire::Wire;

const TOKENS_MAX: usize = 1000;

/// Every answer is a run of these. No two are alike, so a client can tell if one is lost or repeated.
pub static TOKENS: LazyLock<Vec<String>> = LazyLock::new(|| {
    (0..TOKENS_MAX)
        .map(|number| format!(" w{number}"))
        .collect()
});

/// What an engine says, and how fast.
#[derive(Clone, Copy)]
pub struct Answer {
    pub tokens: usize,
    pub first_token: Duration,
    /// With no gap, the whole reply is one write.
    pub gap: Duration,
}

impl Answer {
    pub const fn at_once(tokens: usize) -> Self {
        Self::paced(tokens, 0)
    }

    pub const fn paced(tokens: usize, gap_ms: u64) -> Self {
        Self {
            tokens,
            first_token: Duration::ZERO,
            gap: Duration::from_millis(gap_ms),
        }
    }
}

pub struct Engine {
    pub address: SocketAddr,
    runtime: Handle,
    state: Arc<State>,
    server: JoinHandle<()>,
}

struct State {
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
        let state = Arc::new(State {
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
        format!("http://{}/v1", self.address)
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
                wire: Wire::new(socket)?,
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
    state: Arc<State>,
    out: Vec<u8>,
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        loop {
            let head = self.wire.read_head().await?;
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
        let tokens = &TOKENS[told..answer.tokens];
        let (prompt, completion) = (request.bytes / 4, tokens.len());
        let total = prompt + completion;
        let usage = format!(
            r#""usage":{{"prompt_tokens":{prompt},"total_tokens":{total},"completion_tokens":{completion},"prompt_tokens_details":{{"cached_tokens":0}}}}"#
        );
        let envelope = |object| {
            format!(
                r#"{{"id":"chatcmpl-{id:032x}","object":"{object}","created":1767225600,"model":"{MODEL}","choices":["#
            )
        };

        if !request.streams {
            let (envelope, text) = (envelope("chat.completion"), tokens.concat());
            self.put_whole("200 OK", &format!(
                r#"{envelope}{{"index":0,"message":{{"role":"assistant","content":"{text}","refusal":null,"tool_calls":[],"reasoning":null}},"logprobs":null,"finish_reason":"stop","stop_reason":null,"token_ids":null}}],{usage}}}"#
            ));
            return Ok(());
        }

        let envelope = envelope("chat.completion.chunk");
        let delta = format!(r#"{envelope}{{"index":0,"delta":{{"#);
        self.out.extend(b"HTTP/1.1 200 OK\r\nserver: uvicorn\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n");
        let mut running = RunningUsage::new(request.wants_running_usage.then_some(prompt));
        self.put_event(&[
            &delta,
            r#""role":"assistant","content":""},"logprobs":null,"finish_reason":null}]"#,
            running.at(0),
            r#","prompt_token_ids":null}"#,
        ]);
        let mut pause = answer.first_token;
        let mut due = Instant::now();
        for (count, token) in (1..).zip(tokens) {
            if !pause.is_zero() {
                self.flush().await?;
                // After a stall it carries on at its pace; it does not catch up in a burst.
                due = (due + pause).max(Instant::now());
                sleep_until(due).await;
            }
            pause = answer.gap;
            self.put_event(&[
                &delta,
                r#""content":""#,
                token,
                r#""},"logprobs":null,"finish_reason":null,"token_ids":null}]"#,
                running.at(count),
                "}",
            ]);
        }
        self.put_event(&[&delta, r#""content":""},"logprobs":null,"finish_reason":"stop","stop_reason":null,"token_ids":null}]"#, running.at(completion), "}"]);
        self.put_event(&[&envelope, "],", &usage, "}"]);
        self.put_event(&["[DONE]"]);
        self.out.extend(b"0\r\n\r\n");
        Ok(())
    }

    fn put_whole(&mut self, status: &str, body: &str) {
        let length = body.len();
        let headers = "server: uvicorn\r\ncontent-type: application/json";
        write!(
            self.out,
            "HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}"
        )
        .unwrap();
    }

    /// One event is one HTTP chunk, as uvicorn sends it.
    fn put_event(&mut self, parts: &[&str]) {
        let size = "data: \n\n".len() + parts.iter().map(|part| part.len()).sum::<usize>();
        write!(self.out, "{size:x}\r\ndata: ").unwrap();
        parts
            .iter()
            .for_each(|part| self.out.extend(part.as_bytes()));
        self.out.extend(b"\n\n\r\n");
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

/// The `usage` member of each chunk, for a request that asks for one.
struct RunningUsage {
    prompt: Option<usize>,
    member: String,
}

impl RunningUsage {
    fn new(prompt: Option<usize>) -> Self {
        let member = String::new();
        Self { prompt, member }
    }

    fn at(&mut self, completion: usize) -> &str {
        self.member.clear();
        let Some(prompt) = self.prompt else {
            return "";
        };
        for (name, count) in [
            (r#","usage":{"prompt_tokens":"#, prompt),
            (r#","total_tokens":"#, prompt + completion),
            (r#","completion_tokens":"#, completion),
        ] {
            self.member
                .extend([name, itoa::Buffer::new().format(count)]);
        }
        if completion == 0 {
            self.member += r#","prompt_tokens_details":{"cached_tokens":0}"#;
        }
        self.member += "}";
        &self.member
    }
}

/// What the engine needs of a request, found without parsing a large one.
#[derive(Default)]
struct Request {
    bytes: usize,
    streams: bool,
    wants_running_usage: bool,
    /// The end of the body, which for a short prompt is all of it.
    tail: Vec<u8>,
}

impl Request {
    const TAIL_BYTES: usize = 4096;

    fn scan(&mut self, piece: &[u8]) {
        static STREAM: LazyLock<memmem::Finder> =
            LazyLock::new(|| memmem::Finder::new(r#""stream":"#));
        static RUNNING_USAGE: LazyLock<memmem::Finder> =
            LazyLock::new(|| memmem::Finder::new(r#""continuous_usage_stats":true"#));
        self.bytes += piece.len();
        self.tail
            .drain(..self.tail.len().saturating_sub(Self::TAIL_BYTES));
        self.tail.extend(piece);
        let value = STREAM
            .find(&self.tail)
            .map(|at| &self.tail[at + STREAM.needle().len()..]);
        self.streams |= value.is_some_and(|value| value.trim_ascii_start().starts_with(b"true"));
        self.wants_running_usage |= self.streams && RUNNING_USAGE.find(&self.tail).is_some();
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
