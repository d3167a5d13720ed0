//! Validation of calls and JSON, from requests as clients write them.

use serde_json::{Value, json};

use super::*;
use crate::api::{self, Api};
use crate::canonical::Message;

pub(super) fn request(mut fields: Value) -> Request {
    fields["model"] = "m".into();
    fields["messages"] = json!([{"role": "user", "content": "Hi"}]);
    api::decode(Api::Chat, fields.to_string().into()).unwrap().0
}

fn with_tools(tool_choice: Value) -> Request {
    let schema = json!({"type": "object", "required": ["k"]});
    let tool = |name, strict| json!({"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}});
    request(
        json!({"tools": [tool("loose", false), tool("strict", true)], "tool_choice": tool_choice}),
    )
}

pub(super) fn with_schema(schema: Value) -> Request {
    request(
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}}),
    )
}

fn ending(reason: FinishReason, calls: &[(&str, &str)]) -> Ending {
    let calls = calls.iter().map(|&(name, arguments)| ToolCall {
        id: "a".into(),
        name: name.into(),
        arguments: arguments.into(),
    });
    Ending {
        reason,
        calls: calls.collect(),
    }
}

pub(super) fn calling(request: &Request, calls: &[(&str, &str)]) -> Result<(), Invalid> {
    validate(
        request,
        Escaped::default(),
        &mut ending(FinishReason::ToolCalls, calls),
    )
}

pub(super) fn saying(request: &Request, text: &str) -> Result<(), Invalid> {
    validate(
        request,
        Text::encode(text).escaped(),
        &mut ending(FinishReason::Stop, &[]),
    )
}

#[test]
fn every_call_needs_a_declared_name_and_an_object() {
    let auto = with_tools(json!("auto"));
    assert_eq!(
        calling(&auto, &[("loose", "{}"), ("strict", " {\"k\":1}")]),
        Ok(())
    );
    assert_eq!(
        calling(&auto, &[("loose", "{}"), ("other", "{}")]),
        Err(Invalid::UnknownTool)
    );
    assert_eq!(
        calling(&auto, &[("strict", "{}")]),
        Err(Invalid::ArgumentsOffSchema)
    );
    for arguments in ["{", "[]", "{}{}", "\"[]\"", "{'k':one}"] {
        assert_eq!(
            calling(&auto, &[("loose", arguments)]),
            Err(Invalid::MalformedArguments)
        );
    }
}

#[test]
fn tool_choice_must_be_obeyed() {
    let named = with_tools(json!({"type": "function", "function": {"name": "strict"}}));
    let call = [("loose", "{}")];
    assert_eq!(calling(&named, &call), Err(Invalid::UnknownTool));
    assert_eq!(
        calling(&with_tools(json!("none")), &call),
        Err(Invalid::UnknownTool)
    );
    assert_eq!(saying(&named, "No."), Err(Invalid::MissingCall));
    assert_eq!(
        saying(&with_tools(json!("required")), "No."),
        Err(Invalid::MissingCall)
    );
    assert_eq!(saying(&with_tools(json!("auto")), "No."), Ok(()));
}

#[test]
fn without_parallel_calls_only_the_first_is_kept() {
    let request = Request {
        parallel_tool_calls: false,
        ..with_tools(json!("auto"))
    };
    let mut ending = ending(FinishReason::ToolCalls, &[("loose", "{}"), ("other", "{")]);
    assert_eq!(validate(&request, Escaped::default(), &mut ending), Ok(()));
    assert_eq!(ending.calls.len(), 1);
}

#[test]
fn output_cut_by_length_passes_as_it_is() {
    let mut cut = ending(FinishReason::Length, &[("strict", "{\"k")]);
    assert_eq!(
        validate(&with_tools(json!("required")), Escaped::default(), &mut cut),
        Ok(())
    );
}

#[test]
fn json_output_is_checked_whole() {
    let mut object = request(json!({"response_format": {"type": "json_object"}}));
    assert_eq!(saying(&object, "\n{\"a\": 1}\n"), Ok(()));
    for text in ["", "[]", "{} ok", "```json\n{}\n```", "\"a\": 1}"] {
        assert_eq!(saying(&object, text), Err(Invalid::MalformedJson), "{text}");
    }
    object.messages.push(Message::text(Role::Assistant, "{"));
    assert_eq!(saying(&object, "\"a\": 1}"), Ok(()));

    let word = json!({"type": "string", "pattern": "^(?!no)"});
    let list = with_schema(json!({"items": {"$ref": "#/$defs/word"}, "$defs": {"word": word}}));
    assert_eq!(saying(&list, "[\"yes\"]"), Ok(()));
    assert_eq!(saying(&list, "[\"no\"]"), Err(Invalid::OutputOffSchema));
    assert_eq!(saying(&list, "[\"yes\""), Err(Invalid::MalformedJson));
}

#[test]
fn a_schema_that_is_broken_or_points_outside_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let schemas = [
        json!({"$ref": format!("file://{}", file.path().display())}),
        json!({"$ref": "#/$defs/missing"}),
        json!({"type": "canary"}),
        json!({"pattern": "(canary"}),
    ];
    for schema in schemas {
        let error = check_schemas(&with_schema(schema)).unwrap_err();
        assert_eq!(error.param.as_deref(), Some("response_format"));
        assert!(!error.message.contains("canary"));
    }
}

#[test]
fn schemas_built_to_explode_come_to_an_end() {
    let level = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let doubling = (0..60).map(|n| {
        (
            n.to_string(),
            json!({"allOf": [level(n + 1), level(n + 1)]}),
        )
    });
    let definitions = Value::from_iter(doubling.chain([("60".into(), json!({"type": "integer"}))]));
    let wide = with_schema(json!({"$ref": "#/$defs/0", "$defs": definitions}));
    assert_eq!(saying(&wide, "1"), Ok(()));

    let nested = json!({"type": "array", "items": {"$ref": "#"}});
    let deep = with_schema(json!({"anyOf": [nested, nested]}));
    let text = format!("{}1{}", "[".repeat(60), "]".repeat(60));
    assert_eq!(saying(&deep, &text), Err(Invalid::OutputOffSchema));

    let backtracking = with_schema(json!({"pattern": r"^(a*)*\1b$"}));
    assert_eq!(
        saying(&backtracking, &format!("{:?}", "a".repeat(99))),
        Err(Invalid::OutputOffSchema)
    );
    assert_eq!(saying(&with_schema(json!({"$ref": "#"})), "1"), Ok(()));
    assert!(
        [wide, deep, backtracking]
            .iter()
            .all(|request| validation_is_slow(request, 0, |_| true))
    );
}

#[test]
fn patterns_share_one_bound_on_their_size() {
    let words = |count: usize| {
        let word = |n| json!({"pattern": format!(r"^\p{{L}}{{20000}}{n}$")});
        check_schemas(&with_schema(
            json!({"anyOf": Vec::from_iter((0..count).map(word))}),
        ))
    };
    assert!(words(1).is_ok() && words(500).is_err());
}

#[test]
fn only_costly_checks_leave_the_shard() {
    assert!(!validation_is_slow(&request(json!({})), 1 << 20, |_| true));
    assert!(!validation_is_slow(&with_tools(json!("auto")), 100, |_| {
        true
    }));
    assert!(validation_is_slow(
        &with_tools(json!("auto")),
        1 << 20,
        |_| true
    ));
}
