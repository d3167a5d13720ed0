//! Which route a request gets.

use super::*;
use crate::canonical::{Demand, Money, Prices};

fn priced(input: i64) -> Option<Prices> {
    Some(Prices {
        input: Money(input * 1_000_000),
        ..Prices::default()
    })
}

#[test]
fn only_routes_that_can_honour_the_request_are_used() {
    let mut rig = Rig::with(3, |specs| {
        specs[0].capability.abilities -= Abilities::SEED | Abilities::CONTINUATION;
        specs[1].capability.context_length = 100;
    })
    .taught(&[50, 200, 800]);
    let mut request = chat(&["hello"]);
    request.sampling.seed = Some(1);
    let mut seeded = rig.place_request(1, &request);
    assert_eq!(go(rig.first_pick(&mut seeded)).index(), 1);

    let mut placement = rig.place(1, 10);
    for (extra_tokens, route) in [(89, 1), (90, 2)] {
        let resume = PickOptions {
            needs: Abilities::CONTINUATION,
            extra_tokens,
            ..PickOptions::new(Purpose::Resume)
        };
        assert_eq!(go(rig.pick(&mut placement, &resume)).index(), route);
    }
}

#[test]
fn the_writers_context_is_enough_for_a_resume_unless_it_truncates() {
    for (truncates, route) in [(false, 1), (true, 2)] {
        let mut rig = Rig::with(3, |specs| {
            specs[0].capability.truncates = truncates;
            specs[0].capability.context_length = 100;
            specs[1].capability.context_length = 100;
        })
        .taught(&[50, 200, 800]);
        let mut placement = rig.place(1, 10);
        let resume = PickOptions {
            extra_tokens: 90,
            writer: Some(rig.routes.current()[0].capability()),
            barred: &[id(0)],
            ..PickOptions::new(Purpose::Resume)
        };
        assert_eq!(go(rig.pick(&mut placement, &resume)).index(), route);
    }
}

#[test]
fn check_says_what_no_route_could_do_whatever_their_health() {
    let (seed, tools, images) = (Abilities::SEED, Abilities::TOOLS, Abilities::IMAGES);
    let mut rig = Rig::with(2, |specs| {
        specs[0].capability.abilities = seed;
        specs[1].capability.abilities = tools;
        specs[1].capability.context_length = 100;
    });
    rig.eject(0);
    let check = |routes: &RouteSet<RouteCore>, abilities, prompt_tokens| {
        routes.check(&Demand {
            abilities,
            ..chat(&[]).demand(prompt_tokens)
        })
    };
    let routes = &rig.routes.clone();
    assert_eq!(check(routes, seed, 100), Ok(()));
    let context_length = routes.context_length_min();
    let too_long = Err(Unmet::Context { context_length });
    assert_eq!(check(routes, tools, 100), too_long);
    assert_eq!(
        check(routes, tools | images, 1),
        Err(Unmet::Abilities(images))
    );
    assert_eq!(check(routes, seed | tools, 1), Err(Unmet::Abilities(tools)));
    assert_eq!(routes.abilities(), seed | tools);

    rig.change(1, |spec| spec.capability = CAPABLE);
    assert_eq!(check(routes, images, 100), Ok(()));
}

#[test]
fn the_fastest_route_depends_on_the_prompt() {
    let mut rig = Rig::new(2);
    for tokens in [100, 20_000, 3000].repeat(10) {
        let times = [40 + tokens / 5, 400 + tokens / 50];
        for (route, time) in times.into_iter().enumerate() {
            let dispatch = rig.send_to(route, 1, tokens);
            rig.answer(dispatch, time.into());
        }
    }
    assert_eq!(rig.send(1, 200).index(), 0);
    assert_eq!(rig.send(1, 10_000).index(), 1);
    let error = rig.status(0).prediction_error.unwrap();
    assert!(error.p50 < 0.1, "{error:?}");
}

