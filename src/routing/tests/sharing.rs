//! Two models on one engine.

use super::*;

/// The rig's model and a second one, each with a route to an engine that runs `max` attempts.
fn two_models(max: u32) -> (Rig, [RouteSet<RouteCore>; 2]) {
    let mut rig = Rig::new(0);
    let sets = [rig.routes.clone(), rig.learner.route_set("other")];
    let mut spec = specs(&["a"]).remove(0);
    spec.max_concurrent = Some(max);
    let ids =
        (sets.each_ref()).map(|set| rig.learner.upsert(rig.now, set, None, spec.clone()).id());
    rig.learner.share_engine(&ids);
    for (set, id) in sets.iter().zip(ids) {
        let route = rig.learner.upsert(rig.now, set, Some(id), spec.clone());
        set.replace(vec![Arc::new(route)]);
    }
    (rig, sets)
}

fn place(now: Instant, set: &RouteSet<RouteCore>) -> Placement {
    set.place(now, 1, chat(&[]).demand(10), Prefix::NONE)
}

#[test]
fn the_models_take_turns_at_the_engines_slots() {
    let (rig, sets) = two_models(1);
    let mut running = go(rig.first_pick(&mut place(rig.now, &sets[0])));
    assert_eq!(rig.state(1), RouteState::Full);
    let mut waiting = Vec::from([0, 0, 0, 1, 1].map(|model| place(rig.now, &sets[model])));
    assert!(waiting.iter_mut().all(|it| waits(rig.first_pick(it))));

    for model in [1, 0, 1, 0, 0] {
        drop(running);
        let mut started = Vec::new();
        waiting.retain_mut(|placement| match rig.first_pick(placement) {
            Pick::Go(dispatch) => {
                started.push(dispatch);
                false
            }
            _ => true,
        });
        assert_eq!(Vec::from_iter(started.iter().map(|it| it.index())), [model]);
        running = started.remove(0);
    }
    drop(running);
    assert_eq!([0, 1].map(|it| rig.status(it).in_flight), [0, 0]);
}

#[test]
fn a_slot_that_its_waiter_no_longer_needs_goes_to_the_next_model() {
    let (rig, sets) = two_models(1);
    let running = go(rig.first_pick(&mut place(rig.now, &sets[0])));
    let mut waiting = [1, 1, 0].map(|model| place(rig.now, &sets[model]));
    assert!(waiting.iter_mut().all(|it| waits(rig.first_pick(it))));
    let [granted, mut same_model, mut other_model] = waiting;

    drop(running);
    drop(granted);

    assert!(waits(rig.first_pick(&mut same_model)));
    go(rig.first_pick(&mut other_model));
}

#[test]
fn a_slot_that_its_waiter_no_longer_needs_is_not_passed_on_above_the_engines_limit() {
    let (mut rig, sets) = two_models(2);
    let [_neighbour, running] = [1, 0].map(|it| go(rig.first_pick(&mut place(rig.now, &sets[it]))));
    let mut waiting = [0, 0].map(|model| place(rig.now, &sets[model]));
    assert!(waiting.iter_mut().all(|it| waits(rig.first_pick(it))));
    let [granted, mut next] = waiting;

    drop(running);
    rig.change(0, |spec| spec.max_concurrent = Some(1));
    drop(granted);

    assert!(waits(rig.first_pick(&mut next)));
}

#[test]
fn shards_that_race_for_the_last_slot_never_both_get_it() {
    let ((_, sets), running) = (two_models(1), &AtomicU32::new(0));
    std::thread::scope(|scope| {
        for set in &sets {
            scope.spawn(move || {
                let route = &set.current()[0];
                for _ in 0..200_000 {
                    if route.take_slot(0, 1) {
                        assert_eq!(running.fetch_add(1, SeqCst), 0);
                        running.fetch_sub(1, SeqCst);
                        route.counters.free_slot();
                    }
                }
            });
        }
    });
}
