//! How a round ends, and how the last one leads to the charge and the reply's ending.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission::too_long;
use super::budget::Budget;
use super::transcript::Shown;
use super::{Action, AttemptId, Client, Exchange, Findings, Phase, PromptSize, Review};
use crate::canonical::{
    Ending, Error, ErrorCode, Event, Fault, FinishReason, OutputFormat, Tokens,
};
use crate::engine::{Completion, ReportedUsage};
use crate::routing::{AttemptEnd, Routable};
use crate::store::ChargeOutcome;

const REDOS_MAX: u8 = 2;
/// How long a reply's ending waits for its charge to reach the disk.
const SETTLEMENT_WAIT_MAX: Duration = Duration::from_secs(10);

/// Why a round is being reviewed.
pub(super) struct Closing {
    outcome: ChargeOutcome,
    failure: Option<Error>,
}

impl Exchange {
    /// The client has gone. What was dispatched for it is still charged.
    pub fn handle_departure(&mut self, now: Instant) {
        let running = self.race.as_ref().is_some_and(|race| race.is_running());
        let worked = running || self.has_shown_text() || self.meter.tokens.prompt > 0;
        let gone = Error::new(ErrorCode::StreamInterrupted, "The client left.");
        self.abort(
            now,
            worked.then_some(ChargeOutcome::ClientLeft),
            gone,
            &mut |_| {},
        );
    }

    /// Ends the reply as a failure, which is charged only if the client has seen text.
    pub fn fail(&mut self, now: Instant, error: Error, client: &mut Client) {
        let outcome = self.has_shown_text().then_some(ChargeOutcome::Interrupted);
        self.abort(now, outcome, error, client);
    }

    pub fn handle_findings(&mut self, now: Instant, findings: Findings, client: &mut Client) {
        let Phase::Reviewing(mut closing, reported) = replace(&mut self.phase, Phase::Racing)
        else {
            unreachable!("findings come only from this exchange's own review");
        };
        self.transcript = findings.transcript;
        let mut tokens = findings.tokens;
        if !findings.valid && closing.failure.is_none() {
            if self.redo(now) {
                return;
            }
            (closing.outcome, closing.failure) =
                (ChargeOutcome::InvalidOutput, Some(invalid_output()));
        }

        if let Some(race) = &mut self.race {
            if let Some(route) = race.leader().filter(|_| self.has_neighbours) {
                let explained = race
                    .placement()
                    .explained_cached_tokens(route.id(), tokens.prompt);
                tokens.cached = tokens.cached.min(explained);
            }
            let verdict = match closing.failure {
                _ if !findings.valid => AttemptEnd::InvalidOutput,
                Some(_) => AttemptEnd::Abandoned,
                None => finished(reported, findings.tokens),
            };
            race.conclude(now, verdict);
            self.meter.add_attempts(race.log(), tokens.prompt);
        }
        self.meter.add_round(tokens, findings.estimated);
        if closing.failure.is_some() {
            return self.settle(now, closing.outcome, closing.failure);
        }

        let searches = self
            .research
            .as_ref()
            .is_some_and(|research| research.has_calls());
        // Remarks on the way to a search would spoil output that has to be JSON.
        if !searches || self.request.stream || self.request.format == OutputFormat::Text {
            self.transcript.replay(client);
            if let Some(research) = &mut self.research {
                research.cite(self.transcript.choices[0].answer());
            }
        }
        match searches {
            true => {
                self.send_citations(client);
                self.plan_next_round(now, tokens);
            }
            false => self.settle(now, closing.outcome, None),
        }
    }

    pub fn handle_receipt(&mut self, written: Result<(), Error>, client: &mut Client) {
        let Phase::Settling {
            usage,
            duration,
            failure,
            ..
        } = replace(&mut self.phase, Phase::Over)
        else {
            return;
        };
        if let Some(error) = failure.or(written.err()) {
            return client(Event::Failed {
                error: &self.as_the_client_sees(error),
                usage: Some(&usage),
            });
        }
        self.send_citations(client);
        for (choice, ended) in (0..).zip(&self.transcript.choices) {
            let Some(Ending { reason, calls }) = &ended.ending else {
                continue;
            };
            if !calls.is_empty() {
                client(Event::Calls { choice, calls });
            }
            let reason = *reason;
            client(Event::Finish { choice, reason });
        }
        client(Event::Done {
            usage: &usage,
            duration,
        });
    }

