//! The output of one choice, behind its cap and its stop strings.

use std::borrow::Cow;

use super::live_calls::LiveCalls;
use super::tally::Tally;
use crate::canonical::{Ending, Event, FinishReason};
use crate::exchange::EventSink;
use crate::json::{Escaped, Text};
use crate::repair::{Cap, Piece, Stop, TextCounter};

pub struct ChoiceOutput {
    pub trace: Vec<u8>,
    /// Where the current trace begins. What lies before it could not be continued by any attempt.
    pub trace_start: usize,
    /// Whole upstream chunks, including text that is held back as the start of a stop string.
    pub content: Vec<u8>,
    stop: Option<Box<StopFilter>>,
    /// The entries that have not been sent.
    logprobs: Vec<u8>,
    /// How much of `logprobs` may be sent. Entries spell out their tokens, so they wait with any
    /// text that could start a stop string.
    logprobs_released: usize,
    pub cap: Cap,
    /// The fewest tokens that `trace` and `content` can have.
    pub tokens: u32,
    /// What only the leading attempt has: text that may be a tag, and calls that are not whole yet.
    pub held_text: Tally,
    pub held_calls: Tally,
    pub live_calls: LiveCalls,
    pub ending: Option<Ending>,
    /// The gateway ended the choice, so the engine's count does not describe it.
    pub is_cut: bool,
}

struct StopFilter {
    matcher: Stop,
    /// The content that is known to precede any stop string.
    passed: Vec<u8>,
}

impl ChoiceOutput {
    pub fn new(stop: Option<&Stop>, cap: Option<u32>) -> Self {
        let filter = |stop: &Stop| StopFilter {
            matcher: stop.clone(),
            passed: Vec::new(),
        };
        Self {
            trace: Vec::new(),
            trace_start: 0,
            content: Vec::with_capacity(128),
            stop: stop.map(filter).map(Box::new),
            logprobs: Vec::new(),
            logprobs_released: 0,
            cap: Cap::new(cap),
            tokens: 0,
            held_text: Tally::default(),
            held_calls: Tally::default(),
            live_calls: LiveCalls::default(),
            ending: None,
            is_cut: false,
        }
    }

    /// The content as the client gets it.
    pub fn answer(&self) -> Escaped<'_> {
        Escaped::trusted(self.stop.as_ref().map_or(&self.content, |it| &it.passed))
    }

    pub fn has_calls(&self) -> bool {
        self.ending.as_ref().is_some_and(|it| !it.calls.is_empty())
    }

    pub fn current_trace(&self) -> &[u8] {
        &self.trace[self.trace_start..]
    }

    pub fn held(&self) -> Tally {
        self.held_text + self.held_calls
    }

    /// The stop string at which the answer ends.
    pub fn matched_stop<'a>(&self, stops: &'a [Text]) -> Option<Escaped<'a>> {
        let rest = self.content.get(self.stop.as_ref()?.passed.len()..)?;
        let rest = Escaped::trusted(rest).decode();
        let matching = stops
            .iter()
            .filter(|stop| rest.starts_with(&*stop.decode()));
        matching
            .map(Text::escaped)
            .min_by_key(|stop| stop.decoded_len())
    }

    /// The plain content, without what its last chunk had after a stop string.
    pub fn content_through_stop(&self, stops: &[Text]) -> Cow<'_, str> {
        let content = Escaped::trusted(&self.content).decode();
        let stop = self.matched_stop(stops);
        match stop.map(|stop| self.answer().decoded_len() + stop.decoded_len()) {
            Some(end) if end < content.len() => content[..end].to_owned().into(),
            _ => content,
        }
    }

    /// The part of a piece that fits the cap, unless all of it does.
    pub fn trim_to_cap(
        &mut self,
        counter: &dyn TextCounter,
        piece: Piece<'_>,
        chunks: u32,
    ) -> Option<Text> {
        if self.ending.is_some() {
            return None;
        }
        // The last chunk is not cut at once, since the engine's own count may follow it.
        if chunks > 0 && self.cap.is_far_exceeded() {
            self.cut(FinishReason::Length);
            return None;
        }
        let written = [&self.trace[self.trace_start..], &self.content];
        self.cap.trim(counter, written, piece, chunks)
    }

    pub fn push_content(&mut self, text: Escaped<'_>, logprobs: &[u8]) {
        self.content.extend_from_slice(text.as_bytes());
        if let Some(StopFilter { matcher, passed }) = self.stop.as_deref_mut()
            && matcher.push(text, &mut |text| passed.extend_from_slice(text.as_bytes()))
        {
            self.logprobs.truncate(self.logprobs_released);
            return self.cut(FinishReason::Stop);
        }
        if !self.logprobs.is_empty() && !logprobs.is_empty() {
            self.logprobs.push(b',');
        }
        self.logprobs.extend_from_slice(logprobs);
        if !self.stop.as_ref().is_some_and(|it| it.matcher.is_holding()) {
            self.logprobs_released = self.logprobs.len();
        }
    }

    /// Releases text that was held back as the possible start of a stop string.
    pub fn flush(&mut self) {
        if let Some(StopFilter { matcher, passed }) = self.stop.as_deref_mut() {
            matcher.flush(&mut |text| passed.extend_from_slice(text.as_bytes()));
        }
        self.logprobs_released = self.logprobs.len();
    }

    /// Sends the answer from byte `from` on. False if there was nothing to send.
    pub fn show_content(&mut self, index: u32, from: usize, client: &mut EventSink) -> bool {
        let logprobs = &self.logprobs[..self.logprobs_released];
        let text = Escaped::trusted(&self.answer().as_bytes()[from..]);
        if text.is_empty() && logprobs.is_empty() {
            return false;
        }
        client(Event::Content {
            choice: index,
            text,
            logprobs,
        });
        if std::mem::take(&mut self.logprobs_released) > 0 {
            self.logprobs.clear();
        }
        true
    }

    pub fn unsent_logprob_bytes(&self) -> usize {
        self.logprobs.len()
    }

    /// Ends the choice, unless it has ended.
    pub fn cut(&mut self, reason: FinishReason) {
        if self.ending.is_none() {
            self.is_cut = true;
            self.ending = Some(Ending {
                reason,
                calls: Vec::new(),
            });
        }
    }
}
