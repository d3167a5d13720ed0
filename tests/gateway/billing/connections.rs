//! The ways to name a PostgreSQL server, and the search for the primary.

use std::net::TcpListener;

use keln::store::{Database, Store};

use super::{Site, price, usd};
use crate::support::*;

fn home_for(database: &str) -> Home {
    Home::new(format!("database = {database:?}"))
}

fn pairs(hosts: &str, ports: &str) -> String {
    let password = Postgres::PASSWORD;
    format!("host={hosts} port={ports} user=keln password='{password}' dbname=postgres")
}

#[test]
fn each_form_of_connection_string_reaches_the_server() {
    let site = Site::postgres();
    site.fund(WORKSPACE, usd("1"));
    let postgres = site.postgres.as_ref().unwrap();
    let (port, socket) = (
        postgres.port.to_string(),
        postgres.folder().to_str().unwrap(),
    );
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().port();
    for database in [
        pairs("127.0.0.1", &port),
        pairs(socket, &port),
        pairs("127.0.0.1,localhost", &format!("{silent},{port}")),
        format!("postgresql://keln@/postgres?host={socket}&port={port}"),
    ] {
        let home = home_for(&database).with_env("PGPASSWORD", Postgres::PASSWORD);
        assert_eq!(
            home.balance(WORKSPACE),
            site.home.balance(WORKSPACE),
            "{database}"
        );
    }
    let home = home_for("postgres:///postgres")
        .with_env("PGHOST", socket)
        .with_env("PGPORT", &port)
        .with_env("PGUSER", "keln")
        .with_env("PGPASSWORD", Postgres::PASSWORD);
    assert_eq!(home.balance(WORKSPACE), site.home.balance(WORKSPACE));
}

#[test]
fn a_connection_string_is_never_taken_for_a_file() {
    let site = Site::sqlite();
    site.store();
    for database in [
        "host=127.0.0.1 password='secret",
        "Server=127.0.0.1;Password=secret",
        "postgres:keln",
    ] {
        let home = home_for(database);
        let created = home.keln(&["workspace", "create", WORKSPACE]);
        let copied = site.home.keln(&["ledger", "copy", database]);
        assert!(!created.failure().contains("secret") && !copied.failure().contains("secret"));
        assert!(!home.path().join(database).exists() && !site.home.path().join(database).exists());
    }
}

#[test]
fn a_client_certificate_is_presented() {
    let (mut postgres, home) = (Postgres::start(), Home::empty());
    let certificate = Certificate::for_hosts(&["keln"]);
    postgres.require_client_certificate(&certificate.authority);
    let cert = home.write("cert.pem", &certificate.certificate);
    let key = home.write("key.pem", &certificate.key);
    let refusal = |options: String| {
        let opened = Store::open(&Database::Postgres(postgres.url() + &options));
        opened.err().map(|error| error.to_string())
    };
    assert!(refusal(String::new()).unwrap().contains("certificate"));
    let cert = format!("&sslcert={}", cert.display());
    assert!(refusal(cert.clone()).unwrap().contains("set sslkey"));
    assert_eq!(refusal(format!("{cert}&sslkey={}", key.display())), None);
}

#[test]
fn a_gateway_leaves_a_standby_for_the_primary() {
    let (mut site, engine) = (Site::postgres(), Engine::telling("a b c"));
    let (_, key) = site.fund(WORKSPACE, usd("1"));
    let primary = site.postgres.as_ref().unwrap();
    let standby = primary.start_standby();
    // A command that only reads can use a standby.
    let balance = home_for(&standby.url()).balance(WORKSPACE);
    assert_eq!(balance, site.home.balance(WORKSPACE));
    let ports = format!("{},{}", standby.port, primary.port);
    site.database = Database::Postgres(pairs("127.0.0.1,127.0.0.1", &ports));
    let mut gateway = site.serve(&engine, &key);
    gateway.chat(&ask("Hi")).ok();

    site.postgres.as_mut().unwrap().crash();
    gateway.chat(&ask("Hi")).ok();
    let mut observer = standby.connect();
    eventually("a connection to the standby", || {
        let query = "SELECT FROM pg_stat_activity WHERE application_name = 'keln'";
        !observer.query(query, &[]).unwrap().is_empty()
    });
    gateway.process.wait_for_log("the ledger is unavailable");
    site.postgres.as_mut().unwrap().resume();
    eventually("the charges", || site.count("charges") == 2);
    assert_eq!(site.balance(), usd("1") - price(2 * PROMPT_TOKENS, 6));
}
