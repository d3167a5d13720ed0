//! During a live upgrade, two versions of keln write to one ledger.

use keln::canonical::Money;
use keln::store::RouteEvidence::{Answers, Probes};

use super::{Site, price, usd};
use crate::support::*;

on_both_stores!(
    the_inserts_of_version_1_fit_the_current_schema,
    a_running_gateway_and_a_copy_survive_added_columns,
    an_older_ledger_gains_the_table_of_evidence_and_keeps_its_version,
);

/// If this fails, a migration has broken the rule in `src/store/schema/mod.rs`.
fn the_inserts_of_version_1_fit_the_current_schema(site: Site) {
    site.store();
    site.sql(&site.version_1_inserts()).unwrap();
    assert_eq!(site.balance(), Money(5_000 - 16));
    assert_eq!(site.home.charges(WORKSPACE)[0]["cost"], "0.000000016");
    site.assert_sound();
}

fn a_running_gateway_and_a_copy_survive_added_columns(site: Site) {
    let engine = Engine::telling("a b c");
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let mut gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();

    let tables = "migrations ledger workspaces keys credits charges daily_usage daily_routes \
                  nodes leases models route_verdicts route_evidence";
    for table in tables.split(' ') {
        site.sql(&format!("ALTER TABLE {table} ADD COLUMN later TEXT"))
            .unwrap();
    }
    let (_, other_key) = site.fund("other", usd("1"));
    site.store().model_added("another/model").unwrap();
    site.store().set_verdict("a", "{}").unwrap();
    site.store().set_evidence("a", Probes, "{}").unwrap();
    gateway.client.with_key(&other_key).chat(&ask("Hi")).ok();
    gateway.chat(&ask("Hi")).ok();
    gateway.process.signal(Signal::TERM);
    gateway.process.wait();

    let copy = Site::sqlite();
    let audit = site.store().copy_to(&mut copy.store()).unwrap();
    assert_eq!((audit.charges, audit.discrepancies), (3, vec![]));
    let charged = price(PROMPT_TOKENS, 3);
    assert_eq!(copy.balance(), usd("1") - charged - charged);
}

/// Version 0.1.0 would refuse its reloads and its dashboards on a ledger of another version.
fn an_older_ledger_gains_the_table_of_evidence_and_keeps_its_version(site: Site) {
    site.store();
    site.sql("DROP TABLE route_evidence").unwrap();
    let mut store = site.store();
    site.sql("INSERT INTO migrations VALUES (2)")
        .expect("the version is still 1");
    site.sql("DELETE FROM migrations WHERE version = 2")
        .unwrap();

    store.set_evidence("gone", Probes, "old").unwrap();
    site.sql("UPDATE route_evidence SET updated_at = 0")
        .unwrap();
    store.set_evidence("a", Probes, "found").unwrap();
    assert_eq!(store.evidence("a", Answers).unwrap(), None);
    store.set_evidence("a", Answers, "said").unwrap();
    assert_eq!(store.evidence("a", Probes).unwrap().unwrap(), "found");
    assert_eq!(store.evidence("a", Answers).unwrap().unwrap(), "said");
    assert_eq!(store.evidence("gone", Probes).unwrap(), None);
}
