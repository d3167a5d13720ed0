//! A ledger of keln 0.1.0 is migrated while that version goes on writing charges to it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::{Duration, Instant};

use keln::canonical::Money;
use ring::digest::{SHA256, digest};

use super::{Site, eventually_answers, price};
use crate::support::*;

on_both_stores!(no_charge_of_either_version_is_lost);

const KEY: &str = "sk-keln-of-the-earlier-version";

/// Makes the released schema, which never changes, with the rows of `version-1-inserts.sql`.
fn write_old_ledger(site: &Site) {
    let (schema, integer) = match site.postgres {
        Some(_) => (
            include_str!("../../../src/store/schema/1-postgres.sql"),
            "BIGINT",
        ),
        None => (
            include_str!("../../../src/store/schema/1-sqlite.sql"),
            "INTEGER",
        ),
    };
    if site.postgres.is_none() {
        site.sql("PRAGMA journal_mode = WAL").unwrap();
    }
    let hash = site.bytes(digest(&SHA256, KEY.as_bytes()).as_ref());
    site.sql(&format!(
        "{schema}
         CREATE TABLE migrations (version {integer} PRIMARY KEY);
         INSERT INTO migrations VALUES (1);
         INSERT INTO ledger VALUES ({secret}, 1);
         {inserts}
         INSERT INTO credits VALUES (2, 1, 0, 1000000000, NULL, NULL);
         UPDATE workspaces SET credited = credited + 1000000000, requests_per_minute = 9000, revision = 1;
         UPDATE keys SET hash = {hash}, spend_cap = 500000000, models = '[\"{MODEL}\"]', revision = 1;",
        secret = site.bytes(&[7; 32]),
        inserts = site.version_1_inserts(),
    ))
    .unwrap();
}

/// Writes a charge of 16 nano-dollars as keln 0.1.0 does, in its turn among the writers.
fn write_old_charge(site: &Site, number: u64) {
    let begin = match site.postgres {
        Some(_) => "BEGIN; SELECT pg_advisory_xact_lock(1801809006)",
        None => "BEGIN IMMEDIATE",
    };
    let request = site.bytes(&u128::from(number).to_be_bytes());
    site.sql(&format!(
        "{begin};
         INSERT INTO charges VALUES ((SELECT MAX(id) + 1 FROM charges), {request}, 0, 1, 1,
             'test/model', 10, 0, 3, 0, 0, 1000, 100, 2000, 0, 16, 0, 'completed', 40, 40, '[]');
         UPDATE workspaces SET charged = charged + 16 WHERE id = 1;
         UPDATE keys SET spent = spent + 16 WHERE id = 1;
         INSERT INTO daily_usage AS sum VALUES (1, 0, 1, 'test/model', 1, 10, 0, 3, 0, 0, 16)
             ON CONFLICT (workspace_id, day, key_id, model)
             DO UPDATE SET cost = sum.cost + excluded.cost;
         COMMIT"
    ))
    .unwrap();
}

fn no_charge_of_either_version_is_lost(site: Site) {
    write_old_ledger(&site);
    let engine = Engine::telling("a b c");
    let written = AtomicU64::new(0);
    let await_old_charge = || {
        let before = written.load(SeqCst);
        eventually("a charge of the earlier version", || {
            written.load(SeqCst) > before
        });
    };
    let gateway = thread::scope(|scope| {
        // The earlier version stops when this closure ends, also by a failure.
        let (_running, ended) = mpsc::channel::<()>();
        let (site, written) = (&site, &written);
        scope.spawn(move || {
            let mut pause = Duration::ZERO;
            while ended.recv_timeout(pause) == Err(Timeout) {
                let start = Instant::now();
                write_old_charge(site, written.load(SeqCst) + 1);
                written.fetch_add(1, SeqCst);
                // On any disk, this leaves the lock free half of the time.
                pause = start.elapsed();
            }
        });
        await_old_charge();
        let gateway = site.serve(&engine, KEY);
        for _ in 0..20 {
            gateway.chat(&ask("Hi")).ok();
        }
        await_old_charge();
        gateway
    });

    let old_charges = written.into_inner() as i64 + 1;
    eventually("every charge", || site.count("charges") == old_charges + 20);
    let spent = Money(16 * old_charges + 20 * price(PROMPT_TOKENS, 3).0);
    assert_eq!(site.balance(), Money(1_000_005_000) - spent);
    assert_eq!(site.store().secret().unwrap(), [7; 32]);
    let workspace = site.json("workspace show acme");
    let fields = [
        "id",
        "requests_per_minute",
        "suspended",
        "discount",
        "budget",
    ];
    assert_eq!(
        json!(fields.map(|it| &workspace[it])),
        json!([1, 9000, false, "0", null])
    );
    let key = site.json("key list")[0].take();
    let fields = ["id", "owner", "status", "spend_cap", "models", "spent"];
    assert_eq!(
        json!(fields.map(|it| &key[it])),
        json!([1, false, "active", "0.5", [MODEL], spent])
    );
    let refusal = gateway.post("/dashboard/api/keys", &json!({}));
    refusal.assert_error(403, "permission_denied");

    site.keln("key set 1 --budget 0").ok();
    eventually_answers(&gateway, 402);
    site.assert_sound();
    // Version 0.1.0 would refuse its reloads on a ledger of another version.
    assert_eq!(site.count("migrations"), 1);
}
