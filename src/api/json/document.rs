//! A request body, scanned once into a flat index of where each value is.

use std::cell::Cell;
use std::iter::successors;

use bytes::Bytes;
use sonic_rs::Read;
use sonic_rs::parser::{ParseStatus, Parser};

use super::{Object, Value};
use crate::canonical::{Error, ErrorCode, Escaped, mend_escapes};

const LEVELS_MAX: usize = 128;
/// Keeps the index of a body made of tiny values smaller than the largest body.
const VALUES_MAX: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The index remembers which fields a decoder has read, so that every other field is named as
/// inert without any list of them.
pub struct Document {
    pub(super) body: Bytes,
    /// In document order. An object's children alternate between key and value.
    pub(super) nodes: Vec<Node>,
    unescaped_keys: Vec<u8>,
    /// The value of a field that was read and is given twice.
    pub(super) repeated: Cell<Option<usize>>,
}

pub(super) struct Node {
    pub kind: Kind,
    /// On a key, that its field was read; on an object or array, that it was looked into.
    pub read: Cell<bool>,
    start: u32,
    end: u32,
    /// The first node that is not inside this one.
    next: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
    Key,
    /// Its span is in `unescaped_keys`.
    EscapedKey,
}

impl Node {
    pub fn span(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Document {
    pub fn parse(mut body: Bytes) -> Result<Self, Error> {
        if u32::try_from(body.len()).is_err() {
            let message = "The request body must be smaller than 4 GiB.";
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        if body.starts_with(BYTE_ORDER_MARK) {
            body = body.slice(BYTE_ORDER_MARK.len()..);
        }
        if body.trim_ascii().is_empty() {
            return Err(invalid_json("is empty; send a JSON object"));
        }
        let body = mend_escapes(body).ok_or_else(|| invalid_json(r"has a malformed \u escape"))?;
        let text = simdutf8::basic::from_utf8(&body).map_err(|_| invalid_json("is not UTF-8"))?;
        let mut scanner = Scanner {
            json: &body,
            parser: Parser::new(Read::from(text)),
            nodes: Vec::with_capacity(64),
            unescaped_keys: Vec::new(),
        };
        scanner.value(1)?;
        if scanner.parser.skip_space().is_some() {
            return Err(scanner.malformed());
        }
        Ok(Self {
            nodes: scanner.nodes,
            unescaped_keys: scanner.unescaped_keys,
            body: body.clone(),
            repeated: Cell::new(None),
        })
    }

    pub fn root(&self) -> Result<Object<'_>, Error> {
        let message = "The request body must be a JSON object.";
        let root = Value::at(self, 0).object();
        root.map_err(|_| Error::new(ErrorCode::InvalidRequest, message))
    }

    /// Fails if a field that was read is given twice, as either value could be meant.
    pub fn check_repeats(&self) -> Result<(), Error> {
        match self.repeated.get() {
            Some(index) => Err(Value::at(self, index).invalid("is given twice; send it once")),
            None => Ok(()),
        }
    }

    /// Where a node is, as in `messages[2].content`.
    pub(super) fn path(&self, target: usize) -> String {
        let (mut path, mut parent) = (String::new(), 0);
        while let Some((position, child)) = (self.children(parent).enumerate())
            .take_while(|&(_, child)| child <= target)
            .last()
        {
            if self.nodes[parent].kind == Kind::Array {
                path += &format!("[{position}]");
            } else {
                path += if path.is_empty() { "" } else { "." };
                path += &String::from_utf8_lossy(self.key(child - 1));
            }
            parent = child;
        }
        path
    }

    pub(super) fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[parent].next as usize;
        let inside = move |index: usize| (index < end).then_some(index);
        successors(inside(parent + 1), move |&child| {
            inside(self.nodes[child].next as usize)
        })
    }

    /// Each key is followed by its value.
    pub(super) fn keys(&self, object: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[object].next as usize;
        let inside = move |index: usize| (index < end).then_some(index);
        successors(inside(object + 1), move |&key| {
            inside(self.nodes[key + 1].next as usize)
        })
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        let node = &self.nodes[index];
        match node.kind {
            Kind::EscapedKey => &self.unescaped_keys[node.span()],
            _ => &self.body[node.span()],
        }
    }
}

/// Walks the brackets, and leaves strings, numbers and white space to sonic-rs.
struct Scanner<'a> {
    json: &'a [u8],
    parser: Parser<Read<'a>>,
    nodes: Vec<Node>,
    unescaped_keys: Vec<u8>,
}

