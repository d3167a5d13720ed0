//! A record as OTLP spans: one for the request, and one for each attempt.

use std::time::{Duration, Instant, UNIX_EPOCH};

use super::protobuf::ProtoWriter;
use super::record::RequestRecord;
use super::trace::{SpanId, TraceContext, span_id};
use crate::exchange::EndedAttempt;
use crate::routing::{CacheMiss, Routable};
use crate::store::AttemptOutcome;

/// The numbers of the fields and variants in OpenTelemetry's `.proto` files.
mod otlp {
    pub const RESOURCE_SPANS: u8 = 1;
    pub const RESOURCE: u8 = 1;
    pub const RESOURCE_ATTRIBUTES: u8 = 1;
    pub const SCOPE_SPANS: u8 = 2;
    pub const SCOPE: u8 = 1;
    pub const SCOPE_NAME: u8 = 1;
    pub const SPANS: u8 = 2;

    pub const TRACE_ID: u8 = 1;
    pub const SPAN_ID: u8 = 2;
    pub const PARENT_SPAN_ID: u8 = 4;
    pub const NAME: u8 = 5;
    pub const KIND: u8 = 6;
    pub const START_TIME: u8 = 7;
    pub const END_TIME: u8 = 8;
    pub const ATTRIBUTES: u8 = 9;
    pub const STATUS: u8 = 15;
    pub const STATUS_CODE: u8 = 3;

    pub const KEY: u8 = 1;
    pub const VALUE: u8 = 2;
    pub const STRING_VALUE: u8 = 1;
    pub const INT_VALUE: u8 = 3;
    pub const DOUBLE_VALUE: u8 = 4;

    pub const KIND_SERVER: u64 = 2;
    pub const KIND_CLIENT: u64 = 3;
    pub const STATUS_ERROR: u64 = 2;
}

/// The spans of one export, already encoded.
pub(super) struct SpanBatch {
    out: ProtoWriter,
    pub count: u64,
    /// One moment on both clocks, since records have only the monotonic one.
    pub begun: Instant,
    begun_unix: Duration,
}

/// What every span has.
struct SpanHead<'a> {
    id: SpanId,
    parent: Option<SpanId>,
    /// The name is these two words.
    name: (&'a str, Option<&'a str>),
    kind: u64,
    times: [Instant; 2],
    has_failed: bool,
}

