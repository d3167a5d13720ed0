//! The shards' way to the telemetry thread. It takes no lock, and never waits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crossbeam::queue::ArrayQueue;
use http::HeaderMap;

use super::record::RequestRecord;
use super::trace::TraceContext;
use crate::canonical::RequestId;

const RECORDS_MAX: usize = 32 * 1024;

pub struct RecordQueue {
    records: ArrayQueue<Box<RequestRecord>>,
    lost: AtomicU64,
    exports_spans: bool,
}

impl RecordQueue {
    pub fn new(exports_spans: bool) -> Self {
        Self {
            records: ArrayQueue::new(RECORDS_MAX),
            lost: AtomicU64::new(0),
            exports_spans,
        }
    }

    /// The trace that a request with these headers belongs to.
    pub fn trace(&self, id: RequestId, headers: &HeaderMap) -> Option<TraceContext> {
        TraceContext::of(id, headers, self.exports_spans)
    }

    /// Takes the record of a request that has ended now.
    pub fn submit(&self, now: Instant, mut record: Box<RequestRecord>) {
        record.ended = now;
        if self.records.push(record).is_err() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    /// The records that are waiting now.
    pub(super) fn drain(&self) -> impl Iterator<Item = Box<RequestRecord>> {
        (0..self.records.len()).map_while(|_| self.records.pop())
    }

    /// How many records have found no room since the last call.
    pub(super) fn take_lost(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }
}
