//! A workspace's limits on requests, tokens and concurrency, shared by all shards without a lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::canonical::{Error, ErrorCode};
use crate::store::WorkspaceLimits;

const MINUTE_NANOS: u64 = 60_000_000_000;

/// What is left of one of a workspace's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// `requests`, `tokens` or `concurrency`.
    pub unit: &'static str,
    pub limit: u32,
    pub remaining: u32,
    /// How long until all of it is available again, if time restores it.
    pub full_in: Option<Duration>,
}

/// Times are nanoseconds since any fixed moment. A limit of zero is no limit.
#[derive(Default)]
pub struct WorkspaceLimiter {
    requests: RateBucket,
    tokens: RateBucket,
    running: AtomicU32,
    running_max: AtomicU32,
}

impl WorkspaceLimiter {
    pub fn set(&self, limits: WorkspaceLimits) {
        self.requests.set(limits.requests_per_minute.unwrap_or(0));
        self.tokens.set(limits.tokens_per_minute.unwrap_or(0));
        let running_max = limits.concurrent_requests.unwrap_or(0);
        self.running_max.store(running_max, Relaxed);
    }

    /// A refused request uses up nothing. An admitted one must [`Self::leave`].
    pub fn enter(&self, now: u64) -> Result<(), Error> {
        let running_max = self.running_max.load(Relaxed);
        let join = |running| (running_max == 0 || running < running_max).then_some(running + 1);
        if self.running.fetch_update(Relaxed, Relaxed, join).is_err() {
            return Err(refusal(format!(
                "This workspace may run {running_max} requests at once. Try again when one ends."
            )));
        }
        let taken = self.requests.take(now, 1, "requests");
        taken.inspect_err(|_| self.leave(now, 0))
    }

    /// Counts the prompt of a request that has entered.
    pub fn take_tokens(&self, now: u64, prompt_tokens: u32) -> Result<(), Error> {
        self.tokens.take(now, prompt_tokens, "tokens")
    }

    /// Undoes [`Self::enter`] for a request that was refused afterwards.
    pub fn withdraw(&self, now: u64) {
        self.requests.adjust(now, -1);
        self.leave(now, 0);
    }

    /// `more_tokens` is what the request used beyond what [`Self::take_tokens`] counted.
    pub fn leave(&self, now: u64, more_tokens: i64) {
        self.tokens.adjust(now, more_tokens);
        self.running.fetch_sub(1, Relaxed);
    }

    pub fn allowances(&self, now: u64) -> impl Iterator<Item = Allowance> + use<> {
        let limit = self.running_max.load(Relaxed);
        let concurrency = (limit > 0).then(|| Allowance {
            unit: "concurrency",
            limit,
            remaining: limit.saturating_sub(self.running.load(Relaxed)),
            full_in: None,
        });
        let requests = self.requests.allowance(now, "requests");
        [requests, self.tokens.allowance(now, "tokens"), concurrency]
            .into_iter()
            .flatten()
    }
}

/// Holds a minute's allowance and refills evenly. Its level is kept as the time when it will be full.
#[derive(Default)]
struct RateBucket {
    per_minute: AtomicU32,
    full_at: AtomicU64,
    /// The latest time that any request has brought. A shard reads the clock before it gets here,
    /// and by its older time the bucket would seem emptier than another shard has just left it.
    clock: AtomicU64,
}

impl RateBucket {
    fn set(&self, per_minute: u32) {
        if self.per_minute.swap(per_minute, Relaxed) != per_minute {
            self.full_at.store(0, Relaxed);
        }
    }

    fn take(&self, now: u64, count: u32, unit: &str) -> Result<(), Error> {
        let limit = self.per_minute.load(Relaxed);
        if limit == 0 {
            return Ok(());
        }
        if count > limit {
            let refusal = refusal(format!(
                "This request has about {count} {unit}, and the workspace may use {limit} a \
                 minute. Shorten it, or ask for a higher limit."
            ));
            return Err(refusal.with_retry_after(Duration::from_nanos(MINUTE_NANOS)));
        }
        let refill = refill_time(count.into(), limit);
        self.clock.fetch_max(now, Relaxed);
        let mut wait = Duration::ZERO;
        let taken = self.full_at.fetch_update(AcqRel, Acquire, |full_at| {
            let now = self.clock.load(Relaxed);
            let after = full_at.max(now).saturating_add(refill);
            wait = Duration::from_nanos((after - now).saturating_sub(MINUTE_NANOS));
            wait.is_zero().then_some(after)
        });
        taken.map(drop).map_err(|_| {
            let message = format!("This workspace may use {limit} {unit} a minute. Slow down.");
            refusal(message).with_retry_after(wait)
        })
    }

