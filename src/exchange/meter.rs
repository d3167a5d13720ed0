//! Adds a request's rounds and attempts up into its one charge.

use std::time::Instant;

use super::race::EndedAttempt;
use crate::canonical::{Fault, Money, RequestId, Tokens, Usage};
use crate::catalog::ServedModel;
use crate::routing::{AttemptEnd, Routable};
use crate::store::{AttemptOutcome, AttemptRecord, Charge, ChargeOutcome};

pub struct Meter {
    pub request_id: RequestId,
    started: Instant,
    first_token: Option<Instant>,
    /// What the rounds that are over used.
    pub tokens: Tokens,
    estimated: bool,
    attempts: Vec<AttemptRecord>,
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
        }
    }

    pub fn note_token(&mut self, now: Instant) {
        self.first_token.get_or_insert(now);
    }

    pub fn add_round(&mut self, tokens: Tokens, estimated: bool, attempts: &[EndedAttempt]) {
        self.tokens += tokens;
        self.estimated |= estimated;
        let records = attempts.iter().map(|it| record(it, tokens.prompt));
        self.attempts.extend(records);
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
            usage: Usage {
                tokens: self.tokens,
                searches: searches.map(|_| count),
                cost: model.prices.cost(&self.tokens) + search_price.per_thousand(count),
            },
            estimated: self.estimated,
            outcome,
            first_token: self.first_token.map(|at| at - self.started),
            duration: now - self.started,
            attempts: std::mem::take(&mut self.attempts),
        }
    }
}

/// Prices an attempt for the operator, who pays for those that were lost too.
fn record(attempt: &EndedAttempt, prompt_tokens: u32) -> AttemptRecord {
    let worked = Tokens {
        prompt: prompt_tokens,
        completion: attempt.tokens_received,
        ..Tokens::default()
    };
    let (outcome, tokens) = match attempt.end {
        AttemptEnd::Finished { tokens, .. } => (AttemptOutcome::Finished, tokens),
        AttemptEnd::Lost | AttemptEnd::Outrun | AttemptEnd::Abandoned => {
            (AttemptOutcome::Cancelled, worked)
        }
        AttemptEnd::Failed(fault) if fault != Fault::Silent && attempt.tokens_received == 0 => {
            (AttemptOutcome::Failed, Tokens::default())
        }
        AttemptEnd::Failed(_) | AttemptEnd::InvalidOutput => (AttemptOutcome::Failed, worked),
    };
    let route = &attempt.route;
    AttemptRecord {
        route: route.name().clone(),
        purpose: attempt.purpose,
        outcome,
        cost: route.cost().map_or(Money::ZERO, |cost| cost.cost(&tokens)),
    }
}
