//! A model and its routes as the registry holds them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crossbeam::atomic::AtomicCell;

use super::members::LoadedTemplate;
use super::profile::Profile;
use super::remote::{Discovered, RemoteEngine};
use super::retrieval::{SampleError, take_sample};
use super::upstream::Upstream;
use super::verdict::{RouteVerification, VerificationState};
use super::{identity, lock};
use crate::canonical::{Fault, ModelKind};
use crate::config::{ModelConfig, RouteConfig};
use crate::engine::Answer;
use crate::engine::probe::{self, Findings};
use crate::routing::RouteId;
use crate::tokens::Tokenizer;
use crate::verify::VerifySettings;

/// The probes of a route's abilities wait this long in all for an engine that says it is full.
const BUSY_WAIT_MAX: Duration = Duration::from_secs(10);
const BUSY_PAUSE_MIN: Duration = Duration::from_millis(500);

/// One version of a model. A reload, or a change of its members, makes a new one.
#[derive(Clone)]
pub struct ModelHandle {
    pub config: Arc<ModelConfig>,
    /// The model's place in the config.
    pub position: usize,
    /// The id that the model had until now, if it was already served.
    pub former_id: Option<String>,
    /// When the model first joined, in Unix seconds.
    pub added: u64,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub verify: VerifySettings,
    pub routes: Vec<Arc<RouteHandle>>,
    pub templates: Vec<Arc<LoadedTemplate>>,
}

impl ModelHandle {
    /// The route that verification trusts, if it may be probed.
    pub fn reference(&self) -> Option<&Arc<RouteHandle>> {
        let name = &self.config.reference()?.name;
        self.routes.iter().find(|route| route.config.name == *name)
    }

    /// Notes which failed routes have no other to serve in their place. Returns those for which
    /// that has changed.
    pub fn spare_last_routes(
        &self,
        is_up: impl Fn(&RouteHandle) -> bool,
    ) -> Vec<&Arc<RouteHandle>> {
        let has_failed = |route: &RouteHandle| route.verification(|it| it.has_failed());
        let mut routes = self.routes.iter();
        let has_server = routes.any(|it| !it.config.drain && !has_failed(it) && is_up(it));
        let changed = self.routes.iter().filter(|route| {
            let is_last = !has_server && has_failed(route);
            std::mem::replace(&mut route.verification_state().is_last, is_last) != is_last
        });
        changed.collect()
    }
}

/// One version of a route. A reload makes a new one, which shares the old one's identity.
#[derive(Clone)]
pub struct RouteHandle {
    pub model: Arc<ModelConfig>,
    pub config: RouteConfig,
    pub remote: Arc<RemoteEngine>,
    pub identity: Arc<RouteIdentity>,
}

/// What stays with a route through every change of its settings, its name included.
#[derive(Default)]
pub struct RouteIdentity {
    /// The registry sets this when the route joins.
    pub id: AtomicCell<RouteId>,
    verification: Mutex<VerificationState>,
}

impl RouteHandle {
    /// What is known of the `former` version carries over, as far as it still holds.
    pub fn new(
        model: &Arc<ModelConfig>,
        config: &RouteConfig,
        upstream: Upstream,
        former: Option<&Self>,
    ) -> Self {
        let remote = match former.filter(|former| is_same_engine(&former.config, config)) {
            None => Arc::new(RemoteEngine::new(upstream, Discovered::default())),
            Some(former)
                if former.remote.upstream.is_like(&upstream)
                    && former.model.family == model.family
                    && former.model.reasoning == model.reasoning
                    && former.config.dialect == config.dialect =>
            {
                former.remote.clone()
            }
            // Until the route has been probed again, the old findings are better than the table.
            Some(former) => {
                let mut discovered = former.remote.discovered().clone();
                discovered.is_stale = true;
                Arc::new(RemoteEngine::new(upstream, discovered))
            }
        };
        Self {
            model: model.clone(),
            config: config.clone(),
            remote,
            identity: former.map(|it| it.identity.clone()).unwrap_or_default(),
        }
    }

