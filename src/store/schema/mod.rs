//! Brings a ledger of any earlier version up to date.

use super::sql::{Dialect, Sql};
use super::{Result, StoreError, random};

/// Migration `n` makes version `n + 1`. Once released, a migration never changes.
const MIGRATIONS: [fn(&mut Sql) -> Result<()>; 1] = [create];

pub fn migrate(sql: &mut Sql) -> Result<()> {
    // The usual case takes no write lock, so that a locked ledger can still be read.
    if version(sql).is_ok_and(|version| version == MIGRATIONS.len()) {
        return Ok(());
    }
    sql.write(|sql| {
        define(
            sql,
            "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY) STRICT",
        )?;
        let found = version(sql)?;
        if found > MIGRATIONS.len() {
            return Err(StoreError::Conflict(format!(
                "it has version {found}, and this keln knows only {}: upgrade keln",
                MIGRATIONS.len()
            )));
        }
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found) {
            migration(sql)?;
            sql.execute("INSERT INTO migrations VALUES (?1)", &[version.into()])?;
        }
        Ok(())
    })
}

fn version(sql: &mut Sql) -> Result<usize> {
    let version: u32 = sql.value("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
    Ok(version as usize)
}

fn create(sql: &mut Sql) -> Result<()> {
    define(sql, include_str!("1.sql"))?;
    forbid_changes(sql, "credits")?;
    forbid_changes(sql, "charges")?;
    let secret = random::<32>();
    sql.execute("INSERT INTO ledger VALUES (?1, 0)", &[secret[..].into()])?;
    Ok(())
}

/// Runs definitions that are written with SQLite's types and table options.
fn define(sql: &mut Sql, definitions: &str) -> Result<()> {
    match sql.dialect() {
        Dialect::Sqlite => sql.script(definitions),
        Dialect::Postgres => sql.script(
            &definitions
                .replace(" INTEGER", " BIGINT")
                .replace(" BLOB", " BYTEA")
                .replace(" STRICT", "")
                .replace(", WITHOUT ROWID", ""),
        ),
    }
}

fn forbid_changes(sql: &mut Sql, table: &str) -> Result<()> {
    sql.script(&match sql.dialect() {
        Dialect::Sqlite => format!(
            "CREATE TRIGGER {table}_never_change BEFORE UPDATE ON {table}
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
             CREATE TRIGGER {table}_never_go BEFORE DELETE ON {table}
                 BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;"
        ),
        Dialect::Postgres => format!(
            "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql
                 AS $$ BEGIN RAISE EXCEPTION 'the ledger is append-only'; END $$;
             CREATE TRIGGER {table}_never_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}
                 EXECUTE FUNCTION refuse_change();"
        ),
    })
}
