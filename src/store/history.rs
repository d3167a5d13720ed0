//! Pages of charges, newest first. A page costs the same however many charges there are.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;

use super::sql::{DatabaseKind, Row, Sql, SqlValue};
use super::{AttemptRecord, ChargeOutcome, DAY_MILLIS, Result, Store, StoreError, label};
use crate::canonical::{Money, RequestId};

#[derive(Clone, Debug, Default)]
pub struct ChargeFilter {
    pub workspace: u64,
    pub key: Option<u64>,
    pub model: Option<String>,
    pub outcome: Option<ChargeOutcome>,
    pub request: Option<RequestId>,
    /// The earliest time that is included.
    pub since: Option<Timestamp>,
    /// The first time that is left out.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct ChargePage {
    pub charges: Vec<ChargeRecord>,
    /// `None` on the last page.
    pub next: Option<ChargeCursor>,
}

/// A place in the order of charges. It tells nothing of other workspaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChargeCursor(RequestId);

/// A charge as it is read back. It serializes to what its workspace may see.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChargeRecord {
    pub request_id: RequestId,
    pub time: Timestamp,
    pub key_id: u64,
    pub key_name: String,
    pub model: String,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub completion_tokens: u32,
    pub reasoning_tokens: u32,
    pub searches: u32,
    pub input_price: Money,
    pub cached_price: Money,
    pub output_price: Money,
    pub search_price: Money,
    pub cost: Money,
    pub estimated: bool,
    pub outcome: ChargeOutcome,
    pub first_token_ms: Option<u64>,
    pub duration_ms: u64,
    pub refunded: bool,
    /// Only the operator may see these.
    #[serde(skip)]
    pub attempts: Vec<AttemptRecord>,
}

impl ChargeFilter {
    pub fn for_workspace(workspace: u64) -> Self {
        Self {
            workspace,
            ..Self::default()
        }
    }
}

impl Store {
    pub fn charges(
        &mut self,
        filter: &ChargeFilter,
        after: Option<ChargeCursor>,
        limit: u32,
    ) -> Result<ChargePage> {
        let limit = limit.max(1) as usize;
        let mut query = PageQuery::new(filter, after, limit + 1);
        let mut charges = Vec::new();
        for series in query.series(&mut self.sql)? {
            charges.extend(query.newest(&mut self.sql, series)?);
            charges.sort_by_key(|charge| std::cmp::Reverse(charge.request_id));
            charges.truncate(query.count);
            if let Some(oldest) = charges.get(limit) {
                // From here on, only a newer charge can get onto the page.
                query.first = oldest.time.as_millisecond();
            }
        }
        let has_more = charges.len() > limit;
        charges.truncate(limit);
        let last = charges.last().filter(|_| has_more);
        let next = last.map(|charge| ChargeCursor(charge.request_id));
        Ok(ChargePage { charges, next })
    }
}

/// A key and a model, whose charges lie together in one index.
type Series = (u64, String);

/// The reading of one page, which may take a query for each series.
struct PageQuery<'a> {
    filter: &'a ChargeFilter,
    after: Option<ChargeCursor>,
    count: usize,
    /// The earliest and latest time, inclusive.
    first: i64,
    last: i64,
}

impl<'a> PageQuery<'a> {
    fn new(filter: &'a ChargeFilter, after: Option<ChargeCursor>, count: usize) -> Self {
        let time = |id: RequestId| id.unix_millis() as i64;
        let exact = filter.request.map(time);
        let since = filter.since.map(Timestamp::as_millisecond);
        let until = filter.until.map(|until| until.as_millisecond() - 1);
        let ends = [exact, until, after.map(|cursor| time(cursor.0))];
        Self {
            filter,
            after,
            count,
            first: exact.max(since).unwrap_or(0),
            last: ends.into_iter().flatten().min().unwrap_or(i64::MAX),
        }
    }

    /// One index serves a filter by key, by model or by both: the daily totals name the series
    /// that match, and each is read in order. `None` stands for all of the workspace's charges.
    fn series(&self, sql: &mut Sql) -> Result<Vec<Option<Series>>> {
        let filter = self.filter;
        if (filter.key.is_none() && filter.model.is_none()) || self.wants_rare_outcome() {
            return Ok(vec![None]);
        }
        sql.query(
            "SELECT key_id, model FROM daily_usage
             WHERE workspace_id = ?1 AND day BETWEEN ?2 AND ?3
                 AND key_id = COALESCE(?4, key_id) AND model = COALESCE(?5, model)
             GROUP BY key_id, model ORDER BY MAX(day) DESC",
            &[
                filter.workspace.into(),
                (self.first / DAY_MILLIS).into(),
                (self.last / DAY_MILLIS).into(),
                filter.key.into(),
                self.model()?.into(),
            ],
            |row| Ok(Some((row.take()?, row.take()?))),
        )
    }

