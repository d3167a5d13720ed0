//! Verdicts and their effects, on scripted engines.

mod joiners;
mod peers;

use std::sync::atomic::{AtomicUsize, Ordering};

use twox_hash::XxHash3_64;

use crate::support::*;

const OFTEN: &str = "verify = { interval_seconds = 1, tokens_per_hour = 100_000_000 }";
const SELDOM: &str = "verify = { interval_seconds = 100_000 }";
/// Keeps a route from taking over a stream that a test is holding open.
const NO_FAILOVER: &str = "unsupported = ['continuation']";
const WORDS_MAX: usize = 16;
const HONEST: Host = Host {
    weights: "true",
    logprobs: [-0.2, -2.0],
    field: "content",
    surplus: 0,
};
const SWAPPED: Host = Host {
    weights: "cheap",
    logprobs: [-1.0, -4.0],
    ..HONEST
};

/// An engine whose words follow from its weights and the last message. The first is always the same.
#[derive(Clone, Copy)]
struct Host {
    weights: &'static str,
    /// Of the word that it chooses, and of the runner-up.
    logprobs: [f64; 2],
    field: &'static str,
    surplus: usize,
}

impl Host {
    fn start(self) -> Engine {
        Engine::new(move |request| self.answer(request))
    }

    fn take_over(self, engine: &Engine) {
        engine.set_behaviour(move |request| self.answer(request));
    }

    fn answer(self, request: &Recorded) -> Script {
        let last = request.json["messages"].as_array().unwrap().last().unwrap();
        let count = request.max_tokens().unwrap_or(4).min(WORDS_MAX);
        let [best, second] = self.logprobs;
        let script = (0..count).fold(Script::stream().role(), |script, place| {
            let hash = XxHash3_64::oneshot(format!("{} {last} {place}", self.weights).as_bytes());
            let word = format!(" w{}", if place == 0 { 0 } else { hash % 10_000 });
            let other = json!({"token": format!("{word}s"), "logprob": second});
            let top = [json!({"token": word, "logprob": best}), other];
            let entry = json!({"token": word, "logprob": best, "top_logprobs": top});
            let (delta, logprobs) = (json!({self.field: word}), json!({"content": [entry]}));
            script.event(json!({"choices": [{"index": 0, "delta": delta, "logprobs": logprobs}]}))
        });
        let reason = request.max_tokens().map_or("stop", |_| "length");
        let prompt = PROMPT_TOKENS + self.surplus;
        script.finish(reason).usage(prompt, count).done()
    }
}

fn probed(name: &str, engine: &Engine) -> Route {
    Route::new(name, engine.url()).with("probe = true")
}

/// Routes `a`, the reference, and `b`, each with its lines.
fn pair(a: (&Engine, &str), b: (&Engine, &str)) -> Config {
    let reference = probed("a", a.0).with("reference = true").with(a.1);
    Config::routes([reference, probed("b", b.0).with(b.1)])
}

fn is_probe(request: &Recorded) -> bool {
    request.json["repetition_penalty"] == 1.0
}

fn probes(engine: &Engine) -> usize {
    engine.requests().into_iter().filter(is_probe).count()
}

fn verification(gateway: &Gateway, route: &str) -> Value {
    gateway.route(route)["verification"].take()
}

#[track_caller]
pub fn wait_until(gateway: &Gateway, route: &str, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{field} of {route} to be {value}"), || {
        Some(verification(gateway, route)).filter(|it| it[field] == value)
    })
}

fn wait_for_obstacle(gateway: &Gateway, words: &str) -> Value {
    wait_for(words, || {
        Some(verification(gateway, "b")).filter(|it| it["obstacle"].to_string().contains(words))
    })
}

