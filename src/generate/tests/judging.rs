//! Routes that answer, but wrongly or not at all.

use super::engine::Mishap::{self, Done, Filter, Length, NoAnswer, Reset, StallMs, Status, Stop};
use super::engine::{Conduct, Story};
use super::world::{CONTINUES, CONTINUES_ALL, Report, World, request};
use crate::canonical::{Abilities, ErrorCode, Fault, FinishReason, Refusal, Request};
use crate::routing::{Load, RouteState};

const TEXT: &str = "One, two, three, four.";
const HOUR_MS: u64 = 3_600_000;

fn story() -> Story {
    Story::new("Let| me| see.", "One,| two,| three,| four.")
}

fn without_tools(stream: bool) -> Request {
    let tools = Vec::new();
    Request {
        tools,
        ..request(stream)
    }
}

/// Each route has finished a reply.
fn warm(routes: &[Abilities]) -> World {
    let mut world = World::new(routes);
    for _ in 0..40 {
        world.play(request(true), &story(), &[]);
    }
    world
}

#[track_caller]
fn assert_whole(report: &Report) {
    assert_eq!((report.error(), &*report.content), (None, TEXT));
}

/// The quicker of two routes has each of these mishaps in turn, after so many tokens.
fn assert_harmless(mishaps: &[(usize, Mishap)]) {
    for &(tokens, mishap) in mishaps {
        let mut world = warm(&[CONTINUES_ALL; 2]);
        // The route passes its trials, so only requests tell against it.
        let conduct = |route| match route {
            0 => Conduct {
                first_token_ms: 2,
                ..Conduct::after(tokens, mishap)
            },
            _ => Conduct::healthy(),
        };
        for number in 0..100 {
            let report = world.run(request(number % 2 == 0), &story(), conduct);
            assert_whole(&report);
            assert_eq!(report.charge().usage.tokens.completion, 7, "{report:?}");
        }
        let errors = [0, 1].map(|route| world.status(route).totals.errors);
        assert!(errors[0] > 0 && errors[1] == 0, "{mishap:?}: {errors:?}");
    }
}

#[test]
fn a_quick_wrong_answer_never_reaches_a_client_and_counts_against_its_route() {
    assert_harmless(&[
        (0, Stop),
        (0, Length),
        (0, NoAnswer),
        (5, Done),
        (0, Status(400)),
    ]);
}

#[test]
fn an_ending_that_nothing_explains_is_not_believed_alone() {
    assert_harmless(&[(5, Length), (2, Length), (0, Filter)]);
}

#[test]
fn a_refusal_that_does_not_fit_the_request_is_not_believed_alone() {
    let messages = [
        "invalid image",
        "token ids in logit_bias contain 9",
        "bad tool call arguments",
    ];
    assert_harmless(&messages.map(|message| (0, Mishap::Refusal(message))));
}

#[test]
fn an_overflow_with_no_size_is_not_believed_alone() {
    let overflow = Mishap::Refusal("context_length_exceeded");
    assert_harmless(&[(0, overflow)]);

    let mut world = World::new(&[CONTINUES; 3]);
    let report = world.run(request(true), &story(), |_| Conduct::after(0, overflow));
    let expected = Some(ErrorCode::ContextLengthExceeded);
    assert_eq!((report.error(), report.starts.len()), (expected, 2));
}

#[test]
fn an_early_ending_stands_if_a_second_route_agrees_or_there_is_none() {
    for (mishap, reason) in [
        (Length, FinishReason::Length),
        (Filter, FinishReason::ContentFilter),
    ] {
        for routes in 1..=3 {
            let mut world = World::new(&vec![CONTINUES; routes]);
            let report = world.run(request(false), &story(), |_| Conduct::after(2, mishap));
            assert_eq!(report.finish, Some(reason));
            assert_eq!(report.starts.len(), routes.min(2));
            assert!((0..routes).all(|route| world.status(route).totals.errors == 0));
        }
    }
}

#[test]
fn a_long_reply_may_have_met_its_hosts_own_cap() {
    let story = Story::new("", &"a|".repeat(300));
    let script = [Conduct::after(200, Length)];
    let report = World::new(&[CONTINUES; 2]).play(request(true), &story, &script);
    assert_eq!((report.content.len(), report.starts.len()), (200, 1));
}

#[test]
fn two_routes_that_fail_their_trials_do_not_confirm_each_other() {
    let refused = Fault::Rejected(Refusal::Unknown);
    for (mishap, fault) in [(Status(400), refused), (Stop, Fault::Empty)] {
        let mut world = World::new(&[CONTINUES; 3]);
        world.trial_faults = vec![Some(fault), Some(fault), None];
        let report = world.run(request(true), &story(), |route| match route {
            2 => Conduct::healthy(),
            _ => Conduct::after(0, mishap),
        });
        assert_whole(&report);
        assert_eq!(report.starts.len(), 3);
    }
}

