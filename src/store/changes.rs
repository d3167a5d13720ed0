//! How a gateway learns of new and changed workspaces and keys.

use super::sql::Row;
use super::{Key, KeyHash, Result, Store, Workspace, keys, workspaces};

/// The workspaces and keys that changed, up to `revision`.
pub struct AccountChanges {
    pub revision: u64,
    pub workspaces: Vec<Workspace>,
    pub keys: Vec<(Key, KeyHash)>,
}

impl Store {
    /// Returns `None` if the ledger is still at the revision `known`.
    pub(crate) fn changes_since(&mut self, known: u64) -> Result<Option<AccountChanges>> {
        const REVISION: &str = "SELECT revision FROM ledger";
        if self.sql.value::<u64>(REVISION, &[])? == known {
            return Ok(None);
        }
        self.sql.snapshot(|sql| {
            let changed = |select| format!("{select} WHERE revision > ?1");
            let known = [known.into()];
            let read_key = |row: &mut Row| Ok((keys::read(row)?, row.take()?));
            Ok(Some(AccountChanges {
                revision: sql.value(REVISION, &[])?,
                workspaces: sql.query(&changed(workspaces::SELECT), &known, workspaces::read)?,
                keys: sql.query(&changed(keys::SELECT), &known, read_key)?,
            }))
        })
    }
}
