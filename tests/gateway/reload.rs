//! `SIGHUP`, under live streams.

use keln::store::{Database, Store};

use crate::support::*;

/// Keeps a route from taking over a stream that a test is holding open.
const NO_FAILOVER: &str = "unsupported = ['continuation']";

fn gated(text: &str, gate: &Gate) -> Engine {
    Engine::playing([Script::answer(text).after(1, |script| script.wait(gate))])
}

#[test]
fn a_stream_keeps_its_attempt_and_its_price() {
    let gate = Gate::default();
    let (old, new) = (gated("old text", &gate), Engine::telling("new text"));
    let gateway = Gateway::before([&old]);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    gateway.reload(Config::new([
        Model::new(MODEL, [Route::new("b", new.url()).with(NO_FAILOVER)])
            .with("price = { input = 10, output = 20 }"),
        Model::new("More", [Route::new("b", new.url())]).with("aliases = ['Other']"),
    ]));
    let reply = gateway.chat(&ask("Hi"));
    assert_eq!(reply.content(), "new text");
    assert_eq!(reply.ok()["usage"]["cost"], 0.00014);
    assert_eq!(gateway.get("/v1/models/other").ok()["id"], "more");

    gate.open();
    let streamed = stream.finish();
    assert_eq!(streamed.complete_content(), "old text");
    assert_eq!(streamed.usage()["cost"], 0.000014);

    gateway.reload(Config::routes([Route::new("b", new.url())]));
    gateway
        .get("/v1/models/more")
        .assert_error(404, "model_not_found");
}

/// A route of one slot, whose upstream model does not follow the model's id.
fn narrow(name: &str, engine: &Engine) -> Route {
    Route::new(name, engine.url()).with("max_concurrent = 1\nmodel = 'upstream'")
}

/// Starts a gateway whose one slot is held by the first stream, with the second stream queued.
fn with_a_queue(engine: &Engine) -> (Gateway, Events, Events) {
    let gateway = Gateway::start(Config::routes([narrow("a", engine)]));
    let mut running = gateway.stream(&ask("Hi"));
    running.take_content(1);
    let queued = gateway.stream(&ask("Hi"));
    wait_for_queue(&gateway, MODEL, 1);
    (gateway, running, queued)
}

#[track_caller]
fn wait_for_queue(gateway: &Gateway, model: &str, length: usize) {
    gateway.wait_for_metric(
        &format!("keln_requests_queued{{model=\"{model}\"}}"),
        length,
    );
}

#[test]
fn a_queued_request_is_served_by_a_replacement_at_the_price_that_it_began_with() {
    let gate = Gate::default();
    let (old, new) = (gated("old text", &gate), Engine::telling("new text"));
    let (gateway, _running, queued) = with_a_queue(&old);

    let routes = [
        narrow("a", &old).with("drain = true"),
        narrow("b", &new).with(NO_FAILOVER),
    ];
    let model = Model::new(MODEL, routes).with("price = { input = 10, output = 20 }");
    gateway.reload(Config::new([model]));
    let streamed = queued.finish();
    assert_eq!(streamed.complete_content(), "new text");
    assert_eq!(streamed.usage()["cost"], 0.000014);
}

#[test]
fn a_stream_resumes_on_a_route_that_was_added_after_it_began() {
    let (mut old, new) = (
        gated("One two three", &Gate::default()),
        Engine::telling("One two three"),
    );
    let gateway = Gateway::before([&old]);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    gateway.reload(Config::routes([
        Route::new("a", old.url()),
        Route::new("b", new.url()),
    ]));
    old.stop();
    assert_eq!(stream.finish().complete_content(), "One two three");
    assert_eq!(new.request(0).prefill(), "One");
}

#[test]
fn a_removed_route_finishes_its_attempt_and_gets_no_other() {
    let gate = Gate::default();
    let (old, new) = (gated("old text", &gate), Engine::telling("new text"));
    let (gateway, running, queued) = with_a_queue(&old);

    let replacement = narrow("b", &new).with(NO_FAILOVER);
    gateway.reload(Config::routes([replacement]));
    gate.open();
    assert_eq!(running.finish().complete_content(), "old text");
    assert_eq!(queued.finish().complete_content(), "new text");
    assert_eq!(old.requests().len(), 1);
}

