//! Traces and tool calls, through each engine's real parsers.

use std::process::Command;

use crate::session::*;
use crate::support::*;

run_on! {
    a_trace_is_the_engines_own: vllm sglang llamacpp ollama;
    a_trace_is_kept_from_the_answer: vllm vllm_interval_4 sglang sglang_interval_4;
    a_call_arrives_whole_and_its_result_reaches_the_model: vllm sglang llamacpp ollama;
    two_calls_follow_a_trace: vllm vllm_interval_4 sglang sglang_interval_4;
    a_named_tool_is_called: vllm sglang llamacpp;
}

pub fn call_text(city: &str) -> String {
    let call = format!(r#"{{"name": "get_weather", "arguments": {{"city": "{city}"}}}}"#);
    format!("<tool_call>\n{call}\n</tool_call>")
}

pub fn with_weather_tool(request: Value) -> Value {
    let city = json!({"type": "string", "enum": ["Paris", "Oslo"]});
    let parameters = json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
    let function = json!({"name": "get_weather", "parameters": parameters});
    with(
        request,
        json!({"tools": [{"type": "function", "function": function}]}),
    )
}

pub fn with_reasoning(request: Value) -> Value {
    with(request, json!({"reasoning_effort": "high"}))
}

/// The model does not know the tokens for the tags, so engines that have them force its reply.
fn with_forced_reply(session: &Session, prompt: &str, reply: &str) -> String {
    if session.engine.forces_text {
        return format!("{prompt}{}", say(reply));
    }
    prompt.to_owned()
}

#[track_caller]
fn cities(stream: &Streamed) -> Vec<Value> {
    assert_eq!(stream.finish_reason(), "tool_calls", "{stream:?}");
    let city = |call: &Value| {
        assert_eq!(call["function"]["name"], "get_weather");
        let arguments = call["function"]["arguments"].as_str().unwrap();
        serde_json::from_str::<Value>(arguments).unwrap()["city"].take()
    };
    stream.calls().iter().map(city).collect()
}

fn a_trace_is_the_engines_own(session: &Session) {
    session.relay.watch(STORY, None);
    let prompt = with_forced_reply(
        session,
        STORY,
        "A lighthouse needs a keeper, and a storm at sea.",
    );
    let request = with_reasoning(greedy(&prompt, 8));
    let stream = session.keln.stream(&request).finish();
    let own = session.relay.next_stream();
    let pieces = own.deltas("reasoning").filter_map(Value::as_str);
    let trace = own.reasoning() + &pieces.collect::<String>();
    assert!(!trace.trim().is_empty(), "{own:?}");
    assert_eq!(stream.reasoning().trim(), trace.trim());
    assert_eq!(stream.complete_content(), "");
    assert_eq!(Tokens::of(stream.usage()), Tokens::uncached(own.usage()));
}

fn a_trace_is_kept_from_the_answer(session: &Session) {
    let prompt = say("Let me see.</think>\n\nIt is blue.");
    let request = with_reasoning(greedy(&prompt, 32));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.reasoning(), "Let me see.");
    assert_eq!(stream.complete_content(), "It is blue.");
    let details = &stream.usage()["completion_tokens_details"];
    // Engines differ on whether the closing tag counts.
    let reasoning_tokens = details["reasoning_tokens"].as_u64();
    assert!(matches!(reasoning_tokens, Some(4 | 5)), "{details}");
}

fn a_call_arrives_whole_and_its_result_reaches_the_model(session: &Session) {
    let question = with_forced_reply(
        session,
        "What is the weather in Paris?",
        &call_text("Paris"),
    );
    let mut request = with_weather_tool(greedy(&question, 64));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(cities(&stream), ["Paris"]);
    assert_eq!(stream.content(), "");

    let call = &stream.calls()[0];
    let call = json!({"id": call["id"], "type": "function", "function": call["function"]});
    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": call["id"], "content": "Sunny."}),
    ]);
    request["max_tokens"] = 1.into();
    let (reply, own) = (session.keln.chat(&request), session.ask_engine(&request));
    let [relayed, own, first] =
        [&reply.ok()["usage"], &own["usage"], stream.usage()].map(|it| Tokens::of(it).prompt);
    assert_eq!(relayed, own);
    assert!(relayed > first + 20, "{relayed} after {first}");
}

fn two_calls_follow_a_trace(session: &Session) {
    let reply = format!("Both.</think>{}\n{}", call_text("Paris"), call_text("Oslo"));
    let request = with_reasoning(with_weather_tool(greedy(&say(&reply), 96)));
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.reasoning(), "Both.");
    assert_eq!(cities(&stream), ["Paris", "Oslo"]);
    assert_ne!(stream.calls()[0]["id"], stream.calls()[1]["id"]);
}

fn a_named_tool_is_called(session: &Session) {
    let choice = json!({"type": "function", "function": {"name": "get_weather"}});
    let request = with_weather_tool(greedy("I live in Paris.", 64));
    let request = with(
        request,
        json!({"tool_choice": choice, "parallel_tool_calls": false}),
    );
    assert_eq!(cities(&session.keln.stream(&request).finish()), ["Paris"]);
}

#[test]
fn vllm_with_no_tool_parser_gives_the_sdk_a_whole_tool_loop() {
    let server = crate::server::vllm_without_tool_parser();
    let refusal = server.direct.chat(&with_weather_tool(greedy("Hi", 1)));
    assert!(refusal.text().contains("--enable-auto-tool-choice"));

    let calls = format!(
        "I will look.\n{}\n{}",
        call_text("Paris"),
        call_text("Oslo")
    );
    let script = tools::repository().join("tests/clients/openai_tool_loop.py");
    let mut sdk = Command::new(tools::python());
    sdk.arg(script)
        .args([MODEL, &say(&calls), &say("Both are sunny.")])
        .env("OPENAI_BASE_URL", server.gateway.url())
        .env("OPENAI_API_KEY", &server.gateway.key)
        .env("no_proxy", "127.0.0.1");
    let turns = json!([
        {"content": "I will look.\n", "cities": ["Paris", "Oslo"], "reason": "tool_calls"},
        {"content": "Both are sunny.", "cities": [], "reason": "stop"},
    ]);
    assert_eq!(Outcome::of(&mut sdk).json(), json!([turns, turns]));
}
