//! Keeps many streams going through route failures, reloads and an upgrade, then checks the books.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, kill_process};

use crate::engine::{Answer, Engine};
use crate::meter::{self, median};
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::{self, CONTEXT_LENGTH, Rig};
use crate::support::{Gateway, Home, Signal, WORKSPACE, eventually};
use crate::traffic::{Plan, Traffic};

const ANSWER: Answer = Answer {
    first_token: Duration::from_millis(50),
    ..Answer::paced(50, 100)
};
const RAMP: Duration = Duration::from_secs(5);
const RELOAD_EVERY_SECONDS: u64 = 7;
const FAULT_SECONDS_MAX: u64 = 15;

/// How far the last fifth of the run may lie above the middle fifth, and still be flat.
const GROWTH_MAX: f64 = 1.1;
/// In a shorter run, caches and the allocator are still filling.
const MEMORY_SETTLED_SECONDS: u64 = 300;
/// What health checks and the database may have opened since the start.
const DESCRIPTORS_SPARE: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1200, value_parser = clap::value_parser!(u64).range(10..))]
    seconds: u64,
    #[arg(long, default_value_t = 2000)]
    streams: usize,
    /// Decides which route fails when, and how
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Sample {
    memory_mib: f64,
    descriptors: f64,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    let mut engines = Engine::start_many(&rig.runtime, ANSWER, 3)?;
    let urls: Vec<_> = engines.iter().map(Engine::url).collect();
    let config = |revision| rig::config(urls.clone(), CONTEXT_LENGTH + revision);
    let mut gateway = rig.start_keln(Home::new(config(0)));
    let descriptors_idle = meter::descriptors(&gateway.process);
    let prompt = Prompt::new(Api::Chat, Conversation::NONE, gateway.address, &gateway.key);
    let plan = Plan {
        address: gateway.address,
        prompt,
        tokens: ANSWER.tokens,
        connections: options.streams,
        ramp: RAMP,
    };
    let traffic = Traffic::start(&rig.runtime, plan);

    let mut saboteur = Saboteur::new(options);
    let mut samples = Vec::new();
    let mut reloads = 0;
    for second in 1..=options.seconds {
        sleep(Duration::from_secs(1));
        saboteur.act(second, &mut engines[1..])?;
        // Early, so that both of the stretches that are compared belong to the new process.
        if second == options.seconds / 5 {
            signal(&gateway, Signal::USR2)?;
            ensure!(
                gateway.process.wait().success(),
                "the old process did not hand over cleanly"
            );
        } else if second % RELOAD_EVERY_SECONDS == 0 {
            reloads += 1;
            gateway.home.configure(config(reloads));
            signal(&gateway, Signal::HUP)?;
            eventually("the reload", || {
                gateway.process.log().matches("reloaded").count() == reloads as usize
            });
        }
        let sample = Sample {
            memory_mib: meter::usage(&gateway.process).resident_kib as f64 / 1024.0,
            descriptors: meter::descriptors(&gateway.process) as f64,
        };
        if second % 60 == 0 {
            let (
                tally,
                Sample {
                    memory_mib,
                    descriptors,
                },
            ) = (traffic.tally(), &sample);
            eprintln!(
                "{second:>5} s: {} replies, {} failed, {memory_mib:.0} MiB, {descriptors} descriptors",
                tally.complete,
                tally.failed()
            );
        }
        samples.push(sample);
    }
    let tally = traffic.finish();
    engines.iter_mut().try_for_each(Engine::recover)?;

    let charges = gateway
        .home
        .keln(&["usage", WORKSPACE, "--format", "csv"])
        .ok()
        .lines()
        .count() as u64
        - 1;
    let memory = trend(&samples, |sample| sample.memory_mib);
    let descriptors = trend(&samples, |sample| sample.descriptors);
    println!(
        "| Soak | {} streams for {} s |\n| --- | --- |",
        options.streams, options.seconds
    );
    println!(
        "| Upsets | {} kills, {} stalls, {reloads} reloads, 1 upgrade |",
        saboteur.kills, saboteur.stalls
    );
    println!(
        "| Replies | {} complete, {} failed, {charges} charged |",
        tally.complete,
        tally.failed()
    );
    println!(
        "| Memory, middle and last fifth | {:.0} and {:.0} MiB |",
        memory.0, memory.1
    );
    println!(
        "| Descriptors, middle and last fifth | {:.0} and {:.0} |",
        descriptors.0, descriptors.1
    );

    ensure!(
        tally.failed() == 0,
        "clients saw failures: {:?}",
        tally.failures
    );
    ensure!(
        charges == tally.complete,
        "the replies and the charges differ in number"
    );
    ensure!(
        options.seconds < MEMORY_SETTLED_SECONDS || memory.1 <= memory.0 * GROWTH_MAX,
        "memory grew"
    );
    eventually("every descriptor to be given back", || {
        meter::descriptors(&gateway.process) <= descriptors_idle + DESCRIPTORS_SPARE
    });
    gateway.home.keln(&["ledger", "audit"]).ok();
    println!("| Ledger audit | clean |");
    Ok(())
}

/// Kills and stalls routes by turns, and lets them recover.
struct Saboteur {
    random: fastrand::Rng,
    fault_seconds_max: u64,
    next_second: u64,
    harming: bool,
    kills: u32,
    stalls: u32,
}

impl Saboteur {
    fn new(options: &Options) -> Self {
        Self {
            random: fastrand::Rng::with_seed(options.seed),
            fault_seconds_max: FAULT_SECONDS_MAX.min(options.seconds / 5),
            next_second: 2,
            harming: false,
            kills: 0,
            stalls: 0,
        }
    }

    fn act(&mut self, second: u64, victims: &mut [Engine]) -> std::io::Result<()> {
        if second < self.next_second {
            return Ok(());
        }
        self.next_second = second + self.random.u64(1..=self.fault_seconds_max);
        self.harming = !self.harming;
        if !self.harming {
            return victims.iter_mut().try_for_each(Engine::recover);
        }
        self.random.shuffle(victims);
        for victim in &victims[self.random.usize(..victims.len())..] {
            if self.kills <= self.stalls {
                victim.kill();
                self.kills += 1;
            } else {
                victim.stall();
                self.stalls += 1;
            }
        }
        Ok(())
    }
}

/// Signals the process that serves now, which after the upgrade is not the one that was started.
fn signal(gateway: &Gateway, signal: Signal) -> anyhow::Result<()> {
    let pid = gateway.admin.get("/healthz").ok()["pid"].as_i64();
    let pid = pid
        .and_then(|pid| Pid::from_raw(pid as i32))
        .context("/healthz names the process")?;
    Ok(kill_process(pid, signal)?)
}

/// The medians of the middle fifth of the run and of the last.
fn trend(samples: &[Sample], value: fn(&Sample) -> f64) -> (f64, f64) {
    let fifth = |index: usize| {
        let stretch = &samples[samples.len() * index / 5..samples.len() * (index + 1) / 5];
        median(stretch.iter().map(value)).expect("a run has at least ten samples")
    };
    (fifth(2), fifth(4))
}
