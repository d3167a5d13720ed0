//! The scripted engine of the other tests sends chunks that are shaped as real vLLM's are.

use std::collections::BTreeSet;

use crate::parsers::{call_text, with_reasoning, with_weather_tool};
use crate::session::*;
use crate::support::*;

run_on! {
    scripted_chunks_have_the_real_shapes: vllm;
    scripted_errors_have_the_real_shape: vllm;
}

/// vLLM sends these members and the scripted engine does not. keln reads only the details of
/// usage, and tests of those write them out.
const LEFT_OUT: [&str; 3] = [
    "prompt_tokens_details",
    "completion_tokens_details",
    "system_fingerprint",
];

/// The path and type of each value. A null counts as absent, as it does to keln.
fn shape(path: &str, value: &Value) -> BTreeSet<String> {
    let kind = match value {
        Value::Object(members) => {
            let kept = members
                .iter()
                .filter(|(name, _)| !LEFT_OUT.contains(&name.as_str()));
            return kept
                .flat_map(|(name, it)| shape(&format!("{path}.{name}"), it))
                .collect();
        }
        Value::Array(items) => {
            let path = format!("{path}[]");
            return items.iter().flat_map(|it| shape(&path, it)).collect();
        }
        Value::Null => return BTreeSet::new(),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    BTreeSet::from([format!("{path}: {kind}")])
}

/// The shape of each run of chunks that are alike.
fn shapes(stream: &Streamed) -> Vec<BTreeSet<String>> {
    assert!(stream.done, "{stream:?}");
    let mut shapes: Vec<_> = stream.chunks.iter().map(|it| shape("", it)).collect();
    shapes.dedup();
    shapes
}

fn scripted_reply(script: Script, request: &Value) -> Reply {
    let engine = Engine::playing([script]);
    Client::new(engine.address()).chat(request)
}

fn scripted_chunks_have_the_real_shapes(session: &Session) {
    let prompt = say(&format!("Well.</think>One moment{}", call_text("Oslo")));
    let request = with(
        with_reasoning(with_weather_tool(greedy(&prompt, 64))),
        json!({"stream": true, "stream_options": {"include_usage": true}}),
    );
    let real = session.direct.chat(&session.for_engine(&request));
    let script = Script::stream()
        .role()
        .reasoning("Well.")
        .words("One moment")
        .call(0, "get_weather", "")
        .arguments(0, r#"{"city": "Oslo"}"#)
        .end("tool_calls");
    let scripted = scripted_reply(script, &request);

    assert_eq!(scripted.header("content-type"), real.header("content-type"));
    let [scripted, real] = [scripted, real].map(|reply| shapes(&reply.streamed()));
    assert_eq!(scripted.len(), real.len(), "{scripted:#?} {real:#?}");
    let differences: Vec<_> = (scripted.iter().zip(&real))
        .flat_map(|(scripted, real)| scripted.symmetric_difference(real))
        .collect();
    // Where a script sends an empty string, vLLM leaves the member out.
    let empty_strings = [
        ".choices[].delta.tool_calls[].function.arguments: string",
        ".choices[].delta.content: string",
    ];
    assert!(
        differences
            .iter()
            .all(|it| empty_strings.contains(&it.as_str())),
        "{differences:#?}"
    );
}

fn scripted_errors_have_the_real_shape(session: &Session) {
    let request = with(ask("Hi"), json!({"temperature": -1}));
    let real = session.direct.chat(&request);
    let scripted = scripted_reply(Script::error(400, "No."), &request);
    assert_eq!(scripted.status, real.status);
    let [scripted, real] = [scripted, real].map(|reply| {
        let error = reply.json()["error"].take();
        let names: BTreeSet<_> = error.as_object().unwrap().keys().cloned().collect();
        (names, error["code"].clone())
    });
    assert_eq!(scripted, real);
}
