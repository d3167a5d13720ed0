//! Verification with no reference, and what probes keep and repeat, on scripted engines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{HONEST, OFTEN, SWAPPED, probed, probes, verification, wait_until};
use crate::support::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn fleet<'a>(engines: impl IntoIterator<Item = &'a Engine>) -> Config {
    Config::routes(
        NAMES
            .into_iter()
            .zip(engines)
            .map(|(name, engine)| probed(name, engine)),
    )
}

fn wait_for_verdicts(gateway: &Gateway, verdicts: &[&str]) {
    for (name, verdict) in NAMES.into_iter().zip(verdicts) {
        wait_until(gateway, name, "verdict", *verdict);
    }
}

fn list(engine: &Engine, model: &str) {
    let models = json!({"data": [{"id": model, "owned_by": "vllm"}]});
    engine.set_page("/v1/models", Script::json(200, models));
}

fn crash(engine: &Engine) {
    for path in ["/health", "/metrics"] {
        engine.set_page(path, Script::error(500, "down"));
    }
    engine.set_behaviour(|_| Script::error(500, "down"));
}

fn has_served(engine: &Engine) -> bool {
    engine.requests().iter().any(|it| it.contains("private"))
}

#[test]
fn a_route_that_departs_from_the_majority_serves_only_when_it_is_the_last() {
    let mut engines = [HONEST, HONEST, SWAPPED].map(|it| it.start());
    let gateway = Gateway::start(fleet(&engines));
    wait_for_verdicts(&gateway, &["pass", "pass", "fail"]);
    let route = gateway.wait_for_route("c", "state", "excluded");
    assert!(
        route["reason"]
            .to_string()
            .contains("most of the model's routes")
    );

    engines[..2].iter_mut().for_each(Engine::stop);
    eventually("the last route to serve", || {
        gateway.route("c")["state"] != "excluded"
    });
    gateway.chat(&ask("private")).ok();
    assert!(has_served(&engines[2]));
}

#[test]
fn of_two_routes_the_one_that_changes_is_excluded_until_both_have() {
    let engines = [HONEST, HONEST].map(|it| it.start());
    let mut gateway = Gateway::start(fleet(&engines));
    wait_for_verdicts(&gateway, &["pass", "pass"]);

    gateway.process.kill();
    SWAPPED.take_over(&engines[1]);
    gateway.home.configure(fleet(&engines).with(OFTEN));
    gateway.restart();
    let found = wait_until(&gateway, "b", "verdict", "fail");
    assert!(found["reason"].to_string().contains("its earlier answers"));

    SWAPPED.take_over(&engines[0]);
    wait_for_verdicts(&gateway, &["pass", "pass"]);
    gateway
        .process
        .wait_for_log("the route's answers have changed");
}

#[test]
fn two_routes_that_have_always_differed_are_reported_and_both_serve() {
    let engines = [HONEST, SWAPPED].map(|it| it.start());
    let mut gateway = Gateway::start(fleet(&engines).with(OFTEN));
    gateway
        .process
        .wait_for_log("routes of one model answer differently");
    eventually("three rounds", || {
        verification(&gateway, "b")["rounds_total"].as_u64() > Some(2)
    });
    wait_for_verdicts(&gateway, &["disputed", "disputed"]);
    assert!(!gateway.process.log().contains("route failed"));
}

#[test]
fn a_route_that_comes_back_with_another_model_gets_no_request() {
    let engines = [HONEST, HONEST].map(|it| it.start());
    let gateway = Gateway::start(fleet(&engines));
    wait_for_verdicts(&gateway, &["pass", "pass"]);
    crash(&engines[1]);
    gateway.wait_for_route("b", "state", "ejected");

    SWAPPED.take_over(&engines[1]);
    engines[1].set_page("/health", Script::status(200));
    eventually("exclusion", || {
        gateway.chat(&ask("private")).ok();
        gateway.route("b")["state"] == "excluded"
    });
    assert!(!has_served(&engines[1]));
}

#[test]
fn a_route_that_joins_is_checked_before_its_first_request() {
    let engines = [HONEST, HONEST, SWAPPED].map(|it| it.start());
    let gateway = Gateway::start(fleet(&engines[..2]));
    wait_for_verdicts(&gateway, &["pass", "pass"]);
    gateway.reload(fleet(&engines));
    eventually("exclusion", || {
        gateway.chat(&ask("private")).ok();
        gateway.route("c")["state"] == "excluded"
    });
    assert!(!has_served(&engines[2]));
}

