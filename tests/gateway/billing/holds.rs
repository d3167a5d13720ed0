//! Holds and leases, driven through the library as a shard drives them.

use std::sync::Barrier;
use std::task::{Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_fn};
use keln::billing::{Hold, HoldStatus, Ledger};
use keln::canonical::{ErrorCode, Money, RequestId};
use keln::store::{NewKey, SettingsChange, WorkspaceSettings};

use super::{Site, charge};
use crate::support::*;

on_both_stores!(
    parallel_holds_never_share_money,
    an_idle_node_gives_up_its_lease,
    an_active_workspace_needs_no_query,
    streams_that_wait_for_each_other_are_ended,
    a_spend_cap_holds_across_nodes,
    no_ending_leaks_a_hold,
    an_expired_node_takes_anew_only_the_leases_in_use,
    spent_funds_fail_the_check_until_money_is_added,
    money_that_is_held_elsewhere_passes_the_check,
);

fn admit(ledger: &Ledger, key: &str) -> Hold {
    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    wait_for("admission", || {
        caller.admit(Instant::now(), RequestId(1)).ok()
    })
}

fn try_cover(hold: &mut Hold, need: i64, want: i64) -> HoldStatus {
    hold.cover(Instant::now(), Money(need), Money(want), Waker::noop())
}

fn cover(hold: &mut Hold, need: i64, want: i64) -> Result<i64, ErrorCode> {
    until_decided(|waker| hold.cover(Instant::now(), Money(need), Money(want), waker))
}

fn reserve(hold: &mut Hold, need: i64, want: i64) -> Result<i64, ErrorCode> {
    until_decided(|waker| hold.reserve(Instant::now(), Money(need), Money(want), waker))
}

fn check_funds(ledger: &Ledger, key: &str) -> Result<(), ErrorCode> {
    let mut hold = admit(ledger, key);
    until_decided(|waker| hold.check_funds(Instant::now(), waker)).map(drop)
}

/// Asks again only when the waker fires.
pub(super) fn until_decided(mut ask: impl FnMut(&Waker) -> HoldStatus) -> Result<i64, ErrorCode> {
    block_on(poll_fn(|context| match ask(context.waker()) {
        HoldStatus::Held(held) => Poll::Ready(Ok(held.0)),
        HoldStatus::Refused(error) => Poll::Ready(Err(error.code)),
        HoldStatus::Pending => Poll::Pending,
    }))
}

fn settle(hold: Hold, cost: i64) {
    block_on(hold.settle(Instant::now(), charge(1, cost))).unwrap();
}

fn two_nodes(site: &Site) -> [Ledger; 2] {
    [(); 2].map(|()| Ledger::start(&site.database).unwrap())
}

fn parallel_holds_never_share_money(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(10));
    let ledger = Ledger::start(&site.database).unwrap();
    let mut holds = [(); 5].map(|()| admit(&ledger, &key));
    assert_eq!(cover(&mut holds[0], 6, 6), Ok(6));
    for hold in &mut holds[1..] {
        assert_eq!(try_cover(hold, 6, 6), HoldStatus::Pending);
    }
    assert_eq!(site.balance(), Money(10));

    let [first, mut second, rest @ ..] = holds;
    settle(first, 3);
    assert_eq!(cover(&mut second, 6, 6), Ok(6));
    settle(second, 6);
    for mut hold in rest {
        assert_eq!(cover(&mut hold, 6, 6), Err(ErrorCode::InsufficientQuota));
    }
    assert_eq!(site.balance(), Money(1));
}

fn an_idle_node_gives_up_its_lease(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(1_000));
    let [idle, busy] = two_nodes(&site);
    let mut hold = admit(&idle, &key);
    assert_eq!(cover(&mut hold, 900, 900), Ok(900));
    settle(hold, 100);
    assert_eq!(cover(&mut admit(&busy, &key), 1, 5_000), Ok(900));
}

fn an_active_workspace_needs_no_query(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(1_000_000));
    let ledger = Ledger::start(&site.database).unwrap();
    assert_eq!(cover(&mut admit(&ledger, &key), 1, 100), Ok(100));
    // Far more than the first lease, which is refilled ahead of need.
    for _ in 0..60 {
        let mut hold = admit(&ledger, &key);
        assert_eq!(
            try_cover(&mut hold, 1, 10_000),
            HoldStatus::Held(Money(10_000))
        );
        settle(hold, 10_000);
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(site.balance(), Money(400_000));
}

fn streams_that_wait_for_each_other_are_ended(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let nodes = two_nodes(&site);
    let all_hold = Barrier::new(4);
    thread::scope(|scope| {
        for node in nodes.iter().cycle().take(4) {
            scope.spawn(|| {
                let mut hold = admit(node, &key);
                assert_eq!(cover(&mut hold, 25, 25), Ok(25));
                all_hold.wait();
                let refusal = wait_for("an answer", || match try_cover(&mut hold, 26, 50) {
                    HoldStatus::Pending => None,
                    HoldStatus::Refused(error) => Some(error),
                    held => panic!("{held:?}"),
                });
                // Had they only run out of patience, it would say that the money is held.
                assert!(refusal.message.contains("does not cover"), "{refusal}");
                settle(hold, 25);
            });
        }
    });
    assert_eq!(site.balance(), Money::ZERO);
}

