//! Who gets money when there may not be enough for all.
//!
//! Shared evenly, a balance that covers twenty answers would start five hundred and cut them all.
//! So running streams come first, and a newcomer starts only with enough to finish. The rest wait
//! while any money may still come back, and are refused when none can.

use std::time::{Duration, Instant};

use crate::canonical::Money;

/// How long a request waits in a queue in which nobody is served.
const PATIENCE: Duration = Duration::from_secs(30);
const NEWCOMERS_WAITING_MAX: usize = 1_024;

/// Amounts are beyond what the request holds already.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub need: Money,
    /// How much more its prompt may cost, which the cost of other prompts says nothing about.
    pub margin: Money,
    pub want: Money,
    /// It is a running stream, not a newcomer.
    pub running: bool,
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    KeyPermissions(Money),
    Wait,
    Refuse(Shortage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Spent,
    /// What is left is held by other requests.
    TiedUp,
}

#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub available: Money,
    /// The requests on this node that hold money.
    pub stakes: u32,
    /// A request that is not waiting, or another node, holds money that may come back.
    pub may_grow: bool,
}

/// What one queue has learned since it was last empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct FundsAllocator {
    last_grant: Option<Instant>,
    completions: u32,
    /// The most that a completed request cost beyond its first need.
    growth_max: Money,
}

impl Answer {
    pub fn granted(self) -> Money {
        match self {
            Self::KeyPermissions(amount) => amount,
            Self::Wait | Self::Refuse(_) => Money::ZERO,
        }
    }
}

impl FundsAllocator {
    pub fn learn(&mut self, growth: Money) {
        self.completions = self.completions.saturating_add(1);
        self.growth_max = self.growth_max.max(growth);
    }

    pub fn granted(&mut self, now: Instant) {
        self.last_grant = Some(now);
    }

    /// Answers each claim in order. Running streams must come first.
    pub fn answer(&self, now: Instant, claims: &[Claim], supply: Supply) -> Vec<Answer> {
        if claims.iter().map(|claim| claim.want).sum::<Money>() <= supply.available {
            return claims
                .iter()
                .map(|it| Answer::KeyPermissions(it.want))
                .collect();
        }
        let (mut left, mut may_grow) = (supply.available, supply.may_grow);
        let (mut waiting, mut stream_waits) = (0, false);
        let answer_one = |claim: &Claim| {
            let portion = self.portion(claim, supply);
            let since = claim.since.max(self.last_grant.unwrap_or(claim.since));
            let can_wait = may_grow
                && now < since + PATIENCE
                && (claim.running || waiting < NEWCOMERS_WAITING_MAX);
            let is_its_turn = claim.running || !stream_waits;
            let enough = if can_wait && !claim.running {
                portion
            } else {
                claim.need
            };
            if is_its_turn && left >= enough {
                let granted = portion.min(left);
                left -= granted;
                may_grow = true;
                Answer::KeyPermissions(granted)
            } else if can_wait {
                waiting += 1;
                stream_waits |= claim.running;
                Answer::Wait
            } else if may_grow {
                Answer::Refuse(Shortage::TiedUp)
            } else {
                // A stream that ends may cost less than it holds, so the others wait for that.
                may_grow = claim.running;
                Answer::Refuse(Shortage::Spent)
            }
        };
        claims.iter().map(answer_one).collect()
    }

