//! Moves a `<think>` block at the start of the content into the trace.

use std::mem;

use crate::json::{Escaped, Text};

const OPENERS: [&str; 2] = ["<think>", "<mm:think>"];
const CLOSERS: [&str; 2] = ["</think>", "</mm:think>"];
/// Whole chunks are held while they may end in part of a tag, up to this much.
const HELD_BYTES_MAX: usize = 1024;
/// How much one choice keeps of a block that was only assumed to be open, in case it was the
/// answer. The same bound applies to held logprobs, which are never kept at the same time.
const KEPT_BYTES_MAX: usize = 64 << 10;
/// How much all the choices of a reply keep together.
const REPLY_KEPT_BYTES_MAX: usize = 4 << 20;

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
    /// The escaped trace so far, while nothing shows that a block is really open.
    assumed: Option<Vec<u8>>,
    kept_bytes_max: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undecided(PromptEnd),
    Trace,
    /// The engine has given a trace apart, though a tag may still be left in the content.
    AfterField,
    /// The line breaks that follow a block are no part of the answer.
    AfterBlock,
    Answer,
}

impl ThinkTags {
    /// `choices` is how many the reply has, each with a filter of its own.
    pub fn new(start: PromptEnd, choices: u32) -> Self {
        Self {
            state: match start {
                PromptEnd::InTrace => State::Trace,
                PromptEnd::InAnswer => State::Answer,
                _ => State::Undecided(start),
            },
            held: String::new(),
            held_logprobs: Vec::new(),
            assumed: (start == PromptEnd::InTrace).then(Vec::new),
            kept_bytes_max: KEPT_BYTES_MAX.min(REPLY_KEPT_BYTES_MAX / choices.max(1) as usize),
        }
    }

    /// Text that the engine itself classed as reasoning.
    pub fn push_reasoning(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Piece<'_>)) {
        if matches!(self.state, State::Undecided(_) | State::Trace) {
            self.state = State::AfterField;
            self.assumed = None;
        }
        emit(Piece::Trace(text));
    }

    pub fn push_content(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        emit: &mut impl FnMut(Piece<'_>),
    ) {
        match self.state {
            State::Answer => return emit(Piece::Answer(text, logprobs)),
            State::Trace if self.held.is_empty() && !may_hold_tag(text) => {
                return self.emit_trace(text, emit);
            }
            State::Undecided(PromptEnd::Closed) if self.holds_nothing() && starts_plainly(text) => {
                self.state = State::Answer;
                return emit(Piece::Answer(text, logprobs));
            }
            _ => {}
        }
        self.held.push_str(&text.decode());
        if self.state != State::Trace && !logprobs.is_empty() {
            if !self.held_logprobs.is_empty() {
                self.held_logprobs.push(b',');
            }
            self.held_logprobs.extend_from_slice(logprobs);
        }
        // Tokens without text must not pile up their logprobs.
        let may_wait =
            self.held.len() <= HELD_BYTES_MAX && self.held_logprobs.len() <= self.kept_bytes_max;
        while self.step(may_wait, emit) {}
        // One large chunk must not leave a large buffer behind in every choice.
        self.held.shrink_to(2 * HELD_BYTES_MAX);
        self.held_logprobs.shrink_to(self.kept_bytes_max);
    }

    /// Emits what is held. With `needs_answer`, a block that was only assumed to be open and was
    /// never closed is emitted again as the answer, since the model wrote no other.
    pub fn flush(&mut self, needs_answer: bool, emit: &mut impl FnMut(Piece<'_>)) {
        while !self.holds_nothing() && self.step(false, emit) {}
        if self.state == State::Trace {
            self.release_trace(self.held.len(), emit);
        }
        if let Some(text) = self
            .assumed
            .take()
            .filter(|text| needs_answer && !text.is_empty())
        {
            emit(Piece::Answer(Escaped::trusted(&text), &[]));
        }
    }

    /// Returns whether the state changed, so that the held text must be looked at again.
    fn step(&mut self, may_wait: bool, emit: &mut impl FnMut(Piece<'_>)) -> bool {
        let next = match self.state {
            State::Undecided(start) => self.look_for_opener(start, may_wait),
            State::AfterField => {
                self.drop_line_breaks();
                self.look_for_opener(PromptEnd::Closed, may_wait)
            }
            State::Trace => self.look_for_closer(may_wait, emit),
            State::AfterBlock => {
                self.drop_line_breaks();
                (!self.held.is_empty() || !may_wait).then_some(State::Answer)
            }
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

    fn look_for_opener(&mut self, start: PromptEnd, may_wait: bool) -> Option<State> {
        let text = self.held.trim_start();
        for (tags, next) in [(OPENERS, State::Trace), (CLOSERS, State::AfterBlock)] {
            if let Some(rest) = tags.iter().find_map(|tag| text.strip_prefix(tag)) {
                self.held = rest.to_owned();
                self.held_logprobs.clear();
                return Some(next);
            }
        }
        if may_wait
            && OPENERS
                .iter()
                .chain(&CLOSERS)
                .any(|tag| tag.starts_with(text))
        {
            return None;
        }
        let is_json = start == PromptEnd::OpenUnlessJson && text.starts_with(['{', '[']);
        if start == PromptEnd::Closed || is_json {
            return Some(State::Answer);
        }
        self.held_logprobs.clear();
        self.assumed = Some(Vec::new());
        Some(State::Trace)
    }

    fn look_for_closer(
        &mut self,
        may_wait: bool,
        emit: &mut impl FnMut(Piece<'_>),
    ) -> Option<State> {
        let found = CLOSERS
            .iter()
            .filter_map(|tag| Some((self.held.find(tag)?, tag.len())));
        if let Some((at, len)) = found.min() {
            self.assumed = None;
            self.release_trace(at, emit);
            self.held.drain(..len);
            return Some(State::AfterBlock);
        }
        let may_close = |&at: &usize| CLOSERS.iter().any(|tag| tag.starts_with(&self.held[at..]));
        match self.held.rfind('<').filter(may_close) {
            Some(_) if may_wait => {}
            Some(at) => self.release_trace(at, emit),
            None => self.release_trace(self.held.len(), emit),
        }
        None
    }

    fn drop_line_breaks(&mut self) {
        let breaks = self.held.len() - self.held.trim_start_matches(['\n', '\r']).len();
        if breaks > 0 && breaks == self.held.len() {
            self.held_logprobs.clear();
        }
        self.held.drain(..breaks);
    }

    fn release_trace(&mut self, len: usize, emit: &mut impl FnMut(Piece<'_>)) {
        let text = Text::encode(self.held.drain(..len).as_str());
        self.emit_trace(text.escaped(), emit);
    }

    fn emit_trace(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Piece<'_>)) {
        if text.is_empty() {
            return;
        }
        self.assumed
            .take_if(|kept| kept.len() + text.len() > self.kept_bytes_max);
        if let Some(kept) = &mut self.assumed {
            kept.extend_from_slice(text.as_bytes());
        }
        emit(Piece::Trace(text));
    }

    fn holds_nothing(&self) -> bool {
        self.held.is_empty() && self.held_logprobs.is_empty()
    }
}

/// Servers written in Go spell `<` as an escape.
fn may_hold_tag(text: Escaped<'_>) -> bool {
    let bytes = text.as_bytes();
    bytes.contains(&b'<') || bytes.windows(5).any(|it| it == br"\u003")
}

fn starts_plainly(text: Escaped<'_>) -> bool {
    let first = text.as_bytes().trim_ascii_start().first();
    first.is_some_and(|byte| byte.is_ascii_graphic() && !b"<\\".contains(byte))
}
