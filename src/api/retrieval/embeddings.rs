//! `POST /v1/embeddings`.

use super::inputs;
use crate::api::encoder::{Encoder, RetrievalParts};
use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Event, Operation, RetrievalResults, VectorEncoding};
use crate::json::{Object, Quoted, Raw, Value, put};

const ENCODINGS: [(&str, VectorEncoding); 2] = [
    ("float", VectorEncoding::Float),
    ("base64", VectorEncoding::Base64),
];
/// Room for what stands around a vector, and once more for the end of the reply.
const ITEM_BYTES: usize = 128;

pub fn decode(body: Object) -> Result<RetrievalParts, DecodeError> {
    let encoding = body.optional("encoding_format", |it| it.keyword(&ENCODINGS))?;
    let operation = Operation::Embed {
        dimensions: body.optional("dimensions", Value::limit)?,
        encoding: encoding.unwrap_or(VectorEncoding::Float),
    };
    let input = body.required("input")?;
    let (texts, token_ids) = match input.array().map(|mut elements| elements.next()) {
        Err(_) if input.is_string() => (vec![inputs::text(input)?], Vec::new()),
        Err(_) => return Err(input.invalid("must be a string or an array")),
        Ok(Some(first)) if first.is_array() => (Vec::new(), inputs::list(input, token_ids)?),
        Ok(Some(first)) if !first.is_string() && token_id(first).is_ok() => {
            (Vec::new(), vec![token_ids(input)?])
        }
        Ok(_) => (inputs::list(input, inputs::text)?, Vec::new()),
    };
    let request = inputs::request(body, operation, texts)?;
    Ok((request, token_ids, Box::new(EmbeddingsEncoder)))
}

fn token_ids(field: Value) -> Result<Vec<u32>, DecodeError> {
    let mut ids = Vec::new();
    field.budget().make_room(&mut ids, field.array()?.count())?;
    for element in field.array()? {
        ids.push(token_id(element)?);
    }
    match ids.is_empty() {
        true => Err(field.invalid("must not be empty")),
        false => Ok(ids),
    }
}

fn token_id(field: Value) -> Result<u32, DecodeError> {
    Ok(field.integer(0..=u32::MAX.into())? as u32)
}

struct EmbeddingsEncoder;

impl Encoder for EmbeddingsEncoder {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { model, .. } => {
                put!(out, r#"{"object":"list","model":"#, Quoted(model));
            }
            Event::Results(RetrievalResults::Vectors(vectors)) => {
                let sizes = vectors.iter().map(|it| it.as_bytes().len() + ITEM_BYTES);
                out.reserve(sizes.sum::<usize>() + ITEM_BYTES);
                put!(out, r#","data":["#);
                for (index, vector) in vectors.iter().enumerate() {
                    put!(out, if index == 0 { "" } else { "," });
                    put!(out, r#"{"object":"embedding","index":"#, index);
                    put!(out, r#","embedding":"#, Raw(vector.as_bytes()), "}");
                }
                put!(out, "],");
            }
            Event::Done { usage, .. } => {
                inputs::write_usage(usage, out);
                put!(out, "}");
            }
            _ => {}
        }
    }
}
