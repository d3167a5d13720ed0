//! Writes protobuf fields straight into a buffer.
//!
//! The generated OTLP types own each name and value, which would take dozens of allocations a span.

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const WITH_LENGTH: u8 = 2;

/// A field's number must be below 16, so that its tag is one byte.
#[derive(Default)]
pub(super) struct ProtoWriter(pub Vec<u8>);

impl ProtoWriter {
    #[inline]
    pub fn integer(&mut self, field: u8, value: u64) {
        self.0.push(field << 3 | VARINT);
        self.varint(value);
    }

    #[inline]
    pub fn fixed(&mut self, field: u8, value: u64) {
        self.0.push(field << 3 | FIXED_64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    pub fn bytes(&mut self, field: u8, value: &[u8]) {
        self.0.push(field << 3 | WITH_LENGTH);
        self.varint(value.len() as u64);
        self.0.extend_from_slice(value);
    }

    /// A nested message, or text that is written in pieces.
    #[inline]
    pub fn nested(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.0.extend_from_slice(&[field << 3 | WITH_LENGTH, 0]);
        let start = self.0.len();
        write(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => self.widen_length(start, length),
        }
    }

    /// Makes room before `start` for a length that needs more than the one byte kept for it.
    fn widen_length(&mut self, start: usize, length: usize) {
        self.0[start - 1] = length as u8 | 0x80;
        self.varint(length as u64 >> 7);
        let added = self.0.len() - start - length;
        self.0[start..].rotate_right(added);
    }

    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_message_of_any_length_equals_the_same_bytes_written_whole() {
        for length in [0, 1, 127, 128, 300, 16_383, 16_384, 2_097_152] {
            let content: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            let (mut nested, mut whole) = (ProtoWriter::default(), ProtoWriter::default());
            nested.nested(2, |out| out.0.extend(&content));
            whole.bytes(2, &content);
            assert!(nested.0 == whole.0, "{length}");
        }
    }
}
