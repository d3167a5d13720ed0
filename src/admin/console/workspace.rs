//! What can be read of one workspace, by its own keys or by the operator.

use std::io;

use serde_json::{Value, json};

use super::input::{Input, unknown};
use super::queries::{ChargesQuery, CreditsQuery, ReportQuery};
use super::request::ConsoleRequest;
use super::response::{self, ConsoleResponse};
use crate::canonical::Error;
use crate::shard::PageBody;
use crate::store::{ChargeRecord, export};

const EXPORT_PIECE_ROWS: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// A member of the workspace is never shown a route.
    Member,
    Operator,
}

/// Answers under `/dashboard/api`. The workspace comes from the key, never from the path or query.
pub fn answer(
    request: &ConsoleRequest,
    workspace: u64,
    key: u64,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    match (request.method, path) {
        ("GET", ["workspace"]) => request.stores.with(|store| {
            let own = store
                .keys(Some(workspace))?
                .into_iter()
                .find(|it| it.id == key);
            Ok(response::json(
                &json!({"workspace": store.workspace(workspace)?, "key": own}),
            ))
        }),
        ("GET", ["models"]) => Ok(response::whole(response::JSON, request.live.models())),
        _ => read(request, workspace, Audience::Member, path),
    }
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
        ("GET", ["credits"]) => credits(request, workspace),
        ("GET", ["keys"]) => request.list(|store| store.keys(Some(workspace))),
        _ => Err(request.not_found()),
    }
}

fn usage(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let query = ReportQuery::from_query(request.query)?;
    let days = query.days()?;
    request.list(|store| store.usage(workspace, days, &query.groupings()))
}

fn credits(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let query = CreditsQuery::from_query(request.query)?;
    let (before, limit) = (query.cursor, query.limit.unwrap_or_default().0);
    let mut credits = request
        .stores
        .with(|store| store.credits(workspace, before, limit + 1))?;
    let has_more = credits.len() > limit as usize;
    credits.truncate(limit as usize);
    let next = credits.last().filter(|_| has_more).map(|credit| credit.id);
    Ok(response::page(&credits, next))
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
    let head = [export::csv_header(), export::csv_rows(&first.charges)].concat();
    let mut next = first.next;
    let rest = std::iter::from_fn(move || {
        let piece = page(Some(next.take()?)).map(|page| {
            next = page.next;
            export::csv_rows(&page.charges)
        });
        Some(piece.map_err(io::Error::other))
    });
    Ok(response::csv(PageBody::Pieces(Box::new(
        std::iter::once(Ok(head)).chain(rest),
    ))))
}
