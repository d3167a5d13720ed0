//! Stands between the gateway and a real engine, to record its streams and to break them.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::Value;

use super::wire::{self, Body};
use super::{CHAT, Client, Events, Streamed, wait_for};

/// Clones share everything. It serves until the tests end.
#[derive(Clone)]
pub struct Relay {
    engine: Client,
    /// Chat requests reach the engine one at a time, so a hedge cannot overtake the first attempt.
    chat_turn: Arc<Mutex<()>>,
    watch: Arc<Mutex<Watch>>,
    is_dead: Arc<AtomicBool>,
    /// How many other relays of its group are alive.
    others_alive: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Watch {
    text: Option<String>,
    interruption: Option<Interruption>,
    streams: Vec<Streamed>,
}

/// What happens to a stream after this many chunks of its answer.
#[derive(Clone, Copy)]
pub enum Interruption {
    Close(usize),
    /// The relay is silent until the gateway hangs up.
    Hang(usize),
    /// These two count the chunks of the trace, and those of the calls.
    CloseInTrace(usize),
    CloseInCall(usize),
    /// Like `Close`, and then the relay closes every connection. The last of a group lives on.
    Die(usize),
}

impl Relay {
    pub fn new(engine: Client) -> Self {
        Self {
            engine,
            chat_turn: Arc::default(),
            watch: Arc::default(),
            is_dead: Arc::default(),
            others_alive: Arc::default(),
        }
    }

    pub fn group<const N: usize>(engines: [Client; N]) -> [Self; N] {
        let others_alive = Arc::new(AtomicUsize::new(N - 1));
        engines.map(|engine| Self {
            others_alive: others_alive.clone(),
            ..Self::new(engine)
        })
    }

    /// Listens on one more port, and gives its base URL.
    pub fn listen(&self) -> String {
        let listener = TcpListener::bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let relay = self.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let relay = relay.clone();
                thread::spawn(move || relay.serve(socket));
            }
        });
        url
    }

    /// From now on, records the streams whose request contains `text`, and interrupts the first.
    pub fn watch(&self, text: &str, interruption: Option<Interruption>) {
        let _idle = self.take_turn();
        *self.watch.lock().unwrap() = Watch {
            text: Some(text.to_owned()),
            interruption,
            streams: Vec::new(),
        };
    }

    /// Waits for the next watched stream. It is whole, even if the gateway got only part of it.
    #[track_caller]
    pub fn next_stream(&self) -> Streamed {
        wait_for("a stream from the engine", || {
            let streams = &mut self.watch.lock().unwrap().streams;
            (!streams.is_empty()).then(|| streams.remove(0))
        })
    }

    /// A test that fails must not fail the later ones.
    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.chat_turn
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut gateway: TcpStream) -> io::Result<()> {
        gateway.set_nodelay(true)?;
        let mut reader = BufReader::new(&gateway);
        let head = wire::read_head(&mut reader)?;
        let body = Body::declared_by(&head.headers).unwrap_or(Body::NONE);
        let body = body.read_all(&mut reader)?;
        let mut line = head.first_line.split(' ');
        let (method, path) = (line.next().unwrap(), line.next().unwrap());

        let turn = (path == CHAT).then(|| self.take_turn());
        if self.is_dead.load(SeqCst) || has_hung_up(&gateway)? {
            return Ok(());
        }
        let mut connection = self.engine.try_connect()?;
        connection.try_send(self.engine.encode(method, path, &body))?;
        let mut events = Events::new(connection);
        let head = events.head();
        let (status, kind) = (head.status, head.header("content-type").unwrap_or(""));
        let is_stream = kind.starts_with("text/event-stream");
        let head = format!(
            "HTTP/1.1 {status} Relayed\r\ncontent-type: {kind}\r\n\
             transfer-encoding: chunked\r\nconnection: close\r\n\r\n"
        );
        // If the gateway has gone, the next write fails too.
        let _ = gateway.write_all(head.as_bytes());
        if is_stream {
            self.relay_stream(&String::from_utf8_lossy(&body), events, &gateway);
            drop(turn);
            // The connection stays open until the gateway hangs up.
            return gateway.read(&mut [0]).map(drop);
        }
        let body = events.reply().body;
        if !body.is_empty() {
            gateway.write_all(&wire::chunk(&body))?;
        }
        gateway.write_all(&wire::chunk(&[]))
    }

    fn relay_stream(&self, request: &str, mut events: Events, gateway: &TcpStream) {
        let mut watch = self.watch.lock().unwrap();
        let watched = watch.text.as_ref().is_some_and(|it| request.contains(it));
        let interruption = match watch.interruption {
            // The first stream may be a hedge that is cancelled before it gets that far.
            death @ Some(Interruption::Die(_)) if watched => death,
            _ => watch.interruption.take_if(|_| watched),
        };
        drop(watch);
        // The gateway is free to hang up, but the relay never does: Ollama can then stop answering.
        let _ = self.forward(&mut events, gateway, interruption);
        let stream = events.finish();
        if watched {
            self.watch.lock().unwrap().streams.push(stream);
        }
    }

    fn forward(
        &self,
        events: &mut Events,
        mut gateway: &TcpStream,
        interruption: Option<Interruption>,
    ) -> io::Result<()> {
        use Interruption::{Close, CloseInCall, CloseInTrace, Die, Hang};
        let fields: &[&str] = match interruption {
            Some(CloseInTrace(_)) => &["reasoning", "reasoning_content"],
            Some(CloseInCall(_)) => &["tool_calls"],
            _ => &["content"],
        };
        let mut answered = 0;
        while let Some(event) = events.next_event() {
            gateway.write_all(&wire::chunk(format!("{event}\n\n").as_bytes()))?;
            answered += usize::from(has_output(&event, fields));
            match interruption {
                Some(Close(chunks) | CloseInTrace(chunks) | CloseInCall(chunks))
                    if chunks == answered =>
                {
                    return gateway.shutdown(Shutdown::Both);
                }
                Some(Die(chunks)) if chunks == answered && self.die() => {
                    return gateway.shutdown(Shutdown::Both);
                }
                Some(Hang(chunks)) if chunks == answered => return Ok(()),
                _ => {}
            }
        }
        gateway.write_all(&wire::chunk(&[]))
    }

    /// False for the last relay of its group.
    fn die(&self) -> bool {
        let dies = (self.others_alive).fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1));
        self.is_dead.store(dies.is_ok(), SeqCst);
        dies.is_ok()
    }
}

fn has_output(event: &str, fields: &[&str]) -> bool {
    let chunk: Value = serde_json::from_str(event.trim_start_matches("data:")).unwrap_or_default();
    let mut values = fields.iter().map(|&it| &chunk["choices"][0]["delta"][it]);
    values.any(|value| !value.is_null() && value != "")
}

fn has_hung_up(socket: &TcpStream) -> io::Result<bool> {
    socket.set_nonblocking(true)?;
    let is_silent = matches!(socket.peek(&mut [0]), Err(it) if it.kind() == ErrorKind::WouldBlock);
    socket.set_nonblocking(false)?;
    Ok(!is_silent)
}
