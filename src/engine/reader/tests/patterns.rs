//! A chunk that is read by a pattern of its route means what it would if it were parsed.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// A reply in vLLM's forms, with every value that differs between replies.
fn reply(id: &str, prompt: u32, words: [&str; 3], reason: &str, call_count: u32) -> Vec<String> {
    let chunk = |choices: Value, count: u32| {
        event(json!({
            "id": id, "object": "chat.completion.chunk", "created": prompt * 1000, "model": "plain",
            "choices": choices, "seconds": f64::from(prompt) / 8.0,
            "usage": {"prompt_tokens": prompt, "total_tokens": prompt + count, "completion_tokens": count},
        }))
    };
    let entry = |delta: Value, reason: Option<&str>, stop: Option<&str>| json!([{"index": 0, "delta": delta, "finish_reason": reason, "stop_reason": stop}]);
    let trace = json!({"reasoning": words[0], "reasoning_content": words[0]});
    let call = |call: Value| chunk(entry(json!({"tool_calls": [call]}), None, None), 2);
    let more =
        |index: u32, text: &str| call(json!({"index": index, "function": {"arguments": text}}));
    let calls = (0..call_count).flat_map(|index| {
        let opening =
            call(json!({"index": index, "id": format!("{id}{index}"), "function": {"name": "f"}}));
        [
            opening,
            more(index, "{\"a\":"),
            more(index, "\"é\\n"),
            more(index, words[0]),
            more(index, "\"}"),
        ]
    });
    let mut chunks = vec![
        chunk(
            entry(json!({"role": "assistant", "content": ""}), None, None),
            0,
        ),
        chunk(entry(trace, None, None), 1),
        chunk(entry(json!({"content": words[1]}), None, None), 2),
        chunk(
            entry(json!({"content": words[2]}), Some(reason), Some(id)),
            4,
        ),
        chunk(json!([]), 4),
    ];
    chunks.splice(3..3, calls);
    chunks
}

/// A route that has served one reply.
fn warm_case() -> Case {
    let case = Case::plain();
    let body = reply("first", 9, ["a", "b", "c"], "stop", 1).concat() + DONE;
    case.read_pieces([body.as_bytes()]);
    case
}

#[test]
fn a_routes_second_reply_needs_no_parsing() {
    let chunks = reply("second \"id\"", 1234, ["Hm\n", " \"é\"", "\\"], "stop", 0);
    let (mut reader, mut read) = (warm_case().reader(), Read::default());
    for chunk in &chunks {
        let data = chunk["data: ".len()..].trim_end().as_bytes();
        assert!(
            reader
                .chunks
                .read_by_pattern(data, &mut |it| read.take(it))
                .unwrap()
        );
    }
    reader.feed(DONE.as_bytes(), &mut |delta| read.take(delta));

    assert_eq!((read.texts(), read.tokens), (["Hm\n", " \"é\"\\"], 4));
    let usage = read.completion().usage;
    assert_eq!((usage.prompt, usage.completion), (Some(1234), Some(4)));
}

#[test]
fn a_calls_arguments_need_no_parsing() {
    let mut reader = warm_case().reader();
    let chunks = reply("second", 12, ["x", "y", "z"], "stop", 1);
    reader.feed(chunks[..5].concat().as_bytes(), &mut |_| {});
    let data = chunks[5]["data: ".len()..].trim_end().as_bytes();
    assert_eq!(reader.chunks.read_by_pattern(data, &mut |_| {}), Ok(true));
}

#[test]
fn a_route_keeps_only_so_many_patterns() {
    let case = Case::plain();
    let chunk = |n: u32| event(json!({"choices": [{"delta": {"content": "a"}}], n.to_string(): 0}));
    assert_eq!(case.answer((0..100).map(chunk)).content.len(), 100);
    assert_eq!(format!("{:?}", case.target.patterns), "16 patterns");
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn patterns_and_the_parser_agree_on_a_damaged_reply(
        call_count in 0..3u32,
        which in any::<prop::sample::Index>(),
        at in any::<prop::sample::Index>(),
        removed in 0..3usize,
        inserted in r#"[\]{}:,"\\ \x1fé0-9.eu-]{0,2}|\\ud83d|99999999999"#,
        reason in "stop|length|abort",
    ) {
        let mut chunks = reply("id", 30, ["x", "y", "z"], &reason, call_count);
        let chunk = which.get_mut(&mut chunks);
        let at = at.index(chunk.len());
        chunk.replace_range(at..chunk.len().min(at + removed), &inserted);
        let body = chunks.concat() + DONE;

        // No pattern is used for a request that asks for logprobs.
        let mut parsed = Case::plain();
        parsed.request.logprobs = Some(0);
        let read = |case: &Case| case.read_pieces([body.as_bytes()]);
        prop_assert_eq!(read(&warm_case()), read(&parsed));
    }
}
