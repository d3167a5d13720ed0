//! Turns the bytes of an upstream reply into deltas, however they are framed or cut.

mod choice;
mod chunk;
mod fault;
mod framing;
mod logprobs;
#[cfg(test)]
mod tests;
mod usage;

use std::time::Duration;

use http::HeaderMap;

use super::order::PrefillPlan;
use super::{Target, UpstreamRequest};
use crate::canonical::{Ending, Fault};
use crate::json::Escaped;
use chunk::Chunks;
use framing::Framing;

pub use usage::ReportedUsage;

/// What a reply has brought so far. The text given up to any point ends on a chunk boundary,
/// so it is a valid place to resume from.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta<'a> {
    Reasoning {
        choice: u32,
        text: Escaped<'a>,
        /// The upstream chunks that this stands for; 0 if an earlier delta counted them.
        tokens: u32,
    },
    Content {
        choice: u32,
        text: Escaped<'a>,
        /// Canonical entries, comma-separated with no brackets.
        logprobs: &'a [u8],
        tokens: u32,
    },
    /// Output that gives no text yet: a call fragment or a possible tag. Text that only repeats
    /// the prefill counts as no token.
    Held {
        tokens: u32,
        bytes: usize,
    },
    /// Every choice has finished. The caller waits briefly, then calls [`Reader::end`].
    AwaitingUsage,
    Finished(Completion),
    Failed(Fault),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    /// One for each requested choice.
    pub choices: Vec<Ending>,
    pub usage: ReportedUsage,
}

/// Reads one attempt's reply, and gives exactly one `Finished` or `Failed`.
pub struct Reader {
    framing: Framing,
    chunks: Chunks,
    /// The status, if it is not a success.
    refusal: Option<u16>,
    retry_after: Option<Duration>,
    eof_finishes: bool,
    over: bool,
}

/// Why reading stops.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Halt {
    Done,
    Failed(Fault),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl Reader {
    /// Calls get ids drawn from `call_id_seed`, since an upstream's own would tell the route.
    pub fn new(target: &Target, order: &UpstreamRequest<'_>, call_id_seed: u64) -> Self {
        let opening = PrefillPlan::new(target, order);
        Self {
            framing: Framing::default(),
            chunks: Chunks::new(target, order.request, &opening, call_id_seed),
            refusal: None,
            retry_after: None,
            eof_finishes: target.dialect.eof_finishes,
            over: false,
        }
    }

    /// Gives the logprobs of the trace too. All of them then come as content with no text.
    pub fn with_every_logprob(mut self) -> Self {
        self.chunks.gives_every_logprob = true;
        self
    }

    pub fn head(&mut self, status: u16, headers: &HeaderMap) {
        if !(200..300).contains(&status) {
            self.refusal = Some(status);
            self.retry_after = fault::retry_after(headers);
            self.framing = Framing::error_body();
        }
    }

    /// Takes de-chunked body bytes, cut anywhere.
    pub fn feed(&mut self, body: &[u8], sink: &mut impl FnMut(Delta<'_>)) {
        if self.over {
            return;
        }
        let chunks = &mut self.chunks;
        let lone = self.framing.unwrap_lone_event(body);
        if lone.is_some_and(|data| chunks.read_usual(data, sink)) {
            return;
        }
        if let Err(halt) = self
            .framing
            .feed(body, &mut |frame| chunks.read(frame, sink))
        {
            self.conclude(halt, sink);
        }
    }

    /// The body is over (`clean`), or the connection broke, or the wait for usage has passed.
    pub fn end(&mut self, clean: bool, sink: &mut impl FnMut(Delta<'_>)) {
        if self.over {
            return;
        }
        let chunks = &mut self.chunks;
        let halt = match self.refusal {
            Some(_) => Fault::Broken.into(),
            None => match self.framing.end(&mut |frame| chunks.read(frame, sink)) {
                Err(halt) => halt,
                Ok(()) if clean && self.eof_finishes => Halt::Done,
                Ok(()) => Fault::Broken.into(),
            },
        };
        self.conclude(halt, sink);
    }

    /// Starts to fetch what the next token will need.
    pub fn prefetch(&self) {
        self.chunks.prefetch();
    }

    pub fn is_over(&self) -> bool {
        self.over
    }

    fn conclude(&mut self, halt: Halt, sink: &mut impl FnMut(Delta<'_>)) {
        self.over = true;
        let framing = std::mem::take(&mut self.framing);
        let outcome = match (self.refusal, halt) {
            (Some(status), _) => Err(fault::of_refusal(
                status,
                self.retry_after,
                framing.unread(),
            )),
            // What goes wrong after the last finish reason costs only the usage figures.
            (None, Halt::Failed(fault)) if !self.chunks.all_finished() => Err(fault),
            (None, _) => self.chunks.complete(sink),
        };
        sink(outcome.map_or_else(Delta::Failed, Delta::Finished));
    }
}
