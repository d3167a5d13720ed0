//! During a live upgrade, two versions of keln write to one ledger.

use keln::canonical::Money;

use super::{Site, price, usd};
use crate::support::*;

on_both_stores!(
    the_inserts_of_version_1_fit_the_current_schema,
    a_running_gateway_and_a_copy_survive_added_columns,
);

/// If this fails, a migration has broken the rule in `src/store/schema/mod.rs`.
fn the_inserts_of_version_1_fit_the_current_schema(site: Site) {
    site.store();
    let mut statements = include_str!("version-1-inserts.sql").to_owned();
    for count in [16, 32] {
        let digits = "00".repeat(count);
        let literal = match site.postgres {
            Some(_) => format!("'\\x{digits}'"),
            None => format!("X'{digits}'"),
        };
        statements = statements.replace(&format!("BYTES({count})"), &literal);
    }
    site.sql(&statements).unwrap();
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
                  nodes leases models route_verdicts";
    for table in tables.split(' ') {
        site.sql(&format!("ALTER TABLE {table} ADD COLUMN later TEXT"))
            .unwrap();
    }
    let (_, other_key) = site.fund("other", usd("1"));
    site.store().model_added("another/model").unwrap();
    site.store().set_verdict("a", "{}").unwrap();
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
