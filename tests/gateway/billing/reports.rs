//! Statements, refunds in reports, and what the dashboards show of requests and routes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use keln::canonical::Money;
use keln::store::{ChargeEntry, ChargeFilter};

use super::{Site, charge, usd};
use crate::support::*;

on_both_stores!(
    each_entry_is_in_the_statement_of_its_month,
    every_report_has_the_refunds_of_its_charges,
    a_workspace_sees_its_own_requests_and_no_route,
);

fn millis(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_millisecond() as u64
}

fn amount(value: &Value) -> Money {
    let text = value.as_str().unwrap();
    match text.strip_prefix('-') {
        Some(size) => Money::ZERO - usd(size),
        None => usd(text),
    }
}

fn each_entry_is_in_the_statement_of_its_month(site: Site) {
    let (id, key) = site.fund(WORKSPACE, usd("100"));
    let (_, rival_key) = site.fund("rival", usd("7"));
    let entries = [
        ("2024-01-31T23:59:59.999Z", "a", 1),
        ("2024-02-01T00:00Z", "a", 20),
        ("2024-02-10T00:00Z", "b", 300),
        ("2024-02-29T23:59:59.999Z", "a", 4_000),
        ("2024-03-01T00:00Z", "a", 50_000),
    ];
    let entries = entries.map(|(time, model, cost)| {
        let mut charge = charge(millis(time), cost);
        charge.model = model.into();
        ChargeEntry {
            workspace: id,
            key: site.payers()[0].1,
            charge,
        }
    });
    site.store().import(&entries).unwrap();
    let of_january = site.bytes(&entries[0].charge.request_id.0.to_be_bytes());
    for (number, time, nanos, refund_of) in [
        (1, "2024-01-31T23:59:59.999Z", 1_000_000_000, "NULL"),
        (2, "2024-02-01T00:00Z", 500_000_000, "NULL"),
        (3, "2024-02-02T00:00Z", -200_000_000, "NULL"),
        (4, "2024-02-29T23:59:59.999Z", 1, &of_january),
        (5, "2024-03-01T00:00Z", 9, "NULL"),
    ] {
        let time = millis(time);
        site.sql(&format!(
            "INSERT INTO credits VALUES ({number}, {id}, {time}, {nanos}, NULL, {refund_of});
             UPDATE workspaces SET credited = credited + {nanos} WHERE id = {id}"
        ))
        .unwrap();
    }
    site.assert_sound();

    let csv = site.keln("statement --month 2024-02 --format csv");
    let lines = [
        "opening_balance,,,,,,,,0.999999999",
        "credits,,,,,,,,0.5",
        "debits,,,,,,,,-0.2",
        "charges,a,2,20,8,14,6,2,-0.00000402",
        "charges,b,1,10,4,7,3,1,-0.0000003",
        "refunds,,,,,,,,0.000000001",
        "closing_balance,,,,,,,,1.29999568",
    ];
    let expected = lines.map(|line| format!("{id},acme,2024-02,{line}"));
    assert_eq!(Vec::from_iter(csv.ok().lines().skip(1)), expected);
    assert!(
        site.keln("statement acme --month 2024-02")
            .ok()
            .contains("1.29999568")
    );

    let of = |month: &str| site.json(&format!("statement acme --month {month}"))[0].take();
    let months = ["2023-12", "2024-01", "2024-02", "2024-03", "2024-04"].map(of);
    assert_eq!(months[0]["closing_balance"], "0");
    for pair in months.windows(2) {
        assert_eq!(pair[0]["closing_balance"], pair[1]["opening_balance"]);
    }
    let present = site.json("statement");
    assert_eq!(amount(&present[0]["closing_balance"]), site.balance());
    assert_eq!(present[1]["closing_balance"], "7");

    let engine = Engine::telling("a");
    let gateway = site.serve(&engine, &key);
    let operator = site.operator(&gateway, "root");
    let all = operator.get("/admin/api/statements?month=2024-02").ok();
    assert_eq!(all["data"], json!([months[2]]));
    assert_eq!(
        operator
            .get("/admin/api/statements.csv?month=2024-02")
            .text(),
        csv.ok()
    );
    assert_eq!(
        gateway.get("/dashboard/api/statement?month=2024-02").ok(),
        months[2]
    );
    assert_eq!(
        gateway
            .get("/dashboard/api/statement.csv?month=2024-02")
            .text(),
        csv.ok()
    );
    let rival = gateway.client.with_key(&rival_key);
    assert_eq!(
        rival.get("/dashboard/api/statement?month=2024-02").ok()["charges"],
        "0"
    );
    for path in [
        "statements",
        "statements.csv",
        "last-hour",
        "gateway",
        "folds",
        "foldable.csv",
    ] {
        rival
            .get(&format!("/dashboard/api/{path}"))
            .assert_error(404, "not_found");
    }
    for month in ["2024-13", "2024", "2024-02-01", "February"] {
        let reply = gateway.get(&format!("/dashboard/api/statement?month={month}"));
        assert_eq!(reply.assert_error(400, "invalid_request")["param"], "month");
    }
}

