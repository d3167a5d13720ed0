//! The control thread: it ticks the learner and handles signals. Slow work goes to other threads.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;
use tracing::{error, info};

use super::gateway::{self, Gateway};
use super::handover::{self, Successor};
use super::log::Log;
use super::systemd;
use crate::config::{Config, StopTimes};
use crate::fleet::{self, Launch, LoadedConfig};
use crate::routing::TICK;
use crate::store::Store;

/// An upgrade must cut no stream, so this bound only ends a process that is stuck.
const UPGRADE_DRAIN_MAX: Duration = Duration::from_secs(24 * 60 * 60);
/// After a drain's deadline, the replies that it cut get this long to be charged and ended.
const DRAIN_OVERRUN_MAX: Duration = Duration::from_secs(20);
const ADMIN_DRAIN_MAX: Duration = Duration::from_secs(2);

/// Runs a gateway until a signal stops it.
pub fn serve(launch: Launch) -> Result<()> {
    if handover::leave_to_systemd()? {
        return Ok(());
    }
    let signals = Signals::new([SIGHUP, SIGUSR2])?;
    gateway::raise_descriptor_limit()?;
    let config = launch.read()?;
    let log = Log::start(config.process.log_level, config.process.log_format)?;
    // Until there is something to drain, these two signals end the process at once.
    let gateway = Gateway::start(&launch, config, &log, || {
        signals.add_signal(SIGTERM)?;
        Ok(signals.add_signal(SIGINT)?)
    })?;
    Supervisor::new(launch, gateway).run(signals)
}

struct Supervisor {
    launch: Launch,
    gateway: Gateway,
    phase: ProcessPhase,
    /// One job runs at a time. A signal that comes meanwhile waits for its end.
    job: Option<Job>,
    wants_reload: bool,
    wants_upgrade: bool,
    lost_a_shard: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ProcessPhase {
    Serving,
    /// A successor has the sockets.
    HandedOver {
        deadline: Instant,
    },
    /// Readiness fails, but the port stays open until balancers have noticed.
    Unready {
        closes_at: Instant,
        deadline: Instant,
    },
    Stopping {
        deadline: Instant,
    },
}

enum Job {
    Reload(Background<(Config, LoadedConfig)>),
    Upgrade(Background<Successor>),
}

/// Work on a thread of its own.
struct Background<T>(io::Result<JoinHandle<Result<T>>>);

impl<T: Send + 'static> Background<T> {
    fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(thread::Builder::new().name("keln-job".into()).spawn(work))
    }

    fn is_finished(&self) -> bool {
        self.0.as_ref().map_or(true, JoinHandle::is_finished)
    }

    fn result(self) -> Result<T> {
        self.0?.join().map_err(|_| anyhow!("it panicked"))?
    }
}

impl Supervisor {
    fn new(launch: Launch, gateway: Gateway) -> Self {
        Self {
            launch,
            gateway,
            phase: ProcessPhase::Serving,
            job: None,
            wants_reload: false,
            wants_upgrade: false,
            lost_a_shard: false,
        }
    }

    fn run(mut self, mut signals: Signals) -> Result<()> {
        while !self.is_over() {
            fleet::tick(&self.gateway.fleet, Instant::now());
            thread::sleep(TICK);
            signals
                .pending()
                .for_each(|signal| self.handle_signal(signal));
            if self.phase == ProcessPhase::Serving && self.gateway.has_lost_a_shard() {
                error!("a shard has ended unexpectedly");
                self.lost_a_shard = true;
                self.handle_signal(SIGINT);
            }
            if let ProcessPhase::Unready {
                closes_at,
                deadline,
            } = self.phase
                && Instant::now() >= closes_at
            {
                self.stop(deadline);
            }
            match self.job.take() {
                Some(Job::Reload(task)) if task.is_finished() => self.end_reload(task.result()),
                Some(Job::Upgrade(task)) if task.is_finished() => self.end_upgrade(task.result()),
                None if self.phase == ProcessPhase::Serving => self.job = self.next_job(),
                running => self.job = running,
            }
        }
        self.gateway.close_ledger()?;
        let deadline = Instant::now() + ADMIN_DRAIN_MAX;
        self.gateway.drain_admin(deadline);
        while !self.gateway.is_admin_drained() && Instant::now() < deadline {
            thread::sleep(TICK / 10);
        }
        info!("stopped");
        ensure!(!self.lost_a_shard, "a shard failed; start keln again");
        Ok(())
    }

