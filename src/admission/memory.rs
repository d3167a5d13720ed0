//! The memory that one request holds, from its first byte until its reply has been sent.

use super::quota::QuotaShare;
use crate::canonical::{Error, ErrorCode};

/// A computation reserves at most one of this many parts of the quota.
const SCRATCH_PARTS: usize = 8;

pub struct RequestMemory {
    share: QuotaShare,
    /// What the request itself takes for as long as it runs.
    request_bytes: usize,
    /// What its attempts take from being written until one of them answers.
    attempt_bytes: usize,
    is_sending: bool,
    reply_bytes: usize,
}

impl RequestMemory {
    pub fn new(share: QuotaShare) -> Self {
        Self {
            share,
            request_bytes: 0,
            attempt_bytes: 0,
            is_sending: true,
            reply_bytes: 0,
        }
    }

    pub fn reserved_bytes(&self) -> usize {
        self.share.size()
    }

    /// Says that an attempt is about to be written.
    pub fn begin_attempt(&mut self) -> Result<(), Error> {
        self.is_sending = true;
        let reserved = self.share.grow_running(self.total());
        self.is_sending = reserved.is_ok();
        reserved
    }

    /// Says that an attempt has answered, so that no request to an engine is held any more.
    #[inline]
    pub fn end_attempts(&mut self) {
        if std::mem::take(&mut self.is_sending) {
            self.share.shrink_to(self.total());
        }
    }

    #[inline]
    pub fn set_reply_bytes(&mut self, bytes: usize) -> Result<(), Error> {
        self.reply_bytes = bytes;
        self.share.grow_running(self.total())
    }

    pub(super) fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    /// Reserves memory during admission, or gives some back.
    pub(super) fn set_request_bytes(&mut self, bytes: usize) -> Result<(), Error> {
        self.request_bytes = bytes;
        let total = self.total();
        if !self.share.could_reach(total) {
            let message = "This request needs more memory than the gateway gives a workspace. Send \
                           fewer or smaller messages, parts, tools or images.";
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        self.share.shrink_to(total);
        self.share.grow_to(total)
    }

    /// Reserves memory for a computation, for as long as it runs. The figure is a worst case, so it
    /// is capped at a part of the quota: a small limit then still lets the computation run.
    pub fn with_scratch<T>(&mut self, bytes: usize, work: impl FnOnce() -> T) -> Result<T, Error> {
        let bytes = bytes.min(self.share.quota_total() / SCRATCH_PARTS);
        self.share.grow_running(self.total() + bytes)?;
        let result = work();
        self.share.shrink_to(self.total());
        Ok(result)
    }

    /// Says what the attempts take. The next reservation includes it.
    pub fn plan_attempts(&mut self, bytes: usize) {
        self.attempt_bytes = bytes;
    }

    fn total(&self) -> usize {
        self.request_bytes + usize::from(self.is_sending) * self.attempt_bytes + self.reply_bytes
    }
}
