//! Five hundred requests race for money that covers twenty.

use std::time::Duration;

use keln::canonical::Money;

use super::{Site, cost_in, price, usd, words};
use crate::support::*;

on_both_stores!(on_two_shards);

const REQUESTS: usize = 500;
const AFFORDABLE: i64 = 20;
/// A pause in each answer, so that many run at once.
pub(super) const OVERLAP: Duration = Duration::from_millis(100);

fn on_two_shards(site: Site) {
    race(&site, 1);
}

#[test]
fn on_two_nodes() {
    race(&Site::postgres(), 2);
}

fn race(site: &Site, nodes: usize) {
    let engine = Engine::telling("");
    let gateways: Vec<_> = (0..nodes).map(|_| site.serve(&engine, "")).collect();
    let digits = "7".repeat(3_000);
    let (greeting, dense) = (("Hi", PROMPT_TOKENS), (digits.as_str(), digits.len()));
    for (name, (prompt, prompt_tokens), tokens, cap, bound_by_key) in [
        ("capped", greeting, 40, Some(40), false),
        ("short", greeting, 16, None, false),
        ("long", greeting, 600, None, false),
        ("key", greeting, 40, None, true),
        ("digits", dense, 4, Some(4), false),
    ] {
        let script = Script::stream().role().words(&words(tokens)).finish("stop");
        let script = script.usage(prompt_tokens, tokens).done();
        let script = script.after(1, |script| script.sleep(OVERLAP));
        engine.set_behaviour(move |_| script.clone());
        let one = price(prompt_tokens, tokens);
        let money = Money(one.0 * AFFORDABLE);
        let credit = if bound_by_key { usd("1") } else { money };
        let (workspace, mut key) = site.fund(name, credit);
        if bound_by_key {
            let created = site.keln(&format!("key create {name} --spend-cap {money}"));
            key = created.ok().trim().into();
        }
        let clients = gateways.iter().map(|gateway| gateway.client.with_key(&key));
        let clients: Vec<_> = clients.collect();
        for client in &clients {
            eventually("the key", || client.chat(&json!({})).status != 401);
        }

        let mut request = ask(prompt);
        request["max_tokens"] = json!(cap);
        let (uncut, billed) = run(&clients, &request, &words(tokens));
        assert!(uncut >= 15, "{name}: only {uncut} were complete");
        assert!(billed <= money + one, "{name}: {billed} of {money}");
        let balance = site.store().workspace(workspace).unwrap().balance;
        assert_eq!(credit - balance, billed, "{name}");
    }
    site.assert_sound();
}

/// Returns how many got the whole answer, and the sum of every `usage.cost`.
pub(super) fn run(clients: &[Client], request: &Value, answer: &str) -> (usize, Money) {
    let clients = clients.iter().cycle().take(REQUESTS);
    let streams: Vec<_> = clients.map(|client| client.stream(request)).collect();
    let (mut uncut, mut billed) = (0, Money::ZERO);
    for reply in streams.into_iter().map(Events::reply) {
        if reply.status != 200 {
            reply.assert_error(402, "insufficient_quota");
        } else if reply.streamed().error().is_object() {
            // It waited so long that its status line had been sent.
            assert_eq!(reply.streamed().error()["code"], "insufficient_quota");
        } else {
            uncut += usize::from(reply.streamed().complete_content() == answer);
            billed += cost_in(reply.streamed().usage());
        }
    }
    (uncut, billed)
}
