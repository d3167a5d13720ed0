//! One attempt's hold on a route, and what its course teaches.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cache::CacheEstimate;
use super::choice::Candidate;
use super::placement::{Ask, Claim};
use super::predictor::Job;
use super::report::{Finish, Observation, Report};
use super::route::{Micros, Route, RouteId, micros, seconds};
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
    /// Ended for reasons that say nothing of the route.
    Abandoned,
    InvalidOutput,
    Failed(Fault),
}

/// Holds a slot on a route. Dropping it without [`Self::end`] abandons the attempt.
pub struct Dispatch {
    claim: Arc<Claim>,
    route: RouteId,
    started: Micros,
    /// Equal to `started` until the attempt is ended.
    ended: Micros,
    job: Job,
    prospect: CacheEstimate,
    predicted: f32,
    window: f32,
    stall_window: f32,
    resends_text: bool,
    phase: Phase,
}

enum Phase {
    Waiting {
        /// Its part of the route's backlog.
        work: Micros,
        racing: bool,
    },
    Streaming(Stream),
}

#[derive(Clone, Copy)]
struct Stream {
    first: Micros,
    last: Micros,
    longest_gap: Micros,
    was_paused: bool,
    /// The first-token time is reported once it is known how much was really cached.
    awaits_usage: bool,
}

impl Dispatch {
    /// Adopts a slot that has been taken, and for a racing attempt its place in the budget.
    pub(super) fn new(now: Instant, claim: Arc<Claim>, ask: &Ask, chosen: &Candidate) -> Self {
        let started = claim.epoch().micros(now);
        let route = &claim.pool.routes[chosen.route];
        let work = micros(Duration::from_secs_f32(chosen.prediction.prefill)).max(1);
        route.backlog.add(started, work);
        route.note_prompt(claim.demand.prompt_tokens);
        count(&route.totals.attempts, 1);
        match ask.purpose {
            Purpose::First => {}
            Purpose::Retry => count(&route.totals.retries, 1),
            Purpose::Hedge => count(&route.totals.hedges, 1),
            Purpose::Resume => count(&route.totals.failovers, 1),
            Purpose::Redo => count(&route.totals.redos, 1),
        }
        let racing = ask.racing;
        Self {
            claim,
            route: chosen.route,
            started,
            ended: started,
            job: chosen.job,
            prospect: chosen.prospect,
            predicted: chosen.prediction.first_token,
            window: chosen.window,
            stall_window: chosen.stall_window,
            resends_text: ask.extra_tokens > 0,
            phase: Phase::Waiting { work, racing },
        }
    }

    pub fn route(&self) -> RouteId {
        self.route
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
        let epoch = self.claim.epoch();
        epoch.instant(self.shared().last_sign_of_life())
    }

    pub fn first_token(&mut self, now: Instant) {
        let Phase::Waiting { work, racing } = self.phase else {
            return self.progress(now);
        };
        let now = self.claim.epoch().micros(now);
        let (route, model) = (self.shared(), &self.claim.pool.model);
        route.backlog.serve(now, work);
        route.strikes.clear();
        route.note_token(now);
        let index = &model.commons.index;
        index.insert(now, &self.claim.prefix, route.tag, route.tokens_sent());
        if racing {
            model.budget.end_race();
        }
        let awaits_usage = self.prospect.is_large();
        if !awaits_usage {
            self.report_first_token(now);
        }
        self.phase = Phase::Streaming(Stream {
            first: now,
            last: now,
            longest_gap: 0,
            was_paused: false,
            awaits_usage,
        });
    }

    /// Notes a later read that held tokens.
    pub fn progress(&mut self, now: Instant) {
        let now = self.claim.epoch().micros(now);
        if let Phase::Streaming(stream) = &mut self.phase {
            stream.longest_gap = stream.longest_gap.max(now.saturating_sub(stream.last));
            stream.last = now;
        }
        self.shared().note_token(now);
    }

    /// Notes that reading had been paused until now, so that the gap is not the route's.
    pub fn resume_clock(&mut self, now: Instant) {
        if let Phase::Streaming(stream) = &mut self.phase {
            stream.last = self.claim.epoch().micros(now);
            stream.was_paused = true;
        }
    }

