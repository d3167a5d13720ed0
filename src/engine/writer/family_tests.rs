//! What the rules of a family or a provider change in a request.

use serde_json::{Value, json};

use super::tests::{extras, resumed, sent, sent_to, tool_loop, tools, user};
use crate::engine::{Engine, Target};

fn sent_as(engine: Engine, model: &str, fields: Value) -> Value {
    sent_to(&Target::new(model, engine.dialect()), fields)
}

/// Each message as its role and its text.
fn lines(body: &Value) -> Vec<String> {
    let line = |it: &Value| {
        [&it["role"], &it["content"]]
            .map(|it| it.as_str().unwrap())
            .join(" ")
    };
    body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

fn after_loop(more: impl IntoIterator<Item = Value>) -> Value {
    let mut fields = tool_loop(None, json!("ok"));
    fields["messages"].as_array_mut().unwrap().extend(more);
    fields
}

#[test]
fn kimi_gets_its_own_ids_back() {
    let call = |id, name| json!({"id": id, "function": {"name": name, "arguments": "{}"}});
    let result = |id| json!({"role": "tool", "tool_call_id": id, "content": "ok"});
    let turn = json!({"role": "assistant", "tool_calls": [call("x", "g"), call("y", "f")]});
    let fields = after_loop([turn, result("y"), result("x")]);
    let messages = &sent_as(Engine::Sglang, "moonshotai/Kimi-K2.5", fields)["messages"];
    assert_eq!(messages[1]["tool_calls"][0]["id"], "functions.f:0");
    assert_eq!(messages[3]["tool_calls"][0]["id"], "functions.g:1");
    let answered = [2, 4, 5].map(|at| messages[at]["tool_call_id"].clone());
    assert_eq!(
        answered,
        ["functions.f:0", "functions.f:2", "functions.g:1"]
    );
}

#[test]
fn roles_alternate_where_they_must() {
    let fields = after_loop([user("Stop"), user("now")]);
    let shaped = [
        "user Hi",
        "assistant ",
        "tool ok",
        "assistant OK.",
        "user Stop\n\nnow",
    ];
    assert_eq!(lines(&sent(Engine::Mistral, fields.clone())), shaped);
    assert_eq!(
        lines(&sent(Engine::Vllm, fields))[3..],
        ["user Stop", "user now"]
    );
}

#[test]
fn a_system_message_after_a_result_stays_in_its_place() {
    let fields = after_loop([json!({"role": "system", "content": "Hurry"})]);
    let after_call = |model| lines(&sent_as(Engine::Vllm, model, fields.clone())).split_off(2);
    assert_eq!(after_call("qwen3"), ["tool ok", "system Hurry"]);
    assert_eq!(after_call("qwen3.5"), ["tool ok\n\nHurry"]);
}

#[test]
fn mistral_gets_nothing_that_it_refuses() {
    let named = json!({"role": "user", "name": "ann", "content": "Hi"});
    let fields = json!({"messages": [named], "temperature": 0, "top_p": 0.5});
    let body = sent(Engine::Mistral, fields.clone());
    assert_eq!(body["messages"], json!([user("Hi")]));
    assert_eq!(extras(body), json!({"temperature": 0.0}));
    assert_eq!(sent(Engine::Vllm, fields)["messages"][0], named);

    let on_vllm = |model, effort| {
        extras(sent_as(
            Engine::Vllm,
            model,
            json!({"reasoning_effort": effort}),
        ))
    };
    assert_eq!(on_vllm("Devstral-Small", "none"), json!({}));
    assert_eq!(
        on_vllm("Mistral-Medium-3.5", "low"),
        json!({"reasoning_effort": "high"})
    );
}

#[test]
fn deepseek_gets_a_trace_with_every_turn_once_there_are_tools() {
    let messages = json!([user("Hi"), {"role": "assistant", "content": "Hello"}, user("Go")]);
    let trace = |tools| {
        let mut body = sent(
            Engine::DeepSeek,
            json!({"messages": messages, "tools": tools}),
        );
        body["messages"][1]["reasoning_content"].take()
    };
    assert_eq!(
        [trace(tools()), trace(Value::Null)],
        [json!(""), Value::Null]
    );
}

#[test]
fn a_provider_is_told_to_think_in_a_level_that_it_knows() {
    let effort = |engine, model, wish: Option<&str>| {
        sent_as(engine, model, json!({"reasoning_effort": wish}))["reasoning_effort"].take()
    };
    assert_eq!(effort(Engine::DeepInfra, "deepseek-v4", None), "high");
    assert_eq!(effort(Engine::DeepSeek, "deepseek-v4", Some("max")), "max");
    assert_eq!(effort(Engine::Together, "deepseek-v4", Some("max")), "high");
    assert_eq!(
        effort(Engine::Fireworks, "glm-5.2", Some("max")),
        Value::Null
    );
}

#[test]
fn sglang_gets_the_trace_of_a_resumed_answer_in_the_familys_markers() {
    let text = |model, trace| {
        let mut body = resumed(Engine::Sglang, model, json!({}), [trace, "It"]);
        body["messages"][1]["content"].take()
    };
    assert_eq!(text("qwen3", "\nhm\n"), "<think>\nhm\n</think>\n\nIt");
    assert_eq!(text("glm-5.3", "hm"), "hm</think>It");
    assert_eq!(text("glm-5.3", ""), "</think>It");
    assert_eq!(text("seed-oss", "hm"), "<seed:think>hm</seed:think>\nIt");
}
