//! Backs a ledger up, or moves it to another database.

use std::fs::{self, File};
use std::path::Path;

use super::sql::{DatabaseKind, Sql, create_private};
use super::tables::{self, Table};
use super::{Audit, Result, Store, StoreError, audit};

const ROWS_PER_READ_MAX: u64 = 10_000;

impl Store {
    /// Writes one moment of a live SQLite ledger to a new file.
    pub fn backup(&mut self, file: &Path) -> Result<()> {
        if self.sql.kind() == DatabaseKind::Postgres {
            let advice = "this ledger is on PostgreSQL: back it up with pg_dump";
            return Err(StoreError::Invalid(advice.into()));
        }
        // An absolute path cannot be taken for a `file:` URI.
        let file = std::path::absolute(file)?;
        let failed =
            |error| StoreError::Invalid(format!("cannot make {}: {error}", file.display()));
        let name = file.to_str().ok_or_else(|| failed("not UTF-8".into()))?;
        create_private(&file).map_err(|error| failed(error.to_string()))?;
        if let Err(error) = self.sql.execute("VACUUM INTO ?1", &[name.into()]) {
            fs::remove_file(&file)?;
            return Err(error);
        }
        Ok(File::open(&file)?.sync_all()?)
    }

    /// Copies everything into an empty ledger, in one transaction, and audits the copy.
    pub fn copy_to(&mut self, target: &mut Self) -> Result<Audit> {
        if self.has_live_nodes()? {
            let advice = "a gateway is using this ledger, and its next charges would be left \
                          behind: stop it first (if it was killed, start it and stop it again)";
            return Err(StoreError::Conflict(advice.into()));
        }
        self.sql.snapshot(|from| {
            target.sql.write(|to| {
                if to.next_id("workspaces")? > 1 || to.next_id("keys")? > 1 {
                    let advice = "the target already has workspaces or keys: use an empty database";
                    return Err(StoreError::Conflict(advice.into()));
                }
                for table in [
                    "ledger",
                    "models",
                    "route_verdicts",
                    "route_evidence",
                    "model_fingerprints",
                ] {
                    to.script(&format!("DELETE FROM {table}"))?;
                }
                for table in tables::DURABLE {
                    copy_table(from, to, table)?;
                }
                audit::audit(to)
            })
        })
    }
}

/// Reads the table in the order of its key, a bounded number of rows at a time.
fn copy_table(from: &mut Sql, to: &mut Sql, table: &Table) -> Result<()> {
    let (name, columns) = (table.name, table.columns.join(", "));
    let key = table.columns[..table.key_width].join(", ");
    let marks = vec!["?"; table.key_width].join(", ");
    let (mut condition, mut last_key) = (String::new(), Vec::new());
    loop {
        let statement = format!(
            "SELECT {columns} FROM {name} {condition} ORDER BY {key} LIMIT {ROWS_PER_READ_MAX}"
        );
        let rows = from.query(&statement, &last_key, |row| Ok(row.take_rest()))?;
        let Some(last_row) = rows.last() else {
            return Ok(());
        };
        last_key = last_row[..table.key_width].to_vec();
        condition = format!("WHERE ({key}) > ({marks})");
        let values: Vec<_> = rows.into_iter().flatten().collect();
        to.insert(name, table.columns, &values)?;
    }
}
