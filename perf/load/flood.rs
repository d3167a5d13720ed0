//! Floods a gateway with each costly kind of request, while a second workspace keeps asking.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::ValueEnum;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::report::name;
use crate::rig::{self, Rig};
use crate::support::{CHAT, Client, Home, MODEL, Script, Value, ask, json};
use crate::wire::Wire;

/// This is half as much again as the default of `limits.body_memory_bytes`.
const PEAK_BYTES_MAX: usize = 3 << 29;
/// The engine knows the second workspace's requests by this prompt.
const NEIGHBOUR: &str = "neighbour";
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    /// The default is all of them
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<Shape>,
    #[arg(long, default_value_t = 8)]
    seconds: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// 128 choices, each with 32 stop strings of 1 KB
    Stops,
    /// 300,000 parts of one letter
    Parts,
    /// 100,000 messages of 200 bytes
    Messages,
    /// One text of 30 MB
    Text,
    /// A prompt of 30 MB that has to be tokenized
    Counted,
    /// A JSON Schema of 5,000 properties with patterns
    Schema,
    /// An answer of 30 MB that is not streamed, and never read
    Whole,
    /// The same with logprobs in place of most of the text
    Logprobs,
    /// An answer of 30 MB that is streamed on Responses, and read
    Responses,
    /// An answer of 30 MB that is streamed, and never read
    Unread,
    /// A strict tool call with 4 MB of tiny values
    Call,
}

struct Flood {
    clients: usize,
    path: &'static str,
    request: Value,
    /// With none, the engine takes the start of the request and then hangs.
    reply: Option<Script>,
    reads: bool,
    context_length: u32,
}

