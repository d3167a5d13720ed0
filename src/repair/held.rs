//! Text that waits until it is known what it is, with the logprobs of its chunks.

use std::collections::VecDeque;

/// A buffer that has grown past this is freed once it is empty.
const IDLE_BYTES_MAX: usize = 1024;

#[derive(Clone, Default)]
pub struct HeldText {
    text: String,
    /// How much of `text` has been taken.
    taken: usize,
    /// Each chunk's entries, and where in `text` the chunk starts.
    logprobs: VecDeque<(usize, Vec<u8>)>,
    logprob_bytes: usize,
}

impl HeldText {
    pub fn text(&self) -> &str {
        &self.text[self.taken..]
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.logprobs.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.logprob_bytes
    }

    pub fn push(&mut self, text: &str, logprobs: &[u8]) {
        if self.taken > 0 {
            self.text.drain(..self.taken);
            for (start, _) in &mut self.logprobs {
                *start = start.saturating_sub(self.taken);
            }
            self.taken = 0;
        }
        if !logprobs.is_empty() {
            self.logprobs.push_back((self.text.len(), logprobs.into()));
            self.logprob_bytes += logprobs.len();
        }
        self.text.push_str(text);
    }

    /// Removes `len` bytes. Returns the entries of the chunks that start in them.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        self.taken += len;
        let (taken, is_all) = (self.taken, self.taken == self.text.len());
        let mut joined = Vec::new();
        while let Some((_, entries)) = (self.logprobs).pop_front_if(|it| is_all || it.0 < taken) {
            self.logprob_bytes -= entries.len();
            if !joined.is_empty() {
                joined.push(b',');
            }
            joined.extend(entries);
        }
        if is_all {
            self.text.clear();
            self.text.shrink_to(IDLE_BYTES_MAX);
            self.logprobs = VecDeque::new();
            self.taken = 0;
        }
        joined
    }
}
