//! Gateways and databases that die, lock or lose an answer: every charge is written exactly once.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use keln::billing::Ledger;
use keln::canonical::{Money, RequestId};
use keln::store::Database;

use super::{Site, charge, price, usd};
use crate::support::*;

on_both_stores!(
    a_killed_gateway_has_charged_every_complete_reply,
    a_locked_ledger_fails_no_reply_and_then_catches_up,
    a_dead_nodes_lease_returns,
    a_paused_gateway_serves_what_waited,
);

const CLIENTS: usize = 8;
/// Far more than any load here can spend.
const BALANCE: Money = Money(1_000_000_000_000);

/// The ids of the replies that clients saw complete.
#[derive(Default)]
struct Load {
    completed: Mutex<Vec<String>>,
    failures: AtomicUsize,
}

impl Load {
    /// Keeps the clients busy while `events` runs.
    fn during(&self, clients: &[Client], events: impl FnOnce()) {
        let (is_over, deadline) = (AtomicBool::new(false), Instant::now() + PATIENCE);
        thread::scope(|scope| {
            for client in clients.iter().cycle().take(CLIENTS) {
                scope.spawn(|| {
                    while !is_over.load(SeqCst) && Instant::now() < deadline {
                        thread::sleep(Duration::from_millis(20));
                        match Self::complete_one(client) {
                            Some(id) => self.completed.lock().unwrap().push(id),
                            None => drop(self.failures.fetch_add(1, SeqCst)),
                        }
                    }
                });
            }
            events();
            is_over.store(true, SeqCst);
        });
    }

    fn complete_one(client: &Client) -> Option<String> {
        let body = ask_streamed("Hi").to_string();
        let request = client.encode("POST", "/v1/chat/completions", body.as_bytes());
        let mut connection = client.try_connect().ok()?;
        connection.try_send(request).ok()?;
        let reply = connection.try_reply().ok()?;
        let is_complete = reply.status == 200 && reply.streamed().finish_reason() == "stop";
        is_complete.then(|| reply.header("x-request-id").unwrap().to_owned())
    }

    fn wait_for_more(&self) {
        let count = || self.completed.lock().unwrap().len();
        let goal = count() + 100;
        eventually("more replies", || count() >= goal);
    }

    fn assert_charged_once(&self, site: &Site) {
        let charges = site.home.charges(WORKSPACE);
        let ids = charges.iter().map(|charge| charge["request_id"].as_str());
        let ids: HashSet<_> = ids.flatten().collect();
        assert_eq!(ids.len(), charges.len());
        for id in self.completed.lock().unwrap().iter() {
            assert!(ids.contains(id.as_str()), "{id} was not charged");
        }
        let costs = charges.iter().map(|it| usd(it["cost"].as_str().unwrap()));
        assert_eq!(site.balance(), BALANCE - costs.sum());
        site.assert_sound();
    }
}

fn readiness(gateway: &Gateway) -> Value {
    gateway.admin.get("/readyz").ok()["status"].clone()
}

fn a_killed_gateway_has_charged_every_complete_reply(site: Site) {
    let (engine, load) = (Engine::telling("a b c"), Load::default());
    let (_, key) = site.fund(WORKSPACE, BALANCE);
    for _ in 0..3 {
        let mut gateway = site.serve(&engine, &key);
        load.during(&[gateway.client.with_key(&key)], || {
            load.wait_for_more();
            gateway.process.kill();
        });
    }
    // On a slow machine the last one's charges may be in its journal, which the next start replays.
    let _successor = site.serve(&engine, &key);
    eventually("the replay", || super::journals::journals(&site).len() <= 1);
    load.assert_charged_once(&site);
}

#[test]
fn two_nodes_outlast_a_crash_of_postgres() {
    let (mut site, engine, load) = (Site::postgres(), Engine::telling("a b c"), Load::default());
    let (_, key) = site.fund(WORKSPACE, BALANCE);
    let mut gateways = [(); 2].map(|()| site.serve(&engine, &key));
    let clients = gateways.each_ref().map(|it| it.client.with_key(&key));
    let postgres = site.postgres.as_mut().unwrap();
    let all_are = |status: &str| {
        for gateway in &gateways {
            eventually(status, || readiness(gateway) == status);
        }
    };
    for client in &clients {
        client.chat(&ask("Hi")).ok();
    }
    load.during(&clients, || {
        load.wait_for_more();
        postgres.crash();
        load.wait_for_more();
        all_are("journaling");
        load.wait_for_more();
        postgres.resume();
        all_are("ready");
        load.wait_for_more();
    });
    assert_eq!(load.failures.load(SeqCst), 0);
    for gateway in &mut gateways {
        gateway.process.signal(Signal::TERM);
        assert!(gateway.process.wait().success());
    }
    load.assert_charged_once(&site);
}

