//! The output of one round: what was accepted from attempts, and what the client has been shown.

use super::Client;
use super::gauge::OutputEstimate;
use super::race::{ResumeFrom, ResumeOptions};
use crate::canonical::{Ending, Event, FinishReason, Request};
use crate::engine::{Completion, Resume};
use crate::json::{Escaped, Text};
use crate::repair::{Cap, Piece, Recount, Stop};
use crate::tokens::Tokenizer;

/// Output past this size ends with `length`, whatever the cap.
const TRANSCRIPT_BYTES_MAX: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub struct Transcript {
    pub choices: Vec<Choice>,
    cap: Option<u32>,
    streams: bool,
    shown: Shown,
    bytes: usize,
    /// Tokens that are in the text.
    kept_tokens: u32,
    /// Tokens that only the leading attempt has, such as those of a tool call.
    held_tokens: u32,
    held_bytes: usize,
    gauge: OutputEstimate,
    /// What the leading attempt took over.
    inherited: Inherited,
    /// Those of `kept_tokens` that are in a trace, and in one that no attempt could continue.
    trace_tokens: u32,
    abandoned_tokens: u32,
    tokens_at_last_fault: u32,
}

/// The most that the client has seen, and that can therefore not be taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    #[default]
    Nothing,
    Trace,
    Answer,
}

/// The part of a transcript that came from earlier attempts than the leading one.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    pub tokens: u32,
    pub trace_bytes: usize,
    pub content_bytes: usize,
    /// The leader was sent that text, so its engine counts it as prompt.
    pub resent: bool,
    pub resent_trace_tokens: u32,
    pub resent_content_tokens: u32,
}

pub struct Choice {
    pub trace: Vec<u8>,
    /// Where the current trace begins: after any that an attempt could not continue.
    pub trace_start: usize,
    /// Whole upstream chunks, held-back text included.
    pub content: Vec<u8>,
    /// With stop strings: the matcher, and the content that has passed it.
    stop: Option<Box<(Stop, Vec<u8>)>>,
    /// The entries that have not been sent.
    logprobs: Vec<u8>,
    /// How much of them may be sent. They spell out their tokens, so they wait with any text that
    /// could start a stop string.
    logprobs_released: usize,
    cap: Cap,
    recount: Option<Recount>,
    pub ending: Option<Ending>,
    /// The gateway ended it, so the engine's count does not describe it.
    pub cut: bool,
}

impl Transcript {
    /// `cap` is what earlier rounds left of the request's.
    pub fn new(request: &Request, cap: Option<u32>) -> Self {
        Self {
            choices: (0..request.choices)
                .map(|_| Choice::new(request, cap))
                .collect(),
            cap,
            streams: request.stream,
            ..Self::default()
        }
    }

    pub fn push(
        &mut self,
        index: u32,
        piece: Piece<'_>,
        tokens: u32,
        tokenizer: Option<&Tokenizer>,
        client: &mut Client,
    ) {
        let recounted = self.choices.get_mut(index as usize).zip(tokenizer);
        let fitting = recounted.and_then(|(choice, by)| choice.trim_to_cap(by, piece, tokens));
        let piece = match (&fitting, piece) {
            (None, whole) => whole,
            (Some(text), Piece::Trace(_)) => Piece::Trace(text.escaped()),
            (Some(text), Piece::Answer(..)) => Piece::Answer(text.escaped(), &[]),
        };
        self.append(index, piece, tokens, client);
    }

    pub fn push_held(&mut self, tokens: u32, bytes: usize) {
        // With several choices there is no telling whose cap these count against.
        if let [choice] = &mut self.choices[..]
            && !choice.cap.admit(tokens)
        {
            return choice.cut(FinishReason::Length);
        }
        self.held_tokens += tokens;
        self.held_bytes += bytes;
    }

    /// Ends every open choice with `length`.
    pub fn cut(&mut self) {
        for choice in &mut self.choices {
            choice.cut(FinishReason::Length);
        }
    }

    /// Ends every open choice as its engine did. Text that our own count put past the cap is
    /// released if the engine kept to the cap by its count.
    pub fn finish(&mut self, completion: Completion, client: &mut Client) {
        let allowed = self
            .cap
            .unwrap_or(u32::MAX)
            .saturating_mul(self.choices.len() as u32);
        let allowed = allowed.saturating_sub(self.inherited.tokens);
        let reported = completion.usage.completion.filter(|&tokens| tokens > 0);
        for (index, ending) in completion.choices.into_iter().enumerate() {
            if let Some(recount) = self.choices[index].recount.take_if(|it| it.has_excess()) {
                let seems_kept = ending.reason == FinishReason::Length && !recount.is_far_over();
                if !reported.map_or(seems_kept, |tokens| tokens <= allowed) {
                    self.choices[index].cut(FinishReason::Length);
                }
                for excess in recount.into_excess() {
                    self.append(index as u32, excess.piece(), 0, client);
                }
            }
            self.choices[index].ending.get_or_insert(ending);
        }
    }

