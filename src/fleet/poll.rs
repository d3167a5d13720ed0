//! Polls the routes for their addresses, health and load, probes them, and runs trial requests.
//!
//! Each poll of each route runs on a short-lived thread, so that a route that hangs delays no
//! other. A lasting thread for every route would cost far more memory, and slow every snapshot.

use std::sync::{Arc, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::handle::RouteHandle;
use super::lock;
use super::registry::Fleet;
use super::schedule::{PollSchedule, ProbeRun, Probing};
use super::upstream::PollError;
use super::{membership, presence, trial};
use crate::canonical::ModelKind;
use crate::config::ability_names;
use crate::engine::{Dialect, Engine};

/// A route is polled this often while it is down, or has requests of ours.
const POLL_BUSY: Duration = Duration::from_secs(1);
/// An idle route is polled just often enough for its load to count as fresh.
const POLL_IDLE: Duration = Duration::from_millis(2500);
/// Health is checked only this often while an idle engine's metrics show life, or if it has no
/// health page.
const HEALTH_INTERVAL_MAX: Duration = Duration::from_secs(15);
const METRICS_RETRY: Duration = Duration::from_secs(60);
const LISTING_INTERVAL: Duration = Duration::from_secs(5);
const DNS_INTERVAL: Duration = Duration::from_secs(30);
/// This spreads out the routes that join together, and so bounds the threads that start at once.
const POLLS_PER_TICK_MAX: usize = 32;

/// Ticks the learner, and starts the polls, trials and readings of members that are due. Call it
/// every `routing::TICK`.
pub fn tick(fleet: &Arc<Fleet>, now: Instant) {
    let routes: Vec<_> = fleet.registry().routes().cloned().collect();
    start_due_polls(fleet, &routes, now);
    membership::start_due_readings(fleet, now);
    for route in routes
        .iter()
        .filter(|it| it.model.kind == ModelKind::Embedding)
    {
        route.remote.discovered().fingerprint.make_canary_due();
    }
    let mut registry = fleet.registry();
    registry.learner.tick(now);
    registry.tidy();
    for route in registry.learner.trials_due(now) {
        let fleet = fleet.clone();
        // If the thread cannot start, the learner asks for the trial again later.
        let named = thread::Builder::new().name("keln-trial".into());
        named.spawn(move || trial::run(&fleet, route)).ok();
    }
}

fn start_due_polls(fleet: &Arc<Fleet>, routes: &[Arc<RouteHandle>], now: Instant) {
    let due = routes.iter().filter_map(|route| {
        let schedule = match route.remote.schedule.try_lock() {
            Ok(schedule) => schedule,
            Err(TryLockError::Poisoned(after_panic)) => after_panic.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        (schedule.poll_at <= now).then_some((schedule, route))
    });
    let mut due: Vec<_> = due.collect();
    due.sort_by_key(|(schedule, _)| schedule.poll_at);
    for (mut schedule, route) in due.into_iter().take(POLLS_PER_TICK_MAX) {
        // The poll sets a better time, unless its thread cannot start or panics.
        schedule.poll_at = now + POLL_IDLE;
        drop(schedule);
        let (fleet, route) = (fleet.clone(), route.clone());
        let named = thread::Builder::new().name("keln-poll".into());
        named.spawn(move || run_poll(&fleet, &route)).ok();
    }
}

fn run_poll(fleet: &Arc<Fleet>, route: &RouteHandle) {
    let schedule = &mut *lock(&route.remote.schedule);
    let mut poll = RoutePoll {
        fleet,
        route,
        schedule,
    };
    let pause = poll.run();
    // The jitter keeps routes that joined together from staying in step.
    schedule.poll_at = Instant::now() + pause.mul_f32(1.0 - fastrand::f32() / 8.0);
}

struct RoutePoll<'a> {
    fleet: &'a Arc<Fleet>,
    route: &'a RouteHandle,
    schedule: &'a mut PollSchedule,
}

impl RoutePoll<'_> {
    /// Returns the time until the next poll.
    fn run(&mut self) -> Duration {
        let (now, dialect) = (Instant::now(), self.route.profile().target().dialect);
        if now >= self.schedule.resolve_at {
            self.schedule.resolve_at = now + DNS_INTERVAL;
            match self.route.remote.resolve() {
                Ok(true) => self.fleet.refresh(self.route.id()),
                Ok(false) => {}
                Err(error) => {
                    debug!(route = self.route.config.name, %error, "cannot look up the route's host")
                }
            }
        }
        let was_up = self.route.remote.discovered().outage.is_none();
        let has_load = was_up && self.read_load(&dialect);
        let has_health_page = dialect.health_path.is_some();
        let is_in_use = (self.fleet.registry().learner).is_in_use(now, self.route.id());
        // A draining engine says so only on its health page.
        let needs_page = has_health_page && (is_in_use || !has_load);
        if !was_up || now >= self.schedule.health_at || needs_page {
            self.schedule.health_at = now + HEALTH_INTERVAL_MAX;
            if !self.check_health(&dialect) {
                // The engine may have moved to another address.
                self.schedule.resolve_at = now;
                return POLL_BUSY;
            }
        }
        if self.route.remote.follow_ollama(&self.route.config) {
            self.fleet.refresh(self.route.id());
        }
        if !self.route.config.drain {
            if now >= self.schedule.listing_at {
                self.schedule.listing_at = now + LISTING_INTERVAL;
                presence::check_listing(self.fleet, self.route);
            }
            self.advance_probing();
        }
        if is_in_use { POLL_BUSY } else { POLL_IDLE }
    }

    fn check_health(&mut self, dialect: &Dialect) -> bool {
        let (id, remote) = (self.route.id(), &self.route.remote);
        let outage = (remote.check_health(dialect).err()).or_else(|| self.missing_model());
        let former = std::mem::replace(&mut remote.discovered().outage, outage.clone());
        let is_down = |outage: &Option<PollError>| !matches!(outage, None | Some(PollError::Slow));
        if is_down(&outage) && !is_down(&former) {
            presence::note_outage(self.fleet, self.route);
        } else if is_down(&former) && !is_down(&outage) {
            presence::note_return(self.fleet, self.route);
            self.schedule.metrics_at = Instant::now();
        }
        let learner = &mut self.fleet.registry().learner;
        match &outage {
            None => learner.observe_alive(Instant::now(), id),
            Some(error @ PollError::Slow) => learner.observe_slow(id, error.to_string()),
            Some(error @ PollError::Status(503)) if dialect.health_path.is_some() => {
                learner.observe_not_ready(id, error.to_string());
            }
            Some(error) => learner.observe_unreachable(id, error.to_string()),
        }
        let (model, route) = self.route.names();
        match (former, &outage) {
            (None, Some(error)) => {
                let url = &remote.upstream.url;
                warn!(model, route, %url, reason = error.to_string(), "health check failed");
            }
            (Some(_), None) => info!(model, route, "the route answers again"),
            _ => {}
        }
        outage.is_none()
    }

    /// An Ollama that lacks the route's model is as good as down, until the model is pulled.
    fn missing_model(&self) -> Option<PollError> {
        let remote = &self.route.remote;
        let is_missing = remote.discovered().lacks_model
            && remote.detect(&self.route.config) == Err(PollError::NoModel);
        is_missing.then_some(PollError::NoModel)
    }

    fn read_load(&mut self, dialect: &Dialect) -> bool {
        if Instant::now() < self.schedule.metrics_at {
            return false;
        }
        match self.route.remote.read_load(dialect) {
            Ok(Some(load)) => {
                let (now, learner) = (Instant::now(), &mut self.fleet.registry().learner);
                learner.observe_load(now, self.route.id(), load);
                learner.observe_alive(now, self.route.id());
                return true;
            }
            Ok(None) => self.schedule.metrics_at = Instant::now() + METRICS_RETRY,
            Err(_) => {}
        }
        false
    }

    fn advance_probing(&mut self) {
        let now = Instant::now();
        let mut probing = match std::mem::replace(&mut self.schedule.probing, Probing::Done) {
            Probing::Running { run, back_off } if run.is_finished() => {
                Probing::after(run.join().unwrap_or(ProbeRun::Failed), now, back_off)
            }
            unchanged => unchanged,
        };
        if !matches!(probing, Probing::Running { .. })
            && std::mem::take(&mut self.route.verification_state().probes.is_requested)
        {
            probing = Probing::due(now);
        }
        if let Probing::Due { at, back_off } = probing
            && now >= at
        {
            let (fleet, id) = (self.fleet.clone(), self.route.id());
            let run = move || {
                let Some(route) = fleet.route(id) else {
                    return ProbeRun::Failed;
                };
                route.verification_state().probes.is_running = true;
                let run = detect_and_probe(&fleet, &route);
                route.verification_state().probes.is_running = false;
                run
            };
            if let Ok(run) = thread::Builder::new().name("keln-probe".into()).spawn(run) {
                probing = Probing::Running { run, back_off };
            }
        }
        self.schedule.probing = probing;
    }
}

