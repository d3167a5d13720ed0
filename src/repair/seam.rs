//! Drops what a continuation repeats of the text that it goes on from.

use std::sync::Arc;

/// A first chunk that starts with a prefill this long is an echo rather than a token.
const SURE_ECHO_BYTES_MIN: usize = 16;

/// Each choice has a clone, and all of them share the texts.
#[derive(Clone)]
pub struct EchoFilter {
    sent: Arc<str>,
    /// How much of `sent` has been echoed; `None` once an echo is over or ruled out.
    echoed: Option<usize>,
    echo_expected: bool,
    /// Whitespace that the client has and the engine was not sent.
    trimmed: Arc<str>,
    /// How much of `trimmed` the model has written again.
    rewritten: usize,
}

impl EchoFilter {
    /// `None` if there is nothing that could be repeated.
    pub fn new(sent: &str, trimmed: &str, echo_expected: bool) -> Option<Self> {
        (!sent.is_empty() || !trimmed.is_empty()).then(|| Self {
            sent: sent.into(),
            echoed: Some(0),
            echo_expected,
            trimmed: trimmed.into(),
            rewritten: 0,
        })
    }

    pub fn expect_echo(&mut self) {
        self.echo_expected = true;
    }

    /// Returns the first new text, or `None` while the text only repeats. Once there is new text,
    /// the caller drops this filter.
    pub fn push(&mut self, text: &str) -> Option<String> {
        let text = self.skip_echo(text)?;
        let pairs = text.chars().zip(self.trimmed[self.rewritten..].chars());
        let repeated: usize = pairs
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a.len_utf8())
            .sum();
        self.rewritten += repeated;
        (repeated < text.len()).then(|| text[repeated..].to_owned())
    }

    /// The output ended, so what looked like the start of an echo was new text.
    pub fn flush(&self) -> String {
        self.sent[..self.echoed.unwrap_or(0)].to_owned()
    }

    fn skip_echo(&mut self, text: &str) -> Option<String> {
        let Some(echoed) = self.echoed.take() else {
            return Some(text.to_owned());
        };
        let (seen, awaited) = self.sent.split_at(echoed);
        let believable = self.echo_expected || self.sent.len() >= SURE_ECHO_BYTES_MIN;
        match text.strip_prefix(awaited) {
            Some(new) if believable => Some(new.to_owned()),
            None if self.echo_expected && awaited.starts_with(text) => {
                self.echoed = Some(echoed + text.len());
                None
            }
            _ => Some([seen, text].concat()),
        }
    }
}
