//! The ledger thread: it writes charges, follows changes to keys, and keeps the leases.

mod leasing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};
use futures_channel::oneshot;
pub use leasing::Waiter;
use leasing::{CheckReply, Leases};

use super::directory::Directory;
use super::ledger::{Status, nanos_between};
use super::purse::LeasedFunds;
use crate::canonical::Money;
use crate::store::{ChargeEntry, FundsOwner, Node, Store, StoreError};

const BATCH_CHARGES_MAX: usize = 4_096;
/// Each charge of a batch beyond its first delays the next commit by this much. So a quiet gateway
/// writes a charge at once, and a busy one shares each sync, which costs as much CPU as a hundred
/// rows, among many.
const LINGER_PER_CHARGE: Duration = Duration::from_micros(250);
/// So does each running request, since the more there are, the sooner another charge will come.
const LINGER_PER_HOLD: Duration = Duration::from_micros(15);
/// A request that needs a new lease waits for this too.
const LINGER_MAX: Duration = Duration::from_millis(8);

/// How often to look for changed keys, and for nodes that are short of money.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between two rounds of leasing, which bounds what refused requests can cost.
const TRADE_INTERVAL: Duration = Duration::from_millis(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// After this, other nodes may take a silent node's money.
const LEASE_TERM: Duration = Duration::from_secs(10);
/// A node stops spending well before that.
const SPEND_TERM: Duration = Duration::from_secs(8);

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A failure that is over sooner, such as one lost connection, refuses no request.
const FAILURE_GRACE: Duration = Duration::from_millis(250);

pub enum Message {
    Settle(ChargeEntry, Settlement),
    Wait(Arc<LeasedFunds>, Waiter),
    /// Asks whether the funds are spent.
    Check(Arc<LeasedFunds>, CheckReply),
    RanLow(Arc<LeasedFunds>),
    /// The sender is dropped when the thread has finished.
    Stop(Sender<()>),
}

pub struct Settlement {
    /// The purses that have paid the charge.
    pub purses: [Option<Arc<LeasedFunds>>; 2],
    /// What a completed request cost beyond its first need.
    pub growth: Option<Money>,
    pub at: Instant,
    pub written: oneshot::Sender<()>,
}

pub struct LedgerWriter {
    store: Store,
    node: Node,
    started: Instant,
    status: Arc<Status>,
    inbox: Receiver<Message>,
    directory: Directory,
    leases: Leases,
    /// The charges not yet written, oldest first, and beside each its settlement.
    entries: Vec<ChargeEntry>,
    settlements: Vec<Settlement>,
    batches_written: u64,
    /// The size of a batch that may or may not be written, and must be sent again as it was.
    batch_in_doubt: Option<usize>,
    next_commit: Instant,
    next_poll: Instant,
    next_trade: Instant,
    next_renewal: Instant,
    failing_since: Option<Instant>,
    is_stopping: bool,
    stoppers: Vec<Sender<()>>,
}

impl LedgerWriter {
    /// Loads the keys and announces the node.
    pub fn start(
        store: Store,
        started: Instant,
        status: Arc<Status>,
        inbox: Receiver<Message>,
    ) -> Result<Self, StoreError> {
        let mut keeper = Self {
            store,
            node: Node::random(),
            started,
            status,
            inbox,
            directory: Directory::default(),
            leases: Leases::default(),
            entries: Vec::new(),
            settlements: Vec::new(),
            batches_written: 0,
            batch_in_doubt: None,
            next_commit: started,
            next_poll: started,
            next_trade: started,
            next_renewal: started,
            failing_since: None,
            is_stopping: false,
            stoppers: Vec::new(),
        };
        keeper.work(Instant::now())?;
        Ok(keeper)
    }

    pub fn run(mut self) {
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
        self.status.spend_until.store(0, SeqCst);
        if let Err(error) = self.store.retire(self.node) {
            tracing::warn!(%error, "the leases were not given back, and will expire");
        }
    }

    /// Waits until there is something to do.
    fn receive(&mut self) {
        // Asleep and not on the channel, so that senders have nobody to wake.
        std::thread::sleep(self.next_commit.saturating_duration_since(Instant::now()));
        if self.entries.is_empty() {
            let deadline = match self.leases.has_work() {
                true => self.next_poll.min(self.next_trade),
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

    fn accept(&mut self, message: Message) {
        match message {
            Message::Settle(entry, settlement) => {
                if let Some(growth) = settlement.growth {
                    for purse in settlement.purses.iter().flatten() {
                        self.leases.learn(purse.budget, growth);
                    }
                }
                self.entries.push(entry);
                self.settlements.push(settlement);
            }
            Message::Wait(purse, waiter) => self.leases.enqueue(&purse, waiter),
            Message::Check(purse, reply) => self.leases.check(&purse, reply),
            Message::RanLow(purse) => self.leases.refill(&purse),
            Message::Stop(done) => {
                self.is_stopping = true;
                self.stoppers.push(done);
            }
        }
    }

    /// Charges come first: leases are reckoned against a ledger with no batch in doubt.
    fn work(&mut self, now: Instant) -> Result<(), StoreError> {
        if !self.entries.is_empty() {
            self.commit(now)?;
        }
        if now >= self.next_poll {
            self.poll()?;
            self.next_poll = now + POLL_INTERVAL;
        }
        if now >= self.next_renewal || (self.leases.has_work() && now >= self.next_trade) {
            self.trade()?;
        }
        Ok(())
    }

    fn commit(&mut self, now: Instant) -> Result<(), StoreError> {
        let size = self.entries.len().min(BATCH_CHARGES_MAX);
        let size = *self.batch_in_doubt.get_or_insert(size);
        let oldest = nanos_between(self.started, self.settlements[0].at);
        self.status.writing_since.store(oldest.max(1), Relaxed);

        let entries = &self.entries[..size];
        let mut spent: BTreeMap<FundsOwner, (&Arc<LeasedFunds>, Money)> = BTreeMap::new();
        for (entry, settlement) in entries.iter().zip(&self.settlements) {
            for purse in settlement.purses.iter().flatten() {
                let (_, sum) = spent.entry(purse.budget).or_insert((purse, Money::ZERO));
                *sum += entry.charge.usage.cost;
            }
        }
        let sums = spent.iter().map(|(&budget, &(_, sum))| (budget, sum));
        let number = self.batches_written + 1;
        self.store.write_batch(self.node, number, entries, sums)?;

        (self.batches_written, self.batch_in_doubt) = (number, None);
        for (purse, sum) in spent.into_values() {
            self.leases.spend(now, purse, sum);
        }
        self.status.writing_since.store(0, Relaxed);
        self.status.written.fetch_add(size as u64, Relaxed);
        self.status.pending.fetch_sub(size as u64, Relaxed);
        for settlement in self.settlements.drain(..size) {
            // Nobody listens if the client has left.
            let _ = settlement.written.send(());
        }
        self.entries.drain(..size);
        let linger = LINGER_PER_CHARGE * (size as u32 - 1)
            + LINGER_PER_HOLD * self.status.open_holds.load(Relaxed);
        self.next_commit = now + linger.min(LINGER_MAX);
        Ok(())
    }

    fn poll(&mut self) -> Result<(), StoreError> {
        if let Some(changes) = self.store.changes_since(self.directory.revision)? {
            // While it was unmetered, a workspace may have spent what is still leased.
            for workspace in &changes.workspaces {
                self.leases.review(FundsOwner::Workspace(workspace.id));
            }
            let mut keyring = (**self.status.keyring.load()).clone();
            self.directory.apply(changes, &mut keyring);
            let several = self.directory.workspace_count() > 1;
            self.status.has_several_workspaces.store(several, Relaxed);
            self.status.keyring.store(Arc::new(keyring));
            // Whoever made the change is waiting to hear that it is in force.
            self.next_renewal = self.started;
        }
        if !self.leases.is_empty() {
            for budget in self.store.contested(self.node)? {
                self.leases.review(budget);
            }
        }
        Ok(())
    }

    fn trade(&mut self) -> Result<(), StoreError> {
        let now = Instant::now();
        let renews = now >= self.next_renewal;
        let deals = self.store.trade(self.node, |trading| {
            if renews {
                match trading.renew(LEASE_TERM, self.directory.revision)? {
                    true => self.leases.review_idle(now),
                    false => self.leases.lapse(),
                }
            }
            self.leases.negotiate(now, trading)
        })?;
        if renews {
            let until = nanos_between(self.started, now + SPEND_TERM);
            self.status.spend_until.store(until, SeqCst);
            self.next_renewal = now + RENEW_INTERVAL;
        }
        self.leases.conclude(now, deals);
        self.next_trade = Instant::now() + TRADE_INTERVAL;
        Ok(())
    }

    fn fail(&mut self, round_began: Instant, error: &StoreError) {
        self.status.failures.fetch_add(1, Relaxed);
        let since = *self.failing_since.get_or_insert(round_began);
        if since.elapsed() >= FAILURE_GRACE {
            if !self.status.is_down.swap(true, Relaxed) {
                tracing::error!(%error, "the ledger is unavailable: new requests are refused");
            }
            self.leases.turn_away_newcomers();
        }
        // Only a write proves that the database is back.
        self.next_renewal = self.started;
        self.next_commit = Instant::now() + RETRY_INTERVAL;
    }

    fn recover(&mut self) {
        if self.failing_since.take().is_some() && self.status.is_down.swap(false, Relaxed) {
            tracing::info!("the ledger is available again");
        }
    }
}
