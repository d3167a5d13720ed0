//! The trace, in its fields and in tags.

use super::*;
use crate::canonical::{Constraint, Effort, OutputFormat, Thinking};
use crate::repair::{Markers, THINK_MARKERS};

/// However `text` is cut into deltas, it gives this trace and answer, and each delta counts once.
#[track_caller]
fn check(case: &Case, text: &str, expected: [&str; 2]) {
    let mut rng = fastrand::Rng::with_seed(1);
    let halves = text
        .char_indices()
        .skip(1)
        .map(|(at, _)| vec![&text[..at], &text[at..]]);
    for pieces in halves.chain((0..20).map(|_| split(&mut rng, text))) {
        let body = String::from_iter(pieces.iter().map(|piece| content(piece))) + DONE;
        for body in [body.replace('<', r"\u003c").replace('/', r"\/"), body] {
            let read = case.read_pieces([body.as_bytes()]);
            assert_eq!(read.texts(), expected, "{pieces:?}");
            assert_eq!(read.tokens as usize, pieces.len(), "{pieces:?}");
        }
    }
}

fn pre_opened() -> Case {
    Case::on(Engine::Vllm, "qwen3.5")
}

#[test]
fn a_think_block_moves_to_the_trace_wherever_it_is_split() {
    let case = Case::plain();
    check(&case, "<think>hm</think>ok", ["hm", "ok"]);
    check(
        &case,
        "\n<think>a < b</t é</think>\n\n ok\n",
        ["a < b</t é", " ok\n"],
    );
    check(&case, "<mm:think>hm</mm:think>ok", ["hm", "ok"]);
    check(&case, "<think></think>ok", ["", "ok"]);
    check(&case, "</think>\nok", ["", "ok"]);
}

#[test]
fn what_only_resembles_a_block_is_kept() {
    let case = Case::plain();
    for text in ["<th", " \n", " <thing>", "say <think>hm</think> aloud"] {
        check(&case, text, ["", text]);
    }
    check(&case, "<think>hm</thi", ["hm</thi", ""]);
    check(&case, "<think>a</think>b</think>", ["a", "b</think>"]);
}

#[test]
fn a_pre_opened_block_needs_only_its_closing_tag() {
    check(&pre_opened(), "hm</think>ok", ["hm", "ok"]);
    check(&pre_opened(), "<think>hm</think>ok", ["hm", "ok"]);

    let mut configured = Case::plain();
    configured.target.dialect.pre_opened = Some(true);
    check(&configured, "hm</think>ok", ["hm", "ok"]);
}

#[test]
fn a_pre_opened_model_does_not_lose_its_answer() {
    assert_eq!(
        pre_opened().answer([trace("hm"), content("ok")]).texts(),
        ["hm", "ok"]
    );
    check(&pre_opened(), "no tag", ["", "no tag"]);
    let long = "word ".repeat(20_000);
    let read = pre_opened().read_pieces([(content(&long) + DONE).as_bytes()]);
    assert_eq!(read.texts(), ["", &long]);
    assert_eq!(
        pre_opened()
            .read(content("cut") + &finish("length"))
            .texts(),
        ["cut", ""]
    );

    let mut off = pre_opened();
    off.request.thinking = Thinking::Effort(Effort::None);
    check(&off, "ok", ["", "ok"]);

    let mut constrained = pre_opened();
    constrained.request.format = OutputFormat::JsonObject;
    check(&constrained, "{}", ["", "{}"]);
    check(&constrained, "hm</think>{}", ["hm", "{}"]);
}

#[test]
fn a_pre_opened_block_is_held_only_until_the_route_has_shown_where_its_traces_go() {
    let so_far = |case: &Case| case.read_pieces([content("hm").as_bytes()]);
    let (mut closing, splitting) = (pre_opened(), pre_opened());
    closing.request.stream = true;
    assert_eq!(so_far(&closing).texts(), ["", ""]);
    closing.answer([content("hm</think>ok")]);
    assert_eq!(so_far(&closing).texts(), ["hm", ""]);
    assert_eq!(closing.answer([content("hm")]).texts(), ["hm", ""]);
    splitting.answer([trace("hm"), content("ok")]);
    assert_eq!(so_far(&splitting).texts(), ["", "hm"]);

    let mut capped = pre_opened();
    capped.request.max_tokens = Some(2);
    let past_cap = content("a").repeat(3);
    assert_eq!(capped.read_pieces([past_cap.as_bytes()]).reasoning, "aaa");
}

#[test]
fn a_collected_block_that_never_closes_is_the_answer_whatever_the_route_has_shown() {
    let case = pre_opened();
    check(&case, "hm</think>ok", ["hm", "ok"]);
    check(&case, "just an answer", ["", "just an answer"]);
}

#[test]
fn json_of_any_type_is_the_answer_though_the_prompt_opens_a_block() {
    let mut case = pre_opened();
    (case.request.format, case.request.stream) = (OutputFormat::JsonObject, true);
    check(
        &case,
        "\"Oslo\", I think</think>1",
        ["\"Oslo\", I think", "1"],
    );
    for json in ["\"Oslo\"", "-1.5", "7", "true", "false", "null"] {
        check(&case, json, ["", json]);
    }
    let so_far = case.read_pieces([content("Hm").as_bytes()]);
    assert_eq!(so_far.texts(), ["Hm", ""]);
}

