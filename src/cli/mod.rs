//! The `keln` commands.

mod alerts;
mod check;
mod fingerprint;
mod fold;
mod history;
mod init;
mod key;
mod ledger;
mod limits;
mod moment;
pub mod output;
mod request;
mod revenue;
mod routes;
mod serve;
mod statement;
mod usage;
mod verify;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

pub use output::Format;

use crate::config::Config;
use crate::process::say;

/// A self-hosted, OpenAI-compatible inference gateway
#[derive(Parser)]
#[command(name = "keln", version)]
struct Arguments {
    /// The config file [default: keln.toml, if there is one]
    #[arg(long, short, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// How to print data
    #[arg(long, global = true, value_enum, default_value_t)]
    #[arg(ignore_case = true, display_order = 100)]
    format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a config file for the models of some engines
    Init(init::Command),
    /// Run the gateway
    Serve(serve::Command),
    /// Check the config file, and with --live its routes
    Check(check::Command),
    /// Show the live state of every route
    Routes(routes::Command),
    /// Compare each route with its model's reference, once
    Verify(verify::Command),
    /// List or reset the fingerprints of embedding models and rerankers
    #[command(subcommand)]
    Fingerprint(fingerprint::Command),
    /// Create, credit and change workspaces
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Create, change, rotate and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// List who made each credit, debit and change of settings
    History(history::Command),
    /// List a workspace's charges
    Usage(usage::Command),
    /// Show each workspace's month, from its opening to its closing balance
    Statement(statement::Command),
    /// Sum revenue, refunds and cost
    Revenue(revenue::Command),
    /// List the latest alerts
    Alerts(alerts::Command),
    /// Show what happened to one request
    Request(request::Command),
    /// Audit, back up, move or fold the ledger
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Print a script that completes keln's commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// Runs the command that the process was given.
pub fn run() -> ExitCode {
    match Arguments::parse().run() {
        Err(error) if !error.is::<output::ClosedPipe>() => {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

impl Arguments {
    fn run(self) -> Result<()> {
        let format = self.format;
        let config = || Config::load(self.config.as_deref());
        let database = || config()?.database();
        match self.command {
            Command::Init(command) => command.run(self.config),
            Command::Serve(command) => command.run(self.config),
            Command::Check(command) => command.run(config()?, format),
            Command::Routes(command) => command.run(&config()?, format),
            Command::Verify(command) => command.run(config()?, format),
            Command::Fingerprint(command) => command.run(&config()?, format),
            Command::Workspace(command) => command.run(&config()?, format),
            Command::Key(command) => command.run(&config()?, format),
            Command::History(command) => command.run(&database()?, format),
            Command::Usage(command) => command.run(&database()?, format),
            Command::Statement(command) => command.run(&database()?, format),
            Command::Revenue(command) => command.run(&database()?, format),
            Command::Alerts(command) => command.run(&database()?, format),
            Command::Request(command) => command.run(&database()?, format),
            Command::Ledger(command) => command.run(&database()?, format),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "keln", &mut script);
                output::line(String::from_utf8(script)?.trim_end())
            }
        }
    }
}
