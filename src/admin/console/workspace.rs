//! What can be read of one workspace, by its own keys or by the operator.

use std::io;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Call;
use super::input::Query;
use super::reply::{self, Reply};
use super::stores::Stores;
use crate::canonical::Error;
use crate::shard::PageBody;
use crate::store::{ChargeFilter, ChargeOutcome, ChargeRecord, UsageBy, export};

const EXPORT_PIECE_ROWS: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Never learns of a route.
    Member,
    Operator,
}

/// `/dashboard/api`. The workspace comes from the key, and from nothing that the caller writes.
pub fn answer(call: &Call, workspace: u64, key: u64, path: &[&str]) -> Result<Reply, Error> {
    match (call.method, path) {
        ("GET", ["workspace"]) => call.stores.with(|store| {
            let own = store
                .keys(Some(workspace))?
                .into_iter()
                .find(|it| it.id == key);
            Ok(reply::json(
                &json!({"workspace": store.workspace(workspace)?, "key": own}),
            ))
        }),
        ("GET", ["models"]) => Ok(reply::whole(reply::JSON, call.live.models())),
        _ => read(call, workspace, Reader::Member, path),
    }
}

pub fn read(call: &Call, workspace: u64, reader: Reader, path: &[&str]) -> Result<Reply, Error> {
    match (call.method, path) {
        ("GET", ["usage"]) => usage(call, workspace),
        ("GET", ["charges"]) => charges(call, workspace, reader),
        ("GET", ["charges.csv"]) => {
            let filter = Query::read(call.query, |query| charge_filter(query, workspace))?;
            export(call.stores.clone(), filter)
        }
        ("GET", ["credits"]) => credits(call, workspace),
        ("GET", ["keys"]) => call.list(|store| store.keys(Some(workspace))),
        _ => Err(call.unknown()),
    }
}

fn usage(call: &Call, workspace: u64) -> Result<Reply, Error> {
    let choices = [
        ("day", UsageBy::Day),
        ("model", UsageBy::Model),
        ("key", UsageBy::Key),
    ];
    let (days, by) = Query::read(call.query, |query| Ok((query.days()?, query.by(choices)?)))?;
    call.list(|store| store.usage(workspace, days, &by))
}

fn credits(call: &Call, workspace: u64) -> Result<Reply, Error> {
    let (before, limit) = Query::read(call.query, |query| Ok((query.cursor()?, query.limit()?)))?;
    let mut credits = call
        .stores
        .with(|store| store.credits(workspace, before, limit + 1))?;
    let has_more = credits.len() > limit as usize;
    credits.truncate(limit as usize);
    let next = credits.last().filter(|_| has_more).map(|credit| credit.id);
    Ok(reply::page(&credits, next))
}

fn charges(call: &Call, workspace: u64, reader: Reader) -> Result<Reply, Error> {
    let (filter, cursor, limit) = Query::read(call.query, |query| {
        Ok((
            charge_filter(query, workspace)?,
            query.cursor()?,
            query.limit()?,
        ))
    })?;
    let page = call
        .stores
        .with(|store| store.charges(&filter, cursor, limit))?;
    let shown = |charge: &ChargeRecord| {
        let mut fields = json!(charge);
        if reader == Reader::Operator {
            fields["attempts"] = json!(charge.attempts);
        }
        fields
    };
    let charges: Vec<Value> = page.charges.iter().map(shown).collect();
    Ok(reply::page(&charges, page.next))
}

fn charge_filter(query: &mut Query, workspace: u64) -> Result<ChargeFilter, Error> {
    let outcomes = format!(
        "one of {}",
        ChargeOutcome::ALL.map(ChargeOutcome::as_str).join(", ")
    );
    Ok(ChargeFilter {
        workspace,
        key: query.parsed("key_id", "a key's number")?,
        model: query.parsed("model", "a model's id")?,
        outcome: query.take("outcome", &outcomes, ChargeOutcome::named)?,
        request: query.parsed("request_id", "the x-request-id of a reply")?,
        since: query.since()?,
        until: query.until()?,
    })
}

/// Holds one page at a time, and no transaction or connection while the client reads.
fn export(stores: Arc<Stores>, filter: ChargeFilter) -> Result<Reply, Error> {
    let page = move |after| stores.with(|store| store.charges(&filter, after, EXPORT_PIECE_ROWS));
    // Read now, so that a failure still gets its status.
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
    Ok(reply::csv(PageBody::Pieces(Box::new(
        std::iter::once(Ok(head)).chain(rest),
    ))))
}
