//! Owner keys, and the rotation of keys.

use super::{Site, eventually_answers, price, usd};
use crate::support::*;

on_both_stores!(
    an_owner_manages_the_keys_of_its_workspace,
    an_owner_reaches_neither_another_workspace_nor_the_operators_settings,
    both_secrets_of_a_rotated_key_share_its_limits,
);

const KEYS: &str = "/dashboard/api/keys";

fn patch(client: &Client, id: u64, body: &Value) -> Reply {
    client.send("PATCH", &format!("{KEYS}/{id}"), body.to_string())
}

fn rotate(client: &Client, id: u64) -> Reply {
    client.post(&format!("{KEYS}/{id}/rotate"), &json!({}))
}

fn revoke(client: &Client, id: u64) -> Reply {
    client.send("DELETE", &format!("{KEYS}/{id}"), "")
}

fn holder(gateway: &Gateway, issued: &Value) -> (u64, Client) {
    let client = gateway.client.with_key(issued["secret"].as_str().unwrap());
    (issued["id"].as_u64().unwrap(), client)
}

#[track_caller]
fn assert_denied(reply: &Reply, field: Option<&str>) {
    assert_eq!(
        reply.assert_error(403, "permission_denied")["param"],
        json!(field)
    );
}

fn an_owner_manages_the_keys_of_its_workspace(site: Site) {
    let (engine, (_, member)) = (Engine::telling("a"), site.fund(WORKSPACE, usd("1")));
    let gateway = site.serve(&engine, &member);
    let (own, owner) = holder(&gateway, &site.json("key create acme --owner"));
    eventually_answers(&owner, 200);

    let (id, app) = holder(
        &gateway,
        &owner.post(KEYS, &json!({"name": "app", "budget": 0})).ok(),
    );
    eventually_answers(&app, 402);
    let changed = patch(&owner, id, &json!({"budget": "5", "budget_period": "day"})).ok();
    assert_eq!([&changed["name"], &changed["budget"]], ["app", "5"]);
    eventually_answers(&app, 200);
    let (_, rotated) = holder(&gateway, &rotate(&owner, id).ok());
    eventually_answers(&rotated, 200);
    app.chat(&ask("Hi")).ok();

    for other in [&gateway.client, &rotated] {
        let replies = [
            other.post(KEYS, &json!({})),
            patch(other, id, &json!({})),
            rotate(other, id),
            revoke(other, id),
        ];
        replies.iter().for_each(|reply| assert_denied(reply, None));
    }

    site.keln("workspace suspend acme").ok();
    for reply in [
        owner.post(KEYS, &json!({})),
        patch(&owner, id, &json!({})),
        rotate(&owner, id),
    ] {
        reply.assert_error(403, "workspace_suspended");
    }
    assert_eq!(revoke(&owner, id).ok()["status"], "revoked");
    site.keln("workspace resume acme").ok();
    for secret in [&app, &rotated] {
        eventually_answers(secret, 401);
        assert!(secret.get(KEYS).text().contains("was revoked"));
    }
    rotate(&owner, id).assert_error(409, "conflict");
    patch(&owner, id, &json!({"name": "again"})).assert_error(409, "conflict");

    let (_, successor) = holder(&gateway, &site.json(&format!("key rotate {own}")));
    owner.get(KEYS).ok();
    assert_denied(&rotate(&owner, own), None);
    rotate(&successor, own).ok();
}

