//! Weighs a model's routes for one attempt.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::account::{PickReason, SeenBytes};
use super::cache::CacheEstimate;
use super::capacity::Asker;
use super::counters::{SampleState, Snapshot};
use super::eviction::{CacheSpace, EvictionCost};
use super::home::Home;
use super::id::RouteId;
use super::index::PrefixMatch;
use super::pace::{Pace, TYPICAL_COMPLETION_TOKENS};
use super::predictor::{Prediction, Workload};
use super::request::{PickOptions, Reach, RoutedRequest};
use super::route::{Routable, RouteCore};
use super::time::Micros;
use crate::canonical::{Demand, Money, Purpose, Tokens};

/// Routes within this ratio and margin of the best are near-equal.
const NEAR_RATIO: f32 = 1.1;
const NEAR_SECONDS: f32 = 0.02;
/// What a failed attempt is taken to cost, beyond its own time.
const ERROR_SECONDS: f32 = 0.5;
/// In a cluster, text that is sent away from its conversation's home is read again in the next turn.
/// This many times the prefill is added for that, up to a bound.
const AWAY_FACTOR: f32 = 20.0;
const AWAY_SECONDS_MAX: f32 = 100.0;
/// An attempt at home gets a longer window, since the prefill that other gateways have sent there is
/// not in its prediction.
const HOME_WINDOW_FACTOR: f32 = 2.0;
/// The prediction counts on a cache hit from this hit rate up.
const HIT_LIKELY: f32 = 0.5;
/// The hedge window counts on a cache hit only from this hit rate up.
const HIT_SURE: f32 = 0.9;
/// Measuring a route is costly if the request gives up more cached tokens than this.
const MEASURING_TOKENS_MAX: u32 = 256;
/// Measuring a route is costly if its prefill takes this much longer than the best route's. A
/// measuring attempt is also hedged at most this much later than one on the best route would be.
const MEASURING_SECONDS_MAX: f32 = 0.5;
/// One pick in this many measures a route whose samples are stale.
const STALE_PICKS: u32 = 16;
/// One pick in this many measures a route although that is costly.
const COSTLY_PICKS: u32 = 64;

/// A route is used only if every route of an earlier tier is missing, or cooling for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Good,
    /// The route may hold another model, which verification has yet to rule out.
    Unchecked,
    /// Errors have taken the route out, for this workspace or for all, or its engine is draining.
    LastResort,
}

/// How an attempt would fare on a route that has room for it. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    route: RouteId,
    pub matched: PrefixMatch,
    pub cache_estimate: CacheEstimate,
    pub workload: Workload,
    pub prediction: Prediction,
    pub window: f32,
    pub stall_window: f32,
    pace: Pace,
    space: CacheSpace,
    /// The prediction, plus allowances for errors, signs of a hang, what it would evict and slow output.
    expected: f32,
    tier: Tier,
    is_home: bool,
    overflow: bool,
    saturated: bool,
    in_flight: u32,
    cost: Money,
    sample_state: SampleState,
    is_measuring: bool,
    /// The longest start of the prompt that any route has seen, in bytes.
    longest_match: usize,
}

impl Candidate {
    pub fn reason(&self) -> PickReason {
        match self.tier {
            Tier::Unchecked | Tier::LastResort => PickReason::LastResort,
            Tier::Good if self.overflow => PickReason::Overflow,
            Tier::Good if self.is_measuring => PickReason::Measuring,
            Tier::Good if self.is_home || self.matched.keyed || self.matched.bytes > 0 => {
                PickReason::Affinity
            }
            Tier::Good => PickReason::Fastest,
        }
    }

    pub fn seen(&self) -> SeenBytes {
        SeenBytes {
            by_route: self.matched.bytes,
            by_any_route: self.longest_match,
        }
    }
}

pub(super) enum Decision<'r, R> {
    Take(&'r Arc<R>, Candidate),
    Wait {
        /// The full routes that are worth waiting for.
        full: Vec<RouteId>,
        /// When the first of the cooling routes can be used again.
        cooled: Option<Micros>,
    },
    /// The model has no open route, but one may come.
    Vacant,
    NoRoute,
}

