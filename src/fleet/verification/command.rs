//! The round of `keln verify`. It needs no gateway, and counts like any other.

use std::cell::RefCell;

use anyhow::Result;
use serde::Serialize;

use super::round::{self, RoundHooks};
use super::stored;
use crate::config::Config;
use crate::fleet::handle::RouteHandle;
use crate::fleet::load::LoadedConfig;
use crate::fleet::verdict::{Verdict, VerificationReport};
use crate::store::Store;
use crate::verify::{Finding, Interruption, RoundOutcome, VerificationRecord};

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
    progress: impl FnMut(VerifyProgress<'_>),
) -> Result<Vec<VerifiedRoute>> {
    let database = config.database()?;
    let loaded = LoadedConfig::load(config, None)?;
    let mut store = Store::open(&database)?;
    stored::load_verdicts(&mut store, &loaded)?;
    loaded.detect_new_routes();
    let hooks = CommandRound {
        store: store.into(),
        progress: progress.into(),
    };
    let is_due = |route: &RouteHandle| route.config.probe && !route.config.drain;
    for model in &loaded.models {
        if model.config.is_verifiable() && model.reference().is_none_or(|it| is_due(it)) {
            round::run(model, is_due, &hooks);
        }
    }
    Ok(loaded.routes().map(|it| of_this_round(it)).collect())
}

struct CommandRound<F> {
    store: RefCell<Store>,
    progress: RefCell<F>,
}

impl<F: FnMut(VerifyProgress<'_>)> RoundHooks for CommandRound<F> {
    fn before_probe(&self, route: &RouteHandle) {
        let (model, route) = route.names();
        self.progress.borrow_mut()(VerifyProgress::Probing { model, route });
    }

    fn conclude(&self, route: &RouteHandle, result: Result<Finding, Interruption>, tokens: u32) {
        let obstacle = match result {
            Ok(finding) => {
                let store = &mut self.store.borrow_mut();
                let saved = stored::record_round(store, route, finding, tokens).saved;
                (saved.err()).map(|error| format!("cannot save the verdict: {error}"))
            }
            Err(interruption) => Some(interruption.to_string()),
        };
        let mut state = route.verification_state();
        (state.obstacle, state.tokens) = (obstacle, tokens.into());
        drop(state);
        self.progress.borrow_mut()(VerifyProgress::Concluded(&of_this_round(route)));
    }
}

fn of_this_round(route: &RouteHandle) -> VerifiedRoute {
    let mut profile = route.profile();
    let excluded = profile.verification().exclusion().is_some();
    // A record from the database is not this round's.
    if profile.verification_state.rounds == 0 {
        profile.verification_state.record = None;
    }
    let this_round = profile.verification();
    let mut verification = this_round.report();
    match (this_round.record(), &verification.obstacle) {
        (Some(VerificationRecord { finding, .. }), _) if this_round.depends_on_rounds() => {
            verification.reason.clone_from(&finding.reason);
            verification.verdict = match finding.outcome {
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
