//! The attempts of one round: first try, retry, hedge, resume and redo.
//!
//! A [`Race`] owns no socket, clock or text. It is told what its attempts did, and [`Race::poll`]
//! answers with what to start or cancel. It ignores news of an attempt that it has cancelled.

mod attempt;
mod failures;
mod resume;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub use attempt::AttemptId;
pub use resume::{ResumeFrom, ResumeOptions};

use crate::canonical::{Fault, Purpose};
use crate::catalog::{Dispatch, Pick, Placement, Route};
use crate::routing::{AttemptEnd, PickOptions, Routable};
use attempt::{LiveAttempt, State};
use failures::Failures;

/// This bounds a request whose attempts keep dying after a little output.
const ATTEMPTS_MAX: usize = 64;
/// A silence can be the model's own, as when an engine buffers a long call. Each attempt that
/// starts over then meets it again, so each restart makes the stall window this many times longer.
const STALL_FACTOR_STEP: u32 = 4;
const STALL_FACTOR_MAX: u32 = 1024;
/// How often to look for a route while an attempt is overdue and no route is free.
const PICK_INTERVAL: Duration = Duration::from_millis(250);
/// A pooled connection that closes later than this after a request was not closed for being idle.
const IDLE_CLOSE_DELAY_MAX: Duration = Duration::from_secs(1);

pub struct Race {
    placement: Placement,
    state: State,
    timer: Timer,
    /// Why the next attempt starts, if none is live then.
    purpose: Purpose,
    failures: Failures,
    /// The rivals that were replaced since the last token. Each doubles the next one's window.
    rivals_replaced: u32,
    /// This multiplies the routes' stall windows.
    stall_factor: u32,
    commands: VecDeque<RaceCommand>,
    log: Vec<EndedAttempt>,
}

/// When the race next has to be polled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    WhenOverdue,
    /// No route was free, so it is asked for again then.
    At(Instant),
    /// The attempts are not being read, so their silence is our own doing.
    Paused,
}

#[derive(Debug)]
pub enum RaceCommand {
    Start(AttemptStart),
    Cancel(AttemptId),
    /// It holds the last fault, if any attempt was made.
    GiveUp(Option<Fault>),
}

#[derive(Debug)]
pub struct AttemptStart {
    pub id: AttemptId,
    pub route: Arc<Route>,
    pub from: ResumeFrom,
    /// Whether the engine is told the cap. The gateway enforces the cap either way.
    pub sends_cap: bool,
}

/// Where the attempt that produced a token stands. Only the leader's tokens reach the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lead {
    /// The attempt has been cancelled.
    Stale,
    /// This is the attempt's first token, with which it becomes the leader.
    Taken(ResumeFrom),
    Kept,
}

#[derive(Debug)]
pub struct EndedAttempt {
    pub route: Arc<Route>,
    pub purpose: Purpose,
    pub end: AttemptEnd,
    pub tokens_received: u32,
}

/// The answer to the search for a route.
enum PickOutcome {
    Found(Dispatch, ResumeFrom),
    RetryAt(Instant),
    Hopeless,
}

