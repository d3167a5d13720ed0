//! Slips that engines are known to make, each mended with no second generation where that is possible.

use super::*;

const CALL: &str = r#"read_file{"path":"a.txt"}"#;
const HERMES: &str =
    r#"<tool_call>{"name": "read_file", "arguments": {"path":"a.txt"}}</tool_call>"#;

fn with_reader() -> Value {
    let properties = json!({
        "path": {"type": "string"}, "limit": {"type": "integer"}, "tags": {"type": "array"},
    });
    let parameters = json!({"type": "object", "properties": properties});
    let function = json!({"name": "read_file", "strict": true, "parameters": parameters});
    json!({"tools": [{"type": "function", "function": function}]})
}

fn good_call() -> Script {
    calling("read_file", r#"{"path":"a.txt"}"#)
}

#[track_caller]
fn assert_only_call(turn: &Turn) {
    assert_eq!([&turn.content, &turn.reason], ["", "tool_calls"]);
    assert_eq!(turn.calls, [CALL]);
}

#[test]
fn a_call_left_in_the_content_is_a_call_and_is_charged_as_written() {
    for text in [
        HERMES,
        "<function=read_file> <parameter=path>a.txt</parameter> </function> </tool_call>",
        r#"<|tool_calls_section_begin|> <|tool_call_begin|>functions.read_file:0 <|tool_call_argument_begin|>{"path":"a.txt"}<|tool_call_end|> <|tool_calls_section_end|>"#,
    ] {
        let turn = Turn::of(&[Script::answer(text)], with_reader());
        assert_only_call(&turn);
        assert_eq!(turn.usage["completion_tokens"], 4);
    }
}

#[test]
fn a_call_that_ends_the_trace_is_a_call() {
    let script = Script::stream().reasoning("Look.").reasoning(HERMES);
    let turn = Turn::of(&[script.end("stop")], with_reader());
    assert_only_call(&turn);
    assert_eq!(turn.reasoning, "Look.");
}

#[test]
fn text_before_a_written_call_is_streamed_at_once() {
    let gate = Gate::default();
    let script = Script::stream().content("Look.").content("<tool_call>");
    let rest = HERMES.trim_start_matches("<tool_call>");
    let engine = Engine::playing([script.wait(&gate).content(rest).end("stop")]);
    let gateway = Gateway::before([&engine]);
    let mut events = gateway.stream(&merged(ask_streamed("Hi"), &with_reader()));
    assert_eq!(events.take_content(1), "Look.");
    gate.open();
    let stream = events.finish();
    assert_eq!(stream.complete_content(), "Look.");
    assert_eq!(call(&stream.calls()[0]), CALL);
}

#[test]
fn a_call_that_the_engine_loses_or_refuses_is_redone() {
    let lost = Script::stream().delta(json!({"tool_calls": []}));
    let error = json!({"error": {"type": "invalid_request_error", "code": "tool_use_failed"}});
    for slip in [
        lost.end("tool_calls"),
        Script::stream().role().event(error.clone()),
        Script::json(400, error),
    ] {
        assert_only_call(&Turn::of(&[slip, good_call()], with_reader()));
    }
}

#[test]
fn a_name_and_the_types_of_arguments_are_mended() {
    let arguments = json!({"path": "7", "limit": "5", "tags": "[\"x\"]"}).to_string();
    let turn = Turn::of(
        &[calling("repo_browser.Read_File", &arguments)],
        with_reader(),
    );
    assert_eq!(
        turn.calls,
        [r#"read_file{"path":"7","limit":5,"tags":["x"]}"#]
    );
}

#[test]
fn a_call_that_the_cap_cuts_is_length() {
    let start = Script::stream().call(0, "read_file", r#"{"path":"a"#);
    let cut = (0..15).fold(start, |script, _| script.arguments(0, "/a/b/c/d"));
    let script = cut.finish("tool_calls").usage(10, 64).done();
    let fields = merged(with_reader(), &json!({"max_tokens": 64}));
    for script in [script.clone().without_running_usage(), script] {
        assert_eq!(Turn::of(&[script], fields.clone()).reason, "length");
    }
}

#[test]
fn a_written_call_that_runs_past_the_cap_is_charged_the_cap() {
    let start = Script::stream().content(HERMES.trim_end_matches(r#"a.txt"}}</tool_call>"#));
    let endless = (0..20).fold(start, |script, _| script.content("/a"));
    let script = endless.end("stop").without_running_usage();
    let fields = merged(with_reader(), &json!({"max_tokens": 5}));
    for turn in [
        Turn::of(std::slice::from_ref(&script), fields.clone()),
        Turn::with_tokenizer(script, fields),
    ] {
        assert_eq!(turn.said(), ["", "", "length"]);
        assert_eq!(turn.usage["completion_tokens"], 5);
    }
}

#[test]
fn a_bad_call_after_a_streamed_trace_is_invalid_output_with_no_content() {
    let bad = Script::stream().content("\n\n").call(0, "read_file", "{");
    let first = Script::stream().reasoning("Hm.").call(0, "read_file", "{");
    let engine = Engine::playing([first, bad].map(|script| script.end("tool_calls")));
    let gateway = Gateway::before([&engine]);
    let request = merged(ask_streamed("Hi"), &with_reader());
    let stream = gateway.stream(&request).finish();
    assert_eq!([stream.reasoning(), stream.content()], ["Hm.", ""]);
    assert_eq!(stream.error()["code"], "invalid_model_output");
}

#[test]
fn other_families_markers_and_empty_events_leave_no_mark() {
    let harmony = "<|channel|>analysis<|message|>Add them.<|end|><|start|>assistant<|channel|>final<|message|>Five.";
    let null = "data: null\n\n";
    let gemma = Script::stream()
        .bytes(null)
        .content("<|channel>thought\nAdd them.<channel|>")
        .bytes(null)
        .content("Five.")
        .content("<turn|>")
        .finish("stop")
        .bytes(null);
    for script in [Script::answer(harmony), gemma.usage(10, 3).done()] {
        let turn = Turn::of(&[script], json!({}));
        assert_eq!(turn.said(), ["Add them.", "Five.", "stop"]);
    }
}

#[test]
fn json_in_a_fence_or_in_the_trace_is_the_answer() {
    let as_trace = |json| Script::stream().reasoning(json).end("stop");
    for scripts in [
        &[Script::answer("```json\n{\"k\": 1}\n```")][..],
        &[as_trace("{\"k\": 1}")],
        &[as_trace("{\"j\": 1}"), as_trace("{\"k\": 1}")],
    ] {
        let turn = Turn::of(scripts, with_schema());
        assert_eq!(turn.said(), ["", "{\"k\": 1}", "stop"]);
    }
}

#[test]
fn a_long_block_that_never_closes_is_the_answer_once() {
    let part = "word ".repeat(1000);
    let script = (0..20).fold(Script::stream(), |script, _| script.content(&part));
    let settings = "reasoning = { pre_opened = true }";
    let turn = Turn::of_model(settings, &[script.end("stop")], json!({}));
    assert_eq!(turn.said(), ["", &part.repeat(20), "stop"]);
}
