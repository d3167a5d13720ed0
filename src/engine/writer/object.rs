//! Appends JSON objects and arrays to a buffer, minding the commas.

use serde::Serialize;

use crate::canonical::Text;

pub(super) struct Object<'a>(List<'a>);

impl Object<'_> {
    pub fn write(out: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
        out.push(b'{');
        fill(&mut Object(List { out, empty: true }));
        out.push(b'}');
    }

    /// Starts a member, whose value the caller appends. `name` must need no escaping.
    pub fn key(&mut self, name: &str) -> &mut Vec<u8> {
        let out = self.0.item();
        out.push(b'"');
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"\":");
        out
    }

    pub fn raw(&mut self, name: &str, json: &[u8]) {
        self.key(name).extend_from_slice(json);
    }

    pub fn text(&mut self, name: &str, text: &Text) {
        text.escaped().write_quoted(self.key(name));
    }

    pub fn value(&mut self, name: &str, value: impl Serialize) {
        serde_json::to_writer(self.key(name), &value).expect("plain values always serialize");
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
        out.push(b'[');
        fill(&mut List { out, empty: true });
        out.push(b']');
    }
}

pub(super) struct List<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl List<'_> {
    /// Starts an item, which the caller appends.
    pub fn item(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out
    }
}
