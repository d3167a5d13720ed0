//! Reads an engine's vectors or scores, whichever of the known shapes its reply has.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use super::target::RetrievalTarget;
use crate::canonical::{Batch, ErrorReport, Fault, Vector, VectorEncoding, VectorFlaw};
use crate::engine::reader::fault;
use crate::json::{LenientDocument, LenientValue};
use crate::net::TOKEN_COUNT_HEADER;

/// This is assumed while a model has no fingerprint.
const DIMENSIONS_MAX: usize = 16_384;
/// Some hosts answer with 64-bit numbers, each on an indented line.
const NUMBER_BYTES_MAX: usize = 48;
const ITEM_BYTES_USUAL: usize = 128;
const ITEM_BYTES_MAX: usize = 1024;
/// Some engines echo the documents, and may escape every character.
const ECHO_BYTES_PER_BYTE_MAX: usize = 6;
const ENVELOPE_BYTES_MAX: usize = 64 << 10;

pub struct BatchReply {
    pub outputs: BatchOutputs,
    /// The engine's count of the input.
    pub tokens: Option<u32>,
}

/// One for each input, in the order of the inputs.
#[derive(Debug, PartialEq)]
pub enum BatchOutputs {
    Vectors(Vec<Vector>),
    /// They are on the route's own scale.
    Scores(Vec<f64>),
}

