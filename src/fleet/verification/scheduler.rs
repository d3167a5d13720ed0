//! The thread that starts verification rounds in a serving gateway.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::info;

use super::live::LiveRound;
use super::{round, stored};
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
    /// Only a model that has a reference or a tokenizer has a schedule.
    schedules: HashMap<String, RoundSchedule>,
}

#[derive(Default)]
struct RoundSchedule {
    /// The reference, tokenizer and settings under which `regular_at` was set.
    basis: Option<(Option<RouteId>, Option<TokenizerSource>, VerifySettings)>,
    regular_at: Option<Instant>,
    /// A model has a thread for its round, so that a route that hangs delays no other model.
    round: Option<JoinHandle<()>>,
}

impl Scheduler {
    fn tick(&mut self) {
        let models = self.fleet.models();
        let mut former = std::mem::take(&mut self.schedules);
        for model in models.iter().filter(|model| model.config.is_verifiable()) {
            let mut schedule = former.remove(&model.config.id).unwrap_or_default();
            self.advance(model, &mut schedule);
            self.schedules.insert(model.config.id.clone(), schedule);
        }
        if !self.schedules.is_empty() && Instant::now() >= self.reconcile_at {
            self.reconcile(&models);
            self.reconcile_at = Instant::now() + RECONCILE_INTERVAL;
        }
    }

    fn advance(&self, model: &Arc<ModelHandle>, schedule: &mut RoundSchedule) {
        let is_running = schedule.round.as_ref().is_some_and(|it| !it.is_finished());
        if is_running || self.is_retired.load(Ordering::Relaxed) {
            return;
        }
        let (now, settings) = (Instant::now(), model.verify);
        let reference = model.reference().map(|route| route.id());
        let basis = Some((reference, model.config.tokenizer.clone(), settings));
        let is_regular = schedule.basis != basis || schedule.regular_at <= Some(now);
        if is_regular {
            schedule.basis = basis;
            schedule.regular_at = Some(now + settings.pause(fastrand::f64()));
        }
        for route in &model.routes {
            let invalid = (self.fleet.registry().learner).take_invalid_outputs(route.id());
            let mut state = route.verification_state();
            state.saw_invalid_output |= invalid > 0;
            if is_regular {
                state.request_round(now);
            }
        }

        let due = take_due_routes(model, now);
        schedule.round = None;
        if due.is_empty() {
            return;
        }
        let hooks = LiveRound::new(&self.fleet, &self.store, settings);
        let model = model.clone();
        let run = move || round::run(&model, |route| due.contains(&route.id()), &hooks);
        // If the thread cannot start, the next regular round makes up for it.
        let named = thread::Builder::new().name("keln-round".into());
        schedule.round = named.spawn(run).ok();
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

fn take_due_routes(model: &ModelHandle, now: Instant) -> HashSet<RouteId> {
    let reference = model.reference();
    let is_reference_ready = reference.is_none_or(|route| is_ready(route));
    let budget = reference.map(|route| route.verification_state().budget);
    let ready = model.routes.iter().filter(|route| is_ready(route));
    let due = ready.filter(|route| {
        let mut state = route.verification_state();
        if !is_reference_ready && state.due_at.is_some_and(|at| at <= now) {
            state.obstacle = Some("the reference is not ready".into());
        }
        is_reference_ready && state.begin_round(now, budget.unwrap_or_default(), &model.verify)
    });
    due.map(|route| route.id()).collect()
}

fn is_ready(route: &RouteHandle) -> bool {
    let is_probed = route.remote.discovered().findings.is_some();
    route.config.probe && !route.config.drain && is_probed && !route.remote.is_down()
}
