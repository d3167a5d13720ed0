//! A record as it is stored and shown. `docs/monitoring.md` explains each field.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::record::RequestRecord;
use crate::canonical::{ErrorCode, Money, RequestId};
use crate::exchange::EndedAttempt;
use crate::routing::CacheMiss;
use crate::store::AttemptRecord;

#[derive(Serialize)]
struct ShownRequest<'a> {
    request_id: RequestId,
    source: &'static str,
    time: Option<Timestamp>,
    workspace_id: u64,
    workspace: &'a str,
    key_id: u64,
    api: &'static str,
    model: Option<&'a str>,
    outcome: &'static str,
    error: Option<&'static str>,
    wait_ms: Option<u64>,
    first_token_ms: Option<u64>,
    duration_ms: u64,
    charged: bool,
    prompt_tokens: u32,
    cached_tokens: u32,
    completion_tokens: u32,
    reasoning_tokens: u32,
    cost: Money,
    trace_id: Option<String>,
    attempts: Vec<ShownAttempt>,
}

#[derive(Serialize)]
struct ShownAttempt {
    #[serde(flatten)]
    entry: AttemptRecord,
    reason: &'static str,
    start_ms: u64,
    predicted_ms: u64,
    first_token_ms: Option<u64>,
    duration_ms: u64,
    status: Option<u16>,
    cause: Option<&'static str>,
    engine_error: Option<&'static str>,
    cache_miss: Option<&'static str>,
    changed_message: Option<u32>,
    repairs: Vec<String>,
}

pub(super) fn json(record: &RequestRecord) -> String {
    let usage = record.usage.unwrap_or_default();
    let shown = ShownRequest {
        request_id: record.id,
        source: "record",
        time: Timestamp::from_millisecond(record.id.unix_millis() as i64).ok(),
        workspace_id: record.workspace,
        workspace: &record.workspace_name,
        key_id: record.key,
        api: record.api.name(),
        model: record.model.as_deref(),
        outcome: record.outcome.as_str(),
        error: record.error.map(ErrorCode::as_str),
        wait_ms: record.wait().map(millis),
        first_token_ms: record.time_to_first_token().map(millis),
        duration_ms: millis(record.duration()),
        charged: record.usage.is_some(),
        prompt_tokens: usage.tokens.prompt,
        cached_tokens: usage.tokens.cached,
        completion_tokens: usage.tokens.completion,
        reasoning_tokens: usage.tokens.reasoning,
        cost: usage.cost,
        trace_id: record.trace.map(|trace| hex::encode(trace.trace_id)),
        attempts: record
            .attempts
            .iter()
            .map(|it| attempt(record, it))
            .collect(),
    };
    serde_json::to_string(&shown).expect("text and numbers serialize")
}

fn attempt(record: &RequestRecord, attempt: &EndedAttempt) -> ShownAttempt {
    let EndedAttempt { pick, notes, .. } = attempt;
    ShownAttempt {
        entry: attempt.entry(),
        reason: pick.reason.as_str(),
        start_ms: millis(pick.started - record.arrived),
        predicted_ms: millis(pick.predicted_first_token),
        first_token_ms: pick.first_token.map(|at| millis(at - pick.started)),
        duration_ms: millis(attempt.ended_at - pick.started),
        status: notes.status,
        cause: attempt.cause(),
        engine_error: notes.engine_error,
        cache_miss: pick.cache_miss.map(CacheMiss::as_str),
        changed_message: pick.cache_miss.and_then(CacheMiss::changed_message),
        repairs: notes.repairs.names().collect(),
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
