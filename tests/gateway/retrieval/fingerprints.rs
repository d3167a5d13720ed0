//! A model's vector space changes only when the operator says so.

use super::*;

#[test]
fn most_routes_set_the_fingerprint_unless_there_is_a_reference() {
    let engines = ["odd", "usual", "usual"].map(embedder);
    let inputs = texts(100);
    let gateway = start(config("embedding", &engines));
    assert!(await_verdict(&gateway, "a", "fail").contains("cosine"));
    assert_embedded(&embed(&gateway, &inputs), "usual", &inputs);
    assert!(client_batches(&engines[0]).is_empty());

    let [odd, usual, _] = engines.each_ref().map(Engine::url);
    let routes = [
        route("a", usual.clone()),
        route("b", usual),
        route("c", odd).with("reference = true"),
    ];
    let gateway = start(Config::new([model("embedding", routes)]));
    assert_embedded(&embed(&gateway, &inputs), "odd", &inputs);
}

fn the_space_outlasts_restarts_and_routes_until_it_is_reset(database: &str) {
    let (old, new, inputs) = (embedder("old"), embedder("new"), texts(3));
    let config = |engine| config("embedding", [engine]).with(&format!("database = {database:?}"));
    let mut gateway = start(config(&old));
    assert_embedded(&embed(&gateway, &inputs), "old", &inputs);

    gateway.reload(config(&new));
    embed(&gateway, &inputs).assert_error(503, "no_capacity");
    gateway.restart();
    await_verdict(&gateway, "a", "fail");
    embed(&gateway, &inputs).assert_error(503, "no_capacity");
    assert!(client_batches(&new).is_empty());
    let home = &gateway.home;
    assert!(
        home.keln(&["verify"])
            .failure()
            .contains("1 of 1 routes failed")
    );

    let listed = home
        .keln(&["fingerprint", "list", "--format", "json"])
        .json();
    assert_eq!(
        json!([listed[0]["model"], listed[0]["dimensions"]]),
        json!([MODEL, DIMENSIONS])
    );
    assert!(
        home.keln(&["fingerprint", "reset", "typo"])
            .failure()
            .contains("no fingerprint")
    );
    home.keln(&["fingerprint", "reset", "Test/Model"]).ok();
    let reply = embed_once_served(&gateway, &inputs);
    assert_embedded(&reply, "new", &inputs);
}

#[test]
fn the_space_is_kept_in_sqlite() {
    the_space_outlasts_restarts_and_routes_until_it_is_reset("keln.db");
}

#[test]
fn the_space_is_kept_in_postgres() {
    let postgres = Postgres::start();
    the_space_outlasts_restarts_and_routes_until_it_is_reset(&postgres.url());
}

#[test]
fn a_renamed_model_keeps_its_space_through_its_alias() {
    let (old, new) = (embedder("old"), embedder("new"));
    let gateway = start(config("embedding", [&old]));
    let renamed = model("embedding", [route("a", new.url())]);
    gateway.reload(Config::new([
        renamed.with(&format!("id = 'renamed'\naliases = ['{MODEL}']"))
    ]));
    await_verdict(&gateway, "a", "fail");
}

#[test]
fn an_engine_that_changes_between_two_health_checks_gives_no_client_its_vectors() {
    let (engine, inputs) = (embedder("old"), texts(3));
    let gateway = start(config("embedding", [&engine]));
    answer_at(&engine, EMBEDDINGS, |inputs| embeddings("new", inputs));
    embed(&gateway, &inputs).assert_error(503, "no_capacity");
    await_verdict(&gateway, "a", "fail");

    answer_at(&engine, EMBEDDINGS, |inputs| embeddings("old", inputs));
    let reply = embed_once_served(&gateway, &inputs);
    assert_embedded(&reply, "old", &inputs);
}