#[test]
fn our_own_dispatches_count_before_any_poll_or_tick() {
    let mut rig = Rig::new(3).taught(&[50, 80, 120]);
    let burst: Vec<_> = (0..3).map(|_| rig.send(1, 20_000)).collect();
    let routes: Vec<_> = burst.iter().map(Dispatch::index).collect();
    assert_eq!(routes, [0, 1, 2]);
    drop(burst);
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn an_engines_queue_and_kv_use_count_until_they_are_stale() {
    for (waiting, running, kv_usage) in [(10, 8, 0.0), (10, 0, 0.0), (0, 1, 0.99)] {
        let mut rig = Rig::new(2).taught(&[50, 150]);
        rig.report_load(0, waiting, running, kv_usage);
        rig.pass(3000);
        assert_eq!(rig.route_for(1), 1);
        rig.pass(1);
        assert_eq!((rig.route_for(1), rig.status(0).load), (0, None));
    }
}

#[test]
fn absurd_metrics_do_no_harm() {
    let mut rig = Rig::new(1);
    for kv_usage in [f32::NAN, f32::INFINITY, -1.0, 1.01, 100.0] {
        rig.report_load(0, u32::MAX, u32::MAX, kv_usage);
        rig.round(|_| 50);
    }
    rig.pass(4000);
    assert!(rig.taught(&[50]).send(1, 10).window() < ms(1000));
}

#[test]
fn cost_decides_only_between_near_equal_routes() {
    for (first_tokens, route) in [([200, 215], 1), ([200, 400], 0)] {
        let mut rig = Rig::with(2, |specs| {
            (specs[0].cost, specs[1].cost) = (priced(2), priced(1));
        })
        .taught(&first_tokens);
        assert_eq!(rig.route_for(1), route);
    }
}

#[test]
fn overflow_serves_only_when_the_others_are_full_or_failing() {
    let mut rig = Rig::with(2, |specs| {
        specs[0].overflow = true;
        specs[1].max_concurrent = Some(1);
    });
    assert_eq!(rig.route_for(1), 1);
    rig = rig.taught(&[20, 500]);
    let held = rig.send(1, 10);
    assert_eq!((held.index(), rig.route_for(1)), (1, 0));
    drop(held);

    rig.report_load(1, 20, 8, 0.5);
    assert_eq!(rig.route_for(1), 0);
    rig.report_load(1, 0, 0, 0.5);
    assert_eq!(rig.route_for(1), 1);
    rig.eject(1);
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn a_route_that_failed_this_request_is_used_only_when_there_is_no_other() {
    for (routes, route) in [(1, 0), (2, 1), (3, 1)] {
        let mut rig = Rig::new(routes).taught(&[50, 200, 800]);
        let retry = PickOptions {
            failed: &[id(0)],
            ..PickOptions::new(Purpose::Retry)
        };
        let mut placement = rig.place(1, 10);
        assert_eq!(go(rig.pick(&mut placement, &retry)).index(), route);
    }
}

/// Sends requests one after another, and counts where they went.
fn shares(rig: &mut Rig, requests: u32, first_tokens: &[u64]) -> Vec<u32> {
    let mut counts = vec![0; first_tokens.len()];
    for _ in 0..requests {
        let dispatch = rig.send(1, 10);
        let route = dispatch.index();
        counts[route] += 1;
        rig.answer(dispatch, first_tokens[route]);
    }
    counts
}

#[test]
fn new_routes_get_just_enough_traffic_to_be_measured() {
    let mut rig = Rig::new(1).taught(&[10]);
    rig.reload(specs(&NAMES));
    assert_eq!(shares(&mut rig, 50, &[10, 300, 200]), [44, 3, 3]);
}

#[test]
fn traffic_follows_a_route_that_slows_down_and_recovers() {
    let mut rig = Rig::new(2).taught(&[50, 200]);
    let slowed = shares(&mut rig, 30, &[2000, 200]);
    assert!(slowed[0] <= 4, "{slowed:?}");
    shares(&mut rig, 200, &[50, 200]);
    let recovered = shares(&mut rig, 50, &[50, 200]);
    assert!(recovered[0] >= 49, "{recovered:?}");
}

#[test]
fn the_best_of_two_hundred_routes_is_found() {
    let mut rig = Rig::new(0);
    let many = (0..200).map(|route| RouteSpec::new(MODEL, &route.to_string(), CAPABLE));
    rig.reload(many.collect());
    let mut first_tokens = [100; 200];
    first_tokens[137] = 10;
    let measuring = shares(&mut rig, 700, &first_tokens);
    assert!(measuring.iter().all(|&count| count >= 3));
    assert!(shares(&mut rig, 100, &first_tokens)[137] >= 90);
}

#[test]
fn an_unchecked_route_serves_only_if_no_other_can() {
    let mut rig = Rig::new(2).taught(&[50, 500]);
    rig.change(0, |spec| spec.unchecked = true);
    assert_eq!((rig.state(0), rig.route_for(1)), (RouteState::Checking, 1));

    let (mut placement, barred) = (rig.place(1, 10), [id(1)]);
    let pick = rig.pick(&mut placement, &hedge(&barred));
    assert!(matches!(pick, Pick::NoRoute));

    rig.eject(1);
    assert_eq!(rig.route_for(1), 0);
}
