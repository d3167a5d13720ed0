//! `keln statement`: each workspace's month.

use anyhow::Result;

use super::{Format, output};
use crate::store::{Database, Month, Statement, Store};

const TABLE_COLUMNS: [&str; 8] = [
    "workspace",
    "month",
    "line",
    "model",
    "requests",
    "prompt_tokens",
    "completion_tokens",
    "amount",
];

#[derive(clap::Args)]
pub struct Command {
    /// Only this workspace
    workspace: Option<String>,
    /// A month in UTC, such as 2027-01 [default: the present one]
    #[arg(long)]
    month: Option<Month>,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        let month = self.month.unwrap_or_else(Month::present);
        let statements = match &self.workspace {
            Some(name) => {
                let workspace = store.workspace_named(name)?;
                vec![store.statement(workspace.id, month)?]
            }
            None => store.statements(month)?,
        };
        let lines = statements.iter().flat_map(Statement::lines);
        match format {
            Format::Json => output::rows(format, &[], &statements),
            Format::Csv => output::rows(format, &Statement::COLUMNS, lines),
            Format::Table => output::rows(format, &TABLE_COLUMNS, lines),
        }
    }
}
