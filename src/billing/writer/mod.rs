//! The ledger thread: it writes charges, follows changes to keys, and keeps the leases.

mod handle;
mod leases;
mod message;
mod published;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
pub use handle::{WriterHandle, unavailable};
use leases::Leases;
pub use message::{ChargePayment, FundsWaiter, WriterMessage};
use published::{PublishedState, nanos_between};

use super::accounts::AccountCache;
use super::funds::LeasedFunds;
use crate::canonical::Money;
use crate::store::{ChargeEntry, FundsOwner, NodeId, Store, StoreError};

const BATCH_CHARGES_MAX: usize = 4_096;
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
/// Other nodes may take the money of a node that has not renewed its leases for this long.
const LEASE_TERM: Duration = Duration::from_secs(10);
/// A node that cannot renew its leases stops spending after this, well before they expire.
const SPEND_TERM: Duration = Duration::from_secs(8);

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A failure that is over sooner, such as one lost connection, refuses no request.
const FAILURE_GRACE: Duration = Duration::from_millis(250);

pub struct LedgerWriter {
    store: Store,
    node: NodeId,
    started: Instant,
    published: Arc<PublishedState>,
    inbox: Receiver<WriterMessage>,
    accounts: AccountCache,
    leases: Leases,
    /// The charges not yet written, oldest first, with their payments in the same order.
    entries: Vec<ChargeEntry>,
    payments: Vec<ChargePayment>,
    batches_written: u64,
    /// The size of a batch that may or may not be written, and must be sent again as it was.
    batch_in_doubt: Option<usize>,
    next_commit: Instant,
    next_poll: Instant,
    next_lease_update: Instant,
    next_renewal: Instant,
    failing_since: Option<Instant>,
    is_stopping: bool,
    stop_waiters: Vec<Sender<()>>,
}

impl LedgerWriter {
    /// Loads the keys and announces the node, and then starts the thread.
    pub fn spawn(store: Store) -> Result<WriterHandle, StoreError> {
        let (sender, inbox) = channel::unbounded();
        let (started, published) = (Instant::now(), Arc::<PublishedState>::default());
        let mut writer = Self {
            store,
            node: NodeId::random(),
            started,
            published: published.clone(),
            inbox,
            accounts: AccountCache::default(),
            leases: Leases::default(),
            entries: Vec::new(),
            payments: Vec::new(),
            batches_written: 0,
            batch_in_doubt: None,
            next_commit: started,
            next_poll: started,
            next_lease_update: started,
            next_renewal: started,
            failing_since: None,
            is_stopping: false,
            stop_waiters: Vec::new(),
        };
        writer.work(Instant::now())?;
        let thread = std::thread::Builder::new().name("ledger".into());
        thread.spawn(move || {
            defer_to_running_threads();
            writer.run();
        })?;
        Ok(WriterHandle {
            started,
            published,
            inbox: sender,
        })
    }

    fn run(mut self) {
        loop {
            self.receive();
            let now = Instant::now();
            match self.work(now) {
                Ok(()) => self.recover(),
                Err(error) => self.fail(now, &error),
            }
            if self.is_stopping && self.entries.is_empty() && self.inbox.is_empty() {
                break;
            }
        }
        self.published.spend_until.store(0, SeqCst);
        if let Err(error) = self.store.retire(self.node) {
            tracing::warn!(%error, "the leases were not given back, and will expire");
        }
    }

