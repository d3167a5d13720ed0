//! Writes a batch of charges with every total that follows from them, exactly once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::folds::folded_days;
use super::sql::{Row, Sql, SqlValue};
use super::tables::CHARGES;
use super::{AttemptOutcome, AttemptRecord, Charge, Day, FundsOwner, NodeId, Result, Store};
use crate::canonical::{Money, Purpose, RequestId};

const CHARGE_COLUMNS: usize = CHARGES.columns.len();
const CHARGES_PER_LOOKUP_MAX: usize = 32;

/// A charge and who pays it.
#[derive(Clone, Debug)]
pub struct ChargeEntry {
    pub workspace: u64,
    pub key: u64,
    pub charge: Charge,
}

impl Store {
    /// Writes charges that no gateway served, to fill a ledger for a test or a benchmark.
    pub fn import(&mut self, entries: &[ChargeEntry]) -> Result<()> {
        self.sql.write(|sql| append(sql, entries))
    }

    /// Adds to the routes' totals what requests cost that brought no revenue.
    pub fn write_uncharged(&mut self, attempts: &UnchargedAttempts) -> Result<()> {
        self.sql.write(|sql| {
            let mut groups = attempts.0.iter();
            groups.try_for_each(|((day, model, route), sums)| {
                add_to_route(sql, *day, model, route, *sums)
            })
        })
    }

    /// Writes those of the charges whose requests have none yet, so it may be repeated freely.
    /// A charge of a folded day may have been written and removed, so it is only counted.
    pub(super) fn write_missing(&mut self, entries: &[ChargeEntry]) -> Result<usize> {
        self.sql.write(|sql| {
            let mut charged = charged_requests(sql, entries)?;
            let mut missing = entries.to_vec();
            missing.retain(|entry| charged.insert(entry.charge.request_id));
            let day = |entry: &ChargeEntry| Day::from(entry.charge.request_id);
            let folded = match missing.iter().map(day).min() {
                Some(first) => folded_days(sql, first)?,
                None => return Ok(0),
            };
            let of_folded_day = |it: &mut ChargeEntry| folded.contains(&(it.workspace, day(it)));
            let set_aside = missing.extract_if(.., of_folded_day).count();
            append(sql, &missing)?;
            Ok(set_aside)
        })
    }

    /// `spent` is the part of the charges that came out of each of the node's leases. A batch may
    /// be sent again when its commit went unanswered: its number shows whether it is there.
    pub(crate) fn write_batch(
        &mut self,
        node: NodeId,
        number: u64,
        entries: &[ChargeEntry],
        spent: impl Iterator<Item = (FundsOwner, Money)>,
    ) -> Result<()> {
        self.sql.write(|sql| {
            let advanced = sql.execute(
                "INSERT INTO nodes (id, batch) VALUES (?1, ?2) ON CONFLICT (id)
                 DO UPDATE SET batch = excluded.batch WHERE nodes.batch < excluded.batch",
                &[node.into(), number.into()],
            )?;
            if advanced == 0 {
                return Ok(());
            }
            for (owner, amount) in spent {
                let [kind, id] = owner.columns();
                sql.execute(
                    "UPDATE leases SET amount = amount - ?4
                     WHERE owner_kind = ?1 AND owner_id = ?2 AND node_id = ?3",
                    &[kind, id, node.into(), amount.into()],
                )?;
            }
            append(sql, entries)
        })
    }
}

/// Finds the charged requests that share a workspace and a time, which are indexed, with an entry.
fn charged_requests(sql: &mut Sql, entries: &[ChargeEntry]) -> Result<HashSet<RequestId>> {
    let mut times: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for entry in entries {
        let time = entry.charge.request_id.unix_millis();
        times.entry(entry.workspace).or_default().push(time);
    }
    let marks = ["?"; CHARGES_PER_LOOKUP_MAX].join(", ");
    let statement = format!(
        "SELECT request_id FROM charges WHERE workspace_id = ? AND requested_at IN ({marks})"
    );
    let mut charged = HashSet::new();
    for (workspace, times) in times {
        for times in times.chunks(CHARGES_PER_LOOKUP_MAX) {
            let times = times.iter().cycle().take(CHARGES_PER_LOOKUP_MAX);
            let params = [&workspace].into_iter().chain(times);
            let params: Vec<_> = params.map(|&it| it.into()).collect();
            charged.extend(sql.query(&statement, &params, Row::take::<RequestId>)?);
        }
    }
    Ok(charged)
}

fn append(sql: &mut Sql, entries: &[ChargeEntry]) -> Result<()> {
    let mut values = Vec::with_capacity(entries.len() * CHARGE_COLUMNS);
    let mut totals = BatchTotals::default();
    for (id, entry) in (sql.next_id("charges")?..).zip(entries) {
        values.extend(row(id, entry));
        totals.add(entry);
    }
    sql.insert(CHARGES.name, CHARGES.columns, &values)?;
    totals.write(sql)
}

/// The values are in the order of the columns of [`CHARGES`].
fn row(id: u64, entry: &ChargeEntry) -> [SqlValue<'_>; CHARGE_COLUMNS] {
    let charge = &entry.charge;
    let tokens = charge.usage.tokens;
    let millis = |duration: Duration| duration.as_millis() as u64;
    let attempts = charge.attempts.iter();
    let attempts: Vec<_> = attempts
        .map(|it| (&*it.route, it.purpose, it.outcome, it.cost.0))
        .collect();
    let attempts = serde_json::to_string(&attempts).expect("text and numbers serialize");
    [
        id.into(),
        charge.request_id.into(),
        charge.request_id.unix_millis().into(),
        entry.workspace.into(),
        entry.key.into(),
        (*charge.model).into(),
        tokens.prompt.into(),
        tokens.cached.into(),
        tokens.completion.into(),
        tokens.reasoning.into(),
        charge.usage.searches.unwrap_or(0).into(),
        charge.prices.input.into(),
        charge.prices.cached.into(),
        charge.prices.output.into(),
        charge.search_price.into(),
        charge.usage.cost.into(),
        charge.estimated.into(),
        charge.outcome.as_str().into(),
        charge.first_token.map(millis).into(),
        millis(charge.duration).into(),
        attempts.into(),
    ]
}

