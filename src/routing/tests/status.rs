//! The figures that operators and clients are shown.

use super::*;

fn is_near(measured: f64, expected: f64) -> bool {
    (measured / expected - 1.0).abs() < 0.01
}

#[test]
fn performance_is_given_only_while_it_is_fresh() {
    let mut rig = Rig::new(3);
    assert_eq!(rig.routes.performance(rig.now), None);
    rig = rig.taught(&[50, 200, 900]);
    rig.pass(300_000);
    let performance = rig.routes.performance(rig.now).unwrap();
    assert!(is_near(performance.ttft_p50_ms, 200.0) && is_near(performance.tps_p50, 50.0));
    assert_eq!(performance.age, ms(300_000));
    rig.pass(1);
    assert_eq!(rig.routes.performance(rig.now), None);
}

#[test]
fn quantiles_cover_only_the_last_minutes() {
    let mut rig = Rig::new(1);
    (1..=100).for_each(|step| rig.round(|_| 10 * step));
    let Quantiles { p50, p90, p99, .. } = rig.status(0).ttft_ms.unwrap();
    assert!(is_near(p50, 500.0) && is_near(p90, 900.0) && is_near(p99, 990.0));

    rig.pass(300_000);
    assert!(rig.status(0).ttft_ms.is_some());
    rig.pass(300_000);
    assert_eq!(rig.status(0).ttft_ms, None);
}

#[test]
fn every_attempt_is_counted_by_purpose_and_ending() {
    let mut rig = Rig::new(1);
    let attempts = [
        (Purpose::First, AttemptEnd::Failed(Fault::Broken)),
        (Purpose::Retry, AttemptEnd::InvalidOutput),
        (Purpose::Hedge, AttemptEnd::Lost),
        (Purpose::Resume, finished(100, Some(60))),
        (
            Purpose::Redo,
            AttemptEnd::Failed(Fault::Busy { retry_after: None }),
        ),
    ];
    for (purpose, end) in attempts {
        let mut placement = rig.place(1, 100);
        let dispatch = go(rig.pick(&mut placement, &PickOptions::new(purpose)));
        rig.answer_with(dispatch, 50, end);
    }
    let status = rig.status(0);
    let totals = Totals {
        attempts: 5,
        retries: 1,
        hedges: 1,
        failovers: 1,
        redos: 1,
        finished: 1,
        lost: 1,
        errors: 1,
        busy: 1,
        invalid_outputs: 1,
        ejections: 0,
        prompt_tokens: 100,
        cached_tokens: 60,
        completion_tokens: 2,
    };
    assert_eq!(status.totals, totals);
    assert_eq!(status.reports_cached_tokens, Some(true));

    let json = serde_json::to_value(&status).unwrap();
    assert_eq!(json["state"], status.state.as_str());
    assert_eq!(serde_json::from_value::<RouteStatus>(json).unwrap(), status);
}
