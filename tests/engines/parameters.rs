//! Each parameter takes effect as it does on the engine itself, or keln names it as missing.

use crate::session::*;
use crate::support::*;

run_on! {
    penalties_and_bias_change_the_text_as_on_the_engine: vllm sglang llamacpp ollama;
    the_narrowest_samplers_give_greedy_text: vllm sglang llamacpp ollama;
    a_seed_repeats_a_sample: vllm sglang llamacpp ollama;
    two_choices_are_both_charged: vllm sglang llamacpp ollama;
    logprobs_are_the_engines_own: vllm sglang llamacpp ollama;
    stop_ends_the_text: vllm sglang llamacpp ollama;
    json_output_follows_its_format: vllm sglang llamacpp ollama;
    an_image_is_refused: vllm sglang llamacpp ollama;
}

/// The reply to a request with this parameter, unless the engine lacks it and keln says so.
#[track_caller]
fn reply_if_supported(session: &Session, parameter: &str, request: &Value) -> Option<Value> {
    let reply = session.keln.chat(request);
    if session.engine.ignores.contains(&parameter) {
        assert_eq!(reply.header("x-keln-inert-params"), Some(parameter));
        return None;
    }
    if !session.engine.lacks.contains(&parameter) {
        return Some(reply.ok());
    }
    let error = reply.assert_error(400, "unsupported_parameter");
    assert_eq!(error["param"], parameter);
    None
}

fn penalties_and_bias_change_the_text_as_on_the_engine(session: &Session) {
    let plain = greedy(STORY, 8);
    let unchanged = session.ask_engine(&plain);
    for (parameter, value) in [
        ("frequency_penalty", json!(2)),
        ("presence_penalty", json!(2)),
        ("repetition_penalty", json!(2)),
        ("logit_bias", json!({"1000": 100})),
    ] {
        let request = with(plain.clone(), json!({parameter: value}));
        if let Some(reply) = reply_if_supported(session, parameter, &request) {
            let own = session.ask_engine(&request);
            assert_eq!(content(&reply), content(&own), "{parameter}");
            assert_ne!(content(&reply), content(&unchanged), "{parameter}");
        }
    }
}

fn the_narrowest_samplers_give_greedy_text(session: &Session) {
    let plain = greedy(STORY, 8);
    let own = session.ask_engine(&plain);
    for (parameter, value) in [
        ("top_p", json!(0.0001)),
        ("top_k", json!(1)),
        ("min_p", json!(0.999)),
    ] {
        let request = with(plain.clone(), json!({"temperature": 2, parameter: value}));
        if let Some(reply) = reply_if_supported(session, parameter, &request) {
            assert_eq!(content(&reply), content(&own), "{parameter}");
        }
    }
}

fn a_seed_repeats_a_sample(session: &Session) {
    let [first, again, other] = [7, 7, 8].map(|seed| {
        let request = with(greedy(STORY, 8), json!({"temperature": 1.5, "seed": seed}));
        reply_if_supported(session, "seed", &request).map(|it| content(&it).to_owned())
    });
    assert_eq!(first, again);
    assert!(first.is_none() || first != other);
}

fn two_choices_are_both_charged(session: &Session) {
    let request = with(greedy(STORY, 4), json!({"temperature": 0.1, "n": 2}));
    if let Some(reply) = reply_if_supported(session, "n", &request) {
        let choices = reply["choices"].as_array().unwrap();
        let texts: Vec<_> = choices.iter().map(|it| &it["message"]["content"]).collect();
        assert_eq!(texts, ["Once upon a time"; 2]);
        let own = Tokens::of(&session.ask_engine(&greedy(STORY, 1))["usage"]);
        let charged = Tokens::of(&session.charge(1));
        assert_eq!((charged.prompt, charged.output), (own.prompt, 8));
    }
}

