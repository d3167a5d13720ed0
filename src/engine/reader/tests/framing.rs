//! Framing, encoding and the shape of chunks.

use super::*;

#[test]
fn every_legal_framing_reads_alike() {
    let body = [&content("é"), &content(" \"🦀\"\n"), &finish("stop"), DONE].concat();
    let expected = read(&[&body]);
    assert_eq!(expected.content, "é \"🦀\"\n");
    let framings = [
        body.replace("data: ", "data:"),
        body.replace('\n', "\r\n"),
        body.replace('\n', "\r"),
        body.replace("\n\n", "\n"),
        body.replace("\"choices\":", "\"choices\":\ndata:\ndata: "),
        body.replace("\"choices\":", "\"choices\":\ndata: ")
            .replace('\n', "\r\n"),
        body.replace(
            "data: ",
            ": ping\n\nid: 4\nretry: 9\nevent: message\ndata: ",
        ),
        body.replace(
            "data: ",
            "event: ping\ndata: alive\n\ndata: {}\n\ndata:\n\ndata: ",
        ),
        format!("\u{feff}\r\n{body}"),
        body.trim_end().to_owned(),
    ];
    for framed in framings {
        assert_eq!(read(&[&framed]), expected, "{framed:?}");
    }
}

#[test]
fn a_plain_answer_to_a_stream_request_is_read() {
    let call = json!({"id": "a", "function": {"name": "f", "arguments": "{}"}});
    let message = json!({"content": "<think>hm</think>ok", "tool_calls": [call, call]});
    let answer = json!({
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 9},
    });
    let read = read(&[&format!("\n\n{answer:#}\n")]);
    assert_eq!(read.texts(), ["hm", "ok"]);
    assert_eq!(read.completion().choices[0].calls.len(), 2);
    assert_eq!(read.completion().usage.completion, Some(9));
}

#[test]
fn what_makes_no_sense_is_a_failure() {
    let two_chunks = content("a").trim_end().to_owned() + &content("b")[5..];
    for body in ["data: {\"choices\":[\n\n", "data: ok\n\n", &two_chunks] {
        let read = read(&[&content("a"), body, &finish("stop"), DONE]);
        assert_eq!(read.reason(), Err(Fault::Broken), "{body}");
    }
    for body in [
        "",
        "<html>Welcome</html>",
        "{}",
        "{\"choices\":[{\"message\":{\"content\":\"a",
    ] {
        assert_eq!(read(&[body]).reason(), Err(Fault::Broken), "{body}");
    }
}

#[test]
fn an_endless_line_is_given_up() {
    let (mut reader, mut read) = (Case::plain().reader(), Read::default());
    for _ in 0..17 {
        reader.feed(&vec![b'x'; 1 << 20], &mut |delta| read.take(delta));
    }
    assert_eq!(read.reason(), Err(Fault::Broken));
}

#[test]
fn a_chunk_that_resembles_the_last_is_still_read_for_what_it_is() {
    let sly = delta(json!({"content": "b", "reasoning": "hm"}));
    let read = Case::plain().answer([content("a"), sly, content(""), content("\",\"x\":\"")]);
    assert_eq!(read.texts(), ["hm", "ab\",\"x\":\""]);
    assert_eq!(read.tokens, 3);
}

#[test]
fn roles_comments_and_empty_deltas_are_no_tokens() {
    let body = [
        delta(json!({"role": "assistant", "content": null, "tool_calls": []})),
        ": keep-alive\n\n".into(),
        delta(json!({"content": "", "reasoning": "", "tool_calls": [{"index": 0}]})),
        delta(Value::Null),
    ];
    Case::plain()
        .reader()
        .feed(body.concat().as_bytes(), &mut |delta| panic!("{delta:?}"));
}

#[test]
fn broken_characters_are_mended() {
    let raw = |inside: &str| content("@").replace('@', inside);
    let halves = [
        raw(r"a\ud83e"),
        raw(r"\udd80"),
        raw(r"\ud83e"),
        raw("b"),
        raw(r"\\ud83e"),
    ];
    assert_eq!(Case::plain().answer(halves).content, "a🦀\u{fffd}b\\ud83e");

    let mut body = (content("a") + &content("@") + DONE).into_bytes();
    *body.iter_mut().find(|byte| **byte == b'@').unwrap() = 0xc3;
    assert_eq!(Case::plain().read(body).content, "a\u{fffd}");
}

#[test]
fn logprobs_take_one_shape() {
    let mut case = Case::plain();
    let chunk = |text, logprobs| {
        event(json!({"choices": [{"delta": {"content": text}, "logprobs": logprobs}]}))
    };
    let top =
        json!([{"id": 2, "token": "b", "logprob": null}, {"id": 1, "token": "a", "logprob": -0.5}]);
    let modern =
        json!({"content": [{"id": 1, "token": "a", "logprob": -0.5, "top_logprobs": top}]});
    let older =
        json!({"tokens": ["a"], "token_logprobs": [-0.5], "top_logprobs": [{"b": -3, "a": -0.5}]});
    let partial = json!({"content": [{"token": "", "logprob": -1.0, "bytes": [195]}]});
    let chunks = [chunk("a", modern), chunk("a", older), chunk("", partial)];
    assert_eq!(case.answer(chunks.clone()).logprobs, [] as [Value; 0]);

    case.request.logprobs = Some(1);
    let best = json!({"token": "a", "logprob": -0.5, "bytes": [97]});
    let entry = json!({"token": "a", "logprob": -0.5, "bytes": [97], "top_logprobs": [best]});
    let partial = json!({"token": "", "logprob": -1.0, "bytes": [195], "top_logprobs": []});
    assert_eq!(
        case.answer(chunks).logprobs,
        [entry.clone(), entry, partial]
    );
}

#[test]
fn logprobs_that_would_swell_without_bound_fail_the_attempt() {
    let mut case = Case::plain();
    case.request.logprobs = Some(1);
    let entries = "0,".repeat(600_000);
    let body = format!(
        "data: {{\"choices\":[{{\"delta\":{{\"content\":\"a\"}},\"logprobs\":{{\"content\":[{entries}0]}}}}]}}\n\n{DONE}"
    );
    assert_eq!(
        case.read_pieces([body.as_bytes()]).reason(),
        Err(Fault::Broken)
    );
}
