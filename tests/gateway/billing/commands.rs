//! `keln workspace`, `key` and `usage`, with no gateway running.

use std::os::unix::fs::PermissionsExt;

use keln::store::ChargeEntry;

use super::{Site, charge, usd};
use crate::support::*;

on_both_stores!(
    workspaces_are_made_changed_and_credited,
    keys_are_made_listed_and_revoked,
    usage_is_listed_exported_and_refunded,
);

fn workspaces_are_made_changed_and_credited(site: Site) {
    site.keln("workspace create Äcme --kind team --rpm 60").ok();
    let taken = site.keln("workspace create äcme");
    assert!(taken.failure().contains("already"));

    let credit = "workspace credit ÄCME 12.50 --reference invoice-1";
    assert_eq!(site.json(credit)["repeated"], false);
    assert_eq!(site.json(credit)["repeated"], true);
    let other_amount = site.keln("workspace credit äcme 1 --reference invoice-1");
    assert!(other_amount.failure().contains("12.5"));
    for _ in 0..2 {
        site.keln("workspace credit äcme 0.000000001").ok();
    }
    site.keln("workspace set äcme --unmetered --rpm none --tpm 900")
        .ok();
    site.keln("workspace set äcme --concurrent 2").ok();

    let mut shown = site.json("workspace show äcme");
    assert_eq!(site.json("workspace list"), json!([shown]));
    assert!(shown["created_at"].take().is_string());
    assert!(shown["id"].take().is_u64());
    let expected = json!({
        "id": null, "name": "Äcme", "balance": "12.500000002", "credited": "12.500000002",
        "charged": "0", "kind": "team", "metered": false, "requests_per_minute": null,
        "tokens_per_minute": 900, "concurrent_requests": 2, "created_at": null,
        "suspended": false, "budget": null, "budget_period": null, "budget_spent": null,
        "budget_resets_at": null, "budget_used_up": null, "discount": "0", "models": null,
        "zero_retention": false, "low_balance": null,
    });
    assert_eq!(shown, expected);
}

fn keys_are_made_listed_and_revoked(site: Site) {
    site.keln("workspace create acme").ok();
    let line = "key create acme --name ci --models TEST/model --spend-cap 5 --expires 2999-01-31";
    let created = site.keln(line);
    let secret = created.ok().strip_suffix('\n').unwrap();
    assert!(secret.starts_with("sk-keln-") && secret.len() == 56);
    site.keln("key create acme").ok();
    site.keln("key create --admin").ok();

    let listed = site.json("key list acme");
    assert_eq!(listed.as_array().unwrap().len(), 2);
    let fields = ["name", "workspace", "models", "spend_cap", "expires_at"];
    assert_eq!(
        json!(fields.map(|field| &listed[0][field])),
        json!(["ci", "acme", [MODEL], "5", "2999-02-01T00:00:00Z"])
    );
    assert!(!listed.to_string().contains(&secret[8..40]));

    let statuses = || {
        let keys = site.json("key list");
        json!([0, 1, 2].map(|index| &keys[index]["status"]))
    };
    assert_eq!(statuses(), json!(["active", "active", "admin"]));
    site.keln(&format!("key revoke {secret}")).ok();
    site.keln(&format!("key revoke {}", site.json("key list")[2]["id"]))
        .ok();
    assert_eq!(statuses(), json!(["revoked", "active", "revoked"]));
}

