//! Windows, lost races and the hedge budget.

use super::*;

#[test]
fn a_window_fits_the_route_and_grows_with_the_prompt() {
    let mut rig = Rig::new(2).taught(&[50, 3000]);
    let windows = [10, 10_000, 100_000].map(|tokens| rig.send_to(0, 1, tokens).window());
    assert!((ms(100)..ms(500)).contains(&windows[0]), "{windows:?}");
    assert!(windows[1] > 2 * windows[0] && windows[2] > 5 * windows[1]);
    assert!(rig.send_to(1, 1, 10).window() > ms(4000));
}

#[test]
fn an_erratic_route_gets_a_wider_window() {
    let mut rig = Rig::new(2);
    for erratic in [300, 1500, 500, 2000, 700].repeat(20) {
        rig.round(|route| [1000, erratic][route]);
    }
    let [steady, erratic] = [0, 1].map(|route| rig.send_to(route, 1, 10).window());
    assert!(steady < ms(2000) && erratic > ms(2500));
}

#[test]
fn one_hang_does_not_widen_the_window_much() {
    let mut rig = Rig::new(1).taught(&[50]);
    rig.round(|_| 10_000);
    assert!(rig.send(1, 10).window() < ms(500));
}

#[test]
fn a_loser_is_recorded_as_at_least_that_slow() {
    for (end, waited, route) in [
        (AttemptEnd::Lost, 1000, 1),
        (AttemptEnd::Lost, 1, 0),
        (AttemptEnd::Abandoned, 1000, 0),
    ] {
        let mut rig = Rig::new(2).taught(&[50, 200]);
        let before = rig.send_to(0, 1, 10).window();
        for _ in 0..3 {
            let dispatch = rig.send_to(0, 1, 10);
            rig.pass(waited);
            dispatch.end(rig.now, end);
        }
        rig.pass(9000);
        assert_eq!(rig.route_for(1), route);
        assert!(rig.send_to(0, 1, 10).window() >= before);
    }
}

