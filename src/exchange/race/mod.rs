//! The attempts of one round: first try, retry, hedge, resume and redo.
//!
//! A [`Race`] owns no socket, clock or text. It is told what its attempts did, and [`Race::poll`]
//! answers with what to start or cancel. It ignores news of an attempt that it has cancelled.

mod attempt;
mod doubts;
mod ended;
mod failures;
mod resume;
mod search;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub use attempt::{AttemptId, AttemptNotes};
pub use ended::EndedAttempt;
pub use resume::{ResumeFrom, ResumeOptions};

use crate::canonical::{Abilities, Fault, Money, Purpose};
use crate::catalog::{Dispatch, Placement, Route};
use crate::routing::{AttemptEnd, ReplyEnding, ReplyTraits, Routable, RouteId};
use attempt::{LiveAttempt, SILENCE_MAX, State};
use doubts::{Doubts, Inquiry, Prospect};
use failures::{Failures, RouteMark};
use search::{RouteSearch, SearchEnd};

/// This bounds a request whose attempts keep dying after a little output.
const ATTEMPTS_MAX: usize = 64;
/// Each takeover that throws work away makes the stall window this many times longer, in case every
/// attempt meets the same silence.
const STALL_FACTOR_STEP: u32 = 4;
const STALL_FACTOR_MAX: u32 = 1024;
/// A silence that may be the model's own is raced twice, and then sat out until it is this long.
const OWN_SILENCE_MAX: Duration = Duration::from_secs(600);
/// A chunk of joined tokens may take this long on a route that has merely become busy.
const JOINED_CHUNK_WAIT_MAX: Duration = Duration::from_secs(2);
const TRIAL_CHECK_INTERVAL: Duration = Duration::from_millis(25);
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
    doubts: Doubts,
    /// The seconds that earlier leaders took to write the output so far.
    written_seconds: f32,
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
    /// With this token the attempt becomes the leader.
    Taken(ResumeFrom),
    Kept,
    /// The attempt is a rival on probation. Its output counts only if it takes the lead later.
    Behind,
}

/// What can be said at a glance of a reply that its engine has ended.
#[derive(Clone, Copy, Debug)]
pub struct ReplyReview {
    pub flaw: Option<ReplyFlaw>,
    pub traits: ReplyTraits,
}

/// Why a reply needs a second opinion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyFlaw {
    /// The attempt added no answer, though nothing cut it short. Its own route may do better.
    Empty,
    /// The engine named a cap or a filter that nothing explains. Only another route may do better.
    CutShort,
}

impl Race {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            state: State::Unplaced,
            timer: Timer::WhenOverdue,
            purpose: Purpose::First,
            failures: Failures::default(),
            doubts: Doubts::default(),
            written_seconds: 0.0,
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

    /// Reports real tokens. The attempt that gives one leads, and any other is cancelled, unless
    /// it is a rival on probation.
    pub fn handle_tokens(&mut self, now: Instant, id: AttemptId, tokens: u32) -> Lead {
        let (lead, is_new_read) = match &mut self.state {
            State::Streaming(leader) if leader.id == id => (
                Lead::Kept,
                leader.note_tokens(now, tokens, self.stall_factor),
            ),
            State::Resuming { leader, rival }
                if rival.id == id && rival.stays_behind(leader, tokens) =>
            {
                rival.note_tokens(now, tokens, self.stall_factor);
                self.set_timer(Timer::WhenOverdue);
                return Lead::Behind;
            }
            _ => (self.decide_for(now, id, tokens), true),
        };
        if is_new_read && lead != Lead::Stale {
            self.rivals_replaced = 0;
            self.set_timer(Timer::WhenOverdue);
        }
        lead
    }

    /// Lets a rival take the lead with its next token.
    pub fn end_probation(&mut self, id: AttemptId) {
        for attempt in self.state.live_mut() {
            attempt.is_on_probation &= attempt.id != id;
        }
    }

    /// Reports that an attempt's output is complete, so that it leads and its silence is no stall.
    pub fn handle_output_end(&mut self, now: Instant, id: AttemptId) -> Lead {
        self.end_probation(id);
        let lead = self.handle_tokens(now, id, 0);
        if let State::Streaming(leader) = &mut self.state
            && leader.id == id
        {
            leader.window = None;
        }
        lead
    }

