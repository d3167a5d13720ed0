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
use crate::prompt::{Api, Conversation, Prompt};
use crate::report::{Cell, Report, Row, name};
use crate::rig::Rig;
use crate::support::{PATIENCE, Signal};
use crate::traffic::{Plan, Tally, Traffic};
use crate::workload::{Figure, Shape, Workload};

const WARM_UP: Duration = Duration::from_secs(1);

/// Connections that start in one second.
const RAMP_RATE: f64 = 1000.0;

#[derive(clap::Args)]
pub struct Options {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "unstreamed,coding,coding-fits,codex,strict,logprobs,short,whole,paced,agent,single,open"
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
                if !peer.runs(workload.shape()) {
                    continue;
                }
                eprint!("{:<18}{:<12}", name(workload), name(peer));
                let mut run = Run::new(rig, peer, workload.shape())?;
                let (figure, failed) = run.measure(Duration::from_secs(options.seconds));
                // A build that counts its branches writes the counts only if it ends by itself.
                if let Peer::Keln = peer {
                    run.gateway.process.signal(Signal::TERM);
                    run.gateway.process.wait();
                }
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
        let any_port = ([127, 0, 0, 1], 0).into();
        let start = |_| Engine::start_as(shape.engine, &rig.runtime, Answer::at_once(1), any_port);
        let engines = (0..shape.routes)
            .map(start)
            .collect::<Result<Vec<_>, _>>()?;
        let gateway = peer.start(rig, &engines, shape);
        let (api, tokens) = match shape.api {
            Api::Embeddings(_) => (shape.api, 0),
            _ => (Api::Chat, 1),
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            let prompt = Prompt::new(api, Conversation::NONE, gateway.address, &gateway.key);
            let plan = Plan {
                address: gateway.address,
                prompt,
                tokens,
                connections: 1,
                ramp: Duration::ZERO,
            };
            let Tally { failures, .. } =
                Traffic::start_over(shape.link(), &rig.runtime, plan).finish();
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
            history,
            answer,
            ..
        } = self.shape;
        let (history, huge) = match figure {
            Figure::LongestPause => (Conversation::NONE, Some(history)),
            _ => (history, None),
        };
        // A warm-up would leave freed memory behind, and hide what the streams need.
        if figure != Figure::MemoryPerStream {
            let warm_up = self.traffic(connections, history);
            sleep(WARM_UP);
            warm_up.finish();
        }

        let usage = || meter::usage(&self.gateway.process);
        let (began, idle) = (Instant::now(), usage());
        let traffic = self.traffic(connections, history);
        let huge_prompts = huge.map(|history| self.traffic(1, history));
        sleep(ramp(connections) + duration);
        let (loaded, open) = (usage(), traffic.tally().open);
        let mut tally = traffic.finish();
        let (elapsed, cpu) = (began.elapsed(), usage().cpu - idle.cpu);
        tally.failures.extend(
            huge_prompts
                .into_iter()
                .flat_map(|huge| huge.finish().failures),
        );

        let replies = tally.complete as f64;
        let value = match figure {
            _ if tally.complete == 0 => None,
            Figure::CpuPerRequest => Some(cpu.as_secs_f64() * 1e6 / replies),
            Figure::CpuPerToken => Some(cpu.as_secs_f64() * 1e6 / replies / answer.tokens as f64),
            Figure::FirstToken => Some(tally.first_token_ns.value_at_quantile(0.5) as f64 / 1e3),
            Figure::MemoryPerStream if open < connections * 99 / 100 => None,
            Figure::MemoryPerStream => {
                Some(loaded.resident_kib.saturating_sub(idle.resident_kib) as f64 / open as f64)
            }
            Figure::LongestPause => {
                Some(tally.longest_gap.saturating_sub(answer.gap).as_secs_f64() * 1e3)
            }
        };
        eprintln!(
            "{:>9.1} {:<4}{:>8.0} replies/s{:>5.0}% busy  failures: {:?}",
            value.unwrap_or(f64::NAN),
            figure.unit(),
            replies / elapsed.as_secs_f64(),
            100.0 * cpu.div_duration_f64(elapsed),
            tally.failures,
        );
        (value, tally.failed())
    }

    fn traffic(&self, connections: usize, history: Conversation) -> Traffic {
        let address = self.gateway.address;
        let (output, api) = (self.shape.answer.output, self.shape.api);
        let prompt = Prompt::asking_for(output, api, history, address, &self.gateway.key);
        let plan = Plan {
            address,
            prompt,
            tokens: self.shape.answer.tokens,
            connections,
            ramp: ramp(connections),
        };
        Traffic::start_over(self.shape.link(), &self.rig.runtime, plan)
    }
}

fn ramp(connections: usize) -> Duration {
    Duration::from_secs_f64(connections as f64 / RAMP_RATE)
}
