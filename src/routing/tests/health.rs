//! Ejection, trials, cooling, exclusion and draining.

use super::*;

fn only_trial(rig: &mut Rig) -> RouteId {
    let mut trials = rig.learner.trials_due(rig.now);
    assert_eq!(trials.len(), 1);
    trials.remove(0)
}

fn no_trial_is_due(rig: &mut Rig) -> bool {
    rig.learner.trials_due(rig.now).is_empty()
}

#[test]
fn a_dead_route_is_avoided_before_the_next_tick() {
    let unauthorized = Fault::Misconfigured { status: 401 };
    let cases = [
        (Fault::Unreachable, 1),
        (unauthorized, 1),
        (Fault::Silent, 1),
        (Fault::Broken, 3),
    ];
    for (fault, tries) in cases {
        let mut rig = Rig::new(2).taught(&[50, 200]);
        for _ in 0..tries {
            assert_eq!(rig.route_for(1), 0);
            rig.fail(0, 1, fault);
        }
        assert_eq!(rig.route_for(1), 1, "{fault}");
        rig.fail(0, 2, fault);
        assert_eq!(rig.route_for(3), 1, "{fault}");
    }
}

#[test]
fn scattered_errors_eject_nothing() {
    let mut rig = Rig::new(1);
    for workspace in 0..50 {
        rig.fail(0, workspace, Fault::Broken);
        (0..4).for_each(|_| rig.round(|_| 50));
    }
    assert_eq!(rig.status(0).totals.ejections, 0);
}

#[test]
fn a_route_that_always_breaks_off_in_mid_answer_is_ejected() {
    let mut rig = Rig::new(2);
    for workspace in 0..12 {
        let dispatch = rig.send_to(0, workspace, 10);
        rig.answer_with(dispatch, 10, AttemptEnd::Failed(Fault::Broken));
    }
    assert_eq!(rig.state(0), RouteState::Ejected);
}

#[test]
fn bad_requests_do_not_hurt_a_route() {
    let overflow = Fault::ContextOverflow {
        prompt_tokens: None,
        context_length: None,
    };
    let mut rig = Rig::new(2).taught(&[50, 200]);
    for workspace in 0..40 {
        rig.fail(
            0,
            workspace,
            Fault::Rejected(crate::canonical::Refusal::Unknown),
        );
        rig.fail(0, workspace, overflow);
    }
    rig.pass(100);
    assert_eq!(rig.route_for(1), 0);
    assert_eq!(rig.state(0), RouteState::Healthy);
    assert_eq!(rig.status(0).error_rate, 0.0);
}

#[test]
fn one_workspace_ejects_nothing_until_a_trial_fails_too() {
    let outcomes = [
        (Ok(()), RouteState::Healthy, 0),
        (Err(Fault::Broken), RouteState::Ejected, 1),
    ];
    for (result, state, route) in outcomes {
        let mut rig = Rig::new(2).taught(&[50, 100]);
        (0..40).for_each(|_| rig.fail(0, 1, Fault::Broken));
        rig.pass(100);
        assert_eq!(rig.state(0), RouteState::Suspected);
        assert_eq!((rig.route_for(1), rig.route_for(2)), (1, 0));

        let trial = only_trial(&mut rig);
        rig.learner.trial_ended(rig.now, trial, result);
        rig.pass(100);
        assert_eq!((rig.state(0), rig.route_for(2)), (state, route));
    }
}

#[test]
fn trials_back_off_to_a_bound_and_a_good_one_readmits() {
    for routes in 1..=3 {
        let mut rig = Rig::new(routes).taught(&[50; 3]);
        rig.eject(0);
        for seconds in [1, 2, 4, 8, 16, 30, 30] {
            rig.pass(seconds * 1000 - 1);
            assert!(no_trial_is_due(&mut rig));
            rig.pass(1);
            let trial = only_trial(&mut rig);
            assert!(no_trial_is_due(&mut rig));
            let failure = Err(Fault::Unreachable);
            rig.learner.trial_ended(rig.now, trial, failure);
        }
        assert_eq!(rig.status(0).reason, "could not connect");

        rig.pass(30_000);
        let trial = only_trial(&mut rig);
        rig.learner.trial_ended(rig.now, trial, Ok(()));
        assert_eq!(rig.state(0), RouteState::Measuring);
        assert_eq!(rig.route_for(1), 0);
        assert_eq!(rig.status(0).totals.ejections, 1);

        rig.pass(60_000);
        rig.eject(0);
        rig.pass(1000);
        only_trial(&mut rig);
    }
}

#[test]
fn a_route_that_takes_no_trials_is_tried_with_one_real_request() {
    let mut rig = Rig::with(2, |specs| specs[0].trials = false).taught(&[50, 200]);
    rig.eject(0);
    for seconds in [1, 2, 4] {
        rig.pass(seconds * 1000 - 1);
        assert_eq!(rig.route_for(1), 1);
        rig.pass(1);
        assert!(no_trial_is_due(&mut rig));
        assert_eq!(rig.route_for(1), 0);
        rig.fail(0, 1, Fault::Broken);
        rig.pass(0);
        assert_eq!(rig.state(0), RouteState::Ejected);
    }
}

#[test]
fn when_all_are_ejected_one_is_still_tried_and_its_success_readmits_it() {
    for routes in 1..=3 {
        let mut rig = Rig::new(routes);
        (0..routes).for_each(|route| rig.eject(route));
        assert!((0..routes).all(|route| rig.state(route) == RouteState::Ejected));
        let dispatch = rig.send(1, 10);
        let route = dispatch.index();
        rig.answer(dispatch, 50);
        assert!(rig.state(route).serves());
    }
}

