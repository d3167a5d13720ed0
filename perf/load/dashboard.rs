//! The dashboard on a large ledger: each view's load time, the export's memory, and what reports,
//! exports and folds cost serving.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use keln::store::ChargeFilter;

use crate::engine::{Answer, Engine};
use crate::meter::{self, median};
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::{self, CONTEXT_LENGTH, Rig};
use crate::support::{Client, Gateway, History, Home, Outcome, json, tools};
use crate::traffic::{Plan, Traffic};

const LARGE_WORKSPACE_KEYS: usize = 40;
const SMALL_WORKSPACES: usize = 100;
const REFUNDS: u32 = 1_000;
const FOLDED_DAYS_AGO: i64 = 75;
const RUNS: usize = 7;
const ANSWER: Answer = Answer::paced(20, 10);
const STREAMS: usize = 20;
const SERVING_TIME: Duration = Duration::from_secs(5);
const SERVING_ROUNDS: usize = 3;

/// In an address, `ID`, `KEY`, `REQUEST`, `MONTH` and `DATE` stand for values of the ledger.
const WORKSPACE_VIEWS: &[&str] = &[
    "overview",
    "overview?days=90&by=key",
    "charges",
    "charges?outcome=interrupted",
    "charges?model=meta/llama-3.3-70b",
    "charges?key_id=KEY&model=meta/llama-3.3-70b&outcome=client_left",
    "charges?model=meta/llama-3.3-70b&outcome=out_of_funds",
    "charges?request_id=REQUEST",
    "balance",
    "statements?month=MONTH",
    "keys",
    "alerts",
    "models",
];
const OPERATOR_VIEWS: &[&str] = &[
    "routes",
    "requests",
    "requests?id=REQUEST",
    "alerts",
    "revenue?days=90",
    "statements?month=MONTH",
    "history",
    "archive?before=DATE",
    "workspaces",
    "workspaces?id=ID&tab=keys",
    "workspaces?id=ID&tab=charges",
];
const HEAVIEST_REPORT: &str = "/dashboard/api/usage?by=day,model,key";

struct FilledLedger {
    /// A key of the workspace that has most of the charges.
    key: String,
    admin_key: String,
    /// What each placeholder of an address stands for.
    values: [(&'static str, String); 5],
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5_000_000)]
    charges: usize,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let engine = Engine::start(&rig.runtime, ANSWER)?;
    let home = Home::new(rig::config([engine.url()], CONTEXT_LENGTH));
    eprintln!("Writing {} charges", options.charges);
    let FilledLedger {
        key,
        admin_key,
        values,
    } = fill(&home, options.charges)?;
    let gateway = rig.start_keln(home);
    let member = gateway.client.with_key(&key);

    println!("| View | Median | Slowest of {RUNS} |\n|---|---|---|");
    print_load_times(&gateway.client, &key, WORKSPACE_VIEWS, &values)?;
    print_load_times(&gateway.admin, &admin_key, OPERATOR_VIEWS, &values)?;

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
    print_fold(rig, &gateway)
}

/// Folds the oldest charges while streams are served, and checks that no statement changes.
fn print_fold(rig: &Rig, gateway: &Gateway) -> anyhow::Result<()> {
    let keln = |line: &str| {
        let line = format!("{line} --format json");
        gateway.home.keln(&Vec::from_iter(line.split(' '))).json()
    };
    let statements = || {
        keln(&format!(
            "statement --month {}",
            days_ago(FOLDED_DAYS_AGO + 1, "%Y-%m")
        ))
    };
    let (before, folded) = (statements(), OnceLock::new());
    let [p50, p99, _] = serve(rig, gateway, &|_| {
        let start = Instant::now();
        let files = keln(&format!(
            "ledger fold --before {FOLDED_DAYS_AGO}d --export folded"
        ));
        folded.get_or_init(|| (files, start.elapsed()));
    })?;
    let (files, took) = folded.get().context("the fold failed")?;
    let (start, audit) = (Instant::now(), keln("ledger audit"));
    let audit_seconds = start.elapsed().as_secs();
    ensure!(statements() == before, "the fold changed a statement");
    println!(
        "\nFold: {} charges in {} files in {} s, beside first tokens of {p50:.2} ms and {p99:.2} ms. \
         The audit then took {audit_seconds} s.",
        audit["folded_charges"],
        files.as_array().map_or(0, Vec::len),
        took.as_secs()
    );
    Ok(())
}

fn days_ago(days: i64, format: &str) -> String {
    let time = Timestamp::now() - SignedDuration::from_hours(24 * days);
    time.strftime(format).to_string()
}

fn fill(home: &Home, charges: usize) -> anyhow::Result<FilledLedger> {
    let mut history = History::open(home);
    let names: Vec<_> = (1..=LARGE_WORKSPACE_KEYS)
        .map(|number| format!("key-{number}"))
        .collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (id, key) = history.workspace("large", "1000000", &names);
    for number in 1..=SMALL_WORKSPACES {
        history.workspace(&format!("small-{number}"), "10000", &["key"]);
    }
    history.fill(charges);
    let store = &mut history.store;
    let latest = store
        .charges(&ChargeFilter::for_workspace(id), None, REFUNDS)?
        .charges;
    for charge in &latest {
        store.refund(id, charge.request_id)?;
    }
    let rarest_key = store.keys(Some(id))?.pop().context("no keys")?;
    let request = latest.first().context("no charges")?.request_id;
    Ok(FilledLedger {
        key,
        admin_key: history.admin_key(),
        values: [
            ("ID", id.to_string()),
            ("KEY", rarest_key.id.to_string()),
            ("REQUEST", request.to_string()),
            ("MONTH", days_ago(31, "%Y-%m")),
            ("DATE", days_ago(8, "%F")),
        ],
    })
}

fn print_load_times(
    listener: &Client,
    key: &str,
    views: &[&str],
    values: &[(&str, String)],
) -> anyhow::Result<()> {
    tools::node_modules();
    let url = format!("http://{}", listener.address);
    let fill_in = |view: String, (name, value): &(&str, String)| view.replace(name, value);
    let addresses = views
        .iter()
        .map(|&view| values.iter().fold(view.into(), fill_in));
    let addresses = Vec::from_iter(addresses);
    let setting = json!({"url": url, "key": key, "views": addresses, "runs": RUNS});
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
        let beside = threads.spawn(|| beside(&is_over));
        let plan = Plan {
            address: gateway.address,
            prompt: Prompt::new(Api::Chat, Conversation::NONE, gateway.address, &gateway.key),
            tokens: ANSWER.tokens,
            connections: STREAMS,
            ramp: Duration::from_millis(200),
        };
        let traffic = Traffic::start(&rig.runtime, plan);
        sleep(SERVING_TIME);
        is_over.store(true, Ordering::Relaxed);
        // A fold goes on to its end.
        beside.join().expect("the work beside succeeds");
        traffic.finish()
    });
    ensure!(tally.failed() == 0, "replies failed: {:?}", tally.failures);
    let millis = |quantile| tally.first_token_ns.value_at_quantile(quantile) as f64 / 1e6;
    Ok([millis(0.5), millis(0.99), tally.complete as f64])
}
