//! Real MiniLM models on llama.cpp and Ollama, with the real SDKs.

use std::net::SocketAddr;
use std::process::Command;
use std::thread;

use super::*;
use crate::sdks::{python, run};

const EMBEDS: &[&str] = &["--embeddings"];

fn llama(model: &str, flags: &[&str]) -> Llama {
    Llama::start_vectorized(model, flags)
}

fn minilm(routes: impl IntoIterator<Item = Route>) -> Config {
    Config::new([model("embedding", routes).with("context_length = 512")])
}

fn sentences(count: usize) -> Vec<String> {
    let subjects = ["A cat", "Der Zug nach Köln", "This\n\"function\"", "東京"];
    let sentence = |it: usize| format!("{} is number {it}.", subjects[it % subjects.len()]);
    (0..count).map(sentence).collect()
}

struct Ollama {
    client: Client,
    _process: Process,
    _home: Home,
}

impl Ollama {
    /// Serves the embedding model as `MODEL`. It inherits nothing, and reports to nobody.
    fn start() -> Self {
        let (home, program) = (Home::empty(), tools::setup("ollama").join("ollama"));
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let weights = tools::model("embedder");
        home.write(
            "Modelfile",
            format!("FROM {}\nPARAMETER num_thread 1", weights.display()),
        );
        let command = |arguments: &[&str]| {
            let mut command = Command::new(&program);
            command.args(arguments).current_dir(home.path()).env_clear();
            command.env("HOME", home.path()).env("OLLAMA_NO_CLOUD", "1");
            command.env("OLLAMA_HOST", address.to_string());
            command
        };
        let (process, client) = (
            Process::spawn(&mut command(&["serve"])),
            Client::new(address),
        );
        eventually("Ollama to listen", || client.try_connect().is_ok());
        Outcome::of(&mut command(&["create", MODEL])).ok();
        Self {
            client,
            _process: process,
            _home: home,
        }
    }

    fn url(&self) -> String {
        format!("http://{}/v1", self.client.address)
    }
}

/// Puts OpenAI's vocabulary where tiktoken looks before it downloads. tiktoken checks its hash.
fn tiktoken_cache() -> Home {
    let (cache, vocabulary) = (Home::empty(), tiktoken_rs::cl100k_base().unwrap());
    let line = |id| {
        let token = BASE64_STANDARD.encode(vocabulary.decode_bytes(&[id]).unwrap());
        format!("{token} {id}\n")
    };
    let lines: String = (0..100_256).map(line).collect();
    cache.write("9b5ad71b2ce5302211f9c61530b329a4922fc6a4", lines);
    cache
}

#[test]
fn the_sdks_and_langchain_get_each_engines_own_vectors() {
    let (llama, ollama, cache) = (llama("embedder", EMBEDS), Ollama::start(), tiktoken_cache());
    let idle = serve_upstream(&ollama.url());
    eventually("Ollama to unload what only verification has used", || {
        ollama.client.get("/api/ps").ok()["models"] == json!([])
    });
    drop(idle);

    let (inputs, cache_path) = (sentences(8), cache.path().to_str().unwrap());
    let listed = json!(inputs).to_string();
    for (url, direct) in [(llama.url(), &llama.client), (ollama.url(), &ollama.client)] {
        let own = embed(direct, &inputs);
        let gateway = serve_upstream(&url);
        let model = gateway.get("/v1/models").ok()["data"][0].take();
        assert_eq!(
            json!([model["kind"], model["dimensions"], model["context_length"]]),
            json!(["embedding", 384, 512])
        );

        let id = model["id"].as_str().unwrap();
        let in_python = python(&gateway, "embeddings.py", &[id, &listed, cache_path]);
        tools::node_modules();
        let in_node = run(
            &gateway,
            "node".into(),
            "openai_embeddings.js",
            &[id, &listed],
        );
        for seen in [
            &in_python["default"],
            &in_python["float"],
            &in_python["langchain"],
            &in_node,
        ] {
            let seen: Vec<Vec<f32>> = serde_json::from_value(seen.clone()).unwrap();
            assert_alike(&seen, &vectors(&own));
        }
        assert_eq!(in_python["tokens"], own.ok()["usage"]["prompt_tokens"]);

        let long = json!({"model": id, "input": ["short", "word ".repeat(600), "short"]});
        let error = gateway
            .post(EMBEDDINGS, &long)
            .assert_error(400, "context_length_exceeded");
        assert_eq!(error["param"], "input[1]");
        assert_eq!(gateway.admin.get("/routes").ok()[0]["totals"]["errors"], 0);
    }

    // Only llama.cpp strips accents, so the two give other vectors for the same file.
    let gateway = start(minilm([route("a", llama.url()), route("b", ollama.url())]));
    assert!(await_verdict(&gateway, "b", "fail").contains("cosine"));
}

