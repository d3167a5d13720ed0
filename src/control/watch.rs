//! Keeps an eye on one route: its address, health, load and abilities.
//!
//! Each route has a thread that mostly sleeps, so that one that hangs delays no other.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::fleet::Fleet;
use super::link::Link;
use super::plan::Member;
use super::upstream::Miss;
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

/// The thread ends when a reload removes or replaces the route.
pub fn start(fleet: &Arc<Fleet>, member: Member<'_>) {
    let now = Instant::now();
    let watcher = Watcher {
        fleet: fleet.clone(),
        link: member.link.clone(),
        resolve_at: now,
        health_at: now,
        metrics_at: now,
        study: Study::due(now),
    };
    let named = thread::Builder::new().name("keln-watch".into());
    if let Err(error) = named.spawn(|| watcher.run()) {
        warn!(route = member.route.name, %error, "cannot start a thread to watch the route");
    }
}

struct Watcher {
    fleet: Arc<Fleet>,
    link: Arc<Link>,
    resolve_at: Instant,
    health_at: Instant,
    metrics_at: Instant,
    study: Study,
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

impl Watcher {
    fn run(mut self) {
        while let Some(pause) = self.round() {
            // Routes that joined together should not stay in step.
            thread::sleep(pause.mul_f32(1.0 - fastrand::f32() / 8.0));
        }
    }

    /// Returns the time until the next round.
    fn round(&mut self) -> Option<Duration> {
        let plan = self.fleet.plan();
        let member = plan.member(&self.link)?;
        let (now, dialect) = (Instant::now(), member.profile().target().dialect);
        if now >= self.resolve_at {
            self.resolve_at = now + DNS_INTERVAL;
            if let Err(error) = self.link.upstream.endpoint.resolve() {
                debug!(route = &*self.link.route, %error, "cannot look up the route's host");
            }
        }
        let was_up = self.link.knowledge().outage.is_none();
        let has_load = was_up && self.read_load(&dialect);
        let has_health_page = dialect.health_path.is_some();
        if !was_up || now >= self.health_at || (has_health_page && !has_load) {
            self.health_at = now + HEALTH_INTERVAL_MAX;
            if !self.check_health(&dialect) {
                // It may have moved.
                self.resolve_at = now;
                return Some(POLL_BUSY);
            }
        }
        if !member.route.drain {
            self.advance_study();
        }
        let learner = &mut self.fleet.state().learner;
        let is_idle = learner.in_flight(&self.link.model, &self.link.route) == 0;
        Some(if is_idle { POLL_IDLE } else { POLL_BUSY })
    }

    fn check_health(&mut self, dialect: &Dialect) -> bool {
        let (model, route) = (&*self.link.model, &*self.link.route);
        let outage = check_health(&self.link, dialect).err();
        let former = std::mem::replace(&mut self.link.knowledge().outage, outage.clone());
        let learner = &mut self.fleet.state().learner;
        match &outage {
            None => learner.observe_alive(Instant::now(), model, route),
            // A busy engine may be slow to answer.
            Some(Miss::Slow) => {}
            Some(_) => learner.observe_unreachable(model, route),
        }
        match (former, &outage) {
            (None, Some(miss)) => {
                let url = &self.link.upstream.url;
                warn!(model, route, %url, reason = miss.to_string(), "health check failed");
            }
            (Some(miss), None) => {
                info!(model, route, "the route answers again");
                // It has been restarted, perhaps with other flags or as another engine.
                if miss != Miss::Slow {
                    self.link.knowledge().is_stale = true;
                    self.metrics_at = Instant::now();
                    if !matches!(self.study, Study::Running { .. }) {
                        self.study = Study::due(Instant::now());
                    }
                }
            }
            _ => {}
        }
        outage.is_none()
    }

    fn read_load(&mut self, dialect: &Dialect) -> bool {
        if Instant::now() < self.metrics_at {
            return false;
        }
        match read_load(&self.link, dialect) {
            Ok(Some(load)) => {
                let (now, Link { model, route, .. }) = (Instant::now(), &*self.link);
                let learner = &mut self.fleet.state().learner;
                learner.observe_load(now, model, route, load);
                learner.observe_alive(now, model, route);
                return true;
            }
            Ok(None) => self.metrics_at = Instant::now() + METRICS_RETRY,
            Err(_) => {}
        }
        false
    }

    fn advance_study(&mut self) {
        let now = Instant::now();
        self.study = match std::mem::replace(&mut self.study, Study::Done) {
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
pub fn check_health(link: &Link, dialect: &Dialect) -> Result<(), Miss> {
    let page = dialect
        .health_path
        .map_or(Path::Base("/models"), Path::Root);
    match link.upstream.get(page, HEALTH_WAIT_MAX) {
        Err(miss) if !miss.is_absent_page() => Err(miss),
        _ => Ok(()),
    }
}

/// `None` if the engine has no metrics, or was started without them.
pub fn read_load(link: &Link, dialect: &Dialect) -> Result<Option<routing::Load>, Miss> {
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
    let known = link.knowledge().clone();
    if (known.server.is_none() || known.is_stale)
        && let Err(miss) = link.survey(member.route)
    {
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
