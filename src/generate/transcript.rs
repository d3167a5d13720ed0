//! The output of one round: what was accepted from attempts, and what the client has been shown.

use super::choice::ChoiceOutput;
use super::live_calls::LiveRules;
use super::tally::Tally;
use crate::canonical::{Event, FinishReason, Request};
use crate::engine::{ChunkTokens, Completion, HeldOutput};
use crate::exchange::{EventSink, ResumeFrom, ResumeOptions};
use crate::json::{Escaped, Text};
use crate::repair::{CallAssembler, Piece, Stop, TextCounter};
use crate::routing::OutputRate;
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
    /// The decoded size of the calls that are not whole yet.
    call_bytes: usize,
    /// The most text that the leader's reader can be holding back.
    held_bytes: usize,
    /// Text that follows a call waits with it. Shown alone, it would have to be continued without it.
    after_calls: Vec<TextAfterCall>,
    inherited: Inherited,
    /// The leading route's rate.
    rate: OutputRate,
    /// What [`Self::estimate`] gave after the last chunk, and the most that one chunk has added.
    last_estimate: u32,
    chunk_tokens_max: u32,
    tokens_at_last_fault: u32,
}

struct TextAfterCall {
    choice: u32,
    text: Text,
    logprobs: Vec<u8>,
    tokens: ChunkTokens,
}

/// What the request says of its output.
#[derive(Default)]
struct Rules {
    /// What earlier rounds left of the request's cap.
    cap: Option<u32>,
    /// How many tokens of each choice fit into the context.
    room: u32,
    /// Each choice has a clone, and all of them share its tables.
    stop: Option<Stop>,
    client_streams: bool,
    /// Text is sent as it arrives. Otherwise it waits for the round's check.
    streams: bool,
    offers_tools: bool,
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

/// What is in the choices.
#[derive(Default)]
struct Written {
    text_bytes: usize,
    logprob_bytes: usize,
    unsent_logprob_bytes: usize,
    /// What the leading attempt wrote.
    tally: Tally,
    /// The tokens that are in a trace.
    trace_tokens: u32,
    /// Those of `trace_tokens` that no attempt could continue.
    abandoned_tokens: u32,
    /// The tokens and bytes of the leader's last piece, if that was part of a trace.
    last_trace_piece: Option<(u32, usize)>,
}

/// The part of a transcript that came from earlier attempts than the leading one.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    pub tokens: u32,
    /// Those of `tokens` that are in a trace which the leader began anew. They are not charged.
    pub abandoned_tokens: u32,
    /// No engine counted some of the other tokens.
    pub is_estimated: bool,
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
    pub fn new(request: &Request, context_length: u32, output_copies: usize) -> Self {
        let rules = Rules {
            cap: request.max_tokens,
            room: context_length,
            stop: (!request.stop.is_empty()).then(|| Stop::new(&request.stop)),
            client_streams: request.stream,
            streams: request.stream,
            offers_tools: request.offers_tools(),
            output_copies,
        };
        Self::empty(rules, request.choices as usize)
    }

    /// Forgets all output, and takes a new cap.
    pub fn start_over(&mut self, cap: Option<u32>) {
        let rules = std::mem::take(&mut self.rules);
        let streams = rules.client_streams;
        *self = Self::empty(
            Rules {
                cap,
                streams,
                ..rules
            },
            self.choices.len(),
        );
    }

    /// Says how many tokens the context leaves for each choice.
    pub fn set_room(&mut self, tokens: u32) {
        self.rules.room = tokens;
    }

    pub fn push(
        &mut self,
        index: u32,
        piece: Piece<'_>,
        tokens: ChunkTokens,
        tokenizer: Option<&Tokenizer>,
        client: &mut EventSink,
    ) {
        if self.call_bytes > 0
            && self.rules.offers_tools
            && let Piece::Answer(text, logprobs) = piece
            && (self.choices.get(index as usize))
                .is_some_and(|it| it.held_calls != Tally::default())
        {
            return self.hold_after_call(index, text, logprobs, tokens);
        }
        let fitting = match tokens {
            ChunkTokens::AtLeast(chunks) if self.rules.cap.is_some() => {
                self.trim_to_cap(index, piece, chunks, tokenizer)
            }
            _ => None,
        };
        let piece = match (&fitting, piece) {
            (None, whole) => whole,
            (Some(text), Piece::Trace(_)) => Piece::Trace(text.escaped()),
            (Some(text), Piece::Answer(..)) => Piece::Answer(text.escaped(), &[]),
        };
        self.append(index, piece, tokens, client);
    }