impl SpanBatch {
    pub fn new() -> Self {
        Self {
            out: ProtoWriter::default(),
            count: 0,
            begun: Instant::now(),
            begun_unix: UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.out.0.reserve(bytes);
    }

    pub fn size(&self) -> usize {
        self.out.0.len()
    }

    pub fn add(&mut self, record: &RequestRecord) {
        let Some(trace) = record.trace.filter(|trace| trace.has_spans) else {
            return;
        };
        let operation = if record.api.generates() {
            "chat"
        } else {
            record.api.name()
        };
        let request_span = span_id(record.id, None);
        let head = SpanHead {
            id: request_span,
            parent: trace.parent,
            name: (operation, record.model.as_deref()),
            kind: otlp::KIND_SERVER,
            times: [record.arrived, record.ended],
            has_failed: record.outcome.is_failure(),
        };
        self.add_span(trace, head, |out| describe_request(out, record, operation));
        for attempt in &record.attempts {
            let head = SpanHead {
                id: span_id(record.id, Some(attempt.notes.number)),
                parent: Some(request_span),
                name: ("attempt", Some(attempt.purpose.as_str())),
                kind: otlp::KIND_CLIENT,
                times: [attempt.pick.started, attempt.ended_at],
                has_failed: attempt.outcome() == AttemptOutcome::Failed,
            };
            self.add_span(trace, head, |out| describe_attempt(out, attempt));
        }
    }

    /// Writes the batch as an `ExportTraceServiceRequest`.
    pub fn write_request(&self, out: &mut ProtoWriter) {
        out.nested(otlp::RESOURCE_SPANS, |out| {
            out.nested(otlp::RESOURCE, |out| {
                let mut resource = Attributes(out, otlp::RESOURCE_ATTRIBUTES);
                resource.text("service.name", "keln");
                resource.text("service.version", env!("CARGO_PKG_VERSION"));
            });
            out.nested(otlp::SCOPE_SPANS, |out| {
                out.nested(otlp::SCOPE, |out| out.bytes(otlp::SCOPE_NAME, b"keln"));
                out.0.extend_from_slice(&self.out.0);
            });
        });
    }

    fn add_span(&mut self, trace: TraceContext, head: SpanHead, describe: impl FnOnce(Attributes)) {
        let unix_nanos = |at: Instant| {
            let unix = (self.begun_unix + (at - self.begun)).saturating_sub(self.begun - at);
            unix.as_nanos() as u64
        };
        let [start, end] = head.times.map(unix_nanos);
        self.count += 1;
        self.out.nested(otlp::SPANS, |out| {
            out.bytes(otlp::TRACE_ID, &trace.trace_id);
            out.bytes(otlp::SPAN_ID, &head.id);
            if let Some(parent) = head.parent {
                out.bytes(otlp::PARENT_SPAN_ID, &parent);
            }
            out.nested(otlp::NAME, |ProtoWriter(name)| {
                name.extend_from_slice(head.name.0.as_bytes());
                if let Some(word) = head.name.1 {
                    name.push(b' ');
                    name.extend_from_slice(word.as_bytes());
                }
            });
            out.integer(otlp::KIND, head.kind);
            out.fixed(otlp::START_TIME, start);
            out.fixed(otlp::END_TIME, end);
            describe(Attributes(out, otlp::ATTRIBUTES));
            if head.has_failed {
                out.nested(otlp::STATUS, |out| {
                    out.integer(otlp::STATUS_CODE, otlp::STATUS_ERROR)
                });
            }
        });
    }
}

fn describe_request(mut out: Attributes, record: &RequestRecord, operation: &str) {
    out.text("gen_ai.operation.name", operation);
    out.text("gen_ai.provider.name", "keln");
    out.text("gen_ai.request.model", record.model.as_deref());
    out.seconds(
        "gen_ai.response.time_to_first_chunk",
        record.time_to_first_token(),
    );
    if let Some(usage) = record.usage {
        let tokens = usage.tokens;
        out.count("gen_ai.usage.input_tokens", tokens.prompt);
        out.count("gen_ai.usage.output_tokens", tokens.completion);
        let [cached, reasoning] =
            [tokens.cached, tokens.reasoning].map(|it| (it > 0).then_some(it));
        out.count("gen_ai.usage.cache_read.input_tokens", cached);
        out.count("gen_ai.usage.reasoning.output_tokens", reasoning);
        out.number("keln.cost_usd", usage.cost.approximate_usd());
    }
    out.text("error.type", record.error.map(|code| code.as_str()));
    out.add("keln.request_id", |out| {
        out.nested(otlp::STRING_VALUE, |ProtoWriter(id)| {
            id.extend_from_slice(b"req_");
            id.extend_from_slice(&record.id.hex());
        });
    });
    out.text("keln.workspace", &*record.workspace_name);
    out.text("keln.api", record.api.name());
    out.text("keln.outcome", record.outcome.as_str());
    out.seconds("keln.wait", record.wait());
}

/// It names no tokens, or a back end that sums them would count them twice.
fn describe_attempt(mut out: Attributes, attempt: &EndedAttempt) {
    let EndedAttempt {
        route, pick, notes, ..
    } = attempt;
    if let Some((host, port)) = route.endpoint.server() {
        out.text("server.address", host);
        out.count("server.port", u32::from(port));
    }
    out.count("http.response.status_code", notes.status.map(u32::from));
    out.text("keln.route", &**route.name());
    out.text("keln.reason", pick.reason.as_str());
    out.seconds("keln.predicted", pick.predicted_first_token);
    out.seconds(
        "keln.first_token",
        pick.first_token.map(|at| at - pick.started),
    );
    match attempt.outcome() {
        AttemptOutcome::Failed => out.text("error.type", attempt.cause()),
        _ => out.text("keln.cause", attempt.cause()),
    }
    out.text("keln.engine_error", notes.engine_error);
    out.text("keln.cache_miss", pick.cache_miss.map(CacheMiss::as_str));
    out.count(
        "keln.changed_message",
        pick.cache_miss.and_then(CacheMiss::changed_message),
    );
    if !notes.repairs.is_empty() {
        out.text(
            "keln.repairs",
            &*Vec::from_iter(notes.repairs.names()).join(","),
        );
    }
}

/// Writes attributes to this field, and leaves out those that have no value.
struct Attributes<'a>(&'a mut ProtoWriter, u8);

impl Attributes<'_> {
    fn text<'t>(&mut self, key: &str, text: impl Into<Option<&'t str>>) {
        if let Some(text) = text.into() {
            self.add(key, |out| out.bytes(otlp::STRING_VALUE, text.as_bytes()));
        }
    }

    fn count(&mut self, key: &str, count: impl Into<Option<u32>>) {
        if let Some(count) = count.into() {
            self.add(key, |out| out.integer(otlp::INT_VALUE, count.into()));
        }
    }

    fn seconds(&mut self, key: &str, span: impl Into<Option<Duration>>) {
        if let Some(span) = span.into() {
            self.number(key, span.as_secs_f64());
        }
    }

    fn number(&mut self, key: &str, number: f64) {
        self.add(key, |out| out.fixed(otlp::DOUBLE_VALUE, number.to_bits()));
    }

    #[inline]
    fn add(&mut self, key: &str, write_value: impl FnOnce(&mut ProtoWriter)) {
        self.0.nested(self.1, |out| {
            out.bytes(otlp::KEY, key.as_bytes());
            out.nested(otlp::VALUE, write_value);
        });
    }
}
