//! What clients may send, what they get, and what they pay.

use std::fs;

use super::*;
use crate::dashboard::browse;

fn ask_for(gateway: &Gateway, path: &str, mut fields: Value) -> Reply {
    fields["model"] = MODEL.into();
    gateway.post(path, &fields)
}

#[test]
fn every_form_of_input_is_embedded_and_charged_once() {
    let engine = embedder("w");
    let gateway = start(config("embedding", [&engine]));
    let hello = ["hello world".to_owned()];
    for fields in [
        json!({"input": "hello world"}),
        json!({"input": ["hello world"], "encoding_format": "base64", "user": "u"}),
        json!({"input": [15339, 1917], "dimensions": DIMENSIONS}),
        json!({"input": [[15339, 1917]], "encoding_format": "float"}),
    ] {
        let reply = ask_for(&gateway, EMBEDDINGS, fields.clone());
        assert_embedded(&reply, "w", &hello);
        let body = reply.ok();
        let is_base64 = body["data"][0]["embedding"].is_string();
        assert_eq!(is_base64, fields["encoding_format"] == "base64");
        let usage = json!({"prompt_tokens": 2, "total_tokens": 2, "cost": 0.000002});
        assert_eq!((&body["model"], &body["usage"]), (&json!(MODEL), &usage));
    }
    assert_eq!(gateway.home.balance(WORKSPACE), "99.999992");
    assert_eq!(gateway.charges().len(), 4);
    assert!(!engine.page_requests().iter().any(|it| it.contains("15339")));
    let metrics = gateway.admin.get("/metrics").text();
    assert!(metrics.contains(r#"prompt_tokens_total{model="test/model",route="a"} 8"#));
}

#[test]
fn a_request_that_cannot_be_served_is_told_why_and_reaches_no_engine() {
    let engine = embedder("w");
    let gateway = start(config("embedding", [&engine]));
    let (invalid, unsupported) = ("invalid_request", "unsupported_parameter");
    #[rustfmt::skip]
    let cases = [
        (json!({}), invalid, "input"),
        (json!({"input": ""}), invalid, "input"),
        (json!({"input": []}), invalid, "input"),
        (json!({"input": 7}), invalid, "input"),
        (json!({"input": ["client", ""]}), invalid, "input[1]"),
        (json!({"input": ["client", 7]}), invalid, "input[1]"),
        (json!({"input": [[7], []]}), invalid, "input[1]"),
        (json!({"input": [[7], [4_000_000]]}), invalid, "input[1]"),
        (json!({"input": [vec![58040; 9000]]}), invalid, "input[0]"),
        (json!({"input": texts(2049)}), invalid, "input"),
        (json!({"input": "client", "encoding_format": "int8"}), invalid, "encoding_format"),
        (json!({"input": "client", "dimensions": 0}), invalid, "dimensions"),
        (json!({"input": "client", "dimensions": 8}), unsupported, "dimensions"),
    ];
    for (fields, code, param) in cases {
        let error = ask_for(&gateway, EMBEDDINGS, fields).assert_error(400, code);
        assert_eq!(error["param"], param, "{error}");
    }
    let rerank = ask_for(&gateway, RERANK, json!({"query": "q", "documents": ["d"]}));
    for reply in [gateway.chat(&ask("Hi")), rerank] {
        let error = reply.assert_error(400, invalid);
        assert!(error["message"].as_str().unwrap().contains(EMBEDDINGS));
    }
    assert!(client_batches(&engine).is_empty() && gateway.charges().is_empty());
}

#[test]
fn a_matryoshka_model_gives_shorter_vectors_and_says_so() {
    let engine = embedder("w");
    let model = model("embedding", [route("a", engine.url())]).with("matryoshka = true");
    let gateway = start(Config::new([model]));
    let listed = gateway.get("/v1/models").ok()["data"][0].take();
    assert_eq!(
        json!([
            listed["kind"],
            listed["dimensions"],
            listed["supported_parameters"]
        ]),
        json!(["embedding", DIMENSIONS, ["encoding_format", "dimensions"]])
    );
    let shorter = |dimensions: usize| {
        let fields = json!({"input": "a", "dimensions": dimensions, "encoding_format": "base64"});
        ask_for(&gateway, EMBEDDINGS, fields)
    };
    assert_alike(&vectors(&shorter(5)), &[vector("w", "a")[..5].to_vec()]);
    shorter(DIMENSIONS + 1).assert_error(400, "invalid_request");
}

#[test]
fn limits_balances_and_retention_apply() {
    let engine = embedder("w");
    let retaining = route("a", engine.url()).with("retains_data = true");
    let home = Home::new(Config::new([model("embedding", [retaining])]));
    let (poor, limited) = (
        home.workspace("poor", "0.00001"),
        home.workspace("slow", "1"),
    );
    home.keln(&["workspace", "set", "slow", "--tpm", "300"])
        .ok();
    let gateway = home.start();
    await_verdicts(&gateway);

    let (poor, limited) = (
        gateway.client.with_key(&poor),
        gateway.client.with_key(&limited),
    );
    embed(&poor, &texts(50)).assert_error(402, "insufficient_quota");
    let refused = (0..20)
        .map(|_| embed(&limited, &texts(50)))
        .find(|it| it.status != 200);
    refused.unwrap().assert_error(429, "rate_limit_exceeded");
    let private = json!({"input": "a", "provider": {"zdr": true}});
    ask_for(&gateway, EMBEDDINGS, private).assert_error(400, "unsupported_parameter");
}

#[test]
fn no_text_is_logged_or_stored() {
    let engine = engine_at(EMBEDDINGS, |inputs| match inputs[0].contains("fail") {
        true => Script::error(400, &inputs[0]),
        false => embeddings("w", inputs),
    });
    let gateway = start(config("embedding", [&engine]).with("log_level = 'trace'"));
    for (text, status) in [
        ("zebra", 200),
        ("zebra fail", 400),
        (&"zebra ".repeat(300), 400),
    ] {
        assert_eq!(embed(&gateway, &[text.into()]).status, status);
    }
    let files = fs::read_dir(gateway.home.path()).unwrap();
    let stored = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
    for kept in stored.chain([gateway.process.log().into_bytes()]) {
        assert!(!String::from_utf8_lossy(&kept).contains("zebra"));
    }
}

#[test]
fn rerankers_give_the_same_scores_from_0_to_1_whatever_their_scale() {
    let (sglang, other) = (sglang_reranker("w"), sglang_reranker("other"));
    let tei = tei(
        "/rerank",
        |index, text| json!({"index": index, "score": sigmoid(logit("w", text))}),
    );
    let routes = |drained: &str| {
        let routes = [("sglang", &sglang), ("tei", &tei), ("other", &other)].map(|(name, it)| {
            let engine = if name == "tei" { name } else { "sglang" };
            let settings = format!("engine = '{engine}'\ndrain = {}", name == drained);
            route(name, it.url()).with(&settings)
        });
        Config::new([model("rerank", routes)])
    };
    let gateway = start(routes(""));
    await_verdict(&gateway, "other", "fail");

    let documents = texts(20);
    let mut expected = Vec::from_iter(0..20);
    expected.sort_by(|&a, &b| logit("w", &documents[b]).total_cmp(&logit("w", &documents[a])));
    let objects = Vec::from_iter(documents.iter().map(|it| json!({"text": it})));
    for (drained, path, sent) in [
        ("tei", RERANK, json!(objects)),
        ("sglang", "/v2/rerank", json!(documents)),
    ] {
        gateway.reload(routes(drained));
        let fields = json!({"query": "q", "documents": sent, "top_n": 5, "return_documents": true});
        let body = ask_for(&gateway, path, fields).ok();
        let results = body["results"].as_array().unwrap();
        assert_eq!(
            (results.len(), &body["usage"]["total_tokens"]),
            (5, &json!(60))
        );
        for (result, &index) in results.iter().zip(&expected) {
            assert_eq!(
                (&result["index"], &result["document"]),
                (&json!(index), &objects[index])
            );
            let score = result["relevance_score"].as_f64().unwrap();
            assert!((score - sigmoid(logit("w", &documents[index]))).abs() < 1e-9);
        }
    }
    assert!(client_batches(&other).is_empty());

    let long = json!({"query": "q", "documents": ["a", "b ".repeat(300)]});
    let error = ask_for(&gateway, RERANK, long).assert_error(400, "context_length_exceeded");
    assert_eq!(error["param"], "documents[1]");
}

#[test]
fn the_dashboards_show_the_kinds_and_the_evidence() {
    let (engine, odd, ranker) = (embedder("w"), embedder("odd"), sglang_reranker("w"));
    let routes = [route("a", engine.url()), route("other-pooling", odd.url())];
    let home = Home::new(Config::new([
        model("embedding", routes),
        model("rerank", [route("r", ranker.url())]).with("id = 'ranker'"),
    ]));
    let (key, admin) = (
        home.workspace(WORKSPACE, "1"),
        History::open(&home).admin_key(),
    );
    let gateway = home.serve(&[]);
    await_verdicts(&gateway);
    browse("retrieval.js", &gateway.client, json!({"key": key}));
    browse("retrieval.js", &gateway.admin, json!({"admin": admin}));
}

#[test]
fn a_workspace_with_zero_retention_has_no_text_sent_to_a_route_that_keeps_it() {
    let (private, hosted) = (embedder("w"), embedder("w"));
    let home = Home::new(Config::new([model(
        "embedding",
        [
            route("private", private.url()).with("overflow = true"),
            route("hosted", hosted.url()).with("retains_data = true"),
        ],
    )]));
    let (key, other) = (home.workspace("strict", "1"), home.workspace("other", "1"));
    home.keln(&["workspace", "set", "strict", "--zero-retention"])
        .ok();
    let gateway = home.serve(&[]).with_key(&key);
    await_verdicts(&gateway);

    embed_once_served(&gateway, &["zebra".into()]);
    embed_once_served(&gateway.client.with_key(&other), &["okapi".into()]);
    let has_seen = |text| hosted.page_requests().iter().any(|it| it.contains(text));
    assert_eq!((has_seen("zebra"), has_seen("okapi")), (false, true));
}
