use http::HeaderMap;
use serde_json::{Value, json};

use super::*;
use crate::canonical::{Batch, Fault, ModelKind, Vector};
use crate::engine::Engine;
use crate::json::Text;

static INPUTS: [Text; 2] = [Text::from_static("a"), Text::from_static(r"b\n")];
static QUERY: Text = Text::from_static("q");

fn batch(kind: ModelKind) -> Batch<'static> {
    let query = (kind == ModelKind::Rerank).then_some(&QUERY);
    let inputs = &INPUTS;
    Batch { query, inputs }
}

fn target(engine: Engine, kind: ModelKind) -> RetrievalTarget {
    RetrievalTarget::new("m", RetrievalDialect::new(engine, kind), 512)
}

fn read(kind: ModelKind, status: u16, body: &str) -> Result<BatchReply, BatchFailure> {
    let mut reader = BatchReader::new(&target(Engine::Generic, kind), batch(kind), false);
    reader.head(status, &HeaderMap::new());
    assert!(body.as_bytes().chunks(7).all(|piece| reader.feed(piece)));
    reader.finish(true)
}

#[test]
fn each_engine_is_asked_in_its_own_way() {
    use {Engine::*, ModelKind::*};
    let texts = ["a", "b\n"];
    let base64 = json!({"model": "m", "input": texts, "encoding_format": "base64"});
    let cohere = json!({"model": "m", "query": "q", "documents": texts});
    #[rustfmt::skip]
    let cases = [
        (Vllm, Embedding, base64.clone()),
        (Generic, Embedding, base64),
        (Ollama, Embedding, json!({"model": "m", "input": texts, "truncate": false})),
        (Tei, Embedding, json!({"model": "m", "inputs": texts, "truncate": false})),
        (LlamaCpp, Rerank, cohere),
        (Sglang, Rerank, json!({"model": "m", "query": "q", "documents": texts, "return_documents": false})),
        (Tei, Rerank, json!({"model": "m", "query": "q", "texts": texts, "truncate": false})),
    ];
    for (engine, kind, expected) in cases {
        let body = write_batch(&target(engine, kind), batch(kind), None).to_vec();
        assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), expected);
    }
}

#[test]
fn vectors_of_any_shape_come_in_order_and_at_unit_length() {
    let unit = |numbers: [f32; 2]| Vector::from_numbers(&numbers).unwrap();
    let expected = BatchOutputs::Vectors(vec![unit([1.0, 0.0]), unit([0.6, 0.8])]);
    #[rustfmt::skip]
    let cases = [
        (r#"{"data":[{"index":1,"embedding":"AABAQAAAgEA="},{"index":0,"embedding":"AACAPwAAAAA\u003d"}],"usage":{"prompt_tokens":7}}"#, Some(7)),
        (r#"{"data":[{"embedding":[2,0]},{"embedding":[3e0,4.0]}],"usage":{"prompt_tokens":0,"total_tokens":7}}"#, Some(7)),
        (r#"{"embeddings":[[1,0],[3,4]],"prompt_eval_count":7}"#, Some(7)),
        ("[[1,0],[3,4]]", None),
    ];
    for (body, tokens) in cases {
        let reply = read(ModelKind::Embedding, 200, body).unwrap();
        assert_eq!(
            (&reply.outputs, reply.tokens),
            (&expected, tokens),
            "{body}"
        );
    }
}

#[test]
fn scores_of_any_shape_come_in_order() {
    #[rustfmt::skip]
    let cases = [
        (r#"{"results":[{"index":1,"relevance_score":2},{"index":0,"relevance_score":-1}],"usage":{"total_tokens":7}}"#, Some(7)),
        (r#"[{"index":1,"score":2,"meta_info":{"prompt_tokens":3}},{"index":0,"score":-1,"meta_info":{"prompt_tokens":4}}]"#, Some(7)),
        (r#"[{"index":1,"score":2},{"index":0,"score":-1}]"#, None),
    ];
    for (body, tokens) in cases {
        let reply = read(ModelKind::Rerank, 200, body).unwrap();
        let expected = BatchOutputs::Scores(vec![-1.0, 2.0]);
        assert_eq!((reply.outputs, reply.tokens), (expected, tokens), "{body}");
    }
}

#[test]
fn a_reply_that_lacks_one_good_vector_for_each_input_is_broken() {
    for body in [
        "",
        "<html>",
        "[[1,0]]",
        "[[1,0],[1,0],[1,0]]",
        "[[1,0],[0,0]]",
        "[[1,0],[1,null]]",
        "[[1,0],[1,1e99]]",
        "[[1,0],[[1,0]]]",
        "[[1,0],null]",
        r#"{"data":[{"index":0,"embedding":[1,0]},{"index":0,"embedding":[1,0]}]}"#,
        r#"{"data":[{"embedding":"AACAPw"},{"embedding":7}]}"#,
        r#"{"error":{"message":"out of memory"}}"#,
    ] {
        let fault = read(ModelKind::Embedding, 200, body)
            .err()
            .map(|it| it.fault);
        assert_eq!(fault, Some(Fault::Broken), "{body}");
    }
}

#[test]
fn an_input_that_is_too_long_is_known_in_each_engines_words() {
    #[rustfmt::skip]
    let cases = [
        (500, r#"{"error":{"code":500,"message":"input (602 tokens) is too large to process. increase the physical batch size (current batch size: 512)"}}"#, Some(512)),
        (400, r#"{"error":"the input length exceeds the context length"}"#, None),
        (422, r#"{"error":"Input validation error: `inputs` must have less than 512 tokens. Given: 602","error_type":"Validation"}"#, Some(512)),
        (400, r#"{"error":{"message":"This model's maximum context length is 512 tokens. However, you requested 602 tokens"}}"#, Some(512)),
    ];
    for (status, body, limit) in cases {
        let fault = read(ModelKind::Embedding, status, body)
            .err()
            .unwrap()
            .fault;
        let is_known = matches!(fault, Fault::ContextOverflow { context_length, .. } if context_length == limit);
        assert!(is_known, "{body}: {fault:?}");
    }
}