    fn portion(&self, claim: &Claim, supply: Supply) -> Money {
        let Claim { need, want, .. } = *claim;
        if claim.running {
            let share = Money(supply.available.0 / i64::from(supply.stakes.max(1)));
            return share.min(want).max(need);
        }
        if self.completions == 0 {
            return want;
        }
        // Short answers end first and so are seen first: trust the evidence by halves.
        let room = (want.min(supply.available) - need).max(Money::ZERO);
        let caution = Money(room.0.checked_shr(self.completions).unwrap_or(0));
        let likely = need + self.growth_max;
        let generous = (likely + self.growth_max).max(need + caution);
        (generous + claim.margin).min(want).max(likely)
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::{KeyPermissions, Refuse, Wait};
    use super::*;

    fn claim(since: Instant, need: i64, want: i64, running: bool) -> Claim {
        Claim {
            need: Money(need),
            margin: Money::ZERO,
            want: Money(want),
            running,
            since,
        }
    }

    fn supply(available: i64, stakes: u32, may_grow: bool) -> Supply {
        Supply {
            available: Money(available),
            stakes,
            may_grow,
        }
    }

    #[test]
    fn a_newcomer_waits_for_all_it_wants_until_no_more_can_come() {
        let now = Instant::now();
        let claims = [claim(now, 2, 6, false); 3];
        let answer = |supply| FundsAllocator::default().answer(now, &claims, supply);
        assert_eq!(
            answer(supply(10, 0, false)),
            [KeyPermissions(Money(6)), Wait, Wait]
        );
        assert_eq!(answer(supply(4, 1, true)), [Wait; 3]);
        assert_eq!(
            answer(supply(4, 0, false)),
            [KeyPermissions(Money(4)), Wait, Wait]
        );
        assert_eq!(answer(supply(1, 0, false)), [Refuse(Shortage::Spent); 3]);
    }

    #[test]
    fn streams_that_all_wait_are_ended_one_at_a_time() {
        let now = Instant::now();
        let stream = claim(now, 5, 50, true);
        let claims = [stream, stream, claim(now, 1, 1, false)];
        assert_eq!(
            FundsAllocator::default().answer(now, &claims, supply(4, 2, false)),
            [Refuse(Shortage::Spent), Wait, Wait]
        );
    }

    #[test]
    fn patience_runs_from_the_last_grant() {
        let start = Instant::now();
        let (claims, supply) = ([claim(start, 2, 6, false); 2], supply(3, 1, true));
        let mut rationing = FundsAllocator::default();
        assert_eq!(
            rationing.answer(start + PATIENCE, &claims, supply),
            [KeyPermissions(Money(3)), Refuse(Shortage::TiedUp)]
        );
        rationing.granted(start + PATIENCE / 2);
        let answers = rationing.answer(start + PATIENCE, &claims, supply);
        assert_eq!(answers, [Wait; 2]);
    }

    #[test]
    fn more_start_together_as_their_real_cost_shows() {
        let now = Instant::now();
        let claims = [claim(now, 10, 100_000, false); 100];
        let mut rationing = FundsAllocator::default();
        let started = [(); 6].map(|()| {
            let answers = rationing.answer(now, &claims, supply(2_000, 0, false));
            rationing.learn(Money(90));
            answers.iter().filter(|it| **it != Wait).count()
        });
        assert_eq!(started, [1, 1, 3, 7, 10, 10]);
    }

    #[test]
    fn cheap_requests_before_it_do_not_spare_a_newcomer_its_margin() {
        let now = Instant::now();
        let mut rationing = FundsAllocator::default();
        (0..20).for_each(|_| rationing.learn(Money(1)));
        let doubtful = Claim {
            margin: Money(20),
            ..claim(now, 10, 100, false)
        };
        let answer = |available| rationing.answer(now, &[doubtful; 2], supply(available, 0, false));
        assert_eq!(answer(50), [KeyPermissions(Money(32)), Wait]);
        assert_eq!(answer(10), [KeyPermissions(Money(10)), Wait]);
    }

    #[test]
    fn the_queue_is_bounded() {
        let now = Instant::now();
        let claims = vec![claim(now, 1, 1, false); NEWCOMERS_WAITING_MAX + 1];
        let answers = FundsAllocator::default().answer(now, &claims, supply(0, 1, true));
        let last = &answers[NEWCOMERS_WAITING_MAX - 1..];
        assert_eq!(last, [Wait, Refuse(Shortage::TiedUp)]);
    }
}