fn usage_is_listed_exported_and_refunded(site: Site) {
    site.fund("other", usd("1"));
    let (workspace, _) = site.fund(WORKSPACE, usd("1"));
    let key = site.json("key create acme --name =SUM(1,2)")["id"]
        .as_u64()
        .unwrap();
    let entry = |second: u64| ChargeEntry {
        workspace,
        key,
        charge: charge(second * 1_000, 2_000),
    };
    let entries: Vec<_> = (0..1_500).map(entry).collect();
    site.store().import(&entries).unwrap();
    let newest = entries[1_499].charge.request_id;

    let charges = site.home.charges(WORKSPACE);
    assert_eq!(charges.len(), 1_500);
    assert_eq!(
        charges[0]["attempts"],
        json!([{"route": "gpu-a", "purpose": "first", "outcome": "finished", "cost": "0.000001"}])
    );
    assert_eq!(
        site.keln("usage acme --format csv --limit 1").ok(),
        format!(
            "request_id,time,key_id,key_name,model,prompt_tokens,cached_tokens,completion_tokens,\
             reasoning_tokens,searches,input_price,cached_price,output_price,search_price,cost,\
             estimated,outcome,first_token_ms,duration_ms,refunded\n\
             {newest},1970-01-01T00:24:59Z,{key},\"'=SUM(1,2)\",test/model,10,4,7,3,1,1,0.1,2,10,\
             0.000002,false,completed,20,300,false\n"
        )
    );
    let table = site.keln("usage acme");
    assert_eq!(table.ok().lines().count(), 101);
    assert!(table.stderr.contains("--limit"));
    let minute = site.json(&format!(
        "usage acme --key {key} --since 1970-01-01T00:01 --until 1970-01-01T00:02"
    ));
    assert_eq!(minute.as_array().unwrap().len(), 60);
    let day = site.json("usage acme --since 1970-01-01 --until 1970-01-01");
    assert_eq!(day.as_array().unwrap().len(), 1_500);
    assert_eq!(site.json("usage other"), json!([]));

    let foreign = site.keln(&format!("workspace refund other {newest}"));
    assert!(foreign.failure().contains("no charge"));
    for repeated in [false, true] {
        let refund = site.json(&format!("workspace refund acme {newest}"));
        assert_eq!(refund["repeated"], repeated);
    }
    assert_eq!(site.home.balance(WORKSPACE), "0.997002");
    site.assert_sound();
}

#[test]
fn mistakes_are_named() {
    let site = Site::sqlite();
    assert!(site.keln("ledger audit").failure().contains("no ledger at"));
    site.keln("workspace create acme").ok();
    for (line, cause) in [
        ("workspace show acne", "no workspace named \"acne\""),
        ("workspace create a\u{1b}b", "control characters"),
        ("workspace create a\u{202e}b", "control characters"),
        ("workspace credit acme 0", "above zero"),
        ("workspace credit acme -5", "digits"),
        ("workspace credit acme 1,50", "decimal point"),
        ("workspace credit acme 9000000000", "at most"),
        ("workspace set acme --rpm 0", "whole number"),
        ("workspace refund acme 12", "32 hexadecimal digits"),
        ("key create acme --expires 2001-01-01", "future"),
        ("key create acme --expires soon", "30d"),
        ("key create acme --admin", "cannot be used with"),
        ("workspace debit acme 1", "at most the 0 USD"),
        ("workspace set acme --period week", "needs a budget"),
        (
            "workspace set acme --budget 5 --period year",
            "day, week or month",
        ),
        ("workspace set acme --discount 101", "from 0 to 100"),
        ("workspace set acme --models nope", "no model \"nope\""),
        ("key create acme --models nope", "no model \"nope\""),
        (
            "key create acme --owner --budget 5",
            "give the workspace a budget",
        ),
        ("key rotate 9 --overlap 31d", "30 days at most"),
        ("key rotate 9 --overlap soon", "12h"),
        ("key revoke 9", "no key 9"),
        ("key revoke sk-keln-0", "no such key"),
    ] {
        let outcome = site.keln(line);
        assert!(outcome.failure().contains(cause), "{line}: {outcome:?}");
    }
    assert_eq!(site.home.balance(WORKSPACE), "0");
}

#[test]
fn a_ledger_is_private_and_holds_no_key() {
    let home = Home::empty();
    let key = home.workspace(WORKSPACE, "1");
    let path = home.path().join("keln.db");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let stored = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    assert!(stored.contains(WORKSPACE) && !stored.contains(&key[8..40]));
}
