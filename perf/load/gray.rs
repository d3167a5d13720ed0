//! One of three routes turns bad but stays up. Counts the replies harmed, and times its way out.

use std::collections::hash_map::DefaultHasher;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use clap::ValueEnum;

use crate::rig::Rig;
use crate::support::*;

const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
const WARM_UP: Duration = Duration::from_secs(5);
const QUESTION: &str = "Count, please.";
const WORDS: usize = 24;
const GAP: Duration = Duration::from_millis(20);
/// The route that turns bad is the quickest, so that it has the most traffic to harm.
const FIRST_TOKENS: [Duration; 3] = [
    Duration::from_millis(30),
    Duration::from_millis(80),
    Duration::from_millis(80),
];
const TRICKLE_FACTOR: u32 = 12;
/// A whole reply that takes longer than this counts as harmed.
const REPLY_TIME_MAX: Duration = Duration::from_secs(4);
const DOWNTIME: Duration = Duration::from_secs(1);
/// A route is out once it gets no request for this long.
const OUT_MIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// How long the traffic goes on after the route has turned bad
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// Only these failures
    #[arg(long, value_delimiter = ',')]
    only: Vec<Failure>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Failure {
    Refusing,
    Empty,
    Cut,
    Hanging,
    Full,
    Draining,
    Swapped,
    Garbage,
    Trickling,
}

impl Failure {
    fn description(self) -> &'static str {
        match self {
            Self::Refusing => "answers 400 to everything",
            Self::Empty => "answers at once with nothing",
            Self::Cut => "ends after three tokens, with no finish reason",
            Self::Hanging => "hangs, but answers health checks",
            Self::Full => "answers 429 to everything",
            Self::Draining => "drains: its health page says 503, and it still serves",
            Self::Swapped => "restarts with other weights, under the same name",
            Self::Garbage => "answers at once with `!!!`",
            Self::Trickling => "writes 12 times more slowly",
        }
    }

    fn inflict(self, engine: &mut Engine) {
        let first_token = FIRST_TOKENS[0];
        match self {
            Self::Refusing => engine.set_behaviour(|_| Script::error(400, "No.")),
            Self::Empty => engine.set_behaviour(|_| Script::answer("")),
            Self::Cut => engine.set_behaviour(cut_short),
            Self::Hanging => engine.set_behaviour(|_| Script::stream().role().hang()),
            Self::Full => engine.set_behaviour(|_| Script::error(429, "Full.")),
            Self::Draining => engine.set_page("/health", Script::status(503)),
            Self::Swapped => {
                engine.stop();
                sleep(DOWNTIME);
                *engine = engine.successor(move |it| timed(tell(it, 1), first_token, GAP));
            }
            Self::Garbage => engine.set_behaviour(|_| Script::answer("!!!")),
            Self::Trickling => {
                engine
                    .set_behaviour(move |it| timed(tell(it, 0), first_token, GAP * TRICKLE_FACTOR));
            }
        }
    }
}

pub fn run(rig: &Rig, options: &Options) -> anyhow::Result<()> {
    println!("| The route | Replies | Harmed | Out after | Its state |");
    println!("| --- | ---: | ---: | ---: | --- |");
    let is_chosen = |it: &&Failure| options.only.is_empty() || options.only.contains(it);
    for &failure in Failure::value_variants().iter().filter(is_chosen) {
        measure(rig, failure, Duration::from_secs(options.seconds));
    }
    Ok(())
}