impl Race {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            state: State::Unplaced,
            timer: Timer::WhenOverdue,
            purpose: Purpose::First,
            failures: Failures::default(),
            rivals_replaced: 0,
            stall_factor: 1,
            commands: VecDeque::new(),
            log: Vec::new(),
        }
    }

    pub fn handle_sent(&mut self, id: AttemptId) {
        for attempt in self.state.live_mut() {
            attempt.is_sent |= attempt.id == id;
        }
    }

    /// Reports real tokens. The attempt that gives one leads, and any other is cancelled.
    pub fn handle_tokens(&mut self, now: Instant, id: AttemptId, tokens: u32) -> Lead {
        let lead = match &self.state {
            State::Streaming(leader) if leader.id == id => Lead::Kept,
            _ => self.decide_for(now, id),
        };
        let (Lead::Kept | Lead::Taken(_), State::Streaming(leader)) = (lead, &mut self.state)
        else {
            return Lead::Stale;
        };
        leader.tokens_received = leader.tokens_received.saturating_add(tokens);
        let is_same_read = std::mem::replace(&mut leader.active_at, now) == now;
        match lead {
            Lead::Taken(_) => leader.dispatch.first_token(now),
            _ if is_same_read => return lead,
            _ => leader.dispatch.progress(now),
        }
        let stall_window = |_| leader.dispatch.stall_window() * self.stall_factor;
        leader.window = leader.window.map(stall_window);
        self.rivals_replaced = 0;
        self.set_timer(Timer::WhenOverdue);
        lead
    }

    /// Reports that an attempt's output is complete, so that its silence is no stall.
    pub fn handle_output_end(&mut self, now: Instant, id: AttemptId) -> Lead {
        let lead = self.handle_tokens(now, id, 0);
        if let State::Streaming(leader) = &mut self.state
            && leader.id == id
        {
            leader.window = None;
        }
        lead
    }

    /// `has_grown` says that the reply has grown for good since the last failure.
    pub fn handle_fault(&mut self, now: Instant, id: AttemptId, fault: Fault, has_grown: bool) {
        let Some(attempt) = self.remove_failed(id) else {
            return;
        };
        let (route, is_fresh) = (
            attempt.dispatch.route().id(),
            attempt.from == ResumeFrom::Fresh,
        );
        let refuses_cap = attempt.has_cap && prompt_alone_fits(fault);
        self.cancel(now, attempt, AttemptEnd::Failed(fault));
        if refuses_cap {
            self.failures.cap_refused = true;
            return;
        }
        if has_grown {
            self.failures.start_over();
        }
        self.failures.add(now, route, fault);

        let would_fail_anywhere = match fault {
            Fault::Rejected(_) => is_fresh,
            Fault::ContextOverflow {
                prompt_tokens,
                context_length,
            } => match prompt_tokens.max(context_length) {
                Some(tokens) if is_fresh => {
                    let assumed = self.placement.demand().prompt_tokens;
                    self.failures.unseen_tokens = tokens.saturating_sub(assumed);
                    false
                }
                _ => is_fresh,
            },
            _ => return,
        };
        self.failures.barred.push(route);
        if would_fail_anywhere && !self.is_running() {
            self.give_up();
        }
    }

    /// Reports that a pooled connection closed without an answer. If the engine was just closing it
    /// for being idle, the route has done nothing wrong and may be picked again at once.
    pub fn handle_stale_connection(&mut self, now: Instant, id: AttemptId) {
        let is_prompt =
            |it: &LiveAttempt| it.id == id && now <= it.active_at + IDLE_CLOSE_DELAY_MAX;
        if !(self.state.live().any(is_prompt) && self.failures.excuse_stale_connection()) {
            return self.handle_fault(now, id, Fault::Broken, false);
        }
        if let Some(attempt) = self.remove_failed(id) {
            self.commands.push_back(RaceCommand::Cancel(id));
            self.record(&attempt, AttemptEnd::Failed(Fault::Broken));
            attempt.dispatch.end(now, AttemptEnd::Abandoned);
        }
    }

    /// Cancels every attempt. The race then only waits for [`Self::conclude`] or [`Self::redo`].
    pub fn halt(&mut self, now: Instant) {
        let cancels = self.state.live().map(|it| RaceCommand::Cancel(it.id));
        self.commands.extend(cancels);
        self.finish(now);
    }

    /// Like [`Self::halt`], but the leader has ended its reply and may keep its connection.
    pub fn finish(&mut self, now: Instant) {
        let (leader, others) = match self.state.take() {
            State::Unplaced => (None, [None, None]),
            State::Waiting(only) => (None, [Some(only), None]),
            State::Hedging { first, rival } => (None, [Some(*rival), Some(first)]),
            State::Streaming(leader) => (Some(leader), [None, None]),
            State::Resuming { leader, rival } => (Some(leader), [Some(*rival), None]),
            State::Ended { leader } => (leader, [None, None]),
        };
        self.state = State::Ended { leader };
        for attempt in others.into_iter().flatten() {
            self.retire(now, attempt, AttemptEnd::Abandoned);
        }
    }

    /// Ends the race, and teaches the router how its leader did.
    pub fn conclude(&mut self, now: Instant, end: AttemptEnd) {
        if !matches!(self.state, State::Ended { .. }) {
            self.finish(now);
        }
        if let State::Ended { leader } = &mut self.state
            && let Some(leader) = leader.take()
        {
            self.retire(now, leader, end);
        }
    }

    /// Throws out the leader's output and tries again, on another route if there is one.
    pub fn redo(&mut self, now: Instant) {
        self.failures.start_over();
        let leader = self.leader().map(|route| route.id());
        self.failures.recent.extend(leader);
        self.conclude(now, AttemptEnd::InvalidOutput);
        (self.state, self.purpose) = (State::Unplaced, Purpose::Redo);
    }

    /// Says whether the attempts are being read.
    pub fn set_paused(&mut self, now: Instant, paused: bool) {
        if paused {
            self.timer = Timer::Paused;
        } else if self.timer == Timer::Paused {
            for attempt in self.state.live_mut() {
                attempt.active_at = now;
                attempt.dispatch.resume_clock(now);
            }
            // An attempt that failed during the pause needs a successor at once.
            self.timer = match self.state {
                State::Unplaced => Timer::At(now),
                _ => Timer::WhenOverdue,
            };
        }
    }

    /// The next thing to do. Call it until it gives `None`, and again after any news, at
    /// [`Self::wake_at`], and when `waker` fires.
    pub fn poll(
        &mut self,
        now: Instant,
        resume_options: impl FnOnce() -> ResumeOptions,
        waker: &Waker,
    ) -> Option<RaceCommand> {
        let is_overdue = |it: &LiveAttempt| it.overdue_at().is_some_and(|at| at <= now);
        if self.commands.is_empty() && self.keeps_time() && self.state.live().all(is_overdue) {
            self.add_attempt(now, resume_options(), waker);
        }
        self.commands.pop_front()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        match self.timer {
            _ if !self.keeps_time() => None,
            Timer::At(at) => Some(at),
            _ => self.state.live().map(LiveAttempt::overdue_at).max()?,
        }
    }

    pub fn is_live(&self, id: AttemptId) -> bool {
        self.state.live().any(|attempt| attempt.id == id)
    }

    pub fn leads(&self, id: AttemptId) -> bool {
        self.state.leader().is_some_and(|leader| leader.id == id)
    }

    /// Whether an engine is working on the request.
    pub fn has_reached_engine(&self) -> bool {
        self.state.leader().is_some() && self.is_running() || self.state.live().any(|it| it.is_sent)
    }

    /// The route that wrote the output so far, or else one that has been sent the request.
    pub fn last_recipient(&self) -> Option<&Arc<Route>> {
        let sent = || self.state.live().find(|attempt| attempt.is_sent);
        self.last_writer()
            .or_else(|| Some(sent()?.dispatch.route()))
    }

    pub fn leader(&self) -> Option<&Arc<Route>> {
        Some(self.state.leader()?.dispatch.route())
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn log(&self) -> &[EndedAttempt] {
        &self.log
    }

    fn is_running(&self) -> bool {
        self.state.live().next().is_some()
    }

    fn keeps_time(&self) -> bool {
        self.timer != Timer::Paused && !matches!(self.state, State::Ended { .. })
    }

    fn set_timer(&mut self, timer: Timer) {
        if self.timer != Timer::Paused {
            self.timer = timer;
        }
    }

    /// Leaves an attempt that has given a token as the only one, and as the leader.
    fn decide_for(&mut self, now: Instant, id: AttemptId) -> Lead {
        let led = self.leads(id);
        let Some(winner) = self.state.remove(id) else {
            return Lead::Stale;
        };
        if let Some(leader) = self.state.leader()
            && winner.tokens_resent < leader.tokens_resent + leader.tokens_received
        {
            self.stall_factor = (self.stall_factor * STALL_FACTOR_STEP).min(STALL_FACTOR_MAX);
        }
        let lead = match led {
            true => Lead::Kept,
            false => Lead::Taken(winner.from),
        };
        if let State::Waiting(loser) | State::Streaming(loser) =
            std::mem::replace(&mut self.state, State::Streaming(winner))
        {
            self.cancel(now, loser, AttemptEnd::Lost);
        }
        lead
    }

    fn remove_failed(&mut self, id: AttemptId) -> Option<LiveAttempt> {
        let led = self.leads(id);
        let attempt = self.state.remove(id)?;
        if led {
            self.purpose = Purpose::Resume;
        } else if self.purpose == Purpose::First {
            self.purpose = Purpose::Retry;
        }
        self.set_timer(Timer::WhenOverdue);
        Some(attempt)
    }

    /// Starts the first attempt, or a rival of those that are overdue, if a route can be had.
    fn add_attempt(&mut self, now: Instant, options: ResumeOptions, waker: &Waker) {
        let is_dead = |it: &&LiveAttempt| it.dead_at().is_some_and(|at| at <= now);
        let dead = self.state.live().find(is_dead).map(|attempt| attempt.id);
        if let Some(id) = dead {
            return self.handle_fault(now, id, Fault::Silent, false);
        }
        let search = match self.failures.are_too_many() || self.log.len() >= ATTEMPTS_MAX {
            true => PickOutcome::Hopeless,
            false => self.find_route(now, options, waker),
        };
        let soon = now + PICK_INTERVAL;
        match (search, self.is_running()) {
            (PickOutcome::Found(dispatch, from), _) => self.start(now, dispatch, from, options),
            (PickOutcome::RetryAt(at), true) => self.timer = Timer::At(at.min(soon)),
            (PickOutcome::RetryAt(at), false) => self.timer = Timer::At(at),
            (PickOutcome::Hopeless, true) => self.timer = Timer::At(soon),
            (PickOutcome::Hopeless, false) => self.give_up(),
        }
    }

    /// Routes that this request has not tried come first, wherever they would have to resume from.
    /// Only then, and after a pause, is a route given another chance.
    fn find_route(&mut self, now: Instant, options: ResumeOptions, waker: &Waker) -> PickOutcome {
        let busy = self.state.live().map(|it| it.dispatch.route().id());
        let busy: Vec<_> = busy.collect();
        let tried = [&busy[..], &self.failures.recent].concat();
        let points = |repeats| options.points.iter().map(move |&from| (repeats, from));
        for (repeats, from) in points(false).chain(points(true)) {
            let avoided = match (repeats, self.failures.back_off_ends_at()) {
                (false, _) => &tried[..],
                _ if busy.is_empty() && self.failures.are_too_many_repeats() => break,
                (true, Some(at)) if now < at => return PickOutcome::RetryAt(at),
                _ if self.may_race_on_own_routes(now) => &[],
                _ => &busy[..],
            };
            let resent_tokens = options.resent_tokens(from);
            let pick_options = PickOptions {
                purpose: self.next_purpose(),
                racing: !busy.is_empty(),
                needs: from.needs(),
                extra_tokens: self.failures.unseen_tokens.saturating_add(resent_tokens),
                writer: self.last_writer().map(|route| route.capability()),
                failed: &tried,
                barred: &[&self.failures.barred, avoided].concat(),
            };
            match self.placement.pick(now, &pick_options, waker) {
                Pick::Go(dispatch) => return PickOutcome::Found(dispatch, from),
                Pick::Wait { until } => return PickOutcome::RetryAt(until),
                Pick::Overloaded | Pick::NoRoute => {}
            }
        }
        PickOutcome::Hopeless
    }

    fn may_race_on_own_routes(&self, now: Instant) -> bool {
        self.state.live().all(|attempt| {
            let open_at = attempt.own_route_open_at(self.leads(attempt.id));
            open_at.is_some_and(|at| at <= now)
        })
    }

    /// The route that wrote the output so far.
    fn last_writer(&self) -> Option<&Arc<Route>> {
        let ended = || self.log.iter().rfind(|it| it.tokens_received > 0);
        self.leader().or_else(|| ended().map(|it| &it.route))
    }

    fn next_purpose(&self) -> Purpose {
        match self.state {
            State::Unplaced | State::Ended { .. } => self.purpose,
            State::Streaming(_) | State::Resuming { .. } => Purpose::Resume,
            _ if self.purpose == Purpose::Resume => Purpose::Resume,
            State::Waiting(_) | State::Hedging { .. } => Purpose::Hedge,
        }
    }

    fn start(
        &mut self,
        now: Instant,
        dispatch: Dispatch,
        from: ResumeFrom,
        options: ResumeOptions,
    ) {
        let live = self.state.live().count();
        self.rivals_replaced += u32::from(live > 1);
        let start = AttemptStart {
            id: AttemptId((self.log.len() + live) as u32),
            route: dispatch.route().clone(),
            from,
            sends_cap: !self.failures.cap_refused,
        };
        let attempt = LiveAttempt {
            id: start.id,
            purpose: self.next_purpose(),
            from,
            has_cap: start.sends_cap,
            is_sent: false,
            tokens_resent: options.resent_tokens(from),
            tokens_received: 0,
            active_at: now,
            window: Some(dispatch.window() * (1 << self.rivals_replaced.min(16))),
            dispatch,
        };
        if let Some(replaced) = self.state.add(attempt) {
            self.cancel(now, replaced, AttemptEnd::Lost);
        }
        self.timer = Timer::WhenOverdue;
        self.commands.push_back(RaceCommand::Start(start));
    }

    fn give_up(&mut self) {
        self.state = State::Ended { leader: None };
        let command = RaceCommand::GiveUp(self.failures.last_fault());
        self.commands.push_back(command);
    }

    fn cancel(&mut self, now: Instant, attempt: LiveAttempt, end: AttemptEnd) {
        self.commands.push_back(RaceCommand::Cancel(attempt.id));
        self.retire(now, attempt, end);
    }

    fn retire(&mut self, now: Instant, attempt: LiveAttempt, end: AttemptEnd) {
        self.record(&attempt, end);
        attempt.dispatch.end(now, end);
    }

    fn record(&mut self, attempt: &LiveAttempt, end: AttemptEnd) {
        self.log.push(EndedAttempt {
            route: attempt.dispatch.route().clone(),
            purpose: attempt.purpose,
            end,
            tokens_received: attempt.tokens_received,
        });
    }
}

fn prompt_alone_fits(fault: Fault) -> bool {
    matches!(
        fault,
        Fault::ContextOverflow { prompt_tokens: Some(prompt), context_length: Some(room) }
            if prompt < room
    )
}