#[test]
fn text_under_a_grammar_is_the_answer_though_the_prompt_opens_a_block() {
    let mut case = pre_opened();
    case.answer([content("hm</think>ok")]);
    let extensions = case.request.extensions.get_or_insert_default();
    extensions.constraint = Some(Constraint::Regex(Text::encode("yes|no")));
    check(&case, "yes", ["", "yes"]);
    let parsed = case.answer([trace("hm"), content("no")]);
    assert_eq!(parsed.texts(), ["hm", "no"]);
}

#[test]
fn the_markers_of_every_family_are_read_as_think_is() {
    for [opener, closer] in THINK_MARKERS {
        let text = format!("{opener}hm{closer}\nok");
        check(&Case::plain(), &text, ["hm", "ok"]);
        let quoted = format!("See {text}");
        check(&Case::plain(), &quoted, ["", &quoted]);
    }
    check(
        &Case::plain(),
        "[THINK]a</think>[/THINK]b",
        ["a</think>", "b"],
    );
    let kimi = "hm<|close|>think<|sep|><|open|>response<|sep|>ok<|close|>response<|sep|>";
    check(&pre_opened(), kimi, ["hm", "ok"]);

    for (mut case, text) in [(Case::plain(), "BEGIN hm END"), (pre_opened(), "hm END")] {
        let think = Some(["BEGIN ".into(), " END".into()]);
        case.target.markers = Markers {
            think,
            ..Markers::default()
        }
        .into();
        check(&case, &format!("{text}\nok"), ["hm", "ok"]);
    }
}

#[test]
fn a_model_may_leave_out_what_its_template_writes_around_the_markers() {
    for (model, text) in [
        ("gpt-oss", "<|channel|>analysis<|message|>hm<|end|>ok"),
        ("glm-4.5", "<think>hm</think>ok"),
        ("seed-oss", "<seed:think>hm</seed:think>ok"),
        ("kimi-k3", "hm<|close|>think<|sep|>ok"),
    ] {
        let case = Case::on(Engine::Vllm, model);
        check(&case, text, ["hm", "ok"]);
    }
}

#[test]
fn a_resumed_trace_ends_at_the_closer_of_its_family() {
    for (model, closer) in [("gpt-oss", "<|end|>"), ("gemma-4", "<channel|>")] {
        let mut case = Case::on(Engine::Sglang, model);
        case.target.dialect.splits_trace = false;
        case.resume = Some(["Let me".into(), "".into()]);
        check(&case, &format!(" see{closer}ok"), [" see", "ok"]);
    }
}

#[test]
fn the_line_breaks_after_a_resumed_trace_are_dropped() {
    let mut case = pre_opened();
    case.resume = Some(["hm".into(), "".into()]);
    assert_eq!(case.answer([content("\n\n")]).texts(), ["", ""]);
}

#[test]
fn a_chunk_that_may_end_in_a_tag_is_held_whole() {
    let read = read(&[&content("<think>"), &content("a"), &content(" b<")]);
    assert_eq!((read.reasoning.as_str(), read.tokens), ("a", 3));
}

#[test]
fn holding_is_bounded() {
    let body = content("<think>") + &content("<").repeat(3000);
    assert!(Case::plain().read_pieces([body.as_bytes()]).reasoning.len() > 1900);
    let body = content(" ").repeat(3000);
    assert_eq!(
        Case::plain().read_pieces([body.as_bytes()]).content.len(),
        3000
    );
}

#[test]
fn either_field_name_gives_one_copy() {
    let read = Case::plain().answer([
        delta(json!({"reasoning": "a"})),
        delta(json!({"reasoning_content": "b", "reasoning": null})),
        delta(json!({"reasoning": "c", "reasoning_content": "c"})),
        delta(json!({"reasoning": "d", "reasoning_content": "d"})),
        delta(json!({"reasoning": "e", "reasoning_content": "", "content": "\n\nok"})),
    ]);
    assert_eq!((read.texts(), read.tokens), (["abcde", "ok"], 5));
}

#[test]
fn content_may_be_an_array_of_parts() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]});
    let read = Case::plain().answer([
        delta(json!({"content": [thinking]})),
        delta(json!({"content": [thinking, {"type": "text", "text": "o"}]})),
        content("k"),
    ]);
    assert_eq!(read.texts(), ["hmhm", "ok"]);
}

#[test]
fn logprobs_cover_the_answer_alone() {
    let mut case = Case::plain();
    case.request.logprobs = Some(0);
    let tokens_with_logprobs = |tokens: &[&str]| {
        let read = case.answer(tokens.iter().map(|token| {
            let logprobs = json!({"content": [{"token": token, "logprob": -1}]});
            event(json!({"choices": [{"delta": {"content": token}, "logprobs": logprobs}]}))
        }));
        Vec::from_iter(read.logprobs.iter().map(|entry| entry["token"].clone()))
    };
    assert_eq!(
        tokens_with_logprobs(&["<think>", "hm", "</think>", "\n\n", "ok"]),
        ["ok"]
    );
    assert_eq!(tokens_with_logprobs(&[" ", "<", "b>"]), [" ", "<", "b>"]);
}
