//! A route's abilities are found by probes, on scripted engines and on real llama.cpp.

use crate::support::*;

fn probed(route: Route) -> Route {
    route.with("probe = true")
}

/// Serves, and waits until every route has been probed.
fn serve(routes: impl IntoIterator<Item = Route>) -> Gateway {
    let gateway = Gateway::start(Config::routes(routes));
    eventually("the probes to end", || {
        let routes = gateway.admin.get("/routes").ok();
        routes
            .as_array()
            .unwrap()
            .iter()
            .all(|route| route["probed"] == true)
    });
    gateway
}

/// What `keln check --live` says of the first route.
fn checkup(model: Model) -> Value {
    let home = Home::new(Config::new([model]));
    home.keln(&["check", "--live", "--format", "json"]).json()[0].take()
}

fn lists(gateway: &Gateway, parameter: &str) -> bool {
    let models = gateway.get("/v1/models").ok();
    let parameters = models["data"][0]["supported_parameters"]
        .as_array()
        .unwrap();
    parameters.contains(&parameter.into())
}

fn greedy(prompt: &str, max_tokens: u32) -> Value {
    let mut request = ask(prompt);
    request["temperature"] = 0.into();
    request["max_tokens"] = max_tokens.into();
    request
}

fn weather_question() -> Value {
    let city =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let function = json!({"name": "get_weather", "parameters": city, "strict": true});
    let mut request = greedy("What is the weather in Paris?", 64);
    request["tools"] = json!([{"type": "function", "function": function}]);
    request
}

fn llama_with_tools() -> Llama {
    let template = tools::repository().join("tests/gateway/tools.jinja");
    Llama::start_vectorized("F16", &["--chat-template-file", template.to_str().unwrap()])
}

#[test]
fn tools_go_only_to_the_route_that_showed_them() {
    let deaf = Engine::playing([Script::answer("Sunny, I think.")]);
    let able = Engine::new(|request| match request.json.get("tools") {
        Some(_) => Script::stream()
            .call(0, "get_weather", r#"{"city":"Paris"}"#)
            .end("tool_calls"),
        None => Script::answer("Hello there."),
    });
    let routes = [("deaf", &deaf), ("able", &able)];
    let gateway = serve(routes.map(|(name, engine)| probed(Route::new(name, engine.url()))));
    assert!(lists(&gateway, "tools") && gateway.charges().is_empty());
    for _ in 0..8 {
        let reply = gateway.chat(&weather_question()).ok();
        assert_eq!(reply["choices"][0]["finish_reason"], "tool_calls");
    }
}

#[test]
fn a_template_that_refuses_a_late_system_message_is_not_sent_one() {
    let engine = Engine::new(|request| {
        let later = &request.json["messages"].as_array().unwrap()[1..];
        if later.iter().any(|message| message["role"] == "system") {
            return Script::error(400, "System message must be at the beginning.");
        }
        Script::answer("ok")
    });
    let gateway = serve([probed(Route::new("a", engine.url()))]);
    let mut request = ask("Hi");
    let reminder = json!({"role": "developer", "content": "Be brief."});
    request["messages"].as_array_mut().unwrap().push(reminder);
    assert_eq!(gateway.chat(&request).content(), "ok");
}

#[test]
fn llama_cpp_on_the_models_own_template_has_all_but_tools() {
    let llama = Llama::start_vectorized("F16", &[]);
    let route = probed(llama.route("a")).without("engine");
    let checkup = checkup(Model::new(MODEL, [route]));
    let expected = json!({
        "tools": "no", "tool_choice": "no", "json_object": "yes", "json_schema": "yes",
        "logprobs": "yes", "n": "yes", "logit_bias": "yes", "images": "no", "late_system": "yes",
        "continuation": "yes", "cached_tokens": "yes", "seed": "yes",
    });
    assert_eq!(
        (&checkup["engine"], &checkup["probes"]),
        (&json!("llamacpp"), &expected)
    );
    assert!(
        checkup["advice"]
            .to_string()
            .contains("--chat-template-file")
    );
}

#[test]
fn llama_cpp_with_a_fuller_template_calls_tools_and_continues_a_trace() {
    let llama = llama_with_tools();
    let model =
        Model::new(MODEL, [probed(llama.route("a"))]).with("reasoning = { family = 'qwen3' }");
    let probes = checkup(model)["probes"].take();
    for probe in ["tools", "continuation", "trace_continuation"] {
        assert_eq!(probes[probe], "yes", "{probes}");
    }
    // This template makes the model call unasked, which can hide that a call is enforced.
    assert_ne!(probes["tool_choice"], "no", "{probes}");

    let gateway = Gateway::start(Config::routes([llama.route("a")]));
    let mut request = weather_question();
    request["stream"] = true.into();
    request["tool_choice"] = json!({"type": "function", "function": {"name": "get_weather"}});
    let stream = gateway.stream(&request).finish();
    assert_eq!(stream.finish_reason(), "tool_calls");
    let [call] = &stream.calls()[..] else {
        panic!("{stream:?}");
    };
    let arguments: Value =
        serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap();
    assert_eq!(arguments, json!({"city": "Paris"}));
}

#[test]
fn llama_cpp_honours_through_keln_what_is_listed() {
    let llama = Llama::start_vectorized("F16", &[]);
    let gateway = serve([probed(llama.route("a"))]);
    assert!(!lists(&gateway, "tools"));
    let error = gateway
        .chat(&weather_question())
        .assert_error(400, "unsupported_parameter");
    assert_eq!(error["param"], "tools");

    let recital = "Repeat exactly: one two three four five six seven eight nine ten";
    let mut prefilled = greedy(recital, 8);
    let prefill = json!({"role": "assistant", "content": "one two three"});
    prefilled["messages"].as_array_mut().unwrap().push(prefill);
    // The engine matches up to four stop strings, and the gateway any number.
    for stop in [json!("ix sev"), json!(["ix sev", "#1", "#2", "#3", "#4"])] {
        prefilled["stop"] = stop;
        assert_eq!(gateway.chat(&prefilled).content(), " four five s");
    }

    let mut structured = greedy("Name one city.", 32);
    let schema = json!({"name": "city", "schema": {"enum": [{"city": "Oslo"}]}});
    structured["response_format"] = json!({"type": "json_schema", "json_schema": schema});
    let city: Value = serde_json::from_str(&gateway.chat(&structured).content()).unwrap();
    assert_eq!(city, json!({"city": "Oslo"}));

    let mut scored = greedy("Name one city.", 3);
    scored["logprobs"] = true.into();
    scored["top_logprobs"] = 2.into();
    let choice = gateway.chat(&scored).ok()["choices"][0].take();
    let entries = choice["logprobs"]["content"].as_array().unwrap();
    let spelt = String::from_iter(entries.iter().map(|entry| entry["token"].as_str().unwrap()));
    assert_eq!(
        (entries.len(), &choice["message"]["content"]),
        (3, &spelt.into())
    );
    for entry in entries {
        assert_eq!(
            (
                entry.get("id"),
                entry["top_logprobs"].as_array().unwrap().len()
            ),
            (None, 2)
        );
    }

    let mut twice = greedy("Name one city.", 3);
    twice["n"] = 2.into();
    let reply = gateway.chat(&twice).ok();
    assert_eq!(reply["choices"].as_array().unwrap().len(), 2);
    assert_eq!(reply["usage"]["completion_tokens"], 6);
}
