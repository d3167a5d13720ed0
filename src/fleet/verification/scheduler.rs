//! The thread that starts verification rounds in a serving gateway.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::info;

use super::live::LiveRound;
use super::round::{self, Entrant};
use super::{evidence, stored};
use crate::canonical::ModelKind;
use crate::fleet::handle::{ModelHandle, RouteHandle};
use crate::fleet::lock;
use crate::fleet::registry::Fleet;
use crate::routing::RouteId;
use crate::store::Store;
use crate::tokens::TokenizerSource;
use crate::verify::VerifySettings;

const TICK: Duration = Duration::from_millis(250);
/// Stored verdicts are read this often, since other gateways and `keln verify` write them too.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(2);
/// A round waits this long for routes that are being probed, so that one round serves them all.
const GATHERING_MAX: Duration = Duration::from_secs(3);

/// A handle to the thread that schedules rounds.
pub struct Verifier {
    is_retired: Arc<AtomicBool>,
}

impl Verifier {
    /// Begins no more rounds, since a successor's config may differ. Stored verdicts still apply.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }
}

pub fn start(fleet: &Arc<Fleet>, store: Store) -> io::Result<Verifier> {
    let is_retired = Arc::new(AtomicBool::new(false));
    let mut scheduler = Scheduler {
        is_retired: is_retired.clone(),
        fleet: fleet.clone(),
        store: Arc::new(Mutex::new(store)),
        reconcile_at: Instant::now(),
        schedules: HashMap::new(),
    };
    let named = thread::Builder::new().name("keln-verify".into());
    let run = move || {
        loop {
            thread::sleep(TICK);
            scheduler.tick();
        }
    };
    named.spawn(run).map(|_| Verifier { is_retired })
}

struct Scheduler {
    is_retired: Arc<AtomicBool>,
    fleet: Arc<Fleet>,
    store: Arc<Mutex<Store>>,
    reconcile_at: Instant,
    schedules: HashMap<String, RoundSchedule>,
}

#[derive(Default)]
struct RoundSchedule {
    /// The reference, tokenizer and settings under which `regular_at` was set.
    basis: Option<(Option<RouteId>, Option<TokenizerSource>, VerifySettings)>,
    regular_at: Option<Instant>,
    /// Since when some route of the model has been having its abilities probed.
    probing_since: Option<Instant>,
    /// A model has a thread for its round, so that a route that hangs delays no other model.
    round: Option<JoinHandle<()>>,
}

impl Scheduler {
    fn tick(&mut self) {
        let models = self.fleet.models();
        let is_probed = |model: &&Arc<ModelHandle>| {
            model.config.kind == ModelKind::Chat && model.routes.iter().any(|it| it.config.probe)
        };
        let mut former = std::mem::take(&mut self.schedules);
        for model in models.iter().filter(is_probed) {
            let mut schedule = former.remove(&model.config.id).unwrap_or_default();
            self.observe(model);
            self.advance(model, &mut schedule);
            self.save_probes(model);
            self.schedules.insert(model.config.id.clone(), schedule);
        }
        if !self.schedules.is_empty() && Instant::now() >= self.reconcile_at {
            self.reconcile(&models);
            self.reconcile_at = Instant::now() + RECONCILE_INTERVAL;
        }
    }

    /// Takes what routing has seen, and ends the holds and exclusions that must not last.
    fn observe(&self, model: &ModelHandle) {
        for route in &model.routes {
            let mut registry = self.fleet.registry();
            let oddity = registry.learner.take_oddity(route.id());
            let is_odd = registry.learner.take_invalid_outputs(route.id()) > 0 || oddity.is_some();
            drop(registry);
            if is_odd && route.verification(|it| it.is_comparable()) {
                route.verification_state().saw_oddity = true;
            }
            let has_expired = route.verification_state().expire_hold(Instant::now());
            if has_expired {
                self.fleet.refresh(route.id());
            }
        }
        for route in model.spare_last_routes(|it| self.is_up(it)) {
            self.fleet.refresh(route.id());
        }
    }

