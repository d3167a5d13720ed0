//! The few forms that a route's plain chunks take, so that most chunks are read without parsing.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::canonical::FinishReason;
use crate::json::{Escaped, JsonPattern};

/// An engine has about nine: a role, a trace, an answer, arguments, a few endings and the usage.
const PATTERNS_MAX: usize = 16;

/// A choice's entry that holds no more than one text and a finish reason.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct PlainEntry {
    pub text: PlainText,
    /// It has a `delta`, as opposed to only ending the choice.
    pub is_piece: bool,
    pub finish: Option<FinishReason>,
}

/// What the text of a plain entry is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlainText {
    Answer,
    Trace,
    /// More of a call's arguments, with so many bytes of the list of calls around them.
    Arguments {
        frame_bytes: u16,
    },
}

#[derive(Clone, PartialEq)]
pub(super) struct ChunkPattern {
    pub json: JsonPattern,
    pub entry: Option<PlainEntry>,
}

/// A route's patterns, the oldest first. All clones share them. They hold no text of any reply.
#[derive(Clone, Default)]
pub struct ChunkPatterns(Arc<ArcSwap<Vec<ChunkPattern>>>);

/// One reply's view of its route's patterns.
pub(super) struct PatternMatcher {
    shared: ChunkPatterns,
    known: Arc<Vec<ChunkPattern>>,
    /// The one that matched last. The one after it usually comes next in a reply.
    last: usize,
}

impl PatternMatcher {
    pub fn new(shared: &ChunkPatterns) -> Self {
        Self {
            shared: shared.clone(),
            known: shared.0.load_full(),
            last: 0,
        }
    }

    /// The entry and the text of a chunk that matches a pattern. Its counts go to `counts`.
    #[inline]
    pub fn read<'a, const N: usize>(
        &mut self,
        chunk: &'a [u8],
        counts: &mut [Option<u32>; N],
    ) -> Option<(Option<PlainEntry>, Escaped<'a>)> {
        for _ in 0..self.known.len() {
            let pattern = &self.known[self.last];
            *counts = [None; N];
            if let Some(text) = pattern.json.read(chunk, counts) {
                return Some((pattern.entry, text));
            }
            self.last += 1;
            if self.last == self.known.len() {
                self.last = 0;
            }
        }
        None
    }

    pub fn learn(&mut self, pattern: ChunkPattern) {
        // Another reply may have met it meanwhile.
        self.known = self.shared.0.load_full();
        self.last = match self.known.iter().position(|it| *it == pattern) {
            Some(index) => index,
            None => {
                let kept = &self.known[self.known.len().saturating_sub(PATTERNS_MAX - 1)..];
                self.known = Arc::new(kept.iter().cloned().chain([pattern]).collect());
                // If two replies learn at once, one pattern is lost, and is learned again later.
                self.shared.0.store(self.known.clone());
                self.known.len() - 1
            }
        };
    }
}

/// Patterns are no setting, so they do not make two routes differ.
impl PartialEq for ChunkPatterns {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for ChunkPatterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} patterns", self.0.load().len())
    }
}
