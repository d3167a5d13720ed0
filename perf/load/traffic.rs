//! Clients that ask again as soon as they are answered, and check every answer word for word.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use memchr::memmem::Finder;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::prompt::{Api, Prompt};
use crate::vectors;
use crate::wire::Wire;

const REPLY_WAIT_MAX: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub struct Plan {
    pub address: SocketAddr,
    pub prompt: Prompt,
    /// The length of a complete answer.
    pub tokens: usize,
    pub connections: usize,
    /// The connections start evenly over this time.
    pub ramp: Duration,
}

/// How clients reach the gateway.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub is_secure: bool,
    /// Each request takes a new connection.
    pub reconnects: bool,
}

/// What the clients have seen.
#[derive(Clone)]
pub struct Tally {
    pub complete: u64,
    /// Replies that have given a token and not ended.
    pub open: usize,
    /// Those of them that lack a token. The others wait only for their charge.
    pub generating: usize,
    pub failures: BTreeMap<String, u64>,
    pub first_token_ns: Histogram<u64>,
    pub longest_gap: Duration,
}

impl Tally {
    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }
}

pub struct Traffic {
    runtime: Handle,
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

struct Shared {
    plan: Plan,
    link: Link,
    tally: Mutex<Tally>,
    stopping: AtomicBool,
}

impl Traffic {
    pub fn start(runtime: &Handle, plan: Plan) -> Self {
        Self::start_over(Link::default(), runtime, plan)
    }

    pub fn start_over(link: Link, runtime: &Handle, plan: Plan) -> Self {
        let tally = Tally {
            complete: 0,
            open: 0,
            generating: 0,
            failures: BTreeMap::new(),
            first_token_ns: Histogram::new(3).unwrap(),
            longest_gap: Duration::ZERO,
        };
        let shared = Arc::new(Shared {
            plan,
            link,
            tally: tally.into(),
            stopping: false.into(),
        });
        let Plan {
            connections, ramp, ..
        } = shared.plan;
        let delays = (0..connections).map(|index| ramp.mul_f64(index as f64 / connections as f64));
        let clients = delays
            .map(|delay| runtime.spawn(client(shared.clone(), delay)))
            .collect();
        Self {
            runtime: runtime.clone(),
            shared,
            clients,
        }
    }

    pub fn tally(&self) -> Tally {
        self.shared.tally.lock().unwrap().clone()
    }

    /// No client asks again. Each asks at least once.
    pub fn stop(&self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
    }

    /// Stops, and waits for the replies under way.
    pub fn finish(mut self) -> Tally {
        self.stop();
        for client in self.clients.drain(..) {
            self.runtime.block_on(client).expect("no client panics");
        }
        self.tally()
    }
}

async fn client(shared: Arc<Shared>, delay: Duration) {
    sleep(delay).await;
    let mut prompt = shared.plan.prompt.clone();
    let mut connection = None;
    loop {
        let mut reply = Reply::new(&shared);
        let asked = timeout(
            REPLY_WAIT_MAX,
            ask(&mut connection, &mut prompt, &mut reply),
        )
        .await;
        let outcome = asked.unwrap_or_else(|elapsed| Err(elapsed.into()));
        reply.record(&outcome);
        if outcome.is_err() {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        if shared.stopping.load(Ordering::Relaxed) {
            return;
        }
    }
}

/// Leaves the connection in `kept` if it can be used again.
async fn ask(
    kept: &mut Option<Wire>,
    prompt: &mut Prompt,
    reply: &mut Reply<'_>,
) -> io::Result<()> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let (link, connect) = (
        reply.shared.link,
        TcpStream::connect(reply.shared.plan.address),
    );
    let mut wire = match kept.take() {
        Some(wire) => wire,
        None if link.is_secure => Wire::connect_secure(connect.await?).await?,
        None => Wire::new(connect.await?)?,
    };
    wire.write(prompt.numbered(SERIAL.fetch_add(1, Ordering::Relaxed)))
        .await?;
    let head = wire.read_head().await?;
    if let Api::Embeddings(batch) = prompt.api {
        wire.read_body(&head, |piece| reply.unread.extend(piece))
            .await?;
        reply.finished = vectors::count(&reply.unread) == batch.texts;
    } else {
        wire.read_body(&head, |piece| reply.feed(piece)).await?;
        reply.read_lines(reply.unread.len());
    }
    *kept = (!head.closes && !link.reconnects).then_some(wire);
    if head.subject != "200" {
        Err(io::Error::other(format!("status {}", head.subject)))
    } else if reply.garbled {
        Err(io::Error::other("wrong text"))
    } else if !reply.finished || reply.tokens != reply.shared.plan.tokens {
        Err(io::Error::other("incomplete answer"))
    } else {
        Ok(())
    }
}

/// Follows one reply, in any API and streamed or not, without parsing its JSON.
struct Reply<'a> {
    shared: &'a Shared,
    unread: Vec<u8>,
    tokens: usize,
    /// How much of the next token has come. Live arguments may be cut anywhere.
    token_bytes: usize,
    garbled: bool,
    finished: bool,
    /// When the request was sent, or the last token came.
    since: Instant,
}

