//! Members that join a running gateway.

use keln::store::{Database, Store};

use super::*;

#[test]
fn a_joiner_serves_only_once_it_has_been_probed_and_verified() {
    let (reference, honest, swapped) = (HONEST.start(), HONEST.start(), SWAPPED.start());
    let trusted = probed("a", &reference).with("reference = true");
    let pool = Route::pool().without("engine").without("probe");
    let home = Home::new(Config::routes([trusted, pool]).with(SELDOM));
    home.list_members([]);
    let gateway = home.start();

    home.list_members([&honest, &swapped]);
    let is_clients = |request: &Recorded| request.contains("private");
    eventually("one joiner to serve, and the other to be excluded", || {
        gateway.chat(&ask("private")).ok();
        honest.requests().iter().any(is_clients)
            && gateway.route(&swapped.member_name())["state"] == "excluded"
    });
    assert!(!swapped.requests().iter().any(is_clients));
    let requests = honest.requests();
    let mut before_serving = requests.iter().take_while(|it| !is_clients(it));
    assert!(before_serving.any(is_probe));
    assert_eq!(
        verification(&gateway, &honest.member_name())["verdict"],
        "pass"
    );

    // A day later, only the verdict of the member that has left is forgotten.
    home.list_members([&honest]);
    let mut store = Store::open(&Database::Sqlite(home.path().join("keln.db"))).unwrap();
    let is_about =
        |key: &str, engine: &Engine| key.contains(&format!("{}\"", engine.member_name()));
    let verdicts = wait_for("the leaver's verdict to be forgotten", || {
        let verdicts = store.verdicts().unwrap();
        let Some((key, row)) = verdicts.iter().find(|(key, _)| is_about(key, &swapped)) else {
            return Some(verdicts);
        };
        let mut row: Value = serde_json::from_str(row).unwrap();
        if std::mem::replace(&mut row["at"], 0.into()) != 0 {
            store.set_verdict(key, &row.to_string()).unwrap();
        }
        None
    });
    assert!(verdicts.iter().any(|(key, _)| is_about(key, &honest)));
}
