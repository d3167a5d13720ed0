//! Limits hold for all the processes of a ledger together.

use std::time::Instant;

use super::{Site, usd};
use crate::support::*;

fn limited(site: &Site, limits: &str) -> String {
    let (_, key) = site.fund(WORKSPACE, usd("100"));
    site.keln(&format!("workspace set acme {limits}")).ok();
    key
}

/// A stream that the gateway has admitted.
fn admitted(gateway: &Gateway) -> Option<Events> {
    let mut stream = gateway.stream(&ask("Hi"));
    let status = stream.head().status;
    assert!(matches!(status, 200 | 429), "{status}");
    (status == 200).then_some(stream)
}

fn engine_held_by(gate: &Gate) -> Engine {
    Engine::playing([Script::answer("a b").after(1, |script| script.wait(gate))])
}

/// The route never takes over a stream that is held open.
fn config(engine: &Engine, lines: &str) -> Config {
    let route = Route::new("a", engine.url()).with("unsupported = ['continuation']");
    Config::new([Model::new(MODEL, [route.with(lines)]).with("queue_seconds = 600")])
}

#[test]
fn a_workspaces_concurrency_goes_to_the_gateway_that_needs_it() {
    let (site, gate) = (Site::postgres(), Gate::default());
    let (engine, key) = (engine_held_by(&gate), limited(&site, "--concurrent 6"));
    site.configure(config(&engine, ""));
    let gateways = [(); 2].map(|()| site.home.serve(&[]).with_key(&key));

    let places = [0, 1, 1, 1, 1, 1].map(|it| wait_for("a place", || admitted(&gateways[it])));
    let more = (0..20).filter_map(|it| admitted(&gateways[it % 2]));
    assert_eq!(more.count(), 0);
    eventually("the headers to count both gateways", || {
        let refusal = gateways[0].chat(&ask("Hi"));
        refusal.header("x-ratelimit-remaining-concurrency") == Some("0")
    });

    drop(places);
    let _places = [0; 6].map(|it| wait_for("a place", || admitted(&gateways[it])));
}

#[test]
fn two_gateways_share_a_routes_slots() {
    let (site, gate) = (Site::postgres(), Gate::default());
    let (engine, (_, key)) = (engine_held_by(&gate), site.fund(WORKSPACE, usd("100")));
    site.configure(config(&engine, "max_concurrent = 3"));
    let gateways = [(); 2].map(|()| site.home.serve(&[]).with_key(&key));

    let mut streams = Vec::from([0; 3].map(|it| gateways[it].stream(&ask("Hi"))));
    for stream in &mut streams {
        stream.take_content(1);
    }
    streams.extend([0, 1, 1].map(|it| gateways[it].stream(&ask("Hi"))));
    gateways[0].wait_for_model_metric("keln_requests_queued", 1);
    gateways[1].wait_for_model_metric("keln_requests_queued", 2);
    assert_eq!(engine.requests().len(), 3);

    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "a b");
    }
}

#[test]
fn an_upgrade_brings_no_new_allowance() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a"));
    let mut gateway = site.serve(&engine, &limited(&site, "--rpm 3"));
    let began = Instant::now();
    for _ in 0..2 {
        gateway.chat(&ask("Hi")).ok();
    }
    gateway.process.signal(Signal::USR2);
    assert!(gateway.process.wait().success());

    wait_for("the third request", || admitted(&gateway));
    let more = (0..10).filter_map(|_| admitted(&gateway)).count() as u64;
    assert!(more <= began.elapsed().as_secs() / 20, "{more}");
}