#[test]
fn health_and_metrics_are_answered_while_postgres_is_frozen() {
    let (site, engine) = (Site::postgres(), Engine::telling("a b c"));
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let admin_key = site.keln("key create --admin");
    let gateway = site.serve(&engine, &key);
    let admin = gateway.admin.with_key(admin_key.ok().trim());

    let frozen = site.postgres.as_ref().unwrap().freeze();
    // So many that those who queued behind them would run out of patience.
    let calls = [(); 100].map(|()| {
        let mut connection = admin.connect();
        connection.send(admin.encode("GET", "/admin/api/workspaces", b""));
        connection
    });
    eventually("the outage", || readiness(&gateway) == "journaling");
    for path in ["/healthz", "/metrics", "/routes"] {
        assert_eq!(admin.get(path).status, 200, "{path}");
    }
    // This workspace has no lease.
    let refusal = gateway.chat(&ask("Hi"));
    refusal.assert_error(503, "ledger_unavailable");

    drop((calls, frozen));
    eventually("service", || gateway.chat(&ask("Hi")).status == 200);
    assert_eq!(admin.get("/admin/api/workspaces").status, 200);
    site.assert_sound();
}

#[test]
fn nothing_waits_for_ever_on_a_frozen_postgres() {
    let (site, engine, load) = (Site::postgres(), Engine::telling("a b c"), Load::default());
    let (_, key) = site.fund(WORKSPACE, BALANCE);
    let mut gateway = site.serve(&engine, &key);
    let client = gateway.client.with_key(&key);
    let view = || client.get("/dashboard/api/workspace");
    view().ok();

    load.during(&[client.with_key(&key)], || {
        load.wait_for_more();
        let frozen = site.postgres.as_ref().unwrap().freeze();
        thread::scope(|scope| {
            for command in ["serve", "workspace list"] {
                let mut process =
                    Process::spawn(&mut site.home.command(&Vec::from_iter(command.split(' '))));
                scope.spawn(move || {
                    process.wait_for_log("PostgreSQL did not answer");
                    assert!(!process.wait().success());
                });
            }
            view().assert_error(503, "ledger_unavailable");
        });
        gateway.process.wait_for_log("the ledger is unavailable");
        load.wait_for_more();
        drop(frozen);
        load.wait_for_more();
    });
    assert_eq!(load.failures.load(SeqCst), 0);
    view().ok();
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
    load.assert_charged_once(&site);
}

fn a_locked_ledger_fails_no_reply_and_then_catches_up(site: Site) {
    let gate = Gate::default();
    let script = Script::answer("a b c").after(1, |script| script.wait(&gate));
    let engine = Engine::playing([script]);
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let (_, unused) = site.fund("unused", usd("1"));
    site.keln("workspace create free --unmetered").ok();
    let unmetered = site.keln("key create free");
    let mut gateway = site.serve(&engine, &key);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);

    let lock = site.lock();
    gate.open();
    assert_eq!(stream.finish().complete_content(), "a b c");
    gateway.process.wait_for_log("the ledger is unavailable");
    for key in [&key, unmetered.ok().trim()] {
        assert_eq!(
            gateway.client.with_key(key).chat(&ask("Hi")).content(),
            "a b c"
        );
    }
    let refusal = gateway.client.with_key(&unused).chat(&ask("Hi"));
    refusal.assert_error(503, "ledger_unavailable");
    assert_eq!(refusal.header("retry-after"), Some("1"));
    assert_eq!(site.balance(), usd("1"));

    drop(lock);
    eventually("the charges", || site.count("charges") == 3);
    assert_eq!(site.balance(), usd("1") - price(2 * PROMPT_TOKENS, 6));
    site.assert_sound();
}

#[test]
fn a_gateway_that_is_cut_off_spends_its_lease_and_no_other_gateway_does() {
    let (site, engine) = (Site::postgres(), Engine::telling("a b c"));
    let one = price(PROMPT_TOKENS, 3);
    let (_, key) = site.fund(WORKSPACE, Money(one.0 * 80));
    let mut request = ask("Hi");
    request["max_tokens"] = json!(3);
    let other = site.serve(&engine, &key);
    site.sql("CREATE ROLE apart SUPERUSER LOGIN PASSWORD 'only-for-tests'")
        .unwrap();
    let url = Postgres::url_at(site.postgres.as_ref().unwrap().port);
    let url = url.replace("keln:", "apart:");
    let config = Config::routes([Route::new("a", engine.url())]);
    let home = Home::new(config.with(&format!("database = {url:?}")));
    let apart = home.serve(&[]).with_key(&key);
    apart.chat(&request).ok();

    site.sql("ALTER ROLE apart NOLOGIN").unwrap();
    site.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'apart'")
        .unwrap();
    // This is longer than the first release kept the leases of a silent gateway.
    thread::sleep(Duration::from_secs(11));
    let served = |gateway: &Gateway| {
        let replies = std::iter::repeat_with(|| gateway.chat(&request));
        replies.take_while(|reply| reply.status == 200).count()
    };
    let (by_other, by_apart) = (served(&other), served(&apart));
    assert!(
        by_other >= 50 && by_apart >= 10,
        "{by_other} and {by_apart}"
    );

    site.sql("ALTER ROLE apart LOGIN").unwrap();
    eventually("the charges", || {
        site.count("charges") as usize == 1 + by_other + by_apart
    });
    assert!(site.balance() >= Money::ZERO, "{}", site.balance());
    site.assert_sound();
}

