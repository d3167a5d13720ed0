//! W3C trace context: the client's `traceparent`, our spans' ids, and what engines are told.

use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

use crate::canonical::RequestId;
use crate::catalog::Route;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

pub(super) type SpanId = [u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub(super) trace_id: [u8; 16],
    /// The client's span.
    pub(super) parent: Option<SpanId>,
    is_sampled: bool,
    /// We export spans for this request, so an engine's span is the child of ours.
    pub(super) has_spans: bool,
}

impl TraceContext {
    /// Continues the client's trace. Failing that, a gateway that exports spans begins one.
    pub(super) fn of(id: RequestId, headers: &HeaderMap, exports_spans: bool) -> Option<Self> {
        let sent = headers
            .get(TRACEPARENT)
            .and_then(|it| Self::parse(it.to_str().ok()?));
        let own = exports_spans.then(|| Self {
            trace_id: id.0.to_be_bytes(),
            parent: None,
            is_sampled: true,
            has_spans: false,
        });
        let context = sent.or(own)?;
        Some(Self {
            has_spans: exports_spans && context.is_sampled,
            ..context
        })
    }

    fn parse(header: &str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let [version] = bytes(fields.next())?;
        let (trace_id, parent) = (bytes(fields.next())?, bytes(fields.next())?);
        let [flags] = bytes(fields.next())?;
        // Only a later version may have further fields.
        let is_well_formed = version != 0xff && (version > 0 || fields.next().is_none());
        (is_well_formed && trace_id != [0; 16] && parent != [0; 8]).then_some(Self {
            trace_id,
            parent: Some(parent),
            is_sampled: flags & 1 == 1,
            has_spans: false,
        })
    }
}

fn bytes<const COUNT: usize>(digits: Option<&str>) -> Option<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    hex::decode_to_slice(digits?, &mut bytes).ok()?;
    Some(bytes)
}

/// The id of a request's span, or of an attempt's. It follows from the request id's random bits, and
/// is never zero.
pub(super) fn span_id(request: RequestId, attempt: Option<u32>) -> SpanId {
    let offset = attempt.map_or(0, |number| u64::from(number) + 1);
    ((request.0 as u64).wrapping_add(offset) | 1 << 63).to_be_bytes()
}

/// The header lines that join an engine's log and spans to ours. A hosted route gets none.
pub fn header_lines(
    route: &Route,
    request: RequestId,
    trace: Option<TraceContext>,
    attempt: u32,
) -> SmallVec<[u8; 128]> {
    let mut lines = SmallVec::new();
    if route.target.dialect.engine.is_hosted() || !route.endpoint.is_private() {
        return lines;
    }
    let mut add = |parts: &[&[u8]]| parts.iter().for_each(|it| lines.extend_from_slice(it));
    add(&[b"x-request-id: req_", &request.hex()]);
    // An engine may take the header as its own id for the request, which has to be unique there.
    if attempt > 0 {
        add(&[b".", itoa::Buffer::new().format(attempt).as_bytes()]);
    }
    add(&[b"\r\n"]);
    if let Some(trace) = trace {
        let clients = trace.parent.filter(|_| !trace.has_spans);
        let parent = clients.unwrap_or(span_id(request, Some(attempt)));
        let (mut trace_digits, mut parent_digits) = ([0; 32], [0; 16]);
        hex::encode_to_slice(trace.trace_id, &mut trace_digits).expect("two digits to a byte");
        hex::encode_to_slice(parent, &mut parent_digits).expect("two digits to a byte");
        let flags = if trace.is_sampled {
            b"-01\r\n"
        } else {
            b"-00\r\n"
        };
        add(&[
            b"traceparent: 00-",
            &trace_digits,
            b"-",
            &parent_digits,
            flags,
        ]);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        for (header, is_valid) in [
            (format!("00-{trace}-{span}-01"), true),
            (format!("00-{}-{span}-03", trace.to_uppercase()), true),
            (format!("01-{trace}-{span}-01-later"), true),
            (format!("00-{trace}-{span}-01-later"), false),
            (format!("ff-{trace}-{span}-01"), false),
            (format!("00-{:032}-{span}-01", 0), false),
            (format!("00-{trace}-{:016}-01", 0), false),
            (format!("00-{trace}-{span}"), false),
            (format!("00-{span}-{trace}-01"), false),
            (String::new(), false),
        ] {
            let headers = HeaderMap::from_iter([(TRACEPARENT, header.parse().unwrap())]);
            let context = TraceContext::of(RequestId(7), &headers, true).unwrap();
            let expected = if is_valid {
                trace.into()
            } else {
                format!("{:032}", 7)
            };
            assert_eq!(hex::encode(context.trace_id), expected, "{header}");
            assert_eq!(context.parent.is_some(), is_valid, "{header}");
        }
    }
}