impl BatchOutputs {
    pub fn count(&self) -> usize {
        match self {
            Self::Vectors(vectors) => vectors.len(),
            Self::Scores(scores) => scores.len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchFailure {
    pub fault: Fault,
    pub report: Option<ErrorReport>,
}

impl BatchFailure {
    pub const MALFORMED: Self = Self::wrong_reply("malformed_reply");
    pub const ZERO_VECTOR: Self = Self::wrong_reply("zero_vector");

    /// The engine reported success, and its reply cannot be used.
    pub const fn wrong_reply(class: &'static str) -> Self {
        Self {
            fault: Fault::Broken,
            report: Some(ErrorReport { status: 200, class }),
        }
    }
}

impl From<Fault> for BatchFailure {
    fn from(fault: Fault) -> Self {
        let report = None;
        Self { fault, report }
    }
}

impl From<(Fault, ErrorReport)> for BatchFailure {
    fn from((fault, report): (Fault, ErrorReport)) -> Self {
        let report = Some(report);
        Self { fault, report }
    }
}

impl From<VectorFlaw> for BatchFailure {
    fn from(flaw: VectorFlaw) -> Self {
        match flaw {
            VectorFlaw::Malformed => Self::MALFORMED,
            VectorFlaw::NoDirection => Self::ZERO_VECTOR,
        }
    }
}

/// Collects a reply, and reads it once it is whole. Its vectors stay spans of that one buffer.
pub struct BatchReader {
    is_scored: bool,
    inputs: usize,
    usual_bytes: usize,
    bytes_max: usize,
    status: u16,
    retry_after: Option<Duration>,
    header_tokens: Option<u32>,
    body: Vec<u8>,
}

impl BatchReader {
    /// `has_extra` says that one more input was sent, after those of the batch.
    pub fn new(target: &RetrievalTarget, batch: Batch<'_>, has_extra: bool) -> Self {
        let inputs = batch.inputs.len() + usize::from(has_extra);
        let dimensions = target.dimensions.map_or(DIMENSIONS_MAX, |it| it as usize);
        let output_bytes = match batch.query {
            Some(_) => ECHO_BYTES_PER_BYTE_MAX * batch.sizes().sum::<usize>(),
            None => inputs * dimensions * NUMBER_BYTES_MAX,
        };
        let vector_bytes =
            VectorEncoding::Base64.bytes_max(target.dimensions.unwrap_or(0) as usize);
        Self {
            is_scored: batch.query.is_some(),
            inputs,
            usual_bytes: inputs * vector_bytes + (inputs + 2) * ITEM_BYTES_USUAL,
            bytes_max: ENVELOPE_BYTES_MAX + inputs * ITEM_BYTES_MAX + output_bytes,
            status: 200,
            retry_after: None,
            header_tokens: None,
            body: Vec::new(),
        }
    }

    pub fn head(&mut self, status: u16, headers: &HeaderMap) {
        let tokens = headers.get(TOKEN_COUNT_HEADER);
        self.status = status;
        self.retry_after = fault::retry_after(headers);
        self.header_tokens = tokens.and_then(|it| it.to_str().ok()?.parse().ok());
        self.body.reserve_exact(self.usual_bytes);
    }

    /// False if the reply is longer than it has any reason to be, so that it must be ended.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        let fits = self.body.len() + bytes.len() <= self.bytes_max;
        if fits {
            self.body.extend_from_slice(bytes);
        }
        fits
    }

    pub fn finish(&mut self, is_whole: bool) -> Result<BatchReply, BatchFailure> {
        let body = Bytes::from(std::mem::take(&mut self.body));
        if !(200..300).contains(&self.status) {
            return Err(fault::of_refusal(self.status, self.retry_after, &body).into());
        }
        if !is_whole {
            return Err(Fault::Broken.into());
        }
        let text = simdutf8::basic::from_utf8(&body).map_err(|_| BatchFailure::MALFORMED)?;
        let document = LenientDocument::scan(text);
        let root = document.root();
        let [error, data, results, embeddings, usage, ollama_tokens] = root.pick([
            "error",
            "data",
            "results",
            "embeddings",
            "usage",
            "prompt_eval_count",
        ]);
        if !error.is_blank() {
            return Err(fault::of_event(root).into());
        }
        let items = data.or(results).or(embeddings).or(root);
        let outputs = match self.is_scored {
            true => BatchOutputs::Scores(self.in_order(items, score)?),
            false => {
                let mut scratch = Vec::new();
                let vector = |item| vector(item, &body, &mut scratch);
                BatchOutputs::Vectors(self.in_order(items, vector)?)
            }
        };
        let [prompt, total] = usage.pick(["prompt_tokens", "total_tokens"]);
        let mut counts = [prompt, total, ollama_tokens].into_iter();
        let tokens = counts.find_map(|it| it.count().filter(|&count| count > 0));
        let tokens = (tokens.or(self.header_tokens)).or_else(|| summed_tokens(items));
        Ok(BatchReply { outputs, tokens })
    }

    /// Reads one item for each input. An item with no `index` belongs where it stands.
    fn in_order<'a, T>(
        &self,
        items: LenientValue<'a>,
        mut read: impl FnMut(LenientValue<'a>) -> Result<T, BatchFailure>,
    ) -> Result<Vec<T>, BatchFailure> {
        let mut places: Vec<Option<T>> = (0..self.inputs).map(|_| None).collect();
        for (position, item) in items.items().enumerate() {
            let index = item.get("index").count().map_or(position, |it| it as usize);
            let place = places.get_mut(index).filter(|place| place.is_none());
            *place.ok_or(BatchFailure::MALFORMED)? = Some(read(item)?);
        }
        let outputs: Option<_> = places.into_iter().collect();
        outputs.ok_or(BatchFailure::MALFORMED)
    }
}

fn score(item: LenientValue<'_>) -> Result<f64, BatchFailure> {
    let [relevance, score] = item.pick(["relevance_score", "score"]);
    relevance.or(score).number().ok_or(BatchFailure::MALFORMED)
}

fn vector(
    item: LenientValue<'_>,
    body: &Bytes,
    scratch: &mut Vec<u8>,
) -> Result<Vector, BatchFailure> {
    let value = item.get("embedding").or(item);
    if value.is_array() {
        let numbers = value.items().map(|it| it.raw().parse().ok());
        let numbers: Vec<f32> = (numbers.collect::<Option<_>>()).ok_or(VectorFlaw::Malformed)?;
        return Ok(Vector::from_numbers(&numbers)?);
    }
    let vector = match Vector::from_base64(body.slice_ref(value.raw().as_bytes()), scratch) {
        // Some servers escape slashes, or the padding.
        Err(VectorFlaw::Malformed) => {
            Vector::from_base64(format!("\"{}\"", value.lossy_string()).into(), scratch)
        }
        vector => vector,
    };
    Ok(vector?)
}

/// SGLang counts each document's tokens, and gives no total.
fn summed_tokens(items: LenientValue<'_>) -> Option<u32> {
    let count = |item: LenientValue<'_>| item.get("meta_info").get("prompt_tokens").count();
    (items.items()).try_fold(0u32, |sum, item| sum.checked_add(count(item)?))
}
