//! The entries that change a balance, apart from charges: credits, debits and refunds.

use jiff::Timestamp;
use serde::Serialize;

use super::change_log::{Author, ChangeAction, Subject, differences};
use super::sql::Row;
use super::tables::CREDITS;
use super::{Edit, Result, Store, StoreError, field_label, workspaces};
use crate::canonical::{Money, RequestId};

/// Four billion dollars, so that no sum of a balance and its leases can overflow.
pub(super) const CREDITED_MAX: Money = Money(4_000_000_000 * 1_000_000_000);
const SELECT: &str = "SELECT id, created_at, amount, reference, refund_of FROM credits";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Credit {
    pub id: u64,
    pub time: Timestamp,
    pub kind: CreditKind,
    /// It is below zero for a debit.
    pub amount: Money,
    pub reference: Option<String>,
    pub refund_of: Option<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CreditKind {
    Credit,
    Debit,
    Refund,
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
    /// Tops up as a command does.
    pub fn credit(
        &mut self,
        workspace: u64,
        amount: Money,
        reference: Option<&str>,
    ) -> Result<PostedCredit> {
        let credit = |edit: &mut Edit| edit.credit(workspace, amount, reference);
        self.edit(&Author::command(), credit)
    }

    pub fn refund(&mut self, workspace: u64, request: RequestId) -> Result<PostedCredit> {
        self.edit(&Author::command(), |edit| edit.refund(workspace, request))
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

impl Edit<'_> {
    /// Tops up. A reference is posted once for a workspace, however often it is sent.
    pub fn credit(
        &mut self,
        workspace: u64,
        amount: Money,
        reference: Option<&str>,
    ) -> Result<PostedCredit> {
        self.post(workspace, above_zero("a credit", amount)?, reference, None)
    }

    /// Takes credit back, even if it has been spent. Credits and debits share their references.
    pub fn debit(
        &mut self,
        workspace: u64,
        amount: Money,
        reference: Option<&str>,
    ) -> Result<PostedCredit> {
        let amount = Money::ZERO - above_zero("a debit", amount)?;
        self.post(workspace, amount, reference, None)
    }

    /// Gives back the cost of one request, once.
    pub fn refund(&mut self, workspace: u64, request: RequestId) -> Result<PostedCredit> {
        let cost = self.sql.find(
            "SELECT cost FROM charges WHERE workspace_id = ?1 AND requested_at = ?2 AND request_id = ?3",
            &[workspace.into(), request.unix_millis().into(), request.into()],
            Row::take,
        )?;
        let missing = || {
            StoreError::NotFound(format!(
                "this workspace has no charge for {request}, or it was folded"
            ))
        };
        self.post(workspace, cost.ok_or_else(missing)?, None, Some(request))
    }

    fn post(
        &mut self,
        workspace: u64,
        amount: Money,
        reference: Option<&str>,
        refund_of: Option<RequestId>,
    ) -> Result<PostedCredit> {
        let reference = reference.map(|typed| field_label("reference", "a reference", typed));
        let reference = reference.transpose()?;
        let before = workspaces::by_id(self.sql, workspace)?;
        let earlier = self.sql.find(
            &format!("{SELECT} WHERE (workspace_id = ?1 AND reference = ?2) OR refund_of = ?3"),
            &[workspace.into(), reference.into(), refund_of.into()],
            read,
        )?;
        if let Some(credit) = earlier {
            return repeat(credit, amount, before.balance);
        }
        check_total(before.credited, amount)?;

        let id = self.new_id(CREDITS.name)?;
        let entry = [
            id.into(),
            workspace.into(),
            self.now.into(),
            amount.into(),
            reference.into(),
            refund_of.into(),
        ];
        self.sql.insert(CREDITS.name, CREDITS.columns, &entry)?;
        // Gateways may have leased the money that a debit takes, so they must hear of it.
        let revision = (amount < Money::ZERO).then(|| self.revision());
        self.sql.execute(
            "UPDATE workspaces SET credited = credited + ?2, revision = COALESCE(?3, revision)
             WHERE id = ?1",
            &[
                workspace.into(),
                amount.into(),
                revision.transpose()?.into(),
            ],
        )?;
        let credit = self
            .sql
            .find(&format!("{SELECT} WHERE id = ?1"), &[id.into()], read)?;
        let credit = credit.ok_or_else(StoreError::damaged)?;

        let action = match credit.kind {
            CreditKind::Credit => ChangeAction::Credit,
            CreditKind::Debit => ChangeAction::Debit,
            CreditKind::Refund => ChangeAction::Refund,
        };
        let subject = Subject {
            workspace_id: Some(workspace),
            key_id: None,
            credit_id: Some(id),
        };
        let mut fields = differences(None, &credit);
        fields.shift_remove("kind");
        self.log(action, subject, fields)?;
        Ok(PostedCredit {
            credit,
            repeated: false,
            balance: before.balance + amount,
        })
    }
}

fn above_zero(what: &str, amount: Money) -> Result<Money> {
    let mistake = || StoreError::mistake("amount", format!("{what} must be above zero"));
    (amount > Money::ZERO).then_some(amount).ok_or_else(mistake)
}

fn check_total(credited: Money, amount: Money) -> Result<()> {
    let why = if credited + amount > CREDITED_MAX {
        format!("a workspace can be credited at most {CREDITED_MAX} USD in all")
    } else if credited + amount < Money::ZERO {
        format!("a debit can take back at most the {credited} USD that was credited")
    } else {
        return Ok(());
    };
    Err(StoreError::mistake("amount", why))
}

fn repeat(credit: Credit, amount: Money, balance: Money) -> Result<PostedCredit> {
    if credit.amount != amount {
        let (kind, size) = match credit.kind {
            CreditKind::Debit => ("debit", Money::ZERO - credit.amount),
            _ => ("credit", credit.amount),
        };
        let taken = format!("this reference was already used for a {kind} of {size} USD");
        return Err(StoreError::Conflict(taken));
    }
    Ok(PostedCredit {
        credit,
        repeated: true,
        balance,
    })
}

fn read(row: &mut Row) -> Result<Credit> {
    let (id, time, amount) = (row.take()?, row.take()?, row.take()?);
    let (reference, refund_of) = (row.take()?, row.take()?);
    Ok(Credit {
        id,
        time,
        kind: match refund_of {
            Some(_) => CreditKind::Refund,
            None if amount < Money::ZERO => CreditKind::Debit,
            None => CreditKind::Credit,
        },
        amount,
        reference,
        refund_of,
    })
}
