//! Keeps the reply in step with its client: back-pressure, and keep-alives.

use std::time::{Duration, Instant};

/// With this much waiting, the client is slower than the engine.
const BACKLOG_BYTES_MAX: usize = 64 * 1024;
/// What waits is in a buffer that has room to grow, and is copied when it is framed.
const WAITING_COPIES: usize = 3;
/// How long a stream may be silent before it is sent a keep-alive.
const SILENCE_MAX: Duration = Duration::from_secs(15);
/// How often a stream that waits for its client looks whether others wait for its route.
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// What has been written for the client, and its socket has not taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientBacklog {
    /// The size of the write that is in progress.
    pub sending_bytes: usize,
    /// What waits for that write to end.
    pub waiting_bytes: usize,
}

impl ClientBacklog {
    pub fn memory_bytes(self) -> usize {
        self.sending_bytes + WAITING_COPIES * self.waiting_bytes
    }
}

pub struct Pacing {
    streams: bool,
    spoke_at: Instant,
    flow: Flow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Free,
    /// The engine's reply is not read until the client has caught up.
    Paused {
        checked_at: Instant,
    },
    /// The client is behind, but a pause would keep a route's slot from a waiting request.
    ReadingAhead,
}

impl Pacing {
    pub fn new(now: Instant, streams: bool) -> Self {
        Self {
            streams,
            spoke_at: now,
            flow: Flow::Free,
        }
    }

    pub fn note_output(&mut self, now: Instant) {
        self.spoke_at = now;
    }

    pub fn set_backlog(
        &mut self,
        now: Instant,
        backlog: ClientBacklog,
        others_wait: impl FnOnce() -> bool,
    ) {
        self.flow = match backlog.waiting_bytes {
            ..BACKLOG_BYTES_MAX => Flow::Free,
            _ if others_wait() => Flow::ReadingAhead,
            _ => Flow::Paused { checked_at: now },
        };
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.flow, Flow::Paused { .. })
    }

    /// When [`Self::set_backlog`] has to be called even if nothing has changed.
    pub fn recheck_at(&self) -> Option<Instant> {
        match self.flow {
            Flow::Paused { checked_at } => Some(checked_at + QUEUE_CHECK_INTERVAL),
            Flow::Free | Flow::ReadingAhead => None,
        }
    }

    pub fn keep_alive_at(&self) -> Option<Instant> {
        (self.streams && self.flow == Flow::Free).then(|| self.spoke_at + SILENCE_MAX)
    }
}
