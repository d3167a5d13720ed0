//! A limit on what may be used in a minute.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::allowance::{Allowance, refusal};
use super::cluster::{LimitUsage, Share, SharedLimit};
use crate::canonical::Error;

const MINUTE_NANOS: u64 = 60_000_000_000;
/// A gateway that has refused a request has a larger share by then, if the others can spare it.
const SHARE_WAIT_NANOS: u64 = 2_000_000_000;

/// Holds a minute's allowance and refills evenly. Its level is kept as the time when it will be full.
///
/// With a share of the limit, the bucket's own time runs slower. So a new share changes no level.
#[derive(Default)]
pub struct RateBucket {
    /// Zero is no limit.
    per_minute: AtomicU32,
    full_at: AtomicU64,
    /// The latest time that any request has brought. A shard reads the clock before it gets here,
    /// and by its older time the bucket would seem emptier than another shard has just left it.
    clock: AtomicU64,
    /// This is `None` until the limit is first divided.
    pace: ArcSwapOption<Pace>,
    refused: AtomicU32,
}

/// The share that has held since a moment, and the bucket's own time at that moment.
struct Pace {
    share: Option<Share>,
    since: u64,
    own_time: u64,
}

impl RateBucket {
    pub fn set(&self, per_minute: u32) {
        if self.per_minute.swap(per_minute, Relaxed) != per_minute {
            self.pace.store(None);
            self.full_at.store(0, Relaxed);
        }
    }

    pub fn take(&self, now: u64, count: u32, unit: &str) -> Result<(), Error> {
        let limit = self.limit();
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
        let (now, share) = self.own_time(now, limit);
        let depth = share.map_or(MINUTE_NANOS, |it| refill_time(it.ceiling.into(), limit));
        let refill = refill_time(count.into(), limit);
        self.clock.fetch_max(now, Relaxed);
        let mut until_full = 0;
        let taken = self.full_at.fetch_update(AcqRel, Acquire, |full_at| {
            let now = self.clock.load(Relaxed);
            let after = full_at.max(now).saturating_add(refill);
            until_full = after - now;
            (until_full <= depth).then_some(after)
        });
        taken.map(drop).map_err(|_| {
            let mut wait = with_others(until_full, share, limit).saturating_sub(MINUTE_NANOS);
            if share.is_some() {
                (self.refused).update(Relaxed, Relaxed, |it| it.saturating_add(count));
                wait = wait.max(SHARE_WAIT_NANOS);
            }
            let message = format!("This workspace may use {limit} {unit} a minute. Slow down.");
            refusal(message).with_retry_after(Duration::from_nanos(wait))
        })
    }

    /// Takes `count` even if that overdraws the bucket. A negative count gives back.
    pub fn adjust(&self, now: u64, count: i64) {
        let limit = self.limit();
        if limit == 0 || count == 0 {
            return;
        }
        let (now, _) = self.own_time(now, limit);
        let refill = refill_time(count.unsigned_abs(), limit);
        self.full_at
            .update(Relaxed, Relaxed, |full_at| match count {
                1.. => full_at.max(now).saturating_add(refill),
                _ => full_at.saturating_sub(refill),
            });
    }

    pub fn allowance(&self, now: u64, unit: &'static str) -> Option<Allowance> {
        let limit = Some(self.limit()).filter(|&limit| limit > 0)?;
        let (now, share) = self.own_time(now, limit);
        let until_full = with_others(self.full_at.load(Relaxed).saturating_sub(now), share, limit);
        Some(Allowance {
            unit,
            limit,
            remaining: limit.saturating_sub(refilled_in(until_full, limit)),
            full_in: Some(Duration::from_nanos(until_full)),
        })
    }

    fn own_time(&self, now: u64, limit: u32) -> (u64, Option<Share>) {
        let Some(pace) = &*self.pace.load() else {
            return (now, None);
        };
        let refill = pace.share.map_or(limit, |it| it.refill.min(limit));
        let elapsed = u128::from(now.saturating_sub(pace.since));
        let elapsed = elapsed * u128::from(refill) / u128::from(limit);
        (pace.own_time + elapsed as u64, pace.share)
    }
}

impl SharedLimit for RateBucket {
    fn limit(&self) -> u32 {
        self.per_minute.load(Relaxed)
    }

    fn take_usage(&self, now: u64) -> LimitUsage {
        let limit = self.limit().max(1);
        let (now, _) = self.own_time(now, limit);
        LimitUsage {
            used: refilled_in(self.full_at.load(Relaxed).saturating_sub(now), limit),
            unmet: self.refused.swap(0, Relaxed),
        }
    }

    fn set_share(&self, now: u64, share: Option<Share>) {
        let (own_time, former) = self.own_time(now, self.limit().max(1));
        if share != former {
            self.pace.store(Some(Arc::new(Pace {
                share,
                since: now,
                own_time,
            })));
        }
    }

    fn inherit(&self, now: u64, used: u32) {
        self.adjust(now, used.into());
    }
}

/// How long all gateways together take to be full, if this one alone would take `until_full`.
fn with_others(until_full: u64, share: Option<Share>, limit: u32) -> u64 {
    until_full.saturating_add(share.map_or(0, |it| refill_time(it.elsewhere.into(), limit)))
}

fn refilled_in(nanos: u64, per_minute: u32) -> u32 {
    let count = (u128::from(nanos) * u128::from(per_minute)).div_ceil(MINUTE_NANOS.into());
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn refill_time(count: u64, per_minute: u32) -> u64 {
    let nanos = u128::from(count) * u128::from(MINUTE_NANOS) / u128::from(per_minute);
    u64::try_from(nanos).unwrap_or(u64::MAX)
}
