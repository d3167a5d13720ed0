//! What routing adds to a request: hashing its prompt, and the pick.

use std::hint::black_box;
use std::task::Waker;
use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use keln::canonical::{Abilities, Capability, Message, Purpose, Request, Role};
use keln::routing::{Ask, Learner, RouteSet, RouteSpec};

fn place(criterion: &mut Criterion) {
    let now = Instant::now();
    let pool = pool(now, 3);
    let mut group = criterion.benchmark_group("place");
    for bytes in [100_000, 1_000_000, 10_000_000] {
        let request = conversation(50, bytes / 50);
        let demand = request.demand(1000);
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(format!("{bytes} bytes"), |bencher| {
            bencher.iter(|| pool.place(now, 1, demand, black_box(&request)));
        });
    }
}

fn pick(criterion: &mut Criterion) {
    let (now, request) = (Instant::now(), conversation(1, 100));
    let ask = Ask::new(Purpose::First);
    let mut group = criterion.benchmark_group("pick");
    for routes in [3, 20, 200] {
        let mut placement = pool(now, routes).place(now, 1, request.demand(25), &request);
        group.bench_function(format!("{routes} routes"), |bencher| {
            bencher.iter(|| placement.pick(now, black_box(&ask), Waker::noop()));
        });
    }
}

fn pool(now: Instant, routes: usize) -> RouteSet {
    let capability = Capability {
        abilities: Abilities::all(),
        choices_max: 1,
        top_logprobs_max: 0,
        context_length: 131_072,
        truncates: false,
    };
    let specs = (0..routes).map(|route| RouteSpec::new(route.to_string(), capability));
    Learner::new(now, [0; 32]).pool(now, "model", specs.collect())
}

fn conversation(messages: usize, bytes_each: usize) -> Request {
    let message = Message::text(Role::User, &*"x".repeat(bytes_each));
    Request::new("model", vec![message; messages])
}

criterion_group!(benches, place, pick);
criterion_main!(benches);