pub(super) struct Chooser<'a> {
    pub now: Micros,
    pub request: &'a RoutedRequest,
    pub options: &'a PickOptions<'a>,
    /// A route on which the request already holds a slot.
    pub granted: Option<RouteId>,
    /// A route that is cooling past this is not worth waiting for.
    pub deadline: Micros,
}

impl Chooser<'_> {
    pub fn choose<'r, R: Routable>(&self, routes: &'r [Arc<R>]) -> Decision<'r, R> {
        let (mut open, mut full, mut cooling) = (Vec::new(), Vec::new(), Vec::new());
        let RoutedRequest { model, prefix, .. } = self.request;
        let index = &model.router.index;
        let matches = index.look_up(self.now, prefix, self.request.demand.prompt_tokens);
        let demand = self.demand();
        let home = self.home(routes, &demand, &matches);
        for route in routes {
            let (id, core @ RouteCore { counters, .. }) = (route.id(), route.core());
            if !self.may_use(core, &demand) {
                continue;
            }
            let snapshot = counters.snapshot.load();
            let tier = self.tier(core, &snapshot);
            let own_slot = u32::from(self.granted == Some(id));
            let in_flight = counters.in_flight().saturating_sub(own_slot);
            let asker = Asker::Workspace(self.request.workspace);
            let allowance = counters.allowance(self.now, asker, core.room());
            if let Some(until) = allowance.paused_until {
                cooling.push((tier, until));
            } else if own_slot == 0 && allowance.limit.is_some_and(|max| in_flight >= max) {
                full.push((tier, id));
            } else {
                let matched = matches.iter().find(|matched| matched.route == id);
                let matched = matched.copied().unwrap_or_default();
                let candidate =
                    self.weigh(core, &snapshot, tier, in_flight, (matched, home), &demand);
                open.push((route, candidate));
            }
        }

        let soon = cooling.iter().filter(|&&(_, until)| until <= self.deadline);
        let tiers = (open.iter().map(|(_, candidate)| candidate.tier))
            .chain(full.iter().map(|&(tier, _)| tier))
            .chain(soon.map(|&(tier, _)| tier));
        let Some(best) = tiers.min().or(cooling.iter().map(|&(tier, _)| tier).min()) else {
            return self.without_a_route(routes);
        };
        // While an attempt is live, a doubtful route is neither used nor waited for.
        if best >= Tier::Unchecked && (self.options.racing || self.options.reach != Reach::Any) {
            return Decision::NoRoute;
        }
        open.retain(|(_, it)| it.tier == best);
        if let Some((route, mut candidate)) = self.best_of(open) {
            candidate.longest_match = matches.iter().map(|it| it.bytes).max().unwrap_or(0);
            return Decision::Take(route, candidate);
        }
        full.retain(|&(tier, _)| tier == best);
        Decision::Wait {
            full: full.into_iter().map(|(_, id)| id).collect(),
            cooled: cooling.into_iter().map(|(_, until)| until).min(),
        }
    }

    fn may_use(&self, core: &RouteCore, demand: &Demand) -> bool {
        let is_barred = self.options.barred.contains(&core.id());
        !is_barred && !core.spec.is_closed() && core.spec.capability.meets(demand)
    }

    /// A lone gateway has no use for a home, since its index knows where each prompt went. Nor has
    /// a later attempt, which leaves the home for a reason.
    fn home<R: Routable>(
        &self,
        routes: &[Arc<R>],
        demand: &Demand,
        matches: &[PrefixMatch],
    ) -> Option<Home> {
        let RoutedRequest { model, prefix, .. } = self.request;
        if !model.router.gateways.are_several() || self.options.purpose != Purpose::First {
            return None;
        }
        let is_good = |core: &&RouteCore| {
            self.may_use(core, demand)
                && self.tier(core, &core.counters.snapshot.load()) == Tier::Good
        };
        let good = routes.iter().map(|it| it.core()).filter(is_good);
        Home::among(good, prefix, demand.prompt_tokens, matches)
    }

    /// A request waits while its model has no open route, if one may yet come.
    #[cold]
    fn without_a_route<'r, R: Routable>(&self, routes: &[Arc<R>]) -> Decision<'r, R> {
        let specs = || routes.iter().map(|route| &route.core().spec);
        let may_come = match routes {
            [] => !self.request.model.is_closed.load(Relaxed),
            _ => specs().all(|it| it.is_closed()) && specs().any(|it| it.joining && !it.drained),
        };
        match may_come && !self.options.racing && self.options.reach == Reach::Any {
            true => Decision::Vacant,
            false => Decision::NoRoute,
        }
    }

    fn demand(&self) -> Demand {
        let demand = self.request.demand;
        let tokens = demand
            .prompt_tokens
            .saturating_add(self.options.extra_tokens);
        let proven = self.options.writer.filter(|writer| !writer.truncates);
        Demand {
            abilities: demand.abilities | self.options.needs,
            prompt_tokens: proven
                .map_or(tokens, |it| tokens.min(it.context_length.saturating_sub(1))),
            ..demand
        }
    }

    fn tier(&self, core: &RouteCore, snapshot: &Snapshot) -> Tier {
        let (route, workspace) = (&core.counters, self.request.workspace);
        if route.is_failing(snapshot, workspace) || snapshot.is_draining {
            Tier::LastResort
        } else if core.spec.unchecked {
            Tier::Unchecked
        } else {
            Tier::Good
        }
    }

    fn weigh(
        &self,
        core: &RouteCore,
        snapshot: &Snapshot,
        tier: Tier,
        in_flight: u32,
        (matched, home): (PrefixMatch, Option<Home>),
        demand: &Demand,
    ) -> Candidate {
        let (route, spec, forecast) = (&core.counters, &core.spec, &snapshot.forecast);
        let prompt = demand.prompt_tokens;
        let backlog = route.backlog.left(self.now);
        let ahead = backlog.unwrap_or(0.0);
        let workload = Workload::new(prompt, ahead.max(0.0), in_flight, &snapshot.pressure);
        let cache = &snapshot.cache;
        let own_home = home.filter(|it| it.route == route.id);
        let cache_estimate = cache.estimate(
            &matched,
            own_home.map_or(0, |it| it.presumed_tokens),
            route.tokens_sent(),
            self.request.demand.prompt_tokens,
        );
        let mean_workload = workload.with_cached(cache_estimate.tokens * cache_estimate.hit_rate);
        let likely_workload = workload.with_cached(cache_estimate.tokens_at(HIT_LIKELY));
        let cautious_workload = workload.with_cached(cache_estimate.tokens_at(HIT_SURE));
        let mean = forecast.predict(&mean_workload);

        let overdue = (-ahead - mean.first_token).max(0.0);
        let mut expected = mean.first_token + overdue.max(route.silence_penalty(self.now));
        if home.is_some() && own_home.is_none() {
            expected += (AWAY_FACTOR * mean.prefill).min(AWAY_SECONDS_MAX);
        }
        if snapshot.errors_of.contains(self.request.workspace) {
            expected += snapshot.error_rate * (expected + ERROR_SECONDS);
        }
        let window = forecast.window(forecast.predict(&cautious_workload).first_token + overdue);
        let tokens = Tokens {
            prompt,
            cached: mean_workload.cached_tokens as u32,
            completion: TYPICAL_COMPLETION_TOKENS,
            reasoning: 0,
        };
        Candidate {
            route: route.id,
            matched,
            cache_estimate,
            workload: likely_workload,
            prediction: Prediction {
                first_token: forecast.predict(&likely_workload).first_token,
                ..mean
            },
            window: own_home.map_or(window, |_| HOME_WINDOW_FACTOR * window),
            stall_window: snapshot.pace.stall_window(self.request.workspace),
            pace: snapshot.pace,
            space: CacheSpace {
                crowding: cache.crowding,
                speed: snapshot.prefill_speed,
            },
            expected,
            tier,
            is_home: own_home.is_some(),
            overflow: spec.overflow,
            saturated: snapshot.pressure.is_saturated(in_flight),
            in_flight,
            cost: spec.cost.map_or(Money::ZERO, |cost| cost.cost(&tokens)),
            // An attempt on its way will measure the route.
            sample_state: backlog.map_or(snapshot.sample_state, |_| SampleState::Current),
            is_measuring: false,
            longest_match: 0,
        }
    }

    /// Each candidate comes with its route, which is only passed through.
    fn best_of<T: Copy>(&self, mut open: Vec<(T, Candidate)>) -> Option<(T, Candidate)> {
        if let Some(granted) = open.iter().find(|(_, it)| Some(it.route) == self.granted) {
            return Some(*granted);
        }
        let has_failed = |it: &Candidate| self.options.failed.contains(&it.route);
        if open.iter().any(|(_, it)| !has_failed(it)) {
            open.retain(|(_, it)| !has_failed(it));
        }
        if open.iter().any(|(_, it)| !it.overflow && !it.saturated) {
            open.retain(|(_, it)| !it.overflow);
        }
        let speeds = open.iter().filter_map(|(_, it)| it.pace.token_seconds);
        if let Some(fastest) = speeds.reduce(f32::min) {
            for (_, candidate) in &mut open {
                candidate.expected += candidate.pace.seconds_lost(fastest);
            }
        }
        if let Some(eviction) = EvictionCost::among(open.iter().map(|(_, it)| it.space)) {
            for (_, candidate) in &mut open {
                candidate.expected +=
                    eviction.seconds(candidate.space, candidate.prediction.prefill);
            }
        }
        let lowest = open.iter().map(|(_, it)| it.expected).reduce(f32::min)?;
        let near_max = lowest * NEAR_RATIO + NEAR_SECONDS;
        let near = open.iter().filter(|(_, it)| it.expected <= near_max);
        let best = near.min_by_key(|(_, it)| {
            let matched = Reverse((it.matched.keyed, it.matched.bytes));
            // The bits of positive floats sort as the floats do.
            let expected = it.expected.to_bits();
            (it.overflow, it.cost, matched, it.in_flight, expected)
        })?;
        Some(self.to_measure(&open, &best.1).unwrap_or(*best))
    }

    /// A route that should get this request, though another is predicted to be faster.
    fn to_measure<T: Copy>(
        &self,
        open: &[(T, Candidate)],
        best: &Candidate,
    ) -> Option<(T, Candidate)> {
        if self.options.purpose != Purpose::First || best.sample_state == SampleState::New {
            return None;
        }
        let unknown = open.iter().filter(|(_, it)| {
            it.sample_state != SampleState::Current && !it.overflow && it.workload.has_no_queue()
        });
        let (route, unmeasured) =
            unknown.min_by_key(|(_, it)| (it.sample_state, it.route == best.route))?;
        let kept = match best.is_home {
            true => self.request.demand.prompt_tokens,
            false => best.matched.tokens,
        };
        let forgone = kept.saturating_sub(unmeasured.matched.tokens);
        let slower = unmeasured.prediction.prefill - best.prediction.prefill;
        let costly =
            forgone > MEASURING_TOKENS_MAX || best.matched.keyed || slower > MEASURING_SECONDS_MAX;
        let picks = match unmeasured.sample_state {
            _ if costly => COSTLY_PICKS,
            SampleState::New => 1,
            _ => STALE_PICKS,
        };
        let passed_over = &self.request.model.passed_over;
        if passed_over.fetch_add(1, Relaxed) + 1 < picks {
            return None;
        }
        passed_over.store(0, Relaxed);
        let window = unmeasured.window.min(best.window + MEASURING_SECONDS_MAX);
        Some((
            *route,
            Candidate {
                window,
                is_measuring: true,
                ..*unmeasured
            },
        ))
    }
}
