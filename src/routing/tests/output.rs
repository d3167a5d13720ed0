//! What is learned from how replies flow and end.

use super::*;

const USUAL: ReplyTraits = ReplyTraits {
    ending: ReplyEnding::Natural,
    repeats: false,
};

/// Gives the first token after so many milliseconds, and the others at this pace.
fn stream(rig: &mut Rig, dispatch: &mut Dispatch, first_token: u64, tokens: u32, gap: u64) {
    rig.now += ms(first_token);
    dispatch.first_token(rig.now);
    for token in 2..=tokens {
        rig.now += ms(gap);
        dispatch.progress(rig.now, token);
    }
    rig.pass(0);
}

fn reply(rig: &mut Rig, route: usize, tokens: u32, gap: u64, traits: ReplyTraits) {
    let mut dispatch = rig.send_to(route, 1, 10);
    stream(rig, &mut dispatch, [30, 80][route], tokens, gap);
    dispatch.note_traits(traits);
    let tokens = Tokens {
        prompt: 10,
        completion: tokens,
        ..Tokens::default()
    };
    let cached_reported = false;
    let end = AttemptEnd::Finished {
        tokens,
        cached_reported,
    };
    dispatch.end(rig.now, end);
    rig.pass(0);
}

/// The first route has the quicker first token, and both write 24 tokens at 20 ms.
fn steady() -> Rig {
    let mut rig = Rig::new(2);
    for route in [0, 1].repeat(20) {
        reply(&mut rig, route, 24, 20, USUAL);
    }
    rig
}

#[test]
fn a_route_that_trickles_loses_its_traffic_before_any_of_those_replies_ends() {
    for gap in [240, 150, 120] {
        let mut rig = steady();
        assert_eq!(rig.route_for(1), 0);
        let mut running: Vec<_> = (0..3).map(|_| rig.send_to(0, 1, 10)).collect();
        rig.now += ms(30);
        running.iter_mut().for_each(|it| it.first_token(rig.now));
        for token in 2..=6000 / gap as u32 {
            rig.pass(gap);
            running
                .iter_mut()
                .for_each(|it| it.progress(rig.now, token));
        }
        assert_eq!(rig.route_for(1), 1, "{gap} ms");
    }
}

#[test]
fn a_somewhat_slower_route_keeps_its_traffic() {
    let mut rig = steady();
    (0..5).for_each(|_| reply(&mut rig, 0, 24, 50, USUAL));
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn one_workspaces_long_gaps_widen_only_its_own_stall_window() {
    let mut rig = steady();
    let with_gaps = |rig: &mut Rig, workspace| {
        for _ in 0..30 {
            let mut dispatch = rig.send_to(0, workspace, 10);
            stream(rig, &mut dispatch, 30, 2, 6000);
            dispatch.end(rig.now, finished(10, None));
        }
        rig.pass(0);
        [2, 4].map(|workspace| rig.send_to(0, workspace, 10).stall_window())
    };
    let [own, other] = with_gaps(&mut rig, 2);
    assert!(own > ms(12_000) && other < ms(2200), "{own:?} {other:?}");
    let [_, other] = with_gaps(&mut rig, 3);
    assert!(other > ms(12_000), "{other:?}");
}

#[test]
fn gaps_that_creep_up_do_not_widen_a_streams_own_window() {
    let mut rig = steady();
    for (gap, is_wider) in [(1800, false), (3400, true)] {
        let mut dispatch = rig.send_to(0, 1, 10);
        let before = dispatch.stall_window();
        stream(&mut rig, &mut dispatch, 30, 2, gap);
        assert_eq!(dispatch.stall_window() > before, is_wider);
    }
}

#[test]
fn a_run_of_odd_replies_is_raised_once_and_changes_no_state() {
    let (ending, repeats) = (ReplyEnding::Capped, true);
    for (tokens, gap, traits, oddity) in [
        (3, 20, USUAL, Oddity::Length),
        (24, 2, USUAL, Oddity::Speed),
        (24, 20, ReplyTraits { ending, ..USUAL }, Oddity::Endings),
        (24, 20, ReplyTraits { repeats, ..USUAL }, Oddity::Repetition),
    ] {
        let mut rig = steady();
        for _ in 0..4 {
            assert_eq!(rig.learner.take_oddity(id(0)), None);
            reply(&mut rig, 0, tokens, gap, traits);
        }
        assert_eq!(rig.learner.take_oddity(id(0)), Some(oddity));
        reply(&mut rig, 0, tokens, gap, traits);
        assert_eq!(rig.learner.take_oddity(id(0)), None);
        assert_eq!(rig.state(0), RouteState::Healthy);
    }
}

#[test]
fn varied_traffic_is_seldom_odd() {
    let (mut rig, mut random) = (Rig::new(1), fastrand::Rng::with_seed(1));
    let raised = (0..1000).filter(|_| {
        let ending = random.choice([ReplyEnding::Capped, USUAL.ending, USUAL.ending]);
        let traits = ReplyTraits {
            ending: ending.unwrap(),
            ..USUAL
        };
        reply(
            &mut rig,
            0,
            4 << random.u32(..6),
            random.u64(10..40),
            traits,
        );
        rig.learner.take_oddity(id(0)).is_some()
    });
    assert!(raised.count() <= 2);
}