    /// Waits until there is something to do.
    fn receive(&mut self) {
        // The thread sleeps instead of waiting on the channel, so that senders need not wake it.
        std::thread::sleep(self.next_commit.saturating_duration_since(Instant::now()));
        if self.entries.is_empty() {
            let deadline = match self.leases.has_work() {
                true => self.next_poll.min(self.next_lease_update),
                false => self.next_poll,
            };
            match self.inbox.recv_deadline(deadline) {
                Ok(message) => self.accept(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => self.is_stopping = true,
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
            WriterMessage::Settle(entry, payment) => {
                if let Some(growth) = payment.growth {
                    for funds in payment.paid_by.iter().flatten() {
                        self.leases.record_completion(funds.owner, growth);
                    }
                }
                self.entries.push(entry);
                self.payments.push(payment);
            }
            WriterMessage::Wait(funds, waiter) => self.leases.enqueue(&funds, waiter),
            WriterMessage::Check(funds, reply) => self.leases.check(&funds, reply),
            WriterMessage::RanLow(funds) => self.leases.refill(&funds),
            WriterMessage::Stop(done) => {
                self.is_stopping = true;
                self.stop_waiters.push(done);
            }
        }
    }

    /// Charges are written first, because a lease can be sized only when no batch is in doubt.
    fn work(&mut self, now: Instant) -> Result<(), StoreError> {
        if !self.entries.is_empty() {
            self.commit(now)?;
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
        let size = self.entries.len().min(BATCH_CHARGES_MAX);
        let size = *self.batch_in_doubt.get_or_insert(size);
        let oldest = nanos_between(self.started, self.payments[0].at);
        self.published.writing_since.store(oldest.max(1), Relaxed);

        let entries = &self.entries[..size];
        let mut spent: BTreeMap<FundsOwner, (&Arc<LeasedFunds>, Money)> = BTreeMap::new();
        for (entry, payment) in entries.iter().zip(&self.payments) {
            for funds in payment.paid_by.iter().flatten() {
                let (_, sum) = spent.entry(funds.owner).or_insert((funds, Money::ZERO));
                *sum += entry.charge.usage.cost;
            }
        }
        let sums = spent.iter().map(|(&owner, &(_, sum))| (owner, sum));
        let number = self.batches_written + 1;
        self.store.write_batch(self.node, number, entries, sums)?;

        (self.batches_written, self.batch_in_doubt) = (number, None);
        for (funds, sum) in spent.into_values() {
            self.leases.record_spending(now, funds, sum);
        }
        self.published.writing_since.store(0, Relaxed);
        self.published.written.fetch_add(size as u64, Relaxed);
        self.published.pending.fetch_sub(size as u64, Relaxed);
        for payment in self.payments.drain(..size) {
            // Nobody listens if the client has left.
            let _ = payment.written.send(());
        }
        self.entries.drain(..size);
        let linger = LINGER_PER_CHARGE * (size as u32 - 1)
            + LINGER_PER_HOLD * self.published.open_holds.load(Relaxed);
        self.next_commit = now + linger.min(LINGER_MAX);
        Ok(())
    }

    fn poll(&mut self) -> Result<(), StoreError> {
        if let Some(changes) = self.store.changes_since(self.accounts.revision)? {
            // While it was unmetered, a workspace may have spent what is still leased.
            for workspace in &changes.workspaces {
                self.leases.mark_due(FundsOwner::Workspace(workspace.id));
            }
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
                match transaction.renew(LEASE_TERM, self.accounts.revision)? {
                    true => self.leases.mark_idle_due(now),
                    false => self.leases.expire_all(),
                }
            }
            self.leases.plan(now, transaction)
        })?;
        if renews {
            let until = nanos_between(self.started, now + SPEND_TERM);
            self.published.spend_until.store(until, SeqCst);
            self.next_renewal = now + RENEW_INTERVAL;
        }
        self.leases.apply(now, updates);
        self.next_lease_update = Instant::now() + LEASE_UPDATE_INTERVAL;
        Ok(())
    }

    fn fail(&mut self, work_began: Instant, error: &StoreError) {
        self.published.failures.fetch_add(1, Relaxed);
        let since = *self.failing_since.get_or_insert(work_began);
        if since.elapsed() >= FAILURE_GRACE {
            if !self.published.is_down.swap(true, Relaxed) {
                tracing::error!(%error, "the ledger is unavailable: new requests are refused");
            }
            self.leases.refuse_newcomers();
        }
        // Only a write proves that the database is back.
        self.next_renewal = self.started;
        self.next_commit = Instant::now() + RETRY_INTERVAL;
    }

    fn recover(&mut self) {
        if self.failing_since.take().is_some() && self.published.is_down.swap(false, Relaxed) {
            tracing::info!("the ledger is available again");
        }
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