#[test]
fn a_hanging_route_is_avoided_at_once_until_it_gives_a_token() {
    let mut rig = Rig::new(2).taught(&[50, 150]);
    let mut other_stream = rig.send_to(0, 1, 10);
    other_stream.first_token(rig.now);
    let hung = rig.send(1, 10);
    rig.now += ms(500);
    assert_eq!((hung.index(), rig.route_for(1)), (0, 1));
    hung.end(rig.now, AttemptEnd::Lost);
    assert_eq!(rig.route_for(1), 1);
    other_stream.progress(rig.now, 2);
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn a_fifth_of_the_requests_may_race_and_at_least_three() {
    for (requests, limit) in [(4, 3), (50, 10)] {
        let mut rig = Rig::new(2);
        let mut placements: Vec<_> = (0..requests).map(|_| rig.place(1, 10)).collect();
        let (racing, delayed) = placements.split_at_mut(limit);
        let start = |placement| go(rig.pick(placement, &hedge(&[id(0)])));
        let mut hedges: Vec<_> = racing.iter_mut().map(start).collect();
        assert!(waits(rig.pick(&mut delayed[0], &hedge(&[id(0)]))));

        go(rig.pick(&mut delayed[0], &PickOptions::new(Purpose::Retry)));
        rig.pass(1000);
        assert!(waits(rig.pick(&mut delayed[0], &hedge(&[id(0)]))));
        hedges[0].first_token(rig.now);
        go(rig.pick(&mut delayed[0], &hedge(&[id(0)])));
    }
}

#[test]
fn only_wasted_hedges_empty_the_budget_and_time_refills_it() {
    let mut rig = Rig::new(2);
    let mut placement = rig.place(1, 10);
    let barred = [id(0)];
    let resume = PickOptions {
        purpose: Purpose::Resume,
        ..hedge(&barred)
    };
    for _ in 0..100 {
        go(rig.pick(&mut placement, &resume)).first_token(rig.now);
    }
    for _ in 0..10 {
        go(rig.pick(&mut placement, &resume)).end(rig.now, AttemptEnd::Lost);
    }
    assert!(waits(rig.pick(&mut placement, &resume)));
    rig.pass(1000);
    go(rig.pick(&mut placement, &resume));
}

#[test]
fn a_hedge_waits_outside_the_queue_for_a_full_route_and_not_for_an_ejected_one() {
    let mut rig = Rig::with(3, |specs| specs[1].max_concurrent = Some(1));
    let _held = rig.send_to(1, 1, 10);
    rig.eject(2);
    let mut placement = rig.place(1, 10);
    assert!(waits(rig.pick(&mut placement, &hedge(&[id(0), id(2)]))));
    assert_eq!(rig.routes.queued(), 0);
    let only_ejected = rig.pick(&mut placement, &hedge(&[id(0), id(1)]));
    assert!(matches!(only_ejected, Pick::NoRoute));
}

#[test]
fn a_stall_is_judged_by_the_routes_own_gaps_and_our_pauses_are_none() {
    let mut rig = Rig::new(3);
    for (route, gap, paused) in [(0, 20, false), (1, 2000, false), (2, 2000, true)] {
        for _ in 0..5 {
            let mut dispatch = rig.send_to(route, 1, 10);
            dispatch.first_token(rig.now);
            rig.pass(gap);
            if paused {
                dispatch.resume_clock(rig.now);
            }
            dispatch.progress(rig.now, 2);
            dispatch.end(rig.now, finished(10, None));
        }
    }
    rig.pass(0);
    let [quick, slow, paused] = [0, 1, 2].map(|route| rig.send_to(route, 1, 10).stall_window());
    assert!(quick < ms(2500) && slow > ms(6000) && paused < ms(2500));
}

#[test]
fn anyones_token_or_a_health_answer_is_a_sign_of_life() {
    let mut rig = Rig::new(1);
    let (silent, mut other) = (rig.send(1, 10), rig.send(2, 10));
    rig.pass(5000);
    assert_eq!(silent.last_sign_of_life(), rig.now - ms(5000));
    other.first_token(rig.now);
    assert_eq!(silent.last_sign_of_life(), rig.now);
    rig.pass(5000);
    rig.learner.observe_alive(rig.now, id(0));
    assert_eq!(silent.last_sign_of_life(), rig.now);
}

#[test]
fn a_hedge_that_would_be_slow_itself_starts_later() {
    let mut rig = Rig::new(2).taught(&[50, 4000]);
    let mut placement = rig.place(1, 10);
    let late = go(rig.first_pick(&mut placement));
    rig.now += late.window();
    assert!(waits(rig.pick(&mut placement, &hedge(&[id(0)]))));
    rig.pass(3000);
    assert_eq!(go(rig.pick(&mut placement, &hedge(&[id(0)]))).index(), 1);
}

#[test]
fn a_route_that_keeps_losing_in_silence_yields_to_overflow_and_its_window_stops_growing() {
    let mut rig = Rig::with(2, |specs| specs[1].overflow = true).taught(&[50, 50]);
    let mut windows = Vec::new();
    for losses in 0..8 {
        assert_eq!(rig.route_for(1), usize::from(losses >= 3));
        let hung = rig.send_to(0, 1, 10);
        windows.push(hung.window());
        rig.now += hung.window() + ms(50);
        hung.end(rig.now, AttemptEnd::Outrun);
        rig.pass(0);
    }
    assert_eq!(windows[3], windows[7]);
    assert!(rig.status(0).reason.contains("losing races"));
}

#[test]
fn a_route_that_serves_others_is_not_failing_for_its_lost_races() {
    let mut rig = Rig::with(2, |specs| specs[1].overflow = true).taught(&[50, 50]);
    let mut other_stream = rig.send(2, 10);
    other_stream.first_token(rig.now);
    for token in 2..10 {
        let late = rig.send(1, 10);
        rig.pass(500);
        other_stream.progress(rig.now, token);
        late.end(rig.now, AttemptEnd::Outrun);
    }
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn one_workspace_cannot_use_up_the_races_of_the_others() {
    let barred = [id(0)];
    let resume = PickOptions {
        purpose: Purpose::Resume,
        ..hedge(&barred)
    };
    for wastes in [false, true] {
        let mut rig = Rig::new(2);
        let (mut greedy, mut other) = (rig.place(1, 10), rig.place(2, 10));
        let mut running = Vec::new();
        while let Pick::Go(race) = rig.pick(&mut greedy, &resume) {
            match wastes {
                true => race.end(rig.now, AttemptEnd::Lost),
                false => running.push(race),
            }
        }
        let races: Vec<_> = (0..3).map(|_| go(rig.pick(&mut other, &resume))).collect();
        assert!(waits(rig.pick(&mut other, &resume)));
        drop(races);
    }
}
