//! The engine behind a route: the way to reach it, and what it has shown of itself.

use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tracing::warn;

use super::lock;
use super::retrieval::FingerprintState;
use super::schedule::PollSchedule;
use super::upstream::{PollError, Upstream};
use crate::canonical::Fault;
use crate::config::RouteConfig;
use crate::engine::detect::{self, Path, Server};
use crate::engine::probe::Findings;
use crate::engine::{self, CallSignatures, Dialect, Engine, OllamaModel};
use crate::json::is_object;
use crate::repair::TraceEvidence;
use crate::routing::Load;

const DETECTION_WAIT_MAX: Duration = Duration::from_secs(10);
const HEALTH_WAIT_MAX: Duration = Duration::from_secs(10);
const METRICS_WAIT_MAX: Duration = Duration::from_secs(3);

/// A reload keeps this for as long as the route is reached and addressed in the same way.
pub struct RemoteEngine {
    pub upstream: Upstream,
    /// It is locked for as long as a poll runs.
    pub schedule: Mutex<PollSchedule>,
    discovered: Mutex<Discovered>,
}

#[derive(Clone, Default)]
pub struct Discovered {
    /// What the engine says of itself.
    pub server: Option<Server>,
    /// The engine has been down since it was detected, or is now reached in another way.
    pub is_stale: bool,
    /// What the probes found.
    pub findings: Option<Findings>,
    /// It is kept here so that all versions of the route share it.
    pub trace_evidence: TraceEvidence,
    /// What Ollama says of the route's model.
    pub ollama: Option<OllamaModel>,
    /// Ollama has said that it does not have that model.
    pub lacks_model: bool,
    /// The host was last found on the operator's own network.
    pub is_private: bool,
    pub signatures: CallSignatures,
    /// What an embedding model or a reranker has shown, in place of `findings`.
    pub fingerprint: FingerprintState,
    /// Why the last health check failed, if it did.
    pub outage: Option<PollError>,
    /// The engine has not been probed since it joined or was down. Only a member waits for that.
    pub is_joining: bool,
}

impl RemoteEngine {
    pub fn new(upstream: Upstream, discovered: Discovered) -> Self {
        Self {
            upstream,
            schedule: Mutex::new(PollSchedule::new(Instant::now())),
            discovered: Mutex::new(discovered),
        }
    }

