//! Takes calls, a last end marker and the fence around JSON out of a trace or an answer.
//!
//! Markup counts only where it ends the text or stands apart from it, since text that quotes it goes
//! on. So it is held until that is known, and all other text passes at once.

use super::held::HeldText;
use super::markers::CallMarkup;
use super::markup::{self, CallRun, Cursor, Forms, Halt, RunEnd, SCALAR_STARTS, TextCall, tag_len};
use super::position::TextPosition;
use super::rules::RepairRules;
use crate::json::{Escaped, Text, is_valid};

/// Held markup up to this size is read again with each chunk.
const ALWAYS_READ_BYTES_MAX: usize = 512;
/// Longer markup is read again once it has grown by one part in so many, so the work stays linear.
const GROWTH_SHARE: usize = 8;
const LEADING_SPACE_BYTES_MAX: usize = 1024;
const TOKEN_START_BYTES_MAX: usize = 8;

const FENCE_OPENERS: [&str; 3] = ["```", "```json", "```JSON"];
const FENCE_CLOSERS: [&str; 3] = ["```", "\n```", "\r\n```"];
/// In Harmony, this follows the end marker of a remark.
const FINAL_HEADER: &str = "<|start|>assistant<|channel|>final<|message|>";

/// Every built-in marker starts with one of these.
const MARKER_STARTS: [char; 3] = ['<', '[', ']'];
/// The bytes that make escaped text need a closer look.
static IS_SPECIAL: [bool; 256] = {
    let (mut table, mut rest) = ([false; 256], b"<[]`~\\".as_slice());
    while let [byte, tail @ ..] = rest {
        (table[*byte as usize], rest) = (true, tail);
    }
    table
};

/// How the text ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextEnd {
    /// The model ended it.
    Stop,
    /// The cap or a content filter ended it.
    Cut,
    /// What is held stays text, whatever it is.
    Plain,
}

/// What a filter has taken out.
#[derive(Clone, Default)]
pub struct Found {
    pub calls: Vec<TextCall>,
    /// The size of the calls as they were written.
    pub call_bytes: usize,
    /// The JSON that was all of a trace.
    pub json: Option<String>,
}

#[derive(Clone)]
pub struct MarkupFilter {
    position: TextPosition,
    /// Nothing is held, and only a special byte can start markup.
    is_idle: bool,
    is_trace: bool,
    /// There has been only whitespace so far.
    is_at_start: bool,
    /// The opener of a fence was dropped.
    is_fenced: bool,
    /// One of the model's own end markers starts with an ordinary byte.
    has_odd_marker: bool,
    /// It is made when the first text is held.
    pending: Option<Box<Pending>>,
}

#[derive(Clone, Default)]
struct Pending {
    held: HeldText,
    /// How much of the held text is known to be ordinary.
    ordinary: usize,
    read_again_at: usize,
    found: Found,
}

/// What the text at some place is. Each number is a length from that place.
enum Verdict {
    Ordinary(usize),
    /// It may be the start of a marker.
    MayOpen,
    /// It is markup so far.
    Open,
    Dropped(usize),
    FenceOpener(usize),
    Calls(Vec<TextCall>, usize),
    Json(String),
}

impl MarkupFilter {
    pub fn for_trace(rules: &RepairRules) -> Self {
        Self {
            is_trace: true,
            ..Self::new(rules, rules.wants_json)
        }
    }

    /// `written` is the start of the answer, if the model goes on from one.
    pub fn for_answer(rules: &RepairRules, written: &str) -> Self {
        let mut filter = Self::new(rules, rules.expects_structure() && written.is_empty());
        written.chars().for_each(|it| filter.position.pass(it));
        filter.update_idle();
        filter
    }

