use serde_json::{Value, json};

use super::body;
use crate::api::Api;
use crate::api::testing::{accepted, inert, refused, transcript};
use crate::canonical::{Effort, Image, OutputFormat, Request, Thinking, ToolChoice};

fn read(more: Value) -> Request {
    accepted(Api::Messages, body(more))
}

fn refusal(more: Value) -> (&'static str, String) {
    refused(Api::Messages, body(more))
}

fn said(role: &str, content: Value) -> Value {
    json!({"role": role, "content": content})
}

fn lines(messages: Value) -> Vec<String> {
    transcript(&read(json!({"messages": messages})))
}

fn tool_names(request: &Request) -> Vec<String> {
    let names = request.tools.iter().map(|tool| tool.name.decode().into());
    names.collect()
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn call(id: &str, name: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": {"a": 1}})
}

fn result(id: &str, content: Value) -> Value {
    json!({"type": "tool_result", "tool_use_id": id, "content": content})
}

#[test]
fn a_tool_loop_keeps_its_order_and_says_which_results_are_errors() {
    let failed =
        json!({"type": "tool_result", "tool_use_id": "b", "is_error": true, "content": "no"});
    let trace = json!({"type": "thinking", "thinking": "Hm.", "signature": "x"});
    let hidden = json!({"type": "redacted_thinking", "data": "x"});
    let messages = json!([
        said("user", json!("Go.")),
        said(
            "assistant",
            json!([hidden, trace, text("Sure."), call("a", "f"), call("b", "f")])
        ),
        said(
            "user",
            json!([
                result("a", json!([text("one")])),
                text("Also this."),
                failed
            ])
        ),
        said("system", json!("Be brief.")),
        said("assistant", json!("The answer is")),
    ]);
    let request = read(json!({"system": [text("Rules."), text("More.")], "messages": messages}));
    let expected = [
        "system Rules.|More.",
        "user Go.",
        r#"assistant (Hm.) Sure. a=f({"a":1}) b=f({"a":1})"#,
        "tool one for a",
        "tool Error:|no for b",
        "user Also this.",
        "system Be brief.",
        "assistant The answer is",
    ];
    assert_eq!(transcript(&request), expected);
    assert_eq!(inert(&request), ["redacted_thinking"]);
}

#[test]
fn only_the_attribution_line_is_dropped() {
    let line = r"x-anthropic-billing-header: cc_version=2; cch=a\nb;";
    for system in [
        json!([text(line), text("Rules.")]),
        json!(format!("{line}\nRules.")),
    ] {
        assert_eq!(
            transcript(&read(json!({"system": system}))),
            ["system Rules.", "user Hi"]
        );
    }
}

#[test]
fn documents_search_results_and_images_become_parts() {
    let plain = json!({"type": "text", "media_type": "text/plain", "data": "Body."});
    let content = json!([
        {"type": "document", "source": plain, "title": "T", "context": "C"},
        {"type": "document", "source": {"type": "content", "content": [text("Inner.")]}},
        {"type": "search_result", "source": "s", "title": "R", "content": [text("Hit.")]},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "image", "source": {"type": "url", "url": "https://a.example/a.png"}},
    ]);
    let request = read(json!({"messages": [said("user", content)]}));
    assert_eq!(transcript(&request), ["user T|C|Body.|Inner.|R|s|Hit."]);
    let expected = [
        Image::Inline {
            url: "data:image/png;base64,AAAA".into(),
            detail: None,
        },
        Image::Remote {
            url: "https://a.example/a.png".into(),
            detail: None,
        },
    ];
    assert!(request.images().eq(&expected));
    assert!(inert(&request).is_empty());
}

#[test]
fn a_pdf_is_refused_only_while_the_user_can_still_take_it_back() {
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": "AAAA"});
    let pdf = json!({"type": "document", "source": source});
    let asked = said("user", json!([pdf, text("Sum up.")]));
    let expected = ("unsupported_parameter", "messages[0].content[0]".to_owned());
    assert_eq!(refusal(json!({"messages": [asked]})), expected);
    assert_eq!(
        refusal(json!({"messages": [asked, said("system", json!("a"))]})),
        expected
    );

    let called = said("assistant", json!([call("a", "read")]));
    for messages in [
        json!([
            asked,
            said("assistant", json!("No.")),
            said("user", json!("Go on."))
        ]),
        json!([called, said("user", json!([result("a", json!([pdf]))]))]),
        json!([
            called,
            said("user", json!([result("a", json!("Read.")), pdf]))
        ]),
    ] {
        assert!(lines(messages).concat().contains("[A PDF was left out"));
    }
}

#[test]
fn a_system_message_that_expires_is_shown_until_the_user_speaks_again() {
    let reminder = json!({"role": "system", "content": "Now.", "clear_at": "next_user_message"});
    let [hi, hello] = [said("user", json!("Hi")), said("assistant", json!("Hello"))];
    assert_eq!(lines(json!([hi, reminder])), ["user Hi", "system Now."]);
    assert_eq!(
        lines(json!([hi, reminder, hello, hi])),
        ["user Hi", "assistant Hello", "user Hi"]
    );
}

