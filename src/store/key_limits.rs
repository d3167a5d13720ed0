//! What a key may use, and how one set of limits compares with another.

use jiff::Timestamp;
use serde::Serialize;

use super::budget::{Budget, BudgetChange};
use super::model_list::{ModelList, ModelsChange};
use super::sql::{Row, SqlValue};
use super::{Edit, Result, StoreError};
use crate::canonical::Money;

/// `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KeyLimits {
    pub models: Option<ModelList>,
    pub spend_cap: Option<Money>,
    #[serde(flatten, serialize_with = "Budget::flat")]
    pub budget: Option<Budget>,
    pub expires_at: Option<Timestamp>,
}

/// `None` keeps a setting as it is, and `Some(None)` removes a limit.
#[derive(Default)]
pub struct KeyChange {
    pub name: Option<String>,
    pub models: ModelsChange,
    pub spend_cap: Option<Option<Money>>,
    pub budget: BudgetChange,
    pub expires_at: Option<Option<Timestamp>>,
}

impl KeyLimits {
    pub(super) fn with(&self, change: &KeyChange, edit: &mut Edit) -> Result<Self> {
        if change.expires_at.flatten().is_some_and(|at| at <= edit.now) {
            let why = "a key's expiry must be in the future";
            return Err(StoreError::mistake("expires_at", why));
        }
        Ok(Self {
            models: edit.changed_models(&self.models, &change.models)?,
            spend_cap: change.spend_cap.unwrap_or(self.spend_cap),
            budget: change.budget.applied_to(self.budget)?,
            expires_at: change.expires_at.unwrap_or(self.expires_at),
        })
    }

    /// These limits, with those that `change` names taken from `changed`.
    pub(super) fn following(mut self, change: &KeyChange, changed: &Self) -> Self {
        if change.models.typed.is_some() {
            self.models.clone_from(&changed.models);
        }
        if !change.budget.is_empty() {
            self.budget = changed.budget;
        }
        self.spend_cap = change.spend_cap.unwrap_or(self.spend_cap);
        self.expires_at = change.expires_at.unwrap_or(self.expires_at);
        self
    }

    /// The first field in which these limits allow more than `ceiling`, and what that allows.
    pub(super) fn excess_over(&self, ceiling: &Self) -> Option<(&'static str, String)> {
        if let Some(most) = &ceiling.models
            && (self.models.as_ref()).is_none_or(|it| it.first_outside(most).is_some())
        {
            return Some(("models", format!("the models {most}")));
        }
        if let Some(most) = ceiling.spend_cap
            && self.spend_cap.is_none_or(|it| it > most)
        {
            return Some(("spend_cap", format!("a spend cap of {most} USD")));
        }
        if let Some(Budget { amount, period }) = ceiling.budget
            && (self.budget).is_none_or(|it| it.period != period || it.amount > amount)
        {
            let period = period.as_str();
            return Some(("budget", format!("a budget of {amount} USD a {period}")));
        }
        let latest = ceiling.expires_at?;
        (self.expires_at.is_none_or(|it| it > latest))
            .then(|| ("expires_at", format!("an expiry at {latest}")))
    }

    /// Takes the columns that [`Self::columns`] gives.
    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            models: row.take()?,
            spend_cap: row.take()?,
            budget: Budget::read(row)?,
            expires_at: row.take()?,
        })
    }

    pub(super) fn columns(&self) -> [SqlValue<'static>; 5] {
        let [budget, period] = Budget::columns(self.budget);
        let (models, cap) = (self.models.as_ref().into(), self.spend_cap.into());
        [models, cap, budget, period, self.expires_at.into()]
    }
}