#[test]
fn a_route_that_fails_twice_gets_nothing_and_is_shown_everywhere() {
    let (mut a, b) = (HONEST.start(), SWAPPED.start());
    let mut gateway = Gateway::start(pair((&a, ""), (&b, "")).with(SELDOM));
    let found = wait_until(&gateway, "b", "verdict", "fail");
    assert_eq!(found["rounds_total"], 2);
    assert_eq!(found["method"], "logprobs");
    assert!(found["distance"].as_f64() > found["limit"].as_f64());
    assert_eq!(verification(&gateway, "a")["verdict"], "reference");
    gateway.wait_for_route("b", "state", "excluded");

    gateway.process.wait_for_log("route failed verification");
    let metrics = gateway.admin.get("/metrics").text();
    let series = format!(r#"keln_route_verdict{{model="{MODEL}",route="b",verdict="fail"}} 1"#);
    assert!(metrics.contains(&series) && metrics.contains("keln_route_verify_distance{"));
    let admin = gateway.admin.address.to_string();
    let table = gateway.home.keln(&["routes", "--admin-listen", &admin]);
    let row = table.ok().lines().nth(2).unwrap();
    assert!(row.contains(" fail ") && row.contains("differs from the reference"));
    assert_eq!(gateway.charges(), [] as [Value; 0]);

    a.stop();
    gateway
        .chat(&ask("private"))
        .assert_error(503, "no_capacity");
    assert!(!b.requests().iter().any(|it| it.contains("private")));
}

#[test]
fn one_bad_round_excludes_nothing() {
    let a = HONEST.start();
    let seen = AtomicUsize::new(0);
    let b = Engine::new(move |request| {
        let earlier = seen.fetch_add(is_probe(request).into(), Ordering::SeqCst);
        if earlier < 6 { SWAPPED } else { HONEST }.answer(request)
    });
    let mut gateway = Gateway::start(pair((&a, ""), (&b, "")).with(SELDOM));
    gateway.process.wait_for_log("route passed verification");
    let log = gateway.process.log();
    assert!(log.contains("route failed one round") && !log.contains("route failed verification"));
}

#[test]
fn exclusion_outlasts_reloads_restarts_and_the_reference_until_rounds_are_clean() {
    let (a, b) = (HONEST.start(), SWAPPED.start());
    let mut gateway = Gateway::start(pair((&a, ""), (&b, "")).with(OFTEN));
    gateway.wait_for_route("b", "state", "excluded");

    a.set_behaviour(|_| Script::error(500, "down"));
    wait_for_obstacle(&gateway, "reference");
    HONEST.take_over(&b);
    gateway.reload(pair((&a, ""), (&b, "model = 'renamed'")).with(OFTEN));
    assert_eq!(gateway.route("b")["state"], "excluded");
    gateway.restart();
    assert_eq!(gateway.route("b")["state"], "excluded");
    assert_eq!(wait_for_obstacle(&gateway, "reference")["verdict"], "fail");

    HONEST.take_over(&a);
    let found = wait_until(&gateway, "b", "verdict", "pass");
    assert!(found["rounds_total"].as_u64() >= Some(2));
    eventually("readmission", || gateway.route("b")["state"] != "excluded");
}

#[test]
fn probes_that_fail_change_no_verdict() {
    let (a, b) = (HONEST.start(), HONEST.start());
    let gateway = Gateway::start(pair((&a, ""), (&b, "")).with(OFTEN));
    wait_until(&gateway, "b", "verdict", "pass");
    b.set_behaviour(|request| SWAPPED.answer(request).after(0, Script::close));
    let before = probes(&b);
    eventually("three rounds to break off", || probes(&b) > before + 6);
    assert_eq!(
        wait_for_obstacle(&gateway, "a probe failed")["verdict"],
        "pass"
    );
}

#[test]
fn the_config_overrides_a_verdict_and_without_a_reference_all_serve() {
    let (a, b) = (HONEST.start(), SWAPPED.start());
    let gateway = Gateway::start(pair((&a, ""), (&b, "")));
    gateway.wait_for_route("b", "state", "excluded");
    for (a_lines, b_lines, verdict) in [
        ("", "verdict = 'pass'", "pass"),
        ("", "", "fail"),
        ("", "probe = false", "unverified"),
        ("reference = false", "", "disputed"),
        ("reference = false", "verdict = 'fail'", "fail"),
        ("probe = false", "", "pass"),
    ] {
        gateway.reload(pair((&a, a_lines), (&b, b_lines)).with(OFTEN));
        wait_until(&gateway, "b", "verdict", verdict);
        let route = gateway.route("b");
        assert_eq!(route["state"] == "excluded", verdict == "fail", "{route}");
        let notes = gateway.home.keln(&["check"]).stderr;
        let is_mute = a_lines == "probe = false";
        assert_eq!(notes.contains("no route is compared"), is_mute);
    }
}

#[test]
fn reasoning_models_are_told_apart_by_their_traces() {
    let field = "reasoning";
    let [a, b] = [HONEST, SWAPPED].map(|host| Host { field, ..host }.start());
    let home = Home::new(Config::routes([
        probed("reference", &a).with("reference = true"),
        probed("same", &a),
        probed("same-hidden", &a).with("unsupported = ['logprobs']"),
        probed("other", &b),
        probed("other-hidden", &b).with("unsupported = ['logprobs']"),
    ]));
    assert_eq!(verdicts_and_methods(&home), BOTH_WAYS);
}

pub const BOTH_WAYS: &str = "reference -, pass logprobs, pass greedy, fail logprobs, fail greedy";

/// Runs `keln verify`, which must find a route that fails.
pub fn verdicts_and_methods(home: &Home) -> String {
    let outcome = home.keln(&["verify", "--format", "json"]);
    assert_eq!(outcome.code, Some(1), "{outcome:?}");
    println!("{}", outcome.stdout);
    let routes: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
    let words = |it: &Value| {
        ["verdict", "method"]
            .map(|key| it[key].as_str().unwrap_or("-"))
            .join(" ")
    };
    Vec::from_iter(routes.iter().map(words)).join(", ")
}

#[test]
fn the_command_shows_one_round_and_a_running_gateway_follows_it_up() {
    let (a, b) = (HONEST.start(), HONEST.start());
    let gateway = Gateway::start(pair((&a, ""), (&b, "")).with(SELDOM));
    wait_until(&gateway, "b", "verdict", "pass");
    let passed = gateway.home.keln(&["verify", " Test/Model"]);
    assert!(passed.ok().contains("agrees with the reference"));
    assert!(
        passed
            .stderr
            .contains(&format!("route `b` of `{MODEL}`: probe 1"))
    );
    assert!(
        gateway
            .home
            .keln(&["verify", "x"])
            .failure()
            .contains("no model `x`")
    );

    SWAPPED.take_over(&b);
    assert_eq!(
        verdicts_and_methods(&gateway.home),
        "reference -, fail logprobs"
    );
    gateway.wait_for_route("b", "state", "excluded");

    b.set_behaviour(|_| Script::error(500, "down"));
    let broken = gateway.home.keln(&["verify", "--format", "json"]).json();
    assert_eq!(broken[1]["verdict"], "unverified");
    assert_eq!(broken[1]["excluded"], true);
}

#[test]
fn a_clients_invalid_output_only_brings_a_round_forward() {
    let (a, b) = (HONEST.start(), HONEST.start());
    let config = pair(
        (&a, "unsupported = ['json_object']"),
        (&b, "supported = ['json_object']"),
    );
    let gateway = Gateway::start(config.with(SELDOM));
    wait_until(&gateway, "b", "rounds_total", 1);
    let mut request = ask("private");
    request["response_format"] = json!({"type": "json_object"});
    for _ in 0..5 {
        gateway
            .chat(&request)
            .assert_error(502, "invalid_model_output");
    }
    assert_eq!(
        wait_until(&gateway, "b", "rounds_total", 2)["verdict"],
        "pass"
    );
    assert!(!a.requests().iter().any(|it| it.contains("private")));
}

#[test]
fn probes_wait_for_a_full_route() {
    let (a, b, gate) = (HONEST.start(), HONEST.start(), Gate::default());
    let config = |lines| pair((&a, lines), (&b, "max_concurrent = 1"));
    let gateway = Gateway::start(config("drain = true"));
    wait_for_obstacle(&gateway, "reference");
    let held = gate.clone();
    b.set_behaviour(move |request| match is_probe(request) {
        true => HONEST.answer(request),
        false => Script::answer("a b").after(1, |script| script.wait(&held)),
    });
    let mut stream = gateway.stream(&ask("hi"));
    stream.take_content(1);
    gateway.reload(config(NO_FAILOVER));
    eventually("the round to reach the route", || probes(&a) >= 1);
    let polls = b.page_requests().len();
    eventually("time to pass", || b.page_requests().len() >= polls + 2);
    assert_eq!(probes(&b), 0);
    gate.open();
    wait_until(&gateway, "b", "verdict", "pass");
}

#[test]
fn a_gateway_that_has_handed_over_begins_no_round() {
    let (a, gate) = (HONEST.start(), Gate::default());
    let held = gate.clone();
    let b = Engine::new(move |request| match request.contains("Wait") {
        true => Script::answer("a b").after(1, |script| script.wait(&held)),
        false => HONEST.answer(request),
    });
    let spare = format!("overflow = true\n{NO_FAILOVER}");
    let config = |lines| pair((&a, &spare), (&b, lines)).with(OFTEN);
    let gateway = Gateway::start(config(NO_FAILOVER));
    wait_until(&gateway, "b", "verdict", "pass");
    let mut stream = gateway.stream(&ask("Wait"));
    stream.take_content(1);
    gateway.home.configure(config("probe = false"));
    gateway.signal_and_await(Signal::USR2, "handed over");

    eventually("the probes to cease", || {
        let (before, polls) = (probes(&b), b.page_requests().len());
        eventually("time to pass", || b.page_requests().len() >= polls + 4);
        probes(&b) == before
    });
    gate.open();
    assert_eq!(stream.finish().complete_content(), "a b");
}

#[test]
fn rounds_stop_when_the_budget_is_spent() {
    let (a, b) = (HONEST.start(), HONEST.start());
    let budget = "verify = { interval_seconds = 1, tokens_per_hour = 100 }";
    let gateway = Gateway::start(pair((&a, ""), (&b, "")).with(budget));
    let found = wait_for_obstacle(&gateway, "tokens_per_hour");
    assert_eq!(found["rounds_total"], 1);
    let cost = |it: Recorded| PROMPT_TOKENS + it.max_tokens().unwrap().min(WORDS_MAX);
    let costs = b.requests().into_iter().filter(is_probe).map(cost);
    assert_eq!(found["tokens_total"], costs.sum::<usize>());
}

#[test]
fn a_surplus_excludes_a_route_and_is_not_billed_if_the_operator_keeps_it() {
    let surplus = 40;
    let (a, b) = (HONEST.start(), Host { surplus, ..HONEST }.start());
    let gateway = Gateway::start(pair((&a, ""), (&b, "")));
    assert_eq!(
        wait_until(&gateway, "b", "verdict", "fail")["prompt_surplus"],
        surplus
    );
    gateway.reload(pair((&a, "drain = true"), (&b, "verdict = 'pass'")));
    let usage = &gateway.chat(&ask("hi")).ok()["usage"];
    assert_eq!(usage["prompt_tokens"], PROMPT_TOKENS);
    assert_eq!(gateway.charges()[0]["prompt_tokens"], PROMPT_TOKENS);
}

#[test]
fn without_a_reference_the_tokenizer_finds_a_surplus_which_is_only_reported() {
    let surplus = 200;
    let b = Host { surplus, ..HONEST }.start();
    let tokenizer = format!("tokenizer = {:?}", tools::tokenizer());
    let model = Model::new(MODEL, [probed("b", &b)]).with(&tokenizer);
    let mut gateway = Gateway::start(Config::new([model]));
    gateway.process.wait_for_log("the host alters prompts");
    let found = verification(&gateway, "b");
    assert_eq!(found["verdict"], "unverified");
    assert!(b.requests().iter().any(|it| it.contains("named SmolLM")));
    let billed = gateway.chat(&ask("hi")).ok()["usage"]["prompt_tokens"].as_u64();
    let taken_off = found["prompt_surplus"].as_u64().unwrap();
    assert!(taken_off > 150);
    let admin = gateway.admin.address.to_string();
    let table = gateway.home.keln(&["routes", "--admin-listen", &admin]);
    assert!(table.ok().contains(&format!(" {taken_off} ")));
    assert_eq!(billed, Some((PROMPT_TOKENS + surplus) as u64 - taken_off));
}
