//! API keys. Only their hashes are stored.

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::Serialize;

use super::budget::{BudgetUse, is_used_up};
use super::key_limits::KeyLimits;
use super::sql::{Row, Sql, SqlValue};
use super::{Author, Result, Store, StoreError};
use crate::canonical::Money;

pub type KeyHash = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Key {
    pub id: u64,
    /// `None` for an admin key.
    pub workspace_id: Option<u64>,
    pub name: String,
    /// The secret's last characters, to tell it from others.
    pub hint: String,
    /// It may manage the other keys of its workspace.
    #[serde(rename = "owner")]
    pub is_owner: bool,
    pub status: KeyStatus,
    #[serde(flatten)]
    pub limits: KeyLimits,
    /// The limits that an owner cannot raise.
    pub operator_limits: KeyLimits,
    pub spent: Money,
    #[serde(flatten, serialize_with = "BudgetUse::flat")]
    pub budget_use: Option<BudgetUse>,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// Until when the secret before the last rotation works, if it still does.
    pub previous_expires_at: Option<Timestamp>,
    #[serde(skip)]
    pub(crate) hash: KeyHash,
    #[serde(skip)]
    pub(crate) previous_hash: Option<KeyHash>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyStatus {
    Active,
    Revoked,
    Expired,
    CapSpent,
    BudgetSpent,
}

impl Key {
    /// Whether it is accepted as a key, even if it has nothing left to spend.
    pub fn is_valid(&self) -> bool {
        !matches!(self.status, KeyStatus::Revoked | KeyStatus::Expired)
    }

    pub fn has_newest_secret(&self, secret: &[u8]) -> bool {
        self.hash == hash_key(secret)
    }
}

impl Author {
    pub fn of(key: &Key) -> Self {
        Self {
            key_id: Some(key.id),
            name: key.name.clone(),
        }
    }
}

impl Store {
    /// The keys of one workspace, or else all keys, admin keys among them.
    pub fn keys(&mut self, workspace: Option<u64>) -> Result<Vec<Key>> {
        match workspace {
            Some(id) => select(
                &mut self.sql,
                "WHERE workspace_id = ?4 ORDER BY id",
                &[id.into()],
            ),
            None => select(&mut self.sql, "ORDER BY id", &[]),
        }
    }

    /// Finds a key by its newest secret or the one before, whether or not that still works.
    pub fn key_with_secret(&mut self, secret: &[u8]) -> Result<Option<Key>> {
        let clause = "WHERE id IN (SELECT id FROM keys WHERE hash = ?4
                                   UNION ALL SELECT key_id FROM key_terms WHERE previous_hash = ?4)";
        Ok(select(&mut self.sql, clause, &[hash_key(secret)[..].into()])?.pop())
    }
}

/// Keys are long and random, so a fast hash is enough.
pub fn hash_key(secret: &[u8]) -> KeyHash {
    let mut hash = KeyHash::default();
    hash.copy_from_slice(digest(&SHA256, secret.trim_ascii()).as_ref());
    hash
}

pub(super) fn by_id(sql: &mut Sql, id: u64) -> Result<Key> {
    let found = select(sql, "WHERE id = ?4", &[id.into()])?.pop();
    found.ok_or_else(|| not_found(id))
}

pub(super) fn not_found(id: u64) -> StoreError {
    StoreError::NotFound(format!("there is no key {id}"))
}

/// The parameters of `clause` are numbered from `?4`.
pub(super) fn select(sql: &mut Sql, clause: &str, parameters: &[SqlValue]) -> Result<Vec<Key>> {
    let (now, budget_use) = (Timestamp::now(), BudgetUse::select("key_id = keys.id"));
    // Counting all of a key's requests is slow, and matters only when its cap is nearly spent.
    let statement = format!(
        "SELECT models, spend_cap, budget, budget_period, expires_at,
                operator_models, operator_spend_cap, operator_budget, operator_budget_period,
                operator_expires_at, is_owner, {budget_use}, spent,
                CASE WHEN spent > spend_cap / 2 THEN (SELECT CAST(SUM(requests) AS BIGINT)
                    FROM daily_usage WHERE key_id = keys.id) END,
                revoked_at, id, workspace_id, name, hint, created_at,
                previous_expires_at, hash, previous_hash
         FROM keys LEFT JOIN key_terms ON key_id = id {clause}"
    );
    let parameters = BudgetUse::parameters(now, parameters);
    sql.query(&statement, &parameters, |row| read(row, now))
}

fn read(row: &mut Row, now: Timestamp) -> Result<Key> {
    let (limits, operator_limits) = (KeyLimits::read(row)?, KeyLimits::read(row)?);
    // This is null for a key that has no row of terms.
    let is_owner: Option<bool> = row.take()?;
    let budget_use = BudgetUse::read(row, limits.budget, now)?;
    let (spent, requests): (Money, Option<i64>) = (row.take()?, row.take()?);
    let revoked_at: Option<Timestamp> = row.take()?;
    let status = if revoked_at.is_some() {
        KeyStatus::Revoked
    } else if limits.expires_at.is_some_and(|at| at <= now) {
        KeyStatus::Expired
    } else if (limits.spend_cap).is_some_and(|cap| is_used_up(cap, spent, requests.unwrap_or(0))) {
        KeyStatus::CapSpent
    } else if budget_use.is_some_and(|it| it.is_used_up) {
        KeyStatus::BudgetSpent
    } else {
        KeyStatus::Active
    };
    Ok(Key {
        id: row.take()?,
        workspace_id: row.take()?,
        name: row.take()?,
        hint: row.take()?,
        created_at: row.take()?,
        previous_expires_at: row.take::<Option<_>>()?.filter(|&at| now < at),
        hash: row.take()?,
        previous_hash: row.take()?,
        is_owner: is_owner.unwrap_or(false),
        operator_limits: is_owner.map_or_else(|| limits.clone(), |_| operator_limits),
        limits,
        status,
        spent,
        budget_use,
        revoked_at,
    })
}
