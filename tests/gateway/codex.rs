//! The real Codex CLI, set up from `docs/codex.md`.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const ANSWER: &str = "I wrote the note, and [A](https://a.example/) agrees.";

/// Everything with which Codex would reach beyond the gateway.
const OFFLINE: &[&str] = &[
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
    "features.plugins=false",
    "features.remote_plugin=false",
    "features.apps=false",
    "features.daemon_auto_start=false",
    "features.daemon_updates=false",
    "otel.exporter=none",
    "otel.trace_exporter=none",
    "otel.metrics_exporter=none",
];

#[test]
fn codex_finishes_a_task_and_never_notices_a_route_dying() {
    let has_died = Arc::new(AtomicBool::new(false));
    let engines = [(); 2].map(|()| {
        let has_died = has_died.clone();
        Engine::new(move |request| next_step(request, &has_died))
    });
    let search = Engine::telling("");
    let results =
        json!([{"url": "https://a.example/", "title": "A", "content": "Notes are good."}]);
    search.set_page("/search", Script::json(200, json!({"results": results})));
    let routes = [
        Route::new("a", engines[0].url()),
        Route::new("b", engines[1].url()),
    ];
    let model = Model::new("qwen/qwen3-32b", routes).with("context_length = 131072");
    let backend = format!(
        "search = {{ backend = 'searxng', url = 'http://{}' }}",
        search.address()
    );
    let gateway = Gateway::start(Config::new([model]).with(&backend));

    let work = Home::empty();
    let events = codex_exec(
        &gateway,
        &work,
        &["Write a note, check the goal, then search."],
    );

    let items = events
        .iter()
        .filter(|event| event["type"] == "item.completed");
    let items: Vec<_> = items.map(|event| &event["item"]).collect();
    let field = |kind: &str, name: &str| -> Vec<_> {
        let of_kind = items.iter().filter(|item| item["type"] == kind);
        of_kind.map(|item| item[name].clone()).collect()
    };
    assert_eq!(
        fs::read_to_string(work.path().join("note.txt")).unwrap(),
        "hello\n"
    );
    assert_eq!(field("reasoning", "text"), ["Write it first."]);
    assert_eq!(field("web_search", "query"), ["notes"]);
    assert_eq!(field("agent_message", "text"), [ANSWER]);
    assert_eq!(events.last().unwrap()["type"], "turn.completed");
    assert!(
        events.iter().all(|event| event["type"] != "error"),
        "{events:?}"
    );

    let mut requests = engines.iter().flat_map(Engine::requests);
    let resumed = requests
        .find(|request| !request.prefill().is_empty())
        .unwrap();
    assert_eq!(resumed.prefill(), "I wrote the");
    let goal: Value = serde_json::from_str(&results_of(&resumed)[1]).expect("the goal tool ran");
    assert!(goal.get("goal").is_some(), "{goal}");
    let messages = resumed.json["messages"].as_array().unwrap();
    assert_eq!(
        messages.iter().filter(|it| it["role"] == "system").count(),
        1
    );
    assert_eq!(gateway.charges().len(), 3, "Codex retried nothing");
}

/// Codex offers its freeform patch tool only to models whose name it knows.
#[test]
fn codex_applies_a_patch_through_a_custom_tool() {
    let patch = "*** Begin Patch\n*** Add File: note.txt\n+a \"café\"\n*** End Patch\n";
    let call = Script::stream().call(0, "apply_patch", &json!({"input": patch}).to_string());
    let engine = Engine::playing([call.end("tool_calls"), Script::answer("Done.")]);
    let model = Model::new("gpt-5.5", [Route::new("a", engine.url())]);
    let gateway = Gateway::start(Config::new([model.with("context_length = 131072")]));

    let work = Home::empty();
    codex_exec(&gateway, &work, &["--model", "gpt-5.5", "Write a note."]);
    let note = fs::read_to_string(work.path().join("note.txt"));
    assert_eq!(note.unwrap(), "a \"café\"\n");
    assert!(results_of(&engine.request(1))[0].contains("Success"));
}