#[test]
fn a_route_that_lists_another_model_is_checked_though_it_was_never_seen_down() {
    let engines = [HONEST, HONEST].map(|it| it.start());
    let mut gateway = Gateway::start(fleet(&engines));
    wait_for_verdicts(&gateway, &["pass", "pass"]);
    SWAPPED.take_over(&engines[1]);
    list(&engines[1], "tiny.gguf");
    gateway
        .process
        .wait_for_log("the route lists another model");
    gateway.wait_for_route("b", "state", "excluded");
}

#[test]
fn garbage_in_live_traffic_brings_a_round_forward() {
    let engines = [HONEST, HONEST].map(|it| it.start());
    let config = |lines| {
        Config::routes([
            probed("a", &engines[0]),
            probed("b", &engines[1]).with(lines),
        ])
    };
    let gateway = Gateway::start(config("overflow = true"));
    wait_for_verdicts(&gateway, &["pass", "pass"]);
    (0..40).for_each(|_| drop(gateway.chat(&ask("Hi")).ok()));
    engines[0].set_behaviour(|_| Script::answer(&"!!! ".repeat(64)));
    eventually("exclusion", || {
        gateway.chat(&ask("Hi")).ok();
        gateway.route("a")["state"] == "excluded"
    });
}

#[test]
fn a_peer_that_hangs_does_not_keep_a_bad_route_in() {
    let engines = [HONEST; 3].map(|it| it.start());
    let gateway = Gateway::start(fleet(&engines).with(OFTEN));
    wait_for_verdicts(&gateway, &["pass"; 3]);
    engines[2].set_behaviour(|_| Script::stream().role().hang());
    SWAPPED.take_over(&engines[0]);
    wait_until(&gateway, "a", "verdict", "fail");
    assert_eq!(verification(&gateway, "c")["verdict"], "pass");
}

#[test]
fn a_budget_of_nothing_allows_no_round_and_lifts_an_exclusion() {
    let engines = [HONEST, HONEST, SWAPPED].map(|it| it.start());
    let mut gateway = Gateway::start(fleet(&engines));
    gateway.wait_for_route("c", "state", "excluded");
    gateway.process.kill();
    gateway
        .home
        .configure(fleet(&engines).with("verify = { tokens_per_hour = 0 }"));
    gateway.restart();
    let before = probes(&engines[0]);
    assert_ne!(gateway.route("c")["state"], "excluded");
    let polls = engines[0].page_requests().len();
    eventually("time to pass", || {
        engines[0].page_requests().len() >= polls + 5
    });
    assert_eq!(probes(&engines[0]), before);
}

fn has_ability(gateway: &Gateway, ability: &str) -> bool {
    let abilities = gateway.route("a")["abilities"].take();
    abilities.as_array().unwrap().contains(&ability.into())
}

#[test]
fn what_probes_found_survives_a_restart() {
    let engine = HONEST.start();
    let config = Config::routes([probed("a", &engine).with("engine = 'generic'")]);
    let mut gateway = Gateway::start(config.with(OFTEN));
    // The findings are saved before the second round begins.
    eventually("two rounds", || {
        verification(&gateway, "a")["rounds_total"].as_u64() > Some(1)
    });
    assert!(has_ability(&gateway, "logprobs") && !has_ability(&gateway, "tools"));

    engine.set_behaviour(|_| Script::stream().hang());
    gateway.restart();
    assert!(has_ability(&gateway, "logprobs") && !has_ability(&gateway, "tools"));
}

#[test]
fn a_probe_that_met_a_bad_moment_is_repeated() {
    for bad in [
        Script::error(429, "full"),
        Script::error(500, "down"),
        Script::stream().role().end("stop"),
    ] {
        let (is_first, started) = (AtomicBool::new(true), std::sync::OnceLock::new());
        let engine = Engine::new(move |request| {
            let is_bad = started.get_or_init(Instant::now).elapsed() < Duration::from_secs(1);
            match is_first.swap(false, Ordering::SeqCst) || !is_bad {
                true => HONEST.answer(request),
                false => bad.clone(),
            }
        });
        let gateway = Gateway::start(Config::routes([
            probed("a", &engine).with("engine = 'generic'")
        ]));
        eventually("logprobs to be found", || has_ability(&gateway, "logprobs"));
    }
}

#[test]
fn an_ollama_that_was_not_probed_is_given_no_half_written_answer() {
    let engine = Engine::playing([
        Script::answer("one two three").after(2, Script::close),
        Script::answer("Anew"),
    ]);
    let route = Route::new("a", engine.url()).with("engine = 'ollama'");
    let gateway = Gateway::start(Config::routes([route]));
    let stream = gateway.stream(&ask("Count.")).finish();
    assert_eq!(
        (&*stream.content(), engine.requests().len()),
        ("one two", 1)
    );
}