fn every_report_has_the_refunds_of_its_charges(site: Site) {
    let mut history = History::on(&site.database);
    let (id, key) = history.workspace(WORKSPACE, "500", &["one", "two"]);
    history.workspace("rival", "500", &["three"]);
    history.fill(600);
    let mut refunded = Vec::new();
    for workspace in history.store.workspaces().unwrap() {
        let filter = ChargeFilter::for_workspace(workspace.id);
        let charges = history.store.charges(&filter, None, 1000).unwrap().charges;
        for (number, charge) in charges.iter().enumerate() {
            if number % 25 == 0 || charge.attempts.len() > 1 {
                history
                    .store
                    .refund(workspace.id, charge.request_id)
                    .unwrap();
                refunded.push(json!({
                    "request_id": charge.request_id,
                    "day": charge.time.strftime("%F").to_string(),
                    "workspace_id": workspace.id,
                    "key_id": charge.key_id,
                    "model": charge.model,
                    "route": *charge.attempts.last().unwrap().route,
                    "refunds": charge.cost,
                }));
            }
        }
    }
    let engine = Engine::telling("a");
    let gateway = site.serve(&engine, &key);
    let operator = site.operator(&gateway, "root");
    let own = Vec::from_iter(
        refunded
            .iter()
            .filter(|it| it["workspace_id"] == id)
            .cloned(),
    );
    let since = (Timestamp::now() - jiff::SignedDuration::from_hours(24 * 100)).strftime("%F");
    for (client, path, by, fields, expected) in [
        (
            &gateway.client,
            "dashboard/api/usage",
            "day,model,key",
            "day model key_id",
            &own,
        ),
        (
            &operator,
            "admin/api/revenue",
            "day,model,route",
            "day model route",
            &refunded,
        ),
        (
            &operator,
            "admin/api/revenue",
            "workspace,model",
            "workspace_id model",
            &refunded,
        ),
    ] {
        let by_group = |rows: &[Value]| {
            let mut sums = BTreeMap::<Vec<String>, Money>::new();
            for row in rows.iter().filter(|row| row["refunds"] != "0") {
                let group = fields.split(' ').map(|field| row[field].to_string());
                *sums.entry(group.collect()).or_default() += amount(&row["refunds"]);
            }
            sums
        };
        let report = client.get(&format!("/{path}?by={by}&since={since}")).ok();
        assert_eq!(
            by_group(report["data"].as_array().unwrap()),
            by_group(expected),
            "{by}"
        );
    }

    let charges = gateway.charges();
    let marked = charges.iter().filter(|it| it["refunded"] == true);
    assert!(
        marked
            .map(|it| &it["request_id"])
            .eq(own.iter().map(|it| &it["request_id"]))
    );
    let acme = site.json("revenue --by workspace --since 100d")[0].take();
    assert_eq!(
        (&acme["workspace"], &acme["requests"]),
        (&json!(WORKSPACE), &json!(charges.len()))
    );
    assert_eq!(
        usd("500") - amount(&acme["revenue"]) + amount(&acme["refunds"]),
        site.balance()
    );
    let both = operator.get("/admin/api/revenue?by=workspace,route");
    assert_eq!(both.assert_error(400, "invalid_request")["param"], "by");
}