impl Shape {
    fn flood(self) -> Flood {
        let chat = |clients, fields: Value, reply| {
            let mut request = ask("Hi");
            let object = request.as_object_mut().expect("a request is an object");
            object.extend(fields.as_object().cloned().unwrap_or_default());
            Flood {
                clients,
                path: CHAT,
                request,
                reply,
                reads: false,
                context_length: 1 << 30,
            }
        };
        let saying = |content: Value| json!({"messages": [{"role": "user", "content": content}]});
        let huge_text = || saying("Some words 123. ".repeat(1_900_000).into());
        let long_answer = || {
            let tokens = Script::stream().content(&"word ".repeat(200));
            Some(tokens.repeated(30_000).end("stop"))
        };
        match self {
            Self::Stops => {
                let stops: Vec<_> = (0..32).map(|n| format!("{n:>1000}")).collect();
                chat(2000, json!({"n": 128, "stop": stops}), None)
            }
            Self::Parts => chat(100, saying(vec!["a"; 300_000].into()), None),
            Self::Messages => {
                let message = json!({"role": "user", "content": "a".repeat(200)});
                chat(100, json!({"messages": vec![message; 100_000]}), None)
            }
            Self::Text => chat(100, huge_text(), None),
            Self::Counted => Flood {
                context_length: rig::CONTEXT_LENGTH,
                ..chat(100, huge_text(), None)
            },
            Self::Schema => {
                let property = |n| {
                    (
                        format!("p{n}"),
                        json!({"type": "string", "pattern": format!("^a{}[0-9]+$", n % 50)}),
                    )
                };
                let schema = json!({"type": "object", "properties": Value::from_iter((0..5000).map(property))});
                let format =
                    json!({"type": "json_schema", "json_schema": {"name": "a", "schema": schema}});
                chat(2000, json!({"response_format": format}), None)
            }
            Self::Whole => chat(200, json!({}), long_answer()),
            Self::Logprobs => {
                let entry = json!({"token": "word", "logprob": -0.123456789, "bytes": [119, 111, 114, 100]});
                let mut first = entry.clone();
                first["top_logprobs"] = vec![entry; 20].into();
                let choice = json!({"index": 0, "delta": {"content": "word"}, "logprobs": {"content": [first]}});
                let reply = Script::stream()
                    .event(json!({"choices": [choice]}))
                    .repeated(20_000);
                chat(
                    200,
                    json!({"logprobs": true, "top_logprobs": 20}),
                    Some(reply.end("stop")),
                )
            }
            Self::Responses => Flood {
                path: "/v1/responses",
                request: json!({"model": MODEL, "input": "Hi", "stream": true}),
                reads: true,
                ..chat(200, json!({}), long_answer())
            },
            Self::Unread => chat(1000, json!({"stream": true}), long_answer()),
            Self::Call => {
                let rest = Script::stream()
                    .arguments(0, &"0,".repeat(500))
                    .repeated(4000)
                    .body();
                let reply = Script::stream().call(0, "f", r#"{"a":["#).bytes(rest);
                let reply = reply.arguments(0, "0]}").end("tool_calls");
                chat(200, json!({"tools": [strict_tool()]}), Some(reply))
            }
        }
    }
}

fn strict_tool() -> Value {
    let numbers = json!({"type": "array", "items": {"type": "integer"}});
    let schema = json!({"type": "object", "properties": {"a": numbers, "b": {"pattern": "^b+$"}}});
    json!({"type": "function", "function": {"name": "f", "strict": true, "parameters": schema}})
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let shapes = match &options.shapes[..] {
        [] => Shape::value_variants(),
        named => named,
    };
    println!(
        "| Flood | Clients | Reached the engine | Peak memory | Second workspace | Its slowest reply |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: |");
    let mut held = true;
    for &shape in shapes {
        held &= measure(rig, shape, Duration::from_secs(options.seconds))?;
    }
    ensure!(
        held,
        "memory passed 1.5 GiB, or the second workspace was refused"
    );
    Ok(())
}

/// Prints one row. True if the memory and the second workspace were as promised.
fn measure(rig: &Rig, shape: Shape, duration: Duration) -> anyhow::Result<bool> {
    let flood = shape.flood();
    let (_entered, mut tasks) = (rig.runtime.enter(), JoinSet::new());
    let listener = rig.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let reached = Arc::new(AtomicU64::new(0));
    tasks.spawn(serve(
        listener,
        flood.reply.as_ref().map(http_reply),
        reached.clone(),
    ));

    let home = Home::new(rig::config([url], flood.context_length)).with_program(&rig.keln);
    let neighbour = home.workspace(NEIGHBOUR, "100");
    let gateway = rig.start_keln(home);
    let body = flood.request.to_string();
    let request: Arc<[u8]> = gateway.encode("POST", flood.path, body.as_bytes()).into();
    for _ in 0..flood.clients {
        tasks.spawn(keep_sending(gateway.address, request.clone(), flood.reads));
    }

    let (asked, served, slowest) = keep_asking(&gateway.client.with_key(&neighbour), duration);
    let peak = gateway.process.memory_bytes_peak();
    println!(
        "| {} | {} | {} | {} MiB | {served} of {asked} | {} ms |",
        name(shape),
        flood.clients,
        reached.load(Relaxed),
        peak >> 20,
        slowest.as_millis(),
    );
    Ok(peak <= PEAK_BYTES_MAX && served == asked)
}

/// How many requests were sent and served, and the longest that one took. Each needs a worker.
fn keep_asking(client: &Client, duration: Duration) -> (u32, u32, Duration) {
    let mut request = ask(NEIGHBOUR);
    request["tools"] = json!([strict_tool()]);
    let (began, mut asked, mut served, mut slowest) = (Instant::now(), 0, 0, Duration::ZERO);
    while began.elapsed() < duration {
        let sent_at = Instant::now();
        served += u32::from(client.chat(&request).status == 200);
        (asked, slowest) = (asked + 1, slowest.max(sent_at.elapsed()));
        std::thread::sleep(PAUSE);
    }
    (asked, served, slowest)
}

async fn keep_sending(gateway: SocketAddr, request: Arc<[u8]>, reads: bool) {
    let send = async || {
        let mut wire = Wire::new(TcpStream::connect(gateway).await?)?;
        wire.write(&request).await?;
        let head = wire.read_head().await?;
        match head.subject.as_str() {
            "200" if !reads => std::future::pending().await,
            _ => wire.read_body(&head, |_| {}).await,
        }
    };
    loop {
        // A refusal may close the connection while the request is still being sent.
        send().await.ok();
        sleep(10 * PAUSE).await;
    }
}

async fn serve(listener: TcpListener, reply: Option<Arc<[u8]>>, reached: Arc<AtomicU64>) {
    let (short, mut connections) = (http_reply(&Script::answer("Hello")), JoinSet::new());
    while let Ok((mut socket, _)) = listener.accept().await {
        let (short, reply, reached) = (short.clone(), reply.clone(), reached.clone());
        connections.spawn(async move {
            let mut start = [0; 4096];
            let length = socket.read(&mut start).await?;
            let start = String::from_utf8_lossy(&start[..length]);
            let reply = match start.starts_with("POST") && !start.contains(NEIGHBOUR) {
                true => {
                    reached.fetch_add(1, Relaxed);
                    reply
                }
                false => Some(short),
            };
            let Some(reply) = reply else {
                return std::future::pending().await;
            };
            socket.write_all(&reply).await?;
            io::Result::Ok(())
        });
    }
}

fn http_reply(script: &Script) -> Arc<[u8]> {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
    [head, &script.body()].concat().into_bytes().into()
}
