//! One attempt's slot on a route, and the reports that its progress makes to the learner.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::account::{PickAccount, PickReason, SeenBytes};
use super::cache::CacheEstimate;
use super::capacity::UNTRIED_PAUSE_MAX;
use super::chooser::Candidate;
use super::counters::RouteCounters;
use super::ending::ReplyTraits;
use super::hedge_budget::HedgePool;
use super::predictor::Workload;
use super::report::{FinishedAttempt, Observation};
use super::request::{PickOptions, RoutedRequest};
use super::route::Routable;
use super::time::{Micros, micros, seconds};
use super::trial::TrialResult;
use crate::canonical::{Fault, Purpose, Tokens};

/// A stream that has outlasted a stall is allowed a gap this many times as long.
const OWN_GAP_FACTOR: f32 = 2.0;
/// A running stream reports its speed when it is this old, and each time that its age has doubled.
const SPEED_REPORT_AGE: Micros = 1 << 20;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptEnd {
    Finished {
        /// The engine's figures; `cached` is 0 if it reported none.
        tokens: Tokens,
        cached_reported: bool,
    },
    /// It lost a race, so it was at least this slow.
    Lost,
    /// It was overdue, and lost to an attempt that began later on another route.
    Outrun,
    /// It ended for reasons that say nothing of the route.
    Abandoned,
    InvalidOutput,
    Failed(Fault),
}

/// Holds a slot on a route. Dropping it without [`Self::end`] abandons the attempt.
pub struct Dispatch<R: Routable> {
    request: Arc<RoutedRequest>,
    route: Arc<R>,
    started: Micros,
    /// This equals `started` until the attempt has ended.
    ended: Micros,
    workload: Workload,
    cache_estimate: CacheEstimate,
    seen: SeenBytes,
    reason: PickReason,
    predicted: f32,
    window: f32,
    stall_window: f32,
    /// So many seconds of a gap may be our own doing, and no silence of the model.
    read_delay: f32,
    resends_text: bool,
    traits: Option<ReplyTraits>,
    phase: DispatchPhase,
}

enum DispatchPhase {
    Waiting {
        /// The attempt's part of the route's backlog.
        work: Micros,
        racing: Option<HedgePool>,
    },
    Streaming(StreamTiming),
}

#[derive(Clone, Copy)]
struct StreamTiming {
    first: Micros,
    last: Micros,
    longest_gap: Micros,
    was_paused: bool,
    /// The first-token time is reported once it is known how much was really cached.
    awaits_usage: bool,
}

impl<R: Routable> Dispatch<R> {
    /// Adopts a slot that has been taken, and for a racing attempt its place in the hedge budget.
    pub(super) fn new(
        now: Instant,
        request: Arc<RoutedRequest>,
        route: Arc<R>,
        options: &PickOptions,
        chosen: &Candidate,
        racing: Option<HedgePool>,
    ) -> Self {
        let started = request.epoch().micros(now);
        let counters = &route.core().counters;
        let work = micros(Duration::from_secs_f32(chosen.prediction.prefill)).max(1);
        counters.backlog.add(started, work);
        counters.note_prompt(request.demand.prompt_tokens);
        count(&counters.totals.attempts, 1);
        match options.purpose {
            Purpose::First => {}
            Purpose::Retry => count(&counters.totals.retries, 1),
            Purpose::Hedge => count(&counters.totals.hedges, 1),
            Purpose::Resume => count(&counters.totals.failovers, 1),
            Purpose::Redo => count(&counters.totals.redos, 1),
        }
        Self {
            request,
            route,
            started,
            ended: started,
            workload: chosen.workload,
            cache_estimate: chosen.cache_estimate,
            seen: chosen.seen(),
            reason: chosen.reason(),
            predicted: chosen.prediction.first_token,
            window: chosen.window,
            stall_window: chosen.stall_window,
            read_delay: 0.0,
            resends_text: options.extra_tokens > 0,
            traits: None,
            phase: DispatchPhase::Waiting { work, racing },
        }
    }

    /// The route as it was when it was picked. It stays usable after a reload has removed it.
    pub fn route(&self) -> &Arc<R> {
        &self.route
    }

