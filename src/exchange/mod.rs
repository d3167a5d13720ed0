//! One request, from its admission to its charge.
//!
//! An [`Exchange`] is told what happened (`handle_*`), tells the client through the [`Client`]
//! it is lent, and says what to do next ([`Exchange::poll_action`]). It runs one round, or
//! several with web search. Each round is one [`Race`] of attempts writing one transcript.

mod admission;
mod brief;
mod budget;
mod closing;
mod gauge;
mod meter;
pub mod race;
mod research;
mod review;
#[cfg(test)]
mod tests;
mod transcript;

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub use admission::{PromptSize, screen};
pub use brief::Brief;
pub use budget::Claim;
pub use race::AttemptId;
pub use review::{Findings, Review};

use crate::billing::HoldStatus;
use crate::canonical::{
    Abilities, Error, ErrorCode, Event, Money, Request, RequestId, SearchOptions, SearchOutcome,
    SearchResult, Usage,
};
use crate::catalog::{Route, ServedModel};
use crate::engine::{Delta, ReportedUsage};
use crate::json::Text;
use crate::memory::prefetch;
use crate::repair::Piece;
use crate::routing::Routable;
use crate::store::{Charge, ChargeOutcome};
use budget::Budget;
use closing::Closing;
use meter::Meter;
use race::{Lead, Race, ResumeFrom, Step};
use research::Research;
use transcript::{Shown, Transcript};

/// How long a stream may be silent before it is sent a keep-alive.
const SILENCE_MAX: Duration = Duration::from_secs(15);

/// Takes the events of a reply.
pub type Client<'a> = dyn FnMut(Event<'_>) + 'a;

pub struct Exchange {
    id: RequestId,
    workspace: u64,
    has_neighbours: bool,
    offering: Arc<ServedModel>,
    request: Arc<Request>,
    prompt: PromptSize,
    phase: Phase,
    /// `None` until the round has been funded.
    race: Option<Race>,
    transcript: Transcript,
    budget: Budget,
    meter: Meter,
    research: Option<Box<Research>>,
    redos: u8,
    /// A copy, so that a token does not have to touch the request.
    streams: bool,
    /// The client has seen text of an earlier round.
    shown_before: bool,
    /// The client reads more slowly than the engine writes.
    backlogged: bool,
    spoke_at: Instant,
    /// Comes after the race's own steps.
    action: Option<Action>,
}

/// What a request is admitted with.
pub struct Admission {
    pub id: RequestId,
    pub workspace: u64,
    /// Other workspaces share the routes, and their caches.
    pub has_neighbours: bool,
    pub offering: Arc<ServedModel>,
    pub request: Request,
    pub prompt: PromptSize,
    /// Per thousand searches.
    pub search_price: Money,
}

pub enum Action {
    /// Take the request from [`Exchange::brief`] before telling the exchange anything else.
    Start(Start),
    Cancel(AttemptId),
    /// Run it off the shard, and bring the result to [`Exchange::handle_findings`].
    Review(Box<Review>),
    /// Bring the result to [`Exchange::handle_search`].
    Search(String, Box<SearchOptions>),
    /// Write it durably, then call [`Exchange::handle_receipt`].
    Settle(Box<Charge>),
}

#[derive(Debug)]
pub struct Start {
    pub attempt: AttemptId,
    pub route: Arc<Route>,
    basis: ResumeFrom,
}

enum Phase {
    /// The client has been told nothing yet.
    Admitting,
    /// Before a later round and the searches that lead up to it.
    Funding,
    Searching,
    Racing,
    Reviewing(Closing, ReportedUsage),
    Settling {
        since: Instant,
        usage: Usage,
        duration: Duration,
        failure: Option<Error>,
    },
    Over,
}

impl Exchange {
    pub fn new(now: Instant, admission: Admission) -> Self {
        let Admission {
            id,
            workspace,
            has_neighbours,
            offering,
            mut request,
            mut prompt,
            search_price,
        } = admission;
        let can_force = request.search.is_some()
            && offering.routes.abilities().contains(Abilities::FORCED_TOOL);
        let research = Research::begin(&mut request, search_price, can_force);
        if research.is_some() || request.images().next().is_some() {
            // The count leaves out images and our own function.
            prompt = PromptSize::Estimated(prompt.tokens());
        }
        let cap = request.max_tokens;
        Self {
            id,
            workspace,
            has_neighbours,
            phase: Phase::Admitting,
            race: None,
            transcript: Transcript::new(&request, cap),
            budget: Budget::new(&offering, Money::ZERO, &request, prompt, cap),
            meter: Meter::new(now),
            research,
            redos: 0,
            streams: request.stream,
            shown_before: false,
            backlogged: false,
            spoke_at: now,
            action: None,
            offering,
            request: Arc::new(request),
            prompt,
        }
    }

