//! What Responses requests mean, and which are refused.

use serde_json::{Value, json};

use crate::api::testing::{accepted, inert, merged, refused, transcript};
use crate::api::{Api, inert_header};
use crate::canonical::{Effort, Image, OutputFormat, Request, Role, Thinking, ToolChoice};

fn body(more: Value) -> Value {
    merged(json!({"model": "m", "input": "hi"}), more)
}

fn request(more: Value) -> Request {
    accepted(Api::Responses, body(more))
}

fn function(name: &str) -> Value {
    json!({"type": "function", "name": name})
}

fn namespace(name: &str, member: &str) -> Value {
    json!({"type": "namespace", "name": name, "tools": [function(member)]})
}

fn tool_names(request: &Request) -> Vec<String> {
    request
        .tools
        .iter()
        .map(|tool| tool.name.decode().into())
        .collect()
}

#[test]
fn options_have_the_same_meaning_as_in_chat() {
    let request = request(json!({
        "instructions": "rules", "max_output_tokens": 7, "temperature": 0.5, "store": false,
        "reasoning": {"effort": "xhigh", "summary": "auto"}, "provider": {"zdr": true},
        "text": {"verbosity": "low", "format": {"type": "json_schema", "name": "n", "schema": {}}},
        "include": ["reasoning.encrypted_content", "message.output_text.logprobs"],
        "metadata": {"a": "b"}, "user": "u", "truncation": "auto", "background": false,
    }));
    assert_eq!(transcript(&request), ["system rules", "user hi"]);
    assert_eq!((request.max_tokens, request.logprobs), (Some(7), Some(0)));
    assert_eq!(request.sampling.temperature, Some(0.5));
    assert_eq!(request.thinking, Thinking::Effort(Effort::XHigh));
    assert_eq!(request.zero_retention, Some("provider.zdr"));
    assert!(matches!(
        request.format,
        OutputFormat::JsonSchema { strict: false, .. }
    ));
    let expected = [
        "include",
        "text.verbosity",
        "metadata",
        "user",
        "truncation",
    ];
    assert_eq!(inert(&request), expected);
}

#[test]
fn state_and_forced_hosted_tools_are_refused_by_name() {
    let cases = json!([
        ["store_not_supported", "store", {"store": true}],
        ["previous_response_id_not_supported", "previous_response_id", {"previous_response_id": "r"}],
        ["item_reference_not_supported", "input[0]", {"input": [{"type": "item_reference", "id": "i"}]}],
        ["item_reference_not_supported", "input[0]", {"input": [{"id": "i"}]}],
        ["unsupported_parameter", "conversation", {"conversation": "c"}],
        ["unsupported_parameter", "background", {"background": true}],
        ["unsupported_parameter", "max_tokens", {"max_tokens": 5}],
        ["unsupported_parameter", "n", {"n": 2}],
        ["unsupported_parameter", "tools[0].type", {"tools": [{"type": "func", "parameters": {}}]}],
        ["unsupported_parameter", "tool_choice", {"tool_choice": {"type": "file_search"}}],
        ["unsupported_parameter", "tool_choice", {"tools": [{"type": "mcp"}], "tool_choice": "required"}],
        ["unsupported_parameter", "input[0]", {"input": [{"type": "massage"}]}],
        ["invalid_request", "input", {"input": null}],
        ["invalid_request", "input", {"input": []}],
        ["invalid_request", "max_output_tokens", {"max_output_tokens": 0}],
        ["invalid_request", "tool_choice", {"tool_choice": function("absent")}],
        ["invalid_request", "tools[1]", {"tools": [function("f"), function("f")]}],
    ]);
    for case in cases.as_array().unwrap() {
        let (code, param) = refused(Api::Responses, body(case[2].clone()));
        assert_eq!([code, &param], [&case[0], &case[1]]);
    }
}

#[test]
fn the_items_of_one_turn_become_one_message() {
    let part = |kind: &str, text: &str| json!([{"type": kind, "text": text}]);
    let image = json!([{"type": "input_image", "image_url": "data:image/png;base64,AA==",
        "detail": "original"}]);
    let request = request(json!({"input": [
        {"type": "message", "role": "developer", "content": part("input_text", "rules")},
        {"role": "user", "content": "go"},
        {"type": "reasoning", "id": "r", "summary": part("summary_text", "short"),
            "content": part("reasoning_text", "long"), "encrypted_content": null},
        {"type": "web_search_call", "status": "completed", "action": {"query": "q"}},
        {"type": "reasoning", "summary": part("summary_text", "more")},
        {"role": "assistant", "phase": "commentary", "content": part("output_text", "on it")},
        {"type": "function_call", "call_id": "a", "namespace": "ns", "name": "f", "arguments": ""},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "x\ny"},
        {"type": "function_call_output", "call_id": "a", "output": image},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "done"},
        {"type": "reasoning", "summary": part("summary_text", "cut off")},
    ]}));
    let expected = [
        "system rules",
        "user go",
        "assistant (long\n\nmore) on it a=ns__f({}) b=patch({\"input\":\"x\\ny\"})",
        "tool for a",
        "tool done for b",
    ];
    assert_eq!(transcript(&request), expected);
    let (url, detail) = ("data:image/png;base64,AA==".into(), Some("high".into()));
    assert!(request.images().eq([&Image::Inline { url, detail }]));
    assert_eq!(inert_header(&request.inert).as_deref(), None);
}

