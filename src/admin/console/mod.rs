//! The dashboard's two pages, and the JSON API under them.

mod assets;
mod bodies;
mod credentials;
mod folds;
mod input;
mod keys;
mod operator;
mod queries;
mod reports;
mod request;
mod response;
mod store_pool;
mod values;
mod workspace;
mod writes;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};

use crate::canonical::Error;
use crate::shard::{Listener, PageBody};
use crate::store::Database;
use credentials::Credentials;
use request::ConsoleRequest;
pub use request::Live;
use response::ConsoleResponse;
use store_pool::StorePool;
use writes::Writes;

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
            (Listener::Admin, [] | ["admin"]) => Ok(response::redirect("/dashboard")),
            (Listener::Admin, ["admin", path @ ..])
            | (Listener::Public, ["dashboard", path @ ..])
                if listener == Listener::Admin || path.starts_with(&["api"]) =>
            {
                let writes = Writes {
                    credentials: Credentials::of(request, listener, &self.stores)?,
                    request,
                    stores: &self.stores,
                };
                answer_api(&accepted, &writes, path)
            }
            _ => match assets::find(listener, path) {
                Some((media_type, text)) if method == "GET" => {
                    Ok(response::whole(media_type, text.into()))
                }
                _ => Err(accepted.not_found()),
            },
        }
    }
}

fn answer_api(
    request: &ConsoleRequest,
    writes: &Writes,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    if let Some(reply) = writes.repeat_on_own_key(path)? {
        return Ok(reply);
    }
    writes.credentials.check()?;
    match (writes.credentials.key.workspace_id, path) {
        (Some(id), ["api", rest @ ..]) => workspace::answer(request, writes, id, rest),
        (None, ["api", rest @ ..]) => operator::answer(request, writes, rest),
        _ => Err(request.not_found()),
    }
}
