//! Serves each modelled engine as a vLLM, and runs its steps on the real clock.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use futures_lite::future;
use keln::canonical::Tokens;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::model::engine::{Attempt, Engine, Token};
use super::model::parameters::CACHE_TOKENS;
use super::model::traffic::Turn;
use super::trial::Trial;
use crate::support::{CHAT, MODEL, Value, json};
use crate::wire::Wire;

/// Every token of every prompt and reply.
pub const TOKEN: &str = " zig";
/// Every prompt's length proves that it fits, since the model has no tokenizer.
pub const CONTEXT_LENGTH: u32 = 1 << 19;
/// After the first token, so many go in one chunk, as with vLLM's `--stream-interval`. That leaves
/// the machine idle enough to keep time.
const STREAM_INTERVAL: u32 = 8;
/// A request's label lies within so many bytes of its end.
const TAIL_BYTES: usize = 2048;
/// vllm-router has every engine tokenize every prompt, and matches prefixes by the ids. So that this
/// costs it next to nothing, the answer comes at once and has one id for so many tokens.
const TOKENS_PER_ID: u32 = 16;
/// Any request that is no part of the traffic is taken for this one.
const PROBE: Turn = Turn {
    arrival: 0.0,
    conversation: usize::MAX,
    message_tokens: Vec::new(),
    prompt_tokens: 16,
    reply_tokens: 8,
    luck: 0,
};

/// Dropping it stops the engines.
pub struct Fleet {
    pub addresses: Vec<SocketAddr>,
    _tasks: JoinSet<()>,
}

struct Server {
    trial: Arc<Trial>,
    state: Mutex<State>,
    has_work: Notify,
    probes: AtomicU32,
}

struct State {
    engine: Engine,
    /// A channel holds at most one reply's tokens.
    streams: BTreeMap<Attempt, mpsc::UnboundedSender<Token>>,
}

impl Fleet {
    pub async fn start(trial: &Arc<Trial>) -> io::Result<Self> {
        let (mut addresses, mut tasks) = (Vec::new(), JoinSet::new());
        for engine in Engine::fleet(CACHE_TOKENS) {
            let streams = BTreeMap::new();
            let server = Arc::new(Server {
                trial: trial.clone(),
                state: State { engine, streams }.into(),
                has_work: Notify::new(),
                probes: AtomicU32::new(0),
            });
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            addresses.push(listener.local_addr()?);
            tasks.spawn(server.clone().step());
            tasks.spawn(server.accept(listener));
        }
        Ok(Self {
            addresses,
            _tasks: tasks,
        })
    }
}

