//! The workspaces and keys that a gateway keeps in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::limits::Limiter;
use super::purse::LeasedFunds;
use crate::store::{Changes, FundsOwner, KeyHash};

/// The keys that are not revoked.
pub type Keyring = HashMap<KeyHash, Arc<KeyPermissions>>;

/// What a key allows. None of it changes, so neither do the purses that a request draws on.
pub struct KeyPermissions {
    pub key: u64,
    pub account: Arc<Account>,
    pub models: Option<Vec<String>>,
    pub expires_at: Option<Timestamp>,
    pub cap: Option<Arc<LeasedFunds>>,
}

pub struct Account {
    pub workspace: u64,
    pub metered: AtomicBool,
    pub limiter: Limiter,
    pub balance: Arc<LeasedFunds>,
}

#[derive(Default)]
pub struct Directory {
    pub revision: u64,
    accounts: HashMap<u64, Arc<Account>>,
}

impl Directory {
    pub fn workspace_count(&self) -> usize {
        self.accounts.len()
    }

    pub fn apply(&mut self, changes: Changes, keyring: &mut Keyring) {
        for workspace in changes.workspaces {
            let account = self.accounts.entry(workspace.id).or_insert_with(|| {
                Arc::new(Account {
                    workspace: workspace.id,
                    metered: AtomicBool::new(true),
                    limiter: Limiter::default(),
                    balance: LeasedFunds::new(FundsOwner::Workspace(workspace.id)),
                })
            });
            account.metered.store(workspace.settings.metered, Relaxed);
            account.limiter.set(workspace.settings.limits);
        }
        for (key, hash) in changes.keys {
            let account = key.workspace_id.and_then(|id| self.accounts.get(&id));
            let (Some(account), None) = (account, key.revoked_at) else {
                keyring.remove(&hash);
                continue;
            };
            keyring.entry(hash).or_insert_with(|| {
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
