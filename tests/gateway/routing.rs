//! The pick, the queue and prefix affinity, over sockets.

use crate::support::*;

/// An engine that claims to have had nearly every prompt in its cache.
fn caching_engine() -> Engine {
    Engine::new(|_| {
        let usage = json!({
            "prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 992},
        });
        let answer = Script::stream().role().content("ok").finish("stop");
        answer.usage_as(usage).done()
    })
}

fn cached_tokens(gateway: &Gateway) -> Value {
    let reply = gateway.chat(&ask(&"word ".repeat(1000))).ok();
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].clone()
}

fn as_another_workspace(gateway: Gateway) -> Gateway {
    let key = gateway.home.workspace("other", "100");
    gateway.with_key(&key)
}

#[test]
fn a_shared_cache_confirms_no_guess_at_anothers_prompt() {
    let engine = caching_engine();
    let route = Route::new("a", engine.url()).with(r#"engine = "llamacpp""#);
    let gateway = Gateway::start(Config::routes([route]));
    assert_eq!(cached_tokens(&gateway), 992);

    // The engine's cache outlives the gateway's memory of who filled it.
    let mut guesser = as_another_workspace(gateway);
    guesser.restart();
    assert_eq!(cached_tokens(&guesser), 0);
    assert_eq!(cached_tokens(&guesser), 992);
}

#[test]
fn an_upgrade_keeps_what_is_known_of_prompts() {
    let engine = caching_engine();
    let route = Route::new("a", engine.url()).with(r#"engine = "llamacpp""#);
    let mut gateway = as_another_workspace(Gateway::start(Config::routes([route])));
    assert_eq!(cached_tokens(&gateway), 0);
    gateway.process.signal(Signal::USR2);
    assert!(gateway.process.wait().success());
    assert_eq!(cached_tokens(&gateway), 992);
}

#[test]
fn an_engine_that_takes_a_salt_gets_one_per_workspace_and_is_believed() {
    let engine = caching_engine();
    let gateway = Gateway::before([&engine]);
    cached_tokens(&gateway);
    cached_tokens(&gateway);
    assert_eq!(cached_tokens(&as_another_workspace(gateway)), 992);

    let [first, again, other] = [0, 1, 2].map(|it| engine.request(it).json["cache_salt"].clone());
    assert!(first.is_string() && other.is_string());
    assert!(first == again && first != other);
}

#[test]
fn overflow_takes_the_excess_and_then_requests_wait_for_a_slot() {
    let gate = Gate::default();
    let [own, rented] = ["own", "rented"].map(|name| {
        let script = Script::stream().role().content(name);
        Engine::playing([script.wait(&gate).end("stop")])
    });
    let gateway = Gateway::start(Config::routes([
        Route::new("rented", rented.url()).with("overflow = true\nmax_concurrent = 1"),
        Route::new("own", own.url()).with("max_concurrent = 1"),
    ]));
    let _held = ["own", "rented"].map(|name| {
        let mut stream = gateway.stream(&ask("Hi"));
        assert_eq!(stream.take_content(1), name);
        stream
    });
    let waiting = gateway.stream(&ask("Hi"));
    eventually("a queued request", || {
        let metrics = gateway.admin.get("/metrics").text();
        let mut lines = metrics.lines();
        lines.any(|line| line.contains("queued") && line.ends_with(" 1"))
    });
    gate.open();
    assert!(!waiting.finish().complete_content().is_empty());
}

#[test]
fn a_route_that_asks_for_a_pause_is_left_alone() {
    let busy = Engine::playing([Script::error(429, "slow down").header("retry-after", "600")]);
    let spare = Engine::telling("spare");
    let gateway = Gateway::start(Config::routes([
        Route::new("busy", busy.url()),
        Route::new("spare", spare.url()).with("overflow = true"),
    ]));
    gateway.chat(&ask("Hi")).ok();
    gateway.wait_for_route("busy", "state", "cooling");
    let asked = busy.requests().len();
    for _ in 0..5 {
        assert_eq!(gateway.chat(&ask("Hi")).content(), "spare");
    }
    assert_eq!(busy.requests().len(), asked);
}
