//! One request, from its admission to its charge, whatever its kind of work.
//!
//! An [`Exchange`] is told what happened (`handle_*`), tells the client through the [`EventSink`] that
//! it is lent, and says what to do next ([`Exchange::poll_action`]). Its [`Work`] leads it through
//! rounds. Each round is funded, is one [`Race`] of attempts, and is then checked. A round that
//! is split has a race for each of its parts.

mod funding;
mod meter;
mod pacing;
mod parts;
mod race;
mod races;
mod work;

use std::mem::replace;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub use meter::ExchangeSummary;
pub use pacing::ClientBacklog;
pub use race::{
    AttemptId, AttemptNotes, AttemptStart, EndedAttempt, Lead, Race, RaceCommand, ReplyFlaw,
    ReplyReview, ResumeFrom, ResumeOptions,
};
pub use work::{
    AttemptProgress, AttemptSpec, Delta, EventSink, PartId, ReaderOf, ReplyReader, RoundEnd,
    RoundResult, Step, Task, TaskCost, Validity, Work, WorkStatus,
};

use crate::admission::{Admitted, RequestMemory};
use crate::billing::{HoldPlan, HoldTarget, RoundSize};
use crate::canonical::{Error, ErrorCode, Event, Fault, Money, Refusal, RequestId, Tokens, Usage};
use crate::catalog::Route;
use crate::routing::AttemptEnd;
use crate::store::{Charge, ChargeOutcome};
use funding::Funding;
use meter::Meter;
use pacing::Pacing;
use races::Races;

const REDOS_MAX: u8 = 2;
/// A reply's ending waits for so many intervals for its charge to reach the disk. A pause of the
/// whole process, in which nothing could be written, then uses up only one of them.
const SETTLEMENT_INTERVALS_MAX: u8 = 10;
const SETTLEMENT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Exchange<W> {
    work: W,
    phase: Phase,
    races: Races,
    funding: Funding,
    pacing: Pacing,
    meter: Meter,
    workspace: u64,
    /// Other workspaces share the routes, and so their caches.
    has_neighbours: bool,
    memory: RequestMemory,
    /// The redos of the present round.
    redos: u8,
}

pub enum Action<W: Work> {
    /// Hold this much, and bring the answer to [`Exchange::handle_hold`].
    Hold(HoldTarget),
    /// Send the request, and bring what its reader finds to [`Exchange::handle_delta`].
    Start(AttemptId, Arc<Route>, W::Attempt),
    Cancel(AttemptId),
    /// Run it, and bring the result to [`Exchange::handle_task`].
    Run(Box<W::Task>),
    /// Write it durably, then call [`Exchange::handle_receipt`].
    Settle(Box<Charge>),
}

enum Phase {
    /// The work is to be asked for its next step.
    Ready(BetweenRaces),
    AwaitingHold(BetweenRaces),
    AwaitingTask(BetweenRaces),
    Racing,
    /// The charge is to be made.
    Charging(Closing),
    Settling(Box<Settlement>),
    Over,
}

/// Where a request stands while no race runs.
enum BetweenRaces {
    /// The first round has not been funded, and the client has been told nothing.
    Unfunded,
    BeforeRace,
    AfterRace(Closing),
    /// A round has been counted, and another may follow.
    BetweenRounds(ChargeOutcome),
}

/// How a round, or the whole request, has ended.
struct Closing {
    outcome: ChargeOutcome,
    failure: Option<Box<Error>>,
}

struct Settlement {
    interval_end: Instant,
    intervals_left: u8,
    usage: Usage,
    duration: Duration,
    outcome: ChargeOutcome,
    failure: Option<Box<Error>>,
}

