//! Budgets, which are held like a balance and begin anew with each period.

use std::collections::BTreeMap;
use std::thread;
use std::time::Instant;

use futures_lite::future::block_on;
use jiff::Timestamp;
use keln::billing::{Hold, HoldStatus, Ledger};
use keln::canonical::{ErrorCode, Money};
use keln::store::{Charge, ChargeEntry, Day, Period};

use super::holds::until_decided;
use super::races::{OVERLAP, run};
use super::{Site, charge, price, usd, words};
use crate::support::*;

on_both_stores!(
    a_burst_on_every_gateway_overspends_by_one_request_at_most,
    a_burst_across_the_end_of_a_period_spends_each_period_once,
    a_limit_that_is_changed_holds_from_the_next_request,
    a_budget_shows_what_the_present_period_has_spent,
);

/// A Monday on which a month begins, so that every kind of period ends just before it.
const NEW_PERIOD: &str = "2027-02-01T00:00:00Z";

fn a_burst_on_every_gateway_overspends_by_one_request_at_most(site: Site) {
    let script = Script::answer(&words(40)).after(1, |script| script.sleep(OVERLAP));
    let engine = Engine::new(move |_| script.clone());
    let gateways = site.serve_several(&engine, "");
    let one = price(PROMPT_TOKENS, 40);
    let budget = Money(one.0 * 20);
    let limit = format!("--budget {budget} --period month");
    for (name, of_workspace, of_key) in [
        ("unmetered", &*format!("--unmetered {limit}"), "--name a"),
        ("prepaid", "--budget 1", &*limit),
    ] {
        site.keln(&format!("workspace create {name} {of_workspace}"))
            .ok();
        site.keln(&format!("workspace credit {name} 1")).ok();
        let (_, key) = site.issue(&format!("key create {name} {of_key}"));
        let clients = Vec::from_iter(gateways.iter().map(|it| it.client.with_key(&key)));
        for client in &clients {
            eventually("the key", || client.chat(&json!({})).status != 401);
        }

        let (uncut, billed) = run(&clients, &ask("Hi"), &words(40));
        assert!(uncut >= 15, "{name}: only {uncut} were complete");
        // The test may itself run across the end of a month.
        let mut months = BTreeMap::<_, Money>::new();
        for charge in site.home.charges(name) {
            let [time, cost] = ["time", "cost"].map(|it| charge[it].as_str().unwrap());
            *months.entry(time[..7].to_owned()).or_default() += usd(cost);
        }
        assert!(
            months.values().all(|&spent| spent <= budget + one),
            "{name}: {months:?}"
        );
        assert_eq!(months.into_values().sum::<Money>(), billed);
    }
    site.assert_sound();
}

fn admit(ledger: &Ledger, key: &str, charge: &Charge) -> Hold {
    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    wait_for("admission", || {
        caller.admit(Instant::now(), charge.request_id).ok()
    })
}

/// Holds the cost of a request that arrived at this time, and charges it.
fn spend(ledger: &Ledger, key: &str, unix_millis: u64, cost: i64) -> Result<(), ErrorCode> {
    let charge = charge(unix_millis, cost);
    let mut hold = admit(ledger, key, &charge);
    until_decided(|waker| hold.cover(Instant::now(), Money(cost), Money(cost), waker))?;
    block_on(hold.settle(Instant::now(), charge)).unwrap();
    Ok(())
}

