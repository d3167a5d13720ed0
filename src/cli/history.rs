//! `keln history`: who made each entry and each change of settings.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Format, output};
use crate::store::{Database, LoggedChange, Store};

const COLUMNS: [&str; 6] = ["time", "author", "action", "workspace", "key", "changes"];
const TABLE_ROWS_DEFAULT: u64 = 100;
const PAGE_ROWS: u32 = 1000;

#[derive(clap::Args)]
pub struct Command {
    /// Only this workspace and its keys
    workspace: Option<String>,
    /// At most this many of the latest [default: 100 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        let workspace = self.workspace.map(|name| store.workspace_named(&name));
        let workspace = workspace.transpose()?.map(|workspace| workspace.id);
        let mut left = self.limit.unwrap_or(match format {
            Format::Table => TABLE_ROWS_DEFAULT,
            Format::Json | Format::Csv => u64::MAX,
        });
        let (mut printer, mut before) = (output::Printer::new(format, &COLUMNS)?, None);
        loop {
            let page = store.change_log(workspace, before, left.min(PAGE_ROWS.into()) as u32)?;
            let Some(last) = page.last() else {
                return printer.finish();
            };
            (before, left) = (Some(last.id), left - page.len() as u64);
            for change in &page {
                match format {
                    Format::Json => printer.push(change)?,
                    Format::Table | Format::Csv => printer.push(&in_words(change))?,
                }
            }
        }
    }
}

fn in_words(change: &LoggedChange) -> Value {
    let key = |name: &str, id: u64| format!("{name} ({id})");
    let fields = change
        .changes
        .iter()
        .map(|(name, field)| match &field["from"] {
            Value::Null => format!("{name}: {}", plain(name, &field["to"])),
            from => format!(
                "{name}: {} → {}",
                plain(name, from),
                plain(name, &field["to"])
            ),
        });
    let (author, subject) = (&change.author, change.key_name.as_deref());
    json!({
        "time": change.time,
        "author": author.key_id.map_or(author.name.clone(), |id| key(&author.name, id)),
        "action": change.action,
        "workspace": change.workspace,
        "key": subject.zip(change.subject.key_id).map(|(name, id)| key(name, id)),
        "changes": Vec::from_iter(fields),
    })
}

fn plain(field: &str, value: &Value) -> String {
    match value {
        Value::Null if field == "models" => "all".into(),
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
