//! What each dialect is sent, from requests as clients write them.

use serde_json::{Value, json};

use super::*;
use crate::api::{self, Api};
use crate::engine::{Engine, Resume};

fn request(fields: Value) -> Request {
    let mut body = json!({"model": "m", "messages": [user("Hi")]});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    api::decode(Api::Chat, body.to_string().into()).unwrap().0
}

fn written(target: &Target, upstream: &UpstreamRequest<'_>) -> Value {
    serde_json::from_slice(&write_request(target, upstream).to_vec()).unwrap()
}

pub(super) fn sent_to(target: &Target, fields: Value) -> Value {
    written(target, &UpstreamRequest::new(&request(fields)))
}

pub(super) fn sent(engine: Engine, fields: Value) -> Value {
    sent_to(&Target::new("m", engine.dialect()), fields)
}

pub(super) fn resumed(engine: Engine, model: &str, fields: Value, so_far: [&str; 2]) -> Value {
    let (request, [reasoning, content]) = (request(fields), so_far.map(Text::encode));
    let mut upstream = UpstreamRequest::new(&request);
    upstream.resume = Some(Resume {
        reasoning: reasoning.escaped(),
        content: content.escaped(),
    });
    written(&Target::new(model, engine.dialect()), &upstream)
}

/// The fields beyond those that every request to the route has.
pub(super) fn extras(mut body: Value) -> Value {
    let common = [
        "model",
        "messages",
        "stream",
        "stream_options",
        "timings_per_token",
        "context_length_exceeded_behavior",
        "provider",
    ];
    body.as_object_mut()
        .unwrap()
        .retain(|name, _| !common.contains(&name.as_str()));
    body
}

pub(super) fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub(super) fn tools() -> Value {
    json!(["f", "g"].map(|name| json!({"type": "function", "function": {"name": name}})))
}