    fn is_over(&self) -> bool {
        let gateway = &self.gateway;
        let (deadline, is_drained) = match self.phase {
            ProcessPhase::Serving | ProcessPhase::Unready { .. } => return false,
            ProcessPhase::HandedOver { deadline } => (deadline, gateway.is_admin_drained()),
            ProcessPhase::Stopping { deadline } => (deadline, !self.is_upgrading()),
        };
        (is_drained && gateway.is_public_drained()) || Instant::now() > deadline + DRAIN_OVERRUN_MAX
    }

    fn is_upgrading(&self) -> bool {
        matches!(self.job, Some(Job::Upgrade(_)))
    }

    fn handle_signal(&mut self, signal: i32) {
        let (now, StopTimes { close_delay, drain }) = (Instant::now(), self.gateway.stop_times);
        match (signal, self.phase) {
            (SIGHUP, _) => self.wants_reload = true,
            (SIGUSR2, _) => self.wants_upgrade = !self.is_upgrading(),
            (SIGINT, ProcessPhase::Unready { deadline, .. }) => self.stop(deadline),
            (SIGINT, ProcessPhase::Stopping { .. }) => self.stop(now),
            (_, ProcessPhase::Unready { .. } | ProcessPhase::Stopping { .. }) => {}
            (_, ProcessPhase::HandedOver { .. }) => self.stop(now + drain),
            (_, ProcessPhase::Serving) => {
                self.gateway.pages.fail_readiness();
                systemd::stopping();
                match close_delay.min(drain) {
                    delay if signal == SIGINT || delay.is_zero() => self.stop(now + drain),
                    delay => {
                        let (closes_at, deadline) = (now + delay, now + drain);
                        self.phase = ProcessPhase::Unready {
                            closes_at,
                            deadline,
                        };
                        let close_delay_seconds = delay.as_secs();
                        info!(
                            close_delay_seconds,
                            "stopping; the port stays open for a moment"
                        );
                    }
                }
            }
        }
    }

    fn stop(&mut self, deadline: Instant) {
        self.phase = ProcessPhase::Stopping { deadline };
        self.gateway.drain_public(deadline);
        let left = deadline.saturating_duration_since(Instant::now());
        info!(
            drain_seconds = left.as_secs_f64().round() as u64,
            "stopping when the open streams end; Ctrl-C ends them now"
        );
    }

    fn next_job(&mut self) -> Option<Job> {
        if std::mem::take(&mut self.wants_reload) {
            let (launch, fleet) = (self.launch.clone(), self.gateway.fleet.clone());
            let database = self.gateway.database.clone();
            return Some(Job::Reload(Background::start(move || {
                let config = launch.discover(launch.read()?)?;
                let mut loaded = LoadedConfig::load(&config, Some(&fleet))?;
                loaded.require_members()?;
                gateway::prepare_to_serve(&mut loaded, &mut Store::open(&database)?)?;
                Ok((config, loaded))
            })));
        }
        std::mem::take(&mut self.wants_upgrade).then(|| {
            let (handover, fleet) = (self.gateway.handover(), self.gateway.fleet.clone());
            Job::Upgrade(Background::start(move || {
                let handover = handover?.with_prefixes(&fleet.warm_prefixes())?;
                handover.start_successor()
            }))
        })
    }

    fn end_reload(&mut self, prepared: Result<(Config, LoadedConfig)>) {
        self.gateway.pages.note_reload(prepared.is_ok());
        match prepared {
            Ok((config, loaded)) => {
                let (models, routes) = (config.models.len(), loaded.route_count());
                self.gateway.reload(&config, loaded);
                info!(models, routes, "reloaded");
            }
            Err(error) => error!(reason = format!("{error:#}"), "reload failed"),
        }
    }

    fn end_upgrade(&mut self, successor: Result<Successor>) {
        match successor {
            Ok(_) if self.phase == ProcessPhase::Serving => {
                let deadline = Instant::now() + UPGRADE_DRAIN_MAX;
                self.phase = ProcessPhase::HandedOver { deadline };
                self.gateway.drain_public(deadline);
                self.gateway.drain_admin(deadline);
                info!("handed over");
            }
            // The order to stop came during the upgrade, and was meant for the whole service.
            Ok(successor) => successor.signal(Signal::TERM),
            Err(error) => error!(reason = format!("{error:#}"), "upgrade failed"),
        }
    }
}
