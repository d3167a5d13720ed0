//! How much money a request needs held, and how much output that buys.

use std::time::{Duration, Instant};

use super::PromptSize;
use super::gauge::TOKEN_CHARS_MAX;
use crate::billing::Need;
use crate::canonical::{Money, Prices, Request, Tokens};
use crate::catalog::ServedModel;

/// The output that a hold covers ahead of what has been used: between half of this and all of it.
const SLICE_TOKENS: u32 = 4096;
/// An estimate is a token for three bytes, and text such as digits can take one for each.
const UNDERCOUNT_PER_TOKEN_MAX: u32 = 2;
/// What a chat template may add to a prompt that has only been estimated.
const TEMPLATE_TOKENS: u32 = 64;
const TEMPLATE_TOKENS_PER_MESSAGE: u32 = 8;
/// A ledger that has hung cannot wake us.
const ASK_AGAIN: Duration = Duration::from_millis(250);

pub struct Budget {
    prices: Prices,
    /// Earlier rounds and searches.
    spent: Money,
    prompt_tokens: u32,
    /// Held on top of an estimate, if there is money for it.
    margin_tokens: u32,
    margin_cost: Money,
    /// The margin, once it is covered and counts as part of the prompt.
    reserved_tokens: u32,
    held: Money,
    output_max: u32,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unfunded,
    Pending {
        asked_at: Instant,
    },
    Held {
        output_tokens: u32,
    },
    /// The last hold cannot grow.
    Exhausted,
}

/// Totals for the whole request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Enough for one more token.
    pub need: Need,
    pub want: Money,
}

impl Budget {
    /// For one round, after earlier ones that cost `spent`.
    pub fn new(
        offering: &ServedModel,
        spent: Money,
        request: &Request,
        prompt: PromptSize,
        cap: Option<u32>,
    ) -> Self {
        let messages = u32::try_from(request.messages.len()).unwrap_or(u32::MAX);
        let margin_tokens = match prompt {
            PromptSize::Counted(_) => 0,
            _ => {
                let undercount = prompt.tokens().saturating_mul(UNDERCOUNT_PER_TOKEN_MAX);
                let room = offering.context_length.saturating_sub(prompt.tokens());
                let per_message = TEMPLATE_TOKENS_PER_MESSAGE.saturating_mul(messages);
                let most = undercount.saturating_add(per_message);
                most.saturating_add(TEMPLATE_TOKENS).min(room)
            }
        };
        Self {
            prices: offering.prices,
            spent,
            prompt_tokens: prompt.tokens(),
            margin_tokens,
            margin_cost: offering.prices.cost(&Tokens {
                prompt: margin_tokens,
                ..Tokens::default()
            }),
            reserved_tokens: 0,
            held: Money::ZERO,
            output_max: cap.map_or(u32::MAX, |cap| cap.saturating_mul(request.choices)),
            state: State::Unfunded,
        }
    }

    /// What to hold once `used` tokens have been written; `None` if asking is of no more use.
    pub fn claim(&self, used: u32) -> Option<Claim> {
        let half = SLICE_TOKENS / 2;
        let ahead = (used / half + 2).saturating_mul(half);
        (self.state != State::Exhausted).then(|| Claim {
            need: Need {
                amount: self.cost(0, used + 1),
                margin: self.margin_cost,
            },
            want: self.cost(self.margin_tokens, ahead),
        })
    }

    /// `total` is at least what [`Self::claim`] needed for `used`.
    pub fn grant(&mut self, total: Money, used: u32) {
        if let State::Held { output_tokens } = self.state
            && self.held == total
            && used < output_tokens
        {
            return;
        }
        // Once the margin is covered it stays set aside, so that output eats it last.
        if self.margin_tokens > 0 && total >= self.cost(self.margin_tokens, used + 1) {
            self.reserved_tokens = std::mem::take(&mut self.margin_tokens);
            self.prompt_tokens += self.reserved_tokens;
            self.margin_cost = Money::ZERO;
        }
        let output_tokens = if total >= self.cost(0, u32::MAX) {
            u32::MAX
        } else {
            let spare = i128::from((total - self.cost(0, 0)).0) * 1_000_000;
            let tokens = spare / i128::from(self.prices.output.0.max(1));
            u32::try_from(tokens).unwrap_or(0).max(used + 1)
        };
        (self.held, self.state) = (total, State::Held { output_tokens });
    }

    pub fn wait(&mut self, now: Instant) {
        self.state = State::Pending { asked_at: now };
    }

    /// The hold cannot grow. A cut answer is charged no margin, so output gets that too: otherwise
    /// it would end for want of money and leave some behind.
    pub fn exhaust(&mut self, used: u32) {
        let freed = std::mem::take(&mut self.reserved_tokens);
        self.prompt_tokens -= freed;
        self.state = State::Exhausted;
        if freed > 0 && self.held >= self.cost(0, used + 1) {
            self.grant(self.held, used);
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.state == State::Exhausted
    }

    /// How many bytes of a reply can be read before the hold has to be looked at again.
    pub fn read_allowance(&self, used: u32) -> usize {
        match self.state {
            State::Unfunded | State::Pending { .. } => 0,
            State::Held { output_tokens } => {
                let covered = output_tokens.saturating_sub(used) as usize;
                // No fewer bytes can count as a token.
                covered.saturating_mul(TOKEN_CHARS_MAX)
            }
            State::Exhausted => usize::MAX,
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        match self.state {
            State::Pending { asked_at } => Some(asked_at + ASK_AGAIN),
            _ => None,
        }
    }

    fn cost(&self, margin_tokens: u32, output_tokens: u32) -> Money {
        let tokens = Tokens {
            prompt: self.prompt_tokens.saturating_add(margin_tokens),
            completion: output_tokens.min(self.output_max),
            ..Tokens::default()
        };
        self.spent + self.prices.cost(&tokens)
    }
}
