//! A resumed prompt is what the model would have seen, and resumed JSON stays valid.

use crate::parsers::{call_text, with_reasoning, with_weather_tool};
use crate::session::*;
use crate::support::*;

run_on! {
    an_answer_is_resumed_with_its_trace: vllm sglang;
    a_trace_is_resumed_as_it_was: vllm sglang llamacpp ollama;
    a_break_in_a_call_after_a_trace_leaves_no_stray_text: vllm sglang;
    line_breaks_at_the_seam_are_not_doubled: vllm sglang llamacpp ollama;
    strict_json_ends_valid_wherever_it_breaks: vllm sglang llamacpp ollama;
}

const TRACE: &str = "The air scatters short waves more than long ones.";

/// Streams a request whose first attempt is interrupted. Gives the figures of the first two too.
fn interrupted(session: &Session, request: &Value, at: Interruption) -> (Streamed, [Tokens; 2]) {
    let question = request["messages"][0]["content"].as_str().unwrap();
    session.relay.watch(&question[..4], Some(at));
    let stream = session.keln.stream(request).finish();
    let attempts = [(); 2].map(|()| Tokens::of(session.relay.next_stream().usage()));
    (stream, attempts)
}

/// The relay reads the first attempt to its end, so both must come to the same tokens in all.
#[track_caller]
fn assert_same_tokens([first, second]: [Tokens; 2], tolerance: u64) {
    assert!(second.prompt > first.prompt, "{first:?} {second:?}");
    let [whole, resumed] = [first, second].map(|it| it.prompt + it.output);
    assert!(whole.abs_diff(resumed) <= tolerance, "{first:?} {second:?}");
}

fn an_answer_is_resumed_with_its_trace(session: &Session) {
    let prompt = say(&format!("{TRACE}</think>The sky is blue by day."));
    let request = with_reasoning(greedy(&prompt, 48));
    let (stream, attempts) = interrupted(session, &request, Interruption::Close(3));
    assert_eq!(stream.complete_content(), "The sky is blue by day.");
    // Without the template, keln cannot know whether line breaks follow the closer.
    assert_same_tokens(attempts, 2);
}

fn a_trace_is_resumed_as_it_was(session: &Session) {
    let prompt = match session.engine.forces_text {
        true => say(&format!("{TRACE}</think>Blue.")),
        false => STORY.to_owned(),
    };
    let request = with_reasoning(greedy(&prompt, 16));
    let (stream, attempts) = interrupted(session, &request, Interruption::CloseInTrace(4));
    assert_same_tokens(attempts, 0);
    assert!(
        !session.engine.forces_text || stream.reasoning() == TRACE,
        "{stream:?}"
    );
}

fn a_break_in_a_call_after_a_trace_leaves_no_stray_text(session: &Session) {
    let prompt = say(&format!("I look.</think>\n\n{}", call_text("Oslo")));
    let request = with_reasoning(with_weather_tool(greedy(&prompt, 64)));
    let (stream, [first, _]) = interrupted(session, &request, Interruption::CloseInCall(2));
    assert_eq!(
        [stream.reasoning(), stream.complete_content()],
        ["I look.", ""]
    );
    assert_eq!(stream.calls().len(), 1, "{stream:?}");
    assert_eq!(Tokens::of(stream.usage()).prompt, first.prompt);
}

fn line_breaks_at_the_seam_are_not_doubled(session: &Session) {
    let request = greedy("List three fruits.", 16);
    session.relay.watch("List", None);
    let whole = session.keln.stream(&request).finish().complete_content();
    let own = session.relay.next_stream();
    let chunks = own.deltas("content").filter_map(Value::as_str);
    let chunks: Vec<_> = chunks.filter(|it| !it.is_empty()).collect();
    let breaks = chunks.windows(2).position(|it| it == ["\n", "\n"]);
    let at = Interruption::Close(breaks.expect(&whole) + 2);
    assert_eq!(
        interrupted(session, &request, at).0.complete_content(),
        whole
    );
}

fn strict_json_ends_valid_wherever_it_breaks(session: &Session) {
    let text = json!({"type": "string"});
    let schema = json!({
        "type": "object", "properties": {"city": text, "country": text},
        "required": ["city", "country"], "additionalProperties": false,
    });
    let request = with_schema(greedy("Name one city.", 64), &schema);
    for chunks in [1, 4, 8, 12] {
        let (stream, _) = interrupted(session, &request, Interruption::Close(chunks));
        let place: Value = serde_json::from_str(&stream.complete_content()).unwrap();
        assert!(jsonschema::is_valid(&schema, &place), "{chunks}: {place}");
    }
}

pub fn with_schema(request: Value, schema: &Value) -> Value {
    let format = json!({"name": "answer", "strict": true, "schema": schema});
    let format = json!({"type": "json_schema", "json_schema": format});
    with(request, json!({"response_format": format}))
}
