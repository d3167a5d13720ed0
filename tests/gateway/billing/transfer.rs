//! Backups, the move to PostgreSQL, and ledgers of earlier versions.

use keln::store::{ChargeEntry, Database, Store};

use super::{Site, charge, price, usd};
use crate::support::*;

/// The key of the workspace in `version-1.sql`.
const VERSION_1_KEY: &str = "sk-keln-63f7a6e4c9a028d5190798c1cc2d83deaed6df5c0bd6cb57";

#[test]
fn a_live_ledger_is_backed_up_but_never_over_a_file() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a b c"));
    let (id, key) = site.fund(WORKSPACE, usd("1"));
    let gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();
    site.keln("ledger backup saved.db").ok();
    gateway.chat(&ask("Hi")).ok();
    let again = site.keln("ledger backup saved.db");
    assert!(again.failure().contains("exists"));

    let saved = Database::Sqlite(site.home.path().join("saved.db"));
    let mut saved = Store::open(&saved).unwrap();
    assert_eq!(
        saved.workspace(id).unwrap().charged,
        price(PROMPT_TOKENS, 3)
    );
    assert_eq!(saved.audit().unwrap().discrepancies, []);
}

#[test]
fn a_ledger_moves_to_postgres_whole() {
    let (old, new, engine) = (Site::sqlite(), Site::postgres(), Engine::telling("a b c"));
    let (workspace, key) = old.fund(WORKSPACE, usd("1"));
    old.keln("workspace set acme --budget 5 --low-balance 1")
        .ok();
    let (key_id, _) = old.issue("key create acme --budget 2 --period month");
    old.issue(&format!("key rotate {key_id}"));
    let entry = |hour: u64| ChargeEntry {
        workspace,
        key: key_id,
        charge: charge(hour * 3_600_000, 5),
    };
    let entries: Vec<_> = (0..10_050).map(entry).collect();
    old.store().import(&entries).unwrap();
    old.store().set_verdict("a", "{}").unwrap();
    let copy = format!("ledger copy {}", new.postgres.as_ref().unwrap().url());

    let mut gateway = old.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();
    assert!(old.keln(&copy).failure().contains("stop it first"));
    gateway.process.signal(Signal::TERM);
    gateway.process.wait();
    assert_eq!(old.json(&copy)["charges"], 10_051);
    assert!(old.keln(&copy).failure().contains("empty database"));

    for line in [
        "workspace list",
        "key list",
        "history",
        "usage acme --limit 20",
    ] {
        assert_eq!(new.json(line), old.json(line), "{line}");
    }
    let shared = |site: &Site| {
        let mut store = site.store();
        let added = store.model_added(MODEL).unwrap();
        (store.secret().unwrap(), added, store.verdicts().unwrap())
    };
    assert_eq!(shared(&new), shared(&old));
    new.serve(&engine, &key).chat(&ask("Hi")).ok();
    assert_eq!(new.balance(), old.balance() - price(PROMPT_TOKENS, 3));
    new.assert_sound();
    assert!(new.keln("ledger backup x").failure().contains("pg_dump"));
}

#[test]
fn a_ledger_on_postgres_is_copied_to_a_slow_target() {
    let (old, new) = (Site::postgres(), Site::postgres());
    old.fund(WORKSPACE, usd("1"));
    new.store();
    // Longer than a writer may stay idle.
    let slow = "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
                    AS $$ BEGIN PERFORM pg_sleep(5.5); RETURN NULL; END $$;
                CREATE TRIGGER slow AFTER INSERT ON credits EXECUTE FUNCTION pause()";
    new.sql(slow).unwrap();
    old.store().copy_to(&mut new.store()).unwrap();
    assert_eq!(new.balance(), usd("1"));
}

/// The file is never to be changed: a later version adds one of its own.
#[test]
fn a_version_1_ledger_still_serves() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a b c"));
    site.sql(include_str!("version-1.sql")).unwrap();
    assert_eq!(site.home.balance(WORKSPACE), "4.999984");
    assert_eq!(site.home.charges(WORKSPACE)[0]["cost"], "0.000016");
    site.serve(&engine, VERSION_1_KEY).chat(&ask("Hi")).ok();
    assert_eq!(site.home.balance(WORKSPACE), "4.999968");
    site.assert_sound();
}
