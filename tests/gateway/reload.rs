//! `SIGHUP`, under live streams.

use crate::support::*;

fn gated(text: &str, gate: &Gate) -> Engine {
    Engine::playing([Script::answer(text).after(1, |script| script.wait(gate))])
}

#[test]
fn a_request_keeps_the_route_and_price_that_it_began_with() {
    let gate = Gate::default();
    let (old, new) = (gated("old text", &gate), Engine::telling("new text"));
    let gateway = Gateway::before([&old]);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    gateway.reload(Config::new([
        Model::new(MODEL, [Route::new("b", new.url())]).with("price = { input = 10, output = 20 }"),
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
    let config = |n: u32| Config::routes([Route::new(&format!("r{n}"), engine.url())]);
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
