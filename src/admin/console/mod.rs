//! The dashboard's two pages, and the JSON API under them.

mod assets;
mod bodies;
mod input;
mod operator;
mod queries;
mod request;
mod response;
mod store_pool;
mod values;
mod workspace;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};

use crate::api;
use crate::canonical::{Error, ErrorCode};
use crate::shard::{Listener, PageBody};
use crate::store::{Database, KeyOwner};
use request::ConsoleRequest;
pub use request::Live;
use response::ConsoleResponse;
use store_pool::StorePool;

pub struct Console {
    stores: Arc<StorePool>,
    live: Arc<dyn Live>,
}

impl Console {
    pub fn new(database: Database, live: Arc<dyn Live>) -> Self {
        Self {
            stores: Arc::new(StorePool::new(database)),
            live,
        }
    }

    /// This blocks on the database, so it must not run on a shard.
    pub fn answer(&self, listener: Listener, request: Request<Bytes>) -> ConsoleResponse {
        let answer = self.route(listener, &request);
        let mut response = answer.unwrap_or_else(|error| response::error(&error));
        // HEAD writes no body, so no failed write would ever end an export whose client has left.
        if let (&Method::HEAD, PageBody::Pieces(pieces)) = (request.method(), response.body_mut()) {
            *pieces = Box::new(std::iter::empty());
        }
        response
    }

    fn route(
        &self,
        listener: Listener,
        request: &Request<Bytes>,
    ) -> Result<ConsoleResponse, Error> {
        let path = request.uri().path().trim_end_matches('/');
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let method = if request.method() == Method::HEAD {
            "GET"
        } else {
            request.method().as_str()
        };
        let accepted = ConsoleRequest {
            method,
            query: request.uri().query().unwrap_or_default(),
            body: request.body(),
            stores: &self.stores,
            live: &*self.live,
        };
        match (listener, segments.as_slice()) {
            (Listener::Public, ["dashboard", "api", rest @ ..]) => match self.identify(request)? {
                Some(KeyOwner::Workspace { workspace, key }) => {
                    workspace::answer(&accepted, workspace, key, rest)
                }
                Some(KeyOwner::Admin) => Err(refusal(
                    "This is an admin key. Use it on the admin listener.",
                )),
                None => Err(refusal(
                    "This API key is missing, unknown, expired or revoked.",
                )),
            },
            (Listener::Admin, [] | ["admin"]) => Ok(response::redirect("/dashboard")),
            (Listener::Admin, ["admin", rest @ ..]) => match (self.identify(request)?, rest) {
                (Some(KeyOwner::Admin), ["api", rest @ ..]) => operator::answer(&accepted, rest),
                (Some(KeyOwner::Admin), _) => Err(accepted.not_found()),
                _ => Err(refusal(
                    "This needs an admin key. Make one with `keln key create --admin`.",
                )),
            },
            _ => match assets::find(listener, path) {
                Some((media_type, text)) if method == "GET" => {
                    Ok(response::whole(media_type, text.into()))
                }
                _ => Err(accepted.not_found()),
            },
        }
    }

    fn identify(&self, request: &Request<Bytes>) -> Result<Option<KeyOwner>, Error> {
        match api::bearer_token(request.headers()) {
            Some(key) => self.stores.with(|store| store.identify(key)),
            None => Ok(None),
        }
    }
}

fn refusal(message: &'static str) -> Error {
    Error::new(ErrorCode::InvalidApiKey, message)
}
