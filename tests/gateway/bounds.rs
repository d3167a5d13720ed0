//! Requests that are built to exhaust the stack get an error, and the gateway goes on serving.

use serde_json::{Value, json};

use crate::support::*;

/// A request whose schema applies `length` definitions, one after another, to each nested array.
fn with_reference_chain(length: usize) -> Value {
    let reference = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let links = (0..length).map(|n| (n.to_string(), json!({"anyOf": [reference(n + 1), false]})));
    let last = (length.to_string(), json!({"items": reference(0)}));
    let schema = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter(links.chain([last]))});
    let mut request = ask("Nest.");
    request["response_format"] =
        json!({"type": "json_schema", "json_schema": {"name": "s", "schema": schema}});
    request
}

fn with_prefill(mut request: Value, prefill: &str) -> Value {
    let messages = request["messages"].as_array_mut().unwrap();
    messages.push(json!({"role": "assistant", "content": prefill}));
    request
}

fn nested_arrays(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[track_caller]
fn assert_refused_before_dispatch(request: &Value, output: &str) {
    let engine = Engine::playing([Script::answer(output)]);
    let gateway = Gateway::before([&engine]);

    let error = gateway.chat(request).assert_error(400, "invalid_request");

    assert_eq!(error["param"], "response_format");
    assert!(error["message"].as_str().unwrap().contains("chain"));
    assert!(engine.requests().is_empty());
    assert_eq!(gateway.chat(&ask("Hi")).content(), output);
}

#[test]
fn a_chain_of_references_with_deep_output_is_refused() {
    assert_refused_before_dispatch(&with_reference_chain(400), &nested_arrays(120));
}

#[test]
fn a_very_long_chain_of_references_is_refused() {
    assert_refused_before_dispatch(&with_reference_chain(19_000), &nested_arrays(4));
}

#[test]
fn a_chain_of_references_with_a_deep_prefill_is_refused() {
    let request = with_prefill(with_reference_chain(400), &nested_arrays(120)[..239]);
    assert_refused_before_dispatch(&request, "]");
}

#[test]
fn a_prefill_too_deep_to_check_is_invalid_output() {
    let engine = Engine::new(|_| Script::answer("]"));
    let gateway = Gateway::before([&engine]);
    let finishing = |depth| {
        let prefill = &nested_arrays(depth)[..2 * depth - 1];
        gateway.chat(&with_prefill(with_reference_chain(60), prefill))
    };

    finishing(120).assert_error(502, "invalid_model_output");

    assert_eq!(finishing(5).content(), "]");
}