/// The sums of a batch, so that each total is written once. Each array is in the order of the
/// columns that [`Self::write`] names.
#[derive(Default)]
struct BatchTotals<'a> {
    workspaces: BTreeMap<u64, Money>,
    keys: BTreeMap<u64, Money>,
    usage: BTreeMap<(u64, i64, u64, &'a str), [i64; 7]>,
    routes: BTreeMap<(i64, &'a str, &'a str), RouteSums>,
}

impl<'a> BatchTotals<'a> {
    fn add(&mut self, entry: &'a ChargeEntry) {
        let charge = &entry.charge;
        let (usage, model) = (charge.usage, &*charge.model);
        let day = Day::from(charge.request_id).0;
        *self.workspaces.entry(entry.workspace).or_default() += usage.cost;
        *self.keys.entry(entry.key).or_default() += usage.cost;
        let group = (entry.workspace, day, entry.key, model);
        accumulate(
            self.usage.entry(group).or_default(),
            [
                1,
                usage.tokens.prompt.into(),
                usage.tokens.cached.into(),
                usage.tokens.completion.into(),
                usage.tokens.reasoning.into(),
                usage.searches.unwrap_or(0).into(),
                usage.cost.0,
            ],
        );
        let server = AttemptRecord::position_of_server(&charge.attempts);
        for (index, attempt) in charge.attempts.iter().enumerate() {
            let has_served = server == Some(index);
            accumulate(
                self.routes.entry((day, model, &attempt.route)).or_default(),
                route_sums(attempt, has_served.then_some(usage.cost)),
            );
        }
    }

    fn write(self, sql: &mut Sql) -> Result<()> {
        for (id, cost) in self.workspaces {
            let statement = "UPDATE workspaces SET charged = charged + ?2 WHERE id = ?1";
            sql.execute(statement, &[id.into(), cost.into()])?;
        }
        for (id, cost) in self.keys {
            let statement = "UPDATE keys SET spent = spent + ?2 WHERE id = ?1";
            sql.execute(statement, &[id.into(), cost.into()])?;
        }
        for ((workspace, day, key, model), sums) in self.usage {
            let mut row = vec![workspace.into(), day.into(), key.into(), model.into()];
            row.extend(sums.map(SqlValue::from));
            sql.execute(
                "INSERT INTO daily_usage AS sum (
                     workspace_id, day, key_id, model, requests, prompt_tokens, cached_tokens,
                     completion_tokens, reasoning_tokens, searches, cost)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (workspace_id, day, key_id, model) DO UPDATE SET
                     requests = sum.requests + excluded.requests,
                     prompt_tokens = sum.prompt_tokens + excluded.prompt_tokens,
                     cached_tokens = sum.cached_tokens + excluded.cached_tokens,
                     completion_tokens = sum.completion_tokens + excluded.completion_tokens,
                     reasoning_tokens = sum.reasoning_tokens + excluded.reasoning_tokens,
                     searches = sum.searches + excluded.searches,
                     cost = sum.cost + excluded.cost",
                &row,
            )?;
        }
        for ((day, model, route), sums) in self.routes {
            add_to_route(sql, day, model, route, sums)?;
        }
        Ok(())
    }
}

/// The attempts of requests that were not charged, summed by day, model and route.
#[derive(Default)]
pub struct UnchargedAttempts(BTreeMap<(i64, Arc<str>, Arc<str>), RouteSums>);

impl UnchargedAttempts {
    pub fn add(&mut self, request: RequestId, model: &Arc<str>, attempt: &AttemptRecord) {
        let group = (Day::from(request).0, model.clone(), attempt.route.clone());
        accumulate(self.0.entry(group).or_default(), route_sums(attempt, None));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// They are in the order of the columns that [`add_to_route`] names.
type RouteSums = [i64; 6];

/// The one attempt that served a request is given its `revenue`.
fn route_sums(attempt: &AttemptRecord, revenue: Option<Money>) -> RouteSums {
    [
        revenue.is_some().into(),
        1,
        (attempt.purpose == Purpose::Hedge).into(),
        (attempt.outcome == AttemptOutcome::Failed).into(),
        revenue.unwrap_or_default().0,
        attempt.cost.0,
    ]
}

fn add_to_route(sql: &mut Sql, day: i64, model: &str, route: &str, sums: RouteSums) -> Result<()> {
    let mut row = vec![day.into(), model.into(), route.into()];
    row.extend(sums.map(SqlValue::from));
    sql.execute(
        "INSERT INTO daily_routes AS sum (
             day, model, route, requests, attempts, hedges, failures, revenue, cost)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT (day, model, route) DO UPDATE SET
             requests = sum.requests + excluded.requests,
             attempts = sum.attempts + excluded.attempts,
             hedges = sum.hedges + excluded.hedges,
             failures = sum.failures + excluded.failures,
             revenue = sum.revenue + excluded.revenue,
             cost = sum.cost + excluded.cost",
        &row,
    )?;
    Ok(())
}

fn accumulate<const N: usize>(sums: &mut [i64; N], more: [i64; N]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum = sum.saturating_add(more);
    }
}
