//! The PostgreSQL driver. It connects again by itself after the server has gone away, or has
//! turned out to be a standby.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::blocking::BlockingClient;
use super::driver::{DatabaseKind, SqlDriver, TransactionKind};
use super::servers::{ANSWER_WAIT_MAX, PostgresServers, SILENCE_MAX};
use super::value::{Row, SqlValue};
use crate::store::{Result, StoreError};

/// An audit reads every charge, so its statements may take this long.
const SLOW_ANSWER_WAIT_MAX: Duration = Duration::from_secs(3600);
/// The advisory lock that writers take turns on: "keln" in ASCII.
const WRITE_LOCK: u32 = 0x6b65_6c6e;

pub struct Postgres {
    servers: PostgresServers,
    client: BlockingClient,
    wait_max: Duration,
    statements: HashMap<String, Statement>,
    in_transaction: bool,
}

impl Postgres {
    pub fn connect(url: &str) -> Result<Self> {
        let servers = PostgresServers::parse(url)?;
        Ok(Self {
            client: servers.connect()?,
            wait_max: ANSWER_WAIT_MAX,
            servers,
            statements: HashMap::new(),
            in_transaction: false,
        })
    }

    fn reconnect_if_closed(&mut self) -> Result<()> {
        let check = async |client: &Client| client.check_connection().await;
        if !self.in_transaction && self.client.call(SILENCE_MAX, check).is_err() {
            self.client = self.servers.connect()?;
            self.statements.clear();
        }
        Ok(())
    }

    fn call<T>(
        &self,
        call: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        self.client.call(self.wait_max, call)
    }

    fn prepare(&mut self, statement: &str) -> Result<Statement> {
        self.reconnect_if_closed()?;
        if let Some(prepared) = self.statements.get(statement) {
            return Ok(prepared.clone());
        }
        let prepared = self.call(async |it| it.prepare(&with_dollars(statement)).await)?;
        self.statements.insert(statement.into(), prepared.clone());
        Ok(prepared)
    }
}

impl SqlDriver for Postgres {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Postgres
    }

    fn begin(&mut self, access: TransactionKind) -> Result<()> {
        self.script(&match access {
            // A reader may stay idle, since it blocks nobody. A copy's reader does so while the
            // target is audited.
            TransactionKind::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                             SET LOCAL idle_in_transaction_session_timeout = 0"
                .into(),
            TransactionKind::Write => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({WRITE_LOCK})"
            ),
        })?;
        self.in_transaction = true;
        Ok(())
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        self.in_transaction = false;
        let ended = self.call(async |it| it.batch_execute(statement).await);
        self.wait_max = ANSWER_WAIT_MAX;
        ended
    }

    fn expect_slow_statements(&mut self) {
        self.wait_max = SLOW_ANSWER_WAIT_MAX;
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        self.reconnect_if_closed()?;
        self.call(async |it| it.batch_execute(statements).await)
    }

    fn execute(&mut self, statement: &str, params: &[SqlValue]) -> Result<u64> {
        let statement = self.prepare(statement)?;
        self.call(async |it| it.execute(&statement, &borrow(params)).await)
    }

    fn query(&mut self, statement: &str, params: &[SqlValue]) -> Result<Vec<Row>> {
        let statement = self.prepare(statement)?;
        let rows = self.call(async |it| it.query(&statement, &borrow(params)).await)?;
        let read_row = |row: &tokio_postgres::Row| {
            let values = (0..row.len()).map(|column| read(row, column));
            values.collect::<Result<_>>().map(Row::new)
        };
        rows.iter().map(read_row).collect()
    }
}

/// Turns `?1` into `$1`, and numbers each bare `?`.
fn with_dollars(statement: &str) -> String {
    let mut pieces = statement.split('?');
    let mut translated = pieces.next().unwrap_or_default().to_owned();
    for (position, piece) in (1..).zip(pieces) {
        translated.push('$');
        if !piece.starts_with(|next: char| next.is_ascii_digit()) {
            translated.push_str(itoa::Buffer::new().format::<u32>(position));
        }
        translated.push_str(piece);
    }
    translated
}

fn borrow<'a>(params: &'a [SqlValue]) -> Vec<&'a (dyn ToSql + Sync)> {
    params.iter().map(|param| param as _).collect()
}

fn read(row: &tokio_postgres::Row, column: usize) -> Result<SqlValue<'static>> {
    Ok(match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(i64::from).into(),
        Type::BYTEA => {
            let bytes: Option<Vec<u8>> = row.try_get(column)?;
            bytes.map(|bytes| SqlValue::Bytes(bytes.into())).into()
        }
        _ => row.try_get::<_, Option<String>>(column)?.into(),
    })
}

impl ToSql for SqlValue<'_> {
    fn to_sql(
        &self,
        wanted: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(integer) => integer.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(match error.as_db_error() {
            Some(from_server) => from_server.message().into(),
            None => format!("{:#}", anyhow::Error::new(error)),
        })
    }
}
