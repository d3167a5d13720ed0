//! What the SQL layer needs from a database.

use std::time::Duration;

use super::value::{Row, SqlValue};
use crate::store::Result;

/// The longest wait for another writer.
pub const LOCK_WAIT_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DatabaseKind {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy)]
pub enum TransactionKind {
    Read,
    Write,
}

pub trait SqlDriver: Send {
    fn kind(&self) -> DatabaseKind;
    fn begin(&mut self, access: TransactionKind) -> Result<()>;
    fn end(&mut self, statement: &str) -> Result<()>;
    fn expect_slow_statements(&mut self) {}
    fn script(&mut self, statements: &str) -> Result<()>;
    fn execute(&mut self, statement: &str, params: &[SqlValue]) -> Result<u64>;
    fn query(&mut self, statement: &str, params: &[SqlValue]) -> Result<Vec<Row>>;
}
