//! What chat requests mean, and which are refused.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::api::testing::{accepted, inert, merged, refused, seeded, transcript};
use crate::api::{Api, decode, inert_header};
use crate::canonical::{
    Abilities, Effort, Image, OutputFormat, Request, Sampling, SearchOptions, Thinking, ToolChoice,
};

fn body(more: Value) -> Value {
    let messages = json!([{"role": "user", "content": "hi"}]);
    merged(json!({"model": "m", "messages": messages}), more)
}

fn request(more: Value) -> Request {
    accepted(Api::Chat, body(more))
}

fn history(messages: Value) -> Vec<String> {
    transcript(&request(json!({"messages": messages})))
}

fn function(name: &str) -> Value {
    json!({"type": "function", "function": {"name": name}})
}

#[test]
fn every_parameter_is_read() {
    let request = request(json!({
        "stream": true, "stream_options": {"include_usage": true},
        "temperature": 0, "top_p": 1, "top_k": 40.0, "min_p": 0.1, "repetition_penalty": 1.1,
        "frequency_penalty": -2, "presence_penalty": 2, "seed": i64::MIN, "logit_bias": {"7": -100},
        "max_tokens": 9, "max_completion_tokens": 3, "stop": ["END", ""], "n": 2,
        "logprobs": true, "top_logprobs": 5, "prompt_cache_key": "k", "modalities": ["text"],
        "tools": [function("f")], "tool_choice": function("f"), "parallel_tool_calls": false,
        "response_format": {"type": "json_object"},
    }));
    let sampling = Sampling {
        temperature: Some(0.0),
        top_p: Some(1.0),
        top_k: Some(40),
        min_p: Some(0.1),
        repetition_penalty: Some(1.1),
        frequency_penalty: Some(-2.0),
        presence_penalty: Some(2.0),
        seed: Some(i64::MIN),
        logit_bias: Some(crate::json::RawJson(r#"{"7":-100}"#.into())),
        applies_to_trace: false,
    };
    assert_eq!(request.sampling, sampling);
    assert!(request.stream && !request.parallel_tool_calls);
    assert_eq!((request.max_tokens, request.choices), (Some(3), 2));
    assert_eq!(request.stop, ["END".into()]);
    assert_eq!(request.logprobs, Some(5));
    assert_eq!(request.cache_key, Some("k".into()));
    assert_eq!(request.tool_choice, ToolChoice::Named("f".into()));
    assert_eq!(request.format, OutputFormat::JsonObject);
    assert_eq!(inert_header(&request.inert).as_deref(), None);
}

#[test]
fn values_that_do_nothing_demand_nothing() {
    let request = request(json!({
        "temperature": null, "seed": null, "n": 1, "top_k": -1, "min_p": 0, "stop": "",
        "repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0.0,
        "logit_bias": {"1": 0}, "logprobs": false, "top_logprobs": 0, "tools": [], "functions": [],
        "tool_choice": "auto", "response_format": {"type": "text"}, "provider": {"zdr": false},
    }));
    assert_eq!(request.demand(1).abilities, Abilities::empty());
    assert!(request.stop.is_empty() && inert(&request).is_empty());
}

#[test]
fn a_wrong_type_or_range_names_its_field() {
    let simple = json!({
        "model": [null, 5, " ", ":nitro"], "messages": [null, "hi", []], "stream": ["true"],
        "temperature": ["0.5", -0.1, 2.1], "top_p": [1.5], "top_k": [1.5, -2], "min_p": [2],
        "repetition_penalty": [0], "frequency_penalty": [3], "presence_penalty": [true],
        "seed": [u64::MAX, 0.5], "n": [0, 129], "max_tokens": [0, -1, "9"],
        "max_completion_tokens": [1.5], "logprobs": [1], "top_logprobs": [21, 1],
        "logit_bias": [[], {"word": 1}, {"1": 101}], "stop": [5, [5], vec!["x"; 33]],
        "tools": [{}], "tool_choice": ["sometimes", "required", function("absent")],
        "parallel_tool_calls": [0], "response_format": ["json"], "reasoning_effort": ["hard", 1],
        "enable_thinking": ["no"], "prompt_cache_key": [1],
    });
    for (field, values) in simple.as_object().unwrap() {
        for value in values.as_array().unwrap() {
            let refusal = refused(Api::Chat, body(json!({field: value})));
            assert_eq!(refusal, ("invalid_request", field.clone()), "{value}");
        }
    }

    let image = json!({"type": "image_url", "image_url": {"url": "file:///etc/passwd"}});
    let nested = json!({
        "messages[0]": {"messages": [5]},
        "messages[0].role": {"messages": [{"content": "hi"}]},
        "messages[1].content": {"messages": [{"role": "user"}, {"role": "user", "content": 5}]},
        "messages[0].content[0].image_url.url": {"messages": [{"role": "user", "content": [image]}]},
        "tools[0].function.name": {"tools": [function("")]},
        "tools[1]": {"tools": [function("f"), function("f")]},
        "response_format.json_schema.schema":
            {"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}},
        "provider.zdr": {"provider": {"zdr": "yes"}},
        "n": {"n": 2, "web_search_options": {}},
    });
    for (field, more) in nested.as_object().unwrap() {
        let refusal = refused(Api::Chat, body(more.clone()));
        assert_eq!(refusal, ("invalid_request", field.clone()));
    }
}

#[test]
fn a_custom_tool_is_a_function_of_one_string() {
    let format = json!({"type": "grammar", "grammar": {"syntax": "regex", "definition": "x+"}});
    let custom = json!({"name": "patch", "description": "Edits.", "format": format});
    let call = json!({"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x\ny"}});
    let request = request(json!({
        "tools": [{"type": "custom", "custom": custom}, function("f")],
        "tool_choice": {"type": "custom", "custom": {"name": "patch"}},
        "messages": [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "done"},
        ],
    }));

    let tool = &request.tools[0];
    let schema: Value = serde_json::from_slice(&tool.parameters.as_ref().unwrap().0).unwrap();
    assert_eq!(schema["required"], json!(["input"]));
    assert_eq!(
        tool.description.as_ref().unwrap().decode(),
        "Edits.\n\n`input` must follow this regex grammar:\nx+"
    );
    assert_eq!(request.tool_choice, ToolChoice::Named("patch".into()));
    assert_eq!(request.held_tools, std::slice::from_ref(&tool.name));
    assert_eq!(
        transcript(&request),
        [r#"assistant a=patch({"input":"x\ny"})"#, "tool done for a"]
    );
    assert!(inert(&request).is_empty());
}

#[test]
fn what_would_change_the_answer_if_ignored_is_refused() {
    let audio = json!([{"role": "user", "content": [{"type": "input_audio"}]}]);
    let cases = json!({
        "functions": {"functions": [{"name": "f"}]},
        "modalities": {"modalities": ["text", "audio"]},
        "tools[0].type": {"tools": [{"type": "file_search"}]},
        "messages[0].content[0]": {"messages": audio},
    });
    for (field, more) in cases.as_object().unwrap() {
        let refusal = refused(Api::Chat, body(more.clone()));
        assert_eq!(refusal, ("unsupported_parameter", field.clone()));
    }
}

#[test]
fn a_field_given_twice_is_refused_however_it_is_escaped() {
    let twice = |rest: &str| format!(r#"{{"model":"m","messages":[{{"role":"user"{rest}}}"#);
    for (rest, field) in [
        (r#"}],"mod\u0065l":"other""#, "model"),
        (r#"}],"max_tokens":null,"max_tokens":9"#, "max_tokens"),
        (r#","content":"a","content":"b"}]"#, "messages[0].content"),
    ] {
        assert_eq!(
            refused(Api::Chat, twice(rest)),
            ("invalid_request", field.into())
        );
    }
    assert_eq!(
        inert(&accepted(Api::Chat, twice(r#"}],"x":1,"x":2"#))),
        ["x"]
    );
}

#[test]
fn unread_fields_are_named_as_inert() {
    let block = json!({"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}});
    let request = request(json!({
        "messages": [{"role": "user", "content": [block], "mood": 1, "audio": null}],
        "provider": {"order": ["a"], "sort": 5, "data_collection": "deny"},
        "reasoning": {"exclude": true}, "models": 7, "user": "u", "store": true, "a,b\r\n": null,
        "chat_template_kwargs": {"enable_thinking": true, "other": 1, "chat_template": "x"},
        "plugins": [{"id": "file-parser", "pdf": {}}],
    }));
    let expected = "plugins,cache_control,messages.mood,provider.order,provider.sort,\
        reasoning.exclude,models,user,store,a_b__,chat_template_kwargs.chat_template";
    assert_eq!(inert_header(&request.inert).as_deref(), Some(expected));
    assert_eq!(request.zero_retention, Some("provider.data_collection"));
}

#[test]
fn a_field_in_every_message_hides_no_other_and_many_fields_are_cut_short() {
    let messages = vec![json!({"role": "user", "mood": 1}); 20_000];
    let repeated = request(json!({"messages": messages, "user": "u"}));
    assert_eq!(inert(&repeated), ["messages.mood", "user"]);
    let many = request((0..2000).map(|n| (n.to_string(), n)).collect());
    assert!(inert_header(&many.inert).unwrap().ends_with(",..."));
}

#[test]
fn only_four_model_suffixes_are_special() {
    for (typed, id) in [
        (" Acme/M:Nitro ", "acme/m"),
        ("m:floor:nitro", "m"),
        ("qwen3:8b", "qwen3:8b"),
        ("qwen3:8b:floor", "qwen3:8b"),
        ("free", "free"),
    ] {
        assert_eq!(request(json!({"model": typed})).model, id);
    }
    for typed in ["m:free", "m:ONLINE", "m:free:nitro"] {
        let refusal = refused(Api::Chat, body(json!({"model": typed})));
        assert_eq!(refusal, ("variant_not_supported", "model".into()));
    }
}

#[test]
fn every_spelling_of_effort_is_understood() {
    let [off, low, high] = [Effort::None, Effort::Low, Effort::High].map(Thinking::Effort);
    for (more, thinking) in [
        (json!({"reasoning": {}}), Thinking::ModelDefault),
        (
            json!({"reasoning_effort": "HIGH", "enable_thinking": false}),
            high,
        ),
        (
            json!({"reasoning": {"effort": "low", "enabled": true}}),
            low,
        ),
        (
            json!({"reasoning": {"effort": "low", "enabled": false}}),
            off,
        ),
        (json!({"reasoning": {"enabled": true}}), Thinking::On),
        (json!({"reasoning": {"max_tokens": 1000}}), low),
        (json!({"thinking": {"type": "disabled"}}), off),
        (
            json!({"thinking": {"type": "enabled", "budget_tokens": 16000}}),
            high,
        ),
        (json!({"enable_thinking": false}), off),
        (
            json!({"chat_template_kwargs": {"enable_thinking": false}}),
            off,
        ),
        (
            json!({"chat_template_kwargs": {"thinking": true}}),
            Thinking::On,
        ),
    ] {
        assert_eq!(request(more.clone()).thinking, thinking, "{more}");
    }
}

#[test]
fn a_replayed_trace_is_kept_under_any_name() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "plan"}]});
    for fields in [
        json!({"reasoning": "plan"}),
        json!({"reasoning_content": "plan", "reasoning": "plan"}),
        json!({"reasoning_content": "", "reasoning": "plan"}),
        json!({"content": [thinking, "ok"]}),
    ] {
        let turn = merged(json!({"role": "assistant", "content": "ok"}), fields);
        assert_eq!(history(json!([turn])), ["assistant (plan) ok"]);
    }
}

#[test]
fn replayed_arguments_become_a_json_object() {
    for (arguments, repaired) in [
        (json!(r#"{"a": 1}"#), r#"{"a": 1}"#),
        (json!(""), "{}"),
        (json!(null), "{}"),
        (json!("null"), "{}"),
        (json!({"a": "é"}), r#"{"a":"é"}"#),
        (json!(r#"{"a":"#), r#"{"invalid_arguments":"{\"a\":"}"#),
    ] {
        let call = json!({"id": "c", "function": {"name": "f", "arguments": arguments}});
        let turn = json!({"role": "assistant", "content": null, "tool_calls": [call]});
        assert_eq!(
            history(json!([turn])),
            [format!("assistant c=f({repaired})")]
        );
    }
}

#[test]
fn sloppy_history_is_put_in_order() {
    let messages = json!([
        {"role": "Developer", "content": {"type": "text", "text": "rules"}},
        {"role": "tool", "tool_call_id": "trimmed", "content": "orphan"},
        {"role": "assistant", "content": "one", "refusal": null, "tool_calls": null},
        {"role": "assistant", "tool_calls": [function("f"), merged(function("g"), json!({"id": "b"}))]},
        {"role": "tool", "tool_call_id": "b", "content": {"ok": true}},
        {"role": "tool", "content": [{"type": "row"}]},
        {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
        {"role": "function", "name": "old", "content": null},
        {"role": "assistant", "content": ""},
    ]);
    let expected = [
        "system rules",
        "user orphan",
        "assistant one call_unnamed_1=f({}) b=g({})",
        r#"tool {"ok":true} for b"#,
        r#"tool [{"type":"row"}] for call_unnamed_1"#,
        "assistant call_unnamed_2=old({})",
        "tool for call_unnamed_2",
    ];
    assert_eq!(history(messages), expected);
}

#[test]
fn lone_surrogates_are_replaced_in_text_and_schemas() {
    let body = r#"{"model":"m","messages":[{"role":"user","content":"cut \ud83e"}],
        "tools":[{"function":{"name":"f","parameters":{"title":"\udd80"}}}]}"#;
    let request = accepted(Api::Chat, body);
    assert_eq!(transcript(&request), ["user cut \u{fffd}"]);
    let schema = request.tools[0].parameters.as_ref().unwrap();
    assert_eq!(schema.as_bytes(), br#"{"title":"\ufffd"}"#);
}

#[test]
fn images_are_inline_or_remote() {
    let body = r#"{"model":"m","messages":[{"role":"user","content":[
        {"type":"image_url","image_url":"data:image\/png;base64,AA=="},
        {"type":"image_url","image_url":{"url":"HTTPS:\/\/a.example/i","detail":"low"}}]}]}"#;
    let request = accepted(Api::Chat, body);
    assert!(matches!(
        request.images().collect::<Vec<_>>()[..],
        [
            Image::Inline { detail: None, .. },
            Image::Remote {
                detail: Some(_),
                ..
            }
        ]
    ));
}

#[test]
fn allowed_tools_narrow_the_offer() {
    let allowed = json!({"mode": "required", "tools": [function("g")]});
    let request = request(json!({
        "tools": [function("f"), function("g")],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
    }));
    let names: Vec<_> = request
        .tools
        .iter()
        .map(|tool| tool.name.decode())
        .collect();
    assert_eq!(names, ["g"]);
    assert_eq!(request.tool_choice, ToolChoice::Required);
}

#[test]
fn search_is_turned_on_in_either_style() {
    let plugin = json!({"id": "web", "max_results": 2, "include_domains": ["https://A.example/x"]});
    let expected = SearchOptions {
        field: "plugins",
        results_max: Some(2),
        allowed_domains: vec!["a.example".to_owned()],
        ..SearchOptions::default()
    };
    assert_eq!(request(json!({"plugins": [plugin]})).search, Some(expected));
    let search = request(json!({"web_search_options": {}})).search;
    assert_eq!(search.unwrap().field, "web_search_options");
    let declined = json!({"web_search_options": {}, "tool_choice": "none"});
    assert_eq!(request(declined).search, None);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_is_kept_as_a_span_of_the_body(text in "(?s).{1,200}", pretty: bool) {
        let body = body(json!({"messages": [{"role": "user", "content": text}]}));
        let body = if pretty { format!("{body:#}") } else { body.to_string() };
        let body = bytes::Bytes::from(body);
        let (request, _) = decode(Api::Chat, body.clone()).unwrap();
        let kept = request.messages[0].texts().next().unwrap();
        prop_assert_eq!(kept.decode(), text);
        prop_assert!(body.as_ptr_range().contains(&kept.as_bytes().as_ptr()));
    }

    #[test]
    fn no_error_quotes_a_value(
        field in prop::sample::select(&["role", "content", "name", "tool_calls"][..]),
        wrap in 0..4usize,
    ) {
        let values = json!([["canary", 5], {"canary": 1}, [{"type": "canary"}], {"text": ["canary"]}]);
        let message = merged(json!({"role": "assistant"}), json!({field: values[wrap]}));
        let body = body(json!({"messages": [message]})).to_string();
        for body in [body.clone(), body.replace(r#"canary""#, "canary")] {
            let error = decode(Api::Chat, body.into()).err().unwrap();
            let shown = format!("{error:?}");
            prop_assert!(!shown.contains("canary"));
        }
    }
}

#[test]
fn a_constraint_beside_a_forced_tool_is_refused_by_name() {
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    for (field, value) in [("regex", json!("a+")), ("guided_json", json!({}))] {
        let fields = |choice| json!({field: value, "tools": tools, "tool_choice": choice});
        let refusal = refused(Api::Chat, body(fields("required")));
        assert_eq!(refusal, ("invalid_request", field.to_owned()));
        assert!(request(fields("auto")).extensions.is_some());
    }
}
