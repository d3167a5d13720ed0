//! Keys, money and the ledger. Whatever depends on the database runs on both.

/// Runs each `fn(Site)` on SQLite and on PostgreSQL.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::billing::Site;

            #[test]
            fn sqlite() {
                super::$test(Site::sqlite());
            }

            #[test]
            fn postgres() {
                super::$test(Site::postgres());
            }
        }
    )*};
}

mod access;
mod alerts;
mod budgets;
mod charges;
mod commands;
mod connections;
mod entries;
mod folds;
mod holds;
mod journals;
mod limits;
mod migration;
mod outages;
mod owners;
mod races;
mod records;
mod reports;
mod requests;
mod sharing;
mod terms;
mod transfer;
mod upgrades;

use std::any::Any;
use std::time::Duration;

use keln::canonical::{Money, Prices, Purpose, RequestId, Tokens, Usage};
use keln::store::{
    AttemptOutcome, AttemptRecord, Charge, ChargeOutcome, Database, NewKey, Store,
    WorkspaceSettings,
};

use crate::support::{self, *};

/// A folder and an empty database, on which any number of gateways may run.
pub struct Site {
    home: Home,
    database: Database,
    postgres: Option<Postgres>,
}

impl Site {
    fn sqlite() -> Self {
        let home = Home::empty();
        Self::at(Database::Sqlite(home.path().join("keln.db")), home, None)
    }

    fn postgres() -> Self {
        let postgres = Postgres::start();
        let database = Database::Postgres(postgres.url());
        Self::at(database, Home::empty(), Some(postgres))
    }

    fn at(database: Database, home: Home, postgres: Option<Postgres>) -> Self {
        let site = Self {
            home,
            database,
            postgres,
        };
        site.configure(Config::routes([Route::new("a", "http://127.0.0.1:9/v1")]));
        site
    }

    fn configure(&self, config: Config) {
        let database = match &self.database {
            Database::Sqlite(path) => path.display().to_string(),
            Database::Postgres(url) => url.clone(),
        };
        self.home
            .configure(config.with(&format!("database = {database:?}")));
    }

    /// Starts a gateway with two shards.
    fn serve(&self, engine: &Engine, key: &str) -> Gateway {
        self.configure(Config::routes([Route::new("a", engine.url())]).with("shards = 2"));
        self.home.serve(&[]).with_key(key)
    }

    /// Starts two gateways, or one on SQLite, which takes no more.
    fn serve_several(&self, engine: &Engine, key: &str) -> Vec<Gateway> {
        let count = if self.postgres.is_some() { 2 } else { 1 };
        (0..count).map(|_| self.serve(engine, key)).collect()
    }

    /// Runs a command line that has no quotes.
    fn keln(&self, line: &str) -> support::Outcome {
        self.home.keln(&line.split(' ').collect::<Vec<_>>())
    }

    fn json(&self, line: &str) -> Value {
        self.keln(&format!("{line} --format json")).json()
    }

    fn store(&self) -> Store {
        Store::open(&self.database).unwrap()
    }

    /// Makes a workspace with this balance, and returns its id and a key.
    fn fund(&self, name: &str, amount: Money) -> (u64, String) {
        let mut store = self.store();
        let workspace = store
            .create_workspace(name, &WorkspaceSettings::default())
            .unwrap();
        store.credit(workspace.id, amount, None).unwrap();
        let new = NewKey::for_workspace(workspace.id);
        (workspace.id, store.create_key(&new).unwrap().1)
    }

    /// A client of the gateway's admin API, with a new admin key of this name.
    fn operator(&self, gateway: &Gateway, name: &str) -> Client {
        let key = self.keln(&format!("key create --admin --name {name}"));
        gateway.admin.with_key(key.ok().trim())
    }

    /// Runs a command that makes or rotates a key, and returns the key's id and secret.
    fn issue(&self, line: &str) -> (u64, String) {
        let key = self.json(line);
        (
            key["id"].as_u64().unwrap(),
            key["secret"].as_str().unwrap().into(),
        )
    }

    /// Runs a command, and waits until every gateway serves by its change.
    fn change(&self, line: &str) -> Value {
        let printed = self.json(line);
        let behind = "nodes WHERE revision < (SELECT revision FROM ledger)";
        eventually("the gateways to follow", || self.count(behind) == 0);
        printed
    }

