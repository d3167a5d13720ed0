//! Tool calls, as engines number, repeat and cut them.

use super::*;

/// A null index and empty strings are left out.
fn fragment(index: impl Into<Value>, id: &str, name: &str, arguments: &str) -> String {
    let present = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let function = json!({"name": present(name), "arguments": arguments});
    delta(json!({"tool_calls": [{"index": index.into(), "id": present(id), "function": function}]}))
}

fn calls(read: &Read) -> Vec<String> {
    let calls = read.completion().choices[0].calls.iter();
    calls
        .map(|call| format!("{}{}", call.name.decode(), call.arguments.decode()))
        .collect()
}

fn assembled(fragments: impl IntoIterator<Item = String>) -> Vec<String> {
    calls(&Case::plain().answer(fragments))
}

#[test]
fn calls_keep_their_order_of_first_sight_whatever_their_indices() {
    for (first, second) in [(1, 3), (-1, 0), (5, 2)] {
        let fragments = [
            fragment(first, "a", "f", "{\"k\":"),
            fragment(second, "b", "g", "{"),
            fragment(first, "", "", "1}"),
            fragment(second, "", "", "}"),
        ];
        assert_eq!(assembled(fragments), ["f{\"k\":1}", "g{}"]);
    }
}

#[test]
fn calls_that_share_an_index_or_an_id_stay_apart() {
    for index in [json!(0), Value::Null] {
        for [a, b] in [["a", "b"], ["", ""], ["a", "a"]] {
            let first = fragment(index.clone(), a, "f", "{\"k\":1}");
            let second = fragment(index.clone(), b, "f", "{\"k\":2}");
            assert_eq!(assembled([first, second]), ["f{\"k\":1}", "f{\"k\":2}"]);
        }
    }
    assert_eq!(
        assembled([fragment(0, "a", "f", ""), fragment(1, "a", "f", "")]),
        ["f{}", "f{}"]
    );
}

#[test]
fn repeated_ids_names_and_arguments_count_once() {
    let ls = |id, arguments| fragment(0, id, "ls", arguments);
    assert_eq!(assembled([ls("a", "{"), ls("a", "}")]), ["ls{}"]);
    assert_eq!(
        assembled([ls("a", "{\"k\":"), ls("a", "{}"), ls("", "}")]),
        ["ls{\"k\":{}}"]
    );
    assert_eq!(
        assembled([ls("a", "{\"k\":1}"), ls("a", "{\"k\":1}")]),
        ["ls{\"k\":1}"]
    );
    assert_eq!(
        assembled([ls("a", "{}"), fragment(0, "", "", "{\"k\":1}")]),
        ["ls{\"k\":1}"]
    );
    assert_eq!(
        assembled([ls("a", "{"), fragment(0, "b", "", "}")]),
        ["ls{}"]
    );
}

#[test]
fn a_name_may_come_late_or_in_pieces() {
    assert_eq!(
        assembled([fragment(0, "a", "", ""), fragment(0, "", "ls", "{}")]),
        ["ls{}"]
    );
    assert_eq!(
        assembled([fragment(0, "a", "get_", ""), fragment(0, "", "it", "{}")]),
        ["get_it{}"]
    );
}

#[test]
fn ids_are_our_own() {
    let read = Case::plain().answer([
        fragment(0, "", "f", ""),
        fragment(1, "chatcmpl-tool-1", "f", ""),
    ]);
    let ids = Vec::from_iter(
        read.completion().choices[0]
            .calls
            .iter()
            .map(|call| call.id.decode()),
    );
    assert!(
        ids.iter()
            .all(|id| id.starts_with("call_") && id.len() == 29)
    );
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn arguments_become_a_string_of_json() {
    for empty in ["", " ", "null"] {
        assert_eq!(assembled([fragment(0, "a", "now", empty)]), ["now{}"]);
    }
    let function = json!({"name": "f", "arguments": {"k": "\"é\""}});
    for shape in [
        json!({"tool_calls": [{"function": function}]}),
        json!({"function_call": function}),
    ] {
        assert_eq!(assembled([delta(shape)]), [r#"f{"k":"\"é\""}"#]);
    }
}

#[test]
fn the_finish_reason_follows_the_calls_but_length_stays() {
    let call = fragment(0, "a", "f", "{\"k");
    assert_eq!(
        read(&[&call, &finish("stop"), DONE]).reason(),
        Ok(FinishReason::ToolCalls)
    );
    assert_eq!(read(&[&call, DONE]).reason(), Ok(FinishReason::ToolCalls));
    assert_eq!(
        read(&[&content("a"), &finish("tool_calls")]).reason(),
        Ok(FinishReason::Stop)
    );

    let cut = read(&[&call, &finish("length"), &finish("stop"), DONE]);
    assert_eq!(
        (cut.reason(), calls(&cut)),
        (Ok(FinishReason::Length), vec!["f{\"k".into()])
    );
}

#[test]
fn arguments_do_not_depend_on_how_they_were_split() {
    let arguments = r#"{"a":{},"b":[{"c":"é🦀\"}{"},{}],"d":"\\"}"#;
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let (id, name) = [("", ""), ("a", "f")][round % 2];
        let pieces = split(&mut rng, arguments);
        let fragments = pieces.iter().map(|piece| fragment(0, id, name, piece));
        let body = fragment(0, "a", "f", "") + &String::from_iter(fragments) + DONE;
        let read = Case::plain().read_pieces([body.as_bytes()]);
        assert_eq!(calls(&read), [format!("f{arguments}")], "{pieces:?}");
        assert_eq!(read.tokens as usize, pieces.len() + 1);
    }
}

#[test]
fn a_turn_is_bounded_in_calls_and_bytes() {
    let many = String::from_iter((0..257).map(|index| fragment(index, "", "f", "{}")));
    let long = fragment(0, "", "", &"x".repeat(1 << 20)).repeat(9);
    for body in [many, long] {
        let read = Case::plain().read_pieces([body.as_bytes(), DONE.as_bytes()]);
        assert_eq!(read.reason(), Err(Fault::Broken));
    }
}