    /// Judges a reply that its engine has ended. If it does not stand, its attempt has this fault.
    pub fn judge(
        &mut self,
        id: AttemptId,
        review: ReplyReview,
        resume_options: impl FnOnce() -> ResumeOptions,
    ) -> Option<Fault> {
        let attempt = self.state.live_mut().find(|attempt| attempt.id == id)?;
        let route = attempt.dispatch.route();
        if review.traits.ending == ReplyEnding::Unstated && route.finish_reasons().are_usual() {
            // With no other route to finish its replies, what is usual for this one has to follow it.
            let others = (self.placement).witnesses_beside(route.id(), Abilities::empty());
            if attempt.from == ResumeFrom::Fresh && others == 0 {
                route.finish_reasons().note(ReplyEnding::Unstated);
            }
            return Some(Fault::Unfinished);
        }
        if let Some(flaw) = review.flaw {
            let placement = &self.placement;
            let can_take_over = |from: &ResumeFrom| match flaw {
                ReplyFlaw::Empty => placement.has_route_with(from.needs()),
                ReplyFlaw::CutShort => placement.witnesses_beside(route.id(), from.needs()) > 0,
            };
            if !self.doubts.confirm_reply(route.id(), placement)
                && resume_options().points.iter().any(can_take_over)
            {
                return Some(match flaw {
                    ReplyFlaw::Empty => Fault::Empty,
                    ReplyFlaw::CutShort => Fault::CutShort,
                });
            }
            self.doubts.excuse_replies();
        }
        self.doubts.refute_replies(&self.placement);
        attempt.dispatch.note_traits(review.traits);
        None
    }

