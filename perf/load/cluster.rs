//! Soaks two gateways on PostgreSQL while replicas come and go in DNS, and checks every limit.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::engine::{Answer, Engine};
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::Rig;
use crate::support::dns::DnsServer;
use crate::support::{Config, Gateway, Home, Postgres, eventually};
use crate::traffic::{Plan, Tally, Traffic};

const ANSWER: Answer = Answer::paced(20, 50);
/// How many replicas DNS names, stage after stage. Each stage begins with a different replica.
const STAGES: [usize; 6] = [2, 3, 1, 0, 2, 3];
const STAGE: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

const MAX_CONCURRENT: u64 = 30;
const REQUESTS_PER_MINUTE: u64 = 120;
const CONCURRENT: u64 = 10;

/// A workspace, its limit, and its clients at each gateway. Only the last two ask for too much.
const WORKSPACES: [(&str, &str, u64, [usize; 2]); 3] = [
    ("steady", "--concurrent", 120, [45, 15]),
    ("hasty", "--rpm", REQUESTS_PER_MINUTE, [2, 6]),
    ("wide", "--concurrent", CONCURRENT, [10, 10]),
];

#[derive(clap::Args)]
pub struct Options {
    /// Each round takes a minute, in which the replicas go down to none and back
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let (postgres, mut dns) = (Postgres::start(), DnsServer::stopped(100));
    let (mut engines, mut port) = (Vec::new(), 0);
    for host in 1..=4 {
        let engine = Engine::start_at(&rig.runtime, ANSWER, ([127, 0, 4, host], port).into())?;
        port = engine.address.port();
        engines.push(engine);
    }
    let replicas = |stage: usize| {
        let turned = engines.iter().cycle().skip(stage);
        turned
            .take(STAGES[stage % STAGES.len()])
            .map(|it| it.address)
    };
    dns.publish(replicas(0));
    let template = dns.template(&format!("gpu.cluster.local:{port}"), "dns");
    let config = Config::routes([template.with(&format!("max_concurrent = {MAX_CONCURRENT}"))]);
    let config = config.with(&format!("database = {:?}", postgres.url()));

    let home = Home::new(config).with_program(&rig.keln);
    let keys = WORKSPACES.map(|(name, option, limit, _)| {
        let key = home.workspace(name, "10000");
        (home.keln(&["workspace", "set", name, option, &limit.to_string()])).ok();
        key
    });
    let gateways = [(); 2].map(|()| home.serve_by(home.command_under(&rig.pinned(), &["serve"])));
    let began = Instant::now();
    let traffic = [0, 1, 2].map(|it| start_clients(rig, &gateways, &keys[it], WORKSPACES[it].3));

    let mut widest = 0;
    for stage in 0..STAGES.len() * usize::from(options.rounds) {
        dns.publish(replicas(stage));
        let end = Instant::now() + STAGE;
        while Instant::now() < end {
            sleep(SAMPLE_INTERVAL);
            widest = widest.max(
                traffic[2]
                    .iter()
                    .map(|it| it.tally().generating as u64)
                    .sum(),
            );
        }
    }
    traffic.iter().flatten().for_each(Traffic::stop);
    let seconds = began.elapsed().as_secs();
    let [steady, hasty, wide] = traffic.map(|pair| pair.map(Traffic::finish));

    let complete = |pair: &[Tally; 2]| pair.iter().map(|it| it.complete).sum::<u64>();
    let replies = complete(&steady) + complete(&hasty) + complete(&wide);
    let mut failures = Vec::from_iter(steady.iter().flat_map(|it| &it.failures));
    let of_the_greedy = hasty.iter().chain(&wide).flat_map(|it| &it.failures);
    failures.extend(of_the_greedy.filter(|(reason, _)| *reason != "status 429"));
    let failed: u64 = failures.iter().map(|(_, count)| **count).sum();
    let fullest = engines.iter().map(Engine::running_peak).max().unwrap_or(0);
    let allowed = REQUESTS_PER_MINUTE * (60 + seconds) / 60;
    let limits = [
        ("Most requests on one replica", fullest, MAX_CONCURRENT),
        ("Most streams under `--concurrent`", widest, CONCURRENT),
        ("Replies under `--rpm`", complete(&hasty), allowed),
    ];
    println!("| In {seconds} s | Measured | Limit |\n| --- | ---: | ---: |");
    println!("| Complete replies | {replies} | |\n| Failed requests | {failed} | |");
    for (name, measured, limit) in limits {
        println!("| {name} | {measured} | {limit} |");
    }

    ensure!(failed == 0, "clients saw failures: {failures:?}");
    for (name, measured, limit) in limits {
        let is_near = measured.abs_diff(limit) <= (limit / 10).max(1);
        ensure!(is_near, "{name}: {measured} is too far from {limit}");
    }
    eventually("a charge for each reply", || {
        home.keln(&["ledger", "audit", "--format", "json"]).json()["charges"] == replies
    });
    Ok(())
}

fn start_clients(
    rig: &Rig,
    gateways: &[Gateway; 2],
    key: &str,
    counts: [usize; 2],
) -> [Traffic; 2] {
    [0, 1].map(|index| {
        let address = gateways[index].address;
        let plan = Plan {
            address,
            prompt: Prompt::new(Api::Chat, Conversation::NONE, address, key),
            tokens: ANSWER.tokens,
            connections: counts[index],
            ramp: Duration::from_secs(2),
        };
        Traffic::start(&rig.runtime, plan)
    })
}