#[test]
fn flattened_names_are_unique_short_and_the_same_in_history() {
    let long = "n".repeat(70);
    let replayed = json!({"type": "function_call", "namespace": "a", "name": "b"});
    let request = request(json!({
        "tools": [namespace("a", "b"), function("a__b"), namespace(&long, "f"), namespace("c", "d")],
        "tool_choice": {"type": "function", "namespace": "c", "name": "d"},
        "input": [replayed],
    }));
    let names = tool_names(&request);
    assert!(names[0].starts_with("a__b_") && names[1] == "a__b");
    assert!(names[2].len() == 64 && names[2].contains("__f_"));
    assert_eq!(request.messages[0].calls[0].name.decode(), names[0]);
    assert_eq!(request.tool_choice, ToolChoice::Named("c__d".into()));
}

#[test]
fn a_custom_tool_is_a_function_of_one_string() {
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: A"});
    let tool =
        json!({"type": "custom", "name": "patch", "description": "Edits.", "format": format});
    let tool = &request(json!({"tools": [tool]})).tools[0];
    let description = "Edits.\n\n`input` must follow this lark grammar:\nstart: A";
    assert_eq!(tool.description.as_ref().unwrap().decode(), description);
    let schema: Value =
        serde_json::from_slice(tool.parameters.as_ref().unwrap().as_bytes()).unwrap();
    assert_eq!(schema["required"], json!(["input"]));
}

#[test]
fn tools_declared_in_input_items_are_offered_once() {
    let request = request(json!({
        "tools": [function("f"), {"type": "tool_search", "execution": "client"}],
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [namespace("a", "b")]},
            {"role": "user", "content": "go"},
            {"type": "tool_search_call", "arguments": {}},
            {"type": "tool_search_output", "tools": [function("f"), function("g")]},
        ],
    }));
    assert_eq!(tool_names(&request), ["f", "a__b", "g"]);
    assert!(
        request
            .messages
            .iter()
            .map(|message| message.role)
            .eq([Role::User])
    );
    assert_eq!(inert(&request), ["tool_search"]);
}

#[test]
fn tool_choice_governs_search_too() {
    let forced = |tools: Value, choice: Value| {
        let request = request(json!({"tools": tools, "tool_choice": choice}));
        request.search.map(|search| search.forced)
    };
    let search = json!({"type": "web_search"});
    let allowed = json!({"type": "allowed_tools", "mode": "auto", "tools": [function("f")]});
    assert_eq!(forced(json!([search]), json!("auto")), Some(false));
    assert_eq!(forced(json!([search]), json!("required")), Some(true));
    assert_eq!(forced(json!([search]), json!("none")), None);
    let both = json!([search, function("f")]);
    assert_eq!(
        forced(both.clone(), json!({"type": "web_search_preview"})),
        Some(true)
    );
    assert_eq!(forced(both.clone(), function("f")), None);
    assert_eq!(forced(both, allowed), None);
}

#[test]
fn a_hosted_tool_is_inert() {
    let hosted = [
        json!({"type": "image_generation", "output_format": "png"}),
        json!({"type": "mcp", "server_label": "a"}),
    ];
    let tools = json!([hosted[0], hosted[1], function("f"), function("g")]);
    let allowed = json!({"type": "allowed_tools", "tools": [hosted[1], function("g")]});
    let request = request(json!({"tools": tools, "tool_choice": allowed}));
    assert_eq!(tool_names(&request), ["g"]);
    assert_eq!(inert(&request), ["image_generation", "mcp"]);
}

#[test]
fn the_items_of_sub_agents_and_built_in_tools_are_taken() {
    let request = request(json!({"input": [
        {"type": "compaction", "encrypted_content": "gAAAA"},
        {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": [
            {"type": "input_text", "text": "Task:"},
            {"type": "encrypted_content", "encrypted_content": "List files."},
        ]},
        {"type": "image_generation_call", "id": "i", "result": "AAAA"},
        {"type": "local_shell_call", "call_id": "a", "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "a", "output": "note"},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["pwd"]}},
        {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "note"}},
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "/"}]},
        {"type": "apply_patch_call_output", "call_id": "c", "status": "completed", "output": "ok"},
    ]}));
    let expected = [
        "user Task:|List files.",
        r#"assistant a=local_shell({"command":["ls"]})"#,
        "tool note for a",
        r#"assistant b=shell({"commands":["pwd"]}) c=apply_patch({"path":"note"})"#,
        r#"tool [{"stdout":"/"}] for b"#,
        "tool ok for c",
    ];
    assert_eq!(transcript(&request), expected);
    assert_eq!(inert(&request), ["compaction", "image_generation_call"]);
}

#[test]
fn a_configuration_update_replaces_the_requests_options() {
    let update = json!({
        "type": "configuration_update", "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_object"}}, "tools": {"add": [function("f")]},
    });
    let request = request(json!({
        "input": [update, {"role": "user", "content": "hi"}],
        "reasoning": {"effort": "high"}, "text": {"format": {"type": "text"}},
    }));
    assert_eq!(request.thinking, Thinking::Effort(Effort::Low));
    assert_eq!(request.format, OutputFormat::JsonObject);
    assert_eq!(tool_names(&request), ["f"]);
    assert!(inert(&request).is_empty());
}
