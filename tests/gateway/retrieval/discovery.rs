//! `--upstream` finds out what kind of model an engine has.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

fn kind_of(gateway: &Gateway) -> Value {
    gateway.get("/v1/models").ok()["data"][0]["kind"].take()
}

#[test]
fn an_embedder_that_fails_at_first_is_not_taken_for_a_chat_model() {
    let has_failed = AtomicBool::new(false);
    let engine = engine_at(EMBEDDINGS, move |inputs| {
        match has_failed.swap(true, Ordering::SeqCst) {
            true => embeddings("w", inputs),
            false => Script::error(500, "out of memory"),
        }
    });
    assert_eq!(kind_of(&serve_upstream(&engine.url())), "embedding");

    answer_at(&engine, EMBEDDINGS, |_| Script::error(500, "out of memory"));
    let (home, url) = (Home::new(Config::new([])), engine.url());
    let refusal = home.keln(&["serve", "--upstream", &url]);
    assert!(refusal.failure().contains("cannot tell what kind of model"));
}

#[test]
fn a_chat_model_may_fail_on_the_other_paths() {
    let engine = Engine::telling("Hello");
    engine.set_page(EMBEDDINGS, Script::error(500, "no such handler"));
    let home = Home::new(Config::new([]));
    let key = home.workspace(WORKSPACE, "1");
    let gateway = home.serve(&["--upstream", &engine.url()]).with_key(&key);
    assert_eq!(kind_of(&gateway), "chat");
    let error = embed(&gateway, &texts(1)).assert_error(400, "invalid_request");
    let message = error["message"].as_str().unwrap();
    assert!(message.contains("/v1/chat/completions"));
}

#[test]
fn tei_is_known_by_its_own_page() {
    let engine = tei("/embed", |_, text| json!(vector("w", text)));
    let (gateway, inputs) = (serve_upstream(&engine.url()), texts(9));
    assert_embedded(&embed(&gateway, &inputs), "w", &inputs);
    assert_eq!(gateway.admin.get("/routes").ok()[0]["engine"], "tei");
}