    /// Charges that did not complete have an index of their own, which is far shorter than a series.
    fn wants_rare_outcome(&self) -> bool {
        self.filter
            .outcome
            .is_some_and(|outcome| outcome != ChargeOutcome::Completed)
    }

    fn model(&self) -> Result<Option<String>> {
        let model = self
            .filter
            .model
            .as_deref()
            .map(|id| label("a model id", id));
        Ok(model.transpose()?.map(str::to_lowercase))
    }

    fn newest(&self, sql: &mut Sql, series: Option<Series>) -> Result<Vec<ChargeRecord>> {
        let mut conditions: Vec<(&str, SqlValue)> = vec![
            ("workspace_id = ?", self.filter.workspace.into()),
            ("requested_at >= ?", self.first.into()),
            ("requested_at <= ?", self.last.into()),
        ];
        if let Some((key, model)) = series {
            conditions.extend([("key_id = ?", key.into()), ("model = ?", model.into())]);
        }
        if let Some(request) = self.filter.request {
            conditions.push(("request_id = ?", request.into()));
        }
        if let Some(ChargeCursor(request)) = self.after {
            conditions.push(("request_id < ?", request.into()));
        }
        if let Some(outcome) = self.filter.outcome {
            conditions.push(("outcome = ?", outcome.as_str().into()));
        }
        if self.wants_rare_outcome() {
            conditions.extend([
                // This repeats the condition of the partial index, which lets the planner use it.
                (
                    "outcome <> 'completed' AND key_id = COALESCE(?, key_id)",
                    self.filter.key.into(),
                ),
                ("model = COALESCE(?, model)", self.model()?.into()),
            ]);
        }
        // With no statistics, SQLite would rather walk all of the workspace's charges by time.
        let index = match sql.kind() {
            DatabaseKind::Sqlite if self.wants_rare_outcome() => "INDEXED BY charges_not_completed",
            _ => "",
        };
        let (conditions, mut params): (Vec<_>, Vec<_>) = conditions.into_iter().unzip();
        params.push((self.count as u64).into());
        let statement = format!(
            "SELECT request_id, requested_at, key_id, (SELECT name FROM keys WHERE id = key_id),
                    model, prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens,
                    searches, input_price, cached_price, output_price, search_price, cost,
                    estimated, outcome, first_token_ms, duration_ms,
                    (SELECT COUNT(*) FROM credits WHERE refund_of = request_id), attempts
             FROM charges {index} WHERE {} ORDER BY requested_at DESC, request_id DESC LIMIT ?",
            conditions.join(" AND ")
        );
        sql.query(&statement, &params, read)
    }
}

fn read(row: &mut Row) -> Result<ChargeRecord> {
    Ok(ChargeRecord {
        request_id: row.take()?,
        time: row.take()?,
        key_id: row.take()?,
        key_name: row.take()?,
        model: row.take()?,
        prompt_tokens: row.take()?,
        cached_tokens: row.take()?,
        completion_tokens: row.take()?,
        reasoning_tokens: row.take()?,
        searches: row.take()?,
        input_price: row.take()?,
        cached_price: row.take()?,
        output_price: row.take()?,
        search_price: row.take()?,
        cost: row.take()?,
        estimated: row.take()?,
        outcome: ChargeOutcome::named(&row.take::<String>()?).ok_or_else(StoreError::damaged)?,
        first_token_ms: row.take()?,
        duration_ms: row.take()?,
        refunded: row.take()?,
        attempts: read_attempts(&row.take::<String>()?)?,
    })
}

pub(super) fn read_attempts(json: &str) -> Result<Vec<AttemptRecord>> {
    let stored: Vec<_> = serde_json::from_str(json).map_err(|_| StoreError::damaged())?;
    let attempt = |(route, purpose, outcome, nanos): (String, _, _, _)| AttemptRecord {
        route: route.into(),
        purpose,
        outcome,
        cost: Money(nanos),
    };
    Ok(stored.into_iter().map(attempt).collect())
}

impl fmt::Display for ChargeCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ChargeCursor {
    type Err = StoreError;

    fn from_str(typed: &str) -> Result<Self> {
        let invalid = |_| StoreError::Invalid("this is not a cursor from an earlier page".into());
        typed.parse().map(Self).map_err(invalid)
    }
}

impl Serialize for ChargeCursor {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