    /// Releases text that was held back as the possible start of a stop string.
    pub fn flush(&mut self, client: &mut Client) {
        for (index, choice) in (0..).zip(&mut self.choices) {
            let from = choice.answer().len();
            choice.flush();
            if self.streams && choice.show_content(index, from, client) {
                self.shown = Shown::Answer;
            }
        }
    }

    /// Gives a client that does not stream the round's text, now that it is final.
    pub fn replay(&mut self, client: &mut Client) {
        for (index, choice) in (0..).zip(&mut self.choices).filter(|_| !self.streams) {
            if !choice.trace.is_empty() {
                client(Event::Reasoning {
                    choice: index,
                    text: Escaped::trusted(&choice.trace),
                });
            }
            choice.show_content(index, 0, client);
        }
    }

    /// Forgets what only the leader had. True if the reply has grown for good since last time.
    pub fn lose_leader(&mut self) -> bool {
        (self.held_tokens, self.held_bytes) = (0, 0);
        let before = std::mem::replace(&mut self.tokens_at_last_fault, self.kept_tokens);
        self.shown != Shown::Nothing && self.kept_tokens > before
    }

    /// Opens the choices again, for a redo.
    pub fn reopen(&mut self) {
        for choice in &mut self.choices {
            (choice.ending, choice.cut) = (None, false);
        }
    }

    pub fn footing(&self) -> ResumeOptions {
        let bases: &[ResumeFrom] = match (self.shown, &self.choices[..]) {
            (Shown::Nothing, _) => &[ResumeFrom::Fresh],
            (Shown::Answer, [_]) => &[ResumeFrom::Answer],
            (Shown::Trace, [only]) if only.content.is_empty() => {
                &[ResumeFrom::Trace, ResumeFrom::Fresh]
            }
            (Shown::Trace, [_]) => &[ResumeFrom::Answer, ResumeFrom::Fresh],
            _ => &[],
        };
        ResumeOptions {
            bases,
            transcript_tokens: self.kept_tokens - self.abandoned_tokens,
        }
    }

    /// The text and the cap for an attempt that starts on `basis`.
    pub fn order(&self, basis: ResumeFrom) -> (Option<Resume<'_>>, Option<u32>) {
        let resume = self.choices.first().filter(|_| basis != ResumeFrom::Fresh);
        let resume = resume.map(|choice| Resume {
            reasoning: Escaped::trusted(&choice.trace[choice.trace_start..]),
            content: Escaped::trusted(&choice.content),
        });
        // Engines refuse a cap of 0, or take it for none. The token is cut when it comes.
        (resume, self.cap_left().map(|cap| cap.max(1)))
    }

    /// Makes way for an attempt that has won on `basis`.
    pub fn hand_over(&mut self, request: &Request, basis: ResumeFrom) {
        if self.shown == Shown::Nothing {
            if self.tokens() > 0 || self.bytes > 0 {
                *self = Self::new(request, self.cap);
            }
            return;
        }
        self.lose_leader();
        let cap = self.cap_left();
        let choice = &mut self.choices[0];
        choice.cap = Cap::new(cap);
        if basis == ResumeFrom::Fresh {
            let trace = std::mem::take(&mut choice.trace);
            *choice = Choice::new(request, cap);
            (choice.trace_start, choice.trace) = (trace.len(), trace);
            (self.trace_tokens, self.abandoned_tokens) = (self.kept_tokens, self.kept_tokens);
        }
        self.inherited = Inherited {
            tokens: self.kept_tokens,
            trace_bytes: choice.trace.len(),
            content_bytes: choice.content.len(),
            resent: basis != ResumeFrom::Fresh,
            resent_trace_tokens: self.trace_tokens - self.abandoned_tokens,
            resent_content_tokens: self.kept_tokens - self.trace_tokens,
        };
    }

    /// What a new attempt may write.
    pub fn cap_left(&self) -> Option<u32> {
        match self.shown {
            Shown::Nothing => self.cap,
            _ if self.choices.iter().any(Choice::has_excess) => Some(0),
            _ => self.cap.map(|cap| cap.saturating_sub(self.kept_tokens)),
        }
    }

    pub fn is_over(&self) -> bool {
        self.choices.iter().all(|choice| choice.ending.is_some())
    }

    pub fn shown(&self) -> Shown {
        self.shown
    }

    pub fn inherited(&self) -> Inherited {
        self.inherited
    }

    /// The output so far, counted in upstream chunks.
    pub fn tokens(&self) -> u32 {
        self.kept_tokens + self.held_tokens
    }

    /// The output that a hold has to cover.
    pub fn tokens_to_hold(&self) -> u32 {
        self.gauge.tokens(self.tokens(), self.held_bytes)
    }

    pub fn held_tokens(&self) -> u32 {
        self.held_tokens
    }

    /// The size of the output, without its logprobs.
    pub fn text_bytes(&self) -> usize {
        let sizes = self
            .choices
            .iter()
            .map(|choice| choice.trace.len() + choice.content.len());
        sizes.sum::<usize>() + self.held_bytes
    }