pub(super) fn tool_loop(reasoning: Option<&str>, result: Value) -> Value {
    let call = json!({"id": "call_0123456789ab", "function": {"name": "f", "arguments": ""}});
    json!({"messages": [
        user("Hi"),
        {"role": "assistant", "content": null, "reasoning": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0123456789ab", "content": result},
    ]})
}

#[test]
fn only_known_fields_that_do_something_are_sent() {
    let fields =
        json!({"n_predict": 9, "chat_template": "x", "user": "u", "frequency_penalty": 0, "n": 1});
    let expected = json!({
        "model": "m", "messages": [user("Hi")], "stream": true,
        "stream_options": {"include_usage": true, "continuous_usage_stats": true},
    });
    assert_eq!(sent(Engine::Vllm, fields.clone()), expected);
    for engine in Engine::ALL {
        assert_eq!(extras(sent(engine, fields.clone())), json!({}), "{engine}");
    }
}

#[test]
fn a_preset_adds_its_own_fields() {
    let overflow = &sent(Engine::Together, json!({}))["context_length_exceeded_behavior"];
    assert_eq!(overflow, "truncate");
    let provider = &sent(Engine::OpenRouter, json!({"provider": {"sort": "price"}}))["provider"];
    assert_eq!(*provider, json!({"require_parameters": true}));
}

#[test]
fn running_usage_is_asked_for_only_where_the_engine_has_it() {
    for engine in Engine::ALL {
        let body = sent(engine, json!({}));
        let asked = [
            &body["stream_options"]["continuous_usage_stats"],
            &body["timings_per_token"],
        ];
        let expected = [
            matches!(engine, Engine::Vllm | Engine::Sglang),
            engine == Engine::LlamaCpp,
        ];
        assert_eq!(asked.map(|it| it == true), expected, "{engine}");
    }
}

#[test]
fn each_parameter_goes_under_the_one_name_that_the_route_reads() {
    let fields = json!({"max_completion_tokens": 3, "seed": -1, "repetition_penalty": 1.5, "logprobs": true});
    let expected = json!({
        "max_tokens": 3, "seed": 4_294_967_294_u32, "repeat_penalty": 1.5, "logprobs": true, "top_logprobs": 1,
    });
    assert_eq!(extras(sent(Engine::LlamaCpp, fields)), expected);

    let fields = json!({"max_tokens": 3, "seed": 5});
    assert_eq!(
        extras(sent(Engine::Mistral, fields.clone())),
        json!({"max_tokens": 3, "random_seed": 5})
    );
    assert_eq!(
        extras(sent(Engine::Groq, fields)),
        json!({"max_completion_tokens": 3, "seed": 5})
    );
    let fields = json!({"logprobs": true, "top_logprobs": 4});
    assert_eq!(
        extras(sent(Engine::Together, fields)),
        json!({"logprobs": 4})
    );

    let alike = json!({
        "temperature": 0.5, "top_p": 0.9, "top_k": 4, "min_p": 0.1, "frequency_penalty": -0.5,
        "presence_penalty": 0.5, "logit_bias": {"7": 5}, "n": 2, "response_format": {"type": "json_object"},
    });
    assert_eq!(extras(sent(Engine::Vllm, alike.clone())), alike);
}

#[test]
fn a_route_without_temperature_is_never_sent_one() {
    let mut target = Target::new("m", Engine::Generic.dialect());
    target.dialect.abilities -= Abilities::TEMPERATURE;
    let body = sent_to(&target, json!({"temperature": 0}));
    assert_eq!(extras(body), json!({}));
}

#[test]
fn the_cache_salt_goes_only_where_it_is_read() {
    let request = request(json!({"prompt_cache_key": "mine"}));
    let upstream = UpstreamRequest {
        cache_salt: Some("ab"),
        ..UpstreamRequest::new(&request)
    };
    let salted = |engine: Engine| extras(written(&Target::new("m", engine.dialect()), &upstream));
    assert_eq!(salted(Engine::Sglang), json!({"cache_salt": "ab"}));
    assert_eq!(
        salted(Engine::Fireworks),
        json!({"prompt_cache_isolation_key": "ab"})
    );
    assert_eq!(salted(Engine::Mistral), json!({}));
}

#[test]
fn stop_is_sent_only_where_there_can_be_no_trace() {
    let stop = |model, send_stop, fields| {
        let dialect = Dialect {
            send_stop,
            ..Engine::Vllm.dialect()
        };
        sent_to(&Target::new(model, dialect), fields)["stop"].take()
    };
    assert_eq!(stop("m", true, json!({"stop": "END"})), json!(["END"]));
    assert_eq!(stop("m", false, json!({"stop": "END"})), Value::Null);
    assert_eq!(stop("qwen3", true, json!({"stop": "END"})), Value::Null);
    assert_eq!(
        stop("m", true, json!({"stop": "END", "reasoning_effort": "low"})),
        Value::Null
    );
    assert_eq!(
        stop("m", true, json!({"stop": ["a", "b", "c", "d", "e"]})),
        Value::Null
    );
}

#[test]
fn a_named_tool_is_the_only_tool_where_names_are_ignored() {
    let named = json!({"type": "function", "function": {"name": "g"}});
    let fields =
        json!({"tools": tools(), "tool_choice": named, "response_format": {"type": "json_object"}});
    let parameters = json!({"type": "object", "properties": {}});
    let g = json!({"type": "function", "function": {"name": "g", "description": "", "parameters": parameters}});
    let expected = json!({"tools": [g], "tool_choice": "required"});
    assert_eq!(extras(sent(Engine::LlamaCpp, fields.clone())), expected);

    let vllm = sent(Engine::Vllm, fields);
    assert_eq!((&vllm["tools"][1], &vllm["tool_choice"]), (&g, &named));
    assert_eq!(
        extras(sent(
            Engine::Ollama,
            json!({"tools": tools(), "tool_choice": "none"})
        )),
        json!({})
    );
}

#[test]
fn a_replayed_trace_goes_under_the_one_name_that_the_route_reads() {
    let turn = |engine, trace| {
        let mut turn = sent(engine, tool_loop(trace, json!("ok")))["messages"][1].take();
        let calls = turn.as_object_mut().unwrap().remove("tool_calls").unwrap();
        assert_eq!(calls[0]["function"]["arguments"], "{}");
        turn
    };
    let with = |field: &str, trace| json!({"role": "assistant", "content": "", field: trace});
    assert_eq!(
        turn(Engine::Ollama, Some("plan")),
        with("reasoning", "plan")
    );
    assert_eq!(
        turn(Engine::DeepSeek, Some("plan")),
        with("reasoning_content", "plan")
    );
    assert_eq!(turn(Engine::DeepSeek, None), with("reasoning_content", ""));
    let part = json!({"type": "thinking", "thinking": [{"type": "text", "text": "plan"}]});
    assert_eq!(
        turn(Engine::Mistral, Some("plan")),
        json!({"role": "assistant", "content": [part]})
    );
}

#[test]
fn mistral_gets_the_same_short_id_in_a_call_and_its_result() {
    let messages = &sent(Engine::Mistral, tool_loop(None, json!("ok")))["messages"];
    let id = messages[1]["tool_calls"][0]["id"].as_str().unwrap();
    assert!(id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()));
    assert_eq!(messages[2]["tool_call_id"], id);
}

