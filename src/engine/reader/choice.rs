//! Takes one choice's output through the repairs that belong to an attempt.

use super::delta::Delta;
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
        deltas.count(UNICODE_ESCAPE_BYTES);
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
        let bytes = fragment.name.len() + fragment.arguments.len();
        if bytes > 0 {
            self.has_output = true;
            deltas.count(bytes);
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
            let Some(new) = seam.push(&text.decode()) else {
                return deltas.count_repeat();
            };
            self.seam = None;
            past_seam = Text::encode(&new);
            text = past_seam.escaped();
        }
        deltas.count(text.len());
        let emit = &mut |piece: Piece<'_>| deltas.emit(piece);
        match field {
            TextField::Reasoning if !self.continues_answer => self.tags.push_reasoning(text, emit),
            _ => self.tags.push_content(text, logprobs, emit),
        }
    }
}

/// Emits the deltas of one chunk of one choice. Only the first of them counts the chunk as a token.
pub(super) struct DeltaWriter<'a, S> {
    choice: u32,
    sink: &'a mut S,
    /// The chunk's tokens and bytes, once it is known to hold output.
    output_size: Option<(u32, usize)>,
    counted: bool,
}

impl<'a, S: FnMut(Delta<'_>)> DeltaWriter<'a, S> {
    pub fn new(choice: u32, sink: &'a mut S) -> Self {
        Self {
            choice,
            sink,
            output_size: None,
            counted: false,
        }
    }

    pub fn close(self) {
        if let Some((tokens, bytes)) = self.output_size.filter(|_| !self.counted) {
            (self.sink)(Delta::Held { tokens, bytes });
        }
    }

    fn count(&mut self, bytes: usize) {
        self.output_size = Some((1, bytes + self.output_size.map_or(0, |(_, bytes)| bytes)));
    }

    fn count_repeat(&mut self) {
        self.output_size.get_or_insert((0, 0));
    }

    fn emit(&mut self, piece: Piece<'_>) {
        let choice = self.choice;
        let tokens = match self.output_size {
            Some((tokens, _)) if !self.counted => tokens,
            _ => 0,
        };
        self.counted |= tokens > 0;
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
