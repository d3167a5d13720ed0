//! What the unit tests of several folders share.

use std::sync::Arc;
use std::time::Instant;

use proptest::test_runner::{Config, RngSeed};

use crate::canonical::Prices;
use crate::catalog::{Route, ServedModel};
use crate::engine::{Engine, Target};
use crate::net::Endpoint;
use crate::routing::{Learner, RouteSpec};

pub const MODEL: &str = "model";

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// `MODEL`, with no tokenizer, on vLLM routes that nothing ever connects to.
pub fn served_model(
    now: Instant,
    learner: &mut Learner,
    prices: Prices,
    specs: impl IntoIterator<Item = RouteSpec>,
) -> ServedModel {
    let routes = learner.route_set(MODEL);
    let endpoint = Endpoint::new(&"http://engine".parse().unwrap(), None, None);
    let endpoint = Arc::new(endpoint.unwrap());
    let route = |spec| {
        Arc::new(Route {
            core: learner.upsert(now, &routes, None, spec),
            target: Target::new(MODEL, Engine::Vllm.dialect()),
            retrieval: Arc::default(),
            endpoint: endpoint.clone(),
        })
    };
    routes.replace(specs.into_iter().map(route).collect());
    ServedModel {
        id: MODEL.into(),
        aliases: Vec::new(),
        kind: Default::default(),
        vectors: Default::default(),
        added: 0,
        context_length: routes.context_length_min(),
        prices,
        may_truncate: false,
        reasoning: None,
        passed_fields: Vec::new(),
        tool_stream: false,
        tokenizer: None,
        memo: Default::default(),
        routes,
    }
}
