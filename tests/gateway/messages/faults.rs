//! Sixteen faults that users have reported of other gateways' `/v1/messages`.

use super::*;

fn with_tool() -> Value {
    json!({"tools": [{"name": "f", "input_schema": {"type": "object"}}]})
}

fn answer_to(script: Script, more: Value) -> Value {
    let engine = Engine::playing([script]);
    message(&Gateway::before([&engine]), more)
}

/// What the engine is sent for each request.
fn sent_for<const N: usize>(route_settings: &str, requests: [Value; N]) -> [Value; N] {
    let engine = Engine::telling("Fine.");
    let route = Route::new("a", engine.url()).with(route_settings);
    let gateway = Gateway::start(Config::routes([route]));
    requests.map(|more| {
        gateway.post(MESSAGES, &request(more)).ok();
        last_sent(&engine)
    })
}

fn roles(sent: &Value) -> Vec<&Value> {
    let messages = sent["messages"].as_array().unwrap();
    messages.iter().map(|it| &it["role"]).collect()
}

fn image() -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}})
}

/// A turn with two calls, of which the first gives an image.
fn screenshot_turn() -> Vec<Value> {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "f", "input": {}});
    let result =
        |id, content| json!({"type": "tool_result", "tool_use_id": id, "content": content});
    vec![
        json!({"role": "user", "content": "Look."}),
        json!({"role": "assistant", "content": [call("a"), call("b")]}),
        json!({"role": "user", "content": [result("a", json!([image()])), result("b", json!("ok"))]}),
    ]
}

#[test]
fn the_last_of_a_trace_stays_out_of_the_text() {
    let both = json!({"reasoning": " two", "content": "Three"});
    let script = Script::stream().reasoning("One").delta(both).end("stop");
    assert_eq!(
        outline(&answer_to(script, json!({}))),
        ["thinking One two", "text Three"]
    );
}

#[test]
fn a_trace_after_text_or_a_call_has_a_block_of_its_own() {
    let script = Script::stream()
        .content("One")
        .reasoning("Two")
        .content("Three");
    let script = script
        .call(0, "f", "{}")
        .reasoning("Four")
        .end("tool_calls");
    let engine = Engine::playing([script]);
    let reply = Gateway::before([&engine])
        .stream_from(MESSAGES, &request(with_tool()))
        .reply();
    let expected = [
        "text One",
        "thinking Two",
        "text Three",
        "thinking Four",
        "tool_use f",
    ];
    assert_eq!(outline(&accumulate(&reply)), expected);
}

#[test]
fn a_resumed_stream_starts_once() {
    let engine = Engine::new(|request| match request.prefill() {
        "" => Script::answer("one two three").after(2, Script::close),
        _ => Script::telling(request, "one two three"),
    });
    let reply = Gateway::before([&engine])
        .stream_from(MESSAGES, &request(json!({})))
        .reply();
    assert_eq!(reply.text().matches("event: message_start").count(), 1);
    assert_eq!(outline(&accumulate(&reply)), ["text one two three"]);
}

