//! Whatever an engine writes, a client gets one shape, streamed or collected.

mod slips;

use crate::support::*;

/// A reply's first choice and usage, in the same form whether it was streamed or not.
#[derive(Debug, PartialEq)]
struct Turn {
    reasoning: String,
    content: String,
    /// Each call's name and arguments.
    calls: Vec<String>,
    reason: String,
    usage: Value,
}

impl Turn {
    fn collected(gateway: &Gateway, fields: &Value) -> Self {
        let reply = gateway.chat(&merged(ask("Hi"), fields)).ok();
        let (choice, message) = (&reply["choices"][0], &reply["choices"][0]["message"]);
        assert_eq!(message["reasoning"], message["reasoning_content"]);
        Self {
            reasoning: text(&message["reasoning_content"]),
            content: text(&message["content"]),
            calls: message["tool_calls"]
                .as_array()
                .into_iter()
                .flatten()
                .map(call)
                .collect(),
            reason: text(&choice["finish_reason"]),
            usage: reply["usage"].clone(),
        }
    }

    fn streamed(gateway: &Gateway, fields: &Value) -> Self {
        let stream = gateway.stream(&merged(ask_streamed("Hi"), fields)).finish();
        assert!(
            stream
                .deltas("reasoning")
                .eq(stream.deltas("reasoning_content"))
        );
        for (position, call) in stream.calls().iter().enumerate() {
            assert_eq!(call["index"], position);
        }
        Self {
            reasoning: stream.reasoning(),
            content: stream.complete_content(),
            calls: stream.calls().iter().map(call).collect(),
            reason: stream.finish_reason().to_owned(),
            usage: stream.usage().clone(),
        }
    }

    /// Asks both ways, each time of a new engine that plays `scripts` to their end.
    #[track_caller]
    fn of(scripts: &[Script], fields: Value) -> Self {
        Self::of_model("", scripts, fields)
    }

    #[track_caller]
    fn with_tokenizer(script: Script, fields: Value) -> Self {
        let settings = format!("tokenizer = {:?}", tools::tokenizer());
        Self::of_model(&settings, &[script], fields)
    }

    #[track_caller]
    fn of_model(settings: &str, scripts: &[Script], fields: Value) -> Self {
        let [collected, streamed] = [Self::collected, Self::streamed].map(|read| {
            let engine = Engine::playing(scripts);
            let model = Model::new(MODEL, [Route::new("a", engine.url())]);
            let gateway = Gateway::start(Config::new([model.with(settings)]));
            let turn = read(&gateway, &fields);
            assert_eq!(engine.requests().len(), scripts.len());
            assert_eq!(gateway.charges().len(), 1);
            turn
        });
        assert_eq!(collected, streamed);
        collected
    }

    fn said(&self) -> [&str; 3] {
        [&self.reasoning, &self.content, &self.reason]
    }
}

fn call(call: &Value) -> String {
    assert!(call["type"] == "function" && text(&call["id"]).starts_with("call_"));
    text(&call["function"]["name"]) + &text(&call["function"]["arguments"])
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn merged(mut request: Value, fields: &Value) -> Value {
    request
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    request
}

fn with_tool(tool_choice: &str) -> Value {
    let function =
        json!({"name": "f", "strict": true, "parameters": {"type": "object", "required": ["k"]}});
    json!({"tools": [{"type": "function", "function": function}], "tool_choice": tool_choice})
}

fn with_schema() -> Value {
    let schema = json!({"name": "s", "schema": {"type": "object", "required": ["k"]}});
    json!({"response_format": {"type": "json_schema", "json_schema": schema}})
}

fn calling(name: &str, arguments: &str) -> Script {
    Script::stream()
        .role()
        .call(0, name, arguments)
        .end("tool_calls")
}

#[test]
fn a_think_block_becomes_the_trace_and_its_tokens_are_reported() {
    let script = Script::stream()
        .content("<th")
        .content("ink>hm</")
        .content("think>ok");
    let turn = Turn::of(&[script.end("stop")], json!({}));
    assert_eq!(turn.said(), ["hm", "ok", "stop"]);
    assert_eq!(
        turn.usage["completion_tokens_details"]["reasoning_tokens"],
        2
    );
    assert_eq!(turn.usage["prompt_tokens_details"]["cached_tokens"], 0);
}

#[test]
fn a_model_or_a_route_can_be_set_as_pre_opened() {
    let engine = Engine::playing([Script::answer("hm</think>ok")]);
    let route = Route::new("a", engine.url());
    let by_model = Model::new(MODEL, [route.clone()]).with("reasoning = { pre_opened = true }");
    let by_route = Model::new(MODEL, [route.with("dialect = { pre_opened = true }")]);
    for model in [by_model, by_route] {
        let gateway = Gateway::start(Config::new([model]));
        assert_eq!(
            Turn::collected(&gateway, &json!({})).said(),
            ["hm", "ok", "stop"]
        );
    }
}

#[test]
fn a_plain_answer_is_streamed() {
    let choice = json!({"message": {"reasoning": "hm", "content": "ok"}, "finish_reason": "eos"});
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 30});
    let answer = Script::json(200, json!({"choices": [choice], "usage": usage}));
    let turn = Turn::of(&[answer], json!({}));
    assert_eq!(turn.said(), ["hm", "ok", "stop"]);
    assert_eq!(turn.usage["completion_tokens"], 25);
    assert_eq!(
        turn.usage["completion_tokens_details"]["reasoning_tokens"],
        23
    );
}

