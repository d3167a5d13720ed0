use super::engine::Mishap::{Eof, ErrorEvent, Reset, Stale, StallMs, Status};
use super::engine::{Conduct, Story};
use super::world::{Behaviour, CONTINUES, CONTINUES_ALL, Report, World, request};
use crate::admission::Quota;
use crate::canonical::{
    Abilities, ErrorCode, FinishReason, Message, OutputFormat, Purpose, Request, Role,
};

const HOUR_MS: u64 = 3_600_000;

fn story() -> Story {
    Story::new("", "One,| two,| three,| four.")
}

fn whole(report: &Report) {
    assert_eq!(report.error(), None);
    assert_eq!(report.content, "One, two, three, four.");
    assert_eq!(report.finish, Some(FinishReason::Stop));
}

fn purposes(report: &Report) -> Vec<Purpose> {
    let attempts = &report.charge().attempts;
    attempts.iter().map(|attempt| attempt.purpose).collect()
}

fn prefill(trace: &str, content: &str) -> Option<(String, String)> {
    Some((trace.into(), content.into()))
}

#[test]
fn a_stream_is_resumed_even_if_our_estimate_says_that_it_never_fitted() {
    for estimate in [8_190, 8_192, 10_000] {
        for mishap in [Reset, StallMs(HOUR_MS)] {
            let mut request = request(true);
            request.messages = vec![Message::text(Role::User, "abc".repeat(estimate).as_str())];
            let script = [Conduct::after(2, mishap)];
            let report = World::new(&[CONTINUES; 2]).play(request, &story(), &script);
            whole(&report);
            assert_eq!(purposes(&report), [Purpose::First, Purpose::Resume]);
        }
    }
}

#[test]
fn a_late_first_token_is_raced_and_the_loser_cancelled() {
    let script = [
        Conduct::first_token_at(HOUR_MS),
        Conduct::first_token_at(150),
    ];
    let report = World::new(&[CONTINUES; 2]).play(request(true), &story(), &script);
    whole(&report);
    let [slow, hedge] = &report.starts[..] else {
        panic!("{report:?}")
    };
    assert_ne!(slow.route, hedge.route);
    assert_eq!(report.cancels, [(hedge.at_ms + 150, 0)]);
    assert_eq!(purposes(&report), [Purpose::First, Purpose::Hedge]);

    // A tie, and a first attempt that gets there after all.
    for lead in [149, 150, 151, 152] {
        let script = [
            Conduct::first_token_at(hedge.at_ms + lead),
            script[1].clone(),
        ];
        let report = World::new(&[CONTINUES; 2]).play(request(true), &story(), &script);
        whole(&report);
        assert_eq!((report.starts.len(), report.cancels.len()), (2, 1));
    }
}

#[test]
fn when_both_are_slow_the_younger_makes_way_for_a_third() {
    let slow = Conduct::first_token_at(HOUR_MS);
    let report = World::new(&[CONTINUES; 3]).play(request(true), &story(), &[slow.clone(), slow]);
    whole(&report);
    let cancelled: Vec<_> = report.cancels.iter().map(|&(_, attempt)| attempt).collect();
    assert_eq!(cancelled, [1, 0]);
}

#[test]
fn a_slow_attempt_on_a_live_route_is_never_timed_out() {
    let mut world = World::new(&[CONTINUES]);
    let report = world.run(request(true), &story(), |_| {
        Conduct::first_token_at(HOUR_MS)
    });
    whole(&report);
    assert_eq!(report.took_ms, HOUR_MS + 40);
    assert!(report.starts.len() < 20);
    assert!(report.keep_alives >= 239);
}

#[test]
fn a_route_with_no_sign_of_life_is_given_up() {
    let mut world = World::new(&[CONTINUES]);
    world.alive = false;
    let report = world.run(request(false), &story(), |_| {
        Conduct::first_token_at(HOUR_MS)
    });
    assert_eq!(report.error(), Some(ErrorCode::NoCapacity));
    assert!(report.took_ms >= 60_000 && report.charges.is_empty());
}

#[test]
fn a_stream_is_resumed_from_its_transcript_more_than_once() {
    let script = [
        Conduct::after(1, Reset),
        Conduct::after(1, Eof),
        Conduct::after(1, ErrorEvent),
    ];
    let capped = Request {
        max_tokens: Some(9),
        ..request(true)
    };
    let report = World::new(&[CONTINUES; 2]).play(capped, &story(), &script);
    whole(&report);
    let last = &report.starts[3];
    assert_eq!(
        (&last.prefill, last.cap),
        (&prefill("", "One, two, three,"), Some(6))
    );
    assert_eq!(report.starts[1].at_ms, 60, "another route is tried at once");
}

