//! The heads of our replies, and those replies that are written in one piece.

use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

use super::local::ShardState;
use super::pages::Listener;
use crate::api::{self, Api};
use crate::billing::Allowance;
use crate::canonical::{Error, ErrorCode, RequestId, Usage};
use crate::net::{ResponseMode, ResponseWriter};

/// Keys travel in a header and never in a cookie, so any page may call the API.
const CORS: &[u8] = b"access-control-allow-origin: *\r\naccess-control-expose-headers: *\r\n";

pub struct ResponseHeaders<'a> {
    pub id: RequestId,
    pub mode: ResponseMode,
    /// The header lines that go with any status.
    lines: Vec<u8>,
    /// The API whose form an error takes.
    api: Api,
    listener: Listener,
    pub shard: &'a ShardState,
}

impl<'a> ResponseHeaders<'a> {
    pub fn new(shard: &'a ShardState, listener: Listener, mode: ResponseMode) -> Self {
        let id = shard.new_request_id();
        let mut lines = Vec::with_capacity(128);
        add_id(&mut lines, "x-request-id", id);
        Self {
            id,
            mode,
            lines,
            api: Api::Chat,
            listener,
            shard,
        }
    }

    pub fn set_api(&mut self, api: Api) {
        self.api = api;
        if let Some(name) = api.id_header() {
            add_id(&mut self.lines, name, self.id);
        }
    }

    pub fn allow_any_origin(&mut self) {
        self.lines.extend_from_slice(CORS);
    }

    pub fn add(&mut self, name: &str, value: &[u8]) {
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            self.lines.extend_from_slice(part);
        }
    }

    /// Adds an `x-ratelimit-*` header for each figure of each limit that the workspace has.
    pub fn add_limits(&mut self, allowances: impl Iterator<Item = Allowance>) {
        for Allowance {
            unit,
            limit,
            remaining,
            full_in,
        } in allowances
        {
            let mut add = |figure, value: String| {
                self.add(&format!("x-ratelimit-{figure}-{unit}"), value.as_bytes());
            };
            add("limit", limit.to_string());
            add("remaining", remaining.to_string());
            if let Some(wait) = full_in {
                add(
                    "reset",
                    format!("{}s", wait.as_nanos().div_ceil(1_000_000_000)),
                );
            }
        }
    }

    pub fn head<'o>(&mut self, status: StatusCode, out: &'o mut Vec<u8>) -> ResponseWriter<'o> {
        let replies = &self.shard.counters.replies;
        if let (Listener::Public, Some(count)) =
            (self.listener, replies.get(usize::from(status.as_u16())))
        {
            count.fetch_add(1, Relaxed);
        }
        self.mode.keep_alive &= self.shard.drain_deadline().is_none();
        ResponseWriter::new(status, self.mode, out).lines(&std::mem::take(&mut self.lines))
    }

    pub fn json(&mut self, status: StatusCode, body: &[u8]) -> Vec<u8> {
        let mut out = self.shard.buffers.take();
        out.reserve(body.len() + 512);
        let head = self.head(status, &mut out);
        head.header("content-type", "application/json").whole(body);
        out
    }

    /// `usage` is given if the failure was charged.
    pub fn error(&mut self, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
        tracing::debug!(request_id = %self.id, code = error.code.as_str(), "refused");
        if let Some(seconds) = error.retry_after_secs() {
            self.add(
                "retry-after",
                itoa::Buffer::new().format(seconds).as_bytes(),
            );
        }
        if error.code == ErrorCode::InvalidApiKey {
            self.add("www-authenticate", b"Bearer");
        }
        // SDKs would otherwise pay for a charged failure twice more without being asked.
        if usage.is_some() || api::is_final(error.code) {
            self.add("x-should-retry", b"false");
        }
        let body = self.api.error_body(self.id, error, usage);
        self.json(api::status(error.code), &body)
    }
}

fn add_id(lines: &mut Vec<u8>, name: &str, id: RequestId) {
    for part in [name.as_bytes(), b": req_", &id.hex(), b"\r\n"] {
        lines.extend_from_slice(part);
    }
}
