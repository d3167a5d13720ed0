//! Starts the parts of a gateway in order, and stops them again.

use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};
use tracing::warn;

use super::handover::{HandoverSender, InheritedSockets};
use super::log::Log;
use super::sockets::Sockets;
use super::{database_lock, journal_folder, say, systemd};
use crate::admin::AdminPages;
use crate::alerts;
use crate::billing::Ledger;
use crate::config::{Config, ProcessConfig, StopTimes};
use crate::fleet::verification::{self, Verifier};
use crate::fleet::{Fleet, Launch, LoadedConfig, fingerprints};
use crate::shard::{Shard, Shared};
use crate::store::{Database, NewKey, Store, StoreError, WorkspaceSettings};
use crate::telemetry::Telemetry;

const FIRST_WORKSPACE: &str = "default";
/// After this a start fails, and whatever supervises keln tries again.
const DATABASE_WAIT_MAX: Duration = Duration::from_secs(120);
const DATABASE_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Gateway {
    pub fleet: Arc<Fleet>,
    pub pages: Arc<AdminPages>,
    pub database: Database,
    pub stop_times: StopTimes,
    /// The settings that the process started with. A reload does not change them.
    process: ProcessConfig,
    shared: Arc<Shared>,
    ledger: Ledger,
    telemetry: Telemetry,
    verifier: Verifier,
    shards: Vec<Shard>,
    /// The admin listener has its own shard, so that it answers while the others are swamped or
    /// draining.
    admin: Shard,
    /// These copies are kept to hand to a successor, until we stop accepting.
    sockets: Option<Sockets>,
    lock_file: Option<File>,
}

impl Gateway {
    /// `before_accepting` is called when the slow work is over.
    pub fn start(
        launch: &Launch,
        config: Config,
        log: &Log,
        before_accepting: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let inherited = InheritedSockets::receive().context("cannot take over the old sockets")?;
        let (process, database) = (config.process.clone(), config.database()?);
        let (collector, webhook) = (process.telemetry.collector()?, config.webhook()?);
        let config = launch.discover(config)?;
        let mut loaded = LoadedConfig::load(&config, None)?;
        // A predecessor may still know the members, and so had better go on serving.
        if inherited.predecessor.is_some() {
            loaded.require_members()?;
        }
        // This comes before the ports are opened, so that a balancer sends nothing meanwhile.
        if inherited.predecessor.is_none() && matches!(database, Database::Postgres(_)) {
            wait_for_database(&database)?;
        }
        let cpus = shard_cpus(process.shards);
        let (listen, admin_listen) = (process.listen, process.admin_listen);
        let (public, admin) = (inherited.public, inherited.admin);
        let sockets = Sockets::open(listen, admin_listen, cpus.len(), public, admin)?;
        let lock_file = match &database {
            Database::Sqlite(path) => Some(database_lock::acquire(path, inherited.lock)?),
            Database::Postgres(_) => None,
        };

        let mut store = Store::open(&database)?;
        if !launch.upstreams.is_empty() {
            create_first_key(&mut store)?;
        }
        prepare_to_serve(&mut loaded, &mut store)?;
        let (tls, fleet) = (loaded.tls.clone(), Fleet::new(store.secret()?));
        loaded.apply(&fleet);
        if let Some(prefixes) = inherited.prefixes {
            fleet.inherit(&prefixes);
        }
        let verifier = verification::start(&fleet, store).context("cannot start verification")?;
        fingerprints::start(&fleet, &database).context("cannot start verification")?;

        let record_age_max = process.telemetry.record_age_max;
        let telemetry = Telemetry::start(Store::open(&database)?, record_age_max, collector)?;
        alerts::start(&fleet, &database, webhook).context("cannot start alerts")?;

        before_accepting()?;
        let journals = journal_folder::choose(&config, &database);
        let ledger = Ledger::for_gateway(&database, journals.as_deref(), Some(fleet.clone()))?;
        let pages = Arc::new(AdminPages::new(
            &fleet,
            &database,
            &ledger,
            &telemetry,
            sockets.public[0].local_addr()?,
            log.dropped.clone(),
        ));
        let (catalog, records) = (fleet.catalog.clone(), telemetry.queue.clone());
        let shared = Shared::new(
            catalog,
            ledger.clone(),
            records,
            pages.clone(),
            process.limits,
        );
        shared.tls.store(tls);
        pages.count_from(&shared);
        let shards = cpus.iter().enumerate().map(|(index, &cpu)| {
            let listeners = sockets.share(index, cpus.len())?;
            Shard::spawn(index, cpu, listeners, None, shared.clone())
        });
        let shards = shards.collect::<Result<_, _>>();
        let shards: Vec<_> = shards.context("cannot start a shard; try fewer `shards`")?;
        let admin = Some(sockets.admin.try_clone()?);
        let admin = Shard::spawn(cpus.len(), None, Vec::new(), admin, shared.clone())?;

        announce(&sockets, &shards, shared.tls.load().is_some())?;
        systemd::ready();
        if let Some(predecessor) = inherited.predecessor {
            predecessor.signal_ready();
        }
        Ok(Self {
            fleet,
            pages,
            database,
            stop_times: config.stop_times,
            process,
            shared,
            ledger,
            telemetry,
            verifier,
            shards,
            admin,
            sockets: Some(sockets),
            lock_file,
        })
    }

