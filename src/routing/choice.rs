//! Weighs a model's routes for one attempt.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::CacheEstimate;
use super::index::PrefixMatch;
use super::placement::{Ask, Claim};
use super::predictor::{Job, Prediction};
use super::route::{Micros, Route, RouteId, SampleState, Snapshot, Tag};
use crate::canonical::{Demand, Money, Purpose, Tokens};

/// Routes within this ratio and margin of the best are near-equal.
const NEAR_RATIO: f32 = 1.1;
const NEAR_SECONDS: f32 = 0.02;
/// What a failed attempt is taken to cost, beyond its own time.
const ERROR_SECONDS: f32 = 0.5;
/// New text in a crowded cache pushes out prompts that must then be read again, turn after turn.
/// The allowance for that is bounded, so that the longest prompts still get the fastest routes.
const EVICTION_FACTOR: f32 = 15.0;
const EVICTION_SECONDS_MAX: f32 = 4.0;
/// The hit rates from which the prediction, and the window, count on a cache hit.
const HIT_LIKELY: f32 = 0.5;
const HIT_SURE: f32 = 0.9;
/// The length of answer by which routes' costs are compared.
const TYPICAL_COMPLETION_TOKENS: u32 = 256;
/// A request that gives up more cached tokens than this is a costly way to measure a route.
const MEASURING_TOKENS_MAX: u32 = 256;
/// So is one whose prefill takes this much longer. It also bounds how much later a hedge comes.
const MEASURING_SECONDS_MAX: f32 = 0.5;
/// One pick in so many measures a stale route, or measures any in a costly way.
const STALE_PICKS: u32 = 16;
const COSTLY_PICKS: u32 = 64;

/// A route is used only if there is none of a better standing, or those are away for long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Good,
    FailedThisRequest,
    Shunned,
}

/// A route that has room for the attempt. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub route: RouteId,
    pub limit: Option<u32>,
    pub salted: bool,
    pub warmth: PrefixMatch,
    pub prospect: CacheEstimate,
    pub job: Job,
    pub prediction: Prediction,
    pub window: f32,
    pub stall_window: f32,
    /// The prediction, plus allowances for errors, signs of a hang and what it would evict.
    expected: f32,
    standing: Standing,
    overflow: bool,
    saturated: bool,
    in_flight: u32,
    cost: Money,
    acquaintance: SampleState,
}

pub(super) enum Choice {
    Take(Candidate),
    /// The routes worth waiting for: those that are full, and the first end of a cooling.
    Wait {
        full: Vec<Tag>,
        cooled: Option<Micros>,
    },
    Nowhere,
}

pub(super) struct Chooser<'a> {
    pub now: Micros,
    pub claim: &'a Claim,
    pub ask: &'a Ask<'a>,
    /// A route on which the request already holds a slot.
    pub granted: Option<Tag>,
    /// A route that is cooling past this is not worth waiting for.
    pub deadline: Micros,
}

