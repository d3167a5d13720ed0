//! Budgets: the most that a workspace or a key may spend in a day, a week or a month.

use std::ops::Range;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::sql::{Row, SqlValue};
use super::{Day, Result, StoreError};
use crate::canonical::Money;

/// The first day of Unix time was a Thursday.
const DAYS_FROM_MONDAY_TO_EPOCH: i64 = 3;

/// Periods are in UTC, and a week begins on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    Week,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub amount: Money,
    pub period: Period,
}

/// `None` keeps a part as it is, and `Some(None)` removes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetChange {
    pub amount: Option<Option<Money>>,
    pub period: Option<Option<Period>>,
}

/// How much of a budget the present period has used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetUse {
    pub spent: Money,
    pub resets_at: Timestamp,
    pub is_used_up: bool,
}

impl Period {
    const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The days of the period that `day` is in.
    pub fn around(self, day: Day) -> Range<Day> {
        let (elapsed, length) = match (self, day.start()) {
            (Self::Week, _) => ((day.0 + DAYS_FROM_MONDAY_TO_EPOCH).rem_euclid(7), 7),
            (Self::Month, Some(start)) => {
                let date = TimeZone::UTC.to_datetime(start).date();
                (i64::from(date.day()) - 1, date.days_in_month().into())
            }
            (Self::Day, _) | (Self::Month, None) => (0, 1),
        };
        Day(day.0 - elapsed)..Day(day.0 - elapsed + length)
    }

    /// When the period that `day` is in gives way to the next.
    pub fn reset_after(self, day: Day) -> Timestamp {
        self.around(day).end.start().unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let is_named = |period: &Self| period.as_str().eq_ignore_ascii_case(typed.trim());
        let period = Self::ALL.into_iter().find(is_named);
        period.ok_or("write day, week or month")
    }
}

impl BudgetChange {
    pub(super) fn is_empty(self) -> bool {
        self.amount.is_none() && self.period.is_none()
    }

    /// A new budget is monthly unless the change names a period.
    pub(super) fn applied_to(self, budget: Option<Budget>) -> Result<Option<Budget>> {
        let amount = self.amount.unwrap_or(budget.map(|it| it.amount));
        let kept_period = budget.map_or(Period::Month, |it| it.period);
        let problem = match (amount, self.period) {
            (None, None | Some(None)) => return Ok(None),
            (None, Some(Some(_))) => "a period needs a budget",
            (Some(_), Some(None)) => "a budget needs a period",
            (Some(amount), period) => {
                let period = period.flatten().unwrap_or(kept_period);
                return Ok(Some(Budget { amount, period }));
            }
        };
        Err(StoreError::mistake("budget_period", problem))
    }
}

impl Budget {
    /// Takes the two columns that [`Self::columns`] gives.
    pub(super) fn read(row: &mut Row) -> Result<Option<Self>> {
        let (amount, period): (Option<Money>, Option<String>) = (row.take()?, row.take()?);
        let Some((amount, period)) = amount.zip(period) else {
            return Ok(None);
        };
        let period = period.parse().map_err(|_| StoreError::damaged())?;
        Ok(Some(Self { amount, period }))
    }

    pub(super) fn columns(budget: Option<Self>) -> [SqlValue<'static>; 2] {
        [
            budget.map(|it| it.amount).into(),
            budget.map(|it| it.period.as_str()).into(),
        ]
    }

    pub(super) fn flat<S: Serializer>(budget: &Option<Self>, out: S) -> Result<S::Ok, S::Error> {
        let (amount, period) = budget.map(|it| (it.amount, it.period)).unzip();
        json!({"budget": amount, "budget_period": period}).serialize(out)
    }
}

impl BudgetUse {
    /// Two columns that sum the present period, for a query that has the column `budget_period`.
    /// `whose` picks rows of `daily_usage`. The query begins with [`Self::parameters`].
    pub(super) fn select(whose: &str) -> String {
        let sums = ["cost", "requests"].map(|column| {
            format!(
                "(SELECT CAST(COALESCE(SUM({column}), 0) AS BIGINT) FROM daily_usage
                  WHERE {whose} AND day >= CASE budget_period
                      WHEN 'day' THEN CAST(?1 AS BIGINT)
                      WHEN 'week' THEN CAST(?2 AS BIGINT)
                      WHEN 'month' THEN CAST(?3 AS BIGINT) END)"
            )
        });
        sums.join(", ")
    }

    /// The first day of each present period, and then the query's own parameters from `?4` on.
    pub(super) fn parameters<'a>(now: Timestamp, own: &[SqlValue<'a>]) -> Vec<SqlValue<'a>> {
        let first_days = Period::ALL.map(|period| period.around(now.into()).start.0.into());
        [&first_days, own].concat()
    }

    /// Takes the columns of [`Self::select`].
    pub(super) fn read(
        row: &mut Row,
        budget: Option<Budget>,
        now: Timestamp,
    ) -> Result<Option<Self>> {
        let (spent, requests) = (row.take()?, row.take()?);
        Ok(budget.map(|budget| Self {
            spent,
            resets_at: budget.period.reset_after(now.into()),
            is_used_up: is_used_up(budget.amount, spent, requests),
        }))
    }

    pub(super) fn flat<S: Serializer>(used: &Option<Self>, out: S) -> Result<S::Ok, S::Error> {
        let fields = json!({
            "budget_spent": used.map(|it| it.spent),
            "budget_resets_at": used.map(|it| it.resets_at),
            "budget_used_up": used.map(|it| it.is_used_up),
        });
        fields.serialize(out)
    }
}

/// Requests stop just short of a limit, so one that is nine tenths spent counts as used up when the
/// rest would not pay for an average request.
pub(super) fn is_used_up(limit: Money, spent: Money, requests: i64) -> bool {
    let left = (limit - spent).0;
    left <= 0 || (left <= limit.0 / 10 && left < spent.0 / requests.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let day = |date: &str| date.parse::<Day>().unwrap();
        for (period, within, first, next) in [
            (Period::Day, "2027-12-31", "2027-12-31", "2028-01-01"),
            (Period::Week, "2027-01-03", "2026-12-28", "2027-01-04"),
            (Period::Week, "2027-01-04", "2027-01-04", "2027-01-11"),
            (Period::Month, "2028-02-29", "2028-02-01", "2028-03-01"),
            (Period::Month, "2027-12-01", "2027-12-01", "2028-01-01"),
        ] {
            assert_eq!(period.around(day(within)), day(first)..day(next));
        }
    }

    #[test]
    fn a_limit_is_used_up_when_the_rest_buys_no_request() {
        for (spent, requests, expected) in [
            (0, 0, false),
            (600, 1, false),
            (950, 95, false),
            (995, 95, true),
            (1000, 5000, true),
        ] {
            assert_eq!(is_used_up(Money(1000), Money(spent), requests), expected);
        }
    }
}
