//! Appends JSON objects and arrays to a splice, minding the commas.

use serde::Serialize;

use crate::json::{RawJson, Splice, Text};

pub(super) struct Object<'a>(List<'a>);

impl Object<'_> {
    pub fn write(out: &mut Splice, fill: impl FnOnce(&mut Object<'_>)) {
        out.tail().push(b'{');
        fill(&mut Object(List { out, empty: true }));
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
        let out = self.key(name);
        out.tail().push(b'"');
        out.push(text.span());
        out.tail().push(b'"');
    }

    pub fn value(&mut self, name: &str, value: impl Serialize) {
        serde_json::to_writer(self.key(name).tail(), &value)
            .expect("plain values always serialize");
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.value(name, value);
        }
    }

    pub fn object(&mut self, name: &str, fill: impl FnOnce(&mut Object<'_>)) {
        Object::write(self.key(name), fill);
    }

    pub fn array(&mut self, name: &str, fill: impl FnOnce(&mut List<'_>)) {
        let out = self.key(name);
        out.tail().push(b'[');
        fill(&mut List { out, empty: true });
        out.tail().push(b']');
    }
}

pub(super) struct List<'a> {
    out: &'a mut Splice,
    empty: bool,
}

impl List<'_> {
    /// Starts an item, which the caller appends.
    pub fn item(&mut self) -> &mut Splice {
        if !std::mem::take(&mut self.empty) {
            self.out.tail().push(b',');
        }
        self.out
    }
}
