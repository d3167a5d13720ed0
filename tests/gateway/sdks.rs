//! The real SDKs, each driven by a script in `tests/clients`.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

pub const FORECAST: &str = "sun in Oslo, sun in Rome";

#[test]
fn openai_gets_the_same_greedy_text_as_from_llama_cpp_itself() {
    let llama = Llama::start("F16", &[]);
    let gateway = Gateway::start(Config::routes([llama.route("a")]));
    let mut direct = ask("Name three colours.");
    (direct["temperature"], direct["max_tokens"]) = (json!(0), json!(12));
    let direct = llama.client.chat(&direct);
    let (text, usage) = (direct.content(), &direct.ok()["usage"]);
    assert!(text.contains(' '), "{text}");

    let chat = python(&gateway, "openai_chat.py", &["greedy", MODEL]);
    assert_eq!([&chat["collected"], &chat["streamed"]], [&text; 2]);
    assert_eq!([&chat["models"][0], &chat["model"]], [MODEL; 2]);
    for field in ["prompt_tokens", "completion_tokens"] {
        assert_eq!(
            [0, 1].map(|run| &chat["usage"][run][field]),
            [&usage[field]; 2]
        );
    }

    let request = json!({
        "model": MODEL, "input": "Name three colours.", "temperature": 0, "max_output_tokens": 12,
    });
    let seen = &python(&gateway, "openai_responses.py", &[&request.to_string()])[0];
    assert_eq!(seen["texts"], json!([text, text]));
    assert_eq!(
        seen["response"]["usage"]["input_tokens"],
        usage["prompt_tokens"]
    );
}

#[test]
fn openai_accumulates_a_tool_loop_with_reasoning() {
    let engine = Engine::new(forecaster);
    let seen = python(
        &Gateway::before([&engine]),
        "openai_chat.py",
        &["tool_loop", MODEL],
    );
    assert_eq!(
        seen,
        json!({"role": "assistant", "answer": FORECAST, "trace": "Now answer."})
    );
    assert!(
        engine.request(1).contains("Ask twice."),
        "the trace is replayed"
    );
}

#[test]
fn openai_raises_on_an_interrupted_stream() {
    let cut = Script::stream().role().words("one two").close();
    let engine = Engine::playing([cut, Script::error(400, "no")]);
    let seen = python(
        &Gateway::before([&engine]),
        "openai_chat.py",
        &["interrupted", MODEL],
    );
    assert_eq!(
        seen,
        json!({"text": "one two", "code": "stream_interrupted"})
    );
}

