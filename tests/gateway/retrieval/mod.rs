//! Embeddings and rerank. Scripted engines stand in for faults, and for the engines that need a GPU.

mod batches;
mod discovery;
mod fingerprints;
mod real;
mod requests;

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use twox_hash::XxHash3_64;

use crate::support::*;

const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";
const DIMENSIONS: usize = 48;
/// A scripted engine counts a token for each word.
const CONTEXT_TOKENS: usize = 200;

/// It follows from the weights and the text, and is far from unit length.
fn vector(weights: &str, text: &str) -> Vec<f32> {
    let seed = XxHash3_64::oneshot(format!("{weights} {text}").as_bytes());
    let mut random = fastrand::Rng::with_seed(seed);
    (0..DIMENSIONS).map(|_| random.f32() - 0.5).collect()
}

fn logit(weights: &str, text: &str) -> f64 {
    f64::from(vector(weights, text)[0]) * 16.0
}

fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

fn tokens(texts: &[String]) -> usize {
    texts.iter().flat_map(|it| it.split_whitespace()).count()
}

fn texts(count: usize) -> Vec<String> {
    (0..count).map(|it| format!("client text {it}")).collect()
}

fn inputs_of(request: &Recorded) -> Vec<String> {
    let fields = ["input", "inputs", "documents", "texts"].into_iter();
    let mut lists = fields.map(|name| serde_json::from_value(request.json[name].clone()));
    lists.find_map(Result::ok).unwrap_or_default()
}

/// The inputs that came from a client, in each request that had any.
fn client_batches(engine: &Engine) -> Vec<Vec<String>> {
    let requests = engine.page_requests();
    let mut batches: Vec<_> = requests.iter().map(inputs_of).collect();
    for batch in &mut batches {
        batch.retain(|text| text.starts_with("client"));
    }
    batches.retain(|batch| !batch.is_empty());
    batches
}

fn is_too_long(text: &str) -> bool {
    text.split_whitespace().count() > CONTEXT_TOKENS
}

/// Answers as vLLM does, but with the last input first.
fn embeddings(weights: &str, inputs: &[String]) -> Script {
    if inputs.iter().any(|it| is_too_long(it)) {
        let message = format!("This model's maximum context length is {CONTEXT_TOKENS} tokens.");
        return Script::error(400, &message);
    }
    let data = inputs.iter().enumerate().rev().map(|(index, text)| {
        let bytes = vector(weights, text).into_iter().flat_map(f32::to_le_bytes);
        json!({"index": index, "embedding": BASE64_STANDARD.encode(Vec::from_iter(bytes))})
    });
    let usage = json!({"prompt_tokens": tokens(inputs)});
    Script::json(200, json!({"data": Vec::from_iter(data), "usage": usage}))
}

fn engine_at(path: &str, answer: impl Fn(&[String]) -> Script + Send + Sync + 'static) -> Engine {
    let engine = Engine::playing([Script::error(404, "Not Found")]);
    answer_at(&engine, path, answer);
    engine
}

fn answer_at(
    engine: &Engine,
    path: &str,
    answer: impl Fn(&[String]) -> Script + Send + Sync + 'static,
) {
    engine.set_page_behaviour(path, Arc::new(move |it| answer(&inputs_of(it))));
}

fn embedder(weights: &'static str) -> Engine {
    engine_at(EMBEDDINGS, move |inputs| embeddings(weights, inputs))
}

/// Answers as SGLang does, with a bare list.
fn logits(weights: &str, documents: &[String]) -> Script {
    let items = documents.iter().enumerate().map(|(index, text)| {
        let counts = json!({"prompt_tokens": text.split_whitespace().count()});
        json!({"index": index, "score": logit(weights, text), "meta_info": counts})
    });
    Script::json(200, items.collect())
}

fn sglang_reranker(weights: &'static str) -> Engine {
    engine_at(RERANK, move |documents| logits(weights, documents))
}

/// Hugging Face TEI, which takes four texts at a time and cuts long ones unless it is told not to.
fn tei(path: &str, item: fn(usize, &str) -> Value) -> Engine {
    let engine = Engine::playing([Script::status(404)]);
    engine.set_page("/v1/models", Script::status(404));
    let info =
        json!({"model_id": MODEL, "max_input_length": CONTEXT_TOKENS, "max_client_batch_size": 4});
    engine.set_page("/info", Script::json(200, info));
    let answer = move |request: &Recorded| {
        let inputs = inputs_of(request);
        let refusal = |message| Script::json(422, json!({"error": message}));
        if inputs.len() > 4 {
            return refusal("batch size 5 > maximum allowed batch size 4");
        }
        if request.json["truncate"] == false && inputs.iter().any(|it| is_too_long(it)) {
            return refusal("`inputs` must have less than 200 tokens. Given: 300");
        }
        let items = inputs.iter().enumerate().map(|(at, text)| item(at, text));
        Script::json(200, items.collect()).header("x-compute-tokens", &tokens(&inputs).to_string())
    };
    engine.set_page_behaviour(path, Arc::new(answer));
    engine
}

