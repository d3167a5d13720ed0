//! Requests in Ollama's own chat API. Only that can be told not to truncate a prompt, and to switch
//! off the repetition penalty.

use serde_json::{Map, Value, json};

use crate::json::Splice;

pub const PATH: &str = "/api/chat";
/// Both of Ollama's APIs have these fields.
const COMMON_FIELDS: [&str; 5] = ["model", "messages", "tools", "logprobs", "top_logprobs"];

/// Rewrites a request that was written for the OpenAI API. `options` replaces its cap and sampling.
pub fn rewrite(request: &Splice, options: Value) -> Option<Splice> {
    let mut body: Map<String, Value> = serde_json::from_slice(&request.to_vec()).ok()?;
    for message in body.get_mut("messages")?.as_array_mut()? {
        let message = message.as_object_mut()?;
        for (from, to) in [("reasoning", "thinking"), ("name", "tool_name")] {
            if let Some(value) = message.remove(from) {
                message.insert(to.into(), value);
            }
        }
        if let Some(Value::Array(parts)) = message.get("content") {
            let texts: Vec<_> = parts.iter().filter_map(|it| it["text"].as_str()).collect();
            let urls = parts
                .iter()
                .filter_map(|it| it["image_url"]["url"].as_str());
            let images: Value = urls.filter_map(|url| url.rsplit(',').next()).collect();
            message.extend([
                ("content".into(), texts.join("\n").into()),
                ("images".into(), images),
            ]);
        }
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten() {
            let arguments = call.pointer_mut("/function/arguments")?;
            *arguments = serde_json::from_str(arguments.as_str()?).ok()?;
        }
    }
    let think = body.remove("reasoning_effort");
    let think = think.map(|effort| {
        if effort == "none" {
            json!(false)
        } else {
            effort
        }
    });
    body.retain(|field, _| COMMON_FIELDS.contains(&field.as_str()));
    let members = [
        ("think", json!(think)),
        ("stream", json!(false)),
        ("truncate", json!(false)),
        ("options", options),
    ];
    body.extend(members.map(|(name, value)| (name.to_owned(), value)));
    let mut out = Splice::default();
    serde_json::to_writer(out.tail(), &body).ok()?;
    Some(out)
}
