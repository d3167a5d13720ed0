//! Which routes have seen which prefixes: one fixed, lock-free table of hashes for all shards.
//!
//! Writers may overwrite each other. That loses a hint, and the next request restores it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::id::RouteId;
use super::prefix::Prefix;
use super::time::Micros;
use crate::memory::prefetch;

/// With 8 ways each, the buckets hold half a million entries in 8 MiB.
const BUCKETS: usize = 1 << 16;
const WAYS: usize = 8;
/// A lookup names no more routes than this, those with the longest prefixes first.
const MATCHES_MAX: usize = 16;

pub(super) struct PrefixIndex(Box<[Bucket]>);

/// A bucket is aligned, so that its entries share one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Bucket {
    entries: [AtomicU64; WAYS],
    /// Where an entry stands for a whole prompt, the engine's count of its tokens; else 0.
    tokens: [AtomicU32; WAYS],
    /// How many tokens the route had been sent when it last saw the prefix.
    tokens_sent: [AtomicU32; WAYS],
}

/// What one route has seen of a prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PrefixMatch {
    pub route: RouteId,
    /// The length of the longest prefix, in bytes and in estimated tokens.
    pub bytes: usize,
    pub tokens: u32,
    /// How long ago the route last saw the prefix.
    pub age_seconds: u32,
    /// How many tokens the route had been sent by then.
    pub tokens_sent: u32,
    /// The engine's count for the longest earlier prompt that this one extends.
    pub counted_tokens: u32,
    /// The route has served the request's cache key.
    pub keyed: bool,
}

/// What the index knows of one prefix on one route. The hash has only the bits that the index keeps.
#[derive(Clone, Copy)]
pub(super) struct SeenPrefix {
    pub hash: u64,
    pub age_seconds: u32,
    pub tokens: u32,
    pub tokens_sent: u32,
}

impl PrefixIndex {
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
                let entry = IndexEntry(entry.load(Relaxed));
                if !entry.is_for(hash) {
                    continue;
                }
                let known = found.iter().position(|it| it.route == entry.route());
                let at = known.unwrap_or(found.len());
                if known.is_none() && at < MATCHES_MAX {
                    let bytes = bytes.unwrap_or(0);
                    found.push(PrefixMatch {
                        route: entry.route(),
                        bytes,
                        tokens: prefix.tokens_within(bytes, prompt_tokens),
                        age_seconds: entry.age_seconds(now),
                        tokens_sent: bucket.tokens_sent[way].load(Relaxed),
                        ..PrefixMatch::default()
                    });
                }
                if let Some(matched) = found.get_mut(at) {
                    let counted = bucket.tokens[way].load(Relaxed);
                    matched.counted_tokens = matched.counted_tokens.max(counted);
                    matched.keyed |= bytes.is_none();
                }
            }
        }
        found
    }

    pub fn insert(&self, now: Micros, prefix: &Prefix, route: RouteId, tokens_sent: u32) {
        self.prefetch(prefix);
        for hash in prefix.marks.iter().map(|mark| mark.hash).chain(prefix.key) {
            let (bucket, way) = self.renew(now, hash, route);
            bucket.tokens_sent[way].store(tokens_sent, Relaxed);
        }
    }

    /// Keeps the engine's count of the whole prompt's tokens.
    pub fn insert_count(&self, now: Micros, prefix: &Prefix, route: RouteId, prompt_tokens: u32) {
        if let Some(whole) = prefix.marks.last() {
            let (bucket, way) = self.renew(now, whole.hash, route);
            bucket.tokens[way].store(prompt_tokens, Relaxed);
        }
    }

    /// Every entry, with the route that it names.
    pub fn entries(&self, now: Micros) -> impl Iterator<Item = (RouteId, SeenPrefix)> {
        let ways = (0..BUCKETS).flat_map(|bucket| (0..WAYS).map(move |way| (bucket, way)));
        ways.filter_map(move |(number, way)| {
            let bucket = &self.0[number];
            let entry = IndexEntry(bucket.entries[way].load(Relaxed));
            let seen = || SeenPrefix {
                hash: entry.0 & IndexEntry::HASH | number as u64,
                age_seconds: entry.age_seconds(now),
                tokens: bucket.tokens[way].load(Relaxed),
                tokens_sent: bucket.tokens_sent[way].load(Relaxed),
            };
            (entry.0 != 0).then(|| (entry.route(), seen()))
        })
    }

    /// Adds an entry of another index, which may be older than this one's clock.
    pub fn restore(&self, now: Micros, route: RouteId, seen: SeenPrefix) {
        let (bucket, way) = self.renew(now, seen.hash, route);
        let age = u64::from(seen.age_seconds) & IndexEntry::STAMP;
        let then = now + (IndexEntry::STAMP + 1 - age) * 1_000_000;
        bucket.entries[way].store(IndexEntry::new(then, seen.hash, route).0, Relaxed);
        bucket.tokens[way].store(seen.tokens, Relaxed);
        bucket.tokens_sent[way].store(seen.tokens_sent, Relaxed);
    }

    /// Stamps the entry, or puts it in place of the bucket's oldest. Returns where it is.
    fn renew(&self, now: Micros, hash: u64, route: RouteId) -> (&Bucket, usize) {
        let (bucket, fresh) = (self.bucket(hash), IndexEntry::new(now, hash, route));
        let entries = bucket
            .entries
            .each_ref()
            .map(|it| IndexEntry(it.load(Relaxed)));
        let is_same = |entry: &IndexEntry| entry.is_for(hash) && entry.route() == route;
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

    /// Each bucket would otherwise be a miss in the CPU's cache.
    fn prefetch(&self, prefix: &Prefix) {
        for mark in &prefix.marks {
            prefetch(self.bucket(mark.hash));
        }
    }

    fn bucket(&self, hash: u64) -> &Bucket {
        &self.0[hash as usize % BUCKETS]
    }
}

/// From the top: 24 bits of the hash, the route's id, and 24 bits of seconds. 0 is an empty way.
#[derive(Clone, Copy, PartialEq, Eq)]
struct IndexEntry(u64);

impl IndexEntry {
    const HASH: u64 = !0 << 40;
    const STAMP_BITS: u32 = 24;
    const STAMP: u64 = (1 << Self::STAMP_BITS) - 1;

    fn new(now: Micros, hash: u64, route: RouteId) -> Self {
        let stamp = (now / 1_000_000) & Self::STAMP;
        Self((hash & Self::HASH) | (u64::from(route.0) << Self::STAMP_BITS) | stamp)
    }

    fn is_for(self, hash: u64) -> bool {
        (self.0 ^ hash) & Self::HASH == 0 && self.0 != 0
    }

    fn route(self) -> RouteId {
        RouteId((self.0 >> Self::STAMP_BITS) as u16)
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
