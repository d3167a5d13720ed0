//! What is charged: one test for each row of the table in `docs/billing.md`.

use std::time::Duration;

use keln::canonical::Money;

use super::{Site, cost_in, price, usd, words};
use crate::support::*;

/// Twelve tokens by our own count, and ten by the engine's.
const PROMPT: &str = "Thirty-six bytes of prompt, in total";

/// Checks the gateway's one charge and its balance, and returns the charge.
#[track_caller]
fn assert_charged(gateway: &Gateway, tokens: [usize; 2], cost: Money, outcome: &str) -> Value {
    eventually("a charge", || !gateway.charges().is_empty());
    let [charge] = <[Value; 1]>::try_from(gateway.charges()).unwrap();
    let fields = ["prompt_tokens", "completion_tokens", "cost", "outcome"];
    assert_eq!(
        json!(fields.map(|field| &charge[field])),
        json!([tokens[0], tokens[1], cost, outcome]),
        "{charge}"
    );
    let balance = gateway.home.balance(WORKSPACE);
    assert_eq!(usd(&balance), usd("100") - cost);
    charge
}

fn purposes(charge: &Value) -> Value {
    let attempts = charge["attempts"].as_array().unwrap().iter();
    attempts.map(|attempt| attempt["purpose"].clone()).collect()
}

/// Two routes to one engine, so that its scripts play in order whichever is picked.
fn two_routes(scripts: impl Into<Vec<Script>>) -> (Gateway, Engine) {
    let engine = Engine::playing(scripts);
    (Gateway::before([&engine, &engine]), engine)
}

fn with_cached(cached: usize) -> Script {
    let usage = json!({
        "prompt_tokens": 100, "completion_tokens": 3, "total_tokens": 103,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": 2},
    });
    let answer = Script::stream().reasoning("h").reasoning("m").content("a");
    answer.finish("stop").usage_as(usage).done()
}

#[test]
fn one_attempt_is_charged_the_engines_figures() {
    let (gateway, _engine) = two_routes([with_cached(60)]);
    let reply = gateway.chat(&ask(PROMPT));
    let cost = price(40, 3) + Money(60 * 100);
    assert_eq!(cost_in(&reply.ok()["usage"]), cost);
    let charge = assert_charged(&gateway, [100, 3], cost, "completed");
    assert_eq!(charge["request_id"].as_str(), reply.header("x-request-id"));
    let fields = ["model", "cached_tokens", "reasoning_tokens", "estimated"];
    assert_eq!(
        json!(fields.map(|field| &charge[field])),
        json!([MODEL, 60, 2, false])
    );
}

#[test]
fn cached_tokens_never_exceed_the_prompt() {
    let (gateway, _engine) = two_routes([with_cached(500)]);
    gateway.chat(&ask(PROMPT)).ok();
    let charge = assert_charged(&gateway, [100, 3], price(10, 3), "completed");
    assert_eq!(charge["cached_tokens"], 100);
}

#[test]
fn figures_that_the_engine_leaves_out_are_estimated() {
    let (gateway, _engine) = two_routes([Script::stream().words("a b c").finish("stop").done()]);
    gateway.chat(&ask(PROMPT)).ok();
    let charge = assert_charged(&gateway, [12, 3], price(12, 3), "completed");
    assert_eq!(charge["estimated"], true);
}

#[test]
fn a_client_that_is_behind_at_the_finish_is_charged_the_engines_figures() {
    let pause = Duration::from_millis(200);
    let last =
        json!({"index": 0, "delta": {"content": "b".repeat(100_000)}, "finish_reason": "stop"});
    let script = Script::stream()
        .content(&"a".repeat(12_000_000))
        .sleep(pause);
    let script = script.event(json!({"choices": [last]})).sleep(pause);
    let (gateway, _engine) = two_routes([script.usage(10, 2).done()]);
    let unread = gateway.stream(&ask(PROMPT));
    let charge = assert_charged(&gateway, [10, 2], price(10, 2), "completed");
    assert_eq!(charge["estimated"], false);
    assert_eq!(unread.finish().complete_content().len(), 12_100_000);
}

