//! The control thread: it ticks the learner and obeys signals. Slow work goes to other threads.

use std::io;
use std::process::Child;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;
use tracing::{error, info};

use super::gateway::{self, Gateway};
use super::log::Log;
use super::systemd;
use crate::fleet::{Launch, Plan};
use crate::routing::TICK;
use crate::store::Store;

/// An upgrade is to cut no stream, so this only ends a process that something has wedged.
const UPGRADE_DRAIN_MAX: Duration = Duration::from_secs(24 * 60 * 60);
/// After a deadline, for the replies that it cut to be charged and ended.
const DRAIN_OVERRUN_MAX: Duration = Duration::from_secs(20);
const ADMIN_DRAIN_MAX: Duration = Duration::from_secs(2);

/// Runs a gateway until a signal stops it.
pub fn serve(launch: Launch) -> Result<()> {
    let signals = Signals::new([SIGHUP, SIGUSR2])?;
    gateway::raise_descriptor_limit()?;
    let config = launch.read()?;
    let log = Log::start(config.process.log_level, config.process.log_format)?;
    // Until there is something to drain, these end the process at once.
    let gateway = Gateway::start(&launch, config, &log, || {
        signals.add_signal(SIGTERM)?;
        Ok(signals.add_signal(SIGINT)?)
    })?;
    Supervisor::new(launch, gateway).run(signals)
}

struct Supervisor {
    launch: Launch,
    gateway: Gateway,
    phase: Phase,
    /// One runs at a time. A signal that comes meanwhile waits for its end.
    job: Option<Job>,
    wants_reload: bool,
    wants_upgrade: bool,
    lost_a_shard: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    /// A successor has the sockets.
    Relieved {
        deadline: Instant,
    },
    Stopping {
        deadline: Instant,
    },
}

enum Job {
    Reload(Task<(Plan, Vec<u64>)>),
    Upgrade(Task<Child>),
}

/// Work on a thread of its own.
struct Task<T>(io::Result<JoinHandle<Result<T>>>);

impl<T: Send + 'static> Task<T> {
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
            phase: Phase::Serving,
            job: None,
            wants_reload: false,
            wants_upgrade: false,
            lost_a_shard: false,
        }
    }

    fn run(mut self, mut signals: Signals) -> Result<()> {
        while !self.is_over() {
            self.gateway.fleet.tick(Instant::now());
            thread::sleep(TICK);
            signals.pending().for_each(|signal| self.obey(signal));
            if self.phase == Phase::Serving && self.gateway.has_lost_a_shard() {
                error!("a shard has ended unbidden");
                self.lost_a_shard = true;
                self.obey(SIGTERM);
            }
            match self.job.take() {
                Some(Job::Reload(task)) if task.is_finished() => self.end_reload(task.result()),
                Some(Job::Upgrade(task)) if task.is_finished() => self.end_upgrade(task.result()),
                None if self.phase == Phase::Serving => self.job = self.next_job(),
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
            Phase::Serving => return false,
            Phase::Relieved { deadline } => (deadline, gateway.is_admin_drained()),
            Phase::Stopping { deadline } => (deadline, !self.is_upgrading()),
        };
        (is_drained && gateway.is_public_drained()) || Instant::now() > deadline + DRAIN_OVERRUN_MAX
    }

    fn is_upgrading(&self) -> bool {
        matches!(self.job, Some(Job::Upgrade(_)))
    }

    fn obey(&mut self, signal: i32) {
        let drain = self.gateway.fleet.plan().config.drain;
        match (signal, self.phase) {
            (SIGHUP, _) => self.wants_reload = true,
            (SIGUSR2, _) => self.wants_upgrade = !self.is_upgrading(),
            (SIGINT, Phase::Stopping { .. }) => self.stop(Duration::ZERO),
            (_, Phase::Stopping { .. }) => {}
            (_, Phase::Relieved { .. }) => self.stop(drain),
            (_, Phase::Serving) => {
                self.gateway.pages.fail_readiness();
                systemd::stopping();
                self.stop(drain);
            }
        }
    }

    fn stop(&mut self, drain: Duration) {
        let deadline = Instant::now() + drain;
        self.phase = Phase::Stopping { deadline };
        self.gateway.drain_public(deadline);
        info!(
            drain_seconds = drain.as_secs(),
            "stopping when the open streams end; Ctrl-C ends them now"
        );
    }

    fn next_job(&mut self) -> Option<Job> {
        if std::mem::take(&mut self.wants_reload) {
            let (launch, previous) = (self.launch.clone(), self.gateway.fleet.plan());
            let database = self.gateway.database.clone();
            return Some(Job::Reload(Task::start(move || {
                let plan = Plan::prepare(launch.discover(launch.read()?)?, Some(&previous))?;
                let mut store = Store::open(&database)?;
                let added = gateway::join_times(&mut store, &plan)?;
                crate::fleet::verification::reconcile(&mut store, &plan)?;
                plan.introduce();
                Ok((plan, added))
            })));
        }
        std::mem::take(&mut self.wants_upgrade).then(|| {
            let bequest = self.gateway.bequest();
            Job::Upgrade(Task::start(|| bequest?.start_successor()))
        })
    }

    fn end_reload(&self, prepared: Result<(Plan, Vec<u64>)>) {
        match prepared {
            Ok((plan, added)) => {
                let (models, routes) = (added.len(), plan.members().count());
                self.gateway.adopt(plan, &added);
                info!(models, routes, "reloaded");
            }
            Err(error) => error!(reason = format!("{error:#}"), "reload failed"),
        }
    }

    fn end_upgrade(&mut self, successor: Result<Child>) {
        match successor {
            Ok(successor) if self.phase == Phase::Serving => {
                let deadline = Instant::now() + UPGRADE_DRAIN_MAX;
                self.phase = Phase::Relieved { deadline };
                self.gateway.drain_public(deadline);
                self.gateway.drain_admin(deadline);
                info!(successor = successor.id(), "handed over");
            }
            // The order to stop came during the upgrade, and was meant for the whole service.
            Ok(successor) => {
                kill_process(Pid::from_child(&successor), Signal::TERM).ok();
            }
            Err(error) => error!(reason = format!("{error:#}"), "upgrade failed"),
        }
    }
}