#[test]
fn a_removed_model_finishes_its_attempt_and_refuses_its_queue() {
    let gate = Gate::default();
    let (old, other) = (gated("old text", &gate), Engine::telling("other"));
    let (gateway, running, queued) = with_a_queue(&old);

    gateway.reload(Config::new([Model::new("other", [narrow("a", &other)])]));
    gate.open();
    assert_eq!(running.finish().complete_content(), "old text");
    queued.reply().assert_error(503, "no_capacity");
    assert_eq!((old.requests().len(), other.requests().len()), (1, 0));
}

#[test]
fn slots_and_the_queue_hold_when_a_route_or_its_model_is_renamed() {
    let gate = Gate::default();
    let engine = gated("some text", &gate);
    let (gateway, running, queued) = with_a_queue(&engine);

    let mut streams = vec![running, queued];
    for (model, route) in [(MODEL, "b"), ("renamed", "c")] {
        gateway.reload(Config::new([Model::new(model, [narrow(route, &engine)])]));
        assert_eq!(gateway.route(route)["in_flight"], 1);
        let mut request = ask("Hi");
        request["model"] = model.into();
        streams.push(gateway.stream(&request));
        wait_for_queue(&gateway, model, streams.len() - 1);
    }
    assert_eq!(engine.requests().len(), 1);
    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "some text");
    }
}

/// A verdict in the form that the first release stored, which names no upstream.
fn store_exclusion(home: &Home, route: &str) {
    let finding = json!({
        "outcome": "failed", "reason": "it differs", "comparison": null,
        "remedy": {"system": null, "surplus": 0},
    });
    let record = json!({"standing": "excluded", "finding": finding, "tokens": 1, "at": 1});
    let mut store = Store::open(&Database::Sqlite(home.path().join("keln.db"))).unwrap();
    let key = json!([MODEL, route]).to_string();
    store.set_verdict(&key, &record.to_string()).unwrap();
}

#[test]
fn a_verdict_follows_its_engine_when_names_are_swapped() {
    // No probe is answered, so no round can change a verdict.
    let [reference, good, bad] = [(); 3].map(|()| Engine::new(|_| Script::stream().hang()));
    let config = |good_name, bad_name| {
        let probed = |name, engine: &Engine| Route::new(name, engine.url()).with("probe = true");
        Config::routes([
            probed("reference", &reference).with("reference = true"),
            probed(good_name, &good),
            probed(bad_name, &bad),
        ])
    };
    let excluded =
        |gateway: &Gateway| ["a", "b"].map(|it| gateway.route(it)["state"] == "excluded");
    let home = Home::new(config("a", "b"));
    store_exclusion(&home, "b");
    let mut gateway = home.start();
    assert_eq!(excluded(&gateway), [false, true]);

    gateway.reload(config("b", "a"));
    assert_eq!(excluded(&gateway), [true, false]);
    gateway.restart();
    assert_eq!(excluded(&gateway), [true, false]);

    home.configure(config("a", "renamed"));
    gateway.restart();
    assert_ne!(gateway.route("a")["state"], "excluded");
    assert_eq!(gateway.route("renamed")["state"], "excluded");
}

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let (old, new) = (Engine::telling("old"), Engine::telling("new"));
    let gateway = Gateway::before([&old]);
    for (keys, reason) in [
        ("drian = true", "did you mean `drain`?"),
        ("api_key_file = 'absent'", "cannot read absent"),
    ] {
        let routes = [
            Route::new("a", new.url()),
            Route::new("b", new.url()).with(keys),
        ];
        gateway.home.configure(Config::routes(routes));
        gateway.signal_and_await(Signal::HUP, reason);
        assert_eq!(gateway.chat(&ask("Hi")).content(), "old");
    }
    assert!(new.page_requests().is_empty());
}