#[test]
fn every_responses_event_fits_the_types_of_openai() {
    let engine = Engine::new(|request| {
        let turn = Script::stream().role().reasoning("Hm.");
        if request.contains("https://a.example/") {
            return turn.words("Voilà: [A](https://a.example/)").end("stop");
        }
        let turn = turn.words("Let me see.");
        if request.contains("web_search") {
            turn.call(0, "web_search", r#"{"query":"a"}"#)
                .end("tool_calls")
        } else if request.contains("files__patch") {
            let turn = turn.call(0, "weather", "{}");
            turn.call(1, "files__patch", r#"{"input":"x"}"#)
                .end("tool_calls")
        } else {
            turn.end("stop")
        }
    });
    let results = json!([{"url": "https://a.example/", "title": "A", "content": "About A."}]);
    engine.set_page("/search", Script::json(200, json!({"results": results})));
    let search = format!(
        "search = {{ backend = 'searxng', url = 'http://{}' }}",
        engine.address()
    );
    let gateway = Gateway::start(Config::routes([Route::new("a", engine.url())]).with(&search));

    let patch = json!({"type": "custom", "name": "patch"});
    let files = json!({"type": "namespace", "name": "files", "description": "", "tools": [patch]});
    let requests = [
        json!({"tools": [{"type": "web_search"}], "include": ["web_search_call.action.sources"]}),
        json!({"tools": [{"type": "function", "name": "weather"}, files], "instructions": "Be brief."}),
        json!({"max_output_tokens": 2, "reasoning": {"effort": "low", "summary": "auto"}}),
    ];
    let requests = requests.map(|mut request| {
        (request["model"], request["input"]) = (json!(MODEL), json!("Go."));
        request.to_string()
    });
    let seen = python(
        &gateway,
        "openai_responses.py",
        &requests.each_ref().map(String::as_str),
    );
    let output = |run: usize| seen[run]["response"]["output"].as_array().unwrap();
    let kinds = |run| {
        output(run)
            .iter()
            .map(|item| &item["type"])
            .collect::<Vec<_>>()
    };

    assert_eq!(
        kinds(0),
        [
            "reasoning",
            "message",
            "web_search_call",
            "reasoning",
            "message"
        ]
    );
    let annotation = json!({
        "type": "url_citation", "start_index": 7, "end_index": 30,
        "url": "https://a.example/", "title": "A",
    });
    assert_eq!(
        output(0)[4]["content"][0]["annotations"],
        json!([annotation])
    );
    assert_eq!(
        output(0)[2]["action"]["sources"][0]["url"],
        "https://a.example/"
    );
    assert_eq!(
        kinds(1),
        ["reasoning", "message", "function_call", "custom_tool_call"]
    );
    assert_eq!(seen[2]["last_event"], "response.incomplete");
}

#[test]
fn openai_agents_runs_a_tool() {
    let engine = Engine::new(forecaster);
    let seen = python(&Gateway::before([&engine]), "openai_agents.py", &[MODEL]);
    assert_eq!(seen, json!([FORECAST, FORECAST]));
    let messages = &engine.request(1).json["messages"];
    let roles: Vec<_> = messages
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["role"])
        .collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "tool"]);
    assert!(
        messages[2].to_string().contains("Ask twice."),
        "the trace is replayed"
    );
}

#[test]
fn the_ai_sdk_completes_a_tool_loop_as_if_with_openrouter() {
    tools::node_modules();
    let engine = Engine::new(forecaster);
    let seen = run(
        &Gateway::before([&engine]),
        "node".into(),
        "ai_sdk.js",
        &[MODEL],
    );
    let expected = json!({
        "answer": FORECAST,
        "traces": ["Ask twice.", "Now answer."],
        "finishes": ["tool-calls", "stop"],
        "cost": 0.000_024,
    });
    assert_eq!(seen, json!([expected, expected]));
}

/// Asks for the weather in two cities, and then answers with the results that it was given.
pub fn forecaster(request: &Recorded) -> Script {
    let messages = request.json["messages"].as_array().unwrap();
    let results = messages.iter().filter(|message| message["role"] == "tool");
    let results: Vec<_> = results.filter_map(|it| it["content"].as_str()).collect();
    let turn = Script::stream().role();
    if !results.is_empty() {
        return turn
            .reasoning("Now answer.")
            .words(&results.join(", "))
            .end("stop");
    }
    turn.reasoning("Ask")
        .reasoning(" twice.")
        .call(0, "weather", r#"{"city":"#)
        .arguments(0, r#""Oslo"}"#)
        .call(1, "weather", r#"{"city":"Rome"}"#)
        .end("tool_calls")
}

pub fn python(gateway: &Gateway, script: &str, arguments: &[&str]) -> Value {
    run(gateway, tools::python(), script, arguments)
}

/// The client is told nothing but the base URL and the key.
pub fn run(gateway: &Gateway, interpreter: PathBuf, script: &str, arguments: &[&str]) -> Value {
    let mut command = Command::new(interpreter);
    command
        .arg(tools::repository().join("tests/clients").join(script))
        .args(arguments)
        .env("OPENAI_BASE_URL", gateway.url())
        .env("OPENAI_API_KEY", &gateway.key)
        .env("no_proxy", "127.0.0.1");
    Outcome::of(&mut command).json()
}