    #[inline]
    pub fn push(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        rules: &RepairRules,
        emit: &mut impl FnMut(Escaped<'_>, &[u8]),
    ) {
        let bytes = text.as_bytes();
        if self.is_idle && !bytes.iter().any(|&byte| IS_SPECIAL[usize::from(byte)]) {
            self.position.pass_words(bytes);
            return emit(text, logprobs);
        }
        self.push_special(text, logprobs, rules, emit);
    }

    pub fn finish(
        &mut self,
        end: TextEnd,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Escaped<'_>, &[u8]),
    ) -> Found {
        self.read_held(Some(end), rules, emit);
        let found = self.pending.as_mut().map(|it| &mut it.found);
        found.map(std::mem::take).unwrap_or_default()
    }

    /// Forgets the whitespace that is all of the text so far.
    pub fn drop_leading_space(&mut self) {
        if let Some(pending) = self.pending.as_mut().filter(|_| self.is_at_start) {
            pending.discard(0);
        }
    }

    /// Whether the text is whitespace alone, with no markup after it.
    pub fn is_blank(&self) -> bool {
        self.is_at_start && (self.pending.as_ref()).is_none_or(|it| it.unread().is_empty())
    }

    fn new(rules: &RepairRules, is_at_start: bool) -> Self {
        let mut ends = rules.markers.ends.iter();
        let mut filter = Self {
            position: TextPosition::START,
            is_idle: false,
            is_trace: false,
            is_at_start,
            is_fenced: false,
            has_odd_marker: ends.any(|end| !end.starts_with(MARKER_STARTS)),
            pending: None,
        };
        filter.update_idle();
        filter
    }

    #[inline(never)]
    fn push_special(
        &mut self,
        text: Escaped<'_>,
        logprobs: &[u8],
        rules: &RepairRules,
        emit: &mut dyn FnMut(Escaped<'_>, &[u8]),
    ) {
        if self.holds_nothing() && !text.chars().any(|(it, _)| self.may_start_markup(it)) {
            text.chars().for_each(|(it, _)| self.position.pass(it));
            self.update_idle();
            return emit(text, logprobs);
        }
        let pending = self.pending.get_or_insert_default();
        pending.held.push(&text.decode(), logprobs);
        if pending.held.bytes() > rules.held_bytes_max() {
            self.read_held(Some(TextEnd::Plain), rules, emit);
        } else if pending.unread().len() >= pending.read_again_at {
            self.read_held(None, rules, emit);
        }
    }

    fn read_held(
        &mut self,
        end: Option<TextEnd>,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Escaped<'_>, &[u8]),
    ) {
        let Some(mut pending) = self.pending.take() else {
            return;
        };
        while self.step(&mut pending, end, rules, emit) {}
        let unread = pending.unread().len();
        pending.read_again_at = match unread {
            0..=ALWAYS_READ_BYTES_MAX => 0,
            _ => unread + unread / GROWTH_SHARE,
        };
        self.pending = Some(pending);
        self.update_idle();
    }

    /// Acts on the next part of the held text. Returns false once there is no more to do.
    fn step(
        &mut self,
        pending: &mut Pending,
        end: Option<TextEnd>,
        rules: &RepairRules,
        emit: &mut dyn FnMut(Escaped<'_>, &[u8]),
    ) -> bool {
        let text = pending.unread();
        let Some(first) = text.chars().next() else {
            // Whitespace alone waits, since it is no part of a reply that is only a call.
            if !self.is_at_start || end.is_some() {
                pending.release(emit);
            }
            return false;
        };
        let is_leading_space = self.is_at_start && first.is_whitespace();
        let verdict = if is_leading_space || !self.may_start_markup(first) {
            Verdict::Ordinary(0)
        } else {
            match (self.judge(text, end, rules), end) {
                (Verdict::Ordinary(len), _) => Verdict::Ordinary(len),
                (_, Some(TextEnd::Plain)) => Verdict::Ordinary(text.len()),
                (verdict, _) => verdict,
            }
        };
        let len = match verdict {
            Verdict::Ordinary(len) => {
                let len = len.max(first.len_utf8());
                text[..len].chars().for_each(|it| self.position.pass(it));
                pending.ordinary += len;
                self.is_at_start = is_leading_space && pending.ordinary <= LEADING_SPACE_BYTES_MAX;
                return true;
            }
            Verdict::MayOpen if pending.may_be_one_token() => return false,
            Verdict::MayOpen | Verdict::Open => {
                if !self.is_at_start && pending.ordinary > 0 {
                    pending.release(emit);
                }
                return false;
            }
            Verdict::Dropped(len) => len,
            Verdict::FenceOpener(len) => {
                self.is_fenced = true;
                len
            }
            Verdict::Calls(calls, len) => {
                pending.found.calls.extend(calls);
                pending.found.call_bytes += len;
                len
            }
            Verdict::Json(json) => {
                let len = text.len();
                pending.found.json = Some(json);
                len
            }
        };
        if !std::mem::take(&mut self.is_at_start) && pending.ordinary > 0 {
            pending.release(emit);
        }
        pending.discard(len);
        true
    }

    fn judge(&self, text: &str, end: Option<TextEnd>, rules: &RepairRules) -> Verdict {
        let json = match self.is_at_start && rules.wants_json {
            true if self.is_trace => judge_json_trace(text, end),
            true => judge_fence_opener(text, end),
            false => None,
        };
        if let Some(verdict) = json {
            return verdict;
        }
        let markers_len = match self.end_markers_len(text, rules) {
            Ok(len) => len,
            Err(_) if end.is_none() => return Verdict::MayOpen,
            Err(_) => return Verdict::Ordinary(text.len()),
        };
        let rest = &text[markers_len..];
        if markers_len > 0 {
            let is_harmony = rules.markers.calls == Some(CallMarkup::Harmony);
            let header = (is_harmony && !self.position.is_quoting()).then_some(FINAL_HEADER);
            let is_named = self.position.may_name_marker() && !self.is_fenced;
            match (tag_len(rest, header), end) {
                (_, Some(_)) if rest.is_empty() && is_named => {
                    return Verdict::Ordinary(text.len());
                }
                (_, Some(_)) if rest.is_empty() => return Verdict::Dropped(text.len()),
                (header, None) if rest.is_empty() || header.is_err() => return Verdict::Open,
                (Ok(len @ 1..), _) => return Verdict::Dropped(markers_len + len),
                _ => {}
            }
        }
        // A string in JSON has no line break, so markup that starts a line is outside of it.
        let may_be_in_json = rules.wants_json && !self.is_trace && !self.position.starts_line();
        let is_quoted = !self.is_at_start && (self.position.is_quoting() || may_be_in_json);
        let Some(tools) = rules.tools.as_ref().filter(|_| !is_quoted) else {
            return Verdict::Ordinary(markers_len);
        };
        let forms = match self.is_at_start && !self.is_trace {
            true if rules.takes_bare_calls => Forms::Bare,
            true => Forms::First,
            false => Forms::Marked,
        };
        let mut run = markup::read_calls(rest, forms, tools, &rules.markers);
        run.len += markers_len;
        self.judge_calls(text, run, end)
    }

    fn judge_calls(&self, text: &str, run: CallRun, end: Option<TextEnd>) -> Verdict {
        let has_marker = !text.starts_with(['{', '[']) || text.starts_with("[TOOL_CALLS]");
        match (run.end, end) {
            (RunEnd::InOpener, None) => Verdict::MayOpen,
            (RunEnd::InOpener, _) => Verdict::Ordinary(run.len),
            (RunEnd::Prose, _) | (RunEnd::BeforeName, Some(TextEnd::Stop))
                if !run.calls.is_empty() =>
            {
                // Calls that nothing introduces and that have their lines to themselves are no quotation.
                let space = &text[text[..run.len].trim_end().len()..run.len];
                let starts_apart = self.is_at_start || self.position.starts_line_after_sentence();
                match starts_apart && !self.is_trace && has_marker && space.contains('\n') {
                    // What follows waits too, since a resume from it would lose the calls.
                    true if end.is_none() => Verdict::Open,
                    true => Verdict::Calls(run.calls, run.len),
                    false => Verdict::Ordinary(run.len),
                }
            }
            (RunEnd::Prose, _) => Verdict::Ordinary(run.len),
            (_, None) => Verdict::Open,
            (_, Some(TextEnd::Cut)) if has_marker => Verdict::Calls(run.calls, text.len()),
            (_, Some(_)) if run.calls.is_empty() => Verdict::Ordinary(text.len()),
            (_, Some(_)) => Verdict::Calls(run.calls, text.len()),
        }
    }

    /// The length of the end markers that `text` starts with, and of the whitespace after them.
    fn end_markers_len(&self, text: &str, rules: &RepairRules) -> Result<usize, Halt> {
        if self.position.is_in_sentence() && !self.is_fenced {
            return Ok(0);
        }
        let fences = FENCE_CLOSERS.into_iter().filter(|_| self.is_fenced);
        let markers = rules.markers.all_ends().chain(fences);
        let mut rest = text;
        loop {
            match tag_len(rest, markers.clone())? {
                0 => return Ok(text.len() - rest.len()),
                len => rest = rest[len..].trim_start(),
            }
            if rest.is_empty() {
                return Ok(text.len());
            }
        }
    }

    fn may_start_markup(&self, character: char) -> bool {
        self.is_at_start
            || self.has_odd_marker
            || MARKER_STARTS.contains(&character)
            || (self.is_fenced && matches!(character, '`' | '\n' | '\r'))
    }

    fn holds_nothing(&self) -> bool {
        !self.is_at_start && self.pending.as_ref().is_none_or(|it| it.held.is_empty())
    }

    fn update_idle(&mut self) {
        self.is_idle = self.holds_nothing() && !self.has_odd_marker && self.position.is_settled();
    }
}

impl Pending {
    fn unread(&self) -> &str {
        &self.held.text()[self.ordinary..]
    }

    /// Whether the ordinary text may share its token with what follows, as in ` <`. It then waits too,
    /// since a resume must start between two tokens.
    fn may_be_one_token(&self) -> bool {
        let text = &self.held.text()[..self.ordinary];
        text.len() <= TOKEN_START_BYTES_MAX && !text.contains(char::is_alphanumeric)
    }

    fn release(&mut self, emit: &mut dyn FnMut(Escaped<'_>, &[u8])) {
        let len = std::mem::take(&mut self.ordinary);
        let text = Text::encode(&self.held.text()[..len]);
        let logprobs = self.held.take(len);
        if !text.is_empty() || !logprobs.is_empty() {
            emit(text.escaped(), &logprobs);
        }
    }

    /// Forgets the ordinary text, and `len` bytes after it.
    fn discard(&mut self, len: usize) {
        self.held.take(std::mem::take(&mut self.ordinary) + len);
    }
}

/// `None` unless the text starts with a fence around what may be JSON.
fn judge_fence_opener(text: &str, end: Option<TextEnd>) -> Option<Verdict> {
    let mut cursor = Cursor::new(text);
    let first = match cursor.accept_any(FENCE_OPENERS) {
        Ok(false) => return None,
        Ok(true) => cursor.peek(),
        Err(halt) => Err(halt),
    };
    let opener = &text[..text.len() - cursor.rest.len()];
    match first {
        Ok('{' | '[') => Some(Verdict::FenceOpener(opener.len())),
        // On the fence's own line, a word is the name of a language.
        Ok(first) if SCALAR_STARTS.contains(first) && opener.contains('\n') => {
            Some(Verdict::FenceOpener(opener.len()))
        }
        Err(_) if end.is_none() => Some(Verdict::Open),
        _ => None,
    }
}

/// `None` unless the trace is, so far, one JSON value and nothing else.
fn judge_json_trace(text: &str, end: Option<TextEnd>) -> Option<Verdict> {
    let (mut cursor, mut json) = (Cursor::new(text), None);
    let mut read = || {
        cursor.accept_any(FENCE_OPENERS)?;
        json = Some(cursor.json_value()?);
        cursor.accept("```")?;
        cursor.peek()
    };
    match (read(), end) {
        (Err(Halt::Incomplete), None) => Some(Verdict::Open),
        (Err(Halt::Incomplete), Some(TextEnd::Stop)) => {
            let json = json.filter(|json| is_valid(json))?;
            Some(Verdict::Json(json.to_owned()))
        }
        _ => None,
    }
}
