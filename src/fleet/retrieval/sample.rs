//! Asks a route for its answers to the fingerprint's texts, and learns its scale and its limits.

use std::sync::Arc;
use std::time::Duration;

use crate::canonical::{Batch, ErrorReport, Fault, ModelKind};
use crate::engine::retrieval::{
    BatchFailure, BatchOutputs, BatchReader, BatchReply, Canary, CanaryState, RetrievalTarget,
    RetrievalTraits, write_batch,
};
use crate::fleet::upstream::Upstream;
use crate::json::Text;
use crate::verify::{Fingerprint, VECTOR_DISTANCE_MAX};

/// The engine may first have to load its model.
const REPLY_WAIT_MAX: Duration = Duration::from_secs(90);
/// The text that tests for cutting has this many words more than the context has tokens.
const EXCESS_WORDS: u32 = 16;
const LONG_TEXT_WORDS_MAX: u32 = 1 << 18;

pub struct RouteSample {
    pub answers: Fingerprint,
    pub traits: RetrievalTraits,
    pub canary: Option<Arc<Canary>>,
    /// The context length for which `traits.cuts_at` has been shown. Otherwise it is assumed.
    pub cut_tested_for: Option<u32>,
    /// What the sample cost.
    pub tokens: u32,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SampleError {
    /// The route answered, and no working model would answer so.
    #[error("{0}; check the engine's flags, and the model's `kind`")]
    Unusable(&'static str),
    #[error("{0}")]
    Unanswered(Fault),
}

impl From<BatchFailure> for SampleError {
    fn from(failure: BatchFailure) -> Self {
        match failure {
            BatchFailure::ZERO_VECTOR => Self::Unusable("it returns zero vectors"),
            BatchFailure::MALFORMED => Self::Unusable("its reply lacks a result for each text"),
            // llama.cpp says so if it was started for another kind of model.
            BatchFailure {
                report: Some(ErrorReport { status: 501, .. }),
                ..
            } => Self::Unusable("it does not serve this kind of model"),
            BatchFailure { fault, .. } => Self::Unanswered(fault),
        }
    }
}

fn send_batch(
    upstream: &Upstream,
    target: &RetrievalTarget,
    batch: Batch<'_>,
) -> Result<BatchReply, BatchFailure> {
    let body = || write_batch(target, batch, None);
    let (head, mut body) = upstream.send(target.dialect.path, body, REPLY_WAIT_MAX)?;
    let mut reader = BatchReader::new(target, batch, false);
    reader.head(head.status.as_u16(), &head.headers);
    loop {
        match body.next_piece() {
            Ok(Some(piece)) if reader.feed(&piece) => {}
            end => return reader.finish(matches!(end, Ok(None))),
        }
    }
}

/// The test for cutting is costly, so a result in the `former` sample of this engine is reused.
pub fn take_sample(
    upstream: &Upstream,
    target: &RetrievalTarget,
    former: Option<&RouteSample>,
) -> Result<RouteSample, SampleError> {
    let kind = target.dialect.kind;
    let texts = Fingerprint::texts(kind);
    // The first text goes alone, so that its tokens are known when it serves as the canary.
    let (first, rest) = texts.inputs.split_at(1);
    let rest = rest.chunks(target.dialect.batch_inputs_max as usize);
    let (mut vectors, mut scores, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for inputs in [first].into_iter().chain(rest) {
        let reply = send_batch(upstream, target, Batch { inputs, ..texts })?;
        counts.push(reply.tokens.unwrap_or(0));
        match reply.outputs {
            BatchOutputs::Vectors(more) => vectors.extend(more),
            BatchOutputs::Scores(more) => scores.extend(more),
        }
    }

    let mut traits = RetrievalTraits::default();
    // Most of the texts have nothing to do with the query, so some logit is negative.
    traits.gives_logits = scores.iter().any(|&it| traits.relevance(it).is_none());
    let has_room = target.dialect.batch_inputs_max > 1;
    let canary = vectors.first().filter(|_| has_room).map(|vector| Canary {
        text: first[0].clone(),
        vector: vector.clone(),
        distance_max: VECTOR_DISTANCE_MAX,
        tokens: counts[0],
        state: CanaryState::Due.into(),
    });
    let relevances = scores.into_iter().filter_map(|it| traits.relevance(it));
    let answers = match kind {
        ModelKind::Rerank => Fingerprint::Scores(relevances.collect()),
        _ => Fingerprint::Vectors(vectors),
    };
    if !answers.tells_texts_apart() {
        return Err(SampleError::Unusable("it answers different texts alike"));
    }
    let context_length = target.context_length;
    let cut = match former.filter(|it| it.cut_tested_for == Some(context_length)) {
        _ if !target.dialect.may_truncate => Ok(None),
        Some(former) => Ok(former.traits.cuts_at),
        None => find_cut(upstream, target, texts),
    };
    traits.cuts_at = cut.unwrap_or(Some(context_length));
    Ok(RouteSample {
        answers,
        traits,
        canary: canary.map(Arc::new),
        cut_tested_for: cut.ok().map(|_| context_length),
        tokens: counts.into_iter().fold(0, u32::saturating_add),
    })
}

/// Sends a text that is longer than the context. A route that takes it cannot be trusted to refuse
/// any text, so its count of this one becomes a limit that the gateway enforces.
fn find_cut(
    upstream: &Upstream,
    target: &RetrievalTarget,
    texts: Batch<'_>,
) -> Result<Option<u32>, Fault> {
    let words = target.context_length.min(LONG_TEXT_WORDS_MAX) + EXCESS_WORDS;
    let inputs = &[Text::encode(&" a".repeat(words as usize))];
    match send_batch(upstream, target, Batch { inputs, ..texts }) {
        Ok(reply) => Ok(Some(reply.tokens.unwrap_or(target.context_length))),
        Err(failure) => match failure.fault {
            Fault::ContextOverflow { .. } | Fault::Rejected(_) => Ok(None),
            fault => Err(fault),
        },
    }
}
