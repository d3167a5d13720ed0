//! Takes one choice's output through the repairs that belong to an attempt.

use super::counter::TokenCounter;
use super::delta::{ChunkTokens, Delta, HeldOutput};
use crate::canonical::{Ending, Fault, FinishReason, OutputFormat, Request};
use crate::engine::Dialect;
use crate::engine::prefill::PrefillPlan;
use crate::json::{Escaped, Text, UNICODE_ESCAPE_BYTES, trailing_high_surrogate};
use crate::repair::{CallAssembler, CallFragment, EchoFilter, Piece, PromptEnd, ThinkTags};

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
    tags: ThinkTags,
    calls: CallAssembler,
    /// The first half of a surrogate pair that a chunk ended on.
    half_character: Option<[u8; UNICODE_ESCAPE_BYTES]>,
    has_output: bool,
    reason: Option<FinishReason>,
}

impl ChoiceReader {
    /// What a choice takes before it has read anything.
    pub const INITIAL_BYTES: usize = size_of::<Self>() + size_of::<EchoFilter>();

    pub fn new(dialect: &Dialect, request: &Request, plan: &PrefillPlan<'_>) -> Self {
        let start = match &plan.prefill {
            Some(_) if plan.continues_answer() => PromptEnd::InAnswer,
            Some(_) if dialect.splits_trace => PromptEnd::Closed,
            Some(_) => PromptEnd::InTrace,
            None if !plan.pre_opened => PromptEnd::Closed,
            None if request.format == OutputFormat::Text => PromptEnd::Open,
            None => PromptEnd::OpenUnlessJson,
        };
        let sent = plan.prefill.as_ref().map_or("", |prefill| prefill.tail());
        Self {
            counter: TokenCounter::default(),
            seam: EchoFilter::new(sent, &plan.trimmed, dialect.echoes_prefill).map(Box::new),
            continues_answer: plan.continues_answer(),
            tags: ThinkTags::new(start, request.choices),
            calls: CallAssembler::default(),
            half_character: None,
            has_output: false,
            reason: None,
        }
    }

    pub fn has_output(&self) -> bool {
        self.has_output
    }

    pub fn is_finished(&self) -> bool {
        self.reason.is_some()
    }

    pub fn call_bytes(&self) -> usize {
        self.calls.bytes()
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
        let needs_answer = reason == FinishReason::Stop && self.calls.is_empty();
        self.tags
            .flush(needs_answer, &mut |piece| deltas.emit(piece));
    }

    pub fn end(
        &mut self,
        ids: &mut fastrand::Rng,
        deltas: &mut DeltaWriter<'_, impl FnMut(Delta<'_>)>,
    ) -> Ending {
        let reason = self.reason.unwrap_or(FinishReason::Stop);
        self.finish(reason, deltas);
        let calls = std::mem::take(&mut self.calls).finish(reason != FinishReason::Stop, ids);
        let called = reason == FinishReason::Stop && !calls.is_empty();
        Ending {
            reason: if called {
                FinishReason::ToolCalls
            } else {
                reason
            },
            calls,
        }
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
        deltas.note(ChunkOutput::New);
        let emit = &mut |piece: Piece<'_>| deltas.emit(piece);
        match field {
            TextField::Reasoning if !self.continues_answer => self.tags.push_reasoning(text, emit),
            _ => self.tags.push_content(text, logprobs, emit),
        }
    }
}

/// Emits the deltas of one chunk of one choice. Only the first of them has the chunk's tokens.
pub(super) struct DeltaWriter<'a, S> {
    choice: u32,
    sink: &'a mut S,
    tokens: ChunkTokens,
    output: ChunkOutput,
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
            0 => HeldOutput::Text,
            bytes => HeldOutput::Call { bytes },
        };
        let (choice, tokens) = (self.choice, self.take_tokens());
        (self.sink)(Delta::Held {
            choice,
            output,
            tokens,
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
