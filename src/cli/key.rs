//! `keln key`: the keys of workspaces and operators.

use std::collections::HashMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::{Format, moment, output};
use crate::canonical::Money;
use crate::store::{Database, Key, NewKey, Store};

const COLUMNS: [&str; 9] = [
    "id",
    "workspace",
    "name",
    "hint",
    "status",
    "spent",
    "spend_cap",
    "models",
    "expires_at",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key. It is never shown again
    Create(KeyOptions),
    /// List the keys of one workspace, or all keys
    List { workspace: Option<String> },
    /// Stop a key from working
    Revoke {
        /// Its id in `keln key list`, or the key itself
        key: String,
    },
}

#[derive(clap::Args)]
pub struct KeyOptions {
    /// The workspace that pays for its requests
    #[arg(required_unless_present = "admin")]
    workspace: Option<String>,
    /// Make an operator's key, for the admin API and dashboard
    #[arg(long, conflicts_with_all = ["workspace", "models", "spend_cap"])]
    admin: bool,
    /// What the key is for
    #[arg(long)]
    name: Option<String>,
    /// Its last day, or the time at which it stops working, in UTC; or a span such as 30d
    #[arg(long, value_name = "WHEN", value_parser = moment::expiry)]
    expires: Option<Timestamp>,
    /// The only models that it may use, by id
    #[arg(long, alias = "model", value_name = "ID,…", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// The most that it may ever spend
    #[arg(long, value_name = "USD")]
    spend_cap: Option<Money>,
}

#[derive(Serialize)]
struct ListedKey<'a> {
    #[serde(flatten)]
    key: Key,
    workspace: Option<&'a String>,
    status: &'static str,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = match self {
            Self::Create(KeyOptions { admin: true, .. }) => Store::open(database)?,
            _ => Store::open_existing(database)?,
        };
        let keys = match self {
            Self::Create(create) => {
                let new = NewKey {
                    workspace: workspace_id(&mut store, create.workspace)?,
                    name: create.name,
                    models: create.models,
                    spend_cap: create.spend_cap,
                    expires_at: create.expires,
                };
                let (_, secret) = store.create_key(&new)?;
                return output::line(secret);
            }
            Self::List { workspace } => {
                let workspace = workspace_id(&mut store, workspace)?;
                store.keys(workspace)?
            }
            Self::Revoke { key } => {
                let id = key_id(&mut store, &key)?;
                vec![store.revoke_key(id)?]
            }
        };
        print(&mut store, keys, format)
    }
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
    Ok(key.context(advice)?.id)
}

fn print(store: &mut Store, keys: Vec<Key>, format: Format) -> Result<()> {
    let workspaces = store.workspaces()?.into_iter();
    let names: HashMap<_, _> = workspaces.map(|it| (it.id, it.name)).collect();
    let rows = keys.into_iter().map(|key| ListedKey {
        workspace: key.workspace_id.and_then(|id| names.get(&id)),
        status: match key {
            _ if key.revoked_at.is_some() => "revoked",
            _ if !key.is_active(Timestamp::now()) => "expired",
            _ if key.workspace_id.is_none() => "admin",
            _ => "active",
        },
        key,
    });
    output::rows(format, &COLUMNS, rows)
}
