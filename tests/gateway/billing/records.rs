//! What the database keeps, finds and refuses.

use jiff::Timestamp;
use keln::canonical::{Money, RequestId};
use keln::store::{ChargeEntry, ChargeFilter, ChargeOutcome, Database, NewKey, Store, StoreError};

use super::{Site, charge};
use crate::support::*;

on_both_stores!(
    every_filter_pages_through_exactly_its_charges,
    entries_never_change_and_the_audit_finds_totals_that_did,
    what_gateways_share_outlasts_a_connection,
    a_ledger_from_a_newer_keln_is_refused,
);

const DAY: u64 = 86_400_000;

fn every_filter_pages_through_exactly_its_charges(site: Site) {
    let mut store = site.store();
    for name in ["one", "two"] {
        site.fund(name, Money(1));
    }
    let one = site.payers()[0].0;
    store.create_key(&NewKey::for_workspace(one)).unwrap();
    let payers = site.payers();
    let mut random = fastrand::Rng::with_seed(6);
    let mut entries: Vec<_> = (0..300)
        .map(|_| {
            // Few distinct times, so that pages end within a millisecond.
            let mut charge = charge(random.u64(0..20) * DAY / 4, 5);
            charge.model = ["a/a", "b/b"][random.usize(..2)].into();
            charge.outcome = ChargeOutcome::ALL[random.usize(..3)];
            let (workspace, key) = payers[random.usize(..3)];
            ChargeEntry {
                workspace,
                key,
                charge,
            }
        })
        .collect();
    store.import(&entries).unwrap();
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.charge.request_id));

    let time = |millis: u64| Timestamp::from_millisecond(millis as i64).unwrap();
    for _ in 0..60 {
        let filter = ChargeFilter {
            key: random.bool().then(|| payers[random.usize(..3)].1),
            model: random.bool().then(|| "B/b".into()),
            outcome: random.bool().then(|| ChargeOutcome::ALL[random.usize(..3)]),
            since: random.bool().then(|| time(DAY / 2)),
            until: random.bool().then(|| time(4 * DAY)),
            ..ChargeFilter::for_workspace(one)
        };
        let matches = |entry: &&ChargeEntry| {
            let at = time(entry.charge.request_id.unix_millis());
            entry.workspace == one
                && filter.key.is_none_or(|key| key == entry.key)
                && (filter.model.is_none() || &*entry.charge.model == "b/b")
                && filter.outcome.is_none_or(|it| it == entry.charge.outcome)
                && filter.since.is_none_or(|since| since <= at)
                && filter.until.is_none_or(|until| at < until)
        };
        let expected = entries.iter().filter(matches);
        let expected: Vec<_> = expected.map(|entry| entry.charge.request_id).collect();
        assert_eq!(all_pages(&mut store, &filter), expected, "{filter:?}");
    }
    site.assert_sound();
}

fn all_pages(store: &mut Store, filter: &ChargeFilter) -> Vec<RequestId> {
    let (mut found, mut next) = (Vec::new(), None);
    loop {
        let page = store.charges(filter, next, 7).unwrap();
        found.extend(page.charges.iter().map(|charge| charge.request_id));
        match page.next {
            Some(cursor) => next = Some(cursor.to_string().parse().unwrap()),
            None => return found,
        }
    }
}

fn entries_never_change_and_the_audit_finds_totals_that_did(site: Site) {
    site.fund(WORKSPACE, Money(100));
    let (workspace, key) = site.payers()[0];
    let entry = ChargeEntry {
        workspace,
        key,
        charge: charge(DAY, 7),
    };
    site.store().import(std::slice::from_ref(&entry)).unwrap();
    for change in [
        "UPDATE charges SET cost = 0",
        "DELETE FROM charges",
        "UPDATE credits SET amount = 0",
        "DELETE FROM credits",
    ] {
        let refusal = site.sql(change).unwrap_err();
        assert!(refusal.contains("append-only"), "{refusal}");
    }
    assert!(site.keln("ledger audit").ok().contains("sound"));

    site.store().import(&[entry]).unwrap();
    let tampering = "UPDATE workspaces SET credited = 101, charged = 1; UPDATE keys SET spent = 2;
                     UPDATE daily_usage SET cost = 3;
                     INSERT INTO credits SELECT 2, workspace_id, 0, 0, NULL, hash FROM keys;
                     INSERT INTO credits SELECT 3, id, 0, 4, NULL, secret FROM ledger, workspaces";
    site.sql(tampering).unwrap();
    let audit = site.keln("ledger audit --format csv");
    assert_eq!(audit.code, Some(1));
    assert_eq!(
        audit.stdout,
        format!(
            "subject,stored,proven\n\
         credits of workspace acme,0.000000101,0.000000104\n\
         charges of workspace acme,0.000000001,0.000000014\n\
         spending of key {key},0.000000002,0.000000014\n\
         \"daily usage of key {key}, test/model, day 1\",0.000000003,0.000000014\n\
         a request charged more than once in workspace {workspace},0.000000014,0.000000007\n\
         refund 3,0.000000004,0\n"
        )
    );
}

fn what_gateways_share_outlasts_a_connection(site: Site) {
    // All at once, as when several nodes first start.
    let secrets = std::thread::scope(|scope| {
        let openers = [(); 4].map(|()| scope.spawn(|| site.store().secret().unwrap()));
        openers.map(|opener| opener.join().unwrap())
    });
    assert_eq!(secrets, [secrets[0]; 4]);
    assert_ne!(secrets[0], [0; 32]);

    let added = site.store().model_added("new").unwrap();
    assert!(added.abs_diff(Timestamp::now().as_second() as u64) < PATIENCE.as_secs());
    site.sql("UPDATE models SET added_at = 5000").unwrap();
    assert_eq!(site.store().model_added("new").unwrap(), 5);

    site.store().set_verdict("a", "1").unwrap();
    site.store().set_verdict("a", "2").unwrap();
    assert_eq!(site.store().verdicts().unwrap(), [("a".into(), "2".into())]);
}

fn a_ledger_from_a_newer_keln_is_refused(site: Site) {
    site.store();
    site.sql("INSERT INTO migrations VALUES (1000)").unwrap();
    let listing = site.keln("workspace list");
    assert!(listing.failure().contains("upgrade keln"), "{listing:?}");
}

#[test]
fn postgres_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let postgres = Postgres::start();
    let _store = Store::open(&Database::Postgres(postgres.url())).unwrap();
    let query = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                 WHERE application_name = 'keln'";
    let row = postgres.connect().query_one(query, &[]).unwrap();
    assert!(row.get::<_, bool>(0));

    let home = Home::empty();
    let stranger = home.write("ca.pem", Certificate::for_loopback().authority);
    let stranger = format!("sslrootcert={}", stranger.display());
    for options in ["sslmode=require", &stranger] {
        let url = format!("{}?{options}", Postgres::url_at(postgres.port));
        let Err(StoreError::Database(message)) = Store::open(&Database::Postgres(url)) else {
            panic!("it opened with {options}");
        };
        assert!(message.contains("certificate"), "{message}");
        assert!(!message.contains("only-for-tests"), "{message}");
    }
}
