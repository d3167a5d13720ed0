//! Keeps an eye on the routes: their addresses, health, load and abilities.
//!
//! Each round of each route runs on a short-lived thread, so that a route that hangs delays no
//! other. A lasting thread for every route would cost far more memory, and slow every snapshot.

use std::sync::{Arc, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::link::Link;
use super::lock;
use super::plan::{Member, Plan};
use super::registry::Fleet;
use super::upstream::PollError;
use crate::config::ability_names;
use crate::engine::detect::Path;
use crate::engine::{self, Dialect};
use crate::routing;

/// While the route is down, or has requests of ours.
const POLL_BUSY: Duration = Duration::from_secs(1);
/// Still often enough for its load to count as fresh.
const POLL_IDLE: Duration = Duration::from_millis(2500);
/// While metrics show life, or where the model list has to stand in for a health page.
const HEALTH_INTERVAL_MAX: Duration = Duration::from_secs(15);
const METRICS_RETRY: Duration = Duration::from_secs(60);
const DNS_INTERVAL: Duration = Duration::from_secs(30);
const HEALTH_WAIT_MAX: Duration = Duration::from_secs(10);
const METRICS_WAIT_MAX: Duration = Duration::from_secs(3);
const STUDY_BACK_OFF_MAX: Duration = Duration::from_secs(300);
/// Spreads out the routes that join together, and so bounds the threads that start at once.
const ROUNDS_PER_TICK_MAX: usize = 32;

/// When each of a route's chores is next due. It is locked for as long as a round runs.
pub struct Schedule {
    round_at: Instant,
    resolve_at: Instant,
    health_at: Instant,
    metrics_at: Instant,
    study: Study,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self {
            round_at: now,
            resolve_at: now,
            health_at: now,
            metrics_at: now,
            study: Study::due(now),
        }
    }
}

pub fn start_due_rounds(fleet: &Arc<Fleet>, plan: &Arc<Plan>, now: Instant) {
    let due = plan.members().filter_map(|Member { link, .. }| {
        let schedule = match link.schedule.try_lock() {
            Ok(schedule) => schedule,
            Err(TryLockError::Poisoned(after_panic)) => after_panic.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        (schedule.round_at <= now).then_some((schedule, link))
    });
    let mut due: Vec<_> = due.collect();
    due.sort_by_key(|(schedule, _)| schedule.round_at);
    for (mut schedule, link) in due.into_iter().take(ROUNDS_PER_TICK_MAX) {
        // This stands if the thread cannot start, or panics.
        schedule.round_at = now + POLL_IDLE;
        drop(schedule);
        let (fleet, plan, link) = (fleet.clone(), plan.clone(), link.clone());
        let named = thread::Builder::new().name("keln-watch".into());
        named.spawn(move || run_round(&fleet, &plan, &link)).ok();
    }
}

fn run_round(fleet: &Arc<Fleet>, plan: &Plan, link: &Arc<Link>) {
    let Some(member) = plan.member(link) else {
        return;
    };
    let schedule = &mut *lock(&link.schedule);
    let mut round = Round {
        fleet,
        link,
        schedule,
    };
    let pause = round.run(member);
    // Routes that joined together should not stay in step.
    schedule.round_at = Instant::now() + pause.mul_f32(1.0 - fastrand::f32() / 8.0);
}

struct Round<'a> {
    fleet: &'a Arc<Fleet>,
    link: &'a Arc<Link>,
    schedule: &'a mut Schedule,
}

/// Finding out what the route is and can do. It has its own thread, since polls must go on.
enum Study {
    Due {
        at: Instant,
        back_off: Duration,
    },
    Running {
        succeeded: JoinHandle<bool>,
        back_off: Duration,
    },
    Done,
}

impl Study {
    fn due(at: Instant) -> Self {
        let back_off = POLL_BUSY;
        Self::Due { at, back_off }
    }
}

