//! When to ask for a round's hold to be raised, and how much output may be read meanwhile.

use std::time::{Duration, Instant};

use crate::billing::{HoldPlan, HoldTarget};
use crate::canonical::{Money, TOKEN_CHARS_MAX};

/// A hold is confirmed this often while output flows, since the lease behind it may have lapsed.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(100);

pub struct Funding {
    plan: HoldPlan,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// Nothing is held for this round yet, and nothing has been asked for.
    Unfunded,
    Asking {
        want: Money,
    },
    /// The hold was last answered when the output had `used` tokens.
    Held {
        used: u32,
        /// It is asked for again at this much output, or with the first output after `recheck_at`.
        recheck_tokens: u32,
        recheck_at: Instant,
    },
    /// The hold cannot grow, and its money is spent.
    Exhausted,
}

impl Funding {
    pub fn new(plan: HoldPlan) -> Self {
        let state = State::Unfunded;
        Self { plan, state }
    }

    /// What to ask for, if it is time to ask. No output may be read until the answer comes.
    pub fn poll(&mut self, now: Instant, output_tokens: u32) -> Option<HoldTarget> {
        let is_due = match self.state {
            State::Unfunded => true,
            State::Held {
                used,
                recheck_tokens,
                recheck_at,
            } => output_tokens >= recheck_tokens || (output_tokens != used && now >= recheck_at),
            State::Asking { .. } | State::Exhausted => false,
        };
        let target = is_due.then(|| self.plan.target(output_tokens))?;
        self.state = State::Asking { want: target.want };
        Some(target)
    }

    pub fn handle_held(&mut self, now: Instant, total: Money, output_tokens: u32) {
        self.plan.set_held(total, output_tokens);
        let is_short = matches!(self.state, State::Asking { want } if total < want);
        self.hold_until(now, output_tokens, is_short);
    }

    pub fn handle_refusal(&mut self, now: Instant, output_tokens: u32) {
        match self.plan.release_margin(output_tokens) {
            true => self.hold_until(now, output_tokens, true),
            false => self.state = State::Exhausted,
        }
    }

    /// Takes the engine's count of the prompt in place of the estimate.
    pub fn set_prompt(&mut self, tokens: u32) {
        self.plan.set_prompt(tokens);
        if let State::Held { recheck_tokens, .. } = &mut self.state {
            *recheck_tokens = self.plan.covered_tokens().min(*recheck_tokens);
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Asking { .. })
    }

    pub fn is_exhausted(&self) -> bool {
        matches!(self.state, State::Exhausted)
    }

    /// How much more output the money that is held pays for.
    pub fn tokens_left(&self, output_tokens: u32) -> u32 {
        self.plan.covered_tokens().saturating_sub(output_tokens)
    }

    /// How many bytes of a reply can be read before the hold has to be looked at again.
    pub fn read_allowance(&self, output_tokens: u32) -> usize {
        match self.state {
            State::Unfunded | State::Asking { .. } => 0,
            State::Held { .. } => {
                // A token takes this many bytes of a reply, unless a chunk holds very many.
                (self.tokens_left(output_tokens) as usize).saturating_mul(TOKEN_CHARS_MAX)
            }
            // The next token ends the reply, but the engine may have none and end it properly.
            State::Exhausted => usize::MAX,
        }
    }

    fn hold_until(&mut self, now: Instant, used: u32, is_short: bool) {
        let next_target_at = match is_short {
            // Other requests may give money back at any moment.
            true => used + 1,
            false => HoldPlan::next_target_at(used),
        };
        self.state = State::Held {
            used,
            recheck_tokens: next_target_at.min(self.plan.covered_tokens()),
            recheck_at: now + CONFIRM_INTERVAL,
        };
    }
}
