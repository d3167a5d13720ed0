//! Several gateways under one workspace's limits, on a virtual clock.

use std::collections::BTreeMap;

use super::cluster::{Claimant, Claims, LimitId, LimitSource, SharedLimit, Want, part_of};
use super::limits::WorkspaceLimiter;
use crate::canonical::Error;
use crate::store::{NodeId, WorkspaceLimits};

const MILLISECOND: u64 = 1_000_000;
const STEP_MILLIS: u64 = 10;
const EXCHANGE_MILLIS: u64 = 200;

struct Gateway {
    node: NodeId,
    claimant: Claimant,
    limiter: WorkspaceLimiter,
    /// When each running request ends.
    running: Vec<u64>,
}

impl LimitSource for WorkspaceLimiter {
    fn for_each_limit(&self, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit)) {
        self.visit(1, visit);
    }
}

#[derive(Default)]
struct Cluster {
    millis: u64,
    limits: WorkspaceLimits,
    gateways: Vec<Gateway>,
    table: BTreeMap<NodeId, Claims>,
    is_database_down: bool,
    /// The prompt and the output of each request.
    tokens: (u32, i64),
    most_running: usize,
}

impl Cluster {
    fn new(count: usize, limits: [u32; 3]) -> Self {
        let [requests_per_minute, tokens_per_minute, concurrent_requests] =
            limits.map(|it| (it > 0).then_some(it));
        let mut cluster = Self {
            limits: WorkspaceLimits {
                requests_per_minute,
                tokens_per_minute,
                concurrent_requests,
            },
            ..Self::default()
        };
        (0..count).for_each(|_| cluster.join());
        cluster
    }

    fn join(&mut self) {
        let (node, limiter) = (NodeId::numbered(self.millis), WorkspaceLimiter::default());
        limiter.set(self.limits);
        self.gateways.push(Gateway {
            node,
            claimant: Claimant::new(node),
            limiter,
            running: Vec::new(),
        });
        self.exchange(self.gateways.len() - 1);
        self.run(1, &[]);
    }

    fn exchange(&mut self, index: usize) {
        let (gateway, now) = (&mut self.gateways[index], self.millis * MILLISECOND);
        self.table.remove(&gateway.node);
        let (others, sources) = (self.table.clone(), [&gateway.limiter as _]);
        let claims = gateway.claimant.plan(now, self.millis, others, &sources);
        self.table.insert(gateway.node, claims.clone());
        gateway.claimant.apply(now, &sources);
    }

    /// Sends a request that runs for a second.
    fn ask(&mut self, index: usize) -> Result<(), Error> {
        let (gateway, now) = (&mut self.gateways[index], self.millis * MILLISECOND);
        gateway.limiter.enter(now)?;
        let taken = gateway.limiter.take_tokens(now, self.tokens.0);
        taken.inspect_err(|_| gateway.limiter.withdraw(now))?;
        gateway.running.push(self.millis + 1000);
        let running = self.gateways.iter().map(|it| it.running.len()).sum();
        self.most_running = self.most_running.max(running);
        Ok(())
    }

    fn burst(&mut self, index: usize) -> usize {
        (0..1000).filter(|_| self.ask(index).is_ok()).count()
    }

    /// Sends each gateway about so many requests a second. Returns how many were admitted and refused.
    fn run(&mut self, seconds: u64, rates: &[f64]) -> (u32, u32) {
        let (mut random, mut admitted, mut refused) = (fastrand::Rng::with_seed(self.millis), 0, 0);
        for _ in 0..seconds * 1000 / STEP_MILLIS {
            self.millis += STEP_MILLIS;
            for index in 0..self.gateways.len() {
                let gateway = &mut self.gateways[index];
                for _ in gateway.running.extract_if(.., |end| *end <= self.millis) {
                    (gateway.limiter).leave(self.millis * MILLISECOND, self.tokens.1);
                }
                let is_due = (self.millis + 70 * index as u64).is_multiple_of(EXCHANGE_MILLIS);
                if is_due && !self.is_database_down {
                    self.exchange(index);
                }
                if random.f64() * 1000.0 < rates.get(index).unwrap_or(&0.0) * STEP_MILLIS as f64 {
                    match self.ask(index) {
                        Ok(()) => admitted += 1,
                        Err(_) => refused += 1,
                    }
                }
            }
        }
        (admitted, refused)
    }
}

/// Loads of 90 requests a second. In the second half of a run, each is turned round.
const LOADS: [[f64; 3]; 4] = [
    [30.0, 30.0, 30.0],
    [90.0, 0.0, 0.0],
    [80.0, 9.0, 1.0],
    [45.0, 45.0, 0.0],
];

fn admitted_in_four_minutes(mut cluster: Cluster, load: [f64; 3]) -> (u32, Cluster) {
    let first = cluster.run(120, &load).0;
    let second = cluster.run(120, &[load[2], load[1], load[0]]).0;
    (first + second, cluster)
}

