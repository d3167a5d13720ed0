//! How many gateways send requests to the same routes.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Both counts are zero until another gateway has been seen.
#[derive(Default)]
pub struct GatewayCount {
    all: AtomicU32,
    serving: AtomicU32,
}

impl GatewayCount {
    /// Both counts include this gateway. Those that only finish their requests are not `serving`.
    pub fn set(&self, all: u32, serving: u32) {
        self.all.store(all, Relaxed);
        self.serving.store(serving, Relaxed);
    }

    /// Whether a conversation's next turn may reach another gateway.
    pub(super) fn are_several(&self) -> bool {
        self.serving.load(Relaxed) > 1
    }

    /// What the others take this gateway to hold of a limit that is new to it. `None` is all of it.
    pub(super) fn first_share(&self, limit: u32) -> Option<u32> {
        (self.all.load(Relaxed) > 1).then(|| limit / self.serving.load(Relaxed).max(1))
    }
}
