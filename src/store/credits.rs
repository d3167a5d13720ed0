//! The entries that raise a balance: top-ups and refunds.

use jiff::Timestamp;
use serde::Serialize;

use super::sql::{Row, Sql};
use super::tables::CREDITS;
use super::{ChargeFilter, Result, Store, StoreError, label, workspaces};
use crate::canonical::{Money, RequestId};

/// Four billion dollars, so that no sum of a balance and its leases can overflow.
const CREDITED_MAX: Money = Money(4_000_000_000 * 1_000_000_000);
const SELECT: &str = "SELECT id, created_at, amount, reference, refund_of FROM credits";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Credit {
    pub id: u64,
    pub time: Timestamp,
    pub amount: Money,
    pub reference: Option<String>,
    pub refund_of: Option<RequestId>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PostedCredit {
    #[serde(flatten)]
    pub credit: Credit,
    /// The entry was there already, and nothing changed.
    pub repeated: bool,
    pub balance: Money,
}

impl Store {
    /// Tops up. A reference is posted once for a workspace, however often it is sent.
    pub fn credit(
        &mut self,
        workspace: u64,
        amount: Money,
        reference: Option<&str>,
    ) -> Result<PostedCredit> {
        if amount <= Money::ZERO {
            return Err(StoreError::Invalid("a credit must be above zero".into()));
        }
        let reference = reference.map(|typed| label("a reference", typed));
        let reference = reference.transpose()?;
        self.sql
            .write(|sql| post(sql, workspace, amount, reference, None))
    }

    /// Gives back the cost of one request, once.
    pub fn refund(&mut self, workspace: u64, request: RequestId) -> Result<PostedCredit> {
        let filter = ChargeFilter {
            request: Some(request),
            ..ChargeFilter::for_workspace(workspace)
        };
        let Some(charge) = self.charges(&filter, None, 1)?.charges.pop() else {
            let missing = format!("this workspace has no charge for {request}");
            return Err(StoreError::NotFound(missing));
        };
        self.sql
            .write(|sql| post(sql, workspace, charge.cost, None, Some(request)))
    }

    /// Lists the credits whose id is below `before`, newest first.
    pub fn credits(
        &mut self,
        workspace: u64,
        before: Option<u64>,
        limit: u32,
    ) -> Result<Vec<Credit>> {
        let before = before.unwrap_or(u64::MAX);
        self.sql.query(
            &format!("{SELECT} WHERE workspace_id = ?1 AND id < ?2 ORDER BY id DESC LIMIT ?3"),
            &[workspace.into(), before.into(), limit.into()],
            read,
        )
    }
}

fn post(
    sql: &mut Sql,
    workspace: u64,
    amount: Money,
    reference: Option<&str>,
    refund_of: Option<RequestId>,
) -> Result<PostedCredit> {
    let before = workspaces::by_id(sql, workspace)?;
    let earlier = sql.find(
        &format!("{SELECT} WHERE (workspace_id = ?1 AND reference = ?2) OR refund_of = ?3"),
        &[workspace.into(), reference.into(), refund_of.into()],
        read,
    )?;
    if let Some(credit) = earlier {
        if credit.amount != amount {
            return Err(StoreError::Conflict(format!(
                "this reference was already used for a credit of {} USD",
                credit.amount
            )));
        }
        return Ok(PostedCredit {
            credit,
            repeated: true,
            balance: before.balance,
        });
    }
    if before.credited + amount > CREDITED_MAX {
        return Err(StoreError::Invalid(format!(
            "a workspace can be credited at most {CREDITED_MAX} USD in all"
        )));
    }
    let id = sql.next_id("credits")?;
    let entry = [
        id.into(),
        workspace.into(),
        Timestamp::now().into(),
        amount.into(),
        reference.into(),
        refund_of.into(),
    ];
    sql.insert(CREDITS.name, CREDITS.columns, &entry)?;
    sql.execute(
        "UPDATE workspaces SET credited = credited + ?2 WHERE id = ?1",
        &[workspace.into(), amount.into()],
    )?;
    let credit = sql.find(&format!("{SELECT} WHERE id = ?1"), &[id.into()], read)?;
    Ok(PostedCredit {
        credit: credit.ok_or_else(StoreError::damaged)?,
        repeated: false,
        balance: before.balance + amount,
    })
}

fn read(row: &mut Row) -> Result<Credit> {
    Ok(Credit {
        id: row.take()?,
        time: row.take()?,
        amount: row.take()?,
        reference: row.take()?,
        refund_of: row.take()?,
    })
}