#[test]
fn codex_hands_a_task_to_a_sub_agent() {
    const TASK: &str = "Count the otters.";
    let engine = Engine::new(|request| {
        let messages = request.json["messages"].as_array().unwrap();
        let is_task = |it: &Value| it["role"] == "user" && it["content"].to_string().contains(TASK);
        let call = |name: &str, arguments: Value| {
            let tools = request.json["tools"].as_array().unwrap().iter();
            let mut names = tools.filter_map(|tool| tool["function"]["name"].as_str());
            let name = names.find(|it| it.ends_with(name)).expect(name);
            Script::stream()
                .call(0, name, &arguments.to_string())
                .end("tool_calls")
        };
        match results_of(request).len() {
            _ if messages.iter().any(is_task) => Script::answer("Seven otters."),
            _ if request.contains("Seven otters.") => Script::answer("It saw seven."),
            0 => call(
                "spawn_agent",
                json!({"task_name": "count", "message": TASK}),
            ),
            _ => call("wait_agent", json!({})),
        }
    });
    let model = Model::new("qwen/qwen3-32b", [Route::new("a", engine.url())]);
    let gateway = Gateway::start(Config::new([model.with("context_length = 131072")]));

    let arguments = ["-c", "features.multi_agent_v2=true", "Ask a sub-agent."];
    let events = codex_exec(&gateway, &Home::empty(), &arguments);

    let has_answer = |event: &Value| event["item"]["text"] == "It saw seven.";
    assert!(events.iter().any(has_answer), "{events:?}");
}

/// The model's side of the task. The first route to give the final answer dies in it.
fn next_step(request: &Recorded, has_died: &AtomicBool) -> Script {
    let turn = Script::stream().role();
    let call = match results_of(request).len() {
        0 => {
            let command = r#"{"cmd":"echo hello > note.txt","login":false}"#;
            turn.reasoning("Write it first.")
                .call(0, "exec_command", command)
        }
        1 => turn.call(1, "goals__get_goal", "{}"),
        2 => turn.call(2, "web_search", r#"{"query":"notes"}"#),
        _ if has_died.swap(true, Ordering::SeqCst) => return Script::telling(request, ANSWER),
        _ => return Script::answer(ANSWER).after(3, Script::close),
    };
    call.end("tool_calls")
}

fn results_of(request: &Recorded) -> Vec<String> {
    let messages = request.json["messages"].as_array().unwrap();
    let results = messages.iter().filter(|message| message["role"] == "tool");
    results
        .map(|it| it["content"].as_str().unwrap().to_owned())
        .collect()
}

/// Only the address in the documented block is changed.
fn codex_exec(gateway: &Gateway, work: &Home, arguments: &[&str]) -> Vec<Value> {
    let page = fs::read_to_string(tools::repository().join("docs/codex.md")).unwrap();
    let (_, block) = page.split_once("```toml\n").unwrap();
    let (block, _) = block.split_once("```").unwrap();
    assert!(block.contains("model_context_window = "));
    let home = Home::empty();
    home.write(
        "config.toml",
        block.replace("http://127.0.0.1:8080/v1", &gateway.url()),
    );

    let mut command = Command::new(tools::node_modules().join(".bin/codex"));
    command
        .args([
            "exec",
            "--json",
            "--skip-git-repo-check",
            "--sandbox",
            "workspace-write",
        ])
        .args(OFFLINE.iter().flat_map(|setting| ["-c", setting]))
        .args(arguments)
        .current_dir(work.path())
        .env("CODEX_HOME", home.path())
        .env("KELN_API_KEY", &gateway.key)
        .env("no_proxy", "127.0.0.1");
    let mut codex = Process::spawn(&mut command);
    assert!(codex.wait().success());
    let log = codex.log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}