impl Chooser<'_> {
    pub fn choose(&self) -> Choice {
        let (mut open, mut full, mut cooling) = (Vec::new(), Vec::new(), Vec::new());
        let Claim { pool, prefix, .. } = self.claim;
        let index = &pool.model.commons.index;
        let warm = index.look_up(self.now, prefix, self.claim.demand.prompt_tokens);
        let demand = self.demand();
        for (id, route) in pool.routes.iter().enumerate() {
            let snapshot = route.snapshot.load();
            let spec = &snapshot.spec;
            if snapshot.closed || !spec.capability.meets(&demand) || self.ask.barred.contains(&id) {
                continue;
            }
            let standing = self.standing(id, route, &snapshot);
            let own_slot = u32::from(self.granted == Some(route.tag));
            let in_flight = route.in_flight().saturating_sub(own_slot);
            if let Some(until) = route.cooling_until(self.now) {
                cooling.push((standing, until));
            } else if own_slot == 0 && spec.max_concurrent.is_some_and(|max| in_flight >= max) {
                full.push((standing, route.tag));
            } else {
                let warmth = warm.iter().find(|warmth| warmth.route == route.tag);
                let warmth = warmth.copied().unwrap_or_default();
                open.push(self.weigh(id, &snapshot, standing, in_flight, warmth, &demand));
            }
        }

        let soon = cooling.iter().filter(|&&(_, until)| until <= self.deadline);
        let standings = (open.iter().map(|candidate| candidate.standing))
            .chain(full.iter().map(|&(standing, _)| standing))
            .chain(soon.map(|&(standing, _)| standing));
        let best = standings.min().unwrap_or(Standing::Shunned);
        // While an attempt is live, a last resort is neither used nor waited for.
        let needless = self.ask.racing && best == Standing::Shunned;
        if needless || (open.is_empty() && full.is_empty() && cooling.is_empty()) {
            return Choice::Nowhere;
        }
        open.retain(|it| it.standing == best);
        if let Some(candidate) = self.best_of(open) {
            return Choice::Take(candidate);
        }
        full.retain(|&(standing, _)| standing == best);
        Choice::Wait {
            full: full.into_iter().map(|(_, tag)| tag).collect(),
            cooled: cooling.into_iter().map(|(_, until)| until).min(),
        }
    }

    fn demand(&self) -> Demand {
        let demand = self.claim.demand;
        let tokens = demand.prompt_tokens.saturating_add(self.ask.extra_tokens);
        let writer = self.ask.writer.map(|it| self.claim.pool.capability(it));
        let proven = writer.filter(|writer| !writer.truncates);
        Demand {
            abilities: demand.abilities | self.ask.needs,
            prompt_tokens: proven
                .map_or(tokens, |it| tokens.min(it.context_length.saturating_sub(1))),
            ..demand
        }
    }

    fn standing(&self, id: RouteId, route: &Route, snapshot: &Snapshot) -> Standing {
        let workspace = self.claim.workspace;
        if snapshot.shunned_by.contains(workspace) || route.strikes.shunned_by().contains(workspace)
        {
            Standing::Shunned
        } else if self.ask.failed.contains(&id) {
            Standing::FailedThisRequest
        } else {
            Standing::Good
        }
    }

    fn weigh(
        &self,
        id: RouteId,
        snapshot: &Snapshot,
        standing: Standing,
        in_flight: u32,
        warmth: PrefixMatch,
        demand: &Demand,
    ) -> Candidate {
        let route = &self.claim.pool.routes[id];
        let Snapshot { spec, forecast, .. } = snapshot;
        let prompt = demand.prompt_tokens;
        let backlog = route.backlog.left(self.now);
        let ahead = backlog.unwrap_or(0.0);
        let job = Job::new(prompt, ahead.max(0.0), in_flight, &snapshot.pressure);
        let cache = &snapshot.cache;
        let prospect = cache.prospect(
            &warmth,
            route.tokens_sent(),
            self.claim.demand.prompt_tokens,
        );
        let mean_job = job.with_cached(prospect.tokens * prospect.hit_rate);
        let likely_job = job.with_cached(prospect.tokens_at(HIT_LIKELY));
        let cautious_job = job.with_cached(prospect.tokens_at(HIT_SURE));
        let mean = forecast.predict(&mean_job);

        let overdue = (-ahead - mean.first_token).max(0.0);
        let eviction = EVICTION_FACTOR * cache.crowding * mean.prefill;
        let mut expected = mean.first_token
            + overdue.max(route.doubt(self.now))
            + eviction.min(EVICTION_SECONDS_MAX);
        if snapshot.errors_of.contains(self.claim.workspace) {
            expected += snapshot.error_rate * (expected + ERROR_SECONDS);
        }
        let tokens = Tokens {
            prompt,
            cached: mean_job.cached_tokens as u32,
            completion: TYPICAL_COMPLETION_TOKENS,
            reasoning: 0,
        };
        Candidate {
            route: id,
            limit: spec.max_concurrent,
            salted: spec.salted,
            warmth,
            prospect,
            job: likely_job,
            prediction: Prediction {
                first_token: forecast.predict(&likely_job).first_token,
                ..mean
            },
            window: forecast.window(forecast.predict(&cautious_job).first_token + overdue),
            stall_window: forecast.stall_window(),
            expected,
            standing,
            overflow: spec.overflow,
            saturated: snapshot.pressure.is_saturated(in_flight),
            in_flight,
            cost: spec.cost.map_or(Money::ZERO, |cost| cost.cost(&tokens)),
            // An attempt on its way will measure the route.
            acquaintance: backlog.map_or(snapshot.acquaintance, |_| SampleState::Current),
        }
    }

    fn best_of(&self, mut open: Vec<Candidate>) -> Option<Candidate> {
        let granted = |it: &&Candidate| Some(self.claim.pool.routes[it.route].tag) == self.granted;
        if let Some(candidate) = open.iter().find(granted) {
            return Some(*candidate);
        }
        if open.iter().any(|it| !it.overflow && !it.saturated) {
            open.retain(|it| !it.overflow);
        }
        let lowest = open.iter().map(|it| it.expected).reduce(f32::min)?;
        let near = |it: &&Candidate| it.expected <= lowest * NEAR_RATIO + NEAR_SECONDS;
        let best = open.iter().filter(near).min_by_key(|it| {
            let warmth = Reverse((it.warmth.keyed, it.warmth.bytes));
            // The bits of positive floats sort as the floats do.
            let expected = it.expected.to_bits();
            (it.overflow, it.cost, warmth, it.in_flight, expected)
        })?;
        Some(self.to_measure(&open, best).unwrap_or(*best))
    }

    /// A route that should get this request, though another is predicted to be faster.
    fn to_measure(&self, open: &[Candidate], best: &Candidate) -> Option<Candidate> {
        if self.ask.purpose != Purpose::First || best.acquaintance == SampleState::New {
            return None;
        }
        let unknown = open.iter().filter(|it| {
            it.acquaintance != SampleState::Current && !it.overflow && it.job.has_no_queue()
        });
        let pupil = unknown.min_by_key(|it| (it.acquaintance, it.route == best.route))?;
        let forgone = best.warmth.tokens.saturating_sub(pupil.warmth.tokens);
        let slower = pupil.prediction.prefill - best.prediction.prefill;
        let costly =
            forgone > MEASURING_TOKENS_MAX || best.warmth.keyed || slower > MEASURING_SECONDS_MAX;
        let picks = match pupil.acquaintance {
            _ if costly => COSTLY_PICKS,
            SampleState::New => 1,
            _ => STALE_PICKS,
        };
        let passed_over = &self.claim.pool.model.passed_over;
        if passed_over.fetch_add(1, Relaxed) + 1 < picks {
            return None;
        }
        passed_over.store(0, Relaxed);
        Some(Candidate {
            window: pupil.window.min(best.window + MEASURING_SECONDS_MAX),
            ..*pupil
        })
    }
}
