//! Appends JSON objects and arrays to a splice, with the commas that they need.

use serde::Serialize;

use super::pieces::serialize;
use crate::json::splice::Splice;
use crate::json::text::{RawJson, Text};

pub struct ObjectWriter<'a>(ArrayWriter<'a>);

impl ObjectWriter<'_> {
    pub fn write(out: &mut Splice, fill: impl FnOnce(&mut ObjectWriter<'_>)) {
        out.tail().push(b'{');
        fill(&mut ObjectWriter(ArrayWriter { out, empty: true }));
        out.tail().push(b'}');
    }

    /// Starts a member, whose value the caller appends. `name` must need no escaping.
    #[inline]
    pub fn key(&mut self, name: &str) -> &mut Splice {
        let out = self.0.item();
        let tail = out.tail();
        tail.push(b'"');
        tail.extend_from_slice(name.as_bytes());
        tail.extend_from_slice(b"\":");
        out
    }

    pub fn raw(&mut self, name: &str, json: &[u8]) {
        self.key(name).tail().extend_from_slice(json);
    }

    pub fn json(&mut self, name: &str, json: &RawJson) {
        self.key(name).push(&json.0);
    }

    pub fn text(&mut self, name: &str, text: &Text) {
        push_quoted(self.key(name), text);
    }

    pub fn value(&mut self, name: &str, value: impl Serialize) {
        serialize(self.key(name).tail(), &value);
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.value(name, value);
        }
    }

    pub fn object(&mut self, name: &str, fill: impl FnOnce(&mut ObjectWriter<'_>)) {
        ObjectWriter::write(self.key(name), fill);
    }

    pub fn array(&mut self, name: &str, fill: impl FnOnce(&mut ArrayWriter<'_>)) {
        let out = self.key(name);
        out.tail().push(b'[');
        fill(&mut ArrayWriter { out, empty: true });
        out.tail().push(b']');
    }
}

pub struct ArrayWriter<'a> {
    out: &'a mut Splice,
    empty: bool,
}

impl ArrayWriter<'_> {
    /// Starts an item, which the caller appends.
    pub fn item(&mut self) -> &mut Splice {
        if !std::mem::take(&mut self.empty) {
            self.out.tail().push(b',');
        }
        self.out
    }

    pub fn text(&mut self, text: &Text) {
        push_quoted(self.item(), text);
    }
}

#[inline]
fn push_quoted(out: &mut Splice, text: &Text) {
    out.tail().push(b'"');
    out.push(text.span());
    out.tail().push(b'"');
}
