//! What a limit must offer to be divided among gateways. Times are nanoseconds since the ledger started.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// Names one limit, in the same way on every gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LimitId(u64);

impl LimitId {
    /// The ids of a workspace's requests, tokens and concurrency.
    pub fn of_workspace(workspace: u64) -> [Self; 3] {
        [1, 2, 3].map(|kind| Self(workspace << 2 | kind))
    }

    pub fn named(name: &str) -> Self {
        Self(XxHash3_64::oneshot(name.as_bytes()) << 2)
    }
}

/// How one gateway stands with one limit.
#[derive(Clone, Copy, Debug)]
pub struct LimitUsage {
    /// The requests that are running, or what has been taken of a minute's allowance and is not back.
    pub used: u32,
    /// How much more is waiting, or has been refused since the last reading.
    pub unmet: u32,
}

/// One gateway's part of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Nothing is admitted that would take the gateway's use above this.
    pub ceiling: u32,
    /// How much of a minute's allowance comes back to this gateway in a minute.
    pub refill: u32,
    /// What the other gateways last said that they use.
    pub elsewhere: u32,
}

pub trait SharedLimit {
    /// The limit of all gateways together. Zero is no limit.
    fn limit(&self) -> u32;

    fn take_usage(&self, now: u64) -> LimitUsage;

    /// With `None`, this gateway has the whole limit.
    fn set_share(&self, now: u64, share: Option<Share>);

    /// Takes over what a gateway that has gone had used, if such use outlasts its requests.
    fn inherit(&self, _now: u64, _used: u32) {}
}

pub trait LimitSource: Send + Sync {
    fn for_each_limit(&self, visit: &mut dyn FnMut(LimitId, &dyn SharedLimit));

    /// Both counts include this gateway. Those that only finish their requests are not `serving`.
    fn count_gateways(&self, _all: u32, _serving: u32) {}
}