/// A route with default settings, whose engine is detected.
fn route(name: &str, url: String) -> Route {
    Route::new(name, url).without("engine").without("probe")
}

fn model(kind: &str, routes: impl IntoIterator<Item = Route>) -> Model {
    Model::new(MODEL, routes).with(&format!(
        "kind = '{kind}'\ncontext_length = {CONTEXT_TOKENS}\nprice = {{ input = 1 }}"
    ))
}

/// `MODEL` on the routes `a`, `b` and so on.
fn config<'a>(kind: &str, engines: impl IntoIterator<Item = &'a Engine>) -> Config {
    let named = ('a'..).map(String::from).zip(engines);
    Config::new([model(kind, named.map(|(name, it)| route(&name, it.url())))])
}

/// Starts a gateway, and waits until every route has a verdict.
fn start(config: Config) -> Gateway {
    let gateway = Gateway::start(config);
    await_verdicts(&gateway);
    gateway
}

/// Serves what `--upstream` finds at the URL, once its route has been verified.
fn serve_upstream(url: &str) -> Gateway {
    let home = Home::new(Config::new([]));
    let key = home.workspace(WORKSPACE, "1");
    let gateway = home.serve(&["--upstream", url]).with_key(&key);
    await_verdicts(&gateway);
    gateway
}

/// A verdict is shown a moment before requests follow it.
fn is_in_effect(route: &Value) -> bool {
    let verdict = &route["verification"]["verdict"];
    let excludes = verdict == "fail" || verdict == "unverified";
    excludes == (route["state"] == "excluded") || route["state"] == "drained"
}

fn await_verdicts(gateway: &Gateway) {
    eventually("a verdict on every route", || {
        let routes = gateway.admin.get("/routes").ok();
        let mut routes = routes.as_array().unwrap().iter();
        routes.all(|it| it["verification"]["verdict"] != "unverified" && is_in_effect(it))
    });
}

#[track_caller]
fn await_verdict(gateway: &Gateway, route: &str, verdict: &str) -> String {
    wait_for(
        &format!("route {route} to have the verdict {verdict}"),
        || {
            let found = Some(gateway.route(route)).filter(is_in_effect)?["verification"].take();
            (found["verdict"] == verdict).then(|| found["reason"].as_str().unwrap().to_owned())
        },
    )
}

fn embed(client: &Client, inputs: &[String]) -> Reply {
    client.post(EMBEDDINGS, &json!({"model": MODEL, "input": inputs}))
}

fn embed_once_served(client: &Client, inputs: &[String]) -> Reply {
    wait_for("the request to be served", || {
        Some(embed(client, inputs)).filter(|it| it.status == 200)
    })
}

/// The vectors of a reply in either encoding. They must be in the order of their indices.
#[track_caller]
fn vectors(reply: &Reply) -> Vec<Vec<f32>> {
    let body = reply.ok();
    let items = body["data"].as_array().unwrap().iter().enumerate();
    let read = items.map(|(index, item)| {
        assert_eq!(item["index"], index);
        let Some(text) = item["embedding"].as_str() else {
            return serde_json::from_value(item["embedding"].clone()).unwrap();
        };
        let bytes = BASE64_STANDARD.decode(text).unwrap();
        let numbers = bytes.as_chunks().0.iter();
        numbers.copied().map(f32::from_le_bytes).collect()
    });
    read.collect()
}

/// Each vector has unit length, and points where the expected one does.
#[track_caller]
fn assert_alike(found: &[Vec<f32>], expected: &[Vec<f32>]) {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.len(), expected.len());
        assert!((dot(found, found) - 1.0).abs() < 1e-4, "length of {index}");
        let cosine = dot(found, expected) / dot(expected, expected).sqrt();
        assert!(cosine >= 0.9999, "vector {index} is at cosine {cosine}");
    }
}

#[track_caller]
fn assert_embedded(reply: &Reply, weights: &str, inputs: &[String]) {
    let expected: Vec<_> = inputs.iter().map(|it| vector(weights, it)).collect();
    assert_alike(&vectors(reply), &expected);
}
