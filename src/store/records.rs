//! The records of recent requests.
//!
//! They are written outside any transaction, in small statements. On PostgreSQL they thus never take
//! the lock that charges take, and on SQLite they hold it only for a moment.

use serde_json::{Value, json};

use super::reports::EVERY_WORKSPACE;
use super::sql::{DatabaseKind, Row};
use super::tables::REQUEST_RECORDS;
use super::{ChargeFilter, Result, Store, StoreError};
use crate::canonical::RequestId;

const ROWS_PER_DELETE_MAX: u64 = 200;

/// Each kind has bounds of its own, so that a flood of one does not displace the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordKind {
    /// The charge tells most of what happened.
    Ordinary = 0,
    /// It was not admitted.
    Refused = 1,
    /// It failed, waited, or needed another attempt or a repair.
    Troubled = 2,
}

impl RecordKind {
    pub const ALL: [Self; 3] = [Self::Ordinary, Self::Refused, Self::Troubled];
}

pub struct StoredRecord {
    pub kind: RecordKind,
    pub request: RequestId,
    pub json: String,
}

impl Store {
    /// Lets this connection's commits return before they are on disk, so that they hold no lock
    /// through a sync. A power cut may lose the last of them, but nothing that others have written.
    pub fn skip_syncs(&mut self) -> Result<()> {
        match self.sql.kind() {
            DatabaseKind::Sqlite => self.sql.script("PRAGMA synchronous = NORMAL"),
            DatabaseKind::Postgres => Ok(()),
        }
    }

    /// It may be repeated after a failure.
    pub fn write_records(&mut self, records: &[StoredRecord]) -> Result<()> {
        let rows = records.iter();
        let values: Vec<_> = rows
            .flat_map(|it| {
                [
                    (it.kind as i64).into(),
                    it.request.into(),
                    it.json.as_str().into(),
                ]
            })
            .collect();
        (self.sql).insert_missing(REQUEST_RECORDS.name, REQUEST_RECORDS.columns, &values)
    }

    /// The newest record of a kind that has at least `count` newer ones.
    pub fn record_behind(&mut self, kind: RecordKind, count: u32) -> Result<Option<RequestId>> {
        self.sql.find(
            "SELECT request_id FROM request_records WHERE kind = ?1
             ORDER BY request_id DESC LIMIT 1 OFFSET ?2",
            &[(kind as i64).into(), count.into()],
            Row::take,
        )
    }

    /// Deletes some of a kind's records up to this one. True if more may be left.
    pub fn delete_records(&mut self, kind: RecordKind, last: RequestId) -> Result<bool> {
        let deleted = self.sql.execute(
            "DELETE FROM request_records WHERE kind = ?1 AND request_id IN (
                 SELECT request_id FROM request_records WHERE kind = ?1 AND request_id <= ?2
                 ORDER BY request_id LIMIT ?3)",
            &[
                (kind as i64).into(),
                last.into(),
                ROWS_PER_DELETE_MAX.into(),
            ],
        )?;
        Ok(deleted == ROWS_PER_DELETE_MAX)
    }

    pub fn request_record(&mut self, request: RequestId) -> Result<Option<Value>> {
        self.sql.find(
            "SELECT record FROM request_records WHERE kind IN (0, 1, 2) AND request_id = ?1",
            &[request.into()],
            |row| serde_json::from_str(&row.take::<String>()?).map_err(|_| StoreError::damaged()),
        )
    }

    /// A request's record, or else what its charge tells. With a `workspace`, the request of any
    /// other is not found.
    pub fn request(&mut self, workspace: Option<u64>, request: RequestId) -> Result<Value> {
        let found = match self.request_record(request)? {
            Some(record) => Some(record),
            None => self.charge_as_record(request)?,
        };
        let is_visible = |it: &Value| workspace.is_none_or(|id| it["workspace_id"] == id);
        let mut record = found.filter(is_visible).ok_or_else(|| {
            StoreError::NotFound(format!(
                "there is no record or charge of {request}: it may still be running, have had no \
                 valid key, or be older than what is kept"
            ))
        })?;
        let refunds = "SELECT COUNT(*) FROM credits WHERE refund_of = ?1";
        record["refunded"] = self.sql.value::<bool>(refunds, &[request.into()])?.into();
        Ok(record)
    }

    fn charge_as_record(&mut self, request: RequestId) -> Result<Option<Value>> {
        let statement = format!(
            "SELECT workspace_id FROM charges
             WHERE {EVERY_WORKSPACE} AND requested_at = ?1 AND request_id = ?2"
        );
        let parameters = [request.unix_millis().into(), request.into()];
        let Some(workspace) = self.sql.find(&statement, &parameters, Row::take)? else {
            return Ok(None);
        };
        let workspace = self.workspace(workspace)?;
        let filter = ChargeFilter {
            request: Some(request),
            ..ChargeFilter::for_workspace(workspace.id)
        };
        Ok(self.charges(&filter, None, 1)?.charges.pop().map(|charge| {
            let mut fields = json!(charge);
            fields["source"] = "charge".into();
            fields["workspace_id"] = workspace.id.into();
            fields["workspace"] = workspace.name.into();
            fields["charged"] = true.into();
            fields["attempts"] = json!(charge.attempts);
            fields
        }))
    }
}
