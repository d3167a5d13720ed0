//! `keln workspace`: who has a balance, and what it may use.

use anyhow::Result;

use super::limits::{LimitOptions, Removable, or_none, removable};
use super::{Format, output};
use crate::canonical::{Discount, Money, RequestId};
use crate::config::Config;
use crate::store::{Author, SettingsChange, Store, WorkspaceKind};

/// CSV keeps the place of each column, so new ones go at the end.
const COLUMNS: [&str; 11] = [
    "name",
    "kind",
    "metered",
    "balance",
    "requests_per_minute",
    "tokens_per_minute",
    "concurrent_requests",
    "budget",
    "budget_period",
    "budget_spent",
    "suspended",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a workspace with an empty balance
    Create {
        name: String,
        #[command(flatten)]
        options: SettingsOptions,
    },
    /// List the workspaces
    List,
    /// Change a workspace's metering, limits, budget, discount or models
    Set {
        name: String,
        #[command(flatten)]
        options: SettingsOptions,
    },
    /// Give a workspace another name
    Rename { name: String, new_name: String },
    /// Refuse all of a workspace's new requests
    Suspend { name: String },
    /// Serve a suspended workspace again
    Resume { name: String },
    /// Top up a balance
    Credit(EntryOptions),
    /// Take back credit, as a new entry
    Debit(EntryOptions),
    /// Give back the cost of one request
    Refund { name: String, request_id: RequestId },
    /// Show a workspace and its balance
    Show { name: String },
}

#[derive(clap::Args)]
pub struct EntryOptions {
    name: String,
    #[arg(allow_negative_numbers = true)]
    usd: Money,
    /// An id of your own, such as a payment's: the same reference is posted only once
    #[arg(long)]
    reference: Option<String>,
}

#[derive(clap::Args)]
pub struct SettingsOptions {
    /// Record its charges, but never refuse it for its balance
    #[arg(long, conflicts_with = "metered")]
    unmetered: bool,
    /// Refuse it when its balance is empty, as a new workspace is
    #[arg(long)]
    metered: bool,
    /// Whether it belongs to one person or a team
    #[arg(long, value_enum, ignore_case = true)]
    kind: Option<KindOption>,
    /// Requests a minute, or "none"
    #[arg(long, visible_alias = "rpm", value_name = "N", value_parser = limit)]
    requests_per_minute: Option<Removable<u32>>,
    /// Prompt and output tokens a minute, or "none"
    #[arg(long, visible_alias = "tpm", value_name = "N", value_parser = limit)]
    tokens_per_minute: Option<Removable<u32>>,
    /// Requests at once, or "none"
    #[arg(long, visible_alias = "concurrent", value_name = "N", value_parser = limit)]
    concurrent_requests: Option<Removable<u32>>,
    #[command(flatten)]
    limits: LimitOptions,
    /// What it gets off every price, from 0 to 100, or "none"
    #[arg(long, value_name = "PERCENT", value_parser = removable::<Discount>)]
    discount: Option<Removable<Discount>>,
    /// Send its requests only to routes that keep no data
    #[arg(long, conflicts_with = "no_zero_retention")]
    zero_retention: bool,
    /// Let its requests use any route, as a new workspace's do
    #[arg(long)]
    no_zero_retention: bool,
    /// Send an alert when its balance falls below this, or "none" for the default
    #[arg(long, value_name = "USD", value_parser = removable::<Money>)]
    low_balance: Option<Removable<Money>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KindOption {
    Personal,
    Team,
}

impl Command {
    pub fn run(self, config: &Config, format: Format) -> Result<()> {
        let mut store = match self {
            Self::Create { .. } => Store::open(&config.database()?)?,
            _ => Store::open_existing(&config.database()?)?,
        };
        let (author, mut change) = (Author::command(), SettingsChange::default());
        let is_suspension = matches!(self, Self::Suspend { .. });
        let is_debit = matches!(self, Self::Debit(_));
        let name = match self {
            Self::Create { name, options } => {
                let change = options.into_change(config);
                let created = store.edit(&author, |edit| edit.create_workspace(&name, &change))?;
                return output::object(format, &created);
            }
            Self::List => return output::rows(format, &COLUMNS, store.workspaces()?),
            Self::Show { name } => return output::object(format, &store.workspace_named(&name)?),
            Self::Credit(entry) | Self::Debit(entry) => {
                let id = store.workspace_named(&entry.name)?.id;
                let posted = store.edit(&author, |edit| match is_debit {
                    true => edit.debit(id, entry.usd, entry.reference.as_deref()),
                    false => edit.credit(id, entry.usd, entry.reference.as_deref()),
                })?;
                return output::object(format, &posted);
            }
            Self::Refund { name, request_id } => {
                let id = store.workspace_named(&name)?.id;
                return output::object(format, &store.refund(id, request_id)?);
            }
            Self::Set { name, options } => {
                change = options.into_change(config);
                name
            }
            Self::Rename { name, new_name } => {
                change.name = Some(new_name);
                name
            }
            Self::Suspend { name } | Self::Resume { name } => {
                change.suspended = Some(is_suspension);
                name
            }
        };
        let id = store.workspace_named(&name)?.id;
        output::object(format, &store.update_workspace(id, change)?)
    }
}

impl SettingsOptions {
    fn into_change(self, config: &Config) -> SettingsChange {
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        let (budget, models) = self.limits.into_changes(config);
        SettingsChange {
            name: None,
            kind: self.kind.map(Into::into),
            metered: switch(self.metered, self.unmetered),
            requests_per_minute: self.requests_per_minute,
            tokens_per_minute: self.tokens_per_minute,
            concurrent_requests: self.concurrent_requests,
            suspended: None,
            budget,
            discount: self.discount.map(Option::unwrap_or_default),
            models,
            zero_retention: switch(self.zero_retention, self.no_zero_retention),
            low_balance: self.low_balance,
        }
    }
}

impl From<KindOption> for WorkspaceKind {
    fn from(kind: KindOption) -> Self {
        match kind {
            KindOption::Personal => Self::Personal,
            KindOption::Team => Self::Team,
        }
    }
}

fn limit(typed: &str) -> Result<Removable<u32>, String> {
    or_none(typed, |typed| match typed.parse() {
        Ok(limit @ 1..) => Ok(limit),
        _ => Err("write a whole number from 1 to 4294967295"),
    })
}
