//! No engine cuts a prompt unseen, and what Ollama says of a model is believed.

use crate::server::CONTEXT_TOKENS;
use crate::session::*;
use crate::support::*;

run_on! {
    a_dense_prompt_that_is_too_long_is_refused: vllm sglang llamacpp ollama;
    a_reply_ends_where_the_context_does: ollama;
    the_context_and_abilities_of_an_unloaded_model_are_found: ollama;
    a_route_whose_model_is_missing_says_so: ollama;
}

/// Each digit is a token, so an estimate takes the prompt for a third of its size.
fn with_digits(count: u64) -> Value {
    let messages = json!([
        {"role": "user", "content": "7".repeat(count as usize)},
        {"role": "assistant", "content": "I will now write a long story about anything you like."},
        {"role": "user", "content": STORY},
    ]);
    json!({"model": MODEL, "messages": messages, "temperature": 0})
}

fn a_dense_prompt_that_is_too_long_is_refused(session: &Session) {
    let digits = 2 * CONTEXT_TOKENS;
    let reply = session.keln.chat(&with_digits(digits));
    let error = reply.assert_error(400, "context_length_exceeded");
    let message = error["message"].as_str().unwrap();
    let figures: Vec<u64> = message
        .split(' ')
        .filter_map(|it| it.parse().ok())
        .collect();
    assert_eq!(figures[0], CONTEXT_TOKENS);
    assert!(
        figures[1..].iter().all(|&prompt| prompt > digits),
        "{message}"
    );
}

fn a_reply_ends_where_the_context_does(session: &Session) {
    // This leaves room for a few tokens of the story.
    let digits = CONTEXT_TOKENS - 48;
    let reply = session.keln.chat(&with_digits(digits)).ok();
    let tokens = Tokens::of(&reply["usage"]);
    assert!(tokens.prompt > digits, "{reply}");
    assert!(tokens.prompt + tokens.output <= CONTEXT_TOKENS, "{reply}");
    assert_eq!(reply["choices"][0]["finish_reason"], "length", "{reply}");
}

fn the_context_and_abilities_of_an_unloaded_model_are_found(session: &Session) {
    let unload = json!({"model": MODEL, "keep_alive": 0});
    session.direct.post("/api/generate", &unload).ok();
    eventually("the model to be unloaded", || {
        session.direct.get("/api/ps").ok()["models"] == json!([])
    });
    let route = Route::new("a", session.relay.listen()).with("engine = 'ollama'");
    let mut gateway = Gateway::start(Config::routes([route]));
    gateway.process.wait_for_log("route ready");

    let reply = gateway.chat(&with_digits(CONTEXT_TOKENS + 8));

    reply.assert_error(400, "context_length_exceeded");
    let listed = || gateway.get("/v1/models").ok()["data"][0].take();
    eventually("the true context to be listed", || {
        listed()["context_length"] == CONTEXT_TOKENS
    });
    assert!(!listed().to_string().contains("image"));
}

fn a_route_whose_model_is_missing_says_so(session: &Session) {
    let route = Route::new("a", session.relay.listen()).with("model = 'absent'");
    let gateway = Gateway::start(Config::routes([route.without("engine")]));
    eventually("the route to name its problem", || {
        gateway.admin.get("/routes").text().contains("ollama pull")
    });
}
