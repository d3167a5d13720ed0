//! Output that points to long texts instead of copying them.

use std::ops::Range;

use bytes::Bytes;

/// A shorter text is cheaper to copy.
const SHARED_BYTES_MIN: usize = 512;

#[derive(Default)]
pub struct Splice {
    own: Vec<u8>,
    /// Each long text, with the offset in `own` at which it is inserted.
    shared: Vec<(usize, Bytes)>,
}

impl Splice {
    /// The largest [`Self::footprint`] of any text.
    pub const FOOTPRINT_MAX: usize = SHARED_BYTES_MIN;

    /// The buffer to which short pieces are appended.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// How many bytes [`Self::push`] copies, given this many.
    pub fn copied(len: usize) -> usize {
        if len < SHARED_BYTES_MIN { len } else { 0 }
    }

    /// The most memory that pushing this many bytes takes, apart from room to grow.
    pub fn footprint(len: usize) -> usize {
        match len {
            ..SHARED_BYTES_MIN => len,
            // Sharing a text for the first time also allocates its reference count.
            _ => 2 * size_of::<(usize, Bytes)>(),
        }
    }

    pub fn push(&mut self, bytes: &Bytes) {
        match bytes.len() {
            ..SHARED_BYTES_MIN => self.own.extend_from_slice(bytes),
            _ => self.shared.push((self.own.len(), bytes.clone())),
        }
    }

    pub fn prepend(&mut self, bytes: Bytes) {
        self.shared.insert(0, (0, bytes));
    }

    pub fn size(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces().collect::<Vec<_>>().concat()
    }

    /// The bytes in this range, as pieces that are never empty.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let mut end = 0;
        let clipped = self.pieces().map_while(move |piece| {
            let start = end;
            end += piece.len();
            let clip = |at: usize| at.clamp(start, end) - start;
            (start < range.end).then(|| &piece[clip(range.start)..clip(range.end)])
        });
        clipped.filter(|piece| !piece.is_empty())
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let pairs = self.shared.iter().flat_map(move |(at, shared)| {
            [&self.own[std::mem::replace(&mut from, *at)..*at], shared]
        });
        let last = self.shared.last().map_or(0, |&(at, _)| at);
        pairs.chain([&self.own[last..]])
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_long_text_is_not_copied() {
        let text = Bytes::from("x".repeat(SHARED_BYTES_MIN));
        let mut splice = Splice::default();
        splice.push(&text);
        let piece = splice.within(0..usize::MAX).next().unwrap();
        assert!(std::ptr::eq(piece, &*text));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn any_range_reads_as_if_all_had_been_copied(
            parts in vec(("[,:]{0,2}", "[a-z]{0,3}|[a-z]{510,520}"), 0..5),
            start in 0..1500usize,
            len in 0..1500usize,
        ) {
            let (mut splice, mut copied) = (Splice::default(), b"head".to_vec());
            for (own, text) in &parts {
                splice.tail().extend(own.as_bytes());
                splice.push(&text.clone().into());
                copied.extend([own.as_bytes(), text.as_bytes()].concat());
            }
            splice.prepend("head".into());
            prop_assert_eq!((splice.size(), &splice.to_vec()), (copied.len(), &copied));
            let pieces: Vec<_> = splice.within(start..start + len).collect();
            let wanted: Vec<_> = copied.into_iter().skip(start).take(len).collect();
            prop_assert_eq!(pieces.concat(), wanted);
        }
    }
}
