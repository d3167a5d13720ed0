use serde_json::json;

use super::engine::Mishap::{Reset, Status};
use super::engine::{Conduct, PROMPT_TOKENS, Story};
use super::world::{Behaviour, CONTINUES, Report, World, request};
use crate::admission::Quota;
use crate::canonical::{Abilities, ErrorCode, FinishReason, Money, Request};
use crate::store::{AttemptOutcome, ChargeOutcome};
use crate::tokens::estimate_prompt;

const PROMPT: u32 = PROMPT_TOKENS as u32;

fn story() -> Story {
    Story::new("", "a| b| c| d")
}

fn world() -> World {
    World::new(&[CONTINUES; 2])
}

fn own_prompt_count() -> u32 {
    estimate_prompt(&request(true))
}

/// Prompt tokens, completion tokens, and whether either is our own count.
fn billed(report: &Report) -> (u32, u32, bool) {
    let charge = &report.charges[0];
    assert_eq!(report.charges.len(), 1);
    (
        charge.usage.tokens.prompt,
        charge.usage.tokens.completion,
        charge.estimated,
    )
}

fn reporting(usage: serde_json::Value) -> [Conduct; 1] {
    [Conduct {
        usage: Some(usage),
        ..Conduct::healthy()
    }]
}

#[test]
fn one_attempt_is_charged_by_the_engines_figures() {
    let script = reporting(json!({
        "prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60},
    }));
    let report = world().play(request(true), &story(), &script);
    assert_eq!(billed(&report), (100, 7, false));
    assert_eq!(report.charge().usage.cost, Money(40 * 10 + 60 + 7 * 100));
}

#[test]
fn figures_that_are_missing_or_cannot_be_true_are_our_own() {
    for usage in [
        json!(null),
        json!({"prompt_tokens": 0, "completion_tokens": 0}),
        json!({"prompt_tokens": 9_000_000, "completion_tokens": 9_000_000}),
    ] {
        let report = world().play(request(true), &story(), &reporting(usage));
        assert_eq!(billed(&report), (own_prompt_count(), 4, true));
    }
    let script = reporting(json!({
        "prompt_tokens": 5, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 60},
    }));
    assert!(
        world()
            .play(request(true), &story(), &script)
            .charge()
            .usage
            .tokens
            .cached
            <= 5
    );
}

#[test]
fn reasoning_is_counted_by_its_share_of_the_bytes() {
    let report = world().play(request(true), &Story::new("aa|bb|cc", "dd"), &[]);
    assert_eq!(report.charge().usage.tokens.reasoning, 3);
}

#[test]
fn only_the_winner_is_charged_and_the_operator_pays_for_the_rest() {
    let script = [
        Conduct::after(0, Status(500)),
        Conduct::first_token_at(1 << 20),
    ];
    let report = World::new(&[CONTINUES; 3]).play(request(true), &story(), &script);
    assert_eq!(billed(&report), (PROMPT, 4, false));
    let attempts = report.charge().attempts.iter();
    assert_eq!(
        attempts
            .map(|attempt| (attempt.outcome, attempt.cost.0))
            .collect::<Vec<_>>(),
        [
            (AttemptOutcome::Failed, 0),
            (AttemptOutcome::Cancelled, 100),
            (AttemptOutcome::Finished, 500)
        ]
    );
}

#[test]
fn a_resumed_request_pays_for_its_prompt_and_each_token_once() {
    let script = [Conduct::after(1, Reset), Conduct::after(2, Reset)];
    assert_eq!(
        billed(&world().play(request(true), &story(), &script)),
        (PROMPT, 4, true)
    );
}

#[test]
fn a_reply_that_we_cut_is_charged_for_what_was_accepted() {
    let capped = Request {
        max_tokens: Some(3),
        ..request(true)
    };
    let report = world().play(
        capped,
        &story(),
        &[Conduct {
            obeys_cap: false,
            ..Conduct::healthy()
        }],
    );
    assert_eq!(
        (&report.content[..], report.finish),
        ("a b c", Some(FinishReason::Length))
    );
    assert_eq!(billed(&report), (own_prompt_count(), 3, true));

    let stopping = Request {
        stop: vec!["b".into()],
        ..request(true)
    };
    assert_eq!(
        billed(&world().play(stopping, &story(), &[])),
        (own_prompt_count(), 2, true)
    );
}

#[test]
fn an_interrupted_stream_is_charged_and_says_so() {
    let script = [Conduct::after(2, Reset)];
    let report = World::new(&[Abilities::empty()]).play(request(true), &story(), &script);
    assert_eq!(billed(&report), (own_prompt_count(), 2, true));
    assert_eq!(report.charge().outcome, ChargeOutcome::Interrupted);
}

