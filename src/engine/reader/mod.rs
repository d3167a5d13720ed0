//! Turns the bytes of an upstream reply into deltas, however they are framed or cut.

mod choice;
mod chunk;
mod counter;
mod delta;
pub(super) mod fault;
mod framing;
mod logprobs;
mod overflow;
mod pattern;
mod refusal;
#[cfg(test)]
mod tests;
mod usage;

use std::time::Duration;

use http::HeaderMap;

use super::prefill::PrefillPlan;
use super::{Target, UpstreamRequest};
use crate::canonical::{ErrorReport, Fault, Repairs, Request};
use crate::json::{LenientDocument, Text};
use chunk::ChunkReader;
use framing::{FrameSplitter, ReadEnd};

pub use delta::{ChunkTokens, Completion, Delta, HeldOutput};
pub use usage::{PromptUsage, ReportedUsage};

/// Reads one attempt's reply, and gives exactly one `Finished` or `Failed`.
pub struct Reader {
    framing: FrameSplitter,
    chunks: ChunkReader,
    /// The status, if it is not a success.
    refusal: Option<u16>,
    retry_after: Option<Duration>,
    eof_finishes: bool,
    over: bool,
}

impl Reader {
    /// Calls get ids drawn from `call_id_seed`, since an upstream's own would tell the route.
    pub fn new(target: &Target, upstream: &UpstreamRequest<'_>, call_id_seed: u64) -> Self {
        let plan = PrefillPlan::new(target, upstream);
        Self {
            framing: FrameSplitter::default(),
            chunks: ChunkReader::new(target, upstream, &plan, call_id_seed),
            refusal: None,
            retry_after: None,
            eof_finishes: target.dialect.eof_finishes,
            over: false,
        }
    }

    /// What [`Self::new`] allocates for the choices of a request.
    pub(super) fn initial_bytes(request: &Request) -> usize {
        // The choices share one list of the tools' names.
        let names = request.tools.len() * size_of::<Text>() + Text::OVERHEAD_BYTES;
        request.choices as usize * choice::ChoiceReader::INITIAL_BYTES + names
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
            self.framing = FrameSplitter::error_body();
        }
    }

    /// Takes de-chunked body bytes, cut anywhere.
    pub fn feed(&mut self, body: &[u8], sink: &mut impl FnMut(Delta<'_>)) {
        if self.over {
            return;
        }
        let chunks = &mut self.chunks;
        let lone = self.framing.unwrap_lone_event(body);
        match lone.map_or(Ok(false), |data| chunks.read_by_pattern(data, sink)) {
            Ok(true) => return,
            Ok(false) => {}
            Err(fault) => return self.conclude(fault.into(), sink),
        }
        if let Err(end) = self
            .framing
            .feed(body, &mut |frame| chunks.read(frame, sink))
        {
            self.conclude(end, sink);
        }
    }

    /// The body is over (`clean`), or the connection broke, or the wait for usage has passed.
    pub fn end(&mut self, clean: bool, sink: &mut impl FnMut(Delta<'_>)) {
        if self.over {
            return;
        }
        let chunks = &mut self.chunks;
        let end = match self.refusal {
            Some(_) => Fault::Broken.into(),
            None => match self.framing.end(&mut |frame| chunks.read(frame, sink)) {
                Err(end) => end,
                Ok(()) if clean && self.eof_finishes => ReadEnd::Done,
                Ok(()) => Fault::Broken.into(),
            },
        };
        self.conclude(end, sink);
    }

    /// Starts to fetch what the next token will need.
    pub fn prefetch(&self) {
        self.chunks.prefetch();
    }

    /// Whether the engine has counted the output so far.
    pub fn has_usage(&self) -> bool {
        self.chunks.reported().completion.is_some()
    }

    /// The error that the engine reported, if the reply failed for one.
    pub fn error_report(&self) -> Option<ErrorReport> {
        self.chunks.error_report.as_deref().copied()
    }

    pub fn repairs(&self) -> Repairs {
        self.chunks.repairs()
    }

    pub fn is_over(&self) -> bool {
        self.over
    }

    fn conclude(&mut self, end: ReadEnd, sink: &mut impl FnMut(Delta<'_>)) {
        self.over = true;
        let framing = std::mem::take(&mut self.framing);
        let body = String::from_utf8_lossy(framing.unread());
        let is_generation_refused = self.refusal.is_some()
            && (self.chunks).take_refused_generation(LenientDocument::scan(&body).root());
        let outcome = match (self.refusal, end) {
            _ if is_generation_refused => self.chunks.complete(sink),
            (Some(status), _) => {
                let (fault, report) = fault::of_refusal(status, self.retry_after, framing.unread());
                self.chunks.error_report = Some(report.into());
                Err(fault)
            }
            // A failure after the last finish reason loses only the usage, so the answer stands.
            (None, ReadEnd::Failed(fault)) if !self.chunks.all_finished() => Err(fault),
            (None, _) => self.chunks.complete(sink),
        };
        sink(outcome.map_or_else(Delta::Failed, Delta::Finished));
    }
}

/// What a whole reply with an error status means.
pub(super) fn fault_of_reply(status: u16, body: &[u8]) -> Fault {
    fault::of_refusal(status, None, body).0
}