#[test]
fn a_silence_that_no_route_can_take_over_ends_unless_the_engine_lists_the_attempt() {
    let listed = Load {
        waiting: Some(0),
        running: Some(1),
        kv_usage: None,
    };
    let two_choices = |request| Request {
        choices: 2,
        ..request
    };
    for (request, load, minutes) in [
        (without_tools(true), None, 2),
        (request(true), None, 30),
        (without_tools(true), Some(listed), 60),
    ] {
        let mut world = World::new(&[CONTINUES; 2]);
        world.load = load;
        let script = [Conduct::after(4, StallMs(HOUR_MS))];
        let report = world.play(two_choices(request), &story(), &script);
        assert_eq!(report.took_ms / 60_000, minutes);
        assert_eq!(report.error().is_none(), load.is_some());
    }
}

#[test]
fn a_request_on_a_lone_route_that_hangs_and_has_no_metrics_ends_uncharged() {
    let mut world = World::new(&[CONTINUES]);
    world.trial_faults[0] = Some(Fault::Silent);
    let hangs = |_| Conduct::first_token_at(5 * HOUR_MS);
    let report = world.run(without_tools(false), &story(), hangs);
    assert_eq!(report.error(), Some(ErrorCode::NoCapacity));
    assert!(report.charges.is_empty());
}

#[test]
fn an_empty_answer_stands_if_a_second_route_agrees_or_a_lone_route_repeats_it() {
    for routes in 1..=3 {
        let mut world = World::new(&vec![CONTINUES; routes]);
        let report = world.play(request(true), &Story::default(), &[]);
        assert_eq!((report.error(), report.starts.len()), (None, 2));
        assert_eq!(
            report.starts[0].route == report.starts[1].route,
            routes == 1
        );
        assert!((0..routes).all(|route| world.status(route).totals.errors == 0));
    }
    let once = [Conduct::after(0, Stop)];
    assert_whole(&World::new(&[CONTINUES]).play(request(true), &story(), &once));
}

#[test]
fn a_trace_that_the_cap_cut_is_an_answer() {
    let capped = Request {
        max_tokens: Some(2),
        ..request(false)
    };
    let report = World::new(&[CONTINUES; 2]).play(capped, &story(), &[]);
    assert_eq!((report.starts.len(), &*report.trace), (1, "Let me"));

    let roomy = Request {
        max_tokens: Some(100),
        ..request(false)
    };
    assert_whole(&World::new(&[CONTINUES; 2]).play(roomy, &story(), &[Conduct::after(2, Length)]));
}

#[test]
fn a_continuation_that_ends_at_once_is_not_believed_alone() {
    let script = [Conduct::after(5, Reset), Conduct::after(0, Stop)];
    assert_whole(&World::new(&[CONTINUES; 3]).play(request(true), &story(), &script));
}

#[test]
fn an_empty_hedge_does_not_cancel_a_slow_attempt() {
    let script = [Conduct::first_token_at(20_000), Conduct::after(0, Stop)];
    let report = World::new(&[CONTINUES; 2]).play(request(true), &story(), &script);
    assert_whole(&report);
    assert!(report.cancels.iter().all(|&(_, attempt)| attempt != 0));
}

#[test]
fn a_route_that_never_names_a_finish_reason_is_believed() {
    let mut world = World::new(&[CONTINUES; 2]);
    for _ in 0..10 {
        let report = world.run(request(true), &story(), |_| Conduct::after(7, Done));
        assert_whole(&report);
        assert_eq!(report.starts.len(), 1);
    }
}

#[test]
fn a_lone_routes_refusal_is_the_clients_only_if_the_route_serves_a_trial() {
    let refused = Some(Fault::Rejected(Refusal::Unknown));
    for (trial, error, serves) in [
        (None, ErrorCode::InvalidRequest, true),
        (refused, ErrorCode::NoCapacity, false),
    ] {
        let mut world = World::new(&[CONTINUES]);
        world.trial_faults[0] = trial;
        let report = world.run(request(true), &story(), |_| Conduct::after(0, Status(400)));
        assert_eq!((report.error(), report.starts.len()), (Some(error), 1));
        assert_eq!(world.status(0).state.serves(), serves);
    }
}

#[test]
fn a_full_engine_is_waited_for_until_the_queues_bound() {
    let refusals = vec![Conduct::after(0, Status(429)); 6];
    assert_whole(&World::new(&[CONTINUES]).play(request(true), &story(), &refusals));

    let mut world = World::new(&[CONTINUES; 2]);
    let report = world.run(request(true), &story(), |_| Conduct::after(0, Status(429)));
    assert_eq!(report.error(), Some(ErrorCode::NoCapacity));
    assert!((26_000..=30_100).contains(&report.took_ms), "{report:?}");
    assert!(report.starts.len() <= 24 && report.charges.is_empty());
}

