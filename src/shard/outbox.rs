//! A reply's events as bytes that wait for the client's socket.

use http::StatusCode;

use super::buffer_pool::BufferPool;
use super::response::ResponseHeaders;
use crate::api::Encoder;
use crate::canonical::{Error, Event, Usage};
use crate::exchange::ClientBacklog;
use crate::memory::prefetch;

/// A longer reply is sent after its head in a write of its own, which costs less than a copy.
const COPIED_BYTES_MAX: usize = 128 * 1024;

pub struct Outbox {
    encoder: Box<dyn Encoder>,
    streams: bool,
    buffers: BufferPool,
    unsent: Vec<u8>,
    /// How much of `unsent` is whole events.
    whole_len: usize,
    /// The size of the write that is in progress.
    sending_bytes: usize,
    head_sent: bool,
    ending: Option<ReplyEnd>,
}

enum ReplyEnd {
    /// The last event is in `unsent`.
    Encoded,
    /// No status has been committed to, so the failure gets its own.
    Refusal(Box<(Error, Option<Usage>)>),
}

impl Outbox {
    pub fn new(encoder: Box<dyn Encoder>, streams: bool, buffers: BufferPool) -> Self {
        Self {
            encoder,
            streams,
            buffers,
            unsent: Vec::new(),
            whole_len: 0,
            sending_bytes: 0,
            head_sent: false,
            ending: None,
        }
    }

    pub fn push(&mut self, event: Event<'_>) {
        if let Event::Failed { error, usage } = event
            && !self.is_committed()
        {
            self.ending = Some(ReplyEnd::Refusal(Box::new((error.clone(), usage.copied()))));
            return;
        }
        let is_last = matches!(event, Event::Failed { .. } | Event::Done { .. });
        if self.unsent.capacity() == 0 {
            self.unsent = self.buffers.take();
        }
        self.encoder.encode(event, &mut self.unsent);
        if self.unsent.is_empty() {
            self.buffers.put(std::mem::take(&mut self.unsent));
        }
        #[cfg(debug_assertions)]
        panic_on_cue(&self.unsent[self.whole_len..]);
        self.whole_len = self.unsent.len();
        if is_last {
            self.ending = Some(ReplyEnd::Encoded);
        }
    }

    pub fn prefetch(&self) {
        prefetch(&*self.encoder);
    }

    /// Forgets the event that a panic left half written.
    pub fn drop_half_event(&mut self) {
        self.unsent.truncate(self.whole_len);
    }

    /// Ends the reply, unless its exchange has done so.
    pub fn abandon(&mut self) {
        self.drop_half_event();
        if self.ending.is_some() {
            return;
        }
        let error = if self.is_committed() {
            Error::interrupted()
        } else {
            Error::internal()
        };
        self.push(Event::Failed {
            error: &error,
            usage: None,
        });
    }

    pub fn backlog(&self) -> ClientBacklog {
        ClientBacklog {
            sending_bytes: self.sending_bytes,
            waiting_bytes: self.unsent.len(),
        }
    }

    /// Whether there is something for [`Self::take`].
    pub fn is_ready(&self) -> bool {
        self.ending.is_some() || self.streams && !self.unsent.is_empty()
    }

    /// What there is to send, framed, and whether that ends the reply.
    pub fn take(&mut self, response: &mut ResponseHeaders<'_>) -> (Vec<u8>, bool) {
        let wire = match &self.ending {
            Some(ReplyEnd::Refusal(refusal)) => response.error(&refusal.0, refusal.1.as_ref()),
            Some(ReplyEnd::Encoded) if !self.streams && self.unsent.len() <= COPIED_BYTES_MAX => {
                response.json(StatusCode::OK, &self.unsent)
            }
            Some(ReplyEnd::Encoded) if !self.streams && self.head_sent => {
                std::mem::take(&mut self.unsent)
            }
            Some(ReplyEnd::Encoded) if !self.streams => {
                let mut wire = self.buffers.take();
                response
                    .head(StatusCode::OK, &mut wire)
                    .header("content-type", "application/json")
                    .before_body(self.unsent.len());
                (self.head_sent, self.sending_bytes) = (true, wire.len());
                return (wire, false);
            }
            ending => {
                let mut wire = self.buffers.take();
                if !std::mem::replace(&mut self.head_sent, true) {
                    response
                        .head(StatusCode::OK, &mut wire)
                        .header("content-type", "text/event-stream")
                        .header("cache-control", "no-cache")
                        .header("x-accel-buffering", "no")
                        .in_pieces();
                }
                response.mode.write_piece(&self.unsent, &mut wire);
                if ending.is_some() {
                    response.mode.write_end(&mut wire);
                }
                wire
            }
        };
        self.buffers.put(std::mem::take(&mut self.unsent));
        (self.whole_len, self.sending_bytes) = (0, wire.len());
        (wire, self.ending.is_some())
    }

    /// Takes back the buffer that [`Self::take`] gave.
    pub fn note_sent(&mut self, wire: Vec<u8>) {
        self.sending_bytes = 0;
        self.buffers.put(wire);
    }

    fn is_committed(&self) -> bool {
        self.streams && (self.head_sent || !self.unsent.is_empty())
    }
}

/// Lets a test see what a bug would cost.
#[cfg(debug_assertions)]
fn panic_on_cue(event: &[u8]) {
    use std::sync::LazyLock;
    static CUE: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("KELN_PANIC_CUE").ok());
    let is_in_event = |cue: &String| memchr::memmem::find(event, cue.as_bytes()).is_some();
    assert!(!CUE.as_ref().is_some_and(is_in_event), "on cue");
}
