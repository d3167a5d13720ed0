//! A workspace's limits on requests, tokens and concurrency, shared by all shards without a lock.

use super::allowance::Allowance;
use super::cluster::{LimitId, SharedLimit};
use super::rate_bucket::RateBucket;
use super::running::RunningRequests;
use crate::canonical::Error;
use crate::store::WorkspaceLimits;

/// Times are nanoseconds since any fixed moment. A limit of zero is no limit.
#[derive(Default)]
pub struct WorkspaceLimiter {
    requests: RateBucket,
    tokens: RateBucket,
    running: RunningRequests,
}

impl WorkspaceLimiter {
    pub fn set(&self, limits: WorkspaceLimits) {
        self.requests.set(limits.requests_per_minute.unwrap_or(0));
        self.tokens.set(limits.tokens_per_minute.unwrap_or(0));
        self.running.set(limits.concurrent_requests.unwrap_or(0));
    }

    /// A refused request uses up nothing. An admitted one must [`Self::leave`].
    pub fn enter(&self, now: u64) -> Result<(), Error> {
        self.running.enter()?;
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
        self.running.leave();
    }

    pub fn allowances(&self, now: u64) -> impl Iterator<Item = Allowance> + use<> {
        let requests = self.requests.allowance(now, "requests");
        let tokens = self.tokens.allowance(now, "tokens");
        [requests, tokens, self.running.allowance()]
            .into_iter()
            .flatten()
    }

    pub fn visit(&self, workspace: u64, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit)) {
        let [requests, tokens, concurrency] = LimitId::of_workspace(workspace);
        visit(requests, &self.requests);
        visit(tokens, &self.tokens);
        visit(concurrency, &self.running);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
