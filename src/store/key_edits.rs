//! Makes, changes, rotates and revokes keys, and keeps an owner within what the operator set.

use std::time::Duration;

use serde::Serialize;

use super::change_log::{Author, ChangeAction, Subject, differences};
use super::key_limits::{KeyChange, KeyLimits};
use super::keys::{self, Key, KeyStatus, hash_key};
use super::sql::SqlValue;
use super::tables::KEY_TERMS;
use super::{Edit, Result, Store, StoreError, field_label, random, workspaces};

pub const OVERLAP_DEFAULT: Duration = Duration::from_secs(86_400);
const OVERLAP_DAYS_MAX: u64 = 30;
/// An owner can make no key while its workspace has this many that are not revoked.
const OWNED_KEYS_MAX: u64 = 1_000;
/// Each change is kept for good and is read by every gateway, so an owner's are bounded.
const OWNER_CHANGES_PER_HOUR_MAX: u64 = 2_000;
const HOUR: Duration = Duration::from_secs(3_600);

const PREFIX: &str = "sk-keln-";
const RANDOM_BYTES: usize = 24;
const HINT_CHARS: usize = 4;

/// Who manages a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyManager {
    Operator,
    /// The id of an owner key.
    Owner(u64),
}

#[derive(Default)]
pub struct NewKey {
    /// `None` for an admin key.
    pub workspace: Option<u64>,
    pub is_owner: bool,
    pub settings: KeyChange,
}

/// A key with its new secret, which cannot be recovered later.
#[derive(Debug, Serialize)]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: Key,
    pub secret: String,
}

impl NewKey {
    pub fn admin() -> Self {
        Self::default()
    }

    pub fn for_workspace(id: u64) -> Self {
        Self {
            workspace: Some(id),
            ..Self::default()
        }
    }
}

impl Store {
    /// Makes a key as a command does, and returns its record and its secret.
    pub fn create_key(&mut self, new: &NewKey) -> Result<(Key, String)> {
        let create = |edit: &mut Edit| edit.create_key(KeyManager::Operator, new);
        let IssuedKey { key, secret } = self.edit(&Author::command(), create)?;
        Ok((key, secret))
    }

    pub fn revoke_key(&mut self, id: u64) -> Result<Key> {
        let revoke = |edit: &mut Edit| edit.revoke_key(KeyManager::Operator, id);
        self.edit(&Author::command(), revoke)
    }
}

