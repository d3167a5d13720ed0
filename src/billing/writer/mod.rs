//! The ledger thread: it writes charges, follows changes to keys, and keeps the leases.

mod backlog;
mod handle;
mod journaler;
mod leases;
mod message;
mod published;
mod shares;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use backlog::SharedBacklog;
use crossbeam::channel::{self, Receiver, Sender};
pub use handle::{WriterHandle, unavailable};
use journaler::Journaler;
use leases::Leases;
use message::SettledCharge;
pub use message::{ChargePayment, FundsWaiter, WriterMessage};
use published::{PublishedState, nanos_between};
use shares::Shares;

use super::accounts::AccountCache;
use super::cluster::LimitSource;
use super::funds::LeasedFunds;
use crate::canonical::Money;
use crate::store::journal::{Journal, JournalReplay};
use crate::store::{FundsOwner, LEASE_TERM, NodeId, SILENCE_MAX, Store, StoreError};

/// Each charge of a batch beyond its first delays the next commit by this much. A quiet gateway
/// therefore writes a charge at once, while a busy one puts many charges in each sync. A sync costs
/// as much CPU as a hundred rows.
const LINGER_PER_CHARGE: Duration = Duration::from_micros(250);
/// Each running request delays the next commit by this much, since the more requests run, the
/// sooner another charge will come to share it.
const LINGER_PER_HOLD: Duration = Duration::from_micros(15);
/// The longest delay of a commit. It is short because a request that needs a lease waits it out too.
const LINGER_MAX: Duration = Duration::from_millis(8);

