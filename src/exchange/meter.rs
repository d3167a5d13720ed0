//! Adds a request's rounds and attempts up into its one charge, and into its summary.

use std::time::Instant;

use super::race::EndedAttempt;
use crate::canonical::{ErrorCode, Fault, Money, RequestId, RequestOutcome, Tokens, Usage};
use crate::catalog::ServedModel;
use crate::routing::{AttemptEnd, Routable};
use crate::store::{Charge, ChargeOutcome};

/// What happened to a request from its admission on.
#[derive(Debug)]
pub struct ExchangeSummary {
    /// When the whole request had arrived.
    pub arrived: Instant,
    pub first_token: Option<Instant>,
    pub outcome: RequestOutcome,
    /// The code that the client was given.
    pub error: Option<ErrorCode>,
    /// It is present if the request was charged.
    pub usage: Option<Usage>,
    pub attempts: Vec<EndedAttempt>,
}

pub struct Meter {
    pub request_id: RequestId,
    started: Instant,
    first_token: Option<Instant>,
    /// What the rounds that are over used.
    pub tokens: Tokens,
    estimated: bool,
    attempts: Vec<EndedAttempt>,
    charged: Option<Usage>,
    ending: (RequestOutcome, Option<ErrorCode>),
}

impl Meter {
    pub fn new(request_id: RequestId, started: Instant) -> Self {
        Self {
            request_id,
            started,
            first_token: None,
            tokens: Tokens::default(),
            estimated: false,
            attempts: Vec::new(),
            charged: None,
            // Only a panic leaves a request without an ending of its own.
            ending: (RequestOutcome::Failed, Some(ErrorCode::Internal)),
        }
    }

    pub fn note_token(&mut self, now: Instant) {
        self.first_token.get_or_insert(now);
    }

    pub fn add_round(&mut self, tokens: Tokens, estimated: bool, attempts: Vec<EndedAttempt>) {
        self.tokens += tokens;
        self.estimated |= estimated;
        self.add_attempts(tokens.prompt, attempts);
    }

    /// Counts what attempts cost the operator, whether or not the client pays for their round.
    pub fn add_attempts(&mut self, prompt_tokens: u32, mut attempts: Vec<EndedAttempt>) {
        for attempt in &mut attempts {
            attempt.cost = cost(attempt, prompt_tokens);
        }
        match self.attempts.is_empty() {
            true => self.attempts = attempts,
            false => self.attempts.append(&mut attempts),
        }
    }

    /// `error` is what the client's last event says.
    pub fn note_ending(&mut self, outcome: ChargeOutcome, error: Option<ErrorCode>) {
        self.ending = match (outcome, error) {
            (ChargeOutcome::ClientLeft, _) => (RequestOutcome::ClientLeft, None),
            (_, Some(code)) => (RequestOutcome::of(code), error),
            (ChargeOutcome::OutOfFunds, None) => (RequestOutcome::OutOfFunds, None),
            (_, None) => (RequestOutcome::Completed, None),
        };
    }

    pub fn take_summary(&mut self) -> ExchangeSummary {
        ExchangeSummary {
            arrived: self.started,
            first_token: self.first_token,
            outcome: self.ending.0,
            error: self.ending.1,
            usage: self.charged,
            attempts: std::mem::take(&mut self.attempts),
        }
    }

    /// `searches` are those that succeeded, with the price of a thousand.
    pub fn charge(
        &mut self,
        now: Instant,
        model: &ServedModel,
        searches: Option<(u32, Money)>,
        outcome: ChargeOutcome,
    ) -> Charge {
        let (count, search_price) = searches.unwrap_or_default();
        Charge {
            request_id: self.request_id,
            model: model.id.clone(),
            prices: model.prices,
            search_price,
            usage: *self.charged.insert(Usage {
                tokens: self.tokens,
                searches: searches.map(|_| count),
                cost: model.prices.cost(&self.tokens) + search_price.per_thousand(count),
            }),
            estimated: self.estimated,
            outcome,
            first_token: self.first_token.map(|at| at - self.started),
            duration: now - self.started,
            attempts: self.attempts.iter().map(EndedAttempt::entry).collect(),
        }
    }
}

/// Prices an attempt for the operator, who pays for those that were lost too.
fn cost(attempt: &EndedAttempt, prompt_tokens: u32) -> Money {
    let has_no_output = attempt.tokens_received == 0;
    let tokens = match attempt.end {
        AttemptEnd::Finished { tokens, .. } => tokens,
        AttemptEnd::Failed(fault) if fault != Fault::Silent && has_no_output => return Money::ZERO,
        _ if !attempt.was_sent && has_no_output => return Money::ZERO,
        _ => Tokens {
            prompt: prompt_tokens,
            completion: attempt.tokens_received,
            ..Tokens::default()
        },
    };
    (attempt.route.cost()).map_or(Money::ZERO, |cost| cost.cost(&tokens))
}
