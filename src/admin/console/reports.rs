//! Statements, alerts, the pace of spending, and requests' records.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::input::Input;
use super::queries::{MonthQuery, PageQuery};
use super::request::{Audience, ConsoleRequest};
use super::response::{self, ConsoleResponse};
use crate::canonical::Error;
use crate::shard::PageBody;
use crate::store::{Alert, Month, Statement, Store, StoreError, export};

/// What a workspace may see of a request's record. No other field reaches it.
const MEMBER_FIELDS: [&str; 18] = [
    "request_id",
    "source",
    "time",
    "key_id",
    "api",
    "model",
    "outcome",
    "error",
    "wait_ms",
    "first_token_ms",
    "duration_ms",
    "charged",
    "refunded",
    "cost",
    "prompt_tokens",
    "cached_tokens",
    "completion_tokens",
    "reasoning_tokens",
];

/// Answers the operator about all workspaces.
pub fn of_all(request: &ConsoleRequest, path: &[&str]) -> Result<ConsoleResponse, Error> {
    match (request.method, path) {
        ("GET", ["statements"]) => {
            let month = MonthQuery::from_query(request.query)?.month();
            request.list(|store| store.statements(month))
        }
        ("GET", ["statements.csv"]) => statements_csv(request, Store::statements),
        ("GET", ["alerts"]) => alerts(request, None, Audience::Operator),
        ("GET", ["requests", id]) => Ok(response::json(&record(request, None, id)?)),
        ("GET", ["last-hour"]) => Ok(response::list(
            &request.live.last_hour().models(Timestamp::now()),
        )),
        ("GET", ["gateway"]) => {
            let (listen, has_tls) = request.live.public_listener();
            Ok(response::json(&json!({"listen": listen, "tls": has_tls})))
        }
        _ => Err(request.not_found()),
    }
}

pub fn of_workspace(
    request: &ConsoleRequest,
    id: u64,
    audience: Audience,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    match (request.method, path) {
        ("GET", ["statement"]) => {
            let month = MonthQuery::from_query(request.query)?.month();
            request.one(|store| store.statement(id, month))
        }
        ("GET", ["statement.csv"]) => statements_csv(request, |store, month| {
            Ok(vec![store.statement(id, month)?])
        }),
        ("GET", ["alerts"]) => alerts(request, Some(id), audience),
        ("GET", ["requests", request_id]) => {
            let record = record(request, Some(id), request_id)?;
            Ok(response::json(&without_routes(&record)))
        }
        ("GET", ["pace"]) => request.one(|store| {
            let workspace = store.workspace(id)?;
            store.pace(&workspace)
        }),
        _ => Err(request.not_found()),
    }
}

fn statements_csv(
    request: &ConsoleRequest,
    read: impl FnOnce(&mut Store, Month) -> Result<Vec<Statement>, StoreError>,
) -> Result<ConsoleResponse, Error> {
    let month = MonthQuery::from_query(request.query)?.month();
    let statements = request.stores.with(|store| read(store, month))?;
    let (columns, lines) = (
        &Statement::COLUMNS,
        statements.iter().flat_map(Statement::lines),
    );
    let csv = [
        export::csv_header(columns),
        export::csv_rows(columns, lines),
    ]
    .concat();
    Ok(response::csv(
        &format!("statement-{month}"),
        PageBody::Whole(csv),
    ))
}

fn alerts(
    request: &ConsoleRequest,
    workspace: Option<u64>,
    audience: Audience,
) -> Result<ConsoleResponse, Error> {
    let (alerts, next) = PageQuery::from_query(request.query)?.read(
        |alert: &Alert| alert.id,
        |before, limit| {
            request
                .stores
                .with(|it| it.alerts(workspace, before, limit))
        },
    )?;
    Ok(match audience {
        Audience::Member => response::page(&alerts, next),
        Audience::Operator => response::page(
            &Vec::from_iter(alerts.iter().map(Alert::with_delivery)),
            next,
        ),
    })
}

fn record(request: &ConsoleRequest, workspace: Option<u64>, id: &str) -> Result<Value, Error> {
    let id = id.parse().map_err(|_| request.not_found())?;
    request.stores.with(|store| store.request(workspace, id))
}

fn without_routes(record: &Value) -> Map<String, Value> {
    let mut shown = Map::from_iter(MEMBER_FIELDS.map(|name| (name.into(), record[name].clone())));
    let attempts = record["attempts"].as_array().map_or(&[][..], |all| all);
    let finished = attempts.iter().find(|it| it["outcome"] == "finished");
    let attempt = finished.or(attempts.last()).unwrap_or(&Value::Null);
    let cache_miss = attempt["cache_miss"].as_str().map(|cause| match cause {
        "first_turn" | "prompt_changed" => cause,
        // The other causes tell whether the route was the same as before.
        _ => "not_cached",
    });
    shown.insert("cache_miss".into(), cache_miss.into());
    shown.insert("changed_message".into(), attempt["changed_message"].clone());
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_cannot_tell_another_route_from_an_eviction() {
        let shown = ["another_route", "evicted"].map(|cause| {
            without_routes(&json!({"attempts": [{"route": cause, "cache_miss": cause}]}))
        });
        assert_eq!(shown[0], shown[1]);
        assert_eq!(shown[0]["cache_miss"], "not_cached");
    }
}