/// How often to look for changed keys, and for nodes that are short of money.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between two updates of the leases, which bounds what refused requests can cost.
const LEASE_UPDATE_INTERVAL: Duration = Duration::from_millis(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// Renewals carry the claims on limits, and so are this frequent while a divided limit is in use.
const SHARE_INTERVAL: Duration = Duration::from_millis(200);
/// By then, each other node has left a new one its share or has been given up.
const JOIN_WAIT_MAX: Duration = SILENCE_MAX.saturating_add(RENEW_INTERVAL);
/// A node that cannot renew its leases stops serving after this. The rest of the leases' term is
/// its time to come back and write what it has spent.
const SPEND_TERM: Duration = Duration::from_secs(360);
const _: () = assert!(SPEND_TERM.as_secs() < LEASE_TERM.as_secs());
/// How often to look for journals that other processes have left.
const REPLAY_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct LedgerWriter {
    store: Store,
    node: NodeId,
    started: Instant,
    published: Arc<PublishedState>,
    inbox: Receiver<WriterMessage>,
    accounts: AccountCache,
    leases: Leases,
    shares: Shares,
    charges: Receiver<SettledCharge>,
    backlog: Arc<SharedBacklog>,
    batches_written: u64,
    journal_path: Option<PathBuf>,
    replay: Option<JournalReplay>,
    next_replay: Instant,
    next_commit: Instant,
    next_poll: Instant,
    next_lease_update: Instant,
    next_renewal: Instant,
    is_failing: bool,
    is_stopping: bool,
    stop_waiters: Vec<Sender<()>>,
}

impl LedgerWriter {
    /// Replays abandoned journals, loads the keys and announces the node. Then starts the threads.
    pub fn spawn(
        mut store: Store,
        journals: Option<&Path>,
        routes: Option<Arc<dyn LimitSource>>,
    ) -> Result<WriterHandle, StoreError> {
        let node = NodeId::random();
        let (mut journal, mut replay) = (None, None);
        if let Some(folder) = journals {
            replay
                .insert(JournalReplay::new(folder, &mut store)?)
                .finish(&mut store)?;
            journal = Some(Journal::create(folder, &mut store, node)?);
        }
        let (sender, inbox) = channel::unbounded();
        let (charge_sender, charges) = channel::unbounded();
        let (started, published) = (Instant::now(), Arc::<PublishedState>::default());
        published.can_journal.store(journal.is_some(), Relaxed);
        let mut writer = Self {
            store,
            node,
            started,
            published: published.clone(),
            inbox,
            accounts: AccountCache::default(),
            leases: Leases::default(),
            shares: Shares::new(node, started, routes),
            backlog: Arc::new(SharedBacklog::new(charges.clone(), published.clone())),
            charges,
            batches_written: 0,
            journal_path: journal.as_ref().map(|it| it.path().into()),
            replay,
            next_replay: started + REPLAY_INTERVAL,
            next_commit: started,
            next_poll: started,
            next_lease_update: started,
            next_renewal: started,
            is_failing: false,
            is_stopping: false,
            stop_waiters: Vec::new(),
        };
        writer.work(Instant::now())?;
        while writer.shares.claimant.is_overlooked() && started.elapsed() < JOIN_WAIT_MAX {
            std::thread::sleep(POLL_INTERVAL);
            writer.next_renewal = started;
            writer.work(Instant::now())?;
        }
        let backlog = Arc::downgrade(&writer.backlog);
        let journaler = Journaler {
            journal,
            published: published.clone(),
        };
        let thread = std::thread::Builder::new().name("journal".into());
        thread.spawn(move || {
            defer_to_running_threads();
            journaler.run(&backlog);
        })?;
        let thread = std::thread::Builder::new().name("ledger".into());
        thread.spawn(move || {
            defer_to_running_threads();
            writer.run();
        })?;
        Ok(WriterHandle {
            started,
            published,
            inbox: sender,
            charges: charge_sender,
        })
    }

    fn run(mut self) {
        loop {
            self.receive();
            match self.work(Instant::now()) {
                Ok(()) => {
                    self.is_failing = false;
                    self.published.rounds.fetch_add(1, Relaxed);
                }
                Err(error) => self.fail(&error),
            }
            if self.is_stopping && self.backlog.lock().is_empty() && self.inbox.is_empty() {
                break;
            }
        }
        self.published.spend_until.store(0, SeqCst);
        match self.store.retire(self.node) {
            // A journal that stays behind is harmless, and the next process removes it.
            Ok(()) => drop(self.journal_path.as_ref().map(std::fs::remove_file)),
            Err(error) => tracing::warn!(%error, "the leases were not given back"),
        }
    }

    /// Waits until there is something to do.
    fn receive(&mut self) {
        // The thread sleeps instead of waiting on the channel, so that senders need not wake it.
        std::thread::sleep(self.next_commit.saturating_duration_since(Instant::now()));
        if self.backlog.lock().is_empty() {
            let deadline = match self.leases.has_work() {
                true => self.next_poll.min(self.next_lease_update),
                false => self.next_poll,
            };
            channel::select! {
                recv(self.inbox) -> message => match message {
                    Ok(message) => self.accept(message),
                    Err(_) => self.is_stopping = true,
                },
                recv(self.charges) -> charge => match charge {
                    Ok(charge) => self.backlog.lock().push(charge),
                    Err(_) => self.is_stopping = true,
                },
                default(deadline.saturating_duration_since(Instant::now())) => {}
            }
        }
        for _ in 0..self.inbox.len() {
            if let Ok(message) = self.inbox.try_recv() {
                self.accept(message);
            }
        }
    }

    fn accept(&mut self, message: WriterMessage) {
        match message {
            WriterMessage::Wait(funds, waiter) => self.leases.enqueue(&funds, waiter),
            WriterMessage::Check(funds, reply) => self.leases.check(&funds, reply),
            WriterMessage::RanLow(funds) => self.leases.refill(&funds),
            WriterMessage::StopServing => self.shares.stop_serving(),
            WriterMessage::Stop(done) => {
                self.is_stopping = true;
                self.stop_waiters.push(done);
            }
        }
    }

    /// Charges are written first, because a lease can be sized only when no batch is in doubt.
    fn work(&mut self, now: Instant) -> Result<(), StoreError> {
        self.commit(now)?;
        if let Some(replay) = &mut self.replay
            && now >= self.next_replay
            && !replay.step(&mut self.store)?
        {
            self.next_replay = now + REPLAY_INTERVAL;
        }
        if now >= self.next_poll {
            self.poll()?;
            self.next_poll = now + POLL_INTERVAL;
        }
        if now >= self.next_renewal || (self.leases.has_work() && now >= self.next_lease_update) {
            self.update_leases()?;
        }
        Ok(())
    }

    fn commit(&mut self, now: Instant) -> Result<(), StoreError> {
        let mut backlog = self.backlog.lock();
        let (entries, payments) = backlog.next_batch();
        let mut spent: BTreeMap<FundsOwner, (Arc<LeasedFunds>, Money)> = BTreeMap::new();
        for (entry, payment) in entries.iter().zip(payments) {
            for funds in &payment.paid_by {
                let nothing = || (funds.clone(), Money::ZERO);
                spent.entry(funds.owner).or_insert_with(nothing).1 += entry.charge.usage.cost;
                if let (Some(growth), false) = (payment.growth, self.is_failing) {
                    self.leases.record_completion(funds.owner, growth);
                }
            }
        }
        let Some(oldest) = backlog.oldest() else {
            return Ok(());
        };
        drop(backlog);
        let oldest = nanos_between(self.started, oldest);
        self.published.writing_since.store(oldest.max(1), Relaxed);

        let sums = spent.iter().map(|(&owner, &(_, sum))| (owner, sum));
        let number = self.batches_written + 1;
        self.store.write_batch(self.node, number, &entries, sums)?;

        self.batches_written = number;
        for (funds, sum) in spent.into_values() {
            self.leases.record_spending(now, &funds, sum);
        }
        self.published.writing_since.store(0, Relaxed);
        self.backlog.lock().record_batch_written();
        let linger = LINGER_PER_CHARGE * (entries.len() as u32 - 1)
            + LINGER_PER_HOLD * self.published.open_holds.load(Relaxed);
        self.next_commit = now + linger.min(LINGER_MAX);
        Ok(())
    }

    fn poll(&mut self) -> Result<(), StoreError> {
        if let Some(changes) = self.store.changes_since(self.accounts.revision)? {
            // A debit or a lower limit leaves less than is leased. So may spending with no limit.
            self.leases.mark_due_for(&changes.payers());
            let mut keys = (**self.published.keys.load()).clone();
            self.accounts.apply(changes, &mut keys);
            let several = self.accounts.workspace_count() > 1;
            self.published
                .has_several_workspaces
                .store(several, Relaxed);
            self.published.keys.store(Arc::new(keys));
            // Whoever made the change is waiting to hear that it is in force.
            self.next_renewal = self.started;
        }
        if !self.leases.is_empty() {
            for owner in self.store.contested(self.node)? {
                self.leases.mark_due(owner);
            }
        }
        Ok(())
    }

    fn update_leases(&mut self) -> Result<(), StoreError> {
        let now = Instant::now();
        let renews = now >= self.next_renewal;
        let updates = self.store.update_leases(self.node, |transaction| {
            if renews {
                match transaction.renew(self.accounts.revision)? {
                    true => self.leases.mark_outdated_due(now),
                    false => self.leases.expire_all(),
                }
                self.shares.plan(&self.accounts, transaction)?;
            }
            self.leases.plan(now, transaction)
        })?;
        if renews {
            let until = nanos_between(self.started, now + SPEND_TERM);
            self.published.spend_until.store(until, SeqCst);
            self.shares.apply(&self.accounts);
            self.next_renewal = match self.shares.claimant.has_demand() {
                true => Instant::now() + SHARE_INTERVAL,
                false => now + RENEW_INTERVAL,
            };
        }
        self.leases.apply(now, updates);
        self.next_lease_update = Instant::now() + LEASE_UPDATE_INTERVAL;
        Ok(())
    }

    fn fail(&mut self, error: &StoreError) {
        self.published.failures.fetch_add(1, Relaxed);
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(%error, "the database failed, and is tried again");
        }
        // Only a write proves that the database is back.
        self.next_renewal = self.started;
        self.next_commit = Instant::now() + RETRY_INTERVAL;
    }
}

/// An ordinary thread that wakes on a shard's core preempts the shard, just before it sends the text
/// that came with the charge. A batch thread gets the same share of time, but waits its turn.
#[allow(unsafe_code)]
fn defer_to_running_threads() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the call only reads `parameters`. A refusal costs only latency.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &parameters) };
}
