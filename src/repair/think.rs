//! Moves a think block at the start of the content into the trace.

use std::mem;

use super::markup::{SCALAR_STARTS, tag_len};
use super::rules::RepairRules;
use super::trace_evidence::{TraceEvidence, TracePlace};
use crate::json::{Escaped, Text};

/// The templates that open a block in the prompt use the first few of the built-in markers.
const PRE_OPENED_KINDS: usize = 4;
/// Harmony and Kimi K3 write these before an answer or before a further block.
const HEADERS: [&str; 7] = [
    "<|start|>assistant",
    "<|channel|>final<|message|>",
    "<|channel|>final json<|message|>",
    "<|channel|>final <|constrain|>json<|message|>",
    "<|channel|>final <|constrain|>JSON<|message|>",
    "<|channel|>commentary<|message|>",
    "<|open|>response<|sep|>",
];
/// Whole chunks are held while they may end in part of a tag, up to this much.
const HELD_BYTES_MAX: usize = 1024;
/// Tokens without text must not pile up their logprobs.
const HELD_LOGPROB_BYTES_MAX: usize = 64 << 10;

/// Where the prompt leaves the model.
#[derive(Clone, Copy, PartialEq)]
pub enum PromptEnd {
    /// The model may open a block.
    Closed,
    /// The template opened a block.
    Open,
    /// The template opened a block, but a grammar may force JSON from the first token.
    OpenUnlessJson,
    InTrace,
    /// The model goes on from a trace, and the engine gives the rest of that trace apart.
    InTraceField,
    InAnswer,
}

#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Trace(Escaped<'a>),
    /// Text of the answer, with its logprob entries.
    Answer(Escaped<'a>, &'a [u8]),
}

#[derive(Clone)]
pub struct ThinkTags {
    state: State,
    /// Plain text that is not yet known to be trace, tag or answer.
    held: String,
    held_logprobs: Vec<u8>,
    /// The escaped text of a block that the template is only said to open. If it never closes, it was
    /// the answer, so it waits, unless it is streamed and the route has shown that it closes such blocks.
    assumed: Option<Vec<u8>>,
    is_streamed: bool,
    has_closed_block: bool,
    /// It is present while this reply can still add to it.
    evidence: Option<TraceEvidence>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undecided(PromptEnd),
    /// It holds the position of the markers that the model opened the block with, if it did.
    Trace(Option<u8>),
    /// The line breaks that follow a trace are no part of the answer, and a tag may still come.
    AfterTrace,
    Answer,
}

impl ThinkTags {
    pub fn new(start: PromptEnd, evidence: &TraceEvidence, is_streamed: bool) -> Self {
        use PromptEnd::{InTrace, Open, OpenUnlessJson};
        let is_open = matches!(start, Open | OpenUnlessJson | InTrace);
        let is_assumed = start == InTrace && evidence.place() != Some(TracePlace::Content);
        Self {
            state: match start {
                InTrace => State::Trace(None),
                PromptEnd::InTraceField => State::AfterTrace,
                PromptEnd::InAnswer => State::Answer,
                _ => State::Undecided(start),
            },
            held: String::new(),
            held_logprobs: Vec::new(),
            assumed: is_assumed.then(Vec::new),
            is_streamed,
            has_closed_block: false,
            evidence: is_open.then(|| evidence.clone()),
        }
    }

    /// Text that the engine itself classed as reasoning.
    #[inline]
    pub fn push_reasoning(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Piece<'_>)) {
        if matches!(self.state, State::Undecided(_) | State::Trace(_)) {
            self.state = State::AfterTrace;
            self.note(TracePlace::OwnField);
            self.release_block(emit);
        }
        emit(Piece::Trace(text));
    }

