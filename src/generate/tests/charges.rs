use serde_json::json;

use super::engine::Mishap::{Reset, Status};
use super::engine::{Conduct, PROMPT_TOKENS, Story};
use super::world::{Behaviour, CONTINUES, Report, World, request};
use crate::admission::Quota;
use crate::canonical::{Abilities, ErrorCode, FinishReason, Money, Request};
use crate::store::{AttemptOutcome, ChargeOutcome};

const PROMPT: u32 = PROMPT_TOKENS as u32;

fn story() -> Story {
    Story::new("", "a| b| c| d")
}

fn world() -> World {
    World::new(&[CONTINUES; 2])
}

/// The prompt's 17 bytes, at the first guess of three to a token.
fn own_prompt_count() -> u32 {
    6
}

fn counting(tokens_per_chunk: usize) -> Conduct {
    Conduct {
        counts: true,
        tokens_per_chunk,
        ..Conduct::healthy()
    }
}

fn digits(count: usize) -> Story {
    Story::new("", &"7|".repeat(count))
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
        json!({"prompt_tokens": 4_000, "completion_tokens": 4_000}),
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
    world.balance = Money(i64::from(own_prompt_count()) * 10 + 230);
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
fn a_pause_of_the_process_does_not_make_a_charge_late() {
    let mut world = world();
    world.pause_before_receipt = Some(std::time::Duration::from_secs(60));
    let report = world.play(request(false), &story(), &[]);
    assert_eq!(report.error(), None);
}

#[test]
fn a_stream_whose_check_panics_is_still_charged() {
    let mut world = world();
    world.checks_panic = true;
    let report = world.play(request(true), &story(), &[]);
    assert_eq!(report.error(), Some(ErrorCode::StreamInterrupted));
    assert_eq!(billed(&report), (PROMPT, 4, true));
}

#[test]
fn a_figure_above_the_cap_is_replaced() {
    let capped = Request {
        max_tokens: Some(16),
        ..request(true)
    };
    let script = reporting(json!({"prompt_tokens": 9, "completion_tokens": 17}));
    assert_eq!(
        billed(&world().play(capped, &story(), &script)),
        (9, 4, true)
    );
}

#[test]
fn reasoning_that_a_host_keeps_to_itself_is_charged() {
    let script = reporting(json!({
        "prompt_tokens": 9, "completion_tokens": 904, "completion_tokens_details": {"reasoning_tokens": 900},
    }));
    assert_eq!(
        billed(&world().play(request(true), &story(), &script)),
        (9, 904, false)
    );
}

#[test]
fn a_prompt_that_no_engine_received_is_free() {
    let mut world = world();
    (world.connects, world.client.leaves_at) = (false, Some(10));
    assert!(world.play(request(true), &story(), &[]).charges.is_empty());
}

#[test]
fn an_image_in_a_cut_request_is_not_free() {
    let mut request = request(true);
    let body = r#"{"model":"m","messages":[{"role":"user","content":[
        {"type":"image_url","image_url":{"url":"data:image/png;base64,iVBORw0KGgo="}}]}]}"#;
    let (with_image, _) = crate::api::decode(crate::api::Api::Chat, body.into()).unwrap();
    request.messages[0]
        .content
        .extend(with_image.messages[0].content.clone());
    request.stop = vec!["b".into()];
    assert_eq!(
        billed(&world().play(request, &story(), &[])),
        (own_prompt_count() + 1024, 2, true)
    );
}

#[test]
fn output_ends_at_the_context_length() {
    let report = world().play(request(true), &digits(9_000), &[counting(2)]);
    assert_eq!(report.finish, Some(FinishReason::Length));
    assert_eq!(billed(&report), (PROMPT, 8192 - PROMPT, false));
}

#[test]
fn a_resume_gets_the_cap_less_the_tokens_and_not_the_chunks() {
    let capped = Request {
        max_tokens: Some(60),
        ..request(true)
    };
    let dying = Conduct {
        mishap: Some((2, Reset)),
        ..counting(4)
    };
    let report = world().play(capped, &digits(100), &[dying, counting(4)]);
    assert_eq!((report.starts[1].cap, report.content.len()), (Some(52), 60));
    assert_eq!(billed(&report), (PROMPT, 60, false));
}

#[test]
fn a_route_that_ignores_the_cap_in_uncounted_chunks_is_cut_by_its_rate() {
    let capped = Request {
        max_tokens: Some(60),
        ..request(true)
    };
    let ignoring = Conduct {
        obeys_cap: false,
        tokens_per_chunk: 50,
        ..Conduct::healthy()
    };
    let report = world().play(capped, &Story::new("", &" abc|".repeat(2_000)), &[ignoring]);
    assert_eq!(
        (report.content.len(), report.finish),
        (240, Some(FinishReason::Length))
    );
    assert_eq!(billed(&report).1, 60);
}

#[test]
fn an_engine_that_clamps_the_cap_is_always_sent_one() {
    for (cap, sent) in [(8_190, 8_190), (100_000, 8_191)] {
        let capped = Request {
            max_tokens: Some(cap),
            ..request(true)
        };
        assert_eq!(
            world().play(capped, &story(), &[]).starts[0].cap,
            Some(sent)
        );
    }
}

#[test]
fn money_buys_tokens_and_not_chunks() {
    for tokens_per_chunk in [1, 4, 50, 300] {
        let mut world = world();
        world.balance = Money(i64::from(PROMPT) * 10 + 500 * 100);
        let report = world.play(request(true), &digits(2_000), &[counting(tokens_per_chunk)]);
        let bought = 500 - 500 % tokens_per_chunk;
        assert_eq!(report.content.len(), bought);
        assert_eq!(billed(&report), (PROMPT, bought as u32, false));
    }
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
