//! Alerts reach the log, the API and the webhook, once for a whole cluster.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keln::store::{AlertDelivery, ChargeEntry, NewAlert};

use super::{Site, charge, usd};
use crate::sdks::python;
use crate::support::*;

on_both_stores!(
    budgets_and_balances_are_reported_as_they_run_out,
    a_claimed_alert_goes_to_no_other_gateway_until_the_claim_ends,
);

const SECRET: &str = "whsec_a2VsbiB0ZXN0cyBzaWduIHRoZWlyIGFsZXJ0cyEhISE=";
const HOOK: &str = "/hook/t0ken";

#[track_caller]
fn wait_for_alerts(client: &Client, path: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} alerts"), || {
        let alerts: Vec<Value> =
            serde_json::from_value(client.get(path).ok()["data"].take()).unwrap();
        assert!(alerts.len() <= count, "{alerts:#?}");
        (alerts.len() == count).then_some(alerts)
    })
}

fn budgets_and_balances_are_reported_as_they_run_out(site: Site) {
    let (_, rival_key) = site.fund("rival", usd("1"));
    site.keln("workspace create acme --budget 100 --low-balance 50")
        .ok();
    site.keln("workspace credit acme 140").ok();
    let (key, secret) = site.issue("key create acme --name ci --budget 90");
    let engine = Engine::telling("a");
    let (gateway, workspace) = (site.serve(&engine, &secret), site.payers()[1].0);
    let spend = |amount: &str| {
        // Budgets begin anew with the month, and a charge that is dated ahead counts in both.
        let time = Timestamp::now().as_millisecond() as u64 + 600_000;
        let charge = charge(time, usd(amount).0);
        site.store()
            .import(&[ChargeEntry {
                workspace,
                key,
                charge,
            }])
            .unwrap();
    };
    let mut seen = 0;
    let mut expect = |expected: &[(&str, Option<u64>)]| {
        seen += expected.len();
        let mut alerts = wait_for_alerts(&gateway, "/dashboard/api/alerts", seen);
        alerts.truncate(expected.len());
        let kinds = alerts
            .iter()
            .map(|it| (it["type"].as_str().unwrap(), it["data"]["key_id"].as_u64()));
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort();
        assert_eq!(kinds, expected);
        alerts
    };

    spend("79.999999999");
    let data = expect(&[("budget.warning", Some(key))])[0]["data"].take();
    let figures = json!([
        data["key_name"],
        data["budget"],
        data["period"],
        data["spent"]
    ]);
    assert_eq!(figures, json!(["ci", "90", "month", "79.999999999"]));
    spend("0.000000001");
    expect(&[("budget.warning", None)]);
    spend("20");
    expect(&[
        ("balance.low", None),
        ("budget.spent", None),
        ("budget.spent", Some(key)),
    ]);
    site.keln("workspace credit acme 1").ok();
    expect(&[("balance.low", None)]);
    site.keln("workspace debit acme 41").ok();
    let newest = expect(&[("balance.spent", None)]).remove(0);

    assert_eq!(newest.get("delivery"), None);
    let listed = site.json("alerts acme");
    assert_eq!(
        (&listed[0]["id"], &listed[0]["delivery"]),
        (&newest["id"], &json!("none"))
    );
    let page = gateway.get("/dashboard/api/alerts?limit=2").ok();
    let rest = format!(
        "/dashboard/api/alerts?cursor={}",
        page["next"].as_str().unwrap()
    );
    assert_eq!(
        wait_for_alerts(&gateway, &rest, 5)[0]["id"],
        listed[2]["id"]
    );
    wait_for_alerts(
        &gateway.client.with_key(&rival_key),
        "/dashboard/api/alerts",
        0,
    );
    eventually("the log", || {
        gateway
            .process
            .log()
            .contains(newest["message"].as_str().unwrap())
    });
}

#[test]
fn one_gateway_of_two_sends_a_routes_alert_signed_until_it_is_taken() {
    let site = Site::postgres();
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let (engine, receiver) = (Engine::telling("a"), Engine::telling(""));
    let refused = Gate::default();
    let refuse_the_first = move |_: &Recorded| {
        let status = if refused.is_open() { 200 } else { 500 };
        refused.open();
        Script::json(status, json!({}))
    };
    receiver.set_page_behaviour(HOOK, Arc::new(refuse_the_first));
    let routes = [
        Route::new("a", engine.url()),
        Route::new("gpu-z", engine.url()).with("verdict = 'fail'"),
    ];
    let url = format!("http://ops:pa%24s@{}{HOOK}", receiver.address());
    let alerts = format!("alerts = {{ webhook_url = '{url}', secret_env = 'HOOK_SECRET' }}");
    site.configure(Config::routes(routes).with(&alerts));
    let home = site
        .home
        .clone()
        .with_env("HOOK_SECRET", SECRET)
        .with_env("KELN_LOG", "trace");
    let gateways = [(); 2].map(|()| home.serve(&[]).with_key(&key));
    let operator = site.operator(&gateways[0], "root");

    let alert = wait_for("the delivery", || {
        let alert = wait_for_alerts(&operator, "/admin/api/alerts", 1).remove(0);
        (alert["delivery"] == "delivered").then_some(alert)
    });
    assert_eq!(
        (&alert["type"], &alert["data"]["route"]),
        (&json!("route.excluded"), &json!("gpu-z"))
    );
    let [first, second] = <[_; 2]>::try_from(receiver.page_requests())
        .ok()
        .expect("two posts");
    assert_eq!(first.body, second.body);
    assert_eq!(
        (&second.json["type"], &second.json["data"]),
        (&alert["type"], &alert["data"])
    );
    for post in [&first, &second] {
        assert_eq!(alert["id"], post.headers["webhook-id"].to_str().unwrap());
        assert_eq!(post.headers["authorization"], "Basic b3BzOnBhJHM=");
    }
    let headers = second.headers.iter();
    let headers = Value::from_iter(headers.map(|(name, it)| (name.as_str(), it.to_str().unwrap())));
    let arguments = [
        SECRET,
        &headers.to_string(),
        str::from_utf8(&second.body).unwrap(),
    ];
    let verdicts = python(&gateways[0], "webhook.py", &arguments);
    assert_eq!(verdicts, json!({"as_sent": true, "changed": false}));

    wait_for_alerts(&gateways[0], "/dashboard/api/alerts", 0);
    let logs = gateways.each_ref().map(|it| it.process.log()).concat();
    assert_eq!(logs.matches("route.excluded").count(), 1);
    assert_eq!(logs.matches("the webhook did not take an alert").count(), 1);
    for secret in [&SECRET[6..30], "t0ken", "pa%24s", "pa$s", "b3BzOnBhJHM"] {
        assert!(!logs.contains(secret), "{secret}");
    }
}

