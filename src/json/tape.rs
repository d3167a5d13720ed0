//! A JSON text, checked and scanned once into a flat list of where each value is.

use std::cell::Cell;
use std::iter::successors;
use std::mem::replace;
use std::ops::Range;

use sonic_rs::Read;
use sonic_rs::parser::Parser;

use super::budget::{MemoryBudget, OverBudget};
use super::string_end::{any_string, short_string};
use super::text::Escaped;

pub const LEVELS_MAX: usize = 128;
/// A tape begins with room for a node in every so many bytes, which is enough for a chunk.
const BYTES_PER_FIRST_NODE: usize = 4;
const FIRST_NODES_MIN: usize = 48;
const FIRST_NODES_MAX: usize = 256;

#[derive(Default)]
pub struct Tape {
    /// The nodes are in the order of the text. An object's children alternate between key and value.
    pub nodes: Vec<TapeNode>,
    /// Without one, the text has no escape that is still unchecked.
    pub has_unicode_escape: bool,
    unescaped_keys: Vec<u8>,
}

pub struct TapeNode {
    pub kind: NodeKind,
    /// The strict view marks what a decoder has read.
    pub read: Cell<bool>,
    start: u32,
    end: u32,
    /// The first node that is not inside this one.
    next: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
    Key,
    /// A key that is long or has escapes. Its span is in `unescaped_keys`.
    EscapedKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanError {
    /// The scan stopped after this many bytes.
    Syntax(usize),
    TooDeep,
    TooLarge,
    OverBudget,
}

impl From<OverBudget> for ScanError {
    fn from(_: OverBudget) -> Self {
        Self::OverBudget
    }
}

impl TapeNode {
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Tape {
    /// Checks everything but the digits of `\u` escapes.
    pub fn scan(text: &str, nodes_max: usize, budget: &MemoryBudget) -> Result<Self, ScanError> {
        u32::try_from(text.len()).map_err(|_| ScanError::TooLarge)?;
        let nodes = (text.len() / BYTES_PER_FIRST_NODE).clamp(FIRST_NODES_MIN, FIRST_NODES_MAX);
        let scanner = Scanner {
            text,
            at: 0,
            nodes_max,
            room: nodes_max.min(nodes - 1),
            budget,
            tape: Self {
                nodes: Vec::with_capacity(nodes),
                ..Self::default()
            },
            open: 0,
            levels: 0,
            in_object: false,
        };
        scanner.run()
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> + Clone {
        let end = self.nodes[parent].next as usize;
        let inside = move |index: usize| (index < end).then_some(index);
        successors(inside(parent + 1), move |&child| {
            inside(self.nodes[child].next as usize)
        })
    }

    /// Each key is followed by its value.
    pub fn keys(&self, object: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[object].next as usize;
        let inside = move |index: usize| (index < end).then_some(index);
        successors(inside(object + 1), move |&key| {
            inside(self.nodes[key + 1].next as usize)
        })
    }

    /// `text` is what was scanned.
    pub fn key<'a>(&'a self, text: &'a [u8], index: usize) -> &'a [u8] {
        let node = &self.nodes[index];
        match node.kind {
            NodeKind::EscapedKey => &self.unescaped_keys[node.span()],
            _ => &text[node.span()],
        }
    }

    /// The same as [`Self::key`], with no check of UTF-8 for a key that has no escapes.
    pub fn key_text<'a>(&'a self, text: &'a str, index: usize) -> &'a str {
        let node = &self.nodes[index];
        match node.kind {
            NodeKind::Key => &text[node.span()],
            _ => str::from_utf8(self.key(text.as_bytes(), index)).unwrap_or_default(),
        }
    }

    /// Returns the scanner's new `room`.
    #[cold]
    fn grow(&mut self, nodes_max: usize, budget: &MemoryBudget) -> Result<usize, ScanError> {
        if self.nodes.len() >= nodes_max {
            return Err(ScanError::TooLarge);
        }
        budget.make_room(&mut self.nodes, 2)?;
        Ok(nodes_max.min(self.nodes.capacity() - 1))
    }

    #[cold]
    fn add_unescaped_key(
        &mut self,
        key: Escaped<'_>,
        budget: &MemoryBudget,
    ) -> Result<Range<usize>, OverBudget> {
        budget.make_room(&mut self.unescaped_keys, key.len())?;
        budget.before_unescaping(key.len())?;
        let start = self.unescaped_keys.len();
        self.unescaped_keys
            .extend_from_slice(key.decode().as_bytes());
        Ok(start..self.unescaped_keys.len())
    }
}

/// Walks the brackets, the strings and the plainest other values, and leaves the rest to sonic-rs.
///
/// Its methods are inlined into one loop, so that its fields stay in registers.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
    nodes_max: usize,
    /// Below this many nodes, a value and the next key fit without growing the tape.
    room: usize,
    budget: &'a MemoryBudget<'a>,
    tape: Tape,
    /// The innermost open container. Until it closes, its `next` is the one around it.
    open: u32,
    levels: usize,
    in_object: bool,
}

impl Scanner<'_> {
    #[inline(always)]
    fn run(mut self) -> Result<Tape, ScanError> {
        loop {
            if self.in_object {
                self.key()?;
            }
            let kind = self.value()?;
            if matches!(kind, NodeKind::Object | NodeKind::Array)
                && self.peek() != Some(self.closer())
            {
                continue;
            }
            while self.levels > 0 && self.expect(b',').is_err() {
                self.close()?;
            }
            if self.levels == 0 {
                return match self.peek() {
                    None => Ok(self.tape),
                    Some(_) => Err(self.unexpected()),
                };
            }
        }
    }

