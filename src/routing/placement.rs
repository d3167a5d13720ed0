//! Picks a route for each attempt of one request, and queues the request when there is no room.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::chooser::{Candidate, Chooser, Decision};
use super::counters::RouteCounters;
use super::dispatch::Dispatch;
use super::hedge_budget::HedgePool;
use super::id::RouteId;
use super::index::PrefixMatch;
use super::queue::{Urgency, WaitEnd, WaiterId};
use super::request::{PickOptions, Reach, RoutedRequest};
use super::route::{CurrentRoutes, Routable};
use super::time::{Micros, micros, seconds};
use super::trial::TrialResult;
use crate::canonical::{Abilities, Demand, Fault, Purpose};
use crate::memory::prefetch;

/// A resume waits this much longer than a new request for a full route, whose attempts will end.
pub(super) const RESUME_WAIT_MAX: Duration = Duration::from_secs(600);
/// A waiter looks again this often, since a route may have been readmitted.
const QUEUE_RECHECK: Duration = Duration::from_millis(250);
/// A hedge starts no sooner than this share of its own predicted time after the attempt before it.
const HEDGE_DELAY_SHARE: f32 = 0.75;
const RACE_RECHECK: Duration = Duration::from_millis(50);

pub enum Pick<R: Routable> {
    Go(Dispatch<R>),
    /// The routes are full, cooling or yet to come, or the hedge budget is spent. Pick again at this time, or
    /// when woken.
    Wait {
        until: Instant,
    },
    /// The queue is full, or the wait would pass its bound, or the pick was not to wait.
    Overloaded,
    /// No route can take this attempt.
    NoRoute,
}

pub struct Placement<R: Routable> {
    routes: Arc<CurrentRoutes<R>>,
    request: Arc<RoutedRequest>,
    last_pick: Micros,
    last_dispatch: Option<Micros>,
    waiter: Option<WaiterId>,
    /// The route on which the queue has handed this request a slot.
    granted: Option<Arc<RouteCounters>>,
    /// When the wait for room must end. An engine that turns out to be full does not reset it.
    deadline: Option<Micros>,
    is_displaced: bool,
    seen: SmallVec<[SeenPrompt; 1]>,
}

/// What a route had seen of the prompt when it was last picked.
struct SeenPrompt {
    route: RouteId,
    salted: bool,
    matched: PrefixMatch,
}

impl<R: Routable> Placement<R> {
    pub(super) fn new(routes: Arc<CurrentRoutes<R>>, request: RoutedRequest) -> Self {
        Self {
            routes,
            request: Arc::new(request),
            last_pick: 0,
            last_dispatch: None,
            waiter: None,
            granted: None,
            deadline: None,
            is_displaced: false,
            seen: SmallVec::new(),
        }
    }

    /// A refusal keeps the request's place in the queue, since a pick with wider options may
    /// follow.
    pub fn pick(&mut self, now: Instant, options: &PickOptions, waker: &Waker) -> Pick<R> {
        self.last_pick = self.request.epoch().micros(now);
        let pick = match options.racing {
            true => self.pick_rival(now, options),
            false => self.pick_or_queue(now, options, waker),
        };
        match pick {
            Pick::Go(_) => self.leave_queue(),
            Pick::Wait { .. } => self.release_granted_slot(),
            Pick::Overloaded | Pick::NoRoute => {}
        }
        pick
    }

    /// Says that an engine had room for the request, so that a later wait starts afresh.
    pub fn end_wait(&mut self) {
        (self.deadline, self.is_displaced) = (None, false);
    }

    /// Counts a refusal or an empty reply against its route, now that it is known to be the route's.
    pub fn blame(&self, route: &R, fault: Fault) {
        self.request.blame(&route.core().counters, fault);
    }

    pub fn trial_result(&self, route: &R, since: Instant) -> TrialResult {
        let (core, since) = (route.core(), self.request.epoch().micros(since));
        match core.spec.takes_trials() {
            true => core.counters.trials.result_since(since),
            false => TrialResult::Unavailable,
        }
    }

