//! Times what a client sees when the route that serves it fails.

use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;

use crate::engine::{Answer, Engine};
use crate::meter::median;
use crate::prompt::{Api, Conversation, Prompt};
use crate::rig::{self, CONTEXT_LENGTH, Rig};
use crate::support::{Home, wait_for};
use crate::traffic::{Plan, Traffic};

const ANSWER: Answer = Answer {
    first_token: Duration::from_millis(50),
    ..Answer::paced(24, 20)
};
const WARM_UP: Duration = Duration::from_secs(3);
const MID_ANSWER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5)]
    runs: usize,
}

#[derive(Clone, Copy)]
enum Fault {
    Hang,
    Stall,
    Kill,
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    println!("| The route | The client waits | Median | Worst |\n| --- | --- | ---: | ---: |");
    for (fault, description) in [
        (
            Fault::Hang,
            "hangs before its first token | for the first token",
        ),
        (Fault::Stall, "stalls in mid-answer | for the next token"),
        (Fault::Kill, "dies in mid-answer | for the next token"),
    ] {
        let waits = (0..options.runs)
            .map(|_| wait_ms(rig, fault))
            .collect::<Result<Vec<_>, _>>()?;
        let worst = waits.iter().copied().fold(0.0, f64::max);
        let median = median(waits).unwrap_or(f64::NAN);
        println!("| {description} | {median:.0} ms | {worst:.0} ms |");
    }
    Ok(())
}

fn wait_ms(rig: &Rig, fault: Fault) -> anyhow::Result<f64> {
    let engines = Engine::start_many(&rig.runtime, ANSWER, 2)?;
    let gateway = rig.start_keln(Home::new(rig::config(
        engines.iter().map(Engine::url),
        CONTEXT_LENGTH,
    )));
    let traffic = |connections| {
        let prompt = Prompt::new(Api::Chat, Conversation::NONE, gateway.address, &gateway.key);
        let ramp = ANSWER.first_token;
        Traffic::start(
            &rig.runtime,
            Plan {
                address: gateway.address,
                prompt,
                tokens: ANSWER.tokens,
                connections,
                ramp,
            },
        )
    };
    let warm_up = traffic(16);
    sleep(WARM_UP);
    warm_up.finish();

    let before: Vec<_> = engines.iter().map(Engine::requests).collect();
    let request = traffic(1);
    request.stop();
    let (serving, _) = wait_for("the request to reach an engine", || {
        engines
            .iter()
            .zip(&before)
            .find(|(engine, before)| engine.requests() > **before)
    });
    if !matches!(fault, Fault::Hang) {
        sleep(MID_ANSWER);
    }
    match fault {
        Fault::Hang | Fault::Stall => serving.stall(),
        Fault::Kill => serving.kill(),
    }

    let tally = request.finish();
    ensure!(
        tally.complete == 1,
        "the answer was harmed: {:?}",
        tally.failures
    );
    let wait = match fault {
        Fault::Hang => Duration::from_nanos(tally.first_token_ns.max()),
        Fault::Stall | Fault::Kill => tally.longest_gap,
    };
    Ok(wait.as_secs_f64() * 1e3)
}
