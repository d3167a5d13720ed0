//! A round in a gateway that is serving: it yields to traffic, and its findings take effect.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::inquiry::Host;
use super::{TICK, sharing};
use crate::fleet::lock;
use crate::fleet::plan::Member;
use crate::fleet::registry::Fleet;
use crate::store::Store;
use crate::verify::{Finding, Interruption, Standing, VerificationRecord, VerifySettings};

/// For a whole round. After it, probes go ahead: being busy must not exempt a route.
const YIELD_MAX: Duration = Duration::from_secs(120);

pub struct Live {
    fleet: Arc<Fleet>,
    store: Arc<Mutex<Store>>,
    settings: VerifySettings,
    patience: Cell<Duration>,
}

impl Live {
    pub fn new(fleet: &Arc<Fleet>, store: &Arc<Mutex<Store>>, settings: VerifySettings) -> Self {
        Self {
            fleet: fleet.clone(),
            store: store.clone(),
            settings,
            patience: YIELD_MAX.into(),
        }
    }
}

impl Host for Live {
    fn before_probe(&self, member: Member<'_>) {
        let route = member.link.id();
        let slots = member
            .link
            .knowledge()
            .server
            .as_ref()
            .and_then(|it| it.slots);
        while let Some(patience) = self.patience.get().checked_sub(TICK) {
            let state = self.fleet.state();
            let is_busy = state.learner.is_busy(Instant::now(), route)
                || slots.is_some_and(|slots| state.learner.in_flight(route) >= slots);
            drop(state);
            if !is_busy {
                return;
            }
            self.patience.set(patience);
            thread::sleep(TICK);
        }
    }

    fn conclude(&self, member: Member<'_>, result: Result<Finding, Interruption>, tokens: u32) {
        let (model, route, now) = (&*member.link.model, &*member.link.route, Instant::now());
        let mut knowledge = member.link.knowledge();
        let dossier = &mut knowledge.dossier;
        dossier.budget.spend(now, tokens, &self.settings);
        dossier.tokens += u64::from(tokens);
        match result {
            Ok(finding) => {
                drop(knowledge);
                let entry = sharing::enter(&mut lock(&self.store), member.link, finding, tokens);
                self.fleet.refresh(member.link);
                log(member, entry.former.as_ref(), &entry.record);
                if let Err(error) = entry.saved {
                    warn!(model, route, %error, "cannot save the verdict yet");
                }
            }
            Err(interruption) => {
                let reason = interruption.to_string();
                dossier.call_for_a_round(now + self.settings.short_pause());
                if dossier.obstacle.replace(reason.clone()).as_ref() != Some(&reason) {
                    warn!(model, route, reason, "verification gave no verdict");
                }
            }
        }
    }
}

fn log(member: Member<'_>, former: Option<&VerificationRecord>, record: &VerificationRecord) {
    let (model, route) = (&*member.link.model, &*member.link.route);
    let (reason, remedy) = (&*record.finding.reason, &record.finding.remedy);
    if *remedy
        != former
            .map(|it| it.finding.remedy.clone())
            .unwrap_or_default()
    {
        let (explicit_system, prompt_surplus) = (remedy.system.is_some(), remedy.surplus);
        if explicit_system || prompt_surplus > 0 {
            warn!(
                model,
                route, explicit_system, prompt_surplus, "the host alters prompts"
            );
        } else {
            info!(model, route, "the host no longer alters prompts");
        }
    }
    let overridden = member.route.verdict.map(|_| true);
    let before = former.map(|it| it.standing).unwrap_or_default();
    match record.standing {
        same if same == before => debug!(model, route, reason, "verification changed nothing"),
        Standing::Suspected => warn!(model, route, reason, overridden, "route failed one round"),
        Standing::Excluded => warn!(
            model,
            route, reason, overridden, "route failed verification"
        ),
        Standing::Recovering => info!(model, route, reason, overridden, "route passed one round"),
        Standing::Passed => info!(
            model,
            route, reason, overridden, "route passed verification"
        ),
        Standing::Unverified => info!(model, route, reason, overridden, "route is unverified"),
    }
}
