//! Takes one choice's output through the repairs that belong to an attempt.

use super::counter::TokenCounter;
use super::delta::{ChunkTokens, Delta, HeldOutput};
use crate::canonical::{Ending, Fault, FinishReason, OutputFormat, Repairs};
use crate::engine::prefill::PrefillPlan;
use crate::engine::{Target, UpstreamRequest};
use crate::json::{Escaped, Text, UNICODE_ESCAPE_BYTES, trailing_high_surrogate};
use crate::repair::{
    CallAssembler, CallFragment, EchoFilter, Piece, PromptEnd, RepairRules, TextRepair, ThinkTags,
};

/// The field that text arrived in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum TextField {
    Reasoning,
    #[default]
    Content,
}

#[derive(Clone)]
pub(super) struct ChoiceReader {
    pub counter: TokenCounter,
    seam: Option<Box<EchoFilter>>,
    /// Some parsers class the continuation of an answer as reasoning.
    continues_answer: bool,
    repairs: TextRepair,
    repairs_made: Repairs,
    calls: CallAssembler,
    /// The first half of a surrogate pair that a chunk ended on.
    half_character: Option<[u8; UNICODE_ESCAPE_BYTES]>,
    has_output: bool,
    reason: Option<FinishReason>,
    /// The engine said that the turn ended in calls.
    promises_calls: bool,
    /// The engine kept back what the model wrote, or the model wrote more calls than are allowed.
    is_lost: bool,
    /// The cap that the engine was sent.
    cap: Option<u32>,
}

impl ChoiceReader {
    /// What a choice takes before it has read anything.
    pub const INITIAL_BYTES: usize =
        size_of::<Self>() + size_of::<EchoFilter>() + TextRepair::HEAP_BYTES;

    pub fn new(target: &Target, upstream: &UpstreamRequest<'_>, plan: &PrefillPlan<'_>) -> Self {
        let (dialect, request) = (&target.dialect, upstream.request);
        let start = match &plan.prefill {
            Some(_) if plan.continues_answer() => PromptEnd::InAnswer,
            Some(_) if dialect.splits_trace => PromptEnd::InTraceField,
            Some(_) => PromptEnd::InTrace,
            None if !plan.pre_opened => PromptEnd::Closed,
            // Unless the engine takes the trace out itself, a grammar holds from the first token.
            None if request.constraint().is_some() && !request.must_call() => PromptEnd::Closed,
            None if request.format == OutputFormat::Text && !request.must_call() => PromptEnd::Open,
            None => PromptEnd::OpenUnlessJson,
        };
        let sent = plan.prefill.as_ref().map_or("", |prefill| prefill.tail());
        let answer = plan.prefill.as_ref().map_or("", |prefill| &prefill.content);
        let tags = ThinkTags::new(start, &target.trace_evidence, request.stream);
        Self {
            counter: TokenCounter::default(),
            seam: EchoFilter::new(sent, &plan.trimmed, dialect.echoes_prefill).map(Box::new),
            continues_answer: plan.continues_answer(),
            repairs: TextRepair::new(tags, RepairRules::new(request, &target.markers), answer),
            repairs_made: Repairs::empty(),
            calls: CallAssembler::default(),
            half_character: None,
            has_output: false,
            reason: None,
            promises_calls: false,
            is_lost: false,
            cap: upstream.max_tokens,
        }
    }

    pub fn has_output(&self) -> bool {
        self.has_output
    }

    pub fn repairs_made(&self) -> Repairs {
        let mut made = self.repairs_made;
        made.set(Repairs::THINK_BLOCK, self.repairs.has_moved_block());
        made
    }

    pub fn is_finished(&self) -> bool {
        self.reason.is_some()
    }

    pub fn calls(&self) -> &CallAssembler {
        &self.calls
    }

    pub fn call_bytes(&self) -> usize {
        self.calls.bytes()
    }

    pub fn is_end_marker(&self, token: &str) -> bool {
        // Where a token has no text in the reply, even `</s>` cannot be HTML.
        token == "</s>" || self.repairs.markers().all_ends().any(|end| end == token)
    }

    /// Ends the choice with nothing that could pass validation, so that it is redone.
    pub fn lose(&mut self) {
        self.is_lost = true;
        self.reason = Some(FinishReason::Stop);
    }

    pub fn expect_echo(&mut self) {
        if let Some(seam) = &mut self.seam {
            seam.expect_echo();
        }
    }

