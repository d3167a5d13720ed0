//! The request splice: a client's body decoded, and the upstream body written from it.

mod scan;

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use keln::api::{self, Api};
use keln::engine::{Engine, Target, UpstreamRequest, write_request};
use serde_json::{Value, json};

/// 100 bytes once escaped, with as many escapes as source code has.
const LINE: &str = "    let answer = lookup(\"a key of ordinary length\").unwrap_or_default(); \
    // and a brief comment.\n";

fn splice(criterion: &mut Criterion) {
    keln::memory::reuse_recent_blocks();
    let bodies = [
        ("small", conversation(1, "Say hello.")),
        ("100 KB in 1 message", conversation(1, &LINE.repeat(1000))),
        ("100 KB in 99 messages", conversation(99, &LINE.repeat(10))),
    ];
    let target = Target::new("upstream-model", Engine::Vllm.dialect());
    for (group, api, field) in [
        ("chat", Api::Chat, "messages"),
        ("responses", Api::Responses, "input"),
    ] {
        let mut group = criterion.benchmark_group(group);
        for (name, messages) in &bodies {
            let body = json!({"model": "acme/model", "stream": true, field: messages});
            let body = Bytes::from(body.to_string());
            group.throughput(Throughput::Bytes(body.len() as u64));
            group.bench_function(*name, |bencher| {
                bencher.iter(|| {
                    let (request, encoder) = api::decode(api, body.clone()).unwrap();
                    black_box((
                        write_request(&target, &UpstreamRequest::new(&request)),
                        encoder,
                    ));
                });
            });
        }
    }
}

fn scan(criterion: &mut Criterion) {
    let messages = conversation(99, &LINE.repeat(10));
    let text = json!({"model": "acme/model", "stream": true, "messages": messages}).to_string();
    let mut group = criterion.benchmark_group("scan request");
    for (name, walk) in scan::WALKS {
        group.bench_function(name, |bencher| bencher.iter(|| walk(black_box(&text))));
    }
}

fn conversation(turns: usize, text: &str) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle().take(turns);
    roles
        .map(|role| json!({"role": role, "content": text}))
        .collect()
}

#[global_allocator]
static ALLOCATOR: keln::memory::Allocator = keln::memory::Allocator;

criterion_group!(benches, splice, scan);
criterion_main!(benches);