    /// Counts output that the leader's reader is holding back.
    pub fn push_held(&mut self, index: u32, output: HeldOutput, tokens: ChunkTokens) {
        let Some(choice) = open_with_room(&mut self.choices, index, tokens, &self.rules) else {
            return;
        };
        match output {
            // Its size is counted when it is released.
            HeldOutput::Text { bytes } => {
                choice.held_text += Tally::of(tokens, || 0);
                self.held_bytes += bytes;
            }
            HeldOutput::Call { bytes } => {
                choice.held_calls += Tally::of(tokens, || bytes);
                self.call_bytes += bytes;
            }
            HeldOutput::UncheckedAnswer => self.rules.streams &= self.shown != Shown::Nothing,
        }
        self.note_growth();
    }

    /// Shows the client as much of a choice's calls as the rules allow.
    pub fn show_calls(
        &mut self,
        index: u32,
        calls: &CallAssembler,
        rules: &LiveRules,
        client: &mut EventSink,
    ) {
        let choice = self.choices.get_mut(index as usize);
        if let Some(choice) = choice.filter(|it| it.ending.is_none()) {
            choice.live_calls.show(index, calls, rules, client);
            if !choice.live_calls.is_empty() {
                self.shown = Shown::Answer;
            }
        }
    }

    /// Ends every open choice with `length`.
    pub fn cut(&mut self) {
        for choice in &mut self.choices {
            choice.cut(FinishReason::Length);
        }
    }

