//! The workspaces and keys that a gateway keeps in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::cluster::{LimitId, LimitSource, SharedLimit};
use super::funds::LeasedFunds;
use super::limits::WorkspaceLimiter;
use crate::store::{AccountChanges, FundsOwner, KeyHash};

/// The keys that are not revoked.
pub type ActiveKeys = HashMap<KeyHash, Arc<KeyPermissions>>;

/// What a key allows. A key cannot be edited, so a request draws on the same funds throughout.
pub struct KeyPermissions {
    pub key: u64,
    pub account: Arc<Account>,
    pub models: Option<Vec<String>>,
    pub expires_at: Option<Timestamp>,
    pub cap: Option<Arc<LeasedFunds>>,
}

/// What all keys of one workspace share.
pub struct Account {
    pub workspace: u64,
    pub name: Arc<str>,
    pub metered: AtomicBool,
    pub limiter: WorkspaceLimiter,
    pub balance: Arc<LeasedFunds>,
}

/// The ledger thread's copy of the workspaces, as of one revision of the ledger.
#[derive(Default)]
pub struct AccountCache {
    pub revision: u64,
    accounts: HashMap<u64, Arc<Account>>,
}

impl AccountCache {
    pub fn workspace_count(&self) -> usize {
        self.accounts.len()
    }

    pub fn apply(&mut self, changes: AccountChanges, keys: &mut ActiveKeys) {
        for workspace in changes.workspaces {
            let account = self.accounts.entry(workspace.id).or_insert_with(|| {
                Arc::new(Account {
                    workspace: workspace.id,
                    name: workspace.name.as_str().into(),
                    metered: AtomicBool::new(true),
                    limiter: WorkspaceLimiter::default(),
                    balance: LeasedFunds::new(FundsOwner::Workspace(workspace.id)),
                })
            });
            account.metered.store(workspace.settings.metered, Relaxed);
            account.limiter.set(workspace.settings.limits);
        }
        for (key, hash) in changes.keys {
            let account = key.workspace_id.and_then(|id| self.accounts.get(&id));
            let (Some(account), None) = (account, key.revoked_at) else {
                keys.remove(&hash);
                continue;
            };
            keys.entry(hash).or_insert_with(|| {
                Arc::new(KeyPermissions {
                    key: key.id,
                    account: account.clone(),
                    models: key.models,
                    expires_at: key.expires_at,
                    cap: key
                        .spend_cap
                        .map(|_| LeasedFunds::new(FundsOwner::Key(key.id))),
                })
            });
        }
        self.revision = changes.revision;
    }
}

impl LimitSource for AccountCache {
    fn for_each_limit(&self, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit)) {
        for account in self.accounts.values() {
            account.limiter.visit(account.workspace, visit);
        }
    }
}
