//! Waiting when every route is full.

use super::super::placement::RESUME_WAIT_MAX;
use super::super::queue::QUEUE_REQUESTS_MAX;
use super::*;

#[test]
fn a_freed_slot_wakes_the_waiter_and_no_newcomer_can_take_it() {
    for routes in 1..=3 {
        let (mut rig, mut held) = full(routes);
        let (wakes, mut first) = (Arc::new(WakeCount::default()), rig.place(1, 10));
        let options = PickOptions::new(Purpose::First);
        assert!(waits(first.pick(rig.now, &options, &wakes.clone().into())));
        assert_eq!((rig.state(0), rig.routes.queued()), (RouteState::Full, 1));

        held.pop();
        assert_eq!(wakes.0.load(SeqCst), 1);
        let _newcomer = waiter(&mut rig, 2);
        assert_eq!(go(rig.first_pick(&mut first)).index(), routes - 1);
    }
}

#[test]
fn workspaces_take_turns() {
    let (mut rig, held) = full(1);
    let arrivals = [1, 1, 1, 1, 2, 2, 3];
    let mut waiters = Vec::from(arrivals.map(|it| (it, waiter(&mut rig, it))));
    drop(held);
    let mut served = Vec::new();
    while !waiters.is_empty() {
        waiters.retain_mut(|(workspace, placement)| {
            let waited = waits(rig.first_pick(placement));
            served.extend((!waited).then_some(*workspace));
            waited
        });
    }
    assert_eq!(served, [1, 2, 3, 1, 2, 1, 1]);
}

#[test]
fn a_full_queue_refuses_its_heaviest_user_and_admits_others() {
    let (mut rig, _held) = full(1);
    let crowd = (0..QUEUE_REQUESTS_MAX).map(|_| waiter(&mut rig, 1));
    let mut crowd: Vec<_> = crowd.collect();
    let mut one_more = rig.place(1, 10);
    assert!(matches!(rig.first_pick(&mut one_more), Pick::Overloaded));

    let _other = waiter(&mut rig, 2);
    let displaced = crowd.last_mut().unwrap();
    assert!(matches!(rig.first_pick(displaced), Pick::Overloaded));
    assert_eq!(rig.routes.queued(), QUEUE_REQUESTS_MAX);
}

#[test]
fn the_wait_is_bounded_even_between_refused_asks() {
    let (mut rig, _held) = full(1);
    let mut placement = waiter(&mut rig, 1);
    rig.now += QUEUE_WAIT_DEFAULT - ms(1);
    let elsewhere = PickOptions {
        barred: &[id(0)],
        ..PickOptions::new(Purpose::Retry)
    };
    assert!(matches!(
        rig.pick(&mut placement, &elsewhere),
        Pick::NoRoute
    ));
    assert!(waits(rig.first_pick(&mut placement)));
    rig.pass(1);
    assert!(matches!(rig.first_pick(&mut placement), Pick::Overloaded));
}

#[test]
fn a_slot_skips_waiters_that_cannot_use_it_or_have_left() {
    let (mut rig, mut held) = full(2);
    let mut choosy = rig.place(1, 10);
    let not_b = PickOptions {
        barred: &[id(1)],
        ..PickOptions::new(Purpose::First)
    };
    assert!(waits(rig.pick(&mut choosy, &not_b)));
    let (leaving, mut last) = (waiter(&mut rig, 1), waiter(&mut rig, 1));
    held.pop();
    drop(leaving);
    assert_eq!(go(rig.first_pick(&mut last)).index(), 1);
    assert_eq!((rig.status(1).in_flight, rig.routes.queued()), (0, 1));
}

#[test]
fn a_broken_stream_goes_ahead_of_every_workspaces_new_requests() {
    let (mut rig, held) = full(1);
    let (mut new, mut broken) = (waiter(&mut rig, 2), rig.place(1, 10));
    let resume = PickOptions::new(Purpose::Resume);
    assert!(waits(rig.pick(&mut broken, &resume)));
    drop(held);
    assert!(waits(rig.first_pick(&mut new)));
    go(rig.pick(&mut broken, &resume));
}

#[test]
fn a_broken_stream_outwaits_the_queues_own_bound() {
    let (mut rig, _held) = full(1);
    rig.routes.set_queue_wait(ms(5000));
    let (mut new, mut broken) = (waiter(&mut rig, 1), rig.place(1, 10));
    let resume = PickOptions::new(Purpose::Resume);
    assert!(waits(rig.pick(&mut broken, &resume)));
    rig.pass(5000);
    assert!(matches!(rig.first_pick(&mut new), Pick::Overloaded));
    assert!(waits(rig.pick(&mut broken, &resume)));
    rig.now += RESUME_WAIT_MAX;
    assert!(matches!(rig.pick(&mut broken, &resume), Pick::Overloaded));
}

#[test]
fn a_healthy_route_is_waited_for_rather_than_an_ejected_one_used() {
    let (mut rig, mut held) = full(2);
    held.pop();
    rig.eject(1);
    let mut placement = waiter(&mut rig, 1);
    drop(held);
    assert_eq!(go(rig.first_pick(&mut placement)).index(), 0);
}

#[test]
fn threads_never_pass_the_limit_or_leak_a_slot() {
    let rig = Rig::with(1, |specs| specs[0].max_concurrent = Some(2));
    let inside = AtomicU32::new(0);
    let serve = |workspace| {
        let mut placement = rig.place_request(workspace, &chat(&["hello"]));
        let _dispatch = loop {
            match rig.first_pick(&mut placement) {
                Pick::Wait { .. } => std::thread::yield_now(),
                pick => break go(pick),
            }
        };
        assert!(inside.fetch_add(1, SeqCst) < 2);
        std::thread::yield_now();
        inside.fetch_sub(1, SeqCst);
    };
    std::thread::scope(|scope| {
        for workspace in 0..4 {
            scope.spawn(move || (0..100).for_each(|_| serve(workspace)));
        }
    });
    assert_eq!((rig.status(0).in_flight, rig.routes.queued()), (0, 0));
}
