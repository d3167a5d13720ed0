//! One gateway's side of the exchange in which gateways divide their limits.
//!
//! Gateways take turns. Each reads the others' claims, and claims its due as far as they have left
//! it free. A share is lowered before its claim is written and raised after, so the shares never
//! add up to more than the limit, even when a write is lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::division::{Want, part_of};
use super::limit::{LimitId, LimitSource, Share, SharedLimit};
use crate::store::NodeId;

/// A peak of demand counts for this long, so that a refused request finds room when it is retried.
const DEMAND_MEMORY_NANOS: u64 = 5_000_000_000;
/// What is too little to divide goes to one gateway for this long, and then to another.
const TURN_MILLIS: u64 = 4_000;

/// What one gateway tells the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    /// How many gateways it knows to be serving.
    serving: u32,
    is_serving: bool,
    /// A limit is left out while the gateway has no use for it and holds just an even part.
    limits: BTreeMap<LimitId, Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Claim {
    /// Its ceiling, or its use if that is more.
    held: u32,
    used: u32,
    demand: u32,
}

impl Claims {
    fn on(&self, id: LimitId, limit: u32) -> Claim {
        let unused = || self.unused(limit);
        self.limits.get(&id).copied().unwrap_or_else(unused)
    }

    fn unused(&self, limit: u32) -> Claim {
        Claim {
            held: u32::from(self.is_serving) * (limit / self.serving.max(1)),
            used: 0,
            demand: 0,
        }
    }
}

pub struct Claimant {
    node: NodeId,
    own: Claims,
    others: BTreeMap<NodeId, Claims>,
    states: BTreeMap<LimitId, LimitState>,
    /// The shares that wait for their claim to be written.
    raised: BTreeMap<LimitId, Share>,
}

#[derive(Default)]
struct LimitState {
    ceiling: u32,
    demand: u32,
    demand_at: u64,
}

impl Claimant {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            own: Claims {
                serving: 1,
                is_serving: true,
                limits: BTreeMap::new(),
            },
            others: BTreeMap::new(),
            states: BTreeMap::new(),
            raised: BTreeMap::new(),
        }
    }

    /// From now on the gateway claims only what its remaining requests need.
    pub fn stop_serving(&mut self) {
        self.own.is_serving = false;
    }

    /// Whether any gateway has a use for a limit that is divided.
    pub fn has_demand(&self) -> bool {
        let all = self.others.values().chain([&self.own]);
        all.flat_map(|it| it.limits.values())
            .any(|it| it.demand > 0)
    }

    /// Whether another gateway has yet to notice this one, and to leave it a share.
    pub fn is_overlooked(&self) -> bool {
        let overlooks = |it: &Claims| it.is_serving && it.serving < self.own.serving;
        !self.states.is_empty() && self.others.values().any(overlooks)
    }

    /// Returns the claims to write. [`Self::apply`] follows once they are committed.
    pub fn plan(
        &mut self,
        now: u64,
        unix_millis: u64,
        others: BTreeMap<NodeId, Claims>,
        sources: &[&dyn LimitSource],
    ) -> &Claims {
        let mut gone = std::mem::replace(&mut self.others, others);
        let was_alone = gone.is_empty();
        gone.retain(|node, _| !self.others.contains_key(node));
        let serving = self.others.values().filter(|it| it.is_serving).count() as u32;
        self.own.serving = serving + u32::from(self.own.is_serving);
        self.own.limits.clear();
        self.raised.clear();
        if was_alone && self.others.is_empty() {
            return &self.own;
        }
        let (mut states, turn) = (std::mem::take(&mut self.states), unix_millis / TURN_MILLIS);
        for source in sources {
            source.count_gateways(self.others.len() as u32 + 1, self.own.serving);
            source.for_each_limit(&mut |id, limit| {
                let whole = limit.limit();
                let left_behind = sum(gone.values().map(|it| it.on(id, whole).used));
                if self.own.is_serving {
                    limit.inherit(now, left_behind.div_ceil(self.own.serving));
                }
                if whole == 0 || self.others.is_empty() {
                    return limit.set_share(now, None);
                }
                let state = states.remove(&id).unwrap_or_default();
                self.claim(now, turn as u32, id, limit, state);
            });
        }
        &self.own
    }

    pub fn apply(&mut self, now: u64, sources: &[&dyn LimitSource]) {
        for source in sources {
            if self.raised.is_empty() {
                return;
            }
            source.for_each_limit(&mut |id, limit| {
                if let Some(share) = self.raised.remove(&id) {
                    limit.set_share(now, Some(share));
                    self.states.entry(id).or_default().ceiling = share.ceiling;
                }
            });
        }
    }

    fn claim(
        &mut self,
        now: u64,
        turn: u32,
        id: LimitId,
        limit: &dyn SharedLimit,
        mut state: LimitState,
    ) {
        let (whole, usage, is_serving) =
            (limit.limit(), limit.take_usage(now), self.own.is_serving);
        let demand = usage.used.saturating_add(usage.unmet);
        if demand >= state.demand || now >= state.demand_at + DEMAND_MEMORY_NANOS || !is_serving {
            (state.demand, state.demand_at) = (demand, now);
        }
        let demand = state.demand;

        let others = || self.others.values().map(|it| it.on(id, whole));
        let mut wants = Vec::from_iter(self.others.values().map(|it| Want {
            demand: it.on(id, whole).demand,
            is_serving: it.is_serving,
        }));
        let place = self.others.range(..self.node).count();
        wants.insert(place, Want { demand, is_serving });
        let held_elsewhere = sum(others().map(|it| it.held));
        let ceiling = part_of(whole, &wants, place, turn).min(whole.saturating_sub(held_elsewhere));
        let held = ceiling.max(usage.used);
        // Output can overdraw a limit on tokens, which must not make them come back faster.
        let all_held = u64::from(whole).max(u64::from(held) + u64::from(held_elsewhere));
        let share = Share {
            ceiling,
            refill: (u64::from(whole) * u64::from(held)).div_ceil(all_held) as u32,
            elsewhere: sum(others().map(|it| it.used)),
        };

        if ceiling > state.ceiling {
            self.raised.insert(id, share);
        } else {
            limit.set_share(now, Some(share));
            state.ceiling = ceiling;
        }
        self.states.insert(id, state);
        let used = usage.used;
        let claim = Claim { held, used, demand };
        if claim != self.own.unused(whole) {
            self.own.limits.insert(id, claim);
        }
    }
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}
