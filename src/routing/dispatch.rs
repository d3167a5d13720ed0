//! One attempt's slot on a route, and the reports that its progress makes to the learner.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::CacheEstimate;
use super::chooser::Candidate;
use super::counters::RouteCounters;
use super::predictor::Workload;
use super::report::{AttemptReport, FinishedAttempt, Observation};
use super::request::{PickOptions, RoutedRequest};
use super::route::Routable;
use super::time::{Micros, micros, seconds};
use crate::canonical::{Fault, Purpose, Tokens};

/// A stream that has already had a gap is allowed one this many times as long.
const OWN_GAP_FACTOR: u64 = 2;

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
    predicted: f32,
    window: f32,
    stall_window: f32,
    resends_text: bool,
    phase: DispatchPhase,
}

enum DispatchPhase {
    Waiting {
        /// The attempt's part of the route's backlog.
        work: Micros,
        racing: bool,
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
        let racing = options.racing;
        Self {
            request,
            route,
            started,
            ended: started,
            workload: chosen.workload,
            cache_estimate: chosen.cache_estimate,
            predicted: chosen.prediction.first_token,
            window: chosen.window,
            stall_window: chosen.stall_window,
            resends_text: options.extra_tokens > 0,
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
        let own_gap = self.stream().map_or(0, |stream| stream.longest_gap);
        let own_window = Duration::from_micros(own_gap * OWN_GAP_FACTOR);
        Duration::from_secs_f32(self.stall_window).max(own_window)
    }

    /// When the route last gave anyone a token, or answered a health check.
    pub fn last_sign_of_life(&self) -> Instant {
        let epoch = self.request.epoch();
        epoch.instant(self.counters().last_sign_of_life())
    }

    pub fn first_token(&mut self, now: Instant) {
        let DispatchPhase::Waiting { work, racing } = self.phase else {
            return self.progress(now);
        };
        let now = self.request.epoch().micros(now);
        let (route, model) = (self.counters(), &self.request.model);
        route.backlog.serve(now, work);
        route.strikes.clear();
        route.note_token(now);
        let index = &model.router.index;
        index.insert(now, &self.request.prefix, route.id, route.tokens_sent());
        if racing {
            model.hedge_budget.end_race();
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

    /// Notes a later read that held tokens.
    pub fn progress(&mut self, now: Instant) {
        let now = self.request.epoch().micros(now);
        if let DispatchPhase::Streaming(stream) = &mut self.phase {
            stream.longest_gap = stream.longest_gap.max(now.saturating_sub(stream.last));
            stream.last = now;
        }
        self.counters().note_token(now);
    }

    /// Notes that reading had been paused until now, so that the gap is not the route's.
    pub fn resume_clock(&mut self, now: Instant) {
        if let DispatchPhase::Streaming(stream) = &mut self.phase {
            stream.last = self.request.epoch().micros(now);
            stream.was_paused = true;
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
        let each_choice = tokens.completion as f32 / self.request.demand.choices.max(1) as f32;
        self.report(Observation::Finished(FinishedAttempt {
            started: self.request.epoch().instant(self.started),
            cache_estimate: self.cache_estimate,
            cached_share: cached_reported.then_some(cached_share),
            longest_gap: (stream.filter(|it| it.last > it.first)).map(|it| seconds(it.longest_gap)),
            tokens_per_second: stream.and_then(|it| it.speed(self.started, each_choice)),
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
                if racing {
                    self.request.model.hedge_budget.note_waste(now);
                }
                self.report(Observation::Lost { workload, waited });
            }
        }
    }

    fn fail(&self, now: Micros, fault: Fault) {
        let (route, workspace) = (self.counters(), self.request.workspace);
        match fault {
            Fault::Rejected(_) | Fault::ContextOverflow { .. } => {}
            Fault::Busy { retry_after } => {
                count(&route.totals.busy, 1);
                route.cool(now, retry_after);
            }
            Fault::Unreachable
            | Fault::Broken
            | Fault::Misconfigured { .. }
            | Fault::Silent
            | Fault::Empty
            | Fault::Outrun => {
                count(&route.totals.errors, 1);
                route.strikes.add(workspace, fault);
                self.report(Observation::Failed { workspace, fault });
            }
        }
    }

    fn report_first_token(&self, at: Micros) {
        self.report(Observation::FirstToken {
            workload: self.workload,
            predicted: self.predicted,
            took: seconds(at.saturating_sub(self.started)),
        });
    }

    fn report(&self, observation: Observation) {
        let (route, reports) = (self.counters().id, &self.request.model.router.reports);
        _ = reports.push(AttemptReport { route, observation });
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
                if racing {
                    model.hedge_budget.end_race();
                }
            }
            DispatchPhase::Streaming(stream) if stream.awaits_usage => {
                self.report_first_token(stream.first);
            }
            DispatchPhase::Streaming(_) => {}
        }
        model.queue.release(route);
    }
}

impl StreamTiming {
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
