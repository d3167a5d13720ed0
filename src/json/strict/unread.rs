//! Finds the fields that no decoder has read.

use std::collections::HashSet;

use super::document::Document;
use crate::json::budget::OverBudget;
use crate::json::tape::NodeKind;

/// This is more than a reply can name. It bounds the work on a body made of unknown fields.
const PATHS_MAX: usize = 512;
/// What is remembered of one path, here and by the caller.
const PATH_BYTES_MAX: usize = 512;

/// Gives each unread field once, as its path without indices and its key, which ends that path.
pub fn for_each_unread(
    document: &Document,
    visit: impl FnMut(&[u8], &[u8]),
) -> Result<(), OverBudget> {
    let mut walk = Walk {
        document,
        visit,
        path: Vec::new(),
        seen: HashSet::new(),
    };
    walk.container(0)
}

/// The walk goes only where a decoder went, so an unknown object is given once, as a whole.
struct Walk<'a, V> {
    document: &'a Document<'a>,
    visit: V,
    path: Vec<u8>,
    /// A field may come again in every message.
    seen: HashSet<Vec<u8>>,
}

impl<V: FnMut(&[u8], &[u8])> Walk<'_, V> {
    /// The scan's limit on levels bounds this recursion.
    fn container(&mut self, parent: usize) -> Result<(), OverBudget> {
        let document = self.document;
        let was_read = |index: usize| document.tape.nodes[index].read.get();
        if document.tape.nodes[parent].kind == NodeKind::Array {
            let mut opened = document.tape.children(parent).filter(|&it| was_read(it));
            return opened.try_for_each(|element| self.container(element));
        }
        let outer_len = self.path.len();
        for key in document.tape.keys(parent) {
            let value = key + 1;
            // SDKs replay every field of a message that they know, as null.
            let is_filler = parent != 0 && document.tape.nodes[value].kind == NodeKind::Null;
            if was_read(key) && was_read(value) {
                self.path.extend_from_slice(document.shown_key(key));
                self.path.push(b'.');
                self.container(value)?;
            } else if !was_read(key) && !is_filler && self.seen.len() < PATHS_MAX {
                self.path.extend_from_slice(document.shown_key(key));
                if !self.seen.contains(&self.path) {
                    document.budget.keep(PATH_BYTES_MAX)?;
                    self.seen.insert(self.path.clone());
                    (self.visit)(&self.path, document.key(key));
                }
            }
            self.path.truncate(outer_len);
        }
        Ok(())
    }
}