    pub(super) fn handle_fault(
        &mut self,
        now: Instant,
        attempt: AttemptId,
        fault: Fault,
        client: &mut Client,
    ) {
        let Some(race) = self.race.as_mut().filter(|race| race.is_live(attempt)) else {
            return;
        };
        let fruitful = race.leads(attempt) && self.transcript.lose_leader();
        race.handle_fault(now, attempt, fault, fruitful);
        if self.transcript.cap_left() == Some(0) && self.request.choices == 1 {
            self.cut(now, ChargeOutcome::Completed, client);
        }
    }

    /// The leading attempt has ended its reply.
    pub(super) fn finish(&mut self, now: Instant, completion: Completion, client: &mut Client) {
        if let Some(race) = &mut self.race {
            race.finish();
        }
        let reported = completion.usage;
        self.transcript.finish(completion, client);
        self.transcript.flush(client);
        self.review(now, (ChargeOutcome::Completed, None), reported, client);
    }

    /// The gateway ends the reply; choices that are still open end with `length`.
    pub(super) fn cut(&mut self, now: Instant, outcome: ChargeOutcome, client: &mut Client) {
        self.halt();
        self.transcript.cut();
        self.transcript.flush(client);
        self.review(now, (outcome, None), ReportedUsage::default(), client);
    }

    pub(super) fn give_up(&mut self, now: Instant, fault: Option<Fault>, client: &mut Client) {
        let error = match fault {
            Some(Fault::Rejected) => Error::new(
                ErrorCode::InvalidRequest,
                "The model refused this request as invalid. Check the order and roles of the \
                 messages, the tools and any images.",
            ),
            Some(Fault::ContextOverflow {
                prompt_tokens,
                context_length,
            }) => too_long(
                &self.request,
                prompt_tokens,
                context_length.unwrap_or(self.offering.context_length),
            ),
            _ => Error::new(
                ErrorCode::NoCapacity,
                "The model has no capacity for this request right now. Try again shortly.",
            ),
        };
        let error = match fault {
            Some(Fault::Busy {
                retry_after: Some(wait),
            }) => error.with_retry_after(wait),
            _ => error,
        };
        self.fail(now, error, client);
    }

    /// Ends a reply that cannot go on to the searches which its last round asked for.
    pub(super) fn end_between_rounds(&mut self, now: Instant, outcome: ChargeOutcome) {
        self.transcript.choices[0].ending = Some(Ending {
            reason: FinishReason::Length,
            calls: Vec::new(),
        });
        self.settle(now, outcome, None);
    }

    pub(super) fn settlement_due(&self) -> Option<Instant> {
        match self.phase {
            Phase::Settling { since, .. } => Some(since + SETTLEMENT_WAIT_MAX),
            _ => None,
        }
    }

    /// Ends the reply with `error`, charged as `outcome` if there is one.
    fn abort(
        &mut self,
        now: Instant,
        outcome: Option<ChargeOutcome>,
        error: Error,
        client: &mut Client,
    ) {
        let running = self.race.as_ref().is_some_and(|race| race.is_running());
        match (&mut self.phase, outcome) {
            (Phase::Settling { .. } | Phase::Over, _) => {}
            // Failing a finished round now would charge for a reply that the client never got.
            (Phase::Reviewing(..), None) => {}
            (Phase::Reviewing(closing, _), Some(outcome)) => {
                if closing.failure.is_none() {
                    closing.outcome = outcome;
                    closing.failure = Some(error);
                }
            }
            (Phase::Racing, Some(outcome)) if running || self.transcript.tokens() > 0 => {
                self.halt();
                self.review(
                    now,
                    (outcome, Some(error)),
                    ReportedUsage::default(),
                    client,
                );
            }
            (_, Some(outcome)) => {
                self.halt();
                self.settle(now, outcome, Some(error));
            }
            (_, None) => {
                self.halt();
                self.phase = Phase::Over;
                client(Event::Failed {
                    error: &error,
                    usage: None,
                });
            }
        }
    }

    fn send_citations(&mut self, client: &mut Client) {
        let citations = self
            .research
            .as_mut()
            .map(|research| take(&mut research.citations));
        if let Some(citations @ [_, ..]) = citations.as_deref() {
            client(Event::Citations {
                choice: 0,
                citations,
            });
        }
    }

