//! A reply's events as bytes that wait for the client's socket.

use http::StatusCode;

use super::reply::Reply;
use super::workers::internal;
use crate::api::Encoder;
use crate::canonical::{Error, Event, Usage};

/// With this much unsent, the upstream is not read.
const BACKLOG_BYTES_MAX: usize = 64 * 1024;

pub struct Outbox {
    encoder: Box<dyn Encoder>,
    streams: bool,
    unsent: Vec<u8>,
    head_sent: bool,
    ending: Option<Ending>,
}

enum Ending {
    /// The last event is in `unsent`.
    Encoded,
    /// No status has been committed to, so the failure gets its own.
    Refusal(Box<(Error, Option<Usage>)>),
}

impl Outbox {
    pub fn new(encoder: Box<dyn Encoder>, streams: bool) -> Self {
        Self {
            encoder,
            streams,
            unsent: Vec::new(),
            head_sent: false,
            ending: None,
        }
    }

    pub fn push(&mut self, event: Event<'_>) {
        match event {
            Event::Failed { error, usage } if !self.is_committed() => {
                self.ending = Some(Ending::Refusal(Box::new((error.clone(), usage.copied()))));
                return;
            }
            Event::Failed { .. } | Event::Done { .. } => self.ending = Some(Ending::Encoded),
            _ => {}
        }
        self.encoder.encode(event, &mut self.unsent);
    }

    /// Ends the reply after a panic, which may have left half an event behind.
    pub fn abandon(&mut self) {
        self.unsent.clear();
        let error = if self.head_sent {
            Error::interrupted()
        } else {
            internal()
        };
        self.push(Event::Failed {
            error: &error,
            usage: None,
        });
    }

    pub fn is_backlogged(&self) -> bool {
        self.unsent.len() >= BACKLOG_BYTES_MAX
    }

    pub fn has_news(&self) -> bool {
        self.ending.is_some() || self.streams && !self.unsent.is_empty()
    }

    /// Moves what there is to send into `wire`, framed. True if that ends the reply.
    pub fn take(&mut self, reply: &mut Reply<'_>, wire: &mut Vec<u8>) -> bool {
        wire.clear();
        match &self.ending {
            Some(Ending::Refusal(refusal)) => *wire = reply.error(&refusal.0, refusal.1.as_ref()),
            Some(Ending::Encoded) if !self.streams => {
                *wire = reply.json(StatusCode::OK, &self.unsent)
            }
            ending => {
                if !std::mem::replace(&mut self.head_sent, true) {
                    wire.reserve(self.unsent.len() + 320);
                    reply
                        .head(StatusCode::OK, wire)
                        .header("content-type", "text/event-stream")
                        .header("cache-control", "no-cache")
                        .header("x-accel-buffering", "no")
                        .in_pieces();
                }
                reply.manner.write_piece(&self.unsent, wire);
                if ending.is_some() {
                    reply.manner.write_end(wire);
                }
            }
        }
        self.unsent.clear();
        self.ending.is_some()
    }

    fn is_committed(&self) -> bool {
        self.streams && (self.head_sent || !self.unsent.is_empty())
    }
}
