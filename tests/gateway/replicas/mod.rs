//! Routes that come and go, and models that have none.

mod dns;

use std::fs;

use crate::support::*;

/// Keeps a route from taking over a stream that a test is holding open.
const NO_FAILOVER: &str = "unsupported = ['continuation']";
const PATIENT: &str = "queue_seconds = 600";
const UNREAD: &str = "cannot read the list of members";

fn gated(text: &str, gate: &Gate) -> Engine {
    Engine::playing([Script::answer(text).after(1, |script| script.wait(gate))])
}

fn route_names(gateway: &Gateway) -> Vec<String> {
    let routes = gateway.admin.get("/routes").ok();
    let names = routes.as_array().unwrap().iter();
    let mut names = Vec::from_iter(names.map(|it| it["route"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[track_caller]
fn wait_for_members<const COUNT: usize>(gateway: &Gateway, engines: [&Engine; COUNT]) {
    let mut names = engines.map(Engine::member_name);
    names.sort();
    eventually(&format!("{names:?}"), || route_names(gateway) == names);
}

#[track_caller]
fn wait_for_discovery(gateway: &Gateway, is_up: bool) {
    let series = format!(r#"keln_discovery_up{{model="{MODEL}",route="pool"}}"#);
    gateway.wait_for_metric(&series, is_up.into());
}

#[test]
fn a_leaver_finishes_its_stream_and_is_shown_until_then() {
    let gate = Gate::default();
    let (old, new) = (gated("old text", &gate), Engine::telling("new text"));
    let pool = Route::pool().with(NO_FAILOVER).with("api_key_env = 'KEY'");
    let home = Home::new(Config::routes([pool])).with_env("KEY", "shared");
    home.list_members([&old]);
    let gateway = home.start();
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    home.list_members([&new]);
    let leaver = gateway.wait_for_route(&old.member_name(), "state", "drained");
    assert_eq!(leaver["in_flight"], 1);
    gateway.wait_for_model_metric("keln_model_in_flight", 1);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "new text");
    assert_eq!(new.request(0).headers["authorization"], "Bearer shared");

    gate.open();
    assert_eq!(stream.finish().complete_content(), "old text");
    wait_for_members(&gateway, [&new]);
    let metrics = gateway.admin.get("/metrics").text();
    assert!(!metrics.contains(&format!("{}\"", old.member_name())));
    assert_eq!(old.requests().len(), 1);
}

#[test]
fn a_member_keeps_its_slots_through_changes_reloads_and_its_own_return() {
    let gate = Gate::default();
    let (first, second) = (gated("a b", &gate), Engine::telling("c"));
    let pool = Route::pool().with(NO_FAILOVER).with("max_concurrent = 1");
    let other = Model::new("other", [Route::new("z", second.url())]);
    let config = Config::new([Model::new(MODEL, [pool]), other]);
    let home = Home::new(&config);
    home.list_members([&first]);
    let (gateway, name) = (home.start(), first.member_name());
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    home.list_members([&second]);
    gateway.wait_for_route(&name, "state", "drained");
    home.list_members([&second, &first]);
    gateway.wait_for_route(&name, "state", "full");
    assert_eq!(gateway.get("/v1/models").ok()["data"][0]["id"], MODEL);
    gateway.reload(&config);
    assert_eq!(gateway.route(&name)["in_flight"], 1);
    assert_eq!(route_names(&gateway).len(), 3);

    gate.open();
    assert_eq!(stream.finish().complete_content(), "a b");
}

#[test]
fn a_bad_line_or_a_missing_file_changes_nothing_and_says_so() {
    let (listed, unlisted) = (Engine::telling("a"), Engine::telling("b"));
    let config = Config::routes([Route::pool()]);
    let home = Home::new(&config);
    home.list_members([&listed]);
    let mut gateway = home.start();
    wait_for_discovery(&gateway, true);

    home.replace("urls", format!("{}\ngpu-b\n", unlisted.url()));
    assert!(gateway.process.wait_for_log(UNREAD).contains("line 2"));
    wait_for_discovery(&gateway, false);
    assert!(home.keln(&["check"]).failure().contains("urls: line 2"));
    gateway.reload(&config);
    // A new process would have no members at all.
    gateway.signal_and_await(Signal::USR2, "upgrade failed");
    fs::remove_file(home.path().join("urls")).unwrap();
    gateway.process.wait_for_log("No such file");
    home.configure(Config::routes([
        Route::pool().with("urls_file = 'mistyped'")
    ]));
    gateway.signal_and_await(Signal::HUP, "reload failed");
    assert_eq!(route_names(&gateway), [listed.member_name()]);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a");

    home.list_members([&unlisted, &unlisted]);
    wait_for_members(&gateway, [&unlisted]);
    wait_for_discovery(&gateway, true);
}

#[test]
fn a_written_route_takes_the_place_of_the_member_at_its_url() {
    let (kept, drained) = (Engine::telling("a"), Engine::telling("b"));
    let written = Route::new("resting", drained.url()).with("drain = true");
    let home = Home::new(Config::routes([Route::pool(), written]));
    home.list_members([&drained, &kept]);
    assert_eq!(route_names(&home.start()), [&kept.member_name(), "resting"]);
}

#[test]
fn a_request_waits_from_zero_until_a_listed_engine_answers_and_keeps_its_parameters() {
    let engine = Engine::telling("a b");
    engine.set_page("/health", Script::status(503));
    engine.set_page("/metrics", Script::status(503));
    let pool = Route::pool().with("pass_through = ['priority']");
    let home = Home::new(Config::new([Model::new(MODEL, [pool]).with(PATIENT)]));
    // The gateway starts before the file is there.
    let mut gateway = home.start();
    let mut request = ask("Hi");
    (request["top_k"], request["priority"]) = (7.into(), 3.into());
    let waiting = gateway.stream(&request);
    gateway.wait_for_model_metric("keln_requests_queued", 1);
    gateway.wait_for_model_metric("keln_model_routes_up", 0);

    home.list_members([&engine]);
    gateway.process.wait_for_log("health check failed");
    gateway.wait_for_model_metric("keln_model_routes_up", 0);
    assert!(engine.requests().is_empty());
    engine.set_page("/health", Script::status(200));
    assert_eq!(waiting.finish().complete_content(), "a b");
    let sent = engine.request(0).json;
    assert_eq!([&sent["top_k"], &sent["priority"]], [7, 3]);
    gateway.wait_for_model_metric("keln_model_routes_up", 1);

    // A job that was killed leaves its line in the file.
    engine.set_page("/health", Script::status(503));
    gateway.wait_for_model_metric("keln_model_routes_up", 0);
    let waiting = gateway.stream(&ask("Hi"));
    gateway.wait_for_model_metric("keln_requests_queued", 1);
    let next = Engine::telling("c d");
    home.list_members([&engine, &next]);
    assert_eq!(waiting.finish().complete_content(), "c d");
}

#[test]
fn a_prompt_that_waited_uncounted_is_not_sent_to_a_member_that_might_cut_it() {
    let engine = Engine::telling("a");
    let pool = Route::pool().with("dialect = { truncates_silently = true }");
    let home = Home::new(Config::new([Model::new(MODEL, [pool]).with(PATIENT)]));
    let gateway = home.start();
    let [mut short, mut long] = ["Hi", &"7".repeat(9000)].map(|prompt| {
        let mut waiting = gateway.connect();
        waiting.send(gateway.encode_chat(&ask(prompt)));
        waiting
    });
    gateway.wait_for_model_metric("keln_requests_queued", 2);

    home.list_members([&engine]);
    assert_eq!(short.reply().content(), "a");
    long.reply().assert_error(503, "no_capacity");
    assert_eq!(engine.requests().len(), 1);
}

#[test]
fn a_model_with_no_route_refuses_when_the_wait_ends_or_the_model_goes() {
    let engine = Engine::telling("a");
    let config = |model: Model| Config::new([model]);
    let gateway = Gateway::start(config(Model::new(MODEL, []).with("queue_seconds = 1")));
    assert!(gateway.home.keln(&["check"]).stderr.contains("no route"));
    gateway.chat(&ask("Hi")).assert_error(503, "no_capacity");

    let vacant = config(Model::new(MODEL, []).with(PATIENT));
    gateway.reload(&vacant);
    let waiting = gateway.stream(&ask("Hi"));
    gateway.wait_for_model_metric("keln_requests_queued", 1);
    gateway.reload(Config::routes([Route::new("a", engine.url())]));
    assert_eq!(waiting.finish().complete_content(), "a");

    gateway.reload(&vacant);
    let mut waiting = gateway.connect();
    waiting.send(gateway.encode_chat(&ask("Hi")));
    gateway.wait_for_model_metric("keln_requests_queued", 1);
    gateway.reload(config(Model::new("other", [])));
    waiting.reply().assert_error(503, "no_capacity");
    assert_eq!(gateway.charges().len(), 1);
}

#[test]
fn an_engine_that_serves_two_models_has_one_max_concurrent() {
    let gate = Gate::default();
    let engine = gated("a b", &gate);
    let pool = Model::new(MODEL, [Route::pool().with(NO_FAILOVER)]).with(PATIENT);
    let other = |lines: &str| {
        let route = Route::new("narrow", engine.url()).with("max_concurrent = 1");
        Config::new([
            pool.clone(),
            Model::new("other", [route.with(NO_FAILOVER).with(lines)]),
        ])
    };
    let home = Home::new(other(""));
    home.list_members([]);
    let (gateway, member) = (home.start(), engine.member_name());
    let mut request = ask("Hi");
    request["model"] = "other".into();
    let mut running = gateway.stream(&request);
    running.take_content(1);

    home.list_members([&engine]);
    eventually("the member", || route_names(&gateway).contains(&member));
    gateway.wait_for_route(&member, "state", "full");
    let waiting = gateway.stream(&ask("Hi"));
    gateway.wait_for_model_metric("keln_requests_queued", 1);
    assert_eq!(engine.requests().len(), 1);
    gate.open();
    assert_eq!(
        [running, waiting].map(|it| it.finish().complete_content()),
        ["a b"; 2]
    );

    // A hosted provider limits each model by itself, and a route that has gone limits none.
    for config in [other("engine = 'groq'"), Config::new([pool.clone()])] {
        gateway.reload(other(""));
        assert_eq!(gateway.route(&member)["max_concurrent"], 1);
        gateway.reload(config);
        gateway.wait_for_route(&member, "max_concurrent", Value::Null);
    }
}
