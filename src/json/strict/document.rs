//! A request body, and where each of its values is.

use std::cell::Cell;

use bytes::Bytes;

use super::error::JsonError;
use crate::json::budget::MemoryBudget;
use crate::json::escape::{has_lone_surrogate, mended_copy};
use crate::json::tape::{LEVELS_MAX, NodeKind, ScanError, Tape};

/// This keeps the tape of a body made of tiny values smaller than the largest body.
const VALUES_MAX: usize = 1 << 20;
/// A longer key is cut where it is named, since a key may be as long as the body.
const SHOWN_KEY_BYTES_MAX: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A scanned body. It remembers which fields a decoder has read, so that every other field is named as inert
/// without any list of them.
pub struct Document<'a> {
    pub(super) budget: &'a MemoryBudget<'a>,
    pub(super) body: Bytes,
    /// A key is marked when its field is read, and an object or array when it is looked into.
    pub(super) tape: Tape,
    /// The value of a field that was read and is given twice.
    pub(super) repeated: Cell<Option<usize>>,
}

impl<'a> Document<'a> {
    pub fn parse(mut body: Bytes, budget: &'a MemoryBudget<'a>) -> Result<Self, JsonError> {
        let malformed = |problem: &str| JsonError::Malformed(problem.to_owned());
        budget.keep(size_of::<Self>())?;
        if body.starts_with(BYTE_ORDER_MARK) {
            body = body.slice(BYTE_ORDER_MARK.len()..);
        }
        if body.trim_ascii().is_empty() {
            return Err(malformed("is empty; send a JSON object"));
        }
        let scan = |body: &Bytes| {
            let text = simdutf8::basic::from_utf8(body).map_err(|_| malformed("is not UTF-8"))?;
            Tape::scan(text, VALUES_MAX, budget).map_err(|error| explain(error, body))
        };
        let mut tape = scan(&body)?;
        if tape.has_unicode_escape
            && has_lone_surrogate(&body).ok_or_else(|| malformed(r"has a malformed \u escape"))?
        {
            budget.keep(body.len())?;
            body = mended_copy(&body);
            // The tape has its own copy of a key with escapes.
            tape = scan(&body)?;
        }
        Ok(Self {
            tape,
            budget,
            body,
            repeated: Cell::new(None),
        })
    }

    /// Where a node is, as in `messages[2].content`.
    pub(super) fn path(&self, target: usize) -> String {
        let (mut path, mut parent) = (String::new(), 0);
        while let Some((position, child)) = (self.tape.children(parent).enumerate())
            .take_while(|&(_, child)| child <= target)
            .last()
        {
            if self.tape.nodes[parent].kind == NodeKind::Array {
                path += &format!("[{position}]");
            } else {
                path += if path.is_empty() { "" } else { "." };
                path += &String::from_utf8_lossy(self.shown_key(child - 1));
            }
            parent = child;
        }
        path
    }

    pub(super) fn shown_key(&self, index: usize) -> &[u8] {
        let key = self.key(index);
        &key[..key.len().min(SHOWN_KEY_BYTES_MAX)]
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        self.tape.key(&self.body, index)
    }
}

fn explain(error: ScanError, body: &[u8]) -> JsonError {
    match error {
        ScanError::Syntax(offset) => {
            let before = &body[..offset.min(body.len())];
            let line = memchr::memchr_iter(b'\n', before).count() + 1;
            let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
            let column = (before.len() - line_start).max(1);
            JsonError::Malformed(format!(
                "is not valid JSON near line {line}, column {column}"
            ))
        }
        ScanError::TooDeep => JsonError::Malformed(format!("has more than {LEVELS_MAX} levels")),
        ScanError::TooLarge => JsonError::TooManyValues {
            values_max: VALUES_MAX,
        },
        ScanError::OverBudget => JsonError::OverBudget,
    }
}
