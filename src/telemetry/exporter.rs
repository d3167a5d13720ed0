//! Posts batches of spans to an OTLP/HTTP collector. What it does not take in time is dropped.

use std::mem::replace;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use http::HeaderMap;
use prometheus::IntCounter;
use url::Url;

use super::protobuf::ProtoWriter;
use super::record::RequestRecord;
use super::spans::SpanBatch;
use crate::net::fetch;

/// A batch is sent once it has this size or this age.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_AGE: Duration = Duration::from_secs(1);
/// The batch after a full one gets this much room at once, which spares it the copies of growing.
const FULL_BATCH_ROOM: usize = BATCH_BYTES + (4 << 10);
const BATCHES_WAITING_MAX: usize = 32;
const POST_WAIT_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: u64 = 64 << 10;

pub struct Collector {
    pub url: Url,
    pub headers: HeaderMap,
}

/// The telemetry thread's side, which never waits for the collector.
pub(super) struct Exporter {
    batch: SpanBatch,
    batches: Sender<SpanBatch>,
    dropped: IntCounter,
}

pub(super) struct Poster {
    collector: Collector,
    batches: Receiver<SpanBatch>,
    dropped: IntCounter,
}

impl Exporter {
    pub fn new(collector: Collector, dropped: IntCounter) -> (Self, Poster) {
        let (sender, batches) = channel::bounded(BATCHES_WAITING_MAX);
        let exporter = Self {
            batch: SpanBatch::new(),
            batches: sender,
            dropped: dropped.clone(),
        };
        (
            exporter,
            Poster {
                collector,
                batches,
                dropped,
            },
        )
    }

    pub fn add(&mut self, record: &RequestRecord) {
        self.batch.add(record);
        if self.batch.size() >= BATCH_BYTES {
            self.flush();
            self.batch.reserve(FULL_BATCH_ROOM);
        }
    }

    pub fn flush_if_due(&mut self, now: Instant) {
        if now >= self.batch.begun + BATCH_AGE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let batch = replace(&mut self.batch, SpanBatch::new());
        if batch.count > 0
            && let Err(refused) = self.batches.try_send(batch)
        {
            self.dropped.inc_by(refused.into_inner().count);
        }
    }
}

impl Poster {
    pub fn run(self) {
        let config = fetch::config().timeout_global(Some(POST_WAIT_MAX));
        let agent = config.max_redirects(0).build().new_agent();
        let (mut body, mut is_failing) = (ProtoWriter::default(), false);
        for batch in &self.batches {
            body.0.clear();
            batch.write_request(&mut body);
            let posted = self.post(&agent, &body.0);
            match (&posted, replace(&mut is_failing, posted.is_err())) {
                (Err(error), false) => tracing::warn!(%error, "the collector takes no spans"),
                (Ok(()), true) => tracing::info!("the collector takes spans again"),
                _ => {}
            }
            if is_failing {
                self.dropped.inc_by(batch.count);
            }
        }
    }

    fn post(&self, agent: &ureq::Agent, body: &[u8]) -> Result<(), ureq::Error> {
        let mut request = agent.post(self.collector.url.as_str());
        for (name, value) in &self.collector.headers {
            request = request.header(name, value);
        }
        let mut reply = request.content_type("application/x-protobuf").send(body)?;
        if !reply.status().is_success() {
            return Err(ureq::Error::StatusCode(reply.status().as_u16()));
        }
        // Only a connection whose reply has been read is used again.
        _ = reply
            .body_mut()
            .with_config()
            .limit(REPLY_BYTES_MAX)
            .read_to_vec();
        Ok(())
    }
}