fn a_workspace_sees_its_own_requests_and_no_route(site: Site) {
    let ((_, key), (_, rival_key)) = (site.fund(WORKSPACE, usd("1")), site.fund("rival", usd("1")));
    let engine = Engine::playing([Script::error(500, "broken"), Script::answer("a b")]);
    site.configure(Config::routes(
        ["gpu-y", "gpu-z"].map(|name| Route::new(name, engine.url())),
    ));
    let gateway = site.home.serve(&[]).with_key(&key);
    let rival = gateway.client.with_key(&rival_key);
    let id = gateway
        .chat(&ask("Hi"))
        .header("x-request-id")
        .unwrap()
        .to_owned();
    let (record, path) = (
        site.home.record(&id),
        format!("/dashboard/api/requests/{id}"),
    );
    assert_eq!(record["attempts"].as_array().unwrap().len(), 2);

    let mut refusals = Vec::new();
    for (source, cache_miss) in [("record", json!("first_turn")), ("charge", Value::Null)] {
        let reply = gateway.get(&path);
        let shown = reply.ok();
        assert_eq!(
            (&shown["source"], &shown["cache_miss"]),
            (&json!(source), &cache_miss)
        );
        assert_eq!(shown["cost"], record["cost"]);
        assert!(shown["first_token_ms"].is_u64() && shown["duration_ms"].is_u64());
        for word in ["gpu-", "attempts", "retry"] {
            assert!(!reply.text().contains(word), "{shown}");
        }
        refusals.push(rival.get(&path).assert_error(404, "not_found")["message"].to_string());
        site.sql("DELETE FROM request_records").unwrap();
    }
    let unknown = format!("req_{:032x}", 1);
    let reply = rival.get(&format!("/dashboard/api/requests/{unknown}"));
    let message = reply.assert_error(404, "not_found")["message"].to_string();
    assert_eq!(refusals, [(); 2].map(|()| message.replace(&unknown, &id)));
}

#[test]
fn the_days_before_a_workspace_began_to_spend_do_not_slow_its_pace() {
    let site = Site::sqlite();
    let (workspace, key) = site.fund(WORKSPACE, usd("10"));
    let engine = Engine::telling("a");
    let gateway = site.serve(&engine, &key);
    let pace = || gateway.get("/dashboard/api/pace").ok();
    assert_eq!(
        pace(),
        json!({"daily_spend": "0", "days_left": null, "low": false})
    );
    let charge = charge(Timestamp::now().as_millisecond() as u64, usd("6").0);
    let key = site.payers()[0].1;
    site.store()
        .import(&[ChargeEntry {
            workspace,
            key,
            charge,
        }])
        .unwrap();
    let shown = pace();
    assert!(
        (0.6..0.7).contains(&shown["days_left"].as_f64().unwrap()),
        "{shown}"
    );
    assert_eq!(shown["low"], true);
    site.keln("workspace set acme --low-balance 1").ok();
    assert_eq!(pace()["low"], false);
}

#[test]
fn a_route_whose_requests_fail_is_flagged_with_its_status_until_one_succeeds() {
    let engine = Engine::playing([Script::error(500, "broken")]);
    let gateway = Gateway::before([&engine]);
    let admin_key = gateway.home.keln(&["key", "create", "--admin"]);
    let operator = gateway.admin.with_key(admin_key.ok().trim());
    let route = || operator.get("/admin/api/routes").ok()["data"][0].take();
    for _ in 0..2 {
        assert_eq!(gateway.chat(&ask("Hi")).status, 503);
    }
    // With no probes, the route is let back in after a pause, and nothing has shown that it works.
    let flagged = wait_for("the route to be let back in", || {
        let is_back = |it: &Value| it["reason"].to_string().contains("has served nothing");
        Some(route()).filter(is_back)
    });
    assert_eq!(flagged["state"], "suspected");
    assert!(
        flagged["reason"].to_string().contains("HTTP 500"),
        "{flagged}"
    );
    eventually("the revenue's failures to be the route's errors", || {
        let revenue = operator.get("/admin/api/revenue?by=route").ok();
        revenue["data"][0]["failures"] == route()["totals"]["errors"]
    });

    engine.set_behaviour(|_| Script::answer("a b"));
    gateway.chat(&ask("Hi")).ok();
    gateway.wait_for_route("a", "state", "healthy");
    let hour = wait_for("the last hour's requests", || {
        let model = operator.get("/admin/api/last-hour").ok()["data"][0].take();
        (model["requests"] == 3).then_some(model)
    });
    assert_eq!(
        (&hour["model"], &hour["errors"]),
        (&json!(MODEL), &json!(2))
    );
    assert!(hour["first_token_ms"]["p95"].is_u64());
    let listener = json!({"listen": gateway.address, "tls": false});
    assert_eq!(operator.get("/admin/api/gateway").ok(), listener);
}
