//! `keln request`: what happened to one request.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{Format, output};
use crate::canonical::RequestId;
use crate::store::{Database, Store};

/// The record of a request that has only just ended is written within about this time.
const WRITE_DELAY: Duration = Duration::from_millis(500);
const ATTEMPT_COLUMNS: [&str; 15] = [
    "route",
    "purpose",
    "reason",
    "start_ms",
    "predicted_ms",
    "first_token_ms",
    "duration_ms",
    "outcome",
    "status",
    "cause",
    "engine_error",
    "cache_miss",
    "changed_message",
    "repairs",
    "cost",
];

#[derive(clap::Args)]
pub struct Command {
    /// The reply's x-request-id, or its id
    id: RequestId,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        if store.request_record(self.id)?.is_none() {
            std::thread::sleep(WRITE_DELAY);
        }
        let mut request = store.request(None, self.id)?;
        let attempts = match (format, request.as_object_mut()) {
            (Format::Json, _) | (_, None) => None,
            (_, Some(fields)) => fields.shift_remove("attempts"),
        };
        output::object(format, &request)?;
        match (format, attempts) {
            (Format::Table, Some(Value::Array(attempts))) if !attempts.is_empty() => {
                let is_known = |name: &&str| attempts.iter().any(|it| !it[*name].is_null());
                let columns: Vec<_> = ATTEMPT_COLUMNS.into_iter().filter(is_known).collect();
                output::line("")?;
                output::rows(format, &columns, &attempts)
            }
            _ => Ok(()),
        }
    }
}
