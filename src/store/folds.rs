//! Exports old charges, and then replaces them with their sums.
//!
//! A charge is removed only as part of an [`Archive`], so no charge can go that was not exported.
//! Balances, keys' spending and daily usage do not change.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;

use super::change_log::{Author, ChangeAction, Subject, differences};
use super::reports::{EVERY_WORKSPACE, sums};
use super::sql::{Row, Sql, SqlValue};
use super::tables::{FOLDED_USAGE, FOLDS};
use super::{ChargeFilter, DAY_MILLIS, Day, Edit, Result, Store, StoreError, export, refunds};
use crate::canonical::{Money, RequestId};

/// Younger charges may still be in a journal, or about to be refunded.
const AGE_DAYS_MIN: i64 = 7;
const ARCHIVE_CHARGES_MAX: usize = 100_000;
/// So many charges are read, or removed, at a time. New charges wait for a removal.
const STEP_CHARGES_MAX: usize = 250;
/// The pause between two removals, in which new charges have the database to themselves.
const STEP_PAUSE: Duration = Duration::from_millis(5);
const LISTED_MAX: u32 = 1_000;
const SELECT: &str = "SELECT id, created_at, before_day, sha256, charges, cost FROM folds";

/// The charges that a fold would remove.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Foldable {
    pub charges: u64,
    pub cost: Money,
}

