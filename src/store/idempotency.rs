//! Makes a write once, however often its request is sent, and gives each repeat the first reply.
//!
//! A reply may hold a new key's secret. It is stored encrypted with the caller's own secret and
//! idempotency key, neither of which the ledger holds.

use jiff::{SignedDuration, Timestamp};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde_json::Value;

use super::sql::Sql;
use super::tables::IDEMPOTENT_WRITES;
use super::{Edit, Result, Store, StoreError, random};

const REPLY_AGE_MAX: SignedDuration = SignedDuration::from_hours(24);

/// Names one write of one caller.
pub struct IdempotencyKey {
    id: hmac::Tag,
    request_hash: hmac::Tag,
    cipher: LessSafeKey,
}

impl IdempotencyKey {
    /// `request` is all that a repeat must have in common with the first request.
    pub fn new(caller_secret: &[u8], chosen: &[u8], request: &[u8]) -> Self {
        let sign =
            |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text);
        // The prefix keeps a long secret from being hashed to the value that the ledger stores.
        let root = sign(&[b"idempotency ", caller_secret].concat(), chosen);
        let derive = |purpose: &[u8]| sign(root.as_ref(), purpose);
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, derive(b"reply").as_ref());
        Self {
            id: derive(b"id"),
            request_hash: sign(derive(b"request").as_ref(), request),
            cipher: LessSafeKey::new(cipher.expect("the hash is as long as the cipher's key")),
        }
    }

    fn seal(&self, reply: &Value) -> String {
        let (nonce, mut bytes) = (random::<NONCE_LEN>(), reply.to_string().into_bytes());
        let unique = Nonce::assume_unique_for_key(nonce);
        let sealed = (self.cipher).seal_in_place_append_tag(unique, Aad::empty(), &mut bytes);
        sealed.expect("a reply is shorter than the cipher's limit");
        hex::encode([&nonce, &bytes[..]].concat())
    }

    fn open(&self, sealed: &str) -> Option<Value> {
        let mut bytes = hex::decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let json = self.cipher.open_in_place(nonce, Aad::empty(), rest).ok()?;
        serde_json::from_slice(json).ok()
    }

    fn first_reply(&self, sql: &mut Sql, now: Timestamp) -> Result<Option<Value>> {
        let found: Option<([u8; 32], String)> = sql.find(
            "SELECT request_hash, reply FROM idempotent_writes WHERE id = ?1 AND created_at > ?2",
            &[self.id.as_ref().into(), (now - REPLY_AGE_MAX).into()],
            |row| Ok((row.take()?, row.take()?)),
        )?;
        let Some((request_hash, sealed)) = found else {
            return Ok(None);
        };
        if request_hash != self.request_hash.as_ref() {
            let taken = "this Idempotency-Key was already used for another request";
            return Err(StoreError::Conflict(taken.into()));
        }
        let reply = self.open(&sealed).filter(Value::is_object);
        let mut reply = reply.ok_or_else(StoreError::damaged)?;
        reply["repeated"] = true.into();
        Ok(Some(reply))
    }
}

impl Store {
    /// The reply to the write that `key` names, if it has been made.
    pub fn first_reply(&mut self, key: &IdempotencyKey) -> Result<Option<Value>> {
        key.first_reply(&mut self.sql, Timestamp::now())
    }
}

impl Edit<'_> {
    /// Runs `work`, which gives a JSON object, unless it has already run under this key.
    pub fn once(
        &mut self,
        key: &IdempotencyKey,
        work: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        if let Some(reply) = key.first_reply(self.sql, self.now)? {
            return Ok(reply);
        }
        let reply = work(self)?;
        // A write that changed nothing can be made again, so it need take no room.
        if !self.has_changed {
            return Ok(reply);
        }
        self.sql.execute(
            "DELETE FROM idempotent_writes WHERE created_at <= ?1",
            &[(self.now - REPLY_AGE_MAX).into()],
        )?;
        let row = [
            key.id.as_ref().into(),
            key.request_hash.as_ref().into(),
            key.seal(&reply).into(),
            self.now.into(),
        ];
        (self.sql).insert(IDEMPOTENT_WRITES.name, IDEMPOTENT_WRITES.columns, &row)?;
        Ok(reply)
    }
}
