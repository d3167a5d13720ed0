//! An HTTP client that can also misbehave.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::{Value, json};

use super::wire::{self, Body, Transport};
use super::{Certificate, Events, MODEL, PATIENCE, Reply};

pub const CHAT: &str = "/v1/chat/completions";

/// A chat request to the default model.
pub fn ask(prompt: &str) -> Value {
    json!({"model": MODEL, "messages": [{"role": "user", "content": prompt}]})
}

pub fn ask_streamed(prompt: &str) -> Value {
    let mut request = ask(prompt);
    request["stream"] = true.into();
    request
}

/// Makes each request on a new connection.
#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    key: Option<String>,
    headers: String,
    tls: Option<Arc<ClientConfig>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            key: None,
            headers: String::new(),
            tls: None,
        }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self {
            key: Some(key.to_owned()),
            ..self.clone()
        }
    }

    pub fn without_key(&self) -> Self {
        Self {
            key: None,
            ..self.clone()
        }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        Self {
            headers: format!("{}{name}: {value}\r\n", self.headers),
            ..self.clone()
        }
    }

    /// Speaks TLS, and trusts this certificate's authority alone.
    pub fn trusting(&self, certificate: &Certificate) -> Self {
        Self {
            tls: Some(certificate.client_config()),
            ..self.clone()
        }
    }

    /// Sends a chat request as it is, and reads the whole reply.
    pub fn chat(&self, request: &Value) -> Reply {
        self.post(CHAT, request)
    }

    /// Sends a chat request with `stream` set, and reads nothing yet.
    pub fn stream(&self, request: &Value) -> Events {
        self.stream_from(CHAT, request)
    }

    pub fn stream_from(&self, path: &str, request: &Value) -> Events {
        let mut request = request.clone();
        request["stream"] = true.into();
        Events::new(self.begin("POST", path, request.to_string().as_bytes()))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, body.to_string())
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.begin(method, path, body.as_ref()).reply()
    }

    pub fn encode_chat(&self, request: &Value) -> Vec<u8> {
        self.encode("POST", CHAT, request.to_string().as_bytes())
    }

    /// A whole request as it goes on the wire.
    pub fn encode(&self, method: &str, path: &str, body: &[u8]) -> Vec<u8> {
        let framing = format!("content-length: {}\r\n", body.len());
        [self.head(method, path, &framing).as_bytes(), body].concat()
    }

    /// A request's head. Each line of `framing` ends in CRLF.
    pub fn head(&self, method: &str, path: &str, framing: &str) -> String {
        let Self {
            address,
            key,
            headers,
            ..
        } = self;
        let key: String = key
            .iter()
            .map(|key| format!("authorization: Bearer {key}\r\n"))
            .collect();
        let typed = method == "GET" || headers.contains("content-type");
        let kind = if typed {
            ""
        } else {
            "content-type: application/json\r\n"
        };
        format!("{method} {path} HTTP/1.1\r\nhost: {address}\r\n{key}{kind}{headers}{framing}\r\n")
    }

    pub fn connect(&self) -> Connection {
        self.try_connect().expect("the server accepts connections")
    }

    pub fn try_connect(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let plain = socket.try_clone()?;
        let stream: Box<dyn Transport> = match self.tls.clone() {
            Some(tls) => {
                let session = ClientConnection::new(tls, self.address.ip().into()).unwrap();
                Box::new(StreamOwned::new(session, plain))
            }
            None => Box::new(plain),
        };
        Ok(Connection {
            socket,
            stream: BufReader::new(stream),
        })
    }

    fn begin(&self, method: &str, path: &str, body: &[u8]) -> Connection {
        let mut connection = self.connect();
        // A server may refuse before it has read everything. If it has not, reading fails too.
        let _ = connection.try_send(self.encode(method, path, body));
        connection
    }
}

/// One connection, for tests of HTTP itself.
pub struct Connection {
    pub socket: TcpStream,
    pub(super) stream: BufReader<Box<dyn Transport>>,
}

impl Connection {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).expect("the server reads the request");
        self
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    pub fn reply(&mut self) -> Reply {
        self.try_reply().expect("a whole reply")
    }

    pub fn try_reply(&mut self) -> io::Result<Reply> {
        let (reply, body) = self.read_head()?;
        Ok(Reply {
            body: body.read_all(&mut self.stream)?,
            ..reply
        })
    }

    /// The reply to a HEAD request.
    pub fn reply_head(&mut self) -> Reply {
        self.read_head().expect("a reply").0
    }

    /// Waits for the server's next move, and tells whether that was to close.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }

    pub(super) fn read_head(&mut self) -> io::Result<(Reply, Body)> {
        let wire::Head {
            first_line,
            headers,
        } = wire::read_head(&mut self.stream)?;
        assert!(
            first_line.starts_with("HTTP/1."),
            "not a status line: {first_line:?}"
        );
        let status = first_line.split(' ').nth(1).unwrap().parse().unwrap();
        let body = match status {
            100..200 | 204 | 304 => Body::NONE,
            _ => Body::declared_by(&headers).unwrap_or(Body::UntilClose),
        };
        Ok((
            Reply {
                status,
                headers,
                body: Vec::new(),
            },
            body,
        ))
    }
}