#[test]
fn only_routes_of_the_same_space_serve_and_one_may_die_in_mid_batch() {
    let mut engines = [
        (
            "cls",
            llama("embedder", &["--embeddings", "--pooling", "cls"]),
        ),
        ("f32", llama("embedder", EMBEDS)),
        ("twin", llama("embedder", EMBEDS)),
        ("q8", llama("embedder-Q8_0", EMBEDS)),
        ("q4", llama("embedder-Q4_0", EMBEDS)),
        ("zeros", llama("reranker", &["--reranking"])),
    ];
    let routes = engines.each_ref().map(|(name, it)| route(name, it.url()));
    let only = |names: &[&str]| {
        let named = ["cls", "f32", "twin", "q8", "q4", "zeros"]
            .iter()
            .zip(&routes);
        minilm(
            named
                .filter(|(name, _)| names.contains(name))
                .map(|(_, it)| it.clone()),
        )
    };
    let gateway = start(minilm(routes.clone()));
    for (name, reason) in [
        ("cls", "cosine 0."),
        ("q4", "cosine 0.9"),
        ("zeros", "zero vectors"),
    ] {
        assert!(await_verdict(&gateway, name, "fail").contains(reason));
    }
    let inputs = sentences(128);
    gateway.reload(only(&["cls", "q8", "q4", "zeros"]));
    assert_eq!(vectors(&embed(&gateway, &inputs[..64])).len(), 64);
    for name in ["cls", "q8", "q4", "zeros"] {
        assert_eq!(gateway.route(name)["totals"]["attempts"] != 0, name == "q8");
    }

    gateway.reload(only(&["f32", "twin"]));
    await_verdicts(&gateway);
    let [_, (_, survivor), (_, victim), ..] = &mut engines;
    let own = vectors(&embed(&survivor.client, &inputs));
    // Both are paused, so that the batch is sure to be under way when one dies.
    survivor.process.signal(Signal::STOP);
    victim.process.signal(Signal::STOP);
    let reply = thread::scope(|scope| {
        let client = &gateway.client;
        let reply = scope.spawn(|| embed(client, &inputs));
        eventually("a part on the victim", || {
            gateway.route("twin")["in_flight"] != 0
        });
        victim.process.kill();
        survivor.process.signal(Signal::CONT);
        reply.join().unwrap()
    });
    assert_alike(&vectors(&reply), &own);
}

#[test]
fn the_cohere_sdk_reranks_and_a_wrong_kind_is_found_out() {
    let reranker = llama("reranker", &["--reranking"]);
    let gateway = serve_upstream(&reranker.url());
    let documents = [
        "Bananas are yellow.",
        "Paris is the capital of France.",
        "Berlin is big.",
    ];
    let request =
        json!({"model": MODEL, "query": "What is the capital of France?", "documents": documents});
    let own = reranker.client.post(RERANK, &request).ok();
    let seen = python(&gateway, "cohere_rerank.py", &[&request.to_string()]);
    assert_eq!(seen["best_text"], documents[1]);
    for version in ["v1", "v2"] {
        let results = seen[version].as_array().unwrap();
        assert_eq!(results.len(), 2);
        for (result, own) in results.iter().zip(own["results"].as_array().unwrap()) {
            let expected = sigmoid(own["relevance_score"].as_f64().unwrap());
            assert_eq!(result[0], own["index"]);
            assert!((result[1].as_f64().unwrap() - expected).abs() < 1e-3);
        }
    }

    let long = json!({"model": MODEL, "query": "q", "documents": ["a", "word ".repeat(600)]});
    let error = (gateway.post(RERANK, &long)).assert_error(400, "context_length_exceeded");
    assert_eq!(error["param"], "documents[1]");

    let check = |model| Home::new(Config::new([model])).keln(&["check", "--live"]);
    let routes = || [route("a", reranker.url())];
    check(model("rerank", routes())).ok();
    for wrong in [model("embedding", routes()), Model::new(MODEL, routes())] {
        assert!(check(wrong).failure().contains(r#"set `kind = "rerank"`"#));
    }
}