#[test]
fn a_route_that_is_down_at_first_joins_once_it_matches() {
    let (up, late) = (
        embedder("w"),
        engine_at(EMBEDDINGS, |_| Script::status(503)),
    );
    let gateway = Gateway::start(config("embedding", [&up, &late]));
    await_verdict(&gateway, "a", "pass");
    assert_eq!(gateway.route("b")["state"], "excluded");
    answer_at(&late, EMBEDDINGS, |inputs| embeddings("w", inputs));
    await_verdict(&gateway, "b", "pass");
}

#[test]
fn a_request_never_reaches_the_routes_of_a_model_that_has_changed_its_kind() {
    let gate = Gate::default();
    let held = gate.clone();
    let old = engine_at(EMBEDDINGS, move |inputs| {
        match inputs[0].starts_with("client") {
            true => Script::error(500, "out of memory").wait(&held),
            false => embeddings("w", inputs),
        }
    });
    let (gateway, new) = (start(config("embedding", [&old])), Engine::telling("Hello"));
    new.set_page(EMBEDDINGS, embeddings("other", &texts(1)));
    let reply = std::thread::scope(|scope| {
        let client = &gateway.client;
        let reply = scope.spawn(|| embed(client, &texts(1)));
        eventually("the request", || !client_batches(&old).is_empty());
        gateway.reload(Config::routes([Route::new("a", new.url())]));
        gate.open();
        reply.join().unwrap()
    });
    reply.assert_error(503, "no_capacity");
    assert!(client_batches(&new).is_empty());
    gateway.chat(&ask("Hi")).ok();
}

#[test]
fn a_reranker_that_has_been_down_is_verified_before_it_serves() {
    let engine = sglang_reranker("old");
    let gateway = start(config("rerank", [&engine]));
    let verification = || gateway.route("a")["verification"].take();
    engine.set_page("/health", Script::status(500));
    engine.set_page("/metrics", Script::status(500));
    await_verdict(&gateway, "a", "unverified");
    let rounds = verification()["rounds_total"].as_u64();
    eventually("a trial", || {
        verification()["rounds_total"].as_u64() > rounds
    });
    assert_eq!(verification()["verdict"], "unverified");

    answer_at(&engine, RERANK, |inputs| logits("new", inputs));
    engine.set_page("/health", Script::status(200));
    let request = json!({"model": MODEL, "query": "q", "documents": texts(2)});
    eventually("the route to fail", || {
        (gateway.post(RERANK, &request)).assert_error(503, "no_capacity");
        gateway.route("a")["verification"]["verdict"] == "fail"
    });
    assert!(client_batches(&engine).is_empty());
}

#[test]
fn no_setting_turns_the_check_off_but_the_operator_may_vouch_for_a_route() {
    let (old, new, inputs) = (embedder("old"), embedder("new"), texts(3));
    let gateway = start(config("embedding", [&old]));
    let with = |settings| {
        let model = model("embedding", [route("a", new.url()).with(settings)]);
        Config::new([model]).with("verify = { tokens_per_hour = 0 }")
    };
    gateway.reload(with("probe = false"));
    await_verdict(&gateway, "a", "fail");
    embed(&gateway, &inputs).assert_error(503, "no_capacity");

    gateway.reload(with("verdict = 'pass'"));
    assert_embedded(&embed_once_served(&gateway, &inputs), "new", &inputs);
}

#[test]
fn a_batch_waits_from_zero_for_a_member_that_matches_the_fingerprint() {
    let (first, second, inputs) = (embedder("usual"), embedder("usual"), texts(3));
    let pool = Route::pool().without("engine").without("probe");
    let home = Home::new(Config::new([
        model("embedding", [pool]).with("queue_seconds = 600")
    ]));
    let gateway = home.start();
    for engine in [&first, &second] {
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| embed(&gateway, &inputs));
            // Two of the batch's parts wait at a time.
            gateway.wait_for_model_metric("keln_requests_queued", 2);
            home.list_members([engine]);
            assert_embedded(&waiting.join().unwrap(), "usual", &inputs);
        });
        home.list_members([]);
        gateway.wait_for_model_metric("keln_model_routes_up", 0);
    }
}
