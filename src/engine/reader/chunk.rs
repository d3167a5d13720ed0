//! Reads the JSON chunks of one reply. Most differ from the last only in their text.

use std::borrow::Cow;

use super::choice::{Channel, Choice, Outlet};
use super::framing::{Frame, Parsed};
use super::usage::Meter;
use super::{Completion, Delta, Halt, fault, logprobs};
use crate::canonical::{Fault, FinishReason, Request};
use crate::engine::Target;
use crate::engine::json::{Document, Json};
use crate::engine::order::PrefillPlan;
use crate::json::{Escaped, Text};
use crate::memory::prefetch;
use crate::repair::Fragment;

const PATTERN_BYTES_MAX: usize = 2048;

pub(super) struct Chunks {
    choices: Box<[Choice]>,
    unfinished: usize,
    pattern: Pattern,
    meter: Meter,
    top_logprobs: Option<u32>,
    /// Logprobs go around the repairs, which drop those of the trace.
    pub gives_every_logprob: bool,
    call_id_seed: u64,
}

impl Chunks {
    pub fn new(
        target: &Target,
        request: &Request,
        opening: &PrefillPlan<'_>,
        call_id_seed: u64,
    ) -> Self {
        let count = request.choices.max(1) as usize;
        Self {
            choices: vec![Choice::new(&target.dialect, request, opening); count].into(),
            unfinished: count,
            pattern: Pattern::default(),
            meter: Meter::new(target, request),
            top_logprobs: request.logprobs,
            gives_every_logprob: false,
            call_id_seed,
        }
    }

    pub fn prefetch(&self) {
        prefetch(&self.pattern.around[..]);
        prefetch(&self.choices[0]);
    }

