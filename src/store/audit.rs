//! Proves every stored total against the entries that it sums.

use serde::Serialize;

use super::refunds::time_of_refunded_request;
use super::reports::sums;
use super::sql::Sql;
use super::{Result, Store};
use crate::canonical::Money;

/// What is checked, and a query for its subject, the stored amount and the sum of its entries.
/// `REFUNDED_AT` stands for the time of the request that a credit refunds.
const CHECKS: [(&str, &str); 7] = [
    (
        "credits of workspace",
        "SELECT name AS subject, credited AS stored,
                (SELECT SUM(amount) FROM credits WHERE workspace_id = workspaces.id) AS proven
         FROM workspaces",
    ),
    (
        "charges of workspace",
        "SELECT COALESCE(MAX(name), CAST(id AS TEXT)) AS subject,
                SUM(stored) AS stored, SUM(proven) AS proven
         FROM (SELECT id, name, charged AS stored, 0 AS proven FROM workspaces UNION ALL
               SELECT workspace_id, NULL, 0, SUM(cost) FROM charges GROUP BY workspace_id UNION ALL
               SELECT workspace_id, NULL, 0, cost FROM folded_usage) AS sides
         GROUP BY id",
    ),
    (
        "spending of key",
        "SELECT CAST(id AS TEXT) AS subject, spent AS stored,
                (SELECT COALESCE(SUM(cost), 0) FROM charges
                 WHERE workspace_id = keys.workspace_id AND key_id = keys.id)
                    + COALESCE(folded.cost, 0) AS proven
         FROM keys LEFT JOIN (SELECT key_id, SUM(cost) AS cost FROM folded_usage GROUP BY key_id)
             AS folded ON folded.key_id = keys.id",
    ),
    (
        "daily usage of key",
        "SELECT key_id || ', ' || model || ', day ' || day AS subject,
                SUM(stored) AS stored, SUM(proven) AS proven
         FROM (SELECT workspace_id, key_id, model, day, cost AS stored, 0 AS proven
               FROM daily_usage UNION ALL
               SELECT workspace_id, key_id, model, day, 0, cost FROM folded_usage UNION ALL
               SELECT workspace_id, key_id, model, requested_at / 86400000, 0, cost
               FROM charges) AS sides
         GROUP BY workspace_id, key_id, model, day",
    ),
    (
        "folded charges",
        "SELECT CAST('in all' AS TEXT) AS subject, COALESCE(SUM(cost), 0) AS stored,
                (SELECT SUM(cost) FROM folds) AS proven
         FROM folded_usage",
    ),
    (
        "a request charged more than once in workspace",
        "SELECT CAST(workspace_id AS TEXT) AS subject, SUM(cost) AS stored, MAX(cost) AS proven
         FROM charges GROUP BY workspace_id, requested_at, request_id HAVING COUNT(*) > 1",
    ),
    (
        "refund",
        "SELECT CAST(id AS TEXT) AS subject, amount AS stored,
                (SELECT MAX(cost) FROM charges WHERE workspace_id = credits.workspace_id
                     AND requested_at = REFUNDED_AT AND request_id = refund_of) AS proven
         FROM credits WHERE refund_of IS NOT NULL",
    ),
];
const DISCREPANCIES_PER_CHECK_MAX: u32 = 100;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Audit {
    pub workspaces: u64,
    pub credits: u64,
    pub charges: u64,
    /// The charges that were exported and replaced with their sums.
    pub folded_charges: u64,
    /// Empty when the ledger is sound.
    pub discrepancies: Vec<Discrepancy>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Discrepancy {
    pub subject: String,
    pub stored: Money,
    /// What the entries add up to.
    pub proven: Money,
}

impl Store {
    /// This is safe beside running gateways, since it reads one moment of the ledger.
    pub fn audit(&mut self) -> Result<Audit> {
        self.sql.snapshot(audit)
    }
}

pub(super) fn audit(sql: &mut Sql) -> Result<Audit> {
    sql.expect_slow_statements();
    let mut discrepancies = Vec::new();
    let refunded_at = time_of_refunded_request(sql.kind());
    for (what, check) in CHECKS {
        let check = check.replace("REFUNDED_AT", &refunded_at);
        let statement = format!(
            "SELECT subject, CAST(stored AS BIGINT), CAST(COALESCE(proven, 0) AS BIGINT)
             FROM ({check}) AS checked WHERE stored <> COALESCE(proven, 0)
             LIMIT {DISCREPANCIES_PER_CHECK_MAX}"
        );
        discrepancies.extend(sql.query(&statement, &[], |row| {
            Ok(Discrepancy {
                subject: format!("{what} {}", row.take::<String>()?),
                stored: row.take()?,
                proven: row.take()?,
            })
        })?);
    }
    let folded_charges = sql.value(&format!("SELECT {} FROM folds", sums("charges")), &[])?;
    let mut count = |table| sql.value(&format!("SELECT COUNT(*) FROM {table}"), &[]);
    Ok(Audit {
        workspaces: count("workspaces")?,
        credits: count("credits")?,
        charges: count("charges")?,
        folded_charges,
        discrepancies,
    })
}
