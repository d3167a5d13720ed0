//! Sums over the daily totals. A report reads no charge but refunded ones, so their number does not
//! slow it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::refunds::{self, RefundedCharge};
use super::sql::{Row, Sql};
use super::{Day, Result, Store, StoreError};
use crate::canonical::Money;

/// The columns of `daily_usage` that [`UsageFigures::read`] takes.
pub(super) const USAGE_FIGURES: &str =
    "requests prompt_tokens cached_tokens completion_tokens reasoning_tokens searches cost";
/// Naming every workspace lets an index that begins with the workspace serve.
pub(super) const EVERY_WORKSPACE: &str = "workspace_id IN (SELECT id FROM workspaces)";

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
    Workspace,
    Model,
    Route,
}

#[derive(Clone, Copy)]
enum Dimension {
    Day,
    Workspace,
    Model,
    Key,
    Route,
}

/// What the figures of a row have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct ReportGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<Day>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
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
pub struct ReportRow<Figures> {
    #[serde(flatten)]
    pub group: ReportGroup,
    #[serde(flatten)]
    pub figures: Figures,
    /// What has been given back of the row's charges. The figures are not net of it.
    pub refunds: Money,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct UsageFigures {
    pub requests: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub reasoning_tokens: u64,
    pub searches: u64,
    pub cost: Money,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RevenueFigures {
    pub requests: u64,
    /// What workspaces were charged.
    pub revenue: Money,
    /// These are not kept by workspace.
    #[serde(flatten)]
    pub attempts: Option<AttemptFigures>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct AttemptFigures {
    pub attempts: u64,
    pub hedges: u64,
    pub failures: u64,
    /// What the attempts cost the operator.
    pub cost: Money,
}

struct Report<'a> {
    /// A table, and the start of a condition on it. `?3` is the workspace.
    source: &'a str,
    figures: &'a str,
    workspace: Option<u64>,
    days: RangeInclusive<Day>,
    by: Vec<Dimension>,
}

impl Store {
    /// Sums a workspace's usage over `days`. `by` must not be empty.
    pub fn usage(
        &mut self,
        workspace: u64,
        days: RangeInclusive<Day>,
        by: &[UsageBy],
    ) -> Result<Vec<ReportRow<UsageFigures>>> {
        let dimension = |by: &UsageBy| match by {
            UsageBy::Day => Dimension::Day,
            UsageBy::Model => Dimension::Model,
            UsageBy::Key => Dimension::Key,
        };
        let report = Report {
            source: "daily_usage WHERE workspace_id = ?3 AND",
            figures: USAGE_FIGURES,
            workspace: Some(workspace),
            days,
            by: by.iter().map(dimension).collect(),
        };
        self.sql.snapshot(|sql| report.run(sql, UsageFigures::read))
    }

    /// Sums the revenue and cost of all workspaces over `days`. `by` must not be empty.
    pub fn revenue(
        &mut self,
        days: RangeInclusive<Day>,
        by: &[RevenueBy],
    ) -> Result<Vec<ReportRow<RevenueFigures>>> {
        let is_by_workspace = by.contains(&RevenueBy::Workspace);
        if is_by_workspace && by.contains(&RevenueBy::Route) {
            let why = "revenue is kept by workspace and by route, but not by both together";
            return Err(StoreError::mistake("by", why));
        }
        let (source, figures) = match is_by_workspace {
            true => (
                &*format!("daily_usage WHERE {EVERY_WORKSPACE} AND"),
                "requests cost",
            ),
            false => (
                "daily_routes WHERE",
                "requests revenue attempts hedges failures cost",
            ),
        };
        let dimension = |by: &RevenueBy| match by {
            RevenueBy::Day => Dimension::Day,
            RevenueBy::Workspace => Dimension::Workspace,
            RevenueBy::Model => Dimension::Model,
            RevenueBy::Route => Dimension::Route,
        };
        let report = Report {
            source,
            figures,
            workspace: None,
            days,
            by: by.iter().map(dimension).collect(),
        };
        let read = |row: &mut Row| {
            Ok(RevenueFigures {
                requests: row.take()?,
                revenue: row.take()?,
                attempts: (!is_by_workspace)
                    .then(|| AttemptFigures::read(row))
                    .transpose()?,
            })
        };
        self.sql.snapshot(|sql| report.run(sql, read))
    }
}

impl Report<'_> {
    fn run<Figures>(
        &self,
        sql: &mut Sql,
        read: impl Fn(&mut Row) -> Result<Figures>,
    ) -> Result<Vec<ReportRow<Figures>>> {
        let mut refunds = HashMap::<_, Money>::new();
        for charge in refunds::of_days(sql, self.workspace, &self.days)? {
            *refunds.entry(self.group_of(&charge)).or_default() += charge.amount;
        }
        let columns = Vec::from_iter(self.by.iter().map(|by| by.columns()));
        let keys = columns.iter().filter_map(|it| it.split(',').next());
        let (keys, columns) = (Vec::from_iter(keys).join(", "), columns.join(", "));
        let statement = format!(
            "SELECT {columns}, {} FROM {} day BETWEEN ?1 AND ?2 GROUP BY {keys} ORDER BY {keys}",
            sums(self.figures),
            self.source
        );
        let mut parameters = vec![self.days.start().0.into(), self.days.end().0.into()];
        parameters.extend(self.workspace.map(Into::into));
        sql.query(&statement, &parameters, |row| {
            let (mut group, mut key_name, mut workspace) = (ReportGroup::default(), None, None);
            for by in &self.by {
                match by {
                    Dimension::Day => group.day = Some(Day(row.take()?)),
                    Dimension::Workspace => {
                        (group.workspace_id, workspace) = (row.take()?, row.take()?);
                    }
                    Dimension::Model => group.model = row.take()?,
                    Dimension::Key => (group.key_id, key_name) = (row.take()?, row.take()?),
                    Dimension::Route => group.route = row.take()?,
                }
            }
            let refunds = refunds.get(&group).copied().unwrap_or_default();
            (group.key_name, group.workspace) = (key_name, workspace);
            Ok(ReportRow {
                group,
                figures: read(row)?,
                refunds,
            })
        })
    }

    /// The group has no names.
    fn group_of(&self, charge: &RefundedCharge) -> ReportGroup {
        let mut group = ReportGroup::default();
        for by in &self.by {
            match by {
                Dimension::Day => group.day = Some(charge.day),
                Dimension::Workspace => group.workspace_id = Some(charge.workspace),
                Dimension::Model => group.model = Some(charge.model.clone()),
                Dimension::Key => group.key_id = Some(charge.key),
                Dimension::Route => group.route = charge.route.as_deref().map(Into::into),
            }
        }
        group
    }
}

impl Dimension {
    /// A column, and after it any expression that depends on that column alone.
    fn columns(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Workspace => {
                "workspace_id, (SELECT name FROM workspaces WHERE id = workspace_id)"
            }
            Self::Model => "model",
            Self::Key => "key_id, (SELECT name FROM keys WHERE id = key_id)",
            Self::Route => "route",
        }
    }
}

/// `figures` are columns with spaces between.
pub(super) fn sums(figures: &str) -> String {
    let sum = |figure| format!("CAST(COALESCE(SUM({figure}), 0) AS BIGINT)");
    Vec::from_iter(figures.split(' ').map(sum)).join(", ")
}

impl UsageFigures {
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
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

impl AttemptFigures {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            attempts: row.take()?,
            hedges: row.take()?,
            failures: row.take()?,
            cost: row.take()?,
        })
    }
}
