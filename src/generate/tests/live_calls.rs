//! Live calls over time. `tests/gateway/live_calls.rs` has them as each API shows them.

use super::engine::{Conduct, Story};
use super::world::{CONTINUES, Report, World, request};
use crate::canonical::{Conventions, ErrorCode, FinishReason, Request};

fn shown(report: &Report) -> String {
    let pieces = report.live_arguments.iter();
    pieces.map(|(_, text)| text.as_str()).collect()
}

#[test]
fn a_held_call_goes_live_before_the_idle_limit_of_an_api_that_has_one() {
    let pieces = format!(r#"{{"a":"|{}"}}"#, "b|".repeat(400));
    let (story, whole) = (Story::default().calling(&pieces), pieces.replace('|', ""));
    let play = |conventions| {
        let slow = Conduct {
            gap_ms: 1_000,
            ..Conduct::healthy()
        };
        let request = Request {
            conventions,
            ..request(true)
        };
        World::new(&[CONTINUES]).run(request, &story, |_| slow.clone())
    };

    let held = play(Conventions::empty());
    assert_eq!(
        (shown(&held), held.calls),
        (String::new(), vec![whole.clone()])
    );

    let live = play(Conventions::IDLE_LIMIT);
    assert_eq!(
        (shown(&live), live.finish),
        (whole, Some(FinishReason::ToolCalls))
    );
    let silent_seconds = 15 * live.live_arguments[0].0;
    assert!((120..=240).contains(&silent_seconds) && live.calls.is_empty());
}

#[test]
fn a_live_call_stays_open_if_its_charge_cannot_be_written() {
    let request = Request {
        tool_stream: Some(true),
        ..request(true)
    };
    let mut world = World::new(&[CONTINUES]);
    world.receipt = None;
    let report = world.play(request, &Story::default().calling(r#"{"a":|1}"#), &[]);
    assert_eq!(shown(&report), r#"{"a":1"#);
    assert_eq!(report.error(), Some(ErrorCode::StreamInterrupted));
}
