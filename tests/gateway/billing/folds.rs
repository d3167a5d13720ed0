//! Old charges are removed only once they are exported, and every total still has its proof.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use keln::canonical::Money;
use keln::store::{Archive, Author, ChargeEntry, Day, journal};

use super::journals::kill_in_an_outage;
use super::{Site, charge, usd};
use crate::support::*;

on_both_stores!(
    a_fold_saves_its_charges_and_changes_no_total,
    the_api_folds_only_the_file_that_it_exported,
    what_changes_after_an_export_is_not_removed,
    a_journal_does_not_charge_a_folded_request_again,
);

const BEFORE: &str = "2024-02-01";
/// 2024-01-15 in Unix milliseconds.
const OLD: u64 = 1_705_276_800_000;

/// Imports charges of the first key, a millisecond apart.
fn import(site: &Site, from: u64, costs: &[i64]) -> Vec<ChargeEntry> {
    let (workspace, key) = site.payers()[0];
    let entries = (from..).zip(costs).map(|(time, &cost)| ChargeEntry {
        workspace,
        key,
        charge: charge(time, cost),
    });
    let entries = Vec::from_iter(entries);
    site.store().import(&entries).unwrap();
    entries
}

fn a_fold_saves_its_charges_and_changes_no_total(site: Site) {
    let mut history = History::on(&site.database);
    let (id, _) = history.workspace(WORKSPACE, "500", &["one", "two"]);
    history.workspace("rival", "500", &["three"]);
    history.fill(3_000);
    let charges = || {
        [WORKSPACE, "rival"]
            .map(|name| site.home.charges(name))
            .concat()
    };
    let request = |charge: &Value| charge["request_id"].as_str().unwrap().parse().unwrap();
    let oldest = site.home.charges(WORKSPACE).pop().unwrap();
    history.store.refund(id, request(&oldest)).unwrap();
    let ago = |days: i64| Timestamp::now() - SignedDuration::from_hours(24 * days);
    let before = ago(10).strftime("%F").to_string();
    let is_old = |it: &Value| *it["time"].as_str().unwrap() < *before && it["refunded"] == false;
    let (old, kept): (Vec<_>, Vec<_>) = charges().into_iter().partition(is_old);
    let (month, since) = (ago(40).strftime("%Y-%m"), ago(100).strftime("%F"));
    let reports = [
        format!("statement --month {month}"),
        format!("revenue --by day,workspace,model --since {since}"),
        format!("revenue --by route --since {since}"),
        "workspace list".into(),
        "key list".into(),
    ];
    let totals = |site: &Site| reports.each_ref().map(|line| site.json(line));
    let expected = totals(&site);

    let fold = format!("ledger fold --before {before}");
    assert_eq!(site.json(&fold)["charges"], old.len());
    site.home.write("taken", "");
    let unsaved = site.keln(&format!("{fold} --export taken"));
    assert!(unsaved.failure().contains("cannot save"));
    let young = site.keln("ledger fold --before 5d --export saved");
    assert!(young.failure().contains("7 or more days ago"));
    assert_eq!(site.count("charges"), 3_000);

    let folded = site.json(&format!("{fold} --export saved"))[0].take();
    let file = fs::read(site.home.path().join(folded["file"].as_str().unwrap())).unwrap();
    assert_eq!(folded["sha256"], Archive::sha256_of(&file));
    let mut saved = csv::Reader::from_reader(&file[..]);
    let columns = saved.headers().unwrap().clone();
    let rows = Vec::from_iter(saved.records().map(Result::unwrap));
    assert_eq!(rows.len(), old.len());
    for (row, charge) in rows.iter().zip(&old) {
        for (column, cell) in columns.iter().zip(row).skip(1) {
            assert_eq!(cell, charge[column].to_string().trim_matches('"'));
        }
    }
    assert!(charges() == kept);
    assert_eq!(totals(&site), expected);
    assert_eq!(site.json("ledger audit")["folded_charges"], old.len());
    assert_eq!(site.json(&fold), json!({"charges": 0, "cost": "0"}));
    assert_eq!(site.json(&format!("{fold} --export saved")), json!([]));
    assert_eq!(site.json("history")[0]["action"], "fold");

    assert!(history.store.refund(id, request(&oldest)).unwrap().repeated);
    let refusal = history.store.refund(id, request(&old[0])).unwrap_err();
    assert!(refusal.to_string().contains("folded"));
    for table in ["charges", "credits"] {
        let refusal = site.sql(&format!("DELETE FROM {table}")).unwrap_err();
        assert!(refusal.contains("append-only"), "{refusal}");
    }
    let copy = Site::sqlite();
    let target = copy.home.path().join("keln.db");
    let audit = site.json(&format!("ledger copy {}", target.display()));
    assert_eq!(audit, site.json("ledger audit"));
    assert_eq!(totals(&copy), expected);

    site.sql("UPDATE folded_usage SET cost = cost + 1").unwrap();
    let found = site.store().audit().unwrap().discrepancies;
    for subject in [
        "charges of workspace",
        "spending of key",
        "daily usage",
        "folded charges",
    ] {
        assert!(
            found.iter().any(|it| it.subject.starts_with(subject)),
            "{subject}"
        );
    }
}

