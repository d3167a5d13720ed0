//! Both pages in headless Chromium. The scripts are in `tests/browser`, and leave screenshots in
//! `target/tmp/screenshots`.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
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
    let (id, marked) = history.workspace(MARKUP, "80", &[MARKUP]);
    history
        .store
        .credit(id, "1".parse().unwrap(), Some(MARKUP))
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

#[test]
fn old_figures_say_so_and_calls_time_out() {
    let engine = Engine::telling("Hello");
    let home = Home::new(Config::routes([Route::new("gpu-a", engine.url())]));
    browse_as_operator("stale.js", &home);
}

/// Runs a script that uses both pages, and makes its own workspaces. The ledger has old charges of
/// one more, for models that are no longer served.
fn browse_both_pages(script: &str) {
    const MODELS: [&str; 2] = [
        "meta-llama/llama-3.1-8b-instruct",
        "meta-llama/llama-3.3-70b-instruct",
    ];
    let has_failed = AtomicBool::new(false);
    let engine = Engine::new(move |request| {
        if request.contains("Fail always")
            || (request.contains("Fail once") && !has_failed.swap(true, Ordering::Relaxed))
        {
            return Script::error(500, "The engine broke.");
        }
        Script::answer("One two three")
    });
    let route = |name: &str| Route::new(&format!("gpu-{name}"), engine.url());
    let served = MODELS.map(|id| {
        let names = ["eu-west-1-h100-node-0001", "eu-west-1-h100-node-0002"];
        Model::new(id, names.map(route))
    });
    let broken = Model::new("broken", [route("broken")]);
    let home = Home::new(Config::new(served.into_iter().chain([broken])));
    let mut history = History::open(&home);
    history.workspace("Old Team", "100", &["old"]);
    history.fill(300);
    let gateway = home.serve(&[]);
    let setting = json!({
        "admin": history.admin_key(),
        "public": format!("http://{}", gateway.client.address),
        "models": MODELS,
        "python": tools::python(),
    });
    browse(script, &gateway.admin, setting);
}

#[test]
fn each_kind_of_write_is_done_once_though_its_reply_is_lost() {
    browse_both_pages("writes.js");
}

#[test]
fn long_names_and_small_amounts_fit_each_screen() {
    browse_both_pages("long-names.js");
}

#[test]
fn spent_money_and_a_failing_route_are_shown() {
    browse_both_pages("limits.js");
}

#[test]
fn the_set_up_of_each_client_works_as_copied() {
    browse_both_pages("setup.js");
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