/// Some old charges as a CSV file.
pub struct Archive {
    before: Day,
    csv: Vec<u8>,
    /// Each step has a workspace and some of its requests, newest first.
    steps: Vec<(u64, Vec<RequestId>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fold {
    pub id: u64,
    pub time: Timestamp,
    pub before: Day,
    /// Of the archive's file.
    pub sha256: String,
    pub charges: u64,
    pub cost: Money,
}

impl Archive {
    pub fn csv(&self) -> &[u8] {
        &self.csv
    }

    pub fn into_csv(self) -> Vec<u8> {
        self.csv
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn sha256_of(file: &[u8]) -> String {
        hex::encode(digest(&SHA256, file))
    }
}

impl Store {
    pub fn foldable(&mut self, before: Day) -> Result<Foldable> {
        check_age(before)?;
        self.sql.snapshot(|sql| {
            let mut sum_of = |table| {
                let figures = sums("requests cost");
                let statement =
                    format!("SELECT {figures} FROM {table} WHERE {EVERY_WORKSPACE} AND day < ?1");
                let read = |row: &mut Row| Ok((row.take::<u64>()?, row.take::<Money>()?));
                sql.find(&statement, &[before.0.into()], read)
                    .map(Option::unwrap_or_default)
            };
            let (made, folded) = (sum_of("daily_usage")?, sum_of("folded_usage")?);
            let refunded = refunds::of_days(sql, None, &(Day(0)..=Day(before.0 - 1)))?;
            Ok(Foldable {
                charges: made.0.saturating_sub(folded.0 + refunded.len() as u64),
                cost: made.1 - folded.1 - refunded.iter().map(|it| it.amount).sum(),
            })
        })
    }

    /// Exports charges of the days before `before`, up to a bound. It gives the same file until
    /// those charges change. A refunded charge is left out, since it stays as its refund's proof.
    pub fn archive(&mut self, before: Day) -> Result<Archive> {
        check_age(before)?;
        let mut archive = Archive {
            before,
            csv: export::csv_header(&export::ARCHIVE_COLUMNS),
            steps: Vec::new(),
        };
        let mut room = ARCHIVE_CHARGES_MAX;
        let workspaces = "SELECT id FROM workspaces ORDER BY id";
        for workspace in self.sql.query(workspaces, &[], Row::take)? {
            let filter = ChargeFilter {
                until: Some(before.start().unwrap_or(Timestamp::MIN)),
                ..ChargeFilter::for_workspace(workspace)
            };
            let mut after = None;
            while room > 0 {
                let mut page = self.charges(&filter, after, room.min(STEP_CHARGES_MAX) as u32)?;
                page.charges.retain(|charge| !charge.refunded);
                if !page.charges.is_empty() {
                    room -= page.charges.len();
                    (archive.csv).extend(export::archive_rows(workspace, &page.charges));
                    let requests = page.charges.iter().map(|charge| charge.request_id);
                    archive.steps.push((workspace, requests.collect()));
                }
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(archive)
    }

    /// Removes an archive's charges. `saved_sha256` is the digest of the file where it was saved.
    /// The ledger is sound after each step, so this may be cut short.
    pub fn fold(&mut self, author: &Author, archive: &Archive, saved_sha256: &str) -> Result<Fold> {
        if archive.is_empty() {
            let why = "there are no charges to fold before this date";
            return Err(StoreError::Conflict(why.into()));
        }
        let sha256 = Archive::sha256_of(&archive.csv);
        if sha256 != saved_sha256 {
            let why = "the saved file is not the export of these charges, so none was removed: \
                       export them again";
            return Err(StoreError::Conflict(why.into()));
        }
        for (workspace, requests) in &archive.steps {
            self.edit(author, |edit| {
                // A fold that is listed has removed something, so its file is never exported again.
                let fold = match by_sha256(edit.sql, &sha256)? {
                    Some(fold) => fold.id,
                    None => begin(edit, archive.before, &sha256)?,
                };
                remove(edit.sql, fold, *workspace, requests)
            })?;
            std::thread::sleep(STEP_PAUSE);
        }
        self.fold_of(&sha256)?.ok_or_else(StoreError::damaged)
    }

    pub fn fold_of(&mut self, sha256: &str) -> Result<Option<Fold>> {
        by_sha256(&mut self.sql, sha256)
    }

    /// The latest folds, newest first.
    pub fn folds(&mut self) -> Result<Vec<Fold>> {
        let statement = format!("{SELECT} ORDER BY id DESC LIMIT {LISTED_MAX}");
        self.sql.query(&statement, &[], read)
    }
}

/// The workspaces and days, from `first` on, from which charges have been removed.
pub(super) fn folded_days(sql: &mut Sql, first: Day) -> Result<HashSet<(u64, Day)>> {
    let statement = format!(
        "SELECT DISTINCT workspace_id, day FROM folded_usage
         WHERE {EVERY_WORKSPACE} AND day >= ?1"
    );
    let read = |row: &mut Row| Ok((row.take()?, Day(row.take()?)));
    let days = sql.query(&statement, &[first.0.into()], read)?;
    Ok(days.into_iter().collect())
}

fn check_age(before: Day) -> Result<()> {
    if before.0 > Day::from(Timestamp::now()).0 - AGE_DAYS_MIN {
        let why =
            format!("charges can be folded only before a date {AGE_DAYS_MIN} or more days ago");
        return Err(StoreError::mistake("before", why));
    }
    Ok(())
}

fn begin(edit: &mut Edit, before: Day, sha256: &str) -> Result<u64> {
    let id = edit.new_id(FOLDS.name)?;
    let mut row = vec![id.into(), edit.now.into(), before.0.into(), sha256.into()];
    row.resize(FOLDS.columns.len(), SqlValue::Integer(0));
    edit.sql.insert(FOLDS.name, FOLDS.columns, &row)?;
    let fields = differences(None, &json!({"before": before, "sha256": sha256}));
    edit.log(ChangeAction::Fold, Subject::default(), fields)?;
    Ok(id)
}

/// A charge that has been refunded or removed since its export is passed over.
fn remove(sql: &mut Sql, fold: u64, workspace: u64, requests: &[RequestId]) -> Result<()> {
    let (Some(newest), Some(oldest)) = (requests.first(), requests.last()) else {
        return Ok(());
    };
    sql.execute(
        "UPDATE folds SET is_removing = 1 WHERE id = ?1",
        &[fold.into()],
    )?;
    let marks = ["?"; STEP_CHARGES_MAX].join(", ");
    let statement = format!(
        "DELETE FROM charges
         WHERE workspace_id = ? AND requested_at BETWEEN ? AND ? AND request_id IN ({marks})
             AND NOT EXISTS (SELECT 1 FROM credits WHERE refund_of = request_id)
         RETURNING request_id, requested_at / {DAY_MILLIS}, key_id, model, cost"
    );
    let bounds = [workspace, oldest.unix_millis(), newest.unix_millis()];
    let mut parameters = Vec::from(bounds.map(SqlValue::from));
    let padded = requests.iter().cycle().take(STEP_CHARGES_MAX);
    parameters.extend(padded.map(|&request| SqlValue::from(request)));

    let mut removed = HashSet::<RequestId>::new();
    let mut groups = BTreeMap::<(i64, u64, String), (u64, Money)>::new();
    sql.query(&statement, &parameters, |row| {
        if !removed.insert(row.take()?) {
            let why = "a request was charged more than once: see `keln ledger audit`";
            return Err(StoreError::Conflict(why.into()));
        }
        let group = (row.take()?, row.take()?, row.take()?);
        let (count, cost) = groups.entry(group).or_default();
        (*count, *cost) = (*count + 1, *cost + row.take()?);
        Ok(())
    })?;

    let total: Money = groups.values().map(|&(_, cost)| cost).sum();
    let mut rows = Vec::new();
    for ((day, key, model), (count, cost)) in groups {
        rows.extend([workspace.into(), day.into(), key.into(), model.into()]);
        rows.extend([count.into(), cost.into()]);
    }
    let add = " ON CONFLICT (workspace_id, day, key_id, model) DO UPDATE SET
        requests = folded_usage.requests + excluded.requests,
        cost = folded_usage.cost + excluded.cost";
    sql.insert_with(FOLDED_USAGE.name, FOLDED_USAGE.columns, &rows, add)?;
    sql.execute(
        "UPDATE folds SET is_removing = 0, charges = charges + ?2, cost = cost + ?3 WHERE id = ?1",
        &[fold.into(), (removed.len() as u64).into(), total.into()],
    )?;
    Ok(())
}

fn by_sha256(sql: &mut Sql, sha256: &str) -> Result<Option<Fold>> {
    sql.find(
        &format!("{SELECT} WHERE sha256 = ?1"),
        &[sha256.into()],
        read,
    )
}

fn read(row: &mut Row) -> Result<Fold> {
    Ok(Fold {
        id: row.take()?,
        time: row.take()?,
        before: Day(row.take()?),
        sha256: row.take()?,
        charges: row.take()?,
        cost: row.take()?,
    })
}
