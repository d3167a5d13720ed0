//! Typed reading of a document's values, with errors that name the field and never quote it.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::document::Document;
use crate::canonical::{Error, ErrorCode};
use crate::json::tape::{Kind, Node};
use crate::json::{Escaped, RawJson, Text};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    index: usize,
}

impl<'a> Value<'a> {
    pub(super) fn at(document: &'a Document, index: usize) -> Self {
        Self { document, index }
    }

    pub fn is_string(self) -> bool {
        self.node().kind == Kind::String
    }

    pub fn is_array(self) -> bool {
        self.node().kind == Kind::Array
    }

    pub fn is_object(self) -> bool {
        self.node().kind == Kind::Object
    }

    pub fn object(self) -> Result<Object<'a>, Error> {
        self.expect(Kind::Object, "must be an object")?;
        self.node().read.set(true);
        let keys = self.document.tape.keys(self.index);
        let sketch = keys.fold(0, |all, key| all | sketch(self.document.key(key)));
        Ok(Object(self, sketch))
    }

    pub fn array(self) -> Result<impl Iterator<Item = Value<'a>>, Error> {
        self.expect(Kind::Array, "must be an array")?;
        self.node().read.set(true);
        let elements = self.document.tape.children(self.index);
        Ok(elements.map(move |index| Self::at(self.document, index)))
    }

    pub fn text(self) -> Result<Text, Error> {
        let inside = self.escaped()?.as_bytes();
        Ok(Text::trusted(self.document.body.slice_ref(inside)))
    }

    pub fn string(self) -> Result<Cow<'a, str>, Error> {
        Ok(self.escaped()?.decode())
    }

    pub fn escaped(self) -> Result<Escaped<'a>, Error> {
        self.expect(Kind::String, "must be a string")?;
        let quoted = self.bytes();
        Ok(Escaped::trusted(&quoted[1..quoted.len() - 1]))
    }

    /// The meaning of a string that must be one of a few words, in any letter case.
    pub fn keyword<T: Copy>(self, meanings: &[(&str, T)]) -> Result<T, Error> {
        let typed = self.string().unwrap_or_default();
        let mut known = meanings.iter();
        let found = known.find(|(word, _)| word.eq_ignore_ascii_case(typed.trim()));
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let words: Vec<_> = meanings.iter().map(|&(word, _)| word).collect();
            self.invalid(&format!("must be one of: {}", words.join(", ")))
        })
    }

    pub fn boolean(self) -> Result<bool, Error> {
        self.expect(Kind::Boolean, "must be true or false")?;
        Ok(self.bytes() == b"true")
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, Error> {
        let number = self.parse().filter(|number| range.contains(number));
        let (min, max) = (range.start(), range.end());
        number.ok_or_else(|| self.invalid(&format!("must be a number from {min} to {max}")))
    }

    /// Also accepts `100.0`, which is how some languages write every number.
    pub fn integer(self, range: RangeInclusive<i64>) -> Result<i64, Error> {
        const EXACT_MAX: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() <= EXACT_MAX;
        let integer = self.parse::<i64>();
        let integer = integer.or_else(|| Some(self.parse().filter(is_whole)? as i64));
        integer.filter(|n| range.contains(n)).ok_or_else(|| {
            self.invalid(&match range.into_inner() {
                (i64::MIN, _) => "must be a signed 64-bit integer".to_owned(),
                (min, i64::MAX) => format!("must be an integer of at least {min}"),
                (min, max) => format!("must be an integer from {min} to {max}"),
            })
        })
    }

    /// A limit of at least 1. One too large to ever be reached is lowered.
    pub fn limit(self) -> Result<u32, Error> {
        Ok(u32::try_from(self.integer(1..=i64::MAX)?).unwrap_or(u32::MAX))
    }

    /// An object that is passed on as it was written, such as a schema.
    pub fn raw_object(self) -> Result<RawJson, Error> {
        self.expect(Kind::Object, "must be an object")?;
        Ok(RawJson(self.document.body.slice(self.node().span())))
    }

    /// The value's JSON as the text of a string.
    pub fn json_text(self) -> Text {
        Text::encode(&String::from_utf8_lossy(self.bytes()))
    }

    pub fn bytes(self) -> &'a [u8] {
        &self.document.body[self.node().span()]
    }

    /// A 400 whose message is this field's path followed by `problem`.
    pub fn invalid(self, problem: &str) -> Error {
        self.refuse(ErrorCode::InvalidRequest, problem)
    }

    pub fn unsupported(self, problem: &str) -> Error {
        self.refuse(ErrorCode::UnsupportedParameter, problem)
    }

    pub fn refuse(self, code: ErrorCode, problem: &str) -> Error {
        let path = self.document.path(self.index);
        Error::new(code, format!("`{path}` {problem}.")).with_param(path)
    }

    fn expect(self, kind: Kind, problem: &str) -> Result<(), Error> {
        if self.node().kind == kind {
            Ok(())
        } else {
            Err(self.invalid(problem))
        }
    }

    fn parse<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    fn node(self) -> &'a Node {
        &self.document.tape.nodes[self.index]
    }
}