#[test]
fn a_call_with_no_result_gets_one_where_it_would_be_refused() {
    let mut fields = tool_loop(None, json!("ok"));
    assert_eq!(
        sent(Engine::DeepSeek, fields.clone())["messages"].get(3),
        None
    );
    fields["messages"][2] = user("Never mind");
    let roles = |engine| {
        let body = sent(engine, fields.clone());
        Vec::from_iter(
            body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["role"].clone()),
        )
    };
    assert_eq!(
        roles(Engine::DeepSeek),
        ["user", "assistant", "tool", "user"]
    );
    assert_eq!(roles(Engine::Vllm), ["user", "assistant", "user"]);
}

#[test]
fn parts_are_flattened_and_a_results_image_follows_as_the_users() {
    let text = |text| json!({"type": "text", "text": text});
    let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
    let inline = image("data:image/png;base64,AAAA");
    let result = json!([
        text("a"),
        inline,
        text("b"),
        image("https://example.com/a.png")
    ]);
    let messages = &sent(Engine::Ollama, tool_loop(None, result))["messages"];
    assert_eq!(messages[2]["content"], "a\nb");
    assert_eq!(messages[3], json!({"role": "user", "content": [inline]}));
}

#[test]
fn system_messages_suit_a_template_that_allows_one() {
    let system = |text| json!({"role": "system", "content": text});
    let fields = json!({"messages": [system("a"), {"role": "developer", "content": "b"}, user("c"), system("d")]});
    assert_eq!(
        sent(Engine::Vllm, fields.clone())["messages"],
        json!([system("a\n\nb"), user("c"), system("d")])
    );
    assert_eq!(
        sent(Engine::Mistral, fields)["messages"],
        json!([system("a\n\nb"), user("c\n\nd")])
    );
}

#[test]
fn an_explicit_system_message_fills_in_only_for_a_missing_one() {
    let mut target = Target::new("m", Engine::Vllm.dialect());
    target.explicit_system = Some("".into());
    let expected = json!([{"role": "system", "content": ""}, user("Hi")]);
    assert_eq!(sent_to(&target, json!({}))["messages"], expected);
    let own = json!([{"role": "system", "content": "Mine"}, user("Hi")]);
    assert_eq!(sent_to(&target, json!({"messages": own}))["messages"], own);
}