    /// Takes the inside of a string whose `\u` escapes may be broken.
    pub fn unchecked_text(
        &mut self,
        field: TextField,
        inside: &str,
        logprobs: &[u8],
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) -> Result<(), Fault> {
        if inside.is_empty() && logprobs.is_empty() {
            return Ok(());
        }
        if let Some(text) =
            Escaped::check(inside.as_bytes()).filter(|_| self.half_character.is_none())
        {
            self.text(field, text, logprobs, deltas);
            return Ok(());
        }
        let mut joined = self.half_character.take().map_or_else(Vec::new, Vec::from);
        joined.extend_from_slice(inside.as_bytes());
        self.half_character = trailing_high_surrogate(&joined);
        joined.truncate(joined.len() - self.half_character.map_or(0, |half| half.len()));
        let mended = Text::from_parsed(joined.into()).ok_or(Fault::Broken)?;
        let checked = Escaped::check(mended.as_bytes()).ok_or(Fault::Broken)?;
        deltas.note(ChunkOutput::New);
        self.repair(field, checked, logprobs, deltas);
        Ok(())
    }

    pub fn text(
        &mut self,
        field: TextField,
        text: Escaped<'_>,
        logprobs: &[u8],
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) {
        if self.half_character.take().is_some() {
            self.repair(field, Escaped::REPLACEMENT, &[], deltas);
        }
        self.repair(field, text, logprobs, deltas);
    }

    pub fn call(
        &mut self,
        fragment: CallFragment<'_>,
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) -> Result<(), Fault> {
        let texts = [fragment.name, fragment.arguments];
        let bytes: usize = texts
            .map(|it| Escaped::trusted(it).decoded_len())
            .iter()
            .sum();
        if bytes > 0 {
            self.has_output = true;
            deltas.note(ChunkOutput::New);
            deltas.call_bytes += bytes;
        }
        self.calls.push(fragment).ok_or(Fault::Broken)
    }

    pub fn finish(
        &mut self,
        reason: FinishReason,
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) {
        self.promises_calls |= reason == FinishReason::ToolCalls;
        let reason = match reason {
            FinishReason::ToolCalls => FinishReason::Stop,
            other => other,
        };
        if matches!(self.reason, None | Some(FinishReason::Stop)) {
            self.reason = Some(reason);
        }
        if let Some(held) = self.seam.take().map(|seam| seam.flush()) {
            self.repair(
                TextField::Content,
                Text::encode(&held).escaped(),
                &[],
                deltas,
            );
        }
        let (is_cut, has_calls) = (reason != FinishReason::Stop, !self.calls.is_empty());
        let emit = &mut |piece: Piece<'_>| deltas.emit(piece);
        let found = self.repairs.finish(is_cut, has_calls, emit);
        if let Some(tools) = self.repairs.tools().filter(|_| found.call_bytes > 0) {
            self.is_lost |= self.calls.add_written(found.calls, tools).is_none();
            self.repairs_made |= Repairs::WRITTEN_CALL;
            let bytes = found.call_bytes;
            deltas.announce(HeldOutput::Call { bytes });
        }
        if let Some(json) = found.json {
            self.repairs_made |= Repairs::ANSWER_IN_TRACE;
            deltas.announce(HeldOutput::UncheckedAnswer);
            deltas.emit(Piece::Answer(Text::encode(&json).escaped(), &[]));
        }
    }

    /// `tokens` is the engine's count of this choice, if it gave one.
    pub fn end(
        &mut self,
        tokens: Option<u32>,
        ids: &mut fastrand::Rng,
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) -> Ending {
        let mut reason = self.reason.unwrap_or(FinishReason::Stop);
        if self.is_lost {
            let (reason, calls) = (FinishReason::ToolCalls, Vec::new());
            return Ending { reason, calls };
        }
        self.finish(reason, deltas);
        let tools = self.repairs.tools();
        if reason == FinishReason::Stop
            && (!self.calls.is_empty() || (self.promises_calls && tools.is_some()))
        {
            // Engines report a call that the cap has cut as if it were whole.
            let tokens = tokens.unwrap_or(self.counter.tokens());
            let is_at_cap = self.cap.is_some_and(|cap| tokens >= cap);
            reason = match is_at_cap && !self.calls.ends_in_whole_call() {
                true => FinishReason::Length,
                false => FinishReason::ToolCalls,
            };
            let was_written = self.repairs_made.contains(Repairs::WRITTEN_CALL);
            if !was_written && (reason == FinishReason::Length || !self.promises_calls) {
                self.repairs_made |= Repairs::FINISH_REASON;
            }
        }
        let is_cut = reason != FinishReason::ToolCalls;
        let calls = std::mem::take(&mut self.calls).finish(is_cut, tools, ids);
        Ending { reason, calls }
    }