#[test]
fn a_deferred_tool_is_shown_last_once_the_conversation_names_it() {
    let deferred = |name| json!({"name": name, "input_schema": {}, "defer_loading": true});
    let tools = json!([deferred("a"), deferred("b"), {"name": "find"}, deferred("c")]);
    assert_eq!(tool_names(&read(json!({"tools": tools}))), ["find"]);

    let reference = json!([{"type": "tool_reference", "tool_name": "b"}]);
    let change = |kind, tool| said("system", json!([{"type": kind, "tool": tool}]));
    let messages = json!([
        said("assistant", json!([call("1", "find")])),
        said("user", json!([result("1", reference)])),
        change(
            "tool_addition",
            json!({"type": "tool_reference", "name": "a"})
        ),
        change(
            "tool_addition",
            json!({"type": "tool_definition", "definition": {"name": "d"}})
        ),
        change(
            "tool_removal",
            json!({"type": "tool_reference", "name": "find"})
        ),
    ]);
    let request = read(json!({"tools": tools, "messages": messages}));
    assert_eq!(tool_names(&request), ["b", "a", "d"]);
    assert_eq!(
        transcript(&request)[1..],
        ["tool You can now call the tool b for 1"]
    );

    let finder = json!({"type": "tool_search_tool_regex_20251119", "name": "tool_search"});
    let request = read(json!({"tools": [deferred("a"), finder]}));
    assert_eq!(tool_names(&request), ["a"]);
    assert_eq!(inert(&request), ["tool_search_tool_regex_20251119"]);
}

#[test]
fn every_tool_choice_is_read() {
    let search = json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 2});
    let tools = json!([{"name": "f"}, {"name": "g", "defer_loading": true}, search]);
    let choose = |choice| read(json!({"tools": tools, "tool_choice": choice}));
    for (choice, expected) in [
        (json!({"type": "auto"}), ToolChoice::Auto),
        (json!({"type": "any"}), ToolChoice::Required),
        (json!({"type": "none"}), ToolChoice::None),
        (
            json!({"type": "tool", "name": "g"}),
            ToolChoice::Named("g".into()),
        ),
    ] {
        assert_eq!(choose(choice).tool_choice, expected);
    }
    let serial = choose(json!({"type": "auto", "disable_parallel_tool_use": true}));
    assert!(!serial.parallel_tool_calls);
    let search = choose(json!({"type": "tool", "name": "web_search"}))
        .search
        .unwrap();
    assert_eq!((search.forced, search.searches_max), (true, Some(2)));
}

#[test]
fn an_effort_sets_the_level_unless_thinking_is_off() {
    let level = Thinking::Effort;
    for (thinking, effort, expected) in [
        (json!(null), json!(null), Thinking::ModelDefault),
        (json!({"type": "between_tools"}), json!(null), Thinking::On),
        (
            json!({"type": "enabled", "budget_tokens": 1024}),
            json!(null),
            level(Effort::Low),
        ),
        (
            json!({"type": "adaptive"}),
            json!("max"),
            level(Effort::Max),
        ),
        (
            json!({"type": "disabled"}),
            json!("max"),
            level(Effort::None),
        ),
    ] {
        let request = read(json!({"thinking": thinking, "output_config": {"effort": effort}}));
        assert_eq!(request.thinking, expected);
    }
    let format = json!({"type": "json_schema", "schema": {"type": "object"}});
    let request = read(json!({"output_config": {"format": format}}));
    assert!(matches!(request.format, OutputFormat::JsonSchema { .. }));
}

#[test]
fn what_has_no_effect_is_named_and_what_would_change_the_answer_is_refused() {
    let request = read(json!({
        "metadata": {"user_id": "u"}, "context_management": {"edits": []},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "system": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}],
    }));
    let expected = [
        "metadata",
        "context_management",
        "thinking.display",
        "cache_control",
    ];
    assert_eq!(inert(&request), expected);

    for (more, code, param) in [
        (json!({"max_tokens": null}), "invalid_request", "max_tokens"),
        (
            json!({"mcp_servers": [{}]}),
            "unsupported_parameter",
            "mcp_servers",
        ),
        (
            json!({"container": "c"}),
            "unsupported_parameter",
            "container",
        ),
        (json!({"messages": []}), "invalid_request", "messages"),
        (
            json!({"messages": [said("tool", json!("a"))]}),
            "invalid_request",
            "messages[0].role",
        ),
        (
            json!({"tools": [{"name": "f"}, {"name": "f"}]}),
            "invalid_request",
            "tools[1]",
        ),
        (
            json!({"tool_choice": {"type": "tool", "name": "f"}}),
            "invalid_request",
            "tool_choice",
        ),
    ] {
        assert_eq!(refusal(more), (code, param.to_owned()));
    }
}
