//! The round of `keln verify`. It needs no gateway, and counts like any other.

use std::cell::RefCell;

use anyhow::Result;
use serde::Serialize;

use super::inquiry::{self, Host};
use super::{Verdict, Verification, reconcile, sharing};
use crate::config::Config;
use crate::fleet::plan::{Member, Plan};
use crate::store::Store;
use crate::verify::{Finding, Interruption, RoundOutcome, VerificationRecord};

#[derive(Serialize)]
pub struct Verified {
    pub model: String,
    pub route: String,
    /// Whether a gateway now keeps traffic from it, which takes more than one round.
    pub excluded: bool,
    #[serde(flatten)]
    pub verification: Verification,
}

pub enum Progress<'a> {
    Probing { model: &'a str, route: &'a str },
    Concluded(&'a Verified),
}

/// The verdicts are those of this round alone.
pub fn verify(config: Config, progress: impl FnMut(Progress<'_>)) -> Result<Vec<Verified>> {
    let database = config.database()?;
    let plan = Plan::prepare(config, None)?;
    let mut store = Store::open(&database)?;
    reconcile(&mut store, &plan)?;
    plan.introduce();
    let host = Command {
        store: store.into(),
        progress: progress.into(),
    };
    let is_due = |member: &Member| member.route.probe && !member.route.drain;
    for (index, model) in plan.config.models.iter().enumerate() {
        if model.is_verifiable() && inquiry::reference(&plan, index).is_none_or(|it| is_due(&it)) {
            inquiry::run(&plan, index, is_due, &host);
        }
    }
    Ok(plan.members().map(of_this_round).collect())
}

struct Command<F> {
    store: RefCell<Store>,
    progress: RefCell<F>,
}

impl<F: FnMut(Progress<'_>)> Host for Command<F> {
    fn before_probe(&self, member: Member<'_>) {
        let (model, route) = (&*member.link.model, &*member.link.route);
        self.progress.borrow_mut()(Progress::Probing { model, route });
    }

    fn conclude(&self, member: Member<'_>, result: Result<Finding, Interruption>, tokens: u32) {
        let link = member.link;
        let obstacle = match result {
            Ok(finding) => {
                let entry = sharing::enter(&mut self.store.borrow_mut(), link, finding, tokens);
                let error = entry.saved.err();
                error.map(|error| format!("cannot save the verdict: {error}"))
            }
            Err(interruption) => Some(interruption.to_string()),
        };
        let mut knowledge = link.knowledge();
        (knowledge.dossier.obstacle, knowledge.dossier.tokens) = (obstacle, tokens.into());
        drop(knowledge);
        self.progress.borrow_mut()(Progress::Concluded(&of_this_round(member)));
    }
}

fn of_this_round(member: Member<'_>) -> Verified {
    let mut profile = member.profile();
    let excluded = profile.exclusion().is_some();
    let dossier = &mut profile.knowledge.dossier;
    if dossier.rounds == 0 {
        dossier.record = None;
    }
    let mut verification = profile.verification();
    match (profile.record(), &verification.obstacle) {
        (Some(VerificationRecord { finding, .. }), _) if profile.is_on_trial() => {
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
        (None, None) if profile.is_on_trial() => {
            verification.reason = "it or the reference has `drain = true`".into();
        }
        _ => {}
    }
    Verified {
        model: member.model.id.clone(),
        route: member.route.name.clone(),
        excluded,
        verification,
    }
}
