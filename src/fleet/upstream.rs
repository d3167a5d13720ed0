//! A blocking client for the gateway's own requests to a route: polls, probes and trials.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::{Response, Uri};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body, RequestBuilder};

use crate::canonical::Fault;
use crate::config::BaseUrl;
use crate::engine::detect::Path;
use crate::engine::{self, Answer, Delta, Reader, Target, UpstreamRequest};
use crate::net::{Endpoint, tls};

const CONNECT_WAIT_MAX: Duration = Duration::from_secs(5);
/// Our requests are tiny, but may queue behind real ones.
const COMPLETION_WAIT_MAX: Duration = Duration::from_secs(90);
/// Engines close a connection that has been idle for five seconds.
const IDLE_MAX: Duration = Duration::from_secs(4);
const PAGE_BYTES_MAX: u64 = 16 << 20;
const BUFFER_BYTES: usize = 16 << 10;

pub struct Upstream {
    pub url: BaseUrl,
    /// The same route as the shards reach it.
    pub endpoint: Arc<Endpoint>,
    api_key: Option<String>,
    trust: Option<Arc<Trust>>,
    agent: Agent,
}

/// The authorities that may vouch for an `https` route.
pub struct Trust {
    roots: Vec<CertificateDer<'static>>,
    for_shards: Arc<ClientConfig>,
    for_control: TlsConfig,
}

impl Trust {
    /// The certificates in `ca_file`, or else the system's.
    pub fn load(ca_file: Option<&std::path::Path>) -> Result<Self> {
        let roots = crate::net::tls::roots(ca_file)?;
        let owned = roots
            .iter()
            .map(|der| Certificate::from_der(der).to_owned());
        let for_control = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(owned.collect())))
            .unversioned_rustls_crypto_provider(tls::crypto_provider());
        Ok(Self {
            for_shards: crate::net::tls::client_config(ca_file)?,
            for_control: for_control.build(),
            roots,
        })
    }
}

/// Why a `GET` brought no page. It had no prompt in it, so the cause can be shown.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PollError {
    #[error("cannot connect ({0}); start the engine, or correct the URL")]
    Unreachable(String),
    #[error("the connection broke ({0}); check the URL's scheme and port, and the engine's log")]
    Broken(String),
    #[error("TLS failed ({0}); check the URL's scheme, or name the authority in `ca_file`")]
    Untrusted(String),
    #[error("no answer in time; check that the engine is running and the URL is right")]
    Slow,
    #[error("HTTP {0}; {advice}", advice = advice(*.0))]
    Status(u16),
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

impl From<ureq::Error> for PollError {
    fn from(error: ureq::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        use ureq::{Error, Timeout};
        match error {
            Error::Timeout(Timeout::Connect) => Self::Unreachable("timed out".into()),
            Error::Timeout(_) => Self::Slow,
            Error::Rustls(error) => Self::Untrusted(error.to_string()),
            Error::Io(error) if error.get_ref().is_some_and(|e| e.is::<rustls::Error>()) => {
                Self::Untrusted(error.to_string())
            }
            Error::Io(error) => match error.kind() {
                kind @ (UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe) => {
                    Self::Broken(kind.to_string())
                }
                kind => Self::Unreachable(kind.to_string()),
            },
            Error::HostNotFound | Error::ConnectionFailed => Self::Unreachable(error.to_string()),
            other => Self::Broken(other.to_string()),
        }
    }
}

impl From<&PollError> for Fault {
    fn from(miss: &PollError) -> Self {
        match *miss {
            PollError::Unreachable(_) | PollError::Untrusted(_) => Self::Unreachable,
            PollError::Slow => Self::Silent,
            PollError::Status(status @ ..500) => Self::Misconfigured { status },
            PollError::Status(_) | PollError::Broken(_) => Self::Broken,
        }
    }
}

