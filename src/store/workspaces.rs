//! Workspaces: who owns a balance.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, BudgetChange, BudgetUse};
use super::change_log::{Author, ChangeAction, Subject, differences};
use super::model_list::{ModelList, ModelsChange};
use super::sql::{Row, Sql, SqlValue};
use super::tables::WORKSPACE_TERMS;
use super::{Edit, Result, Store, StoreError, field_label};
use crate::canonical::{Discount, Money};

/// A gateway counts what a workspace holds by its id modulo this number.
pub const WORKSPACE_SLOTS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Workspace {
    pub id: u64,
    pub name: String,
    /// This is always `credited` less `charged`, whatever is leased or held.
    pub balance: Money,
    /// Top-ups and refunds, less debits.
    pub credited: Money,
    pub charged: Money,
    #[serde(flatten)]
    pub settings: WorkspaceSettings,
    #[serde(flatten, serialize_with = "BudgetUse::flat")]
    pub budget_use: Option<BudgetUse>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkspaceSettings {
    pub kind: WorkspaceKind,
    /// An unmetered workspace is charged like any other, but never refused for its balance.
    pub metered: bool,
    #[serde(flatten)]
    pub limits: WorkspaceLimits,
    pub suspended: bool,
    #[serde(flatten, serialize_with = "Budget::flat")]
    pub budget: Option<Budget>,
    pub discount: Discount,
    /// `None` for every model.
    pub models: Option<ModelList>,
    /// Its requests go only to routes that keep no data.
    pub zero_retention: bool,
    /// The balance below which an alert is sent.
    pub low_balance: Option<Money>,
}

/// `None` keeps a setting as it is, and `Some(None)` removes a limit.
#[derive(Default)]
pub struct SettingsChange {
    pub name: Option<String>,
    pub kind: Option<WorkspaceKind>,
    pub metered: Option<bool>,
    pub requests_per_minute: Option<Option<u32>>,
    pub tokens_per_minute: Option<Option<u32>>,
    pub concurrent_requests: Option<Option<u32>>,
    pub suspended: Option<bool>,
    pub budget: BudgetChange,
    pub discount: Option<Discount>,
    pub models: ModelsChange,
    pub zero_retention: Option<bool>,
    pub low_balance: Option<Option<Money>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceKind {
    #[default]
    Personal,
    Team,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct WorkspaceLimits {
    pub requests_per_minute: Option<u32>,
    pub tokens_per_minute: Option<u32>,
    pub concurrent_requests: Option<u32>,
}

impl Default for WorkspaceSettings {
    fn default() -> Self {
        Self {
            kind: WorkspaceKind::default(),
            metered: true,
            limits: WorkspaceLimits::default(),
            suspended: false,
            budget: None,
            discount: Discount::NONE,
            models: None,
            zero_retention: false,
            low_balance: None,
        }
    }
}

impl WorkspaceSettings {
    fn with(&self, change: &SettingsChange, edit: &mut Edit) -> Result<Self> {
        let limit = |field, changed: Option<Option<u32>>, kept| match changed {
            Some(Some(0)) => Err(StoreError::mistake(field, "a limit must be at least 1")),
            _ => Ok(changed.unwrap_or(kept)),
        };
        let WorkspaceLimits {
            requests_per_minute: requests,
            tokens_per_minute: tokens,
            concurrent_requests: running,
        } = self.limits;
        Ok(Self {
            kind: change.kind.unwrap_or(self.kind),
            metered: change.metered.unwrap_or(self.metered),
            limits: WorkspaceLimits {
                requests_per_minute: limit(
                    "requests_per_minute",
                    change.requests_per_minute,
                    requests,
                )?,
                tokens_per_minute: limit("tokens_per_minute", change.tokens_per_minute, tokens)?,
                concurrent_requests: limit(
                    "concurrent_requests",
                    change.concurrent_requests,
                    running,
                )?,
            },
            suspended: change.suspended.unwrap_or(self.suspended),
            budget: change.budget.applied_to(self.budget)?,
            discount: change.discount.unwrap_or(self.discount),
            models: edit.changed_models(&self.models, &change.models)?,
            zero_retention: change.zero_retention.unwrap_or(self.zero_retention),
            low_balance: change.low_balance.unwrap_or(self.low_balance),
        })
    }
}

impl Store {
    /// Makes a workspace as a command does.
    pub fn create_workspace(
        &mut self,
        name: &str,
        settings: &WorkspaceSettings,
    ) -> Result<Workspace> {
        let create = |edit: &mut Edit| edit.save_workspace(None, name, settings);
        self.edit(&Author::command(), create)
    }

    pub fn update_workspace(&mut self, id: u64, change: SettingsChange) -> Result<Workspace> {
        let update = |edit: &mut Edit| edit.update_workspace(id, &change);
        self.edit(&Author::command(), update)
    }

    pub fn workspaces(&mut self) -> Result<Vec<Workspace>> {
        select(&mut self.sql, "ORDER BY lowercase_name", &[])
    }

    pub fn workspace(&mut self, id: u64) -> Result<Workspace> {
        by_id(&mut self.sql, id)
    }

    /// Finds a workspace by its name in any letter case.
    pub fn workspace_named(&mut self, name: &str) -> Result<Workspace> {
        let name = field_label("name", "a workspace's name", name)?;
        let found = by_name(&mut self.sql, name)?;
        found.ok_or_else(|| StoreError::NotFound(format!("there is no workspace named {name:?}")))
    }
}

impl Edit<'_> {
    /// Makes a workspace whose settings differ from the defaults by `change`.
    pub fn create_workspace(&mut self, name: &str, change: &SettingsChange) -> Result<Workspace> {
        let settings = WorkspaceSettings::default().with(change, self)?;
        self.save_workspace(None, name, &settings)
    }

    pub fn update_workspace(&mut self, id: u64, change: &SettingsChange) -> Result<Workspace> {
        let before = by_id(self.sql, id)?;
        let name = change.name.as_deref().unwrap_or(&before.name);
        let settings = before.settings.with(change, self)?;
        if (name.trim(), &settings) == (&before.name, &before.settings) {
            return Ok(before);
        }
        self.save_workspace(Some(&before), name, &settings)
    }

    /// The id is in a slot of its own while any is free.
    fn new_workspace_id(&mut self) -> Result<u64> {
        let slot = |id: u64| id as usize % WORKSPACE_SLOTS;
        let taken = self
            .sql
            .query("SELECT id FROM workspaces", &[], |row| row.take().map(slot))?;
        let (taken, first) = (HashSet::<_>::from_iter(taken), self.new_id("workspaces")?);
        let mut ids = (first..).take(WORKSPACE_SLOTS);
        Ok(ids.find(|&id| !taken.contains(&slot(id))).unwrap_or(first))
    }

    fn save_workspace(
        &mut self,
        before: Option<&Workspace>,
        name: &str,
        settings: &WorkspaceSettings,
    ) -> Result<Workspace> {
        let name = field_label("name", "a workspace's name", name)?;
        let (action, id, created_at) = match before {
            Some(before) => (ChangeAction::UpdateWorkspace, before.id, before.created_at),
            None => (
                ChangeAction::CreateWorkspace,
                self.new_workspace_id()?,
                self.now,
            ),
        };
        if by_name(self.sql, name)?.is_some_and(|other| other.id != id) {
            let taken = format!("there is already a workspace named {name:?}");
            return Err(StoreError::Conflict(taken));
        }
        let kind = match settings.kind {
            WorkspaceKind::Personal => "personal",
            WorkspaceKind::Team => "team",
        };
        let limits = settings.limits;
        let (columns, row): (Vec<_>, Vec<SqlValue>) = [
            ("id", id.into()),
            ("name", name.into()),
            ("lowercase_name", name.to_lowercase().into()),
            ("kind", kind.into()),
            ("metered", settings.metered.into()),
            ("requests_per_minute", limits.requests_per_minute.into()),
            ("tokens_per_minute", limits.tokens_per_minute.into()),
            ("concurrent_requests", limits.concurrent_requests.into()),
            ("created_at", created_at.into()),
            ("revision", self.revision()?.into()),
        ]
        .into_iter()
        .unzip();
        self.sql.upsert("workspaces", &columns, &row)?;
        let [budget, period] = Budget::columns(settings.budget);
        let terms = [
            id.into(),
            settings.suspended.into(),
            budget,
            period,
            settings.discount.into(),
            settings.models.as_ref().into(),
            settings.zero_retention.into(),
            settings.low_balance.into(),
        ];
        (self.sql).upsert(WORKSPACE_TERMS.name, WORKSPACE_TERMS.columns, &terms)?;

        let saved = by_id(self.sql, id)?;
        let subject = Subject {
            workspace_id: Some(id),
            ..Subject::default()
        };
        self.log(action, subject, differences(before, &saved))?;
        Ok(saved)
    }
}

pub(super) fn by_id(sql: &mut Sql, id: u64) -> Result<Workspace> {
    let found = select(sql, "WHERE id = ?4", &[id.into()])?.pop();
    found.ok_or_else(|| StoreError::NotFound(format!("there is no workspace {id}")))
}

fn by_name(sql: &mut Sql, name: &str) -> Result<Option<Workspace>> {
    Ok(select(
        sql,
        "WHERE lowercase_name = ?4",
        &[name.to_lowercase().into()],
    )?
    .pop())
}

/// The parameters of `clause` are numbered from `?4`.
pub(super) fn select(
    sql: &mut Sql,
    clause: &str,
    parameters: &[SqlValue],
) -> Result<Vec<Workspace>> {
    let (now, budget_use) = (
        Timestamp::now(),
        BudgetUse::select("workspace_id = workspaces.id"),
    );
    let statement = format!(
        "SELECT id, name, credited, charged, kind, metered,
                requests_per_minute, tokens_per_minute, concurrent_requests,
                COALESCE(suspended, 0), budget, budget_period, COALESCE(discount, 0), models,
                COALESCE(zero_retention, 0), low_balance, {budget_use}, created_at
         FROM workspaces LEFT JOIN workspace_terms ON workspace_id = id {clause}"
    );
    let parameters = BudgetUse::parameters(now, parameters);
    sql.query(&statement, &parameters, |row| read(row, now))
}

fn read(row: &mut Row, now: Timestamp) -> Result<Workspace> {
    let (id, name, credited, charged) = (row.take()?, row.take()?, row.take()?, row.take()?);
    let settings = WorkspaceSettings {
        kind: match row.take::<String>()?.as_str() {
            "team" => WorkspaceKind::Team,
            _ => WorkspaceKind::Personal,
        },
        metered: row.take()?,
        limits: WorkspaceLimits {
            requests_per_minute: row.take()?,
            tokens_per_minute: row.take()?,
            concurrent_requests: row.take()?,
        },
        suspended: row.take()?,
        budget: Budget::read(row)?,
        discount: row.take()?,
        models: row.take()?,
        zero_retention: row.take()?,
        low_balance: row.take()?,
    };
    Ok(Workspace {
        id,
        name,
        credited,
        charged,
        balance: credited - charged,
        budget_use: BudgetUse::read(row, settings.budget, now)?,
        settings,
        created_at: row.take()?,
    })
}
