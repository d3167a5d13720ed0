//! The admission of a request for embeddings or for scores.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;

use super::kind::{Estimate, RequestKind, Reserve, WORKSPACE_RETENTION, retention_refusal};
use crate::api::{self, Api, Encoder};
use crate::billing::{ModelAccess, RoundSize};
use crate::canonical::{
    Abilities, Batch, Demand, Error, ErrorCode, InertFields, ModelKind, Operation,
    RetrievalRequest, VectorEncoding,
};
use crate::catalog::{Catalog, ServedModel};
use crate::json::{Splice, Text};
use crate::tokens;

/// The text of a list of token ids may average this much. Prose takes about 4 bytes.
const TEXT_BYTES_PER_ID_MAX: usize = 32;
/// A few ids may be far longer than the average.
const TEXT_BYTES_SLACK: usize = 4096;
/// Nearly every tokenizer adds this many tokens to an input, or fewer.
const SPECIAL_TOKENS: usize = 4;
/// A reply exists as results, as the encoder's output, and framed for the socket.
const REPLY_COPIES: usize = 3;
/// What each input takes in lists, and around its result in the reply.
const INPUT_BYTES: usize = 512;
/// A hedge is written while the first attempt may still be being sent.
const LIVE_ATTEMPTS_MAX: usize = 2;

pub struct DecodedRetrieval {
    request: RetrievalRequest,
    /// The inputs, if they came as token ids and have yet to be turned into text.
    token_ids: Vec<Vec<u32>>,
    encoder: Box<dyn Encoder>,
}

pub struct AdmittedRetrieval {
    pub model: Arc<ServedModel>,
    pub request: RetrievalRequest,
}

impl DecodedRetrieval {
    fn id_count(&self) -> usize {
        self.token_ids.iter().map(Vec::len).sum()
    }

    /// The most that the text of the token ids may take.
    fn id_text_bytes_max(&self) -> usize {
        match self.id_count() {
            0 => 0,
            ids => ids * TEXT_BYTES_PER_ID_MAX + TEXT_BYTES_SLACK,
        }
    }
}

impl RequestKind for DecodedRetrieval {
    type Admitted = AdmittedRetrieval;

    fn decode(api: Api, body: Bytes, reserve: &mut Reserve) -> Result<Self, Error> {
        let (request, token_ids, encoder) = api::decode_retrieval(api, body, reserve)?;
        Ok(Self {
            request,
            token_ids,
            encoder,
        })
    }

    fn model_name(&self) -> &str {
        &self.request.model
    }

    fn model_kind(&self) -> ModelKind {
        self.request.kind()
    }

    fn screen(
        &mut self,
        _: &Catalog,
        model: &ServedModel,
        access: &ModelAccess,
    ) -> Result<(), Error> {
        if access.zero_retention {
            self.request.zero_retention = Some(WORKSPACE_RETENTION);
        }
        if let Some(field) = self.request.zero_retention
            && !model.routes.abilities().contains(Abilities::ZERO_RETENTION)
        {
            return Err(retention_refusal(model, field));
        }
        match &mut self.request.operation {
            Operation::Embed { dimensions, .. } => screen_dimensions(model, dimensions),
            Operation::Rerank { .. } => Ok(()),
        }
    }

    fn inert_fields(&self) -> &InertFields {
        &self.request.inert
    }

    fn estimate(&mut self, model: &ServedModel, _workspace: u64) -> Estimate {
        let (batch, id_text_bytes) = (self.request.batch(), self.id_text_bytes_max());
        let inputs = batch.inputs.len() + self.token_ids.len();
        let mut round = retrieval_round(model, batch);
        round.prompt_tokens = round.prompt_tokens.max(self.id_count() as u32);
        let result_bytes = match self.request.operation {
            Operation::Embed { encoding, .. } => {
                let dimensions = model.vectors.dimensions.unwrap_or(0) as usize;
                let received = VectorEncoding::Base64.bytes_max(dimensions);
                inputs * (received + REPLY_COPIES * encoding.bytes_max(dimensions))
            }
            // The engine may echo the documents, and so may the reply.
            Operation::Rerank { .. } => {
                REPLY_COPIES * batch.inputs.iter().map(Text::len).sum::<usize>()
            }
        };
        let sent = batch.inputs.iter().map(|it| Splice::footprint(it.len()));
        let sent_ids = id_text_bytes.min(inputs * Splice::FOOTPRINT_MAX);
        Estimate {
            prompt_tokens: round.prompt_tokens,
            round,
            working_bytes: id_text_bytes + inputs * INPUT_BYTES + result_bytes,
            attempt_bytes: LIVE_ATTEMPTS_MAX * (sent.sum::<usize>() + sent_ids),
            measuring_bytes: (id_text_bytes > 0).then_some(id_text_bytes),
        }
    }

    fn measure(&mut self, _: &ServedModel) -> Result<(), Error> {
        let mut bytes_left = self.id_text_bytes_max();
        for (index, ids) in take(&mut self.token_ids).iter().enumerate() {
            let text = tokens::decode_openai_ids(ids).map(|text| Text::encode(&text));
            let text = text
                .filter(|text| text.len() <= bytes_left)
                .ok_or_else(|| {
                    let message = format!(
                        "`input[{index}]` is not ordinary text in OpenAI's cl100k_base token ids. \
                     Send the text itself."
                    );
                    Error::invalid(format!("input[{index}]"), message)
                })?;
            bytes_left -= text.len();
            self.request.inputs.push(text);
        }
        Ok(())
    }

    fn streams(&self) -> bool {
        false
    }

    fn into_admitted(self, model: Arc<ServedModel>, _: bool) -> (Self::Admitted, Box<dyn Encoder>) {
        let request = self.request;
        (AdmittedRetrieval { model, request }, self.encoder)
    }
}

/// What is held for a batch: its estimate, and a margin up to one token for each byte.
pub fn retrieval_round(model: &ServedModel, batch: Batch<'_>) -> RoundSize {
    let limit = model.context_length as usize;
    let most = batch.sizes().map(|it| (it + SPECIAL_TOKENS).min(limit));
    let most = u32::try_from(most.sum::<usize>()).unwrap_or(u32::MAX);
    let prompt_tokens = tokens::estimate_batch(batch).min(most);
    RoundSize {
        prompt_tokens,
        margin_tokens: most - prompt_tokens,
        ..RoundSize::default()
    }
}

/// What a part of about this many tokens needs of a route.
pub fn retrieval_demand(request: &RetrievalRequest, tokens: u32) -> Demand {
    Demand {
        abilities: (request.zero_retention)
            .map_or(Abilities::empty(), |_| Abilities::ZERO_RETENTION),
        choices: 1,
        top_logprobs: 0,
        prompt_tokens: tokens,
        may_overflow: false,
    }
}

fn screen_dimensions(model: &ServedModel, asked: &mut Option<u32>) -> Result<(), Error> {
    asked.take_if(|asked| Some(*asked) == model.vectors.dimensions);
    let id = &model.id;
    match (*asked, model.vectors.dimensions) {
        (Some(_), _) if !model.vectors.matryoshka => {
            let message = format!("Model {id} cannot give shorter vectors. Remove `dimensions`.");
            Err(Error::new(ErrorCode::UnsupportedParameter, message).with_param("dimensions"))
        }
        (Some(asked), Some(most)) if asked > most => {
            let message = format!("`dimensions` can be {most} at most for model {id}.");
            Err(Error::invalid("dimensions", message))
        }
        _ => Ok(()),
    }
}
