//! The history of who made each entry and each change of settings.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::sql::Row;
use super::{Result, Store, StoreError};

/// The fields of a record that nobody sets, or that an entry's subject already gives.
const UNLOGGED_FIELDS: [&str; 13] = [
    "id",
    "workspace_id",
    "created_at",
    "time",
    "balance",
    "credited",
    "charged",
    "spent",
    "status",
    "budget_spent",
    "budget_resets_at",
    "budget_used_up",
    "operator_limits",
];

/// The key or the command that made a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Author {
    /// `None` for a command.
    pub key_id: Option<u64>,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeAction {
    Credit,
    Debit,
    Refund,
    CreateWorkspace,
    UpdateWorkspace,
    CreateKey,
    UpdateKey,
    RotateKey,
    RevokeKey,
    Fold,
}

/// What a change was made to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Subject {
    pub workspace_id: Option<u64>,
    pub key_id: Option<u64>,
    pub credit_id: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoggedChange {
    pub id: u64,
    pub time: Timestamp,
    pub action: String,
    pub author: Author,
    #[serde(flatten)]
    pub subject: Subject,
    /// The present names of the subject.
    pub workspace: Option<String>,
    pub key_name: Option<String>,
    /// Each field that changed, with its `from` and `to`.
    pub changes: Map<String, Value>,
}

impl Author {
    /// This process, with the name of the user who runs it.
    pub fn command() -> Self {
        let named = |variable| std::env::var(variable).ok().filter(|it| !it.is_empty());
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(named);
        Self {
            key_id: None,
            name: user.map_or("command".into(), |user| format!("command by {user}")),
        }
    }
}

impl ChangeAction {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Credit => "credit",
            Self::Debit => "debit",
            Self::Refund => "refund",
            Self::CreateWorkspace => "create_workspace",
            Self::UpdateWorkspace => "update_workspace",
            Self::CreateKey => "create_key",
            Self::UpdateKey => "update_key",
            Self::RotateKey => "rotate_key",
            Self::RevokeKey => "revoke_key",
            Self::Fold => "fold",
        }
    }
}

impl Store {
    /// Lists the changes whose id is below `before`, newest first, of one workspace or of all.
    pub fn change_log(
        &mut self,
        workspace: Option<u64>,
        before: Option<u64>,
        limit: u32,
    ) -> Result<Vec<LoggedChange>> {
        let mut parameters = vec![before.unwrap_or(u64::MAX).into(), limit.into()];
        parameters.extend(workspace.map(Into::into));
        let whose = workspace.map_or("", |_| "AND log.workspace_id = ?3");
        let statement = format!(
            "SELECT log.id, log.created_at, action, author_key_id, author_name, log.workspace_id,
                    key_id, credit_id, workspaces.name, keys.name, changes
             FROM change_log AS log
                 LEFT JOIN workspaces ON workspaces.id = log.workspace_id
                 LEFT JOIN keys ON keys.id = key_id
             WHERE log.id < ?1 {whose} ORDER BY log.id DESC LIMIT ?2"
        );
        self.sql.query(&statement, &parameters, read)
    }
}

/// The fields in which a record differs from what it was. A new record has no `before`.
pub(super) fn differences<T: Serialize>(before: Option<&T>, after: &T) -> Map<String, Value> {
    let (before, after) = (json!(before), json!(after));
    let fields = after.as_object().into_iter().flatten();
    let changed =
        fields.filter(|&(name, to)| before[name] != *to && !UNLOGGED_FIELDS.contains(&&**name));
    changed
        .map(|(name, to)| (name.clone(), json!({"from": before[name], "to": to})))
        .collect()
}

fn read(row: &mut Row) -> Result<LoggedChange> {
    Ok(LoggedChange {
        id: row.take()?,
        time: row.take()?,
        action: row.take()?,
        author: Author {
            key_id: row.take()?,
            name: row.take()?,
        },
        subject: Subject {
            workspace_id: row.take()?,
            key_id: row.take()?,
            credit_id: row.take()?,
        },
        workspace: row.take()?,
        key_name: row.take()?,
        changes: serde_json::from_str(&row.take::<String>()?).map_err(|_| StoreError::damaged())?,
    })
}
