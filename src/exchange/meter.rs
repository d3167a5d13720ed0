//! Adds a request's rounds and attempts up into its one charge.

use std::time::Instant;

use super::race::Record;
use crate::canonical::{Fault, Money, RequestId, Tokens, Usage};
use crate::catalog::ServedModel;
use crate::routing::{AttemptEnd, Routable};
use crate::store::{AttemptOutcome, AttemptRecord, Charge, ChargeOutcome};

pub struct Meter {
    started: Instant,
    first_token: Option<Instant>,
    /// Of the rounds that are over.
    pub tokens: Tokens,
    estimated: bool,
    attempts: Vec<AttemptRecord>,
}

impl Meter {
    pub fn new(started: Instant) -> Self {
        Self {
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

    pub fn add_round(&mut self, tokens: Tokens, estimated: bool) {
        self.tokens += tokens;
        self.estimated |= estimated;
    }

    /// Prices a round's attempts for the operator, who pays for those that were lost too.
    pub fn add_attempts(&mut self, log: &[Record], prompt_tokens: u32) {
        self.attempts.extend(log.iter().map(|record| {
            let worked = Tokens {
                prompt: prompt_tokens,
                completion: record.tokens_heard,
                ..Tokens::default()
            };
            let (outcome, tokens) = match record.verdict {
                AttemptEnd::Finished { tokens, .. } => (AttemptOutcome::Finished, tokens),
                AttemptEnd::Lost | AttemptEnd::Abandoned => (AttemptOutcome::Cancelled, worked),
                AttemptEnd::Failed(fault) if fault != Fault::Silent && record.tokens_heard == 0 => {
                    (AttemptOutcome::Failed, Tokens::default())
                }
                AttemptEnd::Failed(_) | AttemptEnd::InvalidOutput => {
                    (AttemptOutcome::Failed, worked)
                }
            };
            let route = &record.route;
            AttemptRecord {
                route: route.name().clone(),
                purpose: record.purpose,
                outcome,
                cost: route.cost().map_or(Money::ZERO, |cost| cost.cost(&tokens)),
            }
        }));
    }

    /// `searches` are those that succeeded, with their price per thousand.
    pub fn charge(
        &mut self,
        now: Instant,
        (request_id, offering): (RequestId, &ServedModel),
        searches: Option<(u32, Money)>,
        outcome: ChargeOutcome,
    ) -> Charge {
        let (count, search_price) = searches.unwrap_or_default();
        Charge {
            request_id,
            model: offering.id.clone(),
            prices: offering.prices,
            search_price,
            usage: Usage {
                tokens: self.tokens,
                searches: searches.map(|_| count),
                cost: offering.prices.cost(&self.tokens) + search_price.per_thousand(count),
            },
            estimated: self.estimated,
            outcome,
            first_token: self.first_token.map(|at| at - self.started),
            duration: now - self.started,
            attempts: std::mem::take(&mut self.attempts),
        }
    }
}
