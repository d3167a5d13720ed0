//! Where a continuation meets the text that it goes on from.

use super::*;

fn resuming(engine: Engine, reasoning: &str, content: &str) -> Case {
    Case {
        resume: Some([reasoning.into(), content.into()]),
        ..Case::on(engine, "qwen3.5")
    }
}

fn goes_on(case: &Case, pieces: &[&str]) -> (String, u32) {
    let read = case.answer(pieces.iter().map(|piece| content(piece)));
    (read.content, read.tokens)
}

#[test]
fn trimmed_whitespace_is_not_repeated() {
    let case = resuming(Engine::Vllm, "", "One.\n\n");
    assert_eq!(goes_on(&case, &["\n", "\nTwo", "\n"]), ("Two\n".into(), 2));
    assert_eq!(goes_on(&case, &["\n\n\nTwo"]), ("\nTwo".into(), 1));
    assert_eq!(goes_on(&case, &["Two"]), ("Two".into(), 1));
}

#[test]
fn whitespace_after_an_exact_prefill_is_new() {
    assert_eq!(
        goes_on(&resuming(Engine::LlamaCpp, "", "One.\n"), &["\n"]),
        ("\n".into(), 1)
    );
}

#[test]
fn an_expected_echo_is_dropped_wherever_it_is_split() {
    let case = resuming(Engine::Mistral, "", "It is é, ");
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        assert_eq!(
            goes_on(&case, &split(&mut rng, "It is é, I say.")).0,
            "I say."
        );
        assert_eq!(goes_on(&case, &split(&mut rng, "It isn't")).0, "It isn't");
    }
    assert_eq!(goes_on(&case, &["It"]).0, "It");
}

#[test]
fn an_unexpected_echo_is_believed_only_if_no_token_could_be_it() {
    assert_eq!(goes_on(&resuming(Engine::Vllm, "", "ha"), &["ha"]).0, "ha");
    let long = resuming(Engine::Vllm, "", "The sum of the two is");
    assert_eq!(
        goes_on(&long, &["The sum of the two is", " 4"]),
        (" 4".into(), 1)
    );

    let whole =
        json!({"choices": [{"message": {"content": "It is four."}, "finish_reason": "stop"}]});
    assert_eq!(
        resuming(Engine::LlamaCpp, "", "It")
            .read(whole.to_string())
            .content,
        " is four."
    );
}

#[test]
fn a_continuation_classed_as_reasoning_is_the_answer() {
    let read = resuming(Engine::Vllm, "hm", "It is").answer([trace(" four"), trace(".")]);
    assert_eq!(read.texts(), ["", " four."]);
}

#[test]
fn a_trace_goes_on_in_its_field_or_up_to_its_closing_tag() {
    let by_field = resuming(Engine::LlamaCpp, "Let me", "");
    assert_eq!(
        by_field.answer([trace(" see"), content("ok")]).texts(),
        [" see", "ok"]
    );
    assert_eq!(by_field.answer([content("ok")]).texts(), ["", "ok"]);

    let mut by_tag = resuming(Engine::Sglang, "Let me", "");
    by_tag.target.dialect.splits_trace = false;
    assert_eq!(by_tag.answer([content("ok")]).content, "ok");
    assert_eq!(
        by_tag.answer([content(" see</think>ok")]).texts(),
        [" see", "ok"]
    );
    assert_eq!(
        by_tag.answer([trace(" see"), content("ok")]).texts(),
        [" see", "ok"]
    );
}

#[test]
fn a_clients_own_prefill_has_a_seam_too() {
    let mut case = Case::plain();
    case.request
        .messages
        .push(Message::text(Role::Assistant, "Answer: "));
    assert_eq!(goes_on(&case, &[" yes"]).0, "yes");
}