    /// How long the first token may take before another route should race.
    pub fn window(&self) -> Duration {
        Duration::from_secs_f32(self.window)
    }

    /// How long a gap between tokens may last before another route should race.
    pub fn stall_window(&self) -> Duration {
        Duration::from_secs_f32(self.stall_window + self.read_delay)
    }

    /// The seconds from its first token to its last.
    pub fn streamed_seconds(&self) -> f32 {
        let span = |stream: &StreamTiming| seconds(stream.last.saturating_sub(stream.first));
        self.stream().map_or(0.0, span)
    }

    /// Whether errors have taken the route out for this request's workspace.
    pub fn is_route_failing(&self) -> bool {
        let route = self.counters();
        route.is_failing(&route.snapshot.load(), self.request.workspace)
    }

    /// Whether the engine's own figures show that it is not working on an attempt so long silent.
    pub fn is_forgotten(&self, silent_since: Instant) -> bool {
        self.request.epoch().micros(silent_since) < self.counters().forgotten_before.load(Relaxed)
    }

    /// When the engine's metrics last showed at least as many requests as we had there.
    pub fn last_listed(&self) -> Instant {
        let listed_at = self.counters().listed_at.load(Relaxed);
        self.request.epoch().instant(listed_at)
    }

    /// Asks for a trial since then. True once it shows that the route is not merely busy: it has
    /// served the trial, or serves nobody.
    pub fn is_passed_over_since(&self, since: Instant) -> bool {
        let (route, since) = (self.counters(), self.request.epoch().micros(since));
        match route.trials.require_since(since) {
            TrialResult::Passed => true,
            TrialResult::Failed => route.is_silent_since(since),
            TrialResult::Pending | TrialResult::Unavailable => false,
        }
    }

    /// Asks for a trial if the route has given nobody a token since then.
    pub fn try_route_if_silent(&self, now: Instant, since: Instant) {
        let (route, epoch) = (self.counters(), self.request.epoch());
        if route.is_silent_since(epoch.micros(since)) && !self.is_route_failing() {
            route.trials.ask(epoch.micros(now));
        }
    }

    /// When the route last gave anyone a token, or answered a health check.
    pub fn last_sign_of_life(&self) -> Instant {
        let epoch = self.request.epoch();
        epoch.instant(self.counters().last_sign_of_life())
    }

    pub fn first_token(&mut self, now: Instant) {
        let DispatchPhase::Waiting { work, racing } = self.phase else {
            return;
        };
        let now = self.request.epoch().micros(now);
        let (route, model) = (self.counters(), &self.request.model);
        route.backlog.serve(now, work);
        route.strikes.clear();
        route.note_token(now);
        let index = &model.router.index;
        index.insert(now, &self.request.prefix, route.id, route.tokens_sent());
        if let Some(pool) = racing {
            model.hedge_budget.end_race(pool, self.request.workspace);
        }
        let awaits_usage = self.cache_estimate.is_large();
        if !awaits_usage {
            self.report_first_token(now);
        }
        self.phase = DispatchPhase::Streaming(StreamTiming {
            first: now,
            last: now,
            longest_gap: 0,
            was_paused: false,
            awaits_usage,
        });
    }

    /// Notes a later read that held tokens. `tokens` counts all of the attempt's so far.
    pub fn progress(&mut self, now: Instant, tokens: u32) {
        let now = self.request.epoch().micros(now);
        self.counters().note_token(now);
        let DispatchPhase::Streaming(stream) = &mut self.phase else {
            return;
        };
        let (gap, age) = (
            now.saturating_sub(stream.last),
            now.saturating_sub(stream.first),
        );
        stream.last = now;
        let silence = gap.saturating_sub((self.read_delay * 1e6) as Micros);
        if silence > stream.longest_gap {
            stream.longest_gap = silence;
            if seconds(silence) >= self.stall_window {
                self.stall_window = OWN_GAP_FACTOR * seconds(silence);
            }
        }
        let has_doubled = || age.leading_zeros() < age.saturating_sub(gap).leading_zeros();
        if age >= SPEED_REPORT_AGE && has_doubled() {
            self.report_speed(tokens);
        }
    }

