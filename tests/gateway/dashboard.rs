//! Both pages in headless Chromium. The scripts are in `tests/browser`, and leave screenshots in
//! `target/tmp/screenshots`.

use std::process::Command;
use std::time::Duration;

use keln::store::{NewKey, WorkspaceSettings};
use twox_hash::XxHash3_64;

use crate::support::*;

/// Every kind of name is this once, so that a page that read it as markup would show an image.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

pub fn browse(script: &str, client: &Client, keys: Value) {
    tools::node_modules();
    let mut setting = keys;
    setting["url"] = format!("http://{}", client.address).into();
    setting["markup"] = MARKUP.into();
    setting["screenshots"] = concat!(env!("CARGO_TARGET_TMPDIR"), "/screenshots").into();
    let mut node = Command::new("node");
    node.arg(tools::repository().join("tests/browser").join(script));
    Outcome::of(node.env("SETTING", setting.to_string())).ok();
}

/// A gateway with a past, with live figures for its routes, and with one route down.
fn lived_in(engine: &Engine) -> (Gateway, Value) {
    let down = format!("http://127.0.0.1:{}/v1", free_port());
    let models = History::models(|name| match name {
        "gpu-d" => Route::new(name, &down),
        "hosted" => Route::new(name, engine.url()).with("overflow = true"),
        _ => Route::new(name, engine.url()).with("max_concurrent = 64"),
    });
    let home = Home::new(Config::new(models));
    let mut history = History::open(&home);
    let (_, busy) = history.workspace(
        "Acme Robotics",
        "750",
        &["production", "support-bot", "staging", "evals"],
    );
    history.workspace("Globex Research", "100", &["notebooks"]);
    let (marked_id, marked) = history.workspace(MARKUP, "80", &[MARKUP]);
    history
        .store
        .credit(marked_id, "1".parse().unwrap(), Some(MARKUP))
        .unwrap();
    history.fill(20_000);
    let new = history
        .store
        .create_workspace("New Team", &WorkspaceSettings::default())
        .unwrap();
    let (_, empty) = history
        .store
        .create_key(&NewKey::for_workspace(new.id))
        .unwrap();

    let gateway = home.serve(&[]).with_key(&busy);
    for model in gateway.get("/v1/models").ok()["data"].as_array().unwrap() {
        let mut request = ask("Hi");
        request["model"] = model["id"].clone();
        for _ in 0..6 {
            gateway.chat(&request).ok();
        }
    }
    (
        gateway,
        json!({"busy": busy, "marked": marked, "empty": empty, "admin": history.admin_key()}),
    )
}

fn unhurried_engine() -> Engine {
    let answer = Script::answer("One two three four five six seven eight nine ten");
    Engine::playing([answer
        .paced(Duration::from_millis(10))
        .after(0, |wait| wait.sleep(Duration::from_millis(90)))])
}

#[test]
fn the_workspace_page() {
    let engine = unhurried_engine();
    let (gateway, keys) = lived_in(&engine);
    browse("workspace.js", &gateway.client, keys);
}

#[test]
fn the_operators_page() {
    let engine = unhurried_engine();
    let (gateway, keys) = lived_in(&engine);
    browse("operator.js", &gateway.admin, keys);
}

fn browse_as_operator(script: &str, home: &Home) {
    let admin = History::open(home).admin_key();
    browse(script, &home.serve(&[]).admin, json!({"admin": admin}));
}

#[test]
fn the_operators_page_of_a_new_gateway() {
    let engine = Engine::telling("Hello");
    let home = Home::new(Config::routes([Route::new("gpu-a", engine.url())]));
    browse_as_operator("new-gateway.js", &home);
}

/// Its answer follows from its weights and the last message.
fn engine_with(weights: &'static str) -> Engine {
    Engine::new(move |request| {
        let last = request.json["messages"].as_array().unwrap().last().unwrap();
        let word = |place| XxHash3_64::oneshot(format!("{weights} {last} {place}").as_bytes());
        let words: Vec<_> = (0..16).map(|place| word(place).to_string()).collect();
        Script::answer(&words.join(" "))
    })
}

#[test]
fn the_operators_page_shows_each_verdict() {
    let (honest, swapped) = (engine_with("true"), engine_with("cheap"));
    let probed = |name, engine: &Engine| Route::new(name, engine.url()).with("probe = true");
    let home = Home::new(Config::routes([
        probed("gpu-a", &honest).with("reference = true"),
        probed("gpu-b", &honest),
        Route::new("gpu-c", honest.url()),
        probed("hosted", &swapped),
    ]));
    browse_as_operator("verdicts.js", &home);
}