impl Edit<'_> {
    /// A key that an owner makes can never have wider limits than the owner's key has now.
    pub fn create_key(&mut self, by: KeyManager, new: &NewKey) -> Result<IssuedKey> {
        let owner = self.owner_key(by)?;
        let count = |edit: &mut Self, which: &str| {
            let statement = format!("SELECT COUNT(*) FROM keys WHERE {which}");
            let workspace = Vec::from_iter(new.workspace.map(SqlValue::from));
            edit.sql.value::<u64>(&statement, &workspace)
        };
        if let Some(owner) = &owner {
            if new.is_owner || new.workspace != owner.workspace_id {
                let why = "only the operator can make an owner key";
                return Err(StoreError::forbidden(Some("owner"), why));
            }
            self.check_may_change(owner)?;
            if count(self, "workspace_id = ?1 AND revoked_at IS NULL")? >= OWNED_KEYS_MAX {
                let why =
                    format!("an owner can have {OWNED_KEYS_MAX} keys in use: revoke one first");
                return Err(StoreError::forbidden(None, why));
            }
        }
        let siblings = match new.workspace {
            Some(id) => workspaces::by_id(self.sql, id).map(|_| "workspace_id = ?1")?,
            None => "workspace_id IS NULL",
        };
        let inherited = owner.map(|owner| owner.limits).unwrap_or_default();
        let (secret, hint) = new_secret();
        let mut key = Key {
            id: self.new_id("keys")?,
            workspace_id: new.workspace,
            name: format!("key-{}", count(self, siblings)? + 1),
            hint,
            is_owner: new.is_owner,
            status: KeyStatus::Active,
            limits: inherited.clone(),
            operator_limits: inherited,
            spent: Default::default(),
            budget_use: None,
            created_at: self.now,
            revoked_at: None,
            previous_expires_at: None,
            hash: hash_key(secret.as_bytes()),
            previous_hash: None,
        };
        self.apply_to_key(by, &mut key, &new.settings)?;
        let key = self.save_key(ChangeAction::CreateKey, None, &key)?;
        Ok(IssuedKey { key, secret })
    }

    pub fn update_key(&mut self, by: KeyManager, id: u64, change: &KeyChange) -> Result<Key> {
        let (before, owner) = self.managed_key(by, id)?;
        if let Some(owner) = &owner {
            self.check_may_change(owner)?;
        }
        if before.revoked_at.is_some() {
            let why = "this key was revoked, so it cannot be changed";
            return Err(StoreError::Conflict(why.into()));
        }
        let mut key = before.clone();
        self.apply_to_key(by, &mut key, change)?;
        self.save_key(ChangeAction::UpdateKey, Some(&before), &key)
    }

    /// Gives the key a new secret. The present one works for `overlap` more, and any before it stops.
    pub fn rotate_key(&mut self, by: KeyManager, id: u64, overlap: Duration) -> Result<IssuedKey> {
        if overlap > Duration::from_secs(OVERLAP_DAYS_MAX * 86_400) {
            let why = format!("an overlap can last {OVERLAP_DAYS_MAX} days at most");
            return Err(StoreError::mistake("overlap_seconds", why));
        }
        let (before, owner) = self.managed_key(by, id)?;
        if let Some(owner) = &owner {
            self.check_may_change(owner)?;
            // The new secret would give the owner what its own key lacks.
            if let Some((_, most)) = before.limits.excess_over(&owner.limits) {
                let why = format!("your key is limited to {most}, so it cannot rotate a wider one");
                return Err(StoreError::forbidden(None, why));
            }
        }
        if !before.is_valid() {
            let why = "this key was revoked or has expired, so it cannot be rotated";
            return Err(StoreError::Conflict(why.into()));
        }
        let (secret, hint) = new_secret();
        let key = Key {
            hint,
            hash: hash_key(secret.as_bytes()),
            previous_hash: Some(before.hash),
            previous_expires_at: (!overlap.is_zero()).then(|| self.now + overlap),
            ..before.clone()
        };
        let key = self.save_key(ChangeAction::RotateKey, Some(&before), &key)?;
        Ok(IssuedKey { key, secret })
    }

    /// Revoking a key again changes nothing.
    pub fn revoke_key(&mut self, by: KeyManager, id: u64) -> Result<Key> {
        let (before, _) = self.managed_key(by, id)?;
        let key = Key {
            revoked_at: before.revoked_at.or(Some(self.now)),
            previous_expires_at: None,
            ..before.clone()
        };
        self.save_key(ChangeAction::RevokeKey, Some(&before), &key)
    }

    /// Reads the owner's key within the transaction, so that one just revoked changes nothing.
    fn owner_key(&mut self, by: KeyManager) -> Result<Option<Key>> {
        let KeyManager::Owner(id) = by else {
            return Ok(None);
        };
        let key = keys::by_id(self.sql, id)?;
        if !key.is_owner || !key.is_valid() {
            let why = "only a valid owner key can manage keys";
            return Err(StoreError::forbidden(None, why));
        }
        Ok(Some(key))
    }

    /// Returns the key, and the owner's key if an owner manages it.
    fn managed_key(&mut self, by: KeyManager, id: u64) -> Result<(Key, Option<Key>)> {
        let owner = self.owner_key(by)?;
        let key = keys::by_id(self.sql, id)?;
        match &owner {
            Some(owner) if key.workspace_id != owner.workspace_id => Err(keys::not_found(id)),
            Some(owner) if key.is_owner && key.id != owner.id => {
                let why = "only the operator can change another owner's key";
                Err(StoreError::forbidden(None, why))
            }
            _ => Ok((key, owner)),
        }
    }

    /// Revoking needs no such check, so that a leaked key can always be stopped.
    fn check_may_change(&mut self, owner: &Key) -> Result<()> {
        let id = owner.workspace_id.ok_or_else(StoreError::damaged)?;
        if workspaces::by_id(self.sql, id)?.settings.suspended {
            return Err(StoreError::Suspended);
        }
        // An id is a time, and is indexed.
        let recent: u64 = self.sql.value(
            "SELECT COUNT(*) FROM change_log WHERE workspace_id = ?1 AND id > ?2 AND author_key_id = ?3",
            &[id.into(), (self.now - HOUR).into(), owner.id.into()],
        )?;
        if recent >= OWNER_CHANGES_PER_HOUR_MAX {
            let why = format!(
                "an owner key can make {OWNER_CHANGES_PER_HOUR_MAX} changes an hour: try again later"
            );
            return Err(StoreError::forbidden(None, why));
        }
        Ok(())
    }

    fn apply_to_key(&mut self, by: KeyManager, key: &mut Key, change: &KeyChange) -> Result<()> {
        if let Some(name) = &change.name {
            key.name = field_label("name", "a key's name", name)?.into();
        }
        let limits = key.limits.with(change, self)?;
        let before = std::mem::replace(&mut key.limits, limits);
        check_kind(key)?;
        if let (Some(id), Some(Some(_))) = (key.workspace_id, &change.models.typed)
            && let Some(allowed) = workspaces::by_id(self.sql, id)?.settings.models
            && let Some(model) =
                (key.limits.models.as_ref()).and_then(|it| it.first_outside(&allowed))
        {
            let why = format!("this workspace may not use {model}");
            return Err(StoreError::mistake("models", why));
        }
        match self.owner_key(by)? {
            None => {
                let unchanged = std::mem::take(&mut key.operator_limits);
                key.operator_limits = unchanged.following(change, &key.limits);
                Ok(())
            }
            Some(owner) => check_within_reach(key, &before, change, &owner),
        }
    }

    fn save_key(&mut self, action: ChangeAction, before: Option<&Key>, key: &Key) -> Result<Key> {
        if before == Some(key) {
            return Ok(key.clone());
        }
        let [models, spend_cap, budget, period, expires_at] = key.limits.columns();
        let (columns, row): (Vec<_>, Vec<SqlValue>) = [
            ("id", key.id.into()),
            ("workspace_id", key.workspace_id.into()),
            ("name", key.name.as_str().into()),
            ("hash", key.hash[..].into()),
            ("hint", key.hint.as_str().into()),
            ("models", models),
            ("spend_cap", spend_cap),
            ("created_at", key.created_at.into()),
            ("expires_at", expires_at),
            ("revoked_at", key.revoked_at.into()),
            ("revision", self.revision()?.into()),
        ]
        .into_iter()
        .unzip();
        self.sql.upsert("keys", &columns, &row)?;
        let mut terms = vec![
            key.id.into(),
            key.is_owner.into(),
            budget,
            period,
            key.previous_hash.as_ref().map(|hash| &hash[..]).into(),
            key.previous_expires_at.into(),
        ];
        terms.extend(key.operator_limits.columns());
        self.sql.upsert(KEY_TERMS.name, KEY_TERMS.columns, &terms)?;

        let saved = keys::by_id(self.sql, key.id)?;
        let subject = Subject {
            workspace_id: key.workspace_id,
            key_id: Some(key.id),
            credit_id: None,
        };
        self.log(action, subject, differences(before, &saved))?;
        Ok(saved)
    }
}

