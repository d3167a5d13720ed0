//! Typed reading of a document's values, with errors that name the field and never quote it.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::document::Document;
use super::error::JsonError;
use crate::json::budget::MemoryBudget;
use crate::json::tape::{NodeKind, TapeNode};
use crate::json::text::{Escaped, RawJson, Text};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    index: usize,
}

impl<'a> Value<'a> {
    fn at(document: &'a Document<'a>, index: usize) -> Self {
        Self { document, index }
    }

    pub fn is_string(self) -> bool {
        self.node().kind == NodeKind::String
    }

    pub fn is_array(self) -> bool {
        self.node().kind == NodeKind::Array
    }

    pub fn is_object(self) -> bool {
        self.node().kind == NodeKind::Object
    }

    pub fn object(self) -> Result<Object<'a>, JsonError> {
        self.expect(NodeKind::Object, "must be an object")?;
        self.node().read.set(true);
        let keys = self.document.tape.keys(self.index);
        let key_filter = keys.fold(0, |all, key| all | key_bit(self.document.key(key)));
        Ok(Object {
            value: self,
            key_filter,
        })
    }

    pub fn array(self) -> Result<impl Iterator<Item = Value<'a>>, JsonError> {
        self.expect(NodeKind::Array, "must be an array")?;
        self.node().read.set(true);
        let elements = self.document.tape.children(self.index);
        Ok(elements.map(move |index| Self::at(self.document, index)))
    }

    pub fn text(self) -> Result<Text, JsonError> {
        let inside = self.escaped()?.as_bytes();
        Ok(Text::trusted(self.document.body.slice_ref(inside)))
    }

    pub fn string(self) -> Result<Cow<'a, str>, JsonError> {
        let text = self.escaped()?;
        if text.has_escapes() {
            self.budget().before_unescaping(text.len())?;
            self.budget().keep(text.len())?;
        }
        Ok(text.decode())
    }

    pub fn escaped(self) -> Result<Escaped<'a>, JsonError> {
        self.expect(NodeKind::String, "must be a string")?;
        let quoted = self.bytes();
        Ok(Escaped::trusted(&quoted[1..quoted.len() - 1]))
    }

    /// The meaning of a string that must be one of a few words, in any letter case.
    pub fn keyword<T: Copy>(self, meanings: &[(&str, T)]) -> Result<T, JsonError> {
        let typed = self.string().unwrap_or_default();
        let (typed, mut known) = (typed.trim(), meanings.iter());
        let found = known.find(|(word, _)| word.eq_ignore_ascii_case(typed));
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let words: Vec<_> = meanings.iter().map(|&(word, _)| word).collect();
            self.error(&format!("must be one of: {}", words.join(", ")))
        })
    }

    pub fn boolean(self) -> Result<bool, JsonError> {
        self.expect(NodeKind::Boolean, "must be true or false")?;
        Ok(self.bytes() == b"true")
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, JsonError> {
        let number = self.parse().filter(|number| range.contains(number));
        let (min, max) = (range.start(), range.end());
        number.ok_or_else(|| self.error(&format!("must be a number from {min} to {max}")))
    }

    /// Also accepts `100.0`, which is how some languages write every number.
    pub fn integer(self, range: RangeInclusive<i64>) -> Result<i64, JsonError> {
        const EXACT_MAX: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() <= EXACT_MAX;
        let integer = self.parse::<i64>();
        let integer = integer.or_else(|| Some(self.parse().filter(is_whole)? as i64));
        integer.filter(|n| range.contains(n)).ok_or_else(|| {
            self.error(&match range.into_inner() {
                (i64::MIN, _) => "must be a signed 64-bit integer".to_owned(),
                (min, i64::MAX) => format!("must be an integer of at least {min}"),
                (min, max) => format!("must be an integer from {min} to {max}"),
            })
        })
    }

    /// A limit of at least 1. One too large to ever be reached is lowered.
    pub fn limit(self) -> Result<u32, JsonError> {
        Ok(u32::try_from(self.integer(1..=i64::MAX)?).unwrap_or(u32::MAX))
    }

    /// An object that is passed on as it was written, such as a schema.
    pub fn raw_object(self) -> Result<RawJson, JsonError> {
        self.expect(NodeKind::Object, "must be an object")?;
        Ok(self.raw())
    }

    pub fn raw(self) -> RawJson {
        RawJson(self.document.body.slice(self.node().span()))
    }

    /// The value's JSON as the text of a string.
    pub fn json_text(self) -> Result<Text, JsonError> {
        self.budget().before_rewriting(self.bytes().len())?;
        Ok(Text::encode(&String::from_utf8_lossy(self.bytes())))
    }

    pub fn bytes(self) -> &'a [u8] {
        &self.document.body[self.node().span()]
    }

    /// The budget against which anything that is built from the document must be counted.
    pub fn budget(self) -> &'a MemoryBudget<'a> {
        self.document.budget
    }

    /// Where the value is, as in `messages[2].content`.
    pub fn path(self) -> String {
        self.document.path(self.index)
    }

    fn error(self, problem: &str) -> JsonError {
        JsonError::Field {
            path: self.path(),
            problem: problem.to_owned(),
        }
    }

    fn expect(self, kind: NodeKind, problem: &str) -> Result<(), JsonError> {
        if self.node().kind == kind {
            Ok(())
        } else {
            Err(self.error(problem))
        }
    }

    fn parse<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    fn node(self) -> &'a TapeNode {
        &self.document.tape.nodes[self.index]
    }
}