    /// The money to hold now. Bring the answer to [`Self::handle_cover`].
    pub fn claim(&self) -> Option<Claim> {
        match self.phase {
            Phase::Admitting | Phase::Funding => self.budget.claim(0),
            Phase::Racing => self.budget.claim(self.transcript.tokens_to_hold()),
            _ => None,
        }
    }

    pub fn handle_cover(&mut self, now: Instant, cover: HoldStatus, client: &mut Client) {
        match (cover, &self.phase) {
            (HoldStatus::Pending, _) => self.budget.wait(now),
            (HoldStatus::Held(total), Phase::Racing) => {
                self.budget.grant(total, self.transcript.tokens_to_hold())
            }
            (HoldStatus::Held(total), Phase::Admitting) => {
                self.budget.grant(total, 0);
                client(Event::Admitted {
                    id: self.id,
                    model: &self.offering.id,
                });
                self.begin_round(now);
            }
            (HoldStatus::Held(total), _) => {
                self.budget.grant(total, 0);
                self.search_or_go_on(now, client);
            }
            (HoldStatus::Refused(error), phase) if error.code == ErrorCode::InsufficientQuota => {
                match phase {
                    Phase::Admitting => self.fail(now, error, client),
                    Phase::Racing => self.budget.exhaust(self.transcript.tokens_to_hold()),
                    _ => self.end_between_rounds(now, ChargeOutcome::OutOfFunds),
                }
            }
            (HoldStatus::Refused(error), _) => self.fail(now, error, client),
        }
        self.pace(now);
    }

    /// How many bytes of an attempt's reply to read before polling again; none while we wait for
    /// the client or for money.
    pub fn read_allowance(&self) -> usize {
        match self.phase {
            Phase::Racing if self.backlogged => 0,
            Phase::Racing => self.budget.read_allowance(self.transcript.tokens_to_hold()),
            _ => usize::MAX,
        }
    }

    pub fn set_backlogged(&mut self, now: Instant, backlogged: bool) {
        self.backlogged = backlogged;
        self.pace(now);
    }

