//! Where a text stops being the start of valid output, and what a grammar would write there.

use serde_json::{Value, json};

use super::*;
use crate::json::RawJson;

fn prefix_of(schema: &Value) -> JsonPrefix {
    let format = OutputFormat::JsonSchema {
        name: "x".into(),
        description: None,
        schema: RawJson(schema.to_string().into()),
        strict: true,
    };
    JsonPrefix::new(&format).unwrap()
}

/// The part of the text that is taken, then a bar, then what is forced.
fn steered(schema: &Value, text: &str) -> String {
    let mut prefix = prefix_of(schema);
    let taken = prefix.extend(text);
    format!("{}|{}", &text[..taken], prefix.extend_as_forced())
}

fn closed(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

#[test]
fn text_is_taken_while_it_can_be_valid_and_then_the_schema_says_what_follows() {
    let place = closed(json!({"town": {"type": "string"}, "country": {"type": "string"}}));
    for (text, expected) in [
        ("Sure!", r#"|{"town":""#),
        ("{% if yes", r#"{|"town":""#),
        (r#"{ "type""#, r#"{ "t|own": ""#),
        (r#"{"town":{"#, r#"{"town":|""#),
        (r#"{"town": "Oslo"}"#, r#"{"town": "Oslo"|, "country": ""#),
        (r#"{"town":"Oslo",}"#, r#"{"town":"Oslo",|"country":""#),
        (r#"{"town":"a","town""#, r#"{"town":"a","|country":""#),
        (
            r#"{"town":"a","country":"b","#,
            r#"{"town":"a","country":"b"|}"#,
        ),
        (
            r#"{"town":"a","country":"b"} So"#,
            r#"{"town":"a","country":"b"} |"#,
        ),
        ("{\"town\":\"Os\nlo", r#"{"town":"Os|"#),
    ] {
        assert_eq!(steered(&place, text), expected);
    }
}

#[test]
fn nothing_is_written_where_the_model_has_a_choice() {
    let list = json!({"type": "array", "items": {"enum": ["red", "rose"]}, "maxItems": 2});
    assert_eq!(steered(&list, r#"["rx"#), r#"["r|"#);
    assert_eq!(steered(&list, r#"["red" and"#), r#"["red" |"#);
    assert_eq!(steered(&list, r#"["red","rox"#), r#"["red","ro|se"]"#);
    assert_eq!(steered(&json!({}), r#"{"a":01"#), r#"{"a":0|"#);
    assert_eq!(steered(&json!({}), r#"[1.]"#), "[1.|");
    assert_eq!(steered(&json!({}), r#"["\u12x"#), r#"["\u12|"#);
}

#[test]
fn an_earlier_member_decides_between_alternatives() {
    let kind = |name, value| closed(json!({"kind": {"const": name}, "value": {"type": value}}));
    let schema = json!({
        "$defs": {"a/b": kind("count", "integer")},
        "anyOf": [{"$ref": "#/$defs/a~1b"}, kind("name", "string")],
    });
    let text = r#"{"kind":"name","value":1"#;
    assert_eq!(steered(&schema, text), r#"{"kind":"name","value":|""#);
}

#[test]
fn a_schema_that_never_ends_is_followed_only_so_far() {
    let endless = closed(json!({"a": {"$ref": "#"}}));
    assert!(steered(&endless, "").len() < 200);
    assert_eq!(steered(&json!({"$ref": "#"}), "[1]"), "[1]|");
}

fn value(rng: &mut fastrand::Rng, depth: u32) -> Value {
    let count = rng.usize(..3);
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => [json!(null), json!(true), json!(false)][count].clone(),
        1 => [json!(0), json!(-12), json!(1.5e-30)][count].clone(),
        2 | 3 => json!(["a", "ab", "\"é😀\n"][count]),
        4 => (0..count).map(|_| value(rng, depth - 1)).collect(),
        _ => (["a", "ab"][..count].iter())
            .map(|&key| (key, value(rng, depth - 1)))
            .collect(),
    }
}

fn schema(rng: &mut fastrand::Rng, depth: u32) -> Value {
    let kind = rng.u8(..if depth == 0 { 4 } else { 11 });
    let (name, count) = (
        ["null", "integer", "string", "array", "object"][rng.usize(..5)],
        rng.u8(..3),
    );
    let listed = [value(rng, 0), value(rng, 1)];
    let mut inner = || schema(rng, depth - 1);
    match kind {
        0 => json!({"type": [name, "boolean"]}),
        1 => json!({"enum": listed}),
        2 => json!({"maxLength": count, "minItems": count}),
        3 => json!(count > 0),
        4 => json!({"items": inner(), "maxItems": count}),
        5 => json!({"prefixItems": [inner()], "items": inner()}),
        6 => closed(json!({"a": inner()})),
        7 => json!({"properties": {"ab": inner()}, "additionalProperties": inner()}),
        8 => json!({"allOf": [inner(), inner()]}),
        9 => json!({"anyOf": [inner(), inner(), inner()]}),
        _ => json!({"oneOf": [inner(), {"type": "array", "items": {"$ref": "#"}}]}),
    }
}

#[test]
fn valid_output_is_never_refused() {
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..300 {
        let schema = schema(&mut rng, 2);
        let reference = jsonschema::validator_for(&schema).unwrap();
        for _ in 0..20 {
            let value = value(&mut rng, 2);
            let escaped = format!("{value:#} ").replace('😀', r"\ud83d\ude00");
            let is_taken = prefix_of(&schema).extend(&escaped) == escaped.len();
            assert!(is_taken || !reference.is_valid(&value), "{schema} {value}");
            refused += u32::from(!is_taken);
        }
    }
    assert!(refused > 1000, "{refused}");
}
