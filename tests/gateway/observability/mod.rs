//! Metrics, records, spans and the log.

mod prometheus;
mod records;
mod spans;

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use crate::support::*;

fn id_of(reply: &Reply) -> String {
    reply.header("x-request-id").unwrap().to_owned()
}

/// The series of chat requests with this outcome.
fn requests(model: &str, outcome: &str) -> String {
    format!(r#"keln_requests_total{{api="chat",model="{model}",outcome="{outcome}"}}"#)
}

#[track_caller]
fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&object[name], value, "{name} of {object:#}");
    }
}

/// The metric that a series belongs to.
fn metric_of(series: &str) -> &str {
    let name = series.split('{').next().unwrap();
    let mut suffixes = ["_bucket", "_sum", "_count"].into_iter();
    suffixes
        .find_map(|it| name.strip_suffix(it))
        .unwrap_or(name)
}

/// Every sample by its name and labels. Each must belong to a declared metric, and appear once.
fn scrape(gateway: &Gateway) -> HashMap<String, f64> {
    let reply = gateway.admin.get("/metrics");
    assert!(
        reply
            .header("content-type")
            .unwrap()
            .starts_with("text/plain")
    );
    let (page, mut declared, mut samples) = (reply.text(), "", HashMap::new());
    for line in page.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        if let Some(metric) = series.strip_prefix("# TYPE ") {
            declared = metric;
        } else {
            assert_eq!(metric_of(series), declared);
            assert_eq!(samples.insert(series.into(), value.parse().unwrap()), None);
        }
    }
    samples
}

#[test]
fn metrics_count_by_model_and_route() {
    let dying = Engine::playing([Script::answer("a b c").after(1, Script::close)]);
    let engine = Engine::new(|it| Script::telling(it, "a b c").paced(Duration::from_millis(2)));
    let gateway = Gateway::start(Config::routes([
        Route::new("a", dying.url()),
        Route::new("b \"2\" \\", engine.url()).with("overflow = true"),
    ]));
    let streamed = gateway.stream(&ask("Hi")).finish();
    assert_eq!(streamed.complete_content(), "a b c");
    assert_eq!(gateway.without_key().chat(&ask("Hi")).status, 401);

    let [a, b] = ["a", r#"b \"2\" \\"#].map(|name| format!(r#"model="{MODEL}",route="{name}""#));
    let first_token = format!(r#"keln_route_first_token_seconds{{{a},quantile="0.5"}}"#);
    let samples = wait_for("the attempts to be counted", || {
        let samples = scrape(&gateway);
        let finished = samples[&format!("keln_route_finished_total{{{b}}}")];
        let is_recorded = samples.contains_key(r#"keln_spend_usd_total{workspace="acme"}"#);
        (finished == 1.0 && is_recorded && samples.contains_key(&first_token)).then_some(samples)
    });
    for (series, value) in [
        (format!("keln_route_errors_total{{{a}}}"), 1.0),
        (format!("keln_route_failovers_total{{{b}}}"), 1.0),
        (format!("keln_route_completion_tokens_total{{{b}}}"), 2.0),
        (format!("keln_route_up{{{b}}}"), 1.0),
        (format!("keln_route_first_token_seconds_count{{{a}}}"), 1.0),
        ("keln_last_reload_successful".into(), 1.0),
        (r#"keln_responses_total{status="200"}"#.into(), 1.0),
        (r#"keln_responses_total{status="401"}"#.into(), 1.0),
        ("keln_ledger_charges_total".into(), 1.0),
        ("keln_ledger_pending_charges".into(), 0.0),
    ] {
        assert_eq!(samples[&series], value, "{series}");
    }

    let manual = include_str!("../../../docs/monitoring.md");
    for series in samples.keys() {
        let name = metric_of(series);
        assert!(
            manual.contains(&format!("`{name}`")),
            "{name} is undocumented"
        );
    }
}

#[test]
fn the_operators_pages_are_not_on_the_public_listener() {
    let gateway = Gateway::before([&Engine::telling("a")]);
    for path in ["/metrics", "/routes", "/healthz", "/readyz"] {
        gateway.get(path).assert_error(404, "not_found");
        assert_eq!(gateway.admin.get(path).status, 200);
        let posted = gateway.admin.post(path, &json!({}));
        posted.assert_error(405, "method_not_allowed");
    }
}

#[test]
fn a_json_log_line_has_the_request_id() {
    let engine = Engine::playing([Script::error(500, "no"), Script::answer("a")]);
    let config = Config::routes([Route::new("a", engine.url())]).with("log_format = 'json'");
    let gateway = Gateway::start(config);
    let reply = gateway.chat(&ask("Hi"));
    let line = wait_for("the failed attempt to be logged", || {
        let log = gateway.process.log();
        let mut lines = log.lines().flat_map(serde_json::from_str::<Value>);
        lines.find(|line| line["request_id"] == reply.header("x-request-id").unwrap())
    });
    assert_eq!(
        (&line["level"], &line["route"]),
        (&json!("WARN"), &json!("a"))
    );
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_no_requests() {
    let engine = Engine::telling("a");
    let home = Home::new(Config::routes([Route::new("a", engine.url())]));
    let home = home.with_env("KELN_LOG", "debug");
    let pipe = home.path().join("log");
    Outcome::of(std::process::Command::new("mkfifo").arg(&pipe)).ok();
    let into_pipe = ["sh", "-c", r#"exec "$@" 2>log"#, "sh"];
    let _process = Process::spawn(&mut home.command_under(&into_pipe, &["serve"]));
    let mut log = BufReader::new(std::fs::File::open(pipe).unwrap()).lines();
    let [public, admin] = ["keln", "admin"].map(|name| {
        let announcement = format!("{name} listening on http://");
        let line = log.find(|line| line.as_ref().unwrap().starts_with(&announcement));
        let address = &line.unwrap().unwrap()[announcement.len()..];
        Client::new(address.split(' ').next().unwrap().parse().unwrap())
    });

    let mut connection = public.connect();
    let request = public.encode("GET", "/v1/models/absent", b"");
    eventually("lines to be dropped", || {
        for _ in 0..1000 {
            assert_eq!(connection.send(&request).reply().status, 404);
        }
        let metrics = admin.get("/metrics").text();
        !metrics.contains("keln_log_lines_dropped_total 0\n")
    });
    assert_eq!(connection.send(&request).reply().status, 404);
}
