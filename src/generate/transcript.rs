//! The output of one round: what was accepted from attempts, and what the client has been shown.

use super::choice::ChoiceOutput;
use super::output_estimate::OutputEstimate;
use crate::canonical::{Event, FinishReason, Request};
use crate::engine::Completion;
use crate::exchange::{Client, ResumeFrom, ResumeOptions};
use crate::json::{Escaped, Text};
use crate::repair::{Piece, Stop};
use crate::tokens::Tokenizer;

/// Text past this size ends with `length`, whatever the cap.
const TEXT_BYTES_MAX: usize = 32 * 1024 * 1024;
/// Text is kept before and after the stop strings, each in a buffer that has room to grow.
const TEXT_COPIES: usize = 4;

#[derive(Default)]
pub struct Transcript {
    pub choices: Vec<ChoiceOutput>,
    rules: Rules,
    shown: Shown,
    written: Written,
    /// What only the leading attempt has, such as a tool call that is not whole yet.
    pending: Pending,
    inherited: Inherited,
    estimate: OutputEstimate,
    tokens_at_last_fault: u32,
}

/// What the request says of its output.
#[derive(Default)]
struct Rules {
    /// What earlier rounds left of the request's cap.
    cap: Option<u32>,
    /// Each choice has a clone, and all of them share its tables.
    stop: Option<Stop>,
    streams: bool,
    /// How many copies of the output the client's API makes beyond a stream's own events.
    output_copies: usize,
}

/// The most that the client has seen, and that can therefore not be taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    #[default]
    Nothing,
    Trace,
    Answer,
}

/// What is in the choices. Tokens are counted in upstream chunks.
#[derive(Default)]
struct Written {
    text_bytes: usize,
    logprob_bytes: usize,
    unsent_logprob_bytes: usize,
    tokens: u32,
    /// Those of `tokens` that are in a trace.
    trace_tokens: u32,
    /// Those of `trace_tokens` that no attempt could continue.
    abandoned_tokens: u32,
}

#[derive(Default)]
struct Pending {
    tokens: u32,
    bytes: usize,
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

/// The text that an attempt is to go on from.
pub struct ResumeText {
    pub trace: Text,
    pub content: Text,
}

impl Transcript {
    pub fn new(request: &Request, output_copies: usize) -> Self {
        let rules = Rules {
            cap: request.max_tokens,
            stop: (!request.stop.is_empty()).then(|| Stop::new(&request.stop)),
            streams: request.stream,
            output_copies,
        };
        Self::empty(rules, request.choices as usize)
    }

    /// Forgets all output, and takes a new cap.
    pub fn start_over(&mut self, cap: Option<u32>) {
        let rules = std::mem::take(&mut self.rules);
        *self = Self::empty(Rules { cap, ..rules }, self.choices.len());
    }

    pub fn push(
        &mut self,
        index: u32,
        piece: Piece<'_>,
        tokens: u32,
        tokenizer: Option<&Tokenizer>,
        client: &mut Client,
    ) {
        let counted = self.choices.get_mut(index as usize).zip(tokenizer);
        let fitting = counted.and_then(|(choice, by)| choice.trim_to_cap(by, piece, tokens));
        let piece = match (&fitting, piece) {
            (None, whole) => whole,
            (Some(text), Piece::Trace(_)) => Piece::Trace(text.escaped()),
            (Some(text), Piece::Answer(..)) => Piece::Answer(text.escaped(), &[]),
        };
        self.append(index, piece, tokens, client);
    }