impl<'a> Scanner<'a> {
    fn value(&mut self, level: usize) -> Result<(), Error> {
        if self.nodes.len() >= VALUES_MAX {
            let message = format!("The request body has more than {VALUES_MAX} keys and values.");
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        let kind = match self.parser.skip_space_peek() {
            Some(b'{') => return self.container(Kind::Object, b'}', level),
            Some(b'[') => return self.container(Kind::Array, b']', level),
            Some(b'"') => Kind::String,
            Some(b'n') => Kind::Null,
            Some(b't' | b'f') => Kind::Boolean,
            _ => Kind::Number,
        };
        let start = self.parser.offset();
        self.scalar()?;
        self.push(kind, start, self.parser.offset());
        Ok(())
    }

    fn container(&mut self, kind: Kind, closer: u8, level: usize) -> Result<(), Error> {
        if level > LEVELS_MAX {
            return Err(invalid_json(&format!("has more than {LEVELS_MAX} levels")));
        }
        let index = self.nodes.len();
        self.push(kind, self.parser.offset(), 0);
        self.parser.skip_space();
        if self.parser.skip_space_peek() == Some(closer) {
            self.parser.skip_space();
        } else {
            loop {
                if kind == Kind::Object {
                    self.key()?;
                }
                self.value(level + 1)?;
                match self.parser.skip_space() {
                    Some(b',') => {}
                    Some(byte) if byte == closer => break,
                    _ => return Err(self.malformed()),
                }
            }
        }
        self.nodes[index].end = self.parser.offset() as u32;
        self.nodes[index].next = self.nodes.len() as u32;
        Ok(())
    }

    fn key(&mut self) -> Result<(), Error> {
        if self.parser.skip_space_peek() != Some(b'"') {
            return Err(self.malformed());
        }
        let start = self.parser.offset();
        let (quoted, status) = self.scalar()?;
        if status == ParseStatus::HasEscaped {
            let key = Escaped::trusted(&quoted[1..quoted.len() - 1]).decode();
            let start = self.unescaped_keys.len();
            self.unescaped_keys.extend_from_slice(key.as_bytes());
            self.push(Kind::EscapedKey, start, start + key.len());
        } else {
            self.push(Kind::Key, start + 1, start + quoted.len() - 1);
        }
        match self.parser.skip_space() {
            Some(b':') => Ok(()),
            _ => Err(self.malformed()),
        }
    }

    /// The parser's own error quotes the input, so only the position is kept.
    fn scalar(&mut self) -> Result<(&'a [u8], ParseStatus), Error> {
        self.parser.skip_one(true).map_err(|_| self.malformed())
    }

    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        self.nodes.push(Node {
            kind,
            read: Cell::new(false),
            start: start as u32,
            end: end as u32,
            next: self.nodes.len() as u32 + 1,
        });
    }

    fn malformed(&self) -> Error {
        let before = &self.json[..self.parser.offset().min(self.json.len())];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        let column = (before.len() - line_start).max(1);
        invalid_json(&format!(
            "is not valid JSON near line {line}, column {column}"
        ))
    }
}

fn invalid_json(problem: &str) -> Error {
    let message = format!("The request body {problem}.");
    Error::new(ErrorCode::InvalidJson, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::testing::seeded;

    fn code(body: impl Into<Bytes>) -> Option<ErrorCode> {
        Document::parse(body.into()).err().map(|error| error.code)
    }

    #[test]
    fn malformed_bodies_are_invalid_json() {
        let bodies: [&[u8]; 14] = [
            b"",
            b"{",
            b"{} x",
            b"{}{}",
            br#"{"a":1,}"#,
            br#"{"a" 1}"#,
            br#"{a:1}"#,
            br#"{"a":[1}}"#,
            br#"{"a":01}"#,
            br#"{"a":NaN}"#,
            br#"{"a":"\uZZZZ"}"#,
            br#"{"a":"\u","b":"c"}"#,
            b"{\"a\":\"\n\"}",
            b"{\"a\":\"\xc3\"}",
        ];
        for body in bodies {
            assert_eq!(code(body), Some(ErrorCode::InvalidJson), "{body:?}");
        }
    }

    #[test]
    fn a_syntax_error_says_where_it_is() {
        let error = Document::parse("{\r\n  \"a\": [1, NaN]\r\n}".into()).err();
        assert!(error.unwrap().message.ends_with("line 2, column 12."));
    }

    #[test]
    fn a_byte_order_mark_and_any_white_space_are_accepted() {
        assert_eq!(code("\u{feff} {\r\n\t\"a\" : [ ] }\r\n"), None);
    }

    #[test]
    fn depth_and_size_are_bounded() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert_eq!(code(nested(LEVELS_MAX)), None);
        assert_eq!(code(nested(LEVELS_MAX + 1)), Some(ErrorCode::InvalidJson));

        let values = |count: usize| format!("[{}0]", "0,".repeat(count - 2));
        assert_eq!(code(values(VALUES_MAX)), None);
        let too_many = values(VALUES_MAX + 1);
        assert_eq!(code(too_many), Some(ErrorCode::RequestTooLarge));
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn agrees_with_another_parser_on_damaged_json(
            at in any::<prop::sample::Index>(),
            removed in 0..3usize,
            inserted in r#"[\[\]{}:,"\\ 0-9.etn-]{0,2}"#,
        ) {
            let mut body = format!(
                r#"{{"a\n": [1, -2.5e3, true, null, {{}}],{:80}"b": {{"c": "\u00e9\"", "d": [[]]}}}}"#,
                "",
            );
            let at = at.index(body.len());
            body.replace_range(at..body.len().min(at + removed), &inserted);
            let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok();
            prop_assert_eq!(code(body).is_none(), is_valid);
        }
    }
}
