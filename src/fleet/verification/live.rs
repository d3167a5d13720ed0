//! A round in a gateway that is serving: it yields to traffic, and its findings take effect.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::round::RoundHooks;
use super::stored;
use crate::fleet::handle::RouteHandle;
use crate::fleet::lock;
use crate::fleet::registry::Fleet;
use crate::store::Store;
use crate::verify::{Finding, Interruption, VerdictState, VerificationRecord, VerifySettings};

/// A round waits for busy routes this long in all. Then its probes go ahead, since being busy must
/// not exempt a route.
const YIELD_MAX: Duration = Duration::from_secs(120);
const BUSY_RECHECK: Duration = Duration::from_millis(250);

pub struct LiveRound {
    fleet: Arc<Fleet>,
    store: Arc<Mutex<Store>>,
    settings: VerifySettings,
    wait_left: Cell<Duration>,
}

impl LiveRound {
    pub fn new(fleet: &Arc<Fleet>, store: &Arc<Mutex<Store>>, settings: VerifySettings) -> Self {
        Self {
            fleet: fleet.clone(),
            store: store.clone(),
            settings,
            wait_left: YIELD_MAX.into(),
        }
    }
}

impl RoundHooks for LiveRound {
    fn before_probe(&self, route: &RouteHandle) {
        let slots = (route.remote.discovered().server.as_ref()).and_then(|it| it.slots);
        while let Some(wait_left) = self.wait_left.get().checked_sub(BUSY_RECHECK) {
            let registry = self.fleet.registry();
            let is_busy = registry.learner.is_busy(Instant::now(), route.id())
                || slots.is_some_and(|slots| registry.learner.in_flight(route.id()) >= slots);
            drop(registry);
            if !is_busy {
                return;
            }
            self.wait_left.set(wait_left);
            thread::sleep(BUSY_RECHECK);
        }
    }

    fn conclude(&self, handle: &RouteHandle, result: Result<Finding, Interruption>, tokens: u32) {
        let ((model, route), now) = (handle.names(), Instant::now());
        let mut state = handle.verification_state();
        state.budget.spend(now, tokens, &self.settings);
        state.tokens += u64::from(tokens);
        match result {
            Ok(finding) => {
                drop(state);
                let recorded =
                    stored::record_round(&mut lock(&self.store), handle, finding, tokens);
                self.fleet.refresh(handle.id());
                log(handle, recorded.former.as_ref(), &recorded.record);
                if let Err(error) = recorded.saved {
                    warn!(model, route, %error, "cannot save the verdict yet");
                }
            }
            Err(interruption) => {
                let reason = interruption.to_string();
                state.request_round(now + self.settings.short_pause());
                if state.obstacle.replace(reason.clone()).as_ref() != Some(&reason) {
                    warn!(model, route, reason, "verification gave no verdict");
                }
            }
        }
    }
}

fn log(handle: &RouteHandle, former: Option<&VerificationRecord>, record: &VerificationRecord) {
    let (model, route) = handle.names();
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
    let overridden = handle.config.verdict.map(|_| true);
    let before = former.map(|it| it.standing).unwrap_or_default();
    match record.standing {
        same if same == before => debug!(model, route, reason, "verification changed nothing"),
        VerdictState::Suspected => {
            warn!(model, route, reason, overridden, "route failed one round")
        }
        VerdictState::Excluded => warn!(
            model,
            route, reason, overridden, "route failed verification"
        ),
        VerdictState::Recovering => {
            info!(model, route, reason, overridden, "route passed one round")
        }
        VerdictState::Passed => info!(
            model,
            route, reason, overridden, "route passed verification"
        ),
        VerdictState::Unverified => info!(model, route, reason, overridden, "route is unverified"),
    }
}