    /// Counts output that the leader's reader is holding back.
    pub fn push_held(&mut self, tokens: u32, bytes: usize) {
        // With several choices there is no telling whose cap these count against.
        if let [choice] = &mut self.choices[..]
            && !choice.cap.has_room(self.pending.tokens + tokens)
        {
            return choice.cut(FinishReason::Length);
        }
        self.pending.tokens += tokens;
        self.pending.bytes += bytes;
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
        let cap = self.rules.cap.unwrap_or(u32::MAX);
        let allowed = cap.saturating_mul(self.choices.len() as u32);
        let allowed = allowed.saturating_sub(self.inherited.tokens);
        let reported = completion.usage.completion.filter(|&tokens| tokens > 0);
        for (index, ending) in completion.choices.into_iter().enumerate() {
            let choice = &mut self.choices[index];
            if choice.cap.has_excess() {
                let seems_kept =
                    ending.reason == FinishReason::Length && !choice.cap.is_far_exceeded();
                if !reported.map_or(seems_kept, |tokens| tokens <= allowed) {
                    choice.cut(FinishReason::Length);
                }
                for excess in choice.cap.take_excess() {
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
            if self.rules.streams && choice.show_content(index, from, client) {
                self.shown = Shown::Answer;
            }
        }
    }

    /// Gives a client that does not stream the round's text, now that it is final.
    pub fn replay(&mut self, client: &mut Client) {
        if self.rules.streams {
            return;
        }
        for (index, choice) in (0..).zip(&mut self.choices) {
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
        self.pending = Pending::default();
        let before = std::mem::replace(&mut self.tokens_at_last_fault, self.written.tokens);
        self.shown != Shown::Nothing && self.written.tokens > before
    }

    /// Opens the choices again, for a redo.
    pub fn reopen(&mut self) {
        self.lose_leader();
        for choice in &mut self.choices {
            (choice.ending, choice.is_cut) = (None, false);
        }
    }

    pub fn resume_options(&self) -> ResumeOptions {
        use ResumeFrom::{Answer, Fresh, Trace};
        let points: &[ResumeFrom] = match (self.shown, &self.choices[..]) {
            (Shown::Nothing, _) => &[Fresh],
            (Shown::Answer, [_]) => &[Answer],
            (Shown::Trace, [only]) if only.content.is_empty() => &[Trace, Fresh],
            (Shown::Trace, [_]) => &[Answer, Fresh],
            _ => &[],
        };
        ResumeOptions {
            points,
            output_tokens: self.written.tokens - self.written.abandoned_tokens,
            is_full: self.choices.len() == 1 && self.cap_left() == Some(0),
        }
    }

    pub fn resume_text(&self, from: ResumeFrom) -> Option<ResumeText> {
        let choice = self.choices.first().filter(|_| from != ResumeFrom::Fresh)?;
        Some(ResumeText {
            trace: Escaped::trusted(&choice.trace[choice.trace_start..]).into(),
            content: Escaped::trusted(&choice.content).into(),
        })
    }

    /// Makes way for an attempt that has won the race.
    pub fn change_leader(&mut self, from: ResumeFrom) {
        if self.shown == Shown::Nothing {
            if self.tokens() > 0 || self.written.text_bytes + self.written.logprob_bytes > 0 {
                self.start_over(self.rules.cap);
            }
            return;
        }
        self.lose_leader();
        let (choice, written) = (&mut self.choices[0], &mut self.written);
        choice.cap.close_if_exceeded();
        if from == ResumeFrom::Fresh {
            let trace = std::mem::take(&mut choice.trace);
            *choice = ChoiceOutput::new(self.rules.stop.as_ref(), choice.cap.left());
            (choice.trace_start, choice.trace) = (trace.len(), trace);
            (written.trace_tokens, written.abandoned_tokens) = (written.tokens, written.tokens);
            written.unsent_logprob_bytes = 0;
        }
        self.inherited = Inherited {
            tokens: written.tokens,
            trace_bytes: choice.trace.len(),
            content_bytes: choice.content.len(),
            resent: from != ResumeFrom::Fresh,
            resent_trace_tokens: written.trace_tokens - written.abandoned_tokens,
            resent_content_tokens: written.tokens - written.trace_tokens,
        };
    }

    /// How much a new attempt may write.
    pub fn cap_left(&self) -> Option<u32> {
        match self.shown {
            Shown::Nothing => self.rules.cap,
            Shown::Trace | Shown::Answer => self.choices[0].cap.left(),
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
        self.written.tokens + self.pending.tokens
    }

    /// The output that a hold has to cover.
    pub fn tokens_to_hold(&self) -> u32 {
        self.estimate.tokens(self.tokens(), self.pending.bytes)
    }

    pub fn pending_tokens(&self) -> u32 {
        self.pending.tokens
    }

    /// The size of the output, without its logprobs.
    pub fn text_bytes(&self) -> usize {
        let sizes = self.choices.iter();
        let sizes = sizes.map(|choice| choice.trace.len() + choice.content.len());
        sizes.sum::<usize>() + self.pending.bytes
    }

    /// The most memory that the output takes until it has reached the client.
    pub fn memory_bytes(&self) -> usize {
        let text = self.written.text_bytes + self.pending.bytes;
        let kept = TEXT_COPIES * text + 2 * self.written.unsent_logprob_bytes;
        kept + self.rules.output_copies * (text + self.written.logprob_bytes)
    }

    fn empty(rules: Rules, choices: usize) -> Self {
        let choice = |_| ChoiceOutput::new(rules.stop.as_ref(), rules.cap);
        Self {
            choices: (0..choices).map(choice).collect(),
            rules,
            ..Self::default()
        }
    }

    fn append(&mut self, index: u32, piece: Piece<'_>, chunks: u32, client: &mut Client) {
        let is_single = self.choices.len() == 1;
        let open = self.choices.get_mut(index as usize);
        let Some(choice) = open.filter(|choice| choice.ending.is_none()) else {
            return;
        };
        let (Piece::Trace(text) | Piece::Answer(text, _)) = piece;
        // Text that was held back as a possible tag arrives now, ahead of this chunk's.
        let tokens = chunks + self.pending.tokens;
        let written = &mut self.written;
        if written.text_bytes + text.len() > TEXT_BYTES_MAX
            || !choice.cap.admit(if is_single { tokens } else { chunks })
        {
            return choice.cut(FinishReason::Length);
        }
        self.pending = Pending::default();
        written.text_bytes += text.len();
        written.tokens += tokens;
        self.estimate.add(text, written.tokens);

        match piece {
            Piece::Trace(text) => {
                choice.trace.extend_from_slice(text.as_bytes());
                written.trace_tokens += tokens;
                if self.rules.streams && !text.is_empty() {
                    self.shown = self.shown.max(Shown::Trace);
                    let choice = index;
                    client(Event::Reasoning { choice, text });
                }
            }
            Piece::Answer(text, logprobs) => {
                let from = choice.answer().len();
                written.logprob_bytes += logprobs.len();
                written.unsent_logprob_bytes -= choice.unsent_logprob_bytes();
                choice.push_content(text, logprobs);
                if self.rules.streams && choice.show_content(index, from, client) {
                    self.shown = Shown::Answer;
                }
                written.unsent_logprob_bytes += choice.unsent_logprob_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A transcript after 40 MB of logprobs, each MB with one token of text.
    fn after_many_logprobs(streams: bool) -> Transcript {
        let mut request = Request::new("m", Vec::new());
        request.stream = streams;
        let (mut transcript, entries) = (Transcript::new(&request, 0), vec![b' '; 1_000_000]);
        for _ in 0..40 {
            let piece = Piece::Answer(Escaped::trusted(b"a"), &entries);
            transcript.push(0, piece, 1, None, &mut |_| {});
        }
        transcript
    }

    #[test]
    fn logprobs_cut_no_reply_and_take_memory_only_until_they_are_sent() {
        let (streamed, collected) = (after_many_logprobs(true), after_many_logprobs(false));
        assert_eq!((streamed.tokens(), collected.tokens()), (40, 40));
        assert!(!streamed.is_over() && !collected.is_over());
        assert!(streamed.memory_bytes() < 1000);
        assert!(collected.memory_bytes() >= 40_000_000);
    }
}
