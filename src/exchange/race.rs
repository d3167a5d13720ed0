//! The attempts of one round: first try, retry, hedge, resume and redo.
//!
//! A [`Race`] owns no socket, clock or text. It is told what its attempts did, and
//! [`Race::poll`] answers with what to start or cancel. News of an attempt that it has cancelled
//! is normal, and is ignored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::canonical::{Abilities, Fault, Purpose};
use crate::catalog::{Dispatch, Pick, Placement, Route};
use crate::memory::prefetch;
use crate::routing::{AttemptEnd, PickOptions, Routable, RouteId};

const LIVE_ATTEMPTS_MAX: usize = 2;
/// An overdue attempt is dead once its route has shown no sign of life for this long.
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// Failures in a row that added nothing to the reply.
const FRUITLESS_MAX: usize = 16;
/// Those among them on a route that had already failed.
const REPEATS_MAX: u32 = 3;
/// Bounds a request whose attempts keep dying after a little output.
const ATTEMPTS_MAX: usize = 64;
const BACK_OFF_FIRST: Duration = Duration::from_millis(50);
const BACK_OFF_MAX: Duration = Duration::from_secs(30);
/// How overdue an attempt must be before it is raced on its own route. A second copy of a long
/// prompt would only slow the first, so a late first token gets far more patience than a stall.
const SAME_ROUTE_PATIENCE_FIRST_TOKEN: Duration = Duration::from_secs(30);
const SAME_ROUTE_PATIENCE_STALL: Duration = Duration::from_secs(2);
/// A silence can be the model's own, as when an engine buffers a long call, and then each attempt
/// that starts over meets it again. So each such setback makes a stall this many times longer.
const SETBACK_FACTOR: u32 = 4;
const STALL_FACTOR_MAX: u32 = 1024;
/// How often to look again for a route while an attempt is overdue and there is none.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub struct Race {
    placement: Placement,
    /// The oldest first.
    live: Vec<Attempt>,
    steps: VecDeque<Step>,
    next_id: u32,
    /// Why the next attempt would start, if none is live.
    purpose: Purpose,
    streak: Streak,
    /// Routes that cannot take this request at all.
    barred: Vec<RouteId>,
    /// What an engine's overflow error showed the prompt to have beyond our figure.
    unseen_tokens: u32,
    /// Until an engine finds no room for the cap beside the prompt.
    sends_cap: bool,
    /// Races since the last token, each of which doubles the next one's window.
    rematches: u32,
    /// Multiplies the routes' stall windows.
    stall_factor: u32,
    ask_again_at: Option<Instant>,
    paused: bool,
    over: bool,
    log: Vec<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId(pub u32);

#[derive(Debug)]
pub enum Step {
    Start {
        attempt: AttemptId,
        route: Arc<Route>,
        basis: ResumeFrom,
    },
    Cancel(AttemptId),
    /// The last fault, if any attempt was made.
    GiveUp(Option<Fault>),
}

/// What an attempt is sent beside the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResumeFrom {
    Fresh,
    /// The trace so far.
    Trace,
    /// The answer so far.
    Answer,
}

/// How a new attempt could take over, given what the client has seen.
#[derive(Clone, Copy, Debug)]
pub struct ResumeOptions {
    /// The best first. Empty if nothing can take over.
    pub bases: &'static [ResumeFrom],
    pub transcript_tokens: u32,
}

impl ResumeOptions {
    pub const FRESH: Self = Self {
        bases: &[ResumeFrom::Fresh],
        transcript_tokens: 0,
    };

    fn resent_tokens(self, basis: ResumeFrom) -> u32 {
        match basis {
            ResumeFrom::Fresh => 0,
            ResumeFrom::Trace | ResumeFrom::Answer => self.transcript_tokens,
        }
    }
}

/// Whose a token is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lead {
    /// The attempt has been cancelled.
    Stale,
    /// The attempt's first token, with which it takes over.
    Taken(ResumeFrom),
    Kept,
}

/// An attempt that has ended.
#[derive(Debug)]
pub struct Record {
    pub route: Arc<Route>,
    pub purpose: Purpose,
    pub verdict: AttemptEnd,
    pub tokens_heard: u32,
}

struct Attempt {
    id: AttemptId,
    dispatch: Dispatch,
    purpose: Purpose,
    basis: ResumeFrom,
    has_cap: bool,
    leads: bool,
    tokens_resent: u32,
    tokens_heard: u32,
    /// Its start, or its last token.
    active_at: Instant,
    /// How long it may be silent before it is raced; `None` once it has said all.
    window: Option<Duration>,
}

impl Attempt {
    fn due(&self) -> Option<Instant> {
        Some(self.active_at + self.window?)
    }

