//! How much money a round needs held, and how much output that buys.

use super::hold::Need;
use crate::canonical::{Money, Prices, Tokens};

/// A hold covers between half of this much output and all of it, ahead of what has been used.
const SLICE_TOKENS: u32 = 4096;
const HALF_SLICE_TOKENS: u32 = SLICE_TOKENS / 2;

/// What a round of work may use, as far as that is known before it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoundSize {
    pub prompt_tokens: u32,
    /// By how much the prompt may turn out to exceed `prompt_tokens`.
    pub margin_tokens: u32,
    pub output_tokens_max: u32,
    /// What the request costs apart from tokens, up to and including this round.
    pub other_costs: Money,
}

/// What to hold, as totals for the whole request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldTarget {
    /// This is enough for one more token.
    pub need: Need,
    pub want: Money,
}

pub struct HoldPlan {
    prices: Prices,
    /// What earlier rounds, and everything but tokens, cost.
    spent: Money,
    prompt_tokens: u32,
    margin: Margin,
    output_tokens_max: u32,
    held: Money,
    covered_tokens: u32,
}

/// The tokens by which an estimated prompt may turn out larger.
#[derive(Clone, Copy)]
enum Margin {
    /// It is held on top of the prompt if there is money for it.
    Wanted(u32),
    /// It is held, and counts as part of the prompt, so that output uses it last.
    Held(u32),
    /// The prompt has been counted or the money has run out, so output may use it.
    Released,
}

impl HoldPlan {
    /// Plans a round that follows rounds which used `earlier` tokens.
    pub fn new(prices: Prices, earlier: &Tokens, size: RoundSize) -> Self {
        Self {
            prices,
            spent: prices.cost(earlier) + size.other_costs,
            prompt_tokens: size.prompt_tokens,
            margin: Margin::Wanted(size.margin_tokens),
            output_tokens_max: size.output_tokens_max,
            held: Money::ZERO,
            covered_tokens: 0,
        }
    }

    /// What to hold once `used` tokens have been written.
    pub fn target(&self, used: u32) -> HoldTarget {
        let wanted_margin = self.wanted_margin();
        let ahead = Self::next_target_at(used).saturating_add(HALF_SLICE_TOKENS);
        HoldTarget {
            need: Need {
                amount: self.cost(0, used + 1),
                margin: self.prices.cost(&Tokens {
                    prompt: wanted_margin,
                    ..Tokens::default()
                }),
            },
            want: self.cost(wanted_margin, ahead),
        }
    }

    /// The amount of output at which [`Self::target`] next wants more than it does at `used`.
    pub fn next_target_at(used: u32) -> u32 {
        (used / HALF_SLICE_TOKENS + 1).saturating_mul(HALF_SLICE_TOKENS)
    }

    /// Notes that `total` is held, which is at least what the target for `used` needed.
    pub fn set_held(&mut self, total: Money, used: u32) {
        if self.held == total && used < self.covered_tokens {
            return;
        }
        if let Margin::Wanted(tokens @ 1..) = self.margin
            && total >= self.cost(tokens, used + 1)
        {
            self.margin = Margin::Held(tokens);
        }
        self.held = total;
        self.count_covered_tokens(used);
    }

    /// Takes the engine's count of the prompt, which needs no margin.
    pub fn set_prompt(&mut self, tokens: u32) {
        (self.prompt_tokens, self.margin) = (tokens, Margin::Released);
        self.covered_tokens = self.affordable_tokens();
    }

    /// The hold cannot grow, so output gets the margin of a prompt that is still uncounted.
    /// Otherwise the answer would end for want of money and leave some behind. True if that pays
    /// for another token.
    pub fn release_margin(&mut self, used: u32) -> bool {
        let Margin::Held(_) = self.margin else {
            return false;
        };
        self.margin = Margin::Released;
        let is_enough = self.held >= self.cost(0, used + 1);
        if is_enough {
            self.count_covered_tokens(used);
        }
        is_enough
    }

    /// How much output the money that is held pays for.
    pub fn covered_tokens(&self) -> u32 {
        self.covered_tokens
    }

    fn count_covered_tokens(&mut self, used: u32) {
        self.covered_tokens = self.affordable_tokens().max(used + 1);
    }

    fn affordable_tokens(&self) -> u32 {
        if self.held >= self.cost(0, u32::MAX) {
            return u32::MAX;
        }
        let spare = i128::from((self.held - self.cost(0, 0)).0) * 1_000_000;
        u32::try_from(spare / i128::from(self.prices.output.0.max(1))).unwrap_or(0)
    }

    fn wanted_margin(&self) -> u32 {
        match self.margin {
            Margin::Wanted(tokens) => tokens,
            Margin::Held(_) | Margin::Released => 0,
        }
    }

    fn cost(&self, more_prompt_tokens: u32, output_tokens: u32) -> Money {
        let held_margin = match self.margin {
            Margin::Held(tokens) => tokens,
            Margin::Wanted(_) | Margin::Released => 0,
        };
        let prompt = self.prompt_tokens.saturating_add(held_margin);
        let tokens = Tokens {
            prompt: prompt.saturating_add(more_prompt_tokens),
            completion: output_tokens.min(self.output_tokens_max),
            ..Tokens::default()
        };
        self.spent + self.prices.cost(&tokens)
    }
}
