//! A limited resource that no workspace can take all of.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const WORKSPACE_SLOTS: usize = 1024;
/// A workspace may hold this many times what it leaves free: alone, three quarters.
const HELD_PER_FREE_MAX: usize = 3;

pub struct Quota {
    total: usize,
    used: AtomicUsize,
    by_workspace: Box<[AtomicUsize; WORKSPACE_SLOTS]>,
}

impl Quota {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            used: AtomicUsize::new(0),
            by_workspace: Box::new([const { AtomicUsize::new(0) }; _]),
        }
    }

    /// An empty share.
    pub fn share(&self, workspace: u64) -> Share<'_> {
        Share {
            quota: self,
            workspace: &self.by_workspace[workspace as usize % WORKSPACE_SLOTS],
            size: 0,
        }
    }
}

pub struct Share<'a> {
    quota: &'a Quota,
    workspace: &'a AtomicUsize,
    size: usize,
}

impl Share<'_> {
    /// False, with the share unchanged, if there is no room.
    pub fn grow_to(&mut self, size: usize) -> bool {
        let more = size.saturating_sub(self.size);
        let used = self.quota.used.fetch_add(more, Relaxed) + more;
        let held = self.workspace.fetch_add(more, Relaxed) + more;
        let free = self.quota.total.checked_sub(used);
        let fits = free.is_some_and(|free| held <= free.saturating_mul(HELD_PER_FREE_MAX));
        match fits {
            true => self.size += more,
            false => self.release(more),
        }
        fits
    }

    fn release(&self, amount: usize) {
        if amount > 0 {
            self.quota.used.fetch_sub(amount, Relaxed);
            self.workspace.fetch_sub(amount, Relaxed);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.release(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_workspace_leaves_room_for_another() {
        let quota = Quota::new(100);
        let (mut greedy, mut other) = (quota.share(1), quota.share(2));
        assert!(greedy.grow_to(75));
        assert!(!greedy.grow_to(76));
        assert!(other.grow_to(18));
        assert!(!other.grow_to(26));

        drop((greedy, other));
        assert!(quota.share(2).grow_to(75));
    }
}