fn an_owner_reaches_neither_another_workspace_nor_the_operators_settings(site: Site) {
    let engine = Engine::telling("a");
    let (rival, _) = site.fund("rival", usd("1"));
    let (acme, _) = site.fund(WORKSPACE, usd("1"));
    for model in ["large", "huge"] {
        site.store().model_added(model).unwrap();
    }
    site.keln(&format!(
        "workspace set acme --budget 100 --models {MODEL},large"
    ))
    .ok();
    let gateway = site.serve(&engine, "");
    let make = |options: &str| holder(&gateway, &site.json(&format!("key create {options}")));
    let limits = format!("--models {MODEL} --expires 2998-12-31");
    let (own, owner) = make("acme --owner");
    let (junior_id, junior) = make(&format!("acme --owner {limits}"));
    let (limited, _) = make(&format!(
        "acme {limits} --spend-cap 10 --budget 5 --period week"
    ));
    let (wide, _) = make("acme");
    let (foreign, admin) = (make("rival").0, make("--admin").0);
    let ledger = || ["workspace list", "key list", "history"].map(|it| site.json(it));
    let before = ledger();

    for id in [foreign, admin, 7] {
        for reply in [
            patch(&owner, id, &json!({"name": "x"})),
            rotate(&owner, id),
            revoke(&owner, id),
        ] {
            assert_eq!(
                reply.assert_error(404, "not_found")["message"],
                format!("There is no key {id}.")
            );
        }
    }
    let paths = format!(
        "workspace workspaces workspaces/{acme} workspaces/{rival} workspaces/{rival}/keys \
         credits debits refunds history revenue routes session keys/{foreign}"
    );
    for path in paths.split(' ') {
        for method in ["GET", "POST", "PATCH", "DELETE"] {
            let reply = owner.send(method, &format!("/dashboard/api/{path}"), "{}");
            let is_own = method == "GET" && ["workspace", "credits"].contains(&path);
            assert_eq!(
                reply.status,
                if is_own { 200 } else { 404 },
                "{method} {path}"
            );
            assert!(!reply.text().contains("rival"));
            let mut on_admin_port = owner.clone();
            on_admin_port.address = gateway.admin.address;
            let reply = on_admin_port.send(method, &format!("/admin/api/{path}"), "{}");
            reply.assert_error(401, "invalid_api_key");
        }
    }
    assert_denied(&owner.post(KEYS, &json!({"owner": true})), Some("owner"));
    for body in [
        json!({"workspace_id": rival}),
        json!({"models": ["huge"]}),
        json!({"operator_limits": {}}),
    ] {
        owner.post(KEYS, &body).assert_error(400, "invalid_request");
    }
    patch(&owner, wide, &json!({"owner": true})).assert_error(400, "invalid_request");
    for reply in [
        patch(&junior, own, &json!({})),
        rotate(&junior, own),
        revoke(&junior, own),
    ] {
        assert_denied(&reply, None);
    }

    let raises = [
        ("models", json!({"models": null})),
        ("models", json!({"models": [MODEL, "large"]})),
        ("expires_at", json!({"expires_at": null})),
        ("expires_at", json!({"expires_at": "2999-01-01"})),
        ("spend_cap", json!({"spend_cap": null})),
        ("spend_cap", json!({"spend_cap": "10.000000001"})),
        ("budget", json!({"budget": null})),
        ("budget", json!({"budget": 6})),
        ("budget", json!({"budget_period": "day"})),
    ];
    let assert_bound = |client: &Client, id, raises: &[(&str, Value)]| {
        for (field, raise) in raises {
            assert_denied(&patch(client, id, raise), Some(field));
        }
    };
    assert_bound(&owner, limited, &raises);
    // An owner whose own key is limited gets no wider key, by any way.
    assert_bound(&junior, junior_id, &raises[..4]);
    for (field, raise) in &raises[..4] {
        assert_denied(&junior.post(KEYS, raise), Some(field));
    }
    assert_denied(&rotate(&junior, wide), None);
    assert_eq!(ledger(), before);

    let (made, _) = holder(&gateway, &junior.post(KEYS, &json!({})).ok());
    assert_bound(&junior, made, &raises[..4]);
    patch(
        &junior,
        wide,
        &json!({"models": [MODEL], "expires_at": "2998-01-01"}),
    )
    .ok();
    assert_bound(&junior, wide, &raises[..4]);
    patch(&owner, limited, &json!({"spend_cap": 1, "budget": 1})).ok();
    rotate(&owner, limited).ok();
    assert_bound(&owner, limited, &raises);
    site.keln(&format!("key set {limited} --name renamed")).ok();
    patch(&owner, limited, &json!({"spend_cap": 10, "budget": 5})).ok();

    // A key from before there were owners has its limits from the operator.
    site.sql(&format!("DELETE FROM key_terms WHERE key_id = {limited}"))
        .unwrap();
    assert_bound(&owner, limited, &raises[..6]);
}

