//! The charges that were refunded, by the days on which they were made.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::history::read_attempts;
use super::sql::{DatabaseKind, Sql};
use super::{AttemptRecord, DAY_MILLIS, Day, Result};
use crate::canonical::{Money, RequestId};

/// A request's id begins with its time, in this many hexadecimal digits.
const TIME_DIGITS: u32 = 12;

pub(super) struct RefundedCharge {
    pub workspace: u64,
    pub day: Day,
    pub key: u64,
    pub model: String,
    /// The route that its revenue counts for.
    pub route: Option<Arc<str>>,
    pub amount: Money,
}

/// It reads one charge for each refund, and no others.
pub(super) fn of_days(
    sql: &mut Sql,
    workspace: Option<u64>,
    days: &RangeInclusive<Day>,
) -> Result<Vec<RefundedCharge>> {
    let first_id = |day: i64| RequestId::new((day * DAY_MILLIS).max(0) as u64, 0);
    // SQLite keeps the order of a cross join.
    let statement = format!(
        "SELECT charges.workspace_id, requested_at / {DAY_MILLIS}, key_id, model, attempts, amount
         FROM credits CROSS JOIN charges
         WHERE refund_of >= ?1 AND refund_of < ?2
             AND credits.workspace_id = COALESCE(?3, credits.workspace_id)
             AND charges.workspace_id = credits.workspace_id
             AND requested_at = {} AND request_id = refund_of",
        time_of_refunded_request(sql.kind())
    );
    let (start, end) = (first_id(days.start().0), first_id(days.end().0 + 1));
    let parameters = [start.into(), end.into(), workspace.into()];
    sql.query(&statement, &parameters, |row| {
        let (workspace, day, key, model) = (row.take()?, row.take()?, row.take()?, row.take()?);
        let attempts = read_attempts(&row.take::<String>()?)?;
        let served = AttemptRecord::position_of_server(&attempts);
        Ok(RefundedCharge {
            workspace,
            day: Day(day),
            key,
            model,
            route: served.map(|position| attempts[position].route.clone()),
            amount: row.take()?,
        })
    })
}

/// Charges are indexed by time and not by id, so the join needs the time that the id holds.
pub(super) fn time_of_refunded_request(kind: DatabaseKind) -> String {
    let hex = match kind {
        DatabaseKind::Sqlite => "instr('0123456789ABCDEF', substr(hex(refund_of), #, 1))",
        DatabaseKind::Postgres => {
            "strpos('0123456789abcdef', substr(encode(refund_of, 'hex'), #, 1))"
        }
    };
    let terms = (1..=TIME_DIGITS).map(|place| {
        let digit = hex.replace('#', &place.to_string());
        format!(
            "CAST({digit} - 1 AS BIGINT) * {}",
            16u64.pow(TIME_DIGITS - place)
        )
    });
    Vec::from_iter(terms).join(" + ")
}
