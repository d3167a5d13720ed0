//! The per-chunk path: upstream bytes through the reader and the chat encoder to client bytes.

mod scan;

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use keln::api::{self, Api, Encoder};
use keln::canonical::{Event, Request, RequestId};
use keln::engine::{Delta, Engine, Reader, Target, UpstreamRequest};
use serde_json::{Value, json};

const REQUEST: &str = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"Hi"}]}"#;

struct Relay {
    target: Target,
    request: Request,
    encoder: Box<dyn Encoder>,
    out: Vec<u8>,
}

impl Relay {
    fn new() -> Self {
        let (request, mut encoder) = api::decode(Api::Chat, REQUEST.into()).unwrap();
        let (id, mut out) = (RequestId::new(1, 1), Vec::new());
        encoder.encode(Event::Admitted { id, model: "m" }, &mut out);
        Self {
            target: Target::new("m", Engine::Vllm.dialect()),
            request,
            encoder,
            out,
        }
    }

    fn reader(&self) -> Reader {
        Reader::new(&self.target, &UpstreamRequest::new(&self.request), 1)
    }

    fn pass(&mut self, reader: &mut Reader, bytes: &str) {
        self.out.clear();
        reader.feed(black_box(bytes.as_bytes()), &mut |delta| {
            if let Delta::Content {
                choice,
                text,
                logprobs,
                ..
            } = delta
            {
                let event = Event::Content {
                    choice,
                    text,
                    logprobs,
                };
                self.encoder.encode(event, &mut self.out);
            }
        });
        assert!(!black_box(&self.out).is_empty());
    }
}

fn event(created: u64, choices: Value, usage: Value) -> String {
    let chunk = json!({
        "id": "chatcmpl-8f3c1d0a9b7e4c55a1d2e3f405162738", "object": "chat.completion.chunk",
        "created": created, "model": "Qwen/Qwen2.5-32B-Instruct", "choices": choices, "usage": usage,
    });
    format!("data: {chunk}\n\n")
}

fn chunk(created: u64, delta: Value, reason: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": reason});
    event(created, json!([choice]), Value::Null)
}

fn per_chunk(criterion: &mut Criterion) {
    let mut relay = Relay::new();
    let mut reader = relay.reader();
    let tokens = [1, 2].map(|created| chunk(created, json!({"content": " token"}), None));
    criterion.bench_function("chunk/like_the_last", |bencher| {
        bencher.iter(|| relay.pass(&mut reader, &tokens[0]));
    });
    let mut alternating = tokens.iter().cycle();
    criterion.bench_function("chunk/parsed", |bencher| {
        bencher.iter(|| relay.pass(&mut reader, alternating.next().unwrap()));
    });

    let counted: Vec<_> = (1..=1000).map(|count| {
        let choice = json!({"index": 0, "delta": {"content": " token"}, "logprobs": null, "finish_reason": null});
        let usage = json!({"prompt_tokens": 20, "total_tokens": 20 + count, "completion_tokens": count});
        event(1, json!([choice]), usage)
    }).collect();
    let mut counted = counted.iter().enumerate().cycle();
    criterion.bench_function("chunk/with_running_usage", |bencher| {
        bencher.iter(|| {
            let (position, chunk) = counted.next().unwrap();
            if position == 0 {
                reader = relay.reader();
            }
            relay.pass(&mut reader, chunk);
        });
    });

    let usage = json!({"prompt_tokens": 20, "completion_tokens": 16, "total_tokens": 36});
    let reply = [
        chunk(1, json!({"role": "assistant", "content": ""}), None),
        tokens[0].repeat(16),
        chunk(1, json!({"content": ""}), Some("stop")),
        event(1, json!([]), usage),
        "data: [DONE]\n\n".into(),
    ]
    .concat();
    criterion.bench_function("reply/16_tokens", |bencher| {
        bencher.iter(|| relay.pass(&mut relay.reader(), &reply));
    });
}

fn scan(criterion: &mut Criterion) {
    let event = chunk(1, json!({"content": " token"}), None);
    let text = event["data: ".len()..].trim_end();
    let mut group = criterion.benchmark_group("scan chunk");
    for (name, walk) in scan::WALKS {
        group.bench_function(name, |bencher| bencher.iter(|| walk(black_box(text))));
    }
}

criterion_group!(benches, per_chunk, scan);
criterion_main!(benches);
