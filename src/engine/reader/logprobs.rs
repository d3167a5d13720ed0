//! Rewrites an engine's logprobs in the one shape, without the fields that would tell the engine.

use serde::Serialize;

use crate::engine::json::Json;
use crate::json::Text;

/// What OpenAI reports for a token too unlikely to measure.
const LOGPROB_MIN: f64 = -9999.0;

#[derive(Serialize)]
struct Entry {
    token: String,
    logprob: f64,
    bytes: Vec<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_logprobs: Option<Vec<Entry>>,
}

/// Comma-separated entries with at most `top` alternatives each.
pub(super) fn canonical(logprobs: Json<'_>, top: u32) -> Vec<u8> {
    let [content, tokens, values, alternatives] =
        logprobs.pick(["content", "tokens", "token_logprobs", "top_logprobs"]);
    let mut entries: Vec<_> = content.items().map(Entry::with_alternatives).collect();
    if entries.is_empty() {
        // The older shape: parallel arrays, with alternatives as maps from token to logprob.
        let mut alternatives = alternatives.items();
        entries.extend(
            tokens
                .items()
                .zip(values.items())
                .map(|(token, logprob)| Entry {
                    top_logprobs: Some(from_map(alternatives.next().unwrap_or_default())),
                    ..Entry::read([token, logprob, Json::default()])
                }),
        );
    }
    let mut out = Vec::new();
    for mut entry in entries {
        if let Some(alternatives) = &mut entry.top_logprobs {
            alternatives.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
            alternatives.truncate(top as usize);
        }
        if !out.is_empty() {
            out.push(b',');
        }
        serde_json::to_writer(&mut out, &entry).expect("plain values always serialize");
    }
    out
}

impl Entry {
    fn with_alternatives(entry: Json<'_>) -> Self {
        let [token, logprob, bytes, top] =
            entry.pick(["token", "logprob", "bytes", "top_logprobs"]);
        let read = |it: Json<'_>| Self::read(it.pick(["token", "logprob", "bytes"]));
        Self {
            top_logprobs: Some(top.items().map(read).collect()),
            ..Self::read([token, logprob, bytes])
        }
    }

    fn read([token, logprob, bytes]: [Json<'_>; 3]) -> Self {
        let text = Text::from_parsed(token.inside().to_owned().into()).unwrap_or_default();
        let mut entry = Self::new(text.decode().into_owned(), logprob.number());
        if let Ok(bytes) = serde_json::from_str(bytes.raw()) {
            entry.bytes = bytes;
        }
        entry
    }

    fn new(token: String, logprob: Option<f64>) -> Self {
        Self {
            bytes: token.clone().into_bytes(),
            token,
            logprob: logprob.map_or(LOGPROB_MIN, |logprob| logprob.max(LOGPROB_MIN)),
            top_logprobs: None,
        }
    }
}

fn from_map(map: Json<'_>) -> Vec<Entry> {
    let map: serde_json::Map<_, _> = serde_json::from_str(map.raw()).unwrap_or_default();
    let entries = map.into_iter();
    entries
        .map(|(token, logprob)| Entry::new(token, logprob.as_f64()))
        .collect()
}
