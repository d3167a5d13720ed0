//! Replays the fuzzers' corpora through their invariants.

#[path = "../../fuzz/checks/http_framing.rs"]
mod http_framing;
#[path = "../../fuzz/checks/request.rs"]
mod request;
#[path = "../../fuzz/checks/schema/mod.rs"]
mod schema;
#[path = "../../fuzz/checks/stream_repair.rs"]
mod stream_repair;

use std::fs;

use serde_json::Value;

use crate::support::tools::repository;

#[test]
fn http_framing() {
    replay("http_framing", http_framing::check);
}

#[test]
fn request() {
    replay("request", request::check);
}

/// Changing bytes seldom keeps JSON whole, so this puts one value of a body in place of another.
#[test]
fn request_with_values_swapped() {
    let chats = ["messages_blocks", "messages_tools", "chat_tools"];
    let batches = [
        "embeddings_texts",
        "embeddings_token_ids",
        "rerank",
        "engine_batch_reply",
    ];
    for name in chats.into_iter().chain(batches) {
        let path = repository().join(format!("fuzz/corpus/request/{name}.json"));
        let body: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let places = pointers(&body, String::new());
        for seed in 0..300 {
            let (mut random, mut changed) = (fastrand::Rng::with_seed(seed), body.clone());
            for _ in 0..=seed % 3 {
                let [from, to] = [(); 2].map(|()| random.choice(&places).unwrap());
                if let Some(place) = changed.pointer_mut(to) {
                    place.clone_from(body.pointer(from).unwrap());
                }
            }
            request::check(changed.to_string().as_bytes());
        }
    }
}

/// The JSON pointers to a value and to all that is in it.
fn pointers(value: &Value, own: String) -> Vec<String> {
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (key.clone(), it));
    let items = (0..).zip(value.as_array().into_iter().flatten());
    let inner = members.chain(items.map(|(at, it): (usize, _)| (at.to_string(), it)));
    let inner = inner.flat_map(|(step, it)| pointers(it, format!("{own}/{step}")));
    inner.chain([own.clone()]).collect()
}

#[test]
fn schema() {
    replay("schema", schema::check);
}

#[test]
fn schema_with_seeded_inputs() {
    for seed in 0..300 {
        let mut input = [0; 512];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        schema::check(&input);
    }
}

#[test]
fn stream_repair() {
    replay("stream_repair", stream_repair::check);
}

#[test]
fn stream_repair_with_seeded_changes() {
    replay("stream_repair", |input| {
        for seed in 0..25 {
            let (mut rng, mut input) = (fastrand::Rng::with_seed(seed), input.to_vec());
            for _ in 0..rng.usize(1..5) {
                let at = rng.usize(..input.len());
                input.splice(at..at + rng.usize(..2), [rng.u8(..)]);
            }
            input.truncate(rng.usize(2..2 * input.len()).min(80));
            (input[0], input[1]) = (rng.u8(..128), rng.u8(..));
            stream_repair::check(&input);
        }
    });
}

fn replay(target: &str, check: fn(&[u8])) {
    let corpus = fs::read_dir(repository().join("fuzz/corpus").join(target)).unwrap();
    let inputs: Vec<_> = corpus.map(|entry| entry.unwrap().path()).collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        println!("{}", input.display());
        check(&fs::read(input).unwrap());
    }
}
