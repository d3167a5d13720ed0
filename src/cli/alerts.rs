//! `keln alerts`: the latest alerts, and whether the webhook took them.

use anyhow::Result;

use super::{Format, output};
use crate::store::{Alert, Database, Store};

#[derive(clap::Args)]
pub struct Command {
    /// Only this workspace's alerts
    workspace: Option<String>,
    /// Only the latest N
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        let workspace = self.workspace.map(|name| store.workspace_named(&name));
        let alerts = store.alerts(workspace.transpose()?.map(|it| it.id), None, self.limit)?;
        let columns = ["time", "id", "type", "delivery", "message"];
        output::rows(format, &columns, alerts.iter().map(Alert::with_delivery))
    }
}
