//! Who is let in: keys, balances and limits.

use super::{Site, eventually_answers, price, usd};
use crate::support::*;

on_both_stores!(changes_reach_a_running_gateway);

fn changes_reach_a_running_gateway(site: Site) {
    let engine = Engine::telling("a b c");
    let gateway = site.serve(&engine, "");
    site.keln("workspace create acme").ok();
    let client = gateway
        .client
        .with_key(site.keln("key create acme").ok().trim());
    eventually_answers(&client, 402).assert_error(402, "insufficient_quota");
    assert!(engine.requests().is_empty());

    site.keln("workspace set acme --unmetered").ok();
    eventually_answers(&client, 200);
    assert_eq!(site.balance().0, -price(PROMPT_TOKENS, 3).0);
    site.keln("workspace set acme --metered").ok();
    eventually_answers(&client, 402);

    site.keln("workspace credit acme 1").ok();
    assert_eq!(client.chat(&ask("Hi")).content(), "a b c");
    site.keln(&format!("key revoke {}", site.json("key list")[0]["id"]))
        .ok();
    eventually_answers(&client, 401).assert_error(401, "invalid_api_key");
}

#[test]
fn a_key_is_bound_by_its_models_cap_and_expiry() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a b c"));
    let (_, unbound) = site.fund(WORKSPACE, usd("1"));
    site.store().model_added("other").unwrap();
    let create = |options| site.keln(&format!("key create {options}")).ok().to_owned();
    let keys = [
        "--admin",
        "acme --models other",
        "acme --models other,TEST/Model --spend-cap 0.000032",
        "acme --expires 3s",
    ]
    .map(create);
    let gateway = site.serve(&engine, &unbound);
    let [admin, elsewhere, capped, expiring] = keys.map(|key| gateway.client.with_key(key.trim()));

    let unknown = gateway.client.with_key("sk-keln-0");
    for client in [gateway.without_key(), unknown, admin] {
        client.chat(&ask("Hi")).assert_error(401, "invalid_api_key");
    }
    elsewhere
        .chat(&ask("Hi"))
        .assert_error(404, "model_not_found");
    for _ in 0..2 {
        assert_eq!(capped.chat(&ask("Hi")).content(), "a b c");
    }
    let refusal = capped.chat(&ask("Hi"));
    refusal.assert_error(402, "insufficient_quota");
    assert!(refusal.text().contains("spend cap"));
    assert!(
        eventually_answers(&expiring, 401)
            .text()
            .contains("expired")
    );
    gateway.chat(&ask("Hi")).ok();
}

#[test]
fn an_empty_balance_buys_nothing_even_at_price_zero() {
    let engine = Engine::telling("a b c");
    let model = Model::new(MODEL, [Route::new("a", engine.url())]);
    let free = model.with("price = { input = 0, cached = 0, output = 0 }");
    let home = Home::new(Config::new([free]));
    home.keln(&["workspace", "create", WORKSPACE]).ok();
    let key = home.keln(&["key", "create", WORKSPACE]);
    let gateway = home.serve(&[]).with_key(key.ok().trim());
    gateway
        .chat(&ask("Hi"))
        .assert_error(402, "insufficient_quota");
    home.keln(&["workspace", "credit", WORKSPACE, "1"]).ok();
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a b c");
}

/// A workspace with these limits on two shards, and a client of another workspace.
fn limited(engine: &Engine, limits: &str) -> (Gateway, Client) {
    let site = Site::sqlite();
    let [(_, key), (_, other)] = [WORKSPACE, "other"].map(|name| site.fund(name, usd("1")));
    site.keln(&format!("workspace set acme {limits}")).ok();
    let gateway = site.serve(engine, &key);
    let other = gateway.client.with_key(&other);
    (gateway, other)
}

#[test]
fn requests_a_minute_are_counted_across_shards() {
    let engine = Engine::telling("a b c");
    let (gateway, other) = limited(&engine, "--rpm 2");
    // Each comes on a connection of its own, which the kernel gives to either shard.
    let requests: Vec<_> = (0..20).map(|_| gateway.stream(&ask("Hi"))).collect();
    let replies = requests.into_iter().map(Events::reply);
    let (served, refused): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.status == 200);
    assert_eq!(served.len(), 2);
    assert_eq!(served[0].header("x-ratelimit-limit-requests"), Some("2"));
    for reply in refused {
        reply.assert_error(429, "rate_limit_exceeded");
        assert_eq!(reply.header("x-ratelimit-remaining-requests"), Some("0"));
        let wait: u32 = reply.header("retry-after").unwrap().parse().unwrap();
        assert!((1..=60).contains(&wait), "{wait}");
    }
    let unlimited = other.chat(&ask("Hi"));
    assert_eq!(unlimited.status, 200);
    assert_eq!(unlimited.header("x-ratelimit-limit-requests"), None);
}

#[test]
fn tokens_a_minute_count_the_engines_figures() {
    let answer = Script::stream().content("a").finish("stop");
    let engine = Engine::playing([answer.usage(1_000, 1).done()]);
    let (gateway, _) = limited(&engine, "--tpm 100");
    gateway.chat(&ask("Hi")).ok();
    let refusal = gateway.chat(&ask("Hi"));
    refusal.assert_error(429, "rate_limit_exceeded");
    assert_eq!(refusal.header("x-ratelimit-limit-tokens"), Some("100"));
    assert_eq!(refusal.header("x-ratelimit-remaining-tokens"), Some("0"));
}

#[test]
fn a_place_among_the_concurrent_is_freed_by_any_ending() {
    let endless = Script::answer("a b c").after(1, Script::hang);
    let engine = Engine::playing([endless, Script::error(400, "no"), Script::answer("d")]);
    let (gateway, _) = limited(&engine, "--concurrent 1");
    let mut running = gateway.stream(&ask("Hi"));
    running.take_content(1);
    for _ in 0..8 {
        gateway
            .chat(&ask("Hi"))
            .assert_error(429, "rate_limit_exceeded");
    }
    drop(running);
    eventually_answers(&gateway, 400);
    eventually_answers(&gateway, 200);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "d");
}