fn measure(rig: &Rig, failure: Failure, duration: Duration) {
    let mut engines = FIRST_TOKENS.map(|wait| Engine::new(move |it| timed(tell(it, 0), wait, GAP)));
    let names = ["bad", "good-1", "good-2"];
    let routes = (names.iter().zip(&engines)).map(|(name, engine)| {
        Route::new(name, engine.url())
            .without("engine")
            .without("probe")
    });
    let gateway = rig.start_keln(Home::new(Config::routes(routes)));
    for name in names {
        eventually("the first round of verification", || {
            gateway.route(name)["verification"]["verdict"] == "pass"
        });
    }

    let outcomes = Mutex::new(Vec::new());
    let began = Instant::now();
    let (turned, end) = (began + WARM_UP, began + WARM_UP + duration);
    let (out_at, state) = thread::scope(|scope| {
        scope.spawn(|| {
            sleep(WARM_UP);
            failure.inflict(&mut engines[0]);
        });
        let watcher = scope.spawn(|| watch(&gateway, turned, end));
        let arrivals = (0..).map(|number| (number, began + REQUEST_INTERVAL * number));
        for (number, at) in arrivals.take_while(|&(_, at)| at < end) {
            sleep(at.saturating_duration_since(Instant::now()));
            let (client, outcomes) = (&gateway.client, &outcomes);
            scope.spawn(move || {
                let is_whole = is_served_well(client, number);
                if Instant::now() >= turned {
                    outcomes.lock().unwrap().push(is_whole);
                }
            });
        }
        watcher.join().expect("the admin API answers")
    });

    let outcomes = outcomes.into_inner().unwrap();
    let harmed = outcomes.iter().filter(|&&is_whole| !is_whole).count();
    let out = out_at.map_or("never".into(), |at| {
        format!("{:.1} s", (at - turned).as_secs_f64())
    });
    let (description, replies) = (failure.description(), outcomes.len());
    println!("| {description} | {replies} | {harmed} | {out} | `{state}` |");
}

/// When the bad route got its last request before a pause of `OUT_MIN`, and its state then.
fn watch(gateway: &Gateway, from: Instant, end: Instant) -> (Option<Instant>, String) {
    sleep(from.saturating_duration_since(Instant::now()));
    let (mut attempts, mut changed_at) = (Value::Null, from);
    loop {
        let (route, now) = (gateway.route("bad"), Instant::now());
        if route["totals"]["attempts"] != attempts {
            (attempts, changed_at) = (route["totals"]["attempts"].clone(), now);
        }
        if now >= end || now >= changed_at + OUT_MIN {
            let state = route["state"].as_str().unwrap_or_default().to_owned();
            return ((now < end).then_some(changed_at), state);
        }
        sleep(Duration::from_millis(50));
    }
}

fn is_served_well(client: &Client, number: u32) -> bool {
    let (prompt, began) = (format!("{number}. {QUESTION}"), Instant::now());
    let reply = client.chat(&ask_streamed(&prompt));
    reply.status == 200 && began.elapsed() <= REPLY_TIME_MAX && {
        let streamed = reply.streamed();
        streamed.finish_reason() == "stop" && streamed.content() == text(&prompt, 0)
    }
}

/// What a model with these weights says to a prompt.
fn text(prompt: &str, weights: u8) -> String {
    let word = |place| {
        let mut hasher = DefaultHasher::new();
        (prompt, weights, place).hash(&mut hasher);
        format!(" w{}", hasher.finish() % 1000)
    };
    (0..WORDS).map(word).collect()
}

fn tell(request: &Recorded, weights: u8) -> Script {
    let mut messages = request.json["messages"].as_array().into_iter().flatten();
    let question = messages.rfind(|message| message["role"] == "user");
    let prompt = question
        .and_then(|it| it["content"].as_str())
        .unwrap_or_default();
    let (whole, prefill) = (text(prompt, weights), request.prefill());
    let rest = whole.strip_prefix(prefill).unwrap_or(&whole);
    Script::telling(request, &format!("{prefill}{rest}"))
}

fn cut_short(request: &Recorded) -> Script {
    let room = request.max_tokens().unwrap_or(WORDS);
    let left = WORDS.saturating_sub(request.prefill().split_whitespace().count());
    tell(request, 0).after(room.min(left).min(3), Script::done)
}

fn timed(script: Script, first_token: Duration, gap: Duration) -> Script {
    script.paced(gap).after(0, |it| it.sleep(first_token))
}
