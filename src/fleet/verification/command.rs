//! The round of `keln verify`. It needs no gateway, and counts like any other.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::round::{self, Entrant, RoundHooks};
use super::{restore, stored};
use crate::canonical::ModelKind;
use crate::config::Config;
use crate::fleet::fingerprints;
use crate::fleet::handle::{ModelHandle, RouteHandle};
use crate::fleet::load::LoadedConfig;
use crate::fleet::lock;
use crate::fleet::verdict::{Verdict, VerificationReport};
use crate::store::Store;
use crate::verify::{RoundOutcome, RouteResult, VerificationRecord};

#[derive(Serialize)]
pub struct VerifiedRoute {
    pub model: String,
    pub route: String,
    /// Whether a gateway now keeps traffic from it, which takes more than one round.
    pub excluded: bool,
    #[serde(flatten)]
    pub verification: VerificationReport,
}

pub enum VerifyProgress<'a> {
    Probing { model: &'a str, route: &'a str },
    Concluded(&'a VerifiedRoute),
}

/// Runs one round on every model. The verdicts that it returns are those of this round alone.
pub fn verify(
    config: &Config,
    progress: impl FnMut(VerifyProgress<'_>) + Send,
) -> Result<Vec<VerifiedRoute>> {
    let database = config.database()?;
    let loaded = LoadedConfig::load(config, None)?;
    loaded.require_members()?;
    let mut store = Store::open(&database)?;
    loaded.detect_new_routes();
    restore::restore(&mut store, &loaded)?;
    // The command has no budget.
    loaded
        .routes()
        .for_each(|it| it.verification_state().is_off = false);
    fingerprints::check_new_routes(&mut store, &loaded, Duration::MAX)?;
    let hooks = CommandRound {
        store: store.into(),
        progress: progress.into(),
    };
    let is_due = |route: &RouteHandle| route.config.probe && !route.config.drain;
    let chats = |model: &&ModelHandle| model.config.kind == ModelKind::Chat;
    for model in loaded.models.iter().filter(chats) {
        if model.reference().is_none_or(|it| is_due(it)) {
            let routes = model.routes.iter().filter(|it| is_due(it)).cloned();
            let entrants = routes.map(|route| Entrant {
                route,
                is_due: true,
            });
            round::run(model, &Vec::from_iter(entrants), &hooks);
        }
    }
    Ok(loaded.routes().map(|it| of_this_round(it)).collect())
}

struct CommandRound<F> {
    store: Mutex<Store>,
    progress: Mutex<F>,
}

impl<F: FnMut(VerifyProgress<'_>) + Send> RoundHooks for CommandRound<F> {
    fn store(&self) -> &Mutex<Store> {
        &self.store
    }

    fn before_probe(&self, route: &RouteHandle) {
        let (model, route) = route.names();
        lock(&self.progress)(VerifyProgress::Probing { model, route });
    }

    fn conclude(&self, route: &RouteHandle, result: RouteResult) {
        let tokens = result.tokens;
        let obstacle = match result.finding {
            Ok(finding) => {
                let store = &mut lock(&self.store);
                let saved = stored::record_round(store, route, finding, tokens).saved;
                (saved.err()).map(|error| format!("cannot save the verdict: {error}"))
            }
            Err(interruption) => Some(interruption.to_string()),
        };
        let mut state = route.verification_state();
        (state.obstacle, state.tokens) = (obstacle, tokens.into());
        drop(state);
        lock(&self.progress)(VerifyProgress::Concluded(&of_this_round(route)));
    }
}

fn of_this_round(route: &RouteHandle) -> VerifiedRoute {
    let mut profile = route.profile();
    let excluded = profile.exclusion().is_some();
    // A record from the database is not this round's.
    if profile.verification_state.rounds == 0 {
        profile.verification_state.record = None;
    }
    let this_round = profile.verification();
    let mut verification = profile.report();
    match (this_round.record(), &verification.obstacle) {
        _ if route.model.kind != ModelKind::Chat => {}
        (Some(VerificationRecord { finding, .. }), _) if this_round.depends_on_rounds() => {
            verification.reason.clone_from(&finding.reason);
            verification.verdict = match finding.outcome {
                RoundOutcome::Clean if finding.is_disputed => Verdict::Disputed,
                RoundOutcome::Clean => Verdict::Pass,
                RoundOutcome::Failed => Verdict::Fail,
                RoundOutcome::Undecided => Verdict::Unverified,
            };
        }
        (None, Some(obstacle)) if !verification.overridden => {
            verification.reason = obstacle.clone()
        }
        (None, None) if this_round.depends_on_rounds() => {
            verification.reason = "it or the reference has `drain = true`".into();
        }
        _ => {}
    }
    VerifiedRoute {
        model: route.model.id.clone(),
        route: route.config.name.clone(),
        excluded,
        verification,
    }
}