    /// Whether a route that is open could take the request, with these further abilities.
    pub fn has_route_with(&self, needs: Abilities) -> bool {
        (self.routes.load().iter()).any(|route| self.could_take(route, needs))
    }

    /// How many routes in good standing could give a second opinion on this one's outcome.
    pub fn witnesses_beside(&self, route: RouteId, needs: Abilities) -> usize {
        let is_witness = |other: &&Arc<R>| {
            other.id() != route
                && self.could_take(other, needs)
                && other.core().is_trusted_by(self.request.workspace)
        };
        self.routes.load().iter().filter(is_witness).count()
    }

    fn could_take(&self, route: &R, needs: Abilities) -> bool {
        let spec = &route.core().spec;
        let lacks = spec.capability.lacks(&self.request.demand);
        !spec.is_closed() && lacks.is_empty() && spec.capability.abilities.contains(needs)
    }

    pub fn prefetch(&self) {
        prefetch(&self.request.model);
    }

    pub fn demand(&self) -> Demand {
        self.request.demand
    }

    /// Whether any request is waiting for a route of this model. It takes no lock.
    pub fn has_waiters(&self) -> bool {
        self.request.model.queue.len() > 0
    }

    /// The cached tokens that this workspace's own earlier prompts explain on this route.
    pub fn own_cached_tokens(&self, route: RouteId, prompt_tokens: u32) -> u32 {
        let Some(SeenPrompt { matched, .. }) = self.seen_by(route) else {
            return 0;
        };
        let within = (self.request.prefix).tokens_surely_within(matched.bytes, prompt_tokens);
        within.max(matched.counted_tokens)
    }

    /// The most cached tokens that this workspace may be told of on this route.
    ///
    /// Where workspaces share a cache, a higher figure would confirm a guess at another's prompt.
    pub fn explained_cached_tokens(&self, route: RouteId, prompt_tokens: u32) -> u32 {
        match self.seen_by(route) {
            Some(seen) if !seen.salted => self.own_cached_tokens(route, prompt_tokens),
            _ => u32::MAX,
        }
    }

    fn seen_by(&self, route: RouteId) -> Option<&SeenPrompt> {
        self.seen.iter().find(|seen| seen.route == route)
    }

    fn pick_rival(&mut self, now: Instant, options: &PickOptions) -> Pick<R> {
        let (at, workspace) = (self.last_pick, self.request.workspace);
        let (routes, budget) = (self.routes.load(), &self.request.model.hedge_budget);
        match self.chooser(at, options).choose(&routes) {
            Decision::NoRoute | Decision::Vacant => return Pick::NoRoute,
            Decision::Take(_, candidate) if self.is_too_early(at, options, &candidate) => {}
            Decision::Take(route, candidate) => {
                if let Some(pool) = budget.begin_race(at, workspace) {
                    if route.core().take_slot(at, workspace) {
                        return self.dispatch(now, options, route, &candidate, Some(pool));
                    }
                    budget.end_race(pool, workspace);
                }
            }
            Decision::Wait { .. } => {}
        }
        let until = now + RACE_RECHECK;
        Pick::Wait { until }
    }

    /// A slow hedge would most likely lose to an attempt that is only a little late.
    fn is_too_early(&self, now: Micros, options: &PickOptions, hedge: &Candidate) -> bool {
        let waited = self.last_dispatch.map(|at| seconds(now.saturating_sub(at)));
        let delay = hedge.prediction.first_token * HEDGE_DELAY_SHARE;
        options.purpose == Purpose::Hedge && waited.is_some_and(|waited| waited < delay)
    }

