//! Reads the JSON chunks of one reply. Most match one of the route's patterns.

use std::borrow::Cow;
use std::mem::replace;

use super::choice::{ChoiceReader, DeltaWriter, TextField};
use super::framing::{Frame, Parsed, ReadEnd};
use super::logprobs::ChunkLogprobs;
use super::pattern::{ChunkCounts, EntryValues, pattern_of};
use super::usage::{FigureValues, ReportedUsage, UsageReader};
use super::{ChunkTokens, Completion, Delta, fault};
use crate::canonical::{ErrorReport, Fault, FinishReason, Repairs};
use crate::engine::joining::JoiningEvidence;
use crate::engine::patterns::{PatternMatcher, PlainEntry, PlainText};
use crate::engine::prefill::PrefillPlan;
use crate::engine::signatures::TurnSignature;
use crate::engine::{Target, UpstreamRequest};
use crate::json::{Escaped, LenientDocument, LenientValue, Text, is_valid};
use crate::memory::prefetch;
use crate::repair::CallFragment;

/// The names and arguments of the calls of all choices together.
const CALL_BYTES_MAX: usize = 8 << 20;
/// Groq checks the model's output itself, and reports a failure as if the request were wrong.
const REFUSED_GENERATION_CODES: [&str; 3] = [
    "tool_use_failed",
    "json_validate_failed",
    "output_parse_failed",
];

pub(super) struct ChunkReader {
    choices: Box<[ChoiceReader]>,
    unfinished: usize,
    call_bytes: usize,
    patterns: PatternMatcher,
    /// The last chunk was plain, so the patterns are worth trying on the next.
    expects_plain: bool,
    /// It is set if the engine has been asked to join tokens.
    joining: Option<JoiningEvidence>,
    usage: UsageReader,
    /// A count in a choice's chunk is known to be of that choice alone.
    counts_by_choice: bool,
    is_resumed: bool,
    gives_calls: bool,
    top_logprobs: Option<u32>,
    /// If set, logprobs bypass the repairs, which would drop those of the trace.
    pub gives_every_logprob: bool,
    call_id_seed: u64,
    signature: Option<Box<TurnSignature>>,
    pub error_report: Option<Box<ErrorReport>>,
}

impl ChunkReader {
    pub fn new(
        target: &Target,
        upstream: &UpstreamRequest<'_>,
        plan: &PrefillPlan<'_>,
        call_id_seed: u64,
    ) -> Self {
        let request = upstream.request;
        let count = request.choices.max(1) as usize;
        Self {
            choices: vec![ChoiceReader::new(target, upstream, plan); count].into(),
            unfinished: count,
            call_bytes: 0,
            patterns: PatternMatcher::new(&target.patterns),
            expects_plain: request.logprobs.is_none(),
            joining: upstream.tokens_per_chunk.map(|_| target.joining.clone()),
            usage: UsageReader::new(target, request),
            counts_by_choice: count == 1 || target.dialect.running_usage.is_some(),
            is_resumed: upstream.resume.is_some(),
            gives_calls: request.may_stream_calls(),
            top_logprobs: request.logprobs,
            gives_every_logprob: false,
            call_id_seed,
            signature: target.dialect.signatures.as_ref().map(|it| it.begin_turn()),
            error_report: None,
        }
    }

    pub fn prefetch(&self) {
        prefetch(&self.choices[0]);
    }

    pub fn repairs(&self) -> Repairs {
        self.choices
            .iter()
            .map(ChoiceReader::repairs_made)
            .collect()
    }