#[test]
fn a_retry_or_a_hedge_is_charged_the_winners_figures() {
    for (first, second) in [
        (Script::error(500, "down"), "retry"),
        (Script::stream().role().hang(), "hedge"),
    ] {
        let (gateway, _engine) = two_routes([first, Script::answer("a b c")]);
        gateway.chat(&ask(PROMPT)).ok();
        let charge = assert_charged(&gateway, [10, 3], price(10, 3), "completed");
        assert_eq!(purposes(&charge), json!(["first", second]));
    }
}

#[test]
fn a_resumed_request_is_charged_its_prompt_once_and_all_its_output() {
    let engine = Engine::new(|request| match request.number {
        0 => Script::answer("a b c d e").after(2, Script::close),
        _ => Script::telling(request, "a b c d e"),
    });
    let gateway = Gateway::before([&engine, &engine]);
    let reply = gateway.stream(&ask(PROMPT)).finish();
    assert_eq!(reply.complete_content(), "a b c d e");
    let charge = assert_charged(&gateway, [10, 5], price(10, 5), "completed");
    assert_eq!(purposes(&charge), json!(["first", "resume"]));
}

#[test]
fn an_answer_cut_by_our_cap_or_stop_is_charged_what_was_accepted() {
    for (field, value, tokens) in [("max_tokens", json!(2), 2), ("stop", json!("c"), 3)] {
        let (gateway, _engine) = two_routes([Script::stream().words("a b c d e").hang()]);
        let mut request = ask(PROMPT);
        request[field] = value;
        assert_eq!(gateway.chat(&request).content().trim_end(), "a b");
        assert_charged(&gateway, [12, tokens], price(12, tokens), "completed");
    }
}

#[test]
fn an_interrupted_answer_is_charged_what_was_accepted() {
    let cut = Script::answer("a b c").after(2, Script::close);
    let (gateway, _engine) = two_routes([cut, Script::error(400, "no")]);
    let reply = gateway.stream(&ask(PROMPT)).finish();
    assert_eq!(reply.error()["code"], "stream_interrupted");
    assert_eq!(cost_in(reply.usage()), price(12, 2));
    assert_charged(&gateway, [12, 2], price(12, 2), "interrupted");
}

#[test]
fn a_client_that_leaves_after_dispatch_is_charged_what_was_accepted() {
    for tokens in [0, 3] {
        let engine = Engine::playing([Script::stream().role().words(&words(tokens)).hang()]);
        let gateway = Gateway::before([&engine]);
        let mut stream = gateway.stream(&ask(PROMPT));
        engine.request(0);
        stream.take_content(tokens);
        drop(stream);
        assert_charged(&gateway, [12, tokens], price(12, tokens), "client_left");
    }
}

#[test]
fn invalid_output_is_charged_its_last_attempt() {
    let (gateway, _engine) = two_routes([Script::answer("no JSON"), Script::answer("a b c")]);
    let mut request = ask(PROMPT);
    request["response_format"] = json!({"type": "json_object"});
    let reply = gateway.chat(&request);
    reply.assert_error(502, "invalid_model_output");
    assert_charged(&gateway, [10, 3], price(10, 3), "invalid_output");
}

#[test]
fn a_request_refused_or_failed_before_any_output_is_free() {
    let (gateway, _engine) = two_routes([Script::error(400, "no"), Script::error(500, "down")]);
    assert_eq!(gateway.chat(&json!({"model": MODEL})).status, 400);
    assert_eq!(gateway.chat(&ask(PROMPT)).status, 400);
    assert_eq!(gateway.chat(&ask(PROMPT)).status, 503);
    assert_eq!(gateway.charges(), [] as [Value; 0]);
    assert_eq!(gateway.home.balance(WORKSPACE), "100");
}