    pub fn id(&self) -> RouteId {
        self.identity.id.load()
    }

    /// The model's id and the route's name, for logs.
    pub fn names(&self) -> (&str, &str) {
        (&self.model.id, &self.config.name)
    }

    pub fn verification_state(&self) -> MutexGuard<'_, VerificationState> {
        lock(&self.identity.verification)
    }

    /// Reads the verification state under the route's settings. It is locked while `read` runs.
    pub fn verification<T>(&self, read: impl FnOnce(RouteVerification<'_>) -> T) -> T {
        read(RouteVerification {
            model: &self.model,
            route: &self.config,
            state: &self.verification_state(),
        })
    }

    /// Has the engine detected, probed and verified again.
    pub fn request_probes(&self) {
        self.remote.discovered().is_stale = true;
        let probes = &mut self.verification_state().probes;
        (probes.is_requested, probes.is_outdated) = (true, true);
    }

    pub fn profile(&self) -> Profile<'_> {
        let discovered = self.remote.discovered().clone();
        Profile {
            model: &self.model,
            route: &self.config,
            discovered,
            verification_state: self.verification_state().clone(),
        }
    }

    /// Asks a route of an embedding model or a reranker for the fingerprint's texts, and keeps the
    /// outcome.
    pub fn sample(&self) -> Result<(), SampleError> {
        let profile = self.profile();
        let (mut target, state) = (profile.retrieval_target(), &profile.discovered.fingerprint);
        if profile.is_unloaded() && self.model.kind == ModelKind::Embedding {
            target.dialect.unload_afterwards();
        }
        let former = state.tried_at().and(state.sample());
        let sample = take_sample(&self.remote.upstream, &target, former.map(|it| &**it));
        let outcome = sample.as_ref().map(drop).map_err(SampleError::clone);
        self.remote.discovered().fingerprint.record(sample);
        outcome
    }

    /// Tries the route's abilities afresh, and keeps the findings.
    pub fn probe(&self) -> Result<Findings, Fault> {
        let mut unproven = self.profile();
        let former = unproven.discovered.findings.take();
        unproven.discovered.trace_evidence.forget();
        // Once the engine has gone away or stays full, the other probes are skipped and no finding
        // counts.
        let (mut present, mut wait_left) = (Ok(()), BUSY_WAIT_MAX);
        let mut findings = probe::run(&unproven.target(), |target, request| {
            present?;
            let answer = outwait_busy(&mut wait_left, || {
                self.remote.upstream.complete(target, request)
            });
            if let Err(gone @ (Fault::Unreachable | Fault::Silent | Fault::Busy { .. })) = answer {
                present = Err(gone);
            }
            answer
        })?;
        present?;
        let is_same_engine = !unproven.verification_state.probes.is_outdated;
        if let Some(former) = former.filter(|_| is_same_engine || findings.is_disturbed) {
            findings.fill_in(&former);
        }
        self.remote.discovered().findings = Some(findings.clone());
        Ok(findings)
    }
}

/// Whether what was discovered about one route holds for the other.
fn is_same_engine(one: &RouteConfig, other: &RouteConfig) -> bool {
    identity::upstream(one) == identity::upstream(other)
        && (one.engine, one.probe) == (other.engine, other.probe)
}

/// Sends again for as long as the engine says that it is full, and `wait_left` allows its pause.
pub fn outwait_busy(
    wait_left: &mut Duration,
    send: impl Fn() -> Result<Answer, Fault>,
) -> Result<Answer, Fault> {
    loop {
        let answer = send();
        let Err(Fault::Busy { retry_after }) = answer else {
            return answer;
        };
        let pause = retry_after.unwrap_or_default().max(BUSY_PAUSE_MIN);
        let Some(left) = wait_left.checked_sub(pause) else {
            return answer;
        };
        *wait_left = left;
        thread::sleep(pause);
    }
}
