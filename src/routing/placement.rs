//! One request's dealings with a pool: each pick, and the wait when there is no room.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::choice::{Candidate, Choice, Chooser};
use super::dispatch::Dispatch;
use super::index::PrefixMatch;
use super::pool::RouteSet;
use super::prefix::Prefix;
use super::queue::{Call, Ticket};
use super::route::{Epoch, Micros, RouteId, Tag, micros, seconds};
use crate::canonical::{Abilities, Demand, Purpose};
use crate::memory::prefetch;

pub(super) const QUEUE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A waiter looks again this often, since a route may have been readmitted or enlarged.
const QUEUE_RECHECK: Duration = Duration::from_millis(250);
/// A hedge starts no sooner than this share of its own predicted time after the attempt before it.
const HEDGE_PATIENCE: f32 = 0.75;
const RACE_RECHECK: Duration = Duration::from_millis(50);

/// What an attempt is for, and where it should not go.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub purpose: Purpose,
    /// Another attempt is live, so this one spends the hedge budget and never queues.
    pub racing: bool,
    /// Beyond the request's own demand.
    pub needs: Abilities,
    /// The transcript that is sent again.
    pub extra_tokens: u32,
    /// The route that wrote the transcript, and so had room for it whatever we estimate.
    pub writer: Option<RouteId>,
    /// Used only when there is no other.
    pub failed: &'a [RouteId],
    /// Never used.
    pub barred: &'a [RouteId],
}

impl Ask<'_> {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            racing: false,
            needs: Abilities::empty(),
            extra_tokens: 0,
            writer: None,
            failed: &[],
            barred: &[],
        }
    }
}

pub enum Pick {
    Go(Dispatch),
    /// Full, cooling down or out of hedge budget: ask again then, or when woken.
    Wait {
        until: Instant,
    },
    /// The queue is full, or the wait would pass its bound.
    Overloaded,
    /// No route can take this.
    Nowhere,
}

pub struct Placement {
    claim: Arc<Claim>,
    last_dispatch: Option<Micros>,
    ticket: Option<Ticket>,
    /// A slot that the queue has handed over.
    granted: Option<Tag>,
    /// When the present wait for room must end.
    deadline: Option<Micros>,
    /// What each unsalted route had seen of the prompt when it was last picked.
    unsalted: Vec<(RouteId, PrefixMatch)>,
}

/// The request, as its placement and dispatches share it.
pub(super) struct Claim {
    pub pool: RouteSet,
    pub workspace: u64,
    pub demand: Demand,
    pub prefix: Prefix,
}

impl Placement {
    pub(super) fn new(
        now: Instant,
        pool: RouteSet,
        workspace: u64,
        demand: Demand,
        prefix: Prefix,
    ) -> Self {
        let claim = Claim {
            pool,
            workspace,
            demand,
            prefix,
        };
        let budget = &claim.pool.model.budget;
        budget.begin_request(claim.epoch().micros(now));
        Self {
            claim: Arc::new(claim),
            last_dispatch: None,
            ticket: None,
            granted: None,
            deadline: None,
            unsalted: Vec::new(),
        }
    }

    /// A refusal keeps the request's place in the queue, since a wider ask may follow it.
    pub fn pick(&mut self, now: Instant, ask: &Ask, waker: &Waker) -> Pick {
        let pick = match ask.racing {
            true => self.pick_rival(now, ask),
            false => self.pick_or_queue(now, ask, waker),
        };
        match pick {
            Pick::Go(_) => self.leave_queue(),
            Pick::Wait { .. } => self.pass_on_grant(),
            Pick::Overloaded | Pick::Nowhere => {}
        }
        pick
    }

    pub fn prefetch(&self) {
        prefetch(&self.claim.pool);
    }

    pub fn demand(&self) -> Demand {
        self.claim.demand
    }

    /// The most cached tokens that this workspace's own prompts explain on this route.
    ///
    /// Where workspaces share a cache, a higher figure would confirm a guess at another's prompt.
    pub fn explained_cached_tokens(&self, route: RouteId, prompt_tokens: u32) -> u32 {
        let prefix = &self.claim.prefix;
        match self.unsalted.iter().find(|&&(id, _)| id == route) {
            Some((_, warmth)) => prefix
                .tokens_surely_within(warmth.bytes, prompt_tokens)
                .max(warmth.counted_tokens),
            None => u32::MAX,
        }
    }

