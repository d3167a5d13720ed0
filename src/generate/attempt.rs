//! One attempt to generate text: what it is sent, and how its reply is read.

use std::sync::Arc;

use http::HeaderMap;

use super::json_guard::JsonGuard;
use super::transcript::ResumeText;
use crate::admission::INLINE_BODY_BYTES_MAX;
use crate::canonical::{ErrorReport, Repairs, Request};
use crate::catalog::Route;
use crate::engine::detect::Path;
use crate::engine::{self, Delta, Reader, Resume, UpstreamRequest};
use crate::exchange::{AttemptProgress, AttemptSpec, ReplyReader};
use crate::json::Splice;
use crate::memo::Memo;
use crate::routing::Routable;

/// A shorter reply has too few pieces to gain by having them joined or batched.
const BATCHED_SECONDS_MIN: f32 = 0.25;

pub struct ChatAttempt {
    pub(super) route: Arc<Route>,
    pub(super) request: Arc<Request>,
    pub(super) is_large: bool,
    pub(super) max_tokens: Option<u32>,
    pub(super) resume: Option<ResumeText>,
    pub(super) cache_salt: Option<[u8; 32]>,
    pub(super) tokens_per_chunk: Option<u32>,
    /// The model's memo and the workspace, if the request may have a schema.
    pub(super) memo: Option<(Arc<Memo>, u64)>,
    pub(super) call_id_seed: u64,
}

impl ChatAttempt {
    pub(super) fn upstream_request(&self) -> UpstreamRequest<'_> {
        let salt = self.cache_salt.as_ref();
        UpstreamRequest {
            request: &self.request,
            max_tokens: self.max_tokens,
            resume: self.resume.as_ref().map(|text| Resume {
                reasoning: text.trace.escaped(),
                content: text.content.escaped(),
            }),
            cache_salt: salt.and_then(|salt| str::from_utf8(salt).ok()),
            tokens_per_chunk: self.tokens_per_chunk,
            memo: (self.memo.as_ref()).map(|(memo, workspace)| (&**memo, *workspace)),
        }
    }

    /// A reply that the gateway may have to end itself is watched token by token.
    fn is_unwatched(&self) -> bool {
        let request = &self.request;
        let ends_itself = request.stop.is_empty()
            && self.resume.is_none()
            && (request.max_tokens.is_none() || self.max_tokens.is_some());
        let seconds = || (self.route).reply_seconds(self.max_tokens.unwrap_or(u32::MAX));
        !request.stream && ends_itself && seconds().is_some_and(|it| it >= BATCHED_SECONDS_MIN)
    }
}

impl AttemptSpec for ChatAttempt {
    type Reader = ChatReader;

    fn path(&self) -> Path {
        Path::Base(engine::CHAT_PATH)
    }

    fn is_large(&self) -> bool {
        let is_long =
            |text: &ResumeText| text.trace.len() + text.content.len() > INLINE_BODY_BYTES_MAX;
        self.is_large || self.resume.as_ref().is_some_and(is_long)
    }

    fn ask_for_joined_tokens(&mut self, tokens_max: u32) -> bool {
        let ask =
            || (self.route.target).tokens_per_chunk(&self.request, self.route.token_seconds()?);
        let tokens = self.is_unwatched().then(ask).flatten();
        self.tokens_per_chunk = tokens.filter(|&it| it <= tokens_max);
        self.tokens_per_chunk.is_some()
    }

    fn is_worth_batching(&self) -> bool {
        self.tokens_per_chunk.is_none() && self.is_unwatched()
    }

    fn write(&self) -> (Splice, ChatReader) {
        let target = &self.route.target;
        let request = self.upstream_request().with_room_for_trimmed(target);
        let guard =
            (self.resume.as_ref()).and_then(|it| JsonGuard::new(&self.request, &it.content));
        let reader = ChatReader {
            reader: Reader::new(target, &request, self.call_id_seed),
            guard: guard.map(Box::new),
        };
        (engine::write_request(target, &request), reader)
    }
}

pub struct ChatReader {
    reader: Reader,
    guard: Option<Box<JsonGuard>>,
}

impl ReplyReader for ChatReader {
    type Delta<'a> = Delta<'a>;

    fn head(&mut self, status: u16, headers: &HeaderMap) {
        self.reader.head(status, headers);
    }

    fn feed(&mut self, body: &[u8], sink: &mut impl FnMut(Delta<'_>)) {
        match &mut self.guard {
            None => self.reader.feed(body, sink),
            Some(guard) => self.reader.feed(body, &mut |it| guard.pass(it, sink)),
        }
    }

    fn end(&mut self, clean: bool, sink: &mut impl FnMut(Delta<'_>)) {
        match &mut self.guard {
            None => self.reader.end(clean, sink),
            Some(guard) => self.reader.end(clean, &mut |it| guard.pass(it, sink)),
        }
    }

    fn is_over(&self) -> bool {
        self.reader.is_over() || self.guard.as_ref().is_some_and(|it| it.has_ended())
    }

    fn has_usage(&self) -> bool {
        self.reader.has_usage()
    }

    fn error_report(&self) -> Option<ErrorReport> {
        self.reader.error_report()
    }

    fn repairs(&self) -> Repairs {
        self.reader.repairs()
    }

    #[inline]
    fn progress(delta: &Delta<'_>) -> AttemptProgress {
        match *delta {
            Delta::Reasoning { tokens, .. }
            | Delta::Content { tokens, .. }
            | Delta::Held { tokens, .. } => AttemptProgress::Output {
                tokens: tokens.get(),
            },
            Delta::Calls { .. } => AttemptProgress::Output { tokens: 0 },
            Delta::Prompt(_) => AttemptProgress::PromptCounted,
            Delta::AwaitingUsage => AttemptProgress::AwaitingUsage,
            Delta::Finished(_) => AttemptProgress::Finished,
            Delta::Failed(fault) => AttemptProgress::Failed(fault),
        }
    }

    fn prefetch(&self) {
        self.reader.prefetch();
    }
}
