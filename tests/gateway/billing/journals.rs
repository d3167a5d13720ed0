//! A journal that its process has left is replayed exactly once.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use futures_lite::future::block_on;
use keln::billing::Ledger;
use keln::canonical::RequestId;
use keln::store::{ChargeEntry, journal};

use super::{Site, charge, price, usd};
use crate::support::*;

on_both_stores!(a_restart_after_a_kill_replays_the_journal_once);

fn journals_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let is_journal = |path: &PathBuf| path.extension().is_some_and(|it| it == "journal");
    paths.filter(is_journal).collect()
}

pub fn journals(site: &Site) -> Vec<PathBuf> {
    match site.postgres {
        Some(_) => journals_in(&site.home.path().join("keln-journals")),
        None => journals_in(site.home.path()),
    }
}

/// Leaves one charge in the database, and two in the journal that is returned.
pub fn kill_in_an_outage(site: &Site, engine: &Engine) -> (String, PathBuf) {
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let mut gateway = site.serve(engine, &key);
    gateway.chat(&ask("Hi")).ok();
    eventually("the charge", || site.count("charges") == 1);
    let _lock = site.lock();
    for _ in 0..2 {
        gateway.chat(&ask("a private prompt")).ok();
    }
    gateway.process.kill();
    assert_eq!(site.count("charges"), 1);
    (key, journals(site).pop().unwrap())
}

#[track_caller]
fn assert_charged(site: &Site, count: usize) {
    assert_eq!(
        site.balance(),
        usd("1") - price(count * PROMPT_TOKENS, count * 3)
    );
    site.assert_sound();
}

fn a_restart_after_a_kill_replays_the_journal_once(site: Site) {
    let engine = Engine::telling("a b c");
    let (key, path) = kill_in_an_outage(&site, &engine);
    let lines = fs::read_to_string(&path).unwrap();
    assert!(!lines.contains("private") && !lines.contains("a b c"));
    // The second time, it is as if the replay had been killed just after its commit.
    for _ in 0..2 {
        fs::write(&path, format!("{lines}{}", &lines[..60])).unwrap();
        let mut gateway = site.serve(&engine, &key);
        eventually("the replay", || !path.exists());
        assert_charged(&site, 3);
        assert_eq!(site.count("leases"), 0);
        gateway.process.signal(Signal::TERM);
        assert!(gateway.process.wait().success());
        assert_eq!(journals(&site), [] as [PathBuf; 0]);
        assert!(!path.with_extension("damaged").exists());
    }
}

