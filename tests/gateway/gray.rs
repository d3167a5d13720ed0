//! Routes that stay up but refuse, answer with nothing, hang, fill up or drain. Probes are on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::support::*;

const PROMPT: &str = "Count for the test.";
const TEXT: &str = "One two three four five six.";

fn answer(request: &Recorded) -> Script {
    match request.contains(PROMPT) {
        true => Script::telling(request, TEXT),
        false => Script::answer("Hello there."),
    }
}

fn client_requests(engine: &Engine) -> Vec<Recorded> {
    let mut requests = engine.requests();
    requests.retain(|request| request.contains(PROMPT));
    requests
}

/// A primary that has served a request, and a spare that serves only if the primary does not.
fn primary_and_spare() -> (Engine, Engine, Gateway) {
    let (primary, spare) = (Engine::new(answer), Engine::new(answer));
    let gateway = Gateway::start(Config::routes([
        Route::new("primary", primary.url()).without("probe"),
        Route::new("spare", spare.url()).with("overflow = true"),
    ]));
    gateway.wait_for_route("primary", "probed", true);
    eventually("the primary to serve", || {
        gateway.chat(&ask(PROMPT)).ok();
        gateway.route("primary")["totals"]["finished"] != 0
    });
    (primary, spare, gateway)
}

#[test]
fn a_route_that_turns_bad_harms_no_reply_and_is_ejected() {
    let refusal = |_: &Recorded| Script::error(400, "no");
    let empty = |_: &Recorded| Script::answer("");
    let only_trace = |_: &Recorded| Script::stream().role().reasoning("Hm.").end("stop");
    let cut = |request: &Recorded| match request.prefill() {
        "" => Script::stream().role().words("One two").done(),
        _ => Script::stream().role().done(),
    };
    let filtered = |_: &Recorded| Script::stream().role().end("content_filter");
    for failure in [refusal, empty, only_trace, cut, filtered] {
        let (primary, _spare, gateway) = primary_and_spare();
        primary.set_behaviour(failure);
        eventually("the primary to be ejected", || {
            let streamed = gateway.stream(&ask(PROMPT)).finish();
            assert_eq!(streamed.complete_content(), TEXT);
            assert_eq!(gateway.chat(&ask(PROMPT)).content(), TEXT);
            gateway.route("primary")["state"] == "ejected"
        });
    }
}

#[test]
fn a_lone_route_that_refuses_even_a_trial_is_not_the_clients_fault() {
    let engine = Engine::new(|request| match request.contains(PROMPT) {
        true => Script::error(400, "no"),
        false => answer(request),
    });
    let route = Route::new("a", engine.url()).without("probe");
    let gateway = Gateway::start(Config::routes([route]));
    gateway.wait_for_route("a", "probed", true);
    (gateway.chat(&ask(PROMPT))).assert_error(400, "invalid_request");
    assert_eq!(gateway.route("a")["totals"]["ejections"], 0);

    engine.set_behaviour(|_| Script::error(400, "no"));
    gateway.chat(&ask(PROMPT)).assert_error(503, "no_capacity");
    assert!(gateway.charges().is_empty());
}

#[test]
fn a_primary_that_hangs_is_taken_out_for_its_spare() {
    let (primary, _spare, gateway) = primary_and_spare();
    primary.set_behaviour(|_| Script::stream().hang());
    eventually("the primary to be taken out", || {
        let before = client_requests(&primary).len();
        assert_eq!(gateway.chat(&ask(PROMPT)).content(), TEXT);
        client_requests(&primary).len() == before
    });
    assert_eq!(gateway.route("primary")["state"], "suspected");
}

#[test]
fn a_draining_engine_gets_nothing_new_until_it_is_ready_again() {
    let (primary, _spare, gateway) = primary_and_spare();
    primary.set_page("/health", Script::status(503));
    eventually("the primary to drain", || {
        gateway.chat(&ask(PROMPT)).ok();
        gateway.route("primary")["state"] == "drained"
    });
    let attempts = || gateway.route("primary")["totals"]["attempts"].clone();
    let before = attempts();
    (0..5).for_each(|_| assert_eq!(gateway.chat(&ask(PROMPT)).content(), TEXT));
    assert_eq!(attempts(), before);

    primary.set_page("/health", Script::status(200));
    eventually("the primary to serve again", || {
        gateway.chat(&ask(PROMPT)).ok();
        attempts() != before
    });
}

#[test]
fn requests_wait_for_an_engine_that_says_that_it_is_full() {
    let (gate, accepted) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
    let engine_gate = gate.clone();
    let engine = Engine::new(move |_| match accepted.fetch_add(1, SeqCst) {
        2.. if !engine_gate.is_open() => Script::error(503, "The queue is full."),
        _ => Script::answer(TEXT).after(0, |it| it.wait(&engine_gate)),
    });
    let gateway = Gateway::before([&engine]);
    let streams: Vec<_> = (0..6).map(|_| gateway.stream(&ask(PROMPT))).collect();
    eventually("the limit to be learned", || {
        gateway.route("a")["reason"] == "the engine takes no more than 2 at once"
    });
    // This is longer than all retries of a failed route take.
    thread::sleep(Duration::from_secs(3));
    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), TEXT);
    }
}

#[test]
fn the_queues_wait_is_a_setting() {
    let busy = Script::error(429, "slow down").header("retry-after", "5");
    let engine = Engine::playing([busy, Script::answer(TEXT)]);
    let model = Model::new(MODEL, [Route::new("a", engine.url())]).with("queue_seconds = 2");
    let refused = Gateway::start(Config::new([model])).chat(&ask(PROMPT));
    refused.assert_error(503, "no_capacity");
    assert_eq!(refused.header("retry-after"), Some("5"));
}

#[test]
fn a_lost_race_does_not_hang_up_on_an_engine_that_is_loading_its_model() {
    let loaded = Gate::default();
    let cold = Engine::playing([Script::stream().wait(&loaded).role().content("a").hang()]);
    let spare = Engine::telling(TEXT);
    let gateway = Gateway::start(Config::routes([
        Route::new("cold", cold.url()).with("engine = 'ollama'"),
        Route::new("spare", spare.url()).with("overflow = true"),
    ]));
    for _ in 0..2 {
        assert_eq!(gateway.chat(&ask(PROMPT)).content(), TEXT);
    }
    eventually("the second loser to be cancelled", || {
        cold.request(1).hung_up()
    });
    assert!(!cold.request(0).hung_up());
    loaded.open();
    eventually("the first loser to be cancelled", || {
        cold.request(0).hung_up()
    });
}
