//! Runs each workload through each peer in turn, several times over.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::chart;
use crate::engine::{Answer, Engine};
use crate::meter;
use crate::peer::{Peer, Running};
use crate::prompt::{Api, Prompt};
use crate::report::{Cell, Report, Row, name};
use crate::rig::Rig;
use crate::support::PATIENCE;
use crate::traffic::{Plan, Tally, Traffic};
use crate::workload::{Figure, HUGE_PROMPT_BYTES, Shape, Workload};

/// Connections that start in one second.
const RAMP_RATE: f64 = 1000.0;

#[derive(clap::Args)]
pub struct Options {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "short,whole,paced,agent,single,open"
    )]
    workloads: Vec<Workload>,
    /// Ratios are to the first
    #[arg(long, value_delimiter = ',', default_value = "nginx,keln")]
    peers: Vec<Peer>,
    /// How long each run is measured, after its warm-up
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Where to write the chart, as SVG
    #[arg(long, default_value = "target/perf/chart.svg")]
    chart: PathBuf,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for &workload in &options.workloads {
        let mut cells = vec![Cell::default(); options.peers.len()];
        for _ in 0..options.runs {
            for (&peer, cell) in options.peers.iter().zip(&mut cells) {
                eprint!("{:<14}{:<12}", name(workload), name(peer));
                let (figure, failed) = Run::new(rig, peer, workload.shape())?
                    .measure(Duration::from_secs(options.seconds));
                cell.figures.extend(figure);
                cell.failed += failed;
            }
        }
        rows.push(Row { workload, cells });
    }

    let report = Report {
        peers: options.peers.clone(),
        rows,
    };
    println!(
        "{}\n{}",
        report.table(),
        report.setting(rig, options.runs, options.seconds)
    );
    options.chart.parent().map(fs::create_dir_all).transpose()?;
    fs::write(&options.chart, chart::svg(&report))?;
    ensure!(
        report.failed_by_keln() == 0,
        "keln failed {} replies",
        report.failed_by_keln()
    );
    Ok(())
}

/// A fresh gateway with fresh engines.
struct Run<'a> {
    rig: &'a Rig,
    shape: Shape,
    gateway: Running,
    _engines: Vec<Engine>,
}

impl<'a> Run<'a> {
    fn new(rig: &'a Rig, peer: Peer, shape: Shape) -> anyhow::Result<Self> {
        let engines = Engine::start_many(&rig.runtime, Answer::at_once(1), shape.routes)?;
        let gateway = peer.start(rig, &engines, shape.context_length);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let prompt = Prompt::new(Api::Chat, 0, gateway.address, &gateway.key);
            let plan = Plan {
                address: gateway.address,
                prompt,
                tokens: 1,
                connections: 1,
                ramp: Duration::ZERO,
            };
            let Tally { failures, .. } = Traffic::start(&rig.runtime, plan).finish();
            if failures.is_empty() {
                break;
            }
            assert!(
                Instant::now() < deadline,
                "no complete reply came: {failures:?}"
            );
        }
        engines
            .iter()
            .for_each(|engine| engine.set_answer(shape.answer));
        Ok(Self {
            rig,
            shape,
            gateway,
            _engines: engines,
        })
    }

    /// The figure, if the gateway did the work, and the number of failed replies.
    fn measure(&self, duration: Duration) -> (Option<f64>, u64) {
        let Shape {
            figure,
            connections,
            answer,
            ..
        } = self.shape;
        let idle = meter::usage(&self.gateway.process);
        let traffic = self.traffic(connections, self.shape.history_bytes);
        let huge_prompts =
            (figure == Figure::LongestPause).then(|| self.traffic(1, HUGE_PROMPT_BYTES));
        sleep(ramp(connections) + Duration::from_secs(1));

        traffic.reset_times();
        let (began, usage_before, before) = (
            Instant::now(),
            meter::usage(&self.gateway.process),
            traffic.tally(),
        );
        sleep(duration);
        let (elapsed, usage, after) = (
            began.elapsed(),
            meter::usage(&self.gateway.process),
            traffic.tally(),
        );
        let mut failures = huge_prompts
            .map(|huge| huge.finish().failures)
            .unwrap_or_default();
        let Tally {
            tokens_wasted,
            failures: mut own_failures,
            ..
        } = traffic.finish();
        failures.append(&mut own_failures);

        let cpu = usage.cpu - usage_before.cpu;
        let replies = after.complete - before.complete;
        let tokens = (after.tokens - before.tokens).saturating_sub(tokens_wasted);
        let cpu_us_per = |count: u64| (count > 0).then(|| cpu.as_secs_f64() * 1e6 / count as f64);
        let value = match figure {
            Figure::CpuPerRequest => cpu_us_per(replies),
            Figure::CpuPerToken => cpu_us_per(tokens),
            Figure::FirstToken => {
                (replies > 0).then(|| after.first_token_ns.value_at_quantile(0.5) as f64 / 1e3)
            }
            Figure::MemoryPerStream => (after.open * 100 >= connections * 99).then(|| {
                usage.resident_kib.saturating_sub(idle.resident_kib) as f64 / after.open as f64
            }),
            Figure::LongestPause => (replies > 0)
                .then(|| after.longest_gap.saturating_sub(answer.gap).as_secs_f64() * 1e3),
        };
        eprintln!(
            "{:>9.1} {:<4}{:>8.0} replies/s{:>9.0} tokens/s{:>5.0}% busy  failures: {failures:?}",
            value.unwrap_or(f64::NAN),
            figure.unit(),
            replies as f64 / elapsed.as_secs_f64(),
            tokens as f64 / elapsed.as_secs_f64(),
            100.0 * cpu.div_duration_f64(elapsed),
        );
        (value, failures.values().sum())
    }

    fn traffic(&self, connections: usize, history_bytes: usize) -> Traffic {
        let address = self.gateway.address;
        let prompt = Prompt::new(self.shape.api, history_bytes, address, &self.gateway.key);
        let plan = Plan {
            address,
            prompt,
            tokens: self.shape.answer.tokens,
            connections,
            ramp: ramp(connections),
        };
        Traffic::start(&self.rig.runtime, plan)
    }
}

fn ramp(connections: usize) -> Duration {
    Duration::from_secs_f64(connections as f64 / RAMP_RATE)
}