impl Upstream {
    pub fn new(url: BaseUrl, api_key: Option<String>, trust: Option<Arc<Trust>>) -> Result<Self> {
        let tls = trust.as_ref().map(|trust| trust.for_shards.clone());
        let endpoint = Arc::new(Endpoint::new(url.url(), api_key.as_deref(), tls)?);
        let tls = trust.as_ref().map(|trust| trust.for_control.clone());
        let config = Agent::config_builder()
            .tls_config(tls.unwrap_or_default())
            .proxy(None)
            .user_agent("keln")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_WAIT_MAX))
            .max_idle_age(IDLE_MAX)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        let resolver = LastResolved(endpoint.clone());
        Ok(Self {
            agent: Agent::with_parts(config.build(), DefaultConnector::default(), resolver),
            url,
            endpoint,
            api_key,
            trust,
        })
    }

    /// Whether both reach the same place with the same credentials.
    pub fn is_like(&self, other: &Self) -> bool {
        let roots = [self, other].map(|it| it.trust.as_ref().map(|trust| &trust.roots));
        self.url == other.url && self.api_key == other.api_key && roots[0] == roots[1]
    }

    pub fn get(&self, path: Path, wait: Duration) -> Result<Vec<u8>, PollError> {
        match self.get_once(path, wait) {
            // The engine may have been closing the idle connection just then.
            Err(PollError::Broken(_)) => self.get_once(path, wait),
            outcome => outcome,
        }
    }

    fn get_once(&self, path: Path, wait: Duration) -> Result<Vec<u8>, PollError> {
        let url = match path {
            Path::Base(path) => [self.url.as_str(), path].concat(),
            Path::Root(path) => [self.url.root(), path].concat(),
        };
        let mut response = self.prepare(self.agent.get(url), wait).call()?;
        let body = response.body_mut().with_config().limit(PAGE_BYTES_MAX);
        let body = body.read_to_vec();
        match response.status() {
            status if status.is_success() => Ok(body?),
            status => Err(PollError::Status(status.as_u16())),
        }
    }

    pub fn complete(&self, target: &Target, order: &UpstreamRequest<'_>) -> Result<Answer, Fault> {
        let body = engine::write_request(target, order).to_vec();
        let post = self
            .agent
            .post([self.url.as_str(), engine::CHAT_PATH].concat());
        let response = self
            .prepare(post, COMPLETION_WAIT_MAX)
            .header("accept", "text/event-stream")
            .content_type("application/json")
            .send(&body[..])
            .map_err(|error| Fault::from(&PollError::from(error)))?;
        let reader = Reader::new(target, order, fastrand::u64(..));
        read_answer(reader.with_every_logprob(), response)
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>, wait: Duration) -> RequestBuilder<B> {
        if let Some(key) = &self.api_key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        request.config().timeout_global(Some(wait)).build()
    }
}

fn read_answer(mut reader: Reader, response: Response<Body>) -> Result<Answer, Fault> {
    reader.head(response.status().as_u16(), response.headers());
    let mut body = response.into_body().into_reader();
    let mut answer = Answer::default();
    let mut sink = |delta: Delta<'_>| answer.take(delta);
    let mut buffer = [0; BUFFER_BYTES];
    while !reader.is_over() {
        match body.read(&mut buffer) {
            Ok(0) => reader.end(true, &mut sink),
            Ok(length) => reader.feed(&buffer[..length], &mut sink),
            Err(_) => reader.end(false, &mut sink),
        }
    }
    answer.finish()
}

/// Gives the addresses that the shards use. The stock resolver starts a thread for every request.
struct LastResolved(Arc<Endpoint>);

impl Resolver for LastResolved {
    fn resolve(
        &self,
        _: &Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        /// All that ureq has room for.
        const ADDRESSES_MAX: usize = 16;
        let mut found = self.empty();
        for &address in self.0.addresses().iter().take(ADDRESSES_MAX) {
            found.push(address);
        }
        if found.is_empty() {
            return Err(ureq::Error::HostNotFound);
        }
        Ok(found)
    }
}

impl std::fmt::Debug for LastResolved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.addresses().fmt(f)
    }
}
