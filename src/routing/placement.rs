//! Picks a route for each attempt of one request, and queues the request when there is no room.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::chooser::{Candidate, Chooser, Decision};
use super::counters::RouteCounters;
use super::dispatch::Dispatch;
use super::id::RouteId;
use super::index::PrefixMatch;
use super::queue::{WaitEnd, WaiterId};
use super::request::{PickOptions, RoutedRequest};
use super::route::{CurrentRoutes, Routable};
use super::time::{Micros, micros, seconds};
use crate::canonical::{Demand, Purpose};
use crate::memory::prefetch;

pub(super) const QUEUE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A waiter looks again this often, since a route may have been readmitted.
const QUEUE_RECHECK: Duration = Duration::from_millis(250);
/// A hedge starts no sooner than this share of its own predicted time after the attempt before it.
const HEDGE_DELAY_SHARE: f32 = 0.75;
const RACE_RECHECK: Duration = Duration::from_millis(50);

pub enum Pick<R: Routable> {
    Go(Dispatch<R>),
    /// The routes are full or cooling, or the hedge budget is spent. Pick again at this time, or
    /// when woken.
    Wait {
        until: Instant,
    },
    /// The queue is full, or the wait would pass its bound.
    Overloaded,
    /// No route can take this attempt.
    NoRoute,
}

pub struct Placement<R> {
    routes: Arc<CurrentRoutes<R>>,
    request: Arc<RoutedRequest>,
    last_dispatch: Option<Micros>,
    waiter: Option<WaiterId>,
    /// The route on which the queue has handed this request a slot.
    granted: Option<Arc<RouteCounters>>,
    /// When the present wait for room must end.
    deadline: Option<Micros>,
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
            last_dispatch: None,
            waiter: None,
            granted: None,
            deadline: None,
            seen: SmallVec::new(),
        }
    }

    /// A refusal keeps the request's place in the queue, since a pick with wider options may
    /// follow.
    pub fn pick(&mut self, now: Instant, options: &PickOptions, waker: &Waker) -> Pick<R> {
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
        let at = self.request.epoch().micros(now);
        let (routes, budget) = (self.routes.load(), &self.request.model.hedge_budget);
        match self.chooser(at, options).choose(&routes) {
            Decision::NoRoute => return Pick::NoRoute,
            Decision::Take(_, candidate) if self.is_too_early(at, options, &candidate) => {}
            Decision::Take(route, candidate) if budget.begin_race(at) => {
                if route.core().take_slot() {
                    return self.dispatch(now, options, route, &candidate);
                }
                budget.end_race();
            }
            Decision::Take(..) | Decision::Wait { .. } => {}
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
        let epoch = self.request.epoch();
        let at = epoch.micros(now);
        let queue = &self.request.model.queue;
        if let Some(end) = self.waiter.and_then(|waiter| queue.take_end(waiter)) {
            self.waiter = None;
            match end {
                WaitEnd::Slot(route) => self.granted = Some(route),
                WaitEnd::Displaced => self.deadline = Some(at),
            }
        }
        // The loop repeats only when another shard took the slot first, or after joining the queue.
        loop {
            let (routes, chooser) = (self.routes.load(), self.chooser(at, options));
            let deadline = chooser.deadline;
            let (full, cooled) = match chooser.choose(&routes) {
                Decision::NoRoute => return Pick::NoRoute,
                Decision::Wait { full, cooled } => (full, cooled),
                Decision::Take(route, candidate) => {
                    let granted = self.granted.take_if(|granted| granted.id == route.id());
                    if granted.is_some() || route.core().take_slot() {
                        return self.dispatch(now, options, route, &candidate);
                    }
                    continue;
                }
            };
            let cooled = cooled.unwrap_or(Micros::MAX);
            if at >= deadline || (full.is_empty() && cooled > deadline) {
                return Pick::Overloaded;
            }
            let (queue, workspace) = (&self.request.model.queue, self.request.workspace);
            if let Some(waiter) = self.waiter {
                queue.set_wanted(workspace, waiter, full, waker);
                let until = epoch.instant(cooled.min(deadline).min(at + micros(QUEUE_RECHECK)));
                return Pick::Wait { until };
            }
            let has_waited = options.purpose != Purpose::First || self.deadline.is_some();
            let Some(waiter) = queue.join(workspace, has_waited, waker) else {
                return Pick::Overloaded;
            };
            queue.set_wanted(workspace, waiter, full, waker);
            (self.waiter, self.deadline) = (Some(waiter), Some(deadline));
        }
    }

    fn chooser<'a>(&'a self, now: Micros, options: &'a PickOptions) -> Chooser<'a> {
        Chooser {
            now,
            request: &self.request,
            options,
            granted: self.granted.as_ref().map(|route| route.id),
            deadline: self.deadline.unwrap_or(now + micros(QUEUE_WAIT_MAX)),
        }
    }

    fn dispatch(
        &mut self,
        now: Instant,
        options: &PickOptions,
        route: &Arc<R>,
        candidate: &Candidate,
    ) -> Pick<R> {
        self.last_dispatch = Some(self.request.epoch().micros(now));
        self.seen.retain(|seen| seen.route != route.id());
        self.seen.push(SeenPrompt {
            route: route.id(),
            salted: route.core().spec.salted,
            matched: candidate.matched,
        });
        let (request, route) = (self.request.clone(), route.clone());
        Pick::Go(Dispatch::new(now, request, route, options, candidate))
    }
}

impl<R> Placement<R> {
    fn leave_queue(&mut self) {
        self.deadline = None;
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
            self.request.model.queue.release(&route);
        }
    }
}

impl<R> Drop for Placement<R> {
    fn drop(&mut self) {
        self.leave_queue();
    }
}
