//! Judges by a small sample how many tokens a long prompt's text takes.

use crate::canonical::{Message, Request};
use crate::json::Text;

/// The sample has one window in each of so many equal parts of the text.
const WINDOWS: usize = 24;
const WINDOW_BYTES: usize = 64;
/// Text is taken to have this many tokens for every two that the sample suggests.
const TOKENS_PER_TWO_SAMPLED: usize = 3;

/// How many tokens fewer than bytes the messages' text has, with a wide margin for chance.
///
/// The text is sampled with its JSON escapes, which only adds tokens.
pub fn spared_tokens(request: &Request, count: impl Fn(&str) -> u32) -> usize {
    let texts = || request.messages.iter().flat_map(Message::texts);
    let bytes: usize = texts().map(Text::len).sum();
    let part_bytes = bytes / WINDOWS;
    if part_bytes <= WINDOW_BYTES {
        return 0;
    }
    // The places are random, so that no layout of dense text escapes them all.
    let starts = (0..WINDOWS).map(|part| part * part_bytes + fastrand::usize(..part_bytes));
    let (mut starts, mut sample, mut passed) = (starts.peekable(), Vec::new(), 0);
    for text in texts() {
        while let Some(start) = starts.next_if(|&start| start < passed + text.len()) {
            let rest = &text.as_bytes()[start - passed..];
            sample.extend_from_slice(&rest[..rest.len().min(WINDOW_BYTES)]);
        }
        passed += text.len();
    }
    let sampled_tokens = count(&String::from_utf8_lossy(&sample)) as usize;
    bytes.saturating_sub(bytes * sampled_tokens * TOKENS_PER_TWO_SAMPLED / (2 * sample.len()))
}
