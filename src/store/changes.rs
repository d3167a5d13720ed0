//! How a gateway learns of new and changed workspaces and keys.

use std::collections::HashSet;

use super::{Key, Payer, Result, Store, Workspace, keys, workspaces};

/// The workspaces and keys that changed, up to `revision`.
pub struct AccountChanges {
    pub revision: u64,
    pub workspaces: Vec<Workspace>,
    pub keys: Vec<Key>,
}

impl AccountChanges {
    pub fn payers(&self) -> HashSet<Payer> {
        let workspaces = self.workspaces.iter().map(|it| Payer::Workspace(it.id));
        workspaces
            .chain(self.keys.iter().map(|it| Payer::Key(it.id)))
            .collect()
    }
}

impl Store {
    /// Returns `None` if the ledger is still at the revision `known`.
    pub(crate) fn changes_since(&mut self, known: u64) -> Result<Option<AccountChanges>> {
        const REVISION: &str = "SELECT revision FROM ledger";
        if self.sql.value::<u64>(REVISION, &[])? == known {
            return Ok(None);
        }
        self.sql.snapshot(|sql| {
            let (changed, known) = ("WHERE revision > ?4", [known.into()]);
            Ok(Some(AccountChanges {
                revision: sql.value(REVISION, &[])?,
                workspaces: workspaces::select(sql, changed, &known)?,
                keys: keys::select(sql, changed, &known)?,
            }))
        })
    }
}