#[test]
fn a_stall_starts_a_race_and_kills_nothing() {
    let stalled = Conduct::after(2, StallMs(HOUR_MS));
    let mut plain = request(true);
    plain.tools.clear();
    let report = World::new(&[CONTINUES; 2]).play(plain, &story(), &[stalled]);
    whole(&report);
    let rescue = &report.starts[1];
    assert_eq!(rescue.prefill, prefill("", "One, two,"));
    assert_eq!(report.cancels, [(rescue.at_ms + 50, 0)]);

    let recovers = Conduct::after(2, StallMs(rescue.at_ms - 70 + 10));
    let report = World::new(&[CONTINUES; 2]).play(request(true), &story(), &[recovers]);
    whole(&report);
    assert_eq!(report.cancels, [(rescue.at_ms + 10, 1)]);
}

#[test]
fn a_silence_that_every_attempt_meets_is_soon_sat_out() {
    let story = Story::new("", "Writing.").calling(r#"{"k"|:1|}"#);
    for stream in [false, true] {
        let report = World::new(&[CONTINUES; 2]).run(request(stream), &story, |_| {
            Conduct::after(2, StallMs(40_000))
        });
        assert_eq!((report.error(), report.calls.len()), (None, 1));
        assert_eq!(report.starts.len(), 3);
    }
}

#[test]
fn a_resume_that_loses_nothing_leaves_the_next_stall_as_short() {
    let stalled = Conduct::after(1, StallMs(HOUR_MS));
    let mut request = request(true);
    request.tools.clear();
    let report = World::new(&[CONTINUES; 3]).play(request, &story(), &[stalled.clone(), stalled]);
    whole(&report);
    assert_eq!(report.starts[2].at_ms, 2 * report.starts[1].at_ms);
}

#[test]
fn a_slow_client_is_no_stall() {
    let mut world = World::new(&[CONTINUES; 2]);
    world.client = Behaviour {
        stops_reading: Some((55, 50_000)),
        ..Behaviour::default()
    };
    let report = world.play(request(true), &story(), &[]);
    whole(&report);
    assert_eq!((report.starts.len(), report.took_ms), (1, 50_000));
}

#[test]
fn a_pause_during_a_stall_leaves_no_deadline_behind() {
    let mut world = World::new(&[CONTINUES]);
    world.client.stops_reading = Some((3_500, 4_500));
    let script = [Conduct::after(2, StallMs(5_000))];
    whole(&world.play(request(true), &story(), &script));
}

#[test]
fn with_no_other_route_the_same_one_is_tried_again() {
    for mishap in [Reset, StallMs(HOUR_MS)] {
        let script = [Conduct::after(2, mishap)];
        let report = World::new(&[CONTINUES]).play(request(true), &story(), &script);
        whole(&report);
        assert!(report.took_ms < 30_000);
    }
}

#[test]
fn a_hung_attempt_is_raced_on_its_own_route_when_the_other_is_ejected() {
    for tokens in [0, 2] {
        let mut world = World::new(&[CONTINUES; 2]);
        world.eject(1);
        let script = [Conduct::after(tokens, StallMs(HOUR_MS))];
        let report = world.play(request(true), &story(), &script);
        whole(&report);
        assert!(report.starts.iter().all(|start| start.route == 0));
        assert!(report.took_ms < 60_000);
    }
}

#[test]
fn a_route_that_would_start_over_gets_no_resume() {
    let script = [Conduct::after(2, Reset)];
    let report = World::new(&[Abilities::empty(); 2]).play(request(true), &story(), &script);
    assert_eq!(report.error(), Some(ErrorCode::StreamInterrupted));
    assert_eq!((report.starts.len(), &report.content[..]), (1, "One, two,"));
}

#[test]
fn a_refused_resume_is_not_reported_as_the_clients_fault() {
    let script = [Conduct::after(2, Reset), Conduct::after(0, Status(400))];
    whole(&World::new(&[CONTINUES; 2]).play(request(true), &story(), &script));
}

#[test]
fn what_the_client_has_not_seen_is_simply_restarted() {
    let script = [Conduct::after(2, Reset)];
    let report = World::new(&[Abilities::empty(); 2]).play(request(false), &story(), &script);
    whole(&report);
    assert_eq!(report.starts[1].prefill, None);
}

#[test]
fn a_trace_is_continued_or_else_thought_anew() {
    let story = Story::new("Let| me| see.", "Four.");
    let script = [Conduct::after(2, Reset)];
    let report = World::new(&[CONTINUES_ALL; 2]).play(request(true), &story, &script);
    assert_eq!(report.starts[1].prefill, prefill("Let me", ""));
    assert_eq!(
        (&report.trace[..], &report.content[..]),
        ("Let me see.", "Four.")
    );

    let report = World::new(&[CONTINUES; 2]).play(request(true), &story, &script);
    assert_eq!(report.starts[1].prefill, None);
    assert_eq!(
        (&report.trace[..], &report.content[..]),
        ("Let meLet me see.", "Four.")
    );
}

#[test]
fn held_text_is_sent_upstream_and_a_stop_string_matches_across_the_seam() {
    let story = Story::new("", "a| EN|D| b");
    let stopping = Request {
        stop: vec!["END".into()],
        ..request(true)
    };
    let report = World::new(&[CONTINUES; 2]).play(stopping, &story, &[Conduct::after(2, Reset)]);
    assert_eq!(report.starts[1].prefill, prefill("", "a EN"));
    assert_eq!(
        (&report.content[..], report.finish),
        ("a ", Some(FinishReason::Stop))
    );
}

#[test]
fn a_half_written_call_is_redone_and_sent_once() {
    let story = Story::new("", "Calling.").calling(r#"{"k"|:1|}"#);
    let report =
        World::new(&[CONTINUES; 2]).play(request(true), &story, &[Conduct::after(3, Reset)]);
    assert_eq!(
        (&report.content[..], &report.calls[..]),
        ("Calling.", &[r#"{"k":1}"#.into()][..])
    );
    assert_eq!(report.charge().usage.tokens.completion, 4);
}

#[test]
fn json_is_validated_whole_across_a_seam() {
    let json = |stream| Request {
        format: OutputFormat::JsonObject,
        ..request(stream)
    };
    let (valid, broken) = (
        Story::new("", r#"{"a"|:|1}"#),
        Story::new("", r#"{"a"|:|}"#),
    );
    let report = World::new(&[CONTINUES; 2]).play(json(true), &valid, &[Conduct::after(1, Reset)]);
    assert_eq!((report.error(), &report.content[..]), (None, r#"{"a":1}"#));

    let report = World::new(&[CONTINUES; 2]).play(json(true), &broken, &[]);
    assert_eq!(
        (report.error(), report.starts.len()),
        (Some(ErrorCode::StreamInterrupted), 1)
    );

    let script = [Conduct::telling(broken)];
    let report = World::new(&[CONTINUES; 2]).play(json(false), &valid, &script);
    assert_eq!((report.error(), &report.content[..]), (None, r#"{"a":1}"#));
    assert_eq!(purposes(&report), [Purpose::First, Purpose::Redo]);
    assert_ne!(report.starts[0].route, report.starts[1].route);
}

#[test]
fn a_bad_request_does_not_tour_the_pool() {
    let mut world = World::new(&[CONTINUES; 3]);
    for _ in 0..20 {
        let report = world.run(request(true), &story(), |_| Conduct::after(0, Status(400)));
        assert_eq!(
            (report.error(), report.starts.len()),
            (Some(ErrorCode::InvalidRequest), 2)
        );
    }
    assert!((0..3).all(|route| world.status(route).totals.errors == 0));
}

#[test]
fn fruitless_attempts_are_bounded_and_never_show_an_upstreams_status() {
    for mishap in [Reset, Status(401), Status(404), Status(500)] {
        let report =
            World::new(&[CONTINUES; 2]).run(request(true), &story(), |_| Conduct::after(0, mishap));
        assert_eq!(report.error(), Some(ErrorCode::NoCapacity), "{mishap:?}");
        assert!((2..=5).contains(&report.starts.len()) && report.charges.is_empty());
    }
}

#[test]
fn a_route_that_dies_at_the_cap_is_not_resumed() {
    let capped = Request {
        max_tokens: Some(2),
        ..request(true)
    };
    let report = World::new(&[CONTINUES; 2]).play(capped, &story(), &[Conduct::after(2, Reset)]);
    assert_eq!(
        (report.finish, report.starts.len()),
        (Some(FinishReason::Length), 1)
    );
}

#[test]
fn a_pooled_connection_that_was_closed_costs_one_recorded_attempt_and_no_pause() {
    let stale = |at| Conduct {
        mishap: Some((0, Stale)),
        ..Conduct::first_token_at(at)
    };
    let report = World::new(&[CONTINUES]).play(request(true), &story(), &[stale(5)]);
    whole(&report);
    assert_eq!(purposes(&report), [Purpose::First, Purpose::Retry]);
    assert_eq!(report.starts[1].at_ms, 5);

    // An engine that has worked on the request for a while was not closing an idle connection.
    let report = World::new(&[CONTINUES]).play(request(true), &story(), &[stale(5_000)]);
    assert_eq!(report.starts[1].at_ms, 5_050);

    let report = World::new(&[CONTINUES]).run(request(true), &story(), |_| stale(5));
    assert_eq!(
        (report.error(), report.starts.len()),
        (Some(ErrorCode::NoCapacity), 7)
    );
}

#[test]
fn a_stalled_stream_goes_on_alone_when_there_is_no_memory_for_a_rival() {
    let mut world = World::new(&[CONTINUES; 2]);
    // The first attempt just fits. Beside the text so far, a second does not.
    (world.memory, world.attempt_bytes) = (Quota::new(8000, 1), 7000);
    let report = world.play(
        request(true),
        &story(),
        &[Conduct::after(2, StallMs(9_000))],
    );
    whole(&report);
    assert_eq!(report.starts.len(), 1);
}
