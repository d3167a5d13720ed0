//! Threads for work that would hold up a shard. Workspaces take turns at them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use crossbeam::channel::{Sender, bounded};
use crossbeam::queue::SegQueue;
use futures_channel::oneshot;

use crate::admission::Quota;
use crate::canonical::Error;

/// How many jobs that may be refused can wait for a pool.
const QUEUED_JOBS_MAX: usize = 4096;
/// How many searches and downloads may be in progress, each on a thread of its own.
const FETCHES_MAX: usize = 512;
/// Workers share cores with shards, and streams come first.
const NICENESS: i32 = 10;

type Job = Box<dyn FnOnce() + Send>;

/// A pool for work that computes. Each job has an owner, which is a workspace if one is known.
pub struct Workers {
    queue: Arc<Queue>,
    wake: Sender<()>,
    places: &'static Quota,
}

struct Queue {
    /// Shards push here, so that they take no lock that a worker of low priority could hold.
    inbox: SegQueue<(u64, Job)>,
    /// The owners with jobs that wait or run. Among equals, the first has the next turn.
    lanes: Mutex<VecDeque<Lane>>,
    running_per_owner_max: usize,
}

struct Lane {
    owner: u64,
    waiting: VecDeque<Job>,
    running: usize,
}

impl Workers {
    /// One owner can use `threads` at once. The pool has one more, which is left for the others.
    pub fn start(name: &str, threads: usize) -> Self {
        let (wake, woken) = bounded(threads + 1);
        let queue = Arc::new(Queue {
            inbox: SegQueue::new(),
            lanes: Mutex::default(),
            running_per_owner_max: threads,
        });
        for _ in 0..=threads {
            let (queue, woken) = (queue.clone(), woken.clone());
            let work = move || {
                // On Linux this concerns the calling thread alone. A refusal costs only latency.
                let _ = rustix::process::nice(NICENESS);
                woken.iter().for_each(|()| queue.run_all());
            };
            let spawned = thread::Builder::new().name(name.into()).spawn(work);
            spawned.expect("threads can be started at start-up");
        }
        Self {
            queue,
            wake,
            places: Quota::new(QUEUED_JOBS_MAX, 1),
        }
    }

    /// Refuses the work if its owner has too much waiting.
    pub async fn run<T: Send + 'static>(
        &self,
        owner: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let mut place = self.places.share(owner);
        place.grow_to(1)?;
        self.run_unrefused(owner, work).await
    }

    /// Runs work for an admitted request, so the number of connections bounds the queue. It fails
    /// only if the work panics. Work that has not begun when the future is dropped is skipped.
    pub async fn run_unrefused<T: Send + 'static>(
        &self,
        owner: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (job, result) = package(work);
        self.queue.inbox.push((owner, job));
        // With the channel full, every thread is about to look at the queue anyway.
        let _ = self.wake.try_send(());
        result.await.map_err(|_| Error::internal())
    }
}

impl Queue {
    fn run_all(&self) {
        let mut finished = None;
        while let Some((owner, job)) = self.next_job(finished) {
            job();
            finished = Some(owner);
        }
    }

    /// The oldest job of the owner that has the fewest running.
    fn next_job(&self, finished: Option<u64>) -> Option<(u64, Job)> {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let position =
            |lanes: &VecDeque<Lane>, owner| lanes.iter().position(|it| it.owner == owner);
        while let Some((owner, job)) = self.inbox.pop() {
            match position(&lanes, owner) {
                Some(at) => lanes[at].waiting.push_back(job),
                None => lanes.push_back(Lane {
                    owner,
                    waiting: [job].into(),
                    running: 0,
                }),
            }
        }
        if let Some(at) = finished.and_then(|owner| position(&lanes, owner)) {
            // Its owner has had a turn, and goes behind those who came meanwhile.
            let mut lane = lanes.remove(at)?;
            lane.running -= 1;
            if lane.running > 0 || !lane.waiting.is_empty() {
                lanes.push_back(lane);
            }
        }
        let may_run =
            |it: &&mut Lane| !it.waiting.is_empty() && it.running < self.running_per_owner_max;
        let lane = (lanes.iter_mut().filter(may_run)).min_by_key(|lane| lane.running)?;
        lane.running += 1;
        Some((lane.owner, lane.waiting.pop_front()?))
    }
}

