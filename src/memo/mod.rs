//! Small results of costly work on a request, kept by hash for the workspace's next requests.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use twox_hash::XxHash3_64;

/// An entry takes 8 bytes, and its place follows from its key.
const ENTRIES: usize = 1 << 14;
/// The rest of an entry is the top of its key.
const VALUE_MASK: u64 = (1 << 24) - 1;

/// A fixed, lock-free table for all shards. A new entry replaces whatever was in its place, which
/// only makes that work be done again.
pub struct Memo {
    entries: Box<[AtomicU64]>,
    seed: u64,
}

impl Default for Memo {
    fn default() -> Self {
        Self {
            entries: (0..ENTRIES).map(|_| AtomicU64::new(0)).collect(),
            seed: fastrand::u64(..),
        }
    }
}

impl Memo {
    /// Each workspace has its own keys, so that timing tells it nothing of what another has sent.
    pub fn key<'a>(&self, workspace: u64, parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let salt = XxHash3_64::oneshot_with_seed(self.seed, &workspace.to_le_bytes());
        parts.into_iter().fold(salt, XxHash3_64::oneshot_with_seed)
    }

    pub fn get(&self, key: u64) -> Option<u32> {
        let entry = self.entry(key).load(Relaxed);
        (entry != 0 && (entry ^ key) & !VALUE_MASK == 0).then_some((entry & VALUE_MASK) as u32)
    }

    /// Keeps the least value that the key has been given. One of over 24 bits is not kept.
    pub fn lower(&self, key: u64, value: u32) {
        if u64::from(value) <= VALUE_MASK && self.get(key).is_none_or(|known| value < known) {
            (self.entry(key)).store(key & !VALUE_MASK | u64::from(value), Relaxed);
        }
    }

    fn entry(&self, key: u64) -> &AtomicU64 {
        &self.entries[key as usize % ENTRIES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_finds_only_the_least_of_its_own_values() {
        let memo = Memo::default();
        let [own, others] = [1, 2].map(|workspace| memo.key(workspace, [&b"same"[..]]));
        memo.lower(own, u32::MAX);
        assert_eq!(memo.get(own), None);
        for value in [9, 7, 8] {
            memo.lower(own, value);
        }
        assert_eq!((memo.get(own), memo.get(others)), (Some(7), None));
        assert_eq!(memo.get(own ^ 1 << 63), None);
    }
}
