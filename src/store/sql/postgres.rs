//! The PostgreSQL driver. It connects again by itself after the server has gone away.

use std::collections::HashMap;
use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::blocking::BlockingClient;
use super::driver::{DatabaseKind, LOCK_WAIT_MAX, SqlDriver, TransactionKind};
use super::value::{Row, SqlValue};
use crate::net::tls;
use crate::store::{Result, StoreError};

/// How long the server may be silent, and how long a frozen gateway can keep the others waiting.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(15);
/// An audit reads every charge, so its statements may take this long.
const SLOW_ANSWER_WAIT_MAX: Duration = Duration::from_secs(3600);
/// The advisory lock that writers take turns on: "keln" in ASCII.
const WRITE_LOCK: u32 = 0x6b65_6c6e;

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    client: BlockingClient,
    wait_max: Duration,
    statements: HashMap<String, Statement>,
    in_transaction: bool,
}

impl Postgres {
    pub fn connect(url: &str) -> Result<Self> {
        let (config, tls) = configure(url)?;
        Ok(Self {
            client: open_client(&config, &tls)?,
            wait_max: ANSWER_WAIT_MAX,
            config,
            tls,
            statements: HashMap::new(),
            in_transaction: false,
        })
    }

    fn reconnect_if_closed(&mut self) -> Result<()> {
        let check = async |client: &Client| client.check_connection().await;
        if !self.in_transaction && self.client.call(SILENCE_MAX, check).is_err() {
            self.client = open_client(&self.config, &self.tls)?;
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

fn open_client(config: &Config, tls: &MakeRustlsConnect) -> Result<BlockingClient> {
    let client = BlockingClient::open(config, tls, ANSWER_WAIT_MAX)?;
    let settings = format!(
        "SET synchronous_commit = on; SET lock_timeout = {};
         SET idle_in_transaction_session_timeout = {}",
        LOCK_WAIT_MAX.as_millis(),
        SILENCE_MAX.as_millis()
    );
    client.call(ANSWER_WAIT_MAX, async |it| {
        it.batch_execute(&settings).await
    })?;
    Ok(client)
}

/// TLS is always verified. It is on unless the URL turns it off or the server is on this machine.
fn configure(url: &str) -> Result<(Config, MakeRustlsConnect)> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut ca_file, mut others) = (None, None, Vec::new());
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value.to_lowercase()),
            Some(("sslrootcert", path)) => {
                ca_file = Some(percent_decode_str(path).decode_utf8_lossy());
            }
            _ => others.push(option),
        }
    }
    let mut config: Config = format!("{address}?{}", others.join("&")).parse()?;
    let encrypted = match mode.as_deref() {
        Some("disable") => false,
        Some("require" | "verify-ca" | "verify-full") => true,
        None | Some("allow" | "prefer") => ca_file.is_some() || !is_local(&config),
        Some(_) => {
            let advice = "sslmode must be verify-full or disable";
            return Err(StoreError::Invalid(advice.into()));
        }
    };
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    config
        .ssl_mode(if encrypted {
            SslMode::Require
        } else {
            SslMode::Disable
        })
        .application_name("keln")
        .connect_timeout(SILENCE_MAX)
        .tcp_user_timeout(SILENCE_MAX)
        .keepalives_idle(SILENCE_MAX)
        .keepalives_interval(SILENCE_MAX);
    let mut roots = RootCertStore::empty();
    if encrypted {
        let ca_file = ca_file.as_deref().filter(|&path| path != "system");
        let found = tls::roots(ca_file.map(Path::new));
        let found = found.map_err(|error| StoreError::Invalid(format!("{error:#}")))?;
        roots.add_parsable_certificates(found);
    }
    let tls = ClientConfig::builder_with_provider(tls::crypto_provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((config, MakeRustlsConnect::new(tls)))
}

fn is_local(config: &Config) -> bool {
    let is_local_host = |host: &Host| match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
    };
    config.get_hosts().iter().all(is_local_host)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_server_is_local_or_the_url_says_so() {
        for (url, mode) in [
            ("postgres://db.example/keln", SslMode::Require),
            ("postgres://db.example/k?sslmode=prefer", SslMode::Require),
            ("postgres://db.example/k?sslmode=disable", SslMode::Disable),
            ("postgres://localhost/keln", SslMode::Disable),
            ("postgres://u@/keln?host=/run/postgresql", SslMode::Disable),
            ("postgres://[::1]/k?sslmode=verify-full", SslMode::Require),
            (
                "postgres://localhost/k?sslrootcert=system",
                SslMode::Require,
            ),
        ] {
            assert_eq!(configure(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
        assert!(configure("postgres://localhost/keln?sslmode=on").is_err());
    }
}
