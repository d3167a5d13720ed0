//! One way to run SQL on either database. Statements number their parameters `?1`, `?2`.

mod blocking;
mod driver;
mod postgres;
mod servers;
mod sqlite;
mod value;

pub use driver::DatabaseKind;
pub use sqlite::create_private;
pub use value::{FromValue, Row, SqlValue};

use super::{Database, Result, StoreError};
use driver::{SqlDriver, TransactionKind};

const ROWS_PER_INSERT_MAX: usize = 32;

pub struct Sql {
    driver: Box<dyn SqlDriver>,
}

impl Sql {
    pub fn connect(database: &Database) -> Result<Self> {
        let driver: Box<dyn SqlDriver> = match database {
            Database::Sqlite(path) => Box::new(sqlite::open(path)?),
            Database::Postgres(url) => Box::new(postgres::Postgres::connect(url)?),
        };
        Ok(Self { driver })
    }

    pub fn kind(&self) -> DatabaseKind {
        self.driver.kind()
    }

    /// Runs a transaction that is synced when it returns. Writers take turns on both databases, so
    /// none can deadlock, and what one reads stays true until it commits.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transaction(TransactionKind::Write, work)
    }

    /// Runs a transaction that sees one moment and delays no writer.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transaction(TransactionKind::Read, work)
    }

    /// Allows each statement far more time, until the transaction ends.
    pub fn expect_slow_statements(&mut self) {
        self.driver.expect_slow_statements();
    }

    pub fn script(&mut self, statements: &str) -> Result<()> {
        self.driver.script(statements)
    }

    /// Returns the number of rows changed.
    pub fn execute(&mut self, statement: &str, params: &[SqlValue]) -> Result<u64> {
        self.driver.execute(statement, params)
    }

    pub fn query<T>(
        &mut self,
        statement: &str,
        params: &[SqlValue],
        read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = self.driver.query(statement, params)?;
        rows.iter_mut().map(read).collect()
    }

    /// Runs a query that gives at most one row.
    pub fn find<T>(
        &mut self,
        statement: &str,
        params: &[SqlValue],
        read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.query(statement, params, read)?.pop())
    }

    /// Runs a query that gives exactly one row of one column.
    pub fn value<T: FromValue>(&mut self, statement: &str, params: &[SqlValue]) -> Result<T> {
        self.find(statement, params, Row::take)?
            .ok_or_else(StoreError::damaged)
    }

    /// Inserts any number of rows. `values` has one value for each column, row after row.
    pub fn insert(&mut self, table: &str, columns: &[&str], values: &[SqlValue]) -> Result<()> {
        self.insert_with(table, columns, values, "")
    }

    /// Like [`Self::insert`], but it skips each row whose key is taken.
    pub fn insert_missing(
        &mut self,
        table: &str,
        columns: &[&str],
        values: &[SqlValue],
    ) -> Result<()> {
        self.insert_with(table, columns, values, " ON CONFLICT DO NOTHING")
    }

    /// Inserts one row, or sets these columns of the row that the first of them identifies.
    pub fn upsert(&mut self, table: &str, columns: &[&str], values: &[SqlValue]) -> Result<()> {
        let changes = columns[1..]
            .iter()
            .map(|it| format!("{it} = excluded.{it}"));
        let (key, changes) = (columns[0], Vec::from_iter(changes).join(", "));
        let clause = format!(" ON CONFLICT ({key}) DO UPDATE SET {changes}");
        self.insert_with(table, columns, values, &clause)
    }

    /// Like [`Self::insert`], with a `clause` after the values.
    pub fn insert_with(
        &mut self,
        table: &str,
        columns: &[&str],
        mut values: &[SqlValue],
        clause: &str,
    ) -> Result<()> {
        let (width, columns) = (columns.len(), columns.join(", "));
        let row = format!("(?{}),", ",?".repeat(width - 1));
        // A failure ends the transaction, so SQLite need not copy pages to undo one statement.
        let insert = match self.kind() {
            DatabaseKind::Sqlite => "INSERT OR FAIL",
            DatabaseKind::Postgres => "INSERT",
        };
        while values.len() >= width {
            // Powers of two keep the prepared statements few.
            let count = 1 << (values.len() / width).min(ROWS_PER_INSERT_MAX).ilog2();
            let rows = row.repeat(count);
            let rows = rows.trim_end_matches(',');
            let statement = format!("{insert} INTO {table} ({columns}) VALUES {rows}{clause}");
            let (these, rest) = values.split_at(count * width);
            self.execute(&statement, these)?;
            values = rest;
        }
        Ok(())
    }

    /// The id stays unused only within [`Self::write`], where no other writer can take it.
    pub fn next_id(&mut self, table: &str) -> Result<u64> {
        let statement = format!("SELECT COALESCE(MAX(id), 0) + 1 FROM {table}");
        self.value(&statement, &[])
    }

    /// The database's own clock in Unix milliseconds, on which all nodes agree.
    pub fn clock(&mut self) -> Result<i64> {
        let statement = match self.kind() {
            DatabaseKind::Sqlite => "SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            DatabaseKind::Postgres => {
                "SELECT CAST(EXTRACT(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
            }
        };
        self.value(statement, &[])
    }

    fn transaction<T>(
        &mut self,
        access: TransactionKind,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let result = self.driver.begin(access).and_then(|()| {
            let done = work(self)?;
            self.driver.end("COMMIT")?;
            Ok(done)
        });
        if result.is_err() {
            // This fails only where the failure has already ended the transaction.
            let _ = self.driver.end("ROLLBACK");
        }
        result
    }
}
