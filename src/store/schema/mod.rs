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
//! A process refuses to open a ledger of a later version, and opens it again for each reload and for
//! its dashboards. So a table that older processes can do without is an [`ADDITIONS`] entry, which
//! leaves the version as it is.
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

/// A table's name, and the statements to run if it is missing. They may make other tables too.
const ADDITIONS: &[(&str, Migration)] = &[
    (
        "change_log",
        Migration {
            sqlite: include_str!("teams-sqlite.sql"),
            postgres: include_str!("teams-postgres.sql"),
        },
    ),
    (
        "folds",
        Migration {
            sqlite: include_str!("folds-sqlite.sql"),
            postgres: include_str!("folds-postgres.sql"),
        },
    ),
    (
        "alerts",
        Migration {
            sqlite: include_str!("alerts-sqlite.sql"),
            postgres: include_str!("alerts-postgres.sql"),
        },
    ),
    (
        "limit_claims",
        Migration {
            sqlite: "CREATE TABLE IF NOT EXISTS limit_claims (
            node_id INTEGER PRIMARY KEY, claims TEXT NOT NULL) STRICT",
            postgres: "CREATE TABLE IF NOT EXISTS limit_claims (
            node_id BIGINT PRIMARY KEY, claims TEXT NOT NULL)",
        },
    ),
    (
        "route_evidence",
        Migration {
            sqlite: "CREATE TABLE IF NOT EXISTS route_evidence (
            route TEXT PRIMARY KEY, probes TEXT, answers TEXT, updated_at INTEGER NOT NULL) STRICT",
            postgres: "CREATE TABLE IF NOT EXISTS route_evidence (
            route TEXT PRIMARY KEY, probes TEXT, answers TEXT, updated_at BIGINT NOT NULL)",
        },
    ),
    (
        "model_fingerprints",
        Migration {
            sqlite: "CREATE TABLE IF NOT EXISTS model_fingerprints (
            model TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, set_at INTEGER NOT NULL) STRICT",
            postgres: "CREATE TABLE IF NOT EXISTS model_fingerprints (
            model TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, set_at BIGINT NOT NULL)",
        },
    ),
    (
        "request_records",
        Migration {
            sqlite: "CREATE TABLE IF NOT EXISTS request_records (
            kind INTEGER NOT NULL, request_id BLOB NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (kind, request_id)) STRICT",
            postgres: "CREATE TABLE IF NOT EXISTS request_records (
            kind BIGINT NOT NULL, request_id BYTEA NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (kind, request_id))",
        },
    ),
];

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

/// Whether the database holds a ledger of any version.
pub fn exists(sql: &mut Sql) -> Result<bool> {
    has_table(sql, "migrations")
}

fn has_table(sql: &mut Sql, name: &str) -> Result<bool> {
    let statement = match sql.kind() {
        DatabaseKind::Sqlite => "SELECT COUNT(*) FROM sqlite_master WHERE name = ?1",
        DatabaseKind::Postgres => "SELECT COUNT(to_regclass(CAST(?1 AS TEXT)))",
    };
    sql.value(statement, &[name.into()])
}

pub fn migrate(sql: &mut Sql) -> Result<()> {
    // The usual case takes no write lock, so that a locked ledger can still be read.
    if version(sql).is_ok_and(|version| version == MIGRATIONS.len()) && has_additions(sql) {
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
        // An addition may index a large table.
        sql.expect_slow_statements();
        for (table, addition) in ADDITIONS {
            if !has_table(sql, table)? {
                addition.run(sql)?;
            }
        }
        if found == 0 {
            let secret = random::<32>();
            let statement = "INSERT INTO ledger (secret, revision) VALUES (?1, 0)";
            sql.execute(statement, &[secret[..].into()])?;
        }
        Ok(())
    })
}

fn has_additions(sql: &mut Sql) -> bool {
    let mut tables = ADDITIONS.iter();
    tables.all(|(table, _)| has_table(sql, table).unwrap_or(false))
}

fn version(sql: &mut Sql) -> Result<usize> {
    let version: u32 = sql.value("SELECT COALESCE(MAX(version), 0) FROM migrations", &[])?;
    Ok(version as usize)
}
