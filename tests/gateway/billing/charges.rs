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
    assert_eq!(cost_in(reply.usage()), price(10, 2));
    assert_charged(&gateway, [10, 2], price(10, 2), "interrupted");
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
    let (_, key) = site.fund(WORKSPACE, price(10, 5_000));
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
fn chunks_of_many_tokens_buy_no_more_than_the_money_covers() {
    let chunk = " abc".repeat(60);
    let script = (0..100).fold(Script::stream(), |script, _| script.content(&chunk));
    let script = script.finish("stop").usage(12, 6_000).done();
    for script in [script.clone(), script.without_running_usage()] {
        let engine = Engine::playing([script]);
        for (paid_for, told, ending) in [(500, 480, "length"), (6_000, 6_000, "stop")] {
            let site = Site::sqlite();
            let (_, key) = site.fund(WORKSPACE, price(12, paid_for));
            let reply = site.serve(&engine, &key).stream(&ask(PROMPT)).finish();
            assert_eq!(reply.content().split_whitespace().count(), told);
            assert_eq!(reply.finish_reason(), ending);
            assert_eq!(site.balance(), price(0, paid_for - told));
        }
    }
}

#[test]
fn a_prompt_that_was_underestimated_leaves_less_for_output() {
    let script = Script::stream().words(&words(500)).finish("stop");
    let engine = Engine::playing([script.usage(600, 500).done()]);
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, price(600, 20));
    let reply = site
        .serve(&engine, &key)
        .stream(&ask(&"7".repeat(600)))
        .finish();
    assert_eq!(reply.usage()["completion_tokens"], 20);
    assert_eq!(site.balance(), Money::ZERO);
}

/// Sixteen tokens in four chunks, after a prompt of 100 of which 60 were cached.
fn batched() -> Script {
    let chunks = ["a b c d", " e f g h", " i j k l", " m n o p"];
    let script = chunks
        .into_iter()
        .fold(Script::stream().role(), Script::content);
    let usage = json!({
        "prompt_tokens": 100, "completion_tokens": 16, "prompt_tokens_details": {"cached_tokens": 60},
    });
    script.finish("stop").usage_as(usage).done()
}

fn stopping_at(stop: &str) -> Value {
    let mut request = ask(PROMPT);
    request["stop"] = stop.into();
    request
}

#[test]
fn a_cut_reply_is_charged_the_engines_running_figures() {
    let cost = price(40, 8) + Money(60 * 100);
    let (gateway, _engine) = two_routes([batched()]);
    gateway.chat(&stopping_at("g")).ok();
    let charge = assert_charged(&gateway, [100, 8], cost, "completed");
    assert_eq!(charge["estimated"], false);

    let engine = Engine::playing([batched().after(2, Script::hang)]);
    let gateway = Gateway::before([&engine]);
    gateway.stream(&ask(PROMPT)).take_content(2);
    assert_charged(&gateway, [100, 8], cost, "client_left");
}

#[test]
fn after_a_failover_the_prompt_and_its_cached_share_are_the_first_engines() {
    let rest = Script::stream()
        .words(" x y")
        .finish("stop")
        .usage(93, 2)
        .done();
    let (gateway, _engine) = two_routes([batched().after(2, Script::close), rest]);
    gateway.stream(&ask(PROMPT)).finish();
    let charge = assert_charged(
        &gateway,
        [100, 10],
        price(40, 10) + Money(60 * 100),
        "completed",
    );
    assert_eq!(charge["estimated"], false);
}

#[test]
fn a_call_that_is_lost_with_its_route_is_not_charged_though_text_followed_it() {
    let call = Script::stream().content("a").call(0, "f", "{");
    let call = (0..200).fold(call, |script, _| script.arguments(0, " "));
    let dying = call.content(" b").close();
    let rest = Script::stream()
        .content(" c")
        .finish("stop")
        .usage(12, 1)
        .done();
    let (gateway, engine) = two_routes([dying, rest]);
    let mut request = ask(PROMPT);
    request["max_tokens"] = 300.into();
    gateway.stream(&request).finish();
    assert_eq!(engine.request(1).max_tokens(), Some(298));
    assert_charged(&gateway, [10, 3], price(10, 3), "completed");
}

#[test]
fn usage_that_comes_late_is_waited_for() {
    let script = Script::stream().words("a b c").finish("stop");
    let late = script
        .sleep(Duration::from_millis(1300))
        .usage(20, 3)
        .done();
    for script in [late.clone(), late.without_running_usage()] {
        let (gateway, _engine) = two_routes([script]);
        gateway.chat(&ask(PROMPT)).ok();
        assert_charged(&gateway, [20, 3], price(20, 3), "completed");
    }
}

#[test]
fn a_cut_reply_with_no_running_usage_gets_the_cached_share_of_earlier_prompts() {
    let engine = Engine::playing([batched().without_running_usage()]);
    let gateway = Gateway::before([&engine]);
    gateway.chat(&ask(PROMPT)).ok();
    let usage = |gateway: &Gateway| gateway.chat(&stopping_at("g")).ok()["usage"].clone();
    let own = usage(&gateway);
    assert!(
        own["prompt_tokens"].as_u64().unwrap().abs_diff(100) <= 5,
        "{own}"
    );
    assert_eq!(
        own["prompt_tokens_details"]["cached_tokens"],
        own["prompt_tokens"]
    );

    let key = gateway.home.workspace("other", "100");
    let others = usage(&gateway.with_key(&key));
    assert_eq!(others["prompt_tokens_details"]["cached_tokens"], 0);
}

