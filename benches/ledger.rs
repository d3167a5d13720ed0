//! What billing costs a request, and what a page of charges costs in a ledger of five million.

use std::task::Waker;
use std::time::{Duration, Instant};

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use keln::billing::{HoldStatus, Ledger};
use keln::canonical::{Money, Prices, Purpose, RequestId, Tokens, Usage};
use keln::store::{
    AttemptOutcome, AttemptRecord, Charge, ChargeEntry, ChargeFilter, ChargeOutcome, Database, Day,
    NewKey, Store, UsageBy, WorkspaceSettings,
};
use tempfile::TempDir;

const GROUP: u64 = 100;
const CHARGES: u64 = 5_000_000;
const KEYS: u64 = 20;
const MODELS: [&str; 3] = ["qwen/qwen3-32b", "openai/gpt-oss-20b", "meta/llama-3.1-8b"];
/// Spreads the charges over about a month.
const MILLIS_APART: u64 = 500;

fn request(criterion: &mut Criterion) {
    let (_folder, database, mut store, key) = ledger();
    let payer = payers(&mut store)[0];
    let ledger = Ledger::start(&database).unwrap();
    let admit = || {
        let now = Instant::now();
        let caller = ledger.authenticate(key.as_bytes()).unwrap();
        let mut hold = caller.admit(now, RequestId(1)).unwrap();
        hold.admit_prompt(now, 10).unwrap();
        while hold.cover(now, Money(10), Money(1_000), Waker::noop()) == HoldStatus::Pending {}
    };
    criterion.bench_function("authenticate, admit and hold", |it| it.iter(admit));
    ledger.shutdown().unwrap();

    let mut times = 0..;
    let mut group = || -> Vec<_> {
        let times = times.by_ref().take(GROUP as usize);
        times.map(|time| entry(time, payer, MODELS[0])).collect()
    };
    let mut commits = criterion.benchmark_group("commit");
    commits.throughput(Throughput::Elements(GROUP));
    commits.bench_function("100 charges, with the wait for the disk", |it| {
        let commit = |entries: Vec<ChargeEntry>| store.import(&entries).unwrap();
        it.iter_batched(&mut group, commit, BatchSize::SmallInput);
    });
}

fn views(criterion: &mut Criterion) {
    let (_folder, _, mut store, _) = ledger();
    let payers = payers(&mut store);
    let numbered = |n: u64| {
        entry(
            n * MILLIS_APART,
            payers[(n % KEYS) as usize],
            MODELS[n as usize % 3],
        )
    };
    for first in (0..CHARGES).step_by(10_000) {
        let entries: Vec<_> = (first..first + 10_000).map(numbered).collect();
        store.import(&entries).unwrap();
    }
    let all = ChargeFilter::for_workspace(payers[0].0);
    let (mut by_model, mut by_outcome) = (all.clone(), all.clone());
    by_model.model = Some(MODELS[1].into());
    by_outcome.outcome = Some(ChargeOutcome::Interrupted);
    for (name, filter) in [("all", all), ("model", by_model), ("outcome", by_outcome)] {
        criterion.bench_function(&format!("page/{name}"), |it| {
            it.iter(|| store.charges(&filter, None, 50).unwrap());
        });
    }
    let by = [UsageBy::Day, UsageBy::Model];
    criterion.bench_function("usage by day and model", |it| {
        it.iter(|| store.usage(payers[0].0, Day(0)..=Day(30), &by).unwrap());
    });
}

/// On disk, with one funded workspace and one of its keys.
fn ledger() -> (TempDir, Database, Store, String) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let database = Database::Sqlite(folder.path().join("keln.db"));
    let mut store = Store::open(&database).unwrap();
    let id = store
        .create_workspace("w", &WorkspaceSettings::default())
        .unwrap()
        .id;
    store.credit(id, Money(1 << 50), None).unwrap();
    let mut secret = String::new();
    for _ in 0..KEYS {
        (_, secret) = store.create_key(&NewKey::for_workspace(id)).unwrap();
    }
    (folder, database, store, secret)
}

/// The ids of each key's workspace and of the key.
fn payers(store: &mut Store) -> Vec<(u64, u64)> {
    let keys = store.keys(None).unwrap().into_iter();
    keys.map(|key| (key.workspace_id.unwrap(), key.id))
        .collect()
}

fn entry(unix_millis: u64, (workspace, key): (u64, u64), model: &str) -> ChargeEntry {
    let prices = Prices {
        input: Money(300_000_000),
        cached: Money(30_000_000),
        output: Money(1_200_000_000),
    };
    let tokens = Tokens {
        prompt: 900,
        completion: 200,
        ..Tokens::default()
    };
    let charge = Charge {
        request_id: RequestId::new(unix_millis, fastrand::u128(..)),
        model: model.into(),
        prices,
        search_price: Money::ZERO,
        usage: Usage {
            tokens,
            searches: None,
            cost: prices.cost(&tokens),
        },
        estimated: false,
        outcome: ChargeOutcome::Completed,
        first_token: Some(Duration::from_millis(200)),
        duration: Duration::from_secs(4),
        attempts: vec![AttemptRecord {
            route: "gpu-a".into(),
            purpose: Purpose::First,
            outcome: AttemptOutcome::Finished,
            cost: Money::ZERO,
        }],
    };
    ChargeEntry {
        workspace,
        key,
        charge,
    }
}

criterion_group!(benches, request, views);
criterion_main!(benches);
