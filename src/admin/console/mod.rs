//! The dashboard's two pages, and the JSON API under them.

mod assets;
mod input;
mod operator;
mod reply;
mod stores;
mod workspace;

use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request};
use serde::Serialize;

use crate::canonical::{Error, ErrorCode};
use crate::shard::{Listener, PageBody};
use crate::store::{Database, Identity, Store, StoreError};
use reply::Reply;
use stores::Stores;

/// What the running gateway knows and the ledger does not.
pub trait Live: Send + Sync {
    /// The body of `/v1/models`.
    fn models(&self) -> Vec<u8>;
    /// The body of `/routes`.
    fn routes(&self) -> Vec<u8>;
}

pub struct Console {
    stores: Arc<Stores>,
    live: Arc<dyn Live>,
}

/// A request to the API whose key has been accepted.
struct Call<'a> {
    /// HEAD counts as GET.
    method: &'a str,
    query: &'a str,
    body: &'a [u8],
    stores: &'a Arc<Stores>,
    live: &'a dyn Live,
}

impl Console {
    pub fn new(database: Database, live: Arc<dyn Live>) -> Self {
        Self {
            stores: Arc::new(Stores::new(database)),
            live,
        }
    }

    /// Blocks on the database.
    pub fn answer(&self, listener: Listener, request: Request<Bytes>) -> Reply {
        let answer = self.route(listener, &request);
        let mut reply = answer.unwrap_or_else(|error| reply::error(&error));
        // With nothing to write, nothing would notice the client leave and end the export.
        if let (&Method::HEAD, PageBody::Pieces(pieces)) = (request.method(), reply.body_mut()) {
            *pieces = Box::new(std::iter::empty());
        }
        reply
    }

    fn route(&self, listener: Listener, request: &Request<Bytes>) -> Result<Reply, Error> {
        let path = request.uri().path().trim_end_matches('/');
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let method = if request.method() == Method::HEAD {
            "GET"
        } else {
            request.method().as_str()
        };
        let call = Call {
            method,
            query: request.uri().query().unwrap_or_default(),
            body: request.body(),
            stores: &self.stores,
            live: &*self.live,
        };
        match (listener, segments.as_slice()) {
            (Listener::Public, ["dashboard", "api", rest @ ..]) => match self.identify(request)? {
                Some(Identity::Workspace { workspace, key }) => {
                    workspace::answer(&call, workspace, key, rest)
                }
                Some(Identity::Admin) => Err(refusal(
                    "This is an admin key. Use it on the admin listener.",
                )),
                None => Err(refusal(
                    "This API key is missing, unknown, expired or revoked.",
                )),
            },
            (Listener::Admin, [] | ["admin"]) => Ok(reply::redirect("/dashboard")),
            (Listener::Admin, ["admin", rest @ ..]) => match (self.identify(request)?, rest) {
                (Some(Identity::Admin), ["api", rest @ ..]) => operator::answer(&call, rest),
                (Some(Identity::Admin), _) => Err(call.unknown()),
                _ => Err(refusal(
                    "This needs an admin key. Make one with `keln key create --admin`.",
                )),
            },
            _ => match assets::find(listener, path) {
                Some((media_type, text)) if method == "GET" => {
                    Ok(reply::whole(media_type, text.into()))
                }
                _ => Err(call.unknown()),
            },
        }
    }

    fn identify(&self, request: &Request<Bytes>) -> Result<Option<Identity>, Error> {
        let header = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        match header.and_then(|value| value.split_once(' ')) {
            Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.stores.with(|store| store.identify(key.as_bytes()))
            }
            _ => Ok(None),
        }
    }
}

impl Call<'_> {
    fn one<T: Serialize>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError>,
    ) -> Result<Reply, Error> {
        Ok(reply::json(&self.stores.with(work)?))
    }

    fn list<T: Serialize>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<Vec<T>, StoreError>,
    ) -> Result<Reply, Error> {
        Ok(reply::list(&self.stores.with(work)?))
    }

    fn unknown(&self) -> Error {
        let message = format!(
            "There is nothing at this path for {:.16}. See docs/admin-api.md.",
            self.method
        );
        Error::new(ErrorCode::NotFound, message)
    }
}

fn refusal(message: &'static str) -> Error {
    Error::new(ErrorCode::InvalidApiKey, message)
}