#[test]
fn an_ejection_is_reported_and_its_delivery_given_up_after_the_last_retry() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let (engine, receiver) = (
        Engine::playing([Script::error(500, "no")]),
        Engine::telling(""),
    );
    receiver.set_page(
        HOOK,
        Script::json(307, json!({})).header("location", "/elsewhere"),
    );
    site.home
        .write("url", format!("http://{}{HOOK}\r\n", receiver.address()));
    site.home.write("secret", SECRET);
    let alerts = "alerts = { webhook_url_file = 'url', secret_file = 'secret' }";
    site.configure(Config::routes([Route::new("a", engine.url())]).with(alerts));
    let gateway = site.home.serve(&[]).with_key(&key);
    // One workspace's failures alone eject no route.
    let rival = gateway.client.with_key(&site.fund("rival", usd("1")).1);
    eventually("an ejection", || {
        for client in [&gateway.client, &rival] {
            client.chat(&ask("Hi"));
        }
        gateway.route("a")["totals"]["ejections"] != 0
    });
    eventually("a failed post", || {
        gateway.process.log().contains("attempt=1")
    });
    let alert = wait_for("the last retry", || {
        let skip = "UPDATE alerts SET attempts = 9, next_attempt_at = 0 WHERE attempts < 9";
        site.sql(skip).unwrap();
        Some(site.json("alerts")[0].take()).filter(|it| it["delivery"] == "failed")
    });
    assert_eq!(alert["type"], "route.ejected");
    assert!(alert["message"].to_string().contains("HTTP 500"), "{alert}");
    assert!(receiver.page_requests().iter().all(|it| it.target == HOOK));
    assert_eq!(site.store().claim_alert(Duration::ZERO).unwrap(), None);
}

fn a_claimed_alert_goes_to_no_other_gateway_until_the_claim_ends(site: Site) {
    let (mut one, mut other) = (site.store(), site.store());
    let new = NewAlert {
        kind: "route.ejected",
        subject: "a".into(),
        quiet_for: NewAlert::ONCE,
        workspace: None,
        message: "It failed.".into(),
        data: json!({}),
    };
    let id = one.raise_alert(&new, true).unwrap().unwrap();
    assert_eq!(other.raise_alert(&new, true).unwrap(), None);

    let lapsed = one.claim_alert(Duration::ZERO).unwrap().unwrap();
    let claimed = other.claim_alert(Duration::from_hours(1)).unwrap().unwrap();
    assert_eq!((lapsed.id, claimed.id), (id, id));
    one.note_undelivered(&lapsed, Some(Duration::ZERO)).unwrap();
    assert_eq!(one.claim_alert(Duration::ZERO).unwrap(), None);
    other.note_delivered(&claimed).unwrap();
    assert_eq!(
        one.alerts(None, None, 2).unwrap()[0].delivery,
        AlertDelivery::Delivered
    );

    let quiet_for = Duration::from_millis(1);
    let repeat = NewAlert { quiet_for, ..new };
    eventually("the quiet time to end", || {
        one.raise_alert(&repeat, false).unwrap().is_some()
    });
    assert_eq!(one.claim_alert(Duration::ZERO).unwrap(), None);
}

#[test]
fn a_webhook_that_cannot_be_signed_is_refused_in_words_that_hold_no_secret() {
    let url = "webhook_url = 'http://ops:hunter2@127.0.0.1:9/hook'";
    for (table, expected) in [
        (url.to_owned(), "needs `secret_env`"),
        ("secret_env = 'WEAK'".into(), "needs `webhook_url`"),
        (format!("{url}, secret_env = 'WEAK'"), "openssl rand"),
        (format!("{url}, secret_env = 'UNSET_SECRET'"), "is not set"),
        (
            "webhook_url_env = 'WEAK', secret_env = 'WEAK'".into(),
            "needs http://",
        ),
    ] {
        let home = Home::new(format!("alerts = {{ {table} }}")).with_env("WEAK", "hunter2");
        let checked = home.keln(&["check"]);
        let message = checked.failure();
        assert!(
            message.contains(expected) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