    /// Reads a scalar, or opens a container.
    #[inline(always)]
    fn value(&mut self) -> Result<NodeKind, ScanError> {
        if self.tape.nodes.len() >= self.room {
            self.room = self.tape.grow(self.nodes_max, self.budget)?;
        }
        let first = self.peek();
        let rest = self.rest();
        let literal = |word: &str| rest.starts_with(word.as_bytes()).then_some(word.len());
        let (kind, plain_len) = match first {
            Some(b'{') => return self.enter(NodeKind::Object),
            Some(b'[') => return self.enter(NodeKind::Array),
            Some(b'"') => (NodeKind::String, short_string(rest)),
            Some(b'n') => (NodeKind::Null, literal("null")),
            Some(b't') => (NodeKind::Boolean, literal("true")),
            Some(b'f') => (NodeKind::Boolean, literal("false")),
            _ => (NodeKind::Number, plain_number(rest)),
        };
        let span = self.scalar(plain_len)?;
        self.push(kind, span);
        Ok(kind)
    }

    #[inline(always)]
    fn enter(&mut self, kind: NodeKind) -> Result<NodeKind, ScanError> {
        if self.levels == LEVELS_MAX {
            return Err(ScanError::TooDeep);
        }
        let index = self.tape.nodes.len();
        self.push(kind, self.at..self.at);
        self.tape.nodes[index].next = replace(&mut self.open, index as u32);
        self.at += 1;
        self.levels += 1;
        self.in_object = kind == NodeKind::Object;
        Ok(kind)
    }

    #[inline(always)]
    fn close(&mut self) -> Result<(), ScanError> {
        self.expect(self.closer())?;
        let next = self.tape.nodes.len() as u32;
        let node = &mut self.tape.nodes[self.open as usize];
        node.end = self.at as u32;
        self.open = replace(&mut node.next, next);
        self.levels -= 1;
        self.in_object = self.tape.nodes[self.open as usize].kind == NodeKind::Object;
        Ok(())
    }

    fn closer(&self) -> u8 {
        if self.in_object { b'}' } else { b']' }
    }

    #[inline(always)]
    fn key(&mut self) -> Result<(), ScanError> {
        if self.peek() != Some(b'"') {
            return Err(self.unexpected());
        }
        let plain_len = short_string(self.rest());
        let quoted = self.scalar(plain_len)?;
        let inside = quoted.start + 1..quoted.end - 1;
        if plain_len.is_some() {
            self.push(NodeKind::Key, inside);
        } else {
            let key = Escaped::trusted(&self.text.as_bytes()[inside]);
            let span = self.tape.add_unescaped_key(key, self.budget)?;
            self.push(NodeKind::EscapedKey, span);
        }
        self.expect(b':')
    }