/// A request's time is in its id, so two gateways' ledgers can be driven across any midnight.
fn a_burst_across_the_end_of_a_period_spends_each_period_once(site: Site) {
    let midnight = NEW_PERIOD.parse::<Timestamp>().unwrap().as_millisecond() as u64;
    for (period, is_of_key) in [("day", false), ("week", true), ("month", false)] {
        let limit = format!("--budget 0.000002 --period {period}");
        let (of_workspace, of_key) = match is_of_key {
            true => ("--budget 1", &*limit),
            false => (&*limit, "--name a"),
        };
        site.keln(&format!(
            "workspace create {period} --unmetered {of_workspace}"
        ))
        .ok();
        let (_, key) = site.issue(&format!("key create {period} {of_key}"));
        let nodes = [(); 2].map(|()| Ledger::start(&site.database).unwrap());

        let served = thread::scope(|scope| {
            let requests = (0..500).map(|number: u64| {
                let (node, key, side) = (&nodes[number as usize % 2], &key, number / 2 % 2);
                scope.spawn(move || (side, spend(node, key, midnight - 1 + side, 100)))
            });
            let mut served = [0; 2];
            for request in Vec::from_iter(requests) {
                match request.join().unwrap() {
                    (side, Ok(())) => served[side as usize] += 1,
                    (_, Err(code)) => assert_eq!(code, ErrorCode::InsufficientQuota),
                }
            }
            served
        });
        assert_eq!(served, [20, 20], "{period}");

        let mut late = admit(&nodes[0], &key, &charge(midnight - 1, 0));
        let mut refusal = None;
        let _ = until_decided(|waker| {
            refusal
                .insert(late.check_funds(Instant::now(), waker))
                .clone()
        });
        let Some(HoldStatus::Refused(error)) = refusal else {
            panic!("{refusal:?}");
        };
        assert!(error.message.contains(NEW_PERIOD), "{error}");
        nodes.iter().for_each(|node| node.shutdown().unwrap());
    }
    site.assert_sound();
}

/// Each limit is leased before it is lowered. A stream outlives the removal of its limits.
fn a_limit_that_is_changed_holds_from_the_next_request(site: Site) {
    let engine = Engine::telling("a b c");
    site.fund(WORKSPACE, usd("100"));
    let (id, key) = site.issue("key create acme");
    let gateway = site.serve(&engine, &key);
    let set_key = format!("key set {id}");
    for (command, option, named) in [
        (
            "workspace set acme",
            "--budget",
            "workspace's budget for the month",
        ),
        (&set_key, "--budget", "key's budget for the month"),
        (&set_key, "--spend-cap", "key's spend cap"),
    ] {
        site.change(&format!("{command} {option} 50"));
        gateway.chat(&ask("Hi")).ok();
        site.change(&format!("{command} {option} 0"));
        let refusal = gateway.chat(&ask("Hi"));
        refusal.assert_error(402, "insufficient_quota");
        assert!(refusal.text().contains(named), "{refusal:?}");
        site.change(&format!("{command} {option} none"));
        gateway.chat(&ask("Hi")).ok();
    }

    // These limits would cut the stream short.
    site.change(&format!("{set_key} --spend-cap 0.009 --budget 0.009"));
    let gate = Gate::default();
    let script = Script::answer(&words(5000)).after(1, |script| script.wait(&gate));
    engine.set_behaviour(move |_| script.clone());
    let mut running = gateway.stream(&ask("Hi"));
    running.take_content(1);
    site.change(&format!("{set_key} --spend-cap none --budget none"));
    gate.open();
    assert_eq!(running.finish().finish_reason(), "stop");
    site.assert_sound();
}

fn a_budget_shows_what_the_present_period_has_spent(site: Site) {
    let (workspace, _) = site.fund(WORKSPACE, usd("1"));
    site.keln("workspace set acme --budget 0.00001 --period week")
        .ok();
    let (key, _) = site.issue("key create acme --budget 0.000001 --period week");
    let (capped, _) = site.issue("key create acme --spend-cap 0.000002");
    // Charges of the next week count as present, so the test can run across this one's end.
    let week = Period::Week.around(Day::from(Timestamp::now()));
    let millis = |day: Day| day.start().unwrap().as_millisecond() as u64;
    let (past, present) = (millis(week.start) - 1, millis(week.end));
    let entries = [
        (key, past, 700),
        (key, present, 995),
        (capped, past, 2_000),
        (capped, present, 5),
    ];
    let entries = entries.map(|(key, time, cost)| ChargeEntry {
        workspace,
        key,
        charge: charge(time, cost),
    });
    site.store().import(&entries).unwrap();

    let shown = site.json("workspace show acme");
    let fields = ["budget", "budget_period", "budget_spent", "budget_used_up"];
    assert_eq!(
        json!(fields.map(|it| &shown[it])),
        json!(["0.00001", "week", "0.000001", false])
    );
    let reset: Timestamp = shown["budget_resets_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (reset.as_millisecond() as u64 - present) % (7 * 86_400_000),
        0
    );
    let keys = site.json("key list acme");
    assert_eq!(keys[1]["budget_spent"], "0.000000995");
    let statuses = json!([0, 1, 2].map(|index| &keys[index]["status"]));
    assert_eq!(statuses, json!(["active", "budget_spent", "cap_spent"]));
}
