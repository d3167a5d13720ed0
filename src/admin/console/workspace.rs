//! `/dashboard/api`, and what the operator too can read of one workspace.

use std::io;
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};

use super::input::{Input, unknown};
use super::keys;
use super::queries::{ChargesQuery, PageQuery, ReportQuery};
use super::reports;
use super::request::{Audience, ConsoleRequest};
use super::response::{self, ConsoleResponse};
use super::writes::Writes;
use crate::admission::offered_listings;
use crate::api;
use crate::billing::ModelAccess;
use crate::canonical::{Error, ErrorCode};
use crate::shard::PageBody;
use crate::store::{ChargeRecord, Credit, KeyManager, Store, StoreError, export};

const EXPORT_PIECE_ROWS: u32 = 1000;

/// Answers under `/dashboard/api`. The workspace comes from the key, never from the path or query.
pub fn answer(
    request: &ConsoleRequest,
    writes: &Writes,
    workspace: u64,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    let key = &writes.credentials.key;
    let own_workspace = || request.stores.with(|store| store.workspace(workspace));
    match (request.method, path) {
        ("GET", ["workspace"]) => Ok(response::json(
            &json!({"workspace": own_workspace()?, "key": key}),
        )),
        ("GET", ["models"]) => Ok(models(
            request,
            &ModelAccess::new(&own_workspace()?.settings, Some(key)),
        )),
        ("POST", ["keys"]) => keys::create(request, writes, owner(writes)?, Some(workspace)),
        ("POST" | "PATCH" | "DELETE", ["keys", id, rest @ ..]) => {
            keys::manage(request, writes, owner(writes)?, id, rest)
        }
        _ => read(request, workspace, Audience::Member, path),
    }
}

/// Whoever had the key before its rotation must not be able to take it back.
fn owner(writes: &Writes) -> Result<KeyManager, Error> {
    let credentials = &writes.credentials;
    let message = if !credentials.key.is_owner {
        "Only an owner key can manage keys. Ask the operator for one."
    } else if credentials.is_outgoing() {
        "This key has been rotated. Only its new secret can manage keys."
    } else {
        return Ok(KeyManager::Owner(credentials.key.id));
    };
    Err(Error::new(ErrorCode::PermissionDenied, message))
}

/// The body of `/v1/models` for a caller with this access.
pub fn models(request: &ConsoleRequest, access: &ModelAccess) -> ConsoleResponse {
    let catalog = request.live.catalog();
    let listings = offered_listings(&catalog, access, Instant::now());
    response::whole(response::JSON, api::models::list(&listings))
}

pub fn read(
    request: &ConsoleRequest,
    workspace: u64,
    audience: Audience,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    match (request.method, path) {
        ("GET", ["usage"]) => usage(request, workspace),
        ("GET", ["charges"]) => charges(request, workspace, audience),
        ("GET", ["charges.csv"]) => export(request, workspace),
        ("GET", ["credits"]) => newest_first(
            request,
            |credit: &Credit| credit.id,
            |store, before, limit| store.credits(workspace, before, limit),
        ),
        ("GET", ["keys"]) => request.list(|store| store.keys(Some(workspace))),
        _ => reports::of_workspace(request, workspace, audience, path),
    }
}

fn usage(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let query = ReportQuery::from_query(request.query)?;
    let days = query.days()?;
    request.list(|store| store.usage(workspace, days, &query.groupings()))
}

/// One page of a list. `read` is given the id that its rows must be below, and their number.
pub fn newest_first<Row: Serialize>(
    request: &ConsoleRequest,
    id: impl FnOnce(&Row) -> u64,
    read: impl FnOnce(&mut Store, Option<u64>, u32) -> Result<Vec<Row>, StoreError>,
) -> Result<ConsoleResponse, Error> {
    let read = |before, limit| request.stores.with(|store| read(store, before, limit));
    let (rows, next) = PageQuery::from_query(request.query)?.read(id, read)?;
    Ok(response::page(&rows, next))
}

fn charges(
    request: &ConsoleRequest,
    workspace: u64,
    audience: Audience,
) -> Result<ConsoleResponse, Error> {
    let query = ChargesQuery::from_query(request.query)?;
    let filter = query.filter(workspace);
    let (cursor, limit) = (query.cursor, query.limit.unwrap_or_default().0);
    let page = request
        .stores
        .with(|store| store.charges(&filter, cursor, limit))?;
    let shown = |charge: &ChargeRecord| {
        let mut fields = json!(charge);
        if audience == Audience::Operator {
            fields["attempts"] = json!(charge.attempts);
        }
        fields
    };
    let charges: Vec<Value> = page.charges.iter().map(shown).collect();
    Ok(response::page(&charges, page.next))
}

/// Holds one page at a time, and no transaction or connection while the client reads.
fn export(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let query = ChargesQuery::from_query(request.query)?;
    // An export has every charge that matches, so it takes no paging parameters.
    if query.cursor.is_some() {
        return Err(unknown("cursor"));
    }
    if query.limit.is_some() {
        return Err(unknown("limit"));
    }
    let (stores, filter) = (request.stores.clone(), query.filter(workspace));
    let page = move |after| stores.with(|store| store.charges(&filter, after, EXPORT_PIECE_ROWS));
    // The first page is read now, so that a failure can still set the status.
    let first = page(None)?;
    let rows = |charges| export::csv_rows(&export::COLUMNS, charges);
    let head = [export::csv_header(&export::COLUMNS), rows(first.charges)].concat();
    let mut next = first.next;
    let rest = std::iter::from_fn(move || {
        let piece = page(Some(next.take()?)).map(|page| {
            next = page.next;
            rows(page.charges)
        });
        Some(piece.map_err(io::Error::other))
    });
    Ok(response::csv(
        "charges",
        PageBody::Pieces(Box::new(std::iter::once(Ok(head)).chain(rest))),
    ))
}