#[test]
fn a_drained_route_finishes_its_streams_and_keeps_its_record() {
    let gate = Gate::default();
    let (main, spare) = (gated("main text", &gate), Engine::telling("spare"));
    let config = |keys| {
        Config::routes([
            Route::new("a", main.url()).with(keys),
            Route::new("b", spare.url()).with("overflow = true"),
        ])
    };
    let gateway = Gateway::start(config(""));
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    gateway.reload(config("drain = true"));
    let draining = gateway.wait_for_route("a", "state", "drained");
    assert_eq!(draining["in_flight"], 1);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "spare");
    gate.open();
    assert!(stream.finish().complete_content().starts_with("main"));
    gateway.wait_for_route("a", "in_flight", 0);

    gateway.reload(config(""));
    assert_eq!(gateway.route("a")["totals"]["attempts"], 1);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "main text");
}

#[test]
fn a_routes_key_and_the_listeners_certificate_are_read_again() {
    let engine = Engine::telling("a");
    let route = Route::new("a", engine.url()).with("api_key_file = 'a.key'");
    let config = Config::routes([route]).with("tls = { cert = 'cert.pem', key = 'key.pem' }");
    let home = Home::new(&config);
    let renew = |route_key| {
        let certificate = Certificate::for_loopback();
        home.write("cert.pem", &certificate.certificate);
        home.write("key.pem", &certificate.key);
        home.write("a.key", route_key);
        certificate
    };
    let first = renew("one");
    let gateway = home.start();
    gateway.trusting(&first).chat(&ask("Hi")).ok();

    let second = renew("two");
    gateway.reload(&config);
    gateway.trusting(&second).chat(&ask("Hi")).ok();
    assert_eq!(engine.request(0).headers["authorization"], "Bearer one");
    assert_eq!(engine.request(1).headers["authorization"], "Bearer two");
}

#[test]
fn a_new_key_or_dialect_keeps_what_probes_have_found() {
    let engine = Engine::new(|request| match request.json.get("tools") {
        Some(_) => Script::error(400, "no tools"),
        None => Script::answer("a"),
    });
    let route = Route::new("a", engine.url()).with("probe = true");
    let gateway = Gateway::start(Config::routes([route.clone()]));
    let found = gateway.wait_for_route("a", "probed", true)["abilities"].take();
    assert!(!found.to_string().contains("tools"));

    engine.set_behaviour(|_| Script::stream().hang());
    gateway.home.write("a.key", "new");
    for keys in ["api_key_file = 'a.key'", "dialect.short_call_ids = true"] {
        gateway.reload(Config::routes([route.clone().with(keys)]));
        assert_eq!(gateway.route("a")["abilities"], found);
    }
    gateway.reload(Config::routes([route.with("model = 'another'")]));
    assert_eq!(gateway.route("a")["probed"], false);
}

#[test]
fn a_setting_that_needs_a_restart_is_reported() {
    let engine = Engine::telling("a");
    let gateway = Gateway::before([&engine]);
    gateway.reload(Config::routes([Route::new("a", engine.url())]).with("shards = 2"));
    assert!(gateway.process.log().contains("wait for a restart"));
}

#[test]
fn replaced_routes_leave_no_thread_or_socket_behind() {
    let engine = Engine::telling("a");
    let config = |n: u32| {
        let route = Route::new(&format!("r{n}"), engine.url());
        Config::routes([route.with(&format!("model = 'm{n}'"))])
    };
    let gateway = Gateway::start(config(0));
    let tasks = format!("/proc/{}/task", gateway.process.id());
    let threads = || std::fs::read_dir(&tasks).unwrap().count();
    gateway.chat(&ask("Hi")).ok();
    let before = (threads(), gateway.process.descriptors());
    for n in 1..=10 {
        gateway.reload(config(n));
        gateway.chat(&ask("Hi")).ok();
    }
    eventually("the old routes to be let go", || {
        threads() <= before.0 && gateway.process.descriptors() <= before.1 + 1
    });
}