/// Refuses the limits that a kind of key cannot have.
fn check_kind(key: &Key) -> Result<()> {
    let KeyLimits {
        models,
        spend_cap,
        budget,
        ..
    } = &key.limits;
    let money = (spend_cap.map(|_| "spend_cap")).or(budget.map(|_| "budget"));
    let (field, why) = match (key.workspace_id, key.is_owner) {
        (None, true) => (Some("owner"), "an owner key needs a workspace"),
        (None, false) => (
            money.or(models.as_ref().map(|_| "models")),
            "an admin key calls no models, so it takes no model list, spend cap or budget",
        ),
        (Some(_), true) => (
            money,
            "an owner key can make other keys, so a spend cap or budget would not hold it: \
             give the workspace a budget",
        ),
        (Some(_), false) => return Ok(()),
    };
    field.map_or(Ok(()), |field| Err(StoreError::mistake(field, why)))
}

/// An owner stays within the operator's limits for the key. Nor may it widen a limit beyond its own
/// key's, since it may hold the secret.
fn check_within_reach(
    key: &Key,
    before: &KeyLimits,
    change: &KeyChange,
    owner: &Key,
) -> Result<()> {
    let refusal = |whose: &str, (field, most): (&'static str, String)| {
        let why = format!("{whose} limited to {most}, which only the operator can raise");
        Err(StoreError::forbidden(Some(field), why))
    };
    if let Some(excess) = key.limits.excess_over(&key.operator_limits) {
        return refusal("this key is", excess);
    }
    let changed = owner.limits.clone().following(change, &key.limits);
    match changed.excess_over(&owner.limits) {
        Some(excess) if key.id != owner.id && key.limits.excess_over(before).is_some() => {
            refusal("your key is", excess)
        }
        _ => Ok(()),
    }
}

/// A secret and its hint.
fn new_secret() -> (String, String) {
    let secret = format!("{PREFIX}{}", hex::encode(random::<RANDOM_BYTES>()));
    let hint = format!("{PREFIX}…{}", &secret[secret.len() - HINT_CHARS..]);
    (secret, hint)
}