    pub fn handle_delta(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        delta: Delta<'_>,
        client: &mut Client,
    ) {
        let (Phase::Racing, Some(race)) = (&self.phase, &mut self.race) else {
            return;
        };
        let (lead, tokens) = match delta {
            Delta::Failed(fault) => return self.handle_fault(now, attempt, fault, client),
            Delta::AwaitingUsage | Delta::Finished(_) => (race.handle_last_word(now, attempt), 0),
            Delta::Reasoning { tokens, .. }
            | Delta::Content { tokens, .. }
            | Delta::Held { tokens, .. } => (race.handle_tokens(now, attempt, tokens), tokens),
        };
        match lead {
            Lead::Stale => return,
            Lead::Kept => {}
            Lead::Taken(basis) => {
                self.meter.note_token(now);
                self.transcript.hand_over(&self.request, basis);
            }
        }
        if tokens > 0 && self.budget.is_exhausted() {
            return self.cut(now, ChargeOutcome::OutOfFunds, client);
        }

        let spoke_at = &mut self.spoke_at;
        let shown = &mut |event: Event<'_>| {
            *spoke_at = now;
            client(event);
        };
        let tokenizer = self.offering.tokenizer.as_deref();
        match delta {
            Delta::Reasoning { choice, text, .. } => {
                let piece = Piece::Trace(text);
                self.transcript
                    .push(choice, piece, tokens, tokenizer, shown);
            }
            Delta::Content {
                choice,
                text,
                logprobs,
                ..
            } => {
                let piece = Piece::Answer(text, logprobs);
                self.transcript
                    .push(choice, piece, tokens, tokenizer, shown);
            }
            Delta::Held { bytes, .. } => self.transcript.push_held(tokens, bytes),
            Delta::Finished(completion) => return self.finish(now, completion, client),
            Delta::AwaitingUsage | Delta::Failed(_) => {}
        }
        if self.transcript.is_over() {
            self.cut(now, ChargeOutcome::Completed, client);
        }
    }

    /// `None` stands for a search that failed.
    pub fn handle_search(
        &mut self,
        now: Instant,
        found: Option<Vec<SearchResult>>,
        client: &mut Client,
    ) {
        let (Phase::Searching, Some(research)) = (&self.phase, &mut self.research) else {
            return;
        };
        let outcome = found
            .as_deref()
            .map_or(SearchOutcome::Failed, SearchOutcome::Found);
        client(Event::SearchEnded(outcome));
        research.record_result(Arc::make_mut(&mut self.request), found);
        self.search_or_go_on(now, client);
    }

    /// The next thing to do. Call it until it gives `None`: after any news, at
    /// [`Self::wake_at`], and when `waker` fires.
    pub fn poll_action(
        &mut self,
        now: Instant,
        waker: &Waker,
        client: &mut Client,
    ) -> Option<Action> {
        let footing = self.transcript.footing();
        match self
            .race
            .as_mut()
            .and_then(|race| race.poll(now, footing, waker))
        {
            Some(Step::Start {
                attempt,
                route,
                basis,
            }) => {
                return Some(Action::Start(Start {
                    attempt,
                    route,
                    basis,
                }));
            }
            Some(Step::Cancel(attempt)) => return Some(Action::Cancel(attempt)),
            Some(Step::GiveUp(fault)) => self.give_up(now, fault, client),
            None => {}
        }
        if self.settlement_due().is_some_and(|due| due <= now) {
            self.handle_receipt(Err(closing::ledger_late()), client);
        }
        if self.keep_alive_due().is_some_and(|due| due <= now) {
            self.spoke_at = now;
            client(Event::KeepAlive);
        }
        self.action.take()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let race = self.race.as_ref().and_then(Race::wake_at);
        let funds = self
            .claim_is_open()
            .then(|| self.budget.wake_at())
            .flatten();
        let due = [race, funds, self.settlement_due(), self.keep_alive_due()];
        due.into_iter().flatten().min()
    }

    pub fn brief(&self, start: &Start) -> Brief {
        let target = &start.route.target;
        let (resume, cap) = self.transcript.order(start.basis);
        let cap = cap.filter(|_| self.race.as_ref().is_some_and(Race::sends_cap));
        let prompt = match resume {
            Some(_) => {
                let resent = self.transcript.footing().transcript_tokens;
                PromptSize::Estimated(self.prompt.tokens().saturating_add(resent))
            }
            None => self.prompt,
        };
        let room = start.route.capability().context_length;
        let room = room.saturating_sub(target.prompt_surplus);
        let salt = target.dialect.cache_salt;
        let rounds_and_attempt =
            (self.request.messages.len() as u64) << 8 | u64::from(start.attempt.0);
        Brief {
            route: start.route.clone(),
            request: self.request.clone(),
            max_tokens: cap.and_then(|cap| prompt.fit_cap(cap, room)),
            resume: resume.map(|it| [it.reasoning.into(), it.content.into()]),
            cache_salt: salt.map(|_| self.offering.routes.cache_salt(self.workspace)),
            seed: self.id.0 as u64 ^ rounds_and_attempt << 32,
        }
    }

    /// Starts to fetch what the next token will need.
    pub fn prefetch(&self) {
        if let Some(race) = &self.race {
            race.prefetch();
        }
        if let Some(choice) = self.transcript.choices.first() {
            prefetch(choice);
        }
    }

    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Whether the client has been given its last event.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    fn begin_round(&mut self, now: Instant) {
        let routes = &self.offering.routes;
        let demand = self.prompt.demand(&self.offering, &self.request);
        let prefix = routes.prefix(self.workspace, &self.request);
        self.race = Some(Race::new(routes.place(now, self.workspace, demand, prefix)));
        self.phase = Phase::Racing;
    }

    fn search_or_go_on(&mut self, now: Instant, client: &mut Client) {
        let Some(research) = &mut self.research else {
            return;
        };
        let request = Arc::make_mut(&mut self.request);
        let Some(query) = research.next_query(request) else {
            self.transcript = Transcript::new(request, request.max_tokens);
            return self.begin_round(now);
        };
        client(Event::SearchStarted {
            query: Text::encode(&query).escaped(),
        });
        self.action = Some(Action::Search(query, Box::new(research.options.clone())));
        self.phase = Phase::Searching;
    }

    fn pace(&mut self, now: Instant) {
        let waits = self.backlogged || self.budget.wake_at().is_some();
        if let Some(race) = &mut self.race {
            race.set_paused(now, waits);
        }
    }

    fn claim_is_open(&self) -> bool {
        matches!(
            self.phase,
            Phase::Admitting | Phase::Funding | Phase::Racing
        )
    }

    fn has_shown_text(&self) -> bool {
        self.shown_before || self.transcript.shown() != Shown::Nothing
    }

    fn keep_alive_due(&self) -> Option<Instant> {
        let quiet = matches!(self.phase, Phase::Admitting | Phase::Over) || self.backlogged;
        (self.streams && !quiet).then(|| self.spoke_at + SILENCE_MAX)
    }
}