#[test]
fn no_delta_comes_before_the_start_of_its_block() {
    let script = Script::stream().call(3, "f", "").call(7, "f", r#"{"b":"#);
    let script = script.arguments(3, r#"{"a":1}"#).arguments(7, "2}");
    let content = &answer_to(script.end("tool_calls"), with_tool())["content"];
    assert_eq!(
        [&content[0]["input"], &content[1]["input"]],
        [&json!({"a": 1}), &json!({"b": 2})]
    );
}

#[test]
fn a_call_ends_the_turn_with_tool_use_and_no_empty_text() {
    let script = Script::stream()
        .role()
        .content("\n\n")
        .call(0, "f", "{}")
        .end("stop");
    let message = answer_to(script, with_tool());
    assert_eq!(outline(&message), ["tool_use f"]);
    assert_eq!(message["stop_reason"], "tool_use");
}

#[test]
fn a_stop_sequence_is_named_and_cut() {
    // An engine that matches the string itself does not say which it was.
    let engine = Engine::new(|request| match request.json.get("stop") {
        Some(_) => Script::answer("one "),
        None => Script::stream()
            .content("one E")
            .content("N\nD two")
            .end("stop"),
    });
    let stops = json!({"stop_sequences": ["two", "EN\nD tw", "EN\nD"]});
    let message = message(&Gateway::before([&engine]), stops);
    assert_eq!(outline(&message), ["text one "]);
    assert_eq!(
        [&message["stop_reason"], &message["stop_sequence"]],
        ["stop_sequence", "EN\nD"]
    );
}

#[test]
fn a_stream_starts_with_an_estimate_of_its_input_and_ends_with_the_count() {
    let engine = Engine::playing([Script::stream()
        .content("a")
        .finish("stop")
        .usage(777, 1)
        .done()]);
    let long = json!({"system": "word ".repeat(600)});
    let reply = Gateway::before([&engine])
        .stream_from(MESSAGES, &request(long))
        .reply();
    let estimate = &reply.streamed().chunks[0]["message"]["usage"]["input_tokens"];
    assert!(
        (500..1500).contains(&estimate.as_u64().unwrap()),
        "{estimate}"
    );
    assert_eq!(accumulate(&reply)["usage"]["input_tokens"], 777);
}

#[test]
fn cached_tokens_count_once() {
    let details = json!({"cached_tokens": 80});
    let usage =
        json!({"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": details});
    let script = Script::stream()
        .role()
        .content("a")
        .finish("stop")
        .usage_as(usage);
    let usage = &answer_to(script.done(), json!({}))["usage"];
    let figures = [
        "input_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    ];
    assert_eq!(figures.map(|name| &usage[name]), [20, 80, 0]);
    assert_eq!(usage["cost"], 0.000_03);
}

#[test]
fn the_attribution_line_does_not_reach_the_prompt() {
    let with_line = |hash| {
        let line = format!("x-anthropic-billing-header: cc_version=2.1; cch={hash};");
        json!({"system": [{"type": "text", "text": line}, {"type": "text", "text": "Rules."}]})
    };
    let [first, second] = sent_for("", ["a1", "b2"].map(with_line));
    assert_eq!(first, second);
    assert_eq!(first["messages"][0]["content"], "Rules.");
}

#[test]
fn a_system_message_is_the_users_text_where_the_template_takes_none() {
    let messages =
        json!([{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]);
    let [sent] = sent_for(
        "dialect = { late_system = false }",
        [json!({"messages": messages})],
    );
    assert_eq!(
        sent["messages"],
        json!([{"role": "user", "content": "Hi\n\nBe brief."}])
    );
}

#[test]
fn a_system_message_on_every_turn_leaves_the_earlier_prompt_as_it_was() {
    let mut history = Vec::new();
    let requests = [1, 2, 3].map(|turn| {
        history.push(json!({"role": "user", "content": format!("Question {turn}")}));
        history.push(json!({"role": "system", "content": format!("Reminder {turn}")}));
        let request = json!({"system": "Rules.", "messages": history});
        history.push(json!({"role": "assistant", "content": "Fine."}));
        request
    });
    for takes_them in [true, false] {
        let settings = format!("dialect = {{ late_system = {takes_them} }}");
        let sent = sent_for(&settings, requests.clone());
        assert!(
            extends(&sent[1], &sent[0]) && extends(&sent[2], &sent[1]),
            "{sent:?}"
        );
        assert!(sent[2].to_string().contains("Reminder 3"));
    }
}

#[test]
fn a_tools_image_follows_all_of_the_results() {
    let [sent] = sent_for("", [json!({"messages": screenshot_turn()})]);
    assert_eq!(roles(&sent), ["user", "assistant", "tool", "tool", "user"]);
    let url = &sent["messages"][4]["content"][0]["image_url"]["url"];
    assert_eq!(url, "data:image/png;base64,AAAA");
}

#[test]
fn without_vision_only_a_new_image_is_refused() {
    let engine = Engine::telling("Fine.");
    let route = Route::new("a", engine.url()).with("unsupported = ['images']");
    let gateway = Gateway::start(Config::routes([route]));
    let shown = json!({"role": "user", "content": [image()]});
    let refused = gateway.post(MESSAGES, &request(json!({"messages": [shown]})));
    assert!(error_message(&refused, 400, "invalid_request_error").contains("`image`"));

    let history = [vec![shown], screenshot_turn()].concat();
    gateway
        .post(MESSAGES, &request(json!({"messages": history})))
        .ok();
    let sent = last_sent(&engine).to_string();
    assert_eq!(sent.matches("An image was left out").count(), 2);
    assert!(!sent.contains("AAAA"));
}

/// Claude Code joins the next question to a message that was refused, so the block stays new.
#[test]
fn a_new_image_or_pdf_is_refused_in_words_that_make_claude_code_drop_it() {
    let engine = Engine::telling("Fine.");
    let route = Route::new("a", engine.url()).with("unsupported = ['images']");
    let gateway = Gateway::start(Config::routes([route]));
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": "AAAA"});
    for (block, words) in [
        (image(), "Could not process image"),
        (
            json!({"type": "document", "source": source}),
            "does not support PDF input",
        ),
    ] {
        let messages = json!([{"role": "user", "content": [block]}]);
        let refused = gateway.post(MESSAGES, &request(json!({"messages": messages})));
        assert!(error_message(&refused, 400, "invalid_request_error").contains(words));
    }
}

#[test]
fn a_trace_is_returned_signed_and_its_replay_reaches_the_engine() {
    let engine = Engine::playing([Script::stream()
        .reasoning("Hm.")
        .call(0, "f", "{}")
        .end("stop")]);
    let gateway = Gateway::before([&engine]);
    let mut more = with_tool();
    more["thinking"] = json!({"type": "adaptive", "display": "omitted"});
    let content = &message(&gateway, more.clone())["content"];
    assert_eq!(content[0]["thinking"], "Hm.");
    assert_ne!(content[0]["signature"].as_str().unwrap(), "");

    let result = json!({"type": "tool_result", "tool_use_id": content[1]["id"]});
    more["messages"] = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": content},
        {"role": "user", "content": [result]},
    ]);
    message(&gateway, more);
    assert!(
        last_sent(&engine)["messages"][1]
            .to_string()
            .contains(r#":"Hm.""#)
    );
}

#[test]
fn thinking_is_accepted_with_any_signature_or_none() {
    let replay = |signature: Value| {
        let trace = json!({"type": "thinking", "thinking": "Hm.", "signature": signature});
        let mut messages = screenshot_turn();
        messages[1]["content"]
            .as_array_mut()
            .unwrap()
            .insert(0, trace);
        json!({"messages": messages})
    };
    let sent = sent_for("", [json!(null), json!(""), json!("another's")].map(replay));
    assert!(sent[0] == sent[1] && sent[1] == sent[2]);
    assert!(sent[0].to_string().contains("Hm."));
}

#[test]
fn an_overflow_is_worded_so_that_claude_code_compacts() {
    let refusal = "This model's maximum context length is 8192 tokens. However, your request has \
                   9000 input tokens. Please reduce the length of the input messages.";
    let engine = Engine::playing([Script::error(400, refusal)]);
    let counted = Model::new("counted", [Route::new("b", engine.url())]);
    let gateway = Gateway::start(Config::new([
        Model::new(MODEL, [Route::new("a", engine.url())]),
        counted.with(&format!("tokenizer = {:?}", tools::tokenizer())),
    ]));
    let overflow = |model: &str| {
        let long = request(json!({"model": model, "system": "word ".repeat(9000)}));
        let reply = gateway.stream_from(MESSAGES, &long).reply();
        assert_eq!(reply.header("x-should-retry"), Some("false"));
        (error_message(&reply, 400, "invalid_request_error"), long)
    };
    assert_eq!(
        overflow(MODEL).0,
        "prompt is too long: 9000 tokens > 8192 maximum"
    );

    let (message, long) = overflow("counted");
    let tokens = &gateway.post("/v1/messages/count_tokens", &long).ok()["input_tokens"];
    assert!((9000..9100).contains(&tokens.as_u64().unwrap()));
    assert_eq!(
        message,
        format!("prompt is too long: {tokens} tokens > 8192 maximum")
    );
}
