//! Debits, the history of changes, and writes that are sent twice.

use std::collections::HashSet;
use std::thread;

use keln::store::{WORKSPACE_SLOTS, WorkspaceSettings};

use super::{Site, eventually_answers, usd};
use crate::support::*;

on_both_stores!(
    a_debit_takes_back_a_credit_that_a_gateway_has_leased,
    the_history_names_who_changed_what,
    a_write_that_is_sent_again_is_made_once,
);

fn a_debit_takes_back_a_credit_that_a_gateway_has_leased(site: Site) {
    let (engine, (id, key)) = (Engine::telling("a b c"), site.fund(WORKSPACE, usd("5000")));
    let gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();

    for repeated in [false, true] {
        let debit = site.change("workspace debit acme 5000 --reference typo");
        let fields = json!(["kind", "amount", "repeated", "balance"].map(|it| &debit[it]));
        assert_eq!(fields, json!(["debit", "-5000", repeated, "-0.000016"]));
    }
    gateway
        .chat(&ask("Hi"))
        .assert_error(402, "insufficient_quota");
    let reused = site.keln("workspace credit acme 5000 --reference typo");
    assert!(reused.failure().contains("a debit of 5000 USD"));
    assert_eq!(site.store().credits(id, None, 10).unwrap().len(), 2);
    site.assert_sound();
}

fn the_history_names_who_changed_what(mut site: Site) {
    site.home = site.home.with_env("SUDO_USER", "ann");
    let engine = Engine::telling("a");
    let gateway = site.serve(&engine, "");
    let operator = site.operator(&gateway, "billing");
    let id = site.json("workspace create acme --rpm 5")["id"].take();
    let path = format!("/admin/api/workspaces/{id}");
    operator
        .post(&format!("{path}/credits"), &json!({"amount": 50}))
        .ok();
    site.keln("workspace debit acme 20").ok();
    for _ in 0..2 {
        operator
            .send(
                "PATCH",
                &path,
                r#"{"requests_per_minute": 9, "metered": true}"#,
            )
            .ok();
    }
    let (_, lead) = site.issue("key create acme --owner --name lead");
    let lead = gateway.client.with_key(&lead);
    let key = lead
        .post("/dashboard/api/keys", &json!({"name": "ci"}))
        .ok();
    lead.send("DELETE", &format!("/dashboard/api/keys/{}", key["id"]), "")
        .ok();

    let history = site.json("history acme");
    let entries = history.as_array().unwrap().iter().rev();
    let authors = entries.map(|it| json!([it["action"], it["author"]["name"]]));
    let expected = json!([
        ["create_workspace", "command by ann"],
        ["credit", "billing"],
        ["debit", "command by ann"],
        ["update_workspace", "billing"],
        ["create_key", "command by ann"],
        ["create_key", "lead"],
        ["revoke_key", "lead"],
    ]);
    assert_eq!(Value::from_iter(authors), expected);
    assert_eq!(
        history[3]["changes"],
        json!({"requests_per_minute": {"from": 5, "to": 9}})
    );
    assert_eq!(
        history[4]["changes"],
        json!({"amount": {"from": null, "to": "-20"}})
    );
    let session = operator.get("/admin/api/session").ok();
    assert_eq!(history[3]["author"]["key_id"], session["key"]["id"]);
    assert!(
        !history
            .to_string()
            .contains(key["secret"].as_str().unwrap())
    );
    assert!(
        site.keln("history")
            .ok()
            .contains("requests_per_minute: 5 → 9")
    );

    assert_eq!(
        operator.get(&format!("{path}/history")).ok()["data"],
        history
    );
    let first = operator.get("/admin/api/history?limit=7").ok();
    let next = format!(
        "/admin/api/history?cursor={}",
        first["next"].as_str().unwrap()
    );
    assert_eq!(operator.get(&next).ok()["data"][0]["key_name"], "billing");
    assert!(
        site.sql("DELETE FROM change_log")
            .unwrap_err()
            .contains("append-only")
    );
}