impl Server {
    /// Each step begins when the last was due to end, so that late timers do not slow the engine.
    async fn step(self: Arc<Self>) {
        loop {
            self.has_work.notified().await;
            let mut due = Instant::now();
            while let Some(seconds) = self.with_state(|it| it.engine.begin_step()) {
                due += self.trial.real(seconds);
                sleep_until(due).await;
                self.with_state(State::end_step);
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let (socket, _) = listener.accept().await.expect("enough descriptors");
            while connections.try_join_next().is_some() {}
            let server = self.clone();
            connections.spawn(async move { server.serve(Wire::new(socket)?).await });
        }
    }

    async fn serve(&self, mut wire: Wire) -> io::Result<()> {
        loop {
            let (head, mut tail) = (wire.read_head().await?, Vec::new());
            let keep_tail = |piece: &[u8]| {
                tail.extend_from_slice(&piece[piece.len().saturating_sub(TAIL_BYTES)..]);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            };
            wire.read_body(&head, keep_tail).await?;
            let turn = self.trial.turn_of(&tail);
            if head.subject == CHAT {
                self.chat(&mut wire, turn).await?;
            } else {
                let (status, page) = match self.page(&head.subject, turn) {
                    Some(page) => ("200 OK", page),
                    None => ("404 Not Found", "{}".to_owned()),
                };
                let length = page.len();
                let reply = format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{page}");
                wire.write(reply.as_bytes()).await?;
            }
            if head.closes {
                return Ok(());
            }
        }
    }

    fn page(&self, path: &str, turn: Option<usize>) -> Option<String> {
        Some(match path {
            "/health" => String::new(),
            "/v1/models" => {
                let model =
                    json!({"id": MODEL, "owned_by": "vllm", "max_model_len": CONTEXT_LENGTH});
                json!({"object": "list", "data": [model]}).to_string()
            }
            "/metrics" => {
                let (load, tokens) =
                    self.with_state(|it| (it.engine.load(), it.engine.context_tokens()));
                let (waiting, running) = (load.waiting?, load.running?);
                let usage = (f64::from(tokens) / f64::from(CACHE_TOKENS)).min(1.0);
                format!(
                    "vllm:num_requests_waiting {waiting}\nvllm:num_requests_running {running}\n\
                     vllm:kv_cache_usage_perc {usage}\n"
                )
            }
            "/v1/chat/completions/render" => {
                let turn = &self.trial.turns[turn?];
                let rest = ",0".repeat((turn.prompt_tokens / TOKENS_PER_ID) as usize);
                format!(r#"{{"token_ids":[{}{rest}]}}"#, turn.conversation)
            }
            _ => return None,
        })
    }

    async fn chat(&self, wire: &mut Wire, turn: Option<usize>) -> io::Result<()> {
        let trial = &self.trial;
        let Some(turn) = turn else {
            let number = self.probes.fetch_add(1, Ordering::Relaxed);
            let attempt = Attempt {
                turn: usize::MAX,
                number,
            };
            return self.generate(wire, attempt, &PROBE).await.map(drop);
        };
        let number = trial.with_fate(turn, |fate| {
            fate.attempts += 1;
            fate.attempts - 1
        });
        let delay = trial.turns[turn].delivery_seconds(number, trial.hang_share);
        unless_hung_up(wire, sleep(trial.real(delay))).await?;
        let attempt = Attempt { turn, number };
        let usage = self.generate(wire, attempt, &trial.turns[turn]).await?;
        trial.with_fate(turn, |it| it.cached_tokens = usage.cached);
        Ok(())
    }

    async fn generate(&self, wire: &mut Wire, attempt: Attempt, turn: &Turn) -> io::Result<Tokens> {
        let (sender, tokens) = mpsc::unbounded_channel();
        self.with_state(|state| {
            state.engine.accept(attempt, turn);
            state.streams.insert(attempt, sender);
        });
        self.has_work.notify_one();
        let streamed = stream(wire, tokens).await;
        self.with_state(|state| {
            state.engine.cancel(attempt);
            state.streams.remove(&attempt);
        });
        streamed
    }

    fn with_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock().unwrap())
    }
}

impl State {
    fn end_step(&mut self) {
        for token in self.engine.end_step() {
            if token.is_last || token.usage.completion % STREAM_INTERVAL == 1 {
                _ = self.streams[&token.attempt].send(token);
            }
        }
    }
}

/// Returns the reply's usage.
async fn stream(wire: &mut Wire, mut tokens: mpsc::UnboundedReceiver<Token>) -> io::Result<Tokens> {
    let head =
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    wire.write(head.as_bytes()).await?;
    let mut sent = 0;
    loop {
        let token = unless_hung_up(wire, tokens.recv()).await?;
        let Token { usage, is_last, .. } = token.expect("the sender outlives the stream");
        let text = TOKEN.repeat((usage.completion - sent) as usize);
        sent = usage.completion;
        let finish_reason = is_last.then_some("stop");
        let choice =
            json!({"index": 0, "delta": {"content": text}, "finish_reason": finish_reason});
        let mut out = chunk(json!([choice]), usage);
        if is_last {
            out += &(chunk(json!([]), usage) + &event("[DONE]") + "0\r\n\r\n");
        }
        wire.write(out.as_bytes()).await?;
        if is_last {
            return Ok(usage);
        }
    }
}

fn chunk(choices: Value, usage: Tokens) -> String {
    let usage = json!({
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    });
    let object = "chat.completion.chunk";
    let chunk = json!({"id": "chatcmpl-0", "object": object, "created": 0, "model": MODEL, "choices": choices, "usage": usage});
    event(&chunk.to_string())
}

fn event(data: &str) -> String {
    let event = format!("data: {data}\n\n");
    format!("{:x}\r\n{event}\r\n", event.len())
}

/// No gateway sends a second request before its reply, so a read ends only if it hangs up.
async fn unless_hung_up<T>(wire: &mut Wire, work: impl Future<Output = T>) -> io::Result<T> {
    let hang_up = async {
        wire.read_head().await?;
        Err(io::Error::other(
            "a request came before the reply had ended",
        ))
    };
    future::or(async { Ok(work.await) }, hang_up).await
}
