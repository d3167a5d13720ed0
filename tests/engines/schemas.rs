//! Requests that OpenAI takes, and that the engines refuse when they are asked directly.

use crate::parsers::with_weather_tool;
use crate::resume::with_schema;
use crate::session::*;
use crate::support::*;

run_on! {
    no_keyword_of_a_schema_is_refused: vllm sglang llamacpp ollama;
    a_pattern_with_a_class_is_enforced: vllm sglang llamacpp ollama;
    a_tool_may_have_any_pattern: vllm sglang llamacpp ollama;
    several_greedy_choices_are_the_greedy_text: vllm sglang llamacpp;
}

fn object_of(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn awkward_schema() -> Value {
    let text = |more| with(json!({"type": "string"}), more);
    let list = |more| with(json!({"type": "array", "items": {"type": "string"}}), more);
    let patterns = [
        "[a-z]+",
        r"^[\w\-.]+$",
        r"^a\/b\.c\s$",
        r"^\p{L}+$",
        "^(?!x)[a-z]+?$",
    ];
    let patterns = patterns.map(|pattern| text(json!({"pattern": pattern})));
    object_of(json!({
        "patterns": {"type": "array", "prefixItems": patterns},
        "bounded": text(json!({"pattern": "^a+$", "maxLength": 4})),
        "long": text(json!({"maxLength": 100_000})),
        "path": text(json!({"format": "path", "not": {"const": "a"}})),
        "unique": list(json!({"uniqueItems": true, "contains": {"const": "a"}, "maxItems": 5000})),
        "half": {"type": "number", "multipleOf": 0.5},
        "map": {"type": "object", "propertyNames": {"minLength": 1}, "dependentRequired": {"a": ["b"]}},
        "anything": true,
        "untyped": {"description": "Any value"},
    }))
}

fn no_keyword_of_a_schema_is_refused(session: &Session) {
    let request = with_schema(greedy("Answer in JSON.", 12), &awkward_schema());
    let answer = session.keln.chat(&request).content();
    let compact = String::from_iter(answer.split_whitespace());
    assert!(compact.starts_with(r#"{"patterns"#), "{answer}");
}

fn a_pattern_with_a_class_is_enforced(session: &Session) {
    let schema = object_of(json!({"code": {"type": "string", "pattern": r"^\d{2}\.\d$"}}));
    let request = with_schema(greedy("Name one city, in JSON.", 32), &schema);
    let answer = serde_json::from_str(&session.keln.chat(&request).content()).unwrap();
    assert!(jsonschema::is_valid(&schema, &answer), "{answer}");
}

fn a_tool_may_have_any_pattern(session: &Session) {
    let mut request = with_weather_tool(greedy("What is the weather in Paris?", 2));
    request["tools"][0]["function"]["parameters"] = awkward_schema();
    request["tools"][0]["function"]["strict"] = true.into();
    session.keln.chat(&request).ok();
}

fn several_greedy_choices_are_the_greedy_text(session: &Session) {
    let request = greedy(STORY, 8);
    let own = session.ask_engine(&request);
    let reply = session.keln.chat(&with(request, json!({"n": 2}))).ok();
    for choice in [0, 1] {
        assert_eq!(
            reply["choices"][choice]["message"]["content"],
            content(&own)
        );
    }
}
