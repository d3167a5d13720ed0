//! A balance that covers two answers serves both, though one hold could take all of it.

use std::time::Duration;

use super::{Site, price, words};
use crate::support::*;

#[test]
fn on_one_gateway() {
    share(&Site::sqlite(), 1);
}

#[test]
fn on_two_gateways() {
    share(&Site::postgres(), 2);
}

fn share(site: &Site, nodes: usize) {
    // The long answer outlasts the time for which a request waits for money.
    let long = Script::answer(&words(700)).paced(Duration::from_millis(50));
    let engine = Engine::playing([long, Script::answer("a b c")]);
    let (_, key) = site.fund(WORKSPACE, price(0, 2_000));
    let gateways: Vec<_> = (0..nodes).map(|_| site.serve(&engine, &key)).collect();
    let mut stream = gateways[0].stream(&ask("Hi"));
    stream.take_content(1);
    assert_eq!(gateways[nodes - 1].chat(&ask("Hi")).content(), "a b c");
    assert_eq!(site.home.charges(WORKSPACE).len(), 1);
    assert_eq!(stream.finish().complete_content(), words(700));
    site.assert_sound();
}
