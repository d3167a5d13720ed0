//! A blocking connection to PostgreSQL on which every wait has a bound.
//!
//! TCP's own timeouts do not notice a frozen server, since its kernel still answers.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::net::tls;
use crate::store::{Result, StoreError};

const CLOSE_WAIT_MAX: Duration = Duration::from_secs(1);

pub struct BlockingClient {
    /// This field is dropped first, which makes the task close the connection in good order.
    client: Client,
    connection: ConnectionTask,
}

/// The task that reads and writes the socket. It runs only while a call blocks on the runtime.
struct ConnectionTask {
    runtime: Runtime,
    task: JoinHandle<Result<(), Error>>,
}

impl BlockingClient {
    pub fn open(config: &Config, tls: &MakeRustlsConnect, wait_max: Duration) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connected = within(&runtime, wait_max, config.connect(tls.clone()))?;
        let (client, connection) = connected.map_err(|error| match is_unreachable(&error) {
            true => StoreError::Unreachable(StoreError::from(error).to_string()),
            false => error.into(),
        })?;
        let task = runtime.spawn(connection);
        let connection = ConnectionTask { runtime, task };
        Ok(Self { client, connection })
    }

    /// A call that runs out of time closes the connection. So does a write to a standby, so that
    /// the next call looks for the primary.
    pub fn call<T>(
        &self,
        wait_max: Duration,
        call: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T> {
        let ConnectionTask { runtime, task } = &self.connection;
        let answer = within(runtime, wait_max, call(&self.client)).inspect_err(|_| task.abort())?;
        Ok(answer.inspect_err(|error| {
            if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
                task.abort();
            }
        })?)
    }
}

impl Drop for ConnectionTask {
    fn drop(&mut self) {
        let _ = within(&self.runtime, CLOSE_WAIT_MAX, &mut self.task);
    }
}

/// Whether the server is absent or starting, as opposed to refusing our password or failing TLS.
fn is_unreachable(error: &Error) -> bool {
    let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>());
    error.code() == Some(&SqlState::CANNOT_CONNECT_NOW)
        || error.is_closed()
        || cause.is_some_and(|cause| !tls::is_tls_error(cause))
}

fn within<T>(runtime: &Runtime, wait_max: Duration, work: impl Future<Output = T>) -> Result<T> {
    let done = runtime.block_on(async { timeout(wait_max, work).await });
    done.map_err(|_| {
        let seconds = wait_max.as_secs();
        StoreError::Database(format!("PostgreSQL did not answer in {seconds} s"))
    })
}
