//! Which routes have seen which prefixes: one fixed, lock-free table of hashes for all shards.
//!
//! Writers may overwrite each other. That loses a hint, and the next request restores it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::prefix::Prefix;
use super::route::{Micros, Tag};
use crate::memory::prefetch;

/// With 8 ways, half a million entries in 8 MiB.
const BUCKETS: usize = 1 << 16;
const WAYS: usize = 8;
/// A lookup names no more routes than this, those with the longest prefixes first.
const WARM_ROUTES_MAX: usize = 16;

pub(super) struct Index(Box<[Bucket]>);

/// Aligned, so that its entries share one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Bucket {
    entries: [AtomicU64; WAYS],
    /// Where an entry stands for a whole prompt, the engine's count of its tokens; else 0.
    tokens: [AtomicU32; WAYS],
    /// The route's odometer when it last saw the prefix.
    odometers: [AtomicU32; WAYS],
}

/// What one route has seen of a prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PrefixMatch {
    pub route: Tag,
    /// The length of the longest prefix, in bytes and in estimated tokens.
    pub bytes: usize,
    pub tokens: u32,
    /// When the route last saw it: by the clock, and by the route's odometer.
    pub age_seconds: u32,
    pub tokens_sent: u32,
    /// The engine's count for the longest earlier prompt that this one extends.
    pub counted_tokens: u32,
    /// It has served the request's cache key.
    pub keyed: bool,
}

impl Index {
    pub fn new() -> Self {
        Self((0..BUCKETS).map(|_| Bucket::default()).collect())
    }

    pub fn look_up(&self, now: Micros, prefix: &Prefix, prompt_tokens: u32) -> Vec<PrefixMatch> {
        let mut found: Vec<PrefixMatch> = Vec::new();
        self.prefetch(prefix);
        let marks = prefix.marks.iter().rev();
        let marks = marks.map(|mark| (mark.hash, Some(mark.bytes)));
        for (hash, bytes) in marks.chain(prefix.key.map(|key| (key, None))) {
            let bucket = self.bucket(hash);
            for (way, entry) in bucket.entries.iter().enumerate() {
                let entry = Entry(entry.load(Relaxed));
                if !entry.is_for(hash) {
                    continue;
                }
                let known = found.iter().position(|it| it.route == entry.route());
                let at = known.unwrap_or(found.len());
                if known.is_none() && at < WARM_ROUTES_MAX {
                    let bytes = bytes.unwrap_or(0);
                    found.push(PrefixMatch {
                        route: entry.route(),
                        bytes,
                        tokens: prefix.tokens_within(bytes, prompt_tokens),
                        age_seconds: entry.age_seconds(now),
                        tokens_sent: bucket.odometers[way].load(Relaxed),
                        ..PrefixMatch::default()
                    });
                }
                if let Some(warmth) = found.get_mut(at) {
                    let counted = bucket.tokens[way].load(Relaxed);
                    warmth.counted_tokens = warmth.counted_tokens.max(counted);
                    warmth.keyed |= bytes.is_none();
                }
            }
        }
        found
    }

    pub fn insert(&self, now: Micros, prefix: &Prefix, route: Tag, tokens_sent: u32) {
        self.prefetch(prefix);
        for hash in prefix.marks.iter().map(|mark| mark.hash).chain(prefix.key) {
            let (bucket, way) = self.renew(now, hash, route);
            bucket.odometers[way].store(tokens_sent, Relaxed);
        }
    }

    /// Keeps the engine's count of the whole prompt's tokens.
    pub fn insert_count(&self, now: Micros, prefix: &Prefix, route: Tag, prompt_tokens: u32) {
        if let Some(whole) = prefix.marks.last() {
            let (bucket, way) = self.renew(now, whole.hash, route);
            bucket.tokens[way].store(prompt_tokens, Relaxed);
        }
    }

    /// Stamps the entry, or puts it in place of the bucket's oldest. Returns where it is.
    fn renew(&self, now: Micros, hash: u64, route: Tag) -> (&Bucket, usize) {
        let (bucket, fresh) = (self.bucket(hash), Entry::new(now, hash, route));
        let entries = bucket.entries.each_ref().map(|it| Entry(it.load(Relaxed)));
        let is_same = |entry: &Entry| entry.is_for(hash) && entry.route() == route;
        if let Some(way) = entries.iter().position(is_same) {
            if entries[way] != fresh {
                bucket.entries[way].store(fresh.0, Relaxed);
            }
            return (bucket, way);
        }
        let oldest = (0..WAYS).max_by_key(|&way| entries[way].age_seconds(now));
        let oldest_way = oldest.unwrap_or(0);
        bucket.tokens[oldest_way].store(0, Relaxed);
        bucket.entries[oldest_way].store(fresh.0, Relaxed);
        (bucket, oldest_way)
    }

    /// Each bucket is a cache miss.
    fn prefetch(&self, prefix: &Prefix) {
        for mark in &prefix.marks {
            prefetch(self.bucket(mark.hash));
        }
    }

    fn bucket(&self, hash: u64) -> &Bucket {
        &self.0[hash as usize % BUCKETS]
    }
}

/// From the top: 24 bits of the hash, the route's tag, and 24 bits of seconds. 0 is an empty way.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry(u64);

impl Entry {
    const HASH: u64 = !0 << 40;
    const STAMP_BITS: u32 = 24;
    const STAMP: u64 = (1 << Self::STAMP_BITS) - 1;

    fn new(now: Micros, hash: u64, route: Tag) -> Self {
        let stamp = (now / 1_000_000) & Self::STAMP;
        Self((hash & Self::HASH) | (u64::from(route) << Self::STAMP_BITS) | stamp)
    }

    fn is_for(self, hash: u64) -> bool {
        (self.0 ^ hash) & Self::HASH == 0 && self.0 != 0
    }

    fn route(self) -> Tag {
        (self.0 >> Self::STAMP_BITS) as Tag
    }

    fn age_seconds(self, now: Micros) -> u32 {
        if self.0 == 0 {
            return u32::MAX;
        }
        // Another shard's clock may be a moment ahead, which must not wrap to the greatest age.
        let age_and_one = (now / 1_000_000 + 1).wrapping_sub(self.0) & Self::STAMP;
        age_and_one.saturating_sub(1) as u32
    }
}