    fn repair(
        &mut self,
        field: TextField,
        text: Escaped<'_>,
        logprobs: &[u8],
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) {
        if text.is_empty() && logprobs.is_empty() {
            return;
        }
        self.has_output = true;
        let past_seam;
        let mut text = text;
        if let Some(seam) = &mut self.seam {
            let plain = text.decode();
            let Some(new) = seam.push(&plain) else {
                return deltas.note(match plain.trim() {
                    "" => ChunkOutput::TrimmedWhitespace,
                    _ => ChunkOutput::Echo,
                });
            };
            self.seam = None;
            past_seam = Text::encode(&new);
            text = past_seam.escaped();
        }
        // Whatever is still held when the gateway cuts a reply at its cap would be lost.
        let passes_cap = |cap| self.counter.tokens().saturating_add(deltas.tokens.get()) > cap;
        if self.repairs.holds_block() && self.cap.is_some_and(passes_cap) {
            self.repairs.release_block(&mut |piece| deltas.emit(piece));
        }
        deltas.note(ChunkOutput::New);
        deltas.text_bytes += text.len() + logprobs.len();
        let emit = &mut |piece: Piece<'_>| deltas.emit(piece);
        match field {
            TextField::Reasoning if !self.continues_answer => {
                self.repairs.push_reasoning(text, emit);
            }
            _ => self.repairs.push_content(text, logprobs, emit),
        }
    }
}

/// Emits the deltas of one chunk of one choice. Only the first of them has the chunk's tokens.
pub(super) struct DeltaWriter<'a, S> {
    choice: u32,
    sink: &'a mut S,
    tokens: ChunkTokens,
    output: ChunkOutput,
    text_bytes: usize,
    call_bytes: usize,
    has_given_tokens: bool,
}

/// What a chunk has been found to hold. A later kind outranks an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChunkOutput {
    Nothing,
    /// It repeats the prefill, which the model did not write.
    Echo,
    /// The model wrote it, and an earlier attempt has been charged for it.
    TrimmedWhitespace,
    New,
}

impl<'a, S: FnMut(Delta<'_>)> DeltaWriter<'a, S> {
    pub fn new(choice: u32, tokens: ChunkTokens, sink: &'a mut S) -> Self {
        Self {
            choice,
            sink,
            tokens,
            output: ChunkOutput::Nothing,
            text_bytes: 0,
            call_bytes: 0,
            has_given_tokens: false,
        }
    }

    #[inline]
    pub fn close(mut self, counter: &mut TokenCounter) {
        match self.output {
            ChunkOutput::Nothing => return,
            ChunkOutput::Echo => {}
            ChunkOutput::TrimmedWhitespace => {
                counter.add(self.tokens.get());
                counter.repeated = counter.repeated.saturating_add(self.tokens.get());
            }
            ChunkOutput::New => counter.add(self.tokens.get()),
        }
        let output = match self.call_bytes {
            0 if self.has_given_tokens => return,
            0 => HeldOutput::Text {
                bytes: self.text_bytes,
            },
            bytes => HeldOutput::Call { bytes },
        };
        let (choice, tokens) = (self.choice, self.take_tokens());
        (self.sink)(Delta::Held {
            choice,
            output,
            tokens,
        });
    }

    /// Says what held text has turned out to be. Its tokens were counted while it was held.
    fn announce(&mut self, output: HeldOutput) {
        (self.sink)(Delta::Held {
            choice: self.choice,
            output,
            tokens: self.tokens.spent(),
        });
    }

    fn note(&mut self, output: ChunkOutput) {
        self.output = self.output.max(output);
    }

    fn take_tokens(&mut self) -> ChunkTokens {
        if self.output != ChunkOutput::New || self.has_given_tokens {
            return self.tokens.spent();
        }
        self.has_given_tokens = true;
        self.tokens
    }

    fn emit(&mut self, piece: Piece<'_>) {
        let (choice, tokens) = (self.choice, self.take_tokens());
        (self.sink)(match piece {
            Piece::Trace(text) => Delta::Reasoning {
                choice,
                text,
                tokens,
            },
            Piece::Answer(text, logprobs) => Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            },
        });
    }
}
