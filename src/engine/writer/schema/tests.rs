//! `tests/engines/schemas.rs` shows that the engines take what is written here.

use serde_json::{Value, json};

use super::*;
use GrammarEngine::{LlamaCpp, XGrammar, XGrammarOrGuidance};

fn sent(grammar: GrammarEngine, schema: &Value) -> Value {
    let schema = RawJson(schema.to_string().into());
    serde_json::from_slice(adapted(&schema, Some(grammar), None).as_bytes()).unwrap()
}

#[test]
fn a_schema_that_needs_no_change_keeps_its_bytes() {
    let schema = RawJson(r#"{ "type": "string", "pattern": "^a$", "const": null }"#.into());
    for grammar in [LlamaCpp, XGrammar, XGrammarOrGuidance] {
        assert_eq!(*adapted(&schema, Some(grammar), None), schema);
    }
}

#[test]
fn a_schema_that_suits_one_engine_is_still_adapted_for_another() {
    let schema = RawJson(r#"{"type":"array","uniqueItems":true}"#.into());
    let memo = Memo::default();
    let sent = |grammar| adapted(&schema, Some(grammar), Some((&memo, 1)));
    for _ in 0..2 {
        assert_eq!(*sent(LlamaCpp), schema);
        assert_eq!(sent(XGrammar).as_bytes(), br#"{"type":"array"}"#);
    }
}

#[test]
fn keywords_are_dropped_at_any_depth_and_names_and_values_are_not() {
    let with = |list: Value| {
        json!({
            "properties": {"uniqueItems": {"anyOf": [list, {"const": null}]}, "a\"b": {"type": "null"}},
            "$defs": {"not": {"items": list}},
            "default": {"uniqueItems": true},
        })
    };
    let unique = with(json!({"uniqueItems": true, "type": "array"}));
    assert_eq!(sent(XGrammar, &unique), with(json!({"type": "array"})));
    assert_eq!(sent(LlamaCpp, &unique), unique);
}

#[test]
fn each_engine_keeps_the_constraints_that_it_can_enforce() {
    let schema = json!({"pattern": "a+", "maxLength": 4, "multipleOf": 2, "format": "path"});
    let kept = |grammar| {
        let schema = sent(grammar, &schema);
        Vec::from_iter(schema.as_object().unwrap().keys().cloned())
    };
    assert_eq!(kept(XGrammar), ["pattern"]);
    assert_eq!(
        kept(XGrammarOrGuidance),
        ["pattern", "maxLength", "multipleOf"]
    );
    assert_eq!(
        kept(LlamaCpp),
        ["type", "maxLength", "multipleOf", "format"]
    );
}

#[test]
fn llama_cpp_gets_a_pattern_in_its_own_forms_or_none() {
    let taken = |pattern| pattern::for_llama_cpp(pattern, REPEATS_MAX);
    assert_eq!(taken(r"^\d{2,}$").unwrap(), "^[0-9]{2,}$");
    assert_eq!(taken(r"^(?:é|b)+?\.$").unwrap(), r"^(é|b)+[\x2E]$");
    assert_eq!(taken(r"^[\d\-$]$").unwrap(), r"^[0-9\x2D$]$");
    for refused in [
        "[a-z]+",
        "^https://",
        r"^a\$",
        "^a$|^b$",
        "^(?!a)b$",
        r"^\p{L}$",
        "^a{5000}$",
    ] {
        assert_eq!(taken(refused), None, "{refused}");
    }
}
