//! Runs a request's write in its key's name, and only once if it has an `Idempotency-Key`.

use bytes::Bytes;
use http::Request;
use serde::Serialize;
use serde_json::json;

use super::credentials::Credentials;
use super::input::mistake;
use super::response::{self, ConsoleResponse};
use super::store_pool::StorePool;
use crate::canonical::Error;
use crate::store::{Author, Edit, IdempotencyKey, StoreError};

const HEADER: &str = "Idempotency-Key";
const HEADER_BYTES_MAX: usize = 200;

pub struct Writes<'a> {
    pub credentials: Credentials<'a>,
    pub request: &'a Request<Bytes>,
    pub stores: &'a StorePool,
}

impl Writes<'_> {
    pub fn author(&self) -> Author {
        Author::of(&self.credentials.key)
    }

    /// Answers with the record that `work` gives, or gave when the request first came.
    pub fn run<T: Serialize>(
        &self,
        work: impl FnOnce(&mut Edit) -> Result<T, StoreError>,
    ) -> Result<ConsoleResponse, Error> {
        let (key, author) = (self.idempotency_key()?, self.author());
        let work = |edit: &mut Edit| Ok(json!(work(edit)?));
        let reply = self.stores.with(|store| {
            store.edit(&author, |edit| match &key {
                Some(key) => edit.once(key, work),
                None => work(edit),
            })
        })?;
        Ok(response::json(&reply))
    }

    /// A write that revoked or rotated its own key still gets its reply when it is sent again.
    pub fn repeat_on_own_key(&self, path: &[&str]) -> Result<Option<ConsoleResponse>, Error> {
        let own = self.credentials.key.id;
        let is_on_own_key = matches!(path, ["api", "keys", id, ..] if id.parse() == Ok(own));
        let Some(key) = self.idempotency_key()?.filter(|_| is_on_own_key) else {
            return Ok(None);
        };
        let reply = self.stores.with(|store| store.first_reply(&key))?;
        Ok(reply.map(|reply| response::json(&reply)))
    }

    fn idempotency_key(&self) -> Result<Option<IdempotencyKey>, Error> {
        let (request, method) = (self.request, self.request.method());
        let Some(chosen) = request.headers().get(HEADER).filter(|_| !method.is_safe()) else {
            return Ok(None);
        };
        if !(1..=HEADER_BYTES_MAX).contains(&chosen.len()) {
            return Err(mistake(
                HEADER,
                &format!("1 to {HEADER_BYTES_MAX} characters"),
            ));
        }
        let line = format!("{method} {}\n", request.uri().path().trim_end_matches('/'));
        let whole = [line.as_bytes(), request.body()].concat();
        let secret = self.credentials.secret;
        Ok(Some(IdempotencyKey::new(secret, chosen.as_bytes(), &whole)))
    }
}
