//! A model and its routes as the registry holds them.

use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam::atomic::AtomicCell;

use super::lock;
use super::profile::Profile;
use super::remote::RemoteEngine;
use super::verdict::VerificationState;
use crate::canonical::Fault;
use crate::config::{ModelConfig, RouteConfig};
use crate::engine::probe;
use crate::routing::RouteId;
use crate::tokens::Tokenizer;
use crate::verify::VerifySettings;

/// One version of a model. A reload makes a new one.
pub struct ModelHandle {
    pub config: Arc<ModelConfig>,
    /// The id that the model had until now, if it was already served.
    pub former_id: Option<String>,
    /// When the model first joined, in Unix seconds.
    pub added: u64,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub verify: VerifySettings,
    pub routes: Vec<Arc<RouteHandle>>,
}

impl ModelHandle {
    /// The route that verification trusts, if it may be probed.
    pub fn reference(&self) -> Option<&Arc<RouteHandle>> {
        let name = &self.config.reference()?.name;
        self.routes.iter().find(|route| route.config.name == *name)
    }
}

/// One version of a route. A reload makes a new one, which shares the old one's identity.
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

    pub fn profile(&self) -> Profile<'_> {
        let discovered = self.remote.discovered().clone();
        Profile {
            model: &self.model,
            route: &self.config,
            discovered,
            verification_state: self.verification_state().clone(),
        }
    }

    /// Tries the route's abilities afresh, and keeps the findings.
    pub fn probe(&self) -> Result<(), Fault> {
        let mut unproven = self.profile();
        unproven.discovered.findings = None;
        unproven.discovered.trace_evidence.forget();
        // Once the engine has gone away, the other probes are skipped and no finding counts.
        let mut present = Ok(());
        let findings = probe::run(&unproven.target(), |target, request| {
            present?;
            let answer = self.remote.upstream.complete(target, request);
            if let Err(gone @ (Fault::Unreachable | Fault::Silent)) = answer {
                present = Err(gone);
            }
            answer
        })?;
        present?;
        self.remote.discovered().findings = Some(findings);
        Ok(())
    }
}