#[test]
fn an_error_at_200_or_an_abort_is_a_failed_attempt() {
    let error = Script::stream()
        .event(json!({"choices": [], "error": {"code": 502}}))
        .done();
    for failure in [
        error,
        Script::stream().role().end("abort"),
        Script::stream().role(),
    ] {
        let turn = Turn::of(&[failure, Script::answer("ok")], json!({}));
        assert_eq!(turn.said(), ["", "ok", "stop"]);
    }
}

#[test]
fn a_reply_ends_though_its_engine_never_does() {
    let script = Script::stream()
        .content("ok")
        .finish("stop")
        .bytes(": hi\n\n")
        .hang();
    assert_eq!(Turn::of(&[script], json!({})).said(), ["", "ok", "stop"]);
}

#[test]
fn sloppy_calls_arrive_dense_and_whole() {
    let script = Script::stream()
        .call(3, "f", "{\"k\":")
        .call(1, "f", "{\"k\":2}")
        .call(3, "f", "1}");
    let script = [script.end("stop")];
    let turn = Turn::of(&script, with_tool("auto"));
    assert_eq!(turn.calls, ["f{\"k\":1}", "f{\"k\":2}"]);
    assert_eq!(turn.reason, "tool_calls");

    let one_at_a_time = merged(with_tool("auto"), &json!({"parallel_tool_calls": false}));
    assert_eq!(Turn::of(&script, one_at_a_time).calls, ["f{\"k\":1}"]);
}

#[test]
fn invalid_calls_are_redone_unseen_and_unbilled() {
    let good = calling("f", "{\"k\":1}");
    let half_good = Script::stream()
        .call(0, "f", "{\"k\":0}")
        .call(1, "g", "{}")
        .end("tool_calls");
    let scripts = [half_good, calling("f", "{}"), good.clone()];
    let turn = Turn::of(&scripts, with_tool("auto"));
    assert_eq!(turn.calls, ["f{\"k\":1}"]);
    assert_eq!(turn.usage["completion_tokens"], 1);

    let silent = Script::stream().role().end("stop");
    assert_eq!(
        Turn::of(&[silent, good], with_tool("required")).calls,
        ["f{\"k\":1}"]
    );
}

#[test]
fn a_redo_goes_to_another_route() {
    let engines = [(); 2].map(|()| Engine::playing([calling("f", "{\"k")]));
    let gateway = Gateway::before(&engines);
    gateway
        .chat(&merged(ask("Hi"), &with_tool("auto")))
        .assert_error(502, "invalid_model_output");
    let mut attempts = engines.map(|engine| engine.requests().len());
    attempts.sort_unstable();
    assert_eq!(attempts, [1, 2]);
}

#[test]
fn a_redo_goes_on_from_text_that_was_streamed() {
    let first = Script::stream()
        .content("Let me look.")
        .call(0, "g", "{}")
        .end("tool_calls");
    let engine = Engine::playing([first, calling("f", "{\"k\":1}")]);
    let turn = Turn::streamed(&Gateway::before([&engine]), &with_tool("auto"));
    assert_eq!(
        (turn.content.as_str(), turn.calls.len()),
        ("Let me look.", 1)
    );
    assert_eq!(engine.request(1).prefill(), "Let me look.");
}

#[test]
fn output_that_stays_invalid_is_a_502_charged_once() {
    let cases = [
        (calling("f", "{\"k"), merged(ask("Hi"), &with_tool("auto"))),
        (
            calling("f", "{\"k"),
            merged(ask_streamed("Hi"), &with_tool("auto")),
        ),
        (Script::answer("{}"), merged(ask("Hi"), &with_schema())),
    ];
    for (script, request) in cases {
        let engine = Engine::playing([script]);
        let gateway = Gateway::before([&engine]);
        gateway
            .chat(&request)
            .assert_error(502, "invalid_model_output");
        assert_eq!(engine.requests().len(), 3);
        let charges = gateway.charges();
        assert_eq!(
            (charges.len(), &charges[0]["completion_tokens"]),
            (1, &json!(1))
        );
    }
}