    pub fn discovered(&self) -> MutexGuard<'_, Discovered> {
        lock(&self.discovered)
    }

    /// Looks the host up. Gives whether it has moved to or from the operator's own network.
    pub fn resolve(&self) -> io::Result<bool> {
        self.upstream.endpoint.resolve()?;
        let is_private = self.upstream.endpoint.is_private();
        Ok(std::mem::replace(&mut self.discovered().is_private, is_private) != is_private)
    }

    pub fn needs_detection(&self) -> bool {
        let discovered = self.discovered();
        discovered.server.is_none() || discovered.is_stale
    }

    /// Whether the last health check failed outright, rather than for being slow.
    pub fn is_down(&self) -> bool {
        !matches!(self.discovered().outage, None | Some(PollError::Slow))
    }

    /// Asks the engine what it is, unless the operator has said so and forbidden probes.
    pub fn detect(&self, route: &RouteConfig) -> Result<(), PollError> {
        let server = match route.engine {
            // These two change a request unseen, unless the gateway knows what they say of themselves.
            Some(engine) if !route.probe && !matches!(engine, Engine::Ollama | Engine::Sglang) => {
                Server::unknown(engine)
            }
            engine => match detect_server(&self.upstream, engine) {
                Ok(server) => server,
                // A server need not list its models to serve them.
                Err(PollError::Status(200 | 400 | 404 | 405 | 501)) => {
                    Server::unknown(route.presumed_engine().unwrap_or(Engine::Generic))
                }
                // A key may be good for completions alone. The probes will tell.
                Err(error) => match route.presumed_engine() {
                    Some(engine) if error.is_absent_page() => Server::unknown(engine),
                    _ => return Err(error),
                },
            },
        };
        let ollama = match server.engine {
            Engine::Ollama => self.ask_ollama(&server, &route.model),
            _ => Ok(None),
        };
        let mut discovered = self.discovered();
        discovered.lacks_model = ollama == Err(PollError::NoModel);
        let ollama = ollama?;
        // The engine is new, or has been restarted and may hold other weights.
        discovered.fingerprint.request_sample();
        (discovered.server, discovered.ollama, discovered.is_stale) = (Some(server), ollama, false);
        Ok(())
    }

    /// `None` if a proxy hides Ollama's own API.
    fn ask_ollama(&self, server: &Server, name: &str) -> Result<Option<OllamaModel>, PollError> {
        let body = serde_json::json!({"model": name}).to_string();
        let page =
            (self.upstream).post(Path::Root("/api/show"), body.as_bytes(), DETECTION_WAIT_MAX);
        let page = page.map(|page| String::from_utf8_lossy(&page).into_owned());
        let mut model = match page {
            Ok(page) if is_object(&page) => OllamaModel::read(&page),
            Err(PollError::Status(404)) if server.listing(name).is_none() => {
                return Err(PollError::NoModel);
            }
            Err(error) if !error.is_absent_page() => return Err(error),
            _ => {
                warn!(
                    url = %self.upstream.url,
                    "Ollama's own API is hidden, so long prompts are refused and the route counts \
                     as retaining data; let /api/show, /api/ps and /api/chat through"
                );
                return Ok(None);
            }
        };
        let loaded = server.listing(name).and_then(|it| it.context_length);
        model.is_loaded = loaded.is_some();
        model.context_length = loaded.or(model.context_length);
        Ok(Some(model))
    }

    /// Ollama chooses a model's context length as it loads it. Gives whether it has said
    /// anything new.
    pub fn follow_ollama(&self, route: &RouteConfig) -> bool {
        let Some(mut model) = self.discovered().ollama.clone() else {
            return false;
        };
        if let Ok(page) = self.upstream.get(Path::Root("/api/ps"), METRICS_WAIT_MAX) {
            model.read_loaded(&route.model, &String::from_utf8_lossy(&page));
        }
        self.discovered().ollama.replace(model.clone()) != Some(model)
    }

    /// Any answer but a server error shows life, since a proxy may well hide the health page.
    pub fn check_health(&self, dialect: &Dialect) -> Result<(), PollError> {
        let page = dialect
            .health_path
            .map_or(Path::Base("/models"), Path::Root);
        match self.upstream.get(page, HEALTH_WAIT_MAX) {
            Err(error) if !error.is_absent_page() => Err(error),
            _ => Ok(()),
        }
    }

    /// `None` if the engine has no metrics, or was started without them.
    pub fn read_load(&self, dialect: &Dialect) -> Result<Option<Load>, PollError> {
        let Some(path) = dialect.metrics_path else {
            return Ok(None);
        };
        let page = match self.upstream.get(Path::Root(path), METRICS_WAIT_MAX) {
            Err(error) if error.is_absent_page() => return Ok(None),
            page => page?,
        };
        let load = engine::parse_load(dialect, &String::from_utf8_lossy(&page));
        Ok((load != Load::default()).then_some(load))
    }
}

/// A model list that cannot be read is `PollError::Status(200)`.
pub fn detect_server(upstream: &Upstream, engine: Option<Engine>) -> Result<Server, PollError> {
    let host = upstream.url.url().host_str().unwrap_or_default();
    let mut last_error = PollError::Status(200);
    let server = detect::identify(host, engine, |path| {
        upstream.get(path, DETECTION_WAIT_MAX).map_err(|error| {
            last_error = error;
            Fault::from(&last_error)
        })
    });
    server.map_err(|_| last_error)
}
