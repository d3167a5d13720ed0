//! What admission needs from the world around it.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use bytes::Bytes;

use crate::api::Api;
use crate::billing::HoldStatus;
use crate::canonical::{Error, InertFields, Money, RequestId};
use crate::catalog::Catalog;
use crate::json::Text;

/// The shard that a request has arrived on.
#[expect(async_fn_in_trait, reason = "a request never leaves its thread")]
pub trait Host {
    fn now(&self) -> Instant;

    fn request_id(&self) -> RequestId;

    /// Lends the catalog as it is now.
    fn with_catalog<T>(&self, read: impl FnOnce(&Arc<Catalog>) -> T) -> T;

    /// What the request's headers call its conversation. It is asked before the body is read.
    fn conversation(&self, api: Api) -> Option<Text>;

    /// Reads the body. `reserve` is told the memory that it is about to take, and may refuse.
    async fn read_body(
        &mut self,
        reserve: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<Bytes, Error>;

    /// Asks until the answer is no longer [`HoldStatus::Pending`].
    async fn wait_for_money(
        &self,
        ask: impl FnMut(Instant, &Waker) -> HoldStatus,
    ) -> Result<Money, Error>;

    /// Runs work that computes, in the workspace's turn.
    async fn compute<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error>;

    /// Runs work that waits on the network, within the workspace's share of such work.
    async fn fetch<T: Send + 'static>(
        &self,
        workspace: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error>;

    /// Takes the id of the model that the request is for, which its record names even if it is refused.
    fn note_model(&mut self, id: &Arc<str>);

    /// Takes the fields that have no effect, which the reply names even if it is a refusal.
    fn note_inert(&mut self, fields: &InertFields);
}
