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

use crate::support::tools::repository;

#[test]
fn http_framing() {
    replay("http_framing", http_framing::check);
}

#[test]
fn request() {
    replay("request", request::check);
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