    fn pick_or_queue(&mut self, now: Instant, options: &PickOptions, waker: &Waker) -> Pick<R> {
        let (epoch, at, workspace) = (self.request.epoch(), self.last_pick, self.request.workspace);
        let queue = &self.request.model.queue;
        if let Some(end) = self.waiter.and_then(|waiter| queue.take_end(waiter)) {
            self.waiter = None;
            match end {
                WaitEnd::Slot(route) => self.granted = Some(route),
                WaitEnd::Displaced => self.is_displaced = true,
            }
        }
        // The loop repeats only when another shard took the slot first, or after joining the queue.
        loop {
            let (routes, chooser) = (self.routes.load(), self.chooser(at, options));
            let deadline = chooser.deadline;
            let (full, cooled) = match chooser.choose(&routes) {
                Decision::NoRoute => return Pick::NoRoute,
                Decision::Wait { full, cooled } => (full, cooled),
                // A new route wakes the waiters.
                Decision::Vacant => (Vec::new(), Some(deadline)),
                Decision::Take(route, candidate) => {
                    let granted = self.granted.take_if(|granted| granted.id == route.id());
                    if granted.is_some() || route.core().take_slot(at, workspace) {
                        return self.dispatch(now, options, route, &candidate, None);
                    }
                    continue;
                }
            };
            let (cooled, resumes) = (
                cooled.unwrap_or(Micros::MAX),
                options.purpose == Purpose::Resume,
            );
            let last = match resumes && !full.is_empty() {
                true => deadline + micros(RESUME_WAIT_MAX),
                false => deadline,
            };
            let is_in_vain = at >= last || (full.is_empty() && cooled > last);
            if is_in_vain || self.is_displaced || options.reach == Reach::Free {
                return Pick::Overloaded;
            }
            let queue = &self.request.model.queue;
            if let Some(waiter) = self.waiter {
                queue.set_wanted(workspace, waiter, full, waker);
                let until = epoch.instant(cooled.min(last).min(at + micros(QUEUE_RECHECK)));
                return Pick::Wait { until };
            }
            let urgency = match options.purpose {
                Purpose::Resume => Urgency::Resume,
                Purpose::First if self.deadline.is_none() => Urgency::New,
                _ => Urgency::Again,
            };
            let Some(waiter) = queue.join(workspace, urgency, waker) else {
                return Pick::Overloaded;
            };
            queue.set_wanted(workspace, waiter, full, waker);
            (self.waiter, self.deadline) = (Some(waiter), Some(deadline));
        }
    }

    fn chooser<'a>(&'a self, now: Micros, options: &'a PickOptions) -> Chooser<'a> {
        let wait = || self.request.model.queue_wait.load(Relaxed);
        let deadline = self.deadline.filter(|_| !options.racing);
        Chooser {
            now,
            request: &self.request,
            options,
            granted: self.granted.as_ref().map(|route| route.id),
            deadline: deadline.unwrap_or_else(|| now + wait()),
        }
    }

    fn dispatch(
        &mut self,
        now: Instant,
        options: &PickOptions,
        route: &Arc<R>,
        candidate: &Candidate,
        racing: Option<HedgePool>,
    ) -> Pick<R> {
        self.last_dispatch = Some(self.last_pick);
        self.seen.retain(|seen| seen.route != route.id());
        self.seen.push(SeenPrompt {
            route: route.id(),
            salted: route.core().spec.salted,
            matched: candidate.matched,
        });
        let (request, route) = (self.request.clone(), route.clone());
        Pick::Go(Dispatch::new(
            now, request, route, options, candidate, racing,
        ))
    }

    fn leave_queue(&mut self) {
        let queue = &self.request.model.queue;
        if let Some(waiter) = self.waiter.take()
            && let Some(WaitEnd::Slot(route)) = queue.leave(self.request.workspace, waiter)
        {
            self.granted = Some(route);
        }
        self.release_granted_slot();
    }

    fn release_granted_slot(&mut self) {
        if let Some(route) = self.granted.take() {
            // A route that a reload has removed has no neighbours.
            let routes = self.routes.load();
            let current = routes.iter().find(|it| it.id() == route.id);
            let neighbours = current
                .map(|it| it.core().neighbours.clone())
                .unwrap_or_default();
            neighbours.release_slot(self.last_pick, &route, &self.request.model);
        }
    }
}

impl<R: Routable> Drop for Placement<R> {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
