//! The most memory that one attempt takes before its reply arrives, on any route.

use super::reader::Reader;
use super::writer::ADAPTED_BYTES_MAX;
use crate::canonical::{Message, OutputFormat, Part, Request, Role, Tool, ToolChoice};
use crate::json::{Splice, Text};
use crate::repair::OUTLINED_BYTES_MAX;

/// The JSON around each item, in the longest form that the writer has for it.
const ENVELOPE_BYTES: usize = 4 << 10;
const MESSAGE_BYTES: usize = 160;
const PART_BYTES: usize = 64;
/// This includes the result that is made up for a call which has none, and rewritten ids.
const CALL_BYTES: usize = 352;
const TOOL_BYTES: usize = 128;
/// The tape of a scan, for JSON that is nothing but the shortest values.
const SCAN_BYTES_PER_BYTE: usize = 32;
/// While a buffer doubles, its old and new blocks together are three times its contents.
const GROWTH: usize = 3;

/// An upper bound on what `write_request` and `Reader::new` allocate for one attempt.
/// An attempt that resumes takes [`resume_bytes_max`] more.
pub fn body_bytes_max(request: &Request) -> usize {
    let messages: usize = request.messages.iter().map(message_bytes).sum();
    let tools: usize = request.tools.iter().map(tool_bytes).sum();
    let written = ENVELOPE_BYTES + messages + tools + option_bytes(request);
    GROWTH * written
        + schema_work_bytes(request)
        + resume_bytes_max(rewritten_bytes(request))
        + Reader::initial_bytes(request)
}

/// An upper bound on what continuing this much escaped text adds to an attempt.
pub fn resume_bytes_max(text_bytes: usize) -> usize {
    // The text is unescaped, joined, wrapped in tags and escaped again, each in a growing buffer.
    10 * text_bytes + (24 * text_bytes).min(24 << 10)
}

/// The texts that are unescaped: a prefill, and the longest call id, which a route may shorten.
fn rewritten_bytes(request: &Request) -> usize {
    let is_prefill = |it: &&Message| it.role == Role::Assistant && it.calls.is_empty();
    let prefill = request.messages.iter().rev().take_while(is_prefill);
    let prefill = prefill.flat_map(|it| it.texts().chain(&it.reasoning));
    let ids = (request.messages.iter())
        .flat_map(|it| it.calls.iter().map(|call| &call.id).chain(&it.call_id));
    let prefill: usize = prefill.map(|text| text.len() + br"\n".len()).sum();
    prefill + ids.map(Text::len).max().unwrap_or(0)
}

/// Schemas are adapted to a grammar engine one at a time, and the copies are kept. A route that
/// resumes JSON is sent its schema as text, and its output is followed with an outline of it.
fn schema_work_bytes(request: &Request) -> usize {
    let format = request.format.bytes();
    let tools = request.tools.iter().flat_map(|tool| &tool.parameters);
    let sizes = tools.map(|json| json.0.len()).chain([format]);
    let adapted = sizes.filter(|&bytes| bytes <= ADAPTED_BYTES_MAX);
    let (sum, largest) = adapted.fold((0, 0), |(sum, largest), it| (sum + it, it.max(largest)));
    let scanned = largest.max(format.min(OUTLINED_BYTES_MAX));
    2 * sum + SCAN_BYTES_PER_BYTE * scanned + 2 * GROWTH * format
}

fn message_bytes(message: &Message) -> usize {
    let parts = message.content.iter().map(|part| match part {
        Part::Text(text) => PART_BYTES + spliced([text]),
        // A link is replaced by a `data:` URL, whose length is not known yet.
        Part::Image(_) => 2 * PART_BYTES + Splice::FOOTPRINT_MAX,
    });
    let calls = (message.calls.iter())
        .map(|call| CALL_BYTES + spliced([&call.id, &call.id, &call.name, &call.arguments]));
    let fields = [&message.name, &message.reasoning, &message.call_id];
    MESSAGE_BYTES + spliced(fields.into_iter().flatten()) + parts.chain(calls).sum::<usize>()
}

fn tool_bytes(tool: &Tool) -> usize {
    let schema = tool.parameters.as_ref().map_or(0, |json| json.0.len());
    TOOL_BYTES + spliced([&tool.name]) + spliced(&tool.description) + Splice::footprint(schema)
}

fn option_bytes(request: &Request) -> usize {
    // A schema has three texts. The name of a chosen tool and the biases are one each.
    let texts = 3 * usize::from(matches!(request.format, OutputFormat::JsonSchema { .. }))
        + usize::from(matches!(request.tool_choice, ToolChoice::Named(_)))
        + usize::from(request.sampling.logit_bias.is_some());
    let passed = request.extensions.iter().flat_map(|it| it.passed());
    let passed = passed.map(|it| PART_BYTES + it.name.len() + Splice::footprint(it.value.0.len()));
    let texts = texts + usize::from(request.constraint().is_some());
    passed.sum::<usize>()
        + texts * Splice::FOOTPRINT_MAX
        + request.stop.iter().map(Text::len).sum::<usize>()
}

fn spliced<'a>(texts: impl IntoIterator<Item = &'a Text>) -> usize {
    texts
        .into_iter()
        .map(|it| Splice::footprint(it.len()))
        .sum()
}
