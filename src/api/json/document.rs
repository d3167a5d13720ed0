//! A request body, and where each of its values is.

use std::cell::Cell;

use bytes::Bytes;

use super::{Object, Value};
use crate::canonical::{Error, ErrorCode};
use crate::json::mend_escapes;
use crate::json::tape::{Flaw, Kind, LEVELS_MAX, Tape};

/// Keeps the tape of a body made of tiny values smaller than the largest body.
const VALUES_MAX: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// It remembers which fields a decoder has read, so that every other field is named as inert
/// without any list of them.
pub struct Document {
    pub(super) body: Bytes,
    /// A key is marked when its field is read, and an object or array when it is looked into.
    pub(super) tape: Tape,
    /// The value of a field that was read and is given twice.
    pub(super) repeated: Cell<Option<usize>>,
}

impl Document {
    pub fn parse(mut body: Bytes) -> Result<Self, Error> {
        if body.starts_with(BYTE_ORDER_MARK) {
            body = body.slice(BYTE_ORDER_MARK.len()..);
        }
        if body.trim_ascii().is_empty() {
            return Err(invalid_json("is empty; send a JSON object"));
        }
        let body = mend_escapes(body).ok_or_else(|| invalid_json(r"has a malformed \u escape"))?;
        let text = simdutf8::basic::from_utf8(&body).map_err(|_| invalid_json("is not UTF-8"))?;
        Ok(Self {
            tape: Tape::scan(text, VALUES_MAX).map_err(|flaw| refusal(flaw, &body))?,
            body,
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
        while let Some((position, child)) = (self.tape.children(parent).enumerate())
            .take_while(|&(_, child)| child <= target)
            .last()
        {
            if self.tape.nodes[parent].kind == Kind::Array {
                path += &format!("[{position}]");
            } else {
                path += if path.is_empty() { "" } else { "." };
                path += &String::from_utf8_lossy(self.key(child - 1));
            }
            parent = child;
        }
        path
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        self.tape.key(&self.body, index)
    }
}

fn refusal(flaw: Flaw, body: &[u8]) -> Error {
    match flaw {
        Flaw::Syntax(offset) => {
            let before = &body[..offset.min(body.len())];
            let line = memchr::memchr_iter(b'\n', before).count() + 1;
            let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
            let column = (before.len() - line_start).max(1);
            invalid_json(&format!(
                "is not valid JSON near line {line}, column {column}"
            ))
        }
        Flaw::TooDeep => invalid_json(&format!("has more than {LEVELS_MAX} levels")),
        Flaw::TooLarge => {
            let message = format!(
                "The request body has more than {VALUES_MAX} keys and values, or 4 GiB. Send less."
            );
            Error::new(ErrorCode::RequestTooLarge, message)
        }
    }
}

fn invalid_json(problem: &str) -> Error {
    let message = format!("The request body {problem}.");
    Error::new(ErrorCode::InvalidJson, message)
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
