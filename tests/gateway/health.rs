//! Polling, detection, probes, ejection and recovery.

use std::thread;
use std::time::Duration;

use crate::support::*;

fn parameters(gateway: &Gateway) -> Vec<String> {
    let model = gateway.get(&format!("/v1/models/{MODEL}")).ok();
    serde_json::from_value(model["supported_parameters"].clone()).unwrap()
}

/// Turns a working engine into one that is loading its model, or back.
fn set_loading(engine: &Engine, is_loading: bool) {
    let loading = || Script::error(503, "Loading model");
    let models = json!({"data": [{"id": MODEL, "owned_by": "vllm", "max_model_len": 4096}]});
    for (path, page) in [
        ("/v1/models", Script::json(200, models)),
        ("/health", Script::status(200)),
        ("/metrics", Script::text("vllm:num_requests_running 0")),
    ] {
        engine.set_page(path, if is_loading { loading() } else { page });
    }
    engine.set_behaviour(move |_| match is_loading {
        true => loading(),
        false => Script::answer("back"),
    });
}

#[test]
fn a_route_that_is_down_at_the_start_is_detected_when_it_appears() {
    let engine = Engine::telling("a");
    set_loading(&engine, true);
    let route = Route::new("a", engine.url()).without("engine");
    let gateway = Gateway::start(Config::routes([route]));
    gateway.admin.get("/readyz").ok();
    let down = gateway.wait_for_route("a", "state", "suspected");
    assert!(down["reason"].as_str().unwrap().contains("HTTP 503"));
    assert_eq!(down["engine"], Value::Null);

    set_loading(&engine, false);
    let up = gateway.wait_for_route("a", "engine", "vllm");
    assert_eq!(up["context_length"], 4096);
    eventually("vLLM's parameters", || {
        parameters(&gateway).contains(&"min_p".into())
    });
    assert_eq!(gateway.chat(&ask("Hi")).content(), "back");
    assert_eq!(engine.requests().len(), 1, "`probe = false` allows none");
}

#[test]
fn a_route_is_ejected_and_readmitted_with_no_client_to_try_it() {
    let failing = Engine::playing([Script::answer("back")]);
    let steady = Engine::telling("steady");
    let gateway = Gateway::start(Config::routes([
        Route::new("a", failing.url()).with("probe = true"),
        Route::new("b", steady.url()).with("overflow = true"),
    ]));
    gateway.wait_for_route("a", "probed", true);
    set_loading(&failing, true);
    gateway.wait_for_route("a", "state", "ejected");
    assert_eq!(gateway.chat(&ask("Hi")).content(), "steady");
    assert_eq!(gateway.route("a")["totals"]["attempts"], 0);

    set_loading(&failing, false);
    gateway.wait_for_route("a", "state", "measuring");
    assert_eq!(gateway.chat(&ask("Hi")).content(), "back");
    // It came back with another context length.
    gateway.wait_for_route("a", "context_length", 4096);
    assert_eq!(gateway.charges().len(), 2);
}

#[test]
fn probes_correct_the_table_and_the_operator_corrects_the_probes() {
    let engine = Engine::new(|request| match request.json.get("tools") {
        Some(_) => Script::error(400, "tools need --enable-auto-tool-choice"),
        None => Script::stream().reasoning("Hm.").content("a").end("stop"),
    });
    let config = |keys| Config::routes([Route::new("a", engine.url()).with(keys)]);
    let gateway = Gateway::start(config("probe = true"));
    eventually("tools to be refuted", || {
        !parameters(&gateway).contains(&"tools".into())
    });
    eventually("the model to be listed as reasoning", || {
        gateway.get("/v1/models").ok()["data"][0]["reasoning"].is_object()
    });

    let probes = engine.requests().len();
    gateway.reload(config(
        "probe = true\nsupported = ['tools']\nunsupported = ['seed']",
    ));
    let listed = parameters(&gateway);
    assert!(listed.contains(&"tools".into()) && !listed.contains(&"seed".into()));
    assert_eq!(gateway.route("a")["probed"], true);
    assert_eq!(engine.requests().len(), probes);
}

#[test]
fn a_route_that_hides_its_pages_is_probed_and_serves() {
    for (status, engine_key) in [(404, ""), (403, "engine = 'groq'")] {
        let engine = Engine::playing([Script::answer("a")]);
        for path in ["/v1/models", "/health", "/metrics"] {
            engine.set_page(path, Script::error(status, "no"));
        }
        let route = Route::new("a", engine.url()).without("engine");
        let gateway = Gateway::start(Config::routes([route.without("probe").with(engine_key)]));
        let probed = gateway.wait_for_route("a", "probed", true);
        assert_eq!(probed["state"], "measuring");
        assert_eq!(gateway.chat(&ask("Hi")).content(), "a");
    }
}

#[test]
fn a_route_whose_pages_hang_delays_no_others_polls() {
    let (hanging, working) = (Engine::telling("a"), Engine::telling("b"));
    for path in ["/v1/models", "/health", "/metrics"] {
        hanging.set_page(path, Script::stream().hang());
    }
    let stuck = (0..20).map(|n| Route::new(&format!("stuck-{n}"), hanging.url()).without("engine"));
    let gateway = Gateway::start(Config::routes(
        stuck.chain([Route::new("b", working.url())]),
    ));
    for waiting in [7, 3] {
        let page = format!("vllm:num_requests_waiting{{engine=\"0\"}} {waiting}.0\n");
        working.set_page("/metrics", Script::text(&page));
        eventually("the load to be read", || {
            gateway.route("b")["load"]["waiting"] == waiting
        });
    }
}

#[test]
fn an_https_route_is_polled_with_its_own_authority_and_key() {
    let certificate = Certificate::for_loopback();
    let engine = Engine::with_tls(&certificate, Script::answer("a"));
    let route = |name| Route::new(name, engine.url()).without("engine");
    let home = Home::new(Config::routes([
        route("trusted").with("ca_file = 'ca.pem'\napi_key_env = 'ROUTE_KEY'"),
        route("untrusted").with("ca_file = 'other.pem'"),
    ]));
    home.write("ca.pem", &certificate.authority);
    home.write("other.pem", Certificate::for_loopback().authority);
    let gateway = home.with_env("ROUTE_KEY", "k").start();

    gateway.wait_for_route("trusted", "engine", "vllm");
    let refused = gateway.wait_for_route("untrusted", "state", "suspected");
    assert!(refused["reason"].as_str().unwrap().contains("`ca_file`"));
    for poll in engine.page_requests() {
        assert_eq!(poll.headers["authorization"], "Bearer k");
    }
}

#[test]
fn added_outlives_a_restart_and_performance_does_not() {
    let engine =
        Engine::playing([Script::answer("a b c d e f g h i j k l m n o p q r s t")
            .paced(Duration::from_millis(5))]);
    let mut gateway = Gateway::before([&engine]);
    let listing = |gateway: &Gateway| gateway.get("/v1/models").ok()["data"][0].clone();
    let first = listing(&gateway);
    assert_eq!(first.get("performance"), None);
    let measured = wait_for("a performance figure", || {
        gateway.stream(&ask("Hi")).finish().complete_content();
        listing(&gateway).get("performance").cloned()
    });
    assert!(measured["tps_p50"].as_f64().unwrap() > 0.0);
    assert!(measured["ttft_p50_ms"].is_number());
    assert!(measured["as_of"].as_u64() >= first["added"].as_u64());

    // `added` counts whole seconds.
    thread::sleep(Duration::from_millis(1100));
    gateway.restart();
    assert_eq!(listing(&gateway), first);
}
