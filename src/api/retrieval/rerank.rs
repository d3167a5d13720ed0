//! `POST /v1/rerank` and `/v2/rerank`. One reply has the fields of both Cohere's and Jina's.

use super::inputs;
use crate::api::encoder::{Encoder, RetrievalParts};
use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Event, Operation, RetrievalResults};
use crate::json::{Object, Quoted, Raw, Text, Value, put};

pub fn decode(body: Object) -> Result<RetrievalParts, DecodeError> {
    let query = inputs::text(body.required("query")?)?;
    let documents = inputs::list(body.required("documents")?, document)?;
    for field in body.elements("rank_fields")? {
        if field.string()? != "text" {
            return Err(field.unsupported("is not supported; put all that counts in `text`"));
        }
    }
    // vLLM's clients ask for all results with 0.
    let top_n = body.optional("top_n", |field| field.integer(0..=i64::MAX))?;
    let mut encoder = RerankEncoder {
        top_n: top_n.filter(|&it| it > 0).unwrap_or(i64::MAX) as usize,
        documents: Vec::new(),
    };
    if body.optional("return_documents", Value::boolean)? == Some(true) {
        (body.budget()).make_room(&mut encoder.documents, documents.len())?;
        encoder.documents.extend_from_slice(&documents);
    }
    let request = inputs::request(body, Operation::Rerank { query }, documents)?;
    Ok((request, Vec::new(), Box::new(encoder)))
}

fn document(field: Value) -> Result<Text, DecodeError> {
    match field.is_object() {
        true => inputs::text(field.object()?.required("text")?),
        false => inputs::text(field),
    }
}

struct RerankEncoder {
    top_n: usize,
    /// It is empty unless the reply repeats them.
    documents: Vec<Text>,
}

impl RerankEncoder {
    /// The best comes first. Equal scores keep the order of their documents.
    fn write_results(&self, scores: &[f64], out: &mut Vec<u8>) {
        let mut ranking = Vec::from_iter(0..scores.len());
        ranking.sort_by(|&one, &other| scores[other].total_cmp(&scores[one]));
        put!(out, r#","results":["#);
        for (rank, index) in ranking.into_iter().take(self.top_n).enumerate() {
            put!(out, if rank == 0 { "" } else { "," }, r#"{"index":"#, index);
            put!(out, r#","relevance_score":"#, scores[index]);
            if let Some(document) = self.documents.get(index) {
                put!(out, r#","document":{"text":"#, document.escaped(), "}");
            }
            put!(out, "}");
        }
        put!(out, "],");
    }
}

impl Encoder for RerankEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                put!(out, r#"{"id":"rerank-"#, Raw(&id.hex()));
                put!(out, r#"","model":"#, Quoted(model));
            }
            Event::Results(RetrievalResults::Scores(scores)) => self.write_results(scores, out),
            Event::Done { usage, .. } => {
                inputs::write_usage(usage, out);
                let tokens = usage.tokens.prompt;
                put!(out, r#","meta":{"tokens":{"input_tokens":"#, tokens, "}}}");
            }
            _ => {}
        }
    }
}