fn a_paused_gateway_serves_what_waited(site: Site) {
    let engine = Engine::telling("a b c");
    let [(_, leased), (_, unused)] = [WORKSPACE, "unused"].map(|it| site.fund(it, usd("1")));
    let gateway = site.serve(&engine, &leased);
    gateway.chat(&ask("Hi")).ok();
    gateway.process.signal(Signal::STOP);
    let waiting = [&leased, &unused].repeat(4).into_iter().map(|key| {
        let mut connection = gateway.connect();
        connection.send(gateway.client.with_key(key).encode_chat(&ask("Hi")));
        connection
    });
    let waiting: Vec<_> = waiting.collect();
    thread::sleep(Duration::from_secs(12));
    gateway.process.signal(Signal::CONT);
    for mut connection in waiting {
        assert_eq!(connection.reply().content(), "a b c");
    }
}

fn a_dead_nodes_lease_returns(site: Site) {
    let endless = Script::answer("a b c").after(1, Script::hang);
    let engine = Engine::playing([endless, Script::answer("a b c")]);
    // So little that one request holds all of it.
    let (_, key) = site.fund(WORKSPACE, price(100, 100));
    let mut gateway = site.serve(&engine, &key);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);
    gateway.restart();
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a b c");
    assert_eq!(site.balance(), price(100 - PROMPT_TOKENS, 97));
}

#[test]
fn with_no_journal_a_ledger_that_takes_other_writes_but_no_charges_is_unavailable() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let ledger = Ledger::start(&site.database).unwrap();
    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    let hold = caller.admit(Instant::now(), RequestId(1)).unwrap();
    let full = "CREATE TRIGGER no_room BEFORE INSERT ON charges
                BEGIN SELECT RAISE(ROLLBACK, 'database or disk is full'); END";
    site.sql(full).unwrap();
    drop(hold.settle(Instant::now(), charge(1, 7)));
    eventually("refusal", || !ledger.is_available());
    let stats = ledger.stats();
    assert!(stats.pending == 1 && stats.failures > 0 && !stats.lag.is_zero());

    site.sql("DROP TRIGGER no_room").unwrap();
    ledger.shutdown().unwrap();
    assert_eq!(site.balance(), Money(93));
}

#[test]
fn a_commit_whose_answer_is_lost_is_not_repeated() {
    let site = Site::postgres();
    let (_, key) = site.fund(WORKSPACE, Money(100));
    let server = site.postgres.as_ref().unwrap().port;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Postgres::url_at(listener.local_addr().unwrap().port());
    let connections = AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for client in listener.incoming().take(2) {
                let loses_answer = connections.fetch_add(1, SeqCst) == 0;
                relay(&client.unwrap(), server, loses_answer);
            }
        });
        let ledger = Ledger::start(&Database::Postgres(url)).unwrap();
        let caller = ledger.authenticate(key.as_bytes()).unwrap();
        let hold = caller.admit(Instant::now(), RequestId(1)).unwrap();
        block_on(hold.settle(Instant::now(), charge(1, 7))).unwrap();
        ledger.shutdown().unwrap();
    });
    assert_eq!(connections.into_inner(), 2);
    assert_eq!(site.balance(), Money(93));
}

/// Passes a connection on. It may hang up on the client just as it passes on a charge's commit.
fn relay(mut client: &TcpStream, port: u16, loses_answer: bool) {
    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    thread::scope(|scope| {
        let (mut from, mut to) = (&server, client);
        scope.spawn(move || io::copy(&mut from, &mut to));
        let (mut buffer, mut has_charge) = ([0; 8192], false);
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let text = String::from_utf8_lossy(&buffer[..length]);
            has_charge |= text.contains(MODEL);
            if loses_answer && has_charge && text.contains("COMMIT") {
                client.shutdown(Shutdown::Both).unwrap();
            }
            (&server).write_all(&buffer[..length]).unwrap();
        }
        let _ = server.shutdown(Shutdown::Write);
    });
}