#[test]
fn a_client_that_leaves_pays_for_the_prompt_and_the_output_so_far() {
    for (leaves_at, tokens) in [(10, 0), (75, 3)] {
        let mut world = world();
        world.client = Behaviour {
            leaves_at: Some(leaves_at),
            ..Behaviour::default()
        };
        let report = world.play(request(true), &story(), &[]);
        assert_eq!(billed(&report), (own_prompt_count(), tokens, true));
        assert_eq!(report.charges[0].outcome, ChargeOutcome::ClientLeft);
        assert_eq!(report.cancels, [(leaves_at, 0)]);
    }
}

#[test]
fn a_stop_during_the_check_lets_the_finished_reply_through() {
    let long = Story::new("", &format!("a|{}", "b".repeat(100_000)));
    for stream in [true, false] {
        let mut world = world();
        world.stops_in_check = true;
        let report = world.play(request(stream), &long, &[]);
        assert!(!world.stops_in_check, "no check left the shard");
        assert_eq!((report.content.len(), report.error()), (100_001, None));
        assert_eq!(billed(&report), (PROMPT, 2, false));
        assert_eq!(report.charges[0].outcome, ChargeOutcome::Completed);
    }
}

#[test]
fn invalid_output_is_redone_twice_and_charged_for_its_last_attempt() {
    let report = world().play(request(false), &Story::default().calling("{|oops"), &[]);
    assert_eq!(
        (report.error(), report.starts.len()),
        (Some(ErrorCode::InvalidModelOutput), 3)
    );
    assert_eq!(billed(&report), (PROMPT, 2, false));
    assert!(report.calls.is_empty());
}

#[test]
fn an_answer_ends_with_length_when_the_money_does() {
    let mut world = world();
    world.balance = Money(i64::from(own_prompt_count()) * 10 + 250);
    let report = world.play(request(true), &story(), &[]);
    assert_eq!(
        (&report.content[..], report.finish),
        ("a b", Some(FinishReason::Length))
    );
    assert_eq!(report.charge().outcome, ChargeOutcome::OutOfFunds);
    assert!(report.charge().usage.cost <= world.balance);

    world.balance = Money(1);
    let report = world.play(request(true), &story(), &[]);
    assert_eq!(
        (report.error(), report.starts.len()),
        (Some(ErrorCode::InsufficientQuota), 0)
    );
}

#[test]
fn a_call_in_long_chunks_ends_when_the_money_does() {
    let mut world = world();
    world.balance = Money(i64::from(own_prompt_count()) * 10 + 50 * 100);
    let arguments = format!(
        r#"{{"k":"{}"}}"#,
        format!("{}|", "a".repeat(180)).repeat(20)
    );
    let report = world.play(request(true), &Story::default().calling(&arguments), &[]);
    assert_eq!(report.charge().outcome, ChargeOutcome::OutOfFunds);
}

#[test]
fn a_reply_whose_charge_is_late_ends_as_a_failure() {
    for (stream, code) in [
        (true, ErrorCode::StreamInterrupted),
        (false, ErrorCode::LedgerUnavailable),
    ] {
        let mut world = world();
        world.receipt = None;
        let report = world.play(request(stream), &story(), &[]);
        assert_eq!((report.error(), report.finish), (Some(code), None));
        assert_eq!(report.charge().outcome, ChargeOutcome::Completed);
    }
}

#[test]
fn a_stream_whose_check_panics_is_still_charged() {
    let mut world = world();
    world.checks_panic = true;
    let report = world.play(request(true), &story(), &[]);
    assert_eq!(report.error(), Some(ErrorCode::StreamInterrupted));
    assert_eq!(billed(&report), (own_prompt_count(), 4, true));
}

#[test]
fn a_hold_is_confirmed_now_and_then_and_not_for_each_token() {
    let paced = Conduct {
        gap_ms: 10,
        ..Conduct::healthy()
    };
    let report = world().play(
        request(true),
        &Story::new("", &["a"; 101].join("|")),
        &[paced],
    );
    assert_eq!(report.holds, 1 + 10);
}

#[test]
fn a_reply_that_outgrows_the_memory_fails_and_gives_it_back() {
    let long = Story::new("", &vec!["a".repeat(1000); 100].join("|"));
    for (stream, code) in [
        (true, ErrorCode::StreamInterrupted),
        (false, ErrorCode::Overloaded),
    ] {
        let mut world = world();
        world.memory = Quota::new(100_000, 1);
        let report = world.play(request(stream), &long, &[]);
        assert_eq!((report.error(), report.finish), (Some(code), None));
        assert_eq!(report.charges.len(), usize::from(stream));
        assert_eq!(world.memory.used(), 0);
    }
}
