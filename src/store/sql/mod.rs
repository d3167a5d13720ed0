//! One way to run SQL on either database. Statements number their parameters `?1`, `?2`.

mod postgres;
mod session;
mod sqlite;
mod value;

use std::time::Duration;

pub use sqlite::create_private;
pub use value::{FromValue, Row, Value};

use super::{Result, StoreError};
use crate::store::Database;

/// The longest wait for another writer.
const LOCK_WAIT_MAX: Duration = Duration::from_secs(2);
const ROWS_PER_INSERT_MAX: usize = 32;

pub struct Sql {
    driver: Box<dyn Driver>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

trait Driver: Send {
    fn dialect(&self) -> Dialect;
    fn begin(&mut self, access: Access) -> Result<()>;
    fn end(&mut self, statement: &str) -> Result<()>;
    fn expect_slow_statements(&mut self) {}
    fn script(&mut self, statements: &str) -> Result<()>;
    fn execute(&mut self, statement: &str, params: &[Value]) -> Result<u64>;
    fn query(&mut self, statement: &str, params: &[Value]) -> Result<Vec<Row>>;
}

impl Sql {
    pub fn connect(database: &Database) -> Result<Self> {
        let driver: Box<dyn Driver> = match database {
            Database::Sqlite(path) => Box::new(sqlite::open(path)?),
            Database::Postgres(url) => Box::new(postgres::Postgres::connect(url)?),
        };
        Ok(Self { driver })
    }

    pub fn dialect(&self) -> Dialect {
        self.driver.dialect()
    }

    /// A transaction that is synced when it returns. Writers take turns on both databases, so none
    /// can deadlock, and what one reads stays true until it commits.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transaction(Access::Write, work)
    }

    /// A transaction that sees one moment and delays no writer.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transaction(Access::Read, work)
    }

    /// Until the end of the transaction.
    pub fn expect_slow_statements(&mut self) {
        self.driver.expect_slow_statements();
    }

    pub fn script(&mut self, statements: &str) -> Result<()> {
        self.driver.script(statements)
    }

    /// Returns the number of rows changed.
    pub fn execute(&mut self, statement: &str, params: &[Value]) -> Result<u64> {
        self.driver.execute(statement, params)
    }

    pub fn query<T>(
        &mut self,
        statement: &str,
        params: &[Value],
        read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = self.driver.query(statement, params)?;
        rows.iter_mut().map(read).collect()
    }

    /// For a query that gives at most one row.
    pub fn find<T>(
        &mut self,
        statement: &str,
        params: &[Value],
        read: impl FnMut(&mut Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.query(statement, params, read)?.pop())
    }

    /// For a query that gives exactly one row of one column.
    pub fn value<T: FromValue>(&mut self, statement: &str, params: &[Value]) -> Result<T> {
        self.find(statement, params, Row::take)?
            .ok_or_else(StoreError::damaged)
    }

    /// Inserts whole rows, each `width` values long.
    pub fn insert(&mut self, table: &str, width: usize, mut values: &[Value]) -> Result<()> {
        let row = format!("(?{}),", ",?".repeat(width - 1));
        while values.len() >= width {
            // Powers of two keep the prepared statements few.
            let count = 1 << (values.len() / width).min(ROWS_PER_INSERT_MAX).ilog2();
            let rows = row.repeat(count);
            let statement = format!("INSERT INTO {table} VALUES {}", rows.trim_end_matches(','));
            let (these, rest) = values.split_at(count * width);
            self.execute(&statement, these)?;
            values = rest;
        }
        Ok(())
    }

    /// Call it within [`Self::write`].
    pub fn next_id(&mut self, table: &str) -> Result<u64> {
        let statement = format!("SELECT COALESCE(MAX(id), 0) + 1 FROM {table}");
        self.value(&statement, &[])
    }

    /// The database's own clock in Unix milliseconds, on which all nodes agree.
    pub fn clock(&mut self) -> Result<i64> {
        let statement = match self.dialect() {
            Dialect::Sqlite => "SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            Dialect::Postgres => {
                "SELECT CAST(EXTRACT(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
            }
        };
        self.value(statement, &[])
    }

    fn transaction<T>(
        &mut self,
        access: Access,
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