    pub fn reload(&mut self, config: &Config, loaded: LoadedConfig) {
        if config.process != self.process {
            warn!(
                "changes to addresses, shards, the database, limits, telemetry, alerts and the log \
                 wait for a restart, or an upgrade with SIGUSR2"
            );
        }
        self.stop_times = config.stop_times;
        self.shared.tls.store(loaded.tls.clone());
        loaded.apply(&self.fleet);
    }

    pub fn handover(&self) -> Result<HandoverSender> {
        let sockets = self.sockets.as_ref().context("it has stopped accepting")?;
        Ok(HandoverSender::new(sockets, self.lock_file.as_ref())?)
    }

    pub fn drain_public(&mut self, deadline: Instant) {
        self.sockets = None;
        self.verifier.retire();
        self.ledger.stop_serving();
        self.shards.iter().for_each(|shard| shard.drain(deadline));
    }

    pub fn drain_admin(&self, deadline: Instant) {
        self.admin.drain(deadline);
    }

    pub fn has_lost_a_shard(&self) -> bool {
        self.admin.is_finished() || self.shards.iter().any(Shard::is_finished)
    }

    pub fn is_public_drained(&self) -> bool {
        self.shards.iter().all(Shard::is_finished)
    }

    pub fn is_admin_drained(&self) -> bool {
        self.admin.is_finished()
    }

    /// Writes the last charges, and then the last records and spans.
    pub fn close_ledger(&self) -> Result<()> {
        let closed = self.ledger.shutdown();
        self.telemetry.stop();
        closed.context("some charges could not be written")
    }
}

/// At boot, PostgreSQL may well start later than keln.
fn wait_for_database(database: &Database) -> Result<(), StoreError> {
    let (deadline, mut logged) = (Instant::now() + DATABASE_WAIT_MAX, None);
    loop {
        match Store::open(database) {
            Err(StoreError::Unreachable(reason)) if Instant::now() < deadline => {
                if logged.as_ref() != Some(&reason) {
                    warn!(reason, "waiting for the database");
                }
                logged = Some(reason);
                thread::sleep(DATABASE_POLL_INTERVAL);
            }
            outcome => return outcome.map(drop),
        }
    }
}

/// Gathers what the database and the engines know of a config's models and routes.
pub fn prepare_to_serve(loaded: &mut LoadedConfig, store: &mut Store) -> Result<()> {
    loaded.date_models(store)?;
    loaded.detect_new_routes();
    fingerprints::check_new_routes(store, loaded, fingerprints::FIRST_SAMPLE_WAIT_MAX)?;
    verification::restore(store, loaded)?;
    Ok(())
}

/// Call this before the config is read, since the default limit on connections follows from it.
pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .context("cannot raise the limit on open files")
}

/// A CPU for each shard. They are pinned only if they take all the CPUs that the process may use:
/// otherwise every gateway on a machine would crowd onto the first few.
fn shard_cpus(shards: Option<NonZeroUsize>) -> Vec<Option<usize>> {
    let count = shards.or(thread::available_parallelism().ok());
    let count = count.map_or(1, usize::from);
    let allowed = sched_getaffinity(None).unwrap_or_default();
    if allowed.count() as usize != count {
        return vec![None; count];
    }
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.map(Some).collect()
}

/// Gives a new ledger a workspace and a key, so that one command is enough to begin.
fn create_first_key(store: &mut Store) -> Result<()> {
    if let Some(workspace) = store.workspaces()?.first() {
        let name = &workspace.name;
        say(format_args!(
            "For a new API key, run: keln key create {name}"
        ));
        return Ok(());
    }
    let settings = WorkspaceSettings {
        metered: false,
        ..WorkspaceSettings::default()
    };
    let workspace = store.create_workspace(FIRST_WORKSPACE, &settings)?;
    let (_, secret) = store.create_key(&NewKey::for_workspace(workspace.id))?;
    say(format_args!(
        "Made the unmetered workspace `{FIRST_WORKSPACE}`. Its API key is shown only this once:"
    ));
    writeln!(std::io::stdout(), "{secret}").context("cannot write to standard output")
}

fn announce(sockets: &Sockets, shards: &[Shard], has_tls: bool) -> Result<()> {
    let scheme = if has_tls { "https" } else { "http" };
    let (public, admin) = (sockets.public[0].local_addr()?, sockets.admin.local_addr()?);
    let (count, driver) = (shards.len(), shards[0].driver());
    let plural = if count == 1 { "" } else { "s" };
    if shards.iter().any(|shard| shard.driver() == "epoll") {
        warn!("io_uring is not available here, so epoll is used");
    }
    say(format_args!(
        "keln listening on {scheme}://{public} ({count} shard{plural}, {driver})\n\
         admin listening on http://{admin}"
    ));
    Ok(())
}
