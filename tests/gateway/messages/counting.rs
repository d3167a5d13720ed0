//! `POST /v1/messages/count_tokens`.

use super::*;

const COUNT: &str = "/v1/messages/count_tokens";

fn count(client: &Client, request: &Value) -> u64 {
    client.post(COUNT, request).ok()["input_tokens"]
        .as_u64()
        .unwrap()
}

#[test]
fn a_count_is_what_llama_cpp_then_reports_with_or_without_a_tokenizer() {
    let llama = Llama::start("F16", &[]);
    let counted = Model::new(
        "counted",
        [llama.route("b").with(&format!("model = '{MODEL}'"))],
    );
    let gateway = Gateway::start(Config::new([
        Model::new(MODEL, [llama.route("a")]),
        counted.with(&format!("tokenizer = {:?}", tools::tokenizer())),
    ]));
    let body = request(json!({"system": "Be brief: 12345 ünï.", "max_tokens": 1}));
    let usage = &gateway.post(MESSAGES, &body).ok()["usage"];
    let figures = ["input_tokens", "cache_read_input_tokens"].map(|it| usage[it].as_u64().unwrap());
    for model in [MODEL, "counted"] {
        let body = json!({"model": model, "system": body["system"], "messages": body["messages"]});
        assert_eq!(count(&gateway, &body), figures[0] + figures[1], "{model}");
    }
    assert_eq!(gateway.charges().len(), 1);
}

#[test]
fn a_count_needs_no_money_and_obeys_the_limit_on_requests() {
    let engine = Engine::telling("");
    let home = Home::new(Config::routes([Route::new("a", engine.url())]));
    home.keln(&["workspace", "create", "poor", "--rpm", "1"])
        .ok();
    let key = home.keln(&["key", "create", "poor"]);
    let gateway = home.serve(&[]).with_key(key.ok().trim());

    // This engine has no endpoint that counts, so the figure is an estimate.
    let body = request(json!({"system": "word ".repeat(600)}));
    assert!((500..1500).contains(&count(&gateway, &body)));
    let refused = gateway.post(COUNT, &body);
    error_message(&refused, 429, "rate_limit_error");
    assert!(refused.header("retry-after").is_some());
    error_message(
        &gateway.without_key().post(COUNT, &body),
        401,
        "authentication_error",
    );
    assert!(engine.requests().is_empty() && home.charges("poor").is_empty());
}
