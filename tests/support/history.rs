//! Fills a ledger with 90 days of made-up charges.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use keln::canonical::{Money, Prices, Purpose, RequestId, Tokens, Usage};
use keln::store::{
    AttemptOutcome, AttemptRecord, Charge, ChargeEntry, ChargeOutcome, Database, NewKey, Store,
    WorkspaceKind, WorkspaceSettings,
};

use super::{Home, Model, Route};

const DAYS: u64 = 90;
const DAY_MILLIS: u64 = 86_400_000;
const BATCH_CHARGES: usize = 20_000;

/// Ids, prices and routes. Earlier entries get more of the traffic, as earlier keys do.
const MODELS: [(&str, [&str; 3], &[&str]); 4] = [
    (
        "qwen/qwen3-32b",
        ["0.30", "0.03", "1.20"],
        &["gpu-a", "gpu-b", "hosted"],
    ),
    (
        "deepseek/deepseek-v3",
        ["0.55", "0.11", "2.20"],
        &["gpu-c", "gpu-d"],
    ),
    ("openai/gpt-oss-120b", ["0.45", "0.09", "1.80"], &["gpu-e"]),
    ("meta/llama-3.3-70b", ["0.40", "0.10", "0.80"], &["gpu-f"]),
];

pub struct History {
    pub store: Store,
    /// Workspace and key.
    payers: Vec<(u64, u64)>,
    random: Rng,
}

impl History {
    pub fn open(home: &Home) -> Self {
        Self::on(&Database::Sqlite(home.path().join("keln.db")))
    }

    pub fn on(database: &Database) -> Self {
        Self {
            store: Store::open(database).unwrap(),
            payers: Vec::new(),
            random: Rng::with_seed(1),
        }
    }

    /// The models that the charges name, with each route as `route` makes it.
    pub fn models(route: impl Fn(&str) -> Route) -> [Model; 4] {
        MODELS.map(|(id, [input, cached, output], routes)| {
            let price = format!(
                "price = {{ input = '{input}', cached = '{cached}', output = '{output}' }}"
            );
            Model::new(id, routes.iter().map(|name| route(name))).with(&price)
        })
    }

    /// Makes a workspace that takes part in the history. Returns its id and its first key.
    pub fn workspace(&mut self, name: &str, usd: &str, keys: &[&str]) -> (u64, String) {
        let settings = WorkspaceSettings {
            kind: WorkspaceKind::Team,
            ..WorkspaceSettings::default()
        };
        let id = self.store.create_workspace(name, &settings).unwrap().id;
        self.store
            .credit(id, usd.parse().unwrap(), Some("invoice 1001"))
            .unwrap();
        let mut secrets = Vec::new();
        for &name in keys {
            let mut new = NewKey::for_workspace(id);
            new.settings.name = Some(name.into());
            let (key, secret) = self.store.create_key(&new).unwrap();
            self.payers.push((id, key.id));
            secrets.push(secret);
        }
        (id, secrets.swap_remove(0))
    }

    pub fn admin_key(&mut self) -> String {
        self.store.create_key(&NewKey::admin()).unwrap().1
    }

    /// Traffic grows over the days, and dips at weekends. The last charge is from just now.
    pub fn fill(&mut self, charges: usize) {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis() as u64;
        let today = now / DAY_MILLIS;
        let days = today + 1 - DAYS..=today;
        let weight = |(day, age): (u64, u64)| {
            let is_weekend = matches!(day % 7, 2 | 3);
            (20 + age)
                * if is_weekend {
                    4
                } else {
                    self.random.u64(8..12)
                }
        };
        let weights: Vec<_> = days.clone().zip(0..).map(weight).collect();
        let (mut weight_left, mut charges_left) = (weights.iter().sum::<u64>(), charges as u64);
        let mut entries = Vec::new();
        for (day, weight) in days.zip(weights) {
            let count = charges_left * weight / weight_left;
            (weight_left, charges_left) = (weight_left - weight, charges_left - count);
            let start = day * DAY_MILLIS;
            let length = (now - start).min(DAY_MILLIS - 1);
            for number in 1..=count {
                entries.push(self.entry(start + length * number / count));
                if entries.len() == BATCH_CHARGES {
                    self.store.import(&std::mem::take(&mut entries)).unwrap();
                }
            }
        }
        self.store.import(&entries).unwrap();
    }

    fn entry(&mut self, unix_millis: u64) -> ChargeEntry {
        let random = &mut self.random;
        let (workspace, key) = *favour_first(random, &self.payers, 4);
        let (model, prices, routes) = favour_first(random, &MODELS, 2);
        let [input, cached, output] = prices.map(|price| price.parse().unwrap());
        let prices = Prices {
            input,
            cached,
            output,
        };
        let (prompt, completion) = (random.u32(2_000..100_000), random.u32(50..6_000));
        let tokens = Tokens {
            prompt,
            cached: random.u32(..prompt),
            completion,
            reasoning: completion / 3,
        };
        let cost = prices.cost(&tokens);

        let route = random.usize(..routes.len());
        let attempt = |route: usize, purpose, outcome, percent: i64| AttemptRecord {
            route: routes[route % routes.len()].into(),
            purpose,
            outcome,
            cost: Money(cost.0 * percent / 100),
        };
        let won = |purpose| {
            attempt(
                route,
                purpose,
                AttemptOutcome::Finished,
                55 + 12 * route as i64,
            )
        };
        let attempts = match random.u8(..100) {
            0 => vec![
                attempt(route + 1, Purpose::First, AttemptOutcome::Failed, 30),
                won(Purpose::Resume),
            ],
            1..3 => vec![
                attempt(route + 1, Purpose::First, AttemptOutcome::Cancelled, 30),
                won(Purpose::Hedge),
            ],
            _ => vec![won(Purpose::First)],
        };
        let first_token = Duration::from_millis(random.u64(120..900));
        let charge = Charge {
            request_id: RequestId::new(unix_millis, random.u128(..)),
            model: (*model).into(),
            prices,
            search_price: Money::ZERO,
            usage: Usage {
                tokens,
                searches: None,
                cost,
            },
            estimated: false,
            outcome: match random.u16(..1000) {
                0 => ChargeOutcome::Interrupted,
                1..40 => ChargeOutcome::ClientLeft,
                _ => ChargeOutcome::Completed,
            },
            first_token: Some(first_token),
            duration: first_token + Duration::from_millis(14) * completion,
            attempts,
        };
        ChargeEntry {
            workspace,
            key,
            charge,
        }
    }
}

fn favour_first<'a, T>(random: &mut Rng, items: &'a [T], strength: i32) -> &'a T {
    &items[(random.f64().powi(strength) * items.len() as f64) as usize]
}
