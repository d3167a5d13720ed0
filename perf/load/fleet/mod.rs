//! The simulation's engines and conversations behind real sockets, through keln and its peers.
//!
//! Each gateway has a fleet of its own, and all run at once, so that the machine's noise meets them alike.

mod client;
mod contender;
#[path = "../../fleet/model/mod.rs"]
pub mod model;
mod server;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::Instant;

use crate::peer::{Peer, Running};
use crate::rig::Rig;
use crate::support::wait_for;
use client::Client;
use contender::Contender;
use model::outcome::{Outcome, print_table};
use model::parameters::{HANG_SHARE, LOAD};
use model::traffic::{self, Load, Turn};
use server::Fleet;
use trial::Trial;

/// The trials start this far apart, so that their copies of one request do not wait for each other.
const STAGGER: Duration = Duration::from_millis(500);
/// With hangs, keln's p99 may be at most this share of the best peer's.
const P99_RATIO_MAX: f64 = 0.5;

#[derive(clap::Args)]
pub struct Options {
    /// Each seed draws other traffic, and is one run
    #[arg(long, value_delimiter = ',', default_value = "11,12,13")]
    seeds: Vec<u64>,
    /// How many of the model's seconds pass in one real second
    #[arg(long, default_value_t = 2.0)]
    compression: f64,
    /// smg and vllm-router each run once for each of these values of `--balance-abs-threshold`
    #[arg(long, value_delimiter = ',', default_value = "64,16,4")]
    balance_thresholds: Vec<u32>,
}

/// A contender that is ready for its trial.
struct Lane {
    trial: Arc<Trial>,
    gateway: Running,
    _fleet: Fleet,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let mut contenders = vec![Contender::Keln, Contender::Nginx];
    for peer in [Peer::Smg, Peer::VllmRouter] {
        let thresholds = options.balance_thresholds.iter();
        contenders.extend(thresholds.map(|&balance_threshold| Contender::Router {
            peer,
            balance_threshold,
        }));
    }
    let mut versions = Vec::from_iter(contenders.iter().map(|it| it.peer().version(rig)));
    versions.dedup();
    println!("{}.", versions.join(", "));

    let mut is_met = true;
    for &seed in &options.seeds {
        is_met &= compare(rig, &contenders, seed, options.compression)?;
    }
    ensure!(is_met, "keln has missed a target");
    Ok(())
}

/// Runs every contender with hangs and without. Returns whether keln has met its targets.
fn compare(
    rig: &Rig,
    contenders: &[Contender],
    seed: u64,
    compression: f64,
) -> anyhow::Result<bool> {
    let turns: Arc<[Turn]> = traffic::generate(seed, Load::WholePrompts(LOAD)).into();
    let hang_shares = [HANG_SHARE, 0.0];
    let mut lanes = Vec::new();
    for hang_share in hang_shares {
        for &contender in contenders {
            let trial = Trial::new(turns.clone(), hang_share, compression);
            lanes.push(Lane::start(rig, contender, trial)?);
        }
    }
    let runs = Vec::from_iter(lanes.iter().zip(1..).map(|(lane, place)| {
        let (client, start) = (lane.client(), Instant::now() + STAGGER * place);
        rig.runtime.spawn(client.converse(start))
    }));
    runs.into_iter()
        .try_for_each(|it| rig.runtime.block_on(it))?;

    let mut is_met = true;
    for (lanes, hang_share) in lanes.chunks(contenders.len()).zip(hang_shares) {
        println!(
            "\nSeed {seed}, {}% of attempts hanging:\n",
            100.0 * hang_share
        );
        let outcomes = lanes.iter().map(|it| it.trial.outcome());
        let rows = Vec::from_iter(contenders.iter().map(|it| it.name()).zip(outcomes));
        print_table(&rows);
        let [median, p99] = [0.5, 0.99].map(|it| over_the_best_peer(&rows, it));
        let lateness = 1e3 * lanes[0].trial.lateness_p99();
        println!("\nkeln over the best peer: median {median:.2}, p99 {p99:.2}.");
        println!("99% of the rig's requests left within {lateness:.0} ms of their time.");
        is_met &= rows[0].1.unfinished == 0;
        is_met &= match hang_share > 0.0 {
            true => p99 <= P99_RATIO_MAX,
            false => median <= 1.0 && p99 <= 1.0,
        };
    }
    Ok(is_met)
}

/// keln is the first row.
fn over_the_best_peer(rows: &[(String, Outcome)], quantile: f64) -> f64 {
    let peers = rows[1..].iter().map(|(_, it)| it.quantile(quantile));
    rows[0].1.quantile(quantile) / peers.fold(f64::INFINITY, f64::min)
}

impl Lane {
    fn start(rig: &Rig, contender: Contender, trial: Trial) -> anyhow::Result<Self> {
        let trial = Arc::new(trial);
        let fleet = rig.runtime.block_on(Fleet::start(&trial))?;
        let lane = Self {
            trial,
            gateway: contender.start(rig, &fleet.addresses),
            _fleet: fleet,
        };
        wait_for("a first reply", || {
            rig.runtime.block_on(lane.client().greet()).ok()
        });
        Ok(lane)
    }

    fn client(&self) -> Client {
        Client {
            trial: self.trial.clone(),
            address: self.gateway.address,
            key: self.gateway.key.clone(),
        }
    }
}