    #[inline(always)]
    fn scalar(&mut self, plain_len: Option<usize>) -> Result<Range<usize>, ScanError> {
        let start = self.at;
        let measure = || measure(self.text, start, &mut self.tape.has_unicode_escape);
        self.at += plain_len.map_or_else(measure, Ok)?;
        Ok(start..self.at)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), ScanError> {
        if self.peek() != Some(byte) {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(())
    }

    /// Moves past white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn rest(&self) -> &[u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline(always)]
    fn push(&mut self, kind: NodeKind, span: Range<usize>) {
        let next = self.tape.nodes.len() as u32 + 1;
        self.tape.nodes.push(TapeNode {
            kind,
            read: Cell::new(false),
            start: span.start as u32,
            end: span.end as u32,
            next,
        });
    }

    fn unexpected(&self) -> ScanError {
        ScanError::Syntax(self.at + 1)
    }
}

/// The length of the scalar at `at`. The parser's error quotes the input, so only its position is kept.
#[inline(never)]
fn measure(text: &str, at: usize, has_unicode_escape: &mut bool) -> Result<usize, ScanError> {
    let rest = text.get(at..).unwrap_or_default();
    if let Some(string) = any_string(rest.as_bytes()) {
        *has_unicode_escape |= string.has_unicode_escape;
        return Ok(string.len);
    }
    let mut parser = Parser::new(Read::from(rest));
    let len = parser.skip_one(true).map(|(value, _)| value.len());
    // sonic-rs passes over any four bytes after `\u`, so it only says where a bad string stops.
    let len = len.ok().filter(|_| !rest.starts_with('"'));
    len.ok_or(ScanError::Syntax(at + parser.offset()))
}

/// The length of a number that has no exponent.
#[inline]
fn plain_number(json: &[u8]) -> Option<usize> {
    let sign = usize::from(json.starts_with(b"-"));
    let len = sign + unsigned_number(&json[sign..])?;
    matches!(json[len], b',' | b'}' | b']').then_some(len)
}

/// The length of a number's digits and fraction, if something follows them.
#[inline]
pub(super) fn unsigned_number(json: &[u8]) -> Option<usize> {
    let digits = |from: usize| json[from..].iter().position(|it| !it.is_ascii_digit());
    let whole = digits(0).filter(|&len| len == 1 || len > 1 && json[0] != b'0')?;
    match json[whole] {
        b'.' => Some(whole + 1 + digits(whole + 1).filter(|&len| len > 0)?),
        _ => Some(whole),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(4000))]

        #[test]
        fn agrees_with_another_parser_on_damaged_json(
            at in any::<prop::sample::Index>(),
            removed in 0..3usize,
            inserted in r#"[\[\]{}:,"\\ \n\x1f!#é0-9.etn-]{0,2}"#,
        ) {
            let mut text = format!(
                r#"{{"a\n": [10, 0, -0.25, -2.5e3, true, null, {{}}], "b": {{"c": "\"", "d": [[7]]}},"e":"{}"}}"#,
                r#"code:\n\t\"a\" "#.repeat(24) + r"\\b \\\\x\/",
            );
            let at = at.index(text.len());
            text.replace_range(at..text.len().min(at + removed), &inserted);
            let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(Tape::scan(&text, usize::MAX, &MemoryBudget::new(&|_| true)).is_ok(), is_valid);
        }

        #[test]
        fn a_key_reads_the_same_at_any_length(key in r#"[a-c!#é\x7f"\\\n]{0,3}[a-z]{0,60}"#) {
            let text = serde_json::json!({&key: "and its value"}).to_string();
            let tape = Tape::scan(&text, usize::MAX, &MemoryBudget::new(&|_| true)).unwrap();
            prop_assert_eq!(tape.key(text.as_bytes(), 1), key.as_bytes());
            prop_assert_eq!(&text[tape.nodes[2].span()], r#""and its value""#);
        }
    }
}