#[test]
fn invalid_json_is_redone_if_collected_and_fails_the_stream_if_seen() {
    let engine = Engine::playing(["Sure: {}", "{\"k\": 1}", "{\"j\": 1}"].map(Script::answer));
    let gateway = Gateway::before([&engine]);
    assert_eq!(
        Turn::collected(&gateway, &with_schema()).content,
        "{\"k\": 1}"
    );

    let stream = gateway
        .stream(&merged(ask_streamed("Hi"), &with_schema()))
        .finish();
    assert_eq!(
        (stream.content().as_str(), stream.finish_reason()),
        ("{\"j\": 1}", "error")
    );
    assert!(stream.done && stream.error()["code"] == "stream_interrupted");
    assert_eq!(stream.usage()["completion_tokens"], 2);
    assert_eq!(engine.requests().len(), 3);
}

#[test]
fn output_cut_by_length_is_returned_as_it_is() {
    let json = Script::stream().content("{\"k").end("length");
    assert_eq!(
        Turn::of(&[json], with_schema()).said(),
        ["", "{\"k", "length"]
    );
    let call = Turn::of(
        &[Script::stream().call(0, "f", "{\"k").end("length")],
        with_tool("auto"),
    );
    assert_eq!(
        (call.calls, call.reason),
        (vec!["f{\"k".into()], "length".into())
    );
}

#[test]
fn a_schema_that_points_outside_itself_is_refused_before_dispatch() {
    let engine = Engine::telling("{}");
    let mut request = merged(ask("Hi"), &with_schema());
    request["response_format"]["json_schema"]["schema"] = json!({"$ref": engine.url() + "/schema"});
    let error = Gateway::before([&engine])
        .chat(&request)
        .assert_error(400, "invalid_request");
    assert_eq!(error["param"], "response_format");
    assert!(engine.requests().is_empty());
    assert!(
        engine
            .page_requests()
            .iter()
            .all(|page| page.target != "/v1/schema")
    );
}

#[test]
fn the_cap_cuts_only_a_route_that_ignores_it() {
    let capped = json!({"max_completion_tokens": 3});
    let ignoring = Script::stream()
        .reasoning("hm")
        .words("1 2 3 4 5 6 7 8")
        .hang();
    let turn = Turn::of(&[ignoring], capped.clone());
    assert_eq!(turn.said(), ["hm", "1 2", "length"]);
    assert_eq!(turn.usage["completion_tokens"], 3);
    assert_eq!(
        Turn::of(&[Script::answer("1 2 3")], capped).said(),
        ["", "1 2 3", "stop"]
    );
}

fn plain_answer(message: Value, reason: &str, tokens: Option<u32>) -> Script {
    let choice = json!({"message": message, "finish_reason": reason});
    let usage = json!({"prompt_tokens": 5, "completion_tokens": tokens});
    Script::json(200, json!({"choices": [choice], "usage": usage}))
}

#[test]
fn a_tokenizer_finds_the_cap_inside_a_chunk() {
    let message = json!({"reasoning": "Let me", "content": " one two three".repeat(1000)});
    let start = Script::stream()
        .reasoning("Let me")
        .content(" one two three");
    for ignoring in [
        plain_answer(message.clone(), "stop", Some(3002)),
        plain_answer(message, "length", None),
        start
            .clone()
            .content(" one two three")
            .finish("stop")
            .done(),
        // Fewer chunks than the cap.
        start
            .content(&" one two three".repeat(9))
            .content(" on")
            .hang(),
    ] {
        let turn = Turn::with_tokenizer(ignoring, json!({"max_tokens": 6}));
        assert_eq!(turn.said(), ["Let me", " one two three one", "length"]);
        assert_eq!(turn.usage["completion_tokens"], 6);
    }
}

#[test]
fn a_stream_that_dies_or_stalls_past_the_cap_ends_at_the_cap() {
    let model = |engine: &Engine| {
        let model = Model::new(
            MODEL,
            [Route::new("a", engine.url()), Route::new("b", engine.url())],
        );
        model.with(&format!("tokenizer = {:?}", tools::tokenizer()))
    };
    for failure in [Script::close, Script::hang] {
        let ignoring = failure(Script::stream().content("one two three four"));
        let engine = Engine::playing([ignoring, Script::answer(" five")]);
        let gateway = Gateway::start(Config::new([model(&engine)]));
        let turn = Turn::streamed(&gateway, &json!({"max_tokens": 3}));
        assert_eq!(turn.said(), ["", "one two three", "length"]);
        assert_eq!(turn.usage["completion_tokens"], 3);
    }
}

