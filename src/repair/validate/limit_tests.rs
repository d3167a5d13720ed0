//! Large honest schemas pass, and schemas or outputs that are built to be costly reach a bound.

use serde_json::{Value, json};

use super::tests::{calling, request, saying, with_schema};
use super::*;

fn reference(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

/// `length` definitions, each made by `link` from a reference to the next, and then `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let links = (0..length).map(|n| (n.to_string(), link(reference(n + 1))));
    let definitions = Value::from_iter(links.chain([(length.to_string(), last)]));
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

fn with_strict_tools(schema: &Value, count: usize) -> Request {
    let tool = |n| {
        let function = json!({"name": format!("f{n}"), "parameters": schema, "strict": true});
        json!({"type": "function", "function": function})
    };
    request(json!({"tools": Vec::from_iter((0..count).map(tool))}))
}

#[track_caller]
fn verdict(schema: Value, output: &str) -> Result<(), Invalid> {
    let request = with_schema(schema);
    check_schemas(&request).unwrap();
    saying(&request, output)
}

#[track_caller]
fn assert_refused(schema: Value, cause: &str) {
    let message = check_schemas(&with_schema(schema)).unwrap_err().message;
    assert!(message.contains(cause), "{message}");
}

#[test]
fn five_thousand_properties_and_a_thousand_enum_values_pass_with_any_n() {
    let names = Vec::from_iter((0..5_000).map(|n| format!("property_{n}")));
    let optional = json!({"anyOf": [reference("colour"), {"type": "null"}], "title": "A colour"});
    let mut request = with_schema(json!({
        "type": "object",
        "properties": Value::from_iter(names.iter().map(|name| (name, optional.clone()))),
        "required": names,
        "additionalProperties": false,
        "$defs": {"colour": {"enum": names[..1_000]}},
    }));
    let mut output = Value::from_iter(names.iter().map(|name| (name, "property_999")));
    request.choices = 128;
    assert!(check_schemas(&request).is_ok());
    assert_eq!(saying(&request, &output.to_string()), Ok(()));
    output["property_4999"] = "property_1000".into();
    assert_eq!(
        saying(&request, &output.to_string()),
        Err(Invalid::OutputOffSchema)
    );
}

#[test]
fn a_thousand_strict_tools_pass_and_share_one_budget() {
    let email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"to": {"pattern": email}, "subject": {"pattern": "^.{1,200}$"}},
    });
    let tools = with_strict_tools(&schema, 1_024);
    assert!(check_schemas(&tools).is_ok());
    let mut calls = [("f7", r#"{"to":"a.b@c.example"}"#), ("f1000", "{}")].repeat(128);
    assert_eq!(calling(&tools, &calls), Ok(()));
    calls[200].1 = r#"{"to":"a..b@c.example"}"#;
    assert_eq!(calling(&tools, &calls), Err(Invalid::ArgumentsOffSchema));

    let costly = json!({"pattern": r"\p{L}{200000}"});
    assert!(check_schemas(&with_strict_tools(&costly, 2)).is_ok());
    let error = check_schemas(&with_strict_tools(&costly, 100)).unwrap_err();
    assert!(error.message.contains("too much work"));
}

#[test]
fn a_recursive_union_passes_at_any_depth_of_json() {
    let variant = |tag| json!({"properties": {"next": reference("node"), "tag": {"const": tag}}});
    let schema = json!({"$ref": "#/$defs/node", "$defs": {
        "node": {"anyOf": [{"type": "null"}, {"oneOf": [reference("a"), reference("b")]}]},
        "a": variant("a"),
        "b": variant("b"),
    }});
    let output = nested(r#"{"next":"#, "null", r#","tag":"b"}"#, 127);
    assert_eq!(verdict(schema, &output), Ok(()));
}

#[test]
fn a_schema_may_refer_to_its_drafts_own_schema() {
    for url in [
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let of_items = |name| json!({"items": {"type": name}}).to_string();
        assert_eq!(verdict(json!({"$ref": url}), &of_items("string")), Ok(()));
        assert_eq!(
            verdict(json!({"$ref": url}), &of_items("text")),
            Err(Invalid::OutputOffSchema)
        );
    }
}

#[test]
fn a_costly_schema_is_refused_with_its_cause() {
    assert_refused(
        chain(200, |next| next, json!(true)),
        "chain of more than 128",
    );
    assert_refused(chain(3, |next| json!({"not": next}), reference(0)), "loop");
    assert_refused(json!({"$anchor": "a", "allOf": [{"$ref": "#a"}]}), "loop");
    assert_refused(json!({"enum": vec![0; 260_000]}), "250,000");
    assert_refused(json!({"minLength": -1}), "`minLength`");
    assert_refused(json!({"pattern": "((a{999}){999}){999}"}), "too large");
    assert_refused(json!({"pattern": r"(?=(a))\1"}), "not a supported");
    let doubling = nested("(?:(?:)", "a", ")", 50) + "*";
    assert_refused(json!({"pattern": doubling}), "too much work");
    let long_base = format!("https://a.example/{}/", "a".repeat(9_000));
    let resources = Vec::from_iter((0..9_000).map(|n| json!({"$id": n.to_string()})));
    assert_refused(
        json!({"$id": long_base, "allOf": resources}),
        "too much work",
    );
}

#[test]
fn output_that_reaches_a_bound_never_passes() {
    let twice = |next| json!({"allOf": [next, next]});
    let mut doubling = chain(50, twice, json!({"properties": {"a": true}}));
    doubling["unevaluatedProperties"] = false.into();
    let long_text = format!("{:?}", "a".repeat(50_000));
    let numbers = |count| Value::from_iter(0..count).to_string();
    for (schema, output) in [
        (doubling, r#"{"a":1}"#.to_owned()),
        (
            json!({"$dynamicAnchor": "a", "$dynamicRef": "#a"}),
            "1".into(),
        ),
        (json!({"pattern": "^(?:(?=.*$).)*$"}), long_text.clone()),
        (json!({"pattern": "[ab]{5000}c"}), long_text),
        (
            json!({"allOf": vec![json!({"uniqueItems": true}); 200]}),
            numbers(9_000),
        ),
        (
            json!({"items": {"allOf": vec![true; 2_000]}}),
            numbers(9_000),
        ),
        (json!({}), numbers(260_000)),
    ] {
        let mut negated = json!({"not": schema});
        negated["not"]["$id"] = "inner".into();
        for schema in [schema, negated] {
            // With many choices, each has a small share of the work, and the test is short.
            let request = Request {
                choices: 128,
                ..with_schema(schema)
            };
            assert!(
                check_schemas(&request).is_ok()
                    && validation_is_slow(&request, output.len(), |_| true)
            );
            assert_eq!(saying(&request, &output), Err(Invalid::TooCostlyToCheck));
        }
    }
}

#[test]
fn the_deepest_work_needs_no_large_stack() {
    let pattern = nested("(?=", "a", ")", 60);
    let last = json!({"items": reference(0), "pattern": pattern, "uniqueItems": true});
    let request = with_schema(chain(50, |next| json!({"anyOf": [next, false]}), last));
    let work = move || {
        assert!(check_schemas(&request).is_ok());
        assert_eq!(saying(&request, &nested("[", "\"a\"", "]", 9)), Ok(()));
        let too_deep = saying(&request, &nested("[", "", "]", 127));
        assert_eq!(too_deep, Err(Invalid::TooCostlyToCheck));
    };
    let small = std::thread::Builder::new().stack_size(64 << 10);
    small.spawn(work).unwrap().join().unwrap();
}

#[test]
fn a_prefill_many_choices_or_branches_make_a_small_schema_slow() {
    let plain = with_schema(json!({"items": {"type": "integer"}}));
    assert!(!validation_is_slow(&plain, 4_000, |_| true));
    assert!(validation_is_slow(
        &Request {
            choices: 128,
            ..plain.clone()
        },
        0,
        |_| true
    ));
    let mut prefilled = plain;
    prefilled
        .messages
        .push(Message::text(Role::Assistant, &*"[0,".repeat(9_000)));
    assert!(validation_is_slow(&prefilled, 1, |_| true));
    let branching = with_schema(json!({"items": {"allOf": vec![json!({}); 500]}}));
    assert!(
        !validation_is_slow(&branching, 10, |_| true)
            && validation_is_slow(&branching, 4_000, |_| true)
    );
}

#[test]
fn a_union_that_has_itself_as_a_branch_and_a_long_repeat_of_a_large_class_pass() {
    let optional = json!({"anyOf": [{"not": {}}, {"$ref": "#/properties/a"}]});
    let nullable = json!({"anyOf": [optional, {"type": "null"}]});
    let name = json!({"pattern": r"^\p{L}{1,4000}$"});
    let schema = json!({"properties": {"a": nullable, "b": name}});
    assert_eq!(verdict(schema.clone(), r#"{"a":1,"b":"é"}"#), Ok(()));
    assert_eq!(
        verdict(schema, r#"{"b":"1"}"#),
        Err(Invalid::OutputOffSchema)
    );
}