#[test]
fn a_request_with_search_is_charged_its_rounds_and_the_searches_that_succeeded() {
    let found = json!({"results": [{"url": "https://example.com/", "title": "T", "content": "C"}]});
    for (results, searches) in [(Script::json(200, found), 1), (Script::status(500), 0)] {
        let call = Script::stream().call(0, "web_search", r#"{"query":"q"}"#);
        let engine = Engine::playing([call.end("tool_calls"), Script::answer("a b c")]);
        engine.set_page("/search", results);
        let search = format!(
            "search = {{ backend = 'searxng', url = 'http://{}', price = 10 }}",
            engine.address()
        );
        let gateway = Gateway::start(Config::routes([Route::new("a", engine.url())]).with(&search));
        let mut request = ask(PROMPT);
        request["web_search_options"] = json!({});
        gateway.chat(&request).ok();
        let cost = price(20, 4) + usd("10").per_thousand(searches);
        let charge = assert_charged(&gateway, [20, 4], cost, "completed");
        assert_eq!(charge["searches"], searches);
    }
}

#[test]
fn an_answer_ends_with_length_when_the_money_does() {
    let (site, engine) = (Site::sqlite(), Engine::telling(&words(6_000)));
    // More than the first hold, so that it has to be extended first.
    let (_, key) = site.fund(WORKSPACE, price(12, 5_000));
    let gateway = site.serve(&engine, &key);
    let reply = gateway.stream(&ask(PROMPT)).finish();
    assert_eq!(reply.finish_reason(), "length");
    assert_eq!(gateway.charges()[0]["outcome"], "out_of_funds");
    gateway
        .chat(&ask(PROMPT))
        .assert_error(402, "insufficient_quota");
    assert_eq!(reply.usage()["completion_tokens"], 5_000);
    assert_eq!(site.balance(), Money::ZERO);
}

#[test]
fn just_enough_money_buys_the_whole_answer_to_a_long_prompt() {
    let script = Script::stream().words(&words(2_000)).finish("stop");
    let engine = Engine::playing([script.usage(1_000, 2_000).done()]);
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, price(1_000, 2_000));
    let gateway = site.serve(&engine, &key);
    let reply = gateway.stream(&ask(&words(600))).finish();
    assert_eq!(reply.finish_reason(), "stop");
    assert_eq!(site.balance(), Money::ZERO);
}

#[test]
fn chunks_of_many_tokens_buy_little_more_than_the_money_covers() {
    let chunk = words(60);
    let script = (0..100).fold(Script::stream(), |script, _| script.content(&chunk));
    let engine = Engine::playing([script.finish("stop").usage(12, 6_000).done()]);
    // Six characters count as a token, and these words have five.
    for (paid_for, told, ending) in [(500, 600, "length"), (6_000, 6_000, "stop")] {
        let site = Site::sqlite();
        let (_, key) = site.fund(WORKSPACE, price(12, paid_for));
        let reply = site.serve(&engine, &key).stream(&ask(PROMPT)).finish();
        assert_eq!(reply.content().split_whitespace().count(), told);
        assert_eq!(reply.finish_reason(), ending);
    }
}

#[test]
fn a_credit_in_mid_answer_lets_it_go_on() {
    let (site, gate) = (Site::sqlite(), Gate::default());
    let script = Script::answer(&words(100)).after(1, |script| script.wait(&gate));
    let engine = Engine::playing([script]);
    let (_, key) = site.fund(WORKSPACE, price(12, 20));
    let gateway = site.serve(&engine, &key);
    let mut stream = gateway.stream(&ask(PROMPT));
    stream.take_content(1);
    site.keln("workspace credit acme 1").ok();
    gate.open();
    assert_eq!(stream.finish().finish_reason(), "stop");
}