#[test]
fn one_effort_becomes_each_routes_own_switch() {
    let flags = |on| json!({"chat_template_kwargs": {"enable_thinking": on, "thinking": on}});
    let effort = |level| json!({"reasoning_effort": level});
    let graded = json!({"chat_template_kwargs": effort("low"), "reasoning_effort": "low"});
    let enabled = json!({"thinking": {"type": "enabled"}, "reasoning_effort": "high"});
    let cases = [
        (Engine::Vllm, "qwen3", Some("none"), flags(false)),
        (Engine::Sglang, "qwen3", Some("low"), flags(true)),
        (Engine::Sglang, "deepseek-v3.1", None, flags(false)),
        (Engine::LlamaCpp, "unknown", Some("high"), flags(true)),
        (Engine::Vllm, "gpt-oss", Some("none"), graded),
        (Engine::Vllm, "qwq", Some("none"), json!({})),
        (Engine::Ollama, "qwen3", Some("none"), effort("none")),
        (Engine::Ollama, "qwen3", None, json!({})),
        (Engine::Ollama, "unknown", Some("high"), json!({})),
        (Engine::Groq, "qwen3", Some("high"), effort("default")),
        (Engine::Groq, "gpt-oss", Some("max"), effort("high")),
        (Engine::DeepSeek, "deepseek-v4", Some("medium"), enabled),
        (
            Engine::Together,
            "qwen3",
            Some("none"),
            json!({"reasoning": {"enabled": false}}),
        ),
        (
            Engine::OpenRouter,
            "gpt-oss",
            Some("low"),
            json!({"reasoning": {"effort": "low"}}),
        ),
    ];
    for (engine, model, wish, expected) in cases {
        let body = sent_to(
            &Target::new(model, engine.dialect()),
            json!({"reasoning_effort": wish}),
        );
        assert_eq!(extras(body), expected, "{engine} {model} {wish:?}");
    }
}

#[test]
fn each_engine_is_asked_to_continue_in_its_own_form() {
    let flags = json!({"continue_final_message": true, "add_generation_prompt": false});
    let message = |text| json!({"role": "assistant", "content": text});
    let prefixed = json!({"role": "assistant", "content": "One,", "prefix": true});
    let cases = [
        (Engine::Vllm, message("One,"), flags.clone()),
        (Engine::Sglang, message("One, "), flags.clone()),
        (Engine::LlamaCpp, message("One, "), flags),
        (Engine::Ollama, message("One,"), json!({})),
        (Engine::Mistral, prefixed, json!({})),
    ];
    for (engine, prefill, fields) in cases {
        let body = resumed(engine, "m", json!({}), ["", "One, "]);
        assert_eq!(body["messages"], json!([user("Hi"), prefill]), "{engine}");
        assert_eq!(extras(body), fields, "{engine}");
    }
}

#[test]
fn a_resume_with_no_text_is_the_original_request() {
    let fields = json!({"tools": tools(), "tool_choice": "required"});
    assert_eq!(
        resumed(Engine::Vllm, "m", fields.clone(), ["", ""]),
        sent(Engine::Vllm, fields)
    );
}

#[test]
fn a_resumed_turn_must_still_end_in_its_call() {
    let fields = json!({"tools": tools(), "tool_choice": "required"});
    assert_eq!(
        resumed(Engine::LlamaCpp, "m", fields, ["", "Let me"])["tool_choice"],
        "required"
    );
}

#[test]
fn a_resumed_answer_follows_the_clients_prefill_with_no_grammar() {
    let fields = json!({
        "messages": [user("Hi"), {"role": "assistant", "content": "{"}],
        "response_format": {"type": "json_object"},
    });
    let body = resumed(Engine::Vllm, "qwen3", fields, ["hm", "\"a\""]);
    let prefill = json!({"role": "assistant", "reasoning": "hm", "content": "{\"a\""});
    assert_eq!(body["messages"], json!([user("Hi"), prefill]));
    assert_eq!(body["chat_template_kwargs"]["enable_thinking"], true);
    assert_eq!(body.get("response_format"), None);
}

#[test]
fn a_trace_is_resumed_by_field_or_by_tag() {
    let body = resumed(Engine::LlamaCpp, "qwen3", json!({}), ["Let me", ""]);
    assert_eq!(body["messages"][1]["reasoning_content"], "Let me");
    assert_eq!(body["continue_final_message"], "reasoning_content");
    assert_eq!(body["chat_template_kwargs"]["enable_thinking"], true);

    let appended = |model, so_far| {
        resumed(Engine::Sglang, model, json!({}), so_far)["messages"][1]["content"].take()
    };
    assert_eq!(appended("qwen3", ["Let me", ""]), "<think>\nLet me");
    assert_eq!(appended("qwq", ["Let me", ""]), "Let me");
    assert_eq!(appended("qwq", ["hm", "It"]), "hm</think>\n\nIt");
}
