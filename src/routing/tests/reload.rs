//! What requests see when a model's routes change.

use super::*;
use crate::canonical::Demand;

#[test]
fn a_route_keeps_what_was_learned_until_it_is_removed() {
    let mut rig = Rig::new(3).taught(&[200, 50, 20]);
    rig.eject(2);
    let held = rig.send_to(0, 1, 10);
    rig.reload(specs(&["c", "a", "b"]));
    assert_eq!(rig.state(2), RouteState::Ejected);
    assert_eq!(rig.status(0).in_flight, 1);
    assert_eq!(rig.route_for(1), 1);

    rig.reload(specs(&["b"]));
    rig.answer(held, 50);
    rig.reload(specs(&["c"]));
    assert_eq!(rig.state(3), RouteState::Measuring);
    rig.reload(Vec::new());
    assert!((0..4).all(|route| rig.learner.status(rig.now, id(route)).is_none()));
}

#[test]
fn a_waiter_is_woken_for_a_route_that_is_added() {
    let (mut rig, _held) = full(1);
    let (wakes, mut placement) = (Arc::new(WakeCount::default()), rig.place(1, 10));
    let options = PickOptions::new(Purpose::First);
    assert!(waits(placement.pick(
        rig.now,
        &options,
        &wakes.clone().into()
    )));
    assert!(placement.has_waiters());

    rig.reload(specs(&["b"]));
    assert_eq!(wakes.0.load(SeqCst), 1);
    assert_eq!(go(rig.first_pick(&mut placement)).index(), 1);
    assert!(!placement.has_waiters());
}

#[test]
fn a_slot_on_a_removed_route_is_not_used() {
    let (mut rig, held) = full(1);
    let mut placement = waiter(&mut rig, 1);
    drop(held);
    rig.routes.close();
    rig.reload(Vec::new());
    assert!(matches!(rig.first_pick(&mut placement), Pick::NoRoute));
    assert_eq!(rig.routes.check(&placement.demand()), Ok(()));
}

#[test]
fn a_request_waits_for_a_first_route_to_join_until_its_deadline() {
    let mut rig = Rig::new(0);
    let mut early = waiter(&mut rig, 1);
    rig.pass(20_000);
    let mut late = waiter(&mut rig, 1);
    let mut joiner = specs(&["a"]);
    (joiner[0].joining, joiner[0].capability.context_length) = (true, 1);
    rig.reload(joiner);
    assert_eq!(rig.state(0), RouteState::Joining);
    assert_eq!(rig.routes.check(&late.demand()), Ok(()));
    rig.pass(10_000);
    assert!(matches!(rig.first_pick(&mut early), Pick::Overloaded));
    assert!(waits(rig.first_pick(&mut late)));

    rig.reload(specs(&["a"]));
    assert_eq!(go(rig.first_pick(&mut late)).index(), 0);
}

#[test]
fn a_joiner_is_not_waited_for_beside_an_open_route() {
    let mut rig = Rig::with(2, |specs| specs[1].joining = true);
    let options = PickOptions {
        barred: &[id(0)],
        ..PickOptions::new(Purpose::Retry)
    };
    let mut placement = rig.place(1, 10);
    assert!(matches!(rig.pick(&mut placement, &options), Pick::NoRoute));
}

#[test]
fn a_prompt_that_may_overflow_avoids_a_truncating_route_that_is_added_later() {
    let mut rig = Rig::new(1);
    let demand = Demand {
        may_overflow: true,
        ..chat(&[]).demand(10)
    };
    let mut placement = rig.routes.place(rig.now, 1, demand, Prefix::NONE);
    let mut added = specs(&["b", "c"]);
    added[0].capability.truncates = true;
    rig.reload(added);
    assert_eq!(go(rig.first_pick(&mut placement)).index(), 2);
}