#[test]
fn a_damaged_line_costs_no_other_charge_and_is_kept() {
    let (site, engine) = (Site::sqlite(), Engine::telling("a b c"));
    let (key, path) = kill_in_an_outage(&site, &engine);
    let lines = fs::read_to_string(&path).unwrap();
    let (earlier, last) = lines.trim_end().rsplit_once('\n').unwrap();
    let damaged = earlier.replace(r#""cost":"#, r#""cost":9"#);
    fs::write(&path, format!("{damaged}\n{last}\n")).unwrap();
    let mut gateway = site.serve(&engine, &key);
    gateway.process.wait_for_log("damaged lines");
    eventually("the file", || path.with_extension("damaged").exists());
    assert_charged(&site, 2);
}

#[test]
fn the_journal_of_another_ledger_is_left_alone() {
    let (site, other, engine) = (Site::sqlite(), Site::sqlite(), Engine::telling("a b c"));
    let (_, path) = kill_in_an_outage(&other, &engine);
    let foreign = site.home.path().join(path.file_name().unwrap());
    fs::copy(&path, &foreign).unwrap();
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    site.serve(&engine, &key)
        .process
        .wait_for_log("another ledger");
    assert_charged(&site, 0);
    assert_eq!(fs::read(foreign).unwrap(), fs::read(path).unwrap());
}

#[test]
fn a_copy_of_the_ledger_has_the_journaled_charges() {
    let site = Site::sqlite();
    kill_in_an_outage(&site, &Engine::telling("a b c"));
    assert_eq!(site.json("ledger copy new.db")["charges"], 3);
}

#[test]
fn a_long_journal_keeps_every_field_of_its_charges() {
    let (site, imported) = (Site::sqlite(), Site::sqlite());
    let (key, path) = kill_in_an_outage(&site, &Engine::telling("a b c"));
    let (workspace, key_id) = site.payers()[0];
    let entry = |time: u64| ChargeEntry {
        workspace,
        key: key_id,
        charge: charge(time, 5),
    };
    let entries: Vec<_> = (0..2_500).map(entry).collect();
    let mut lines = String::new();
    entries
        .iter()
        .for_each(|it| journal::encode(it, &mut lines));
    fs::write(&path, lines).unwrap();
    site.store().import(&entries[1_000..1_100]).unwrap();
    let _gateway = site.serve(&Engine::telling(""), &key);
    eventually("the replay", || !path.exists());

    imported.fund(WORKSPACE, usd("1"));
    let same_ids = format!(
        "PRAGMA foreign_keys = OFF; UPDATE workspaces SET id = {workspace};
         UPDATE keys SET id = {key_id}, workspace_id = {workspace}"
    );
    imported.sql(&same_ids).unwrap();
    imported.store().import(&entries).unwrap();
    assert!(site.home.charges(WORKSPACE)[1..] == imported.home.charges(WORKSPACE));
}

#[test]
fn a_full_database_is_journaled_for_and_the_journal_emptied_afterwards() {
    let site = Site::sqlite();
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let ledger = Ledger::for_gateway(&site.database, Some(site.home.path()), None).unwrap();
    let full = "CREATE TRIGGER no_room BEFORE INSERT ON charges
                BEGIN SELECT RAISE(ROLLBACK, 'database or disk is full'); END";
    site.sql(full).unwrap();
    let caller = ledger.authenticate(key.as_bytes()).unwrap();
    let hold = caller.admit(Instant::now(), RequestId(1)).unwrap();
    block_on(hold.settle(Instant::now(), charge(1, 7))).unwrap();
    let length = || fs::metadata(&journals(&site)[0]).unwrap().len();
    assert!(ledger.stats().journaled == 1 && length() > 0);

    site.sql("DROP TRIGGER no_room").unwrap();
    eventually("an empty journal", || length() == 0);
    assert_eq!((site.count("charges"), ledger.stats().journaled), (1, 0));
}

#[test]
fn a_stop_during_an_outage_drops_no_charge() {
    let (mut site, engine) = (Site::postgres(), Engine::telling("a b c"));
    let state = Home::empty();
    site.home = site
        .home
        .with_env("STATE_DIRECTORY", state.path().to_str().unwrap());
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let mut gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();
    site.postgres.as_mut().unwrap().crash();
    gateway.chat(&ask("Hi")).ok();
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
    let path = journals_in(&state.path().join("keln-journals"))
        .pop()
        .unwrap();

    site.postgres.as_mut().unwrap().resume();
    let _gateway = site.serve(&engine, &key);
    eventually("the replay", || !path.exists());
    assert_charged(&site, 2);
}

#[test]
fn a_successor_replays_the_journal_only_when_its_predecessor_is_gone() {
    let (site, gate) = (Site::sqlite(), Gate::default());
    let held = Script::answer("a b c").after(1, |script| script.wait(&gate));
    let engine = Engine::playing([held, Script::answer("a b c")]);
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let mut gateway = site.serve(&engine, &key);
    let mut stream = gateway.stream(&ask("Hi"));
    stream.take_content(1);
    let old = gateway.process.id();
    gateway.process.signal(Signal::USR2);
    gateway.process.wait_for_log("handed over");
    eventually("the successor", || {
        gateway.admin.get("/healthz").ok()["pid"] != old
    });
    gateway.chat(&ask("Hi")).ok();

    let lock = site.lock();
    gate.open();
    assert_eq!(stream.finish().complete_content(), "a b c");
    gateway.chat(&ask("Hi")).ok();
    assert_eq!(journals(&site).len(), 2);
    gateway.process.signal(Signal::KILL);
    gateway.process.wait();
    drop(lock);
    eventually("the replay", || {
        journals(&site).len() == 1 && site.count("charges") == 3
    });
    assert_charged(&site, 3);
}

#[test]
fn a_journal_folder_that_cannot_be_used_stops_the_start() {
    let site = Site::sqlite();
    let config = Config::routes([Route::new("a", "http://127.0.0.1:9/v1")]);
    site.configure(config.with(r#"journal_dir = "keln.toml/journals""#));
    assert!(site.keln("serve").failure().contains("set `journal_dir`"));
}
