//! Any body as a request for embeddings or scores, and as an engine's reply to one.

use std::time::Duration;

use bytes::Bytes;
use keln::api::{self, Api, Encoder};
use keln::canonical::{
    Batch, Error, Event, ModelKind, Operation, RequestId, RetrievalRequest, RetrievalResults,
    Usage, Vector,
};
use keln::engine::Engine;
use keln::engine::retrieval::{
    BatchOutputs, BatchReader, RetrievalDialect, RetrievalTarget, write_batch,
};
use keln::json::Text;
use serde_json::{Value, json};

pub fn check_request(api: Api, data: &[u8]) -> Result<(), Error> {
    let body = Bytes::copy_from_slice(data);
    let (request, token_ids, encoder) = api::decode_retrieval(api, body, &mut |_| Ok(()))?;
    let inputs = request.inputs.len() + token_ids.len();
    assert!((1..=RetrievalRequest::INPUTS_MAX).contains(&inputs));
    assert!(!request.inputs.iter().any(Text::is_empty) && !token_ids.iter().any(Vec::is_empty));

    let engine = Engine::ALL[data.len() % Engine::ALL.len()];
    let written = write_batch(&target(engine, request.kind()), request.batch(), None).to_vec();
    let sent: Value = serde_json::from_slice(&written).expect("valid JSON");
    if let Ok(body) = serde_json::from_slice::<Value>(data)
        && token_ids.is_empty()
    {
        let (asked, sent) = (&body[field_of(api)], sent.as_object().unwrap().values());
        let texts = asked.as_array().map_or(vec![asked], Vec::from_iter);
        let texts = texts.into_iter().map(|it| it.get("text").unwrap_or(it));
        let lists: Vec<_> = sent.filter(|it| it.is_array()).collect();
        assert_eq!(lists, [&json!(Vec::from_iter(texts))], "the texts are sent");
    }
    check_clients_reply(&request, inputs, encoder);
    Ok(())
}

/// Whatever is accepted has a result for each input, and vectors of unit length.
pub fn check_engines_reply(data: &[u8]) {
    let inputs = &[Text::from_static("a"), Text::from_static("b")];
    let kinds = [
        (ModelKind::Embedding, None),
        (ModelKind::Rerank, inputs.first()),
    ];
    for (kind, query) in kinds {
        let batch = Batch { query, inputs };
        let mut reader = BatchReader::new(&target(Engine::Generic, kind), batch, false);
        let is_whole = reader.feed(data);
        match reader.finish(is_whole).map(|reply| reply.outputs) {
            Ok(BatchOutputs::Vectors(vectors)) => {
                assert_eq!(vectors.len(), inputs.len());
                assert!(vectors.iter().all(|it| it.distance(it).unwrap() < 1e-3));
            }
            Ok(BatchOutputs::Scores(scores)) => {
                assert_eq!(scores.len(), inputs.len());
                assert!(!scores.iter().any(|it| it.is_nan()));
            }
            Err(_) => {}
        }
    }
}

fn field_of(api: Api) -> &'static str {
    match api {
        Api::Embeddings => "input",
        _ => "documents",
    }
}

fn target(engine: Engine, kind: ModelKind) -> RetrievalTarget {
    RetrievalTarget::new("m", RetrievalDialect::new(engine, kind), 512)
}

/// Nothing that a reply echoes can break its JSON.
fn check_clients_reply(request: &RetrievalRequest, inputs: usize, mut encoder: Box<dyn Encoder>) {
    let (vectors, scores);
    let results = match request.operation {
        Operation::Embed { encoding, .. } => {
            let vector = Vector::from_numbers(&[3.0, 4.0]).unwrap();
            vectors = vec![vector.into_json(encoding); inputs];
            RetrievalResults::Vectors(&vectors)
        }
        Operation::Rerank { .. } => {
            scores = vec![0.5; inputs];
            RetrievalResults::Scores(&scores)
        }
    };
    let (id, model, usage) = (RequestId(1), &request.model, &Usage::default());
    let (duration, mut out) = (Duration::ZERO, Vec::new());
    encoder.encode(Event::Admitted { id, model }, &mut out);
    encoder.encode(Event::Results(results), &mut out);
    encoder.encode(Event::Done { usage, duration }, &mut out);
    serde_json::from_slice::<Value>(&out).expect("a JSON reply");
}
