//! The `anthropic` SDK and the AI SDK's Anthropic provider.

use super::*;
use crate::sdks::{FORECAST, forecaster, python, run};

const TRACES: [&str; 2] = ["Ask twice.", "Now answer."];

fn searching_forecaster() -> (Engine, Gateway) {
    let engine = Engine::new(|request| {
        let turn = Script::stream().role().reasoning("Hm.");
        match (
            request.contains("web_search"),
            request.contains("https://a.example/"),
        ) {
            (false, _) => forecaster(request),
            (true, false) => turn
                .call(0, "web_search", r#"{"query":"a"}"#)
                .end("tool_calls"),
            (true, true) => turn
                .words("See [A](https://a.example/) STOP here.")
                .end("stop"),
        }
    });
    let config = with_search(Config::routes([Route::new("a", engine.url())]), &engine);
    (engine, Gateway::start(config))
}

/// Every request that has tool results must also have the trace that led to the calls.
fn assert_traces_are_replayed(engine: &Engine) {
    let mut answered = engine.requests();
    answered.retain(|it| it.contains("sun in Oslo"));
    assert!(answered.len() >= 2 && answered.iter().all(|it| it.contains(TRACES[0])));
}

#[test]
fn anthropic_counts_and_completes_a_tool_loop_with_thinking() {
    let (engine, gateway) = searching_forecaster();
    let seen = python(&gateway, "anthropic_messages.py", &["tool_loop", MODEL]);
    let expected = json!({"answer": FORECAST, "traces": TRACES});
    assert!(
        seen.as_array().unwrap().iter().all(|it| *it == expected),
        "{seen}"
    );
    assert_traces_are_replayed(&engine);
}

#[test]
fn every_event_fits_the_types_of_anthropic() {
    let (_engine, gateway) = searching_forecaster();
    let search = json!([{"type": "web_search_20250305", "name": "web_search"}]);
    let requests = [
        json!({"tools": search, "stop_sequences": ["STOP"]}),
        json!({"tools": [{"name": "weather", "input_schema": {"type": "object"}}]}),
        json!({"tools": [{"name": "weather", "input_schema": {}, "eager_input_streaming": true}]}),
        json!({"max_tokens": 1}),
    ];
    let requests = requests.map(|more| request(more).to_string());
    let arguments = [&["each"][..], &requests.each_ref().map(String::as_str)].concat();
    let expected = json!([
        [
            "thinking",
            "server_tool_use",
            "web_search_tool_result",
            "thinking",
            "text",
            "stop_sequence"
        ],
        ["thinking", "tool_use", "tool_use", "tool_use"],
        ["thinking", "tool_use", "tool_use", "tool_use"],
        ["thinking", "max_tokens"],
    ]);
    assert_eq!(
        python(&gateway, "anthropic_messages.py", &arguments),
        expected
    );
}

#[test]
fn anthropic_raises_on_an_interrupted_stream() {
    let engine = Engine::playing([
        Script::stream().words("one two").close(),
        Script::error(400, "no"),
    ]);
    let seen = python(
        &Gateway::before([&engine]),
        "anthropic_messages.py",
        &["interrupted", MODEL],
    );
    assert_eq!(seen, "api_error");
}

#[test]
fn the_ai_sdk_completes_a_tool_loop_and_a_search() {
    tools::node_modules();
    let (engine, gateway) = searching_forecaster();
    let expected = json!({
        "answer": FORECAST, "traces": TRACES, "finishes": ["tool-calls", "stop"],
        "source": "https://a.example/",
    });
    let seen = run(&gateway, "node".into(), "ai_sdk_anthropic.js", &[MODEL]);
    assert_eq!(seen, json!([expected, expected]));
    assert_traces_are_replayed(&engine);
}
