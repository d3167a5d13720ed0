//! The dashboard on a large ledger: each view's load time, the export's memory, and what they cost serving.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::engine::{Answer, Engine};
use crate::meter::{self, median};
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::{self, CONTEXT_LENGTH, Rig};
use crate::support::{Client, Gateway, History, Home, Outcome, json, tools};
use crate::traffic::{Plan, Traffic};

const LARGE_WORKSPACE_KEYS: usize = 40;
const SMALL_WORKSPACES: usize = 100;
const RUNS: usize = 7;
const ANSWER: Answer = Answer::paced(20, 10);
const STREAMS: usize = 20;
const SERVING_TIME: Duration = Duration::from_secs(5);
const SERVING_ROUNDS: usize = 3;

const WORKSPACE_VIEWS: &[&str] = &[
    "overview",
    "overview?days=90&by=key",
    "charges",
    "charges?outcome=interrupted",
    "charges?model=meta/llama-3.3-70b",
    "charges?key_id=40&model=meta/llama-3.3-70b&outcome=client_left",
    "charges?model=meta/llama-3.3-70b&outcome=out_of_funds",
    "balance",
    "models",
];
const OPERATOR_VIEWS: &[&str] = &[
    "routes",
    "revenue?days=90",
    "workspaces",
    "workspaces?id=1&tab=keys",
];
const HEAVIEST_REPORT: &str = "/dashboard/api/usage?by=day,model,key";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5_000_000)]
    charges: usize,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let engine = Engine::start(&rig.runtime, ANSWER)?;
    let home = Home::new(rig::config([engine.url()], CONTEXT_LENGTH));
    eprintln!("Writing {} charges", options.charges);
    let (key, admin_key) = fill(&home, options.charges);
    let gateway = rig.start_keln(home);
    let member = gateway.client.with_key(&key);

    println!("| View | Median | Slowest of {RUNS} |\n|---|---|---|");
    print_load_times(&gateway.client, &key, WORKSPACE_VIEWS)?;
    print_load_times(&gateway.admin, &admin_key, OPERATOR_VIEWS)?;

    let resident_mib = || meter::usage(&gateway.process).resident_kib / 1024;
    let (start, before) = (Instant::now(), resident_mib());
    let mut most = before;
    let rows = export(&gateway, &key, || {
        most = most.max(resident_mib());
        true
    })?;
    let seconds = start.elapsed().as_secs();
    println!(
        "\nExport: {rows} rows in {seconds} s. Memory: {before} MiB before, at most {most} MiB during."
    );

    println!("\n| Serving beside | First token p50 | p99 | Replies |\n|---|---|---|---|");
    type Work<'a> = &'a (dyn Fn(&AtomicBool) + Sync);
    let besides: [(&str, Work); 3] = [
        ("nothing", &|_| {}),
        ("reports", &|is_over| {
            while !is_over.load(Ordering::Relaxed) {
                assert_eq!(member.get(HEAVIEST_REPORT).status, 200);
            }
        }),
        ("exports", &|is_over| {
            let goes_on = || !is_over.load(Ordering::Relaxed);
            while goes_on() {
                export(&member, &key, goes_on).expect("the export works");
            }
        }),
    ];
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..SERVING_ROUNDS {
        for ((_, beside), samples) in besides.iter().zip(&mut samples) {
            samples.push(serve(rig, &gateway, *beside)?);
        }
    }
    for ((name, _), samples) in besides.iter().zip(samples) {
        let [p50, p99, replies] =
            [0, 1, 2].map(|figure| median(samples.iter().map(|it| it[figure])).unwrap_or(0.0));
        println!("| {name} | {p50:.2} ms | {p99:.2} ms | {replies} |");
    }
    Ok(())
}

/// Returns a key of the workspace that has most of the charges, and an admin key.
fn fill(home: &Home, charges: usize) -> (String, String) {
    let mut history = History::open(home);
    let names: Vec<_> = (1..=LARGE_WORKSPACE_KEYS)
        .map(|number| format!("key-{number}"))
        .collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (_, key) = history.workspace("large", "1000000", &names);
    for number in 1..=SMALL_WORKSPACES {
        history.workspace(&format!("small-{number}"), "10000", &["key"]);
    }
    history.fill(charges);
    (key, history.admin_key())
}

fn print_load_times(listener: &Client, key: &str, views: &[&str]) -> anyhow::Result<()> {
    tools::node_modules();
    let url = format!("http://{}", listener.address);
    let setting = json!({"url": url, "key": key, "views": views, "runs": RUNS});
    let mut node = Command::new("node");
    node.arg(tools::repository().join("tests/browser/load-times.js"));
    let printed = Outcome::of(node.env("SETTING", setting.to_string())).json();
    for (view, times) in views
        .iter()
        .zip(serde_json::from_value::<Vec<Vec<f64>>>(printed)?)
    {
        let slowest = times.iter().copied().fold(0.0, f64::max);
        println!(
            "| `{view}` | {:.0} ms | {slowest:.0} ms |",
            median(times).unwrap_or(0.0)
        );
    }
    Ok(())
}

/// Counts the export's rows, and asks now and then whether to go on.
fn export(
    listener: &Client,
    key: &str,
    mut goes_on: impl FnMut() -> bool,
) -> anyhow::Result<usize> {
    let request = ureq::get(format!(
        "http://{}/dashboard/api/charges.csv",
        listener.address
    ));
    let request = request.config().proxy(None).build();
    let reply = request
        .header("authorization", format!("Bearer {key}"))
        .call()?;
    let mut body = BufReader::new(reply.into_body().into_reader());
    body.skip_until(b'\n')?;
    let mut rows = 0;
    while body.skip_until(b'\n')? > 0 && (rows % 5000 != 0 || goes_on()) {
        rows += 1;
    }
    Ok(rows)
}

/// The median and 99th percentile of first-token times in milliseconds, and the replies served.
fn serve(
    rig: &Rig,
    gateway: &Gateway,
    beside: &(dyn Fn(&AtomicBool) + Sync),
) -> anyhow::Result<[f64; 3]> {
    let is_over = AtomicBool::new(false);
    let tally = scope(|threads| {
        threads.spawn(|| beside(&is_over));
        let plan = Plan {
            address: gateway.address,
            prompt: Prompt::new(Api::Chat, Conversation::NONE, gateway.address, &gateway.key),
            tokens: ANSWER.tokens,
            connections: STREAMS,
            ramp: Duration::from_millis(200),
        };
        let traffic = Traffic::start(&rig.runtime, plan);
        sleep(SERVING_TIME);
        let tally = traffic.finish();
        is_over.store(true, Ordering::Relaxed);
        tally
    });
    ensure!(tally.failed() == 0, "replies failed: {:?}", tally.failures);
    let millis = |quantile| tally.first_token_ns.value_at_quantile(quantile) as f64 / 1e6;
    Ok([millis(0.5), millis(0.99), tally.complete as f64])
}