    fn dead_at(&self) -> Option<Instant> {
        let alive_at = self.active_at.max(self.dispatch.last_sign_of_life());
        Some(self.due()?.max(alive_at + SILENCE_MAX))
    }

    fn same_route_due(&self) -> Option<Instant> {
        let patience = match self.basis {
            ResumeFrom::Fresh if !self.leads => {
                SAME_ROUTE_PATIENCE_FIRST_TOKEN.max(4 * self.window?)
            }
            _ => SAME_ROUTE_PATIENCE_STALL.max(self.window?),
        };
        Some(self.due()? + patience)
    }
}

/// The failures since the reply last grew.
#[derive(Default)]
struct Streak {
    failed: Vec<RouteId>,
    repeats: u32,
    last: Option<(Instant, Fault)>,
}

impl Streak {
    fn repeat_allowed_at(&self) -> Option<Instant> {
        let back_off = BACK_OFF_FIRST.saturating_mul(4u32.saturating_pow(self.repeats));
        self.last.map(|(at, _)| at + back_off.min(BACK_OFF_MAX))
    }
}

impl Race {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            live: Vec::with_capacity(1),
            steps: VecDeque::new(),
            next_id: 0,
            purpose: Purpose::First,
            streak: Streak::default(),
            barred: Vec::new(),
            unseen_tokens: 0,
            sends_cap: true,
            rematches: 0,
            stall_factor: 1,
            ask_again_at: None,
            paused: false,
            over: false,
            log: Vec::new(),
        }
    }

    /// Reports real tokens. The attempt that gives one wins, and any other is cancelled.
    pub fn handle_tokens(&mut self, now: Instant, id: AttemptId, tokens: u32) -> Lead {
        let Some(index) = self.position(id) else {
            return Lead::Stale;
        };
        if self.live.len() > 1 {
            self.cancel_rival_of(now, index);
        }
        let attempt = &mut self.live[0];
        attempt.tokens_heard += tokens;
        (self.rematches, self.ask_again_at) = (0, None);
        let is_same_read = std::mem::replace(&mut attempt.active_at, now) == now;
        let lead = match std::mem::replace(&mut attempt.leads, true) {
            true if is_same_read => return Lead::Kept,
            true => {
                attempt.dispatch.progress(now);
                Lead::Kept
            }
            false => {
                attempt.dispatch.first_token(now);
                Lead::Taken(attempt.basis)
            }
        };
        let stall_window = |_| attempt.dispatch.stall_window() * self.stall_factor;
        attempt.window = attempt.window.map(stall_window);
        lead
    }

    /// Reports that an attempt has said all, so that its silence is no stall.
    pub fn handle_last_word(&mut self, now: Instant, id: AttemptId) -> Lead {
        let lead = self.handle_tokens(now, id, 0);
        if lead != Lead::Stale {
            self.live[0].window = None;
        }
        lead
    }

    /// `fruitful` says that the reply has grown for good since the last failure.
    pub fn handle_fault(&mut self, now: Instant, id: AttemptId, fault: Fault, fruitful: bool) {
        let Some(index) = self.position(id) else {
            return;
        };
        let attempt = &self.live[index];
        let (route, fresh) = (
            attempt.dispatch.route().id(),
            attempt.basis == ResumeFrom::Fresh,
        );
        let refuses_cap = attempt.has_cap && prompt_alone_fits(fault);
        if attempt.leads {
            self.purpose = Purpose::Resume;
        } else if self.purpose == Purpose::First {
            self.purpose = Purpose::Retry;
        }
        self.cancel(now, index, AttemptEnd::Failed(fault));
        self.ask_again_at = None;
        if refuses_cap {
            self.sends_cap = false;
            return;
        }

        if fruitful {
            self.streak = Streak::default();
        }
        self.streak.repeats += u32::from(self.streak.failed.contains(&route));
        self.streak.failed.push(route);
        self.streak.last = Some((now, fault));

        let hopeless = match fault {
            Fault::Rejected => fresh,
            Fault::ContextOverflow {
                prompt_tokens,
                context_length,
            } => match prompt_tokens.max(context_length) {
                Some(tokens) if fresh => {
                    let assumed = self.placement.demand().prompt_tokens;
                    self.unseen_tokens = tokens.saturating_sub(assumed);
                    false
                }
                _ => fresh,
            },
            _ => return,
        };
        self.barred.push(route);
        if hopeless && self.live.is_empty() {
            self.give_up();
        }
    }

    /// Stops reading every attempt. The race then only waits for [`Self::conclude`] or
    /// [`Self::redo`].
    pub fn halt(&mut self) {
        self.over = true;
        let cancels = self.live.iter().map(|attempt| Step::Cancel(attempt.id));
        self.steps.extend(cancels);
    }

    /// Like [`Self::halt`], for a leader whose reply has ended by itself.
    pub fn finish(&mut self) {
        self.over = true;
    }

    /// Ends the race, and teaches the router how its leader did.
    pub fn conclude(&mut self, now: Instant, verdict: AttemptEnd) {
        self.over = true;
        while let Some(attempt) = self.live.pop() {
            let verdict = if attempt.leads {
                verdict
            } else {
                AttemptEnd::Abandoned
            };
            self.retire(now, attempt, verdict);
        }
    }

    /// Throws out the leader's output and tries again, on another route if there is one.
    pub fn redo(&mut self, now: Instant) {
        self.streak = Streak::default();
        let leader = self.leader().map(|route| route.id());
        self.streak.failed.extend(leader);
        self.conclude(now, AttemptEnd::InvalidOutput);
        (self.over, self.purpose) = (false, Purpose::Redo);
    }

    /// While we are not reading, an attempt's silence is our own doing.
    pub fn set_paused(&mut self, now: Instant, paused: bool) {
        if self.paused && !paused {
            for attempt in &mut self.live {
                attempt.active_at = now;
                attempt.dispatch.resume_clock(now);
            }
            // No attempt is overdue any more, and one that failed meanwhile needs a successor.
            self.ask_again_at = self.live.is_empty().then_some(now);
        }
        self.paused = paused;
    }

    /// The next thing to do. Call it until it gives `None`, and again after any news, at
    /// [`Self::wake_at`], and when `waker` fires.
    pub fn poll(&mut self, now: Instant, footing: ResumeOptions, waker: &Waker) -> Option<Step> {
        if self.steps.is_empty() && !self.over && !self.paused && self.all_overdue(now) {
            self.find_help(now, footing, waker);
        }
        self.steps.pop_front()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        if self.over || self.paused {
            return None;
        }
        self.ask_again_at
            .or_else(|| self.live.iter().map(Attempt::due).max()?)
    }

    pub fn is_live(&self, id: AttemptId) -> bool {
        self.position(id).is_some()
    }

    pub fn leads(&self, id: AttemptId) -> bool {
        self.live
            .iter()
            .any(|attempt| attempt.id == id && attempt.leads)
    }

    /// Whether a new attempt is told the cap. The gateway enforces it either way.
    pub fn sends_cap(&self) -> bool {
        self.sends_cap
    }

    /// Whether an engine is working on the request.
    pub fn is_running(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn leader(&self) -> Option<&Arc<Route>> {
        let leader = self.live.iter().find(|attempt| attempt.leads)?;
        Some(leader.dispatch.route())
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn prefetch(&self) {
        prefetch(&self.live[..]);
        self.placement.prefetch();
    }

    pub fn log(&self) -> &[Record] {
        &self.log
    }

    fn position(&self, id: AttemptId) -> Option<usize> {
        let position = self.live.iter().position(|attempt| attempt.id == id);
        position.filter(|_| !self.over)
    }

    fn all_overdue(&self, now: Instant) -> bool {
        let overdue = |attempt: &Attempt| attempt.due().is_some_and(|due| due <= now);
        self.live.iter().all(overdue)
    }

    fn find_help(&mut self, now: Instant, footing: ResumeOptions, waker: &Waker) {
        let dead = |attempt: &&Attempt| attempt.dead_at().is_some_and(|at| at <= now);
        if let Some(attempt) = self.live.iter().find(dead) {
            return self.handle_fault(now, attempt.id, Fault::Silent, false);
        }
        let exhausted = self.streak.failed.len() >= FRUITLESS_MAX || self.log.len() >= ATTEMPTS_MAX;
        let pick = match exhausted {
            true => Err(None),
            false => self.pick(now, footing, waker),
        };
        match pick {
            Ok((dispatch, basis)) => self.start(now, dispatch, basis, footing),
            Err(None) if self.live.is_empty() => self.give_up(),
            Err(until) if self.live.is_empty() => self.ask_again_at = until,
            Err(until) => {
                let soon = now + LOOK_AGAIN;
                self.ask_again_at = Some(until.map_or(soon, |until| until.min(soon)));
            }
        }
    }

    /// A route, or else when to ask again, if ever.
    ///
    /// Routes that this request has not tried come first, whatever basis they need. Only then,
    /// and after a pause, is a route given another chance.
    fn pick(
        &mut self,
        now: Instant,
        footing: ResumeOptions,
        waker: &Waker,
    ) -> Result<(Dispatch, ResumeFrom), Option<Instant>> {
        let busy = self
            .live
            .iter()
            .map(|attempt| attempt.dispatch.route().id());
        let tried: Vec<_> = busy.chain(self.streak.failed.iter().copied()).collect();
        let bases = |repeats| footing.bases.iter().map(move |&basis| (repeats, basis));
        for (repeats, basis) in bases(false).chain(bases(true)) {
            let avoided = match repeats {
                true => &tried[..self.busy_routes_to_avoid(now)?],
                false => &tried[..],
            };
            let needs = match basis {
                ResumeFrom::Fresh => Abilities::empty(),
                ResumeFrom::Trace => Abilities::TRACE_CONTINUATION,
                ResumeFrom::Answer => Abilities::CONTINUATION,
            };
            let resent_tokens = footing.resent_tokens(basis);
            let options = PickOptions {
                purpose: self.next_purpose(),
                racing: !self.live.is_empty(),
                needs,
                extra_tokens: self.unseen_tokens.saturating_add(resent_tokens),
                writer: self.last_writer().map(|route| route.capability()),
                failed: &tried,
                barred: &[&self.barred, avoided].concat(),
            };
            match self.placement.pick(now, &options, waker) {
                Pick::Go(dispatch) => return Ok((dispatch, basis)),
                Pick::Wait { until } => return Err(Some(until)),
                Pick::Overloaded | Pick::NoRoute => {}
            }
        }
        Err(None)
    }

    fn last_writer(&self) -> Option<&Arc<Route>> {
        let ended = || self.log.iter().rfind(|record| record.tokens_heard > 0);
        self.leader()
            .or_else(|| ended().map(|record| &record.route))
    }

    /// Whether a route that has been tried may be tried again: if so, how many of the live
    /// attempts' routes to leave alone, and if not, until when.
    fn busy_routes_to_avoid(&self, now: Instant) -> Result<usize, Option<Instant>> {
        if self.live.is_empty() && self.streak.repeats >= REPEATS_MAX {
            return Err(None);
        }
        if let Some(at) = self.streak.repeat_allowed_at().filter(|&at| now < at) {
            return Err(Some(at));
        }
        let patient = |attempt: &Attempt| attempt.same_route_due().is_none_or(|due| now < due);
        Ok(if self.live.iter().any(patient) {
            self.live.len()
        } else {
            0
        })
    }

    fn next_purpose(&self) -> Purpose {
        match self.live.first() {
            None => self.purpose,
            Some(slow) if slow.leads || self.purpose == Purpose::Resume => Purpose::Resume,
            Some(_) => Purpose::Hedge,
        }
    }

    fn start(
        &mut self,
        now: Instant,
        dispatch: Dispatch,
        basis: ResumeFrom,
        footing: ResumeOptions,
    ) {
        let purpose = self.next_purpose();
        if self.live.len() == LIVE_ATTEMPTS_MAX {
            // The older attempt stays: it may be nearly through a long prompt.
            self.cancel(now, LIVE_ATTEMPTS_MAX - 1, AttemptEnd::Lost);
            self.rematches += 1;
        }
        let id = AttemptId(self.next_id);
        self.next_id += 1;
        self.ask_again_at = None;
        self.steps.push_back(Step::Start {
            attempt: id,
            route: dispatch.route().clone(),
            basis,
        });
        self.live.push(Attempt {
            id,
            purpose,
            basis,
            has_cap: self.sends_cap,
            leads: false,
            tokens_resent: footing.resent_tokens(basis),
            tokens_heard: 0,
            active_at: now,
            window: Some(dispatch.window() * (1 << self.rematches.min(16))),
            dispatch,
        });
    }

    fn give_up(&mut self) {
        self.over = true;
        let fault = self.streak.last.map(|(_, fault)| fault);
        self.steps.push_back(Step::GiveUp(fault));
    }

    fn cancel_rival_of(&mut self, now: Instant, winner: usize) {
        let loser = &self.live[1 - winner];
        let reached = loser.tokens_resent + loser.tokens_heard;
        if loser.leads && self.live[winner].tokens_resent < reached {
            self.stall_factor = (self.stall_factor * SETBACK_FACTOR).min(STALL_FACTOR_MAX);
        }
        self.cancel(now, 1 - winner, AttemptEnd::Lost);
    }

    fn cancel(&mut self, now: Instant, index: usize, verdict: AttemptEnd) {
        let attempt = self.live.remove(index);
        self.steps.push_back(Step::Cancel(attempt.id));
        self.retire(now, attempt, verdict);
    }

    fn retire(&mut self, now: Instant, attempt: Attempt, verdict: AttemptEnd) {
        self.log.push(Record {
            route: attempt.dispatch.route().clone(),
            purpose: attempt.purpose,
            verdict,
            tokens_heard: attempt.tokens_heard,
        });
        attempt.dispatch.end(now, verdict);
    }
}

fn prompt_alone_fits(fault: Fault) -> bool {
    matches!(
        fault,
        Fault::ContextOverflow { prompt_tokens: Some(prompt), context_length: Some(room) }
            if prompt < room
    )
}