#[test]
fn a_route_that_keeps_to_the_cap_by_its_own_count_is_not_cut() {
    let text = "one two three four five six";
    let message = json!({"content": text});
    for (obeying, reason) in [
        (plain_answer(message.clone(), "stop", Some(5)), "stop"),
        (plain_answer(message, "length", None), "length"),
    ] {
        let turn = Turn::with_tokenizer(obeying, json!({"max_tokens": 5}));
        assert_eq!(turn.said(), ["", text, reason]);
        assert_eq!(turn.usage["completion_tokens"], 5);
    }
}

#[test]
fn a_call_in_one_chunk_with_no_usage_is_counted_by_the_tokenizer() {
    let arguments = json!({"k": " one".repeat(100)}).to_string();
    let script = Script::stream()
        .call(0, "f", &arguments)
        .finish("stop")
        .done();
    let turn = Turn::with_tokenizer(script, with_tool("auto"));
    assert!((100..110).contains(&turn.usage["completion_tokens"].as_u64().unwrap()));
}

#[test]
fn stop_applies_to_the_answer_alone_and_never_leaks() {
    let stop = json!({"stop": ["END"]});
    let script = Script::stream()
        .reasoning("say END last")
        .content("a EN")
        .content("D b")
        .hang();
    assert_eq!(
        Turn::of(&[script], stop.clone()).said(),
        ["say END last", "a ", "stop"]
    );
    let script = Script::stream()
        .content("a EN")
        .content("TRY E")
        .end("length");
    assert_eq!(
        Turn::of(&[script], stop).said(),
        ["", "a ENTRY E", "length"]
    );
}

#[test]
fn each_choice_is_repaired_by_itself() {
    let script = Script::stream()
        .content("a E")
        .choice(1)
        .content("<think>hm</think>ND")
        .choice(0)
        .content("ND x")
        .finish("length")
        .choice(1)
        .end("length");
    let engine = Engine::playing([script]);
    let gateway = Gateway::before([&engine]);
    let fields = json!({"n": 2, "stop": "END"});
    let reply = gateway.chat(&merged(ask("Hi"), &fields)).ok();
    let stream = gateway
        .stream(&merged(ask_streamed("Hi"), &fields))
        .finish();
    for (index, expected) in [["a ", "stop"], ["ND", "length"]].into_iter().enumerate() {
        let choice = &reply["choices"][index];
        assert_eq!(
            [&choice["message"]["content"], &choice["finish_reason"]],
            expected
        );

        let entries = stream.chunks.iter().map(|chunk| &chunk["choices"][0]);
        let own = entries.filter(|entry| entry["index"] == index);
        let (content, reason): (String, String) = own
            .map(|it| (text(&it["delta"]["content"]), text(&it["finish_reason"])))
            .unzip();
        assert_eq!([content, reason], expected);
    }
}

#[test]
fn nothing_in_a_reply_tells_the_engine() {
    let entry = json!({"id": "telltale", "token": "ok", "logprob": -0.5, "bytes": [111, 107]});
    let call = json!({"id": "telltale", "function": {"name": "f", "arguments": "{\"k\":1}"}});
    let chunk = |delta, finish_reason| {
        json!({
            "id": "telltale", "model": "telltale", "provider": "telltale",
            "system_fingerprint": "telltale", "timings": {"telltale": 1},
            "choices": [{
                "delta": delta, "logprobs": {"content": [entry]},
                "finish_reason": finish_reason, "native_finish_reason": "telltale",
            }],
            "usage": {"prompt_tokens": 3, "completion_tokens": 2, "cost": 7, "telltale": 1},
        })
    };
    let script = Script::stream()
        .header("server", "telltale")
        .header("x-request-id", "telltale")
        .event(chunk(
            json!({"content": "ok", "reasoning_details": ["telltale"]}),
            None,
        ))
        .event(chunk(json!({"tool_calls": [call]}), Some("stop")))
        .done();
    let engine = Engine::playing([script]);
    let gateway = Gateway::before([&engine]);
    let fields = merged(with_tool("auto"), &json!({"logprobs": true}));
    let logprobs = r#"[{"token":"ok","logprob":-0.5,"bytes":[111,107],"top_logprobs":[]}]"#;
    for request in [ask("Hi"), ask_streamed("Hi")] {
        let reply = gateway.chat(&merged(request, &fields));
        let all = format!("{:?}{}", reply.headers, reply.text());
        assert!(
            !all.contains("telltale") && !all.contains("timings"),
            "{all}"
        );
        assert_eq!(all.matches(logprobs).count(), 1, "{all}");
    }
}
