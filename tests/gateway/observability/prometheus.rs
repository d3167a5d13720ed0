//! The dashboard and the alert rules of `deploy`, on a real Prometheus.

use std::process::Command;

use super::*;

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_data() {
    let engine = Engine::telling("a b");
    let route = Route::new("a", engine.url());
    let home = Home::new(Config::routes([route, Route::pool()]));
    home.list_members([]);
    let gateway = home.start();
    gateway.home.configure("not TOML");
    gateway.signal_and_await(Signal::HUP, "reload failed");

    let (home, deploy) = (Home::empty(), tools::repository().join("deploy"));
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [deploy.join("alerts.yml")],
        "scrape_configs": [{"job_name": "keln", "static_configs": [{"targets": [gateway.admin.address]}]}],
    });
    home.write("prometheus.yml", config.to_string());
    let mut command = Command::new(tools::setup("prometheus").join("prometheus"));
    command
        .current_dir(home.path())
        .arg("--web.listen-address=127.0.0.1:0");
    let mut process = Process::spawn(&mut command);
    let port = wait_for("Prometheus to listen", || listening_port(process.id()));
    process.wait_for_log("ready to receive");
    let prometheus = Client::new(([127, 0, 0, 1], port).into());

    let rules = prometheus.get("/api/v1/rules").ok()["data"]["groups"][0]["rules"].take();
    // An alert's last comparison is left out, since most are false for a healthy gateway.
    let alerts = rules.as_array().unwrap().iter().map(|rule| {
        let query = rule["query"].as_str().unwrap();
        query.rsplitn(3, ' ').last().unwrap().to_owned()
    });
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let panels = targets.map(|it| {
        it["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "5m")
    });
    let queries: Vec<_> = alerts.chain(panels).collect();
    assert!(queries.len() > 20);

    for query in queries {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(&query, || {
            gateway.chat(&ask("Hi")).ok();
            let found = prometheus
                .get(&format!("/api/v1/query?query={encoded}"))
                .ok();
            found["data"]["result"][0]["value"][1]
                .as_str()
                .is_some_and(|it| it != "NaN")
        });
    }
    eventually("the alert for the reload", || {
        prometheus
            .get("/api/v1/alerts")
            .text()
            .contains("KelnReloadFailed")
    });
}

/// Prometheus does not say which port it was given.
fn listening_port(process: u32) -> Option<u16> {
    let sockets = Outcome::of(Command::new("ss").arg("-Hltnp"));
    let line = sockets
        .ok()
        .lines()
        .find(|it| it.contains(&format!("pid={process},")))?;
    line.split_whitespace()
        .nth(3)?
        .rsplit(':')
        .next()?
        .parse()
        .ok()
}
