//! Keys, errors, prefills and the list of models.

use super::*;

#[test]
fn every_api_takes_the_key_in_either_header() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let (key, foreign) = (&gateway.key, "sk-ant-api03-other");
    let body = request(json!({}));
    for client in [
        gateway.without_key().with_header("x-api-key", key),
        gateway.with_header("x-api-key", foreign),
        gateway
            .client
            .with_key(foreign)
            .with_header("x-api-key", key),
    ] {
        client.post("/v1/messages?beta=true", &body).ok();
        client.post("/v1/messages/count_tokens", &body).ok();
        client.chat(&body).ok();
        client
            .post("/v1/responses", &json!({"model": MODEL, "input": "Hi"}))
            .ok();
    }
    assert_eq!(gateway.charges().len(), 9);
    assert!(
        engine
            .requests()
            .iter()
            .all(|it| !it.headers.contains_key("x-api-key"))
    );
}

#[test]
fn errors_have_anthropics_types_and_say_when_a_retry_is_useless() {
    let engine = Engine::playing([Script::error(500, "Broken.")]);
    let gateway = Gateway::before([&engine]);
    gateway.home.keln(&["workspace", "create", "poor"]).ok();
    let key = gateway.home.keln(&["key", "create", "poor"]);
    let poor = gateway.client.with_key(key.ok().trim());
    let (body, sdk) = (
        request(json!({})),
        gateway.with_header("anthropic-version", "2023-06-01"),
    );
    for (reply, status, kind) in [
        (
            gateway.without_key().post(MESSAGES, &body),
            401,
            "authentication_error",
        ),
        (poor.post(MESSAGES, &body), 402, "billing_error"),
        (
            gateway.post(MESSAGES, &request(json!({"model": "none"}))),
            404,
            "not_found_error",
        ),
        (
            gateway.send("POST", MESSAGES, "{"),
            400,
            "invalid_request_error",
        ),
        (sdk.get("/v1/models/none"), 404, "not_found_error"),
        (sdk.get(MESSAGES), 405, "invalid_request_error"),
    ] {
        error_message(&reply, status, kind);
        assert_eq!(reply.header("x-should-retry"), Some("false"));
    }
    let reply = gateway.post(MESSAGES, &body);
    error_message(&reply, 503, "overloaded_error");
    assert_eq!(reply.header("x-should-retry"), None);
}

#[test]
fn a_stream_that_breaks_ends_in_an_error_event() {
    let engine = Engine::new(|request| match request.prefill() {
        "" => Script::stream().words("one two").close(),
        _ => Script::error(400, "No."),
    });
    let gateway = Gateway::before([&engine]);
    let stream = gateway.stream_from(MESSAGES, &request(json!({}))).finish();
    assert_eq!(stream.error()["type"], "api_error");
    assert!(stream.usage()["cost"].as_f64().unwrap() > 0.0);
    assert!(
        stream
            .chunks
            .iter()
            .all(|it| !it["type"].as_str().unwrap().ends_with("_stop"))
    );
}

#[test]
fn betas_fail_no_request_and_inert_fields_reach_no_engine() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let client = gateway.with_header("anthropic-beta", "unknown-2099-01-01,another");
    let more = json!({"metadata": {"user_id": "someone"}, "speed": "fast"});
    let reply = client.post(MESSAGES, &request(more));
    assert_eq!(outline(&reply.ok()), ["text Hello"]);
    assert_eq!(reply.header("x-keln-inert-params"), Some("metadata,speed"));
    assert!(!engine.request(0).contains("someone"));
}

#[test]
fn a_prefill_is_continued_and_a_cap_of_0_only_warms_the_cache() {
    let engine = Engine::telling("one two three");
    let gateway = Gateway::before([&engine]);
    let messages =
        json!([{"role": "user", "content": "Count."}, {"role": "assistant", "content": "one"}]);
    let continued = message(&gateway, json!({"messages": messages, "max_tokens": 1}));
    assert_eq!(outline(&continued), ["text  two"]);
    assert_eq!(continued["stop_reason"], "max_tokens");

    let warmed = message(&gateway, json!({"max_tokens": 0}));
    assert_eq!(
        (&warmed["content"], &warmed["stop_reason"]),
        (&json!([]), &json!("max_tokens"))
    );
    assert_eq!(last_sent(&engine)["max_tokens"], 1);
}

#[test]
fn the_list_of_models_has_the_fields_of_both_families() {
    let engine = Engine::telling("");
    let list = Gateway::before([&engine]).get("/v1/models?limit=1000").ok();
    assert_eq!(
        (&list["object"], &list["has_more"]),
        (&json!("list"), &json!(false))
    );
    let entry = &list["data"][0];
    assert_eq!([&entry["object"], &entry["type"]], ["model"; 2]);
    assert_eq!(
        [&entry["context_length"], &entry["max_input_tokens"]],
        [8192; 2]
    );
}
