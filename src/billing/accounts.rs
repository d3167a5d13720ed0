//! The workspaces and keys that a gateway keeps in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::access::ModelAccess;
use super::budget::BudgetFunds;
use super::cluster::{LimitId, LimitSource, SharedLimit};
use super::funds::LeasedFunds;
use super::limits::WorkspaceLimiter;
use crate::store::{AccountChanges, Budget, FundsOwner, Key, KeyHash, Payer, Period, Workspace};

/// The secrets of the keys that are not revoked.
pub type ActiveKeys = HashMap<KeyHash, Arc<KeyPermissions>>;

/// What a key allows, as of one revision. A change makes a new one, so a request keeps its prices
/// and draws on the same funds throughout.
#[derive(Clone)]
pub struct KeyPermissions {
    pub key: u64,
    pub account: Arc<Account>,
    pub workspace_name: Arc<str>,
    pub is_suspended: bool,
    pub access: ModelAccess,
    pub expires_at: Option<Timestamp>,
    /// A request needs money from each of these. Every key has them in the same order, and money is
    /// reserved in that order, so that two newcomers never wait for each other.
    pub sources: Vec<FundsSource>,
}

#[derive(Clone)]
pub enum FundsSource {
    /// A balance or a spend cap.
    Lasting(Arc<LeasedFunds>),
    Budget(Arc<BudgetFunds>),
}

/// What all keys of one workspace share.
pub struct Account {
    pub workspace: u64,
    pub limiter: WorkspaceLimiter,
}

/// The ledger thread's copy of the workspaces and keys, as of one revision of the ledger.
#[derive(Default)]
pub struct AccountCache {
    pub revision: u64,
    accounts: HashMap<u64, (Arc<Account>, Workspace)>,
    keys: HashMap<u64, Key>,
    funds: KnownFunds,
}

/// Funds outlast changes to their limits, since running requests and leases refer to them.
#[derive(Default)]
struct KnownFunds {
    lasting: HashMap<FundsOwner, Arc<LeasedFunds>>,
    budgets: HashMap<(Payer, Period), Arc<BudgetFunds>>,
}

impl AccountCache {
    pub fn workspace_count(&self) -> usize {
        self.accounts.len()
    }

    pub fn apply(&mut self, changes: AccountChanges, active: &mut ActiveKeys) {
        let changed_workspaces: HashSet<_> = changes.workspaces.iter().map(|it| it.id).collect();
        let changed_keys: HashSet<_> = changes.keys.iter().map(|it| it.id).collect();
        for workspace in changes.workspaces {
            let account = match self.accounts.get(&workspace.id) {
                Some((account, _)) => account.clone(),
                None => Arc::new(Account {
                    workspace: workspace.id,
                    limiter: WorkspaceLimiter::default(),
                }),
            };
            account.limiter.set(workspace.settings.limits);
            self.accounts.insert(workspace.id, (account, workspace));
        }
        active.retain(|_, permissions| !changed_keys.contains(&permissions.key));
        for key in changes.keys {
            match key.revoked_at {
                Some(_) => self.keys.remove(&key.id),
                None => self.keys.insert(key.id, key),
            };
        }
        for key in self.keys.values() {
            if let Some(id) = key.workspace_id
                && (changed_keys.contains(&key.id) || changed_workspaces.contains(&id))
                && let Some((account, workspace)) = self.accounts.get(&id)
            {
                let permissions = KeyPermissions {
                    key: key.id,
                    account: account.clone(),
                    workspace_name: workspace.name.as_str().into(),
                    is_suspended: workspace.settings.suspended,
                    access: ModelAccess::new(&workspace.settings, Some(key)),
                    expires_at: key.limits.expires_at,
                    sources: self.funds.sources(workspace, key),
                };
                activate(key, permissions, active);
            }
        }
        self.revision = changes.revision;
    }
}

/// The two secrets of a rotated key draw on the same funds.
fn activate(key: &Key, permissions: KeyPermissions, active: &mut ActiveKeys) {
    if let Some((hash, until)) = key.previous_hash.zip(key.previous_expires_at) {
        let previous = KeyPermissions {
            expires_at: Some(permissions.expires_at.map_or(until, |at| at.min(until))),
            ..permissions.clone()
        };
        active.insert(hash, Arc::new(previous));
    }
    active.insert(key.hash, Arc::new(permissions));
}

impl KnownFunds {
    fn sources(&mut self, workspace: &Workspace, key: &Key) -> Vec<FundsSource> {
        let (id, settings) = (workspace.id, &workspace.settings);
        let sources = [
            (key.limits.spend_cap).map(|_| self.lasting(FundsOwner::Key(key.id))),
            (key.limits.budget).map(|budget| self.budget(Payer::Key(key.id), budget)),
            (settings.budget).map(|budget| self.budget(Payer::Workspace(id), budget)),
            (settings.metered).then(|| self.lasting(FundsOwner::Workspace(id))),
        ];
        sources.into_iter().flatten().collect()
    }

    fn lasting(&mut self, owner: FundsOwner) -> FundsSource {
        let funds = self.lasting.entry(owner);
        FundsSource::Lasting(funds.or_insert_with(|| LeasedFunds::new(owner)).clone())
    }

    fn budget(&mut self, payer: Payer, Budget { period, .. }: Budget) -> FundsSource {
        let new = || Arc::new(BudgetFunds::new(payer, period));
        FundsSource::Budget(
            self.budgets
                .entry((payer, period))
                .or_insert_with(new)
                .clone(),
        )
    }
}

impl LimitSource for AccountCache {
    fn for_each_limit(&self, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit)) {
        for (account, _) in self.accounts.values() {
            account.limiter.visit(account.workspace, visit);
        }
    }
}