    #[inline]
    pub fn push_content(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        rules: &RepairRules,
        emit: &mut impl FnMut(Piece<'_>),
    ) {
        match self.state {
            State::Answer => emit(Piece::Answer(text, logprobs)),
            _ => self.push_before_answer(text, logprobs, rules, emit),
        }
    }

    /// Emits what is held. With `needs_answer`, a block that was only assumed to be open and was
    /// never closed is the answer, since the model wrote no other.
    pub fn flush(
        &mut self,
        needs_answer: bool,
        rules: &RepairRules,
        emit: &mut impl FnMut(Piece<'_>),
    ) {
        while !self.holds_nothing() && self.step(false, rules, emit) {}
        if matches!(self.state, State::Trace(_)) {
            self.release_trace(self.held.len(), rules, emit);
        }
        match self.assumed.take_if(|it| needs_answer && !it.is_empty()) {
            Some(text) => emit(Piece::Answer(Escaped::trusted(&text), &[])),
            None => self.release_block(emit),
        }
    }

    pub fn has_closed_block(&self) -> bool {
        self.has_closed_block
    }

    pub fn holds_block(&self) -> bool {
        self.assumed.is_some()
    }

    /// Takes the block that was assumed to be open for a trace.
    pub fn release_block(&mut self, emit: &mut dyn FnMut(Piece<'_>)) {
        if let Some(text) = self.assumed.take().filter(|text| !text.is_empty()) {
            emit(Piece::Trace(Escaped::trusted(&text)));
        }
    }

    #[inline(never)]
    fn push_before_answer(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        rules: &RepairRules,
        emit: &mut dyn FnMut(Piece<'_>),
    ) {
        match self.state {
            State::Trace(_) if self.held.is_empty() && !may_close(text, rules) => {
                return self.emit_trace(text, rules, emit);
            }
            State::Undecided(PromptEnd::Closed)
                if self.holds_nothing() && starts_plainly(text, rules) =>
            {
                self.state = State::Answer;
                return emit(Piece::Answer(text, logprobs));
            }
            _ => {}
        }
        self.held.push_str(&text.decode());
        if !matches!(self.state, State::Trace(_)) && !logprobs.is_empty() {
            if !self.held_logprobs.is_empty() {
                self.held_logprobs.push(b',');
            }
            self.held_logprobs.extend_from_slice(logprobs);
        }
        let logprob_bytes_max = HELD_LOGPROB_BYTES_MAX.min(rules.held_bytes_max() / 2);
        let may_wait =
            self.held.len() <= HELD_BYTES_MAX && self.held_logprobs.len() <= logprob_bytes_max;
        while self.step(may_wait, rules, emit) {}
        // One large chunk must not leave a large buffer behind in every choice.
        self.held.shrink_to(2 * HELD_BYTES_MAX);
        self.held_logprobs.shrink_to(logprob_bytes_max);
    }

    /// Returns whether the held text must be looked at again.
    fn step(
        &mut self,
        may_wait: bool,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Piece<'_>),
    ) -> bool {
        let next = match self.state {
            State::Undecided(start) => self.look_for_opener(start, may_wait, rules),
            State::AfterTrace => {
                self.drop_line_breaks();
                self.look_for_opener(PromptEnd::Closed, may_wait, rules)
            }
            State::Trace(kind) => self.look_for_closer(kind, may_wait, rules, emit),
            State::Answer => {
                if !self.holds_nothing() {
                    let text = Text::encode(&mem::take(&mut self.held));
                    emit(Piece::Answer(
                        text.escaped(),
                        &mem::take(&mut self.held_logprobs),
                    ));
                }
                None
            }
        };
        self.state = next.unwrap_or(self.state);
        next.is_some()
    }

    fn look_for_opener(
        &mut self,
        start: PromptEnd,
        may_wait: bool,
        rules: &RepairRules,
    ) -> Option<State> {
        let text = self.held.trim_start();
        let tags = || rules.markers.all_think().flatten().chain(HEADERS);
        let len = match tag_len(text, tags()) {
            Ok(len) => len,
            Err(_) if may_wait => return None,
            Err(_) => 0,
        };
        if len > 0 {
            let mut blocks = rules.markers.all_think();
            let kind = blocks.position(|[opener, _]| opener == &text[..len]);
            self.held.drain(..self.held.len() - text.len() + len);
            self.held_logprobs.clear();
            self.evidence = None;
            return Some(kind.map_or(State::AfterTrace, |it| State::Trace(Some(it as u8))));
        }
        let place = self.evidence.as_ref().and_then(TraceEvidence::place);
        let first_of_json = (text.chars().next()).filter(|_| start == PromptEnd::OpenUnlessJson);
        let is_json = matches!(first_of_json, Some('{' | '['));
        if start == PromptEnd::Closed || is_json || place == Some(TracePlace::OwnField) {
            return Some(State::Answer);
        }
        self.held_logprobs.clear();
        // A trace may start as a string or a number does, so only a closer tells them apart.
        let may_be_json = first_of_json.is_some_and(|it| SCALAR_STARTS.contains(it));
        self.assumed = (place.is_none() || !self.is_streamed || may_be_json).then(Vec::new);
        Some(State::Trace(None))
    }

    fn look_for_closer(
        &mut self,
        kind: Option<u8>,
        may_wait: bool,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Piece<'_>),
    ) -> Option<State> {
        let mut starts = self.held.char_indices().map(|(at, _)| at);
        let found = starts.find_map(|at| match tag_len(&self.held[at..], closers(kind, rules)) {
            Ok(0) => None,
            len => Some((at, len)),
        });
        match found {
            Some((at, Ok(len))) => {
                self.note(TracePlace::Content);
                self.has_closed_block = true;
                self.release_block(emit);
                self.release_trace(at, rules, emit);
                self.held.drain(..len);
                return Some(State::AfterTrace);
            }
            Some(_) if may_wait => {}
            Some((at, _)) => self.release_trace(at, rules, emit),
            None => self.release_trace(self.held.len(), rules, emit),
        }
        None
    }

    fn note(&mut self, place: TracePlace) {
        if let Some(evidence) = self.evidence.take() {
            evidence.note(place);
        }
    }

    fn drop_line_breaks(&mut self) {
        let breaks = self.held.len() - self.held.trim_start_matches(['\n', '\r']).len();
        if breaks > 0 && breaks == self.held.len() {
            self.held_logprobs.clear();
        }
        self.held.drain(..breaks);
    }

    fn release_trace(&mut self, len: usize, rules: &RepairRules, emit: &mut dyn FnMut(Piece<'_>)) {
        let text = Text::encode(self.held.drain(..len).as_str());
        self.emit_trace(text.escaped(), rules, emit);
    }

    fn emit_trace(
        &mut self,
        text: Escaped<'_>,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Piece<'_>),
    ) {
        match &mut self.assumed {
            _ if text.is_empty() => {}
            Some(kept) if kept.len() + text.len() <= rules.held_bytes_max() => {
                kept.extend_from_slice(text.as_bytes());
            }
            _ => {
                self.release_block(emit);
                emit(Piece::Trace(text));
            }
        }
    }

    fn holds_nothing(&self) -> bool {
        self.held.is_empty() && self.held_logprobs.is_empty()
    }
}

/// What can close a block. One that the model opened needs its own closer, so it may quote the others.
fn closers(kind: Option<u8>, rules: &RepairRules) -> impl Iterator<Item = &str> + Clone {
    let own_count = usize::from(rules.markers.think.is_some());
    let (first, count) = kind.map_or((0, own_count + PRE_OPENED_KINDS), |it| (it.into(), 1));
    let blocks = rules.markers.all_think().skip(first).take(count);
    blocks.map(|[_, closer]| closer)
}

fn may_close(text: Escaped<'_>, rules: &RepairRules) -> bool {
    let own = rules
        .markers
        .think
        .as_ref()
        .map_or("", |[_, closer]| closer);
    let mut characters = text.chars().map(|(character, _)| character);
    characters.any(|it| matches!(it, '<' | '[' | '◁') || own.starts_with(it))
}

fn starts_plainly(text: Escaped<'_>, rules: &RepairRules) -> bool {
    let Some(&first) = text.as_bytes().trim_ascii_start().first() else {
        return false;
    };
    let mut own = rules.markers.think.iter().flatten();
    first.is_ascii_graphic()
        && !b"<[\\".contains(&first)
        && own.all(|tag| !tag.starts_with(char::from(first)))
}