impl<'a> Reply<'a> {
    fn new(shared: &'a Shared) -> Self {
        let since = Instant::now();
        Self {
            shared,
            unread: Vec::new(),
            tokens: 0,
            token_bytes: 0,
            garbled: false,
            finished: false,
            since,
        }
    }

    fn feed(&mut self, piece: &[u8]) {
        self.unread.extend(piece);
        if let Some(last_break) = memchr::memrchr(b'\n', &self.unread) {
            self.read_lines(last_break + 1);
        }
    }

    fn read_lines(&mut self, length: usize) {
        static TEXTS: LazyLock<[Finder; 3]> = LazyLock::new(|| {
            [r#""content":""#, r#""delta":""#, r#"_delta","text":""#].map(Finder::new)
        });
        static ARGUMENTS: LazyLock<[Finder; 2]> =
            LazyLock::new(|| [r#""arguments":""#, r#""partial_json":""#].map(Finder::new));
        static ENDINGS: LazyLock<[Finder; 5]> = LazyLock::new(|| {
            [
                r#""finish_reason":"stop""#,
                "response.completed",
                "end_turn",
                r#""finish_reason":"tool_calls""#,
                r#""stop_reason":"tool_use""#,
            ]
            .map(Finder::new)
        });

        let before = self.tokens;
        let lines = &self.unread[..length];
        let output = self.shared.plan.prompt.output;
        let openings: &[Finder] = if output.is_call() {
            &*ARGUMENTS
        } else {
            &*TEXTS
        };
        for opening in openings {
            for at in opening.find_iter(lines) {
                let mut text = &lines[at + opening.needle().len()..];
                while let Some(token) = output.tokens().get(self.tokens) {
                    let rest = &token.as_bytes()[self.token_bytes..];
                    let same = rest.iter().zip(text).take_while(|(a, b)| a == b).count();
                    (text, self.token_bytes) = (&text[same..], self.token_bytes + same);
                    if same < rest.len() {
                        break;
                    }
                    (self.tokens, self.token_bytes) = (self.tokens + 1, 0);
                }
                self.garbled |= !text.starts_with(b"\"");
            }
        }
        let whole = self.tokens == self.shared.plan.tokens;
        self.finished |= whole && ENDINGS.iter().any(|ending| ending.find(lines).is_some());
        self.unread.drain(..length);
        if self.tokens > before {
            self.record_tokens(before);
        }
    }

    fn record_tokens(&mut self, before: usize) {
        let now = Instant::now();
        let waited = now - std::mem::replace(&mut self.since, now);
        let mut tally = self.shared.tally.lock().unwrap();
        if before == 0 {
            tally.open += 1;
            tally.generating += 1;
            tally.first_token_ns += waited.as_nanos() as u64;
        } else {
            tally.longest_gap = tally.longest_gap.max(waited);
        }
        tally.generating -=
            usize::from((before + 1..=self.tokens).contains(&self.shared.plan.tokens));
    }

    fn record(self, outcome: &io::Result<()>) {
        let mut tally = self.shared.tally.lock().unwrap();
        tally.open -= usize::from(self.tokens > 0);
        tally.generating -= usize::from((1..self.shared.plan.tokens).contains(&self.tokens));
        match outcome {
            Ok(()) => tally.complete += 1,
            Err(error) => {
                *tally.failures.entry(error.to_string()).or_default() += 1;
            }
        }
    }
}