#[test]
fn an_old_stream_that_finishes_does_not_readmit_its_route() {
    let mut rig = Rig::new(2);
    let mut old = rig.send_to(0, 1, 10);
    old.first_token(rig.now);
    rig.pass(100);
    rig.eject(0);
    old.end(rig.now, finished(10, None));
    rig.pass(100);
    assert_eq!(rig.state(0), RouteState::Ejected);
}

#[test]
fn a_missed_health_check_asks_for_one_trial_and_an_answer_ends_the_back_off() {
    let mut rig = Rig::new(2).taught(&[50, 200]);
    rig.learner.observe_unreachable(id(0), "refused".into());
    rig.pass(100);
    assert_eq!(rig.route_for(1), 0);
    let trial = only_trial(&mut rig);
    rig.learner.trial_ended(rig.now, trial, Err(Fault::Silent));
    assert_eq!(rig.route_for(1), 1);

    rig.learner.observe_alive(rig.now, id(0));
    let trial = only_trial(&mut rig);
    rig.learner.trial_ended(rig.now, trial, Ok(()));
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn retry_after_is_honoured_and_is_no_error() {
    let retry_after = Some(ms(5000));
    let mut rig = Rig::new(2).taught(&[50, 200]);
    rig.fail(0, 1, Fault::Busy { retry_after });
    rig.fail(0, 3, Fault::Busy { retry_after });
    assert_eq!(rig.route_for(2), 1);
    rig.pass(4999);
    assert_eq!((rig.state(0), rig.route_for(2)), (RouteState::Cooling, 1));
    rig.pass(1);
    assert_eq!((rig.state(0), rig.route_for(2)), (RouteState::Healthy, 0));
}

#[test]
fn a_lone_cooling_route_is_waited_for_unless_that_would_take_too_long() {
    let mut rig = Rig::new(1);
    let retry_after = Some(ms(200));
    rig.fail(0, 1, Fault::Busy { retry_after });
    let mut placement = rig.place(1, 10);
    let pick = rig.first_pick(&mut placement);
    assert!(matches!(pick, Pick::Wait { until } if until == rig.now + ms(200)));

    rig.pass(200);
    let retry_after = Some(Duration::MAX);
    let dispatch = go(rig.first_pick(&mut placement));
    dispatch.end(rig.now, AttemptEnd::Failed(Fault::Busy { retry_after }));
    assert!(matches!(rig.first_pick(&mut placement), Pick::Overloaded));
}

#[test]
fn excluded_and_drained_routes_get_nothing_even_as_a_last_resort() {
    let mut rig = Rig::new(3);
    let streaming = rig.send_to(1, 1, 10);
    let reason = Some("another model".to_owned());
    rig.change(0, |spec| spec.excluded = reason);
    rig.change(1, |spec| spec.drained = true);
    rig.eject(2);
    assert_eq!(rig.route_for(1), 2);
    assert_eq!(rig.status(0).reason, "another model");
    assert_eq!(rig.state(1), RouteState::Drained);
    rig.answer(streaming, 50);
    assert_eq!(rig.status(1).totals.finished, 1);

    let mut placement = rig.place(1, 10);
    let barred = [id(2)];
    for racing in [false, true] {
        let options = PickOptions {
            racing,
            ..hedge(&barred)
        };
        assert!(matches!(rig.pick(&mut placement, &options), Pick::NoRoute));
    }
    rig.change(0, |spec| spec.excluded = None);
    assert_eq!(rig.route_for(1), 0);
}

#[test]
fn invalid_outputs_are_counted_for_the_verifier_and_exclude_nothing() {
    let mut rig = Rig::new(2).taught(&[50, 200]);
    for workspace in 0..30 {
        let dispatch = rig.send_to(0, workspace, 10);
        rig.answer_with(dispatch, 50, AttemptEnd::InvalidOutput);
    }
    assert_eq!((rig.state(0), rig.route_for(1)), (RouteState::Healthy, 0));
    assert_eq!(rig.learner.take_invalid_outputs(id(0)), 30);
    assert_eq!(rig.learner.take_invalid_outputs(id(0)), 0);
}

#[test]
fn a_route_that_failed_stays_flagged_until_it_has_served() {
    let mut rig = Rig::with(1, |specs| specs[0].trials = false).taught(&[50]);
    rig.eject(0);
    rig.pass(600_000);
    assert_eq!(rig.state(0), RouteState::Suspected);
    assert!(rig.status(0).reason.ends_with("could not connect"));
    (0..3).for_each(|_| rig.round(|_| 50));
    assert_eq!(rig.state(0), RouteState::Healthy);
}

#[test]
fn a_draining_engine_gets_nothing_new_though_it_passes_its_trial() {
    let mut rig = Rig::with(2, |specs| specs[1].overflow = true).taught(&[50, 200]);
    rig.learner.observe_alive(rig.now, id(0));
    rig.learner.observe_not_ready(id(0), "HTTP 503".into());
    rig.pass(100);
    let trial = only_trial(&mut rig);
    rig.learner.trial_ended(rig.now, trial, Ok(()));
    assert_eq!((rig.state(0), rig.route_for(1)), (RouteState::Drained, 1));

    rig.learner.observe_alive(rig.now, id(0));
    rig.pass(100);
    assert_eq!(rig.route_for(1), 0);
}