    /// Notes what the reply was like, once its engine has ended it.
    pub fn note_traits(&mut self, traits: ReplyTraits) {
        self.counters().finish_reasons.note(traits.ending);
        self.traits = Some(traits);
    }

    /// Notes that the stream's tokens may wait this long before they are read.
    pub fn set_read_delay(&mut self, delay: Duration) {
        self.read_delay = delay.as_secs_f32();
    }

    /// Notes that reading had been paused until now, so that the gap is not the route's.
    pub fn resume_clock(&mut self, now: Instant) {
        if let DispatchPhase::Streaming(stream) = &mut self.phase {
            stream.last = self.request.epoch().micros(now);
            stream.was_paused = true;
        }
    }

    /// What the request's record says of the pick, given how the attempt has ended.
    pub fn account(&self, end: AttemptEnd) -> PickAccount {
        let cached_share = match end {
            AttemptEnd::Finished {
                tokens,
                cached_reported: true,
            } => Some(tokens.cached as f32 / tokens.prompt.max(1) as f32),
            _ => None,
        };
        let (epoch, prefix) = (self.request.epoch(), &self.request.prefix);
        PickAccount {
            reason: self.reason,
            predicted_first_token: Duration::try_from_secs_f32(self.predicted).unwrap_or_default(),
            started: epoch.instant(self.started),
            first_token: self.stream().map(|stream| epoch.instant(stream.first)),
            cache_miss: (self.seen).miss(prefix, cached_share, self.cache_estimate.is_large()),
        }
    }

    pub fn end(mut self, now: Instant, end: AttemptEnd) {
        let now = self.request.epoch().micros(now);
        self.ended = now;
        match end {
            AttemptEnd::Finished {
                tokens,
                cached_reported,
            } => self.finish(now, tokens, cached_reported),
            AttemptEnd::Lost => self.lose(now),
            AttemptEnd::Outrun => self.lose_when_overdue(now),
            AttemptEnd::Abandoned => {}
            AttemptEnd::InvalidOutput => count(&self.counters().totals.invalid_outputs, 1),
            AttemptEnd::Failed(fault) => self.fail(now, fault),
        }
    }

    fn finish(&mut self, now: Micros, tokens: Tokens, cached_reported: bool) {
        let cached = tokens.cached.min(tokens.prompt);
        let cached_share = cached as f32 / tokens.prompt.max(1) as f32;
        if cached_reported {
            self.workload.cached_tokens = self.workload.prompt_tokens * cached_share;
        }
        let route = self.counters();
        count(&route.totals.finished, 1);
        count(&route.totals.prompt_tokens, tokens.prompt);
        count(&route.totals.cached_tokens, cached);
        count(&route.totals.completion_tokens, tokens.completion);
        if !self.resends_text {
            let index = &self.request.model.router.index;
            index.insert_count(now, &self.request.prefix, route.id, tokens.prompt);
        }
        let stream = self.stream();
        let each_choice = self.of_each_choice(tokens.completion);
        self.report(Observation::Finished(FinishedAttempt {
            workspace: self.request.workspace,
            started: self.request.epoch().instant(self.started),
            cache_estimate: self.cache_estimate,
            cached_share: cached_reported.then_some(cached_share),
            longest_gap: (stream.filter(|it| it.last > it.first)).map(|it| seconds(it.longest_gap)),
            tokens_per_second: stream.and_then(|it| it.speed(self.started, each_choice)),
            token_seconds: stream.and_then(|it| it.token_seconds(each_choice)),
            reply_tokens: (!self.resends_text).then_some(each_choice),
            traits: self.traits,
        }));
    }

    fn lose(&self, now: Micros) {
        let route = self.counters();
        count(&route.totals.lost, 1);
        match self.phase {
            DispatchPhase::Streaming(stream) => route.note_silence(now, stream.last),
            DispatchPhase::Waiting { racing, .. } => {
                let (workload, waited) = (self.workload, seconds(now.saturating_sub(self.started)));
                if waited >= self.window {
                    route.note_silence(now, self.started);
                }
                if let Some(pool) = racing {
                    let budget = &self.request.model.hedge_budget;
                    budget.note_waste(now, pool, self.request.workspace);
                }
                self.report(Observation::Lost {
                    workload,
                    waited,
                    was_silent: route.is_silent_since(self.started),
                });
            }
        }
    }