    fn advance(&self, model: &Arc<ModelHandle>, schedule: &mut RoundSchedule) {
        let is_running = schedule.round.as_ref().is_some_and(|it| !it.is_finished());
        let (now, settings) = (Instant::now(), model.verify);
        if is_running || self.is_retired.load(Ordering::Relaxed) || !settings.allows_rounds() {
            return;
        }
        schedule.round = None;
        schedule.request_regular_round(model, now);
        if schedule.is_gathering(model, now) {
            return;
        }
        let saw_oddity = |route: &Arc<RouteHandle>| route.verification_state().saw_oddity;
        let is_urgent = model.routes.iter().any(saw_oddity);
        let entrants = self.entrants(model, now);
        if !entrants.iter().any(|it| it.is_due) {
            return;
        }
        let hooks = LiveRound {
            fleet: self.fleet.clone(),
            store: self.store.clone(),
            model: model.clone(),
            started: now,
            is_urgent,
        };
        let run = move || round::run(&hooks.model, &entrants, &hooks);
        // If the thread cannot start, the next regular round makes up for it.
        let named = thread::Builder::new().name("keln-round".into());
        schedule.round = named.spawn(run).ok();
    }

    /// The routes that are due, and those that they are compared with.
    fn entrants(&self, model: &ModelHandle, now: Instant) -> Vec<Entrant> {
        let reference = model.reference();
        let is_reference_ready = reference.is_none_or(|route| self.is_ready(route));
        let budget = reference.map(|route| route.verification_state().budget);
        let ready = model.routes.iter().filter(|route| self.is_ready(route));
        let entrants = ready.filter_map(|route| {
            let mut state = route.verification_state();
            if !is_reference_ready && state.due_at.is_some_and(|at| at <= now) {
                state.obstacle = Some("the reference is not ready".into());
            }
            let is_due = is_reference_ready && state.begin_round(now, budget.unwrap_or_default());
            let is_standard = match reference {
                Some(_) => route.config.reference,
                None => state.budget.allows_a_round(now),
            };
            let route = route.clone();
            (is_due || is_standard).then_some(Entrant { route, is_due })
        });
        entrants.collect()
    }

    fn is_ready(&self, route: &RouteHandle) -> bool {
        let is_probed = route.remote.discovered().findings.is_some();
        let is_current = route.verification_state().probes.is_current();
        route.config.probe
            && !route.config.drain
            && is_probed
            && is_current
            && self.is_up(route)
            && !self.may_hang(route)
    }

    /// A route that left a probe unanswered takes part in no round until it has served a trial.
    fn may_hang(&self, route: &RouteHandle) -> bool {
        let timed_out_at = route.verification_state().probe_wait.timed_out_at;
        timed_out_at
            .is_some_and(|at| !(self.fleet.registry().learner).passes_trial_since(at, route.id()))
    }

    fn is_up(&self, route: &RouteHandle) -> bool {
        let is_ejected = self.fleet.registry().learner.is_ejected(route.id());
        !route.remote.is_down() && !is_ejected
    }

    fn save_probes(&self, model: &ModelHandle) {
        for route in &model.routes {
            let is_unsaved = std::mem::take(&mut route.verification_state().probes.is_unsaved);
            if is_unsaved && evidence::save_probes(&mut lock(&self.store), route).is_err() {
                route.verification_state().probes.is_unsaved = true;
            }
        }
    }

    fn reconcile(&self, models: &[Arc<ModelHandle>]) {
        let routes = models.iter().flat_map(|model| &model.routes);
        // An error is ignored here, since the ledger reports a database that is down.
        let updated = stored::reconcile(&mut lock(&self.store), routes).unwrap_or_default();
        for handle in updated {
            self.fleet.refresh(handle.id());
            let (model, route) = handle.names();
            let report = handle.profile().verification().report();
            let (verdict, reason) = (report.verdict.as_str(), report.reason);
            info!(model, route, verdict, reason, "verified elsewhere");
        }
    }
}

impl RoundSchedule {
    fn request_regular_round(&mut self, model: &ModelHandle, now: Instant) {
        let reference = model.reference().map(|route| route.id());
        let basis = Some((reference, model.config.tokenizer.clone(), model.verify));
        let is_time = self.regular_at.is_some_and(|at| at <= now);
        if is_time || self.basis != basis {
            self.basis = basis;
            self.regular_at = Some(now + model.verify.pause(fastrand::f64()));
            // A route that has nothing to be compared with gets its first round in due time.
            let routes = model.routes.iter();
            for route in routes.filter(|it| is_time || it.verification(|it| it.is_comparable())) {
                route.verification_state().request_round(now);
            }
        }
    }

    fn is_gathering(&mut self, model: &ModelHandle, now: Instant) -> bool {
        let is_probing = |route: &Arc<RouteHandle>| route.verification_state().probes.is_running;
        let since = self.probing_since.unwrap_or(now);
        self.probing_since = model.routes.iter().any(is_probing).then_some(since);
        self.probing_since.is_some() && now < since + GATHERING_MAX
    }
}
