//! `keln workspace`: who has a balance, and what it may use.

use anyhow::Result;

use super::{Format, output};
use crate::canonical::{Money, RequestId};
use crate::store::{Database, SettingsChange, Store, WorkspaceKind, WorkspaceSettings};

const COLUMNS: [&str; 7] = [
    "name",
    "kind",
    "metered",
    "balance",
    "requests_per_minute",
    "tokens_per_minute",
    "concurrent_requests",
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
    /// Change a workspace's metering or limits
    Set {
        name: String,
        #[command(flatten)]
        options: SettingsOptions,
    },
    /// Top up a balance
    #[command(allow_negative_numbers = true)]
    Credit {
        name: String,
        usd: Money,
        /// A payment's id: the same reference is credited only once
        #[arg(long)]
        reference: Option<String>,
    },
    /// Give back the cost of one request
    Refund { name: String, request_id: RequestId },
    /// Show a workspace and its balance
    Show { name: String },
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
    requests_per_minute: Option<LimitOption>,
    /// Prompt and output tokens a minute, or "none"
    #[arg(long, visible_alias = "tpm", value_name = "N", value_parser = limit)]
    tokens_per_minute: Option<LimitOption>,
    /// Requests at once, or "none"
    #[arg(long, visible_alias = "concurrent", value_name = "N", value_parser = limit)]
    concurrent_requests: Option<LimitOption>,
}

/// `None` removes the limit. The alias keeps clap from reading the option's value as optional.
type LimitOption = Option<u32>;

#[derive(Clone, Copy, clap::ValueEnum)]
enum KindOption {
    Personal,
    Team,
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = match self {
            Self::Create { .. } => Store::open(database)?,
            _ => Store::open_existing(database)?,
        };
        match self {
            Self::Create { name, options } => {
                let settings = WorkspaceSettings::default().with(options.into());
                output::object(format, &store.create_workspace(&name, &settings)?)
            }
            Self::List => output::rows(format, &COLUMNS, store.workspaces()?),
            Self::Set { name, options } => {
                let id = store.workspace_named(&name)?.id;
                output::object(format, &store.update_workspace(id, options.into())?)
            }
            Self::Credit {
                name,
                usd,
                reference,
            } => {
                let id = store.workspace_named(&name)?.id;
                output::object(format, &store.credit(id, usd, reference.as_deref())?)
            }
            Self::Refund { name, request_id } => {
                let id = store.workspace_named(&name)?.id;
                output::object(format, &store.refund(id, request_id)?)
            }
            Self::Show { name } => output::object(format, &store.workspace_named(&name)?),
        }
    }
}

impl From<SettingsOptions> for SettingsChange {
    fn from(options: SettingsOptions) -> Self {
        Self {
            kind: options.kind.map(Into::into),
            metered: (options.metered || options.unmetered).then_some(options.metered),
            requests_per_minute: options.requests_per_minute,
            tokens_per_minute: options.tokens_per_minute,
            concurrent_requests: options.concurrent_requests,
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

fn limit(typed: &str) -> Result<LimitOption, &'static str> {
    match typed.trim().parse() {
        Ok(limit @ 1..) => Ok(Some(limit)),
        _ if typed.trim().eq_ignore_ascii_case("none") => Ok(None),
        _ => Err("write a whole number from 1 to 4294967295, or \"none\""),
    }
}
