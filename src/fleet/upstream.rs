//! The gateway's own requests to a route: polls, probes and trials.
//!
//! They go through the endpoint and the client that serve requests, so they test the same path.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::HeaderMap;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use url::Position;

use crate::canonical::{Fault, ModelKind};
use crate::config::{BaseUrl, RouteConfig};
use crate::engine::detect::Path;
use crate::engine::{self, Answer, Delta, Reader, Target, UpstreamRequest};
use crate::json::Splice;
use crate::net::{
    BlockingBody, BlockingError, Endpoint, ProxyRule, ResponseHead, TunnelError, UpstreamError, tls,
};

/// Our requests are tiny, but may queue behind real ones.
const COMPLETION_WAIT_MAX: Duration = Duration::from_secs(90);
const PAGE_BYTES_MAX: usize = 16 << 20;
const JSON: &str = "application/json";

pub struct Upstream {
    pub url: BaseUrl,
    /// The shards send their requests to this same endpoint.
    pub endpoint: Arc<Endpoint>,
    trust: Option<Arc<Trust>>,
}

/// The certificate authorities that an `https` route is checked against.
pub struct Trust {
    roots: Vec<CertificateDer<'static>>,
    config: Arc<ClientConfig>,
}

impl Trust {
    /// The certificates in `ca_file`, or else the system's.
    pub fn load(ca_file: Option<&std::path::Path>) -> Result<Self> {
        let roots = tls::roots(ca_file)?;
        let config = tls::client_config(&roots)?;
        Ok(Self { roots, config })
    }
}

/// Why a request brought no page. The request held no prompt, so the cause can be shown.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PollError {
    #[error("cannot connect ({0}); start the engine, or correct the URL")]
    Unreachable(String),
    #[error("the connection broke ({0}); check the URL's scheme and port, and the engine's log")]
    Broken(String),
    #[error("{0}; check the route's `proxy`, or HTTPS_PROXY and NO_PROXY")]
    Proxy(String),
    #[error("TLS failed ({0}); check the URL's scheme, or name the authority in `ca_file`")]
    Untrusted(String),
    #[error("no answer in time; check that the engine is running and the URL is right")]
    Slow,
    #[error("HTTP {0}; {advice}", advice = advice(*.0))]
    Status(u16),
    #[error("Ollama does not have this model; run `ollama pull`, or correct the route's `model`")]
    NoModel,
}

impl PollError {
    /// The server is well, but lacks the page or keeps it from us.
    pub fn is_absent_page(&self) -> bool {
        matches!(*self, Self::Status(status) if status < 500 || status == 501)
    }
}

fn advice(status: u16) -> &'static str {
    match status {
        401..=403 => "give the engine's API key, or correct it",
        500.. => "the engine may still be loading its model, so wait or see its log",
        _ => "check that the URL is the engine's OpenAI-compatible base URL",
    }
}

impl From<BlockingError> for PollError {
    fn from(error: BlockingError) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let error = match error {
            BlockingError::TimedOut => return Self::Slow,
            BlockingError::Upstream(UpstreamError::Connect(error)) => error,
            BlockingError::Upstream(error) => return Self::Broken(error.to_string()),
        };
        match error.kind() {
            _ if tls::is_tls_error(&error) => Self::Untrusted(error.to_string()),
            _ if error.get_ref().is_some_and(|it| it.is::<TunnelError>()) => {
                Self::Proxy(error.to_string())
            }
            kind @ (UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe) => {
                Self::Broken(kind.to_string())
            }
            ErrorKind::Other => Self::Unreachable(error.to_string()),
            kind => Self::Unreachable(kind.to_string()),
        }
    }
}

impl From<&PollError> for Fault {
    fn from(error: &PollError) -> Self {
        match *error {
            PollError::Unreachable(_) | PollError::Proxy(_) | PollError::Untrusted(_) => {
                Self::Unreachable
            }
            PollError::Slow => Self::Silent,
            PollError::NoModel => Self::Misconfigured { status: 404 },
            PollError::Status(status @ ..500) => Self::Misconfigured { status },
            PollError::Status(_) | PollError::Broken(_) => Self::Broken,
        }
    }
}