    pub fn all_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn read(
        &mut self,
        frame: Frame<'_>,
        sink: &mut impl FnMut(Delta<'_>),
    ) -> Result<Parsed, Halt> {
        match frame {
            Frame::Chunk(data) => {
                if self.read_usual(data, sink) {
                    Ok(Parsed::Whole)
                } else if data == b"[DONE]" {
                    Err(Halt::Done)
                } else {
                    self.parse(&utf8(data), sink)
                }
            }
            Frame::Document(data) => {
                self.choices.iter_mut().for_each(Choice::expect_echo);
                self.parse(&utf8(data), sink)
            }
            Frame::Error(data) => Err(self.fault(Document::scan(&utf8(data)).root())),
        }
    }

    /// Reads a chunk that is one line and differs from the last only in its text. False for any other.
    #[inline]
    pub fn read_usual(&mut self, data: &[u8], sink: &mut impl FnMut(Delta<'_>)) -> bool {
        let Some(text) = self.pattern.text_of(data) else {
            return false;
        };
        let mut outlet = Outlet::new(self.pattern.choice, sink);
        let choice = &mut self.choices[self.pattern.choice as usize];
        choice.text(self.pattern.channel, text, &[], &mut outlet);
        outlet.close();
        true
    }

    /// The end of the stream stands in for a missing finish reason, but not for a missing answer.
    pub fn complete(&mut self, sink: &mut impl FnMut(Delta<'_>)) -> Result<Completion, Fault> {
        if !self
            .choices
            .iter()
            .all(|it| it.has_output() || it.is_finished())
        {
            return Err(Fault::Broken);
        }
        let mut ids = fastrand::Rng::with_seed(self.call_id_seed);
        let choices = (0..).zip(&mut self.choices);
        let endings =
            choices.map(|(index, choice)| choice.end(&mut ids, &mut Outlet::new(index, sink)));
        Ok(Completion {
            choices: endings.collect(),
            usage: self.meter.reported(),
        })
    }

    fn parse(&mut self, data: &str, sink: &mut impl FnMut(Delta<'_>)) -> Result<Parsed, Halt> {
        let document = Document::scan(data);
        let chunk = document.root();
        let names = ["choices", "usage", "error", "object", "x_groq", "timings"];
        let Some([choices, usage, error, object, groq, timings]) = chunk.try_pick(names) else {
            let is_error = chunk.items().any(|item| !item.get("error").is_blank());
            return if is_error {
                Err(self.fault(chunk))
            } else {
                Ok(Parsed::Malformed)
            };
        };
        let [groq_usage, groq_error] = groq.pick(["usage", "error"]);
        if !error.or(groq_error).is_blank() || object.inside() == "error" {
            return Err(self.fault(chunk));
        }
        let usage = usage.or(groq_usage);
        self.meter.read(usage, timings);

        let was_unfinished = !self.all_finished();
        let mut only_text = None;
        for (position, choice) in choices.items().enumerate() {
            only_text = self.read_choice(choice, sink)?.filter(|_| position == 0);
        }
        if let Some(text) = only_text.filter(|_| usage.or(timings).is_blank()) {
            self.pattern.learn(chunk, text);
        }
        if was_unfinished && self.all_finished() {
            sink(Delta::AwaitingUsage);
        }
        Ok(Parsed::Whole)
    }

    /// Returns the entry's text if it has nothing else.
    fn read_choice<'a>(
        &mut self,
        entry: Json<'a>,
        sink: &mut impl FnMut(Delta<'_>),
    ) -> Result<Option<OnlyText<'a>>, Halt> {
        let [
            index,
            delta,
            message,
            logprobs,
            finish,
            native_finish,
            error,
        ] = entry.pick([
            "index",
            "delta",
            "message",
            "logprobs",
            "finish_reason",
            "native_finish_reason",
            "error",
        ]);
        if !error.is_blank() {
            return Err(self.fault(entry));
        }
        finish_reason(native_finish)?;
        let finish = finish_reason(finish)?;
        let index = index.count().unwrap_or(0);
        let Some(choice) = self.choices.get_mut(index as usize) else {
            return Ok(None);
        };
        let is_piece = !delta.is_blank();
        // A `message` after deltas only sums them up.
        let delta = if choice.has_output() {
            delta
        } else {
            delta.or(message)
        };
        let [
            content,
            refusal,
            reasoning_content,
            reasoning,
            calls,
            legacy_call,
        ] = delta.pick([
            "content",
            "refusal",
            "reasoning_content",
            "reasoning",
            "tool_calls",
            "function_call",
        ]);
        let (trace, answer) = (
            reasoning_content.or(reasoning).inside(),
            content.or(refusal).inside(),
        );
        let has_calls = !calls.or(legacy_call).is_blank();
        let logprobs = match self.top_logprobs {
            Some(top) if self.gives_every_logprob => {
                sink(Delta::Content {
                    choice: index,
                    text: Escaped::trusted(b""),
                    logprobs: &logprobs::canonical(logprobs, top),
                    tokens: 0,
                });
                Vec::new()
            }
            Some(top) if !answer.is_empty() || (trace.is_empty() && !has_calls) => {
                logprobs::canonical(logprobs, top)
            }
            _ => Vec::new(),
        };

        let mut outlet = Outlet::new(index, sink);
        choice.unchecked_text(Channel::Reasoning, trace, &[], &mut outlet)?;
        read_parts(choice, content, &mut outlet)?;
        choice.unchecked_text(Channel::Content, answer, &logprobs, &mut outlet)?;
        for (position, call) in (0..).zip(calls.items()) {
            let [index, id, function] = call.pick(["index", "id", "function"]);
            // A whole message lists whole calls, whatever it numbers them.
            let index = if is_piece {
                index.raw().parse().ok()
            } else {
                Some(position)
            };
            read_call(choice, index, id, function, &mut outlet)?;
        }
        if !legacy_call.is_blank() {
            read_call(choice, None, Json::default(), legacy_call, &mut outlet)?;
        }
        if let Some(reason) = finish {
            self.unfinished -= usize::from(!choice.is_finished());
            choice.finish(reason, &mut outlet);
        }
        outlet.close();

        let is_plain =
            finish.is_none() && !has_calls && !content.is_array() && self.top_logprobs.is_none();
        let (channel, text) = match (trace, answer) {
            ("", "") => return Ok(None),
            ("", text) => (Channel::Content, text),
            (text, "") => (Channel::Reasoning, text),
            _ => return Ok(None),
        };
        Ok((is_plain && message.is_blank()).then_some(OnlyText {
            choice: index,
            channel,
            text,
        }))
    }

    /// An engine that has begun to answer has accepted the request, whatever it says later.
    fn fault(&self, body: Json<'_>) -> Halt {
        match fault::of_event(body) {
            fault @ Fault::Busy { .. } => fault.into(),
            _ if self.choices.iter().any(Choice::has_output) => Fault::Broken.into(),
            fault => fault.into(),
        }
    }
}

/// Content as an array of `text` and `thinking` parts.
fn read_parts(
    choice: &mut Choice,
    content: Json<'_>,
    outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
) -> Result<(), Fault> {
    for part in content.items() {
        let [text, thinking] = part.pick(["text", "thinking"]);
        for trace in thinking
            .items()
            .map(|inner| inner.get("text"))
            .chain([thinking])
        {
            choice.unchecked_text(Channel::Reasoning, trace.inside(), &[], outlet)?;
        }
        choice.unchecked_text(Channel::Content, text.or(part).inside(), &[], outlet)?;
    }
    Ok(())
}

fn read_call(
    choice: &mut Choice,
    index: Option<i64>,
    id: Json<'_>,
    function: Json<'_>,
    outlet: &mut Outlet<'_, impl FnMut(Delta<'_>)>,
) -> Result<(), Fault> {
    let [name, arguments] = function.pick(["name", "arguments"]);
    let as_string = arguments.is_object().then(|| Text::encode(arguments.raw()));
    let fragment = Fragment {
        index,
        id: id.inside().as_bytes(),
        name: name.inside().as_bytes(),
        arguments: as_string
            .as_ref()
            .map_or(arguments.inside().as_bytes(), Text::as_bytes),
    };
    choice.call(fragment, outlet)
}

fn finish_reason(reason: Json<'_>) -> Result<Option<FinishReason>, Fault> {
    if reason.is_blank() {
        return Ok(None);
    }
    Ok(Some(match reason.inside().to_ascii_lowercase().as_str() {
        "" | "null" => return Ok(None),
        "length" | "model_length" | "max_tokens" | "repetition" => FinishReason::Length,
        "content_filter" | "safety" => FinishReason::ContentFilter,
        "abort"
        | "aborted"
        | "cancelled"
        | "error"
        | "network_error"
        | "server_interrupted"
        | "insufficient_system_resource"
        | "malformed_function_call" => return Err(Fault::Broken),
        // Whether a turn ended in calls is told by the calls themselves.
        _ => FinishReason::Stop,
    }))
}

fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

struct OnlyText<'a> {
    choice: u32,
    channel: Channel,
    text: &'a str,
}

/// The last plain chunk with its text cut out. A chunk with the same bytes around the inside of a
/// valid string has the same structure, so it needs no parsing.
#[derive(Default)]
struct Pattern {
    around: Vec<u8>,
    /// 0 until a pattern has been learned.
    cut: usize,
    choice: u32,
    channel: Channel,
}

impl Pattern {
    fn learn(&mut self, chunk: Json<'_>, found: OnlyText<'_>) {
        let bytes = chunk.raw().as_bytes();
        let around = bytes.len() - found.text.len();
        if let Some(cut) = chunk
            .offset_of(found.text)
            .filter(|_| around <= PATTERN_BYTES_MAX && memchr::memchr(b'\n', bytes).is_none())
        {
            self.around.clear();
            self.around.reserve_exact(around);
            self.around.extend_from_slice(&bytes[..cut]);
            self.around
                .extend_from_slice(&bytes[cut + found.text.len()..]);
            (self.cut, self.choice, self.channel) = (cut, found.choice, found.channel);
        }
    }

    fn text_of<'a>(&self, chunk: &'a [u8]) -> Option<Escaped<'a>> {
        let (before, after) = self.around.split_at(self.cut);
        let text = chunk.strip_prefix(before)?.strip_suffix(after)?;
        if self.cut == 0 || text.is_empty() {
            return None;
        }
        Escaped::check(text)
    }
}
