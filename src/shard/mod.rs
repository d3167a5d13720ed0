//! The loop that runs on each core: it accepts connections and carries out what exchanges decide.
//!
//! A request lives and dies in its connection's task. Attempts are futures inside that task, so
//! cancelling one is dropping it, and a slow client slows its upstream by not letting it be read.

mod attempt;
mod buffer_pool;
mod cell;
mod connection;
mod connections;
mod count_request;
mod dispatch;
mod driver;
mod handle;
mod host;
mod listener;
mod loading;
mod local;
mod outbox;
mod page_request;
mod pages;
mod paid_request;
mod relay;
mod response;
mod shared;
mod workers;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use futures_channel::mpsc::{UnboundedSender, unbounded};
use monoio::time::TimeDriver;
use monoio::{FusionRuntime, IoUringDriver, LegacyDriver, RuntimeBuilder};

use crate::memory;

pub use pages::{Listener, PageBody, Pages};
pub use shared::{Counters, ServerLimits, Shared};

const RING_ENTRIES: u32 = 1024;

type Runtime = FusionRuntime<TimeDriver<IoUringDriver>, TimeDriver<LegacyDriver>>;

/// A running shard.
pub struct Shard {
    thread: JoinHandle<()>,
    driver: &'static str,
    deadlines: UnboundedSender<Instant>,
}

impl Shard {
    /// Returns once the shard is ready to accept.
    pub fn spawn(
        index: usize,
        cpu: Option<usize>,
        public: Vec<TcpListener>,
        admin: Option<TcpListener>,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        let public = public.into_iter().map(|socket| (Listener::Public, socket));
        let sockets: Vec<_> = public
            .chain(admin.map(|socket| (Listener::Admin, socket)))
            .collect();
        let (deadlines, drain) = unbounded();
        let (report, ready) = mpsc::sync_channel(1);
        let run = move || match pinned_runtime(cpu) {
            Err(error) => drop(report.send(Err(error))),
            Ok(mut runtime) => {
                let driver = match runtime {
                    FusionRuntime::Uring(_) => "io_uring",
                    FusionRuntime::Legacy(_) => "epoll",
                };
                memory::reuse_recent_blocks();
                runtime.block_on(async {
                    let serving = listener::start(sockets, shared, drain);
                    match serving {
                        Err(error) => drop(report.send(Err(error))),
                        Ok(serving) => {
                            drop(report.send(Ok(driver)));
                            serving.await;
                        }
                    }
                });
            }
        };
        let thread = thread::Builder::new()
            .name(format!("shard-{index}"))
            .spawn(run)?;
        Ok(Self {
            thread,
            driver: ready.recv().map_err(io::Error::other)??,
            deadlines,
        })
    }

    pub fn driver(&self) -> &'static str {
        self.driver
    }

    /// Stops accepting. The shard ends with its last connection; replies that are still running
    /// at the deadline end as failures. A later call replaces the deadline.
    pub fn drain(&self, deadline: Instant) {
        // It fails only if the shard has already ended.
        let _ = self.deadlines.unbounded_send(deadline);
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn join(self) -> thread::Result<()> {
        self.thread.join()
    }
}

/// Builds io_uring with the cheapest flags that the kernel knows, or else epoll.
fn pinned_runtime(cpu: Option<usize>) -> io::Result<Runtime> {
    if let Some(cpu) = cpu {
        monoio::utils::bind_to_cpu_set([cpu])?;
    }
    let plain = io_uring::IoUring::builder();
    let mut cooperative = plain.clone();
    cooperative.setup_coop_taskrun().setup_single_issuer();
    // Completions then wait for the shard to ask, and never interrupt it. Linux 6.1 and later.
    let mut deferred = cooperative.clone();
    deferred.setup_defer_taskrun();
    let ring = |flags| {
        let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(RING_ENTRIES);
        builder.uring_builder(flags).enable_timer().build().ok()
    };
    let ring = monoio::utils::detect_uring()
        .then(|| [deferred, cooperative, plain].into_iter().find_map(ring));
    Ok(match ring.flatten() {
        Some(runtime) => runtime.into(),
        None => RuntimeBuilder::<LegacyDriver>::new()
            .enable_timer()
            .build()?
            .into(),
    })
}
