//! What a request's record says.

use super::*;

#[test]
fn each_request_is_counted_and_recorded_as_its_client_saw_it() {
    let gate = Gate::default();
    let engine = Engine::playing([Script::answer("a b").after(1, |it| it.wait(&gate))]);
    let route =
        Route::new("a", engine.url()).with("max_concurrent = 1\nunsupported = ['continuation']");
    let model = Model::new(MODEL, [route]).with("queue_seconds = 1");
    let gateway = Gateway::start(Config::new([model]));
    let record = |id: &str| gateway.home.record(id);

    let mut running = gateway.stream(&ask("Hi"));
    running.take_content(1);
    let full = record(&id_of(&gateway.chat(&ask("Hi"))));
    assert_has(
        &full,
        json!({"outcome": "no_capacity", "charged": false, "attempts": []}),
    );
    assert!(full["wait_ms"].as_u64() >= Some(990), "{full}");
    let id = id_of(running.head());
    gate.open();
    running.finish();
    let served = record(&id);
    assert_has(
        &served,
        json!({"outcome": "completed", "workspace": WORKSPACE, "completion_tokens": 2}),
    );
    assert_has(
        &served["attempts"][0],
        json!({"route": "a", "status": 200, "outcome": "finished"}),
    );
    assert!(
        served["attempts"][0]["duration_ms"].as_u64() >= Some(990),
        "{served}"
    );

    let unknown = gateway.chat(&json!({"model": "typed", "messages": ask("Hi")["messages"]}));
    assert_has(
        &record(&id_of(&unknown)),
        json!({"error": "model_not_found", "model": null}),
    );
    let counted = gateway.post("/v1/messages/count_tokens", &ask("Hi"));
    assert_has(
        &record(&id_of(&counted)),
        json!({"api": "count_tokens", "outcome": "completed"}),
    );

    engine.set_behaviour(|_| Script::answer("a b").after(1, Script::hang));
    let mut left = gateway.stream(&ask("Hi"));
    left.take_content(1);
    let id = id_of(left.head());
    drop(left);
    assert_has(
        &record(&id),
        json!({"outcome": "client_left", "charged": true}),
    );

    engine.set_behaviour(|_| Script::answer("a b").after(1, Script::close));
    let broken = gateway.stream(&ask("Hi")).reply();
    assert_eq!(broken.status, 200);
    assert_has(
        &record(&id_of(&broken)),
        json!({"error": "stream_interrupted"}),
    );

    let samples = scrape(&gateway);
    for outcome in ["completed", "no_capacity", "client_left", "interrupted"] {
        assert_eq!(samples[&requests(MODEL, outcome)], 1.0, "{outcome}");
    }
    assert_eq!(samples[&requests("", "rejected")], 1.0);
    let of_model = |name: &str| samples[&format!("keln_{name}{{model=\"{MODEL}\"}}")];
    assert_eq!(
        ["first_token_seconds_count", "request_seconds_count"].map(of_model),
        [3.0, 4.0]
    );
    assert!(of_model("wait_seconds_sum") >= 0.99);
    let spent = 100.0 - gateway.home.balance(WORKSPACE).parse::<f64>().unwrap();
    assert!((samples[r#"keln_spend_usd_total{workspace="acme"}"#] - spent).abs() < 1e-9);
}

#[test]
fn a_record_says_why_the_cache_missed_and_what_was_repaired() {
    let reporting = |cached: u32| {
        let details = json!({"cached_tokens": cached});
        let usage = json!({"prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": details});
        let script = Script::stream().role().content("<think>hm</think>a");
        script.finish("stop").usage_as(usage).done()
    };
    let [a, b] = [0, 1].map(|_| Engine::playing([reporting(0), reporting(990), reporting(0)]));
    let gateway = Gateway::before([&a]);
    let [opening, other] = ["one ", "two "].map(|word| word.repeat(1000));
    let attempt = |texts: &[&str]| {
        let turns = texts.iter().zip(["user", "assistant"].into_iter().cycle());
        let messages: Vec<_> = turns
            .map(|(text, role)| json!({"role": role, "content": text}))
            .collect();
        let reply = gateway.chat(&json!({"model": MODEL, "messages": messages}));
        gateway.home.record(&id_of(&reply))["attempts"][0].take()
    };

    assert_has(
        &attempt(&[&other]),
        json!({"cache_miss": "first_turn", "repairs": ["think_block"]}),
    );
    assert_has(
        &attempt(&[&other, "a", "b"]),
        json!({"cache_miss": null, "reason": "affinity"}),
    );
    assert_eq!(
        attempt(&[&other, "a", "b", "c", "d"])["cache_miss"],
        "evicted"
    );
    attempt(&["Hi", "a", &opening]);
    let changed = attempt(&["Hi", "a", &other, "c", "d"]);
    assert_has(
        &changed,
        json!({"cache_miss": "prompt_changed", "changed_message": 2}),
    );
    let drained = Route::new("a", a.url()).with("drain = true");
    gateway.reload(Config::routes([
        drained,
        Route::new("b", b.url()).with("verdict = 'pass'"),
    ]));
    assert_eq!(
        attempt(&["Hi", "a", &opening, "c", "d"])["cache_miss"],
        "another_route"
    );
}