fn detect_and_probe(fleet: &Fleet, handle: &RouteHandle) -> ProbeRun {
    let (model, route) = handle.names();
    let discovered = handle.remote.discovered().clone();
    handle.verification_state().probes.is_outdated |=
        discovered.is_stale || discovered.findings.is_none();
    if handle.remote.needs_detection()
        && let Err(error) = handle.remote.detect(&handle.config)
    {
        let reason = error.to_string();
        warn!(model, route, reason, "cannot read the route's model list");
        return ProbeRun::Failed;
    }
    if let Some(server) = handle.profile().discovered.server {
        presence::note_listing(handle, &server);
    }
    let has_probes = handle.config.probe && handle.model.kind == ModelKind::Chat;
    if !has_probes {
        presence::note_probed(handle);
    }
    fleet.refresh(handle.id());
    if !has_probes {
        log_ready(handle);
        return ProbeRun::Forbidden;
    }
    let findings = match handle.probe() {
        Ok(findings) => findings,
        Err(fault) => {
            warn!(model, route, reason = fault.to_string(), "probes failed");
            return ProbeRun::Failed;
        }
    };
    presence::note_probed(handle);
    fleet.refresh(handle.id());
    let is_comparable = handle.verification(|it| it.is_comparable());
    let mut state = handle.verification_state();
    state.probes.is_unsaved = true;
    // The engine is new or has been restarted, unless that has happened again meanwhile.
    if state.probes.is_outdated && !state.probes.is_requested {
        state.probes.is_outdated = false;
        if is_comparable {
            state.request_round(Instant::now());
        }
        drop(state);
        log_ready(handle);
    }
    match findings.is_conclusive() {
        _ if findings.is_disturbed => ProbeRun::Disturbed,
        true => ProbeRun::Conclusive,
        false => ProbeRun::Inconclusive,
    }
}

fn log_ready(handle: &RouteHandle) {
    let (model, route) = handle.names();
    let profile = handle.profile();
    info!(
        model,
        route,
        engine = profile.engine().map(Engine::as_str),
        context_length = profile.context_length(),
        abilities = ability_names(profile.spec().capability.abilities).join(","),
        "route ready"
    );
}