    pub fn end(mut self, now: Instant, verdict: AttemptEnd) {
        let now = self.claim.epoch().micros(now);
        self.ended = now;
        match verdict {
            AttemptEnd::Finished {
                tokens,
                cached_reported,
            } => self.finish(now, tokens, cached_reported),
            AttemptEnd::Lost => self.lose(now),
            AttemptEnd::Abandoned => {}
            AttemptEnd::InvalidOutput => count(&self.shared().totals.invalid_outputs, 1),
            AttemptEnd::Failed(fault) => self.fail(now, fault),
        }
    }

    fn finish(&mut self, now: Micros, tokens: Tokens, cached_reported: bool) {
        let cached = tokens.cached.min(tokens.prompt);
        let cached_share = cached as f32 / tokens.prompt.max(1) as f32;
        if cached_reported {
            self.job.cached_tokens = self.job.prompt_tokens * cached_share;
        }
        let route = self.shared();
        count(&route.totals.finished, 1);
        count(&route.totals.prompt_tokens, tokens.prompt);
        count(&route.totals.cached_tokens, cached);
        count(&route.totals.completion_tokens, tokens.completion);
        if !self.resends_text {
            let index = &self.claim.pool.model.commons.index;
            index.insert_count(now, &self.claim.prefix, route.tag, tokens.prompt);
        }
        let stream = self.stream();
        let each_choice = tokens.completion as f32 / self.claim.demand.choices.max(1) as f32;
        self.report(Observation::Finished(Finish {
            started: self.claim.epoch().instant(self.started),
            prospect: self.prospect,
            cached_share: cached_reported.then_some(cached_share),
            longest_gap: (stream.filter(|it| it.last > it.first)).map(|it| seconds(it.longest_gap)),
            tokens_per_second: stream.and_then(|it| it.speed(self.started, each_choice)),
        }));
    }

    fn lose(&self, now: Micros) {
        let route = self.shared();
        count(&route.totals.lost, 1);
        match self.phase {
            Phase::Streaming(stream) => route.note_silence(now, stream.last),
            Phase::Waiting { racing, .. } => {
                let (job, waited) = (self.job, seconds(now.saturating_sub(self.started)));
                if waited >= self.window {
                    route.note_silence(now, self.started);
                }
                if racing {
                    self.claim.pool.model.budget.note_waste(now);
                }
                self.report(Observation::Outrun { job, waited });
            }
        }
    }

    fn fail(&self, now: Micros, fault: Fault) {
        let (route, workspace) = (self.shared(), self.claim.workspace);
        match fault {
            Fault::Rejected | Fault::ContextOverflow { .. } => {}
            Fault::Busy { retry_after } => {
                count(&route.totals.busy, 1);
                route.cool(now, retry_after);
            }
            Fault::Unreachable | Fault::Broken | Fault::Misconfigured { .. } | Fault::Silent => {
                count(&route.totals.errors, 1);
                route.strikes.add(workspace, fault);
                self.report(Observation::Failed { workspace, fault });
            }
        }
    }

    fn report_first_token(&self, at: Micros) {
        self.report(Observation::FirstToken {
            job: self.job,
            predicted: self.predicted,
            took: seconds(at.saturating_sub(self.started)),
        });
    }

    fn report(&self, news: Observation) {
        let (route, reports) = (self.shared().tag, &self.claim.pool.model.commons.reports);
        _ = reports.push(Report { route, news });
    }

    fn stream(&self) -> Option<&Stream> {
        match &self.phase {
            Phase::Waiting { .. } => None,
            Phase::Streaming(stream) => Some(stream),
        }
    }

    fn shared(&self) -> &Route {
        &self.claim.pool.routes[self.route]
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        let (route, model) = (self.shared(), &self.claim.pool.model);
        match self.phase {
            Phase::Waiting { work, racing } => {
                route.backlog.withdraw(self.ended, self.started, work);
                if racing {
                    model.budget.end_race();
                }
            }
            Phase::Streaming(stream) if stream.awaits_usage => {
                self.report_first_token(stream.first);
            }
            Phase::Streaming(_) => {}
        }
        model.queue.release(route);
    }
}

impl Stream {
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