fn logprobs_are_the_engines_own(session: &Session) {
    let request = with(
        greedy(STORY, 4),
        json!({"logprobs": true, "top_logprobs": 3}),
    );
    let replies = [
        session.keln.chat(&request).ok(),
        session.ask_engine(&request),
    ];
    let [relayed, own] = replies
        .each_ref()
        .map(|it| it["choices"][0]["logprobs"]["content"].as_array().unwrap());
    assert_eq!((relayed.len(), own.len()), (4, 4));
    for (relayed, own) in relayed.iter().zip(own) {
        assert_eq!(relayed["token"], own["token"]);
        assert_eq!(relayed["top_logprobs"].as_array().unwrap().len(), 3);
        let gap = relayed["logprob"].as_f64().unwrap() - own["logprob"].as_f64().unwrap();
        // A prompt that comes from the cache gives slightly different figures.
        assert!(gap.abs() < 0.05, "{relayed} {own}");
    }
}

fn stop_ends_the_text(session: &Session) {
    // vLLM refuses more than four stop strings, so keln matches the second list itself.
    for stop in [json!(["a time"]), json!(["q1", "q2", "q3", "q4", "a time"])] {
        let request = with(greedy(STORY, 8), json!({"stop": stop}));
        let stream = session.keln.stream(&request).finish();
        assert_eq!(stream.complete_content(), "Once upon ");
        assert_eq!(stream.finish_reason(), "stop");
    }
}

fn json_output_follows_its_format(session: &Session) {
    let schema = json!({
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Lima"]}},
        "required": ["city"],
        "additionalProperties": false,
    });
    let named = json!({"name": "place", "strict": true, "schema": schema});
    for (format, schema) in [
        (json!({"type": "json_schema", "json_schema": named}), schema),
        (json!({"type": "json_object"}), json!({"type": "object"})),
    ] {
        let question = greedy(r#"Name one city, in JSON such as {"city": "Rome"}."#, 48);
        let request = with(question, json!({"response_format": format}));
        let text = session.keln.chat(&request).content();
        let value = serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"));
        assert!(jsonschema::is_valid(&schema, &value), "{text}");
    }
}

fn an_image_is_refused(session: &Session) {
    let pixel = "data:image/gif;base64,R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs=";
    let mut request = greedy("", 1);
    request["messages"][0]["content"] = json!([{"type": "image_url", "image_url": {"url": pixel}}]);
    let reply = session.keln.chat(&request);
    reply.assert_error(400, "unsupported_parameter");
}

#[test]
fn verification_switches_off_ollamas_own_repetition_penalty() {
    let servers = [crate::server::llamacpp(), crate::server::ollama()];
    let [llama, ollama] = servers.each_ref().map(|it| &it.direct);
    let model = json!({"model": "penalized", "from": MODEL, "stream": false});
    let model = with(model, json!({"parameters": {"repeat_penalty": 1.5}}));
    ollama.post("/api/create", &model).ok();
    let route = |name, engine: &Client| {
        let route = Route::new(name, format!("http://{}/v1", engine.address));
        let route = route.without("engine").without("probe");
        route.with("unsupported = ['logprobs', 'tools']")
    };
    let routes = [
        route("a", llama),
        route("b", ollama).with("model = 'penalized'"),
    ];
    let settings =
        "context_length = 256\nreasoning = { efforts = ['none', 'high'], default = 'none' }";
    let home = Home::new(Config::new([Model::new(MODEL, routes).with(settings)]));
    let outcome = home.keln(&["verify", "--format", "json"]);
    let removal = ollama.encode("DELETE", "/api/delete", br#"{"model": "penalized"}"#);
    let mut connection = ollama.try_connect().unwrap();
    connection.try_send(removal).unwrap();
    assert_eq!(Events::new(connection).head().status, 200);

    let found = outcome.json()[1].take();
    assert_eq!(
        (&found["verdict"], &found["method"]),
        (&json!("pass"), &json!("greedy")),
        "{found}"
    );
    assert!(found["distance"].as_f64() <= Some(0.06), "{found}");
}