impl<W: Work> Exchange<W> {
    pub fn new(id: RequestId, admitted: Admitted, work: W) -> Self {
        let unplanned = HoldPlan::new(
            work.model().prices,
            &Tokens::default(),
            RoundSize::default(),
        );
        Self {
            work,
            phase: Phase::Ready(BetweenRaces::Unfunded),
            races: Races::None,
            funding: Funding::new(unplanned),
            pacing: Pacing::new(admitted.arrived, admitted.streams),
            meter: Meter::new(id, admitted.arrived),
            workspace: admitted.workspace,
            has_neighbours: admitted.has_neighbours,
            memory: admitted.memory,
            redos: 0,
        }
    }

    /// The next thing to do. Call it until it gives `None`: after any news, at [`Self::wake_at`],
    /// and when `waker` fires.
    pub fn poll_action(
        &mut self,
        now: Instant,
        waker: &Waker,
        client: &mut EventSink,
    ) -> Option<Action<W>> {
        loop {
            let action = match self.races {
                Races::Parts(_) => self.poll_parts(now, waker, client),
                _ => self.poll_race(now, waker, client),
            };
            if action.is_some() {
                return action;
            }
            match &mut self.phase {
                Phase::Ready(_) => match self.take_step(now, client) {
                    None => continue,
                    action => return action,
                },
                Phase::Charging(_) => return self.charge(now),
                Phase::Settling(it) if it.interval_end <= now => {
                    it.interval_end = now + SETTLEMENT_INTERVAL;
                    it.intervals_left -= 1;
                    if it.intervals_left == 0 {
                        self.handle_receipt(Err(ledger_late()), client);
                    }
                }
                _ => {}
            }
            if self.keep_alive_at().is_some_and(|at| at <= now) {
                self.pacing.note_output(now);
                self.work.note_silence();
                client(Event::KeepAlive);
            }
            return None;
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let due = match &self.phase {
            Phase::Racing => self.races.wake_at().or(self.pacing.recheck_at()),
            Phase::Settling(settlement) => Some(settlement.interval_end),
            _ => None,
        };
        due.into_iter().chain(self.keep_alive_at()).min()
    }

    /// How many bytes of an attempt's reply may be read before the next [`Self::poll_action`]. It
    /// is none while we wait for the client or for money.
    pub fn read_allowance(&self) -> usize {
        match self.phase {
            Phase::Racing if self.pacing.is_paused() => 0,
            // Parts are charged for their input alone, which is held in full.
            Phase::Racing if matches!(self.races, Races::Parts(_)) => usize::MAX,
            Phase::Racing => {
                let output_tokens = self.work.status().output_tokens;
                self.funding.read_allowance(output_tokens)
            }
            // The race is over, so the attempt is about to be cancelled.
            _ => 0,
        }
    }

    /// Takes the total that is now held, or the reason why the target cannot be met.
    pub fn handle_hold(
        &mut self,
        now: Instant,
        held: Result<Money, Error>,
        client: &mut EventSink,
    ) {
        let is_racing = match self.phase {
            Phase::Racing => true,
            Phase::AwaitingHold(_) => false,
            _ => return,
        };
        let used = match is_racing {
            true => self.work.status().output_tokens,
            false => 0,
        };
        match (held, &self.phase) {
            (Ok(total), phase) => {
                if let Phase::AwaitingHold(BetweenRaces::Unfunded) = phase {
                    client(Event::Admitted {
                        id: self.id(),
                        model: &self.work.model().id,
                    });
                }
                self.funding.handle_held(now, total, used);
                if !is_racing {
                    self.phase = Phase::Ready(BetweenRaces::BeforeRace);
                }
            }
            (Err(error), _) if error.code != ErrorCode::InsufficientQuota => {
                self.fail(now, error, client);
            }
            (Err(_), Phase::Racing) => self.funding.handle_refusal(now, used),
            (Err(error), Phase::AwaitingHold(BetweenRaces::Unfunded)) => {
                self.fail(now, error, client)
            }
            (Err(_), _) => self.phase = Phase::Charging(ChargeOutcome::OutOfFunds.into()),
        }
    }

    /// Whether the output has reached what is held for it, so that no more may be read for now.
    #[inline]
    pub fn has_used_hold(&self) -> bool {
        self.funding
            .read_allowance(self.work.status().output_tokens)
            == 0
    }

    /// All of an attempt's request has been written to its engine.
    pub fn handle_sent(&mut self, attempt: AttemptId) {
        if let Some((race, attempt)) = self.races.find(attempt) {
            race.handle_sent(attempt);
        }
    }

    /// Whether an attempt's tokens may from now on wait this long before they are read.
    pub fn allow_read_delay(&mut self, attempt: AttemptId, delay: Duration) -> bool {
        (self.races.whole_mut()).is_some_and(|race| race.allow_read_delay(attempt, delay))
    }

    pub fn handle_delta(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        delta: Delta<'_, W>,
        client: &mut EventSink,
    ) {
        let (Phase::Racing, Races::Whole(race)) = (&self.phase, &mut self.races) else {
            return self.handle_part_delta(now, attempt, delta, client);
        };
        let progress = ReaderOf::<W>::progress(&delta);
        let (lead, tokens) = match progress {
            AttemptProgress::Output { tokens } => {
                (race.handle_tokens(now, attempt, tokens), tokens)
            }
            AttemptProgress::PromptCounted => (race.handle_tokens(now, attempt, 0), 0),
            AttemptProgress::Failed(fault) => {
                return self.handle_fault(now, attempt, fault, client);
            }
            // Any other attempt takes the lead only once its reply has been judged.
            AttemptProgress::AwaitingUsage if !race.leads(attempt) => return,
            AttemptProgress::AwaitingUsage => (race.handle_output_end(now, attempt), 0),
            AttemptProgress::Finished => {
                let work = &self.work;
                let review = (race.route_of(attempt))
                    .and_then(|route| work.review(attempt, route, race.leads(attempt), &delta));
                match review.and_then(|it| race.judge(attempt, it, || work.resume_options())) {
                    Some(fault) => return self.handle_fault(now, attempt, fault, client),
                    None => (race.handle_output_end(now, attempt), 0),
                }
            }
        };
        match lead {
            Lead::Stale => return,
            Lead::Kept => {}
            Lead::Behind => {
                if !self.work.set_aside(attempt, delta) {
                    race.end_probation(attempt);
                }
                return;
            }
            Lead::Taken(from) => {
                self.meter.note_token(now);
                let route = race.leader().expect("the attempt has just taken the lead");
                self.work.change_leader(attempt, from, route, client);
            }
        }
        self.memory.end_attempts();
        if tokens > 0 && self.funding.is_exhausted() {
            return self.end_round(now, RoundEnd::Cut, ChargeOutcome::OutOfFunds.into(), client);
        }

        let pacing = &mut self.pacing;
        let is_complete = self.work.accept(delta, &mut |event| {
            pacing.note_output(now);
            client(event);
        });
        let end = match progress {
            AttemptProgress::Finished => RoundEnd::Finished,
            _ if is_complete => RoundEnd::Cut,
            AttemptProgress::PromptCounted => {
                let counted = self.work.status().prompt_tokens;
                return counted.map_or((), |tokens| self.funding.set_prompt(tokens));
            }
            _ => return,
        };
        self.end_round(now, end, ChargeOutcome::Completed.into(), client);
    }

    pub fn handle_fault(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        fault: Fault,
        client: &mut EventSink,
    ) {
        let found = self.races.find(attempt);
        let Some((race, attempt)) = found.filter(|(race, attempt)| race.is_live(*attempt)) else {
            return;
        };
        let has_grown = race.leads(attempt) && self.work.lose_leader();
        let fault = match fault {
            Fault::Rejected(cause) if !self.work.could_cause(cause) => {
                Fault::Rejected(Refusal::Unknown)
            }
            _ => fault,
        };
        race.handle_fault(now, attempt, fault, has_grown);
        if self.work.resume_options().is_full {
            self.end_round(now, RoundEnd::Cut, ChargeOutcome::Completed.into(), client);
        }
    }

    /// The pooled connection that an attempt took was closed without an answer.
    pub fn handle_stale_connection(&mut self, now: Instant, attempt: AttemptId) {
        if let Some((race, attempt)) = self.races.find(attempt) {
            race.handle_stale_connection(now, attempt);
        }
    }

    /// Says how much the client has yet to be sent. Call it after each read and each write, since
    /// this is also where the reply's memory is counted.
    pub fn handle_backlog(&mut self, now: Instant, backlog: ClientBacklog, client: &mut EventSink) {
        let others_wait = || {
            self.races
                .whole()
                .is_some_and(|it| it.placement().has_waiters())
        };
        self.pacing.set_backlog(now, backlog, others_wait);
        let Phase::Racing = self.phase else {
            return;
        };
        self.pause_or_resume(now);
        let reply_bytes = self.work.status().memory_bytes + backlog.memory_bytes();
        if let Err(no_room) = self.memory.set_reply_bytes(reply_bytes) {
            self.fail(now, no_room, client);
        }
    }

    pub fn handle_task(
        &mut self,
        output: Option<<W::Task as Task>::Output>,
        client: &mut EventSink,
    ) {
        match replace(&mut self.phase, Phase::Over) {
            Phase::AwaitingTask(stage) => {
                self.work.handle_task(output, client);
                self.phase = Phase::Ready(stage);
            }
            ended => self.phase = ended,
        }
    }

    pub fn handle_receipt(&mut self, written: Result<(), Error>, client: &mut EventSink) {
        let Phase::Settling(settlement) = replace(&mut self.phase, Phase::Over) else {
            return;
        };
        let Settlement {
            usage,
            duration,
            outcome,
            failure,
            ..
        } = *settlement;
        let Some(error) = failure.map(|error| *error).or(written.err()) else {
            self.work.write_ending(client);
            self.meter.note_ending(outcome, None);
            let usage = &usage;
            return client(Event::Done { usage, duration });
        };
        // Once output has been streamed, every failure has the same code, unless redos did not help.
        let stayed_invalid = error.code == ErrorCode::InvalidModelOutput && self.redos == REDOS_MAX;
        let error = match self.work.status().has_shown_output && !stayed_invalid {
            true => Error::interrupted(),
            false => error,
        };
        self.meter.note_ending(outcome, Some(error.code));
        client(Event::Failed {
            error: &error,
            usage: Some(&usage),
        });
    }

    /// The client has gone. The work that engines did for it is still charged.
    pub fn handle_departure(&mut self, now: Instant) {
        let gone = Error::new(ErrorCode::StreamInterrupted, "The client left.");
        let closing = Closing::failure(ChargeOutcome::ClientLeft, gone);
        if let Some(open) = self.closing_under_check() {
            if open.failure.is_none() {
                *open = closing;
            }
            return;
        }
        let is_charged = self.races.has_reached_engine()
            || self.work.status().has_shown_output
            || self.meter.tokens.prompt > 0;
        self.abort(now, closing, is_charged, &mut |_| {});
    }

    /// Ends the reply as a failure, which is charged only if the client has seen output.
    pub fn fail(&mut self, now: Instant, error: Error, client: &mut EventSink) {
        // A round that is being checked goes through, or the client would lose a finished reply.
        if self.closing_under_check().is_none() {
            let closing = Closing::failure(ChargeOutcome::Interrupted, error);
            self.abort(now, closing, self.work.status().has_shown_output, client);
        }
    }

    /// Starts to fetch what the next output will need into the processor's cache.
    pub fn prefetch(&self) {
        if let Races::Whole(race) = &self.races {
            race.placement().prefetch();
        }
        self.work.prefetch();
    }

    /// `None` once the attempt's round has been counted.
    pub fn notes_of(&mut self, attempt: AttemptId) -> Option<&mut AttemptNotes> {
        let (race, attempt) = self.races.find(attempt)?;
        race.notes_of(attempt)
    }

    /// Call it once, when the request is over.
    pub fn take_summary(&mut self) -> ExchangeSummary {
        self.meter.take_summary()
    }

    pub fn id(&self) -> RequestId {
        self.meter.request_id
    }

    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    pub fn is_racing(&self) -> bool {
        matches!(self.phase, Phase::Racing)
    }

    /// Whether the client has been given its last event.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// The race's own actions come first, so that its attempts are cancelled before all else.
    fn poll_race(
        &mut self,
        now: Instant,
        waker: &Waker,
        client: &mut EventSink,
    ) -> Option<Action<W>> {
        loop {
            self.pause_or_resume(now);
            let (race, work, memory) = (self.races.whole_mut()?, &self.work, &mut self.memory);
            // Without memory no attempt can start, which leaves a live one to go on alone.
            let resume_options = || match memory.begin_attempt() {
                Ok(()) => work.resume_options(),
                Err(_) => ResumeOptions::NONE,
            };
            match race.poll(now, resume_options, waker) {
                Some(RaceCommand::Start(start)) => {
                    let mut request = work.attempt(&start);
                    // A chunk must not overdraw the balance, even if the prompt is larger than we think.
                    let tokens_max = self.funding.tokens_left(work.status().output_tokens) / 2;
                    if request.ask_for_joined_tokens(tokens_max) {
                        race.expect_joined_tokens(start.id);
                    }
                    return Some(Action::Start(start.id, start.route, request));
                }
                Some(RaceCommand::Cancel(attempt)) => return Some(Action::Cancel(attempt)),
                Some(RaceCommand::GiveUp(fault)) => {
                    // The race may have found its leader dead, and what that held back is not charged.
                    self.work.lose_leader();
                    self.fail(now, self.explain(fault), client);
                }
                None if matches!(self.phase, Phase::Racing) => {
                    let output_tokens = work.status().output_tokens;
                    return self.funding.poll(now, output_tokens).map(Action::Hold);
                }
                None => return None,
            }
        }
    }

    fn poll_parts(
        &mut self,
        now: Instant,
        waker: &Waker,
        client: &mut EventSink,
    ) -> Option<Action<W>> {
        loop {
            let Races::Parts(parts) = &mut self.races else {
                return None;
            };
            match parts.poll(now, waker, self.workspace, &mut self.work, &mut self.meter) {
                Some(RaceCommand::Start(start)) => {
                    let request = self.work.attempt(&start);
                    return Some(Action::Start(start.id, start.route, request));
                }
                Some(RaceCommand::Cancel(attempt)) => return Some(Action::Cancel(attempt)),
                Some(RaceCommand::GiveUp(fault)) => self.fail(now, self.explain(fault), client),
                None if parts.is_empty() && matches!(self.phase, Phase::Racing) => {
                    self.races = Races::None;
                    self.phase =
                        Phase::Ready(BetweenRaces::BetweenRounds(ChargeOutcome::Completed));
                }
                None => return None,
            }
        }
    }

    /// A part is answered whole, so only the end of an attempt is news.
    fn handle_part_delta(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        delta: Delta<'_, W>,
        client: &mut EventSink,
    ) {
        let Races::Parts(parts) = &mut self.races else {
            return;
        };
        match ReaderOf::<W>::progress(&delta) {
            AttemptProgress::Finished => {
                let (work, meter) = (&mut self.work, &mut self.meter);
                parts.handle_answer(now, attempt, delta, work, meter, client);
            }
            AttemptProgress::Failed(fault) => self.handle_fault(now, attempt, fault, client),
            _ => {}
        }
    }

    /// Asks the work what comes next, and gives the action for it if it takes one.
    fn take_step(&mut self, now: Instant, client: &mut EventSink) -> Option<Action<W>> {
        // The phase stays as it is until the work has answered, in case the work panics.
        let step = self.work.next_step(client);
        let Phase::Ready(stage) = replace(&mut self.phase, Phase::Racing) else {
            unreachable!("a step is taken only when the exchange is ready for one");
        };
        match (step, stage) {
            (Step::Fund(size), stage) => {
                let plan = HoldPlan::new(self.work.model().prices, &self.meter.tokens, size);
                (self.funding, self.phase) = (Funding::new(plan), Phase::AwaitingHold(stage));
                return self.funding.poll(now, 0).map(Action::Hold);
            }
            (Step::Run(task), stage) => {
                self.phase = Phase::AwaitingTask(stage);
                return Some(Action::Run(task));
            }
            (Step::Race(demand, prefix), _) => {
                let routes = &self.work.model().routes;
                let placement = routes.place(now, self.workspace, demand, prefix);
                (self.races, self.redos) = (Races::Whole(Race::new(placement)), 0);
            }
            (Step::RaceParts, _) => self.races = Races::Parts(Box::default()),
            (Step::Refuse(error), _) => self.fail(now, *error, client),
            (Step::Report(result), BetweenRaces::AfterRace(closing)) => {
                self.phase = self.conclude_round(now, result, closing);
            }
            (Step::Done, BetweenRaces::BetweenRounds(outcome)) => {
                self.phase = Phase::Charging(outcome.into());
            }
            (Step::Report(_) | Step::Done, _) => unreachable!("each round is reported once"),
        }
        None
    }

    fn end_round(&mut self, now: Instant, end: RoundEnd, closing: Closing, client: &mut EventSink) {
        let route = self.races.whole().and_then(Race::last_recipient).cloned();
        match (self.races.whole_mut(), end) {
            (Some(race), RoundEnd::Finished) => race.finish(now),
            (Some(race), RoundEnd::Cut | RoundEnd::Failed) => race.halt(now),
            (None, _) => {}
        }
        self.work.end_round(end, route, client);
        self.phase = Phase::Ready(BetweenRaces::AfterRace(closing));
    }

    /// Counts a round, or has it redone. Returns the phase that follows.
    fn conclude_round(&mut self, now: Instant, result: RoundResult, mut closing: Closing) -> Phase {
        let race = self.races.whole_mut().expect("a round has a race");
        if closing.failure.is_none() {
            closing = match result.validity {
                Validity::Valid => closing,
                Validity::Invalid if self.redos < REDOS_MAX && self.work.reopen_round() => {
                    self.redos += 1;
                    race.redo(now);
                    return Phase::Racing;
                }
                Validity::Invalid => {
                    Closing::failure(ChargeOutcome::InvalidOutput, invalid_output())
                }
                Validity::Unchecked => {
                    Closing::failure(ChargeOutcome::Interrupted, Error::internal())
                }
            };
        }

        let mut tokens = result.tokens;
        if let Some(route) = result.cache_route {
            let (placement, prompt) = (race.placement(), tokens.prompt);
            if result.lacks_cached {
                tokens.cached = placement.own_cached_tokens(route, prompt).min(prompt);
            } else if self.has_neighbours {
                let explained = placement.explained_cached_tokens(route, prompt);
                tokens.cached = tokens.cached.min(explained);
            }
        }
        let end = match closing.failure {
            _ if result.validity == Validity::Invalid => AttemptEnd::InvalidOutput,
            Some(_) => AttemptEnd::Abandoned,
            None => result.attempt_end,
        };
        race.conclude(now, end);
        self.meter
            .add_round(tokens, result.estimated, race.take_log());
        match closing.failure {
            Some(_) => Phase::Charging(closing),
            None => Phase::Ready(BetweenRaces::BetweenRounds(closing.outcome)),
        }
    }

    /// Ends the reply as the failure in `closing`, outside the check of a round.
    fn abort(&mut self, now: Instant, closing: Closing, is_charged: bool, client: &mut EventSink) {
        let round_has_cost = match (&self.phase, self.races.whole()) {
            (Phase::Charging(_) | Phase::Settling(_) | Phase::Over, _) => return,
            (Phase::Racing, Some(race)) => {
                race.has_reached_engine() || self.work.status().output_tokens > 0
            }
            _ => false,
        };
        if is_charged && round_has_cost {
            return self.end_round(now, RoundEnd::Failed, closing, client);
        }
        match &mut self.races {
            Races::None => {}
            Races::Whole(race) => {
                race.halt(now);
                race.conclude(now, AttemptEnd::Abandoned);
                let estimate = race.placement().demand().prompt_tokens;
                let prompt_tokens = self.work.status().prompt_tokens.unwrap_or(estimate);
                self.meter.add_attempts(prompt_tokens, race.take_log());
            }
            Races::Parts(parts) => parts.halt(now, &self.work, &mut self.meter),
        }
        match closing.failure {
            Some(error) if !is_charged => {
                self.phase = Phase::Over;
                self.meter.note_ending(closing.outcome, Some(error.code));
                client(Event::Failed {
                    error: &error,
                    usage: None,
                });
            }
            _ => self.phase = Phase::Charging(closing),
        }
    }

    fn charge(&mut self, now: Instant) -> Option<Action<W>> {
        let Phase::Charging(Closing { outcome, failure }) = replace(&mut self.phase, Phase::Over)
        else {
            return None;
        };
        let (model, searches) = (self.work.model(), self.work.status().searches);
        let charge = self.meter.charge(now, model, searches, outcome);
        self.phase = Phase::Settling(Box::new(Settlement {
            interval_end: now + SETTLEMENT_INTERVAL,
            intervals_left: SETTLEMENT_INTERVALS_MAX,
            usage: charge.usage,
            duration: charge.duration,
            outcome,
            failure,
        }));
        Some(Action::Settle(Box::new(charge)))
    }

    /// How the round ended, if its race is over and it has not been counted yet.
    fn closing_under_check(&mut self) -> Option<&mut Closing> {
        match &mut self.phase {
            Phase::Ready(BetweenRaces::AfterRace(closing))
            | Phase::AwaitingTask(BetweenRaces::AfterRace(closing)) => Some(closing),
            _ => None,
        }
    }

    /// What the client is told when no route would serve it.
    fn explain(&self, last_fault: Option<Fault>) -> Error {
        let message = "The model has no capacity for this request right now. Try again shortly.";
        let no_capacity = Error::new(ErrorCode::NoCapacity, message);
        match last_fault {
            Some(fault @ (Fault::Rejected(_) | Fault::ContextOverflow { .. })) => {
                self.work.refusal(fault)
            }
            Some(Fault::Busy {
                retry_after: Some(wait),
            }) => no_capacity.with_retry_after(wait),
            _ => no_capacity,
        }
    }

    fn pause_or_resume(&mut self, now: Instant) {
        if let (Phase::Racing, Races::Whole(race)) = (&self.phase, &mut self.races) {
            race.set_paused(now, self.pacing.is_paused() || self.funding.is_waiting());
        }
    }

    fn keep_alive_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::AwaitingHold(BetweenRaces::Unfunded) | Phase::Over => None,
            _ => self.pacing.keep_alive_at(),
        }
    }
}

impl Closing {
    fn failure(outcome: ChargeOutcome, error: Error) -> Self {
        let failure = Some(Box::new(error));
        Self { outcome, failure }
    }
}

impl From<ChargeOutcome> for Closing {
    fn from(outcome: ChargeOutcome) -> Self {
        let failure = None;
        Self { outcome, failure }
    }
}

fn invalid_output() -> Error {
    Error::new(
        ErrorCode::InvalidModelOutput,
        "The model kept writing invalid tool calls or JSON. Try again, simplify the schema or \
         choose another model.",
    )
}

fn ledger_late() -> Error {
    Error::new(
        ErrorCode::LedgerUnavailable,
        "The charge for this request could not be recorded in time. Try again shortly.",
    )
}
