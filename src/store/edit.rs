//! A transaction in which someone changes workspaces, keys or balances.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::change_log::{Author, ChangeAction, Subject};
use super::sql::Sql;
use super::tables::CHANGE_LOG;
use super::{Result, Store};

pub struct Edit<'a> {
    pub(super) sql: &'a mut Sql,
    pub(super) now: Timestamp,
    /// Whether the history has an entry from this transaction.
    pub(super) has_changed: bool,
    author: &'a Author,
    revision: Option<u64>,
}

impl Store {
    /// Makes all of the changes or none. Running gateways then get a moment to follow, so that a
    /// new key works and a revoked one fails as soon as this returns.
    pub fn edit<T>(
        &mut self,
        author: &Author,
        work: impl FnOnce(&mut Edit) -> Result<T>,
    ) -> Result<T> {
        let (done, revision) = self.sql.write(|sql| {
            let mut edit = Edit {
                sql,
                now: Timestamp::now(),
                has_changed: false,
                author,
                revision: None,
            };
            Ok((work(&mut edit)?, edit.revision))
        })?;
        if let Some(revision) = revision {
            self.await_confirmation(revision);
        }
        Ok(done)
    }
}

impl Edit<'_> {
    /// The revision to write to each row that gateways have to read again.
    pub(super) fn revision(&mut self) -> Result<u64> {
        let statement = "UPDATE ledger SET revision = revision + 1 RETURNING revision";
        let revision = match self.revision {
            Some(revision) => revision,
            None => self.sql.value(statement, &[])?,
        };
        Ok(*self.revision.insert(revision))
    }

    /// Ids follow the clock, so they are in order and do not tell how many rows there are.
    pub(super) fn new_id(&mut self, table: &str) -> Result<u64> {
        let millis = self.now.as_millisecond().max(0) as u64;
        Ok(self.sql.next_id(table)?.max(millis))
    }

    pub(super) fn log(
        &mut self,
        action: ChangeAction,
        subject: Subject,
        changes: Map<String, Value>,
    ) -> Result<()> {
        self.has_changed = true;
        let entry = [
            self.new_id(CHANGE_LOG.name)?.into(),
            self.now.into(),
            action.as_str().into(),
            self.author.key_id.into(),
            self.author.name.as_str().into(),
            subject.workspace_id.into(),
            subject.key_id.into(),
            subject.credit_id.into(),
            Value::Object(changes).to_string().into(),
        ];
        self.sql.insert(CHANGE_LOG.name, CHANGE_LOG.columns, &entry)
    }
}
