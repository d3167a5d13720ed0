//! Compares keln's routing with round robin and least-in-flight on a simulated fleet.

pub mod model;
mod plot;
mod policy;
mod world;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Parser;

use model::engine::arithmetic_seconds;
use model::outcome::{Fate, Outcome, print_table};
use model::parameters::{CACHE_TOKENS, LOAD, OVERLOAD, SEED, SPEEDS};
use model::traffic::{self, Load, Turn};
use policy::{Cluster, Keln, LeastInFlight, RoundRobin};
use world::run;

const MEDIAN_RATIO_MAX: f64 = 1.0 / 2.0;
const P99_RATIO_MAX: f64 = 1.0 / 3.0;
const EXTRA_ATTEMPTS_MAX: f64 = 0.05;
/// The share of one gateway's cache hits that a cluster must keep.
const CLUSTER_HITS_MIN: f64 = 0.9;
/// Throughput is counted in a window, and moves with what happens to be in flight at its ends.
const THROUGHPUT_NOISE: f64 = 0.02;

/// Prints the figures as Markdown, and fails if keln misses a target.
#[derive(Parser)]
struct Arguments {
    /// Draws other traffic
    #[arg(long, default_value_t = SEED)]
    seed: u64,
    /// Where to write a plot, as SVG
    #[arg(long)]
    plot: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { seed, plot } = Arguments::parse();
    let curves = compare_policies(seed);
    let [cluster, unaware] = compare_clusters(seed);
    if let Some(path) = plot {
        let written = std::fs::write(&path, plot::draw(&curves)?);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let throughput_ratio = compare_under_overload(seed);

    let [(_, keln), _, _, baselines @ ..] = &curves;
    for (name, baseline) in baselines {
        let ratio = |quantile| keln.quantile(quantile) / baseline.quantile(quantile);
        let (median, p99) = (ratio(0.5), ratio(0.99));
        println!("keln over {name}: median {median:.3}, p99 {p99:.3}");
        ensure!(median <= MEDIAN_RATIO_MAX, "the median is too slow");
        ensure!(p99 <= P99_RATIO_MAX, "the p99 is too slow");
    }
    let least = least_p99(&traffic::generate(seed, Load::WholePrompts(LOAD)));
    println!("no router's p99 could be below {least:.2} s");
    let cluster_ratio = cluster.quantile(0.99) / unaware.quantile(0.99);
    println!("a cluster over gateways without homes: p99 {cluster_ratio:.3}");
    let kept = cluster.cached / keln.cached;
    println!("a cluster over one gateway: cache hits {kept:.3}");
    ensure!(kept >= CLUSTER_HITS_MIN, "a cluster loses cache hits");
    ensure!(keln.extra_attempts <= EXTRA_ATTEMPTS_MAX, "too many hedges");
    ensure!(
        throughput_ratio >= 1.0 - THROUGHPUT_NOISE,
        "hedging costs throughput"
    );
    Ok(())
}

fn compare_policies(seed: u64) -> [(&'static str, Outcome); 5] {
    let turns = traffic::generate(seed, Load::WholePrompts(LOAD));
    let (mut keln, mut unhedged, mut blind) = (Keln::new(), Keln::new(), Keln::new());
    (unhedged.hedging, blind.affinity) = (false, false);
    let curves = [
        ("keln", run(&turns, CACHE_TOKENS, &mut keln)),
        ("hedging off", run(&turns, CACHE_TOKENS, &mut unhedged)),
        ("affinity off", run(&turns, CACHE_TOKENS, &mut blind)),
        (
            "least-in-flight",
            run(&turns, CACHE_TOKENS, &mut LeastInFlight::default()),
        ),
        ("round robin", run(&turns, CACHE_TOKENS, &mut RoundRobin)),
    ];
    print_table(&curves);
    let error = 100.0 * keln.prediction_error();
    println!("\nMedian error of the prediction: {error:.0}%\n");
    curves
}

/// The p99 if every turn had the fastest engine to itself, and all of its history were cached.
fn least_p99(turns: &[Turn]) -> f64 {
    let fastest = SPEEDS.into_iter().fold(0.0, f64::max);
    let fate = |turn: &Turn| {
        let new_tokens = turn.message_tokens.last().expect("a question");
        let prefill = arithmetic_seconds(turn.prompt_tokens - new_tokens, turn.prompt_tokens);
        Fate {
            first_token: Some(turn.arrival + prefill / fastest),
            ..Fate::default()
        }
    };
    Outcome::of(turns, &Vec::from_iter(turns.iter().map(fate))).quantile(0.99)
}

/// Returns the outcomes of gateways that know that they are several, and of ones that do not.
fn compare_clusters(seed: u64) -> [Outcome; 2] {
    let turns = traffic::generate(seed, Load::WholePrompts(LOAD));
    let rows = [("three gateways", true), ("each as if alone", false)]
        .map(|(name, aware)| (name, run(&turns, CACHE_TOKENS, &mut Cluster::new(aware))));
    print_table(&rows);
    println!();
    rows.map(|(_, outcome)| outcome)
}

/// Returns the lowest ratio of throughput with hedging to throughput without.
fn compare_under_overload(seed: u64) -> f64 {
    let overloads = [
        ("whole prompts", Load::WholePrompts(OVERLOAD), CACHE_TOKENS),
        ("whole prompts, no caches", Load::WholePrompts(OVERLOAD), 0),
        ("new text only", Load::NewText(OVERLOAD), CACHE_TOKENS),
    ];
    println!("| 120% load, counting | Requests/s | With hedging off | Extra attempts |");
    println!("|---|--:|--:|--:|");
    let ratios = overloads.map(|(name, load, cache_tokens)| {
        let turns = traffic::generate(seed, load);
        let mut unhedged = Keln::new();
        unhedged.hedging = false;
        let without = run(&turns, cache_tokens, &mut unhedged).throughput;
        let hedged = run(&turns, cache_tokens, &mut Keln::new());
        let (with, extra) = (hedged.throughput, 100.0 * hedged.extra_attempts);
        println!("| {name} | {with:.2} | {without:.2} | {extra:.1}% |");
        with / without
    });
    println!();
    ratios.into_iter().fold(f64::INFINITY, f64::min)
}