/// An object in which a field that is null counts as absent. One that is never read is named as inert.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    value: Value<'a>,
    /// Each key sets one bit, so that a field which is absent, as most are, needs no search.
    key_filter: u64,
}

fn key_bit(key: &[u8]) -> u64 {
    1 << ((7 * key.len() + usize::from(*key.first().unwrap_or(&0))) % 64)
}

impl<'a> Object<'a> {
    pub fn root(document: &'a Document<'a>) -> Result<Self, JsonError> {
        let root = Value::at(document, 0).object();
        root.map_err(|_| JsonError::NotAnObject)
    }

    /// Fails if a field that was read, anywhere in the document, is given twice, as either value
    /// could be meant.
    pub fn check_repeats(self) -> Result<(), JsonError> {
        let document = self.value.document;
        match document.repeated.get() {
            Some(index) => Err(Value::at(document, index).error("is given twice; send it once")),
            None => Ok(()),
        }
    }

    pub fn budget(self) -> &'a MemoryBudget<'a> {
        self.value.budget()
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let may_be_there = self.key_filter & key_bit(name.as_bytes()) != 0;
        may_be_there.then(|| self.find(name))?
    }

    fn find(self, name: &str) -> Option<Value<'a>> {
        let document = self.value.document;
        let mut found = None;
        for key in self.keys_named(name) {
            document.tape.nodes[key].read.set(true);
            if found.replace(key).is_some() {
                document.repeated.set(Some(key + 1));
            }
        }
        self.value_of(found?)
    }

    /// Reads a field with one of `Value`'s methods, or any function like them.
    pub fn optional<T, E>(
        self,
        name: &str,
        read: impl FnOnce(Value<'a>) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        self.get(name).map(read).transpose()
    }

    pub fn required(self, name: &str) -> Result<Value<'a>, JsonError> {
        self.get(name).ok_or_else(|| {
            let parent = self.value.document.path(self.value.index);
            let dot = if parent.is_empty() { "" } else { "." };
            let path = format!("{parent}{dot}{name}");
            JsonError::Field {
                path,
                problem: "is required".to_owned(),
            }
        })
    }

    /// The elements of an array that may be left out.
    pub fn elements(self, name: &str) -> Result<impl Iterator<Item = Value<'a>>, JsonError> {
        Ok(self.optional(name, Value::array)?.into_iter().flatten())
    }

    /// Looks at a field without reading it.
    pub fn peek(self, name: &str) -> Option<Value<'a>> {
        self.value_of(self.keys_named(name).next()?)
    }

    /// Reads fields that are bookkeeping, and so not worth naming as inert.
    pub fn skip(self, names: &[&str]) {
        for key in names.iter().flat_map(|name| self.keys_named(name)) {
            self.value.document.tape.nodes[key].read.set(true);
        }
    }

    /// Reads every field, where the keys are data.
    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let document = self.value.document;
        document.tape.keys(self.value.index).map(move |key| {
            document.tape.nodes[key].read.set(true);
            (document.key(key), Value::at(document, key + 1))
        })
    }

    /// Looks at the fields that have not been read, without reading them.
    pub fn unread(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let document = self.value.document;
        let keys = document.tape.keys(self.value.index);
        keys.filter(|&key| !document.tape.nodes[key].read.get())
            .filter_map(move |key| Some((document.key(key), self.value_of(key)?)))
    }

    /// Leaves the object's unread fields unnamed, because it is named or skipped as a whole.
    pub fn close(self) {
        self.value.node().read.set(false);
    }

    pub fn value(self) -> Value<'a> {
        self.value
    }

    fn keys_named(self, name: &str) -> impl Iterator<Item = usize> {
        let document = self.value.document;
        let keys = document.tape.keys(self.value.index);
        keys.filter(move |&key| document.key(key) == name.as_bytes())
    }

    fn value_of(self, key: usize) -> Option<Value<'a>> {
        Some(Value::at(self.value.document, key + 1))
            .filter(|value| value.node().kind != NodeKind::Null)
    }
}