    fn append(&mut self, index: u32, piece: Piece<'_>, tokens: u32, client: &mut Client) {
        match piece {
            Piece::Trace(text) => self.append_trace(index, text, tokens, client),
            Piece::Answer(text, logprobs) => {
                self.append_content(index, (text, logprobs), tokens, client)
            }
        }
    }

    fn append_trace(&mut self, index: u32, text: Escaped<'_>, tokens: u32, client: &mut Client) {
        let before = self.kept_tokens;
        let Some(choice) = self.accept(index, text, 0, tokens) else {
            return;
        };
        choice.trace.extend_from_slice(text.as_bytes());
        self.trace_tokens += self.kept_tokens - before;
        if self.streams && !text.is_empty() {
            self.shown = self.shown.max(Shown::Trace);
            client(Event::Reasoning {
                choice: index,
                text,
            });
        }
    }

    fn append_content(
        &mut self,
        index: u32,
        (text, logprobs): (Escaped<'_>, &[u8]),
        tokens: u32,
        client: &mut Client,
    ) {
        let streams = self.streams;
        let Some(choice) = self.accept(index, text, logprobs.len(), tokens) else {
            return;
        };
        let from = choice.answer().len();
        choice.push_content(text, logprobs);
        if streams && choice.show_content(index, from, client) {
            self.shown = Shown::Answer;
        }
    }

    /// The choice, if it is open and has room for these tokens.
    fn accept(
        &mut self,
        index: u32,
        text: Escaped<'_>,
        logprob_bytes: usize,
        tokens: u32,
    ) -> Option<&mut Choice> {
        let bytes = text.len() + logprob_bytes;
        let choice = self.choices.get_mut(index as usize)?;
        if choice.ending.is_some() {
            return None;
        }
        if self.bytes + bytes > TRANSCRIPT_BYTES_MAX || !choice.cap.admit(tokens) {
            choice.cut(FinishReason::Length);
            return None;
        }
        self.bytes += bytes;
        // Text that was held as a possible tag arrives now, ahead of this chunk's.
        self.kept_tokens += tokens + std::mem::take(&mut self.held_tokens);
        self.held_bytes = 0;
        self.gauge.add(text, self.kept_tokens);
        Some(choice)
    }
}

impl Choice {
    fn new(request: &Request, cap: Option<u32>) -> Self {
        let stop = || Box::new((Stop::new(&request.stop), Vec::new()));
        Self {
            trace: Vec::new(),
            trace_start: 0,
            content: Vec::with_capacity(128),
            stop: (!request.stop.is_empty()).then(stop),
            logprobs: Vec::new(),
            logprobs_released: 0,
            cap: Cap::new(cap),
            recount: cap.map(Recount::new),
            ending: None,
            cut: false,
        }
    }

    /// The content as the client gets it.
    pub fn answer(&self) -> Escaped<'_> {
        Escaped::trusted(self.stop.as_ref().map_or(&self.content, |stop| &stop.1))
    }

    pub fn has_calls(&self) -> bool {
        self.ending
            .as_ref()
            .is_some_and(|ending| !ending.calls.is_empty())
    }

    fn has_excess(&self) -> bool {
        self.recount.as_ref().is_some_and(Recount::has_excess)
    }

    /// The part of a piece that fits the cap, unless all of it does.
    fn trim_to_cap(
        &mut self,
        tokenizer: &Tokenizer,
        piece: Piece<'_>,
        chunks: u32,
    ) -> Option<Text> {
        let recount = self.recount.as_mut().filter(|_| self.ending.is_none())?;
        // The last chunk is not cut at once, since the engine's own count may follow it.
        if chunks > 0 && recount.is_far_over() {
            self.cut(FinishReason::Length);
            return None;
        }
        let written = [&self.trace[self.trace_start..], &self.content];
        recount.trim(tokenizer, written, piece, chunks)
    }

    fn push_content(&mut self, text: Escaped<'_>, logprobs: &[u8]) {
        self.content.extend_from_slice(text.as_bytes());
        if let Some((stop, passed)) = self.stop.as_deref_mut()
            && stop.push(text, &mut |text| passed.extend_from_slice(text.as_bytes()))
        {
            self.logprobs.truncate(self.logprobs_released);
            return self.cut(FinishReason::Stop);
        }
        if !self.logprobs.is_empty() && !logprobs.is_empty() {
            self.logprobs.push(b',');
        }
        self.logprobs.extend_from_slice(logprobs);
        if !self.stop.as_ref().is_some_and(|stop| stop.0.is_holding()) {
            self.logprobs_released = self.logprobs.len();
        }
    }

    fn flush(&mut self) {
        if let Some((stop, passed)) = self.stop.as_deref_mut() {
            stop.flush(&mut |text| passed.extend_from_slice(text.as_bytes()));
        }
        self.logprobs_released = self.logprobs.len();
    }

    /// Sends the answer from byte `from` on. False if there was nothing to send.
    fn show_content(&mut self, index: u32, from: usize, client: &mut Client) -> bool {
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

    fn cut(&mut self, reason: FinishReason) {
        if self.ending.is_none() {
            self.cut = true;
            self.ending = Some(Ending {
                reason,
                calls: Vec::new(),
            });
        }
    }
}