impl Round<'_> {
    /// Returns the time until the next round.
    fn run(&mut self, member: Member<'_>) -> Duration {
        let (now, dialect) = (Instant::now(), member.profile().target().dialect);
        if now >= self.schedule.resolve_at {
            self.schedule.resolve_at = now + DNS_INTERVAL;
            if let Err(error) = self.link.upstream.endpoint.resolve() {
                debug!(route = &*self.link.route, %error, "cannot look up the route's host");
            }
        }
        let was_up = self.link.knowledge().outage.is_none();
        let has_load = was_up && self.read_load(&dialect);
        let has_health_page = dialect.health_path.is_some();
        if !was_up || now >= self.schedule.health_at || (has_health_page && !has_load) {
            self.schedule.health_at = now + HEALTH_INTERVAL_MAX;
            if !self.check_health(&dialect) {
                // It may have moved.
                self.schedule.resolve_at = now;
                return POLL_BUSY;
            }
        }
        if !member.route.drain {
            self.advance_study();
        }
        let learner = &mut self.fleet.state().learner;
        let is_idle = learner.in_flight(self.link.id()) == 0;
        if is_idle { POLL_IDLE } else { POLL_BUSY }
    }

    fn check_health(&mut self, dialect: &Dialect) -> bool {
        let (model, route) = (&*self.link.model, &*self.link.route);
        let outage = check_health(self.link, dialect).err();
        let former = std::mem::replace(&mut self.link.knowledge().outage, outage.clone());
        let learner = &mut self.fleet.state().learner;
        match &outage {
            None => learner.observe_alive(Instant::now(), self.link.id()),
            // A busy engine may be slow to answer.
            Some(miss @ PollError::Slow) => learner.observe_slow(self.link.id(), miss.to_string()),
            Some(miss) => learner.observe_unreachable(self.link.id(), miss.to_string()),
        }
        match (former, &outage) {
            (None, Some(miss)) => {
                let url = &self.link.upstream.url;
                warn!(model, route, %url, reason = miss.to_string(), "health check failed");
            }
            (Some(miss), None) => {
                info!(model, route, "the route answers again");
                // It has been restarted, perhaps with other flags or as another engine.
                if miss != PollError::Slow {
                    self.link.knowledge().is_stale = true;
                    self.schedule.metrics_at = Instant::now();
                    if !matches!(self.schedule.study, Study::Running { .. }) {
                        self.schedule.study = Study::due(Instant::now());
                    }
                }
            }
            _ => {}
        }
        outage.is_none()
    }

    fn read_load(&mut self, dialect: &Dialect) -> bool {
        if Instant::now() < self.schedule.metrics_at {
            return false;
        }
        match read_load(self.link, dialect) {
            Ok(Some(load)) => {
                let (now, route) = (Instant::now(), self.link.id());
                let learner = &mut self.fleet.state().learner;
                learner.observe_load(now, route, load);
                learner.observe_alive(now, route);
                return true;
            }
            Ok(None) => self.schedule.metrics_at = Instant::now() + METRICS_RETRY,
            Err(_) => {}
        }
        false
    }

    fn advance_study(&mut self) {
        let now = Instant::now();
        self.schedule.study = match std::mem::replace(&mut self.schedule.study, Study::Done) {
            Study::Due { at, back_off } if now >= at => {
                let (fleet, link) = (self.fleet.clone(), self.link.clone());
                let named = thread::Builder::new().name("keln-probe".into());
                match named.spawn(move || study(&fleet, &link)) {
                    Ok(succeeded) => Study::Running {
                        succeeded,
                        back_off,
                    },
                    Err(_) => Study::Due { at, back_off },
                }
            }
            Study::Running {
                succeeded,
                back_off,
            } if succeeded.is_finished() => match succeeded.join() {
                Ok(true) if !self.link.knowledge().is_stale => Study::Done,
                _ => Study::Due {
                    at: now + back_off,
                    back_off: STUDY_BACK_OFF_MAX.min(back_off * 2),
                },
            },
            unchanged => unchanged,
        };
    }
}

/// Any answer but a server error shows life: a proxy may well hide the health page.
pub fn check_health(link: &Link, dialect: &Dialect) -> Result<(), PollError> {
    let page = dialect
        .health_path
        .map_or(Path::Base("/models"), Path::Root);
    match link.upstream.get(page, HEALTH_WAIT_MAX) {
        Err(miss) if !miss.is_absent_page() => Err(miss),
        _ => Ok(()),
    }
}

/// `None` if the engine has no metrics, or was started without them.
pub fn read_load(link: &Link, dialect: &Dialect) -> Result<Option<routing::Load>, PollError> {
    let Some(path) = dialect.metrics_path else {
        return Ok(None);
    };
    let page = match link.upstream.get(Path::Root(path), METRICS_WAIT_MAX) {
        Err(miss) if miss.is_absent_page() => return Ok(None),
        page => page?,
    };
    let load = engine::Load::parse(dialect, &String::from_utf8_lossy(&page));
    Ok((load != engine::Load::default()).then_some(routing::Load {
        waiting: load.waiting,
        running: load.running,
        kv_usage: load.kv_usage,
    }))
}

fn study(fleet: &Fleet, link: &Arc<Link>) -> bool {
    let plan = fleet.plan();
    let Some(member) = plan.member(link) else {
        return true;
    };
    let (model, route) = (&*link.model, &*link.route);
    let needs_survey = link.knowledge().needs_survey();
    if needs_survey && let Err(miss) = link.survey(member.route) {
        let reason = miss.to_string();
        warn!(model, route, reason, "cannot read the route's model list");
        return false;
    }
    fleet.refresh(link);
    if member.route.probe {
        if let Err(fault) = member.probe() {
            warn!(model, route, reason = fault.to_string(), "probes failed");
            return false;
        }
        fleet.refresh(link);
        // It is new, or has been restarted and may hold other weights.
        link.knowledge().dossier.call_for_a_round(Instant::now());
    }
    let profile = member.profile();
    info!(
        model,
        route,
        engine = profile.engine().map(engine::Engine::as_str),
        context_length = profile.context_length(),
        abilities = ability_names(profile.spec().capability.abilities).join(","),
        "route ready"
    );
    true
}
