//! Threads for work that would hold up a shard.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use crossbeam::channel::{Sender, bounded};
use futures_channel::oneshot;

use crate::canonical::Error;

const QUEUED_JOBS_MAX: usize = 4096;
/// Workers share cores with shards, and streams come first.
const NICENESS: i32 = 10;

type Job = Box<dyn FnOnce() + Send>;

pub struct Workers(Sender<Job>);

impl Workers {
    pub fn start(name: &str, threads: usize) -> Self {
        let (sender, jobs) = bounded::<Job>(QUEUED_JOBS_MAX);
        for _ in 0..threads {
            let jobs = jobs.clone();
            let work = move || {
                // On Linux this is the calling thread's alone. A refusal costs only latency.
                let _ = rustix::process::nice(NICENESS);
                jobs.iter().for_each(|job| job());
            };
            let spawned = thread::Builder::new().name(name.into()).spawn(work);
            spawned.expect("threads can be started at start-up");
        }
        Self(sender)
    }

    /// Work that has not begun when the future is dropped is skipped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (job, result) = package(work);
        self.0.try_send(job).map_err(|_| Error::overloaded())?;
        result.await.map_err(|_| Error::internal())
    }

    /// For work that must not be refused: with the queue full, it runs on the caller's thread.
    /// A panic in it becomes the caller's.
    pub async fn run_anyway<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (job, result) = package(work);
        if let Err(refused) = self.0.try_send(job) {
            refused.into_inner()();
        }
        result.await.unwrap_or_else(|_| resume_unwind(Box::new(())))
    }
}

/// For work that waits on the network, where a queue would let one slow host delay all others.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let (job, result) = package(work);
    let spawned = thread::Builder::new().name("fetch".into()).spawn(job);
    spawned.map_err(|_| Error::overloaded())?;
    result.await.map_err(|_| Error::internal())
}

fn package<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> (Job, oneshot::Receiver<T>) {
    let (sender, result) = oneshot::channel();
    let job = move || {
        if !sender.is_canceled()
            && let Ok(value) = catch_unwind(AssertUnwindSafe(work))
        {
            drop(sender.send(value));
        }
    };
    (Box::new(job), result)
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;
    use crate::canonical::ErrorCode;

    #[test]
    fn a_panic_costs_one_job() {
        let workers = Workers::start("test", 1);
        let panicked = block_on(workers.run::<()>(|| panic!("a bug")));
        assert_eq!(panicked.unwrap_err().code, ErrorCode::Internal);
        assert_eq!(block_on(workers.run(|| 7)), Ok(7));
    }
}
