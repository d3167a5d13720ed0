//! Measures keln over real sockets. Run it through `perf/run`; `docs/performance.md` has the method.

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod answer;
mod chart;
mod chunks;
mod cluster;
mod compare;
mod dashboard;
mod engine;
mod failover;
pub mod fleet;
mod flood;
mod floor;
mod gray;
mod meter;
mod outage;
mod peer;
mod prompt;
mod report;
mod rig;
mod soak;
mod traffic;
mod vectors;
mod wire;
mod workload;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use rig::Rig;

#[derive(Parser)]
#[command(
    bin_name = "perf/run",
    about = "Measures keln over real sockets",
    args_override_self = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The binary to measure
    #[arg(long, global = true, default_value = "target/release/keln")]
    keln: PathBuf,
    /// A second build of keln, which the peer `other` runs
    #[arg(long, global = true)]
    other: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Limits on two gateways and PostgreSQL, while replicas come and go in DNS
    Cluster(cluster::Options),
    /// CPU, memory and delay beside other proxies
    Compare(compare::Options),
    /// The dashboard on a ledger of 5 million charges
    Dashboard(dashboard::Options),
    /// How long a client waits when its route hangs, stalls or dies
    Failover(failover::Options),
    /// First-token times on a modelled fleet, beside other routers
    Fleet(fleet::Options),
    /// Memory, and a second workspace, under floods of costly requests
    Flood(flood::Options),
    /// A relay that only copies bytes, which `compare` starts as the peer `floor`
    Floor(floor::Options),
    /// The replies harmed when one of three routes turns bad but stays up
    Gray(gray::Options),
    /// Two gateways under load while PostgreSQL is stopped
    Outage(outage::Options),
    /// Many streams through route failures, reloads and an upgrade
    Soak(soak::Options),
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let rig = || Rig::new(arguments.keln, arguments.other);
    match arguments.command {
        Command::Cluster(options) => cluster::run(&rig()?, &options),
        Command::Compare(options) => compare::run(&rig()?, &options),
        Command::Dashboard(options) => dashboard::run(&rig()?, &options),
        Command::Failover(options) => failover::run(&rig()?, &options),
        Command::Fleet(options) => fleet::run(&rig()?, &options),
        Command::Flood(options) => flood::run(&rig()?, &options),
        Command::Floor(options) => floor::run(&options),
        Command::Gray(options) => gray::run(&rig()?, &options),
        Command::Outage(options) => outage::run(&rig()?, &options),
        Command::Soak(options) => soak::run(&rig()?, &options),
    }
}