fn both_secrets_of_a_rotated_key_share_its_limits(site: Site) {
    let engine = Engine::telling("a b c");
    site.fund(WORKSPACE, usd("1"));
    let gateway = site.serve(&engine, "");
    let cap = price(3 * PROMPT_TOKENS, 3 * 3);
    let (id, first) = holder(
        &gateway,
        &site.json(&format!("key create acme --spend-cap {cap}")),
    );
    eventually_answers(&first, 200);

    let rotate = |overlap| {
        holder(
            &gateway,
            &site.json(&format!("key rotate {id} --overlap {overlap}")),
        )
    };
    let (same_id, second) = rotate("1h");
    assert_eq!(same_id, id);
    eventually_answers(&second, 200);
    first.chat(&ask("Hi")).ok();
    for secret in [&first, &second] {
        secret
            .chat(&ask("Hi"))
            .assert_error(402, "insufficient_quota");
    }

    let (_, third) = rotate("1s");
    eventually_answers(&third, 402);
    eventually_answers(&first, 401);
    eventually_answers(&second, 401);
    let (_, fourth) = rotate("0");
    eventually_answers(&fourth, 402);
    third.chat(&ask("Hi")).assert_error(401, "invalid_api_key");
    let key = site.json("key list acme")[1].take();
    assert_eq!(
        [&key["spent"], &key["status"]],
        [&*cap.to_string(), "cap_spent"]
    );
    site.assert_sound();
}

#[test]
fn an_owners_keys_and_changes_are_bounded_but_it_can_always_revoke() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a"));
    let (workspace, _) = site.fund(WORKSPACE, usd("1"));
    let gateway = site.serve(&engine, "");
    let (own, owner) = holder(&gateway, &site.json("key create acme --owner"));
    let insert = |count: u32, rows: &str| {
        let numbers =
            format!("numbers(n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers WHERE n < {count})");
        site.sql(&format!(
            "WITH RECURSIVE {numbers} INSERT INTO {rows} FROM numbers"
        ))
        .unwrap();
    };
    insert(
        997,
        &format!(
            "keys (id, workspace_id, name, hash, hint, created_at, revision)
         SELECT n, {workspace}, 'key', randomblob(32), '', 0, 0"
        ),
    );
    let (last, _) = holder(&gateway, &owner.post(KEYS, &json!({})).ok());
    assert_denied(&owner.post(KEYS, &json!({})), None);

    insert(
        1998,
        &format!(
            "change_log SELECT (SELECT MAX(id) FROM change_log WHERE key_id IS NOT NULL) + n, 0,
             'update_key', {own}, '', {workspace}, NULL, NULL, '{{}}'"
        ),
    );
    rotate(&owner, last).ok();
    assert_denied(&rotate(&owner, last), None);
    let resending = owner.with_header("Idempotency-Key", "first");
    revoke(&resending, last).ok();
    revoke(&owner.with_header("Idempotency-Key", "second"), last).ok();
    assert_eq!(site.count("idempotent_writes"), 1);
}

#[test]
fn a_command_that_is_given_an_old_secret_leaves_the_new_one_alone() {
    let site = Site::sqlite();
    let (_, old) = site.fund(WORKSPACE, usd("1"));
    let (id, new) = site.issue(&format!("key rotate {old}"));
    let before = site.json("key list");
    for command in ["revoke", "rotate --overlap 0", "set --budget 0"] {
        let refusal = site.keln(&format!("key {command} {old}"));
        assert!(refusal.failure().contains(&format!("give the id {id}")));
    }
    assert_eq!(site.json("key list"), before);
    let revoked = site.json(&format!("key revoke {new}"));
    assert_eq!(revoked[0]["status"], "revoked");
}
