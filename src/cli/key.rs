//! `keln key`: the keys of workspaces and operators.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde_json::json;

use super::limits::{LimitOptions, Removable, or_none, removable};
use super::{Format, moment, output};
use crate::canonical::Money;
use crate::config::Config;
use crate::process::say;
use crate::store::KeyManager::Operator;
use crate::store::{Author, IssuedKey, Key, KeyChange, NewKey, OVERLAP_DEFAULT, Store};

/// CSV keeps the place of each column, so new ones go at the end.
const COLUMNS: [&str; 13] = [
    "id",
    "workspace",
    "name",
    "hint",
    "status",
    "spent",
    "spend_cap",
    "models",
    "expires_at",
    "owner",
    "budget",
    "budget_period",
    "budget_spent",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key. It is never shown again
    Create {
        /// The workspace that pays for its requests
        #[arg(required_unless_present = "admin")]
        workspace: Option<String>,
        /// Make an operator's key, for the admin API and dashboard
        #[arg(long, conflicts_with_all = ["workspace", "owner", "models", "spend_cap", "budget"])]
        admin: bool,
        /// Let it make, limit, rotate and revoke the workspace's keys on /dashboard
        #[arg(long)]
        owner: bool,
        #[command(flatten)]
        options: KeyOptions,
    },
    /// List the keys of one workspace, or all keys
    List { workspace: Option<String> },
    /// Change a key's name or limits
    Set {
        /// Its id in `keln key list`, or the key itself
        key: String,
        #[command(flatten)]
        options: KeyOptions,
    },
    /// Print a new secret for a key, which keeps its id, limits and spending
    Rotate {
        /// Its id in `keln key list`, or the key itself
        key: String,
        /// How long the old secret goes on working, such as 2h, or 0 [default: 1d]
        #[arg(long, value_name = "SPAN", value_parser = overlap)]
        overlap: Option<Duration>,
    },
    /// Stop a key from working
    Revoke {
        /// Its id in `keln key list`, or the key itself
        key: String,
    },
}

#[derive(clap::Args)]
pub struct KeyOptions {
    /// What the key is for
    #[arg(long)]
    name: Option<String>,
    /// Its last day, or the time at which it stops working, in UTC; a span such as 30d; or "none"
    #[arg(long, value_name = "WHEN", value_parser = |typed: &str| or_none(typed, moment::expiry))]
    expires: Option<Removable<Timestamp>>,
    /// The most that it may ever spend, or "none"
    #[arg(long, value_name = "USD", value_parser = removable::<Money>)]
    spend_cap: Option<Removable<Money>>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Command {
    pub fn run(self, config: &Config, format: Format) -> Result<()> {
        let mut store = match self {
            Self::Create { admin: true, .. } => Store::open(&config.database()?)?,
            _ => Store::open_existing(&config.database()?)?,
        };
        let author = Author::command();
        let keys = match self {
            Self::Create {
                workspace,
                owner,
                options,
                ..
            } => {
                let new = NewKey {
                    workspace: workspace_id(&mut store, workspace)?,
                    is_owner: owner,
                    settings: options.into_change(config),
                };
                let issued = store.edit(&author, |edit| edit.create_key(Operator, &new))?;
                return print_secret(&issued, format);
            }
            Self::List { workspace } => {
                let workspace = workspace_id(&mut store, workspace)?;
                store.keys(workspace)?
            }
            Self::Set { key, options } => {
                let (id, change) = (key_id(&mut store, &key)?, options.into_change(config));
                vec![store.edit(&author, |edit| edit.update_key(Operator, id, &change))?]
            }
            Self::Rotate { key, overlap } => {
                let (id, overlap) = (
                    key_id(&mut store, &key)?,
                    overlap.unwrap_or(OVERLAP_DEFAULT),
                );
                let issued = store.edit(&author, |edit| edit.rotate_key(Operator, id, overlap))?;
                match issued.key.previous_expires_at {
                    Some(until) => say(format_args!("The old secret works until {until:.0}.")),
                    None => say(format_args!("The old secret no longer works.")),
                }
                return print_secret(&issued, format);
            }
            Self::Revoke { key } => {
                let id = key_id(&mut store, &key)?;
                vec![store.revoke_key(id)?]
            }
        };
        print(&mut store, keys, format)
    }
}

impl KeyOptions {
    fn into_change(self, config: &Config) -> KeyChange {
        let (budget, models) = self.limits.into_changes(config);
        KeyChange {
            name: self.name,
            models,
            spend_cap: self.spend_cap,
            budget,
            expires_at: self.expires,
        }
    }
}

fn overlap(typed: &str) -> Result<Duration, &'static str> {
    let span = match typed.trim() {
        "0" => Some(Span::new()),
        typed => typed.to_lowercase().parse().ok(),
    };
    let length = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let length = length.and_then(|length| length.try_into().ok());
    length.ok_or("write a span such as 30m, 12h or 7d, or 0")
}

fn workspace_id(store: &mut Store, name: Option<String>) -> Result<Option<u64>> {
    let workspace = name.map(|name| store.workspace_named(&name)).transpose()?;
    Ok(workspace.map(|workspace| workspace.id))
}

fn key_id(store: &mut Store, typed: &str) -> Result<u64> {
    if let Ok(id) = typed.trim().parse() {
        return Ok(id);
    }
    let key = store.key_with_secret(typed.as_bytes())?;
    let advice = "there is no such key: give its id in `keln key list`, or the whole key";
    let key = key.context(advice)?;
    // Whoever revokes an old secret seldom means to end the new one too.
    ensure!(
        key.has_newest_secret(typed.as_bytes()),
        "this is an old secret of key {id}, which has been rotated: to change the key and its \
         new secret, give the id {id}",
        id = key.id
    );
    Ok(key.id)
}

/// Only JSON has more than the secret, so that a shell can take the output as the key.
fn print_secret(issued: &IssuedKey, format: Format) -> Result<()> {
    match format {
        Format::Json => output::object(format, issued),
        Format::Table | Format::Csv => output::line(&issued.secret),
    }
}

fn print(store: &mut Store, keys: Vec<Key>, format: Format) -> Result<()> {
    let workspaces = store.workspaces()?.into_iter();
    let names: HashMap<_, _> = workspaces.map(|it| (it.id, it.name)).collect();
    let rows = keys.into_iter().map(|key| {
        let mut row = json!(key);
        row["workspace"] = json!(key.workspace_id.and_then(|id| names.get(&id)));
        if key.workspace_id.is_none() && key.is_valid() {
            row["status"] = "admin".into();
        }
        row
    });
    output::rows(format, &COLUMNS, rows)
}
