//! Engines that say that they are full.

use super::*;

const FULL: Fault = Fault::Busy { retry_after: None };

fn pause(seconds: u64) -> Fault {
    let retry_after = Some(Duration::from_secs(seconds));
    Fault::Busy { retry_after }
}

/// A lone route that runs two attempts, and has refused a third.
fn full_at_two() -> (Rig, Vec<Dispatch>) {
    let mut rig = Rig::new(1);
    let held = vec![rig.send(1, 10), rig.send(1, 10)];
    rig.fail(0, 1, FULL);
    (rig, held)
}

#[test]
fn a_refusal_teaches_the_limit_and_a_freed_slot_is_used_at_once() {
    let (mut rig, mut held) = full_at_two();
    let mut placement = waiter(&mut rig, 1);
    assert_eq!(
        rig.status(0).reason,
        "the engine takes no more than 2 at once"
    );
    held.pop();
    let _second = go(rig.first_pick(&mut placement));
    waiter(&mut rig, 1);
}

#[test]
fn a_learned_limit_rises_while_nothing_is_refused_and_is_then_forgotten() {
    let (mut rig, mut held) = full_at_two();
    for limit in [3, 5, 9] {
        rig.pass(2000);
        held.resize_with(limit, || rig.send(1, 10));
        waiter(&mut rig, 1);
    }
    rig.pass(14_000);
    held.resize_with(2000, || rig.send(1, 10));
}

#[test]
fn a_limit_binds_other_workspaces_only_once_a_second_has_met_it() {
    let (mut rig, _held) = full_at_two();
    assert_eq!(rig.route_for(3), 0);
    rig.fail(0, 2, FULL);
    waiter(&mut rig, 3);
}

#[test]
fn one_workspaces_pause_holds_up_no_other() {
    let mut rig = Rig::new(2).taught(&[50, 200]);
    rig.fail(0, 1, pause(600));
    assert_eq!((rig.route_for(1), rig.route_for(2)), (1, 0));

    // Two workspaces agree only on the shorter pause.
    rig.fail(0, 2, pause(1));
    assert_eq!(rig.route_for(3), 1);
    rig.pass(1000);
    assert_eq!(rig.route_for(3), 0);
}

#[test]
fn a_long_pause_is_put_to_one_trial() {
    for (result, route) in [(Ok(()), 0), (Err(pause(600)), 1)] {
        let mut rig = Rig::new(2).taught(&[50, 200]);
        rig.fail(0, 1, pause(600));
        assert_eq!(rig.learner.trials_due(rig.now), [id(0)]);
        rig.learner.trial_ended(rig.now, id(0), result);
        rig.pass(5000);
        assert_eq!((rig.route_for(1), rig.route_for(2)), (route, route));
        assert_eq!(rig.learner.trials_due(rig.now), []);
    }
}

#[test]
fn two_workspaces_cannot_give_the_others_a_long_pause() {
    for (takes_trials, wait) in [(true, 0), (false, 10_000)] {
        let mut rig = Rig::with(2, |specs| specs[0].trials = takes_trials).taught(&[50, 200]);
        rig.fail(0, 1, pause(600));
        rig.fail(0, 2, pause(600));
        assert_eq!(rig.route_for(3), 1);
        for route in rig.learner.trials_due(rig.now) {
            rig.learner.trial_ended(rig.now, route, Ok(()));
        }
        rig.pass(wait);
        assert_eq!(rig.route_for(3), 0);
    }
}
