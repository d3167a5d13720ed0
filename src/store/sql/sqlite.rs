//! The SQLite driver.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use super::driver::{DatabaseKind, LOCK_WAIT_MAX, SqlDriver, TransactionKind};
use super::value::{Row, SqlValue};
use crate::store::{Result, StoreError};

const STATEMENTS_CACHED_MAX: usize = 64;
/// SQLite's own back-off would miss the short gaps between a busy gateway's commits.
const LOCK_RETRY: Duration = Duration::from_millis(1);

pub fn open(path: &Path) -> Result<Connection> {
    match create_private(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    connection.set_prepared_statement_cache_capacity(STATEMENTS_CACHED_MAX);
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    // Of two processes that open a new file together, SQLite refuses one without waiting.
    let mut tries = 0;
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        let is_locked = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy);
        tries += 1;
        if !is_locked || tries > 5 {
            return Err(error.into());
        }
        std::thread::sleep(LOCK_RETRY * 20);
    }
    Ok(connection)
}

/// Makes an empty file that only its owner can read. SQLite gives its side files the same mode.
pub fn create_private(path: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create_new(true).mode(0o600);
    options.open(path).map(drop)
}

fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(LOCK_RETRY);
    LOCK_RETRY * tries.unsigned_abs() < LOCK_WAIT_MAX
}

impl SqlDriver for Connection {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Sqlite
    }

    fn begin(&mut self, access: TransactionKind) -> Result<()> {
        let statement = match access {
            TransactionKind::Read => "BEGIN",
            TransactionKind::Write => "BEGIN IMMEDIATE",
        };
        SqlDriver::execute(self, statement, &[]).map(drop)
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        SqlDriver::execute(self, statement, &[]).map(drop)
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }

    fn execute(&mut self, statement: &str, params: &[SqlValue]) -> Result<u64> {
        let mut statement = self.prepare_cached(statement)?;
        Ok(statement.execute(params_from_iter(params))? as u64)
    }

    fn query(&mut self, statement: &str, params: &[SqlValue]) -> Result<Vec<Row>> {
        let mut statement = self.prepare_cached(statement)?;
        let width = statement.column_count();
        let rows = statement.query_and_then(params_from_iter(params), |row| {
            let values = (0..width).map(|column| read(row.get_ref(column)?));
            values.collect::<Result<_>>().map(Row::new)
        })?;
        rows.collect()
    }
}

fn read(value: ValueRef) -> Result<SqlValue<'static>> {
    Ok(match value {
        ValueRef::Null => SqlValue::Null,
        ValueRef::Integer(integer) => SqlValue::Integer(integer),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned().into(),
        ValueRef::Blob(bytes) => SqlValue::Bytes(bytes.to_vec().into()),
        ValueRef::Real(_) => return Err(StoreError::damaged()),
    })
}

impl ToSql for SqlValue<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(integer) => parameter.assign_int(*integer),
            Self::Text(text) => parameter.assign_transient_text(text),
            Self::Bytes(bytes) => parameter.assign_transient_blob(bytes),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}