/// Runs work that waits on the network, where a queue would let one slow host delay all others.
pub struct Fetchers {
    /// A thread inherits the cores and the priority of its parent, so shards do not start these.
    spawner: Workers,
    threads: &'static Quota,
}

impl Fetchers {
    pub fn start() -> Self {
        Self {
            spawner: Workers::start("fetch-spawner", 1),
            threads: Quota::new(FETCHES_MAX, 1),
        }
    }

    /// The thread counts against the workspace until it ends, even if the client has left.
    pub async fn run<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let mut share = self.threads.share(workspace);
        share.grow_to(1)?;
        let (job, result) = package(move || {
            let _share = share;
            work()
        });
        let spawn = || thread::Builder::new().name("fetch".into()).spawn(job);
        let spawned = self.spawner.run_unrefused(workspace, spawn).await?;
        spawned.map_err(|_| Error::overloaded())?;
        result.await.map_err(|_| Error::internal())
    }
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
    use std::pin::Pin;

    use crossbeam::channel::unbounded;
    use futures_lite::future::{block_on, poll_once};
    use rustix::process::getpriority_process;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    use super::*;
    use crate::canonical::ErrorCode;

    /// Queues a job without waiting for it.
    fn submit<F: Future>(job: F) -> Pin<Box<F>> {
        let mut job = Box::pin(job);
        block_on(poll_once(job.as_mut()));
        job
    }

    #[test]
    fn a_panic_costs_one_job() {
        let workers = Workers::start("test", 1);
        let panicked = block_on(workers.run::<()>(1, || panic!("a bug")));
        assert_eq!(panicked.unwrap_err().code, ErrorCode::Internal);
        assert_eq!(block_on(workers.run(1, || 7)), Ok(7));
    }

    #[test]
    fn an_owner_whose_jobs_never_end_leaves_a_thread_and_a_place_for_another() {
        let workers = Workers::start("test", 2);
        let (_gate, opened) = bounded::<()>(0);
        let stuck = || {
            let opened = opened.clone();
            workers.run(1, move || opened.recv().ok())
        };
        let _flood: Vec<_> = (0..QUEUED_JOBS_MAX).map(|_| submit(stuck())).collect();

        assert_eq!(block_on(stuck()).unwrap_err().code, ErrorCode::Overloaded);
        assert_eq!(block_on(workers.run(2, || 7)), Ok(7));
    }

    #[test]
    fn a_newcomer_goes_ahead_of_those_who_have_had_their_turn() {
        let workers = Workers::start("test", 1);
        let ((gate, opened), (begun, order)) = (bounded::<()>(0), unbounded());
        let job = |owner| {
            let (opened, begun) = (opened.clone(), begun.clone());
            submit(workers.run(owner, move || {
                begun.send(owner).ok();
                opened.recv().ok()
            }))
        };
        let _floods = [1, 1, 1, 2, 2, 2].map(job);
        assert_eq!(order.iter().take(2).sum::<u64>(), 1 + 2);

        let _newcomer = job(3);
        gate.send(()).unwrap();
        assert_eq!(order.recv(), Ok(3));
    }

    #[test]
    fn a_fetch_has_neither_the_core_nor_the_priority_of_its_shard() {
        let (fetchers, all_cores) = (Fetchers::start(), sched_getaffinity(None).unwrap());
        let mut one_core = CpuSet::new();
        one_core.set(sched_getcpu());
        sched_setaffinity(None, &one_core).unwrap();

        let look = || {
            (
                sched_getaffinity(None).unwrap(),
                getpriority_process(None).unwrap(),
            )
        };
        let (cores, niceness) = block_on(fetchers.run(1, look)).unwrap();

        assert_eq!(cores, all_cores);
        assert!(niceness >= NICENESS);
    }
}