fn a_spend_cap_holds_across_nodes(site: Site) {
    let (workspace, uncapped) = site.fund(WORKSPACE, Money(1_000_000));
    let mut new = NewKey::for_workspace(workspace);
    new.settings.spend_cap = Some(Some(Money(1_000)));
    let (_, capped) = site.store().create_key(&new).unwrap();
    let nodes = two_nodes(&site);
    thread::scope(|scope| {
        for node in nodes.iter().cycle().take(40) {
            scope.spawn(|| {
                let mut hold = admit(node, &capped);
                if cover(&mut hold, 100, 100).is_ok() {
                    settle(hold, 100);
                }
            });
        }
    });
    assert_eq!(site.balance(), Money(999_000));
    assert_eq!(cover(&mut admit(&nodes[0], &uncapped), 100, 100), Ok(100));
}

/// Requests grow, settle and vanish at random on two nodes. Then every unit left can be held.
fn no_ending_leaks_a_hold(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(3_000));
    let nodes = two_nodes(&site);
    let play = |node, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..12 {
            let mut hold = admit(node, &key);
            let mut held = 0;
            for _ in 0..random.u8(0..4) {
                held = cover(&mut hold, held + 1, held + random.i64(1..600)).unwrap_or(held);
            }
            match random.u8(0..3) {
                0 => drop(try_cover(&mut hold, held + 1, held + 500)),
                1 => drop(hold.settle(Instant::now(), charge(1, held.min(20)))),
                _ => settle(hold, held.min(20)),
            }
        }
    };
    thread::scope(|scope| {
        for (node, seed) in nodes.iter().cycle().zip(0..8) {
            scope.spawn(move || play(node, seed));
        }
    });
    nodes[1].shutdown().unwrap();
    eventually("every charge", || nodes[0].stats().pending == 0);
    let left = site.balance().0;
    assert!((1_000..3_000).contains(&left), "{left}");
    assert_eq!(cover(&mut admit(&nodes[0], &key), left, 9_000), Ok(left));
    site.assert_sound();
}

fn an_expired_node_takes_anew_only_the_leases_in_use(site: Site) {
    let [(_, busy), (_, resting)] = ["busy", "resting"].map(|it| site.fund(it, Money(1_000)));
    let node = Ledger::start(&site.database).unwrap();
    let mut running = admit(&node, &busy);
    assert_eq!(cover(&mut running, 600, 600), Ok(600));
    assert_eq!(cover(&mut admit(&node, &resting), 600, 600), Ok(600));

    let expire = match site.postgres {
        // In turn with writers, or a renewal that is under way would undo it.
        Some(_) => {
            "SELECT pg_advisory_xact_lock(x'6b656c6e'::int); UPDATE nodes SET expires_at = 0"
        }
        None => "UPDATE nodes SET expires_at = 0",
    };
    site.sql(expire).unwrap();
    eventually("the resting lease to go", || site.count("leases") == 1);

    let other = Ledger::start(&site.database).unwrap();
    let mut all = admit(&other, &resting);
    assert_eq!(cover(&mut all, 1_000, 1_000), Ok(1_000));
    settle(all, 1_000);
    let refusal = Err(ErrorCode::InsufficientQuota);
    assert_eq!(cover(&mut admit(&node, &resting), 1, 1), refusal);

    let mut rival = admit(&other, &busy);
    assert_eq!(try_cover(&mut rival, 401, 401), HoldStatus::Pending);
    settle(running, 600);
    assert_eq!(cover(&mut rival, 401, 401), refusal);
}

fn spent_funds_fail_the_check_until_money_is_added(site: Site) {
    const SPENT: Result<(), ErrorCode> = Err(ErrorCode::InsufficientQuota);
    let mut store = site.store();
    let workspace = store.create_workspace(WORKSPACE, &WorkspaceSettings::default());
    let workspace = workspace.unwrap().id;
    let mut create_key = |spend_cap| {
        let mut new = NewKey::for_workspace(workspace);
        new.settings.spend_cap = Some(spend_cap);
        store.create_key(&new).unwrap().1
    };
    let (key, capped) = (create_key(None), create_key(Some(Money(10))));
    let nodes = two_nodes(&site);
    let check = |key: &str| nodes.each_ref().map(|node| check_funds(node, key));
    let spend = |key: &str, cost| {
        let (mut hold, charge) = (admit(&nodes[0], key), charge(1, cost));
        let request = charge.request_id;
        assert_eq!(cover(&mut hold, cost, cost), Ok(cost));
        block_on(hold.settle(Instant::now(), charge)).unwrap();
        request
    };
    assert_eq!(check(&key), [SPENT; 2]);

    store.credit(workspace, Money(100), None).unwrap();
    assert_eq!(check(&capped), [Ok(()); 2]);
    spend(&capped, 10);
    assert_eq!(check(&capped), [SPENT; 2]);
    assert_eq!(check(&key), [Ok(()); 2]);
    let request = spend(&key, 90);
    assert_eq!(check(&key), [SPENT; 2]);

    store.refund(workspace, request).unwrap();
    assert_eq!(check(&key), [Ok(()); 2]);
    spend(&key, 90);
    assert_eq!(check(&key), [SPENT; 2]);
    let unmetered = SettingsChange {
        metered: Some(false),
        ..SettingsChange::default()
    };
    store.update_workspace(workspace, unmetered).unwrap();
    assert_eq!(check(&key), [Ok(()); 2]);
    assert_eq!(check(&capped), [SPENT; 2]);
}

