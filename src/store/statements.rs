//! A workspace's month: from its opening balance to its closing balance.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;

use super::reports::{USAGE_FIGURES, UsageFigures, sums};
use super::sql::{Row, Sql};
use super::{DAY_MILLIS, Day, Period, Result, Store};
use crate::canonical::Money;

/// A month in UTC. It reads and serializes as `2026-01`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Month {
    first_day: Day,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Statement {
    pub workspace_id: u64,
    pub workspace: String,
    pub month: Month,
    pub opening_balance: Money,
    pub credits: Money,
    pub debits: Money,
    pub charges: Money,
    /// Those that were given in the month, whenever their charges were made.
    pub refunds: Money,
    pub closing_balance: Money,
    pub models: Vec<ModelCharges>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ModelCharges {
    pub model: String,
    #[serde(flatten)]
    pub figures: UsageFigures,
}

/// A row of a table or of CSV. The amounts before `closing_balance` add up to it.
#[derive(Serialize)]
pub struct StatementLine<'a> {
    workspace_id: u64,
    workspace: &'a str,
    month: Month,
    line: &'static str,
    #[serde(flatten)]
    charges: Option<&'a ModelCharges>,
    amount: Money,
}

impl Statement {
    /// The fields of a [`StatementLine`].
    pub const COLUMNS: [&str; 12] = [
        "workspace_id",
        "workspace",
        "month",
        "line",
        "model",
        "requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
        "reasoning_tokens",
        "searches",
        "amount",
    ];

    pub fn lines(&self) -> Vec<StatementLine<'_>> {
        let line = |line, charges, amount| StatementLine {
            workspace_id: self.workspace_id,
            workspace: &self.workspace,
            month: self.month,
            line,
            charges,
            amount,
        };
        let mut lines = vec![
            line("opening_balance", None, self.opening_balance),
            line("credits", None, self.credits),
            line("debits", None, Money::ZERO - self.debits),
        ];
        for model in &self.models {
            lines.push(line(
                "charges",
                Some(model),
                Money::ZERO - model.figures.cost,
            ));
        }
        lines.push(line("refunds", None, self.refunds));
        lines.push(line("closing_balance", None, self.closing_balance));
        lines
    }
}

impl Store {
    pub fn statement(&mut self, workspace: u64, month: Month) -> Result<Statement> {
        self.sql.snapshot(|sql| statement(sql, workspace, month))
    }

    /// The statements of the workspaces that existed by the month's end, in the order of their names.
    pub fn statements(&mut self, month: Month) -> Result<Vec<Statement>> {
        let end = month.days().end.0;
        self.sql.snapshot(|sql| {
            // Imported charges may be older than their workspace.
            let workspaces: Vec<u64> = sql.query(
                "SELECT id FROM workspaces WHERE created_at < ?1 OR EXISTS (
                     SELECT 1 FROM daily_usage WHERE workspace_id = workspaces.id AND day < ?2)
                 ORDER BY lowercase_name",
                &[(end * DAY_MILLIS).into(), end.into()],
                Row::take,
            )?;
            let statements = workspaces.into_iter();
            statements.map(|id| statement(sql, id, month)).collect()
        })
    }
}

/// It counts back from the present balance, so that earlier months need not be read.
fn statement(sql: &mut Sql, id: u64, month: Month) -> Result<Statement> {
    let workspace = super::workspaces::by_id(sql, id)?;
    let Range { start, end } = month.days();
    let figures = sums(USAGE_FIGURES);
    let models = sql.query(
        &format!(
            "SELECT model, {figures} FROM daily_usage
             WHERE workspace_id = ?1 AND day >= ?2 AND day < ?3 GROUP BY model ORDER BY model"
        ),
        &[id.into(), start.0.into(), end.0.into()],
        |row| {
            Ok(ModelCharges {
                model: row.take()?,
                figures: UsageFigures::read(row)?,
            })
        },
    )?;
    let cost = sums("cost");
    let later_charges: Money = sql.value(
        &format!("SELECT {cost} FROM daily_usage WHERE workspace_id = ?1 AND day >= ?2"),
        &[id.into(), end.0.into()],
    )?;
    let entries: Vec<(String, Money)> = sql.query(
        "SELECT CASE WHEN created_at >= ?3 THEN 'later' WHEN refund_of IS NOT NULL THEN 'refund'
                     WHEN amount < 0 THEN 'debit' ELSE 'credit' END, CAST(SUM(amount) AS BIGINT)
         FROM credits WHERE workspace_id = ?1 AND created_at >= ?2 GROUP BY 1",
        &[
            id.into(),
            (start.0 * DAY_MILLIS).into(),
            (end.0 * DAY_MILLIS).into(),
        ],
        |row| Ok((row.take()?, row.take()?)),
    )?;
    let sum_of = |kind| -> Money {
        let of_kind = entries.iter().filter(|it| it.0 == kind);
        of_kind.map(|it| it.1).sum()
    };
    let (credits, refunds) = (sum_of("credit"), sum_of("refund"));
    let debits = Money::ZERO - sum_of("debit");
    let charges = models.iter().map(|model| model.figures.cost).sum();
    let closing_balance = workspace.balance - sum_of("later") + later_charges;
    Ok(Statement {
        workspace_id: id,
        workspace: workspace.name,
        month,
        opening_balance: closing_balance - credits + debits + charges - refunds,
        credits,
        debits,
        charges,
        refunds,
        closing_balance,
        models,
    })
}

impl Month {
    pub const EXPECTED: &str = "a month such as 2026-01";

    pub fn present() -> Self {
        Self::around(Timestamp::now().into())
    }

    pub fn around(day: Day) -> Self {
        Self {
            first_day: Period::Month.around(day).start,
        }
    }

    fn days(self) -> Range<Day> {
        Period::Month.around(self.first_day)
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let first_day = format!("{}-01", typed.trim()).parse();
        let month = first_day.map(Self::around);
        month.map_err(|_| format!("write {}", Self::EXPECTED))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.first_day.start().unwrap_or(Timestamp::MAX);
        start.strftime("%Y-%m").fmt(f)
    }
}

impl Serialize for Month {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
