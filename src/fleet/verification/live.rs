//! A round in a gateway that is serving: it yields to traffic, and its findings take effect.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::round::RoundHooks;
use super::stored;
use crate::fleet::handle::{ModelHandle, RouteHandle};
use crate::fleet::lock;
use crate::fleet::registry::Fleet;
use crate::store::Store;
use crate::verify::{RouteResult, VerdictState, VerificationRecord};

/// Once a round is this old, its probes wait for no busy route, since being busy must not exempt one.
const YIELD_MAX: Duration = Duration::from_secs(120);
const BUSY_RECHECK: Duration = Duration::from_millis(250);

pub struct LiveRound {
    pub fleet: Arc<Fleet>,
    pub store: Arc<Mutex<Store>>,
    pub model: Arc<ModelHandle>,
    pub started: Instant,
    /// Live traffic has asked for the round.
    pub is_urgent: bool,
}

impl LiveRound {
    /// Waiting would keep a good route from serving, or let a bad one go on.
    fn is_pressing(&self) -> bool {
        let awaits_round = |route: &Arc<RouteHandle>| {
            route.verification(|it| {
                it.state.saw_oddity || (it.is_held() && !it.state.probes.is_away)
            })
        };
        self.is_urgent || self.model.routes.iter().any(awaits_round)
    }

    fn is_busy(&self, route: &RouteHandle) -> bool {
        let slots = (route.remote.discovered().server.as_ref()).and_then(|it| it.slots);
        let learner = &self.fleet.registry().learner;
        learner.is_busy(Instant::now(), route.id())
            || slots.is_some_and(|slots| learner.in_flight(route.id()) >= slots)
    }
}

impl RoundHooks for LiveRound {
    fn store(&self) -> &Mutex<Store> {
        &self.store
    }

    fn before_probe(&self, route: &RouteHandle) {
        while self.started.elapsed() < YIELD_MAX && self.is_busy(route) && !self.is_pressing() {
            thread::sleep(BUSY_RECHECK);
        }
    }

    fn conclude(&self, handle: &RouteHandle, result: RouteResult) {
        let ((model, route), now, settings) = (handle.names(), Instant::now(), &self.model.verify);
        let mut state = handle.verification_state();
        state.budget.spend(now, result.tokens, settings);
        state.tokens += u64::from(result.tokens);
        let finding = match result.finding {
            Ok(finding) => finding,
            Err(interruption) => {
                let reason = interruption.to_string();
                state.retry_round(now, settings);
                if state.obstacle.replace(reason.clone()).as_ref() != Some(&reason) {
                    warn!(model, route, reason, "verification gave no verdict");
                }
                return;
            }
        };
        drop(state);
        let recorded = stored::record_round(&mut lock(&self.store), handle, finding, result.tokens);
        handle
            .verification_state()
            .end_round(self.started, now, settings);
        self.fleet.refresh(handle.id());
        let (former, record) = (recorded.former.as_ref(), &recorded.record);
        log(handle, former, record);
        if result.is_upgraded {
            warn!(
                model,
                route,
                reason = record.finding.reason,
                "the route's answers have changed"
            );
        }
        // Its abilities were those of another model, or were probed while it gave wrong answers.
        let was_excluded = former.is_some_and(|it| it.standing.is_excluded());
        if result.is_upgraded || (was_excluded && !record.standing.is_excluded()) {
            handle.verification_state().probes.is_requested = true;
        }
        if let Err(error) = recorded.saved {
            warn!(model, route, %error, "cannot save the verdict yet");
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
    if record.finding.is_disputed && !former.is_some_and(|it| it.finding.is_disputed) {
        return warn!(
            model,
            route, reason, "routes of one model answer differently"
        );
    }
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
