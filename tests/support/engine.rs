//! A fake inference engine that plays scripts and records what it is asked.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use http::HeaderMap;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use socket2::SockRef;

use super::script::Step;
use super::wire::{self, Body, Transport};
use super::{Certificate, Gate, MODEL, POLL_INTERVAL, Script, wait_for};

/// Answers chat requests with scripts, and other paths with pages. Dropping it stops it.
pub struct Engine {
    address: SocketAddr,
    state: Arc<State>,
    acceptor: Option<JoinHandle<()>>,
}

type Behaviour = Arc<dyn Fn(&Recorded) -> Script + Send + Sync>;

struct State {
    tls: Option<Arc<ServerConfig>>,
    behaviour: Mutex<Behaviour>,
    pages: Mutex<HashMap<String, Behaviour>>,
    requests: Mutex<Vec<Recorded>>,
    page_requests: Mutex<Vec<Recorded>>,
    stopped: Gate,
}

impl Engine {
    pub fn new(behaviour: impl Fn(&Recorded) -> Script + Send + Sync + 'static) -> Self {
        Self::listen(None, Arc::new(behaviour))
    }

    /// Says `text` to every request, and continues it from a prefill.
    pub fn telling(text: &str) -> Self {
        Self::telling_at(([127, 0, 0, 1], 0).into(), text)
    }

    pub fn telling_at(address: SocketAddr, text: &str) -> Self {
        let (listener, text) = (TcpListener::bind(address).unwrap(), text.to_owned());
        Self::serve(
            listener,
            None,
            Arc::new(move |request| Script::telling(request, &text)),
        )
    }

    /// Plays one script for each request. The last one repeats.
    pub fn playing(scripts: impl Into<Vec<Script>>) -> Self {
        let scripts = scripts.into();
        Self::new(move |request| scripts[request.number.min(scripts.len() - 1)].clone())
    }

    pub fn with_tls(certificate: &Certificate, script: Script) -> Self {
        Self::listen(
            Some(certificate.server_config()),
            Arc::new(move |_| script.clone()),
        )
    }

    fn listen(tls: Option<Arc<ServerConfig>>, behaviour: Behaviour) -> Self {
        Self::serve(TcpListener::bind("127.0.0.1:0").unwrap(), tls, behaviour)
    }

    fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, behaviour: Behaviour) -> Self {
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            tls,
            behaviour: Mutex::new(behaviour),
            pages: Mutex::new(
                vllm_pages()
                    .map(|(path, script)| (path, always(script)))
                    .into(),
            ),
            requests: Mutex::default(),
            page_requests: Mutex::default(),
            stopped: Gate::default(),
        });
        let shared = state.clone();
        let acceptor = Some(thread::spawn(move || accept(&listener, &shared)));
        Self {
            address,
            state,
            acceptor,
        }
    }

    /// The base URL, ending in `/v1`.
    pub fn url(&self) -> String {
        let scheme = if self.state.tls.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}/v1", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The name of its route as a member of `Route::pool`.
    pub fn member_name(&self) -> String {
        format!("pool/{}", self.address)
    }

    pub fn set_behaviour(&self, behaviour: impl Fn(&Recorded) -> Script + Send + Sync + 'static) {
        *self.state.behaviour.lock().unwrap() = Arc::new(behaviour);
    }

    /// Answers `path`, whatever the method and query, with `script`.
    pub fn set_page(&self, path: &str, script: Script) {
        self.set_page_behaviour(path, always(script));
    }

    pub fn set_page_behaviour(&self, path: &str, behaviour: Behaviour) {
        let mut pages = self.state.pages.lock().unwrap();
        pages.insert(path.to_owned(), behaviour);
    }

    /// The chat requests so far.
    pub fn requests(&self) -> Vec<Recorded> {
        self.state.requests.lock().unwrap().clone()
    }

    /// Waits for a chat request. The first has number 0.
    #[track_caller]
    pub fn request(&self, number: usize) -> Recorded {
        wait_for("a request to the engine", || {
            self.state.requests.lock().unwrap().get(number).cloned()
        })
    }

    pub fn page_requests(&self) -> Vec<Recorded> {
        self.state.page_requests.lock().unwrap().clone()
    }

    /// Closes the port and every connection, as a crash would.
    pub fn stop(&mut self) {
        if let Some(acceptor) = self.acceptor.take() {
            self.state.stopped.open();
            let _wake_the_acceptor = TcpStream::connect(self.address);
            acceptor.join().unwrap();
        }
    }

    /// A new engine on the port of this one, which has been stopped.
    pub fn successor(
        &self,
        behaviour: impl Fn(&Recorded) -> Script + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(self.address).unwrap();
        Self::serve(listener, self.state.tls.clone(), Arc::new(behaviour))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A request as the engine received it.
#[derive(Clone)]
pub struct Recorded {
    /// Its place among the engine's chat requests.
    pub number: usize,
    /// Which of the engine's connections carried it.
    pub connection: usize,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The body, or null if that is no JSON.
    pub json: Value,
    hung_up: Gate,
    finished: Gate,
    bytes_sent: Arc<AtomicUsize>,
}

impl Recorded {
    /// Whether the gateway closed the connection before the script's end.
    pub fn hung_up(&self) -> bool {
        self.hung_up.is_open()
    }

    /// Whether the script was played to its end.
    pub fn finished(&self) -> bool {
        self.finished.is_open()
    }

    /// Waits until the gateway has taken none of the body for a while, and tells how much it took.
    pub fn bytes_sent_once_blocked(&self) -> usize {
        wait_for("the engine to be held up", || {
            let before = self.bytes_sent.load(Ordering::SeqCst);
            thread::sleep(Duration::from_secs(3));
            (before > 0 && self.bytes_sent.load(Ordering::SeqCst) == before).then_some(before)
        })
    }

    /// The text of the final message, if that is the assistant's.
    pub fn prefill(&self) -> &str {
        let last = self.json["messages"]
            .as_array()
            .and_then(|messages| messages.last());
        last.filter(|message| message["role"] == "assistant")
            .and_then(|message| message["content"].as_str())
            .unwrap_or("")
    }

    pub fn max_tokens(&self) -> Option<usize> {
        let cap = self.json["max_tokens"]
            .as_u64()
            .or(self.json["max_completion_tokens"].as_u64());
        cap.map(|cap| cap as usize)
    }

    pub fn contains(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(text)
    }
}

fn always(script: Script) -> Behaviour {
    Arc::new(move |_| script.clone())
}

fn vllm_pages() -> [(String, Script); 3] {
    let model = json!({"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 8192});
    let metrics = "vllm:num_requests_running 0.0\nvllm:num_requests_waiting 0.0\nvllm:kv_cache_usage_perc 0.0\n";
    [
        (
            "/v1/models".to_owned(),
            Script::json(200, json!({"object": "list", "data": [model]})),
        ),
        ("/health".to_owned(), Script::status(200)),
        ("/metrics".to_owned(), Script::text(metrics)),
    ]
}

fn accept(listener: &TcpListener, state: &Arc<State>) {
    for (number, socket) in listener.incoming().flatten().enumerate() {
        if state.stopped.is_open() {
            return;
        }
        let state = state.clone();
        thread::spawn(move || Peer::new(number, socket, state)?.serve());
    }
}

/// One connection from the gateway.
struct Peer {
    number: usize,
    socket: TcpStream,
    stream: BufReader<Box<dyn Transport>>,
    state: Arc<State>,
}

enum Then {
    KeepAlive,
    Close,
}

impl Peer {
    fn new(number: usize, socket: TcpStream, state: Arc<State>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let plain = socket.try_clone()?;
        let stream: Box<dyn Transport> = match state.tls.clone() {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), plain)),
            None => Box::new(plain),
        };
        Ok(Self {
            number,
            socket,
            stream: BufReader::new(stream),
            state,
        })
    }

    fn serve(mut self) -> io::Result<()> {
        loop {
            while !self.has_input(POLL_INTERVAL * 10)? {}
            let (request, script) = self.receive()?;
            let then = self
                .play(script, &request)
                .inspect_err(|_| request.hung_up.open())?;
            request.finished.open();
            if let Then::Close = then {
                return Ok(());
            }
        }
    }

    fn receive(&mut self) -> io::Result<(Recorded, Script)> {
        self.socket.set_read_timeout(None)?;
        let head = wire::read_head(&mut self.stream)?;
        let body = Body::declared_by(&head.headers).unwrap_or(Body::NONE);
        let body = body.read_all(&mut self.stream)?;
        let target = head.first_line.split(' ').nth(1).unwrap();
        let path = target.split('?').next().unwrap();
        let is_chat = path.ends_with("/chat/completions");

        let record = if is_chat {
            &self.state.requests
        } else {
            &self.state.page_requests
        };
        let json = serde_json::from_slice(&body).unwrap_or_default();
        let mut record = record.lock().unwrap();
        let request = Recorded {
            number: record.len(),
            connection: self.number,
            target: target.to_owned(),
            headers: head.headers,
            body,
            json,
            hung_up: Gate::default(),
            finished: Gate::default(),
            bytes_sent: Arc::default(),
        };
        record.push(request.clone());
        drop(record);

        let script = if is_chat {
            let behaviour = self.state.behaviour.lock().unwrap().clone();
            behaviour(&request).answering(&request)
        } else {
            let page = self.state.pages.lock().unwrap().get(path).cloned();
            page.map_or_else(|| Script::error(404, "Not Found"), |page| page(&request))
        };
        Ok((request, script))
    }

    fn play(&mut self, script: Script, request: &Recorded) -> io::Result<Then> {
        let closes = (request.headers.get("connection")).is_some_and(|it| it == "close");
        let script = match closes {
            true => script.header("connection", "close"),
            false => script,
        };
        let headers: String = script
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let status = script.status;
        let mut head =
            format!("HTTP/1.1 {status} Scripted\r\n{headers}transfer-encoding: chunked\r\n\r\n");
        let mut frames_itself = false;
        for step in script.steps {
            match step {
                Step::Body(bytes) if bytes.is_empty() => self.send(&mut head, &[])?,
                Step::Body(bytes) | Step::Chunk { event: bytes, .. } => {
                    self.send(&mut head, &wire::chunk(&bytes))?;
                    request.bytes_sent.fetch_add(bytes.len(), Ordering::SeqCst);
                }
                Step::Wire(bytes) => {
                    frames_itself = true;
                    self.send(&mut String::new(), &bytes)?;
                }
                Step::Sleep(duration) => {
                    let end = Instant::now() + duration;
                    self.idle_until(|| Instant::now() >= end)?;
                }
                Step::Wait(gate) => self.idle_until(|| gate.is_open())?,
                Step::Reset => {
                    SockRef::from(&self.socket).set_linger(Some(Duration::ZERO))?;
                    return Ok(Then::Close);
                }
                Step::Close => return Ok(Then::Close),
            }
        }
        if head.is_empty() || !frames_itself {
            self.send(&mut head, &wire::chunk(&[]))?;
        }
        Ok(if closes { Then::Close } else { Then::KeepAlive })
    }

    /// Sends `head` first, and empties it.
    fn send(&mut self, head: &mut String, bytes: &[u8]) -> io::Result<()> {
        self.stream
            .get_mut()
            .write_all(&[std::mem::take(head).as_bytes(), bytes].concat())?;
        self.stream.get_mut().flush()
    }

    fn idle_until(&mut self, is_over: impl Fn() -> bool) -> io::Result<()> {
        while !is_over() {
            assert!(
                !self.has_input(POLL_INTERVAL)?,
                "the gateway sent bytes during a reply"
            );
        }
        Ok(())
    }

    /// An error once either side has gone.
    fn has_input(&mut self, wait: Duration) -> io::Result<bool> {
        self.socket.set_read_timeout(Some(wait))?;
        match self.stream.fill_buf() {
            _ if self.state.stopped.is_open() => Err(ErrorKind::ConnectionAborted.into()),
            Ok([]) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => Ok(true),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
