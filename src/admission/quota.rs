//! A limited resource that no workspace can take all of.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::utils::CachePadded;

use crate::canonical::Error;
use crate::store::WORKSPACE_SLOTS;

/// A workspace may hold this many times what it leaves free. Alone, it gets three quarters.
const HELD_PER_FREE_MAX: usize = 3;
/// Its running requests may grow on, whatever new requests of others have taken, until very little
/// is free. So it is the largest holder that is stopped first when the resource runs out.
const HELD_PER_FREE_RUNNING_MAX: usize = 63;
/// Even so it leaves one part in this many of the whole to others.
const LEFT_TO_OTHERS: usize = 8;

pub struct Quota {
    total: usize,
    /// Shares are multiples of this, so that small growth seldom touches the counters.
    step: usize,
    used: CachePadded<AtomicUsize>,
    by_workspace: Box<[AtomicUsize]>,
}

impl Quota {
    /// A quota lasts as long as the process, so that its shares need no reference count.
    pub fn new(total: usize, step: usize) -> &'static Self {
        Box::leak(Box::new(Self {
            total,
            step,
            used: CachePadded::default(),
            by_workspace: (0..WORKSPACE_SLOTS).map(|_| AtomicUsize::new(0)).collect(),
        }))
    }

    /// An empty share.
    pub fn share(&'static self, workspace: u64) -> QuotaShare {
        QuotaShare {
            quota: self,
            workspace: &self.by_workspace[workspace as usize % WORKSPACE_SLOTS],
            size: 0,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// What one request holds of a quota. Dropping it gives that back.
pub struct QuotaShare {
    quota: &'static Quota,
    workspace: &'static AtomicUsize,
    size: usize,
}

impl QuotaShare {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn quota_total(&self) -> usize {
        self.quota.total
    }

    /// Whether the share could grow to this size if nothing else were held.
    pub fn could_reach(&self, size: usize) -> bool {
        size <= self.quota.total / (HELD_PER_FREE_MAX + 1) * HELD_PER_FREE_MAX
    }

    /// A refusal leaves the share as it was.
    pub fn grow_to(&mut self, size: usize) -> Result<(), Error> {
        self.grow(size, HELD_PER_FREE_MAX)
    }

    /// Like [`Self::grow_to`], for a request that has been admitted.
    #[inline]
    pub fn grow_running(&mut self, size: usize) -> Result<(), Error> {
        self.grow(size, HELD_PER_FREE_RUNNING_MAX)
    }

    pub fn shrink_to(&mut self, size: usize) {
        let surplus = self
            .size
            .saturating_sub(size.next_multiple_of(self.quota.step));
        self.size -= surplus;
        self.release(surplus);
    }

    #[inline]
    fn grow(&mut self, size: usize, held_per_free_max: usize) -> Result<(), Error> {
        if size <= self.size {
            return Ok(());
        }
        if size > self.quota.total {
            return Err(Error::overloaded());
        }
        let more = size.next_multiple_of(self.quota.step) - self.size;
        let used = self.quota.used.fetch_add(more, Relaxed) + more;
        let held = self.workspace.fetch_add(more, Relaxed) + more;
        // The one extra lets the last unit of a small quota be taken.
        let fits = |free: usize| held <= (free + 1).saturating_mul(held_per_free_max);
        let total = self.quota.total;
        if held <= total - total / LEFT_TO_OTHERS && total.checked_sub(used).is_some_and(fits) {
            self.size += more;
            return Ok(());
        }
        self.release(more);
        Err(Error::overloaded())
    }

    fn release(&self, amount: usize) {
        if amount > 0 {
            self.quota.used.fetch_sub(amount, Relaxed);
            self.workspace.fetch_sub(amount, Relaxed);
        }
    }
}

impl Drop for QuotaShare {
    fn drop(&mut self) {
        self.release(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_workspace_leaves_room_for_another() {
        let quota = Quota::new(100, 1);
        let (mut greedy, mut other) = (quota.share(1), quota.share(2));
        assert!(greedy.grow_to(75).is_ok());
        assert!(greedy.grow_to(76).is_err());
        assert!(other.grow_to(18).is_ok());
        assert!(other.grow_to(26).is_err());

        drop((greedy, other));
        assert!(quota.share(2).grow_to(75).is_ok());
    }

    #[test]
    fn a_running_request_may_grow_where_a_new_one_may_not() {
        let quota = Quota::new(800, 1);
        let mut running = quota.share(1);
        assert!(running.grow_to(600).is_ok());
        assert!(quota.share(1).grow_to(1).is_err());
        assert!(running.grow_running(700).is_ok());
        assert!(running.grow_running(701).is_err());
        assert!(quota.share(2).grow_to(75).is_ok());

        running.shrink_to(600);
        let mut other = quota.share(2);
        assert!(other.grow_to(150).is_ok());
        assert!(running.grow_running(630).is_ok(), "newcomers stopped it");

        drop(other);
        running.shrink_to(10);
        assert_eq!(quota.used(), 10);
    }
}
