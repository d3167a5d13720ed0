//! Records in the database.

use keln::store::{RecordKind, StoredRecord};

use super::*;

on_both_stores!(
    a_failed_request_is_found_by_its_id_and_its_cost_is_counted,
    old_records_go_and_a_charge_stands_in_for_a_missing_one,
);

fn a_failed_request_is_found_by_its_id_and_its_cost_is_counted(site: Site) {
    let engine = Engine::playing([Script::answer("a b").after(1, Script::close)]);
    let settings = "cost = { input = '1', output = '2' }\nunsupported = ['continuation']";
    site.configure(Config::routes([
        Route::new("a", engine.url()).with(settings)
    ]));
    let gateway = site.home.start();
    let reply = gateway.chat(&ask("Hi"));
    assert_eq!(reply.status, 503);
    let id = reply.header("x-request-id").unwrap();

    let record = site.home.record(id);
    let attempts = record["attempts"].as_array().unwrap();
    assert_eq!(
        (attempts.len(), &record["charged"]),
        (engine.requests().len(), &json!(false))
    );
    let cost: Money = attempts
        .iter()
        .map(|it| usd(it["cost"].as_str().unwrap()))
        .sum();
    assert!(
        cost > Money::ZERO && attempts[0]["cause"] == "broken",
        "{record}"
    );
    assert!(site.keln(&format!("request {id}")).ok().contains("broken"));
    let operator = gateway
        .admin
        .with_key(site.keln("key create --admin").ok().trim());
    let path = format!("/admin/api/requests/{id}");
    assert_eq!(operator.get(&path).ok(), record);
    assert_eq!(gateway.admin.with_key(&gateway.key).get(&path).status, 401);
    assert_eq!(
        operator
            .get(&format!("/admin/api/requests/{}", RequestId(1)))
            .status,
        404
    );

    let revenue = || operator.get("/admin/api/revenue?by=route").ok()["data"][0].take();
    let row = wait_for("the cost", || Some(revenue()).filter(|it| !it.is_null()));
    let figures = json!([
        row["requests"],
        row["failures"],
        row["revenue"],
        row["cost"]
    ]);
    assert_eq!(figures, json!([0, attempts.len(), "0", cost]));
    site.assert_sound();
}

fn old_records_go_and_a_charge_stands_in_for_a_missing_one(site: Site) {
    let (now, day) = (jiff::Timestamp::now().as_millisecond() as u64, 86_400_000);
    let ages = (0..450).map(|number| (8, number)).chain([(6, 0)]);
    let records = ages.map(|(days, number)| StoredRecord {
        kind: RecordKind::Troubled,
        request: RequestId::new(now - days * day, number),
        json: "{}".into(),
    });
    let (records, mut store) = (Vec::from_iter(records), site.store());
    store.write_records(&records).unwrap();
    store.write_records(&records).unwrap();
    let behind = store.record_behind(RecordKind::Troubled, 1).unwrap();
    assert_eq!(behind, Some(records[449].request));

    let (engine, (_, key)) = (Engine::telling("a"), site.fund(WORKSPACE, usd("1")));
    let mut gateway = site.serve(&engine, &key);
    eventually("old records to go", || site.count("request_records") == 1);
    assert!(store.request(None, records[450].request).is_ok());
    let reply = gateway.chat(&ask("Hi"));
    gateway.process.signal(Signal::INT);
    gateway.process.wait();
    let line = format!("request {}", reply.json()["id"].as_str().unwrap());
    assert_eq!(site.json(&line)["source"], "record");
    site.sql("DELETE FROM request_records").unwrap();
    let found = site.json(&line);
    let fields = json!([
        found["source"],
        found["workspace"],
        found["attempts"][0]["route"]
    ]);
    assert_eq!(fields, json!(["charge", WORKSPACE, "a"]));
}
