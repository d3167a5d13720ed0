//! Workspaces: who owns a balance.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sql::{Row, Sql};
use super::{Result, Store, StoreError, label};
use crate::canonical::Money;

pub(super) const SELECT: &str = "
    SELECT id, name, credited, charged, kind, metered,
           requests_per_minute, tokens_per_minute, concurrent_requests, created_at
    FROM workspaces";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Workspace {
    pub id: u64,
    pub name: String,
    /// This is always `credited` less `charged`, whatever is leased or held.
    pub balance: Money,
    /// Top-ups and refunds.
    pub credited: Money,
    pub charged: Money,
    #[serde(flatten)]
    pub settings: WorkspaceSettings,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WorkspaceSettings {
    pub kind: WorkspaceKind,
    /// An unmetered workspace is charged like any other, but never refused for its balance.
    pub metered: bool,
    #[serde(flatten)]
    pub limits: WorkspaceLimits,
}

/// `None` keeps a setting as it is, and `Some(None)` removes a limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct SettingsChange {
    pub kind: Option<WorkspaceKind>,
    pub metered: Option<bool>,
    pub requests_per_minute: Option<Option<u32>>,
    pub tokens_per_minute: Option<Option<u32>>,
    pub concurrent_requests: Option<Option<u32>>,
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
        }
    }
}

impl WorkspaceSettings {
    pub fn with(mut self, change: SettingsChange) -> Self {
        self.kind = change.kind.unwrap_or(self.kind);
        self.metered = change.metered.unwrap_or(self.metered);
        let limits = &mut self.limits;
        for (limit, changed) in [
            (&mut limits.requests_per_minute, change.requests_per_minute),
            (&mut limits.tokens_per_minute, change.tokens_per_minute),
            (&mut limits.concurrent_requests, change.concurrent_requests),
        ] {
            *limit = changed.unwrap_or(*limit);
        }
        self
    }
}

impl Store {
    pub fn create_workspace(
        &mut self,
        name: &str,
        settings: &WorkspaceSettings,
    ) -> Result<Workspace> {
        let name = label("a workspace's name", name)?;
        self.revise(|sql, revision| {
            let id = sql.next_id("workspaces")?;
            let created = sql.execute(
                "INSERT INTO workspaces (id, name, lowercase_name, created_at, kind, metered, revision)
                 VALUES (?1, ?2, ?3, ?4, '', 1, 0) ON CONFLICT DO NOTHING",
                &[
                    id.into(),
                    name.into(),
                    name.to_lowercase().into(),
                    Timestamp::now().into(),
                ],
            )?;
            if created == 0 {
                let taken = format!("there is already a workspace named {name:?}");
                return Err(StoreError::Conflict(taken));
            }
            apply(sql, id, settings, revision)
        })
    }

    pub fn update_workspace(&mut self, id: u64, change: SettingsChange) -> Result<Workspace> {
        self.revise(|sql, revision| {
            let settings = by_id(sql, id)?.settings.with(change);
            apply(sql, id, &settings, revision)
        })
    }

    pub fn workspaces(&mut self) -> Result<Vec<Workspace>> {
        let statement = format!("{SELECT} ORDER BY lowercase_name");
        self.sql.query(&statement, &[], read)
    }

    pub fn workspace(&mut self, id: u64) -> Result<Workspace> {
        by_id(&mut self.sql, id)
    }

    /// Finds a workspace by its name in any letter case.
    pub fn workspace_named(&mut self, name: &str) -> Result<Workspace> {
        let name = label("a workspace's name", name)?;
        let statement = format!("{SELECT} WHERE lowercase_name = ?1");
        let found = self
            .sql
            .find(&statement, &[name.to_lowercase().into()], read)?;
        found.ok_or_else(|| StoreError::NotFound(format!("there is no workspace named {name:?}")))
    }
}

fn apply(sql: &mut Sql, id: u64, settings: &WorkspaceSettings, revision: u64) -> Result<Workspace> {
    let WorkspaceLimits {
        requests_per_minute,
        tokens_per_minute,
        concurrent_requests,
    } = settings.limits;
    if [requests_per_minute, tokens_per_minute, concurrent_requests].contains(&Some(0)) {
        return Err(StoreError::Invalid("a limit must be at least 1".into()));
    }
    let kind = match settings.kind {
        WorkspaceKind::Personal => "personal",
        WorkspaceKind::Team => "team",
    };
    sql.execute(
        "UPDATE workspaces SET kind = ?2, metered = ?3, requests_per_minute = ?4,
             tokens_per_minute = ?5, concurrent_requests = ?6, revision = ?7
         WHERE id = ?1",
        &[
            id.into(),
            kind.into(),
            settings.metered.into(),
            requests_per_minute.into(),
            tokens_per_minute.into(),
            concurrent_requests.into(),
            revision.into(),
        ],
    )?;
    by_id(sql, id)
}

pub(super) fn by_id(sql: &mut Sql, id: u64) -> Result<Workspace> {
    let found = sql.find(&format!("{SELECT} WHERE id = ?1"), &[id.into()], read)?;
    found.ok_or_else(|| StoreError::NotFound(format!("there is no workspace {id}")))
}

pub(super) fn read(row: &mut Row) -> Result<Workspace> {
    let (id, name, credited, charged) = (row.take()?, row.take()?, row.take()?, row.take()?);
    Ok(Workspace {
        id,
        name,
        credited,
        charged,
        balance: credited - charged,
        settings: WorkspaceSettings {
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
        },
        created_at: row.take()?,
    })
}
