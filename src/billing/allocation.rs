//! Who gets money when there may not be enough for all.
//!
//! Shared evenly, a balance that covers twenty answers would start five hundred and cut them all.
//! So running streams come first, and a newcomer starts only with enough to finish. The rest wait
//! while any money may still come back, and are refused when none can.
//!
//! Holds are far larger than most answers, though. So where only a few requests compete, those that
//! run give back half of what they have not used, and a newcomer starts with that.

use std::time::{Duration, Instant};

use crate::canonical::Money;

/// How long a request waits in a queue in which nobody is served.
const UNSERVED_WAIT_MAX: Duration = Duration::from_secs(30);
const NEWCOMERS_WAITING_MAX: usize = 1_024;
/// Money is shared only while at most this many requests hold it or wait for it.
const SHARING_REQUESTS_MAX: usize = 4;
/// How long a request waits before running streams share with it, and how often they do so again.
const SHARING_DELAY: Duration = Duration::from_secs(2);
const SHARING_INTERVAL: Duration = Duration::from_secs(10);
/// The time that it takes for shared money to come back, also from another node.
const SHARING_LATENCY: Duration = Duration::from_secs(1);

/// What a request asks for, beyond the money that it holds already.
#[derive(Clone, Copy, Debug)]
pub struct FundsRequest {
    pub need: Money,
    /// How much more its prompt may turn out to cost. Earlier requests cannot predict this.
    pub margin: Money,
    pub want: Money,
    /// The request has started. A request that has not is called a newcomer.
    pub running: bool,
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FundsDecision {
    Approve(Money),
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
pub struct FundsSupply {
    pub available: Money,
    /// How many requests on this node hold money.
    pub reservations: u32,
    /// A request that is not waiting, or another node, holds money that may come back.
    pub may_grow: bool,
}

/// Decides for one queue, by what requests have cost since that queue was last empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct FundsAllocator {
    last_approval: Option<Instant>,
    completions: u32,
    /// The most that a completed request cost beyond its first need.
    growth_max: Money,
}

/// Says when the running streams of one node should share their holds.
#[derive(Default)]
pub struct SharingSchedule {
    next: Option<Instant>,
    last_asked: Option<Instant>,
}

impl SharingSchedule {
    /// This is asked many times a second while a request waits, so a gap means that the wait ended.
    pub fn is_due(&mut self, now: Instant, is_wanted: bool) -> bool {
        let last_asked = self.last_asked.replace(now);
        if !is_wanted || last_asked.is_none_or(|at| now > at + SHARING_DELAY) {
            self.next = None;
        }
        let is_due = is_wanted && now >= *self.next.get_or_insert(now + SHARING_DELAY);
        if is_due {
            self.next = Some(now + SHARING_INTERVAL);
        }
        is_due
    }
}

impl FundsSupply {
    pub fn is_for_few(&self, requests: &[FundsRequest]) -> bool {
        self.reservations as usize + requests.len() <= SHARING_REQUESTS_MAX
    }
}

impl FundsDecision {
    pub fn approved(self) -> Money {
        match self {
            Self::Approve(amount) => amount,
            Self::Wait | Self::Refuse(_) => Money::ZERO,
        }
    }
}

impl FundsAllocator {
    pub fn record_completion(&mut self, growth: Money) {
        self.completions = self.completions.saturating_add(1);
        self.growth_max = self.growth_max.max(growth);
    }

    pub fn record_approval(&mut self, now: Instant) {
        self.last_approval = Some(now);
    }

    /// Decides on each request in order. Running streams must come first.
    pub fn decide(
        &self,
        now: Instant,
        requests: &[FundsRequest],
        supply: FundsSupply,
    ) -> Vec<FundsDecision> {
        if requests.iter().map(|request| request.want).sum::<Money>() <= supply.available {
            return requests
                .iter()
                .map(|it| FundsDecision::Approve(it.want))
                .collect();
        }
        let (mut left, mut may_grow) = (supply.available, supply.may_grow);
        let (mut waiting, mut stream_waits) = (0, false);
        let decide_one = |request: &FundsRequest| {
            let portion = self.portion(request, supply);
            let since = request
                .since
                .max(self.last_approval.unwrap_or(request.since));
            let can_wait = may_grow
                && now < since + UNSERVED_WAIT_MAX
                && (request.running || waiting < NEWCOMERS_WAITING_MAX);
            let is_its_turn = request.running || !stream_waits;
            let has_been_shared =
                supply.is_for_few(requests) && now >= since + SHARING_DELAY + SHARING_LATENCY;
            let enough = if !can_wait || request.running {
                request.need
            } else if has_been_shared {
                portion.min(request.need + request.margin)
            } else {
                portion
            };
            if is_its_turn && left >= enough {
                let approved = portion.min(left);
                left -= approved;
                may_grow = true;
                FundsDecision::Approve(approved)
            } else if can_wait {
                waiting += 1;
                stream_waits |= request.running;
                FundsDecision::Wait
            } else if may_grow {
                FundsDecision::Refuse(Shortage::TiedUp)
            } else {
                // A stream that is refused ends and may cost less than it holds, so those behind it
                // wait for the difference.
                may_grow = request.running;
                FundsDecision::Refuse(Shortage::Spent)
            }
        };
        requests.iter().map(decide_one).collect()
    }

