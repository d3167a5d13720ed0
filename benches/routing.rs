//! What routing adds to a request: hashing its prompt, and the pick.

use std::hint::black_box;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use keln::canonical::{Abilities, Capability, Message, Purpose, Request, Role};
use keln::routing::{Learner, PickOptions, RouteCore, RouteSet, RouteSpec};

fn place(criterion: &mut Criterion) {
    let now = Instant::now();
    let routes = route_set(now, 3);
    let mut group = criterion.benchmark_group("place");
    for bytes in [100_000, 1_000_000, 10_000_000] {
        let request = conversation(50, bytes / 50);
        let demand = request.demand(1000);
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(format!("{bytes} bytes"), |bencher| {
            bencher.iter(|| routes.place(now, 1, demand, routes.prefix(1, black_box(&request))));
        });
    }
}

fn pick(criterion: &mut Criterion) {
    let (now, request) = (Instant::now(), conversation(1, 100));
    let options = PickOptions::new(Purpose::First);
    let mut group = criterion.benchmark_group("pick");
    for routes in [3, 20, 200] {
        let set = route_set(now, routes);
        let mut placement = set.place(now, 1, request.demand(25), set.prefix(1, &request));
        group.bench_function(format!("{routes} routes"), |bencher| {
            bencher.iter(|| placement.pick(now, black_box(&options), Waker::noop()));
        });
    }
}

fn route_set(now: Instant, routes: usize) -> RouteSet<RouteCore> {
    let capability = Capability {
        abilities: Abilities::all(),
        choices_max: 1,
        top_logprobs_max: 0,
        context_length: 131_072,
        truncates: false,
    };
    let mut learner = Learner::new(now, [0; 32]);
    let set = learner.route_set("model");
    let routes = (0..routes).map(|route| {
        let spec = RouteSpec::new("model", &route.to_string(), capability);
        Arc::new(learner.upsert(now, &set, None, spec))
    });
    set.replace(routes.collect());
    set
}

fn conversation(messages: usize, bytes_each: usize) -> Request {
    let message = Message::text(Role::User, &*"x".repeat(bytes_each));
    Request::new("model", vec![message; messages])
}

criterion_group!(benches, place, pick);
criterion_main!(benches);