    fn balance(&self) -> Money {
        self.store().workspace_named(WORKSPACE).unwrap().balance
    }

    #[track_caller]
    fn assert_sound(&self) {
        assert_eq!(self.store().audit().unwrap().discrepancies, []);
    }

    /// Runs statements behind keln's back, and returns the open connection.
    fn sql(&self, statements: &str) -> Result<Box<dyn Any>, String> {
        if let Some(postgres) = &self.postgres {
            let mut client = postgres.connect();
            let result = client.batch_execute(statements);
            result.map_err(|error| format!("{error:?}"))?;
            return Ok(Box::new(client));
        }
        let connection = rusqlite::Connection::open(self.home.path().join("keln.db")).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        let result = connection.execute_batch(statements);
        result.map_err(|error| error.to_string())?;
        Ok(Box::new(connection))
    }

    /// The bytes as a literal of this database's SQL.
    fn bytes(&self, bytes: &[u8]) -> String {
        match self.postgres {
            Some(_) => format!("'\\x{}'", hex::encode(bytes)),
            None => format!("X'{}'", hex::encode(bytes)),
        }
    }

    fn version_1_inserts(&self) -> String {
        let statements = include_str!("version-1-inserts.sql");
        let statements = statements.replace("BYTES(16)", &self.bytes(&[0; 16]));
        statements.replace("BYTES(32)", &self.bytes(&[0; 32]))
    }

    /// The ids of each key's workspace and of the key, oldest first.
    fn payers(&self) -> Vec<(u64, u64)> {
        let keys = self.store().keys(None).unwrap().into_iter();
        keys.filter_map(|key| Some((key.workspace_id?, key.id)))
            .collect()
    }

    fn count(&self, table: &str) -> i64 {
        let query = format!("SELECT COUNT(*) FROM {table}");
        if let Some(postgres) = &self.postgres {
            return postgres.connect().query_one(&query, &[]).unwrap().get(0);
        }
        let connection = rusqlite::Connection::open(self.home.path().join("keln.db")).unwrap();
        connection.query_row(&query, [], |row| row.get(0)).unwrap()
    }

    /// Keeps every writer out until the result is dropped.
    fn lock(&self) -> Box<dyn Any> {
        let statements = match self.postgres {
            Some(_) => "BEGIN; LOCK TABLE nodes IN EXCLUSIVE MODE",
            None => "BEGIN IMMEDIATE",
        };
        self.sql(statements).unwrap()
    }
}

/// What the test model charges, at 1 and 2 USD for a million tokens.
fn price(prompt: usize, completion: usize) -> Money {
    Money((prompt * 1_000 + completion * 2_000) as i64)
}

fn usd(typed: &str) -> Money {
    typed.parse().unwrap()
}

/// `usage.cost`, which is a JSON number, in exact nano-dollars.
fn cost_in(usage: &Value) -> Money {
    Money((usage["cost"].as_f64().expect("a cost") * 1e9).round() as i64)
}

/// Waits until a change has reached the gateway, which then answers a request with this status.
fn eventually_answers(client: &Client, status: u16) -> Reply {
    let ask = || Some(client.chat(&ask("Hi"))).filter(|reply| reply.status == status);
    wait_for(&format!("status {status}"), ask)
}

fn words(count: usize) -> String {
    " word".repeat(count)
}

fn charge(unix_millis: u64, cost: i64) -> Charge {
    Charge {
        request_id: RequestId::new(unix_millis, fastrand::u128(..)),
        model: MODEL.into(),
        prices: Prices {
            input: usd("1"),
            cached: usd("0.1"),
            output: usd("2"),
        },
        search_price: usd("10"),
        usage: Usage {
            tokens: Tokens {
                prompt: 10,
                cached: 4,
                completion: 7,
                reasoning: 3,
            },
            searches: Some(1),
            cost: Money(cost),
        },
        estimated: false,
        outcome: ChargeOutcome::Completed,
        first_token: Some(Duration::from_millis(20)),
        duration: Duration::from_millis(300),
        attempts: vec![AttemptRecord {
            route: "gpu-a".into(),
            purpose: Purpose::First,
            outcome: AttemptOutcome::Finished,
            cost: Money(cost / 2),
        }],
    }
}