fn tokenized(count: usize) -> Script {
    Script::json(200, json!({"count": count, "tokens": vec![1; count]}))
}

fn tokenize_requests(engine: &Engine) -> Vec<Value> {
    let pages = engine.page_requests().into_iter();
    pages
        .filter(|page| page.target == "/tokenize")
        .map(|page| page.json)
        .collect()
}

#[test]
fn the_route_counts_only_what_its_engine_left_uncounted() {
    let (gateway, engine) = two_routes([batched().without_running_usage(), batched()]);
    engine.set_page("/tokenize", tokenized(7));
    gateway.chat(&stopping_at("g")).ok();
    let charge = assert_charged(&gateway, [7, 7], price(7, 7), "completed");
    assert_eq!(charge["estimated"], false);

    gateway.chat(&stopping_at("g")).ok();
    let [prompt, output] = <[Value; 2]>::try_from(tokenize_requests(&engine)).unwrap();
    assert_eq!(prompt["messages"][0]["content"], PROMPT);
    assert_eq!(output["prompt"], "a b c d e f g");
}

#[test]
fn the_route_counts_the_prompt_for_a_vocabulary_with_no_template() {
    let engine = Engine::playing([batched().without_running_usage()]);
    engine.set_page("/tokenize", tokenized(7));
    let model = Model::new(MODEL, [Route::new("a", engine.url())]).with("tokenizer = '.'");
    let home = Home::new(Config::new([model]));
    let vocabulary = std::fs::read_to_string(tools::tokenizer().join("tokenizer.json")).unwrap();
    home.write("tokenizer.json", &vocabulary);
    let gateway = home.start();
    gateway.chat(&stopping_at("g")).ok();
    let charge = assert_charged(&gateway, [7, 7], price(7, 7), "completed");
    assert_eq!(charge["estimated"], false);
}

#[test]
fn a_tokenize_endpoint_that_hangs_gives_way_to_the_estimate() {
    let (gateway, engine) = two_routes([Script::stream().words("a b c d").hang()]);
    engine.set_page("/tokenize", Script::status(200).hang());
    gateway.chat(&stopping_at("c")).ok();
    let charge = assert_charged(&gateway, [12, 3], price(12, 3), "completed");
    assert_eq!(charge["estimated"], true);
}

#[test]
fn a_prompt_near_the_limit_is_counted_by_a_route_that_the_request_may_use() {
    let (private, retaining) = (Engine::telling("Yes"), Engine::telling("Yes"));
    let gateway = Gateway::start(Config::routes([
        Route::new("a", private.url()).with("engine = 'sglang'"),
        Route::new("b", retaining.url()).with("engine = 'sglang'\nretains_data = true"),
    ]));
    let mut request = ask(&"word ".repeat(5_000));
    (request["max_tokens"], request["provider"]) = (500.into(), json!({"zdr": true}));
    private.set_page("/tokenize", tokenized(8_000));
    for number in 0..8 {
        gateway.chat(&request).ok();
        assert_eq!(private.request(number).max_tokens(), Some(192));
    }
    private.set_page("/tokenize", tokenized(9_000));
    let refusal = gateway.stream(&request).reply();
    let error = refusal.assert_error(400, "context_length_exceeded");
    assert!(
        error["message"].as_str().unwrap().contains("9000"),
        "{error}"
    );
    assert_eq!(
        (
            private.requests().len(),
            tokenize_requests(&retaining).len()
        ),
        (8, 0)
    );
}

#[test]
fn llama_cpp_counts_a_cut_reply_as_it_counts_a_whole_one() {
    let llama = Llama::start_vectorized("Q8_0", &[]);
    let gateway = Gateway::start(Config::routes([llama.route("a")]));
    let mut request = ask("Count from one to ten.");
    (request["max_tokens"], request["temperature"]) = (6.into(), 0.into());
    gateway.chat(&request).ok();
    let whole = gateway.chat(&request);
    (request["max_tokens"], request["stop"]) = (40.into(), whole.content().into());
    assert_eq!(gateway.chat(&request).ok()["usage"], whole.ok()["usage"]);

    let endpoint = keln::net::Endpoint::new(&llama.url().parse().unwrap(), None, None).unwrap();
    endpoint.resolve().unwrap();
    let endpoint = std::sync::Arc::new(endpoint);
    let target = keln::engine::Target::new(MODEL, keln::engine::Engine::LlamaCpp.dialect());
    let remote = || {
        keln::engine::RemoteTokenizer::new(
            &target,
            &endpoint,
            keln::engine::CountMoment::AfterSending,
        )
        .unwrap()
    };
    let (decoded, _) = keln::api::decode(keln::api::Api::Chat, request.to_string().into()).unwrap();
    assert_eq!(
        json!(remote().count_prompt(&decoded).ok()),
        whole.ok()["usage"]["prompt_tokens"]
    );
    assert_eq!(remote().count_text("one two three"), Some(3));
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
