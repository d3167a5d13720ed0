//! The key that a request to the API was sent with.

use bytes::Bytes;
use http::Request;

use super::store_pool::StorePool;
use crate::api;
use crate::canonical::{Error, ErrorCode};
use crate::shard::Listener;
use crate::store::{Key, KeyStatus};

/// A key of the kind that the listener takes. It may no longer work.
pub struct Credentials<'a> {
    pub key: Key,
    pub secret: &'a [u8],
}

impl<'a> Credentials<'a> {
    pub fn of(
        request: &'a Request<Bytes>,
        listener: Listener,
        stores: &StorePool,
    ) -> Result<Self, Error> {
        let secret = api::bearer_token(request.headers()).unwrap_or_default();
        let key = match secret {
            [] => None,
            _ => stores.with(|store| store.key_with_secret(secret))?,
        };
        let is_admin = key.as_ref().map(|key| key.workspace_id.is_none());
        match (listener, key) {
            (_, Some(key)) if is_admin == Some(listener == Listener::Admin) => {
                Ok(Self { key, secret })
            }
            (Listener::Admin, _) => Err(refusal(
                "This needs an admin key. Make one with `keln key create --admin`.",
            )),
            (Listener::Public, Some(_)) => Err(refusal(
                "This is an admin key. Use it on the admin listener.",
            )),
            (Listener::Public, None) => Err(refusal(
                "This API key is missing, unknown, expired or revoked.",
            )),
        }
    }

    /// Whether the key has been rotated since this secret was its own.
    pub fn is_outgoing(&self) -> bool {
        !self.key.has_newest_secret(self.secret)
    }

    pub fn check(&self) -> Result<(), Error> {
        Err(refusal(match self.key.status {
            KeyStatus::Revoked => "This API key was revoked.",
            KeyStatus::Expired => "This API key has expired.",
            _ if self.is_outgoing() && self.key.previous_expires_at.is_none() => {
                "This API key was replaced by a new one."
            }
            _ => return Ok(()),
        }))
    }
}

fn refusal(message: &'static str) -> Error {
    Error::new(ErrorCode::InvalidApiKey, message)
}
