//! An object or an array that has been opened, and what its shapes allow next.

use std::collections::HashSet;
use std::ops::Bound;

use super::outline::{ObjectShape, Shape, ShapeId, UnionId};

pub struct Container {
    pub is_object: bool,
    /// The shapes that it can still have.
    pub shapes: Vec<ShapeId>,
    /// How many members or items are whole.
    pub length: u32,
    /// The keys so far, and the last of them.
    pub keys: HashSet<String>,
    pub key: String,
}

impl Container {
    pub fn new(is_object: bool, shapes: Vec<ShapeId>) -> Self {
        Self {
            is_object,
            shapes,
            length: 0,
            keys: HashSet::new(),
            key: String::new(),
        }
    }

    /// What the present member or item must be.
    pub fn child(&self, shape: &Shape) -> Option<UnionId> {
        match shape {
            Shape::Object(object) => object.properties.get(&self.key).copied().or(object.others),
            Shape::Array {
                items, length_max, ..
            } => (self.length < *length_max).then_some(*items),
            _ => None,
        }
    }

    pub fn can_grow(&self, shape: &Shape) -> bool {
        match shape {
            Shape::Object(object) => {
                object.others.is_some() || self.keys.len() < object.properties.len()
            }
            _ => self.child(shape).is_some(),
        }
    }

    pub fn can_close(&self, shape: &Shape) -> bool {
        match shape {
            Shape::Object(object) => object.required.iter().all(|it| self.keys.contains(it)),
            Shape::Array { length_min, .. } => self.length >= *length_min,
            _ => false,
        }
    }

    /// A property that is not written yet and begins with `start`.
    pub fn unwritten<'a>(&self, object: &'a ObjectShape, start: &str) -> Option<&'a String> {
        let from = (Bound::Included(start), Bound::Unbounded);
        let names = object
            .properties
            .range::<str, _>(from)
            .map(|(name, _)| name);
        let mut names = names.take_while(|name| name.starts_with(start));
        names.find(|&name| !self.keys.contains(name))
    }

    /// The key that a grammar would write, given its start: the required ones come first.
    pub fn next_key<'a>(&self, object: &'a ObjectShape, start: &str) -> Option<&'a String> {
        let mut missing = object.required.iter().filter(|&it| !self.keys.contains(it));
        let listed = || {
            self.unwritten(object, start)
                .filter(|_| object.others.is_none())
        };
        missing.find(|name| name.starts_with(start)).or_else(listed)
    }
}
