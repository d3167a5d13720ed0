//! Invariants of checking output against a JSON Schema.
//!
//! An input that starts with `{` is a schema and its outputs, one on each line. Any other input
//! steers a generator. No case may crash on a small stack, and a small case must get the verdict
//! that the `jsonschema` crate gives. The fuzzer's own limits catch a case that is slow or large.

mod generator;

use std::thread;

use jsonschema::Validator;
use keln::api::{self, Api};
use keln::canonical::{Ending, FinishReason, Request};
use keln::json::Text;
use keln::repair::{Invalid, check_schemas, validate};
use serde_json::{Value, json};

use generator::Generator;

const STACK_BYTES: usize = 64 << 10;
const OUTPUTS_MAX: usize = 8;

struct Case {
    schema: String,
    outputs: Vec<String>,
    /// The reference has no bounds, and drafts leave some cases open, so not all are compared.
    is_compared: bool,
}

pub fn check(data: &[u8]) {
    let case = match data {
        [b'{', ..] => written_case(&String::from_utf8_lossy(data)),
        _ => Generator::new(data).case(),
    };
    let Some(request) = request(&case.schema) else {
        return;
    };
    let verdicts = on_small_stack(|| {
        let outputs = case.outputs.iter();
        check_schemas(&request).map(|()| Vec::from_iter(outputs.map(|it| verdict(&request, it))))
    });
    if !case.is_compared {
        return;
    }
    let schema = &case.schema;
    let verdicts = match verdicts {
        Ok(verdicts) => verdicts,
        Err(error) => {
            let is_called_invalid =
                ["not valid", "does not point"].map(|it| error.message.contains(it));
            let agrees = is_called_invalid == [false; 2]
                || reference(schema).is_none()
                || reference(&with_every_definition_used(schema)).is_none();
            return assert!(agrees, "{schema}: {}", error.message);
        }
    };
    let Some(reference) = reference(schema) else {
        return;
    };
    for (output, verdict) in case.outputs.iter().zip(verdicts) {
        if verdict != Err(Invalid::TooCostlyToCheck) {
            let expected = reference.is_valid(&serde_json::from_str(output).unwrap());
            assert_eq!(verdict.is_ok(), expected, "{schema} on {output}");
        }
    }
}

fn written_case(text: &str) -> Case {
    let mut lines = text.lines().map(str::to_owned);
    Case {
        schema: lines.next().unwrap_or_default(),
        outputs: lines.take(OUTPUTS_MAX).collect(),
        is_compared: false,
    }
}

/// It asks for many choices, which gives each the smallest budget and keeps the fuzzer fast.
fn request(schema: &str) -> Option<Request> {
    let body = format!(
        r#"{{"model":"m","messages":[{{"role":"user","content":"Hi"}}],"n":128,
        "response_format":{{"type":"json_schema","json_schema":{{"name":"s","schema":{schema}}}}}}}"#
    );
    Some(api::decode(Api::Chat, body.into()).ok()?.0)
}

fn verdict(request: &Request, output: &str) -> Result<(), Invalid> {
    let mut ending = Ending {
        reason: FinishReason::Stop,
        calls: Vec::new(),
    };
    validate(request, Text::encode(output).escaped(), &mut ending)
}

fn reference(schema: &str) -> Option<Validator> {
    let options = jsonschema::options()
        .offline()
        .should_validate_formats(false);
    options
        .build(&serde_json::from_str::<Value>(schema).unwrap())
        .ok()
}

/// The reference overlooks a broken definition that only a dynamic reference might lead to.
fn with_every_definition_used(schema: &str) -> String {
    let mut root: Value = serde_json::from_str(schema).unwrap();
    for name in root["definitions"].clone().as_object().unwrap().keys() {
        let used = json!({"$ref": format!("#/definitions/{name}")});
        root["properties"][format!("uses {name}")] = used;
    }
    root.to_string()
}

fn on_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let small = thread::Builder::new().stack_size(STACK_BYTES);
        small.spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}