#[test]
fn a_models_own_silence_costs_two_attempts_at_most_and_adds_no_text() {
    let story = Story::new("", "I| will| write.").calling(r#"{"k":1}"#);
    // The last chunk of each conduct's text is followed by the silence.
    let chatty = Story::new("", "I| will| write.| Now.").calling(r#"{"k":1}"#);
    for (routes, stream) in [(1, true), (2, true), (1, false), (2, false), (4, true)] {
        let mut attempts = 0;
        let report = World::new(&vec![CONTINUES; routes]).run(request(stream), &story, |_| {
            attempts += 1;
            match attempts {
                1 => Conduct::after(3, StallMs(300_000)),
                _ => Conduct {
                    story: Some(chatty.clone()),
                    ..Conduct::after(if stream { 1 } else { 4 }, StallMs(300_000))
                },
            }
        });
        assert_eq!((&*report.content, report.calls.len()), ("I will write.", 1));
        assert!(
            report.starts.len() <= 3 && report.took_ms < 301_000,
            "{report:?}"
        );
    }

    let silent = |_| Conduct::first_token_at(300_000);
    let report = World::new(&[CONTINUES; 4]).run(request(true), &story, silent);
    assert_eq!((report.starts.len(), report.calls.len()), (3, 1));
}

#[test]
fn a_rival_that_gets_well_past_a_stall_takes_over_before_it_ends() {
    let story = Story::new("", &"a|".repeat(100));
    let script = [Conduct::after(2, StallMs(HOUR_MS))];
    let report = World::new(&[CONTINUES; 2]).play(request(true), &story, &script);
    assert_eq!(report.content, "a".repeat(100));
    assert_eq!(report.cancels, [(report.starts[1].at_ms + 50 + 150, 0)]);
}

#[test]
fn an_attempt_that_its_engine_does_not_list_is_given_up() {
    for (running, error) in [(0, Some(ErrorCode::StreamInterrupted)), (1, None)] {
        let mut world = World::new(&[Abilities::empty()]);
        world.load = Some(Load {
            waiting: Some(0),
            running: Some(running),
            kv_usage: None,
        });
        let script = [Conduct::after(4, StallMs(600_000))];
        let report = world.play(request(true), &story(), &script);
        assert_eq!(report.error(), error);
        assert_eq!(report.took_ms < 100_000, error.is_some());
    }
}

#[test]
fn a_lone_route_that_hangs_is_tried_and_the_request_fails_uncharged() {
    let mut world = World::new(&[CONTINUES]);
    world.trial_faults[0] = Some(Fault::Silent);
    world.load = Some(Load {
        waiting: Some(0),
        running: Some(0),
        kv_usage: None,
    });
    let hangs = |_| Conduct::first_token_at(HOUR_MS);
    let report = world.run(without_tools(false), &story(), hangs);
    assert_eq!(report.error(), Some(ErrorCode::NoCapacity));
    assert!(report.charges.is_empty() && report.took_ms < 300_000);
    assert_eq!(world.status(0).state, RouteState::Ejected);
}

#[test]
fn a_reply_that_is_not_streamed_resumes_once_it_has_taken_a_while() {
    for (gap_ms, abilities, resumes) in [
        (1000, CONTINUES, true),
        (100, CONTINUES, false),
        (1000, Abilities::empty(), false),
    ] {
        let broken = Conduct {
            gap_ms,
            ..Conduct::after(6, Reset)
        };
        let capped = Request {
            max_tokens: Some(20),
            ..request(false)
        };
        let report = World::new(&[abilities; 2]).play(capped, &story(), &[broken]);
        assert_whole(&report);
        assert_eq!(report.trace, "Let me see.");
        let second = &report.starts[1];
        let cap = if resumes { 14 } else { 20 };
        assert_eq!((second.prefill.is_some(), second.cap), (resumes, Some(cap)));
        let tokens = report.charge().usage.tokens;
        assert_eq!((tokens.prompt, tokens.completion), (10, 7));
    }
}

#[test]
fn a_refused_resume_of_an_unseen_reply_starts_over() {
    let broken = Conduct {
        gap_ms: 1000,
        ..Conduct::after(6, Reset)
    };
    let script = [broken, Conduct::after(0, Status(400))];
    let report = World::new(&[CONTINUES]).play(request(false), &story(), &script);
    assert_whole(&report);
    assert_eq!(report.starts[2].prefill, None);
}
