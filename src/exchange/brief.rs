//! What one attempt is to be sent, in a form that can leave the shard.

use std::sync::Arc;

use crate::canonical::Request;
use crate::catalog::Route;
use crate::engine::{self, Reader, Resume, UpstreamRequest};
use crate::json::{Splice, Text};

pub struct Brief {
    pub(super) route: Arc<Route>,
    pub(super) request: Arc<Request>,
    pub(super) max_tokens: Option<u32>,
    /// The trace and the answer so far.
    pub(super) resume: Option<[Text; 2]>,
    pub(super) cache_salt: Option<[u8; 32]>,
    pub(super) seed: u64,
}

impl Brief {
    /// The body of the request, and the reader of its reply.
    pub fn write(&self) -> (Splice, Reader) {
        let order = self.order();
        (
            engine::write_request(&self.route.target, &order),
            Reader::new(&self.route.target, &order, self.seed),
        )
    }

    pub(super) fn order(&self) -> UpstreamRequest<'_> {
        let salt = self.cache_salt.as_ref();
        UpstreamRequest {
            request: &self.request,
            max_tokens: self.max_tokens,
            resume: self.resume.as_ref().map(|[reasoning, content]| Resume {
                reasoning: reasoning.escaped(),
                content: content.escaped(),
            }),
            cache_salt: salt.and_then(|salt| str::from_utf8(salt).ok()),
        }
    }
}