fn the_api_folds_only_the_file_that_it_exported(site: Site) {
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    import(&site, OLD, &[1, 20]);
    let engine = Engine::telling("a");
    let gateway = site.serve(&engine, &key);
    let operator = site.operator(&gateway, "root");
    let export = || operator.get(&format!("/admin/api/foldable.csv?before={BEFORE}"));
    let fold = |sha256: &str| {
        operator.post(
            "/admin/api/folds",
            &json!({"before": BEFORE, "sha256": sha256}),
        )
    };
    let early = export().body;
    fold(&Archive::sha256_of(&early[..early.len() - 1])).assert_error(409, "conflict");
    assert_eq!(
        fold("abc").assert_error(400, "invalid_request")["param"],
        "sha256"
    );
    import(&site, OLD + 10, &[300]);
    fold(&Archive::sha256_of(&early)).assert_error(409, "conflict");
    let foldable = operator.get(&format!("/admin/api/foldable?before={BEFORE}"));
    assert_eq!(foldable.ok(), json!({"charges": 3, "cost": Money(321)}));

    let file = export();
    let first = fold(&Archive::sha256_of(&file.body)).ok();
    assert_eq!(
        json!([first["charges"], first["remaining"], first["repeated"]]),
        json!([3, 0, false])
    );
    import(&site, OLD + 20, &[4_000]);
    let again = fold(file.header("etag").unwrap()).ok();
    assert_eq!(
        json!([again["id"], again["remaining"], again["repeated"]]),
        json!([first["id"], 1, true])
    );
    assert_eq!(
        operator.get("/admin/api/folds").ok()["data"][0]["cost"],
        "0.000000321"
    );
    assert_eq!(site.balance(), usd("1") - Money(4_321));
    gateway.chat(&ask("Hi")).ok();
    site.assert_sound();
}

fn what_changes_after_an_export_is_not_removed(site: Site) {
    let (workspace, _) = site.fund(WORKSPACE, usd("1"));
    let entries = import(&site, OLD, &[1, 20, 300]);
    let (mut store, before) = (site.store(), BEFORE.parse::<Day>().unwrap());
    let archive = store.archive(before).unwrap();
    store
        .refund(workspace, entries[1].charge.request_id)
        .unwrap();
    import(&site, OLD + 1, &[4_000]);
    let sha256 = Archive::sha256_of(archive.csv());
    for _ in 0..2 {
        let fold = store.fold(&Author::command(), &archive, &sha256).unwrap();
        assert_eq!((fold.charges, fold.cost), (2, Money(301)));
        assert_eq!(site.count("charges"), 2);
        site.assert_sound();
    }
}

fn a_journal_does_not_charge_a_folded_request_again(site: Site) {
    let engine = Engine::telling("a b c");
    let (key, path) = kill_in_an_outage(&site, &engine);
    fs::remove_file(&path).unwrap();
    let mut entries = import(&site, OLD, &[1]);
    site.keln(&format!("ledger fold --before {BEFORE} --export saved"))
        .ok();
    let balance = site.balance();

    let charge = charge(OLD - 1, 20);
    entries.push(ChargeEntry {
        charge,
        ..entries[0]
    });
    let mut lines = String::new();
    entries
        .iter()
        .for_each(|it| journal::encode(it, &mut lines));
    fs::write(&path, &lines).unwrap();
    let mut gateway = site.serve(&engine, &key);
    gateway.process.wait_for_log("charges of folded days");
    eventually("the file", || path.with_extension("folded").exists());
    assert_eq!(site.balance(), balance - Money(20));
    site.assert_sound();
}
