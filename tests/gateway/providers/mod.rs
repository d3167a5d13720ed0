//! The presets of hosted providers, against scripted engines, and what a route adds to a request.

mod ollama;

use crate::support::*;

fn before(engine: &Engine, model_id: &str, settings: &str) -> Gateway {
    let route = Route::new("a", engine.url()).with(settings);
    let model = Model::new(model_id, [route]).with(&format!("aliases = ['{MODEL}']"));
    let home = Home::new(Config::new([model]));
    home.with_env("KEY", "sk-upstream").start()
}

fn ask_with(members: Value) -> Value {
    let mut request = ask("Hi");
    let members = members.as_object().unwrap().clone();
    request.as_object_mut().unwrap().extend(members);
    request
}

fn weather_tools() -> Value {
    json!([{"type": "function", "function": {"name": "weather"}}])
}

#[test]
fn zero_retention_never_reaches_a_hosted_preset() {
    for name in ["openai", "azure", "gemini"] {
        let engine = Engine::telling("Hello");
        let gateway = before(&engine, "m", &format!("engine = '{name}'"));
        let reply = gateway.chat(&ask_with(json!({"provider": {"zdr": true}})));
        let error = reply.assert_error(400, "unsupported_parameter");
        assert_eq!(error["param"], "provider.zdr");
        assert!(engine.requests().is_empty());
    }
}

#[test]
fn sampling_that_has_no_effect_while_the_model_thinks_is_named() {
    for (name, model, cap_field) in [
        ("openai", "gpt-5.5", "max_completion_tokens"),
        ("deepseek", "deepseek-v4-pro", "max_tokens"),
    ] {
        let engine = Engine::telling("Hello");
        let gateway = before(&engine, model, &format!("engine = '{name}'"));
        for (number, (effort, inert, sent)) in [
            ("high", Some("temperature"), Value::Null),
            ("none", None, json!(0.2)),
        ]
        .into_iter()
        .enumerate()
        {
            let members = json!({"temperature": 0.2, "max_tokens": 9, "reasoning_effort": effort});
            let reply = gateway.chat(&ask_with(members));
            assert_eq!(reply.header("x-keln-inert-params"), inert, "{name}");
            let asked = engine.request(number).json;
            assert_eq!(
                (&asked["temperature"], &asked[cap_field]),
                (&sent, &json!(9))
            );
        }
        assert_eq!(engine.request(0).json["reasoning_effort"], "high");
    }
}

#[test]
fn azure_is_sent_its_key_header_and_its_api_version() {
    let engine = Engine::telling("Hello");
    let target = "/openai/deployments/chat/chat/completions?api-version=2024-10-21";
    let url = format!(
        "http://{}{}",
        engine.address(),
        target.replace("/chat/completions", "")
    );
    let settings = format!("engine = 'azure'\napi_key_env = 'KEY'\nurl = '{url}'");

    assert_eq!(
        before(&engine, "m", &settings).chat(&ask("Hi")).content(),
        "Hello"
    );

    let request = engine.request(0);
    assert_eq!(request.target, target);
    assert_eq!(request.headers["api-key"], "sk-upstream");
    assert!(!request.headers.contains_key("authorization"));
}