    /// How much a request should get when there is not enough for all that everyone wants.
    fn portion(&self, request: &FundsRequest, supply: FundsSupply) -> Money {
        let FundsRequest { need, want, .. } = *request;
        if request.running {
            let part = Money(supply.available.0 / i64::from(supply.reservations.max(1)));
            return part.min(want).max(need);
        }
        if self.completions == 0 {
            return want;
        }
        // Short answers finish first, so the first costs that are seen are too low. A newcomer gets
        // an extra amount against that, which halves with each request that completes.
        let beyond_need = (want.min(supply.available) - need).max(Money::ZERO);
        let extra = Money(beyond_need.0.checked_shr(self.completions).unwrap_or(0));
        let likely = need + self.growth_max;
        let generous = (likely + self.growth_max).max(need + extra);
        (generous + request.margin).min(want).max(likely)
    }
}

#[cfg(test)]
mod tests {
    use super::FundsDecision::{Approve, Refuse, Wait};
    use super::*;

    fn request(since: Instant, need: i64, want: i64, running: bool) -> FundsRequest {
        FundsRequest {
            need: Money(need),
            margin: Money::ZERO,
            want: Money(want),
            running,
            since,
        }
    }

    fn supply(available: i64, reservations: u32, may_grow: bool) -> FundsSupply {
        FundsSupply {
            available: Money(available),
            reservations,
            may_grow,
        }
    }

    #[test]
    fn a_newcomer_waits_for_all_it_wants_until_no_more_can_come() {
        let now = Instant::now();
        let requests = [request(now, 2, 6, false); 3];
        let decide = |supply| FundsAllocator::default().decide(now, &requests, supply);
        assert_eq!(
            decide(supply(10, 0, false)),
            [Approve(Money(6)), Wait, Wait]
        );
        assert_eq!(decide(supply(4, 1, true)), [Wait; 3]);
        assert_eq!(decide(supply(4, 0, false)), [Approve(Money(4)), Wait, Wait]);
        assert_eq!(decide(supply(1, 0, false)), [Refuse(Shortage::Spent); 3]);
    }

    #[test]
    fn streams_that_all_wait_are_ended_one_at_a_time() {
        let now = Instant::now();
        let stream = request(now, 5, 50, true);
        let requests = [stream, stream, request(now, 1, 1, false)];
        assert_eq!(
            FundsAllocator::default().decide(now, &requests, supply(4, 2, false)),
            [Refuse(Shortage::Spent), Wait, Wait]
        );
    }

    #[test]
    fn the_wait_is_timed_from_the_last_approval() {
        let start = Instant::now();
        let (requests, supply) = ([request(start, 2, 6, false); 2], supply(3, 9, true));
        let mut allocator = FundsAllocator::default();
        assert_eq!(
            allocator.decide(start + UNSERVED_WAIT_MAX, &requests, supply),
            [Approve(Money(3)), Refuse(Shortage::TiedUp)]
        );
        allocator.record_approval(start + UNSERVED_WAIT_MAX / 2);
        let decisions = allocator.decide(start + UNSERVED_WAIT_MAX, &requests, supply);
        assert_eq!(decisions, [Wait; 2]);
    }

    #[test]
    fn a_newcomer_starts_with_a_share_only_where_few_compete() {
        let start = Instant::now();
        let requests = [request(start, 2, 60, false); SHARING_REQUESTS_MAX];
        let later = start + SHARING_DELAY + SHARING_LATENCY;
        let decide =
            |requests| FundsAllocator::default().decide(later, requests, supply(30, 1, true));
        assert_eq!(decide(&requests[..1]), [Approve(Money(30))]);
        assert_eq!(decide(&requests), [Wait; SHARING_REQUESTS_MAX]);
    }

    #[test]
    fn streams_share_after_an_unbroken_wait_and_then_seldom() {
        let (start, mut schedule) = (Instant::now(), SharingSchedule::default());
        let seconds = (0..=16).chain(30..=33);
        let due = seconds.filter(|&it| schedule.is_due(start + Duration::from_secs(it), it != 1));
        assert_eq!(Vec::from_iter(due), [4, 14, 32]);
    }

    #[test]
    fn more_start_together_as_their_real_cost_shows() {
        let now = Instant::now();
        let requests = [request(now, 10, 100_000, false); 100];
        let mut allocator = FundsAllocator::default();
        let started = [(); 6].map(|()| {
            let decisions = allocator.decide(now, &requests, supply(2_000, 0, false));
            allocator.record_completion(Money(90));
            decisions.iter().filter(|it| **it != Wait).count()
        });
        assert_eq!(started, [1, 1, 3, 7, 10, 10]);
    }

    #[test]
    fn cheap_requests_before_it_do_not_spare_a_newcomer_its_margin() {
        let now = Instant::now();
        let mut allocator = FundsAllocator::default();
        (0..20).for_each(|_| allocator.record_completion(Money(1)));
        let doubtful = FundsRequest {
            margin: Money(20),
            ..request(now, 10, 100, false)
        };
        let decide = |available| allocator.decide(now, &[doubtful; 2], supply(available, 0, false));
        assert_eq!(decide(50), [Approve(Money(32)), Wait]);
        assert_eq!(decide(10), [Approve(Money(10)), Wait]);
    }

    #[test]
    fn the_queue_is_bounded() {
        let now = Instant::now();
        let requests = vec![request(now, 1, 1, false); NEWCOMERS_WAITING_MAX + 1];
        let decisions = FundsAllocator::default().decide(now, &requests, supply(0, 1, true));
        let last = &decisions[NEWCOMERS_WAITING_MAX - 1..];
        assert_eq!(last, [Wait, Refuse(Shortage::TiedUp)]);
    }
}