    fn halt(&mut self) {
        if let Some(race) = &mut self.race {
            race.halt();
        }
    }

    fn review(
        &mut self,
        now: Instant,
        (outcome, failure): (ChargeOutcome, Option<Error>),
        reported: ReportedUsage,
        client: &mut Client,
    ) {
        let searches = self.research.as_mut().filter(|_| failure.is_none());
        let searches = searches.is_some_and(|it| it.claim_calls(&mut self.transcript.choices[0]));
        let review = Review {
            offering: self.offering.clone(),
            request: self.request.clone(),
            prompt: self.prompt,
            transcript: take(&mut self.transcript),
            reported,
            validates: failure.is_none() && !searches,
        };
        self.phase = Phase::Reviewing(Closing { outcome, failure }, reported);
        match review.is_slow() {
            true => self.action = Some(Action::Review(Box::new(review))),
            false => self.handle_findings(now, review.run(), client),
        }
    }

    /// Starts over if the invalid part has not reached the client. Calls never have.
    fn redo(&mut self, now: Instant) -> bool {
        let answers_in_json = self.request.format != OutputFormat::Text
            && self
                .transcript
                .choices
                .iter()
                .any(|choice| !choice.has_calls());
        let seen = self.transcript.shown() == Shown::Answer && answers_in_json;
        let possible = !seen && !self.transcript.footing().bases.is_empty();
        let Some(race) = self
            .race
            .as_mut()
            .filter(|_| possible && self.redos < REDOS_MAX)
        else {
            return false;
        };
        self.redos += 1;
        self.transcript.lose_leader();
        self.transcript.reopen();
        race.redo(now);
        true
    }

    fn plan_next_round(&mut self, now: Instant, last: Tokens) {
        let cap = self
            .request
            .max_tokens
            .map(|cap| cap.saturating_sub(last.completion));
        let research = self.research.as_mut().filter(|it| it.can_go_on());
        let (Some(research), None | Some(1..)) = (research, cap) else {
            return self.end_between_rounds(now, ChargeOutcome::Completed);
        };
        let request = Arc::make_mut(&mut self.request);
        request.max_tokens = cap;
        let so_far = last.prompt.saturating_add(last.completion);
        let context_length = self
            .offering
            .routes
            .longest_context(&request.demand(so_far));
        let room = context_length.unwrap_or(0).saturating_sub(so_far);
        let results = research.record_turn(request, &self.transcript.choices[0], room);
        self.prompt = PromptSize::Estimated(so_far + results);

        let spent = self.offering.prices.cost(&self.meter.tokens) + research.cost_ahead();
        self.budget = Budget::new(&self.offering, spent, request, self.prompt, cap);
        self.shown_before |= self.transcript.shown() != Shown::Nothing;
        (self.phase, self.redos) = (Phase::Funding, 0);
    }

    fn settle(&mut self, now: Instant, outcome: ChargeOutcome, failure: Option<Error>) {
        let searches = self.research.as_ref().map(|it| (it.charged, it.price));
        let charge = self
            .meter
            .charge(now, (self.id, &self.offering), searches, outcome);
        self.phase = Phase::Settling {
            since: now,
            usage: charge.usage,
            duration: charge.duration,
            failure,
        };
        self.action = Some(Action::Settle(Box::new(charge)));
    }

    /// Once text has been streamed, every failure has the same code.
    fn as_the_client_sees(&self, error: Error) -> Error {
        match self.has_shown_text() {
            true => Error::interrupted(),
            false => error,
        }
    }
}

/// What the router learns of the last attempt: its engine's figures, or else ours.
fn finished(reported: ReportedUsage, ours: Tokens) -> AttemptEnd {
    AttemptEnd::Finished {
        tokens: Tokens {
            prompt: reported.prompt.unwrap_or(ours.prompt),
            completion: reported.completion.unwrap_or(ours.completion),
            ..ours
        },
        cached_reported: reported.cached.is_some(),
    }
}

fn invalid_output() -> Error {
    Error::new(
        ErrorCode::InvalidModelOutput,
        "The model kept writing invalid tool calls or JSON. Try again, simplify the schema or \
         choose another model.",
    )
}

pub(super) fn ledger_late() -> Error {
    Error::new(
        ErrorCode::LedgerUnavailable,
        "The charge for this request could not be recorded in time. Try again shortly.",
    )
}
