//! What becomes of each request's record: metrics, a row in the database, and spans.
//!
//! A shard only puts the record in a queue. One thread empties that queue, counts each record and
//! encodes its spans. The database and the collector each have a thread of their own, so that
//! neither can hold up the metrics or the other.

mod exporter;
mod keeper;
mod last_hour;
mod metrics;
mod protobuf;
mod queue;
mod rate;
mod record;
mod shown;
mod spans;
mod trace;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use jiff::Timestamp;
use prometheus::Registry;

pub use exporter::Collector;
pub use last_hour::{LastHour, ModelHour};
pub use queue::RecordQueue;
pub use record::RequestRecord;
pub use trace::{TraceContext, header_lines};

use crate::store::Store;
use exporter::Exporter;
use keeper::Keeper;
use metrics::RequestMetrics;

/// The queue is emptied this often, so that no shard has to wake a thread.
const DRAIN_INTERVAL: Duration = Duration::from_millis(50);
/// A stop waits this long for the last records and spans.
const STOP_WAIT_MAX: Duration = Duration::from_secs(3);

pub struct Telemetry {
    pub queue: Arc<RecordQueue>,
    pub registry: Registry,
    pub last_hour: LastHour,
    stop: Sender<()>,
    /// Each thread holds a sender, so this is disconnected once all have ended.
    running: Receiver<()>,
}

impl Telemetry {
    /// With a `record_age_max` of zero, no record is stored.
    pub fn start(
        store: Store,
        record_age_max: Duration,
        collector: Option<Collector>,
    ) -> anyhow::Result<Self> {
        let (queue, registry) = (
            Arc::new(RecordQueue::new(collector.is_some())),
            Registry::new(),
        );
        let ((stop, stopped), (is_running, running)) = (channel::bounded(1), channel::bounded(0));
        let spawn = |name: &str, work: Box<dyn FnOnce() + Send>| {
            let is_running = is_running.clone();
            thread::Builder::new().name(name.into()).spawn(move || {
                work();
                drop(is_running);
            })
        };

        let metrics = RequestMetrics::new(&registry)?;
        let (keeper, writer) = Keeper::new(store, record_age_max, metrics.unkept.clone())?;
        spawn("records", Box::new(|| writer.run()))?;
        let exporter = collector.map(|it| Exporter::new(it, metrics.dropped_spans.clone()));
        let (exporter, poster) = exporter.unzip();
        if let Some(poster) = poster {
            spawn("spans", Box::new(|| poster.run()))?;
        }
        let last_hour = LastHour::default();
        let consumer = Consumer {
            queue: queue.clone(),
            metrics,
            last_hour: last_hour.clone(),
            keeper,
            exporter,
        };
        spawn("telemetry", Box::new(move || consumer.run(&stopped)))?;
        Ok(Self {
            queue,
            registry,
            last_hour,
            stop,
            running,
        })
    }

    /// Waits briefly until all records so far have been stored and exported.
    pub fn stop(&self) {
        _ = self.stop.try_send(());
        _ = self.running.recv_timeout(STOP_WAIT_MAX);
    }
}

struct Consumer {
    queue: Arc<RecordQueue>,
    metrics: RequestMetrics,
    last_hour: LastHour,
    keeper: Keeper,
    exporter: Option<Exporter>,
}

impl Consumer {
    fn run(mut self, stopped: &Receiver<()>) {
        while stopped
            .recv_timeout(DRAIN_INTERVAL)
            .is_err_and(|it| it.is_timeout())
        {
            self.drain();
        }
        self.drain();
        if let Some(exporter) = &mut self.exporter {
            exporter.flush();
        }
    }

    fn drain(&mut self) {
        let (now, time) = (Instant::now(), Timestamp::now());
        let mut last_hour = self.last_hour.lock();
        last_hour.forget_old_steps(time);
        self.metrics.lost.inc_by(self.queue.take_lost());
        for record in self.queue.drain() {
            self.metrics.count(&record);
            last_hour.count(time, &record);
            if let Some(exporter) = &mut self.exporter {
                exporter.add(&record);
            }
            self.keeper.add(now, &record);
        }
        self.keeper.flush();
        if let Some(exporter) = &mut self.exporter {
            exporter.flush_if_due(now);
        }
    }
}
