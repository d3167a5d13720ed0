//! A limit on the requests that run at once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::allowance::{Allowance, refusal};
use super::cluster::{LimitUsage, Share, SharedLimit};
use crate::canonical::Error;

#[derive(Default)]
pub struct RunningRequests {
    count: AtomicU32,
    /// Zero is no limit.
    limit: AtomicU32,
    /// The part of the limit that is left to other gateways, and how many they run.
    ceded: AtomicU32,
    elsewhere: AtomicU32,
    refused: AtomicU32,
}

impl RunningRequests {
    pub fn set(&self, limit: u32) {
        if self.limit.swap(limit, Relaxed) != limit {
            self.ceded.store(0, Relaxed);
        }
    }

    pub fn enter(&self) -> Result<(), Error> {
        let (limit, ceded) = (self.limit(), self.ceded.load(Relaxed));
        let join = |count| (limit == 0 || count < limit.saturating_sub(ceded)).then_some(count + 1);
        let joined = self.count.fetch_update(Relaxed, Relaxed, join);
        joined.map(drop).map_err(|_| {
            self.refused.fetch_add((ceded > 0).into(), Relaxed);
            refusal(format!(
                "This workspace may run {limit} requests at once. Try again when one ends."
            ))
        })
    }

    pub fn leave(&self) {
        self.count.fetch_sub(1, Relaxed);
    }

    pub fn allowance(&self) -> Option<Allowance> {
        let limit = Some(self.limit()).filter(|&limit| limit > 0)?;
        let left = limit.saturating_sub(self.elsewhere.load(Relaxed));
        Some(Allowance {
            unit: "concurrency",
            limit,
            remaining: left.saturating_sub(self.count.load(Relaxed)),
            full_in: None,
        })
    }
}

impl SharedLimit for RunningRequests {
    fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    fn take_usage(&self, _now: u64) -> LimitUsage {
        LimitUsage {
            used: self.count.load(Relaxed),
            unmet: self.refused.swap(0, Relaxed),
        }
    }

    /// A gateway with no share may run one request unless the others are over the limit. Otherwise a
    /// client that sends one request at a time would be refused by all gateways but one.
    fn set_share(&self, _now: u64, share: Option<Share>) {
        let limit = self.limit();
        let ceiling = share.map_or(limit, |it| it.ceiling.max((it.elsewhere <= limit).into()));
        self.ceded.store(limit.saturating_sub(ceiling), Relaxed);
        (self.elsewhere).store(share.map_or(0, |it| it.elsewhere), Relaxed);
    }
}
