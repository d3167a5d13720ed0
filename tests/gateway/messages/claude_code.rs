//! The real Claude Code, set up from `docs/claude-code.md`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use super::{extends, with_search};
use crate::support::*;

/// It is set, to the folder of npm's packages, in the copy of a test that has its own network.
const ISOLATED: &str = "KELN_ISOLATED_NODE_MODULES";

const SUBTASK: &str = "Count the notes.";
const SUMMARY: &str = "The first note is written.";
const ANSWER: &str = "I wrote both notes, and the web agrees.";

/// What the engine has been asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    Main { is_compacted: bool },
    Subagent,
    Search,
    Summary,
}

#[test]
fn claude_code_finishes_a_task_with_a_prompt_that_only_grows() {
    let Some(node_modules) = env::var_os(ISOLATED).map(PathBuf::from) else {
        return run_again_with_only_loopback();
    };
    let work = Home::empty();
    let (asked, has_died) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(AtomicBool::new(false)),
    );
    let engines = [(); 2].map(|()| {
        let (asked, has_died, work) = (asked.clone(), has_died.clone(), work.clone());
        Engine::new(move |request| {
            asked.lock().unwrap().push(request.clone());
            next_step(request, work.path(), &has_died)
        })
    });
    let routes = [
        Route::new("a", engines[0].url()),
        Route::new("b", engines[1].url()),
    ];
    let model = Model::new("qwen/qwen3-32b", routes).with("context_length = 131072");
    let gateway = Gateway::start(with_search(Config::new([model]), &engines[0]));

    let events = claude(&node_modules, &gateway, &work, "Write two notes.");

    let result = events.last().unwrap();
    assert_eq!(
        (&result["result"], &result["is_error"]),
        (&json!(ANSWER), &json!(false))
    );
    assert_eq!(
        result["modelUsage"]["qwen/qwen3-32b"]["contextWindow"],
        131_072
    );
    for note in ["first.txt", "second.txt"] {
        assert_eq!(
            fs::read_to_string(work.path().join(note)).unwrap(),
            "a \"café\"\n"
        );
    }
    let count = |subtype: &str| events.iter().filter(|it| it["subtype"] == subtype).count();
    assert_eq!([count("compact_boundary"), count("api_retry")], [1, 0]);
    assert_eq!(
        gateway.charges().len(),
        8,
        "Claude Code repeated no request"
    );

    let asked = asked.lock().unwrap();
    assert!(asked.iter().any(|it| it.prefill() == "I wrote both"));
    let is_main = |it: &&Recorded| matches!(job(it), Job::Main { .. }) && it.prefill().is_empty();
    let main: Vec<_> = asked.iter().filter(is_main).collect();
    let last_before_overflow = main.iter().rfind(|it| !it.contains(SUMMARY)).unwrap();
    for text in [
        "Write it first.",
        "There is one note.",
        "https://b.example/",
    ] {
        assert!(last_before_overflow.contains(text), "{text}");
    }
    for run in main.chunk_by(|earlier, later| job(earlier) == job(later)) {
        assert!(run.len() >= 2);
        for (earlier, later) in run.iter().zip(&run[1..]) {
            assert!(
                extends(&later.json, &earlier.json),
                "{}\n{}",
                earlier.json,
                later.json
            );
        }
    }
}

fn job(request: &Recorded) -> Job {
    let messages = request.json["messages"].as_array().unwrap();
    let is_subtask = |it: &Value| it["role"] == "user" && it.to_string().contains(SUBTASK);
    if request.json["tools"][0]["function"]["name"] == "web_search" {
        Job::Search
    } else if request.contains("Respond with TEXT ONLY") {
        Job::Summary
    } else if messages[..2].iter().any(is_subtask) {
        Job::Subagent
    } else {
        let is_compacted = request.contains(SUMMARY);
        Job::Main { is_compacted }
    }
}

/// The model's side of the task. One route dies inside a call, and one inside the final answer.
fn next_step(request: &Recorded, work: &Path, has_died: &AtomicBool) -> Script {
    let messages = request.json["messages"].as_array().unwrap();
    let results = messages.iter().filter(|it| it["role"] == "tool").count();
    let call = |name, input: Value| {
        let turn = Script::stream().role().reasoning("Write it first.");
        turn.call(0, name, &input.to_string()).end("tool_calls")
    };
    let write = |name| {
        call(
            "Write",
            json!({"file_path": work.join(name), "content": "a \"café\"\n"}),
        )
    };
    match (job(request), results) {
        (Job::Subagent, _) => Script::answer("There is one note."),
        (Job::Search, 0) => call("web_search", json!({"query": "notes"})),
        (Job::Search, _) => Script::answer("[A](https://a.example/) likes notes."),
        (Job::Summary, _) => Script::answer(&format!("<summary>{SUMMARY}</summary>")),
        (
            Job::Main {
                is_compacted: false,
            },
            0,
        ) if !has_died.swap(true, Ordering::SeqCst) => Script::stream()
            .call(0, "Write", r#"{"file_path":"#)
            .close(),
        (
            Job::Main {
                is_compacted: false,
            },
            0,
        ) => write("first.txt"),
        (
            Job::Main {
                is_compacted: false,
            },
            1,
        ) => call(
            "Agent",
            json!({"description": "Count", "prompt": SUBTASK, "run_in_background": false}),
        ),
        (
            Job::Main {
                is_compacted: false,
            },
            2,
        ) => call("WebSearch", json!({"query": "notes"})),
        (
            Job::Main {
                is_compacted: false,
            },
            _,
        ) => Script::error(
            400,
            "This model's maximum context length is 131072 tokens. However, your request has \
             140000 input tokens.",
        ),
        _ if !request.contains("second.txt") => write("second.txt"),
        _ if request.prefill().is_empty() => Script::answer(ANSWER).after(3, Script::close),
        _ => Script::telling(request, ANSWER),
    }
}

/// Runs the calling test in a network namespace of its own, with its gateway and its engines.
fn run_again_with_only_loopback() {
    let mut command = Command::new("unshare");
    command
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "sh", "-c"])
        .arg(r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$0" --exact "$1""#)
        .arg(env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .env(ISOLATED, tools::node_modules());
    assert!(Outcome::of(&mut command).ok().contains("1 passed"));
}

/// Only the address in the documented block is changed.
fn claude(node_modules: &Path, gateway: &Gateway, work: &Home, task: &str) -> Vec<Value> {
    let page = fs::read_to_string(tools::repository().join("docs/claude-code.md")).unwrap();
    let (_, block) = page.split_once("```sh\n").unwrap();
    let (block, _) = block.split_once("```").unwrap();
    let block = block.replace("127.0.0.1:8080", &gateway.address.to_string());

    let home = Home::empty();
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!(r#"{block}exec node "$0" "$@""#)])
        .arg(node_modules.join("@anthropic-ai/claude-code/cli-wrapper.cjs"))
        .args([
            "--print",
            task,
            "--output-format",
            "stream-json",
            "--verbose",
        ])
        .args(["--allowedTools", "Write,Agent,WebSearch"])
        .current_dir(work.path())
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap())
        .envs(["HOME", "TMPDIR", "CLAUDE_CODE_TMPDIR"].map(|name| (name, home.path())))
        .env("KELN_API_KEY", &gateway.key);
    let mut claude = Process::spawn(&mut command);
    assert!(claude.wait().success());
    let log = claude.log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}
