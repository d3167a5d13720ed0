//! One charge as a line of a journal: a checksum, a space and JSON.
//!
//! A later version must read these lines, so a new field needs a default.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::canonical::{Money, Prices, Purpose, RequestId, Tokens, Usage};
use crate::store::{AttemptOutcome, AttemptRecord, Charge, ChargeEntry, ChargeOutcome};

/// Money is in nano-dollars.
#[derive(Deserialize, Serialize)]
struct JournalRecord<'a> {
    request: u128,
    workspace: u64,
    key: u64,
    model: Cow<'a, str>,
    /// The prompt, cached, completion and reasoning tokens.
    tokens: [u32; 4],
    searches: Option<u32>,
    /// The prices of input, cached input, output and searches.
    prices: [i64; 4],
    cost: i64,
    estimated: bool,
    outcome: ChargeOutcome,
    first_token_ms: Option<u64>,
    duration_ms: u64,
    attempts: Vec<(Cow<'a, str>, Purpose, AttemptOutcome, i64)>,
}

/// Adds the entry's line to `lines`.
pub fn encode(entry: &ChargeEntry, lines: &mut String) {
    let charge = &entry.charge;
    let (tokens, prices) = (charge.usage.tokens, charge.prices);
    let millis = |duration: Duration| duration.as_millis() as u64;
    let attempts = charge.attempts.iter();
    let attempts = attempts.map(|it| ((*it.route).into(), it.purpose, it.outcome, it.cost.0));
    let record = JournalRecord {
        request: charge.request_id.0,
        workspace: entry.workspace,
        key: entry.key,
        model: (*charge.model).into(),
        tokens: [
            tokens.prompt,
            tokens.cached,
            tokens.completion,
            tokens.reasoning,
        ],
        searches: charge.usage.searches,
        prices: [
            prices.input,
            prices.cached,
            prices.output,
            charge.search_price,
        ]
        .map(|it| it.0),
        cost: charge.usage.cost.0,
        estimated: charge.estimated,
        outcome: charge.outcome,
        first_token_ms: charge.first_token.map(millis),
        duration_ms: millis(charge.duration),
        attempts: attempts.collect(),
    };
    let json = serde_json::to_string(&record).expect("text and numbers serialize");
    lines.extend([&checksum(&json), " ", &json, "\n"]);
}

/// Returns `None` if the line is torn or damaged.
pub fn decode(line: &[u8]) -> Option<ChargeEntry> {
    let (sum, json) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
    if sum != checksum(json) {
        return None;
    }
    let record: JournalRecord = serde_json::from_str(json).ok()?;
    let [prompt, cached, completion, reasoning] = record.tokens;
    let [input, cached_price, output, search_price] = record.prices.map(Money);
    let attempts = record.attempts.into_iter();
    let attempts = attempts.map(|(route, purpose, outcome, cost)| AttemptRecord {
        route: route.into(),
        purpose,
        outcome,
        cost: Money(cost),
    });
    let charge = Charge {
        request_id: RequestId(record.request),
        model: record.model.into(),
        prices: Prices {
            input,
            cached: cached_price,
            output,
        },
        search_price,
        usage: Usage {
            tokens: Tokens {
                prompt,
                cached,
                completion,
                reasoning,
            },
            searches: record.searches,
            cost: Money(record.cost),
        },
        estimated: record.estimated,
        outcome: record.outcome,
        first_token: record.first_token_ms.map(Duration::from_millis),
        duration: Duration::from_millis(record.duration_ms),
        attempts: attempts.collect(),
    };
    Some(ChargeEntry {
        workspace: record.workspace,
        key: record.key,
        charge,
    })
}

fn checksum(json: &str) -> String {
    format!("{:016x}", XxHash3_64::oneshot(json.as_bytes()))
}
