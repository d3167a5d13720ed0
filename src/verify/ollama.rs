//! Probes through Ollama's own API. Its OpenAI API cannot switch off its repetition penalty.

use serde_json::{Value, json};

use crate::canonical::Fault;
use crate::engine::{Answer, Delta, Reader, Target, UpstreamRequest, ollama_chat, write_request};
use crate::json::Splice;

pub fn write_probe(target: &Target, request: &UpstreamRequest<'_>) -> Result<Splice, Fault> {
    let options = json!({
        "num_predict": request.max_tokens,
        "temperature": 0,
        "repeat_penalty": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    });
    ollama_chat::rewrite(&write_request(target, request), options).ok_or(Fault::Broken)
}

/// The reply is put in OpenAI's shape, so that it is read and repaired like any other.
pub fn read_reply(
    target: &Target,
    request: &UpstreamRequest<'_>,
    reply: &[u8],
) -> Result<Answer, Fault> {
    let reply: Value = serde_json::from_slice(reply).map_err(|_| Fault::Broken)?;
    let message = reply.get("message").ok_or(Fault::Broken)?;
    let chunk = json!({
        "choices": [{
            "index": 0,
            "delta": {"content": message["content"], "reasoning": message["thinking"]},
            "logprobs": {"content": reply["logprobs"]},
            "finish_reason": reply["done_reason"],
        }],
        "usage": {
            "prompt_tokens": reply["prompt_eval_count"],
            "completion_tokens": reply["eval_count"],
        },
    });
    let mut reader = Reader::new(target, request, 0).with_every_logprob();
    let mut answer = Answer::default();
    let mut sink = |delta: Delta<'_>| answer.take(delta);
    reader.head(200, &http::HeaderMap::new());
    reader.feed(
        format!("data: {chunk}\n\ndata: [DONE]\n\n").as_bytes(),
        &mut sink,
    );
    reader.end(true, &mut sink);
    answer.finish()
}