#[test]
fn gemini_gets_its_thought_signature_back_and_the_client_never_sees_it() {
    let function = json!({"name": "weather", "arguments": "{}"});
    let signed = json!({"google": {"thought_signature": "c2lnbmVk+/=="}});
    let call =
        json!({"id": "g", "type": "function", "function": function, "extra_content": signed});
    let calling = Script::stream().delta(json!({"tool_calls": [call]}));
    let engine = Engine::playing([calling.end("stop"), Script::answer("Rain.")]);
    let gateway = before(&engine, "m", "engine = 'gemini'");
    let mut request = ask_with(json!({"tools": weather_tools()}));

    let first = gateway.chat(&request);
    assert!(!first.text().contains("c2lnbmVk"));
    let own = first.ok()["choices"][0]["message"].take();
    let foreign = json!({"role": "assistant", "tool_calls": [{"id": "x", "function": function}]});
    for turn in [own, foreign] {
        let id = turn["tool_calls"][0]["id"].clone();
        let result = json!({"role": "tool", "tool_call_id": id, "content": "Wet."});
        request["messages"]
            .as_array_mut()
            .unwrap()
            .extend([turn, result]);
    }
    assert_eq!(gateway.chat(&request).content(), "Rain.");

    let messages = &engine.request(1).json["messages"];
    let signature = |turn: usize| &messages[turn]["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
    assert_eq!(
        [1, 3].map(signature),
        ["c2lnbmVk+/==", "skip_thought_signature_validator"]
    );
}

#[test]
fn a_route_is_sent_a_cap_within_its_own_limits() {
    for (settings, asked, sent) in [
        ("max_output_tokens = 100", json!(4000), Some(100)),
        ("max_output_tokens = 100", json!(50), Some(50)),
        ("max_output_tokens = 100", Value::Null, Some(100)),
        ("engine = 'together'", Value::Null, Some(8191)),
        ("engine = 'groq'", Value::Null, None),
    ] {
        let engine = Engine::telling("Hello");
        let reply = before(&engine, "m", settings).chat(&ask_with(json!({"max_tokens": asked})));
        assert_eq!(reply.content(), "Hello");
        assert_eq!(engine.request(0).max_tokens(), sent, "{settings}");
    }
}

#[test]
fn extra_body_joins_the_presets_fields_and_yields_to_the_clients() {
    let engine = Engine::telling("Hello");
    let settings = "engine = 'openrouter'\npass_through = ['user', 'chat_template_kwargs']
        [extra_body]
        provider = { sort = 'price' }
        temperature = 0.6
        top_p = 0.9
        user = 'gateway'
        chat_template_kwargs = { tone = 'dry', style = 'short' }";
    let members =
        json!({"temperature": 0, "user": "ann", "chat_template_kwargs": {"tone": "warm"}});

    before(&engine, "m", settings).chat(&ask_with(members)).ok();

    let request = engine.request(0);
    let expected = json!({
        "provider": {"require_parameters": true, "sort": "price"},
        "temperature": 0.0, "top_p": 0.9, "user": "ann",
        "chat_template_kwargs": {"tone": "warm", "style": "short"},
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(request.json[name], *value, "{name}");
    }
    assert!(
        ["gateway", "0.6", "dry"]
            .iter()
            .all(|it| !request.contains(it))
    );
}

#[test]
fn a_request_that_openrouter_has_no_provider_for_is_refused_and_the_route_stays() {
    let engine = Engine::new(|request| match request.json.get("seed") {
        Some(_) => Script::error(
            404,
            "No endpoints found that can handle the requested parameters.",
        ),
        None => Script::answer("Hello"),
    });
    let gateway = before(&engine, "m", "engine = 'openrouter'");

    let refused = gateway.chat(&ask_with(json!({"seed": 7})));

    refused.assert_error(400, "invalid_request");
    assert!(!refused.text().contains("endpoints"));
    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
}

#[test]
fn probes_do_without_the_fields_that_a_provider_refuses() {
    let engine = Engine::new(|request| {
        let mut fields = ["max_tokens", "temperature"].into_iter();
        match fields.find(|name| request.json.get(name).is_some()) {
            Some(name) => Script::error(400, &format!("Unsupported parameter: '{name}'.")),
            None => Script::answer("Hello"),
        }
    });
    let route = Route::new("a", engine.url()).with("engine = 'generic'\nprobe = true");
    let home = Home::new(Config::routes([route]));
    home.keln(&["check", "--live"]).ok();
    let mut gateway = home.start();

    let ready = gateway.process.wait_for_log("route ready");

    assert!(ready.contains("top_p") && !ready.contains("temperature"));
    let capped = gateway.chat(&ask_with(json!({"max_tokens": 9, "temperature": 1})));
    assert_eq!(capped.content(), "Hello");
}

#[test]
fn a_field_goes_only_to_a_route_that_passes_it_through() {
    let engines = [(); 3].map(|()| Engine::telling("Hello"));
    let lists = ["['priority']", "['lora_path']", "[]"];
    let routes = ["a", "b", "c"].into_iter().zip(&engines).zip(lists);
    let routes = routes.map(|((name, engine), list)| {
        Route::new(name, engine.url()).with(&format!("pass_through = {list}"))
    });
    let gateway = Gateway::start(Config::routes(routes));

    for _ in 0..6 {
        let reply = gateway.chat(&ask_with(json!({"priority": -1, "vllm_xargs": {}})));
        assert_eq!(reply.header("x-keln-inert-params"), Some("vllm_xargs"));
    }
    let both = gateway.chat(&ask_with(json!({"priority": 1, "lora_path": "x"})));
    both.assert_error(400, "unsupported_parameter");

    assert!(engines[1].requests().is_empty() && engines[2].requests().is_empty());
    assert_eq!(engines[0].request(0).json["priority"], -1);
    assert!(!engines[0].request(0).contains("vllm_xargs"));
}

#[test]
fn engine_controls_reach_an_engine_that_has_them_and_are_inert_elsewhere() {
    let members = json!({
        "ignore_eos": true, "skip_special_tokens": false, "min_tokens": 3, "stop_token_ids": [7],
        "chat_template_kwargs": {"chat_template": "{{ 1 }}", "tone": "dry"},
    });
    let engine = Engine::telling("Hello");
    let inert = |settings| {
        let reply = before(&engine, "m", settings).chat(&ask_with(members.clone()));
        reply.header("x-keln-inert-params").unwrap().to_owned()
    };

    assert_eq!(inert(""), "chat_template_kwargs.chat_template");
    assert_eq!(
        inert("engine = 'generic'"),
        "chat_template_kwargs.chat_template,ignore_eos,skip_special_tokens,min_tokens,\
         stop_token_ids,chat_template_kwargs.tone"
    );

    let mut expected = members.clone();
    expected["chat_template_kwargs"] = json!({"tone": "dry"});
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(engine.request(0).json[name], *value);
        assert_eq!(engine.request(1).json[name], Value::Null);
    }
}

#[test]
fn a_constraint_that_no_route_can_enforce_is_refused_by_name() {
    let engine = Engine::telling("Hello");
    let gateway = before(&engine, "m", "engine = 'deepseek'");
    for (param, members) in [
        ("guided_choice", json!({"guided_choice": ["a", "b"]})),
        ("guided_json", json!({"guided_json": {"type": "object"}})),
        ("grammar", json!({"grammar": "root ::= \"a\""})),
        (
            "structured_outputs.regex",
            json!({"structured_outputs": {"regex": "a+"}}),
        ),
        (
            "structured_outputs.structural_tag",
            json!({"structured_outputs": {"structural_tag": "{}"}}),
        ),
        ("bad_words", json!({"bad_words": ["a"]})),
    ] {
        let reply = gateway.chat(&ask_with(members));
        assert_eq!(reply.header("x-keln-inert-params"), None);
        let error = reply.assert_error(400, "unsupported_parameter");
        assert_eq!(error["param"], param);
    }
    let two = gateway.chat(&ask_with(json!({"regex": "a", "grammar": "b"})));
    two.assert_error(400, "invalid_request");
    assert!(engine.requests().is_empty());
}

#[test]
fn an_answer_under_a_grammar_starts_over_or_fails_and_is_never_continued() {
    let dying = Script::answer("one two three").after(2, Script::close);
    let engine = Engine::playing([dying.clone(), Script::answer("one two three"), dying]);
    let gateway = before(&engine, "m", "");
    let request = ask_with(json!({"guided_regex": "one two three"}));

    assert_eq!(gateway.chat(&request).content(), "one two three");
    let stream = gateway.stream(&request).finish();

    assert_eq!(stream.error()["code"], "stream_interrupted");
    assert!(engine.requests().iter().all(|it| it.prefill().is_empty()));
}

#[test]
fn an_sglang_adapter_is_asked_for_through_its_base_model() {
    let engine = Engine::telling("Hello");
    let models = json!({"data": [
        {"id": "base", "owned_by": "sglang", "max_model_len": 8192},
        {"id": "poet", "owned_by": "sglang", "parent": "base"},
    ]});
    engine.set_page("/v1/models", Script::json(200, models));
    for (number, name) in ["poet", "base:poet"].into_iter().enumerate() {
        let mut gateway = before(
            &engine,
            "m",
            &format!("engine = 'sglang'\nmodel = '{name}'"),
        );
        gateway.process.wait_for_log("route ready");
        gateway.chat(&ask("Hi")).ok();
        assert_eq!(engine.request(number).json["model"], "base:poet");
        let check = gateway.home.keln(&["check", "--live"]);
        assert!(!check.ok().contains("does not list"));
    }
}

#[test]
fn an_sglang_that_truncates_is_not_sent_what_it_would_cut() {
    let engine = Engine::telling("Hello");
    let flags = json!({"allow_auto_truncate": true});
    engine.set_page("/server_info", Script::json(200, flags));
    engine.set_page(
        "/tokenize",
        Script::json(200, json!({"tokens": vec![1; 9000]})),
    );
    let mut gateway = before(&engine, "m", "engine = 'sglang'");
    gateway.process.wait_for_log("route ready");

    let reply = gateway.chat(&ask(&"1".repeat(9000)));

    reply.assert_error(400, "context_length_exceeded");
    assert!(engine.requests().is_empty());
}

#[test]
fn a_refusal_gives_the_client_its_field_and_the_log_its_status_and_class() {
    let engine = Engine::new(|request| match request.max_tokens() {
        Some(_) => Script::error(400, "`max_tokens` must be at most 16 on gpu-7"),
        None => Script::error(500, "CUDA out of memory on gpu-7"),
    });
    let mut gateway = before(&engine, "m", "");

    let chat = gateway.chat(&ask_with(json!({"max_tokens": 99})));
    let body = json!({"model": MODEL, "input": "Hi", "max_output_tokens": 99});
    let responses = gateway.post("/v1/responses", &body);
    gateway.chat(&ask("Hi")).assert_error(503, "no_capacity");

    for (reply, param) in [(chat, "max_tokens"), (responses, "max_output_tokens")] {
        assert_eq!(reply.assert_error(400, "invalid_request")["param"], param);
        assert!(!reply.text().contains("gpu-7"));
    }
    gateway
        .process
        .wait_for_log(r#"status=400 class="max_tokens""#);
    gateway
        .process
        .wait_for_log(r#"status=500 class="out_of_memory""#);
    assert!(!gateway.process.log().contains("gpu-7"));
}
