//! Spans, and the headers that join an engine's to ours.

use std::process::Command;

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

fn traced(collector: &Engine, routes: impl IntoIterator<Item = Route>) -> Gateway {
    let address = collector.address();
    let table = format!("telemetry = {{ otlp_endpoint = '{address}', headers.x-team = 'a' }}");
    Gateway::start(Config::routes(routes).with(&table))
}

fn in_trace(gateway: &Gateway, flags: &str) -> Client {
    gateway.with_header("traceparent", &format!("00-{TRACE}-{PARENT}-{flags}"))
}

fn decode(home: &Home, exports: &[Recorded]) -> Vec<Value> {
    let files = exports
        .iter()
        .map(|it| home.write(&it.number.to_string(), &it.body));
    let mut python = Command::new(tools::setup("otlp").join("bin/python"));
    python.arg(tools::repository().join("tests/clients/otlp.py"));
    serde_json::from_value(Outcome::of(python.args(files)).json()).unwrap()
}

#[test]
fn a_request_and_its_attempts_continue_the_clients_trace() {
    let (collector, hosted) = (Engine::telling(""), Engine::telling("a b"));
    collector.set_page("/v1/traces", Script::text(""));
    let own = Engine::playing([Script::error(500, "CUDA out of memory")]);
    let rented = Route::new("rented", hosted.url()).with("engine = 'together'\noverflow = true");
    let mut gateway = traced(&collector, [Route::new("own", own.url()), rented]);
    let reply = in_trace(&gateway, "01").chat(&ask("Hi"));
    let id = id_of(&reply);
    in_trace(&gateway, "00").chat(&ask("Not sampled")).ok();
    let refused = id_of(&gateway.send("POST", CHAT, "{"));
    gateway.process.signal(Signal::INT);
    assert!(gateway.process.wait().success());

    let exports = collector.page_requests();
    assert_eq!(exports[0].headers["content-type"], "application/x-protobuf");
    assert_eq!(exports[0].headers["x-team"], "a");
    let spans = decode(&gateway.home, &exports);
    let [request, failed, served, refusal] = &spans[..] else {
        panic!("{spans:#?}");
    };
    assert_has(
        request,
        json!({
            "service.name": "keln", "name": "chat test/model", "trace": TRACE, "parent": PARENT,
            "kind": "SPAN_KIND_SERVER", "status": "STATUS_CODE_UNSET", "keln.request_id": id,
            "gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL, "keln.workspace": WORKSPACE,
            "gen_ai.usage.input_tokens": PROMPT_TOKENS, "gen_ai.usage.output_tokens": 2,
            "keln.cost_usd": reply.json()["usage"]["cost"],
        }),
    );
    assert_has(
        failed,
        json!({
            "name": "attempt first", "trace": TRACE, "parent": request["id"], "keln.route": "own",
            "kind": "SPAN_KIND_CLIENT", "status": "STATUS_CODE_ERROR", "error.type": "broken",
            "http.response.status_code": 500, "keln.engine_error": "out_of_memory",
            "server.port": own.address().port(),
        }),
    );
    assert_has(
        served,
        json!({"name": "attempt retry", "keln.reason": "overflow"}),
    );
    assert_has(
        refusal,
        json!({"trace": refused[4..], "parent": "", "error.type": "invalid_json"}),
    );
    let times = [
        &request["start"],
        &failed["end"],
        &served["end"],
        &request["end"],
    ];
    let times = times.map(|it| it.as_u64().unwrap() / 1_000_000);
    let arrived = id
        .parse::<keln::canonical::RequestId>()
        .unwrap()
        .unix_millis();
    assert!(
        times.is_sorted() && times[0].abs_diff(arrived) < 600_000,
        "{times:?}"
    );

    let (sent, span) = (own.request(0).headers, failed["id"].as_str().unwrap());
    assert_eq!(sent["traceparent"], format!("00-{TRACE}-{span}-01"));
    assert_eq!(sent["x-request-id"], id);
    let sent = hosted.request(0).headers;
    assert!(!sent.contains_key("traceparent") && !sent.contains_key("x-request-id"));
}

#[test]
fn with_no_collector_an_engine_gets_the_clients_span_and_an_id_for_each_attempt() {
    let engine = Engine::playing([Script::error(500, "no"), Script::answer("a")]);
    let gateway = Gateway::before([&engine]);
    let id = id_of(&in_trace(&gateway, "01").chat(&ask("Hi")));
    let retry = engine.request(1).headers;
    assert_eq!(retry["traceparent"], format!("00-{TRACE}-{PARENT}-01"));
    assert_eq!(retry["x-request-id"], format!("{id}.1"));
}

#[test]
fn a_collector_that_hangs_or_fails_costs_only_spans() {
    let (collector, engine, gate) = (Engine::telling(""), Engine::telling("a"), Gate::default());
    collector.set_page("/v1/traces", Script::status(503).wait(&gate));
    let gateway = traced(&collector, [Route::new("a", engine.url())]);
    gateway.chat(&ask("Hi")).ok();
    eventually("an export", || !collector.page_requests().is_empty());
    gateway.chat(&ask("Hi")).ok();
    gateway.wait_for_metric(&requests(MODEL, "completed"), 2);
    gate.open();
    gateway.wait_for_metric("keln_spans_dropped_total", 4);
}
