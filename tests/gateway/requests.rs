//! The rules for a request's fields, from the client's socket to the engine's.

use crate::support::*;

const INERT: &str = "x-keln-inert-params";
const RESPONSES: &str = "/v1/responses";

fn chat(more: Value) -> Value {
    extended(ask("Hi"), more)
}

fn response(more: Value) -> Value {
    extended(json!({"model": MODEL, "input": "Hi"}), more)
}

fn extended(mut request: Value, more: Value) -> Value {
    let more = more.as_object().unwrap().clone();
    request.as_object_mut().unwrap().extend(more);
    request
}

#[test]
fn inert_fields_are_named_and_stay_in_the_gateway() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let client = gateway.with_header("x-title", "canary");
    let request = chat(json!({
        "user": "canary", "metadata": {"a": "canary"}, "provider": {"order": ["canary"]},
        "chat_template": "canary", "x\r\nset-cookie: a": "canary",
    }));
    let expected = Some("user,metadata,provider.order,chat_template,x__set-cookie__a");
    assert_eq!(client.chat(&request).header(INERT), expected);
    assert_eq!(client.stream(&request).reply().header(INERT), expected);
    for sent in [engine.request(0), engine.request(1)] {
        assert!(!sent.contains("canary") && !sent.headers.contains_key("x-title"));
    }
    assert_eq!(gateway.chat(&ask("Hi")).header(INERT), None);
}

#[test]
fn search_with_no_back_end_is_inert() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let tools = json!([{"type": "web_search"}]);
    let reply = gateway.post(RESPONSES, &response(json!({"tools": tools})));
    assert_eq!(reply.ok()["output"][0]["content"][0]["text"], "Hello");
    assert_eq!(reply.header(INERT), Some("web_search"));
    let reply = gateway.chat(&chat(json!({"plugins": [{"id": "web"}]})));
    assert_eq!((reply.status, reply.header(INERT)), (200, Some("plugins")));
    assert!(engine.requests().iter().all(|sent| !sent.contains("tools")));
}

#[test]
fn a_temperature_or_top_p_of_one_demands_nothing() {
    let engine = Engine::telling("Hello");
    let route = Route::new("a", engine.url()).with("unsupported = ['temperature', 'top_p']");
    let gateway = Gateway::start(Config::routes([route]));
    for field in ["temperature", "top_p"] {
        assert_eq!(gateway.chat(&chat(json!({field: 1}))).content(), "Hello");
        let reply = gateway.chat(&chat(json!({field: 0.5})));
        assert_eq!(
            reply.assert_error(400, "unsupported_parameter")["param"],
            field
        );
        assert!(engine.requests().iter().all(|sent| !sent.contains(field)));
    }
}

#[test]
fn a_parameter_goes_only_to_a_route_that_honours_it() {
    let (lacking, able) = (Engine::telling("lacking"), Engine::telling("able"));
    let gateway = Gateway::start(Config::routes([
        Route::new("a", lacking.url())
            .with("unsupported = ['seed', 'top_k', 'min_p', 'logit_bias']"),
        Route::new("b", able.url()).with("unsupported = ['min_p', 'logit_bias']"),
    ]));
    for more in [json!({"seed": 7}), json!({"top_k": 7})] {
        for _ in 0..6 {
            let reply = gateway.chat(&chat(more.clone()));
            assert_eq!(
                (reply.content().as_str(), reply.header(INERT)),
                ("able", None)
            );
        }
    }
    assert_eq!(able.request(0).json["seed"], 7);

    let reply = gateway.chat(&chat(json!({"logit_bias": {"1": 5}})));
    assert_eq!(
        reply.assert_error(400, "unsupported_parameter")["param"],
        "logit_bias"
    );
    gateway.chat(&chat(json!({"logit_bias": {}}))).ok();

    let reply = gateway.chat(&chat(json!({"min_p": 0.1})));
    assert_eq!((reply.status, reply.header(INERT)), (200, Some("min_p")));
    let mut sent = lacking.requests().into_iter().chain(able.requests());
    assert!(sent.all(|request| !request.contains("min_p")));
}

#[test]
fn zero_retention_skips_routes_that_keep_data() {
    let (keeping, private) = (Engine::telling("kept"), Engine::telling("private"));
    let keeper = Route::new("a", keeping.url()).with("retains_data = true");
    let gateway = Gateway::start(Config::new([
        Model::new(MODEL, [keeper.clone(), Route::new("b", private.url())]),
        Model::new("hosted", [keeper.with("name = 'c'")]),
    ]));
    for (provider, field) in [
        (json!({"zdr": true}), "provider.zdr"),
        (
            json!({"data_collection": "deny"}),
            "provider.data_collection",
        ),
    ] {
        for _ in 0..4 {
            gateway.chat(&chat(json!({"provider": provider}))).ok();
            gateway
                .post(RESPONSES, &response(json!({"provider": provider})))
                .ok();
        }
        let reply = gateway.chat(&chat(json!({"provider": provider, "model": "hosted"})));
        assert_eq!(
            reply.assert_error(400, "unsupported_parameter")["param"],
            field
        );
    }
    assert!(keeping.requests().is_empty());
}

