//! Names the fields that no decoder has read.

use std::collections::HashSet;

use super::document::Document;
use crate::canonical::InertFields;
use crate::json::tape::Kind;

/// More than the header can hold. It bounds the work on a body made of unknown fields.
const NAMES_MAX: usize = 512;

pub fn name_unread(document: &Document, inert: &mut InertFields) {
    let mut walk = Walk {
        document,
        inert,
        prefix: String::new(),
        named: HashSet::new(),
    };
    walk.container(0);
}

/// Goes only where a decoder went, so an unknown object is named once, as a whole.
struct Walk<'a> {
    document: &'a Document,
    inert: &'a mut InertFields,
    /// The path to the current object, without indices.
    prefix: String,
    /// The header is slow to search, and a field may come again in every message.
    named: HashSet<String>,
}

impl Walk<'_> {
    fn container(&mut self, parent: usize) {
        let document = self.document;
        let was_read = |index: usize| document.tape.nodes[index].read.get();
        if document.tape.nodes[parent].kind == Kind::Array {
            let opened = document
                .tape
                .children(parent)
                .filter(|&child| was_read(child));
            return opened.for_each(|element| self.container(element));
        }
        for key in document.tape.keys(parent) {
            let value = key + 1;
            // SDKs replay every field of a message that they know, as null.
            let is_filler = parent != 0 && document.tape.nodes[value].kind == Kind::Null;
            if was_read(key) && was_read(value) {
                let outer_len = self.prefix.len();
                self.prefix += &String::from_utf8_lossy(document.key(key));
                self.prefix += ".";
                self.container(value);
                self.prefix.truncate(outer_len);
            } else if !was_read(key) && !is_filler && self.named.len() < NAMES_MAX {
                self.name(&String::from_utf8_lossy(document.key(key)));
            }
        }
    }

    /// `cache_control` is one feature, wherever it is put.
    fn name(&mut self, key: &str) {
        let prefix = if key == "cache_control" {
            ""
        } else {
            &self.prefix
        };
        let name = [prefix, key].concat();
        if !self.named.contains(&name) {
            self.inert.add(&name);
            self.named.insert(name);
        }
    }
}