fn money_that_is_held_elsewhere_passes_the_check(site: Site) {
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let nodes = two_nodes(&site);
    let mut all = admit(&nodes[0], &key);
    assert_eq!(cover(&mut all, 100, 100), Ok(100));
    for node in &nodes {
        assert_eq!(check_funds(node, &key), Ok(()));
    }
}

#[test]
fn a_passed_check_leases_money_for_the_requests_that_follow() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, Money(1_000));
    let ledger = Ledger::start(&site.database).unwrap();
    assert_eq!(check_funds(&ledger, &key), Ok(()));

    let _lock = site.lock();
    let mut hold = admit(&ledger, &key);
    let checked = hold.check_funds(Instant::now(), Waker::noop());
    assert_eq!(checked, HoldStatus::Held(Money::ZERO));
    assert_eq!(try_cover(&mut hold, 1, 100), HoldStatus::Held(Money(100)));
}

#[test]
fn a_request_that_has_only_reserved_is_still_a_newcomer() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let ledger = Ledger::start(&site.database).unwrap();
    let [mut running, mut newcomer] = [(); 2].map(|()| admit(&ledger, &key));
    assert_eq!(cover(&mut running, 60, 60), Ok(60));
    assert_eq!(reserve(&mut newcomer, 10, 30), Ok(30));
    // A running stream would go on with the 30 that it holds. A newcomer waits for all it wants.
    assert_eq!(try_cover(&mut newcomer, 20, 50), HoldStatus::Pending);
    settle(running, 40);
    assert_eq!(cover(&mut newcomer, 20, 50), Ok(50));
}

#[test]
fn a_newcomer_does_not_wait_for_the_money_that_it_has_reserved_itself() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let ledger = Ledger::start(&site.database).unwrap();
    let mut hold = admit(&ledger, &key);
    assert_eq!(reserve(&mut hold, 10, 500), Ok(100));
    assert_eq!(cover(&mut hold, 20, 510), Ok(100));
    drop(hold);

    let mut hold = admit(&ledger, &key);
    assert_eq!(reserve(&mut hold, 10, 500), Ok(100));
    let refusal = wait_for("an answer", || match try_cover(&mut hold, 101, 600) {
        HoldStatus::Refused(error) => Some(error),
        _ => None,
    });
    // Had it waited in vain, the message would say that running requests hold the money.
    assert!(refusal.message.contains("does not cover"), "{refusal}");
}

#[test]
fn money_spent_while_unmetered_is_no_longer_leased() {
    let site = Site::sqlite();
    let (workspace, key) = site.fund(WORKSPACE, Money(1_000));
    let ledger = Ledger::start(&site.database).unwrap();
    let set_metered = |metered| {
        let change = SettingsChange {
            metered: Some(metered),
            ..SettingsChange::default()
        };
        site.store().update_workspace(workspace, change).unwrap();
    };
    assert_eq!(cover(&mut admit(&ledger, &key), 1, 100), Ok(100));
    set_metered(false);
    eventually("no bound", || {
        cover(&mut admit(&ledger, &key), 1, 100) == Ok(i64::MAX)
    });
    settle(admit(&ledger, &key), 1_000);
    set_metered(true);
    eventually("a refusal", || {
        cover(&mut admit(&ledger, &key), 1, 100) == Err(ErrorCode::InsufficientQuota)
    });
}

#[test]
fn a_node_stops_spending_before_its_lease_expires() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, Money(1_000));
    let ledger = Ledger::start(&site.database).unwrap();
    let mut hold = admit(&ledger, &key);
    assert_eq!(cover(&mut hold, 1, 100), Ok(100));

    let _lock = site.lock();
    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    let later = Instant::now() + Duration::from_secs(300);
    let covered = caller.admit(later, RequestId(1)).unwrap().cover(
        later,
        Money(1),
        Money(100),
        Waker::noop(),
    );
    assert_eq!(covered, HoldStatus::Held(Money(100)));

    let expiry = Instant::now() + Duration::from_secs(361);
    let refusal = caller.admit(expiry, RequestId(1)).err().unwrap();
    assert_eq!(refusal.code, ErrorCode::LedgerUnavailable);
    let mut cover_at = |now| hold.cover(now, Money(2), Money(100), Waker::noop());
    assert_eq!(cover_at(expiry), HoldStatus::Pending);
    let much_later = expiry + Duration::from_secs(30);
    assert_eq!(cover_at(much_later), HoldStatus::Refused(refusal));
}