#[test]
fn any_name_for_a_model_gets_its_canonical_id_back() {
    let engine = Engine::telling("Hello");
    let route = Route::new("a", engine.url()).with("model = 'Upstream/Name'");
    let model = Model::new("acme/qwen:8b", [route]).with("aliases = ['short']");
    let gateway = Gateway::start(Config::new([model]));
    for name in ["acme/qwen:8b", "ACME/Qwen:8B:nitro", "Short:floor"] {
        assert_eq!(
            gateway.chat(&chat(json!({"model": name}))).ok()["model"],
            "acme/qwen:8b"
        );
    }
    assert_eq!(engine.request(2).json["model"], "Upstream/Name");
    for (name, status, code) in [
        ("short:free", 400, "variant_not_supported"),
        ("short:online", 400, "variant_not_supported"),
        ("short:thinking", 404, "model_not_found"),
    ] {
        gateway
            .chat(&chat(json!({"model": name})))
            .assert_error(status, code);
    }
}

#[test]
fn models_are_listed_to_anyone() {
    let engine = Engine::telling("Hello");
    let route = Route::new("a", engine.url()).with("unsupported = ['seed']");
    let model = Model::new("qwen/qwen3-32b", [route]).with("aliases = ['short']");
    let mut gateway = Gateway::start(Config::new([model]));
    let reply = gateway.without_key().get("/v1/models");
    assert_eq!(reply.header("access-control-allow-origin"), Some("*"));
    let listed = reply.ok()["data"][0].take();
    let pricing =
        json!({"prompt": "0.000001", "completion": "0.000002", "input_cache_read": "0.0000001"});
    assert_eq!(listed["pricing"], pricing);
    assert_eq!(listed["context_length"], 8192);
    assert_eq!(listed["reasoning"]["mandatory"], false);
    let parameters = listed["supported_parameters"].as_array().unwrap();
    assert!(parameters.contains(&json!("tools")) && !parameters.contains(&json!("seed")));

    gateway.restart();
    for name in ["qwen/qwen3-32b", "Qwen%2FQwen3-32B", "short"] {
        assert_eq!(
            gateway
                .without_key()
                .get(&format!("/v1/models/{name}"))
                .ok(),
            listed
        );
    }
    gateway
        .get("/v1/models/qwen")
        .assert_error(404, "model_not_found");
}

#[test]
fn a_page_of_any_origin_can_call_the_api_and_read_its_errors() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let asked = "authorization,x-stainless-os";
    let browser = gateway.without_key();
    let browser = browser.with_header("access-control-request-headers", asked);
    for path in [CHAT, RESPONSES] {
        let preflight = browser.send("OPTIONS", path, "");
        assert_eq!(preflight.status, 204);
        let allowed = |what| preflight.header(&format!("access-control-allow-{what}"));
        assert_eq!(
            ["origin", "methods", "headers"].map(allowed),
            ["*", "GET, POST, OPTIONS", asked].map(Some)
        );
    }
    let streamed = gateway.stream(&ask("Hi")).reply();
    for reply in [streamed, browser.chat(&ask("Hi"))] {
        assert_eq!(reply.header("access-control-allow-origin"), Some("*"));
        assert_eq!(reply.header("access-control-expose-headers"), Some("*"));
    }
}

#[test]
fn a_refusal_has_its_status_and_costs_nothing_even_when_streamed() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let reply = gateway.stream(&chat(json!({"temperature": "hot"}))).reply();
    assert_eq!(
        reply.assert_error(400, "invalid_request")["param"],
        "temperature"
    );
    for (more, code) in [
        (json!({"store": true}), "store_not_supported"),
        (
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id_not_supported",
        ),
        (
            json!({"input": [{"type": "item_reference", "id": "i"}]}),
            "item_reference_not_supported",
        ),
    ] {
        gateway
            .stream_from(RESPONSES, &response(more))
            .reply()
            .assert_error(400, code);
    }
    gateway
        .post("/v1/completions", &ask("Hi"))
        .assert_error(404, "not_found");
    assert!(engine.requests().is_empty() && gateway.charges().is_empty());
}

#[test]
fn a_responses_stream_opens_before_the_first_token_and_counts_on_through_a_failover() {
    let gate = Gate::default();
    let first = Script::stream().wait(&gate).words("one two").close();
    let engine = Engine::new(move |request| match request.prefill() {
        "" => first.clone(),
        _ => Script::telling(request, "one two three"),
    });
    let gateway = Gateway::before([&engine, &engine]);
    let mut stream = gateway.stream_from(RESPONSES, &response(json!({})));
    assert_eq!(stream.next_chunk().unwrap()["type"], "response.created");
    assert_eq!(stream.next_chunk().unwrap()["type"], "response.in_progress");
    gate.open();

    let events = stream.finish().chunks;
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(n, event)| event["sequence_number"] == n)
    );
    let deltas: String = events
        .iter()
        .filter_map(|event| event["delta"].as_str())
        .collect();
    assert_eq!(deltas, "one two three");
    let response = &events.last().unwrap()["response"];
    assert_eq!(response["status"], "completed");
    assert_eq!(response["output"][0]["content"][0]["text"], deltas);
    assert_eq!(response["usage"]["output_tokens"], 3);
}
