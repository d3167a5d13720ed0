//! One attempt at a part: what it is sent, and what its reply must be like to count.

use std::ops::Range;
use std::sync::Arc;

use http::HeaderMap;

use super::plan::bytes_that_may_reach;
use crate::canonical::{Batch, ErrorReport, Fault, RetrievalRequest, Vector};
use crate::engine::detect::Path;
use crate::engine::retrieval::{
    BatchFailure, BatchOutputs, BatchReader, BatchReply, Canary, RetrievalTarget, write_batch,
};
use crate::exchange::{AttemptProgress, AttemptSpec, PartId, ReplyReader};
use crate::json::Splice;
use crate::tokens;

#[derive(Clone)]
pub struct PartAttempt {
    pub(super) part: PartId,
    pub(super) request: Arc<RetrievalRequest>,
    pub(super) inputs: Range<usize>,
    pub(super) target: Arc<RetrievalTarget>,
    pub(super) model_context_length: u32,
}

pub struct PartReader {
    attempt: PartAttempt,
    /// The synthetic text that was sent after the part's inputs.
    canary: Option<Arc<Canary>>,
    reply: BatchReader,
    report: Option<ErrorReport>,
    is_over: bool,
}

/// The one delta of an attempt. Its scores are from 0 to 1.
pub type PartOutcome = Result<(PartId, BatchReply), Fault>;

impl PartAttempt {
    fn batch(&self) -> Batch<'_> {
        self.request.batch().part(self.inputs.clone())
    }

    /// An overflow names a limit only if it is below the model's, so that other routes are tried.
    fn overflow(&self, named_limit: Option<u32>) -> Fault {
        let limit = named_limit.unwrap_or(self.target.context_length);
        Fault::ContextOverflow {
            prompt_tokens: None,
            context_length: Some(limit).filter(|&it| it < self.model_context_length),
        }
    }
}

impl AttemptSpec for PartAttempt {
    type Reader = PartReader;

    fn path(&self) -> Path {
        self.target.dialect.path
    }

    fn is_large(&self) -> bool {
        false
    }

    fn write(&self) -> (Splice, PartReader) {
        let (target, batch) = (&self.target, self.batch());
        let canary = target.canary.as_ref().filter(|it| it.is_due());
        let reader = PartReader {
            attempt: self.clone(),
            canary: canary.cloned(),
            reply: BatchReader::new(target, batch, canary.is_some()),
            report: None,
            is_over: false,
        };
        let body = write_batch(target, batch, canary.map(|it| &it.text));
        (body, reader)
    }
}

impl PartReader {
    fn check(&self, mut reply: BatchReply) -> Result<BatchReply, BatchFailure> {
        let (target, batch) = (&self.attempt.target, self.attempt.batch());
        match &mut reply.outputs {
            BatchOutputs::Vectors(vectors) => self.check_vectors(vectors)?,
            BatchOutputs::Scores(scores) => {
                for score in scores {
                    let relevance = target.traits.relevance(*score);
                    *score = relevance.ok_or(BatchFailure::wrong_reply("other_scale"))?;
                }
            }
        }
        let ours = self.canary.as_ref().map_or(0, |it| it.tokens);
        let counted = reply.tokens.and_then(|it| it.checked_sub(ours));
        reply.tokens = counted.filter(|&tokens| tokens > 0);

        if let Some(limit) = target.traits.cuts_at
            && batch.sizes().any(|it| it >= bytes_that_may_reach(limit))
            && (reply.tokens).unwrap_or_else(|| tokens::estimate_batch(batch)) >= limit
        {
            return Err(self.attempt.overflow(Some(limit)).into());
        }
        Ok(reply)
    }

    /// Takes the canary's vector off the end.
    fn check_vectors(&self, vectors: &mut Vec<Vector>) -> Result<(), BatchFailure> {
        if let Some(canary) = &self.canary
            && !vectors.pop().is_some_and(|it| canary.check(&it))
        {
            return Err(BatchFailure::wrong_reply("other_vector_space"));
        }
        let expected = self.attempt.target.dimensions.map(|it| it as usize);
        match vectors.iter().all(|it| Some(it.dimensions()) == expected) {
            true => Ok(()),
            false => Err(BatchFailure::wrong_reply("other_dimensions")),
        }
    }
}

impl ReplyReader for PartReader {
    type Delta<'a> = PartOutcome;

    fn head(&mut self, status: u16, headers: &HeaderMap) {
        self.reply.head(status, headers);
    }

    fn feed(&mut self, body: &[u8], sink: &mut impl FnMut(PartOutcome)) {
        if !self.reply.feed(body) {
            self.end(false, sink);
        }
    }

    fn end(&mut self, clean: bool, sink: &mut impl FnMut(PartOutcome)) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        let reply = self.reply.finish(clean).and_then(|it| self.check(it));
        self.report = reply.as_ref().err().and_then(|failure| failure.report);
        sink(match reply.map_err(|failure| failure.fault) {
            Ok(reply) => Ok((self.attempt.part, reply)),
            Err(Fault::ContextOverflow { context_length, .. }) => {
                Err(self.attempt.overflow(context_length))
            }
            Err(fault) => Err(fault),
        });
    }

    fn is_over(&self) -> bool {
        self.is_over
    }

    fn has_usage(&self) -> bool {
        false
    }

    fn error_report(&self) -> Option<ErrorReport> {
        self.report
    }

    fn progress(outcome: &PartOutcome) -> AttemptProgress {
        match *outcome {
            Ok(_) => AttemptProgress::Finished,
            Err(fault) => AttemptProgress::Failed(fault),
        }
    }
}
