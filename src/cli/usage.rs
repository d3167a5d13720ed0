//! `keln usage`: a workspace's charges.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::output::Printer;
use super::{Format, moment};
use crate::store::{AttemptRecord, ChargeFilter, ChargeRecord, Database, Store, export};

const PAGE_CHARGES_MAX: u64 = 1_000;
/// A table is laid out in memory, so it has a limit unless one is given.
const TABLE_CHARGES_DEFAULT: u64 = 100;
const TABLE_COLUMNS: [&str; 10] = [
    "time",
    "request_id",
    "key_name",
    "model",
    "prompt_tokens",
    "cached_tokens",
    "completion_tokens",
    "cost",
    "outcome",
    "refunded",
];

#[derive(clap::Args)]
pub struct Command {
    workspace: String,
    /// Only this key's charges, by its id
    #[arg(long, value_name = "ID")]
    key: Option<u64>,
    /// Only this model's charges
    #[arg(long, value_name = "ID")]
    model: Option<String>,
    /// From this date or time in UTC, or a span back such as 7d
    #[arg(long, value_name = "WHEN", value_parser = moment::since)]
    since: Option<Timestamp>,
    /// Through this date, or before this time
    #[arg(long, value_name = "WHEN", value_parser = moment::until)]
    until: Option<Timestamp>,
    /// Only the latest N [default: 100 in a table, otherwise all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

/// Whoever can run the command is the operator, and may see routes.
#[derive(Serialize)]
struct WithAttempts<'a> {
    #[serde(flatten)]
    charge: &'a ChargeRecord,
    attempts: &'a [AttemptRecord],
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        let filter = ChargeFilter {
            key: self.key,
            model: self.model,
            since: self.since,
            until: self.until,
            ..ChargeFilter::for_workspace(store.workspace_named(&self.workspace)?.id)
        };
        let (columns, limit): (&[&str], _) = match format {
            Format::Table => (&TABLE_COLUMNS, TABLE_CHARGES_DEFAULT),
            Format::Json | Format::Csv => (&export::COLUMNS, u64::MAX),
        };
        let mut printer = Printer::new(format, columns)?;
        let (mut left, mut next) = (self.limit.unwrap_or(limit), None);
        loop {
            let page = store.charges(&filter, next, left.min(PAGE_CHARGES_MAX) as u32)?;
            for charge in &page.charges {
                let attempts = &charge.attempts;
                printer.push(&WithAttempts { charge, attempts })?;
            }
            (left, next) = (left - page.charges.len() as u64, page.next);
            if left == 0 || next.is_none() {
                break;
            }
        }
        printer.finish()?;
        if next.is_some() && self.limit.is_none() {
            eprintln!("These are the latest {limit}. For more, pass --limit or --format csv.");
        }
        Ok(())
    }
}
