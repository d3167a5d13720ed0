//! What the handlers of the API are given.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::Serialize;

use super::response::{self, ConsoleResponse};
use super::store_pool::StorePool;
use crate::canonical::{Error, ErrorCode};
use crate::catalog::Catalog;
use crate::store::{Store, StoreError};
use crate::telemetry::LastHour;

/// What the running gateway knows and the ledger does not.
pub trait Live: Send + Sync {
    fn catalog(&self) -> Arc<Catalog>;
    /// The body of `/routes`.
    fn routes(&self) -> Vec<u8>;
    fn last_hour(&self) -> &LastHour;
    /// Its address, and whether it speaks HTTPS.
    fn public_listener(&self) -> (SocketAddr, bool);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// A member of the workspace is never shown a route.
    Member,
    Operator,
}

/// A request to the API whose key has been accepted.
pub struct ConsoleRequest<'a> {
    /// HEAD counts as GET.
    pub method: &'a str,
    pub query: &'a str,
    pub body: &'a [u8],
    pub stores: &'a Arc<StorePool>,
    pub live: &'a dyn Live,
}

impl ConsoleRequest<'_> {
    /// Answers with the one record that `work` gives.
    pub fn one<T: Serialize>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError>,
    ) -> Result<ConsoleResponse, Error> {
        Ok(response::json(&self.stores.with(work)?))
    }

    /// Answers with the list of records that `work` gives.
    pub fn list<T: Serialize>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<Vec<T>, StoreError>,
    ) -> Result<ConsoleResponse, Error> {
        Ok(response::list(&self.stores.with(work)?))
    }

    pub fn not_found(&self) -> Error {
        let message = format!(
            "There is nothing at this path for {:.16}. See docs/admin-api.md.",
            self.method
        );
        Error::new(ErrorCode::NotFound, message)
    }
}
