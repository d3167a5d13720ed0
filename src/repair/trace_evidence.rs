//! What a route's replies have shown about a think block that its prompts are said to open.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// Where a route puts the trace. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TracePlace {
    /// The engine gives it apart, so the content is the answer.
    OwnField = 1,
    /// The content starts with it, and a closer follows.
    Content = 2,
}

/// All clones share what they have seen.
#[derive(Clone, Debug, Default)]
pub struct TraceEvidence(Arc<AtomicU8>);

impl TraceEvidence {
    pub fn place(&self) -> Option<TracePlace> {
        let seen = self.0.load(Relaxed);
        let mut places = [TracePlace::OwnField, TracePlace::Content].into_iter();
        places.find(|&place| place as u8 == seen)
    }

    /// An engine that is probed again may have been restarted with other parsers.
    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn note(&self, place: TracePlace) {
        // Reading first keeps the cache line shared between the shards.
        if self.0.load(Relaxed) < place as u8 {
            self.0.fetch_max(place as u8, Relaxed);
        }
    }
}

/// Evidence is no setting, so it does not make two routes differ.
impl PartialEq for TraceEvidence {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