    fn pick_rival(&mut self, now: Instant, ask: &Ask) -> Pick {
        let at = self.claim.epoch().micros(now);
        let model = &self.claim.pool.model;
        match self.chooser(at, ask).choose() {
            Choice::Nowhere => return Pick::Nowhere,
            Choice::Take(candidate) if self.is_too_early(at, ask, &candidate) => {}
            Choice::Take(candidate) if model.budget.begin_race(at) => {
                if self.claim.pool.routes[candidate.route].take_slot(candidate.limit) {
                    return self.go(now, ask, &candidate);
                }
                model.budget.end_race();
            }
            Choice::Take(_) | Choice::Wait { .. } => {}
        }
        let until = now + RACE_RECHECK;
        Pick::Wait { until }
    }

    /// A slow hedge would most likely lose to an attempt that is only a little late.
    fn is_too_early(&self, now: Micros, ask: &Ask, hedge: &Candidate) -> bool {
        let waited = self.last_dispatch.map(|at| seconds(now.saturating_sub(at)));
        let patience = hedge.prediction.first_token * HEDGE_PATIENCE;
        ask.purpose == Purpose::Hedge && waited.is_some_and(|waited| waited < patience)
    }

    fn pick_or_queue(&mut self, now: Instant, ask: &Ask, waker: &Waker) -> Pick {
        let epoch = self.claim.epoch();
        let at = epoch.micros(now);
        let queue = &self.claim.pool.model.queue;
        if let Some(call) = self.ticket.and_then(|ticket| queue.take_call(ticket)) {
            self.ticket = None;
            match call {
                Call::Slot(route) => self.granted = Some(route),
                Call::Displaced => self.deadline = Some(at),
            }
        }
        // A second pass follows only a slot that another shard took first, or joining the queue.
        loop {
            let chooser = self.chooser(at, ask);
            let deadline = chooser.deadline;
            let (full, cooled) = match chooser.choose() {
                Choice::Nowhere => return Pick::Nowhere,
                Choice::Wait { full, cooled } => (full, cooled),
                Choice::Take(candidate) => {
                    let route = &self.claim.pool.routes[candidate.route];
                    let held = self.granted.take_if(|tag| *tag == route.tag).is_some();
                    if held || route.take_slot(candidate.limit) {
                        return self.go(now, ask, &candidate);
                    }
                    continue;
                }
            };
            let cooled = cooled.unwrap_or(Micros::MAX);
            if at >= deadline || (full.is_empty() && cooled > deadline) {
                return Pick::Overloaded;
            }
            let (queue, workspace) = (&self.claim.pool.model.queue, self.claim.workspace);
            if let Some(ticket) = self.ticket {
                queue.want(workspace, ticket, full, waker);
                let until = epoch.instant(cooled.min(deadline).min(at + micros(QUEUE_RECHECK)));
                return Pick::Wait { until };
            }
            let has_waited = ask.purpose != Purpose::First || self.deadline.is_some();
            let Some(ticket) = queue.join(workspace, has_waited, waker) else {
                return Pick::Overloaded;
            };
            queue.want(workspace, ticket, full, waker);
            (self.ticket, self.deadline) = (Some(ticket), Some(deadline));
        }
    }

    fn chooser<'a>(&'a self, now: Micros, ask: &'a Ask) -> Chooser<'a> {
        Chooser {
            now,
            claim: &self.claim,
            ask,
            granted: self.granted,
            deadline: self.deadline.unwrap_or(now + micros(QUEUE_WAIT_MAX)),
        }
    }

    fn go(&mut self, now: Instant, ask: &Ask, candidate: &Candidate) -> Pick {
        self.last_dispatch = Some(self.claim.epoch().micros(now));
        if !candidate.salted {
            self.unsalted.retain(|&(id, _)| id != candidate.route);
            self.unsalted.reserve_exact(1);
            self.unsalted.push((candidate.route, candidate.warmth));
        }
        Pick::Go(Dispatch::new(now, self.claim.clone(), ask, candidate))
    }

    fn leave_queue(&mut self) {
        self.deadline = None;
        let queue = &self.claim.pool.model.queue;
        if let Some(ticket) = self.ticket.take()
            && let Some(Call::Slot(route)) = queue.leave(self.claim.workspace, ticket)
        {
            self.granted = Some(route);
        }
        self.pass_on_grant();
    }

    fn pass_on_grant(&mut self) {
        let pool = &self.claim.pool;
        if let Some(unused) = self.granted.take()
            && let Some(route) = pool.routes.iter().find(|route| route.tag == unused)
        {
            pool.model.queue.release(route);
        }
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.leave_queue();
    }
}

impl Claim {
    pub fn epoch(&self) -> Epoch {
        self.pool.model.commons.epoch
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.pool.model.budget.end_request();
    }
}
