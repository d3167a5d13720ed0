//! `keln revenue`: what all workspaces were charged, and what serving them cost.

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use jiff::Timestamp;

use super::{Format, moment, output};
use crate::store::{Database, Day, RevenueBy, Store};

#[derive(clap::Args)]
pub struct Command {
    /// What to sum by, with commas between
    #[arg(long, value_delimiter = ',', default_value = "day", ignore_case = true)]
    by: Vec<RevenueBy>,
    /// From this date in UTC, or a span back
    #[arg(long, value_name = "WHEN", value_parser = moment::since, default_value = "29d")]
    since: Timestamp,
    /// Through this date [default: today]
    #[arg(long, value_name = "DATE", value_parser = moment::day)]
    until: Option<Day>,
}

impl Command {
    pub fn run(mut self, database: &Database, format: Format) -> Result<()> {
        self.by.sort();
        self.by.dedup();
        let days = self.since.into()..=self.until.unwrap_or_else(|| Timestamp::now().into());
        let rows = Store::open_existing(database)?.revenue(days, &self.by)?;
        let mut columns = Vec::from_iter(self.by.iter().map(|&by| name(by)));
        columns.extend(["requests", "revenue", "refunds"]);
        if !self.by.contains(&RevenueBy::Workspace) {
            columns.extend(["cost", "attempts", "hedges", "failures"]);
        }
        output::rows(format, &columns, rows)
    }
}

fn name(by: RevenueBy) -> &'static str {
    match by {
        RevenueBy::Day => "day",
        RevenueBy::Workspace => "workspace",
        RevenueBy::Model => "model",
        RevenueBy::Route => "route",
    }
}

impl ValueEnum for RevenueBy {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Day, Self::Workspace, Self::Model, Self::Route]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(name(*self).into())
    }
}