    /// Takes `count` even if that overdraws the bucket. A negative count gives back.
    fn adjust(&self, now: u64, count: i64) {
        let limit = self.per_minute.load(Relaxed);
        if limit == 0 || count == 0 {
            return;
        }
        let refill = refill_time(count.unsigned_abs(), limit);
        self.full_at
            .update(Relaxed, Relaxed, |full_at| match count {
                1.. => full_at.max(now).saturating_add(refill),
                _ => full_at.saturating_sub(refill),
            });
    }

    fn allowance(&self, now: u64, unit: &'static str) -> Option<Allowance> {
        let limit = Some(self.per_minute.load(Relaxed)).filter(|&limit| limit > 0)?;
        let until_full = self.full_at.load(Relaxed).saturating_sub(now);
        let filled = MINUTE_NANOS.saturating_sub(until_full);
        Some(Allowance {
            unit,
            limit,
            remaining: (u128::from(filled) * u128::from(limit) / u128::from(MINUTE_NANOS)) as u32,
            full_in: Some(Duration::from_nanos(until_full)),
        })
    }
}

fn refill_time(count: u64, per_minute: u32) -> u64 {
    let nanos = u128::from(count) * u128::from(MINUTE_NANOS) / u128::from(per_minute);
    u64::try_from(nanos).unwrap_or(u64::MAX)
}

fn refusal(message: String) -> Error {
    Error::new(ErrorCode::RateLimitExceeded, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn limiter(
        requests: Option<u32>,
        tokens: Option<u32>,
        concurrent: Option<u32>,
    ) -> WorkspaceLimiter {
        let limiter = WorkspaceLimiter::default();
        limiter.set(WorkspaceLimits {
            requests_per_minute: requests,
            tokens_per_minute: tokens,
            concurrent_requests: concurrent,
        });
        limiter
    }

    fn enter(limiter: &WorkspaceLimiter, now: u64, tokens: u32) -> Result<(), Error> {
        limiter.enter(now)?;
        limiter
            .take_tokens(now, tokens)
            .inspect_err(|_| limiter.withdraw(now))
    }

    fn wait(limiter: &WorkspaceLimiter, now: u64, tokens: u32) -> Option<u64> {
        enter(limiter, now, tokens).err()?.retry_after_secs()
    }

    #[test]
    fn a_minutes_requests_may_come_at_once_and_then_return_evenly() {
        let limiter = limiter(Some(3), None, None);
        let waits = [0, 0, 0, 0, 19, 20, 20].map(|at| wait(&limiter, at * SECOND, 1));
        assert_eq!(waits, [None, None, None, Some(20), Some(1), None, Some(20)]);
    }

    #[test]
    fn a_request_that_another_shard_overtook_still_gets_the_last_of_the_allowance() {
        let limiter = limiter(Some(2), None, None);
        let waits = [SECOND, 0, 0].map(|at| wait(&limiter, at, 1));
        assert_eq!(waits, [None, None, Some(30)]);
    }

    #[test]
    fn output_counts_once_it_is_known() {
        let limiter = limiter(None, Some(600), None);
        assert_eq!(wait(&limiter, 0, 100), None);
        limiter.leave(0, 700);
        assert_eq!(wait(&limiter, 0, 100), Some(30));
        assert_eq!(wait(&limiter, 30 * SECOND, 100), None);
        assert_eq!(wait(&limiter, 900 * SECOND, 601), Some(60));
    }

    #[test]
    fn a_refusal_uses_up_nothing() {
        let limiter = limiter(Some(2), Some(10), Some(1));
        assert!(enter(&limiter, 0, 11).is_err());
        assert!(enter(&limiter, 0, 5).is_ok());
        assert!(enter(&limiter, 0, 5).is_err());
        let left = limiter
            .allowances(0)
            .map(|it| (it.unit, it.limit, it.remaining, it.full_in));
        let half_a_minute = Some(Duration::from_secs(30));
        assert_eq!(
            left.collect::<Vec<_>>(),
            [
                ("requests", 2, 1, half_a_minute),
                ("tokens", 10, 5, half_a_minute),
                ("concurrency", 1, 0, None)
            ]
        );
        limiter.leave(0, 0);
        assert!(enter(&limiter, 0, 5).is_ok());
    }

    #[test]
    fn no_limits_give_no_allowances() {
        assert_eq!(WorkspaceLimiter::default().allowances(0).count(), 0);
    }
}
