//! A workspace's name, standing, models, discount and zero retention.

use keln::canonical::Money;

use super::{Site, cost_in, eventually_answers, price, usd};
use crate::support::*;

on_both_stores!(
    a_workspace_is_renamed_suspended_and_resumed,
    a_key_sees_and_pays_for_its_own_models_at_its_own_prices,
);

fn a_workspace_is_renamed_suspended_and_resumed(site: Site) {
    let (engine, (_, key)) = (Engine::telling("a"), site.fund(WORKSPACE, usd("1")));
    let (_, other) = site.fund("other", usd("1"));
    let gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();

    assert!(
        site.keln("workspace rename acme OTHER")
            .failure()
            .contains("already")
    );
    site.keln("workspace rename acme globex").ok();
    site.keln("workspace suspend globex").ok();
    eventually_answers(&gateway, 403).assert_error(403, "workspace_suspended");
    let count = gateway.post("/v1/messages/count_tokens", &ask("Hi"));
    assert_eq!(count.status, 403);
    gateway.get("/dashboard/api/charges").ok();
    gateway.client.with_key(&other).chat(&ask("Hi")).ok();

    site.keln("workspace resume globex").ok();
    let reply = eventually_answers(&gateway, 200);
    let record = site.home.record(reply.header("x-request-id").unwrap());
    assert_eq!(record["workspace"], "globex");
    let series = "keln_spend_usd_total{workspace=\"globex\"}";
    eventually(series, || {
        gateway.admin.get("/metrics").text().contains(series)
    });
}

fn a_key_sees_and_pays_for_its_own_models_at_its_own_prices(site: Site) {
    let engine = Engine::telling("a b c");
    let model = |id, route| Model::new(id, [Route::new(route, engine.url())]);
    let aliased = model(MODEL, "a").with("aliases = ['gpt-4o']");
    site.configure(Config::new([
        aliased,
        model("large", "b"),
        model("huge", "c"),
    ]));
    // This pays for one request, and only if the hold too is discounted.
    let cost = Money(price(PROMPT_TOKENS, 3).0 / 8);
    let (id, wide) = site.fund(WORKSPACE, cost);
    site.keln("workspace set acme --discount 87.5 --models GPT-4o,large")
        .ok();
    let (_, narrow) = site.issue("key create acme --models gpt-4o");
    assert!(
        site.keln("key create acme --models huge")
            .failure()
            .contains("may not use huge")
    );
    let gateway = site.home.serve(&[]).with_key(&narrow);

    let listed = |client: &Client, path: &str| {
        let models = client.get(path).ok()["data"].take();
        let models = models.as_array().unwrap().iter();
        Value::from_iter(models.map(|it| json!([it["id"], it["pricing"]["completion"]])))
    };
    let (wide, discounted) = (gateway.client.with_key(&wide), "0.00000025");
    let of_workspace = json!([[MODEL, discounted], ["large", discounted]]);
    for path in ["/v1/models", "/dashboard/api/models"] {
        assert_eq!(listed(&gateway, path), json!([[MODEL, discounted]]));
        assert_eq!(listed(&wide, path), of_workspace);
    }
    let path = format!("/admin/api/workspaces/{id}/models");
    assert_eq!(listed(&site.operator(&gateway, "ops"), &path), of_workspace);
    for stranger in [gateway.without_key(), gateway.client.with_key("anything")] {
        assert_eq!(
            listed(&stranger, "/v1/models")[2],
            json!(["huge", "0.000002"])
        );
    }
    let mut request = ask("Hi");
    for (client, model) in [(&gateway.client, "large"), (&wide, "huge")] {
        request["model"] = model.into();
        client.chat(&request).assert_error(404, "model_not_found");
        client
            .get(&format!("/v1/models/{model}"))
            .assert_error(404, "model_not_found");
    }

    request["model"] = "gpt-4o".into();
    let reply = gateway.chat(&request);
    assert_eq!(
        (&*reply.content(), cost_in(&reply.ok()["usage"])),
        ("a b c", cost)
    );
    let charge = &site.home.charges(WORKSPACE)[0];
    assert_eq!(
        [&charge["input_price"], &charge["output_price"]],
        ["0.125", "0.25"]
    );
    assert_eq!(site.balance(), Money::ZERO);
    site.assert_sound();
}

