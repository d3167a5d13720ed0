//! Measures a JSON text before it is parsed, since its tree can be a hundred times as large.

#[derive(Debug, PartialEq, Eq)]
pub struct JsonSize {
    /// The number of keys and values. An empty array or object counts twice.
    pub values: usize,
    pub levels: usize,
}

impl JsonSize {
    /// For a text that is not JSON, this covers the part that a parser reads before it fails.
    pub fn of(text: &str) -> Self {
        let (mut values, mut levels, mut open) = (1, 0, 0usize);
        let mut in_string = false;
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            match (byte, in_string) {
                (b'"', _) => in_string = !in_string,
                (b'\\', true) => _ = bytes.next(),
                (b',' | b':', false) => values += 1,
                (b'[' | b'{', false) => {
                    (values, open) = (values + 1, open + 1);
                    levels = levels.max(open);
                }
                (b']' | b'}', false) => open = open.saturating_sub(1),
                _ => {}
            }
        }
        Self { values, levels }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_inside_strings_is_not_counted() {
        let size = JsonSize::of(r#"{"a\",[": [1, "\\"], "b": [2]}"#);
        assert_eq!((size.values, size.levels), (8, 2));
    }
}