    /// Ends every open choice as its engine did. Text that our own count put past the cap is
    /// released if the engine kept to the cap by its count.
    pub fn finish(&mut self, completion: Completion, client: &mut EventSink) {
        for held in std::mem::take(&mut self.after_calls) {
            let piece = Piece::Answer(held.text.escaped(), &held.logprobs);
            self.append(held.choice, piece, held.tokens.spent(), client);
        }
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
                    self.append(
                        index as u32,
                        excess.piece(),
                        ChunkTokens::AtLeast(0),
                        client,
                    );
                }
            }
            self.choices[index].ending.get_or_insert(ending);
        }
    }

    /// Releases text that was held back as the possible start of a stop string.
    pub fn flush(&mut self, client: &mut EventSink) {
        for (index, choice) in (0..).zip(&mut self.choices) {
            let from = choice.answer().len();
            choice.flush();
            if self.rules.streams && choice.show_content(index, from, client) {
                self.shown = Shown::Answer;
            }
        }
    }

    /// Gives the client the round's text if it was not streamed, now that it is final.
    pub fn replay(&mut self, client: &mut EventSink) {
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
        for choice in &mut self.choices {
            (choice.held_text, choice.held_calls) = Default::default();
        }
        self.after_calls.clear();
        (self.call_bytes, self.held_bytes, self.last_estimate) = (0, 0, self.estimate());
        let tokens = self.written_tokens();
        let before = std::mem::replace(&mut self.tokens_at_last_fault, tokens);
        (self.shown != Shown::Nothing || self.inherited.resent) && tokens > before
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
        let is_unseen = self.shown == Shown::Nothing;
        let is_full = !is_unseen && self.cap_left(Fresh) == Some(0);
        let points: &[ResumeFrom] = match (self.shown, &self.choices[..]) {
            // No engine can continue a call.
            (Shown::Answer, [only]) if only.live_calls.is_empty() => &[Answer],
            (Shown::Answer, _) => &[],
            (_, [only]) if !only.content.is_empty() => &[Answer, Fresh],
            (_, [only]) if !only.trace.is_empty() => &[Trace, Fresh],
            _ if is_full => &[],
            _ => &[Fresh],
        };
        ResumeOptions {
            points,
            output_tokens: self.written_tokens() - self.written.abandoned_tokens,
            is_full: is_full && self.choices.len() == 1,
            is_unseen,
            may_buffer: self.rules.offers_tools,
            is_in_plain_answer: self.shown == Shown::Answer && !self.rules.offers_tools,
        }
    }

    /// Whether an attempt that begins here leaves nothing of the output so far.
    pub fn is_discarded_by(&self, from: ResumeFrom) -> bool {
        self.shown == Shown::Nothing && from == ResumeFrom::Fresh
    }

    pub fn has_text_after_calls(&self) -> bool {
        !self.after_calls.is_empty()
    }

    pub fn resume_text(&self, from: ResumeFrom) -> Option<ResumeText> {
        let choice = self.choices.first().filter(|_| from != ResumeFrom::Fresh)?;
        Some(ResumeText {
            trace: Escaped::trusted(&choice.trace[choice.trace_start..]).into(),
            content: Escaped::trusted(&choice.content).into(),
        })
    }

    /// Makes way for an attempt that has won the race, on a route that writes at this rate.
    pub fn change_leader(&mut self, from: ResumeFrom, rate: OutputRate) {
        if !self.is_discarded_by(from) {
            self.inherit(from);
        } else if self.estimate() > 0 || self.written.text_bytes + self.written.logprob_bytes > 0 {
            self.start_over(self.rules.cap);
        }
        self.rate = rate;
    }

    /// How much a new attempt may write.
    pub fn cap_left(&self, from: ResumeFrom) -> Option<u32> {
        if self.is_discarded_by(from) {
            return self.rules.cap;
        }
        // The cap has taken each uncounted chunk for one token.
        let tally = self.written.tally;
        let unseen = tally.estimate(self.rate) - tally.least();
        let left = self.choices.iter().filter_map(|it| it.cap.left()).min();
        Some(left?.saturating_sub(unseen))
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

    pub fn rate(&self) -> OutputRate {
        self.rate
    }

    /// All the output of the leading attempt.
    pub fn leader_tally(&self) -> Tally {
        self.written.tally + self.choices.iter().map(ChoiceOutput::held).sum()
    }

    /// The tokens of all output so far.
    pub fn estimate(&self) -> u32 {
        let leader = self.leader_tally().estimate(self.rate);
        self.inherited.tokens.saturating_add(leader)
    }

    /// The tokens of the traces, if engines have counted all output.
    pub fn counted_trace_tokens(&self) -> Option<u32> {
        let is_exact = !self.inherited.is_estimated && self.leader_tally().is_exact();
        is_exact.then_some(self.written.trace_tokens - self.written.abandoned_tokens)
    }

    /// The output that a hold has to cover, so that one more token makes room for a whole chunk.
    pub fn tokens_to_hold(&self) -> u32 {
        let ahead = self.chunk_tokens_max.min(self.last_estimate);
        self.last_estimate.saturating_add(ahead.saturating_sub(1))
    }

    /// The size of the output, without its logprobs.
    pub fn text_bytes(&self) -> usize {
        let sizes = self.choices.iter();
        let sizes = sizes.map(|choice| choice.trace.len() + choice.content.len());
        sizes.sum::<usize>() + self.call_bytes
    }

    /// The most memory that the output takes until it has reached the client.
    pub fn memory_bytes(&self) -> usize {
        let text = self.written.text_bytes + self.call_bytes;
        let kept = TEXT_COPIES * text + 2 * (self.written.unsent_logprob_bytes + self.held_bytes);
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

    fn written_tokens(&self) -> u32 {
        let leader = self.written.tally.least();
        self.inherited.tokens.saturating_add(leader)
    }

    /// Closes the count of the output so far, for another attempt to go on from.
    fn inherit(&mut self, from: ResumeFrom) {
        self.lose_leader();
        let (tokens, cap_left) = (self.estimate(), self.cap_left(from));
        let written = &mut self.written;
        let is_estimated = self.inherited.is_estimated || !written.tally.is_exact();
        (written.tally, self.tokens_at_last_fault) = (Tally::default(), tokens);
        written.last_trace_piece = None;
        self.choices[0].cap.hand_over(cap_left);
        if from == ResumeFrom::Fresh {
            for choice in &mut self.choices {
                let trace = std::mem::take(&mut choice.trace);
                *choice = ChoiceOutput::new(self.rules.stop.as_ref(), cap_left);
                (choice.trace_start, choice.trace) = (trace.len(), trace);
            }
            (written.trace_tokens, written.abandoned_tokens) = (tokens, tokens);
            written.unsent_logprob_bytes = 0;
        }
        let choice = &self.choices[0];
        self.inherited = Inherited {
            tokens,
            abandoned_tokens: written.abandoned_tokens,
            is_estimated: is_estimated && from != ResumeFrom::Fresh,
            trace_bytes: choice.trace.len(),
            content_bytes: choice.content.len(),
            resent: from != ResumeFrom::Fresh,
            resent_trace_tokens: written.trace_tokens - written.abandoned_tokens,
            resent_content_tokens: tokens - written.trace_tokens,
        };
    }

    #[cold]
    fn hold_after_call(
        &mut self,
        choice: u32,
        text: Escaped<'_>,
        logprobs: &[u8],
        tokens: ChunkTokens,
    ) {
        let bytes = text.len() + logprobs.len();
        self.push_held(choice, HeldOutput::Text { bytes }, tokens);
        if self.held_bytes > TEXT_BYTES_MAX {
            return self.choices[choice as usize].cut(FinishReason::Length);
        }
        self.after_calls.push(TextAfterCall {
            choice,
            text: text.into(),
            logprobs: logprobs.to_vec(),
            tokens,
        });
    }

    /// The part of an uncounted piece that fits the cap, unless all of it does.
    fn trim_to_cap(
        &mut self,
        index: u32,
        piece: Piece<'_>,
        chunks: u32,
        tokenizer: Option<&Tokenizer>,
    ) -> Option<Text> {
        let choice = self.choices.get_mut(index as usize)?;
        let (Piece::Trace(text) | Piece::Answer(text, _)) = piece;
        let tally = self.written.tally;
        let is_single = || {
            let bytes = tally.bytes + text.decoded_len();
            self.rate
                .has_single_tokens(bytes, tally.chunks + chunks.max(1))
        };
        let counter: &dyn TextCounter = match tokenizer {
            Some(tokenizer) => tokenizer,
            None if !choice.cap.has_excess() && is_single() => return None,
            None => &self.rate,
        };
        choice.trim_to_cap(counter, piece, chunks)
    }

    fn note_growth(&mut self) {
        let estimate = self.estimate();
        let growth = estimate.saturating_sub(self.last_estimate);
        self.chunk_tokens_max = self.chunk_tokens_max.max(growth);
        self.last_estimate = estimate;
    }

    fn append(
        &mut self,
        index: u32,
        piece: Piece<'_>,
        tokens: ChunkTokens,
        client: &mut EventSink,
    ) {
        let Some(choice) = open_with_room(&mut self.choices, index, tokens, &self.rules) else {
            return;
        };
        let (Piece::Trace(text) | Piece::Answer(text, _)) = piece;
        let written = &mut self.written;
        if written.text_bytes + text.len() > TEXT_BYTES_MAX {
            return choice.cut(FinishReason::Length);
        }
        // Text that was held back as a possible tag arrives now, ahead of this chunk's.
        let tally =
            std::mem::take(&mut choice.held_text) + Tally::of(tokens, || text.decoded_len());
        let tokens = tally.least();
        choice.cap.spend(tokens);
        choice.tokens += tokens;
        written.text_bytes += text.len();
        written.tally += tally;

        match piece {
            Piece::Trace(text) => {
                choice.trace.extend_from_slice(text.as_bytes());
                written.trace_tokens = written.trace_tokens.saturating_add(tokens);
                written.last_trace_piece = Some((tokens, text.len()));
                if self.rules.streams && !text.is_empty() {
                    self.shown = self.shown.max(Shown::Trace);
                    let choice = index;
                    client(Event::Reasoning { choice, text });
                }
            }
            Piece::Answer(text, logprobs) => {
                // A chunk that ends the trace and begins the answer is shared out by size.
                if let (Some((shared, trace_bytes)), 0) = (written.last_trace_piece.take(), tokens)
                {
                    let bytes = (trace_bytes + text.len()).max(1);
                    written.trace_tokens -= (shared as usize * text.len() / bytes) as u32;
                }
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
        self.note_growth();
    }
}

/// The choice, if it is open. It is ended if these tokens would pass its cap or the context.
#[inline]
fn open_with_room<'a>(
    choices: &'a mut [ChoiceOutput],
    index: u32,
    tokens: ChunkTokens,
    rules: &Rules,
) -> Option<&'a mut ChoiceOutput> {
    let choice = choices.get_mut(index as usize)?;
    let unspent = choice.held().least().saturating_add(tokens.get());
    if !choice.cap.has_room(unspent) || choice.tokens.saturating_add(unspent) > rules.room {
        choice.cut(FinishReason::Length);
    }
    choice.ending.is_none().then_some(choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A transcript after 40 MB of logprobs, each MB with one token of text.
    fn after_many_logprobs(streams: bool) -> Transcript {
        let mut request = Request::new("m", Vec::new());
        request.stream = streams;
        let (mut transcript, entries) = (Transcript::new(&request, 100, 0), vec![b' '; 1_000_000]);
        for _ in 0..40 {
            let piece = Piece::Answer(Escaped::trusted(b"a"), &entries);
            transcript.push(0, piece, ChunkTokens::AtLeast(1), None, &mut |_| {});
        }
        transcript
    }

    #[test]
    fn logprobs_cut_no_reply_and_take_memory_only_until_they_are_sent() {
        let (streamed, collected) = (after_many_logprobs(true), after_many_logprobs(false));
        assert_eq!((streamed.estimate(), collected.estimate()), (40, 40));
        assert!(!streamed.is_over() && !collected.is_over());
        assert!(streamed.memory_bytes() < 1000);
        assert!(collected.memory_bytes() >= 40_000_000);
    }
}
