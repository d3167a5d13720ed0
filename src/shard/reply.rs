//! The heads of our replies, and those replies that are written in one piece.

use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

use super::Listener;
use super::local::Local;
use crate::api;
use crate::billing::Allowance;
use crate::canonical::{Error, ErrorCode, RequestId, Usage};
use crate::net::{ResponseMode, ResponseWriter};

/// Keys travel in a header and never in a cookie, so any page may call the API.
const CORS: &[u8] = b"access-control-allow-origin: *\r\naccess-control-expose-headers: *\r\n";

pub struct ResponseHeaders<'a> {
    pub id: RequestId,
    pub manner: ResponseMode,
    /// Header lines that go with any status.
    pub lines: Vec<u8>,
    listener: Listener,
    pub local: &'a Local,
}

impl<'a> ResponseHeaders<'a> {
    pub fn new(local: &'a Local, listener: Listener, manner: ResponseMode) -> Self {
        let id = local.new_request_id();
        let mut lines = Vec::with_capacity(128);
        for part in [&b"x-request-id: req_"[..], &id.hex(), b"\r\n"] {
            lines.extend_from_slice(part);
        }
        Self {
            id,
            manner,
            lines,
            listener,
            local,
        }
    }

    pub fn allow_any_origin(&mut self) {
        self.lines.extend_from_slice(CORS);
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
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
                self.add_header(&format!("x-ratelimit-{figure}-{unit}"), value.as_bytes());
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
        let replies = &self.local.tally.replies;
        if let (Listener::Public, Some(count)) =
            (self.listener, replies.get(usize::from(status.as_u16())))
        {
            count.fetch_add(1, Relaxed);
        }
        self.manner.keep_alive &= self.local.drain_deadline().is_none();
        ResponseWriter::new(status, self.manner, out).lines(&std::mem::take(&mut self.lines))
    }

    pub fn json(&mut self, status: StatusCode, body: &[u8]) -> Vec<u8> {
        let mut out = self.local.spares.take();
        out.reserve(body.len() + 512);
        let head = self.head(status, &mut out);
        head.header("content-type", "application/json").whole(body);
        out
    }

    /// `usage` is given if the failure was charged.
    pub fn error(&mut self, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
        tracing::debug!(request_id = %self.id, code = error.code.as_str(), "refused");
        if let Some(seconds) = error.retry_after_secs() {
            self.add_header(
                "retry-after",
                itoa::Buffer::new().format(seconds).as_bytes(),
            );
        }
        if error.code == ErrorCode::InvalidApiKey {
            self.add_header("www-authenticate", b"Bearer");
        }
        if usage.is_some() {
            // OpenAI's SDKs would otherwise pay for it twice more without being asked.
            self.add_header("x-should-retry", b"false");
        }
        self.json(api::status(error.code), &api::error_body(error, usage))
    }
}
