//! Stops PostgreSQL under two loaded gateways, and checks that no client notices.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::engine::{Answer, Engine};
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::{self, CONTEXT_LENGTH, Rig};
use crate::support::{Gateway, Home, Postgres, WORKSPACE, eventually};
use crate::traffic::{Plan, Traffic};

const ANSWER: Answer = Answer::paced(24, 20);
/// The load runs for this long before the outage, and again after it.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// How long PostgreSQL is stopped
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// Clients of each gateway
    #[arg(long, default_value_t = 200)]
    connections: usize,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let mut postgres = Postgres::start();
    let engines = Engine::start_many(&rig.runtime, ANSWER, 2)?;
    let config = rig::config(engines.iter().map(Engine::url), CONTEXT_LENGTH);
    let config = config
        .with(&format!("database = {:?}", postgres.url()))
        .to_string();

    let homes = [(); 2].map(|()| Home::new(&config).with_program(&rig.keln));
    let key = homes[0].workspace(WORKSPACE, "10000");
    let gateways = homes.map(|home| home.serve_by(home.command_under(&rig.pinned(), &["serve"])));
    let traffic = gateways.each_ref().map(|gateway| {
        let plan = Plan {
            address: gateway.address,
            prompt: Prompt::new(Api::Chat, Conversation::NONE, gateway.address, &key),
            tokens: ANSWER.tokens,
            connections: options.connections,
            ramp: Duration::from_secs(1),
        };
        Traffic::start(&rig.runtime, plan)
    });
    let complete = || traffic.iter().map(|it| it.tally().complete).sum::<u64>();

    sleep(MARGIN);
    postgres.crash();
    let before = complete();
    sleep(Duration::from_secs(options.seconds));
    let during = complete() - before;
    postgres.resume();
    let resumed = Instant::now();
    eventually("the gateways to catch up", || {
        gateways.iter().all(has_caught_up)
    });
    let catching_up = resumed.elapsed().as_secs_f64();
    sleep(MARGIN);

    let tallies = traffic.map(Traffic::finish);
    let complete: u64 = tallies.iter().map(|tally| tally.complete).sum();
    let failed: u64 = tallies.iter().map(|tally| tally.failed()).sum();
    eventually("the last charges", || gateways.iter().all(has_caught_up));
    // The audit also fails if a request is charged twice.
    let audit = gateways[0]
        .home
        .keln(&["ledger", "audit", "--format", "json"])
        .json();
    println!(
        "| Measure | Result |\n| --- | ---: |\n\
         | Complete replies | {complete} |\n\
         | Of those, in {} s without PostgreSQL | {during} |\n\
         | Failed requests | {failed} |\n\
         | Charges | {} |\n\
         | Time to catch up | {catching_up:.1} s |\n\
         | Ledger audit | clean |",
        options.seconds, audit["charges"]
    );
    ensure!(
        failed == 0,
        "requests failed: {:?}",
        tallies.map(|tally| tally.failures)
    );
    ensure!(
        audit["charges"] == complete,
        "the charges do not match the replies"
    );
    Ok(())
}

fn has_caught_up(gateway: &Gateway) -> bool {
    let metrics = gateway.admin.get("/metrics");
    let has = |name| metrics.text().lines().any(|line| line == name);
    has("keln_ledger_up 1") && has("keln_ledger_journaled_charges 0")
}