/// A field that is null counts as absent. One that is never read is named as inert.
#[derive(Clone, Copy)]
pub struct Object<'a>(Value<'a>, Sketch);

/// A bit for each key. Most fields that a decoder asks for are absent, and this shows it at once.
type Sketch = u64;

fn sketch(key: &[u8]) -> Sketch {
    1 << ((7 * key.len() + usize::from(*key.first().unwrap_or(&0))) % 64)
}

impl<'a> Object<'a> {
    #[inline]
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let may_be_there = self.1 & sketch(name.as_bytes()) != 0;
        may_be_there.then(|| self.find(name))?
    }

    fn find(self, name: &str) -> Option<Value<'a>> {
        let document = self.0.document;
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
    pub fn optional<T>(
        self,
        name: &str,
        read: impl FnOnce(Value<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(name).map(read).transpose()
    }

    pub fn required(self, name: &str) -> Result<Value<'a>, Error> {
        self.get(name).ok_or_else(|| {
            let parent = self.0.document.path(self.0.index);
            let dot = if parent.is_empty() { "" } else { "." };
            let path = format!("{parent}{dot}{name}");
            Error::invalid(path.clone(), format!("`{path}` is required."))
        })
    }

    /// The elements of an array that may be left out.
    pub fn elements(self, name: &str) -> Result<impl Iterator<Item = Value<'a>>, Error> {
        Ok(self.optional(name, Value::array)?.into_iter().flatten())
    }

    /// Looks at a field without reading it.
    pub fn peek(self, name: &str) -> Option<Value<'a>> {
        self.value_of(self.keys_named(name).next()?)
    }

    /// Reads fields that are bookkeeping, and so not worth naming as inert.
    pub fn skip(self, names: &[&str]) {
        for key in names.iter().flat_map(|name| self.keys_named(name)) {
            self.0.document.tape.nodes[key].read.set(true);
        }
    }

    /// Reads every field, where the keys are data.
    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let document = self.0.document;
        document.tape.keys(self.0.index).map(move |key| {
            document.tape.nodes[key].read.set(true);
            (document.key(key), Value::at(document, key + 1))
        })
    }

    /// Leaves the object's unread fields unnamed, because it is named or skipped as a whole.
    pub fn close(self) {
        self.0.node().read.set(false);
    }

    pub fn value(self) -> Value<'a> {
        self.0
    }

    fn keys_named(self, name: &str) -> impl Iterator<Item = usize> {
        let document = self.0.document;
        let keys = document.tape.keys(self.0.index);
        keys.filter(move |&key| document.key(key) == name.as_bytes())
    }

    fn value_of(self, key: usize) -> Option<Value<'a>> {
        Some(Value::at(self.0.document, key + 1)).filter(|value| value.node().kind != Kind::Null)
    }
}