impl Upstream {
    pub fn new(
        route: &RouteConfig,
        kind: ModelKind,
        headers: &HeaderMap,
        proxy: ProxyRule,
        trust: Option<Arc<Trust>>,
    ) -> Result<Self> {
        let tls = trust.as_ref().map(|trust| trust.config.clone());
        let url = route.url.clone();
        let named = route.named_url.as_ref().unwrap_or(&url);
        let endpoint = Endpoint::new(named.url(), Some(headers), tls)?;
        let endpoint = endpoint.at(url.url().clone()).with_proxy(proxy);
        let accept = match kind {
            ModelKind::Chat => "text/event-stream",
            ModelKind::Embedding | ModelKind::Rerank => JSON,
        };
        let post_headers = [("accept", accept), ("content-type", JSON)];
        Ok(Self {
            endpoint: Arc::new(endpoint.with_post_headers(&post_headers)),
            url,
            trust,
        })
    }

    /// Whether both reach the same place with the same credentials.
    pub fn is_like(&self, other: &Self) -> bool {
        let roots = [self, other].map(|it| it.trust.as_ref().map(|trust| &trust.roots));
        self.endpoint.is_like(&other.endpoint) && roots[0] == roots[1]
    }

    pub fn get(&self, path: Path, wait: Duration) -> Result<Vec<u8>, PollError> {
        let url = match path {
            Path::Base(path) => [self.url.as_str(), path].concat(),
            Path::Root(path) => [self.url.root(), path].concat(),
        };
        let origin = &self.url.url()[..Position::BeforePath];
        self.fetch(|| self.endpoint.get(&url[origin.len()..]), wait)
    }

    /// Posts JSON that holds no client's text.
    pub fn post(&self, path: Path, json: &[u8], wait: Duration) -> Result<Vec<u8>, PollError> {
        let request = || {
            let mut body = Splice::default();
            body.tail().extend(json);
            path.post(&self.endpoint, body)
        };
        self.fetch(request, wait)
    }

    fn fetch(&self, request: impl Fn() -> Splice, wait: Duration) -> Result<Vec<u8>, PollError> {
        match self.fetch_once(request(), wait) {
            // The engine may have been closing the idle connection just then.
            Err(PollError::Broken(_)) => self.fetch_once(request(), wait),
            outcome => outcome,
        }
    }

    fn fetch_once(&self, request: Splice, wait: Duration) -> Result<Vec<u8>, PollError> {
        let (head, mut body) = BlockingBody::fetch(&self.endpoint, request, wait)?;
        if !head.status.is_success() {
            return Err(PollError::Status(head.status.as_u16()));
        }
        let mut page = Vec::new();
        while let Some(piece) = body.next_piece()? {
            if page.len() + piece.len() > PAGE_BYTES_MAX {
                let cause = format!("the page is larger than {} MiB", PAGE_BYTES_MAX >> 20);
                return Err(PollError::Broken(cause));
            }
            page.extend(piece);
        }
        Ok(page)
    }

    /// Posts a body, and gives the reply whatever its status.
    pub fn send(
        &self,
        path: Path,
        body: impl Fn() -> Splice,
        wait: Duration,
    ) -> Result<(ResponseHead, BlockingBody), Fault> {
        let send = || BlockingBody::fetch(&self.endpoint, path.post(&self.endpoint, body()), wait);
        let response = match send() {
            Err(BlockingError::Upstream(UpstreamError::ClosedWhileIdle)) => send(),
            response => response,
        };
        response.map_err(|error| Fault::from(&PollError::from(error)))
    }

    pub fn complete(
        &self,
        target: &Target,
        request: &UpstreamRequest<'_>,
    ) -> Result<Answer, Fault> {
        self.complete_within(target, request, COMPLETION_WAIT_MAX)
    }

    pub fn complete_within(
        &self,
        target: &Target,
        request: &UpstreamRequest<'_>,
        wait: Duration,
    ) -> Result<Answer, Fault> {
        let body = || engine::write_request(target, request);
        let (head, mut body) = self.send(Path::Base(engine::CHAT_PATH), body, wait)?;

        let mut reader = Reader::new(target, request, fastrand::u64(..)).with_every_logprob();
        reader.head(head.status.as_u16(), &head.headers);
        let mut answer = Answer::default();
        let mut sink = |delta: Delta<'_>| answer.take(delta);
        while !reader.is_over() {
            match body.next_piece() {
                Ok(Some(piece)) => reader.feed(&piece, &mut sink),
                Ok(None) => reader.end(true, &mut sink),
                Err(_) => reader.end(false, &mut sink),
            }
        }
        answer.finish()
    }
}
