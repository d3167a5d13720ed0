//! Part of a splice, in the form that a vectored write takes.

use std::ops::Range;

use monoio::buf::IoVecBuf;

use crate::json::Splice;

/// Linux's `IOV_MAX`.
const PIECES_MAX: usize = 1024;

pub struct Gather {
    splice: Splice,
    pieces: Vec<libc::iovec>,
}

impl Gather {
    /// The result covers only the start of a range that has more than `PIECES_MAX` pieces.
    pub fn new(splice: Splice, range: Range<usize>) -> Self {
        let pieces = splice.within(range).take(PIECES_MAX);
        let pieces = pieces.map(|piece| libc::iovec {
            iov_base: piece.as_ptr().cast_mut().cast(),
            iov_len: piece.len(),
        });
        Self {
            pieces: pieces.collect(),
            splice,
        }
    }

    pub fn into_inner(self) -> Splice {
        self.splice
    }
}

#[allow(unsafe_code)]
// SAFETY: the pieces and all that they point to are on the heap, so they stay put when this moves.
// It owns them, and nothing changes them while it lives.
unsafe impl IoVecBuf for Gather {
    fn read_iovec_ptr(&self) -> *const libc::iovec {
        self.pieces.as_ptr()
    }

    fn read_iovec_len(&self) -> usize {
        self.pieces.len()
    }
}