#[track_caller]
fn assert_near(found: u32, expected: u32, case: impl std::fmt::Debug) {
    let is_near = found.abs_diff(expected) <= (expected / 10).max(1);
    assert!(is_near, "{found} for {expected}: {case:?}");
}

#[test]
fn parts_use_a_limit_up_and_never_pass_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for turn in 0..5000 {
        let limit = [random.u32(1..20), random.u32(1..)][turn as usize % 2];
        let wants = Vec::from_iter((0..random.usize(1..6)).map(|index| Want {
            demand: random.u32(..=limit) >> random.u32(..4),
            is_serving: index == 0 || random.bool(),
        }));
        let parts = Vec::from_iter((0..wants.len()).map(|it| part_of(limit, &wants, it, turn)));
        let total: u64 = parts.iter().map(|&it| u64::from(it)).sum();
        let demand: u64 = wants.iter().map(|it| u64::from(it.demand)).sum();
        assert!(total == u64::from(limit) || demand == 0 && total < u64::from(limit));
        let is_met = parts
            .iter()
            .zip(&wants)
            .all(|(&it, want)| it >= want.demand);
        assert_eq!(is_met, demand <= limit.into(), "{limit} {wants:?}");
    }
}

#[test]
fn gateways_take_turns_at_a_single_slot() {
    let wants = [1, 500, 1].map(|demand| Want {
        demand,
        is_serving: true,
    });
    for (own, first) in (0..3).flat_map(|own| (0..100).map(move |first| (own, first))) {
        assert!((first..first + 5).any(|turn| part_of(1, &wants, own, turn) == 1));
    }
}

#[test]
fn three_gateways_admit_what_one_would() {
    let limits = [[10, 0, 0], [600, 0, 0], [0, 90_000, 0], [0, 0, 20]];
    for (limits, load) in limits
        .into_iter()
        .flat_map(|it| LOADS.map(|load| (it, load)))
    {
        let [mut one, mut three] = [1, 3].map(|count| Cluster::new(count, limits));
        (one.tokens, three.tokens) = ((100, 200), (100, 200));
        let expected = one.run(240, &[90.0]).0;
        let (admitted, three) = admitted_in_four_minutes(three, load);
        assert_near(admitted, expected, (limits, load));
        assert!(limits[2] == 0 || three.most_running <= 22, "{load:?}");
    }
}

#[test]
fn a_load_at_half_the_limits_is_never_refused() {
    for load in LOADS {
        let mut cluster = Cluster::new(3, [10_800, 0, 180]);
        cluster.run(2, &load.map(|it| it / 2.0));
        assert_eq!(cluster.run(120, &load).1, 0, "{load:?}");
    }
}

#[test]
fn a_burst_at_every_gateway_gets_one_allowance() {
    for limits in [[10, 0, 0], [0, 0, 10]] {
        let mut cluster = Cluster::new(3, limits);
        assert_eq!((0..3).map(|it| cluster.burst(it)).sum::<usize>(), 10);
    }
}

#[test]
fn one_request_at_a_time_is_served_by_any_gateway() {
    let mut cluster = Cluster::new(3, [0, 0, 1]);
    for index in 0..30 {
        assert_eq!(cluster.ask(index % 3), Ok(()));
        cluster.run(1, &[]);
    }
}

#[test]
fn a_prompt_above_an_even_part_passes_when_it_is_retried() {
    let mut cluster = Cluster::new(3, [0, 1000, 0]);
    cluster.tokens = (900, 0);
    let wait = cluster.ask(1).unwrap_err().retry_after_secs().unwrap();
    assert_eq!(wait, 2);
    cluster.run(wait, &[]);
    assert_eq!(cluster.ask(1), Ok(()));
    cluster.run(1, &[]);
    let wait = cluster.ask(0).unwrap_err().retry_after_secs().unwrap();
    assert!((45..=49).contains(&wait), "{wait}");
}

#[test]
fn an_upgrade_brings_no_new_allowance() {
    let mut cluster = Cluster::new(1, [10, 0, 0]);
    assert!((0..8).all(|_| cluster.ask(0).is_ok()));
    cluster.join();
    cluster.gateways[0].claimant.stop_serving();
    cluster.run(1, &[]);
    assert_eq!(cluster.burst(1), 2);
    cluster.table.remove(&cluster.gateways.remove(0).node);
    cluster.run(1, &[]);
    assert_eq!(cluster.burst(0), 0);
    cluster.run(61, &[]);
    assert_eq!(cluster.burst(0), 10);
}

#[test]
fn shares_outlast_the_database() {
    let (mut cluster, load) = (Cluster::new(3, [600, 0, 0]), LOADS[2]);
    cluster.run(60, &load);
    cluster.is_database_down = true;
    assert_near(cluster.run(300, &load).0, 3000, load);
}

#[test]
fn unused_limits_are_not_written_down() {
    let cluster = Cluster::new(3, [100, 100_000, 50]);
    for claims in cluster.table.values() {
        let json = serde_json::to_value(claims).unwrap();
        assert_eq!(json["limits"], serde_json::json!({}));
    }
}