fn a_write_that_is_sent_again_is_made_once(site: Site) {
    let (engine, (id, key)) = (Engine::telling("a"), site.fund(WORKSPACE, usd("1")));
    let gateways = site.serve_several(&engine, &key);
    let gateways = [&gateways[0], gateways.last().unwrap()];
    let request = gateways[0].chat(&ask("Hi")).ok()["id"].take();
    let (admin_id, admin) = site.issue("key create --admin");
    let (key_id, _) = site.issue("key create acme");
    let at = |path: &str| format!("workspaces/{id}{path}");
    let mut secrets = Vec::new();
    for (number, (method, path, body)) in [
        ("POST", at("/credits"), json!({"amount": 10})),
        ("POST", at("/debits"), json!({"amount": 3})),
        ("POST", at("/refunds"), json!({"request_id": request})),
        ("PATCH", at(""), json!({"name": "Acme"})),
        ("POST", "workspaces".into(), json!({"name": "other"})),
        ("POST", at("/keys"), json!({})),
        ("POST", format!("keys/{key_id}/rotate"), json!({})),
        (
            "POST",
            format!("keys/{admin_id}/rotate"),
            json!({"overlap_seconds": 0}),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let send = |gateway: &Gateway, body: &str| {
            let client = gateway.admin.with_key(&admin);
            let client = client.with_header("Idempotency-Key", &format!("write {number}"));
            client.send(method, &format!("/admin/api/{path}"), body)
        };
        let (before, body) = (site.count("change_log"), body.to_string());
        let mut replies = thread::scope(|scope| {
            let sending = gateways.map(|it| scope.spawn(|| send(it, &body).ok()));
            Vec::from(sending.map(|it| it.join().unwrap()))
        });
        replies.push(send(gateways[0], &body).ok());

        assert_eq!(site.count("change_log"), before + 1, "{path}");
        let repeats = replies.iter_mut().map(|it| it["repeated"].take());
        assert_eq!(repeats.filter(|it| it == true).count(), 2, "{path}");
        assert!(replies.iter().all(|it| *it == replies[0]), "{replies:?}");
        send(gateways[1], &format!("{body} ")).assert_error(409, "conflict");
        secrets.extend(replies[0]["secret"].as_str().map(str::to_owned));
    }
    assert_eq!(site.balance(), usd("8"));
    site.assert_sound();

    let [made, rotated, new_admin] = &secrets[..] else {
        panic!("{secrets:?}");
    };
    for secret in [made, rotated] {
        eventually_answers(&gateways[0].client.with_key(secret), 200);
        for stored in [secret.clone(), hex::encode(secret)] {
            let holding = format!("idempotent_writes WHERE reply LIKE '%{stored}%'");
            assert_eq!(site.count(&holding), 0);
        }
    }
    // The replaced secret gets no reply but that of the write which replaced it.
    let credit = |secret: &str| {
        let client = gateways[0].admin.with_key(secret);
        let client = client.with_header("Idempotency-Key", "write 0");
        client.post(
            &format!("/admin/api/{}", at("/credits")),
            &json!({"amount": 10}),
        )
    };
    assert!(credit(&admin).text().contains("replaced"));
    let before = site.balance();
    credit(new_admin).ok();
    site.sql("UPDATE idempotent_writes SET created_at = 0")
        .unwrap();
    credit(new_admin).ok();
    assert_eq!(site.balance(), before + usd("20"));
    assert_eq!(site.count("idempotent_writes"), 1);
}

#[test]
fn new_ids_follow_the_clock_and_each_workspace_has_a_slot_of_its_own() {
    let site = Site::sqlite();
    let start = jiff::Timestamp::now().as_millisecond() as u64;
    let (workspace, _) = site.fund(WORKSPACE, usd("1"));
    let mut store = site.store();
    let key = store.keys(None).unwrap().remove(0);
    let credit = store.credits(workspace, None, 1).unwrap().remove(0);
    assert!([workspace, key.id, credit.id].iter().all(|&id| id >= start));
    assert_eq!(key.name, "key-1");

    let last = workspace + 1000 * WORKSPACE_SLOTS as u64 - 1;
    site.sql(&format!(
        "INSERT INTO workspaces (id, name, lowercase_name, created_at, kind, metered, revision)
         VALUES ({last}, 'b', 'b', 0, '', 1, 0)"
    ))
    .unwrap();
    store
        .create_workspace("c", &WorkspaceSettings::default())
        .unwrap();
    let workspaces = store.workspaces().unwrap();
    let slots = workspaces.iter().map(|it| it.id as usize % WORKSPACE_SLOTS);
    assert_eq!(slots.collect::<HashSet<_>>().len(), 3);
}
