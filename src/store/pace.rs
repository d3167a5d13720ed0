//! How fast a workspace spends, and how long its balance will last.

use jiff::Timestamp;
use serde::Serialize;

use super::{DAY_MILLIS, Day, Key, Result, Store, Workspace, keys};
use crate::canonical::Money;

/// Today counts as one of them.
const WINDOW_DAYS: i64 = 7;
/// Unless a workspace has a `low_balance`, its balance is low if it lasts less long than this.
const LOW_DAYS_DEFAULT: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct SpendingPace {
    pub daily_spend: Money,
    /// `None` if the workspace is unmetered, or has spent nothing of late.
    pub days_left: Option<f64>,
    #[serde(rename = "low")]
    pub is_low: bool,
    /// The balance is low, and would not pay for an average request.
    #[serde(skip)]
    pub is_spent: bool,
}

/// What the days of the window add up to.
struct RecentSpending {
    first_day: Day,
    cost: Money,
    requests: i64,
}

/// It changes whenever a workspace's money or settings do, or those of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FundsVersion([i64; 4]);

impl Store {
    pub fn pace(&mut self, workspace: &Workspace) -> Result<SpendingPace> {
        let now = Timestamp::now();
        let recent = self.sql.find(
            "SELECT MIN(day), CAST(SUM(cost) AS BIGINT), CAST(SUM(requests) AS BIGINT)
             FROM daily_usage WHERE workspace_id = ?1 AND day > ?2 AND cost > 0
             GROUP BY workspace_id",
            &[workspace.id.into(), (Day::from(now).0 - WINDOW_DAYS).into()],
            |row| {
                Ok(RecentSpending {
                    first_day: Day(row.take()?),
                    cost: row.take()?,
                    requests: row.take()?,
                })
            },
        )?;
        let settings = &workspace.settings;
        let daily_spend = recent.as_ref().map_or(Money::ZERO, |it| it.per_day(now));
        if !settings.metered {
            return Ok(SpendingPace {
                daily_spend,
                ..SpendingPace::default()
            });
        }
        let balance = workspace.balance.0.max(0);
        let days_left = (daily_spend.0 > 0).then(|| balance as f64 / daily_spend.0 as f64);
        let is_low = match settings.low_balance {
            Some(threshold) => workspace.balance < threshold,
            None => days_left.is_some_and(|days| days < LOW_DAYS_DEFAULT),
        };
        let request_cost = recent.map(|it| it.cost.0 / it.requests.max(1));
        Ok(SpendingPace {
            daily_spend,
            days_left,
            is_low,
            is_spent: request_cost.is_some_and(|cost| balance == 0 || (is_low && balance < cost)),
        })
    }

    /// Each workspace's id and version.
    pub fn funds_versions(&mut self) -> Result<Vec<(u64, FundsVersion)>> {
        self.sql.query(
            "SELECT id, charged, credited, revision,
                 (SELECT COALESCE(MAX(revision), 0) FROM keys WHERE workspace_id = workspaces.id)
             FROM workspaces",
            &[],
            |row| {
                let id = row.take()?;
                let version = [row.take()?, row.take()?, row.take()?, row.take()?];
                Ok((id, FundsVersion(version)))
            },
        )
    }

    pub fn keys_with_budgets(&mut self, workspace: u64) -> Result<Vec<Key>> {
        let clause = "WHERE workspace_id = ?4 AND budget IS NOT NULL";
        keys::select(&mut self.sql, clause, &[workspace.into()])
    }

    /// The id of a workspace's latest top-up, or 0.
    pub fn latest_top_up(&mut self, workspace: u64) -> Result<u64> {
        self.sql.value(
            "SELECT COALESCE(MAX(id), 0) FROM credits
             WHERE workspace_id = ?1 AND amount > 0 AND refund_of IS NULL",
            &[workspace.into()],
        )
    }
}

impl RecentSpending {
    /// The days before spending began do not count, and a part of one day counts as a whole.
    fn per_day(&self, now: Timestamp) -> Money {
        let millis = (now.as_millisecond() - self.first_day.0 * DAY_MILLIS).max(DAY_MILLIS);
        Money((i128::from(self.cost.0) * i128::from(DAY_MILLIS) / i128::from(millis)) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spending_is_spread_over_the_time_since_it_began() {
        let now = "2027-01-10T12:00Z".parse().unwrap();
        for (began, expected) in [
            ("2027-01-10", 600),
            ("2027-01-09", 400),
            ("2027-01-08", 240),
        ] {
            let recent = RecentSpending {
                first_day: began.parse().unwrap(),
                cost: Money(600),
                requests: 1,
            };
            assert_eq!(recent.per_day(now), Money(expected));
        }
    }
}
