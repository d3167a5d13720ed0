//! The requests and the replies of the embedding workloads.

use std::sync::LazyLock;

use base64::prelude::*;
use memchr::memmem;
use serde_json::{Value, json};

use crate::support::MODEL;

const DIMENSIONS: usize = 1024;
const DISTINCT_VECTORS: usize = 16;
/// A text of a large batch is about as long as a chunk of a document.
const CHUNK_SENTENCES: usize = 12;

/// Unit vectors as JSON: in base64, and as floats.
static VECTORS: LazyLock<[[String; 2]; DISTINCT_VECTORS]> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    std::array::from_fn(|_| {
        let numbers = [(); DIMENSIONS].map(|()| random.f32() - 0.5);
        let length = numbers.iter().map(|it| it * it).sum::<f32>().sqrt();
        let numbers = numbers.map(|it| it / length);
        let base64 = BASE64_STANDARD.encode(numbers.map(f32::to_le_bytes).as_flattened());
        // vLLM writes each number with the digits of a 64-bit float.
        [json!(base64), json!(numbers.map(f64::from).as_slice())].map(|it| it.to_string())
    })
});

#[derive(Clone, Copy, PartialEq)]
pub struct Batch {
    pub texts: usize,
    pub is_base64: bool,
}

impl Batch {
    /// The first text holds `serial`.
    pub fn request(self, serial: &str) -> Value {
        let chunk = "The test fails on a second line. ".repeat(CHUNK_SENTENCES);
        let mut texts = vec![chunk; self.texts];
        texts[0] = format!("Which of the tests is failing in run {serial}?");
        let encoding = if self.is_base64 { "base64" } else { "float" };
        json!({"model": MODEL, "input": texts, "encoding_format": encoding})
    }
}

/// What an engine answers. A text's vector follows from its length, so all routes agree.
pub fn reply(request: &[u8]) -> String {
    let request: Value = serde_json::from_slice(request).unwrap_or_default();
    let form = usize::from(request["encoding_format"] != "base64");
    let texts = request["input"].as_array().into_iter().flatten();
    let (mut reply, mut tokens) = (r#"{"object":"list","data":["#.to_owned(), 0);
    for (index, length) in texts.map(|it| it.as_str().map_or(0, str::len)).enumerate() {
        let comma = if index == 0 { "" } else { "," };
        reply += &format!(r#"{comma}{{"index":{index},"object":"embedding","embedding":"#);
        reply.extend([&VECTORS[length % DISTINCT_VECTORS][form], "}"]);
        tokens += length.div_ceil(4);
    }
    reply
        + &format!(
            r#"],"model":"{MODEL}","usage":{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}}}"#
        )
}

/// How many vectors a reply holds.
pub fn count(reply: &[u8]) -> usize {
    memmem::find_iter(reply, br#""embedding":"#).count()
}
