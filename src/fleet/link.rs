//! The way to a route, and what has been found out about it. A link outlives reloads.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::lock;
use super::upstream::{PollError, Upstream};
use super::verification::VerificationState;
use super::watch::Schedule;
use crate::canonical::Fault;
use crate::config;
use crate::engine::Engine;
use crate::engine::detect::{self, Server};
use crate::engine::probe::Findings;
use crate::routing::RouteId;

const SURVEY_WAIT_MAX: Duration = Duration::from_secs(10);

pub struct Link {
    /// It is set when the route joins the registry.
    pub id: OnceLock<RouteId>,
    pub model: Arc<str>,
    pub route: Arc<str>,
    pub upstream: Upstream,
    pub schedule: Mutex<Schedule>,
    knowledge: Mutex<Discovered>,
}

#[derive(Clone, Default)]
pub struct Discovered {
    /// What the engine says of itself.
    pub server: Option<Server>,
    /// The engine has been down since it said so, or is now reached in another way.
    pub is_stale: bool,
    pub findings: Option<Findings>,
    /// Why the last health check failed, if it did.
    pub outage: Option<PollError>,
    pub dossier: VerificationState,
}

impl Discovered {
    pub fn needs_survey(&self) -> bool {
        self.server.is_none() || self.is_stale
    }
}

impl Link {
    pub fn new(model: &str, route: &str, upstream: Upstream, knowledge: Discovered) -> Self {
        Self {
            id: OnceLock::new(),
            model: model.into(),
            route: route.into(),
            upstream,
            schedule: Mutex::new(Schedule::new(Instant::now())),
            knowledge: Mutex::new(knowledge),
        }
    }

    pub fn id(&self) -> RouteId {
        self.id.get().copied().unwrap_or_default()
    }

    pub fn knowledge(&self) -> MutexGuard<'_, Discovered> {
        lock(&self.knowledge)
    }

    /// Whether the last health check failed outright, rather than for being slow.
    pub fn is_down(&self) -> bool {
        !matches!(self.knowledge().outage, None | Some(PollError::Slow))
    }

    /// Asks the engine what it is, unless the operator has said so and forbidden probes.
    pub fn survey(&self, route: &config::RouteConfig) -> Result<(), PollError> {
        let server = match route.engine {
            Some(engine) if !route.probe => unknown_server(engine),
            engine => match survey(&self.upstream, engine) {
                Ok(server) => server,
                // A server need not list its models to serve them.
                Err(PollError::Status(200 | 400 | 404 | 405 | 501)) => {
                    unknown_server(route.presumed_engine().unwrap_or(Engine::Generic))
                }
                // A key may be good for completions alone. The probes will tell.
                Err(miss) => match route.presumed_engine() {
                    Some(engine) if miss.is_absent_page() => unknown_server(engine),
                    _ => return Err(miss),
                },
            },
        };
        let mut knowledge = self.knowledge();
        (knowledge.server, knowledge.is_stale) = (Some(server), false);
        Ok(())
    }
}

/// A model list that cannot be read is `PollError::Status(200)`.
pub fn survey(upstream: &Upstream, engine: Option<Engine>) -> Result<Server, PollError> {
    let host = upstream.url.url().host_str().unwrap_or_default();
    let mut last_miss = PollError::Status(200);
    let server = detect::survey(host, engine, |path| {
        upstream.get(path, SURVEY_WAIT_MAX).map_err(|miss| {
            last_miss = miss;
            Fault::from(&last_miss)
        })
    });
    server.map_err(|_| last_miss)
}

fn unknown_server(engine: Engine) -> Server {
    Server {
        engine,
        models: Vec::new(),
        slots: None,
        images: None,
        tools: None,
    }
}
