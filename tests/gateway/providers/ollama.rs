//! What depends on Ollama's own API, and what holds while that is late or hidden.

use super::*;

/// An Ollama behind a proxy that lets only `/v1` through.
fn ollama(model: &str) -> Engine {
    let engine = Engine::telling("Hello");
    let models = json!({"data": [{"id": model, "owned_by": "library"}]});
    engine.set_page("/v1/models", Script::json(200, models));
    engine
}

fn ask_privately() -> Value {
    ask_with(json!({"provider": {"zdr": true}}))
}

#[test]
fn a_model_retains_data_until_ollama_has_said_that_it_is_local() {
    let in_cloud = Script::json(200, json!({"remote_host": "https://ollama.com:443"}));
    let [failing, hidden] = [500, 403].map(Script::status);
    let (outage, refusal) = ((503, "no_capacity"), (400, "unsupported_parameter"));
    for (page, (status, code)) in [
        (failing, outage),
        (hidden, refusal),
        (Script::text("<html>"), refusal),
        (in_cloud, refusal),
    ] {
        let engine = ollama(MODEL);
        engine.set_page("/api/show", page);
        let named = Route::new("a", engine.url()).with("engine = 'ollama'");
        let unnamed = Route::new("b", engine.url()).without("engine");
        let gateway = Gateway::start(Config::routes([named, unnamed]));

        let reply = gateway.chat(&ask_privately());

        reply.assert_error(status, code);
        assert!(engine.requests().is_empty());
    }
}

#[test]
fn a_model_is_private_on_the_word_of_ollama_or_of_the_operator() {
    for (page, settings) in [
        (Script::json(200, json!({})), "engine = 'ollama'"),
        (
            Script::status(403),
            "engine = 'ollama'\nretains_data = false",
        ),
    ] {
        let engine = ollama("m");
        engine.set_page("/api/show", page);
        let gateway = before(&engine, "m", settings);
        eventually("the request to be served", || {
            gateway.chat(&ask_privately()).text().contains("Hello")
        });
    }
}

#[test]
fn an_ollama_that_cannot_count_is_sent_only_what_surely_fits() {
    for (settings, context_length) in [("", 4096), ("context_length = 6000", 6000)] {
        let engine = ollama("m");
        let mut gateway = before(&engine, "m", &format!("engine = 'ollama'\n{settings}"));
        gateway.process.wait_for_log("route ready");

        // Each digit is a token.
        let too_long = gateway.chat(&ask(&"1".repeat(context_length)));
        let fitting = gateway.chat(&ask(&"1".repeat(context_length - 500)));

        too_long.assert_error(400, "context_length_exceeded");
        assert_eq!(fitting.content(), "Hello");
        assert_eq!(engine.requests().len(), 1);
        assert!(engine.request(0).max_tokens().unwrap() <= 500);
    }
}

#[test]
fn a_model_that_has_been_removed_is_not_blamed_on_the_prompt() {
    let engine = ollama("m");
    let removed = Script::json(404, json!({"error": "model 'm' not found"}));
    engine.set_page("/api/chat", removed);
    let mut gateway = before(&engine, "m", "engine = 'ollama'");
    gateway.process.wait_for_log("route ready");

    let reply = gateway.chat(&ask(&"1".repeat(5000)));

    reply.assert_error(503, "no_capacity");
}

#[test]
fn the_tag_latest_may_be_left_out() {
    let engine = ollama("smol:latest");
    let home = Home::empty();
    let ports = ["--listen", "127.0.0.1:0", "--admin-listen", "0"];
    let mut gateway = home.serve(&[&ports[..], &["--upstream", &engine.url()]].concat());
    let key_end = gateway.process.wait_for_log("\nsk-keln-");
    let gateway = gateway.with_key(&format!("sk-keln-{key_end}"));

    for name in ["smol", "smol:latest"] {
        let reply = gateway.chat(&ask_with(json!({"model": name})));
        assert_eq!(reply.ok()["model"], "smol:latest");
    }
    let other = gateway.chat(&ask_with(json!({"model": "smol:1b"})));
    other.assert_error(404, "model_not_found");
}
