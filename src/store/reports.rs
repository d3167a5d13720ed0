//! Sums over the daily totals. No report reads a charge, so their number does not slow it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::sql::Row;
use super::{Day, Result, Store};
use crate::canonical::Money;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageBy {
    Day,
    Model,
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RevenueBy {
    Day,
    Model,
    Route,
}

/// What the figures of a row have in common.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct ReportGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<Day>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct UsageRow {
    #[serde(flatten)]
    pub group: ReportGroup,
    pub requests: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub reasoning_tokens: u64,
    pub searches: u64,
    pub cost: Money,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RevenueRow {
    #[serde(flatten)]
    pub group: ReportGroup,
    pub requests: u64,
    pub attempts: u64,
    pub hedges: u64,
    pub failures: u64,
    /// What workspaces were charged.
    pub revenue: Money,
    /// What the attempts cost the operator.
    pub cost: Money,
}

impl Store {
    /// Sums a workspace's usage over `days`. `by` must not be empty.
    pub fn usage(
        &mut self,
        workspace: u64,
        days: RangeInclusive<Day>,
        by: &[UsageBy],
    ) -> Result<Vec<UsageRow>> {
        let columns = by.iter().map(|by| match by {
            UsageBy::Day => "day",
            UsageBy::Model => "model",
            UsageBy::Key => "key_id, (SELECT name FROM keys WHERE id = key_id)",
        });
        let statement = grouped_sums(
            columns,
            "requests prompt_tokens cached_tokens completion_tokens reasoning_tokens searches cost",
            "daily_usage WHERE workspace_id = ?1 AND day BETWEEN ?2 AND ?3",
        );
        let params = [workspace.into(), days.start().0.into(), days.end().0.into()];
        self.sql.query(&statement, &params, |row| {
            let mut group = ReportGroup::default();
            for by in by {
                match by {
                    UsageBy::Day => group.day = Some(Day(row.take()?)),
                    UsageBy::Model => group.model = row.take()?,
                    UsageBy::Key => (group.key_id, group.key_name) = (row.take()?, row.take()?),
                }
            }
            UsageRow::read(group, row)
        })
    }

    /// Sums the revenue and cost of all workspaces over `days`. `by` must not be empty.
    pub fn revenue(
        &mut self,
        days: RangeInclusive<Day>,
        by: &[RevenueBy],
    ) -> Result<Vec<RevenueRow>> {
        let columns = by.iter().map(|by| match by {
            RevenueBy::Day => "day",
            RevenueBy::Model => "model",
            RevenueBy::Route => "route",
        });
        let statement = grouped_sums(
            columns,
            "requests attempts hedges failures revenue cost",
            "daily_routes WHERE day BETWEEN ?1 AND ?2",
        );
        let params = [days.start().0.into(), days.end().0.into()];
        self.sql.query(&statement, &params, |row| {
            let mut group = ReportGroup::default();
            for by in by {
                match by {
                    RevenueBy::Day => group.day = Some(Day(row.take()?)),
                    RevenueBy::Model => group.model = row.take()?,
                    RevenueBy::Route => group.route = row.take()?,
                }
            }
            RevenueRow::read(group, row)
        })
    }
}

/// Each group is a column, and after it any expression that depends on that column alone.
fn grouped_sums<'a>(groups: impl Iterator<Item = &'a str>, figures: &str, source: &str) -> String {
    let groups: Vec<_> = groups.collect();
    let keys: Vec<_> = groups
        .iter()
        .filter_map(|group| group.split(',').next())
        .collect();
    let sums: Vec<_> = figures
        .split(' ')
        .map(|figure| format!("CAST(SUM({figure}) AS BIGINT)"))
        .collect();
    let [groups, sums, keys] = [groups.join(", "), sums.join(", "), keys.join(", ")];
    format!("SELECT {groups}, {sums} FROM {source} GROUP BY {keys} ORDER BY {keys}")
}

impl UsageRow {
    fn read(group: ReportGroup, row: &mut Row) -> Result<Self> {
        Ok(Self {
            group,
            requests: row.take()?,
            prompt_tokens: row.take()?,
            cached_tokens: row.take()?,
            completion_tokens: row.take()?,
            reasoning_tokens: row.take()?,
            searches: row.take()?,
            cost: row.take()?,
        })
    }
}

impl RevenueRow {
    fn read(group: ReportGroup, row: &mut Row) -> Result<Self> {
        Ok(Self {
            group,
            requests: row.take()?,
            attempts: row.take()?,
            hedges: row.take()?,
            failures: row.take()?,
            revenue: row.take()?,
            cost: row.take()?,
        })
    }
}