    pub fn all_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn read(
        &mut self,
        frame: Frame<'_>,
        sink: &mut impl FnMut(Delta<'_>),
    ) -> Result<Parsed, ReadEnd> {
        match frame {
            Frame::Chunk(data) => {
                if self.read_by_pattern(data, sink)? {
                    Ok(Parsed::Whole)
                } else if data == b"[DONE]" {
                    Err(ReadEnd::Done)
                } else {
                    self.parse(&utf8(data), sink)
                }
            }
            Frame::Document(data) => {
                self.choices.iter_mut().for_each(ChoiceReader::expect_echo);
                self.parse(&utf8(data), sink)
            }
            Frame::Error(data) => Err(self.fault(LenientDocument::scan(&utf8(data)).root())),
        }
    }

    /// Reads a chunk that is one line and matches one of the route's patterns. Returns false for
    /// any other chunk.
    #[inline]
    pub fn read_by_pattern(
        &mut self,
        data: &[u8],
        sink: &mut impl FnMut(Delta<'_>),
    ) -> Result<bool, Fault> {
        if !self.expects_plain {
            return Ok(false);
        }
        let mut counts = ChunkCounts::default();
        let Some((entry, text)) = self.patterns.read(data, &mut counts) else {
            return Ok(false);
        };
        let [figures @ .., index, call_index] = counts;
        let count = self.usage.read(figures).filter(|_| self.counts_by_choice);
        let index = index.unwrap_or(0);
        let Some(entry) = entry.filter(|_| (index as usize) < self.choices.len()) else {
            return Ok(true);
        };
        let (field, frame_bytes) = match entry.text {
            PlainText::Answer => (Some(TextField::Content), 0),
            PlainText::Trace => (Some(TextField::Reasoning), 0),
            PlainText::Arguments { frame_bytes } => (None, frame_bytes.into()),
        };
        let tokens = self.begin_entry(index, entry, count, text.len() + frame_bytes, sink);
        let mut deltas = DeltaWriter::new(index, tokens, sink);
        match field {
            _ if text.is_empty() => {}
            Some(field) => self.choices[index as usize].text(field, text, &[], &mut deltas),
            None => {
                let fragment = CallFragment {
                    index: call_index.map(i64::from),
                    id: b"",
                    name: b"",
                    arguments: text.as_bytes(),
                };
                self.add_calls(index, |choice| choice.call(fragment, &mut deltas))?;
            }
        }
        if self.end_entry(index, entry, deltas) {
            sink(Delta::AwaitingUsage);
        }
        if field.is_none() {
            self.show_calls(index, entry, sink);
        }
        Ok(true)
    }

    /// The engine's final figures, or else its running ones.
    pub fn reported(&self) -> ReportedUsage {
        let usage = self.usage.reported();
        let mut counts = self.choices.iter().map(|choice| choice.counter.running());
        let running = || counts.try_fold(0u32, |sum, count| sum.checked_add(count?));
        // Whitespace that was trimmed from resumed text and written again is part of that text.
        let repeated = u32::from(self.is_resumed) * self.choices[0].counter.repeated;
        ReportedUsage {
            prompt: usage.prompt.map(|tokens| tokens.saturating_add(repeated)),
            completion: (usage.completion.or_else(running)).map(|it| it.saturating_sub(repeated)),
            ..usage
        }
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
        if let Some(joining) = &self.joining {
            joining.note(self.choices[0].counter.sizes());
        }
        let lacks_reason = !self.all_finished();
        let mut ids = fastrand::Rng::with_seed(self.call_id_seed);
        let is_alone = self.choices.len() == 1;
        let tokens = self.usage.reported().completion.filter(|_| is_alone);
        let choices = (0..).zip(&mut self.choices);
        let endings = choices.map(|(index, choice)| {
            choice.end(
                tokens,
                &mut ids,
                &mut DeltaWriter::new(index, ChunkTokens::AtLeast(0), sink),
            )
        });
        let choices: Vec<_> = endings.collect();
        if let Some(signature) = self.signature.take() {
            signature.keep_for(&choices[0].calls);
        }
        Ok(Completion {
            choices,
            lacks_reason,
            usage: self.reported(),
        })
    }

    fn parse(&mut self, data: &str, sink: &mut impl FnMut(Delta<'_>)) -> Result<Parsed, ReadEnd> {
        let document = LenientDocument::scan(data);
        let chunk = document.root();
        let names = ["choices", "usage", "error", "object", "x_groq", "timings"];
        let Some([choices, usage, error, object, groq, timings]) = chunk.try_pick(names) else {
            let is_error = chunk.items().any(|item| !item.get("error").is_blank());
            return if is_error {
                Err(self.fault(chunk))
            } else if carries_nothing(chunk) {
                Ok(Parsed::Whole)
            } else {
                Ok(Parsed::Malformed)
            };
        };
        let [groq_usage, groq_error] = groq.pick(["usage", "error"]);
        if !error.or(groq_error).is_blank() || object.inside() == "error" {
            return Err(self.fault(chunk));
        }
        let figures = FigureValues::find(usage.or(groq_usage), timings);
        let count = self.usage.read(figures.0.map(LenientValue::count));
        let entries = choices.items().count();
        let count = count.filter(|_| self.counts_by_choice && entries == 1);

        let was_unfinished = !self.all_finished();
        let mut plain = None;
        for entry in choices.items() {
            plain = self.read_choice(entry, count, sink)?;
        }
        let is_plain = self.top_logprobs.is_none() && entries == usize::from(plain.is_some());
        if replace(&mut self.expects_plain, is_plain)
            && is_plain
            && let Some(pattern) = pattern_of(&document, figures, plain)
        {
            self.patterns.learn(pattern);
        }
        if was_unfinished && self.all_finished() {
            sink(Delta::AwaitingUsage);
        }
        Ok(Parsed::Whole)
    }

    /// Gives the tokens of an entry with so many bytes of output.
    #[inline]
    fn begin_entry(
        &mut self,
        index: u32,
        PlainEntry {
            is_piece, finish, ..
        }: PlainEntry,
        count: Option<u32>,
        bytes: usize,
        sink: &mut impl FnMut(Delta<'_>),
    ) -> ChunkTokens {
        let has_siblings = self.choices.len() > 1;
        let counter = &mut self.choices[index as usize].counter;
        // A count that first comes with the finish reason is the final one.
        let is_running = is_piece && finish.is_none() || counter.running().is_some();
        let running = count.filter(|_| is_running);
        if running.is_some() && (finish.is_none() || has_siblings) {
            self.usage.forget_output();
        }
        if bytes > 0
            && let Some(prompt) = self.usage.take_prompt_news()
        {
            sink(Delta::Prompt(prompt));
        }
        counter.measure(running, bytes)
    }

    /// True if the entry has finished the last open choice.
    #[inline]
    fn end_entry(
        &mut self,
        index: u32,
        entry: PlainEntry,
        mut deltas: DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) -> bool {
        let choice = &mut self.choices[index as usize];
        let is_news = entry.finish.is_some() && !choice.is_finished();
        if let Some(reason) = entry.finish {
            self.unfinished -= usize::from(is_news);
            choice.finish(reason, &mut deltas);
        }
        deltas.close(&mut choice.counter);
        is_news && self.all_finished()
    }

    /// Returns what the entry holds, if it is plain.
    fn read_choice<'a>(
        &mut self,
        entry: LenientValue<'a>,
        count: Option<u32>,
        sink: &mut impl FnMut(Delta<'_>),
    ) -> Result<Option<(PlainEntry, EntryValues<'a>)>, ReadEnd> {
        let [
            index,
            delta,
            message,
            logprobs,
            top_logprobs,
            finish,
            native_finish,
            error,
        ] = entry.pick([
            "index",
            "delta",
            "message",
            "logprobs",
            "top_logprobs",
            "finish_reason",
            "native_finish_reason",
            "error",
        ]);
        if !error.is_blank() {
            return Err(self.fault(entry));
        }
        let mut values = EntryValues {
            index,
            words: [finish, native_finish],
            ..EntryValues::default()
        };
        finish_reason(native_finish)?;
        let finish = finish_reason(finish)?;
        let index = index.count().unwrap_or(0);
        let Some(choice) = self.choices.get(index as usize) else {
            return Ok(None);
        };
        let is_piece = !delta.is_blank();
        // A `message` that follows deltas only repeats them.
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
        let parts = if content.is_array() {
            content.raw()
        } else {
            ""
        };
        let bytes = trace.len() + answer.len() + parts.len();
        let bytes = bytes + usize::from(has_calls) * calls.or(legacy_call).raw().len();
        let is_trace = !trace.is_empty();
        let text = match is_trace {
            true => reasoning_content.or(reasoning),
            false => content.or(refusal),
        };
        values.text = text;
        let plain = PlainEntry {
            text: if is_trace {
                PlainText::Trace
            } else {
                PlainText::Answer
            },
            is_piece,
            finish,
        };
        let tokens = self.begin_entry(index, plain, count, bytes, sink);
        let choice = &mut self.choices[index as usize];
        let logprobs = ChunkLogprobs {
            logprobs,
            top_logprobs,
            text: content.or(reasoning_content).or(reasoning),
        };
        let logprobs = match self.top_logprobs {
            Some(top) if self.gives_every_logprob => {
                sink(Delta::Content {
                    choice: index,
                    text: Escaped::trusted(b""),
                    logprobs: &logprobs.canonical(top, |_| false)?,
                    tokens: tokens.spent(),
                });
                Vec::new()
            }
            Some(top) if !answer.is_empty() || (trace.is_empty() && !has_calls) => {
                // Engines leave the end marker out of the text, but not out of the logprobs.
                let is_end = |token: &str| {
                    choice.is_end_marker(token) && !content.lossy_string().ends_with(token)
                };
                logprobs.canonical(top, is_end)?
            }
            _ => Vec::new(),
        };

        let mut deltas = DeltaWriter::new(index, tokens, sink);
        choice.unchecked_text(TextField::Reasoning, trace, &[], &mut deltas)?;
        read_parts(choice, content, &mut deltas)?;
        choice.unchecked_text(TextField::Content, answer, &logprobs, &mut deltas)?;
        let mut signature = self.signature.take();
        let added = self.add_calls(index, |choice| {
            for (position, call) in (0..).zip(calls.items()) {
                let [index, id, function] = call.pick(["index", "id", "function"]);
                if let Some(signature) = &mut signature {
                    signature.read(call);
                }
                // Each call of a whole message is complete, so its own `index` is ignored.
                let index = if is_piece {
                    index.raw().parse().ok()
                } else {
                    Some(position)
                };
                read_call(choice, index, id, function, &mut deltas)?;
            }
            if !legacy_call.is_blank() {
                let no_id = LenientValue::default();
                read_call(choice, None, no_id, legacy_call, &mut deltas)?;
            }
            Ok(())
        });
        self.signature = signature;
        added?;
        self.end_entry(index, plain, deltas);
        if has_calls {
            self.show_calls(index, plain, sink);
        }

        let may_be_arguments = is_piece && legacy_call.is_blank() && self.signature.is_none();
        if let Some((call_index, arguments)) = lone_arguments(calls).filter(|_| may_be_arguments)
            && let Ok(frame_bytes) = u16::try_from(calls.raw().len() - arguments.inside().len())
            && bytes == calls.raw().len()
            && text.is_blank()
            && message.is_blank()
        {
            (values.call_index, values.text) = (call_index, arguments);
            let text = PlainText::Arguments { frame_bytes };
            return Ok(Some((PlainEntry { text, ..plain }, values)));
        }
        let is_plain = bytes == text.inside().len() && !text.is_number() && message.is_blank();
        Ok(is_plain.then_some((plain, values)))
    }

    /// Keeps the calls of all choices within their bound while `add` adds to those of one.
    fn add_calls(
        &mut self,
        index: u32,
        add: impl FnOnce(&mut ChoiceReader) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let choice = &mut self.choices[index as usize];
        let other_call_bytes = self.call_bytes - choice.call_bytes();
        add(choice)?;
        self.call_bytes = other_call_bytes + choice.call_bytes();
        match self.call_bytes {
            ..=CALL_BYTES_MAX => Ok(()),
            _ => Err(Fault::Broken),
        }
    }

    fn show_calls(&self, index: u32, entry: PlainEntry, sink: &mut impl FnMut(Delta<'_>)) {
        if self.gives_calls && entry.finish.is_none() {
            sink(Delta::Calls {
                choice: index,
                calls: self.choices[index as usize].calls(),
            });
        }
    }

    /// Whether the error blames what the model wrote. If so, every choice ends as lost.
    pub fn take_refused_generation(&mut self, body: LenientValue<'_>) -> bool {
        let error = body.get("error").or(body.get("x_groq").get("error"));
        let is_refused = REFUSED_GENERATION_CODES.contains(&error.or(body).get("code").inside());
        if is_refused {
            self.choices.iter_mut().for_each(ChoiceReader::lose);
        }
        is_refused
    }

    /// An engine that has begun to answer has accepted the request, whatever it says later.
    fn fault(&mut self, body: LenientValue<'_>) -> ReadEnd {
        if self.take_refused_generation(body) {
            return ReadEnd::Done;
        }
        let (fault, report) = fault::of_event(body);
        self.error_report = Some(report.into());
        match fault {
            fault @ Fault::Busy { .. } => fault.into(),
            _ if self.choices.iter().any(ChoiceReader::has_output) => Fault::Broken.into(),
            fault => fault.into(),
        }
    }
}

/// Whether this is whole JSON with no object in it that could be a chunk, such as `null` or `"ping"`.
fn carries_nothing(value: LenientValue<'_>) -> bool {
    let is_empty = |item: LenientValue<'_>| item.is_blank() || !item.raw().starts_with(['{', '[']);
    is_valid(value.raw()) && value.items().all(is_empty)
}

/// Reads content that is an array of `text` and `thinking` parts.
fn read_parts(
    choice: &mut ChoiceReader,
    content: LenientValue<'_>,
    deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
) -> Result<(), Fault> {
    for part in content.items() {
        let [text, thinking] = part.pick(["text", "thinking"]);
        for trace in thinking
            .items()
            .map(|inner| inner.get("text"))
            .chain([thinking])
        {
            choice.unchecked_text(TextField::Reasoning, trace.inside(), &[], deltas)?;
        }
        choice.unchecked_text(TextField::Content, text.or(part).inside(), &[], deltas)?;
    }
    Ok(())
}

/// The index and the arguments of a list's only call, if that has nothing else to say.
fn lone_arguments(calls: LenientValue<'_>) -> Option<(LenientValue<'_>, LenientValue<'_>)> {
    let call = calls
        .items()
        .next()
        .filter(|_| calls.items().count() == 1)?;
    let [index, id, function] = call.pick(["index", "id", "function"]);
    let [name, arguments] = function.pick(["name", "arguments"]);
    let is_lone = id.is_blank() && name.is_blank() && index.is_number();
    (is_lone && !arguments.inside().is_empty()).then_some((index, arguments))
}

fn read_call(
    choice: &mut ChoiceReader,
    index: Option<i64>,
    id: LenientValue<'_>,
    function: LenientValue<'_>,
    deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
) -> Result<(), Fault> {
    let [name, arguments] = function.pick(["name", "arguments"]);
    let as_string = arguments.is_object().then(|| Text::encode(arguments.raw()));
    let fragment = CallFragment {
        index,
        id: id.inside().as_bytes(),
        name: name.inside().as_bytes(),
        arguments: as_string
            .as_ref()
            .map_or(arguments.inside().as_bytes(), Text::as_bytes),
    };
    choice.call(fragment, deltas)
}

fn finish_reason(reason: LenientValue<'_>) -> Result<Option<FinishReason>, Fault> {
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
        "tool_calls" | "function_call" | "tool_use" => FinishReason::ToolCalls,
        _ => FinishReason::Stop,
    }))
}

fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
