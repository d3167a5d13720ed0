//! API keys. Only their hashes are stored.

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::Serialize;

use super::sql::{Row, Sql};
use super::{Result, Store, StoreError, label, random, workspaces};
use crate::canonical::Money;

const PREFIX: &str = "sk-keln-";
const RANDOM_BYTES: usize = 24;
const HINT_CHARS: usize = 4;
const MODELS_MAX: usize = 1_000;

pub(super) const SELECT: &str = "
    SELECT id, workspace_id, name, hint, models, spend_cap, spent,
           created_at, expires_at, revoked_at, hash
    FROM keys";

pub type KeyHash = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Key {
    pub id: u64,
    /// `None` for an admin key.
    pub workspace_id: Option<u64>,
    pub name: String,
    /// The key's last characters, to tell it from others.
    pub hint: String,
    /// `None` for every model.
    pub models: Option<Vec<String>>,
    pub spend_cap: Option<Money>,
    pub spent: Money,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct NewKey {
    /// `None` for an admin key.
    pub workspace: Option<u64>,
    pub name: Option<String>,
    pub models: Option<Vec<String>>,
    pub spend_cap: Option<Money>,
    pub expires_at: Option<Timestamp>,
}

/// Who a valid key belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOwner {
    Admin,
    Workspace { workspace: u64, key: u64 },
}

impl Key {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|expiry| now < expiry)
    }
}

impl NewKey {
    pub fn admin() -> Self {
        Self {
            workspace: None,
            name: None,
            models: None,
            spend_cap: None,
            expires_at: None,
        }
    }

    pub fn for_workspace(id: u64) -> Self {
        Self {
            workspace: Some(id),
            ..Self::admin()
        }
    }

    fn check(&self) -> Result<()> {
        let problem = if self.expires_at.is_some_and(|at| at <= Timestamp::now()) {
            "a key's expiry must be in the future"
        } else if self.workspace.is_none() && (self.models.is_some() || self.spend_cap.is_some()) {
            "an admin key calls no models, so it takes no model list or spend cap"
        } else {
            return Ok(());
        };
        Err(StoreError::Invalid(problem.into()))
    }
}

impl Store {
    /// Returns the key's record and the key itself, which cannot be recovered later.
    pub fn create_key(&mut self, new: &NewKey) -> Result<(Key, String)> {
        new.check()?;
        let name = new.name.as_deref().map(|name| label("a key's name", name));
        let name = name.transpose()?;
        let models = new.models.as_deref().map(model_list).transpose()?;
        let secret = format!("{PREFIX}{}", hex::encode(random::<RANDOM_BYTES>()));
        let key = self.revise(|sql, revision| {
            if let Some(workspace) = new.workspace {
                workspaces::by_id(sql, workspace)?;
            }
            let id = sql.next_id("keys")?;
            sql.execute(
                "INSERT INTO keys (id, workspace_id, name, hash, hint, models, spend_cap,
                                   created_at, expires_at, revision)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                &[
                    id.into(),
                    new.workspace.into(),
                    name.map_or_else(|| format!("key-{id}").into(), Into::into),
                    hash_key(secret.as_bytes())[..].into(),
                    format!("{PREFIX}…{}", &secret[secret.len() - HINT_CHARS..]).into(),
                    models.into(),
                    new.spend_cap.into(),
                    Timestamp::now().into(),
                    new.expires_at.into(),
                    revision.into(),
                ],
            )?;
            by_id(sql, id)
        })?;
        Ok((key, secret))
    }

    /// Revoking a key again changes nothing.
    pub fn revoke_key(&mut self, id: u64) -> Result<Key> {
        self.revise(|sql, revision| {
            sql.execute(
                "UPDATE keys SET revoked_at = ?2, revision = ?3
                 WHERE id = ?1 AND revoked_at IS NULL",
                &[id.into(), Timestamp::now().into(), revision.into()],
            )?;
            by_id(sql, id)
        })
    }

    /// The keys of one workspace, or else all keys, admin keys among them.
    pub fn keys(&mut self, workspace: Option<u64>) -> Result<Vec<Key>> {
        match workspace {
            Some(id) => {
                let statement = format!("{SELECT} WHERE workspace_id = ?1 ORDER BY id");
                self.sql.query(&statement, &[id.into()], read)
            }
            None => self.sql.query(&format!("{SELECT} ORDER BY id"), &[], read),
        }
    }

    /// Finds a key whether or not it still works.
    pub fn key_with_secret(&mut self, secret: &[u8]) -> Result<Option<Key>> {
        let statement = format!("{SELECT} WHERE hash = ?1");
        self.sql
            .find(&statement, &[hash_key(secret)[..].into()], read)
    }

    /// `None` for a key that is unknown, expired or revoked.
    pub fn identify(&mut self, secret: &[u8]) -> Result<Option<KeyOwner>> {
        let key = self.key_with_secret(secret)?;
        let key = key.filter(|key| key.is_active(Timestamp::now()));
        Ok(key.map(|key| match key.workspace_id {
            Some(workspace) => KeyOwner::Workspace {
                workspace,
                key: key.id,
            },
            None => KeyOwner::Admin,
        }))
    }
}

/// Keys are long and random, so a fast hash is enough.
pub fn hash_key(secret: &[u8]) -> KeyHash {
    let mut hash = KeyHash::default();
    hash.copy_from_slice(digest(&SHA256, secret.trim_ascii()).as_ref());
    hash
}

fn model_list(typed: &[String]) -> Result<String> {
    if !(1..=MODELS_MAX).contains(&typed.len()) {
        let advice = format!("a key's model list must name 1 to {MODELS_MAX} models");
        return Err(StoreError::Invalid(advice));
    }
    let ids = typed.iter().map(|id| label("a model id", id));
    let ids: Result<serde_json::Value> = ids.map(|id| id.map(str::to_lowercase)).collect();
    Ok(ids?.to_string())
}

fn by_id(sql: &mut Sql, id: u64) -> Result<Key> {
    let found = sql.find(&format!("{SELECT} WHERE id = ?1"), &[id.into()], read)?;
    found.ok_or_else(|| StoreError::NotFound(format!("there is no key {id}")))
}

/// Reads a row of [`SELECT`] up to its last column, the hash, which the caller may take.
pub(super) fn read(row: &mut Row) -> Result<Key> {
    let parse = |json: String| serde_json::from_str(&json).map_err(|_| StoreError::damaged());
    Ok(Key {
        id: row.take()?,
        workspace_id: row.take()?,
        name: row.take()?,
        hint: row.take()?,
        models: row.take::<Option<String>>()?.map(parse).transpose()?,
        spend_cap: row.take()?,
        spent: row.take()?,
        created_at: row.take()?,
        expires_at: row.take()?,
        revoked_at: row.take()?,
    })
}