#[test]
fn the_history_shows_removed_terms_as_what_they_now_allow() {
    let site = Site::sqlite();
    site.keln(&format!(
        "workspace create acme --discount 5 --budget 9 --models {MODEL}"
    ))
    .ok();
    site.keln("workspace set acme --discount none --budget none --models all")
        .ok();
    let history = site.keln("history --limit 1");
    for change in ["discount: 5 → 0", "budget: 9 → none", "\"] → all"] {
        assert!(history.ok().contains(change), "{}", history.ok());
    }
}

#[test]
fn zero_retention_gets_an_outage_while_its_only_engine_has_yet_to_answer() {
    let mut engine = Engine::telling("a b c");
    engine.stop();
    let route = Route::new("private", engine.url()).without("engine");
    let site = Site::sqlite();
    site.configure(Config::new([Model::new(MODEL, [route])]));
    let [(_, key), (_, other)] = [WORKSPACE, "other"].map(|name| site.fund(name, usd("1")));
    site.keln("workspace set acme --zero-retention").ok();
    let gateway = site.home.serve(&[]).with_key(&key);
    let mut asked = ask("A secret");
    asked["provider"] = json!({"zdr": true});

    assert_eq!(gateway.chat(&ask("A secret")).status, 503);
    assert_eq!(gateway.client.with_key(&other).chat(&asked).status, 503);

    let _engine = engine.successor(|request| Script::telling(request, "a b c"));
    eventually("it is served", || gateway.chat(&asked).status == 200);
}

#[test]
fn zero_retention_holds_through_hedges_failovers_and_resumes() {
    let (private, hosted) = (Engine::telling("a b c"), Engine::telling("a b c"));
    let retaining = |name| Route::new(name, hosted.url()).with("retains_data = true");
    let site = Site::sqlite();
    site.configure(Config::new([
        Model::new(
            MODEL,
            [
                Route::new("private", private.url()),
                retaining("hosted").with("overflow = true"),
            ],
        ),
        Model::new("hosted/only", [retaining("only")]),
    ]));
    let [(_, key), (_, other)] = [WORKSPACE, "other"].map(|name| site.fund(name, usd("1")));
    site.keln("workspace set acme --zero-retention").ok();
    let gateway = site.home.serve(&[]).with_key(&key);
    let mut secret = ask("A secret");
    secret["provider"] = json!({"zdr": false});

    let models = gateway.get("/v1/models").ok();
    assert_eq!([&models["first_id"], &models["last_id"]], [MODEL; 2]);
    let mut elsewhere = secret.clone();
    elsewhere["model"] = "hosted/only".into();
    gateway
        .chat(&elsewhere)
        .assert_error(404, "model_not_found");
    for _ in 0..12 {
        gateway.chat(&secret).ok();
    }

    // The secret waits for as long as it takes another workspace's request to be hedged or to stall.
    let (gate, other) = (Gate::default(), gateway.client.with_key(&other));
    let held = Script::answer("a b c").after(0, |script| script.wait(&gate));
    private.set_behaviour(move |_| held.clone());
    let (seen, waiting) = (private.requests().len(), gateway.stream(&secret));
    private.request(seen);
    other.chat(&ask("Hi")).ok();
    gate.open();
    assert_eq!(waiting.finish().complete_content(), "a b c");

    for fault in [
        Script::answer("a b c").after(1, Script::close),
        Script::error(500, "down"),
    ] {
        let seen = private.requests().len();
        private.set_behaviour(move |request| match request.number == seen {
            true => fault.clone(),
            false => Script::telling(request, "a b c"),
        });
        assert_eq!(gateway.stream(&secret).finish().complete_content(), "a b c");
    }
    let requests = hosted.requests();
    assert!(!requests.is_empty() && !requests.iter().any(|it| it.contains("secret")));
}