    /// A late first token is no fault of a route that is giving others theirs.
    fn lose_when_overdue(&self, now: Micros) {
        self.lose(now);
        let route = self.counters();
        if self.stream().is_some() || route.is_silent_since(self.started) {
            self.request.strike(route, Fault::Outrun);
        }
    }

    fn fail(&self, now: Micros, fault: Fault) {
        let route = self.counters();
        match fault {
            Fault::ContextOverflow { .. } if !fault.is_refusal() => route.trials.ask(now),
            Fault::Rejected(refusal) if refusal.is_the_requests() => {}
            Fault::Rejected(_) | Fault::ContextOverflow { .. } | Fault::Empty | Fault::CutShort => {
                route.trials.ask(now);
                self.report(Observation::Doubted);
            }
            Fault::Busy { retry_after } => {
                count(&route.totals.busy, 1);
                let (workspace, others) = (self.request.workspace, route.in_flight() - 1);
                (route.capacity).note_refusal(now, Some(workspace), others, retry_after);
                if retry_after > Some(UNTRIED_PAUSE_MAX) {
                    route.trials.ask(now);
                }
            }
            Fault::Unfinished => {
                route.trials.ask(now);
                self.request.blame(route, fault);
            }
            _ => self.request.blame(route, fault),
        }
    }

    #[cold]
    fn report_speed(&self, tokens: u32) {
        let each_choice = self.of_each_choice(tokens);
        if let Some(token_seconds) = self.stream().and_then(|it| it.token_seconds(each_choice)) {
            self.report(Observation::Flowing { token_seconds });
        }
    }

    fn of_each_choice(&self, tokens: u32) -> f32 {
        tokens as f32 / self.request.demand.choices.max(1) as f32
    }

    fn report_first_token(&self, at: Micros) {
        self.report(Observation::FirstToken {
            workload: self.workload,
            predicted: self.predicted,
            took: seconds(at.saturating_sub(self.started)),
        });
    }

    fn report(&self, observation: Observation) {
        self.request.report(self.counters().id, observation);
    }

    fn stream(&self) -> Option<&StreamTiming> {
        match &self.phase {
            DispatchPhase::Waiting { .. } => None,
            DispatchPhase::Streaming(stream) => Some(stream),
        }
    }

    fn counters(&self) -> &RouteCounters {
        &self.route.core().counters
    }
}

impl<R: Routable> Drop for Dispatch<R> {
    fn drop(&mut self) {
        let (route, model) = (&self.route.core().counters, &self.request.model);
        match self.phase {
            DispatchPhase::Waiting { work, racing } => {
                route.backlog.withdraw(self.ended, self.started, work);
                if let Some(pool) = racing {
                    model.hedge_budget.end_race(pool, self.request.workspace);
                }
            }
            DispatchPhase::Streaming(stream) if stream.awaits_usage => {
                self.report_first_token(stream.first);
            }
            DispatchPhase::Streaming(_) => {}
        }
        let neighbours = &self.route.core().neighbours;
        neighbours.release_slot(self.ended, route, model);
    }
}

impl StreamTiming {
    /// The longest gap is left out, since it may be the model's own silence.
    fn token_seconds(&self, tokens: f32) -> Option<f32> {
        let span = (self.last.saturating_sub(self.first)).saturating_sub(self.longest_gap);
        let gaps = tokens - 2.0;
        (!self.was_paused && gaps >= 1.0 && span > 0).then(|| seconds(span) / gaps)
    }

    fn speed(&self, started: Micros, tokens: f32) -> Option<f32> {
        // Tokens that came all at once were made at some time since the start.
        let (tokens, span) = match self.last.saturating_sub(self.first) {
            0 => (tokens, self.first.saturating_sub(started)),
            span => (tokens - 1.0, span),
        };
        (!self.was_paused && tokens > 0.0 && span > 0).then(|| tokens / seconds(span))
    }
}

fn count(total: &AtomicU64, more: u32) {
    total.fetch_add(more.into(), Relaxed);
}
