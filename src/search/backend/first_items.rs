//! Reads the start of a JSON array, and skips the rest without keeping it.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, SeqAccess, Visitor};

pub struct FirstItems<T, const MAX: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for FirstItems<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for FirstItems<T, MAX> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while self.0.len() < MAX {
            match items.next_element()? {
                Some(item) => self.0.push(item),
                None => return Ok(self),
            }
        }
        IgnoredAny.visit_seq(items)?;
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_past_the_limit_are_skipped_whatever_they_are() {
        let read = |json| serde_json::from_str::<FirstItems<u8, 2>>(json).unwrap().0;
        assert_eq!(read("[1]"), [1]);
        assert_eq!(read("[1,2]"), [1, 2]);
        assert_eq!(read("[1,2,3,{}]"), [1, 2]);
    }
}
