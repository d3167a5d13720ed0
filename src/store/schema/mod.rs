//! Brings a ledger of any earlier version up to date.
//!
//! # Writing a migration
//!
//! During a live upgrade, the old process keeps writing to the ledger that the new one has migrated.
//! keln 0.1.0 inserts by position, so **no migration may add a column to `charges`, `credits`,
//! `daily_usage`, `daily_routes`, `leases`, `models` or `route_verdicts`**. Put new facts about
//! their rows in a new table. A new column of `workspaces`, `keys` or `nodes` must allow null or
//! have a default. The tests run that version's inserts against the current schema.
//!
//! List each new table and column in `tables.rs` too, so that `keln ledger copy` carries it.

use super::sql::{DatabaseKind, Sql};
use super::{Result, StoreError, random};

/// The statements that make one version from the one before it.
struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

/// Migration `n` makes version `n + 1`. Once released, a migration never changes.
const MIGRATIONS: [Migration; 1] = [Migration {
    sqlite: include_str!("1-sqlite.sql"),
    postgres: include_str!("1-postgres.sql"),
}];

const CREATE_VERSION_TABLE: Migration = Migration {
    sqlite: "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY) STRICT",
    postgres: "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)",
};

impl Migration {
    fn run(&self, sql: &mut Sql) -> Result<()> {
        sql.script(match sql.kind() {
            DatabaseKind::Sqlite => self.sqlite,
            DatabaseKind::Postgres => self.postgres,
        })
    }
}

pub fn migrate(sql: &mut Sql) -> Result<()> {
    // The usual case takes no write lock, so that a locked ledger can still be read.
    if version(sql).is_ok_and(|version| version == MIGRATIONS.len()) {
        return Ok(());
    }
    sql.write(|sql| {
        CREATE_VERSION_TABLE.run(sql)?;
        let found = version(sql)?;
        if found > MIGRATIONS.len() {
            return Err(StoreError::Conflict(format!(
                "it has version {found}, and this keln knows only {}: upgrade keln",
                MIGRATIONS.len()
            )));
        }
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found) {
            migration.run(sql)?;
            sql.insert("migrations", &["version"], &[version.into()])?;
        }
        if found == 0 {
            let secret = random::<32>();
            let statement = "INSERT INTO ledger (secret, revision) VALUES (?1, 0)";
            sql.execute(statement, &[secret[..].into()])?;
        }
        Ok(())
    })
}

fn version(sql: &mut Sql) -> Result<usize> {
    let version: u32 = sql.value("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
    Ok(version as usize)
}