    /// `has_grown` says that the reply has grown for good since the last failure.
    pub fn handle_fault(&mut self, now: Instant, id: AttemptId, fault: Fault, has_grown: bool) {
        let Some(attempt) = self.remove_failed(id) else {
            return;
        };
        let route = attempt.dispatch.route().clone();
        let is_fresh = attempt.from == ResumeFrom::Fresh;
        let refuses_cap = attempt.has_cap && prompt_alone_fits(fault);
        // A failing route's 503 is more likely an outage than a full queue.
        let is_full = matches!(fault, Fault::Busy { .. })
            && !(attempt.has_answered || attempt.dispatch.is_route_failing());
        let was_silent_before = (self.log.iter())
            .any(|it| it.end == AttemptEnd::Failed(Fault::Silent) && it.route.id() == route.id());
        self.cancel(now, attempt, AttemptEnd::Failed(fault));
        if has_grown {
            self.failures.start_over();
            self.doubts.refute_replies(&self.placement);
        }
        if !is_full {
            self.placement.end_wait();
        }
        match fault {
            _ if refuses_cap => self.failures.cap_refused = true,
            Fault::Rejected(_) | Fault::ContextOverflow { .. } if !is_fresh => {
                self.failures.mark(route.id(), RouteMark::RefusesResume);
            }
            Fault::Empty | Fault::CutShort => self.doubts.add(now, route, fault),
            _ if fault.is_refusal() => self.doubts.add(now, route, fault),
            _ => {
                self.failures.last_fault = Some(fault);
                match fault {
                    _ if is_full => self.failures.mark(route.id(), RouteMark::Full),
                    Fault::ContextOverflow {
                        prompt_tokens,
                        context_length,
                    } => self.handle_overflow(route.id(), prompt_tokens.max(context_length)),
                    Fault::Silent if was_silent_before => {
                        self.failures.mark(route.id(), RouteMark::Barred)
                    }
                    _ => self.failures.add(now, route.id()),
                }
            }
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
            self.record(now, &attempt, AttemptEnd::Failed(Fault::Broken));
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
        self.placement.end_wait();
        if let Some(leader) = self.leader().map(|route| route.id()) {
            self.failures.mark(leader, RouteMark::Failed);
        }
        self.written_seconds = 0.0;
        self.conclude(now, AttemptEnd::InvalidOutput);
        (self.state, self.purpose) = (State::Unplaced, Purpose::Redo);
    }

    /// Lets an attempt's tokens wait this long before they are read. False unless it runs alone and
    /// has given tokens, since a race must be decided at once.
    pub fn allow_read_delay(&mut self, id: AttemptId, delay: Duration) -> bool {
        match &mut self.state {
            State::Streaming(leader) if leader.id == id && leader.tokens_received > 0 => {
                leader.dispatch.set_read_delay(delay);
                true
            }
            _ => false,
        }
    }

    /// Notes that an attempt's engine keeps its tokens back until it has a chunk of them.
    pub fn expect_joined_tokens(&mut self, id: AttemptId) {
        if let Some(attempt) = self.state.find_mut(id) {
            attempt.dispatch.set_read_delay(JOINED_CHUNK_WAIT_MAX);
        }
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

    pub fn route_of(&self, id: AttemptId) -> Option<&Route> {
        let attempt = self.state.live().find(|attempt| attempt.id == id)?;
        Some(attempt.dispatch.route())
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

    pub fn notes_of(&mut self, id: AttemptId) -> Option<&mut AttemptNotes> {
        match self.state.find_mut(id) {
            Some(attempt) => Some(&mut attempt.notes),
            None => Some(&mut self.log.iter_mut().rfind(|it| it.id == id)?.notes),
        }
    }

    /// Gives the attempts of a race that is over, once.
    pub fn take_log(&mut self) -> Vec<EndedAttempt> {
        std::mem::take(&mut self.log)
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

    /// Only routes with a longer context are tried from now on.
    fn handle_overflow(&mut self, route: RouteId, tokens: Option<u32>) {
        self.failures.mark(route, RouteMark::Barred);
        let assumed = self.placement.demand().prompt_tokens;
        self.failures.unseen_tokens = tokens.unwrap_or(0).saturating_sub(assumed);
    }

    /// Leaves an attempt that has given tokens as the only one, and as the leader.
    fn decide_for(&mut self, now: Instant, id: AttemptId, tokens: u32) -> Lead {
        let led = self.leads(id);
        let Some(mut winner) = self.state.remove(id) else {
            return Lead::Stale;
        };
        if let Some(leader) = self.state.leader() {
            self.written_seconds += leader.dispatch.streamed_seconds();
            if winner.tokens_resent < leader.position() {
                self.stall_factor = (self.stall_factor * STALL_FACTOR_STEP).min(STALL_FACTOR_MAX);
            }
        }
        if winner.from == ResumeFrom::Fresh {
            self.written_seconds = 0.0;
        }
        let bar = |route| self.failures.mark(route, RouteMark::Barred);
        self.doubts.refute_refusals(&self.placement, bar);
        winner.note_tokens(now, tokens, self.stall_factor);
        let (from, route) = (winner.from, winner.dispatch.route().id());
        if let State::Waiting(loser) | State::Streaming(loser) =
            std::mem::replace(&mut self.state, State::Streaming(winner))
        {
            let end = match loser.id.0 < id.0 && loser.dispatch.route().id() != route {
                true => AttemptEnd::Outrun,
                false => AttemptEnd::Lost,
            };
            self.cancel(now, loser, end);
        }
        match led {
            true => Lead::Kept,
            false => Lead::Taken(from),
        }
    }

    fn remove_failed(&mut self, id: AttemptId) -> Option<LiveAttempt> {
        let led = self.leads(id);
        let attempt = self.state.remove(id)?;
        if led {
            self.written_seconds += attempt.dispatch.streamed_seconds();
            self.purpose = Purpose::Resume;
        } else if self.purpose == Purpose::First {
            self.purpose = Purpose::Retry;
        }
        self.set_timer(Timer::WhenOverdue);
        Some(attempt)
    }

    /// Starts the first attempt, or a rival of those that are overdue, if a route can be had.
    fn add_attempt(&mut self, now: Instant, options: ResumeOptions, waker: &Waker) {
        let dead = self.state.live().find(|it| it.is_dead(now, options));
        if let Some(id) = dead.map(|it| it.id) {
            return self.handle_fault(now, id, Fault::Silent, false);
        }
        for attempt in self
            .state
            .live()
            .filter(|it| now >= it.active_at + SILENCE_MAX)
        {
            attempt.dispatch.try_route_if_silent(now, now - SILENCE_MAX);
        }
        let leader = self.state.leader();
        let leader_seconds = leader.map_or(0.0, |it| it.dispatch.streamed_seconds());
        let options = options.after_writing_for(self.written_seconds + leader_seconds);
        let soon = now + PICK_INTERVAL;
        match (self.find_route(now, options, waker), self.is_running()) {
            (SearchEnd::Found(dispatch, from), _) => self.start(now, dispatch, from, options),
            (SearchEnd::RetryAt(at), true) => self.timer = Timer::At(at.min(soon)),
            (SearchEnd::RetryAt(at), false) => self.timer = Timer::At(at),
            (SearchEnd::Hopeless, true) => self.timer = Timer::At(soon),
            (SearchEnd::Hopeless, false) => self.give_up(),
        }
    }

    fn find_route(&mut self, now: Instant, options: ResumeOptions, waker: &Waker) -> SearchEnd {
        let is_spent = self.failures.are_too_many() || self.log.len() >= ATTEMPTS_MAX;
        if is_spent || options.may_buffer && self.sits_out_silence(now) {
            return SearchEnd::Hopeless;
        }
        self.doubts.confirm_refusal(now, &self.placement);
        // Each turn decides one doubt.
        while self.doubts.upheld_refusal().is_none() {
            if self.doubts.await_witness(now, &self.placement) {
                return SearchEnd::RetryAt(now + TRIAL_CHECK_INTERVAL);
            }
            let live = || self.state.live();
            let is_open = |it: &LiveAttempt| it.own_route_open_at().is_some_and(|at| at <= now);
            let search = RouteSearch {
                purpose: self.next_purpose(),
                options,
                live: live().map(|it| it.dispatch.route().id()).collect(),
                may_race_on_own_routes: live().all(is_open),
                writer: self.last_writer().map(|route| route.capability()),
                failures: &self.failures,
                doubts: &self.doubts,
            };
            match search.run(now, &mut self.placement, waker) {
                SearchEnd::Hopeless => {}
                end => return end,
            }
            let prospect = self.prospect();
            let bar = |route| self.failures.mark(route, RouteMark::Barred);
            match self.doubts.inquire(now, prospect, &self.placement, bar) {
                Inquiry::NothingToDecide => break,
                Inquiry::Pending => return SearchEnd::RetryAt(now + TRIAL_CHECK_INTERVAL),
                Inquiry::Decided => {}
            }
        }
        SearchEnd::Hopeless
    }

    fn prospect(&self) -> Prospect {
        let is_stuck = |it: &LiveAttempt| it.has_answered || it.dispatch.is_route_failing();
        match self.is_running() {
            false => Prospect::None,
            true if self.state.live().all(is_stuck) => Prospect::Poor,
            true => Prospect::Good,
        }
    }

    /// Whether two rivals have met the same silence, on routes that nothing else speaks against.
    fn sits_out_silence(&self, now: Instant) -> bool {
        let is_plausible = |it: &LiveAttempt| {
            now < it.active_at + OWN_SILENCE_MAX && !it.dispatch.is_route_failing()
        };
        self.rivals_replaced > 0 && self.state.live().filter(|it| is_plausible(it)).count() == 2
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
            notes: AttemptNotes::default(),
            from,
            has_cap: start.sends_cap,
            is_sent: false,
            has_answered: false,
            is_on_probation: options.may_buffer,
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
        let fault = self.doubts.upheld_refusal().or(self.failures.last_fault);
        self.commands.push_back(RaceCommand::GiveUp(fault));
    }

    fn cancel(&mut self, now: Instant, attempt: LiveAttempt, end: AttemptEnd) {
        self.commands.push_back(RaceCommand::Cancel(attempt.id));
        self.retire(now, attempt, end);
    }

    fn retire(&mut self, now: Instant, attempt: LiveAttempt, end: AttemptEnd) {
        self.record(now, &attempt, end);
        attempt.dispatch.end(now, end);
    }

    fn record(&mut self, now: Instant, attempt: &LiveAttempt, end: AttemptEnd) {
        self.log.push(EndedAttempt {
            route: attempt.dispatch.route().clone(),
            id: attempt.id,
            purpose: attempt.purpose,
            pick: attempt.dispatch.account(end),
            notes: attempt.notes,
            was_sent: attempt.is_sent,
            end,
            ended_at: now,
            cost: Money::ZERO,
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
